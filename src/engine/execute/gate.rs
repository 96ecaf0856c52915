//! Every write passes through the gate. The gate lets a change through only with a permit, a journal entry, the Lease
//! (for a leader's write), and whatever else the kind of its warrant demands.

use std::{cell::Cell, io, rc::Rc};

use futures::future::try_join_all;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Writer, events::EventRecorder};
use crate::{
    domain::{
        model::{Cause, CloudChange, ClusterChange, Fault, Symbol, VolumeId},
        stored::{
            journal,
            journal::{JournalEntry, WritePhase},
            state::State,
        },
    },
    engine::{
        clock::Clock,
        lease::Lease,
        observe::Observer,
        pace::Pacer,
        ports::{KubeEvent, Writers},
        shared_state::{KnownState, PAUSE_LAG, SharedState},
        sweep::{Halt, Purpose, WriteKind},
    },
};

const KUBERNETES_WRITES_AT_ONCE: usize = 8;
/// How many times an edit of the shared state is tried, if it keeps meeting conflicts.
const STATE_CONFLICTS: usize = 8;

pub struct Gate {
    writers: Writers,
    /// The Lease is absent for a person's command, which needs none.
    pub lease: Option<Rc<Lease>>,
    pub pacer: Rc<Pacer>,
    shared: Rc<SharedState>,
    /// The shared state of each other cluster that is read. A pause in any of them stops writes too.
    neighbour_states: Vec<Rc<SharedState>>,
    identity: String,
    overrides: Vec<String>,
    kubernetes_writes: Semaphore,
    pub events: EventRecorder,
    journal_has_failed: Cell<bool>,
}

impl Gate {
    pub fn new(
        writers: Writers,
        lease: Option<Rc<Lease>>,
        observer: &Observer,
        identity: &str,
        overrides: &[String],
    ) -> Self {
        let identity = identity.to_owned();
        let overrides = overrides.to_vec();
        Self {
            events: EventRecorder::new(writers.cluster.clone()),
            journal_has_failed: Cell::new(false),
            writers,
            lease,
            pacer: observer.pacer.clone(),
            shared: observer.shared.clone(),
            neighbour_states: observer.states_of_neighbours(),
            identity,
            overrides,
            kubernetes_writes: Semaphore::new(KUBERNETES_WRITES_AT_ONCE),
        }
    }

    pub fn clock(&self) -> Clock {
        self.pacer.clock
    }

    pub(super) async fn cloud<K: WriteKind>(
        &self,
        writer: &Writer<'_, K>,
        change: &CloudChange,
    ) -> Result<Option<String>, Halt> {
        // The pause is read before the permit is granted. Otherwise permits would pile up behind a slow read, and then
        // all be used at once.
        let permit = self
            .pacer
            .permit_after(change.action(), writer.warrant.purpose.priority, async || self.refresh_pause::<K>().await);
        let permit = self.queue(writer, permit).await??;
        let entry = self.journal_intent(writer, change)?;
        let result = self.pacer.attempt(permit, self.writers.cloud.apply(change)).await;
        self.journal_result(entry, result.clone());
        Ok(result?)
    }

    /// Returns the finalizers that the object has afterwards.
    pub(super) async fn cluster<K: WriteKind>(
        &self,
        writer: &Writer<'_, K>,
        change: &ClusterChange,
    ) -> Result<Vec<Symbol>, Halt> {
        // A probe does not queue, because a whole round waits for it.
        let slots = if matches!(change, ClusterChange::Probe { .. }) { 0 } else { 1 };
        let _slot = self.queue(writer, self.kubernetes_writes.acquire_many(slots)).await?;
        self.refresh_pause::<K>().await?;
        let cluster = self.writers.cluster()?;
        let entry = self.journal_intent(writer, change)?;
        let result = cluster.apply(change).await;
        self.journal_result(entry, result.clone().map(|_| None));
        Ok(result?)
    }

    /// Posts an Event and waits for the reply. This is for an Event that a later step depends on.
    pub(super) async fn post<K: WriteKind>(&self, writer: &Writer<'_, K>, event: &KubeEvent) -> Result<(), Halt> {
        let _slot = self.queue(writer, self.kubernetes_writes.acquire()).await?;
        Ok(self.writers.cluster()?.post(event).await?)
    }

    /// Edits the shared state. The write names the resourceVersion that was read, and is tried again after a conflict.
    pub(super) async fn update_state<K: WriteKind>(
        &self,
        writer: &Writer<'_, K>,
        what: Value,
        edit: impl Fn(&mut State) -> bool,
    ) -> Result<bool, Halt> {
        let cluster = self.writers.cluster()?;
        let turn = self.queue(writer, self.shared.turn()).await?;
        if K::OBEYS_PAUSE {
            refresh_all(&self.neighbour_states).await?;
        }
        for conflicts in 0..STATE_CONFLICTS {
            if conflicts > 0 || !self.shared.is_within(PAUSE_LAG / 2) {
                turn.read().await.map_err(Halt::Blocked)?;
            }
            let known = turn.known();
            let mut state = State::clone(&known.state);
            if !edit(&mut state) {
                return Ok(false);
            }
            state.shrink_to_fit(|_| false);
            let entry = self.journal_intent(writer, &json!({"call": "UpdateState", "change": what}))?;
            let as_of = Some(self.clock().instant());
            let result = cluster.put_state(&state.text(), known.version.as_deref()).await;
            self.journal_result(entry, result.clone().map(|_| None));
            match result {
                Ok(version) => {
                    turn.replace(KnownState { state: state.into(), version: Some(version), as_of });
                    return Ok(true);
                }
                Err(fault) if matches!(fault.cause, Cause::Conflict | Cause::NotFound) => {}
                Err(fault) => return Err(fault.into()),
            }
        }
        Err(Fault::new(Cause::Conflict, "the shared state keeps changing").into())
    }

    /// Checks that the journal can be written. After an entry has failed, this writes a test entry, because only that
    /// shows recovery.
    pub fn check_journal(&self) -> Result<(), Fault> {
        self.writers.journal.check().map_err(unwritable)?;
        if self.journal_has_failed.get() {
            let purpose = Purpose { step: "check-journal", priority: 0, volumes: Vec::new(), evidence: Value::Null };
            self.record(&JournalEntry {
                phase: WritePhase::Done,
                ..self.intent(&purpose, &json!({"call": "CheckJournal"}))
            })?;
        }
        Ok(())
    }

    /// Journals the end of a volume that the janitor had begun on, and that somebody else deleted.
    pub fn note_removal(&self, id: &VolumeId, evidence: Value) {
        let purpose = Purpose { step: "removed", priority: 0, volumes: vec![id.clone()], evidence };
        let entry =
            JournalEntry { phase: WritePhase::Done, ..self.intent(&purpose, &json!({"call": "DeletedByKubernetes"})) };
        if let Err(fault) = self.record(&entry) {
            tracing::warn!("{id}: {fault}");
        }
        tracing::info!("{id}: deleted by Kubernetes");
    }

    fn record(&self, entry: &JournalEntry) -> Result<(), Fault> {
        let result = self.writers.journal.record(entry).map_err(unwritable);
        self.journal_has_failed.set(result.is_err());
        result
    }

    /// Waits for a turn, but no longer than the warrant lasts.
    async fn queue<K, T>(&self, writer: &Writer<'_, K>, turn: impl Future<Output = T>) -> Result<T, Halt> {
        let turn = writer.revoked.run_until_cancelled(turn);
        let granted = match writer.warrant.expires() {
            Some(expires) => self.clock().before(expires, turn).await.ok_or(Halt::Postponed("its evidence expired"))?,
            None => turn.await,
        };
        granted.ok_or(Halt::Postponed("it was called off"))
    }

    async fn refresh_pause<K: WriteKind>(&self) -> Result<(), Halt> {
        if K::OBEYS_PAUSE {
            refresh_all(self.states()).await?;
        }
        Ok(())
    }

    fn states(&self) -> impl Iterator<Item = &Rc<SharedState>> {
        [&self.shared].into_iter().chain(&self.neighbour_states)
    }

    fn check<K: WriteKind>(&self, writer: &Writer<'_, K>) -> Result<(), Halt> {
        let clock = self.clock();
        if self.lease.as_ref().is_some_and(|lease| !lease.is_held()) {
            Err(Halt::Postponed("the Lease is not held"))
        } else if writer.revoked.is_cancelled() {
            Err(Halt::Postponed("it was called off"))
        } else if writer.warrant.expires().is_some_and(|expires| clock.instant() > expires) {
            Err(Halt::Postponed("its evidence expired"))
        } else if !K::OBEYS_PAUSE {
            Ok(())
        } else if self.states().any(|state| state.latest().pause_at(clock.now()).is_some()) {
            Err(Halt::Postponed("the janitor is paused"))
        } else if !self.states().all(|state| state.is_within(PAUSE_LAG)) {
            Err(Halt::Blocked(Fault::new(
                Cause::Unavailable,
                "the API server is too slow to show that there is no pause",
            )))
        } else {
            Ok(())
        }
    }

    fn intent(&self, purpose: &Purpose, write: &impl Serialize) -> JournalEntry {
        JournalEntry {
            v: journal::VERSION,
            at: self.clock().now(),
            host: self.identity.clone(),
            step: purpose.step.into(),
            volumes: purpose.volumes.clone(),
            phase: WritePhase::Intent,
            write: serde_json::to_value(write).expect("a change serializes"),
            evidence: purpose.evidence.clone(),
            overrides: self.overrides.clone(),
            detail: None,
        }
    }

    /// Checks that a write is allowed, and journals the intent. Nothing may be awaited between this and the write.
    fn journal_intent<K: WriteKind>(
        &self,
        writer: &Writer<'_, K>,
        write: &impl Serialize,
    ) -> Result<JournalEntry, Halt> {
        self.check(writer)?;
        let entry = self.intent(&writer.warrant.purpose, write);
        self.record(&entry).map_err(Halt::Unjournalled)?;
        // Checked again, because the write to the journal can stall for longer than the Lease lasts.
        match self.check(writer) {
            Ok(()) => Ok(entry),
            Err(halt) => {
                self.journal_result(entry, Err(Fault::refusal(format!("not sent: {halt}"))));
                Err(halt)
            }
        }
    }

    /// Journals the result of a write.
    fn journal_result(&self, intent: JournalEntry, result: Result<Option<String>, Fault>) {
        let (phase, detail) = match result {
            Ok(created) => (WritePhase::Done, created),
            Err(fault) => (WritePhase::Failed, Some(fault.to_string())),
        };
        let entry = JournalEntry {
            at: self.clock().now(),
            phase,
            detail,
            evidence: Value::Null,
            overrides: Vec::new(),
            ..intent
        };
        if let Err(error) = self.writers.journal.record(&entry) {
            tracing::warn!("a result is missing from the journal: {error}");
        }
    }
}

async fn refresh_all(states: impl IntoIterator<Item = &Rc<SharedState>>) -> Result<(), Halt> {
    try_join_all(states.into_iter().map(|state| state.refresh(PAUSE_LAG / 2))).await.map(drop).map_err(Halt::Blocked)
}

fn unwritable(error: io::Error) -> Fault {
    Fault::new(Cause::Denied, format!("the journal cannot be written, so the janitor changes nothing: {error}"))
}
