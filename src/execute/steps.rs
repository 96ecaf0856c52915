//! The writes that make up each step.

use std::time::Duration;

use serde_json::json;

use super::{Halt, Job, Warrant};
use crate::{
    model::{Class, InstanceId, Kind, MINUTE, Meta, Moment, ObjectRef, REMOVABLE_FINALIZERS, Symbol, VolumeId, tags},
    plan::{Place, SNAPSHOT_SETTLES, Step, Subject},
    ports::{Cause, CloudChange, ClusterChange},
    stored::{
        mark::{Mark, Stage},
        snapshot::{NEEDED_AT, NewTags, PINNED},
    },
};

/// How long a snapshot that EC2 acknowledged may stay out of its listings before it is taken again.
const ACKNOWLEDGED_SNAPSHOT_SETTLES: Duration = MINUTE.saturating_mul(10);

impl Job {
    pub(super) async fn take(&mut self, step: &Step) -> Result<(), Halt> {
        let warrant = &self.order.warrant.clone();
        let now = self.gate.clock().now();
        match step.clone() {
            Step::Mark { class, binding, attached, hosts } => {
                self.store(warrant, Mark::new(class, binding, now, attached, hosts)).await?;
                (self.memory.snapshot_expected_until, self.memory.unsent) = (None, false);
                self.tell("OrphanMarked", false, self.order.notice.clone());
            }
            Step::Unmark(places) => {
                for place in places {
                    self.write_mark(warrant, place, None).await?;
                }
                self.memory.mark = self.order.mark.clone();
                self.tell("OrphanUnmarked", false, self.order.notice.clone());
            }
            Step::Snapshot { volume, description, tags } => self.snapshot(warrant, volume, description, tags).await?,
            Step::Detach { volume, instance } => self.detach(warrant, volume, instance).await?,
            Step::NoteDetach { instance } => self.record(Stage::Detaching, Some(instance)).await,
            Step::Force { volume, instance, nodes } => self.force(warrant, volume, instance, &nodes).await?,
            Step::Delete(volume) => self.delete(warrant, volume).await?,
            Step::ClearRecords { attachments, pvs } => self.clear_records(warrant, &attachments, &pvs).await?,
            Step::GiveUp(_) if self.order.mark.is_none() => {}
            Step::GiveUp(_) => {
                self.start(warrant).await?;
                self.record(Stage::Failed, None).await;
            }
            Step::ExtendSnapshot(id) => self.tag(warrant, vec![id.to_string()], NEEDED_AT, PINNED).await?,
            Step::UnpinSnapshot(id) => self.tag(warrant, vec![id.to_string()], NEEDED_AT, now).await?,
            Step::ExpireSnapshot(snapshot) => {
                self.cloud(warrant, CloudChange::DeleteSnapshot { snapshot }).await?;
                self.tell("SnapshotExpired", false, "deleted, because its retention has passed".into());
            }
            Step::DeletePod { pod, node } => {
                self.cluster(warrant, ClusterChange::Delete { object: pod.clone() }).await?;
                let message = format!("deleted, because {}", self.order.notice);
                // A Terminating namespace takes no new Event, so the Node gets one too.
                for object in [&pod, &node] {
                    self.post(object, "StuckPodDeleted", true, &message);
                }
                self.tell("StuckPodDeleted", true, message);
            }
            Step::RememberRetained(_) => self.tag(warrant, names(&warrant.volumes), tags::RETAINED, true).await?,
            Step::ForgetRetained(_) => {
                let (resources, key) = (names(&warrant.volumes), tags::RETAINED.into());
                self.cloud(warrant, CloudChange::DeleteTags { resources, key }).await?;
            }
            Step::UpdateState(change) => {
                let edit = |state: &mut _| {
                    change.apply(state);
                    true
                };
                self.gate.update_state(warrant, json!(change), edit).await?;
            }
        }
        Ok(())
    }

    async fn tag(
        &mut self,
        warrant: &Warrant,
        resources: Vec<String>,
        key: &str,
        value: impl ToString,
    ) -> Result<(), Halt> {
        let change = CloudChange::CreateTags { resources, key: key.into(), value: value.to_string() };
        self.cloud(warrant, change).await.map(drop)
    }

    fn mark(&self) -> &Mark {
        self.order.mark.as_ref().expect("a volume is marked before it is worked on")
    }

    /// Charges the budget the first time, and stores in the mark what is about to be done.
    async fn announce(&mut self, warrant: &Warrant, stage: Stage, on: Option<InstanceId>) -> Result<(), Halt> {
        let clock = self.gate.clock();
        if let Subject::Volume(volume) = &self.order.subject
            && self.mark().last.is_none()
            && self.mark().class != Class::StaleAttachment
        {
            let per_hour = self.order.deletes_per_hour;
            let charge = self
                .gate
                .update_state(warrant, json!({"charged": volume}), |state| state.charge(volume, per_hour, clock.now()));
            if !charge.await? {
                return Err(Halt::Postponed("the hourly budget is spent"));
            }
        }
        // Even if the reply to this is lost, the call that it announces has not been made.
        self.memory.unsent = true;
        self.store(warrant, self.mark().reaching(stage, clock.now(), on)).await
    }

    async fn start(&mut self, warrant: &Warrant) -> Result<(), Halt> {
        if self.mark().last.is_none() { self.announce(warrant, Stage::Started, None).await } else { Ok(()) }
    }

    async fn snapshot(
        &mut self,
        warrant: &Warrant,
        volume: VolumeId,
        description: String,
        tags: NewTags,
    ) -> Result<(), Halt> {
        self.announce(warrant, Stage::SnapshotAsked, None).await?;
        let mut warrant = warrant.clone();
        if !tags.dropped.is_empty() {
            warrant.evidence["droppedTags"] = json!(tags.dropped);
        }
        let result = self.cloud(&warrant, CloudChange::CreateSnapshot { volume, description, tags: tags.tags }).await;
        if may_have_happened(&result) {
            let settles = if result.is_ok() { ACKNOWLEDGED_SNAPSHOT_SETTLES } else { SNAPSHOT_SETTLES };
            self.memory.snapshot_expected_until = Some(self.gate.clock().now().plus(settles));
            self.memory.unsent = false;
        }
        self.tell("SnapshotStarted", false, format!("taking the snapshot {}", result?.unwrap_or_default()));
        Ok(())
    }

    async fn detach(&mut self, warrant: &Warrant, volume: VolumeId, instance: InstanceId) -> Result<(), Halt> {
        let is_announced = self
            .mark()
            .last
            .as_ref()
            .is_some_and(|last| last.stage == Stage::DetachAsked && last.on.as_ref() == Some(&instance));
        if !is_announced {
            self.announce(warrant, Stage::DetachAsked, Some(instance.clone())).await?;
        }
        let result =
            self.cloud(warrant, CloudChange::DetachVolume { volume, instance: instance.clone(), force: false }).await;
        // EC2 may refuse a detach because one is under way already, which the next read will show.
        if may_have_happened(&result) || matches!(&result, Err(Halt::Call(fault)) if fault.cause == Cause::Conflict) {
            self.memory.unsent = false;
        }
        result?;
        self.record(Stage::Detaching, Some(instance.clone())).await;
        self.tell("Detaching", false, format!("detaching from {instance}"));
        Ok(())
    }

    async fn force(
        &mut self,
        warrant: &Warrant,
        volume: VolumeId,
        instance: InstanceId,
        nodes: &[ObjectRef],
    ) -> Result<(), Halt> {
        self.cloud(warrant, CloudChange::DetachVolume { volume, instance: instance.clone(), force: true }).await?;
        self.record(Stage::Forced, Some(instance.clone())).await;
        let message = format!("forced off {instance}; its device name may be unusable there until a reboot");
        for node in nodes {
            self.post(node, "ForceDetached", true, &message);
        }
        self.tell("ForceDetached", true, message);
        Ok(())
    }

    async fn delete(&mut self, warrant: &Warrant, volume: VolumeId) -> Result<(), Halt> {
        self.start(warrant).await?;
        // The Recycle Bin brings a volume back with its tags, and the mark must not be among them.
        if let Some(place @ Place::Tag(_)) = self.order.place.clone() {
            (self.memory.mark, self.memory.is_lifted) = (self.order.mark.clone(), true);
            if self.order.carries_mark {
                self.write_mark(warrant, place, None).await?;
            }
        }
        let result = self.cloud(warrant, CloudChange::DeleteVolume { volume }).await;
        self.memory.delete_sent |= may_have_happened(&result);
        // A refusal may last for longer than this process does.
        let is_refused =
            matches!(&result, Err(Halt::Call(fault)) if !fault.is_passing() && fault.cause != Cause::NotFound);
        if is_refused && self.memory.is_lifted && !self.memory.delete_sent {
            drop(self.store(&warrant.afterwards(), self.mark().clone()).await);
        }
        result?;
        self.memory.delete_accepted = true;
        self.tell("VolumeDeleted", false, "deleted".into());
        Ok(())
    }

    /// The attacher needs the PV to finish a detach, so no PV goes while an attachment is left.
    async fn clear_records(&mut self, warrant: &Warrant, attachments: &[Meta], pvs: &[Meta]) -> Result<(), Halt> {
        let mut any_left = false;
        for attachment in attachments {
            any_left |= !self.clear(warrant, attachment.reference(Kind::VolumeAttachment)).await?.is_empty();
        }
        for pv in pvs.iter().filter(|_| !any_left) {
            let pv = pv.reference(Kind::PersistentVolume);
            // It may stay for a while, and its volume may come back from the Recycle Bin.
            if !self.clear(warrant, pv.clone()).await?.is_empty() && self.order.carries_mark {
                match self.write_mark(warrant, Place::Pv(pv), None).await {
                    Err(Halt::Call(fault)) if fault.cause == Cause::NotFound => {}
                    result => result?,
                }
            }
        }
        self.tell("RecordsCleared", false, "clearing its records in Kubernetes".into());
        Ok(())
    }

    /// Returns the finalizers that are left.
    async fn clear(&mut self, warrant: &Warrant, object: ObjectRef) -> Result<Vec<Symbol>, Halt> {
        let from = self.cluster(warrant, ClusterChange::Delete { object: object.clone() }).await?;
        let to: Vec<Symbol> =
            from.iter().filter(|finalizer| !REMOVABLE_FINALIZERS.contains(&finalizer.as_str())).cloned().collect();
        if to == from {
            Ok(from)
        } else {
            self.cluster(warrant, ClusterChange::ReplaceFinalizers { object, from, to }).await
        }
    }
}

fn may_have_happened<T>(result: &Result<T, Halt>) -> bool {
    match result {
        Ok(_) => true,
        Err(halt) => matches!(halt, Halt::Call(fault) if fault.cause == Cause::Unavailable),
    }
}

fn names(volumes: &[VolumeId]) -> Vec<String> {
    volumes.iter().map(VolumeId::to_string).collect()
}
