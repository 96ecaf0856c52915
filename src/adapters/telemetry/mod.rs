//! The listeners of a run: logs, progress, health, metrics and notifications.

#[cfg(feature = "live")]
pub mod health;
#[cfg(feature = "live")]
pub mod http;
#[cfg(feature = "live")]
pub mod intentions;
pub mod log;
#[cfg(feature = "live")]
pub mod metrics;
#[cfg(feature = "live")]
pub mod notify;
pub mod progress;
#[cfg(feature = "live")]
pub mod systemd;
