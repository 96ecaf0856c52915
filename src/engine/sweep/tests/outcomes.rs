//! How the work on a volume is seen to end, and how long it is remembered.

use super::{driver::*, world::*};
use crate::{
    domain::{
        fixture::*,
        inventory::Source,
        model::*,
        plan::{Awaited, Call, Fact, Next},
        policy::ReportDetachOrDelete,
        row::Row,
        stored::mark::Stage,
        work::Outcome,
    },
    engine::{
        ports::Update,
        sweep::{Event, Halt},
    },
};

/// EC2 has accepted the detach of volume 1.
fn detaching(scene: Scene) -> Driver {
    let mut driver = Driver::service(scene);
    driver.take("detach");
    driver
}

fn stale() -> Scene {
    Scene::stale().with(|scene| _ = scene.mark(HOUR))
}

fn finished(driver: &Driver) -> Vec<&Row> {
    driver.updates.iter().filter_map(|it| if let Update::Finished(row) = it { Some(&**row) } else { None }).collect()
}

impl Driver {
    /// Has the planner look at volume 1 after this long, with nothing new to see.
    fn look_again_after(&mut self, span: std::time::Duration) {
        self.pass(span);
        self.sweep.term.cache.changes.subjects.insert(volume(1));
        self.sweep.context.now = self.now;
        self.sweep.replan(None);
    }

    fn stalled_since(&self) -> Option<Timestamp> {
        self.memory(&volume(1)).unwrap().removal.waiting_since()
    }
}

#[test]
fn a_removal_is_reported_once_as_the_volume_was_when_it_began() {
    let mut driver = Driver::service(Scene::due().with(|scene| _ = scene.add_record()));
    driver.take("snapshot");
    driver.take("detach");
    driver.world.detach();
    driver.take("snapshot");
    driver.take("delete");
    driver.take("clear-records");
    driver.replan();
    let [row] = finished(&driver)[..] else { panic!("{:?}", driver.outcomes()) };
    assert_eq!((row.outcome, row.facts.attachments.len(), row.forced), (Some(Outcome::Deleted), 1, false));
    assert_eq!(row.facts.snapshot.as_deref(), Some("snap-00000002"));
    assert_eq!(driver.sweep.term.tracker.work(&volume(1)).and_then(|work| work.outcome), row.outcome);
    assert_eq!(driver.next(&volume(1)), None);
}

#[test]
fn a_delete_that_is_denied_for_an_hour_costs_no_further_snapshot() {
    let mut driver = Driver::service(Scene::due().with(Scene::detach).with(|s| s.policy.config.interval.0 = 2 * HOUR));
    driver.take("snapshot");
    while driver.now.wall < now() + HOUR {
        driver.answer_poll();
        if driver.request.is_some() {
            driver.confirm();
            assert_eq!(driver.steps(), ["delete"]);
            driver.fail(denied());
        }
    }
    // The back-off doubles from 30 s, and the last one to begin within the hour ends after it.
    assert_eq!(driver.outcomes(), [Outcome::Failed; 8]);
}

#[test]
fn a_forced_detach_is_reported_as_such() {
    let mut driver = Driver::service(orphans(1).with(|scene| _ = scene.reach(Stage::Detaching, HOUR)));
    driver.take("force");
    driver.world.detach();
    driver.take("delete");
    driver.replan();
    assert!(finished(&driver)[0].forced);
}

#[test]
fn a_volume_that_goes_without_our_delete_was_deleted_by_kubernetes() {
    let ends: [Edit; 2] =
        [|scene| scene.volume().state = VolumeState::Deleting, |scene| scene.inventory.account.volumes.clear()];
    for end in ends {
        let mut driver = detaching(orphans(1));
        driver.answer_poll();
        assert!(driver.outcomes().is_empty());
        end(&mut driver.world);
        driver.answer_poll();
        driver.answer_poll();
        assert_eq!(driver.outcomes(), [Outcome::DeletedByKubernetes]);
        assert_eq!(driver.memory(&volume(1)).unwrap().own_mark, None);
    }
}

#[test]
fn a_delete_whose_reply_was_lost_is_ours_once_the_volume_goes() {
    let mut driver = Driver::service(orphans(1).with(Scene::detach));
    driver.round();
    driver.end_job_with(Some(Fact::Delete(Call::Unanswered)), Err(Halt::Call(outage())));
    driver.replan();
    assert!(driver.outcomes().is_empty());
    driver.world.volume().state = VolumeState::Deleting;
    driver.answer_poll();
    assert_eq!(driver.outcomes(), [Outcome::Deleted]);
}

#[test]
fn a_delete_that_ec2_accepted_is_done_though_a_read_lags_behind_it() {
    let mut driver = Driver::service(orphans(1).with(Scene::detach));
    driver.round();
    driver.end_job_with(Some(Fact::Delete(Call::Accepted(()))), Ok(()));
    driver.replan();
    assert_eq!(driver.outcomes(), [Outcome::Deleted]);
}

#[test]
fn a_listing_of_the_wrong_account_does_not_report_a_volume_deleted() {
    let mut driver = detaching(orphans(1));
    driver.until_listing();
    driver.fail_poll(Fault::refusal("none of the cluster's nodes is in this AWS account"));
    driver.world.inventory.account.volumes.clear();
    driver.world.cannot_read(Source::Account);
    driver.list();
    assert_eq!(driver.outcomes(), []);
}

#[test]
fn a_detach_is_the_end_only_where_that_is_the_action() {
    let only_detach = orphans(1).with(|scene| scene.policy.config.released.action = ReportDetachOrDelete::Detach);
    for (scene, outcomes) in
        [(stale(), &[Outcome::Detached][..]), (only_detach, &[Outcome::Detached]), (orphans(1), &[])]
    {
        let mut driver = detaching(scene);
        driver.answer_poll();
        assert!(driver.outcomes().is_empty());
        driver.world.detach();
        driver.answer_poll();
        assert_eq!(driver.outcomes(), outcomes);
        assert!(driver.memory(&volume(1)).unwrap().own_mark.is_some());
    }
}

#[test]
fn a_released_volume_that_was_only_detached_is_reported_again_if_kubernetes_deletes_it_as_an_orphan() {
    let only_detach = || orphans(1).with(|scene| scene.policy.config.released.action = ReportDetachOrDelete::Detach);
    let cases: [(Scene, Edit, &[Outcome]); 3] = [
        (only_detach(), |_| {}, &[Outcome::Detached, Outcome::DeletedByKubernetes]),
        (only_detach(), |scene| _ = scene.add_claim(), &[Outcome::Detached]),
        (stale(), |_| {}, &[Outcome::Detached]),
    ];
    for (scene, edit, outcomes) in cases {
        let mut driver = Driver::service(scene.with(|scene| _ = scene.reach(Stage::Started, MINUTE)));
        driver.take("detach");
        driver.world.detach();
        driver.answer_poll();
        driver.change(edit);
        driver.replan();
        driver.world.volume().state = VolumeState::Deleting;
        driver.begin_term();
        driver.list();
        assert_eq!(driver.outcomes(), outcomes);
    }
}

#[test]
fn a_hold_or_a_change_of_class_spares_a_volume_and_a_node_that_is_not_ready_does_not() {
    let cases: [(Edit, &[Outcome]); 3] = [
        (|scene| _ = scene.add_claim(), &[Outcome::Spared]),
        (|scene| scene.pv().phase = Phase::Bound, &[Outcome::Spared]),
        (|scene| scene.node().ready = false, &[]),
    ];
    for (edit, outcomes) in cases {
        let mut driver = detaching(orphans(1));
        driver.change(edit);
        driver.replan();
        assert_eq!(driver.outcomes(), outcomes);
    }
}

#[test]
fn the_clearing_of_a_mark_is_no_work_on_the_volume() {
    let mut driver = Driver::service(Scene::due().with(|scene| _ = scene.add_claim()));
    driver.succeed("unmark");
    driver.replan();
    assert_eq!((driver.outcomes(), driver.sweep.term.tracker.work(&volume(1))), (vec![], None));
}

#[test]
fn a_vanished_volume_is_cleared_when_its_records_have_gone_whoever_removed_them() {
    let mut driver = Driver::service(Scene::vanished());
    driver.take("clear-records");
    assert_eq!(driver.outcomes(), [Outcome::Cleared]);
    driver.replan();
    assert_eq!(driver.outcomes(), [Outcome::Cleared]);

    let cases: [(Edit, &[Outcome]); 3] = [
        (|_| {}, &[]),
        (|scene| scene.inventory.cluster.pvs.clear(), &[Outcome::Cleared]),
        (|scene| _ = scene.add_claim(), &[Outcome::Spared]),
    ];
    for (edit, outcomes) in cases {
        let mut driver = Driver::service(Scene::vanished());
        driver.round();
        driver.end_job(Err(Halt::Postponed("its evidence expired")));
        driver.change(edit);
        driver.replan();
        assert_eq!(driver.outcomes(), outcomes);
    }
}

#[test]
fn records_that_take_two_steps_are_reported_once() {
    let mut driver = Driver::service(Scene::vanished());
    driver.round();
    driver.end_job(Ok(()));
    driver.take("clear-records");
    assert_eq!(driver.outcomes(), [Outcome::Cleared]);
}

#[test]
fn a_wait_with_no_timeout_of_its_own_is_timed_from_when_it_was_first_seen() {
    let mut driver = Driver::service(orphans(1).with(|scene| scene.volume().attachments.clear()));
    assert_eq!(driver.next(&volume(1)), Some(Next::Await(Awaited::Available)));
    driver.answer_poll();
    driver.answer_poll();
    assert_eq!(driver.stalled_since(), Some(now()));

    driver.world.volume().attachments = vec![attachment(1)];
    driver.take("detach");
    driver.replan();
    assert_eq!((driver.next(&volume(1)), driver.stalled_since()), (Some(Next::Await(Awaited::Detach)), None));
}

#[test]
fn a_volume_that_only_waits_takes_no_memory() {
    let driver = Driver::service(Scene::released().with(|scene| _ = scene.mark(MINUTE)));
    assert_eq!(driver.memory(&volume(1)), None);
}

#[test]
fn the_service_forgets_a_finished_volume_after_two_minutes_and_once_never_does() {
    for (start, is_forgotten) in [(Driver::service as fn(Scene) -> Driver, true), (Driver::once, false)] {
        let mut driver = start(Scene::vanished());
        driver.take("clear-records");
        driver.look_again_after(2 * MINUTE);
        assert!(driver.memory(&volume(1)).is_some());
        driver.look_again_after(MILLISECOND);
        assert_eq!(driver.memory(&volume(1)).is_none(), is_forgotten);
    }
}

#[test]
fn a_volume_that_is_forgotten_leaves_the_agenda() {
    let mut driver = Driver::service(Scene::vanished());
    driver.take("clear-records");
    driver.list();
    driver.answer_poll();
    driver.replan();
    assert_eq!((driver.sweep.term.agenda.iter().count(), driver.sweep.term.tracker.subjects().count()), (0, 0));
}

#[test]
fn a_volume_that_still_has_something_coming_is_not_forgotten() {
    let mut driver = Driver::service(Scene::released());
    driver.succeed("mark");
    driver.list();
    assert!(driver.memory(&volume(1)).is_some());
}

#[test]
fn a_mark_that_was_voided_stays_void_through_an_outage_and_into_the_next_term() {
    let mut driver = Driver::service(Scene::released().with(|scene| _ = scene.mark(29 * MINUTE)));
    driver.change(|scene| scene.pv().deletes = false);
    driver.change(|scene| scene.pv().deletes = true);
    driver.world.cannot_read(Source::Volumes);
    driver.begin_term();
    driver.list();
    driver.world.inventory.note_read(Source::Volumes, Ok(()));
    driver.list();
    assert_eq!(driver.steps(), ["mark"]);
}

#[test]
fn a_void_mark_is_remembered_for_as_long_as_it_cannot_be_cleared() {
    let mut driver = Driver::service(Scene::due().with(|scene| scene.cannot_read(Source::State)));
    driver.change(|scene| scene.pv().deletes = false);
    driver.change(|scene| scene.pv().deletes = true);
    driver.replan();
    assert_eq!(driver.next(&volume(1)), None);
    assert!(driver.memory(&volume(1)).unwrap().voided.is_some());
}

#[test]
fn only_a_void_mark_that_is_in_doubt_keeps_a_volume_from_being_forgotten() {
    let mut driver = Driver::service(Scene::due().with(|scene| _ = scene.add_claim()));
    driver.succeed("unmark");
    driver.list();
    assert_eq!(driver.memory(&volume(1)), None);

    let mut driver = Driver::service(Scene::released());
    driver.succeed("mark");
    driver.world.cannot_read(Source::Volumes);
    driver.list();
    assert_eq!(driver.memory(&volume(1)), None);
}

#[test]
fn the_next_term_sees_the_work_of_the_last_to_its_end_but_trusts_only_the_stored_mark() {
    let mut driver = detaching(stale());
    driver.send(Event::Stop);
    driver.begin_term();
    assert_eq!(driver.memory(&volume(1)).unwrap().own_mark, None);
    driver.list();
    assert!(driver.outcomes().is_empty());
    driver.world.detach();
    driver.answer_poll();
    assert_eq!(driver.outcomes(), [Outcome::Detached]);
}

#[test]
fn the_next_term_remembers_a_finished_volume_for_the_rest_of_its_two_minutes() {
    let mut driver = Driver::service(Scene::vanished());
    driver.take("clear-records");
    driver.send(Event::StandBy);
    driver.begin_term();
    driver.list();
    driver.answer_poll();
    assert!(driver.memory(&volume(1)).is_some());
}
