//! The simulated cluster in which a drill runs. It has a PV controller, a provisioner, and other people's disks.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::{
    domain::{
        drill::{self, Request},
        model::{
            CSI_DRIVERS, Claim, ClaimRef, Clue, ClueKind, Fault, Key, Kind, Object, ObjectEvent, Phase, Pv,
            StorageClass, Symbol, tags,
        },
        policy::Policy,
    },
    engine::{
        drill::{Drill, Drilled, prepare},
        execute::Gate,
        observe::Observer,
        pace::Pacer,
        ports::{ClueRead, Readers, no_listener},
    },
    sim::{
        link::Network,
        scene::{Disk, Driver, Host, OWNED_TAG, is_left_to_provisioner},
        world::World,
    },
    views::advice::Commands,
};

pub struct Stage {
    pub world: Rc<World>,
    pub host: Host,
    /// Disks that the drill must leave exactly as they are.
    pub bystanders: Vec<Disk>,
    /// The UIDs of the PVs whose volume the provisioner has failed to delete.
    failed_deletes: RefCell<BTreeSet<Symbol>>,
}

impl Stage {
    /// Builds a cluster with one node and four bystanders, which a faulty drill could delete or mistake for its own
    /// disk.
    pub fn new(world: Rc<World>) -> Self {
        world.create_cluster();
        world.add_namespace("default", world.now());
        let host = world.add_host("node-1");
        let provision = |namespace: &str, name: &str| world.provision(Key::new(namespace, name), Driver::Csi, 8);

        // A normal sweep would delete this orphan, but the drill's sweep must not.
        let orphan = provision("default", "orphan");
        world.attach(&orphan, &host.instance);
        world.release(&orphan, world.now());
        let retained = provision("default", "retained");
        world.cluster.borrow_mut().edit_pv(&retained.pv, |pv| pv.deletes = false);
        // This claim has the name of the drill's claim, in another namespace.
        let namesake = provision("elsewhere", drill::CLAIM_NAME);
        // This volume's tags name the drill's claim, but the volume belongs to the cluster `staging`.
        let of_another_cluster = provision("default", drill::CLAIM_NAME);
        world.cluster.borrow_mut().remove(Kind::PersistentVolumeClaim, &of_another_cluster.claim);
        world.cluster.borrow_mut().remove(Kind::PersistentVolume, &of_another_cluster.pv);
        if let Some(volume) = world.ec2.borrow_mut().volumes.get_mut(&of_another_cluster.id) {
            volume.tags.remove(OWNED_TAG);
            volume.tags.insert(format!("{}staging", tags::CLUSTER_PREFIX).into(), "owned".into());
        }
        // The volume's claim is in the other cluster. The key is cleared, because here it would name the drill's claim.
        let of_another_cluster = Disk { claim: Key::default(), ..of_another_cluster };
        let bystanders = vec![orphan, retained, namesake, of_another_cluster];
        Self { world, host, bystanders, failed_deletes: RefCell::default() }
    }

    /// The drill's claim, if it exists.
    pub fn claim(&self) -> Option<Claim> {
        match self.world.cluster.borrow().get(Kind::PersistentVolumeClaim, &drill::claim_in("default")) {
            Some(Object::Claim(claim)) => Some(claim.clone()),
            _ => None,
        }
    }

    /// The PVs that name the drill's claim, even if that claim is now deleted.
    pub fn pvs(&self) -> Vec<Pv> {
        let is_for_claim = |pv: &Pv| pv.claim.as_ref().is_some_and(|claim| claim.key == drill::claim_in("default"));
        let cluster = self.world.cluster.borrow();
        let pvs =
            cluster.all(Kind::PersistentVolume).filter_map(|it| if let Object::Pv(pv) = it { Some(pv) } else { None });
        pvs.filter(|pv| is_for_claim(pv)).map(|pv| Pv::clone(pv)).collect()
    }

    /// Runs the PV controller and the provisioner once, on the drill's objects only.
    pub fn run_controllers(&self) {
        let world = &self.world;
        world.ec2.borrow_mut().advance(world.now());
        if let Some(claim) = self.claim().filter(|claim| claim.request.is_some()) {
            self.bind(claim);
        }
        let claim_uid = self.claim().map(|claim| claim.meta.uid);
        for pv in self.pvs() {
            if pv.phase == Phase::Bound && pv.claim.as_ref().and_then(|claim| claim.uid.clone()) != claim_uid {
                world.cluster.borrow_mut().edit_pv(&pv.meta.key, |pv| pv.phase = Phase::Released);
            } else if pv.is_released() && is_left_to_provisioner(&pv) {
                let id = pv.volume.clone().expect("the provisioner made it for a volume");
                world.reclaim(&Disk { id, pv: pv.meta.key.clone(), claim: drill::claim_in("default") });
                // If the delete succeeded, the PV is gone. So this entry matters only if the delete failed.
                self.failed_deletes.borrow_mut().insert(pv.meta.uid);
            }
        }
    }

    /// Binds the claim to the PV that it names. If the claim names no PV, provisions a volume of 1 GiB.
    fn bind(&self, claim: Claim) {
        let (key, uid) = (claim.meta.key.clone(), claim.meta.uid.clone());
        let name =
            claim.volume_name.clone().unwrap_or_else(|| self.world.provision(key.clone(), Driver::Csi, 1).pv.name);
        let cluster = &mut self.world.cluster.borrow_mut();
        cluster.edit_pv(&Key::new("", &name), |pv| {
            pv.phase = Phase::Bound;
            pv.claim = Some(ClaimRef { key, uid: Some(uid) });
        });
        cluster.put(Object::Claim(Claim { volume_name: Some(name), request: None, ..claim }));
    }

    /// Runs one drill. An error says why the drill did not begin. A test can use `readers` to wrap the drill's readers,
    /// and so change the answers that the drill gets.
    pub async fn drill(
        &self,
        network: Rc<dyn Network>,
        stop: &CancellationToken,
        readers: impl Fn(Readers) -> Readers,
    ) -> Result<Drilled, Fault> {
        let policy = &Policy::default();
        let setup_for_sweep = |policy| self.world.janitor("drill", policy, network.clone());
        let setup = setup_for_sweep(policy.clone());
        let pacer = Pacer::new(&policy.config.limits, self.world.clock, 0, no_listener());
        let observer = &Observer::new(readers(setup.readers), pacer.into(), None);
        let request = Request { namespace: "default".into(), ..Request::default() };
        let drill = Drill {
            observer,
            clues: self,
            gate: &Gate::new(setup.writers.expect("it is no dry run"), None, observer, "drill", &[]),
            policy,
            preparation: &prepare(observer, self, policy, &request).await?,
            person: "sre",
            wording: &Commands::default(),
            stop,
            setup_for_sweep: &setup_for_sweep,
            on_step: &|_| {},
        };
        Ok(Box::pin(drill.run()).await)
    }
}

#[async_trait(?Send)]
impl ClueRead for Stage {
    async fn clues(&self, kind: ClueKind) -> Result<Vec<Clue>, Fault> {
        let class = StorageClass { name: "gp2".into(), provisioner: CSI_DRIVERS[0].into(), ..StorageClass::default() };
        Ok(if kind == ClueKind::StorageClass { vec![Clue::StorageClass(class)] } else { Vec::new() })
    }

    async fn events_about(&self, uid: &str) -> Result<Vec<ObjectEvent>, Fault> {
        let event = ObjectEvent {
            reason: "VolumeFailedDelete".into(),
            message: "VolumeInUse".into(),
            ..ObjectEvent::default()
        };
        Ok(if self.failed_deletes.borrow().contains(uid) { vec![event] } else { Vec::new() })
    }
}
