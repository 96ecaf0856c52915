//! Times the steps of a drill, and records how each one ended and what it made.

use std::cell::RefCell;

use strum::IntoEnumIterator;
use tokio_util::sync::CancellationToken;

use super::{INTERRUPTED, Stopped};
use crate::{
    domain::drill::{LeftBehind, Status, StepName, StepRecord},
    engine::clock::Clock,
};

pub struct StepLog<'a> {
    clock: Clock,
    stop: &'a CancellationToken,
    on_step: &'a dyn Fn(StepName),
    records: RefCell<Vec<StepRecord>>,
    made: RefCell<Vec<LeftBehind>>,
}

impl<'a> StepLog<'a> {
    pub fn new(clock: Clock, stop: &'a CancellationToken, on_step: &'a dyn Fn(StepName)) -> Self {
        Self { clock, stop, on_step, records: RefCell::default(), made: RefCell::default() }
    }

    pub fn note_made(&self, kind: &'static str, name: impl ToString) {
        self.made.borrow_mut().push(LeftBehind::new(kind, name));
    }

    /// What to list as left behind if nothing can be read any more. Some of it may have gone.
    pub fn made(&self) -> Vec<LeftBehind> {
        self.made.borrow().clone()
    }

    /// Runs a step whose `work` gives a value for the later steps, and a text for the report. Returns the value, or
    /// None if the step failed or was skipped.
    pub async fn step<T>(&self, name: StepName, work: impl Future<Output = Result<(T, String), Stopped>>) -> Option<T> {
        if self.stop.is_cancelled() {
            return None;
        }
        self.record(name, work).await
    }

    /// Runs a step that gives no value to the later steps. It may still make changes. Returns whether it passed.
    pub async fn check(&self, name: StepName, work: impl Future<Output = Result<String, Stopped>>) -> bool {
        self.step(name, async { Ok(((), work.await?)) }).await.is_some()
    }

    pub async fn check_even_if_stopped(&self, name: StepName, work: impl Future<Output = Result<String, Stopped>>) {
        self.record(name, async { Ok(((), work.await?)) }).await;
    }

    async fn record<T>(&self, name: StepName, work: impl Future<Output = Result<(T, String), Stopped>>) -> Option<T> {
        (self.on_step)(name);
        let began = self.clock.instant();
        // Boxed, because a debug build would otherwise keep every step's future on the stack at once.
        let (value, status, observed) = match Box::pin(work).await {
            Ok((value, observed)) => (Some(value), Status::Ok, observed),
            Err(Stopped(why)) if why == INTERRUPTED => (None, Status::Skipped, why),
            Err(Stopped(why)) => (None, Status::Failed, why),
        };
        let seconds = (self.clock.instant().0 - began.0).as_millis() as f64 / 1000.0;
        self.records.borrow_mut().push(StepRecord { name, status, seconds, expected: name.expected(), observed });
        value
    }

    /// Every step in its order. One that did not run is recorded as skipped.
    pub fn finish(self) -> Vec<StepRecord> {
        let why = if self.stop.is_cancelled() { INTERRUPTED } else { "an earlier step failed" };
        let records = self.records.into_inner();
        let record_of = |name| records.iter().find(|record| record.name == name).cloned();
        StepName::iter().map(|name| record_of(name).unwrap_or_else(|| StepRecord::skipped(name, why))).collect()
    }
}
