//! Restores a snapshot: makes the volume and then its PV. Each is skipped if an earlier run has made it.

use std::{rc::Rc, time::Duration};

use serde_json::json;

use super::{
    execute::Writer,
    sweep::{Halt, OrderedWrite, Warrant},
};
use crate::{
    domain::{
        advice::{Advice, Wording},
        cost::Prices,
        drill,
        inventory::Inventory,
        model::{
            Cause, Fault, Kind, MINUTE, Object, Pv, Volume, VolumeId, VolumeQuery, VolumeState, roughly, to_the_second,
        },
        name::{Name, ObjectKind},
        recovery::{
            Backup, Layout,
            blueprint::{Blueprint, Scene, is_viable},
        },
        stored::{
            history::Removal,
            savings::{Amount, month_of},
            snapshot::{NO_CLUSTER, Recipe},
            state::State,
        },
    },
    engine::{execute::Gate, observe::Observer},
};

/// How many volumes one snapshot may have been restored to and then lost.
const GENERATIONS: u32 = 50;
const POLL: Duration = Duration::from_secs(1);
/// How long EC2's reads may miss a new volume.
const UNLISTED_LIMIT: Duration = Duration::from_secs(20);
const CREATING_LIMIT: Duration = MINUTE.saturating_mul(10);

pub struct Restorer<'a> {
    pub observer: &'a Observer,
    /// The gate is absent in a dry run.
    pub gate: Option<&'a Gate>,
    /// An inventory with the cluster's PVs, claims and namespaces.
    pub inventory: &'a Inventory,
    pub person: String,
    pub cluster_name: Option<&'a str>,
    pub layout: &'a Layout,
    pub prices: Prices,
    pub wording: &'a dyn Wording,
}

/// The result of a restore. `volume` is absent only in a dry run.
pub struct Restored<'a> {
    pub recipe: Recipe,
    pub scene: Scene<'a>,
    pub volume: Option<VolumeId>,
}

impl Restorer<'_> {
    pub async fn restore(&self, backup: &Backup) -> Result<Restored<'_>, Fault> {
        let cluster_uid = self.inventory.cluster_uid().unwrap_or_default();
        let mut recipe = self.layout.complete(backup).map_err(Fault::refusal)?;
        let cluster_name = self.cluster_name;
        let scene = self.look(&Blueprint { backup, recipe: &recipe, cluster_uid, cluster_name }).await?;
        if let Some(Pv { meta, spec, .. }) = scene.pv {
            let name = meta.name();
            self.layout.check(spec).map_err(|why| {
                Fault::refusal(format!(
                    "PV {name}, from an earlier restore, {why}; delete it and its claim before any pod uses them, \
                     with {}, and run this again",
                    self.wording.command(&Advice::Delete(Name::new(ObjectKind::Pv, name)))
                ))
            })?;
            // The claim must fit the PV that is there.
            recipe.spec.volume_mode.clone_from(&spec.volume_mode);
        }
        let blueprint = &Blueprint { backup, recipe: &recipe, cluster_uid, cluster_name };
        let existing = scene.volume.as_ref().map(|volume| volume.id.clone());
        let Some(gate) = self.gate else { return Ok(Restored { recipe, scene, volume: existing }) };

        let volume = match existing {
            Some(id) => id,
            None => self.create_volume(gate, blueprint).await?,
        };
        if scene.pv.is_none() {
            self.await_volume(blueprint, &volume).await?;
            self.create_pv(gate, blueprint, &volume).await.map_err(|fault| {
                Fault::refusal(format!("{volume} is restored and safe, but has no PV until this is run again: {fault}"))
            })?;
        }
        let undoes_a_saving = !blueprint.is_for_another_cluster() && scene.original.is_none();
        if blueprint.claim().name != drill::CLAIM_NAME {
            self.enter_in_state(gate, blueprint, &volume, undoes_a_saving).await;
        }
        Ok(Restored { recipe, scene, volume: Some(volume) })
    }

    /// Restores only the volume, for no cluster. Returns the volume and whether it already existed. A dry run returns a
    /// volume only if one already existed.
    pub async fn restore_bare(&self, backup: &Backup) -> Result<(Option<VolumeId>, bool), Fault> {
        let recipe = backup.usable().map_err(Fault::refusal)?;
        let blueprint = &Blueprint { backup, recipe, cluster_uid: NO_CLUSTER, cluster_name: None };
        let existing = self.made_earlier(blueprint).await?.map(|volume| volume.id);
        let existed = existing.is_some();
        let Some(gate) = self.gate else { return Ok((existing, existed)) };
        let volume = match existing {
            Some(id) => id,
            None => self.create_volume(gate, blueprint).await?,
        };
        self.await_volume(blueprint, &volume).await?;
        Ok((Some(volume), existed))
    }

    /// Notes the restore in the savings and the history. The data is already back, so a failure here is only logged.
    async fn enter_in_state(&self, gate: &Gate, blueprint: &Blueprint<'_>, volume: &VolumeId, undoes_a_saving: bool) {
        let now = gate.clock().now();
        let recipe = blueprint.recipe;
        let snapshot = &blueprint.backup.snapshot;
        let pv = recipe.pv.as_deref();
        let claim = recipe.claim.as_ref();
        let mut restore = Removal::new(snapshot.volume.clone(), pv, claim, recipe.disk.size_gib, &self.person);
        restore.snapshot = Some(snapshot.id.clone());
        restore.restored = Some(now);
        restore.restored_as = Some(volume.clone());
        let enter = |state: &mut State| {
            let amount = Amount::of(&recipe.disk, &self.prices);
            let has_new_savings = undoes_a_saving && state.savings.take_off(&month_of(now), volume, amount);
            let has_new_history = state.history.note_restore(restore.clone());
            has_new_savings || has_new_history
        };
        let writer = self.writer(gate, blueprint, Some(volume));
        if let Err(why) = writer.update_state(json!({"restored": volume}), enter).await {
            tracing::warn!("the savings and the history do not show this restore: {why}");
        }
    }

    async fn look(&self, blueprint: &Blueprint<'_>) -> Result<Scene<'_>, Fault> {
        let pvs = &self.inventory.cluster.pvs;
        let name = blueprint.pv_name();
        let volume = match pvs.get(name.as_str()) {
            None => self.made_earlier(blueprint).await?,
            Some(pv) => Some(self.viable(pv.volume.as_ref()).await?.ok_or_else(|| {
                Fault::refusal(format!(
                    "PV {name} is left from an earlier restore, and its volume is gone; \
                     delete it and any claim of it, with {}, and run this again",
                    self.wording.command(&Advice::Delete(Name::new(ObjectKind::Pv, &name)))
                ))
            })?),
        };
        let pv = volume.as_ref().and_then(|volume| pvs.values().find(|pv| pv.volume.as_ref() == Some(&volume.id)));
        if let Some(name) = pv.filter(|pv| pv.meta.deleted.is_some()).map(|pv| pv.meta.name()) {
            return Err(Fault::refusal(format!(
                "PV {name}, from an earlier restore, is being deleted; run this again once it has gone \
                 ({} says what it waits for)",
                self.wording.command(&Advice::Explain(Name::new(ObjectKind::Pv, name)))
            )));
        }
        let original = self.viable(Some(&blueprint.backup.snapshot.volume)).await?;
        Ok(Scene { inventory: self.inventory, original, volume, pv: pv.map(Rc::as_ref) })
    }

    async fn viable(&self, id: Option<&VolumeId>) -> Result<Option<Volume>, Fault> {
        let Some(id) = id else { return Ok(None) };
        Ok(self.observer.look_up(id).await?.filter(is_viable))
    }

    async fn made_earlier(&self, blueprint: &Blueprint<'_>) -> Result<Option<Volume>, Fault> {
        Ok(blueprint.made_earlier(self.observer.volumes(VolumeQuery::RestoredFrom(blueprint.snapshot())).await?.0))
    }

    /// Creates the volume. Every run tries the same idempotency tokens in the same order, so all runs arrive at the
    /// same volume.
    async fn create_volume(&self, gate: &Gate, blueprint: &Blueprint<'_>) -> Result<VolumeId, Fault> {
        let writer = self.writer(gate, blueprint, None);
        let mut generation = 1;
        loop {
            match self.retry(async || writer.create_volume(blueprint, generation).await).await {
                Ok(id) => return id.unwrap_or_default().parse().map_err(Fault::refusal),
                Err(fault) if fault.cause == Cause::Conflict && generation < GENERATIONS => generation += 1,
                Err(fault) => return Err(fault),
            }
            // EC2 also refuses a token whose volume still exists, if the snapshot's tags have changed since.
            if let Some(volume) = self.made_earlier(blueprint).await? {
                return Ok(volume.id);
            }
        }
    }

    /// Waits until the volume is ready. If the caller may not use the KMS key, EC2 accepts the volume and then drops it
    /// with no error.
    async fn await_volume(&self, blueprint: &Blueprint<'_>, id: &VolumeId) -> Result<(), Fault> {
        let clock = self.observer.pacer.clock;
        let began = clock.instant();
        let mut last_seen = clock.instant();
        loop {
            match self.observer.look_up(id).await?.map(|volume| volume.state) {
                Some(VolumeState::Available | VolumeState::InUse) => return Ok(()),
                Some(VolumeState::Creating) if clock.instant() > began + CREATING_LIMIT => {
                    let limit = roughly(CREATING_LIMIT);
                    return Err(Fault::refusal(format!(
                        "EC2 is still creating {id} after {limit}; run this again later"
                    )));
                }
                Some(VolumeState::Creating) => last_seen = clock.instant(),
                None if clock.instant() < last_seen + UNLISTED_LIMIT => {}
                _ => {
                    let key = blueprint.recipe.disk.kms_key.as_ref();
                    let check = key.map(|key| format!("check that {key} is enabled and that you may use it, and "));
                    let check = check.unwrap_or_default();
                    return Err(Fault::refusal(format!(
                        "EC2 began {id}, but did not finish it; {check}run this again"
                    )));
                }
            }
            clock.sleep(POLL).await;
        }
    }

    async fn create_pv(&self, gate: &Gate, blueprint: &Blueprint<'_>, volume: &VolumeId) -> Result<(), Fault> {
        let writer = self.writer(gate, blueprint, Some(volume));
        match self.retry(async || writer.create_pv(blueprint, volume).await).await {
            // The PV may exist already, because a reply was lost or someone else is restoring the same snapshot.
            Err(fault) if fault.cause == Cause::Conflict => {
                let names_it = |object: &Object| matches!(object, Object::Pv(pv) if pv.volume.as_ref() == Some(volume));
                let pvs = self.observer.objects(Kind::PersistentVolume, None).await?.value;
                if pvs.iter().any(names_it) { Ok(()) } else { Err(fault) }
            }
            result => result,
        }
    }

    /// Repeats a write after a fault that passes. Creating the volume and creating the PV are both safe to repeat.
    async fn retry<T>(&self, write: impl AsyncFn() -> Result<T, Halt>) -> Result<T, Fault> {
        self.observer.pacer.retry(async || write().await.map_err(Fault::from)).await
    }

    fn writer<'g>(
        &self,
        gate: &'g Gate,
        blueprint: &Blueprint,
        restored: Option<&VolumeId>,
    ) -> Writer<'g, OrderedWrite> {
        let snapshot = &blueprint.backup.snapshot;
        let message =
            format!("ordered by {}, from {}, taken {}", self.person, snapshot.id, to_the_second(snapshot.started));
        let volumes = [&snapshot.volume].into_iter().chain(restored).cloned().collect();
        let evidence = json!({"message": message, "pv": blueprint.recipe.pv, "claim": blueprint.claim()});
        Writer::new(gate, Warrant::order("restore", volumes, evidence), Default::default())
    }
}
