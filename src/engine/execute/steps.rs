//! The writes that make up each step.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Gate, Writer};
use crate::{
    domain::{
        model::{
            Cause, CloudChange, ClusterChange, InstanceId, Kind, Meta, NewDeleter, ObjectRef, REMOVABLE_FINALIZERS,
            Symbol, Timestamp, VolumeId, tags,
        },
        plan::{
            Bookkeeping, Call, Destructive, Fact, MOST_TAKEOVERS, MarkLocation, Protective, Subject, TakeoverResult,
        },
        stored::{
            history::{Removal, RemovalEvent},
            mark::{Mark, Stage},
            snapshot::{NEEDED_AT, PINNED},
            stale_record,
            state::State,
        },
    },
    engine::{
        ports::KubeEvent,
        sweep::{Halt, Job, StepResult, Target, Work, WriteKind},
    },
};

/// Makes one attempt at a job's step.
pub async fn run(gate: &Gate, job: Job, revoked: CancellationToken) -> StepResult {
    let Job { id, work, mut target } = job;
    let mut facts = Vec::new();
    let (result, applied) = match work {
        Work::Destructive(step, warrant) => {
            let writer = Writer::new(gate, warrant, revoked);
            let result = Steps { writer: &writer, target: &mut target, facts: &mut facts }.destroy(step).await;
            (result, writer.applied.take())
        }
        Work::Bookkeeping(step, warrant) => {
            let writer = Writer::new(gate, warrant, revoked);
            let result = Steps { writer: &writer, target: &mut target, facts: &mut facts }.do_bookkeeping(step).await;
            (result, writer.applied.take())
        }
        Work::Protective(step, warrant) => {
            let writer = Writer::new(gate, warrant, revoked);
            let result = Steps { writer: &writer, target: &mut target, facts: &mut facts }.protect(step).await;
            (result, writer.applied.take())
        }
    };
    StepResult { id, target, facts, applied, result }
}

/// Carries out steps of the kind `K` on one target, and collects the facts that they report.
pub(super) struct Steps<'a, K> {
    pub(super) writer: &'a Writer<'a, K>,
    pub(super) target: &'a mut Target,
    facts: &'a mut Vec<(Fact, Timestamp)>,
}

impl Steps<'_, Protective> {
    async fn protect(mut self, step: Protective) -> Result<(), Halt> {
        match step {
            Protective::Unmark(places) => {
                for location in places {
                    self.writer.set_mark(location, None).await?;
                }
                self.report(Fact::MarkChanged(self.target.mark.clone()));
                self.log_and_post("OrphanUnmarked", false, &self.target.notice);
                Ok(())
            }
            Protective::HandBack(changes) => self.hand_back(changes, "it is no longer released for deletion").await,
            Protective::TakeOverKept(changes) => {
                self.take_over(changes, "stops the provisioner from deleting a volume that is to be kept").await
            }
            Protective::UnmarkRecord(record) => self.writer.mark_record(record, None).await,
            Protective::PinSnapshot(id) => self.writer.tag(vec![id.to_string()], NEEDED_AT, PINNED).await,
            Protective::RememberRetained(_) => self.writer.tag(self.batch(), tags::RETAINED, true).await,
            Protective::UpdateState(change) => self.edit_state(json!(change), |state| change.apply(state)).await,
            Protective::ProbeWatch { pv, nonce } => self.writer.probe(pv, nonce).await,
        }
    }
}

impl Steps<'_, Bookkeeping> {
    async fn do_bookkeeping(mut self, step: Bookkeeping) -> Result<(), Halt> {
        match step {
            Bookkeeping::Mark { class, binding, attached, hosts } => {
                self.store(Mark::new(class, binding, self.now(), attached, hosts)).await?;
                self.report(Fact::Marked);
                tracing::info!("{}: marked as {class}", self.target.subject);
                self.post_on_pv("OrphanMarked", false, &self.target.notice);
            }
            Bookkeeping::WarnOwner { claim, binding, expires } => self.warn_owner(claim, binding, expires).await?,
            Bookkeeping::RemindOwner { claim, expires } => self.remind_owner(claim, expires).await?,
            Bookkeeping::ReportBadExpiry { claim, why } => self.report_bad_expiry(claim, &why).await?,
            Bookkeeping::MarkRecord(record) => {
                self.writer.mark_record(record.clone(), Some(stale_record::text(&record.uid, self.now()))).await?;
                let message = format!("marked as stale, because {}", self.target.notice);
                self.post(&record, "RecordMarked", false, &message);
                self.log_and_post("RecordMarked", false, &message);
            }
            Bookkeeping::TakeOver(changes) => {
                let is_for_claim = self.target.mark.as_ref().is_some_and(|mark| mark.class.takes_claim());
                let effect = if is_for_claim {
                    "leaves the deletion of the volume to the janitor"
                } else {
                    "ends the provisioner's retries"
                };
                self.take_over(changes, effect).await?
            }
            Bookkeeping::NoteDetach { instance } => self.record(Stage::Detaching, Some(instance)).await,
            Bookkeeping::GiveUp(_) if self.target.mark.is_none() => {}
            Bookkeeping::GiveUp(why) => {
                self.start().await?;
                self.record(Stage::Failed, None).await;
                self.note_in_history(RemovalEvent::Failed(why)).await;
            }
        }
        Ok(())
    }
}

impl Steps<'_, Destructive> {
    async fn destroy(mut self, step: Destructive) -> Result<(), Halt> {
        match step {
            Destructive::Snapshot { volume, description, tags, is_last } => {
                let id = self.snapshot(CloudChange::CreateSnapshot { volume, description, tags: tags.tags }).await?;
                let message = if is_last {
                    format!("it is free; taking the snapshot {id}, which holds its last write")
                } else {
                    format!("taking the snapshot {id} before the detach")
                };
                self.log_and_post("SnapshotStarted", false, &message);
            }
            Destructive::Detach { volume, instance } => self.detach(volume, instance).await?,
            Destructive::Force { volume, instance, nodes } => {
                self.writer
                    .cloud(CloudChange::DetachVolume { volume, instance: instance.clone(), force: true })
                    .await?;
                self.record(Stage::Forced, Some(instance.clone())).await;
                self.note_in_history(RemovalEvent::Forced).await;
                let message = format!("forced off {instance}; its device name may be unusable there until a reboot");
                for node in &nodes {
                    self.post(node, "ForceDetached", true, &message);
                }
                self.log_and_post("ForceDetached", true, &message);
            }
            Destructive::DeleteClaim { pods, claim } => self.delete_claim(pods, claim).await?,
            Destructive::Delete(volume) => self.delete(volume).await?,
            Destructive::LeaveToKubernetes(changes) => {
                self.hand_back(changes, "Kubernetes is to delete the volume").await?
            }
            Destructive::ClearRecords { attachments, pvs } => self.clear_records(&attachments, &pvs).await?,
            Destructive::UnpinSnapshot(id) => self.writer.tag(vec![id.to_string()], NEEDED_AT, self.now()).await?,
            Destructive::ExpireSnapshot(snapshot) => {
                self.writer.cloud(CloudChange::DeleteSnapshot { snapshot }).await?;
                self.log_and_post("SnapshotExpired", false, "deleted, because its retention has passed");
            }
            Destructive::DeletePod { pod, node } => {
                self.writer.cluster(ClusterChange::Delete { object: pod.clone() }).await?;
                let message = format!("deleted, because {}", self.target.notice);
                // A Terminating namespace takes no new Event, so the Node gets one too.
                self.post(&pod, "StuckPodDeleted", true, &message);
                self.post(&node, "StuckPodDeleted", true, &message);
                self.log_and_post("StuckPodDeleted", true, &message);
            }
            Destructive::DeleteRecord { record, node } => {
                self.clear(record.clone()).await?;
                let message = format!("deleted, because {}", self.target.notice);
                if let Some(node) = &node {
                    self.post(node, "StaleRecordDeleted", false, &message);
                }
                self.post(&record, "StaleRecordDeleted", false, &message);
                self.log_and_post("StaleRecordDeleted", false, &message);
            }
            Destructive::ForgetRetained(_) => {
                self.writer
                    .cloud(CloudChange::DeleteTags { resources: self.batch(), key: tags::RETAINED.into() })
                    .await?;
            }
            Destructive::ForgetRetainedInState(ids) => {
                self.edit_state(json!({"unretained": ids}), |state| state.retained.retain(|id| !ids.contains(id)))
                    .await?;
            }
        }
        Ok(())
    }

    /// Returns the snapshot's id.
    async fn snapshot(&mut self, create: CloudChange) -> Result<String, Halt> {
        let is_announced = self.target.memory.removal.is_unsent() && self.mark().stage() == Some(Stage::SnapshotAsked);
        // With only one permit for each read, a repeated announcement would use that permit every time, and the
        // snapshot would never be taken.
        if !(is_announced && self.target.has_one_permit) {
            // The instance stays in the mark. It shows, without a call to EC2, that the janitor has detached the
            // volume.
            let detached_from = self.mark().last.as_ref().and_then(|last| last.on.clone());
            self.announce(Stage::SnapshotAsked, detached_from, Some(Fact::Snapshot(Call::Announced))).await?;
        }
        let result = self.writer.cloud(create).await.map(Option::unwrap_or_default);
        match &result {
            Ok(id) => self.report(Fact::Snapshot(Call::Accepted(id.parse().ok()))),
            Err(halt) if is_unanswered(halt) => self.report(Fact::Snapshot(Call::Unanswered)),
            Err(_) => {}
        }
        result
    }

    async fn detach(&mut self, volume: VolumeId, instance: InstanceId) -> Result<(), Halt> {
        let last = self.mark().last.as_ref();
        if !last.is_some_and(|last| last.stage == Stage::DetachAsked && last.on.as_ref() == Some(&instance)) {
            self.announce(Stage::DetachAsked, Some(instance.clone()), Some(Fact::Detach(Call::Announced))).await?;
        }
        let detach = CloudChange::DetachVolume { volume, instance: instance.clone(), force: false };
        if let Err(halt) = self.writer.cloud(detach).await {
            // EC2 may refuse a detach because one is under way already, which the next read will show.
            if is_unanswered(&halt) || matches!(&halt, Halt::Call(fault) if fault.cause == Cause::Conflict) {
                self.report(Fact::Detach(Call::Unanswered));
            }
            return Err(halt);
        }
        self.report(Fact::Detach(Call::Accepted(())));
        self.record(Stage::Detaching, Some(instance.clone())).await;
        self.log_and_post("Detaching", false, &format!("detaching from {instance}"));
        Ok(())
    }

    async fn delete(&mut self, volume: VolumeId) -> Result<(), Halt> {
        let is_stored = self.target.carries_mark || self.mark().last.is_none();
        self.start().await?;
        // The Recycle Bin brings a volume back with its tags, so a mark that is a tag is removed before the delete.
        let tag = self.target.mark_location.clone().filter(|location| matches!(location, MarkLocation::Tag(_)));
        if let Some(location) = tag.clone() {
            self.report(Fact::MarkUntagged(self.mark().clone()));
            if is_stored {
                self.writer.set_mark(location, None).await?;
            }
        }
        let Err(halt) = self.writer.cloud(CloudChange::DeleteVolume { volume }).await else {
            self.report(Fact::Delete(Call::Accepted(())));
            self.log_and_post("VolumeDeleted", false, "deleted");
            return Ok(());
        };
        let is_refused = matches!(&halt, Halt::Call(fault) if !fault.is_transient() && fault.cause != Cause::NotFound);
        if is_unanswered(&halt) {
            self.report(Fact::Delete(Call::Unanswered));
        } else if is_refused && tag.is_some() && !self.target.memory.removal.is_delete_sent() {
            // The refusal may last longer than this process does, so the mark is written back for a successor.
            self.store_afterwards(self.mark().clone()).await;
        }
        Err(halt)
    }

    /// Deletes a volume's VolumeAttachments and then its PVs. The attacher needs the PV to finish a detach, so no PV is
    /// deleted while a VolumeAttachment is left.
    async fn clear_records(&self, attachments: &[Meta], pvs: &[Meta]) -> Result<(), Halt> {
        let mut any_left = false;
        for attachment in attachments {
            any_left |= !self.clear(attachment.reference(Kind::VolumeAttachment)).await?.is_empty();
        }
        let pvs_to_clear = if any_left { &[] } else { pvs };
        for pv in pvs_to_clear.iter().map(|pv| pv.reference(Kind::PersistentVolume)) {
            // A finalizer may keep the PV for a while, and its volume may come back from the Recycle Bin. So the mark
            // is removed.
            if !self.clear(pv.clone()).await?.is_empty() && self.target.carries_mark {
                match self.writer.set_mark(MarkLocation::Pv(pv), None).await {
                    Err(Halt::Call(fault)) if fault.cause == Cause::NotFound => {}
                    result => result?,
                }
            }
        }
        self.log_and_post("RecordsCleared", false, "clearing its records in Kubernetes");
        Ok(())
    }

    /// Deletes an object, and removes the finalizers that the janitor may remove. Returns the finalizers that are left.
    async fn clear(&self, object: ObjectRef) -> Result<Vec<Symbol>, Halt> {
        let from = self.writer.cluster(ClusterChange::Delete { object: object.clone() }).await?;
        let to = Vec::from_iter(from.iter().filter(|it| !REMOVABLE_FINALIZERS.contains(&it.as_str())).cloned());
        if to == from {
            Ok(from)
        } else {
            self.writer.cluster(ClusterChange::ReplaceFinalizers { object, from, to }).await
        }
    }
}

impl<K: WriteKind> Steps<'_, K> {
    pub(super) fn now(&self) -> Timestamp {
        self.writer.gate.clock().now()
    }

    pub(super) fn report(&mut self, fact: Fact) {
        let now = self.now();
        self.facts.push((fact, now));
    }

    /// The ids of all volumes that share this job.
    fn batch(&self) -> Vec<String> {
        self.writer.warrant.purpose.volumes.iter().map(VolumeId::to_string).collect()
    }

    pub(super) fn mark(&self) -> &Mark {
        self.target.mark.as_ref().expect("a volume is marked before it is worked on")
    }

    async fn edit_state(&self, what: Value, edit: impl Fn(&mut State)) -> Result<(), Halt> {
        let always = |state: &mut State| {
            edit(state);
            true
        };
        self.writer.update_state(what, always).await.map(drop)
    }

    /// Takes over the volume's PVs. A refusal does not fail the volume, because its removal can go on without a
    /// takeover.
    async fn take_over(&mut self, changes: Vec<NewDeleter>, effect: &str) -> Result<(), Halt> {
        let tries = self.target.memory.takeovers.tries;
        for change in changes {
            match self.writer.set_deleter(change).await {
                Err(Halt::Call(fault)) if !fault.is_outage() => {
                    let has_changed = matches!(fault.cause, Cause::Conflict | Cause::NotFound);
                    let result = if has_changed { TakeoverResult::Outdated } else { TakeoverResult::Refused };
                    self.report(Fact::Takeover(result));
                    if tries < MOST_TAKEOVERS && (!has_changed || tries + 1 == MOST_TAKEOVERS) {
                        self.log_and_post(
                            "TakeOverFailed",
                            true,
                            &format!("its PV cannot be taken over, so the provisioner's retries go on: {fault}"),
                        );
                    }
                    return Err(Halt::Postponed("its PV was not taken over"));
                }
                result => result?,
            }
        }
        self.report(Fact::Takeover(TakeoverResult::Done));
        self.log_and_post("TakenOver", false, &format!("its PV is taken over, which {effect}"));
        Ok(())
    }

    async fn hand_back(&self, changes: Vec<NewDeleter>, why: &str) -> Result<(), Halt> {
        for change in changes {
            self.writer.set_deleter(change).await?;
        }
        self.log_and_post("HandedBack", false, &format!("its PV is handed back to its provisioner, since {why}"));
        Ok(())
    }

    /// Charges the budget, and enters the volume in the savings and the history.
    async fn enter(&self, volume: &VolumeId) -> Result<(), Halt> {
        let enter = |state: &mut State| {
            state.savings.pending.extend(self.target.saving.map(|saving| (volume.clone(), saving)));
            if let Some(removal) = &self.target.removal {
                state.history.begin(Removal::clone(removal));
            }
        };
        if self.mark().class.is_budgeted() {
            let charge = |state: &mut State| {
                enter(state);
                state.charge(volume, self.target.deletes_per_hour, self.now())
            };
            if !self.writer.update_state(json!({"charged": volume}), charge).await? {
                return Err(Halt::Postponed("the hourly budget is spent"));
            }
        } else if self.target.saving.is_some() {
            // A person's order does not depend on the right to keep the totals.
            match self.edit_state(json!({"entered": volume}), enter).await {
                Err(Halt::Call(fault)) if !fault.is_outage() => {
                    tracing::warn!("{volume} is left out of the savings and the history: {fault}")
                }
                result => result?,
            }
        }
        Ok(())
    }

    /// Adds to the history an event that no later read would show. The step has already happened, so a failure
    /// here is only logged.
    async fn note_in_history(&self, event: RemovalEvent) {
        let Some(removal) = &self.target.removal else { return };
        let note = |state: &mut State| {
            state.history.note(&removal.volume, &event);
            true
        };
        let what = json!({"noted": removal.volume, "development": event});
        if let Err(halt) = self.writer.afterwards().update_state(what, note).await {
            tracing::info!("{}: the history does not show this step: {halt}", removal.volume);
        }
    }

    /// Stores in the mark what is about to be done.
    async fn announce(&mut self, stage: Stage, on: Option<InstanceId>, announced: Option<Fact>) -> Result<(), Halt> {
        if let Subject::Volume(volume) = &self.target.subject
            && self.mark().last.is_none()
        {
            self.enter(volume).await?;
        }
        // This is reported before the mark is stored. Even if the reply to that write is lost, the announced call has
        // not been made.
        if let Some(fact) = announced {
            self.report(fact);
        }
        self.store(self.mark().reaching(stage, self.now(), on)).await
    }

    /// Stores in the mark that work has started, unless the mark already says so.
    async fn start(&mut self) -> Result<(), Halt> {
        if self.mark().last.is_none() { self.announce(Stage::Started, None, None).await } else { Ok(()) }
    }

    pub(super) async fn store(&mut self, mark: Mark) -> Result<(), Halt> {
        self.writer
            .set_mark(self.target.mark_location.clone().expect("only volumes are marked"), Some(mark.text()))
            .await?;
        self.report(Fact::MarkStored(mark.clone()));
        self.target.mark = Some(mark);
        Ok(())
    }

    /// Stores a mark after its step has happened. If that fails, this process still knows the mark, and a successor at
    /// worst repeats a step.
    async fn store_afterwards(&mut self, mark: Mark) {
        self.report(Fact::MarkChanged(Some(mark.clone())));
        if let Err(halt) =
            (Steps { writer: &self.writer.afterwards(), target: self.target, facts: self.facts }).store(mark).await
        {
            tracing::info!(
                "{}: the progress of its removal could not be stored in its mark: {halt}",
                self.target.subject
            );
        }
    }

    /// Stores in the mark a stage that has been reached.
    async fn record(&mut self, stage: Stage, on: Option<InstanceId>) {
        self.store_afterwards(self.mark().reaching(stage, self.now(), on)).await;
    }

    /// Logs a step, and posts it on the PV if there is one.
    pub(super) fn log_and_post(&self, reason: &'static str, warning: bool, message: &str) {
        if warning {
            tracing::warn!("{}: {message}", self.target.subject);
        } else {
            tracing::info!("{}: {message}", self.target.subject);
        }
        self.post_on_pv(reason, warning, message);
    }

    fn post_on_pv(&self, reason: &'static str, warning: bool, message: &str) {
        if let Some(MarkLocation::Pv(pv)) = &self.target.mark_location {
            self.post(pv, reason, warning, message);
        }
    }

    pub(super) fn post(&self, object: &ObjectRef, reason: &'static str, warning: bool, message: &str) {
        let message = format!("{}: {message}", self.target.subject);
        self.writer.gate.events.record(KubeEvent { object: object.clone(), warning, reason, message, at: self.now() });
    }
}

/// Whether the call may have taken effect although it failed.
fn is_unanswered(halt: &Halt) -> bool {
    matches!(halt, Halt::Call(fault) if fault.cause == Cause::Unavailable)
}
