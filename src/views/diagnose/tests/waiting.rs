//! Each place where a pod can wait for a disk: the cause, and that following its way out ends the wait.

use std::collections::BTreeSet;

use super::{Cause, *};
use crate::domain::{inventory::Clues, model::*};

/// A cluster, with the objects that only a diagnosis reads.
#[derive(Clone)]
struct TestCluster {
    scene: Scene,
    clues: Clues,
}

impl TestCluster {
    /// `web` has been Pending on `node-1` for a month, its claim is bound and its volume is free. Both nodes are in
    /// the volume's zone, and have the driver with two slots.
    fn new() -> Self {
        let mut cluster = Self { scene: Scene::healthy().with(Scene::detach), clues: Clues::default() };
        cluster.pod().waiting = true;
        for name in ["node-1", "node-2"] {
            cluster.node(name).zone = Some("us-east-1a".into());
            cluster.install_driver(name);
        }
        cluster.add_class();
        cluster.clues.reads.insert(ClueKind::StorageClass, Ok(()));
        cluster
    }

    fn pod(&mut self) -> &mut Pod {
        web(&mut self.scene)
    }

    fn node(&mut self, name: &str) -> &mut Node {
        Rc::make_mut(self.scene.inventory.cluster.nodes.get_mut(name).unwrap())
    }

    fn install_driver(&mut self, node: &str) {
        self.clues
            .add(Clue::CsiNode(CsiNode { name: node.into(), drivers: [(CSI_DRIVERS[0].into(), Some(2))].into() }));
    }

    fn remove_drivers(&mut self) {
        self.clues.csi_nodes.values_mut().for_each(|node| node.drivers.clear());
    }

    fn add_class(&mut self) {
        let provisioner = CSI_DRIVERS[0].into();
        let class = StorageClass { name: "fast".into(), provisioner, waits_for_pod: true, ..StorageClass::default() };
        self.clues.add(Clue::StorageClass(class));
    }

    fn refuse(&mut self, message: &str) {
        self.pod().node = None;
        self.pod().unschedulable = Some(message.into());
    }

    fn request(&mut self) -> &mut ClaimRequest {
        let request = ClaimRequest { storage_class: Some("fast".into()), ..ClaimRequest::default() };
        self.scene.add_claim().request.get_or_insert(request.into())
    }

    /// The claim has no PV and no disk yet.
    fn unprovisioned(&mut self) -> &mut ClaimRequest {
        self.pod().node = None;
        self.scene.inventory.cluster.pvs.clear();
        self.scene.inventory.account.volumes.clear();
        self.scene.add_claim().volume_name = None;
        self.request()
    }

    fn warn(&mut self, about: &str, reason: WarningReason, message: &str) {
        self.clues.add(Clue::Warning(Warning {
            about: about.into(),
            reason,
            message: message.into(),
            last_seen: now(),
        }));
    }

    /// Attaches volumes 2 and 3 to `node-1`, which fills it. Their PVs are Failed, or else in use.
    fn fill_node(&mut self, with_orphans: bool) {
        for number in [2, 3] {
            self.scene.add_volume(number).tags.clear();
            let pv = self.scene.add_pv(&format!("pv-{number}"), number);
            pv.claim = None;
            if !with_orphans {
                pv.phase = Phase::Available;
                self.node("node-1").in_use.push(volume_id(number));
            }
        }
    }

    /// The volume is attached to `node-1`, where no pod is, and the pod is on `node-2`.
    fn move_pod(&mut self) {
        self.scene.volume().attachments.push(attachment(1));
        self.pod().node = Some("node-2".into());
    }

    fn report(&self) -> StuckReport {
        let context = DiagnosisContext { clues: self.clues.clone(), leadership: Leadership::Vacant, ..led() };
        diagnose(&self.scene, context, |diagnosis| diagnosis.stuck(&[]))
    }

    fn row(&self) -> Option<Stuck> {
        self.report().stuck.into_iter().find(|row| row.name == name("pod/web"))
    }
}

/// One way in which a pod can wait for its disk.
struct Wait {
    cause: Cause,
    arrange: fn(&mut TestCluster),
    /// Words that the message, the command and the way out have between them.
    says: &'static [&'static str],
    /// What the way out tells a person to do, and its direct effect.
    follow: fn(&mut TestCluster),
}

/// The pod is made again, or scheduled anew.
fn schedule_anew(cluster: &mut TestCluster) {
    cluster.pod().node = None;
    cluster.pod().unschedulable = None;
}

fn attach(cluster: &mut TestCluster) {
    cluster.scene.volume().attachments = vec![attachment(1)];
    let record = cluster.scene.add_record();
    record.attached = true;
    record.attach_error = None;
}

fn bind(cluster: &mut TestCluster) {
    cluster.scene.add_volume(1).attachments.clear();
    cluster.scene.inventory.account.absent.clear();
    cluster.scene.add_pv("pv-1", 1).phase = Phase::Bound;
    cluster.scene.pv().claim = Some(ClaimRef { key: Key::new("shop", "data"), uid: Some("uid-data".into()) });
    cluster.scene.add_claim().volume_name = Some("pv-1".into());
    cluster.scene.add_claim().request = None;
    schedule_anew(cluster);
}

fn waits_for_a_pv() -> Vec<Wait> {
    vec![
        Wait {
            cause: Cause::ClaimMissing,
            arrange: |s| s.scene.inventory.cluster.claims.clear(),
            says: &["pvc/data, which does not exist", "pv/pv-1"],
            follow: bind,
        },
        Wait {
            cause: Cause::ProvisioningFailed,
            arrange: |s| {
                s.unprovisioned();
                s.warn("uid-data", WarningReason::ProvisioningFailed, "VolumeLimitExceeded");
            },
            says: &["\"VolumeLimitExceeded\""],
            follow: bind,
        },
        Wait {
            cause: Cause::NoStorageClass,
            arrange: |s| {
                s.unprovisioned();
                s.clues.classes.clear();
            },
            says: &["StorageClass fast, which does not exist"],
            follow: TestCluster::add_class,
        },
        Wait {
            cause: Cause::NoStorageClass,
            arrange: |s| s.unprovisioned().storage_class = None,
            says: &["no default one"],
            follow: |s| s.request().storage_class = Some("fast".into()),
        },
        Wait {
            cause: Cause::SelectedNodeGone,
            arrange: |s| s.unprovisioned().selected_node = Some("node-9".into()),
            says: &["node-9", "selected-node-"],
            follow: |s| s.request().selected_node = None,
        },
        Wait {
            cause: Cause::SchedulerBypassed,
            arrange: |s| {
                s.unprovisioned();
                s.pod().node = Some("node-1".into());
            },
            says: &["selected-node=node-1"],
            follow: bind,
        },
        Wait {
            cause: Cause::AwaitingProvisioner,
            arrange: |s| s.unprovisioned().provisioner = Some(CSI_DRIVERS[0].into()),
            says: &["ebs.csi.aws.com", "csi-provisioner"],
            follow: bind,
        },
        Wait {
            cause: Cause::NoDriver,
            arrange: |s| s.unprovisioned().provisioner = Some(CSI_DRIVERS[1].into()),
            says: &["ebs.csi.eks.amazonaws.com"],
            follow: bind,
        },
        Wait {
            cause: Cause::ClaimLost,
            arrange: |s| {
                s.request().is_lost = true;
                s.scene.inventory.cluster.pvs.clear();
                s.scene.tag(tags::CSI_VOLUME_NAME, "pv-1");
            },
            says: &["vol-00000000000000001 is still there", "kubectl create -f -", "uid-data"],
            follow: bind,
        },
        Wait {
            cause: Cause::ClaimLost,
            arrange: |s| {
                s.request().is_lost = true;
                s.scene.inventory.cluster.pvs.clear();
            },
            says: &["no volume's tags", "restore --list"],
            follow: bind,
        },
        Wait {
            cause: Cause::PvRemembersClaim,
            arrange: |s| {
                s.request();
                s.scene.pv().claim.as_mut().unwrap().uid = Some("older".into());
            },
            says: &["claimRef", "older"],
            follow: bind,
        },
        Wait {
            cause: Cause::PvMismatch,
            arrange: |s| {
                s.request().storage_class = Some("slow".into());
                s.scene.pv().claim = None;
            },
            says: &["\"fast\", and not \"slow\""],
            follow: bind,
        },
        Wait {
            cause: Cause::VolumeLost,
            arrange: |s| s.scene.volume().state = VolumeState::Error,
            says: &["state error"],
            follow: |s| {
                s.unprovisioned();
            },
        },
    ]
}

fn waits_for_a_node() -> Vec<Wait> {
    vec![
        Wait {
            cause: Cause::ZoneConflict,
            arrange: |s| {
                s.refuse("volume node affinity conflict");
                s.scene.add_volume(2).shape.zone = "us-east-1b".into();
                s.pod().inline.push(volume_id(2));
            },
            says: &["us-east-1a", "us-east-1b"],
            follow: |s| {
                s.scene.add_volume(2).shape.zone = "us-east-1a".into();
                schedule_anew(s);
            },
        },
        Wait {
            cause: Cause::NoNodeInZone,
            arrange: |s| {
                schedule_anew(s);
                s.scene.volume().shape.zone = "us-east-1c".into();
            },
            says: &["us-east-1c"],
            follow: |s| s.node("node-2").zone = Some("us-east-1c".into()),
        },
        Wait {
            cause: Cause::NoDriver,
            arrange: |s| {
                s.refuse("2 node(s) had volume node affinity conflict");
                s.remove_drivers();
            },
            says: &["ebs.csi.aws.com"],
            follow: |s| {
                s.install_driver("node-1");
                s.pod().unschedulable = None;
            },
        },
        Wait {
            cause: Cause::NoNodeFits,
            arrange: |s| s.refuse("2 Insufficient cpu, 4 node(s) didn't match PersistentVolume's node affinity"),
            says: &["us-east-1a", "Insufficient cpu"],
            follow: schedule_anew,
        },
        Wait {
            cause: Cause::NoSlot,
            arrange: |s| {
                s.fill_node(true);
                s.refuse("2 node(s) exceed max volume count");
            },
            says: &["orphans hold 2 slots (2 of 2 on node-1)", "--once --no-dry-run --grace-period 0s"],
            follow: schedule_anew,
        },
    ]
}

fn waits_for_an_attachment() -> Vec<Wait> {
    vec![
        Wait {
            cause: Cause::NoSlot,
            arrange: |s| {
                s.fill_node(false);
                s.scene.add_record().attach_error = Some("timed out".into());
            },
            says: &["no orphan holds a slot", "Add a node"],
            follow: |s| {
                s.scene.inventory.cluster.attachments.clear();
                schedule_anew(s);
            },
        },
        Wait {
            cause: Cause::AttachError,
            arrange: |s| {
                s.warn("uid-web", WarningReason::FailedAttachVolume, "for volume \"pv-1\" : UnauthorizedOperation")
            },
            says: &["UnauthorizedOperation"],
            follow: attach,
        },
        Wait {
            cause: Cause::WrongZone,
            arrange: |s| s.node("node-1").zone = Some("us-east-1b".into()),
            says: &["node-1 in us-east-1b"],
            follow: schedule_anew,
        },
        Wait {
            cause: Cause::NoDriver,
            arrange: TestCluster::remove_drivers,
            says: &["ebs.csi.aws.com, which does not run on node-1"],
            follow: |s| {
                s.install_driver("node-1");
                attach(s);
            },
        },
        Wait {
            cause: Cause::AwaitingAttacher,
            arrange: |s| s.scene.add_record().attached = false,
            says: &["volumeattachment/csi-1"],
            follow: attach,
        },
        Wait { cause: Cause::AwaitingController, arrange: |_| {}, says: &["no VolumeAttachment"], follow: attach },
        Wait {
            cause: Cause::NotAttached,
            arrange: |s| s.scene.add_record().attached = true,
            says: &["EC2 is right", "kubectl delete volumeattachment/csi-1"],
            follow: attach,
        },
        Wait {
            cause: Cause::NotAttached,
            arrange: |s| {
                s.pod().waiting = false;
                s.node("node-1").in_use.push(volume_id(1));
            },
            says: &["it runs on node-1", "kubectl delete pod/web"],
            follow: schedule_anew,
        },
        Wait {
            cause: Cause::StillMounted,
            arrange: |s| {
                s.move_pod();
                s.node("node-1").in_use.push(volume_id(1));
            },
            says: &["volumesInUse", "Restart that kubelet"],
            follow: |s| {
                s.node("node-1").in_use.clear();
                s.scene.volume().attachments = vec![attachment(2)];
            },
        },
        Wait {
            cause: Cause::AttachedElsewhere,
            arrange: |s| {
                s.move_pod();
                s.scene.add_record();
            },
            says: &["still lists it", "attach/detach controller"],
            follow: |s| {
                s.scene.inventory.cluster.attachments.clear();
                s.scene.volume().attachments = vec![attachment(2)];
            },
        },
        Wait {
            cause: Cause::AttachedElsewhere,
            arrange: TestCluster::move_pod,
            says: &["staleAttachments.action"],
            follow: |s| {
                assert_eq!(s.scene.ruling().0, Action::Detach, "the context that is advised does nothing");
                s.scene.volume().attachments = vec![attachment(2)];
            },
        },
        Wait {
            cause: Cause::RecordElsewhere,
            arrange: |s| s.node("node-2").attached.push(volume_id(1)),
            says: &["volumesAttached of node-2", "kube-controller-manager"],
            follow: |s| {
                s.node("node-2").attached.clear();
                attach(s);
            },
        },
        Wait {
            cause: Cause::Attaching,
            arrange: |s| {
                s.scene.volume().attachments.push(Attachment { state: AttachmentState::Attaching, ..attachment(1) })
            },
            says: &["device name is probably stuck"],
            follow: |s| {
                s.scene.detach();
                schedule_anew(s);
            },
        },
        Wait {
            cause: Cause::NodeUnreachable,
            arrange: |s| s.node("node-1").ready = false,
            says: &["not Ready"],
            follow: schedule_anew,
        },
        Wait {
            cause: Cause::MountError,
            arrange: |s| {
                attach(s);
                s.warn("uid-web", WarningReason::FailedMount, "MountDevice failed for volume \"pv-1\" : wrong fs type");
            },
            says: &["wrong fs type"],
            follow: |s| s.pod().waiting = false,
        },
    ]
}

#[test]
fn each_wait_has_its_cause_and_ends_when_its_way_out_is_followed() {
    let mut covered = BTreeSet::new();
    for wait in [waits_for_a_pv(), waits_for_a_node(), waits_for_an_attachment()].into_iter().flatten() {
        let mut cluster = TestCluster::new();
        (wait.arrange)(&mut cluster);
        let row = cluster.row().unwrap_or_else(|| panic!("no row for {} {:?}", wait.cause, wait.says));
        let said = format!("{} {} {}", row.message, row.next.as_ref().unwrap(), row.way_out);
        assert!(row.cause == wait.cause && !row.in_progress, "wanted {}: {row:?}", wait.cause);
        assert!(wait.says.iter().all(|words| said.contains(words)), "{:?} is not all in: {said}", wait.says);
        (wait.follow)(&mut cluster);
        assert!(cluster.row().is_none(), "after {}: {:?}", wait.cause, cluster.row());
        covered.insert(wait.cause);
    }
    let (_, series) = Cause::BY_KIND.into_iter().find(|(kind, _)| *kind == ObjectKind::Pod).unwrap();
    assert_eq!(covered.iter().find(|cause| !series.contains(cause)), None, "a cause has no series in the metrics");
}

#[test]
fn a_pod_that_waits_for_something_else_is_not_listed() {
    let others: [fn(&mut TestCluster); 6] = [
        |s| s.refuse("2 Insufficient cpu"),
        |s| {
            s.unprovisioned();
            s.refuse("2 Insufficient cpu");
        },
        |s| s.unprovisioned().provisioner = Some("efs.csi.aws.com".into()),
        |s| {
            attach(s);
            s.warn("uid-web", WarningReason::FailedMount, "for volume \"settings\" : configmap not found");
        },
        |s| {
            s.unprovisioned().provisioner = Some(CSI_DRIVERS[0].into());
            s.pod().meta.created = ago(SECOND);
        },
        // It runs, and names a claim that none of its containers mounts.
        |s| s.pod().waiting = false,
    ];
    for (number, change) in others.into_iter().enumerate() {
        let mut cluster = TestCluster::new();
        change(&mut cluster);
        assert!(cluster.row().is_none(), "case {number}: {:?}", cluster.row());
    }
}

#[test]
fn a_lost_claim_has_a_row_of_its_own_when_no_pod_waits() {
    let mut cluster = TestCluster::new();
    cluster.request().is_lost = true;
    cluster.scene.inventory.cluster.pvs.clear();
    let names = |cluster: &TestCluster| {
        Vec::from_iter(cluster.report().stuck.iter().map(|row| format!("{} {}", row.name, row.state)))
    };
    assert_eq!(names(&cluster), ["pod/web Scheduled"]);
    cluster.scene.inventory.cluster.pods.clear();
    assert_eq!(names(&cluster), ["pvc/data Lost"]);
}

#[test]
fn explain_of_a_pod_that_has_not_started_never_says_that_nothing_is_blocked() {
    let mut cluster = TestCluster::new();
    cluster.refuse("2 Insufficient cpu");
    let tree =
        diagnose(&cluster.scene, led(), |it| printed(|out| it.explain(&name("pod/web")).unwrap().write_tree(out)));
    assert!(tree.contains("Insufficient cpu") && !tree.contains("No deletion is blocked"), "{tree}");
}

#[test]
fn a_listing_that_could_not_be_read_is_named() {
    let mut cluster = TestCluster::new();
    cluster.clues.reads.insert(ClueKind::Event, Err("forbidden".into()));
    assert!(printed(|out| cluster.report().write_table(out)).contains("(Events): forbidden."));
}

#[test]
fn many_pvs_with_one_cure_are_one_entry_with_one_command() {
    let scene = Scene::released().with(|scene| {
        for number in 2..=66 {
            scene.add_volume(number);
            scene.add_pv(&format!("pv-{number}"), number);
        }
    });
    let table = |namespaces: &[String]| {
        let context = DiagnosisContext { leadership: Leadership::Vacant, ..led() };
        diagnose(&scene, context, |it| printed(|out| it.stuck(namespaces).write_table(out)))
    };
    let commands =
        |table: &str| Vec::from_iter(table.lines().filter_map(|line| Some(line.split_once("next: ")?.1.to_owned())));
    let all = table(&[]);
    assert_eq!(commands(&all), ["ebs-janitor --once --no-dry-run --grace-period 0s"]);
    assert!(all.contains("66 objects") && all.contains("and 56 more") && all.lines().count() < 25, "{all}");
    assert_eq!(
        commands(&table(&["shop".into()])),
        ["ebs-janitor --once --no-dry-run --namespace shop --grace-period 0s"]
    );
}

#[test]
fn a_disk_in_use_on_a_hyperpod_node_is_healthy() {
    let arn = "arn:aws:sagemaker:us-east-1:1:cluster/abc";
    let on_hyperpod = |scene: &mut Scene| {
        scene.node().instance = None;
        scene.attachment().instance = None;
        scene.attachment().resource = Some(arn.into());
    };
    let healthy = Scene::healthy().with(on_hyperpod).with(|scene| scene.add_record().attached = true);
    assert!(healthy.verdict().finding.reason.is_healthy() && report(&healthy).stuck.is_empty());
    assert!(Scene::released().with(on_hyperpod).verdict().finding.message.contains(arn));
}

#[test]
fn a_node_local_pv_is_valid() {
    let scene = Scene::healthy().with(|scene| {
        scene.pv().handle = "local-ebs://dev/xvdbz".into();
        scene.pv().volume = None;
        web(scene).waiting = true;
    });
    assert!(scene.judge().odd_pvs().next().is_none() && report(&scene).stuck.is_empty());
    let refused = scene.with(|scene| scene.add_record().attach_error = Some("no volume at that device".into()));
    assert_eq!(cause(&refused, "pod/web"), Some(Cause::AttachError));
}
