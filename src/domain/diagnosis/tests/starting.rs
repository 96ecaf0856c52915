//! Pods whose claim or disk is missing, and what must be read before a pod is diagnosed.

use super::{Cause, *};
use crate::domain::{
    diagnosis::{doubted_volumes, needs_clues},
    inventory::Absence,
};

/// The pod runs on `node-1`, and EC2 shows its volume free.
fn running() -> Setting {
    Setting::of(Scene::healthy().with(Scene::detach))
}

fn lose_volume(setting: &mut Setting) {
    setting.scene.inventory.account.take_in_lookup(volume_id(1), None);
}

#[test]
fn clues_are_needed_only_while_a_pod_or_a_claim_waits_for_a_disk() {
    let inline: Change = |s| {
        s.pod().claims.clear();
        s.pod().inline.push(volume_id(1));
    };
    let cases: [(&str, Setting, bool); 5] = [
        ("a pod runs", running(), false),
        ("a claim is not bound", running().with(|s| _ = s.request()), true),
        ("a pod with a claim waits", Setting::waiting(), true),
        ("a pod with an inline volume waits", Setting::waiting().with(inline), true),
        ("a pod with no disk waits", Setting::waiting().with(|s| s.pod().claims.clear()), false),
    ];
    for (what, setting, is_needed) in cases {
        assert_eq!(needs_clues(&setting.scene.inventory.cluster), is_needed, "{what}");
    }
}

#[test]
fn a_volume_is_doubted_only_if_ec2_shows_that_it_is_not_on_the_node_of_its_pod() {
    let cases: [(&str, Change, bool); 7] = [
        ("on another node", |_| {}, true),
        ("free", |s| s.scene.detach(), true),
        ("on the pod's node", |s| *s.scene.attachment() = attachment(1), false),
        ("on a host that EC2 does not name", |s| s.scene.attachment().instance = None, false),
        ("the Node names no instance", |s| s.scene.node().instance = None, false),
        ("the pod has finished", |s| s.pod().finished = true, false),
        ("the pod is not scheduled", |s| s.pod().node = None, false),
    ];
    for (what, change, is_doubted) in cases {
        let setting = running().with(|s| s.scene.volume().attachments.push(attachment(2))).with(change);
        let expected = is_doubted.then(|| volume_id(1)).into_iter().collect();
        assert_eq!(doubted_volumes(&setting.scene.judge()), expected, "{what}");
    }
}

#[test]
fn a_finished_pod_needs_no_disk() {
    let moved = running().with(|s| s.scene.volume().attachments.push(attachment(2)));
    assert_eq!(moved.cause("pod/web"), Some(Cause::AttachedElsewhere));
    assert_eq!(moved.with(|s| s.pod().finished = true).cause("pod/web"), None);
}

#[test]
fn a_pod_with_no_node_waits_for_its_disk_only_while_it_is_pending() {
    let pending = Setting::waiting().with(lose_volume).with(|s| s.pod().node = None);
    assert_eq!(pending.cause("pod/web"), Some(Cause::VolumeLost));
    assert_eq!(pending.with(|s| s.pod().waiting = false).cause("pod/web"), None);
}

#[test]
fn a_claim_is_missing_only_after_a_minute_and_if_the_claims_of_its_namespace_were_read() {
    let unclaimed = || {
        Setting::waiting().with(|s| {
            s.pod().node = None;
            s.scene.inventory.cluster.claims.clear();
        })
    };
    assert_causes(
        unclaimed,
        "pod/web",
        &[
            ("a new pod", |s| s.pod().meta.created = ago(MINUTE - SECOND), None),
            ("a minute later", |s| s.pod().meta.created = ago(MINUTE), Some(Cause::ClaimMissing)),
            ("files of its namespace", |s| s.read_files_of("shop"), Some(Cause::ClaimMissing)),
            ("files of another namespace", |s| s.read_files_of("blog"), None),
        ],
    );
}

#[test]
fn a_running_pod_has_lost_its_disk_only_if_kubernetes_has_it_on_that_node() {
    let lost = Some(Cause::NotAttached);
    assert_causes(
        running,
        "pod/web",
        &[
            ("nothing lists it", |_| {}, None),
            ("volumesInUse", |s| s.scene.node().in_use.push(volume_id(1)), lost),
            ("volumesAttached", |s| s.scene.node().attached.push(volume_id(1)), lost),
            ("a record", |s| _ = s.scene.add_record(), lost),
            ("a record that is not attached", |s| s.scene.add_record().attached = false, None),
            ("a record of another node", |s| s.scene.add_record().node = "node-2".into(), None),
        ],
    );
}

#[test]
fn a_lost_volume_is_told_by_what_became_of_it() {
    let malformed: Change = |s| {
        lose_volume(s);
        s.scene.inventory.account.absent.insert(volume_id(1), Absence::Malformed);
    };
    let cases: [(Change, &str); 4] = [
        (|s| s.scene.volume().state = VolumeState::Error, "which is in the state error in EC2"),
        (|s| s.scene.volume().state = VolumeState::Deleting, "which EC2 is deleting"),
        (malformed, "which EC2 rejects as a malformed volume id"),
        (lose_volume, "which EC2 does not have"),
    ];
    for (change, fate) in cases {
        let obstacle = Setting::waiting().with(change).obstacle("pod/web").unwrap();
        assert_eq!(
            (obstacle.cause, obstacle.message),
            (Cause::VolumeLost, format!("its PV pv-1 names {VOLUME}, {fate}"))
        );
    }
}

#[test]
fn a_volume_of_another_region_is_not_called_lost() {
    let setting = Setting::waiting().with(lose_volume).with(|s| s.scene.pv().location_labels.push("eu-west-1a".into()));
    assert_eq!(setting.cause("pod/web"), Some(Cause::Unknown));
}

#[test]
fn a_pv_whose_handle_is_no_volume_id_has_lost_its_volume() {
    let mut setting = Setting::waiting();
    setting.scene.pv().handle = "my-disk".into();
    setting.scene.pv().volume = None;
    let obstacle = setting.obstacle("pod/web").unwrap();
    assert_eq!(obstacle.cause, Cause::VolumeLost);
    assert_eq!(obstacle.message, "its PV pv-1 has the handle \"my-disk\", which is not a volume id");
}
