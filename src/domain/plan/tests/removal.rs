//! The order of a removal: the snapshot comes first, force is the last resort, and the PV is removed after the volume.

use std::time::Duration;

use crate::domain::{
    fixture::*,
    inventory::Source,
    model::{AwsAction, *},
    plan::{
        Awaited, Bookkeeping, Call, Destructive, Fact, Next, Protective, RemovalState, SNAPSHOT_SETTLES, Step,
        volume::STALL_LIMIT,
    },
    policy::{ReportDetachOrDelete, ReportOrDetach},
    stored::{mark::Stage, snapshot::PINNED},
};

const TIMEOUT: Duration = MINUTE.saturating_mul(6);

fn saved() -> Scene {
    Scene::due().with(|s| _ = s.add_snapshot(SnapshotState::Completed))
}

/// A volume that is free and has its last snapshot.
fn free() -> Scene {
    Scene::due().with(|s| _ = s.add_last_snapshot())
}

fn after(fact: Fact, age: Duration) -> impl FnOnce(&mut Scene) {
    move |scene| scene.memory.take_in(fact, ago(age))
}

fn at(stage: Stage, age: Duration) -> impl Fn(&mut Scene) {
    move |scene| _ = scene.reach(stage, age)
}

fn awaits(what: Awaited) -> Option<Next> {
    Some(Next::Await(what))
}

fn detach_from(host: u32) -> Option<Next> {
    Some(Next::Do(Step::Destructive(Destructive::Detach { volume: volume_id(1), instance: host_id(host) })))
}

fn stale() -> Scene {
    Scene::stale().with(|s| _ = s.mark(HOUR))
}

#[test]
fn nothing_is_detached_or_deleted_without_a_snapshot_of_its_own() {
    for due in [Scene::due(), Scene::due().with(Scene::detach), Scene::untracked().with(|s| _ = s.mark(7 * DAY))] {
        assert_eq!(due.step(), Some("snapshot"));
        let of_an_earlier_mark = due.with(|s| s.add_snapshot(SnapshotState::Completed).mark_id = "earlier".into());
        assert_eq!(of_an_earlier_mark.step(), Some("snapshot"));
    }
    assert_eq!(saved().next(), detach_from(1));
    assert_eq!(saved().with(|s| s.cannot_read(Source::Snapshots)).next(), None);
    assert_eq!(Scene::due().with(|s| s.policy.config.snapshot.enabled = false).next(), detach_from(1));
    assert_eq!(stale().next(), detach_from(1));
}

#[test]
fn a_snapshot_that_may_have_been_taken_is_awaited_and_not_repeated() {
    let expected = awaits(Awaited::SnapshotListed);
    let asked = Scene::due().with(at(Stage::SnapshotAsked, SNAPSHOT_SETTLES - SECOND));
    assert_eq!(asked.next(), expected);
    assert_eq!(asked.with(after(Fact::Snapshot(Call::Announced), SECOND)).step(), Some("snapshot"));
    assert_eq!(Scene::due().with(at(Stage::SnapshotAsked, SNAPSHOT_SETTLES)).step(), Some("snapshot"));
    assert_eq!(Scene::due().with(at(Stage::Started, SECOND)).step(), Some("snapshot"));
    assert_eq!(Scene::due().with(after(Fact::Snapshot(Call::Unanswered), SECOND)).next(), expected);
}

#[test]
fn an_accepted_snapshot_is_awaited_until_it_is_listed_and_replaced_once_it_has_been_deleted() {
    let id = Some("snap-00000001".parse().unwrap());
    let accepted = Scene::due().with(after(Fact::Snapshot(Call::Accepted(id)), MINUTE));
    assert_eq!(accepted.next(), awaits(Awaited::SnapshotListed));
    let deleted = accepted.with(|s| {
        let listed = s.add_snapshot(SnapshotState::Completed).clone();
        let volume = s.volume().clone();
        s.memory.removal.note_read(&volume, &[listed], ago(SECOND));
        s.inventory.account.snapshots.clear();
    });
    assert_eq!(deleted.step(), Some("snapshot"));
}

#[test]
fn snapshots_that_keep_going_missing_are_replaced_only_after_a_back_off() {
    let taken = |count| Scene::due().with(|s| s.memory.snapshots_taken = count);
    assert_eq!([1, 2].map(|count| taken(count).step()), [Some("snapshot"), Some("give-up")]);
    let after_a_failure = |count| taken(count).with(at(Stage::Failed, 15 * MINUTE)).step();
    assert_eq!([2, 3].map(after_a_failure), [Some("snapshot"), Some("give-up")]);
}

#[test]
fn a_failed_snapshot_fails_the_volume_and_is_replaced_after_the_back_off() {
    let failed = Scene::due().with(|s| _ = s.add_snapshot(SnapshotState::Error));
    assert_eq!(failed.step(), Some("give-up"));
    assert_eq!(failed.with(at(Stage::Failed, 15 * MINUTE)).step(), Some("snapshot"));
}

#[test]
fn the_snapshot_is_pinned_before_a_step_that_could_leave_under_nine_tenths_of_its_retention() {
    let needed = |at| Scene::due().with(|s| s.add_snapshot(SnapshotState::Completed).needed_at = at);
    let tenth = 7 * DAY / 10;
    let until_next_look = 6 * MINUTE;
    assert_eq!(needed(ago(tenth - until_next_look + SECOND)).step(), Some("extend-snapshot"));
    assert_eq!(needed(ago(tenth - until_next_look)).step(), Some("detach"));
    assert_eq!(needed(PINNED).step(), Some("detach"));
    assert_eq!(needed(ago(DAY)).with(at(Stage::Forced, TIMEOUT)).step(), Some("give-up"));
    let brief = Scene::due().with(|s| s.add_snapshot(SnapshotState::Completed).retention = Some(HOUR));
    assert_eq!(brief.step(), Some("extend-snapshot"));
    let only_detach = |s: &mut Scene| s.policy.config.released.action = ReportDetachOrDelete::Detach;
    assert_eq!(needed(now()).with(only_detach).step(), Some("extend-snapshot"));
    assert_eq!(needed(PINNED).with(only_detach).step(), Some("detach"));
}

#[test]
fn a_snapshot_that_is_pending_for_a_day_is_a_failure_and_is_not_replaced() {
    let pending = |age| Scene::due().with(|s| s.add_snapshot(SnapshotState::Pending).started = ago(age));
    assert_eq!(pending(DAY - SECOND).next(), awaits(Awaited::Snapshot { percent: 40 }));
    let failure = Some(Next::Do(Step::Bookkeeping(Bookkeeping::GiveUp(
        "its snapshot snap-00000001 has been pending for 1d".into(),
    ))));
    assert_eq!(pending(DAY).next(), failure);
    assert_eq!(pending(DAY).with(at(Stage::Failed, HOUR)).next(), failure);
}

#[test]
fn a_detach_gets_its_time_then_one_force_gets_as_long() {
    let nodes = vec![meta("", "node-1").reference(Kind::Node)];
    let force = Step::Destructive(Destructive::Force { volume: volume_id(1), instance: host_id(1), nodes });
    assert_eq!(saved().with(at(Stage::Detaching, TIMEOUT - SECOND)).next(), awaits(Awaited::Detach));
    assert_eq!(saved().with(at(Stage::Detaching, TIMEOUT)).next(), Some(Next::Do(force)));
    assert_eq!(saved().with(at(Stage::Forced, TIMEOUT - SECOND)).next(), awaits(Awaited::Detach));
    assert_eq!(saved().with(at(Stage::Forced, TIMEOUT)).step(), Some("give-up"));
    assert_eq!(saved().with(at(Stage::Failed, HOUR)).next(), detach_from(1));
    let forbidden = saved().with(|s| s.policy.config.detach.force = false);
    assert_eq!(forbidden.with(at(Stage::Detaching, TIMEOUT)).step(), Some("give-up"));
}

#[test]
fn a_detach_that_was_only_asked_for_starts_no_timeout() {
    let asked = saved().with(at(Stage::DetachAsked, 2 * TIMEOUT));
    assert_eq!(asked.next(), detach_from(1));
    for state in [AttachmentState::Detaching, AttachmentState::Busy] {
        let under_way = asked.clone().with(|s| s.attachment().state = state);
        assert_eq!(under_way.step(), Some("note-detach"));
        assert_eq!(under_way.with(after(Fact::Detach(Call::Announced), SECOND)).next(), detach_from(1));
    }
}

#[test]
fn each_attachment_gets_a_timeout_of_its_own() {
    let twice = saved().with(at(Stage::Detaching, TIMEOUT)).with(|s| s.volume().attachments.insert(0, attachment(2)));
    assert_eq!(twice.step(), Some("force"));
    assert_eq!(twice.with(|s| _ = s.volume().attachments.pop()).next(), detach_from(2));
}

#[test]
fn wanted_data_is_forced_only_off_a_host_that_is_down() {
    let timed_out = stale().with(at(Stage::Detaching, TIMEOUT));
    assert_eq!(timed_out.step(), Some("give-up"));
    assert_eq!(timed_out.with(Scene::stop_host).step(), Some("force"));
}

#[test]
fn only_a_volume_seen_available_is_deleted() {
    let detached = |state| free().with(|s| s.volume().state = state);
    assert_eq!(
        detached(VolumeState::Available).next(),
        Some(Next::Do(Step::Destructive(Destructive::Delete(volume_id(1)))))
    );
    assert_eq!(detached(VolumeState::InUse).next(), awaits(Awaited::Available));
    assert_eq!(detached(VolumeState::Error).step(), Some("give-up"));
    let stalled = |age| {
        detached(VolumeState::InUse)
            .with(|s| s.memory.removal = RemovalState::BecomingAvailable { since: ago(age) })
            .step()
    };
    assert_eq!([stalled(STALL_LIMIT - SECOND), stalled(STALL_LIMIT)], [None, Some("give-up")]);
    let only_detach = |s: &mut Scene| s.policy.config.released.action = ReportDetachOrDelete::Detach;
    assert_eq!(detached(VolumeState::Available).with(only_detach).next(), None);
}

#[test]
fn records_go_only_once_the_volume_has() {
    let deleting = saved().with(Scene::detach).with(|s| s.volume().state = VolumeState::Deleting);
    assert_eq!(deleting.next(), awaits(Awaited::Deletion));
    assert_eq!(deleting.with(after(Fact::Delete(Call::Accepted(())), STALL_LIMIT)).next(), None);
    let accepted =
        |scene: Scene| scene.with(Scene::detach).with(after(Fact::Delete(Call::Accepted(())), SECOND)).next();
    assert_eq!(accepted(saved()), awaits(Awaited::Deletion));
    assert_eq!(accepted(Scene::untracked()), None);

    let records = Step::Destructive(Destructive::ClearRecords {
        attachments: vec![meta("", "csi-1")],
        pvs: vec![meta("", "pv-1")],
    });
    let gone = saved().with(|s| _ = s.add_record()).with(|s| s.inventory.account.take_in_lookup(volume_id(1), None));
    assert_eq!(gone.next(), Some(Next::Do(records)));
}

#[test]
fn a_stale_record_is_cleared_only_after_our_detach_from_a_host_that_is_down() {
    let marked = Scene::stale().with(Scene::stop_host).with(|s| _ = s.add_record()).with(|s| _ = s.mark(HOUR));
    let detaching = marked.clone().with(at(Stage::Detaching, MINUTE));
    assert_eq!(detaching.next(), awaits(Awaited::Detach));
    let detached = detaching.with(Scene::detach);
    let record = Step::Destructive(Destructive::ClearRecords { attachments: vec![meta("", "csi-1")], pvs: Vec::new() });
    assert_eq!(detached.next(), Some(Next::Do(record)));

    assert_eq!(marked.with(Scene::detach).step(), Some("unmark"));
    let changes: [fn(&mut Scene); 6] = [
        |s| s.host().state = InstanceState::Running,
        |s| s.add_record().node = "node-2".into(),
        |s| s.add_record().meta.deleted = Some(now()),
        |s| s.pv().keep = true,
        |s| s.pv().meta.uid = "uid-recreated".into(),
        |s| s.policy.config.stale_attachments.action = ReportOrDetach::Report,
    ];
    for (number, change) in changes.into_iter().enumerate() {
        assert_eq!(detached.clone().with(change).step(), Some("unmark"), "change {number}");
    }

    let shared = Scene::stale().with(Scene::stop_host).with(|s| {
        s.add_pv("pv-2", 1).deletes = false;
        s.add_record();
        s.mark(HOUR);
    });
    let shared = shared.with(at(Stage::Detaching, MINUTE)).with(Scene::detach);
    assert_eq!(shared.step(), Some("clear-records"));
    assert_eq!(shared.with(|s| s.add_pv("pv-2", 1).deletes = true).step(), Some("unmark"));
}

#[test]
fn snapshots_are_read_only_while_they_decide_something() {
    let reads_snapshots = |scene: Scene| scene.assess(|a| !a.needs().snapshots_of.is_empty());
    assert!(reads_snapshots(Scene::due()) && reads_snapshots(saved()));
    assert!(!reads_snapshots(Scene::released()) && !reads_snapshots(stale()));
    assert!(!reads_snapshots(saved().with(|s| s.volume().state = VolumeState::Deleting)));
}

#[test]
fn detaches_get_permits_first_then_snapshots_then_deletes_and_all_need_fresh_evidence() {
    let scenes = [saved(), Scene::due(), Scene::due().with(Scene::detach), free(), Scene::released()];
    let [detach, first_snapshot, last_snapshot, delete, mark] = scenes.map(|scene| match scene.next() {
        Some(Next::Do(step)) => step,
        other => panic!("{other:?} is no step"),
    });
    let expire = Step::Destructive(Destructive::ExpireSnapshot("snap-00000001".parse().unwrap()));
    assert_eq!(Step::Protective(Protective::Unmark(Vec::new())).priority(), mark.priority());
    let steps = [detach, first_snapshot, last_snapshot, delete, mark, expire];
    assert!(steps.is_sorted_by(|a, b| a.priority() < b.priority()));
    // For each step: the call that needs a permit, and whether the step is destructive.
    let expected = [
        (Some(AwsAction::DetachVolume), true),
        (Some(AwsAction::CreateSnapshot), true),
        (Some(AwsAction::CreateSnapshot), true),
        (Some(AwsAction::DeleteVolume), true),
        (None, false),
        (Some(AwsAction::DeleteSnapshot), true),
    ];
    assert_eq!(steps.map(|step| (step.call(), matches!(step, Step::Destructive(_)))), expected);
    let tagging = [
        Step::Protective(Protective::PinSnapshot("snap-00000001".parse().unwrap())),
        Step::Destructive(Destructive::ForgetRetained(volume_id(1))),
        Step::Protective(Protective::RememberRetained(volume_id(1))),
    ];
    // For each step: the call that needs a permit, and whether the step is destructive.
    let expected = [(Some(AwsAction::CreateTags), false), (None, true), (None, false)];
    assert_eq!(tagging.map(|step| (step.call(), matches!(step, Step::Destructive(_)))), expected);
}
