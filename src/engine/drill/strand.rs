//! The first part of a drill stages the incident: a volume that stays attached after its claim has gone.

use std::time::Duration;

use super::{Drill, INTERRUPTED, POLL, Stopped, log::StepLog};
use crate::domain::{
    drill::{Site, StepName, Write, expectations},
    model::{AttachmentState, Cause, Claim, Fault, MINUTE, Meta, Pv, Volume},
};

/// How long the provisioner, EC2 or a controller gets for one change.
pub(super) const PATIENCE: Duration = MINUTE.saturating_mul(3);

const PROVISIONING_TAKES: Duration = MINUTE;

/// The drill's disk, as the provisioner made it.
pub(super) struct Stranded {
    pub volume: Volume,
    pub pv: Pv,
    pub site: Site,
}

impl Drill<'_> {
    pub(super) async fn strand(&self, log: &StepLog<'_>) -> Option<Stranded> {
        log.note_made("claim", &self.plan().claim);
        let (claim, disk) = log.step(StepName::Provision, self.provision()).await?;
        log.note_made("pv", &disk.pv.meta.key);
        log.note_made("volume", &disk.volume.id);
        let attach = async { self.attach(&disk).await.map_err(|why| with_key_advice(why, &disk.volume)) };
        let delay = log.step(StepName::Attach, attach).await?;
        log.check(StepName::ReadDelay, async { Ok(expectations::read_delay(delay)?) }).await;
        let try_to_delete = async {
            let answer = self.write(&Write::delete_volume(&disk.volume)).await.map(drop);
            Ok(expectations::refusal(answer, &["VolumeInUse"])?)
        };
        log.check(StepName::DeleteRefused, try_to_delete).await;
        log.check(StepName::ProvisionerFails, self.release(&claim, &disk.pv)).await.then_some(disk)
    }

    async fn provision(&self) -> Result<((Claim, Stranded), String), Stopped> {
        let claim = self.create_claim_and_await_binding(&Write::create_claim(self.plan())).await?;
        let name = claim.volume_name.as_deref().unwrap_or_default();
        let pv = self.read_pv(name).await?.ok_or_else(|| format!("the claim is bound to PV {name}, which is gone"))?;
        let id = pv.volume.as_ref().ok_or_else(|| format!("PV {name} names no EBS volume"))?;
        let look = async || Ok(self.observer.look_up(id).await?.filter(Volume::is_free));
        let volume = self.wait_for(PATIENCE, &format!("EC2 did not show {id} as available"), look).await?;
        let observed = expectations::new_volume(&pv, &volume, self.preparation.older_volumes.contains(id))?;
        let site = self.plan().site_for(&volume)?.clone();
        Ok(((claim, Stranded { volume, pv, site }), observed))
    }

    pub(super) async fn create_claim_and_await_binding(&self, write: &Write) -> Result<Claim, Stopped> {
        tolerate_repeat(self.write(write).await)?;
        let look = async || {
            Ok::<_, Stopped>(
                self.read_claim().await?.filter(|claim| claim.request.is_none() && claim.volume_name.is_some()),
            )
        };
        let result = self.wait_for(PATIENCE, "the claim was not bound", &look).await;
        if self.stop.is_cancelled() {
            // The provisioner may be making the volume just now. Only once it has a PV can it be found and removed.
            let (clock, mut waited) = (self.observer.pacer.clock, Duration::ZERO);
            while waited < PROVISIONING_TAKES && look().await.is_ok_and(|bound| bound.is_none()) {
                clock.sleep(POLL).await;
                waited += POLL;
            }
        }
        match (result, self.read_claim().await) {
            (Err(why), Ok(Some(claim))) => Err(self.with_last_event(why, &claim.meta).await),
            (result, _) => result,
        }
    }

    async fn with_last_event(&self, Stopped(why): Stopped, about: &Meta) -> Stopped {
        let events = self.read_events(&about.uid).await.unwrap_or_default();
        match events.iter().max_by_key(|event| (event.is_warning, event.last_seen)) {
            Some(event) if why != INTERRUPTED => {
                Stopped(format!("{why}; the Event {} says: {}", event.reason, event.message))
            }
            _ => Stopped(why),
        }
    }

    /// Returns how long the attachment took to show in a read.
    async fn attach(&self, Stranded { volume, site, .. }: &Stranded) -> Result<(Duration, String), Stopped> {
        let clock = self.observer.pacer.clock;
        tolerate_repeat(self.write(&Write::attach(volume, site)).await)?;
        let accepted = clock.instant();
        let state = async || -> Result<Option<AttachmentState>, Stopped> {
            let found = self.observer.look_up(&volume.id).await?;
            Ok(found.and_then(|volume| Some(volume.attachment_to(&site.instance)?.state)))
        };
        self.wait_for(PATIENCE, "no read showed the attachment", state).await?;
        let delay = clock.instant().0 - accepted.0;
        let is_attached = async || Ok(state().await?.filter(|state| *state == AttachmentState::Attached));
        self.wait_for(PATIENCE, "EC2 did not finish the attachment", is_attached).await?;
        Ok((delay, format!("{} is attached to {} as {}", volume.id, site.node, site.device)))
    }

    async fn release(&self, claim: &Claim, pv: &Pv) -> Result<String, Stopped> {
        self.write(&Write::delete_claim(claim)).await?;
        let look = async || {
            let events = self.read_events(&pv.meta.uid).await?;
            Ok(expectations::failure_of_provisioner(self.read_pv(pv.meta.name()).await?.as_ref(), &events))
        };
        match self.wait_for(PATIENCE, "no Event showed that EC2 refused the provisioner's delete", look).await {
            Ok(observation) => Ok(observation?),
            Err(why) => Err(self.with_last_event(why, &pv.meta).await),
        }
    }
}

/// A conflict may only mean that an earlier attempt took effect and its reply was lost. The read that follows tells.
fn tolerate_repeat(answer: Result<Option<String>, Fault>) -> Result<(), Fault> {
    match answer {
        Err(fault) if fault.cause != Cause::Conflict => Err(fault),
        _ => Ok(()),
    }
}

/// EC2 drops an attachment without a word if the caller may not use the volume's key.
fn with_key_advice(Stopped(why): Stopped, volume: &Volume) -> Stopped {
    match &volume.shape.kms_key {
        Some(key) if why != INTERRUPTED => {
            Stopped(format!("{why}; check that you have kms:CreateGrant on its key {key}"))
        }
        _ => Stopped(why),
    }
}
