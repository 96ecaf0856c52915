//! The third part of a drill restores the volume, and sees a claim bind to it.

use super::{
    Drill, Stopped,
    log::StepLog,
    strand::{PATIENCE, Stranded},
};
use crate::{
    domain::{
        cost::Prices,
        drill::{StepName, Write, expectations},
        model::{Kind, Pv, Volume, VolumeQuery},
        recovery::{Backup, Layout, blueprint::Blueprint},
    },
    engine::restorer::Restorer,
};

/// What the restore has made.
struct Restoration {
    volume: Volume,
    pv: Pv,
    /// The call that made the volume.
    call: Write,
}

impl Drill<'_> {
    pub(super) async fn recover(&self, log: &StepLog<'_>, original: &Stranded, backup: &Backup) -> Option<()> {
        let Restoration { volume, pv, call } = log.step(StepName::Restore, self.restore(original, backup)).await?;
        log.note_made("pv", &pv.meta.key);
        log.note_made("volume", &volume.id);
        let repeat = async { Ok(expectations::same_volume(self.write(&call).await?, &volume.id)?) };
        log.check(StepName::SameClientToken, repeat).await;
        let filter = async {
            let ids = [original.volume.id.clone(), volume.id.clone()];
            let answer = self.observer.volumes(VolumeQuery::Among(&ids)).await.map(|(found, _)| found);
            Ok(expectations::filter_with_unknown_id(answer, &volume.id)?)
        };
        log.check(StepName::FilterUnknownId, filter).await;
        let detach = async {
            let answer = self.write(&Write::detach(&volume, &original.site)).await.map(drop);
            Ok(expectations::refusal(answer, &["IncorrectState", "InvalidAttachment.NotFound"])?)
        };
        log.check(StepName::DetachRefused, detach).await;
        let bind = async {
            let claim = self.create_claim_and_await_binding(&Write::create_claim_for(self.plan(), &pv)).await?;
            Ok(format!("claim {} is bound to PV {}", claim.meta.key, pv.meta.key))
        };
        log.check(StepName::ClaimBinds, bind).await.then_some(())
    }

    async fn restore(&self, original: &Stranded, backup: &Backup) -> Result<(Restoration, String), Stopped> {
        // A person's restore goes on during a pause, but a drill does not.
        self.check_may_go_on().await?;
        let kinds = [Kind::Namespace, Kind::PersistentVolume, Kind::PersistentVolumeClaim];
        let inventory = &self.observer.list_kinds(&kinds).await?;
        let restorer = Restorer {
            observer: self.observer,
            gate: Some(self.gate),
            inventory,
            person: self.person.to_owned(),
            // The name matters only in a restore from another cluster.
            cluster_name: None,
            layout: &Layout::default(),
            prices: Prices::default(),
            wording: self.wording,
        };
        let restored = restorer.restore(backup).await?;
        let id = restored.volume.as_ref().expect("a restorer with a gate makes the volume");
        let cluster_uid = inventory.cluster_uid().unwrap_or_default();
        let blueprint = Blueprint { backup, recipe: &restored.recipe, cluster_uid, cluster_name: None };
        let look = async || Ok(self.observer.look_up(id).await?.zip(self.read_pv(&blueprint.pv_name()).await?));
        let (volume, pv) = self.wait_for(PATIENCE, "no read showed the restored volume and its PV", look).await?;
        let observed = expectations::restored((&original.volume, &original.pv), (&volume, &pv))?;
        Ok((Restoration { volume, pv, call: Write::repeat_restore(&blueprint) }, observed))
    }
}
