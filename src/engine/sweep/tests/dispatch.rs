//! When the planner looks again, what a job carries, and which jobs share a call or are called off.

use std::time::Duration;

use serde_json::Value;

use super::{driver::*, world::*};
use crate::{
    domain::{
        fixture::*,
        model::*,
        plan::{Bookkeeping, Destructive, MarkLocation, Next, Protective, Step, Subject, Wait},
        stored::state::Pause,
    },
    engine::sweep::{Event, Halt, OrderedWrite, Purpose, Warrant, Work, WriteKind, dispatch::REPLAN_DELAY},
};

fn batches(driver: &Driver) -> Vec<usize> {
    driver.jobs.iter().map(|job| purpose(job).volumes.len()).collect()
}

fn pause(until: Option<Timestamp>) -> Option<Pause> {
    Some(Pause { since: now(), until, by: "ann".into(), reason: None })
}

#[test]
fn one_pass_of_the_planner_serves_a_burst_of_changes() {
    let mut driver = Driver::service(retained(2).with(|scene| {
        (1..=2).for_each(|number| {
            let pv = scene.add_pv(&format!("pv-{number}"), number);
            pv.deletes = true;
            pv.phase = Phase::Available;
        })
    }));
    driver.change(|scene| scene.pv().deletes = false);
    driver.wait(REPLAN_DELAY - MILLISECOND);
    driver.change(|scene| scene.add_pv("pv-2", 2).deletes = false);
    assert!(driver.jobs.is_empty());
    driver.wait(MILLISECOND);
    assert_eq!((driver.steps(), batches(&driver)), (vec!["remember-retained"], vec![2]));
    assert!(driver.poll.is_none());
}

#[test]
fn nothing_is_planned_before_the_first_listing() {
    let mut driver = Driver::new(Scene::healthy(), |_| {});
    driver.begin_term();
    driver.change(|scene| scene.pv().deletes = false);
    assert_eq!(driver.sweep.wake_at(), None);
}

#[test]
fn a_claim_sends_an_untracked_volume_of_its_namespace_back_to_the_planner() {
    let mut driver = Driver::service(Scene::untracked().with(|scene| scene.add_claim().volume_name = None));
    assert_eq!(driver.next(&volume(1)), None);
    driver.change(|scene| scene.inventory.cluster.claims.clear());
    driver.round();
    assert_eq!(driver.steps(), ["mark"]);
}

#[test]
fn a_listing_drops_a_subject_that_is_no_longer_there() {
    let mut driver = Driver::service(Scene::untracked().with(|scene| scene.tag(tags::KEEP, "true")));
    assert_eq!(driver.sweep.term.agenda.iter().count(), 1);
    driver.world.inventory.account.volumes.clear();
    driver.list();
    assert_eq!(driver.sweep.term.agenda.iter().count(), 0);
}

#[test]
fn a_change_sends_no_unrelated_subject_back_to_the_planner() {
    let mut driver = Driver::service(Scene::released().with(|scene| _ = scene.mark(MINUTE)));
    driver.sweep.settings.policy.config.grace_period.0 = SECOND;
    driver.change(|scene| scene.add_pv("pv-2", 2).phase = Phase::Available);
    driver.replan();
    assert_eq!(driver.next(&volume(1)), Some(Next::Wait(Wait::Grace(now() + 29 * MINUTE))));
}

#[test]
fn work_goes_on_when_a_pause_is_lifted_or_runs_out() {
    let mut driver = Driver::service(Scene::due().with(|scene| scene.state().pause = pause(None)));
    assert_eq!(driver.next(&volume(1)), Some(Next::Wait(Wait::Pause(None))));
    driver.world.state().pause = None;
    driver.send(Event::Timer);
    assert_eq!(driver.until_poll(), REPLAN_DELAY);

    let mut driver = Driver::service(Scene::due().with(|scene| scene.state().pause = pause(Some(now() + MINUTE))));
    assert_eq!(driver.until_poll(), MINUTE);
}

#[test]
fn a_long_wait_is_looked_at_every_interval_in_case_the_clock_was_set() {
    let mut driver = Driver::service(Scene::released().with(|scene| _ = scene.mark(Duration::ZERO)));
    driver.until_listing();
    assert_eq!(driver.sweep.wake_at(), Some(driver.now.instant + 5 * MINUTE));
}

#[test]
fn a_terminated_host_is_recorded_on_sight() {
    let mut driver = Driver::service(Scene::due().with(Scene::stop_host));
    driver.world.host().state = InstanceState::Terminated;
    driver.round();
    assert_eq!(driver.steps(), ["update-state", "snapshot"]);
}

#[test]
fn a_dry_run_reads_what_it_cannot_judge_and_starts_nothing() {
    let scene = retained(1).with(|scene| add_orphan(scene, 2, HOUR));
    let mut driver = Driver::listed(scene, |settings| settings.dry_run = true);
    assert!(driver.poll.is_none());
    driver.change(|scene| {
        add_orphan(scene, 3, HOUR);
        let pv = scene.add_pv("pv-4", 4);
        pv.deletes = false;
        pv.phase = Phase::Available;
    });
    driver.until_poll();
    assert_eq!(driver.polled(), ids([3]));
    driver.answer_poll();
    driver.wait(MINUTE);
    assert!(driver.jobs.is_empty() && driver.poll.is_none() && driver.request.is_none());
}

#[test]
fn a_mark_says_when_the_volume_is_due_and_how_to_keep_it() {
    let driver = Driver::service(Scene::released());
    let target = &driver.jobs[0].target;
    let evidence = &purpose(&driver.jobs[0]).evidence;
    assert!(target.notice.contains("; due to delete at 2026-06-01T12:30:00Z. To keep it: RetainPv"), "{target:?}");
    assert_eq!(target.mark_location, Some(MarkLocation::Pv(meta("", "pv-1").reference(Kind::PersistentVolume))));
    assert_eq!((&target.mark, target.carries_mark, target.deletes_per_hour), (&None, false, 100));
    assert_eq!((&evidence["id"], &evidence["reason"]), (&volume_id(1).as_str().into(), &"released".into()));
}

#[test]
fn the_clearing_of_a_mark_says_why() {
    let driver = Driver::service(Scene::due().with(|scene| _ = scene.add_claim()));
    let target = &driver.jobs[0].target;
    assert_eq!(target.notice, "its mark is cleared: claim shop/data exists and refers to its PV");
    assert_eq!((driver.steps(), &target.mark, target.carries_mark), (vec!["unmark"], &None, true));
}

#[test]
fn the_deletion_of_a_pod_says_why() {
    let mut driver = Driver::service(stuck_pod());
    driver.round();
    let job = &driver.jobs[0];
    assert!(job.target.notice.ends_with("the host of node-1, is down"), "{job:?}");
    assert_eq!(purpose(job).evidence["message"], job.target.notice);
}

#[test]
fn the_tags_that_a_snapshot_has_no_room_for_are_in_its_evidence() {
    for (tags, is_any_dropped) in [(0, false), (46, true)] {
        let mut driver =
            Driver::service(Scene::due().with(|scene| (0..tags).for_each(|it| scene.tag(&format!("tag-{it}"), "x"))));
        driver.round();
        assert_eq!(purpose(&driver.jobs[0]).evidence.get("droppedTags").is_some(), is_any_dropped);
    }
}

#[test]
fn tags_share_a_call_up_to_its_limit() {
    assert_eq!(batches(&Driver::service(retained(IDS_PER_CALL as u32 + 1))), [IDS_PER_CALL, 1]);
}

#[test]
fn only_like_steps_share_a_call() {
    let mut driver = Driver::service(retained(4).with(|scene| {
        for number in 1..=4 {
            scene.add_volume(number).tags.insert(tags::RETAINED.into(), "true".into());
            let pv = scene.add_pv(&format!("pv-{number}"), number);
            pv.deletes = number > 2;
            pv.phase = Phase::Available;
        }
    }));
    driver.answer_poll();
    driver.sweep.term.cache.inventory.account.replace_volumes([], vec![driver.world.add_volume(5).clone()]);
    driver.world.add_pv("pv-5", 5).deletes = false;
    driver.confirm();
    assert_eq!((driver.steps(), batches(&driver)), (vec!["remember-retained", "forget-retained"], vec![1, 2]));
}

#[test]
fn a_batch_that_is_refused_is_halved_and_yields_to_other_work() {
    let mut driver = Driver::service(retained(5));
    assert_eq!(purpose(&driver.jobs[0]).priority, 0);
    driver.fail(Fault::refusal("one of them is at fault"));
    driver.change(|scene| {
        free(scene, 6);
        scene.add_pv("pv-6", 6).deletes = false;
    });
    driver.sweep.term.cache.inventory.account.replace_volumes([], vec![driver.world.add_volume(6).clone()]);
    driver.replan();
    // The refused batch of 5 is split into 3 and 2. Volume 6 has its own job. The last job names no volume: it writes
    // to the shared state, which remembers the volumes meanwhile.
    assert_eq!(batches(&driver), [3, 2, 1, 0]);
    // The two halves get the low priority 4.
    assert_eq!(Vec::from_iter(driver.jobs.iter().map(|job| purpose(job).priority)), [4, 4, 0, 0]);
}

#[test]
fn a_step_is_called_off_when_its_class_its_action_or_its_mark_ends() {
    let cases: [(&[Edit], bool); 5] = [
        (&[|scene| scene.pv().phase = Phase::Released], false),
        (&[|scene| scene.pv().phase = Phase::Bound], true),
        (&[|scene| scene.node().ready = false], true),
        (&[|scene| scene.inventory.cluster.pvs.clear()], true),
        (&[|scene| scene.pv().deletes = false, |scene| scene.pv().deletes = true], true),
    ];
    for (edits, is_called_off) in cases {
        let mut driver = Driver::service(orphans(2));
        driver.round();
        edits.iter().for_each(|edit| driver.change(edit));
        driver.replan();
        let job = driver.jobs.iter().find(|job| job.target.subject == volume(1)).unwrap().id;
        assert_eq!(driver.cancelled.contains(&job), is_called_off);
    }
}

#[test]
fn a_first_mark_is_not_called_off_by_a_change_that_leaves_the_verdict() {
    let mut driver = Driver::service(Scene::released());
    driver.change(|scene| scene.pv().phase = Phase::Released);
    driver.replan();
    assert!(driver.cancelled.is_empty());
}

#[test]
fn the_deletion_of_a_pod_is_called_off_when_it_has_no_task_left() {
    let mut driver = Driver::service(stuck_pod());
    driver.round();
    driver.change(|scene| scene.pv().last_transition = Some(now()));
    driver.replan();
    assert!(driver.cancelled.is_empty());
    driver.change(|scene| scene.pv().keep = true);
    driver.replan();
    assert_eq!(driver.cancelled, [driver.jobs[0].id]);
}

#[test]
fn a_step_that_protects_is_seen_through() {
    let mut driver = Driver::service(retained(1));
    driver.change(|scene| {
        scene.pv().deletes = true;
        scene.pv().phase = Phase::Available;
    });
    driver.replan();
    assert_eq!(driver.next(&Subject::RetainedTag(volume_id(1))), None);
    assert!(driver.cancelled.is_empty());
}

#[test]
fn a_batch_is_called_off_for_the_sake_of_any_one_volume_and_only_by_a_change_to_that_one() {
    let mut driver = Driver::service(retained(2).with(|scene| {
        for number in 1..=2 {
            scene.add_volume(number).tags.insert(tags::RETAINED.into(), "true".into());
            let pv = scene.add_pv(&format!("pv-{number}"), number);
            pv.deletes = true;
            pv.phase = Phase::Available;
        }
    }));
    driver.round();
    assert_eq!((driver.steps(), batches(&driver)), (vec!["forget-retained"], vec![2]));
    driver.change(|scene| scene.pv().last_transition = Some(now()));
    driver.replan();
    assert!(driver.cancelled.is_empty());
    driver.change(|scene| scene.add_pv("pv-2", 2).deletes = false);
    driver.replan();
    assert_eq!(driver.cancelled, [driver.jobs[0].id]);
}

#[test]
fn the_deletion_of_an_untracked_volume_is_called_off_when_too_many_others_lose_their_pvs() {
    let mut driver = Driver::service(Scene::untracked().with(|scene| {
        scene.policy.config.untracked.max_share = 0.5;
        free(scene, 2);
        scene.add_pv("pv-2", 2).phase = Phase::Available;
        scene.mark(8 * DAY);
    }));
    driver.round();
    assert_eq!(driver.steps(), ["snapshot"]);
    driver.change(|scene| scene.inventory.cluster.pvs.clear());
    driver.answer_poll();
    assert_eq!(driver.cancelled, [driver.jobs[0].id]);
}

#[test]
fn a_spell_as_retain_or_bound_voids_the_mark_however_short() {
    let spells: [Edit; 3] =
        [|scene| scene.pv().deletes = false, |scene| scene.pv().keep = true, |scene| scene.pv().phase = Phase::Bound];
    for spell in spells {
        let mut driver = Driver::service(Scene::due());
        driver.change(spell);
        driver.change(|scene| *scene = Scene::due());
        driver.round();
        assert_eq!(driver.steps(), ["mark"]);
    }
}

#[test]
fn a_spell_that_ends_during_a_step_still_voids_the_mark_afterwards() {
    let mut driver = Driver::service(orphans(1));
    driver.round();
    driver.change(|scene| scene.pv().deletes = false);
    driver.change(|scene| scene.pv().deletes = true);
    driver.end_job(Err(Halt::Postponed("it was called off")));
    driver.round();
    assert_eq!(driver.steps(), ["mark"]);
}

#[test]
fn a_bound_pv_does_not_void_the_mark_of_a_stale_attachment() {
    let mut driver = Driver::service(Scene::stale().with(|scene| _ = scene.mark(HOUR)));
    driver.change(|scene| scene.pv().last_transition = Some(now()));
    driver.round();
    assert_eq!(driver.steps(), ["detach"]);
}

#[test]
fn only_a_round_warrants_a_destructive_step_and_only_that_warrant_expires() {
    let purpose = || Purpose { step: "delete", priority: 2, volumes: vec![volume_id(1)], evidence: Value::Null };
    let delete = || Step::Destructive(Destructive::Delete(volume_id(1)));
    assert!(Work::new(delete(), purpose(), None).is_none());
    let Some(Work::Destructive(_, warrant)) = Work::new(delete(), purpose(), Some(Instant(HOUR))) else { panic!() };
    assert_eq!(warrant.expires(), Some(Instant(HOUR + 10 * SECOND)));

    let record = warrant.afterwards();
    assert_eq!((record.expires(), record.purpose.priority, record.purpose.step), (None, 0, "delete"));
    assert_eq!(Warrant::order("restore", Vec::new(), Value::Null).expires(), None);
}

#[test]
fn a_halt_is_a_fault_to_whoever_gave_an_order() {
    assert_eq!(Fault::from(Halt::Blocked(outage())), outage());
    assert_eq!(Fault::from(Halt::Postponed("it was called off")), Fault::refusal("it was called off"));
}

#[test]
fn a_pause_stops_all_writes_but_orders_and_those_that_protect() {
    let obeys =
        [Destructive::OBEYS_PAUSE, Bookkeeping::OBEYS_PAUSE, Protective::OBEYS_PAUSE, OrderedWrite::OBEYS_PAUSE];
    assert_eq!(obeys, [true, true, false, false]);
}
