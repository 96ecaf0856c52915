//! When each step of a drill passes, and what it says when it fails.

use crate::domain::{
    drill::{Status, StepName, StepRecord, expectations::*},
    fixture::*,
    model::*,
    recovery::{Backup, backup::tests::backup},
    stored::snapshot::Recipe,
};

fn volume_and_pv(mut scene: Scene) -> (Volume, Pv) {
    (scene.volume().clone(), scene.pv().clone())
}

fn snapshot(number: u32, is_of_free_volume: bool, state: SnapshotState) -> Backup {
    let mut backup = backup(number, "shop", "data");
    backup.snapshot.free_since = is_of_free_volume.then(now);
    backup.snapshot.state = state;
    backup
}

/// Asserts that the step passed if `complaint` is None, and otherwise that it failed with these words.
#[track_caller]
fn assert_complaint(observation: Observation, complaint: Option<&str>, what: &str) {
    match (&observation, complaint) {
        (Ok(_), None) => {}
        (Err(said), Some(words)) if said.contains(words) => {}
        _ => panic!("{what}: expected the complaint {complaint:?}, and got {observation:?}"),
    }
}

#[test]
fn a_skipped_step_says_what_it_expected_and_why_it_did_not_run() {
    let StepRecord { status, expected, observed, .. } = StepRecord::skipped(StepName::ReadDelay, "attach failed");
    assert_eq!((status, observed.as_str()), (Status::Skipped, "attach failed"));
    assert_eq!(expected, "A read shows a write within 30 seconds.");
}

#[test]
fn the_provisioned_volume_must_be_new_and_have_an_ebs_pv_that_deletes_it() {
    let unfit = Some("both an EBS driver and the policy Delete");
    for (what, scene, is_older, complaint) in [
        ("as expected", Scene::stale(), false, None),
        ("older", Scene::stale(), true, Some("older than the drill")),
        ("Retain", Scene::stale().with(|s| s.pv().deletes = false), false, unfit),
        ("another driver", Scene::stale().with(|s| s.pv().spec.driver = "efs.csi.aws.com".into()), false, unfit),
    ] {
        let (volume, pv) = volume_and_pv(scene);
        assert_complaint(new_volume(&pv, &volume, is_older), complaint, what);
    }
}

#[test]
fn a_read_may_lag_by_thirty_seconds_and_no_more() {
    assert_eq!([29, 30, 31].map(|seconds| read_delay(seconds * SECOND).is_ok()), [true, true, false]);
}

#[test]
fn only_the_event_of_a_failed_removal_shows_that_the_leader_has_given_up() {
    let event = |reason: &str, message: &str| ObjectEvent {
        reason: reason.into(),
        message: message.into(),
        ..ObjectEvent::default()
    };
    let events = [event("VolumeFailedDelete", "VolumeInUse"), event("RemovalFailed", "the detach timed out")];
    assert_eq!([failure_of_leader(&events[..1]), failure_of_leader(&events)], [None, Some("the detach timed out")]);
}

#[test]
fn a_takeover_works_only_if_the_volume_stays_until_it_is_saved_and_the_janitor_deletes_it() {
    let too_early = Some("deleted before the janitor had finished");
    for (was_taken_over, was_saved_when_deleted, was_deleted_by_another, complaint) in [
        (true, Some(true), false, None),
        (false, Some(true), false, Some("never seen taken over")),
        (true, Some(true), true, too_early),
        (true, Some(false), false, too_early),
        (true, None, false, too_early),
    ] {
        let seen = SeenInSweep { was_taken_over, was_saved_when_deleted, was_deleted_by_another };
        assert_complaint(takeover(&seen), complaint, &format!("{seen:?}"));
    }
}

#[test]
fn the_attached_volume_and_the_free_one_each_need_a_completed_snapshot() {
    use SnapshotState::{Completed, Pending};
    let observed = |first, last| two_snapshots(&[snapshot(1, false, first), snapshot(2, true, last)]);
    assert_eq!(
        observed(Completed, Completed).unwrap(),
        "snap-00000001 of the attached volume, and snap-00000002 of the free one"
    );
    assert_eq!(observed(Pending, Completed).unwrap_err(), "there is no completed snapshot of the attached volume");
    assert_eq!(observed(Completed, Pending).unwrap_err(), "there is no completed snapshot of the free volume");
}

#[test]
fn the_last_snapshot_must_record_the_volume_its_tags_and_its_pv_and_have_no_tag_of_a_cluster() {
    let (volume, pv) = volume_and_pv(Scene::released());
    let faithful =
        Backup { recipe: Ok(Recipe::of(&volume, Some(&pv))), tags: volume.tags.clone(), ..backup(1, "shop", "data") };
    let another = Some("describe another volume or PV");
    for (what, scene, complaint) in [
        ("the same", Scene::released(), None),
        ("a tag that never passes", Scene::released().with(|s| s.tag(tags::MARK, "x")), None),
        ("another size", Scene::released().with(|s| s.volume().shape.size_gib = 1), another),
        ("another class", Scene::released().with(|s| s.pv().spec.storage_class = "slow".into()), another),
        ("no claim", Scene::released().with(|s| s.pv().claim = None), another),
        ("one more tag", Scene::released().with(|s| s.tag("team", "checkout")), Some("tags of the volume: team")),
    ] {
        let (volume, pv) = volume_and_pv(scene);
        assert_complaint(snapshot_tags(&faithful, &volume, &pv), complaint, what);
    }
    let mut tied = faithful;
    tied.snapshot.is_tied_to_cluster = true;
    assert_complaint(snapshot_tags(&tied, &volume, &pv), Some("teardown may delete it"), "a cluster's tag");
}

#[test]
fn only_not_found_is_the_right_answer_to_a_lookup_of_the_deleted_volume() {
    let failing = |cause| lookup_of_deleted(Err(Fault::new(cause, "the lookup failed")));
    assert_eq!(failing(Cause::NotFound).unwrap(), "EC2 answered InvalidVolume.NotFound");
    assert_eq!(failing(Cause::Denied).unwrap_err(), "the lookup failed");
    assert_eq!(lookup_of_deleted(Ok(Vec::new())).unwrap_err(), "EC2 gave no error, and listed 0 volumes");
}

#[test]
fn the_restored_volume_must_be_like_the_original_and_have_a_pv_that_retains_it() {
    let (old_volume, old_pv) = volume_and_pv(Scene::released());
    let unfit = Some("does not have the policy Retain, or has another driver or file system");
    let lacking = Some("lacks these tags of the original: kubernetes.io/created-for/pvc/name");
    for (what, scene, complaint) in [
        ("the same", Scene::retained(), None),
        ("one more tag", Scene::retained().with(|s| s.tag("team", "checkout")), None),
        ("another size", Scene::retained().with(|s| s.volume().shape.size_gib = 1), Some("has other settings")),
        ("a changed tag", Scene::retained().with(|s| s.tag(tags::FOR_CLAIM, "logs")), lacking),
        ("the policy Delete", Scene::released(), unfit),
        ("another driver", Scene::retained().with(|s| s.pv().spec.driver = IN_TREE_DRIVER.into()), unfit),
        ("another file system", Scene::retained().with(|s| s.pv().spec.fs_type = Some("xfs".into())), unfit),
    ] {
        let (volume, pv) = volume_and_pv(scene);
        assert_complaint(restored((&old_volume, &old_pv), (&volume, &pv)), complaint, what);
    }
}

#[test]
fn a_repeated_client_token_must_give_the_first_volume_again() {
    let passes = |answer: Option<u32>| same_volume(answer.map(|it| volume_id(it).to_string()), &volume_id(1)).is_ok();
    assert_eq!([Some(1), Some(2), None].map(passes), [true, false, false]);
}

#[test]
fn a_filter_must_list_the_known_volume_alone() {
    let mut scene = Scene::released();
    for (listed, passes) in [(vec![1], true), (vec![2], false), (vec![1, 2], false), (vec![], false)] {
        let answer = listed.iter().map(|number| scene.add_volume(*number).clone()).collect();
        assert_eq!(filter_with_unknown_id(Ok(answer), &volume_id(1)).is_ok(), passes, "{listed:?}");
    }
}

#[test]
fn a_provisioner_that_fails_for_another_reason_does_not_count() {
    let pv = Scene::released().pv().clone();
    let seen = |message: &str| {
        let event =
            ObjectEvent { reason: "VolumeFailedDelete".into(), message: message.into(), ..ObjectEvent::default() };
        failure_of_provisioner(Some(&pv), &[event]).map(|observation| observation.is_ok())
    };
    assert_eq!((seen("api error VolumeInUse"), seen("api error UnauthorizedOperation")), (Some(true), None));
}
