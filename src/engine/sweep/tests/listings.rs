//! When listings begin, what they start, and what survives one that lands during work.

use std::time::Duration;

use super::{driver::*, log::logged, world::*};
use crate::{
    domain::{
        fixture::*,
        inventory::Source,
        model::*,
        plan::{Awaited, Next, Wait},
    },
    engine::{
        ports::{Change, Update},
        sweep::{End, Event, Halt, Mode},
    },
};

const PODS: Source = Source::Objects(Kind::Pod);

fn failing(source: Source, fault: Fault, scene: Scene) -> Scene {
    scene.with(|scene| scene.inventory.note_read(source, Err(fault)))
}

fn observations(driver: &Driver) -> usize {
    driver.count(|update| matches!(update, Update::Observed))
}

impl Driver {
    fn retained(&self) -> bool {
        self.sweep.term.cache.inventory.cluster.retained.contains(&volume_id(1))
    }
}

#[test]
fn a_term_begins_with_a_listing_and_nothing_else() {
    let mut driver = Driver::new(Scene::due(), |_| {});
    driver.send(Event::Timer);
    assert!(driver.listing.is_none());
    driver.begin_term();
    assert!(driver.listing.is_some() && driver.poll.is_none() && !driver.sweep.has_listed());
    assert_eq!((driver.sweep.wake_at(), driver.sweep.end()), (None, None));
    driver.list();
    assert!(driver.sweep.has_listed());
}

#[test]
fn listings_begin_an_interval_apart_however_long_they_take() {
    let mut driver = Driver::service(Scene::healthy());
    assert_eq!(driver.until_listing(), 5 * MINUTE);
    driver.wait(MINUTE);
    driver.list();
    assert_eq!((driver.until_listing(), observations(&driver)), (4 * MINUTE, 2));
    assert!(driver.poll.is_none());
}

#[test]
fn a_listing_is_enough_for_a_mark() {
    let driver = Driver::service(Scene::released());
    assert_eq!(driver.steps(), ["mark"]);
    assert!(driver.poll.is_none());
}

#[test]
fn a_listing_justifies_nothing_for_a_subject_whose_step_ended_after_it_began() {
    for (later, steps) in [(Duration::ZERO, 1), (MILLISECOND, 0)] {
        let mut driver = Driver::service(Scene::released());
        let listing = driver.read_listing();
        driver.pass(later);
        driver.end_job(Err(Halt::Postponed("the janitor is paused")));
        driver.send(Event::Listed(listing));
        assert_eq!(driver.jobs.len(), steps);
    }
}

#[test]
fn a_listing_starts_no_second_step_for_a_busy_subject() {
    for scene in [Scene::released(), retained(1)] {
        let mut driver = Driver::service(scene);
        driver.list();
        assert_eq!((driver.jobs.len(), driver.cancelled.len()), (1, 0));
    }
}

#[test]
fn a_listing_is_told_which_volumes_need_no_lookup() {
    let mut driver = Driver::service(orphans(1).with(|scene| {
        scene.detach();
        scene.add_pv("lost", 2).phase = Phase::Bound;
        scene.add_pv("abroad", 3).location_labels = vec!["eu-west-1a".into()];
    }));
    driver.take("delete");
    driver.until_listing();
    assert_eq!(driver.listing.unwrap().1, ids([1, 2]));
}

#[test]
fn the_service_watches_five_kinds_and_once_watches_two_in_a_large_cluster() {
    // The cluster has 2 PVs. Each case has the mode, the most PVs of a small cluster, and how many kinds are watched.
    let cases = [(Mode::Service, 2, 5), (Mode::Once, 3, 0), (Mode::Once, 2, 0), (Mode::Once, 1, 2)];
    for (mode, small_cluster, kinds) in cases {
        let driver = Driver::listed(orphans(2), |settings| {
            settings.mode = mode;
            settings.small_cluster = small_cluster;
        });
        assert_eq!(driver.watches, WATCHED[..kinds]);
    }
}

#[test]
fn a_kind_that_could_not_be_listed_is_not_watched() {
    let driver = Driver::service(failing(PODS, denied(), Scene::healthy()));
    assert_eq!((driver.watches.len(), driver.watches.contains(&Kind::Pod)), (4, false));
}

#[test]
fn a_listing_outside_a_term_starts_nothing() {
    let mut driver = Driver::new(retained(1).with(|scene| add_orphan(scene, 2, HOUR)), |_| {});
    driver.listing = Some((driver.now, ids([])));
    driver.list();
    assert!(driver.sweep.has_listed());
    assert!(driver.watches.is_empty() && driver.jobs.is_empty() && driver.poll.is_none());
}

#[test]
fn a_listing_restarts_every_watch_that_was_quiet_while_it_was_read() {
    let mut driver = Driver::service(Scene::healthy());
    driver.change(|scene| scene.node().out_of_service = true);
    driver.until_listing();
    driver.change(|scene| scene.pv().last_transition = Some(now()));
    driver.send(Event::Changed(Change::Bookmark));
    driver.watches.clear();
    driver.list();
    assert_eq!(driver.watches, WATCHED[1..]);
}

#[test]
fn what_a_watch_delivered_during_a_listing_outlives_it() {
    let mut driver = Driver::service(Scene::released().with(|scene| _ = scene.mark(MINUTE)));
    let listing = driver.read_listing();
    driver.change(|scene| scene.node().ready = false);
    driver.send(Event::Listed(listing));
    assert_eq!(driver.next(&volume(1)), None);
}

#[test]
fn a_watch_that_expired_during_a_listing_starts_again_from_it_and_its_changes_are_dropped() {
    let mut driver = Driver::service(Scene::released().with(|scene| _ = scene.mark(MINUTE)));
    driver.until_listing();
    driver.change(|scene| scene.node().ready = false);
    driver.send(Event::WatchExpired(Kind::Node));
    driver.world.node().ready = true;
    driver.watches.clear();
    driver.list();
    assert_eq!(driver.watches, WATCHED);
    assert!(matches!(driver.next(&volume(1)), Some(Next::Wait(Wait::Grace(_)))));
}

#[test]
fn an_expired_watch_brings_the_listing_forward_to_thirty_seconds_after_the_last() {
    for (after, wait) in [(10, 20), (40, 0)] {
        let mut driver = Driver::service(Scene::healthy());
        driver.wait(after * SECOND);
        driver.send(Event::WatchExpired(Kind::Pod));
        assert_eq!(driver.until_listing(), wait * SECOND);
    }
}

#[test]
fn a_listing_waits_for_the_round_in_flight() {
    let mut driver = Driver::service(orphans(1));
    driver.world.add_volume(2);
    driver.list();
    assert!(driver.jobs.is_empty() && driver.listing.is_none());
    driver.round();
    assert_eq!((driver.steps(), driver.subjects()), (vec!["mark"], vec![volume(2)]));
}

#[test]
fn what_a_poll_read_during_a_listing_outlives_it() {
    let mut driver = Driver::service(Scene::due().with(|scene| _ = scene.add_snapshot(SnapshotState::Pending)));
    let listing = driver.read_listing();
    driver.world.inventory.account.snapshots.get_mut(&volume_id(1)).unwrap()[0].percent = 90;
    driver.world.detach();
    driver.answer_poll();
    driver.send(Event::Listed(listing));
    assert_eq!(driver.next(&volume(1)), Some(Next::Await(Awaited::Snapshot { percent: 90 })));
    assert_eq!(driver.sweep.term.cache.inventory.account.volumes[&volume_id(1)].state, VolumeState::Available);
}

#[test]
fn a_tag_written_during_a_listing_is_not_written_again() {
    let mut driver = Driver::service(retained(1));
    let listing = driver.read_listing();
    driver.succeed("remember-retained");
    driver.send(Event::Listed(listing));
    assert!(driver.jobs.is_empty());
}

#[test]
fn a_snapshot_deleted_during_a_listing_is_not_deleted_again() {
    let mut driver = Driver::service(old_snapshot());
    driver.round();
    let listing = driver.read_listing();
    driver.succeed("expire-snapshot");
    driver.send(Event::Listed(listing));
    assert!(driver.poll.is_none());
}

#[test]
fn a_write_to_kubernetes_does_not_make_a_listing_of_ec2_look_old() {
    let mut driver = Driver::service(Scene::released());
    driver.world.tag(tags::KEEP, "true");
    let listing = driver.read_listing();
    driver.succeed("mark");
    driver.send(Event::Listed(listing));
    assert!(driver.memory(&volume(1)).unwrap().voided.is_some());
}

#[test]
fn a_retain_pv_that_has_gone_is_remembered_until_a_listing_shows_its_volume_tagged_or_gone() {
    let cases: [(Edit, bool); 4] = [
        (|_| {}, true),
        (|scene| scene.tag(tags::RETAINED, "true"), false),
        (|scene| scene.inventory.account.volumes.clear(), false),
        (
            |scene| {
                scene.inventory.account.volumes.clear();
                scene.cannot_read(Source::Volumes);
            },
            true,
        ),
    ];
    for (edit, is_remembered) in cases {
        let mut driver = Driver::service(retained(1));
        driver.change(|scene| scene.inventory.cluster.pvs.clear());
        edit(&mut driver.world);
        driver.begin_term();
        driver.list();
        assert_eq!(driver.retained(), is_remembered);
    }
}

#[test]
fn a_pv_that_turns_retain_and_goes_during_a_listing_is_remembered() {
    let mut driver = Driver::service(Scene::healthy());
    let listing = driver.read_listing();
    driver.change(|scene| scene.pv().deletes = false);
    driver.change(|scene| scene.inventory.cluster.pvs.clear());
    driver.send(Event::Listed(listing));
    assert!(driver.retained());
}

#[test]
fn a_retain_pv_whose_name_passes_to_another_volume_during_a_listing_is_remembered() {
    let mut driver = Driver::service(Scene::healthy());
    let listing = driver.read_listing();
    driver.change(|scene| scene.pv().deletes = false);
    driver.change(|scene| scene.inventory.cluster.pvs.clear());
    driver.change(|scene| scene.add_pv("pv-1", 2).meta.uid = "uid-successor".into());
    driver.send(Event::Listed(listing));
    assert!(driver.retained());
}

#[test]
fn in_an_outage_listings_are_repeated_with_a_growing_delay() {
    let mut driver = Driver::service(failing(PODS, outage(), Scene::healthy()));
    for seconds in [1.0, 2.0, 4.0, 8.0, 16.0, 30.0] {
        assert_eq!((driver.fault(), observations(&driver)), (Some(outage()), 0));
        assert_jittered(driver.until_listing(), seconds);
        driver.list();
    }
    driver.world.inventory.note_read(PODS, Ok(()));
    driver.list();
    assert_eq!((driver.fault(), observations(&driver), driver.until_listing()), (None, 1, 5 * MINUTE));
}

#[test]
fn the_service_repeats_a_refused_listing_early_only_once_in_a_row() {
    let mut driver = Driver::listed(Scene::healthy(), |settings| settings.dry_run = true);
    for _ in 0..2 {
        driver.world.cannot_read(PODS);
        driver.list();
        assert_jittered(driver.until_listing(), 8.0);
        driver.list();
        assert_eq!(driver.until_listing(), 5 * MINUTE);
        driver.world.inventory.note_read(PODS, Ok(()));
        driver.list();
    }
}

#[test]
fn once_does_not_repeat_a_refused_listing_early() {
    let driver = Driver::once(failing(PODS, denied(), Scene::healthy()));
    assert_eq!(driver.sweep.wake_at(), Some(driver.now.instant + 5 * MINUTE));
    assert_eq!(driver.sweep.end(), Some(End::Finished));
}

#[test]
fn the_right_to_list_snapshots_is_needed_only_by_a_run_that_takes_them() {
    let cases = [
        // Whether snapshots are enabled, whether it is a dry run, the fault, and whether that fault counts.
        (true, false, denied(), true),
        (false, false, denied(), false),
        (true, true, denied(), false),
        (false, true, denied(), false),
        (false, true, outage(), true),
    ];
    for (enabled, dry_run, fault, is_needed) in cases {
        let driver = Driver::listed(failing(Source::Snapshots, fault, Scene::healthy()), |settings| {
            settings.policy.config.snapshot.enabled = enabled;
            settings.dry_run = dry_run;
        });
        assert_eq!(driver.fault().is_some(), is_needed);
        let summary = driver.sweep.into_summary(now());
        assert_eq!(summary.inventory.lacks(Source::Snapshots), is_needed);
        assert_eq!(summary.tally.unlisted_snapshots.is_none(), is_needed);
    }
}

#[test]
fn a_refusal_to_list_snapshots_never_costs_the_lease() {
    let mut driver = Driver::service(failing(Source::Snapshots, denied(), Scene::healthy()));
    driver.list();
    driver.list();
    assert_eq!((driver.fault(), driver.sweep.end()), (Some(denied()), None));
}

#[test]
fn an_outage_that_hides_the_snapshots_is_an_outage() {
    let mut driver = Driver::service(failing(Source::Snapshots, outage(), Scene::healthy()));
    assert_jittered(driver.until_listing(), 1.0);
}

#[test]
fn only_the_service_logs_a_refusal_to_list_snapshots() {
    let scene = || failing(Source::Snapshots, denied(), Scene::healthy());
    let line =
        "snapshots cannot be listed, so no volume that needs a safety snapshot can be deleted: not allowed".to_owned();
    assert!(logged(|| drop(Driver::service(scene()))).contains(&line));
    assert!(!logged(|| drop(Driver::once(scene()))).contains(&line));
}
