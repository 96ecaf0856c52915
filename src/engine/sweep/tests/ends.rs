//! When a term ends, and what is said of a failure to observe.

use super::{driver::*, log::logged, world::*};
use crate::{
    domain::{fixture::*, inventory::Source, model::*, work::Outcome},
    engine::{
        ports::Update,
        sweep::{Channel, End, Event, Mode, PATIENCE, STEP_DOWN_AFTER},
    },
};

impl Driver {
    fn check(&mut self, channel: Channel, fault: Option<Fault>) {
        self.send(Event::Checked(channel, fault));
    }

    fn end_after(&mut self, span: std::time::Duration) -> Option<End> {
        self.pass(span);
        self.send(Event::Timer);
        self.sweep.end()
    }

    fn idles(&self) -> usize {
        self.count(|update| matches!(update, Update::Idle))
    }
}

#[test]
fn once_finishes_when_nothing_is_due_and_the_service_never_does() {
    let in_grace = || Scene::released().with(|scene| _ = scene.mark(MINUTE));
    assert_eq!(Driver::once(Scene::healthy()).sweep.end(), Some(End::Finished));
    assert_eq!(Driver::once(in_grace()).sweep.end(), Some(End::Finished));
    assert_eq!(Driver::service(in_grace()).sweep.end(), None);
}

#[test]
fn once_does_not_finish_before_it_has_listed() {
    let mut driver = Driver::new(Scene::healthy(), |settings| settings.mode = Mode::Once);
    driver.sweep.begin_term();
    assert_eq!(driver.sweep.end(), None);
}

#[test]
fn once_stays_for_a_step_in_flight_and_for_the_plan_that_follows_it() {
    let mut driver = Driver::once(Scene::released());
    assert_eq!(driver.sweep.end(), None);
    driver.succeed("mark");
    assert_eq!(driver.sweep.end(), None);
    driver.replan();
    assert_eq!(driver.sweep.end(), Some(End::Finished));
}

#[test]
fn once_stays_for_a_change_that_the_planner_has_yet_to_see() {
    let mut driver = Driver::once(Scene::healthy());
    driver.change(|scene| scene.pv().last_transition = Some(now()));
    assert_eq!(driver.sweep.end(), None);
}

#[test]
fn once_stays_for_ec2_and_for_a_retry() {
    let mut driver = Driver::once(orphans(1));
    driver.round();
    driver.fail(outage());
    driver.replan();
    assert_eq!(driver.sweep.end(), None);
    driver.take("detach");
    driver.answer_poll();
    assert_eq!(driver.sweep.end(), None);
}

#[test]
fn once_stays_for_a_read_in_flight() {
    let mut driver = Driver::once(Scene::released());
    driver.until_listing();
    driver.succeed("mark");
    driver.replan();
    assert_eq!(driver.sweep.end(), None);
    driver.list();
    assert_eq!(driver.sweep.end(), Some(End::Finished));

    let mut driver = Driver::once(orphans(1));
    driver.change(|scene| scene.node().ready = false);
    driver.replan();
    assert_eq!(driver.sweep.end(), None);
    driver.answer_poll();
    assert_eq!(driver.sweep.end(), Some(End::Finished));
}

#[test]
fn once_gives_up_at_an_outage_that_it_starts_in_and_at_a_round_that_is_refused() {
    let driver = Driver::once(Scene::due().with(|scene| scene.inventory.note_read(Source::Volumes, Err(outage()))));
    assert_eq!((driver.sweep.end(), driver.sweep.may_wait_out()), (Some(End::Blind), false));

    let mut driver = Driver::once(Scene::due());
    driver.fail_poll(denied());
    assert_eq!(driver.end_after(MINUTE), Some(End::Blind));
    assert!(driver.poll.is_none());
}

#[test]
fn once_under_way_waits_out_ten_minutes_of_an_outage_across_terms() {
    let mut driver = Driver::once(Scene::healthy());
    driver.check(Channel::Lease, Some(outage()));
    driver.world.inventory.note_read(Source::Volumes, Err(outage()));
    driver.pass(PATIENCE - MILLISECOND);
    driver.begin_term();
    driver.list();
    assert_eq!((driver.sweep.end(), driver.sweep.may_wait_out()), (None, true));
    assert_eq!(driver.end_after(MILLISECOND), Some(End::Blind));
}

#[test]
fn a_dry_run_is_never_under_way() {
    let mut driver = Driver::listed(Scene::healthy(), |settings| {
        settings.mode = Mode::Once;
        settings.dry_run = true;
    });
    driver.check(Channel::Listing, Some(outage()));
    assert!(!driver.sweep.may_wait_out());
}

#[test]
fn a_leader_steps_down_after_two_minutes_of_an_outage_and_a_dry_run_does_not() {
    for (dry_run, end) in [(false, Some(End::Blind)), (true, None)] {
        let mut driver = Driver::listed(Scene::healthy(), |settings| settings.dry_run = dry_run);
        driver.check(Channel::State, Some(outage()));
        assert_eq!(driver.end_after(STEP_DOWN_AFTER), None);
        assert_eq!(driver.end_after(MILLISECOND), end);
    }
}

#[test]
fn a_leader_that_is_refused_steps_down_in_place_of_its_next_read() {
    let mut driver = Driver::service(Scene::healthy());
    driver.check(Channel::State, Some(denied()));
    assert_eq!(driver.end_after(5 * MINUTE - MILLISECOND), None);
    assert_eq!(driver.end_after(MILLISECOND), Some(End::Blind));
    assert!(driver.listing.is_none());

    let mut driver = Driver::service(Scene::due());
    driver.fail_poll(denied());
    assert_eq!(driver.end_after(3 * MINUTE), Some(End::Blind));
}

#[test]
fn a_leader_does_not_step_down_before_its_first_listing() {
    let mut driver = Driver::new(Scene::healthy(), |_| {});
    driver.begin_term();
    driver.check(Channel::State, Some(outage()));
    assert_eq!(driver.end_after(HOUR), None);
}

#[test]
fn a_new_term_of_the_service_is_not_ended_by_the_outage_that_ended_the_last() {
    let mut driver = Driver::service(Scene::healthy());
    driver.check(Channel::State, Some(outage()));
    assert_eq!(driver.end_after(3 * MINUTE), Some(End::Blind));
    driver.begin_term();
    driver.list();
    assert_eq!((driver.sweep.end(), driver.fault()), (None, None));
}

#[test]
fn a_listing_in_a_term_shows_that_the_lease_can_be_had() {
    let mut driver = Driver::once(Scene::healthy());
    driver.check(Channel::Lease, Some(outage()));
    driver.begin_term();
    assert_eq!(driver.fault(), Some(outage()));
    driver.list();
    assert_eq!((driver.fault(), driver.sweep.end()), (None, Some(End::Finished)));
}

#[test]
fn a_refusal_is_tried_again_after_half_its_age_and_an_outage_soon() {
    let delay = |fault: Fault, age| {
        let mut driver = Driver::new(Scene::healthy(), |_| {});
        driver.check(Channel::Lease, Some(fault.clone()));
        driver.pass(age);
        driver.check(Channel::Lease, Some(fault));
        driver.sweep.retry_delay()
    };
    assert_jittered(delay(denied(), SECOND), 2.0);
    assert_eq!(delay(denied(), 2 * MINUTE), MINUTE);
    assert_eq!(delay(denied(), HOUR), 5 * MINUTE);
    assert_jittered(delay(outage(), HOUR), 2.0);
}

#[test]
fn after_a_stop_nothing_starts_and_each_result_is_taken_in_at_once() {
    let mut driver = Driver::service(orphans(1).with(Scene::detach));
    driver.round();
    driver.send(Event::Stop);
    driver.succeed("delete");
    assert_eq!(driver.outcomes(), [Outcome::Deleted]);
    driver.change(|scene| scene.pv().deletes = false);
    driver.pass(HOUR);
    driver.send(Event::Timer);
    assert!(driver.jobs.is_empty() && driver.poll.is_none() && driver.listing.is_none());
}

#[test]
fn a_confirmation_that_comes_after_a_stop_is_dropped() {
    let mut driver = Driver::service(orphans(1));
    driver.answer_poll();
    driver.send(Event::Stop);
    driver.confirm();
    assert!(driver.jobs.is_empty());
}

#[test]
fn a_dry_run_that_has_stopped_plans_nothing_more() {
    let mut driver = Driver::listed(Scene::healthy(), |settings| settings.dry_run = true);
    driver.change(|scene| *scene = Scene::released());
    driver.send(Event::Stop);
    assert_eq!(driver.sweep.term.agenda.iter().count(), 0);
}

#[test]
fn a_standby_has_no_fault_and_no_cache() {
    let mut driver = Driver::service(Scene::due());
    driver.fail_poll(outage());
    driver.send(Event::StandBy);
    assert_eq!((driver.fault(), driver.sweep.outage.first()), (None, None));
    assert!(driver.sweep.term.cache.inventory.cluster.pvs.is_empty() && driver.listing.is_none());
}

#[test]
fn the_service_says_that_it_is_idle_once_when_its_work_is_over() {
    let mut driver = Driver::service(Scene::released());
    driver.succeed("mark");
    assert_eq!(driver.idles(), 0);
    driver.replan();
    assert_eq!(driver.idles(), 1);
    driver.change(|scene| scene.pv().last_transition = Some(now()));
    driver.replan();
    assert_eq!(driver.idles(), 1);
}

#[test]
fn it_is_not_said_to_observe_before_it_has_listed() {
    let mut driver = Driver::new(Scene::healthy(), |_| {});
    driver.check(Channel::Journal, None);
    assert!(driver.updates.is_empty());
    driver.check(Channel::Lease, Some(outage()));
    driver.check(Channel::Lease, None);
    assert_eq!(driver.fault(), Some(outage()));
}

#[test]
fn a_fault_and_its_end_are_each_logged_once() {
    let mut driver = Driver::service(Scene::healthy());
    let lines = logged(|| {
        [None, Some(denied()), Some(denied()), None, None].into_iter().for_each(|it| driver.check(Channel::State, it));
        driver.check(Channel::Journal, Some(denied()));
    });
    let [observe, work] = ["observe", "work"].map(|what| format!("cannot {what}, and will try again: not allowed"));
    assert_eq!(lines, [&observe, "observing again", &work]);
}

#[test]
fn once_logs_only_a_fault_that_it_will_wait_out() {
    for (fault, lines) in [(outage(), 1), (denied(), 0)] {
        let mut driver = Driver::once(Scene::due());
        assert_eq!(logged(|| driver.fail_poll(fault)).len(), lines);
    }
}
