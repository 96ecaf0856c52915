//! What a sweep shows while it runs, and hands over at its end.

use std::cell::RefCell;

use super::{driver::*, world::*};
use crate::{
    domain::{fixture::*, inventory::Source, model::*, summary::Summary, work::Outcome},
    engine::{
        ports::{Listener, Update},
        sweep::Mode,
    },
};

#[derive(Default)]
struct Surveys(RefCell<Vec<Vec<VolumeId>>>);

impl Listener for Surveys {
    fn notify(&self, update: &Update) {
        if let Update::Survey { volumes, .. } = update {
            self.0.borrow_mut().push(volumes.iter().map(|volume| volume.case.id.clone()).collect());
        }
    }
}

fn surveys(scene: Scene) -> Vec<Vec<VolumeId>> {
    let listener = Surveys::default();
    Driver::service(scene).sweep.survey(now(), &listener);
    listener.0.take()
}

fn summary(driver: Driver) -> Summary {
    driver.sweep.into_summary(driver.now.wall)
}

fn outcomes(driver: Driver) -> Vec<(String, Option<Outcome>)> {
    summary(driver).rows.into_iter().map(|row| (row.facts.id, row.outcome)).collect()
}

fn row(number: u32, outcome: Option<Outcome>) -> (String, Option<Outcome>) {
    (volume_id(number).to_string(), outcome)
}

#[test]
fn a_survey_shows_the_volumes_that_are_not_healthy_if_everything_could_be_read() {
    let scene = Scene::healthy().with(|scene| _ = scene.add_volume(2));
    assert_eq!(surveys(scene.clone()), [[volume_id(2)]]);
    assert!(surveys(scene.with(|scene| scene.cannot_read(Source::Snapshots))).is_empty());
}

#[test]
fn the_summary_has_a_row_for_each_volume_in_scope_and_outcomes_unless_it_is_a_dry_run() {
    for (dry_run, outcome) in [(false, Some(Outcome::Unfinished)), (true, None)] {
        let driver = Driver::listed(orphans(2), |settings| {
            settings.mode = Mode::Once;
            settings.dry_run = dry_run;
            settings.policy.order.scope_mut().volumes = ids([2]);
        });
        assert_eq!(outcomes(driver), [row(2, outcome)]);
    }
}

#[test]
fn a_volume_that_has_left_no_trace_has_a_row_only_if_it_was_worked_on() {
    let mut driver = Driver::once(Scene::vanished().with(|scene| _ = scene.add_volume(2)));
    driver.succeed("mark");
    driver.take("clear-records");
    driver.sweep.term.cache.inventory.account.volumes.clear();
    assert_eq!(outcomes(driver), [row(1, Some(Outcome::Cleared))]);
}

#[test]
fn the_summary_has_the_faults_that_stand() {
    let summary = summary(Driver::once(Scene::due().with(|scene| scene.cannot_read(Source::Volumes))));
    assert_eq!((summary.faults, summary.has_listed), (vec![Fault::refusal("forbidden")], true));
}

#[test]
fn once_tallies_what_no_row_shows_and_the_service_keeps_no_tally() {
    for (start, count) in [(Driver::once as fn(Scene) -> Driver, 1), (Driver::service, 0)] {
        let mut driver = start(stuck_pod());
        driver.take("delete-pod");
        assert_eq!(summary(driver).tally.deleted_pods, vec![Key::new("shop", "web"); count]);

        let mut driver = start(old_snapshot());
        driver.take("expire-snapshot");
        assert_eq!(summary(driver).tally.expired_snapshots.len(), count);

        let mut driver = start(Scene::released());
        driver.fail(denied());
        let failure = if count == 1 { Some("not allowed") } else { None };
        assert_eq!(summary(driver).tally.failure_of(&volume(1)), failure);
    }
}
