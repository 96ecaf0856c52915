//! Gives every AWS attempt a permit, slows an action that EC2 throttles, and retries reads.

pub mod delay;
mod lane;
#[cfg(test)]
mod tests;

use std::{cell::RefCell, convert::Infallible, rc::Rc, time::Duration};

pub use lane::Capacity;
use lane::Lane;

use crate::{
    domain::{
        model::{AwsAction, Cause, Fault},
        policy::Limits,
    },
    engine::{
        clock::{Clock, Instant},
        ports::{Listener, Update},
    },
};

/// No retry of a read starts later than this after its first attempt. With the adapters' own
/// timeouts, that ends a run against a dead endpoint within a minute.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_WHEN_THROTTLED: Duration = Duration::from_secs(45);

pub struct Pacer {
    pub clock: Clock,
    reads: Lane,
    writes: Lane,
    /// CloudWatch and the Price List share no limit with EC2, and must not use up its permits.
    other_services: Lane,
    rng: RefCell<fastrand::Rng>,
    listener: Rc<dyn Listener>,
}

/// A permit allows one attempt. Only the pacer makes permits, and the attempt uses the permit up.
pub struct Permit {
    action: AwsAction,
    granted: Instant,
}

impl Pacer {
    pub fn new(limits: &Limits, clock: Clock, seed: u64, listener: Rc<dyn Listener>) -> Self {
        let reads = Lane::new(limits.reads, clock);
        let writes = Lane::new(limits.writes, clock);
        let other_services = Lane::new(limits.reads, clock);
        Self { clock, reads, writes, other_services, rng: fastrand::Rng::with_seed(seed).into(), listener }
    }

    /// The pacer to use after a reload of the configuration. A reload must not grant a new burst of calls, so the
    /// lanes start empty if the limits have changed.
    pub fn with_limits(self: Rc<Self>, limits: &Limits) -> Rc<Self> {
        if (self.reads.rate, self.writes.rate) == (limits.reads, limits.writes) {
            return self;
        }
        let next = Self::new(limits, self.clock, self.rng.borrow_mut().u64(..), self.listener.clone());
        next.reads.drain();
        next.writes.drain();
        next.other_services.drain();
        next.into()
    }

    fn lane(&self, action: AwsAction) -> &Lane {
        match action {
            AwsAction::GetMetricData | AwsAction::GetProducts => &self.other_services,
            _ if action.is_read() => &self.reads,
            _ => &self.writes,
        }
    }

    pub fn write_capacity(&self) -> Capacity {
        self.writes.capacity()
    }

    pub fn delay_after(&self, failures: u32) -> Duration {
        delay::after(failures, &mut self.rng.borrow_mut())
    }

    pub async fn permit(&self, action: AwsAction, priority: u8) -> Permit {
        let Ok(permit) = self.permit_after(action, priority, async || Ok::<_, Infallible>(())).await;
        permit
    }

    /// Waits for a permit, which is granted only just after `prepare` has succeeded. `prepare` may run several times.
    pub async fn permit_after<E>(
        &self,
        action: AwsAction,
        priority: u8,
        prepare: impl AsyncFn() -> Result<(), E>,
    ) -> Result<Permit, E> {
        self.lane(action).take(action, priority, prepare).await?;
        Ok(Permit { action, granted: self.clock.instant() })
    }

    pub async fn attempt<T>(&self, permit: Permit, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let Permit { action, granted } = permit;
        let result = call.await;
        let throttled = result.as_ref().is_err_and(|fault| fault.cause == Cause::Throttled);
        if throttled {
            self.lane(action).slow_down(action, granted, delay::jitter(&mut self.rng.borrow_mut()));
        } else if result.is_ok() {
            self.lane(action).speed_up(action);
        }
        self.listener.notify(&Update::Call { action, throttled });
        result
    }

    /// One read of AWS, with a permit for each attempt.
    pub async fn read<T>(&self, action: AwsAction, call: impl AsyncFn() -> Result<T, Fault>) -> Result<T, Fault> {
        self.retry(async || self.attempt(self.permit(action, 0).await, call()).await).await
    }

    /// Repeats a read while its fault is of a kind that passes.
    pub async fn retry<T>(&self, read: impl AsyncFn() -> Result<T, Fault>) -> Result<T, Fault> {
        let began = self.clock.instant();
        let mut failures = 0;
        loop {
            let fault = match read().await {
                Err(fault) if fault.is_transient() => fault,
                result => return result,
            };
            failures += 1;
            let delay = (self.delay_after(failures) / 2).max(fault.retry_after.unwrap_or_default());
            let patience = if fault.cause == Cause::Throttled { PATIENCE_WHEN_THROTTLED } else { PATIENCE };
            if self.clock.instant() + delay > began + patience {
                return Err(fault);
            }
            tracing::debug!("{fault}; trying again");
            self.clock.sleep(delay).await;
        }
    }
}
