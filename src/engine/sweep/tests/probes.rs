//! When the watch of PVs may stand in for a listing of them, and the known VolumeAttachments for all.

use super::{driver::*, world::*};
use crate::{
    domain::{fixture::*, inventory::Source, model::*, plan::Protective},
    engine::{
        observe::Scope,
        sweep::{Event, Halt, Job, StepResult, Work, rounds::PROBE_TIMEOUT},
    },
};

fn large(scene: Scene) -> Driver {
    Driver::listed(scene, |settings| settings.small_cluster = 0)
}

fn named(name: &str) -> Vec<Scope> {
    vec![Scope::Name(name.into())]
}

impl Driver {
    /// Answers the poll, and takes the probe that follows it out of the jobs.
    #[track_caller]
    fn poll_and_probe(&mut self) -> Job {
        self.answer_poll();
        assert_eq!((self.steps().last(), &self.request), (Some(&"probe-watch"), &None));
        self.jobs.pop().unwrap()
    }

    fn deliver(&mut self, probe: &Job) {
        let (pv, nonce) = written_by(probe);
        self.change(|scene| scene.add_pv(pv, 0).probe = Some(nonce.into()));
    }

    fn end_probe(&mut self, Job { id, target, .. }: Job, result: Result<(), Halt>) {
        self.send(Event::StepEnded(StepResult { id, target, facts: Vec::new(), applied: Vec::new(), result }.into()));
    }

    #[track_caller]
    fn prove_watch(&mut self) {
        let probe = self.poll_and_probe();
        self.deliver(&probe);
    }

    #[track_caller]
    fn lists_pvs(&self) -> bool {
        self.scopes(Kind::PersistentVolume) == [Scope::All]
    }

    /// Ends the round in flight so that another follows.
    #[track_caller]
    fn confirm_and_postpone(&mut self) {
        self.confirm();
        self.end_job(Err(Halt::Postponed("its evidence expired")));
    }
}

fn written_by(probe: &Job) -> (&str, &str) {
    let Work::Protective(Protective::ProbeWatch { pv, nonce }, _) = &probe.work else { panic!("{probe:?}") };
    (&pv.key.name, nonce)
}

#[test]
fn a_watch_that_delivers_the_probe_spares_the_listing_of_pvs_and_attachments() {
    let mut driver = large(orphans(1).with(|scene| _ = scene.add_record()));
    driver.prove_watch();
    assert_eq!(driver.scopes(Kind::PersistentVolume), named("pv-1"));
    assert_eq!(driver.scopes(Kind::VolumeAttachment), named("csi-1"));
    driver.confirm();
    assert_eq!(driver.steps(), ["detach"]);
}

#[test]
fn only_a_cluster_with_more_pvs_than_fit_a_page_is_probed() {
    for (small_cluster, steps) in [(1, &["probe-watch"][..]), (2, &[]), (3, &[])] {
        let mut driver = Driver::listed(orphans(2), |settings| settings.small_cluster = small_cluster);
        driver.answer_poll();
        assert_eq!(driver.steps(), steps);
    }
}

#[test]
fn nothing_is_probed_without_a_watch_to_deliver_it() {
    let mut driver = large(orphans(1));
    driver.send(Event::WatchExpired(Kind::PersistentVolume));
    driver.answer_poll();
    assert!(driver.lists_pvs() && driver.jobs.is_empty());
}

#[test]
fn only_the_pv_of_an_orphan_is_probed() {
    let mut driver = large(stuck_pod());
    driver.answer_poll();
    assert!(driver.lists_pvs() && driver.jobs.is_empty());

    let mut driver = large(orphans(1).with(|scene| {
        add_orphan(scene, 2, MINUTE);
        scene.add_volume(2).attachments = vec![attachment(2)];
        scene.inventory.cluster.put(Object::Node(Node {
            meta: meta("", "node-2"),
            instance: Some(host_id(2)),
            ..Node::default()
        }));
    }));
    assert_eq!(written_by(&driver.poll_and_probe()).0, "pv-1");
}

#[test]
fn the_probe_goes_to_the_idle_pv_that_will_stay_longest() {
    let mut driver = large(orphans(3));
    assert_eq!(written_by(&driver.poll_and_probe()).0, "pv-1");

    let mut driver = large(orphans(2));
    driver.prove_watch();
    driver.confirm();
    driver.end_job(Err(Halt::Postponed("its evidence expired")));
    assert_eq!(driver.subjects(), [volume(1)]);
    assert_eq!(written_by(&driver.poll_and_probe()).0, "pv-2");
}

#[test]
fn the_probe_prefers_a_pv_whose_provisioner_it_does_not_wake() {
    let mut driver = large(orphans(3).with(|scene| {
        let pv = scene.add_pv("pv-3", 3);
        pv.deleter = crate::domain::stored::takeover::take_over(pv).unwrap().deleter;
    }));
    assert_eq!(written_by(&driver.poll_and_probe()).0, "pv-3");
}

#[test]
fn neither_the_reply_to_the_probe_nor_another_change_proves_the_watch() {
    let mut driver = large(orphans(1));
    let probe = driver.poll_and_probe();
    driver.end_probe(probe, Ok(()));
    driver.change(|scene| scene.pv().probe = Some("of another janitor".into()));
    driver.wait(PROBE_TIMEOUT - MILLISECOND);
    assert_eq!(driver.request, None);
    driver.wait(MILLISECOND);
    assert!(driver.lists_pvs());
    assert_eq!(driver.scopes(Kind::VolumeAttachment), [Scope::All]);
}

#[test]
fn a_probe_that_is_late_proves_nothing_and_holds_back_the_next_until_it_comes() {
    let mut driver = large(orphans(1));
    let late = driver.poll_and_probe();
    driver.wait(PROBE_TIMEOUT);
    driver.confirm_and_postpone();
    driver.answer_poll();
    assert!(driver.lists_pvs() && driver.jobs.is_empty());
    driver.confirm_and_postpone();

    driver.deliver(&late);
    let next = driver.poll_and_probe();
    assert_ne!(late.id, next.id);
    assert_ne!(written_by(&late), written_by(&next));
}

#[test]
fn a_probe_that_fails_leaves_the_round_to_list_at_once_and_the_next_to_probe() {
    for halt in [Halt::Call(Fault::new(Cause::NotFound, "gone")), Halt::Call(outage()), Halt::Postponed("no Lease")] {
        let mut driver = large(orphans(1));
        let probe = driver.poll_and_probe();
        driver.end_probe(probe, Err(halt));
        assert!(driver.lists_pvs());
        driver.confirm_and_postpone();
        driver.prove_watch();
        assert!(!driver.lists_pvs());
    }
}

#[test]
fn a_probe_that_is_denied_is_not_repeated_before_the_next_listing() {
    let mut driver = large(orphans(1));
    let probe = driver.poll_and_probe();
    driver.end_probe(probe, Err(Halt::Call(denied())));
    driver.confirm_and_postpone();
    driver.answer_poll();
    assert!(driver.lists_pvs() && driver.jobs.is_empty());
    driver.confirm();

    driver.list();
    driver.end_job(Err(Halt::Postponed("its evidence expired")));
    driver.prove_watch();
    assert!(!driver.lists_pvs());
}

#[test]
fn the_failure_of_an_earlier_probe_says_nothing_of_this_one() {
    let mut driver = large(orphans(1));
    let earlier = driver.poll_and_probe();
    driver.deliver(&earlier);
    driver.confirm_and_postpone();
    driver.poll_and_probe();
    driver.end_probe(earlier, Err(Halt::Call(outage())));
    assert_eq!(driver.request, None);
}

#[test]
fn a_probe_that_fails_after_its_time_leaves_the_confirmation_alone() {
    let mut driver = large(orphans(1));
    let probe = driver.poll_and_probe();
    driver.wait(PROBE_TIMEOUT);
    driver.end_probe(probe, Err(Halt::Call(outage())));
    driver.confirm();
    assert_eq!(driver.steps(), ["detach"]);
}

#[test]
fn a_listing_that_lands_during_a_probe_does_not_pass_for_its_delivery() {
    let mut driver = large(orphans(1));
    let listing = driver.read_listing();
    driver.answer_poll();
    driver.send(Event::Listed(listing));
    assert_eq!((driver.steps(), &driver.request), (vec!["probe-watch"], &None));
    driver.wait(PROBE_TIMEOUT);
    assert!(driver.lists_pvs());
}

#[test]
fn a_second_pv_that_the_watch_delivers_before_the_probe_stops_the_step() {
    let mut driver = large(orphans(1));
    let probe = driver.poll_and_probe();
    driver.change(|scene| scene.add_pv("twin", 1).phase = Phase::Available);
    driver.deliver(&probe);
    driver.confirm();
    assert!(!driver.steps().contains(&"detach"));
}

#[test]
fn a_proven_round_serves_only_the_volumes_whose_pvs_it_read() {
    let mut driver = large(orphans(1).with(|scene| {
        add_orphan(scene, 2, MINUTE);
        scene.policy.config.grace_period.0 = 10 * MINUTE;
    }));
    driver.poll.as_mut().unwrap().1.volumes.insert(volume_id(2));
    driver.prove_watch();
    driver.change(|scene| scene.add_pv("pv-2", 2).mark = None);
    driver.confirm();
    assert_eq!(driver.subjects(), [volume(1)]);
}

#[test]
fn all_attachments_are_listed_once_for_a_pv_that_was_released_since_they_last_were() {
    let mut driver = large(Scene::healthy().with(|scene| scene.policy = orphans(1).policy));
    driver.change(|scene| *scene = orphans(1));
    driver.prove_watch();
    assert_eq!(driver.scopes(Kind::PersistentVolume), named("pv-1"));
    assert_eq!(driver.scopes(Kind::VolumeAttachment), [Scope::All]);
    driver.confirm_and_postpone();
    driver.prove_watch();
    assert_eq!(driver.scopes(Kind::VolumeAttachment), []);
}

#[test]
fn a_stale_attachment_always_takes_a_listing_of_all_attachments() {
    let mut driver = large(Scene::stale().with(|scene| _ = scene.mark(HOUR)));
    driver.prove_watch();
    driver.confirm_and_postpone();
    driver.prove_watch();
    driver.world.add_record();
    driver.confirm();
    assert_eq!(driver.steps(), ["unmark"]);
}

#[test]
fn a_pv_that_the_confirmation_shows_bound_again_waits_for_a_listing_of_all_attachments() {
    let mut driver = large(orphans(1));
    driver.prove_watch();
    driver.world = Scene::stale().with(|scene| _ = scene.mark(HOUR));
    driver.confirm();
    assert!(driver.jobs.is_empty());
    driver.prove_watch();
    assert_eq!(driver.scopes(Kind::VolumeAttachment), [Scope::All]);
}

#[test]
fn a_volume_that_the_watch_shows_wanted_again_during_a_confirmation_is_not_settled_by_it() {
    let mut driver = large(orphans(1).with(|scene| scene.policy.config.grace_period.0 = SECOND));
    let probe = driver.poll_and_probe();
    driver.end_probe(probe, Err(Halt::Call(outage())));
    driver.change(|scene| scene.pv().deletes = false);
    driver.confirm();
    driver.succeed("remember-retained");
    driver.succeed("mark");

    // The watch of VolumeAttachments, which nothing proves current, has yet to deliver this.
    driver.world.add_record();
    driver.prove_watch();
    driver.confirm();
    assert_eq!(driver.steps(), ["unmark"]);
}

#[test]
fn no_watch_stands_in_for_pvs_that_the_last_listing_could_not_read() {
    let mut driver = large(orphans(1));
    driver.prove_watch();
    driver.confirm();
    driver.world.cannot_read(Source::Objects(Kind::PersistentVolume));
    driver.list();
    driver.end_job(Err(Halt::Postponed("it was called off")));
    driver.wait(MINUTE);
    assert!(driver.poll.is_none() && driver.jobs.is_empty());
}
