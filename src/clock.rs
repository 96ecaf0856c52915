//! Time, for everything above the adapters.
//!
//! Monotonic time and sleep are the runtime's, so a paused runtime makes them simulated. Wall
//! time is the host's, or else follows the runtime's from a chosen start.

use std::time::Duration;

pub use tokio::time::Instant;

use crate::model::{Moment, Timestamp};

#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    simulated_from: Option<(Timestamp, Instant)>,
}

impl Clock {
    pub fn system() -> Self {
        Self::default()
    }

    /// Reads `start` at this moment.
    pub fn simulated(start: Timestamp) -> Self {
        Self { simulated_from: Some((start, Instant::now())) }
    }

    /// To the millisecond, which keeps marks short.
    pub fn now(self) -> Timestamp {
        let now = self.simulated_from.map_or_else(Timestamp::now, |(start, origin)| start.plus(origin.elapsed()));
        Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
    }

    pub fn instant(self) -> Instant {
        Instant::now()
    }

    pub async fn sleep(self, span: Duration) {
        tokio::time::sleep(span).await;
    }

    pub async fn sleep_until(self, instant: Instant) {
        tokio::time::sleep_until(instant).await;
    }

    /// None if `deadline` comes first.
    pub async fn before<T>(self, deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
        tokio::time::timeout_at(deadline, work).await.ok()
    }
}
