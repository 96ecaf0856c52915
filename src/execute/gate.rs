//! The only way to a write. It holds the writers, and lets a change through only with the Lease,
//! no pause, evidence that has not expired, a permit and a journal entry.

use std::{cell::Cell, io, rc::Rc};

use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::events::EventRecorder;
use crate::{
    clock::{Clock, Instant},
    lease::Lease,
    model::{Symbol, VolumeId},
    pace::Pacer,
    ports::{Cause, CloudChange, ClusterChange, Fault, Writers},
    shared_state::{Known, PAUSE_LAG, SharedState},
    stored::{
        journal::{self, Entry, Phase},
        state::State,
    },
};

const KUBERNETES_WRITES_AT_ONCE: usize = 8;
const STATE_CONFLICTS: usize = 8;

pub enum Authority {
    Leader(Rc<Lease>),
    /// An explicit order, which needs no Lease and which a pause does not stop.
    Person,
}

/// Why a step's writes are justified, and for how long.
#[derive(Clone, Default)]
pub struct Warrant {
    pub step: &'static str,
    pub priority: u8,
    /// Its writes can only keep data, so a pause does not stop them.
    pub protects: bool,
    pub volumes: Vec<VolumeId>,
    pub evidence: Value,
    pub expires: Option<Instant>,
    /// Cancelled by newer evidence, by the loss of the Lease, and by an order to stop.
    pub revoked: CancellationToken,
}

impl Warrant {
    /// For recording a write that has happened, which stays true whatever is learnt next.
    pub fn afterwards(&self) -> Self {
        Self { expires: None, revoked: CancellationToken::new(), priority: 0, ..self.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Halt {
    /// The gate did not open. Nothing was sent.
    #[error("{0}")]
    Postponed(&'static str),
    /// The call was made, and failed.
    #[error("{0}")]
    Call(#[from] Fault),
    /// Something that the gate needs failed. Nothing was sent.
    #[error("{0}")]
    Blocked(Fault),
}

pub struct Gate {
    writers: Writers,
    authority: Authority,
    pub pacer: Rc<Pacer>,
    shared: Rc<SharedState>,
    identity: String,
    overrides: Vec<String>,
    kubernetes_writes: Semaphore,
    pub events: EventRecorder,
    journal_has_failed: Cell<bool>,
}

impl Gate {
    pub fn new(
        writers: Writers,
        authority: Authority,
        pacer: Rc<Pacer>,
        shared: Rc<SharedState>,
        identity: &str,
        overrides: &[String],
    ) -> Self {
        let (identity, overrides) = (identity.to_owned(), overrides.to_vec());
        Self {
            events: EventRecorder::new(writers.cluster.clone()),
            journal_has_failed: Cell::new(false),
            writers,
            authority,
            pacer,
            shared,
            identity,
            overrides,
            kubernetes_writes: Semaphore::new(KUBERNETES_WRITES_AT_ONCE),
        }
    }

    pub fn clock(&self) -> Clock {
        self.pacer.clock
    }

    pub async fn cloud(&self, warrant: &Warrant, change: &CloudChange) -> Result<Option<String>, Halt> {
        // Permits that had to wait for a slow read of the pause would all be used at once.
        let permit =
            self.pacer.permit_after(change.action(), warrant.priority, async || self.refresh_pause(warrant).await);
        let permit = self.queue(warrant, permit).await??;
        let entry = self.open(warrant, change)?;
        let result = self.pacer.attempt(permit, self.writers.cloud.apply(change)).await;
        self.close(entry, result.clone());
        Ok(result?)
    }

    /// Returns the finalizers that the object has afterwards.
    pub async fn cluster(&self, warrant: &Warrant, change: &ClusterChange) -> Result<Vec<Symbol>, Halt> {
        let _slot = self.queue(warrant, self.kubernetes_writes.acquire()).await?;
        self.refresh_pause(warrant).await?;
        let entry = self.open(warrant, change)?;
        let result = self.writers.cluster.apply(change).await;
        self.close(entry, result.clone().map(|_| None));
        Ok(result?)
    }

    /// Changes the shared state by resourceVersion. `edit` may run more than once, and returns
    /// false to leave the state alone, as this then does.
    pub async fn update_state(
        &self,
        warrant: &Warrant,
        what: Value,
        edit: impl Fn(&mut State) -> bool,
    ) -> Result<bool, Halt> {
        let turn = self.queue(warrant, self.shared.turn()).await?;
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
            let entry = self.open(warrant, &json!({"call": "UpdateState", "change": what}))?;
            let as_of = Some(self.clock().instant());
            let result = self.writers.cluster.put_state(&state.text(), known.version.as_deref()).await;
            self.close(entry, result.clone().map(|_| None));
            match result {
                Ok(version) => {
                    turn.replace(Known { state: state.into(), version: Some(version), as_of });
                    return Ok(true);
                }
                Err(fault) if matches!(fault.cause, Cause::Conflict | Cause::NotFound) => {}
                Err(fault) => return Err(fault.into()),
            }
        }
        Err(Fault::new(Cause::Conflict, "the shared state keeps changing").into())
    }

    /// Whether the journal can be kept. Once an entry has failed, only another entry shows that.
    pub fn check_journal(&self) -> Result<(), Fault> {
        self.writers.journal.check().map_err(unwritable)?;
        if self.journal_has_failed.get() {
            let warrant = Warrant { step: "check-journal", ..Warrant::default() };
            self.record(&Entry { phase: Phase::Done, ..self.intent(&warrant, &json!({"call": "CheckJournal"})) })?;
        }
        Ok(())
    }

    pub fn journal_has_failed(&self) -> bool {
        self.journal_has_failed.get()
    }

    fn record(&self, entry: &Entry) -> Result<(), Fault> {
        let result = self.writers.journal.record(entry).map_err(unwritable);
        self.journal_has_failed.set(result.is_err());
        result
    }

    /// Waits for a turn, but no longer than the warrant lasts.
    async fn queue<T>(&self, warrant: &Warrant, turn: impl Future<Output = T>) -> Result<T, Halt> {
        let turn = warrant.revoked.run_until_cancelled(turn);
        let granted = match warrant.expires {
            Some(expires) => self.clock().before(expires, turn).await.ok_or(Halt::Postponed("its evidence expired"))?,
            None => turn.await,
        };
        granted.ok_or(Halt::Postponed("it was called off"))
    }

    async fn refresh_pause(&self, warrant: &Warrant) -> Result<(), Halt> {
        if matches!(self.authority, Authority::Leader(_)) && !warrant.protects {
            self.shared.refresh(PAUSE_LAG / 2).await.map_err(Halt::Blocked)?;
        }
        Ok(())
    }

    fn check(&self, warrant: &Warrant) -> Result<(), Halt> {
        let Authority::Leader(lease) = &self.authority else { return Ok(()) };
        let clock = self.clock();
        if !lease.is_held() {
            Err(Halt::Postponed("the Lease is not held"))
        } else if warrant.revoked.is_cancelled() {
            Err(Halt::Postponed("it was called off"))
        } else if warrant.expires.is_some_and(|expires| clock.instant() > expires) {
            Err(Halt::Postponed("its evidence expired"))
        } else if warrant.protects {
            Ok(())
        } else if self.shared.latest().pause_at(clock.now()).is_some() {
            Err(Halt::Postponed("the janitor is paused"))
        } else if !self.shared.is_within(PAUSE_LAG) {
            Err(Halt::Blocked(Fault::new(
                Cause::Unavailable,
                "the API server is too slow to show that there is no pause",
            )))
        } else {
            Ok(())
        }
    }

    fn intent(&self, warrant: &Warrant, write: &impl Serialize) -> Entry {
        Entry {
            v: journal::VERSION,
            at: self.clock().now(),
            host: self.identity.clone(),
            step: warrant.step.into(),
            volumes: warrant.volumes.clone(),
            phase: Phase::Intent,
            write: serde_json::to_value(write).expect("a change serializes"),
            evidence: warrant.evidence.clone(),
            overrides: self.overrides.clone(),
            detail: None,
        }
    }

    /// Nothing may be awaited between this and the write.
    fn open(&self, warrant: &Warrant, write: &impl Serialize) -> Result<Entry, Halt> {
        self.check(warrant)?;
        let entry = self.intent(warrant, write);
        self.record(&entry).map_err(Halt::Blocked)?;
        // A disk can stall for longer than a Lease lasts.
        match self.check(warrant) {
            Ok(()) => Ok(entry),
            Err(halt) => {
                self.close(entry, Err(Fault::new(Cause::Refused, format!("not sent: {halt}"))));
                Err(halt)
            }
        }
    }

    fn close(&self, intent: Entry, result: Result<Option<String>, Fault>) {
        let (phase, detail) = match result {
            Ok(created) => (Phase::Done, created),
            Err(fault) => (Phase::Failed, Some(fault.message)),
        };
        let entry =
            Entry { at: self.clock().now(), phase, detail, evidence: Value::Null, overrides: Vec::new(), ..intent };
        if let Err(error) = self.writers.journal.record(&entry) {
            tracing::warn!("a result is missing from the journal: {error}");
        }
    }
}

fn unwritable(error: io::Error) -> Fault {
    Fault::new(Cause::Denied, format!("the journal cannot be written, so nothing else is: {error}"))
}
