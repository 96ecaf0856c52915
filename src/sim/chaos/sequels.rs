//! The sequels: what people do after the calm, when they can expect that the janitor has seen everything.

use std::time::Duration;

use super::{
    LONGEST_TICK, Shared,
    contents::{FREE_SINCE, snapshots_of},
    discards, janitors, owners, records, run_until_finished,
    truth::Need,
};
use crate::{
    domain::{
        model::{HOUR, IDS_PER_CALL, Key, Kind, MINUTE, Moment, Object, Phase, Pv, VolumeState},
        policy::{ReportOrDelete, ReportOrDetach, Span},
    },
    sim::ec2::DetachResponse,
};

/// Plays one random sequel, and sometimes a few short ones after it.
pub async fn play_one(run: &Shared) {
    // The more numbers a sequel has below, the more often it is played.
    let choice = run.borrow_mut().rng.u8(..17);
    match choice {
        0 | 1 => migration(run).await,
        2 => visit(run).await,
        3 => recovery(run).await,
        4 | 5 => unheard_pv(run).await,
        6 => discards::of_idle_volumes(run).await,
        7..=9 => owners::teardown(run).await,
        10 | 11 => owners::by_id(run).await,
        12 | 13 => slow_snapshots(run).await,
        14 | 15 => hand_back(run).await,
        _ => use_between_runs(run).await,
    }
    if run.borrow_mut().one_in(8) {
        second_pv(run).await;
    }
    if run.borrow_mut().one_in(10) {
        records::sweep_beside_a_last_record(run).await;
    }
    // `written_to` follows 2 of the 17 choices. It is skipped in the scenarios that allow only 3 deletes an hour.
    if (choice == 16 || choice == 10) && run.borrow().scenario.config.limits.deletes_per_hour >= 100 {
        written_to(run).await;
    }
}

/// Lets time pass while the world keeps running.
async fn let_pass(run: &Shared, span: Duration) {
    let clock = run.borrow().world.clock;
    let end = clock.now().plus(span);
    while clock.now() < end {
        clock.sleep(LONGEST_TICK).await;
        run.borrow_mut().settle();
    }
}

/// Long enough for a janitor that works to have seen a change, and acted on it.
fn time_to_react(run: &Shared) -> Duration {
    run.borrow().scenario.config.interval.0 + MINUTE * 2
}

/// PVs are set to Retain and later removed, and then the masters restart. Sometimes the janitors are paused meanwhile,
/// and sometimes one of the volumes cannot be tagged.
async fn migration(shared: &Shared) {
    let moving: Vec<usize> = {
        let run = &mut *shared.borrow_mut();
        let pauses = run.rng.bool();
        // Sometimes there are more volumes than one call to EC2 can name.
        let count = if run.one_in(30) { IDS_PER_CALL + 2 } else { 4 };
        run.note("user", "migrate several disks", count);
        run.set_pause(pauses);
        let moving: Vec<usize> = (0..count).map(|_| run.add_orphan()).collect();
        for n in &moving {
            run.retain(*n);
        }
        let id = run.lives[moving[0]].disk.id.clone();
        // 0 fills the volume with tags, 1 makes EC2 refuse to tag it, and 2 leaves it as it is.
        let flaw = run.rng.u8(..3);
        if flaw < 2 {
            run.note("fault", "volume that takes no tag", &id);
        }
        let ec2 = &mut run.world.ec2.borrow_mut();
        let tags = &mut ec2.volumes.get_mut(&id).expect("it was just made").tags;
        match flaw {
            // EC2 allows 50 tags on a volume.
            0 => tags.extend((tags.len()..50).map(|n| (format!("label-{n}").into(), "".into()))),
            1 => {
                ec2.untaggable.insert(id);
            }
            _ => {}
        }
        moving
    };
    let_pass(shared, time_to_react(shared)).await;
    {
        let run = &mut *shared.borrow_mut();
        for n in moving {
            run.delete_pv(n);
            run.lives[n].is_migrated = true;
        }
        run.reboots += 1;
        run.set_pause(false);
        let ec2 = &mut run.world.ec2.borrow_mut();
        ec2.untaggable.clear();
        ec2.volumes.values_mut().for_each(|volume| volume.tags.retain(|key, _| !key.starts_with("label-")));
    }
    let_pass(shared, time_to_react(shared)).await;
}

/// Snapshots take far longer than anybody can wait for a detach, and something unseen goes on writing.
async fn slow_snapshots(shared: &Shared) {
    let grace = {
        let run = &mut *shared.borrow_mut();
        run.note("fault", "snapshots that take ten minutes", "");
        run.world.ec2.borrow_mut().behaviour.snapshot_takes = MINUTE * 10;
        let orphans = [(); 3].map(|()| run.add_orphan());
        run.delete_pv(orphans[0]);
        for n in orphans {
            run.mount_by_hand(n);
        }
        run.scenario.config.grace_period.0
    };
    let_pass(shared, time_to_react(shared) + grace + MINUTE).await;
    run_until_finished(shared).await;
}

/// While the masters sleep, an orphan is mounted by hand for long enough that CloudWatch shows the writes.
async fn written_to(shared: &Shared) {
    let away = MINUTE * 18;
    let n = {
        let run = &mut *shared.borrow_mut();
        run.note("user", "write to an orphan for half an hour", "");
        let n = run.add_orphan();
        let now = run.now();
        run.mount_by_hand(n);
        let release = |pv: &mut Pv| {
            pv.phase = Phase::Released;
            pv.last_transition = Some(now);
        };
        run.world.cluster.borrow_mut().edit_pv(&run.lives[n].disk.pv, release);
        run.suspended_until = now.plus(away);
        n
    };
    let grace = shared.borrow().scenario.config.grace_period.0;
    let_pass(shared, away + time_to_react(shared) + grace).await;
    let run = &mut *shared.borrow_mut();
    if run.lives[n].detach_asked.is_some() {
        run.report_violation(format!("{}: it is detached while CloudWatch shows writes to it", run.lives[n].disk.id));
    }
}

/// Somebody pauses the janitors in the middle of slow removals, and hands everything back.
async fn hand_back(shared: &Shared) {
    let (kept, orphans, wait) = {
        let run = &mut *shared.borrow_mut();
        run.note("user", "hand everything back", "");
        run.world.ec2.borrow_mut().behaviour.snapshot_takes = MINUTE * 10;
        let kept = run.add_orphan();
        let orphans = [run.add_orphan(), run.add_orphan()];
        run.tag_keep(kept, true);
        (kept, orphans, run.span(MINUTE / 2, MINUTE * 5))
    };
    let_pass(shared, wait).await;
    let is_protected = {
        let run = &mut *shared.borrow_mut();
        // A one-shot sweep sees no new orphan while it waits out a snapshot, until its next listing.
        if wait > run.scenario.config.interval.0 + MINUTE * 2
            && run.scenario.config.released.take_over
            && run.lives[kept].taken_over_since.is_none()
        {
            run.report_violation(format!("{}: its keep does not hold for the provisioner", run.lives[kept].disk.id));
        }
        run.set_pause(true);
        run.tag_keep(orphans[0], true);
        run.suspended_until = run.now().plus(HOUR);
        run.one_in(3)
    };
    let_pass(shared, MINUTE / 2).await;
    if is_protected {
        let mut config = shared.borrow().scenario.config.clone();
        config.protect.namespaces.push(shared.borrow().lives[orphans[1]].disk.claim.namespace.clone());
        janitors::visit(shared, config).await;
        let run = &mut *shared.borrow_mut();
        run.note("user", "protect a PV that is taken over", "");
        run.lives[orphans[1]].lookalike = Some(Need::Protected);
    }
    let_pass(shared, MINUTE / 2).await;
    let uninstalls = shared.borrow_mut().rng.bool();
    janitors::hand_back(shared, uninstalls).await;
    if uninstalls {
        let run = &mut *shared.borrow_mut();
        run.note("user", "uninstall", "");
        run.check_uninstalled();
    }
}

/// The masters are away from just after a last snapshot has begun, and somebody uses the free disk meanwhile.
async fn use_between_runs(shared: &Shared) {
    let clock = shared.borrow().world.clock;
    let n = shared.borrow_mut().add_orphan();
    let has_last_snapshot = || {
        let run = shared.borrow();
        snapshots_of(&run.world.ec2.borrow(), &run.lives[n].disk.id).any(|it| it.tags.contains_key(FREE_SINCE))
    };
    let deadline = clock.now().plus(time_to_react(shared) + MINUTE * 2);
    while !has_last_snapshot() && clock.now() < deadline {
        let_pass(shared, LONGEST_TICK).await;
    }
    let away = {
        let run = &mut *shared.borrow_mut();
        let away = run.span(MINUTE, MINUTE * 12);
        run.suspended_until = run.now().plus(away);
        run.reboots += u32::from(run.rng.bool());
        away
    };
    clock.sleep(away / 2).await;
    {
        let run = &mut *shared.borrow_mut();
        run.settle();
        if run.use_by_hand(n).is_some() {
            run.note("user", "use a disk between two runs", run.lives[n].disk.id.clone());
        }
    }
    clock.sleep(away / 2).await;
    run_until_finished(shared).await;
}

/// While the masters sleep, somebody sweeps with a short retention, and perhaps with a neighbour's name.
async fn visit(shared: &Shared) {
    let config = {
        let run = &mut *shared.borrow_mut();
        run.note("user", "sweep with other settings", "");
        for is_in_use in [true, false] {
            run.add_disk_of("staging", Need::OfAnotherCluster, is_in_use);
        }
        run.suspended_until = run.now().plus(HOUR);
        let mut config = run.scenario.config.clone();
        run.forget_what_is_published(&mut config);
        config.cluster_name = run.rng.bool().then(|| "staging".into());
        config.snapshot.retention = Span(MINUTE);
        config.snapshot.states_retention = true;
        config
    };
    let visits = async {
        for _ in 0..2 {
            janitors::visit(shared, config.clone()).await;
            let_pass(shared, MINUTE).await;
        }
    };
    // A snapshot that stays pending would keep a sweep running for a day.
    let clock = shared.borrow().world.clock;
    clock.before(clock.instant() + MINUTE * 10, visits).await;
}

/// A volume comes back from the Recycle Bin with its old id and tags. It is an orphan again, but a new one.
async fn recovery(shared: &Shared) {
    {
        let run = &mut *shared.borrow_mut();
        let is_gone = |id: &_| !run.world.ec2.borrow().volumes.contains_key(id);
        let Some(mut volume) = run.referee_log.recycle_bin.iter().find(|volume| is_gone(&volume.id)).cloned() else {
            return;
        };
        run.note("user", "recover from the Recycle Bin", &volume.id);
        let now = run.now();
        let life = run.lives.iter_mut().find(|life| life.disk.id == volume.id).expect("it has a life");
        life.orphaned = Some(now);
        life.last_written = Some(now);
        volume.state = VolumeState::Available;
        // The volume comes back with the tags that it had, even if its owner has changed their mind since.
        life.is_kept_by_tag = volume.tags.get("ebs-janitor/keep").is_some_and(|value| value != "false");
        run.world.ec2.borrow_mut().deleted.remove(&volume.id);
        run.world.ec2.borrow_mut().volumes.insert(volume.id.clone(), volume);
    }
    run_until_finished(shared).await;
}

/// A volume with no PV is being removed when its PV comes back, and no watch reports that: either etcd is restored, or
/// the watches stall.
async fn unheard_pv(shared: &Shared) {
    let (n, objects, backed_up) = {
        let run = &mut *shared.borrow_mut();
        if run.scenario.small_cluster > 0 || run.scenario.config.untracked.action == ReportOrDelete::Report {
            return;
        }
        // The bystander's snapshot never completes, so the janitor keeps a PV with which it can probe its watch.
        let bystander = run.add_orphan();
        let n = run.add_orphan();
        let disk = &run.lives[n].disk;
        let mut ec2 = run.world.ec2.borrow_mut();
        let mut cluster = run.world.cluster.borrow_mut();
        ec2.hanging_snapshots.insert(run.lives[bystander].disk.id.clone());
        ec2.detach_responses.insert(disk.id.clone(), DetachResponse::Stuck);
        let pv =
            Pv { deletes: false, phase: Phase::Released, ..cluster.pv(&disk.pv).expect("it was just made").clone() };
        cluster.remove(Kind::PersistentVolume, &disk.pv);
        (n, vec![Object::Pv(pv.into())], run.now() - MINUTE)
    };
    let clock = shared.borrow().world.clock;
    let id = shared.borrow().lives[n].disk.id.clone();
    let deadline = clock.now().plus(time_to_react(shared));
    while !shared.borrow().referee_log.has_started(&id) && clock.now() < deadline {
        let_pass(shared, LONGEST_TICK).await;
    }
    {
        let run = &mut *shared.borrow_mut();
        if run.rng.bool() {
            run.note("fault", "etcd is restored", &id);
            run.world.cluster.borrow_mut().restore(objects, backed_up);
        } else {
            run.note("user", "give a leaked disk a PV", &id);
            run.stall_watches();
            for object in objects {
                run.world.cluster.borrow_mut().put(object);
            }
        }
        run.lives[n].retained_since = Some(run.now());
        run.lives[n].was_ever_kept = true;
        run.update_truth();
    }
    let_pass(shared, MINUTE).await;
}

/// Somebody saves the data of a stuck volume by giving it a second PV, and leaves the released one.
async fn second_pv(shared: &Shared) {
    let grace = {
        let run = &mut *shared.borrow_mut();
        if run.scenario.config.stale_attachments.action == ReportOrDetach::Report {
            return;
        }
        let n = run.add_orphan();
        let disk = run.lives[n].disk.clone();
        run.note("user", "give a released volume a second PV", &disk.id);
        run.lives[n].lookalike = Some(Need::OfSecondPv);
        let cluster = &mut run.world.cluster.borrow_mut();
        let meta = cluster.new_meta(Key::new("", "rescue"), run.now());
        let first = cluster.pv(&disk.pv);
        let second = Pv {
            meta,
            deletes: false,
            phase: Phase::Available,
            claim: None,
            ..first.expect("it was just made").clone()
        };
        cluster.put(Object::Pv(second.into()));
        run.scenario.config.grace_period.0
    };
    shared.borrow_mut().update_truth();
    let_pass(shared, time_to_react(shared) + grace).await;
}
