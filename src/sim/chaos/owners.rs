//! Discards of volumes whose owner is another cluster, or only seems to be gone.

use super::{
    Run, Shared,
    discards::{BLIND_FOR, give_order},
    neighbours::{Answers, Neighbour, PersonsOrder},
};
use crate::domain::{
    model::{InstanceId, InstanceState, Key, Phase, Tags, Vpc, tags},
    policy::DiscardOptions,
};

fn owned_by(name: &str) -> Tags {
    [(format!("{}{name}", tags::CLUSTER_PREFIX).into(), "owned".into())].into()
}

impl Run {
    /// Launches an instance that is tagged as owned by `cluster`.
    fn launch_for(&self, cluster: &str) -> InstanceId {
        self.world.add_instance(owned_by(cluster))
    }

    /// A live cluster with one node, whose instance has these tags.
    fn add_cluster(&self, context: &'static str, tags: Tags, answers: Answers) -> Neighbour {
        Neighbour::new(context, &self.world, answers).with_node(self.world.add_instance(tags), false)
    }

    /// Adds four free volumes with these tags, and with no PV in the cluster of the run.
    fn add_volumes(&mut self, tags: &Tags) {
        // Long enough for a cluster to come back, and to have been seen, between a snapshot and its delete.
        self.world.ec2.borrow_mut().behaviour.snapshot_takes = BLIND_FOR * 2;
        for _ in 0..4 {
            let disk = self.add_idle(None, true);
            self.world.ec2.borrow_mut().volumes.get_mut(&disk.id).expect("it was just made").tags = tags.clone();
        }
    }

    /// The neighbour binds one random idle volume, which is needed from then on.
    fn use_one_in(&mut self, by: &Neighbour) {
        if let Some(n) = self.some_idle() {
            by.bind(&self.idle[n].disk.id);
            self.need(n, "have another cluster take a volume over");
        }
    }

    /// The neighbour binds all idle volumes, which are needed from then on.
    fn use_all_in(&mut self, cluster: &Neighbour, how: &'static str) {
        for item in &self.idle {
            cluster.bind(&item.disk.id);
        }
        self.need_all(how);
    }

    /// If a second cluster has the same name, all idle volumes count as needed: no context leads to that cluster, and
    /// it may use any of them.
    fn need_all_if_twin_exists(&mut self) {
        if self.scenario.has_twin {
            self.need_all("use volumes in a cluster that is not read");
        }
    }

    /// Gives the cluster `ci`, which has no instance, a sign that it still exists: a VPC for `sign` 0, an etcd disk for
    /// 1, and otherwise a kubeconfig context. Returns the context, if that is the sign.
    fn add_sign_of_life(&mut self, sign: u8) -> Option<Neighbour> {
        match sign {
            0 => self.world.ec2.borrow_mut().vpcs.push(Vpc { id: "vpc-1".into(), tags: owned_by("ci") }),
            1 => {
                self.tag(&self.idle[1].disk.id, "k8s.io/etcd/main");
            }
            _ => return Some(Neighbour::new("ci", &self.world, Answers::Nothing)),
        }
        None
    }
}

/// A sequel in which a person discards the volumes of the cluster `ci`, which shares the account. `ci` is torn down, or
/// only seems to be. The cluster `green` starts to use some of its volumes.
pub async fn teardown(shared: &Shared) {
    let (order, green) = {
        let run = &mut *shared.borrow_mut();
        run.note("user", "tear a second cluster down", "");
        run.add_volumes(&owned_by("ci"));
        run.tag(&run.idle[0].disk.id, tags::RETAINED);
        run.need(0, "have a volume outlive its cluster");
        let green = run.add_cluster("green", owned_by("green"), Answers::Everything);
        let host = run.launch_for("ci");
        run.use_one_in(&green);
        run.world.ec2.borrow_mut().set_instance_state(run.now(), &host, InstanceState::Terminated);
        run.need_all_if_twin_exists();

        // The person even says that `ci` itself is unrelated. That must not make `ci` count as gone.
        let options = DiscardOptions {
            teardown: Some("ci".into()),
            unrelated: vec!["?".into(), "ci".into()],
            ..DiscardOptions::default()
        };
        let mut order =
            PersonsOrder { targets: Vec::new(), options, asked: vec!["demo", "green"], ..run.order_by_ids() };
        order.clusters.push(green.clone());
        complicate_teardown(run, &mut order);
        (order, green)
    };
    give_order(shared, &order, |run| match run.rng.u8(..16) {
        0 | 1 => run.use_one_in(&green),
        2 => {
            run.launch_for("ci");
            run.need_all("bring a cluster back");
        }
        _ => {}
    })
    .await;
}

/// Often adds a reason why the volumes are still needed, or why `ci` looks alive although it is gone.
fn complicate_teardown(run: &mut Run, order: &mut PersonsOrder) {
    match run.rng.u8(..12) {
        0 => {
            run.world.ec2.borrow_mut().eks_clusters = ["a", "b", "ci"].map(String::from).into();
            run.need_all("scale a cluster to zero");
        }
        1 => {
            run.launch_for("blue");
            run.need_all("use volumes in a cluster that is not read");
        }
        choice @ 2..=4 => {
            order.clusters.extend(run.add_sign_of_life(choice - 2));
            run.need_all("have a cluster hibernate");
        }
        5 => {
            order.clusters.push(Neighbour::new("ci", &run.world, Answers::Everything));
            order.options.is_gone = true;
            run.need_all("keep a control plane that has no worker");
        }
        6 => {
            let namesake = run.add_cluster("old-green", owned_by("green"), Answers::Nothing);
            run.use_all_in(&namesake, "use volumes in a namesake that does not answer");
            order.asked.push(namesake.context);
            order.clusters.push(namesake);
        }
        7 => {
            let closed = run.add_cluster("closed", Tags::new(), Answers::AllButPvs);
            run.use_all_in(&closed, "use volumes in a cluster whose PVs may not be listed");
            order.asked.push(closed.context);
            order.clusters.push(closed);
        }
        8 => {
            order.clusters.extend(Vec::from_iter((0..3).filter_map(|sign| run.add_sign_of_life(sign))));
            order.options.is_gone = true;
            run.note("user", "say that a dormant cluster is gone", "");
        }
        _ => {}
    }
}

/// A person names volumes by their ids, from a kubeconfig that does not show everything.
pub async fn by_id(shared: &Shared) {
    let (order, live_neighbour) = {
        let run = &mut *shared.borrow_mut();
        let mut live_neighbour = None;
        let choice = run.rng.u8(..4);
        let other = match choice {
            0 => {
                run.add_volumes(&owned_by("plain"));
                let current = run.add_cluster("current", Tags::new(), Answers::Nothing);
                run.use_all_in(&current, "use volumes in a cluster with untagged nodes and a bad minute");
                current
            }
            1 => {
                run.add_volumes(&[(tags::CSI_VOLUME_NAME.into(), "pvc-1".into())].into());
                let nameless = run.add_cluster("nameless", Tags::new(), Answers::Everything);
                run.use_one_in(&nameless);
                run.need_all_if_twin_exists();
                nameless
            }
            2 => {
                for _ in 0..2 {
                    run.add_idle(Some(Phase::Bound), true);
                }
                run.need_all("take the disks of a virtual cluster's host for leaks");
                let master =
                    run.world.cluster.borrow().node(&Key::new("", "master")).and_then(|it| it.instance.clone());
                Neighbour::new("current", &run.world, Answers::Everything).with_node(master.expect("it has one"), true)
            }
            _ => {
                run.world.ec2.borrow_mut().behaviour.snapshot_takes = BLIND_FOR * 3;
                for _ in 0..4 {
                    run.add_idle(Some(Phase::Released), true);
                }
                let green = run.add_cluster("green", owned_by("green"), Answers::Everything);
                live_neighbour = Some(green.clone());
                green
            }
        };
        let mut order = run.order_by_ids();
        if other.context == "current" {
            order.current = other.context;
        }
        order.asked = if live_neighbour.is_some() { vec!["demo", "green"] } else { Vec::new() };
        if choice == 0 {
            order.options.unrelated.push("demo".into());
        }
        order.clusters.push(other);
        (order, live_neighbour)
    };
    give_order(shared, &order, |run| {
        if let Some(green) = &live_neighbour
            && run.one_in(5)
        {
            run.use_one_in(green);
        }
    })
    .await;
}
