//! What the end of a step means for the next step of its subject.

use super::{driver::*, log::logged, world::*};
use crate::{
    domain::{
        fixture::*,
        model::*,
        plan::{Next, Subject, Wait},
        stored::mark::Stage,
        work::Outcome,
    },
    engine::{
        ports::{StepOutcome, Update},
        sweep::{Channel, End, Event, Halt},
    },
};

fn detaching(scene: Scene) -> Driver {
    let mut driver = Driver::service(scene);
    driver.round();
    assert_eq!(driver.steps(), ["detach"]);
    driver
}

fn started() -> Scene {
    orphans(1).with(|scene| _ = scene.reach(Stage::Started, MINUTE))
}

fn throttled() -> Fault {
    Fault::new(Cause::Throttled, "slow down")
}

fn full_of_tags() -> Scene {
    retained(1).with(|scene| (4..tags::MOST).for_each(|number| scene.tag(&format!("tag-{number}"), "x")))
}

#[test]
fn a_mark_that_was_written_is_announced_and_starts_the_grace_without_a_read() {
    let mut driver = Driver::service(Scene::released());
    driver.succeed("mark");
    driver.replan();
    assert_eq!(driver.next(&volume(1)), Some(Next::Wait(Wait::Grace(now() + 30 * MINUTE))));
    assert_eq!(driver.count(|it| matches!(it, Update::Marked(row) if row.facts.id == volume_id(1).as_str())), 1);
    assert_eq!(driver.last_step(), Some(("mark", StepOutcome::Done)));
    assert!(driver.poll.is_none() && driver.outcomes().is_empty());
}

#[test]
fn a_mark_that_was_not_written_is_not_announced() {
    let mut driver = Driver::service(Scene::released());
    driver.end_job(Err(Halt::Postponed("the janitor is paused")));
    assert_eq!(driver.count(|update| matches!(update, Update::Marked(_))), 0);
}

#[test]
fn a_postponed_step_is_no_failure_and_takes_a_new_round() {
    let mut driver = detaching(orphans(1));
    driver.end_job(Err(Halt::Postponed("its evidence expired")));
    assert_eq!(driver.last_step(), Some(("detach", StepOutcome::Postponed)));
    assert_eq!((driver.until_poll(), driver.jobs.len(), driver.posts.len()), (5 * SECOND, 0, 0));
}

#[test]
fn a_call_that_keeps_timing_out_is_retried_with_back_off_and_then_fails_its_volume() {
    let mut driver = detaching(orphans(1));
    for seconds in [1.0, 2.0, 4.0, 8.0, 16.0] {
        driver.fail(outage());
        assert_eq!(driver.last_step(), Some(("detach", StepOutcome::Retried)));
        assert_jittered(driver.memory(&volume(1)).unwrap().retries.retry_at.unwrap().after(driver.now.wall), seconds);
        driver.round();
    }
    driver.fail(outage());
    assert_eq!((driver.last_step(), driver.outcomes()), (Some(("detach", StepOutcome::Failed)), vec![Outcome::Failed]));
}

#[test]
fn a_call_that_fails_during_an_outage_is_not_held_against_its_volume() {
    let mut driver = detaching(orphans(1));
    driver.send(Event::Checked(Channel::State, Some(outage())));
    driver.fail(outage());
    assert_eq!(driver.memory(&volume(1)).unwrap().retries.attempts, 0);
}

#[test]
fn a_success_wipes_out_earlier_attempts() {
    let mut driver = detaching(orphans(1));
    driver.fail(outage());
    driver.take("detach");
    assert_eq!(driver.memory(&volume(1)).unwrap().retries.attempts, 0);
}

#[test]
fn only_throttling_that_the_pacer_has_not_seen_makes_the_volume_wait() {
    let waits = |mut driver: Driver, halt| {
        driver.end_job(Err(halt));
        driver.memory(&volume(1)).unwrap().retries.retry_at.is_some()
    };
    assert!(!waits(detaching(orphans(1)), Halt::Call(throttled())));
    assert!(waits(detaching(orphans(1)), Halt::Blocked(throttled())));
    assert!(waits(Driver::service(Scene::released()), Halt::Call(throttled())));
}

#[test]
fn a_failure_is_posted_on_the_pv_and_rests_the_volume() {
    let mut driver = detaching(orphans(1));
    driver.fail(denied());
    let event = &driver.posts[0];
    assert_eq!((event.reason, event.warning, event.object.key.name.as_str()), ("RemovalFailed", true, "pv-1"));
    assert_eq!(event.message, format!("{}: not allowed", volume_id(1)));
    assert_eq!(driver.count(|it| matches!(it, Update::Finished(row) if row.error == Some("not allowed".into()))), 1);
    assert_eq!(driver.until_poll(), 30 * SECOND);
}

#[test]
fn once_does_not_come_back_to_a_volume_that_has_failed() {
    let mut driver = Driver::once(orphans(1));
    driver.round();
    driver.fail(denied());
    driver.replan();
    assert_eq!(driver.next(&volume(1)), Some(Next::Wait(Wait::BackOff(Timestamp::MAX))));
    assert_eq!(driver.sweep.end(), Some(End::Finished));
}

#[test]
fn a_refusal_of_a_started_volume_is_recorded_in_its_mark_which_then_sets_the_back_off() {
    let mut driver = detaching(started());
    driver.fail(Fault::refusal("never"));
    assert!(driver.outcomes().is_empty());
    driver.take("give-up");
    assert_eq!((driver.outcomes(), driver.posts.len()), (vec![Outcome::Failed], 1));
    let memory = driver.memory(&volume(1)).unwrap();
    assert_eq!((&memory.retries.gives_up, memory.retries.rest_until), (&None, None));
}

#[test]
fn giving_up_where_no_mark_records_it_rests_the_subject() {
    let mut driver = Driver::service(full_of_tags());
    driver.succeed("update-state");
    driver.succeed("give-up");
    driver.replan();
    let rest = Some(Next::Wait(Wait::BackOff(now() + 30 * SECOND)));
    assert_eq!((driver.next(&Subject::RetainedTag(volume_id(1))), driver.posts.len()), (rest, 0));
}

#[test]
fn a_failed_removal_does_not_hold_up_the_clearing_of_the_mark_but_a_failed_clearing_does() {
    let mut driver = detaching(orphans(1));
    driver.fail(denied());
    driver.change(|scene| _ = scene.add_claim());
    driver.round();
    assert_eq!((driver.steps(), driver.now.wall), (vec!["unmark"], now() + 5 * SECOND));
    driver.fail(denied());
    assert_eq!(driver.until_poll(), MINUTE);
}

#[test]
fn a_volume_that_cannot_be_tagged_is_remembered_in_the_shared_state() {
    let mut driver = Driver::service(retained(1));
    driver.fail(denied());
    driver.replan();
    driver.succeed("update-state");
    assert_eq!(driver.world.state().retained, ids([1]));
}

#[test]
fn a_journal_that_cannot_be_written_ends_the_term_of_a_service_and_fails_the_volume_of_once() {
    let mut driver = detaching(orphans(1));
    driver.end_job(Err(Halt::Unjournalled(denied())));
    assert_eq!((driver.sweep.end(), driver.last_step()), (Some(End::Blind), Some(("detach", StepOutcome::Postponed))));

    let mut driver = Driver::once(orphans(1));
    driver.round();
    driver.end_job(Err(Halt::Unjournalled(denied())));
    assert_eq!((driver.fault(), driver.last_step()), (None, Some(("detach", StepOutcome::Failed))));
}

#[test]
fn a_step_that_succeeds_five_times_in_a_row_is_being_undone() {
    let mut driver = Driver::service(orphans(1));
    let outcomes = [(); 5].map(|()| {
        driver.round();
        driver.end_job(Ok(()));
        driver.last_step().unwrap().1
    });
    assert_eq!(outcomes[..4], [StepOutcome::Done; 4]);
    assert_eq!(outcomes[4], StepOutcome::Failed);
    assert!(driver.posts[0].message.ends_with("its step detach succeeds, but something keeps undoing it"));
    assert_eq!(driver.memory(&volume(1)).unwrap().retries.rest_until, Some(driver.now.wall + 5 * MINUTE));
}

#[test]
fn steps_that_differ_or_do_not_succeed_are_no_repeats() {
    let mut driver = Driver::service(orphans(1));
    for _ in 0..6 {
        driver.round();
        driver.end_job(Err(Halt::Postponed("its evidence expired")));
    }
    for _ in 0..4 {
        driver.round();
        driver.end_job(Ok(()));
    }
    driver.world.detach();
    driver.take("delete");
    assert!(driver.posts.is_empty());
}

#[test]
fn a_retry_is_logged_unless_it_is_only_to_give_up() {
    let log = |scene, fault| {
        let mut driver = detaching(scene);
        logged(|| driver.fail(fault))
    };
    assert_eq!(log(orphans(1), outage()), [format!("{}: timed out; it will be read and judged again", volume_id(1))]);
    assert_eq!(log(orphans(1), denied()), [format!("{}: not allowed", volume_id(1))]);
    assert_eq!(log(started(), Fault::refusal("never")), [""; 0]);
}
