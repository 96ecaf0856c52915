//! The outside world. Each adapter is the only user of its library, and makes one attempt a call.

pub mod cluster;
pub mod ec2;
pub mod files;
pub mod journal;
pub mod offline;
mod rotation;
pub mod telemetry;
