//! The time for everything above the adapters: the host's time, or the simulated time of a paused runtime.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub use crate::domain::model::Instant;
use crate::domain::model::{Moment, Time, Timestamp};

/// Unlike std's `Instant`, this clock keeps running while the host is suspended, so evidence and the Lease still
/// expire.
#[cfg(target_os = "linux")]
const SINCE_BOOT: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const SINCE_BOOT: ClockId = ClockId::Monotonic;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    simulated_from: Option<(Timestamp, tokio::time::Instant)>,
}

impl Clock {
    pub fn system() -> Self {
        Self { simulated_from: None }
    }

    /// A simulated clock that shows `start` now.
    pub fn simulated(start: Timestamp) -> Self {
        Self { simulated_from: Some((start, tokio::time::Instant::now())) }
    }

    /// The wall-clock time, cut to the millisecond so that marks stay short.
    pub fn now(self) -> Timestamp {
        let now = self.simulated_from.map_or_else(Timestamp::now, |(start, origin)| start.plus(origin.elapsed()));
        Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
    }

    pub fn instant(self) -> Instant {
        Instant(match self.simulated_from {
            Some((_, origin)) => origin.elapsed(),
            None => clock_gettime(SINCE_BOOT).try_into().expect("the host has booted"),
        })
    }

    pub fn time(self) -> Time {
        Time { instant: self.instant(), wall: self.now() }
    }

    pub async fn sleep(self, span: Duration) {
        tokio::time::sleep(span).await;
    }

    pub async fn sleep_until(self, instant: Instant) {
        self.sleep(instant - self.instant()).await;
    }

    /// Runs `work`, and returns `None` if `deadline` comes first.
    pub async fn before<T>(self, deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
        tokio::time::timeout(deadline - self.instant(), work).await.ok()
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{env, process::Command};

    use super::*;

    /// This test runs itself again, in a time namespace that looks like a host after 30 years of sleep.
    #[test]
    fn time_asleep_counts() {
        const ASLEEP: u64 = 1_000_000_000;
        if env::var_os("HAS_SLEPT").is_some() {
            return assert!(Clock::system().instant() > Instant(Duration::from_secs(ASLEEP)));
        }
        let mut unshare = Command::new("unshare");
        unshare.args(["--user", "--map-root-user", "--time", "--fork", "--boottime", &ASLEEP.to_string()]);
        let output = unshare.arg(env::current_exe().unwrap()).arg("time_asleep_counts").env("HAS_SLEPT", "1").output();
        let output = output.expect("util-linux should be installed");
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
}
