//! The only user of the backoff crate, which is unmaintained, so that replacing it touches one file.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff};
use fastrand::Rng;

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(30);

/// A random factor from 0.75 to 1.25. The backoff crate's own jitter is not used, because it cannot be seeded.
pub fn jitter(rng: &mut Rng) -> f64 {
    0.75 + rng.f64() / 2.0
}

/// The delay after `failures` failures in a row.
pub fn after(failures: u32, rng: &mut Rng) -> Duration {
    let mut delays = ExponentialBackoffBuilder::new()
        .with_initial_interval(FIRST)
        .with_multiplier(2.0)
        .with_max_interval(LONGEST)
        .with_randomization_factor(0.0)
        .with_max_elapsed_time(None)
        .build();
    (0..failures.clamp(1, 16)).filter_map(|_| delays.next_backoff()).last().unwrap_or(LONGEST).mul_f64(jitter(rng))
}
