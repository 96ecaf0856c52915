//! Safety snapshots are deleted after `snapshot.retention`.

use std::time::Duration;

use crate::{
    harness::*,
    model::{Snapshot, SnapshotId},
};

const WEEK: Duration = Duration::from_secs(7 * 86_400);

fn age_snapshots(world: &World, by: Duration) {
    world.ec2.account().snapshots.values_mut().for_each(|snapshot| snapshot.started -= by);
}

#[test]
fn only_this_clusters_own_unkept_snapshots_expire() {
    let world = World::new();
    let orphan = world.disk().released();
    world.sweep().run().exits(0);
    let ours = world.snapshots_of(&orphan).remove(0);
    let lookalike = |edit: &dyn Fn(&mut Snapshot)| {
        let mut account = world.ec2.account();
        let id: SnapshotId = account.new_id("snap");
        let mut of_another_removal = Snapshot { id: id.clone(), ..ours.clone() };
        of_another_removal.tags.insert("ebs-janitor/snapshot-mark".into(), format!("{id}/0").into());
        edit(account.snapshots.entry(id.clone()).or_insert(of_another_removal));
        id
    };
    let mut survivors = [
        lookalike(&|kept| drop(kept.tags.insert(KEEP.into(), "true".into()))),
        lookalike(&|foreign| drop(foreign.tags.insert("ebs-janitor/snapshot-cluster".into(), "another".into()))),
        lookalike(&|backup| backup.tags.retain(|key, _| !key.starts_with("ebs-janitor/"))),
        lookalike(&|copy| copy.volume = None),
    ];
    survivors.sort();

    age_snapshots(&world, WEEK - Duration::from_secs(3600));
    world.sweep().run().exits(0);
    age_snapshots(&world, Duration::from_secs(2 * 3600));
    assert_eq!(world.audit().run().exits(0).json()["snapshotsToExpire"], json!([ours.id]));
    assert!(world.ec2.account().snapshots.contains_key(&ours.id));

    world.sweep().master("b").run().exits(0);
    assert_eq!(world.ec2.account().snapshots.keys().cloned().collect::<Vec<_>>(), survivors);
}

#[test]
fn a_snapshot_outlasts_slow_work_and_is_then_kept_for_the_whole_retention() {
    let world = World::new();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    let first = world.sweep().config(json!({"detach": {"timeout": "1h"}})).spawn();
    world.await_step(&stuck, "DetachVolume");
    first.terminate().exits(0);
    age_snapshots(&world, 2 * WEEK);

    world.sweep().run().exits(0);
    world.sweep().run().exits(0);

    world.assert_cleared(&stuck);
}

#[test]
fn a_run_with_a_shorter_retention_takes_nothing_that_was_promised() {
    let world = World::new();
    let orphan = world.orphan();
    world.sweep().config(json!({"snapshot": {"retention": "90d"}})).run().exits(0);
    age_snapshots(&world, 2 * WEEK);
    let stating = || world.sweep().master("laptop").config(json!({"snapshot": {"retention": "7d"}}));

    stating().run().exits(0);
    world.assert_cleared(&orphan);

    // Give the snapshots the tags that the first release wrote.
    for snapshot in world.ec2.account().snapshots.values_mut() {
        snapshot.tags.remove("ebs-janitor/snapshot-retention").unwrap();
        snapshot.tags.extend([("ebs-janitor/snapshot-format".into(), "1".into()), (OWNED_TAG.into(), "owned".into())]);
    }
    world.sweep().master("laptop").run().exits(0);
    world.assert_cleared(&orphan);
    assert_mentions(&world.janitor(&["doctor"]).run().exits(0).stdout, &["teardown", "2 older safety snapshots"]);
    stating().run().exits(0);
    assert_eq!(world.snapshots_of(&orphan), []);
}

#[test]
fn a_short_retention_counts_from_the_deletion() {
    let world = World::new();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    let _service = world.service().config(json!({"interval": "1s", "snapshot": {"retention": "4s"}})).spawn();
    world.await_step(&stuck, "DeleteVolume");

    until("the snapshot expires", || world.snapshots_of(&stuck).is_empty());

    let at = |action: &str| world.ec2.calls_where(|call| call.action == action)[0].at;
    // At least nine tenths of the 4 s retention must be left when the volume is deleted.
    assert!(at("DeleteSnapshot") - at("DeleteVolume") >= Duration::from_millis(3600));
}

#[test]
fn where_kubernetes_deletes_the_volume_unseen_retention_starts_with_the_next_sweep() {
    let world = World::new();
    let orphan = world.orphan();
    let sweep = || world.sweep().config(json!({"released": {"action": "detach"}})).run().exits(0);
    sweep();
    age_snapshots(&world, 2 * WEEK);
    world.ec2.account().volumes.remove(&orphan.id);
    world.kube.purge(&orphan.pv);

    sweep();

    let needed_at: jiff::Timestamp =
        world.last_snapshot_of(&orphan).tags["ebs-janitor/snapshot-needed-at"].parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(needed_at).abs().as_mins() < 10);
}

#[test]
fn a_volume_from_the_recycle_bin_gets_a_new_grace_period() {
    let world = World::new();
    let disks = [world.disk().untracked(), world.disk().released()];
    let bin = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let (ec2, deleted) = (world.ec2.clone(), bin.clone());
    world.ec2.before(move |call| {
        if call.action == "DeleteVolume" {
            let id = call.param("VolumeId").unwrap().parse().unwrap();
            deleted.lock().unwrap().push(ec2.account().volumes[&id].clone());
        }
        Ok(())
    });
    world.sweep().config(deleting_untracked()).run().exits(0);
    until("both are gone", || world.ec2.account().volumes.is_empty());

    world.ec2.account().volumes.extend(bin.lock().unwrap().drain(..).map(|volume| (volume.id.clone(), volume)));

    assert!(world.kube.find(&disks[1].pv).is_some());
    assert_eq!(disks.map(|disk| world.mark(&disk)), [None, None]);
}
