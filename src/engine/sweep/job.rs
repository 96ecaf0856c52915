//! A step on its way from the core to the gate, with the warrant for it, and its result on the way back.

use std::{marker::PhantomData, time::Duration};

use serde_json::Value;

use crate::domain::{
    drill,
    model::{CloudChange, ClusterChange, Fault, Instant, Symbol, Timestamp, VolumeId},
    plan::{Bookkeeping, Destructive, Fact, MarkLocation, Memory, Protective, Step, Subject},
    stored::{history::Removal, mark::Mark, savings::Pending},
};

/// How long after a read begins it may still justify a destructive write.
pub const EVIDENCE_LIFE: Duration = Duration::from_secs(10);

/// A write that a person has ordered explicitly. The gate has no write of this kind that detaches or deletes.
pub enum OrderedWrite {}

/// A write of a drill, to something that the drill has made itself.
pub enum DrillWrite {}

/// The kind of a write, which decides whether a pause stops it.
pub trait WriteKind {
    const OBEYS_PAUSE: bool;
}

impl WriteKind for Destructive {
    const OBEYS_PAUSE: bool = true;
}

impl WriteKind for Bookkeeping {
    const OBEYS_PAUSE: bool = true;
}

impl WriteKind for Protective {
    const OBEYS_PAUSE: bool = false;
}

impl WriteKind for DrillWrite {
    const OBEYS_PAUSE: bool = true;
}

impl WriteKind for OrderedWrite {
    const OBEYS_PAUSE: bool = false;
}

/// What the journal and the pacer are told of a write.
#[derive(Clone, Debug)]
pub struct Purpose {
    pub step: &'static str,
    pub priority: u8,
    pub volumes: Vec<VolumeId>,
    pub evidence: Value,
}

/// The right to make writes of one kind. A warrant for destructive writes comes only from [`Work::new`], and expires.
#[derive(Debug)]
pub struct Warrant<K> {
    pub purpose: Purpose,
    expires: Option<Instant>,
    kind: PhantomData<K>,
}

impl<K> Warrant<K> {
    fn new(purpose: Purpose, expires: Option<Instant>) -> Self {
        Self { purpose, expires, kind: PhantomData }
    }

    pub fn expires(&self) -> Option<Instant> {
        self.expires
    }

    /// A warrant to record a write that has already happened. This warrant does not expire.
    pub fn afterwards(&self) -> Warrant<Bookkeeping> {
        Warrant::new(Purpose { priority: 0, ..self.purpose.clone() }, None)
    }
}

impl Warrant<OrderedWrite> {
    pub fn order(step: &'static str, volumes: Vec<VolumeId>, evidence: Value) -> Self {
        Self::new(Purpose { step, priority: 0, volumes, evidence }, None)
    }
}

impl Warrant<DrillWrite> {
    pub fn drill(evidence: Value, write: &drill::Write) -> Self {
        Self::new(
            Purpose { step: "drill", priority: 0, volumes: Vec::from_iter(write.volume().cloned()), evidence },
            None,
        )
    }
}

/// A step, with the warrant for its writes.
#[derive(Debug)]
pub enum Work {
    Destructive(Destructive, Warrant<Destructive>),
    Bookkeeping(Bookkeeping, Warrant<Bookkeeping>),
    Protective(Protective, Warrant<Protective>),
}

impl Work {
    /// Returns `None` for a destructive step that no round has confirmed.
    pub(super) fn new(step: Step, purpose: Purpose, round_began: Option<Instant>) -> Option<Self> {
        Some(match step {
            Step::Destructive(step) => {
                Self::Destructive(step, Warrant::new(purpose, Some(round_began? + EVIDENCE_LIFE)))
            }
            Step::Bookkeeping(step) => Self::Bookkeeping(step, Warrant::new(purpose, None)),
            Step::Protective(step) => Self::Protective(step, Warrant::new(purpose, None)),
        })
    }
}

pub type JobId = u64;

#[derive(Debug)]
pub struct Job {
    pub id: JobId,
    pub work: Work,
    pub target: Target,
}

/// What a step works on. For a batch, this is the first subject of the batch.
#[derive(Debug)]
pub struct Target {
    pub subject: Subject,
    /// What was known when the step was chosen. The step reports what it does as facts.
    pub memory: Memory,
    /// For a volume: where its mark belongs, and the mark that counts.
    pub mark_location: Option<MarkLocation>,
    pub mark: Option<Mark>,
    /// Whether any mark is stored for the volume, even a mark that does not count.
    pub carries_mark: bool,
    /// The text of the Event that explains a change of mark or a pod's deletion.
    pub notice: String,
    pub deletes_per_hour: u32,
    pub saving: Option<Pending>,
    /// The volume's entry in the history.
    pub removal: Option<Box<Removal>>,
    /// True if the volume's mark is a tag, and the write limit is so low that a second permit may not come before the
    /// evidence expires.
    pub has_one_permit: bool,
}

impl Target {
    pub(super) fn new(subject: Subject, memory: Memory) -> Self {
        Self {
            subject,
            memory,
            mark_location: None,
            mark: None,
            carries_mark: false,
            notice: String::new(),
            deletes_per_hour: 0,
            saving: None,
            removal: None,
            has_one_permit: false,
        }
    }
}

pub struct StepResult {
    pub id: JobId,
    pub target: Target,
    /// What the step did and learnt, in order, each with its time.
    pub facts: Vec<(Fact, Timestamp)>,
    pub applied: Vec<Applied>,
    pub result: Result<(), Halt>,
}

/// A write that went through.
pub enum Applied {
    Cloud { change: CloudChange, created: Option<String> },
    Cluster { change: ClusterChange, finalizers: Vec<Symbol> },
}

/// Why a write did not go through. Only after `Call` was anything sent.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Halt {
    /// The gate did not open.
    #[error("{0}")]
    Postponed(&'static str),
    #[error("{0}")]
    Call(#[from] Fault),
    /// A read that the write needs has failed.
    #[error("{0}")]
    Blocked(Fault),
    #[error("{0}")]
    Unjournalled(Fault),
}

impl From<Halt> for Fault {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Call(fault) | Halt::Blocked(fault) | Halt::Unjournalled(fault) => fault,
            Halt::Postponed(why) => Fault::refusal(why),
        }
    }
}
