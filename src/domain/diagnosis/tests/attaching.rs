//! A scheduled pod whose disk is not attached to its node.

use super::{Cause, *};

const RECORD: &str = "volumeattachment/csi-1";

/// The pod waits on `node-2`, and EC2 shows its volume on `node-1`.
fn moved() -> Setting {
    Setting::waiting().with(|s| {
        s.pod().node = Some("node-2".into());
        s.scene.volume().attachments.push(attachment(1));
    })
}

/// The pod waits on `node-2` and its volume is free, but `node-1` still has the VolumeAttachment.
fn kept() -> Setting {
    moved().with(|s| {
        s.scene.detach();
        s.scene.add_record();
    })
}

fn attach_failed(setting: &mut Setting, age: Duration) {
    setting.warn("uid-web", WarningReason::FailedAttachVolume, "for volume \"pv-1\" : denied", age);
}

#[test]
fn a_volume_on_another_node_is_freed_by_whatever_keeps_it_there() {
    let advice = |change: Change| {
        let obstacle = moved().with(change).obstacle("pod/web").unwrap();
        assert_eq!(obstacle.cause, Cause::AttachedElsewhere);
        (obstacle.way_out, obstacle.next.unwrap())
    };
    let unheld = (WayOut::Of(Cause::AttachedElsewhere), Advice::Explain(name(VOLUME)));
    assert_eq!(advice(|_| {}), unheld);
    assert_eq!(
        advice(|s| _ = s.scene.add_record()),
        (WayOut::Hold(Reason::StillListed), Advice::Describe(name(RECORD)))
    );
    assert_eq!(
        advice(|s| s.scene.add_record().detach_error = Some("denied".into())),
        (WayOut::Of(Cause::DetachError), Advice::Explain(name(RECORD)))
    );
    let failed_on_the_new_node = advice(|s| {
        s.scene.add_record().node = "node-2".into();
        s.scene.add_record().detach_error = Some("denied".into());
    });
    assert_eq!(failed_on_the_new_node, unheld);
}

#[test]
fn a_kubelet_is_blamed_for_a_mount_only_if_its_host_is_up_and_no_pod_there_uses_the_volume() {
    assert_causes(
        || kept().with(|s| s.scene.node().in_use.push(volume_id(1))),
        "pod/web",
        &[
            ("the kubelet lists it for no pod", |_| {}, Some(Cause::StillMounted)),
            ("the kubelet does not list it", |s| s.scene.node().in_use.clear(), Some(Cause::RecordElsewhere)),
            ("the host is down", |s| s.scene.stop_host(), Some(Cause::RecordElsewhere)),
            ("a pod there uses it", |s| _ = s.scene.add_pod("old", Some("node-1")), Some(Cause::RecordElsewhere)),
        ],
    );
}

#[test]
fn a_free_volume_that_is_still_mounted_names_the_record_and_the_kubelet() {
    let obstacle = kept().with(|s| s.scene.node().in_use.push(volume_id(1))).obstacle("pod/web").unwrap();
    let message = format!(
        "EC2 shows {VOLUME} free, but {RECORD} keeps it for node-1; \
         the kubelet of node-1 still lists {VOLUME} in volumesInUse, though no pod there uses it"
    );
    assert_eq!((obstacle.message, obstacle.culprit), (message, Some("node-1".into())));
}

#[test]
fn a_record_on_another_node_blocks_only_a_free_volume_that_serves_one_node() {
    assert_causes(
        kept,
        "pod/web",
        &[
            ("free", |_| {}, Some(Cause::RecordElsewhere)),
            ("Multi-Attach", |s| s.scene.volume().shape.multi_attach = true, Some(Cause::AwaitingController)),
            ("attached to the pod's node", |s| s.scene.volume().attachments.push(attachment(2)), None),
        ],
    );
}

#[test]
fn the_controller_must_detach_only_from_a_ready_node_whose_record_it_has_not_deleted() {
    let way_out = |change: Change| kept().with(change).obstacle("pod/web").unwrap().way_out;
    assert_eq!(way_out(|_| {}), WayOut::ControllerMustDetach);
    assert_eq!(way_out(|s| s.scene.node().ready = false), WayOut::Of(Cause::RecordElsewhere));
    assert_eq!(way_out(|s| s.scene.add_record().meta.deleted = Some(now())), WayOut::Of(Cause::RecordElsewhere));
}

#[test]
fn an_event_about_a_failed_attach_counts_for_a_quarter_of_an_hour_unless_it_comes_from_files() {
    let failed = |age| Setting::waiting().with(|s| attach_failed(s, age));
    assert_eq!(failed(15 * MINUTE - SECOND).cause("pod/web"), Some(Cause::AttachError));
    assert_eq!(failed(15 * MINUTE).cause("pod/web"), Some(Cause::AwaitingController));
    assert_eq!(failed(DAY).with(|s| s.read_files_of("shop")).cause("pod/web"), Some(Cause::AttachError));
}

#[test]
fn an_event_about_a_failed_attach_does_not_count_once_the_volume_is_attached() {
    let mut setting = Setting::waiting().with(|s| attach_failed(s, SECOND));
    setting.scene.volume().attachments.push(attachment(1));
    assert_eq!(setting.cause("pod/web"), None);
}

#[test]
fn a_node_local_disk_fails_only_by_the_record_of_the_pods_own_node() {
    let refused = || {
        Setting::waiting().with(|s| {
            s.scene.pv().handle = "local-ebs://dev/xvdbz".into();
            s.scene.pv().volume = None;
            s.scene.add_record().attach_error = Some("no volume at that device".into());
        })
    };
    assert_causes(
        refused,
        "pod/web",
        &[
            ("its own node", |_| {}, Some(Cause::AttachError)),
            ("another node", |s| s.scene.add_record().node = "node-2".into(), None),
            ("no error", |s| s.scene.add_record().attach_error = None, None),
        ],
    );
}

#[test]
fn a_pod_waits_for_a_deleted_record_on_its_own_node() {
    let setting = Setting::waiting().with(|s| s.scene.add_record().meta.deleted = Some(ago(HOUR)));
    let obstacle = setting.obstacle("pod/web").unwrap();
    assert_eq!((obstacle.cause, obstacle.waits_for), (Cause::AwaitingAttacher, Some(name(RECORD))));
    assert_eq!(obstacle.message, format!("{VOLUME} cannot be attached to node-1 again until {RECORD} has gone"));
}

#[test]
fn a_node_that_lists_a_volume_which_ec2_does_not_show_there_is_wrong() {
    let listed = Setting::waiting().with(|s| s.scene.node().attached.push(volume_id(1)));
    let obstacle = listed.obstacle("pod/web").unwrap();
    assert_eq!((obstacle.cause, obstacle.way_out), (Cause::NotAttached, WayOut::ControllerMustDetach));
    assert_eq!(listed.with(|s| s.scene.volume().attachments.push(attachment(1))).cause("pod/web"), None);
}

#[test]
fn the_zone_of_a_volume_that_ec2_has_not_shown_comes_from_its_pv() {
    let labelled = |places: &[&str]| {
        Setting::waiting().with(|s| {
            unlist(&mut s.scene);
            s.scene.node().zone = Some("us-east-1a".into());
            s.scene.pv().location_labels = places.iter().map(|&place| place.into()).collect();
        })
    };
    assert_eq!(
        labelled(&["us-east-1", "us-east-1b"]).message("pod/web"),
        format!("it is on node-1 in us-east-1a, but {VOLUME} is in us-east-1b")
    );
    for places in [["us-east-1", "us-east-1a"], ["us-east-1", "use1-az2"]] {
        assert_eq!(labelled(&places).cause("pod/web"), Some(Cause::Unknown), "{places:?}");
    }
}

#[test]
fn an_in_tree_pv_needs_the_csi_driver_once_it_is_migrated_or_from_kubernetes_1_25_on() {
    let [standard, auto_mode] = CSI_DRIVERS;
    // The PV's driver, its `migrated-to`, the minor version, and the driver that the node is said to lack.
    let cases = [
        (auto_mode, None, Some(34), Some(auto_mode)),
        (standard, None, Some(24), Some(standard)),
        (IN_TREE_DRIVER, Some(standard), Some(24), Some(standard)),
        (IN_TREE_DRIVER, None, Some(25), Some(standard)),
        (IN_TREE_DRIVER, None, Some(24), None),
        (IN_TREE_DRIVER, None, None, None),
    ];
    for case @ (driver, migrated_to, minor_version, lacking) in cases {
        let mut setting = Setting { minor_version, ..Setting::waiting() };
        setting.clues.add(Clue::CsiNode(CsiNode { name: "node-1".into(), ..CsiNode::default() }));
        setting.scene.pv().spec.driver = driver.into();
        setting.scene.pv().deleter.migrated_to = migrated_to.map(Into::into);
        let obstacle = setting.obstacle("pod/web").unwrap();
        let cause = if lacking.is_some() { Cause::NoDriver } else { Cause::AwaitingController };
        assert_eq!((obstacle.cause, obstacle.culprit.as_deref()), (cause, lacking), "{case:?}");
    }
}
