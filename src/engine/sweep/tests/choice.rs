//! Which steps a round serves, when there are more than can get a permit.

use std::time::Duration;

use super::{driver::*, world::*};
use crate::{
    domain::{
        fixture::*,
        model::*,
        plan::{Next, Wait},
    },
    engine::{
        observe::Scope,
        pace::Capacity,
        sweep::{EVIDENCE_LIFE, Halt},
    },
};

fn permits(saved: usize) -> Capacity {
    Capacity { saved, ..Capacity::default() }
}

fn with_writes(writes: Capacity, scene: Scene) -> Driver {
    let mut driver = Driver::new(scene, |_| {});
    driver.writes = writes;
    driver.begin_term();
    driver.list();
    driver
}

#[test]
fn a_round_reads_and_starts_only_what_can_get_a_permit_and_the_longest_marked_first() {
    let mut driver = with_writes(permits(3), orphans(5));
    assert_eq!(driver.polled(), ids(3..=5));
    driver.round();
    assert_eq!(driver.subjects(), [5, 4, 3].map(volume));
}

#[test]
fn one_step_goes_ahead_however_low_the_limit() {
    assert_eq!(with_writes(permits(0), orphans(2)).polled(), ids([2]));
}

#[test]
fn detaches_go_before_deletes_that_have_waited_longer() {
    let mut driver = with_writes(permits(3), orphans(4).with(|scene| (3..=4).for_each(|number| free(scene, number))));
    driver.round();
    assert_eq!((driver.steps(), driver.subjects()), (vec!["detach", "detach", "delete"], [2, 1, 4].map(volume).into()));
    // A detach has the priority 0, and a delete the lower priority 3.
    assert_eq!(Vec::from_iter(driver.jobs.iter().map(|job| purpose(job).priority)), [0, 0, 3]);
}

#[test]
fn a_slow_read_starts_only_what_the_rest_of_its_life_has_permits_for() {
    let writes = || Capacity { per_second: 1.0, ..Capacity::default() };
    let mut driver = with_writes(writes(), orphans(10));
    // At one permit a second, 8 steps fit before the next read, and 3 fit the 3 s that the evidence has left.
    assert_eq!(driver.polled().len(), 8);
    driver.slow_round(7 * SECOND);
    assert_eq!(driver.jobs.len(), 3);
}

/// Drops the steps that a round has started, and returns how many there were.
fn served(driver: &mut Driver) -> usize {
    let count = driver.jobs.len();
    (0..count).for_each(|_| driver.end_job(Err(Halt::Postponed("its evidence expired"))));
    count
}

#[test]
fn after_a_confirmation_that_is_too_slow_rounds_serve_one_step_and_then_ever_more() {
    let mut driver = with_writes(permits(100), orphans(20));
    let spans = [EVIDENCE_LIFE, SECOND, SECOND, SECOND, SECOND, 9 * SECOND, SECOND];
    let counts = spans.map(|span| {
        driver.slow_round(span);
        served(&mut driver)
    });
    // The slow round serves nothing. The limit is then 1, and grows fourfold until all 20 volumes are served.
    assert_eq!(counts, [0, 1, 4, 16, 20, 20, 20]);
}

#[test]
fn warnings_go_namespace_by_namespace() {
    // Volumes with neighbouring ids are in different namespaces, and each of the 5 namespaces has 50 claims.
    let mut driver = with_writes(permits(0), idle_claims(250, |number| number % 5));
    driver.answer_poll();
    assert_eq!(driver.scopes(Kind::Pod), [Scope::Namespace("team-0".into()), Scope::Namespace("team-1".into())]);
    driver.confirm();
    assert_eq!(driver.jobs.len(), 100);
}

#[test]
fn after_a_confirmation_that_is_too_slow_rounds_read_fewer_namespaces_for_warnings() {
    let mut driver = with_writes(permits(0), idle_claims(20, |number| number));
    let counts = [EVIDENCE_LIFE, SECOND, SECOND, SECOND, SECOND].map(|span| {
        driver.slow_round(span);
        served(&mut driver)
    });
    // A warning needs no fresh evidence, so the slow round serves all 20. The limit is then 1, and grows fourfold.
    assert_eq!(counts, [20, 1, 4, 16, 20]);
}

#[test]
fn a_slow_namespace_gets_all_its_warnings_from_one_read() {
    let mut driver = with_writes(permits(0), idle_claims(20, |_| 0));
    for _ in 0..2 {
        driver.slow_round(EVIDENCE_LIFE);
        assert_eq!(served(&mut driver), 20);
    }
}

#[test]
fn warnings_do_not_pile_up_while_their_writes_are_slow() {
    let mut driver = with_writes(permits(0), idle_claims(250, |_| 0));
    driver.round();
    (0..30).for_each(|_| driver.succeed("warn-owner"));
    driver.round();
    assert_eq!(driver.jobs.len(), 100);
}

#[test]
fn reminders_that_are_all_due_at_a_listing_go_out_round_by_round() {
    let mut driver = with_writes(permits(0), idle_claims(101, |_| 0));
    for warnings in [100, 1] {
        driver.round();
        assert_eq!(driver.jobs.len(), warnings);
        (0..warnings).for_each(|_| driver.succeed("warn-owner"));
    }
    // The janitor is down until an hour before the claims expire.
    driver.now.wall = driver.now.wall.plus(driver.world.policy.config.idle.warning.0 - HOUR);
    driver.begin_term();
    driver.list();
    assert_eq!(driver.steps(), [""; 0]);
    driver.round();
    assert_eq!(driver.steps(), ["remind-owner"; 100]);
}

#[test]
fn warnings_that_have_failed_go_after_the_others() {
    // Claims 1 to 100 are in the namespace that comes first, and fill a round. Claim 101 is in the other namespace.
    let mut driver = with_writes(permits(0), idle_claims(101, |number| number / 101));
    driver.round();
    assert!(!driver.subjects().contains(&volume(101)));
    let outage = Fault::new(Cause::Unavailable, "an admission webhook is down");
    (0..100).for_each(|_| driver.fail(outage.clone()));
    driver.pass(MINUTE);
    driver.round();
    assert_eq!(driver.jobs.len(), 100);
    assert!(driver.subjects().contains(&volume(101)));
}

#[test]
fn a_round_that_is_slow_mostly_in_ec2_is_not_narrowed() {
    for (confirming, next) in [(5 * SECOND, 3), (5 * SECOND + MILLISECOND, 1)] {
        let mut driver = with_writes(permits(100), orphans(3));
        driver.pass(5 * SECOND);
        driver.slow_round(confirming);
        driver.round();
        assert_eq!(driver.jobs.len(), next);
    }
}

#[test]
fn a_namespace_that_is_too_slow_to_read_lets_the_others_go_first() {
    let in_blog = |scene: &mut Scene| {
        scene.pv().claim.as_mut().unwrap().key = Key::new("blog", "data");
        scene.volume().tags.clear();
    };
    let mut driver = with_writes(permits(100), orphans(3).with(in_blog));
    for expected in [ids(1..=3), ids([3])] {
        driver.until_poll();
        assert_eq!(driver.polled(), expected);
        driver.slow_round(EVIDENCE_LIFE);
    }
    assert_eq!(driver.next(&volume(2)), Some(Next::Wait(Wait::Retry(driver.now.wall + MINUTE))));
    driver.round();
    assert_eq!(driver.subjects(), [volume(1)]);

    // If no other namespace has a step, waiting would only delay the report that the sweep cannot observe.
    let mut driver = with_writes(permits(100), orphans(3).with(|scene| scene.add_pv("pv-4", 4).keep = true));
    (0..2).for_each(|_| driver.slow_round(EVIDENCE_LIFE));
    assert_eq!(driver.until_poll(), Duration::ZERO);
    driver.round();
    assert_eq!(driver.subjects(), [volume(3)]);
}

#[test]
fn only_a_mark_that_is_a_tag_runs_short_of_permits() {
    for (scene, per_second, is_short) in
        [(Scene::untracked(), 0.39, true), (Scene::untracked(), 0.4, false), (Scene::released(), 0.39, false)]
    {
        let driver = Driver::service(scene.with(|scene| scene.policy.config.limits.writes.per_second = per_second));
        assert_eq!(driver.jobs[0].target.has_one_permit, is_short);
    }
}

#[test]
fn steps_that_wait_for_a_permit_count_until_their_evidence_expires() {
    let mut driver = with_writes(permits(2), orphans(6));
    driver.round();
    driver.writes = permits(3);
    let chosen = |driver: &mut Driver, span| {
        driver.pass(span);
        driver.sweep.context.now = driver.now;
        driver.sweep.context.writes = driver.writes.clone();
        let term = &driver.sweep.term;
        let idle = term.agenda.iter().filter(|(subject, _)| !term.tracker.is_busy(subject));
        driver.chooser().choose(idle, Duration::ZERO, &term.tracker).len()
    };
    assert_eq!(chosen(&mut driver, EVIDENCE_LIFE - MILLISECOND), 1);
    assert_eq!(chosen(&mut driver, MILLISECOND), 3);
}

#[test]
fn deletes_that_wait_for_a_permit_hold_up_no_detach() {
    let mut driver = with_writes(permits(2), orphans(4).with(|scene| (1..=4).for_each(|number| free(scene, number))));
    driver.round();
    assert_eq!(driver.steps(), ["delete", "delete"]);
    (1..=2).for_each(|number| {
        let volume = driver.sweep.term.cache.inventory.account.volumes.get_mut(&volume_id(number)).unwrap();
        volume.state = VolumeState::InUse;
        volume.attachments = vec![attachment(1)];
    });
    driver.sweep.term.cache.changes.agenda = true;
    driver.until_poll();
    assert_eq!(driver.polled(), ids(1..=2));
}

#[test]
fn a_throttled_action_gets_only_what_its_own_pace_allows_and_holds_up_no_other() {
    let writes = Capacity { gaps: [(AwsAction::DetachVolume, 5 * SECOND)].into(), ..permits(100) };
    let mut driver = with_writes(writes, orphans(5).with(|scene| free(scene, 1)));
    driver.round();
    assert_eq!(driver.subjects(), [5, 4, 1].map(volume));
    driver.until_poll();
    assert_eq!(driver.polled(), ids([]));
}

#[test]
fn a_volume_whose_mark_is_a_tag_takes_two_permits() {
    let scene = Scene::untracked().with(|scene| {
        scene.policy.config.snapshot.enabled = false;
        scene.policy.config.untracked.grace_period.0 = SECOND;
        (2..=4).for_each(|number| _ = scene.add_volume(number));
    });
    for (saved, chosen) in [(3, 1), (4, 2), (5, 2), (6, 3)] {
        let mut driver = with_writes(permits(saved), scene.clone());
        (1..=4).for_each(|_| driver.succeed("mark"));
        driver.until_poll();
        assert_eq!(driver.polled().len(), chosen, "{saved}");
    }
}

#[test]
fn a_round_serves_a_hundred_steps_that_need_no_permit_and_a_listing_serves_all() {
    let vanished = |scene: &mut Scene| (2..=102).for_each(|number| _ = scene.add_pv(&format!("pv-{number}"), number));
    assert_eq!(with_writes(permits(0), Scene::vanished().with(vanished)).polled().len(), 100);

    let unmarked = Scene::released().with(vanished).with(|scene| (2..=102).for_each(|it| _ = scene.add_volume(it)));
    assert_eq!(with_writes(permits(0), unmarked).jobs.len(), 102);
}
