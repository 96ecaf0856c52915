//! The worker machines, which hang, stop and terminate, and their kubelets.

use super::{Run, truth::Life};
use crate::{
    domain::model::{AttachmentState, InstanceState, Kind, Phase, Pod},
    sim::{scene::Host, world::World},
};

pub struct Machine {
    pub host: Host,
    health: Health,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Healthy,
    /// The machine's processes run and write, but its kubelet is silent.
    Hung,
    Stopped,
    Terminated,
}

impl Machine {
    pub fn launch(world: &World, name: &str) -> Self {
        Self { host: world.add_host(name), health: Health::Healthy }
    }

    pub fn is_healthy(&self) -> bool {
        self.health == Health::Healthy
    }

    pub fn is_up(&self) -> bool {
        matches!(self.health, Health::Healthy | Health::Hung)
    }
}

impl Run {
    pub(super) fn some_machine_changes(&mut self) {
        let m = self.rng.usize(..self.machines.len());
        let (what, health) = match (self.machines[m].health, self.rng.u8(..6)) {
            (Health::Terminated, _) => return self.replace_machine(m),
            (_, 0) => ("node terminates", Health::Terminated),
            (Health::Healthy | Health::Hung, 1 | 2) => ("node stops", Health::Stopped),
            (Health::Healthy, _) => ("node hangs", Health::Hung),
            (Health::Stopped, _) => ("stopped node starts", Health::Hung),
            (Health::Hung, _) => ("hung node recovers", Health::Healthy),
        };
        self.note("fault", what, m);
        self.set_health(m, health);
    }

    fn set_health(&mut self, m: usize, health: Health) {
        self.machines[m].health = health;
        let state = match health {
            Health::Healthy | Health::Hung => InstanceState::Running,
            Health::Stopped => InstanceState::Stopped,
            Health::Terminated => InstanceState::Terminated,
        };
        let host = &self.machines[m].host;
        self.world.ec2.borrow_mut().set_instance_state(self.now(), &host.instance, state);
        self.world.cluster.borrow_mut().edit_node(&host.node, |node| node.ready = health == Health::Healthy);
        for n in self.lives_on(m) {
            if !self.machines[m].is_up() {
                self.lives[n].is_mounted = false;
                if self.rng.bool() {
                    self.delete_pod(n);
                }
            } else if health == Health::Healthy && self.lives[n].pod.is_none() {
                self.unmount(n);
            }
        }
    }

    /// Replaces a machine with a new instance that has the same Node name.
    fn replace_machine(&mut self, m: usize) {
        self.note("fault", "node is replaced under its name", m);
        for n in self.lives_on(m) {
            self.remove_pod(n);
            self.set_believed_attached(n, false);
        }
        let node = self.machines[m].host.node.clone();
        self.world.cluster.borrow_mut().remove(Kind::Node, &node);
        self.machines[m] = Machine::launch(&self.world, &node.name);
    }

    /// Repairs hung machines and replaces terminated ones. Stopped machines stay stopped, because it is the janitor's
    /// job to free their volumes and pods.
    pub(super) fn mend_machines(&mut self) {
        for m in 0..self.machines.len() {
            match self.machines[m].health {
                Health::Hung => self.set_health(m, Health::Healthy),
                Health::Terminated => self.replace_machine(m),
                Health::Healthy | Health::Stopped => {}
            }
        }
    }

    fn lives_on(&self, m: usize) -> Vec<usize> {
        (0..self.lives.len()).filter(|n| self.lives[*n].machine == m).collect()
    }

    /// Whether the volume has a pod that passes `test`.
    pub(super) fn has_pod_where(&self, life: &Life, test: impl FnOnce(&Pod) -> bool) -> bool {
        life.pod.as_ref().is_some_and(|key| self.world.cluster.borrow().pod(key).is_some_and(test))
    }

    fn remove_pod(&mut self, n: usize) {
        if let Some(pod) = self.lives[n].pod.take() {
            self.world.cluster.borrow_mut().remove(Kind::Pod, &pod);
        }
    }

    pub(super) fn unmount(&mut self, n: usize) {
        if std::mem::take(&mut self.lives[n].is_mounted) {
            self.log(format_args!("{} is unmounted", self.lives[n].disk.id.clone()));
            self.detach_or_forget(n);
        }
    }

    /// Starts and stops pods, and lets each healthy kubelet report its `volumesInUse`.
    pub(super) fn run_kubelets(&mut self) {
        for n in 0..self.lives.len() {
            self.run_pod(n);
        }
        for (m, machine) in self.machines.iter().enumerate().filter(|(_, machine)| machine.is_healthy()) {
            let reported = self.lives.iter().filter(|life| life.machine == m && life.is_mounted && life.is_reported);
            let in_use = reported.map(|life| &life.disk.id);
            let cluster = &mut self.world.cluster.borrow_mut();
            if cluster.node(&machine.host.node).is_some_and(|node| node.in_use.iter().ne(in_use.clone())) {
                cluster.edit_node(&machine.host.node, |node| node.in_use = in_use.cloned().collect());
            }
        }
    }

    /// Moves the volume's pod on by one tick: it mounts the volume, writes to it, or ends.
    fn run_pod(&mut self, n: usize) {
        let life = &self.lives[n];
        if life.pod.is_none() && !life.is_mounted {
            return;
        }
        let now = self.now();
        let machine = &self.machines[life.machine];
        let state = self.volume(n, |volume| Some(volume.attachment_to(&machine.host.instance)?.state)).flatten();
        let is_bound = life.is_claimed && self.phase(n) == Some(Phase::Bound);
        let is_over = self.has_pod_where(life, |pod| pod.meta.deleted.is_some_and(|end| end <= now));
        let may_start = is_bound && self.has_pod_where(life, |pod| !pod.finished && pod.meta.deleted.is_none());
        let has_pod = self.has_pod_where(life, |_| true);
        let is_healthy = machine.is_healthy();

        if !has_pod {
            self.lives[n].pod = None;
        }
        if state.is_none() {
            self.lives[n].is_mounted = false;
        }
        if is_healthy {
            if is_over || (self.is_calm && !is_bound) || (!has_pod && (self.is_calm || self.one_in(30))) {
                self.remove_pod(n);
                self.unmount(n);
            } else if may_start && state == Some(AttachmentState::Attached) {
                self.lives[n].is_mounted = true;
            }
        }
        if self.lives[n].is_mounted {
            self.lives[n].last_written = Some(now);
            self.write_to(&self.lives[n].disk.id.clone());
        }
    }
}
