//! The outside world. Each adapter is the only user of its library, and makes one attempt a call.

#[cfg(feature = "live")]
pub mod cluster;
#[cfg(feature = "live")]
pub mod ec2;
pub mod files;
pub mod host;
pub mod journal;
pub mod offline;
#[cfg(feature = "live")]
mod rotation;
mod slim;
pub mod telemetry;
