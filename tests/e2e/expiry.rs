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
    let orphan = world.orphan();
    world.sweep().run().exits(0);
    let ours = world.snapshots_of(&orphan).remove(0);
    let lookalike = |edit: &dyn Fn(&mut Snapshot)| {
        let mut account = world.ec2.account();
        let id: SnapshotId = account.new_id("snap");
        edit(account.snapshots.entry(id.clone()).or_insert(Snapshot { id: id.clone(), ..ours.clone() }));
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
    world.audit().run().exits(0);
    assert!(world.ec2.account().snapshots.contains_key(&ours.id));

    world.sweep().master("b").run().exits(0);
    assert_eq!(world.ec2.account().snapshots.keys().cloned().collect::<Vec<_>>(), survivors);
}

#[test]
fn a_snapshot_outlasts_slow_work_and_is_then_kept_for_the_whole_retention() {
    let world = World::new();
    let stuck = world.disk().on(&world.worker).grip(Grip::Stuck).released();
    let first = world.sweep().config(json!({"detach": {"timeout": "1h"}})).spawn();
    world.await_step(&stuck, "DetachVolume");
    first.terminate().exits(0);
    age_snapshots(&world, 2 * WEEK);

    world.sweep().run().exits(0);
    world.sweep().run().exits(0);

    world.assert_cleared(&stuck);
}
