//! What a round reads, when it begins, and what it may justify.

use std::time::Duration;

use super::{driver::*, world::*};
use crate::{
    domain::{
        fixture::*,
        inventory::Coverage,
        model::*,
        plan::{Awaited, Next, Subject, Wait},
        stored::mark::Stage,
    },
    engine::{
        observe::{Request, Scope},
        ports::{StepOutcome, Update},
        sweep::{EVIDENCE_LIFE, Event, Halt, Work},
    },
};

fn snapshotting() -> Scene {
    Scene::due().with(|scene| _ = scene.add_snapshot(SnapshotState::Pending))
}

fn polling_every(interval: Duration, scene: Scene) -> Driver {
    Driver::service(scene.with(|scene| scene.policy.config.detach.poll_interval.0 = interval))
}

#[test]
fn a_destructive_step_waits_for_a_poll_and_then_a_confirmation() {
    let mut driver = Driver::service(Scene::due());
    let needs = &driver.poll.as_ref().unwrap().1;
    assert_eq!((&needs.volumes, &needs.snapshots_of), (&ids([1]), &ids([1])));
    assert!(driver.jobs.is_empty() && driver.request.is_none());

    driver.answer_poll();
    let objects = [
        (Kind::PersistentVolume, Scope::All),
        (Kind::VolumeAttachment, Scope::All),
        (Kind::Node, Scope::Name("node-1".into())),
        (Kind::PersistentVolumeClaim, Scope::Namespace("shop".into())),
        (Kind::Pod, Scope::Namespace("shop".into())),
    ];
    assert_eq!(
        driver.request,
        Some(Request {
            instances: [].into(),
            objects: objects.into(),
            writes_of: [volume_id(1)].into(),
            last_use_of: [].into()
        })
    );
    assert!(driver.jobs.is_empty());

    driver.confirm();
    assert_eq!(driver.steps(), ["snapshot"]);
}

#[test]
fn a_warrant_expires_ten_seconds_after_the_volumes_began_to_be_read() {
    let mut driver = Driver::service(Scene::due());
    let mut poll = driver.read_poll();
    driver.pass(20 * SECOND);
    let began = driver.now;
    poll.began = began;
    driver.send(Event::Polled(Ok(poll)));
    driver.pass(3 * SECOND);
    driver.confirm();
    let Work::Destructive(_, warrant) = &driver.jobs[0].work else { panic!("{:?}", driver.jobs) };
    assert_eq!(warrant.expires(), Some(began.instant + 10 * SECOND));
    assert_eq!(warrant.purpose.evidence["readAt"], began.wall.to_string());
}

#[test]
fn evidence_that_is_ten_seconds_old_starts_no_destructive_step() {
    for (age, steps) in [(EVIDENCE_LIFE - MILLISECOND, 1), (EVIDENCE_LIFE, 0), (EVIDENCE_LIFE + SECOND, 0)] {
        let mut driver = Driver::service(Scene::due());
        driver.slow_round(age);
        assert_eq!(driver.jobs.len(), steps, "{age:?}");
    }
}

#[test]
fn a_round_of_any_age_justifies_a_mark() {
    let mut driver = Driver::service(Scene::healthy());
    driver.change(|scene| *scene = Scene::released());
    driver.slow_round(MINUTE);
    assert_eq!(driver.steps(), ["mark"]);
}

#[test]
fn whatever_only_the_confirmation_shows_stops_the_step() {
    let holds: [Edit; 5] = [
        |scene| scene.pv().deletes = false,
        |scene| scene.add_pv("twin", 1).phase = Phase::Available,
        |scene| _ = scene.add_claim(),
        |scene| _ = scene.add_pod("web", Some("node-1")),
        |scene| scene.node().in_use.push(volume_id(1)),
    ];
    for hold in holds {
        let mut driver = Driver::service(Scene::due());
        driver.answer_poll();
        hold(&mut driver.world);
        driver.confirm();
        assert!(!driver.steps().contains(&"snapshot"));
        assert!(driver.memory(&volume(1)).unwrap().voided.is_some());
    }
}

#[test]
fn a_host_that_was_down_is_read_again() {
    for (state, steps) in [(InstanceState::Stopped, &["snapshot"][..]), (InstanceState::Running, &[])] {
        let mut driver = Driver::service(Scene::due().with(|scene| {
            scene.stop_host();
            scene.node().ready = false;
        }));
        driver.answer_poll();
        assert_eq!(driver.request.as_ref().unwrap().instances, [host_id(1)].into());
        driver.world.host().state = state;
        driver.confirm();
        assert_eq!(driver.steps(), steps);
    }
}

#[test]
fn a_step_that_turns_out_to_need_more_than_was_read_waits_for_the_next_round() {
    let mut driver = Driver::service(Scene::due());
    driver.answer_poll();
    driver.change(|scene| {
        let twin = Node { meta: meta("", "node-3"), ..scene.node().clone() };
        scene.inventory.cluster.put(Object::Node(twin));
    });
    driver.confirm();
    assert!(driver.jobs.is_empty());
    driver.round();
    assert_eq!(driver.steps(), ["snapshot"]);
}

#[test]
fn a_keep_tag_that_the_poll_showed_protects_a_pod_though_its_volume_is_then_outdated() {
    let mut driver = Driver::service(stuck_pod().with(|scene| {
        scene.add_record();
        scene.add_volume(2).tags.clear();
        free(scene, 2);
        let other = scene.add_pod("other", Some("node-1"));
        other.claims = Vec::new();
        other.inline = vec![volume_id(2)];
        other.meta.deleted = Some(ago(MINUTE));
    }));
    driver.world.tag(tags::KEEP, "true");
    driver.answer_poll();
    driver.change(|scene| scene.inventory.cluster.attachments.clear());
    driver.confirm();
    assert_eq!(driver.subjects(), [Subject::Pod(Key::new("shop", "other"))]);
}

#[test]
fn a_watch_that_is_ahead_of_the_confirmation_calls_the_step_off_at_once() {
    let mut driver = Driver::service(Scene::due());
    driver.answer_poll();
    let confirmation = driver.read_confirmation();
    driver.change(|scene| _ = scene.add_pod("web", Some("node-1")));
    driver.send(Event::Confirmed(Ok(confirmation)));
    assert_eq!(driver.cancelled, [driver.jobs[0].id]);
}

#[test]
fn a_watch_that_lags_behind_the_confirmation_does_not_weaken_it() {
    let mut driver = Driver::service(Scene::due());
    driver.answer_poll();
    driver.change(|scene| scene.add_pod("web", Some("node-1")).finished = true);
    driver.world.add_pod("web", None).finished = false;
    driver.confirm();
    assert_eq!(driver.steps(), ["unmark"]);
}

#[test]
fn a_poll_that_shows_nothing_to_do_is_not_confirmed() {
    let mut driver = Driver::service(snapshotting());
    driver.updates.clear();
    driver.answer_poll();
    assert_eq!(driver.request, None);
    assert_eq!(driver.count(|update| matches!(update, Update::Observed)), 1);
}

#[test]
fn a_poll_that_shows_a_wait_to_be_over_leads_to_the_step_in_the_same_round() {
    let mut driver = Driver::service(snapshotting());
    driver.world.inventory.account.snapshots.get_mut(&volume_id(1)).unwrap()[0].state = SnapshotState::Completed;
    driver.round();
    assert_eq!(driver.steps(), ["detach"]);
}

#[test]
fn a_volume_that_the_poll_did_not_read_is_not_confirmed() {
    let mut driver = Driver::service(orphans(1));
    driver.poll.as_mut().unwrap().1.volumes.clear();
    driver.answer_poll();
    assert_eq!(driver.request, None);
}

#[test]
fn a_round_serves_only_a_subject_whose_last_step_had_ended_when_it_opened() {
    for (later, steps) in [(Duration::ZERO, 1), (MILLISECOND, 0)] {
        let mut driver = Driver::service(orphans(1));
        driver.round();
        driver.change(|scene| _ = scene.add_pv("pv-2", 2));
        driver.until_poll();
        assert_eq!(driver.polled(), ids([2]));
        driver.poll.as_mut().unwrap().1.volumes.insert(volume_id(1));
        driver.pass(later);
        driver.end_job(Err(Halt::Postponed("its evidence expired")));
        driver.answer_poll();
        assert_eq!(driver.request.iter().count(), steps);
    }
}

#[test]
fn force_needs_a_read_begun_after_the_timeout_ran_out() {
    let mut driver = Driver::service(orphans(1).with(|scene| _ = scene.reach(Stage::Detaching, 6 * MINUTE - SECOND)));
    driver.pass(2 * SECOND);
    driver.answer_poll();
    assert_eq!((driver.next(&volume(1)), &driver.request), (Some(Next::Await(Awaited::Detach)), &None));
    driver.round();
    assert_eq!(driver.steps(), ["force"]);
}

#[test]
fn no_round_begins_while_there_is_only_waiting_to_do() {
    let mut driver = Driver::service(Scene::released().with(|scene| _ = scene.mark(28 * MINUTE)));
    assert_eq!(driver.until_poll(), 2 * MINUTE);
}

#[test]
fn no_round_begins_for_a_step_that_has_just_been_overtaken() {
    let mut driver = Driver::service(snapshotting());
    driver.answer_poll();
    driver.pass(5 * SECOND);
    driver.change(|scene| scene.node().ready = false);
    assert!(driver.poll.is_none());
}

#[test]
fn polls_stretch_while_writes_queue_and_steps_do_not_wait_for_a_long_poll_interval() {
    let cases = [
        // The poll interval, whether writes queue, whether there is a step, and the time between rounds.
        (5, false, false, 5),
        (5, false, true, 5),
        (5, true, false, 7),
        (5, true, true, 7),
        (20, false, false, 20),
        (20, false, true, 7),
        (20, true, false, 20),
        (20, true, true, 7),
        (2, true, true, 6),
    ];
    for case @ (interval, is_saturated, has_step, gap) in cases {
        let mut driver = polling_every(interval * SECOND, if has_step { Scene::due() } else { snapshotting() });
        driver.writes.waiting = if is_saturated { 100 } else { 0 };
        driver.poll.as_mut().unwrap().1.volumes.clear();
        driver.answer_poll();
        assert_eq!(driver.until_poll(), gap * SECOND, "{case:?}");
    }
}

#[test]
fn writes_queue_if_they_would_outlast_a_round_by_half_a_second() {
    // How many writes wait, and the seconds between rounds. At 2 writes a second, 5 writes take 2.5 s.
    for (waiting, gap) in [(5, 5), (6, 7)] {
        let mut driver = Driver::service(snapshotting());
        driver.writes.waiting = waiting;
        driver.pass(2 * SECOND);
        driver.answer_poll();
        assert_eq!(2 * SECOND + driver.until_poll(), gap * SECOND);
    }
}

#[test]
fn steps_are_handed_out_until_the_next_read_and_never_beyond_their_evidence() {
    // The poll interval in milliseconds. Then, in seconds: how long the last round took, the age of the evidence,
    // and how far ahead steps are handed out.
    for case @ (interval, took, age, window) in
        [(100, 0, 0, 2), (1000, 0, 0, 4), (1000, 2, 0, 6), (1000, 8, 0, 9), (5000, 0, 0, 8), (5000, 0, 7, 3)]
    {
        let mut driver = polling_every(interval * MILLISECOND, snapshotting());
        driver.pass(took * SECOND);
        driver.answer_poll();
        assert_eq!(driver.chooser().window(age * SECOND), window * SECOND, "{case:?}");
    }
}

#[test]
fn unlisted_volumes_are_looked_up_as_fast_as_the_read_limit_allows() {
    let mut driver = Driver::service(Scene::healthy().with(|scene| {
        let reads = &mut scene.policy.config.limits.reads;
        reads.burst = 7;
        reads.per_second = 3.0;
    }));
    driver.change(|scene| (2..=13).for_each(|number| _ = scene.add_pv(&format!("pv-{number}"), number)));
    driver.until_poll();
    assert_eq!((driver.polled(), &driver.poll.as_ref().unwrap().2), (ids(2..=13), &Vec::new()));
    driver.answer_poll();
    driver.until_poll();
    // Half the burst of 7 and two seconds at 3 a second make 10 lookups, rounded up.
    assert_eq!((driver.polled(), &driver.poll.as_ref().unwrap().2), (ids([]), &Vec::from_iter(ids(2..=11))));
}

#[test]
fn a_volume_that_the_janitor_deleted_needs_no_lookup() {
    let mut driver = Driver::service(orphans(1).with(Scene::detach));
    driver.take("delete");
    driver.round();
    assert_eq!(driver.steps(), ["clear-records"]);
}

#[test]
fn the_records_of_a_deleted_volume_wait_while_ec2_still_lists_it() {
    let mut driver = Driver::service(orphans(1).with(Scene::detach));
    driver.take("delete");
    driver.world.add_volume(1).state = VolumeState::Deleting;
    driver.answer_poll();
    assert_eq!((driver.next(&volume(1)), &driver.request), (Some(Next::Await(Awaited::Deletion)), &None));
}

#[test]
fn a_volume_that_someone_else_deleted_is_looked_up_before_its_records_go() {
    let mut driver = Driver::service(orphans(1));
    driver.world.inventory.account.volumes.clear();
    driver.answer_poll();
    assert_eq!(driver.next(&volume(1)), Some(Next::Identify));
    driver.answer_poll();
    assert!(driver.jobs.is_empty());
    driver.round();
    assert_eq!(driver.steps(), ["clear-records"]);
}

#[test]
fn three_slow_reads_in_a_row_are_a_failure_to_observe() {
    let barely_useful = EVIDENCE_LIFE - 250 * MILLISECOND;
    let mut driver = Driver::service(Scene::due());
    let mut fails_after = |span| {
        driver.slow_round(span);
        if !driver.jobs.is_empty() {
            driver.end_job(Err(Halt::Postponed("its evidence expired")));
        }
        driver.fault().is_some_and(|fault| fault.problem.starts_with("three reads in a row"))
    };
    let slow = barely_useful + MILLISECOND;
    let spans = [slow, slow, barely_useful, slow, slow, slow, slow, SECOND];
    assert_eq!(spans.map(&mut fails_after), [false, false, false, false, false, true, true, false]);
}

#[test]
fn a_round_that_fails_is_repeated_with_a_short_back_off() {
    let mut driver = polling_every(MILLISECOND, Scene::due());
    for seconds in [1.0, 2.0, 4.0, 8.0, 8.0, 8.0] {
        driver.fail_poll(outage());
        assert_eq!(driver.fault(), Some(outage()));
        assert_jittered(driver.until_poll(), seconds);
    }
    driver.round();
    assert_eq!((driver.fault(), driver.steps()), (None, vec!["snapshot"]));
}

#[test]
fn a_confirmation_that_fails_starts_nothing() {
    let mut driver = Driver::service(Scene::due());
    driver.answer_poll();
    driver.read_confirmation();
    driver.send(Event::Confirmed(Err(outage())));
    assert_eq!((driver.fault(), driver.jobs.len()), (Some(outage()), 0));
    assert_eq!(driver.until_poll(), 5 * SECOND);
}

#[test]
fn a_failed_round_stops_counting_once_nothing_needs_a_round() {
    let mut driver = Driver::service(Scene::due());
    driver.fail_poll(outage());
    driver.change(|scene| scene.pv().phase = Phase::Released);
    driver.replan();
    assert_eq!(driver.fault(), Some(outage()));
    driver.change(|scene| scene.node().ready = false);
    driver.replan();
    assert_eq!(driver.fault(), None);
}

#[test]
fn a_namespace_that_cannot_be_read_sets_back_only_the_volumes_that_need_it() {
    let mut driver = Driver::service(orphans(2).with(|scene| {
        scene.add_pv("pv-2", 2).claim.as_mut().unwrap().key.namespace = "bank".into();
    }));
    driver.answer_poll();
    let mut confirmation = driver.read_confirmation();
    confirmation.coverage.namespaces.remove("bank");
    confirmation.unread.push((Coverage { namespaces: ["bank".into()].into(), ..Coverage::default() }, denied()));
    driver.send(Event::Confirmed(Ok(confirmation)));
    assert_eq!((driver.subjects(), driver.fault()), (vec![volume(1)], None));
    assert_eq!(driver.next(&volume(2)), Some(Next::Wait(Wait::BackOff(now() + 30 * SECOND))));
    assert_eq!(driver.last_step(), Some(("read", StepOutcome::Failed)));
}

#[test]
fn a_part_that_cannot_be_read_sets_back_no_volume_that_was_waiting_or_busy() {
    let mut driver = Driver::service(orphans(1).with(|scene| add_orphan(scene, 2, MINUTE)));
    driver.round();
    driver.change(|scene| _ = scene.add_pv("pv-3", 3));
    let mut poll = driver.read_poll();
    poll.unread.push((Coverage { volumes: ids(1..=3), ..Coverage::default() }, denied()));
    driver.send(Event::Polled(Ok(poll)));
    let failures = [1, 2, 3].map(|number| driver.memory(&volume(number)).map_or(0, |memory| memory.retries.failures));
    // Volume 1 has a step in flight and volume 2 is in its grace period. Only volume 3 needed the read.
    assert_eq!(failures, [0, 0, 1]);
}
