//! The saved listings of an offline audit.

use super::advisory::{CSI_NAME, VELERO, snapshot};
use crate::domain::{
    fixture::*,
    inventory::{Content, KnownUses, Saved, SnapshotUses, Source},
    model::*,
};

/// A volume that is attached to this host, or else free.
fn volume(number: u32, host: Option<u32>) -> Volume {
    let attachments = Vec::from_iter(host.map(attachment));
    Volume { id: volume_id(number), attachments, ..Scene::released().volume().clone() }
}

fn instance(number: u32) -> Instance {
    Instance { id: host_id(number), ..Scene::released().host().clone() }
}

fn node() -> Node {
    Scene::released().node().clone()
}

/// The PV of volume 1.
fn pv(change: impl FnOnce(&mut Pv)) -> Object {
    let mut pv = Scene::released().pv().clone();
    change(&mut pv);
    Object::Pv(pv.into())
}

fn saved(objects: impl IntoIterator<Item = Object>) -> Saved {
    let mut saved = Saved::of(Vec::new());
    for object in objects {
        saved.add_object(object).unwrap();
    }
    saved
}

fn differs(what: &str) -> Result<(), String> {
    Err(format!("{what} is also listed earlier, and differently; give the files of one cluster at one time"))
}

#[test]
fn an_object_may_be_listed_twice_but_not_in_two_states() {
    let mut saved = saved([pv(|pv| pv.version = "1".into())]);
    assert_eq!(saved.add_object(pv(|pv| pv.version = "2".into())), Ok(()));
    assert_eq!(saved.inventory.cluster.pvs.len(), 1);
    assert_eq!(saved.add_object(pv(|pv| pv.phase = Phase::Bound)), differs("PersistentVolume pv-1"));
}

#[test]
fn a_resource_of_ec2_may_be_listed_twice_but_not_in_two_states() {
    let mut saved = saved([]);
    for _ in 0..2 {
        assert_eq!(saved.add_volume(volume(1, Some(1))), Ok(()));
        assert_eq!(saved.add_instance(instance(1)), Ok(()));
        assert_eq!(saved.add_snapshot(snapshot(Tags::new())), Ok(()));
    }
    assert_eq!(saved.add_volume(volume(1, None)), differs(volume_id(1).as_str()));
    let stopped = Instance { state: InstanceState::Stopped, ..instance(1) };
    assert_eq!(saved.add_instance(stopped), differs(host_id(1).as_str()));
    assert_eq!(saved.add_snapshot(snapshot(tag_map([VELERO]))), differs("snap-00000001"));
}

#[test]
fn a_pod_with_no_volume_is_dropped_but_shows_that_its_namespace_was_listed() {
    let saved = saved([
        Object::Pod(Pod { meta: meta("shop", "db"), claims: vec!["data".into()], ..Pod::default() }),
        Object::Pod(Pod { meta: meta("blog", "web"), ..Pod::default() }),
    ]);
    assert_eq!(Vec::from_iter(saved.inventory.cluster.pods.keys()), [&Key::new("shop", "db")]);
    assert_eq!(saved.namespaces_with(Kind::Pod), Some(&["blog".into(), "shop".into()].into()));
    assert_eq!(saved.namespaces_with(Kind::PersistentVolumeClaim), None);
}

#[test]
fn only_the_volumes_count_as_unread_when_the_files_lack_them() {
    let without = saved([pv(|_| ())]).into_inventory(now()).unwrap();
    assert_eq!(Vec::from_iter(without.unknown()), [Source::Volumes]);

    let mut saved = saved([pv(|_| ())]);
    saved.add_volume(volume(1, None)).unwrap();
    let with = saved.into_inventory(now()).unwrap();
    assert!(with.is_complete());
    assert_eq!((with.listed_at, with.account.region.as_str()), (now(), "us-east-1"));
    assert_eq!(with.account.volume(&volume_id(1)), Some(&volume(1, None)));
}

#[test]
fn files_of_aws_are_refused_unless_something_ties_them_to_the_cluster() {
    let (node, pv) = (Object::Node(node()), pv(|_| ()));
    let refusal = |objects: &[&Object], attached_to, host: Option<u32>| {
        let mut saved = saved(objects.iter().copied().cloned());
        saved.add_volume(volume(1, attached_to)).unwrap();
        if let Some(host) = host {
            saved.add_instance(instance(host)).unwrap();
        }
        saved.into_inventory(now()).err()
    };
    // The Node is on host 1. The numbers are the host that the volume is attached to, and the host in the files.
    for (case, objects, attached_to, host) in [
        ("the volume is on the Node", &[&node][..], Some(1), Some(1)),
        ("a PV names the volume", &[&node, &pv], None, Some(1)),
        ("no instances were saved", &[&node], Some(1), None),
        ("the cluster is scaled to zero", &[&pv], None, Some(9)),
    ] {
        assert_eq!(refusal(objects, attached_to, host), None, "{case}");
    }
    for (objects, attached_to, host, start) in [
        (&[&node][..], None, Some(1), "no volume in the AWS files is attached or named by a PV"),
        (&[], Some(9), Some(9), "no Node of the cluster is an EC2 instance"),
        (&[&node], Some(1), Some(9), "the AWS files have the cluster's volumes, but none of its nodes' instances"),
        (&[&node], Some(9), Some(9), "none of the cluster's nodes is in the AWS files"),
        (&[&node], Some(9), Some(1), "the AWS files have the cluster's instances, but none of its volumes"),
    ] {
        let why = refusal(objects, attached_to, host).expect(start);
        assert!(why.starts_with(start), "{why}");
    }
}

#[test]
fn a_listing_looks_filtered_if_it_has_volumes_and_none_is_attached() {
    let mut saved = saved([]);
    assert!(!saved.has_only_free_volumes());
    saved.add_volume(volume(1, None)).unwrap();
    assert!(saved.has_only_free_volumes());
    saved.add_volume(volume(2, Some(1))).unwrap();
    assert!(!saved.has_only_free_volumes());
}

#[test]
fn the_region_is_that_of_a_node_or_else_of_a_volumes_zone() {
    assert_eq!(saved([]).region(), None);
    for (label, zone, region) in [
        (Some("eu-west-1"), "us-east-1a", Some("eu-west-1")),
        (None, "us-east-1a", Some("us-east-1")),
        (None, "us-east-10a", Some("us-east-10")),
        (None, "us-west-2-lax-1a", Some("us-west-2")),
        (None, "", None),
    ] {
        let mut saved = saved([Object::Node(Node { region: label.map(Into::into), ..node() })]);
        let mut volume = volume(1, None);
        volume.shape.zone = zone.into();
        saved.add_volume(volume).unwrap();
        assert_eq!(saved.region().as_deref(), region, "{label:?} {zone}");
    }
}

#[test]
fn an_audit_of_files_asks_aws_nothing_and_takes_the_snapshots_from_the_files() {
    let mut saved = saved([]);
    saved.add_snapshot(snapshot(tag_map([VELERO]))).unwrap();
    let advisory = saved.into_inventory(now()).unwrap().advisory;
    assert!(advisory.is_offline);
    assert_eq!(advisory.prices, Err("an audit of files does not ask the Price List; set prices".into()));
    assert_eq!(Vec::from_iter(advisory.other_snapshots().iter().map(|it| it.id.as_str())), ["snap-00000001"]);
}

#[test]
fn the_use_of_a_csi_snapshot_is_unknown_unless_the_files_hold_a_content() {
    let uses = |tag, contents: &[Option<Content>]| {
        let mut saved = saved([]);
        saved.add_snapshot(snapshot(tag_map([tag]))).unwrap();
        for content in contents {
            saved.add_snapshot_content(content.clone());
        }
        saved.into_inventory(now()).unwrap().advisory.snapshot_uses.clone()
    };
    let unknown = uses(CSI_NAME, &[]);
    assert_eq!(unknown, SnapshotUses::Unknown("the files hold no VolumeSnapshotContent".into()));
    assert_eq!(unknown.known(), None);
    // Only the CSI driver's snapshots have contents.
    assert_eq!(uses(VELERO, &[]).known(), Some(&KnownUses::default()));
    // Another driver's content shows that the contents were listed.
    assert_eq!(uses(CSI_NAME, &[None]).known(), Some(&KnownUses::default()));
    let id: SnapshotId = "snap-00000001".parse().unwrap();
    let named = KnownUses { handles: [id.clone()].into(), ..KnownUses::default() };
    assert_eq!(uses(CSI_NAME, &[Some(Content::Names(id))]).known(), Some(&named));
}

#[test]
fn the_name_of_a_namespace_or_a_deployment_shows_a_backup_tool() {
    let workload = |kind| Object::Workload(Workload::new(kind, meta("ops", "velero"), Vec::new()));
    let namespace = |name| Object::Namespace(Namespace { meta: meta("", name), ..Namespace::default() });
    let objects = [namespace("velero"), workload(Kind::Deployment), namespace("shop"), workload(Kind::Job)];
    assert_eq!(objects.map(|object| saved([object]).snapshot_uses.has_backup_tool), [true, true, false, false]);
}
