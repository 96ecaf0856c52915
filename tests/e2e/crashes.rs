//! SIGKILL after each kind of write, before the janitor has heard the reply.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use crate::{harness::*, model::DAY};

/// Kills the running janitor the first time that each kind of write is made.
#[derive(Default)]
struct Killer {
    victim: Option<u32>,
    /// If set, only this kind of write kills the janitor.
    only: Option<&'static str>,
    kinds: BTreeSet<String>,
}

impl Killer {
    fn saw(&mut self, kind: String) {
        let is_fatal = self.only.is_none_or(|only| only == kind);
        if let Some(pid) = self.victim.take_if(|_| is_fatal && self.kinds.insert(kind)) {
            send_signal(pid, "KILL");
        }
    }
}

/// The stage of the mark in a write. Writes of different stages count as different kinds, so each gets a crash.
fn stage_in(written: &str) -> &'static str {
    let stages = ["started", "snapshot-asked", "detach-asked", "detaching", "forced", "finalizers"];
    stages.into_iter().find(|stage| written.contains(stage)).unwrap_or_default()
}

fn sweep_through_crashes(world: &World, config: Value) -> BTreeSet<String> {
    sweep_past(Killer::default(), world, config)
}

/// Runs sweeps until one survives, and returns the kinds of write after which the others died.
fn sweep_past(killer: Killer, world: &World, config: Value) -> BTreeSet<String> {
    let killer = Arc::new(Mutex::new(killer));
    let (for_ec2, for_kubernetes) = (killer.clone(), killer.clone());
    world.ec2.after(move |call| {
        if call.is_write() {
            let stage = if call.action == "CreateTags" { stage_in(call.param("Tag.1.Value").unwrap()) } else { "" };
            for_ec2.lock().unwrap().saw(format!("{} {stage}", call.step()).trim().to_owned());
        }
        Ok(())
    });
    world.relay().after(move |request| {
        let resources = ["persistentvolumes", "volumeattachments", "configmaps", "leases", "events"];
        if let Some(resource) = resources.iter().find(|name| request.is_write() && request.path.contains(*name)) {
            let stage = if request.method == "PATCH" { stage_in(&request.body) } else { "" };
            for_kubernetes.lock().unwrap().saw(format!("{} {resource} {stage}", request.method).trim().to_owned());
        }
    });

    loop {
        let mut armed = killer.lock().unwrap();
        let sweep = world.sweep().config(config.clone()).config(json!({"limits": {"deletesPerHour": 1}})).spawn();
        armed.victim = Some(sweep.pid());
        drop(armed);
        let finished = sweep.finish();
        killer.lock().unwrap().victim = None;
        if finished.code.is_some() {
            finished.exits(0);
            return killer.lock().unwrap().kinds.clone();
        }
        // Free the Lease, so that the next sweep need not wait for the dead process's Lease to run out.
        world.kube.patch(&World::lease_handle(), json!({"spec": {"holderIdentity": null}}));
    }
}

#[track_caller]
fn assert_killed_after(kinds: &BTreeSet<String>, expected: &[&str]) {
    let missed: Vec<_> = expected.iter().filter(|kind| !kinds.contains(**kind)).collect();
    assert!(missed.is_empty(), "it was not killed after {missed:?}, only after {kinds:?}");
}

#[track_caller]
fn assert_ended_once(world: &World, disk: &Disk) {
    world.assert_cleared(disk);
    world.assert_steps_kept_their_order(disk);
    assert_eq!(steps(world, disk), ["CreateSnapshot", "DetachVolume", "ForceDetach", "CreateSnapshot", "DeleteVolume"]);
}

/// The disk's steps, with a repeated forced detach counted once. EC2 shows no sign of a force, so the janitor may send
/// it again if the reply was lost.
fn steps(world: &World, disk: &Disk) -> Vec<String> {
    let mut steps = world.ec2.steps(disk);
    steps.dedup_by(|step, before| step == before && step == "ForceDetach");
    steps
}

#[test]
fn a_released_volume_is_cleared_once_though_every_kind_of_write_is_fatal() {
    let world = World::new();
    let finalizers = json!({"metadata": {"finalizers": ["external-provisioner.volume.kubernetes.io/finalizer"]}});
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).pv(finalizers).released();
    let attachment = world.volume_attachment(&stuck, &world.worker);

    let kinds = sweep_through_crashes(&world, json!({}));

    let expected = [
        "POST leases",
        "PUT leases",
        "POST configmaps",
        "PATCH persistentvolumes",
        "PATCH persistentvolumes detach-asked",
        "PATCH persistentvolumes detaching",
        "PATCH persistentvolumes snapshot-asked",
        "CreateSnapshot",
        "DetachVolume",
        "ForceDetach",
        "DeleteVolume",
        "DELETE volumeattachments",
        "PATCH volumeattachments finalizers",
        "DELETE persistentvolumes",
        "PATCH persistentvolumes finalizers",
    ];
    assert_killed_after(&kinds, &expected);
    assert_ended_once(&world, &stuck);
    assert!(world.kube.find(&attachment).is_none());
}

/// An Event is the last write of its step, so the janitor reaches it only if the earlier writes do not kill it.
#[test]
fn a_released_volume_is_cleared_once_though_an_event_is_fatal() {
    let world = World::new();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();

    let kinds = sweep_past(Killer { only: Some("POST events"), ..Killer::default() }, &world, json!({}));

    assert_killed_after(&kinds, &["POST events"]);
    assert_ended_once(&world, &stuck);
}

#[test]
fn an_untracked_volume_is_deleted_once_though_every_kind_of_write_is_fatal() {
    let world = World::new();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).untracked();
    let deleting = json!({"untracked": {"action": "delete", "gracePeriod": "0s", "maxShare": 1.0}});

    let kinds = sweep_through_crashes(&world, deleting);

    let expected = ["CreateTags", "CreateTags snapshot-asked", "CreateSnapshot", "DeleteTags", "DeleteVolume"];
    assert_killed_after(&kinds, &expected);
    assert!(world.is_deleted(&stuck));
    // The mark is removed just before the delete. A crash between the two causes a new mark, and so a third snapshot.
    assert_eq!(world.snapshots_of(&stuck).len(), 3);
    let mut steps = steps(&world, &stuck);
    steps.retain(|step| step != "CreateSnapshot");
    assert_eq!(steps, ["DetachVolume", "ForceDetach", "DeleteVolume"]);
}

#[test]
fn a_stale_attachment_is_ended_once_though_every_kind_of_write_is_fatal() {
    let world = World::new();
    let down = world.stopped_host();
    let stale = world.disk().on(&down).on_detach(DetachResponse::Stuck).bound();
    let attachment = world.volume_attachment(&stale, &down);

    let kinds = sweep_through_crashes(&world, json!({"staleAttachments": {"action": "detach"}}));

    assert_killed_after(&kinds, &["DetachVolume", "ForceDetach", "DELETE volumeattachments"]);
    assert_eq!(steps(&world, &stale), ["DetachVolume", "ForceDetach"]);
    assert!(world.kube.find(&attachment).is_none() && world.kube.is_intact(&stale.pv));
    assert_eq!(world.mark(&stale), None);
}

#[test]
fn each_tag_and_expiry_is_done_once_though_every_kind_of_write_is_fatal() {
    let world = World::new();
    world.disk().released();
    let relented = world.disk().retain().bound();
    world.sweep().run().exits(0);
    world.kube.patch(&relented.pv, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    world.disk().retain().bound();
    world.ec2.account().snapshots.values_mut().for_each(|snapshot| snapshot.started -= 8 * DAY);
    let earlier = world.ec2.writes().len();

    let kinds = sweep_through_crashes(&world, json!({}));

    let expected = ["CreateTags", "DeleteSnapshot", "DeleteTags"];
    let mut writes: Vec<_> = world.ec2.writes().drain(earlier..).map(|call| call.action).collect();
    writes.sort();
    assert_eq!(writes, expected);
    // The three writes run at the same time, so one crash can follow several of them.
    assert!(expected.iter().any(|write| kinds.contains(*write)), "{kinds:?}");
}
