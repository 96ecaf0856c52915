//! The incident: projects were deleted while the controllers were down, so their volumes stayed
//! attached, and the provisioner now retries each delete for ever.

use std::{ops::Range, rc::Rc, time::Duration};

use super::{
    scene::{Disk, Driver, Host, PROVISIONER},
    world::World,
};
use crate::domain::model::{DAY, Key, Moment, Timestamp};

/// How often the provisioner retries one volume.
const RETRY: Duration = Duration::from_secs(2);
/// The name and the base size in GiB of each claim that a project has.
const CLAIMS: [(&str, i32); 3] = [("postgres", 50), ("uploads", 20), ("cache", 5)];
/// Factors for the sizes in [`CLAIMS`], so that the projects differ.
const PROJECT_SCALES: [i32; 11] = [1, 10, 2, 1, 6, 1, 3, 1, 4, 2, 1];

pub struct Incident {
    pub world: Rc<World>,
    pub hosts: Vec<Host>,
    /// The volumes that are released and still attached. The one that has been stuck longest comes first.
    pub orphans: Vec<Disk>,
}

impl Incident {
    /// Builds a cluster with this many orphans, and one node for every ten of them.
    pub fn stage(world: &Rc<World>, orphans: usize) -> Self {
        world.create_cluster();
        let hosts: Vec<Host> = (0..orphans.div_ceil(10)).map(|n| world.add_host(&format!("node-{}", n + 1))).collect();
        let mut incident = Self { world: world.clone(), hosts, orphans: Vec::new() };
        for n in 0..orphans {
            let (name, size_gib) = CLAIMS[n % CLAIMS.len()];
            let project = n / CLAIMS.len() + 1;
            let scale = PROJECT_SCALES[project % PROJECT_SCALES.len()];
            let disk = incident.add_orphan(Key::new(format!("project-{project}"), name), size_gib * scale);
            world.attach(&disk, &incident.hosts[n % incident.hosts.len()].instance);
        }
        incident
    }

    /// Adds a released volume. The caller must attach it.
    pub fn add_orphan(&mut self, claim: Key, size_gib: i32) -> Disk {
        let disk = self.world.provision(claim, Driver::InTree, size_gib);
        // Each orphan is 10% younger than the one before, as if the leak had grown faster over three months.
        let stuck_for = (DAY * 94).mul_f64(0.9_f64.powi(self.orphans.len() as i32));
        self.world.release(&disk, self.world.now() - stuck_for);
        self.orphans.push(disk.clone());
        disk
    }

    /// Starts the provisioner, which shares EC2's rate limits and deletes a volume once it is free.
    pub fn start_flood(&self) {
        let world = self.world.clone();
        let mut orphans = self.orphans.clone();
        tokio::task::spawn_local(async move {
            // A fixed order would give EC2's few tokens to the same volumes every time.
            let mut rng = fastrand::Rng::with_seed(0);
            let mut next = world.clock.instant();
            loop {
                rng.shuffle(&mut orphans);
                for disk in &orphans {
                    world.reclaim(disk);
                    next = next + RETRY / orphans.len() as u32;
                    world.clock.sleep_until(next).await;
                }
            }
        });
    }

    /// How many of the orphans with an index in `which` are still attached.
    pub fn attached(&self, which: Range<usize>) -> usize {
        let ec2 = &mut *self.world.ec2.borrow_mut();
        ec2.advance(self.world.now());
        let volumes = self.orphans[which].iter().filter_map(|disk| ec2.volumes.get(&disk.id));
        volumes.filter(|volume| !volume.attachments.is_empty()).count()
    }

    /// The provisioner's failing deletes per second, from EC2's call log.
    pub fn failing_deletes(&self, during: Range<Timestamp>) -> f64 {
        let calls = &self.world.ec2.borrow().calls;
        let failed =
            calls.iter().filter(|call| call.caller == PROVISIONER && call.error.is_some() && during.contains(&call.at));
        failed.count() as f64 / during.end.after(during.start).as_secs_f64()
    }
}
