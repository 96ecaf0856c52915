//! One step in flight.

use std::rc::Rc;

use super::{Gate, Halt, Warrant};
use crate::{
    model::{InstanceId, ObjectRef, Symbol, tags},
    plan::{Memory, Place, Step, Subject},
    ports::{CloudChange, ClusterChange, Event},
    stored::mark::{Mark, Stage},
};

pub struct Order {
    pub subject: Subject,
    pub step: Step,
    pub warrant: Warrant,
    /// For a volume: where its mark belongs, and the mark that counts.
    pub place: Option<Place>,
    pub mark: Option<Mark>,
    /// Whether any mark, counting or not, is stored for it.
    pub carries_mark: bool,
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
    pub result: Result<(), Halt>,
    /// How many subjects shared the call.
    pub batch: usize,
    /// Whether it has a mark that shows it started.
    pub is_started: bool,
    pub place: Option<Place>,
}

impl Job {
    /// More than one order must be for the same [batched](Step::is_batched) step.
    pub async fn run(gate: Rc<Gate>, orders: Vec<(Order, Memory)>) -> Vec<Landing> {
        let mut jobs: Vec<Job> = orders
            .into_iter()
            .map(|(order, memory)| Job { gate: gate.clone(), order, memory, applied: Vec::new() })
            .collect();
        let (step, batch) = (jobs[0].order.step.clone(), jobs.len());
        jobs[0].order.warrant.volumes = jobs.iter().flat_map(|job| job.order.warrant.volumes.clone()).collect();
        let result = jobs[0].take(&step).await;
        let land = |Job { order, memory, applied, .. }| Landing {
            is_started: order.mark.is_some_and(|mark| mark.last.is_some()),
            subject: order.subject,
            step: order.step,
            place: order.place,
            result: result.clone(),
            memory,
            applied,
            batch,
        };
        jobs.into_iter().map(land).collect()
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
        (self.memory.mark, self.memory.is_lifted) = (Some(mark.clone()), false);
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
    pub(super) fn tell(&self, reason: &'static str, warning: bool, message: String) {
        let subject = &self.order.subject;
        if warning {
            tracing::warn!("{subject}: {message}");
        } else {
            tracing::info!("{subject}: {message}");
        }
        if let Some(Place::Pv(pv)) = &self.order.place {
            self.post(pv, reason, warning, &message);
        }
    }

    pub(super) fn post(&self, object: &ObjectRef, reason: &'static str, warning: bool, message: &str) {
        let message = format!("{}: {message}", self.order.subject);
        self.gate.events.record(Event {
            object: object.clone(),
            warning,
            reason,
            message,
            at: self.gate.clock().now(),
        });
    }
}
