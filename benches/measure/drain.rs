//! Compares the time of a long sweep with the shortest time that the write limit allows.

use crate::{
    harness::{World, json},
    model::AwsAction,
    probe::measure,
};

const ORPHANS: usize = 500;
const WRITES_PER_SECOND: f64 = 8.0;

pub fn run() {
    let world = World::new();
    let hosts: Vec<_> = (0..25).map(|_| world.host()).collect();
    let disks: Vec<_> = hosts.iter().cycle().take(ORPHANS).map(|host| world.disk().on(host).failed()).collect();
    for action in [AwsAction::CreateSnapshot, AwsAction::DetachVolume, AwsAction::DeleteVolume] {
        world.ec2.account().buckets.set(action, 100, 20.0);
    }
    let limits = json!({"reads": null, "writes": {"perSecond": WRITES_PER_SECOND, "burst": 8}, "deletesPerHour": 1000});
    let (cost, _) = measure(&world, world.sweep().config(json!({"detach": null, "limits": limits})).command());
    disks.iter().for_each(|disk| world.assert_cleared(disk));

    // Each orphan takes four writes: two snapshots, a detach and a delete.
    let floor = 4.0 * ORPHANS as f64 / WRITES_PER_SECOND;
    println!("{ORPHANS} orphans: {cost}");
    println!("{:.2} times the floor of {floor} s", cost.seconds / floor);
    println!("{:.2} EC2 calls a volume", world.ec2.calls().len() as f64 / ORPHANS as f64);
}
