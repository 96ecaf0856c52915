//! Arithmetic on wall-clock times that cannot panic, whatever a stored mark claims.

use std::{
    ops::{Add, Sub},
    time::Duration,
};

pub use jiff::Timestamp;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(60 * 60);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The length of a month in cost calculations.
pub const MONTH: Duration = DAY.saturating_mul(30);

/// A reading of a clock that never jumps, as the time since its own origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub Duration);

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span))
    }
}

/// The difference is zero if `earlier` is in fact later.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// One moment, as read from both the monotonic clock and the wall clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Time {
    pub instant: Instant,
    pub wall: Timestamp,
}

/// Arithmetic on timestamps that saturates and never panics.
pub trait Moment {
    fn plus(self, span: Duration) -> Timestamp;
    /// How long after `earlier` this time is. Zero if `earlier` is in fact later.
    fn after(self, earlier: Timestamp) -> Duration;
}

impl Moment for Timestamp {
    fn plus(self, span: Duration) -> Timestamp {
        self.checked_add(span).unwrap_or(Timestamp::MAX)
    }

    fn after(self, earlier: Timestamp) -> Duration {
        self.duration_since(earlier).try_into().unwrap_or_default()
    }
}

/// The two largest units of a duration, as kubectl prints ages: `45s`, `6m`, `3h20m`, `94d`.
pub fn roughly(span: Duration) -> String {
    let seconds = span.as_secs();
    let (large, small) = match seconds {
        0..60 => return format!("{seconds}s"),
        60..3600 => ((seconds / 60, 'm'), (seconds % 60, 's')),
        3600..86_400 => ((seconds / 3600, 'h'), (seconds / 60 % 60, 'm')),
        _ => ((seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h')),
    };
    if small.0 == 0 || large.0 >= 10 {
        format!("{}{}", large.0, large.1)
    } else {
        format!("{}{}{}{}", large.0, large.1, small.0, small.1)
    }
}

/// A time to the second, for people.
pub fn to_the_second(time: Timestamp) -> String {
    format!("{time:.0}")
}
