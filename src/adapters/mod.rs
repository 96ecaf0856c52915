//! Access to the outside world. Each adapter is the only user of its library. An adapter tries each call once, and
//! leaves retries to the engine.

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
