//! One step in flight, and what its success or failure means for the next.

use std::{rc::Rc, time::Duration};

use super::{Gate, Halt, Warrant};
use crate::{
    model::{InstanceId, MINUTE, Moment, ObjectRef, Symbol, tags},
    plan::{Memory, Place, Step, Subject},
    ports::{Cause, CloudChange, ClusterChange, Event},
    stored::mark::{Mark, Stage},
};

/// Failed calls in a row after which the subject has failed. Throttling does not count.
const MOST_ATTEMPTS: u32 = 6;
/// After a failure that no mark records, such as a missing permission. A new process starts afresh.
pub const REST: Duration = MINUTE.saturating_mul(5);
const BETWEEN_SNAPSHOTS: Duration = Duration::from_secs(15);

pub struct Order {
    pub subject: Subject,
    pub step: Step,
    pub warrant: Warrant,
    /// For a volume: where its mark belongs, and the mark that counts.
    pub place: Option<Place>,
    pub mark: Option<Mark>,
    /// The text of the Event that explains a change of mark or a pod's deletion.
    pub notice: String,
    pub deletes_per_hour: u32,
}

pub struct Job {
    pub gate: Rc<Gate>,
    pub order: Order,
    pub memory: Memory,
    pub applied: Vec<Applied>,
}

/// A write that went through.
pub enum Applied {
    Cloud { change: CloudChange, created: Option<String> },
    Cluster { change: ClusterChange, finalizers: Vec<Symbol> },
}

pub struct Landing {
    pub subject: Subject,
    pub step: Step,
    pub memory: Memory,
    pub applied: Vec<Applied>,
    pub ending: Ending,
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Done,
    /// Nothing is wrong; it will be planned again.
    Postponed,
    Retry,
    Failed(String),
}

impl Job {
    pub async fn run(gate: Rc<Gate>, order: Order, memory: Memory) -> Landing {
        let mut job = Job { gate, order, memory, applied: Vec::new() };
        let step = job.order.step.clone();
        let ending = match (job.take(&step).await, &step) {
            (Ok(()), Step::GiveUp(why)) => job.fail(why.clone(), true).await,
            (Ok(()), _) => {
                job.memory.attempts = 0;
                Ending::Done
            }
            (Err(halt), _) => job.recover(halt).await,
        };
        Landing { subject: job.order.subject, step, memory: job.memory, applied: job.applied, ending }
    }

    async fn recover(&mut self, halt: Halt) -> Ending {
        let (subject, step, now) = (&self.order.subject, &self.order.step, self.gate.clock().now());
        let fault = match halt {
            Halt::Call(fault) | Halt::Blocked(fault) => fault,
            Halt::Postponed(why) => {
                tracing::debug!("{subject}: {} postponed, because {why}", step.name());
                return Ending::Postponed;
            }
        };
        match fault.cause {
            Cause::Throttled if step.call().is_some() => Ending::Postponed,
            Cause::Throttled | Cause::TooSoon => {
                let wait =
                    if fault.cause == Cause::TooSoon { BETWEEN_SNAPSHOTS } else { self.gate.pacer.delay_after(1) };
                self.memory.retry_at = Some(now.plus(wait));
                Ending::Postponed
            }
            Cause::Unavailable | Cause::Conflict | Cause::NotFound if self.memory.attempts + 1 < MOST_ATTEMPTS => {
                tracing::info!("{subject}: {fault}; it will be read and judged again");
                self.memory.attempts += 1;
                self.memory.retry_at = Some(now.plus(self.gate.pacer.delay_after(self.memory.attempts)));
                Ending::Retry
            }
            // A missing right is not the volume's fault, so the run after the fix must not back off.
            cause => self.fail(fault.message, cause != Cause::Denied && step.call().is_some()).await,
        }
    }

    async fn fail(&mut self, why: String, backs_off: bool) -> Ending {
        self.memory.attempts = 0;
        let is_started = self.order.mark.as_ref().is_some_and(|mark| mark.last.is_some());
        if backs_off && is_started {
            self.record(Stage::Failed, None).await;
        } else {
            self.memory.rest_until = Some(self.gate.clock().now().plus(REST));
        }
        self.tell("RemovalFailed", true, why.clone()).await;
        Ending::Failed(why)
    }

    pub(super) async fn cloud(&mut self, warrant: &Warrant, change: CloudChange) -> Result<Option<String>, Halt> {
        let created = self.gate.cloud(warrant, &change).await?;
        self.applied.push(Applied::Cloud { change, created: created.clone() });
        Ok(created)
    }

    pub(super) async fn cluster(&mut self, warrant: &Warrant, change: ClusterChange) -> Result<Vec<Symbol>, Halt> {
        let finalizers = self.gate.cluster(warrant, &change).await?;
        self.applied.push(Applied::Cluster { change, finalizers: finalizers.clone() });
        Ok(finalizers)
    }

    pub(super) async fn write_mark(
        &mut self,
        warrant: &Warrant,
        place: Place,
        mark: Option<String>,
    ) -> Result<(), Halt> {
        match place {
            Place::Pv(pv) => self.cluster(warrant, ClusterChange::Annotate { pv, mark }).await.map(drop),
            Place::Tag(volume) => {
                let (resources, key) = (vec![volume.to_string()], tags::MARK.to_owned());
                let change = match mark {
                    Some(value) => CloudChange::CreateTags { resources, key, value },
                    None => CloudChange::DeleteTags { resources, key },
                };
                self.cloud(warrant, change).await.map(drop)
            }
        }
    }

    pub(super) async fn store(&mut self, warrant: &Warrant, mark: Mark) -> Result<(), Halt> {
        let place = self.order.place.clone().expect("only volumes are marked");
        self.write_mark(warrant, place, Some(mark.text())).await?;
        self.memory.stored_at = Some(self.gate.clock().now());
        self.memory.mark = Some(mark.clone());
        self.order.mark = Some(mark);
        Ok(())
    }

    /// Notes something that has happened. If it cannot be stored this process still knows it, and
    /// a successor at worst repeats a step.
    pub(super) async fn record(&mut self, stage: Stage, on: Option<InstanceId>) {
        let Some(mark) = self.order.mark.as_ref().map(|mark| mark.reaching(stage, self.gate.clock().now(), on)) else {
            return;
        };
        self.memory.mark = Some(mark.clone());
        if let Err(halt) = self.store(&self.order.warrant.afterwards(), mark).await {
            tracing::info!("{}: its progress was not stored: {halt}", self.order.subject);
        }
    }

    /// Logs a step, and posts it on the PV if there is one.
    pub(super) async fn tell(&self, reason: &'static str, warning: bool, message: String) {
        let subject = &self.order.subject;
        if warning {
            tracing::warn!("{subject}: {message}");
        } else {
            tracing::info!("{subject}: {message}");
        }
        if let Some(Place::Pv(pv)) = &self.order.place {
            self.post(pv, reason, warning, &message).await;
        }
    }

    pub(super) async fn post(&self, object: &ObjectRef, reason: &'static str, warning: bool, message: &str) {
        let message = format!("{}: {message}", self.order.subject);
        self.gate.post(Event { object: object.clone(), warning, reason, message, at: self.gate.clock().now() }).await;
    }
}
