//! Deletions that wait, and which of them count as stuck.

use super::{Cause, *};
use crate::domain::diagnosis::{CLAIM_PROTECTION, obstacle::finalizers};

fn delete_claim(setting: &mut Setting, age: Duration) {
    let meta = &mut setting.scene.add_claim().meta;
    meta.deleted = Some(ago(age));
    meta.finalizers = vec![CLAIM_PROTECTION.into()];
}

fn is_in_progress(setting: &Setting, of: &str) -> bool {
    setting.diagnose(|diagnoser| diagnoser.is_in_progress(&name(of), &setting.obstacle(of).unwrap()))
}

#[test]
fn a_pv_that_has_failed_is_stuck_at_once() {
    for (phase, expected) in [(Phase::Released, true), (Phase::Failed, false)] {
        let mut setting = Setting::of(Scene::released());
        setting.scene.pv().phase = phase;
        setting.scene.pv().last_transition = Some(ago(SECOND));
        assert_eq!(is_in_progress(&setting, "pv/pv-1"), expected, "{phase}");
    }
}

#[test]
fn a_claim_is_in_progress_while_its_pod_is_in_its_grace_period_or_its_first_minute() {
    // The seconds since the pod was deleted, and the seconds of its grace period.
    for (age, grace, expected) in [(300, 600, true), (59, 30, true), (60, 30, false)] {
        let mut setting = Setting::of(Scene::healthy()).with(|s| delete_claim(s, SECOND));
        setting.pod().meta.deleted = Some(ago(age * SECOND) + grace * SECOND);
        setting.pod().deletion_grace = grace;
        assert_eq!(is_in_progress(&setting, "pvc/data"), expected, "{age}s into {grace}s");
    }
}

#[test]
fn the_count_of_stuck_objects_has_every_series_and_leaves_out_deletions_in_progress() {
    let stuck = |claim_deleted| {
        let mut setting = Setting::of(Scene::stale()).with(|s| delete_claim(s, claim_deleted));
        for number in [2, 3] {
            setting.scene.add_volume(number);
            setting.scene.add_pv(&format!("pv-{number}"), number).claim = None;
        }
        let counts = Diagnoser::count_stuck(&setting.scene.judge());
        assert_eq!(counts.len(), Cause::BY_KIND.iter().map(|(_, causes)| causes.len()).sum::<usize>());
        Vec::from_iter(counts.into_iter().filter(|(_, count)| *count > 0))
    };
    let pvs = ((ObjectKind::Pv, Cause::VolumeAttached), 2);
    assert_eq!(stuck(MINUTE - SECOND), [pvs]);
    assert_eq!(stuck(MINUTE), [((ObjectKind::Claim, Cause::AwaitingController), 1), pvs]);
}

#[test]
fn a_claim_has_outlived_its_namespace_only_if_it_is_over_two_seconds_older_than_the_listing() {
    assert_causes(
        || Setting::of(Scene::stale()).with(|s| _ = s.scene.inventory.cluster.namespaces.remove("shop")),
        "pvc/data",
        &[
            ("two seconds", |s| s.scene.add_claim().meta.created = ago(2 * SECOND), None),
            ("three seconds", |s| s.scene.add_claim().meta.created = ago(3 * SECOND), Some(Cause::NamespaceGone)),
        ],
    );
}

#[test]
fn a_finalizer_is_named_with_whoever_should_remove_it() {
    let collector = "the objects that it owns, and the garbage collector";
    let cases = [
        ("foregroundDeletion", collector),
        ("orphan", collector),
        ("batch.kubernetes.io/job-tracking", "the Job controller, and any webhook that refuses updates to pods"),
        ("kubernetes.io/pv-controller", "kube-controller-manager"),
        ("external-attacher/ebs-csi-aws-com", "the CSI driver's attacher"),
        ("external-provisioner.volume.kubernetes.io/finalizer", "the CSI driver's provisioner"),
        ("snapshot.storage.kubernetes.io/pvc-as-source-protection", "the VolumeSnapshot that is being taken of it"),
        ("example.com/backup", "the controller that added it"),
    ];
    for (finalizer, owner) in cases {
        let message = finalizers(&name("pv/pv-1"), &[PV_PROTECTION.into(), finalizer.into()]).message;
        assert!(
            message.starts_with(&format!("it waits for the finalizer {finalizer}; check on {owner}, ")),
            "{message}"
        );
    }
    assert_eq!(
        finalizers(&name("pv/pv-1"), &["example.com/backup".into(), "orphan".into()]).message,
        "it waits for the finalizers example.com/backup, orphan; check on the controller that added it, \
         since removing a finalizer by hand skips its clean-up"
    );
}

#[test]
fn advice_that_would_lose_a_wanted_volume_says_why_retain_comes_first() {
    let mut setting = Setting::of(Scene::healthy()).with(|s| delete_claim(s, HOUR));
    setting.pod().finished = true;
    let plain = "pod/web has finished, but keeps the claim until it is deleted";
    assert_eq!(setting.message("pvc/data"), plain);
    let keeper = setting.scene.add_pv("pv-2", 1);
    keeper.deletes = false;
    keeper.claim = None;
    assert_eq!(
        setting.message("pvc/data"),
        format!("{plain}, but first set PV pv-1 to Retain, or Kubernetes deletes {VOLUME}, which another PV wants")
    );
}

#[test]
fn ec2_is_said_to_have_no_volume_only_once_a_lookup_has_shown_that() {
    let in_ec2 = |change: Change| {
        let mut setting = Setting::of(Scene::released()).with(change);
        setting.scene.add_record().node = "node-9".into();
        setting.message("volumeattachment/csi-1").replace("its Node node-9 no longer exists; ", "")
    };
    assert_eq!(in_ec2(|s| s.scene = Scene::vanished()), format!("EC2 has no {VOLUME}"));
    assert_eq!(in_ec2(|s| unlist(&mut s.scene)), format!("what EC2 shows of {VOLUME} is unknown"));
}
