//! The listeners of a run: logs, progress, health, metrics and notifications.

pub mod health;
pub mod http;
pub mod log;
pub mod metrics;
pub mod notify;
pub mod progress;
pub mod systemd;
