//! Finds and safely clears the EBS volumes that Kubernetes leaves behind on AWS.
//!
//! The product is the `ebs-janitor` command; this library exposes nothing but its entry point.
//! `docs/architecture.md` describes the layers, which are listed here from the inside out.

#![forbid(unsafe_code)]
#![cfg_attr(not(feature = "live"), allow(dead_code, unused_imports))]

// Pure: no I/O and no clock.
mod diagnose;
mod doctor;
#[cfg(test)]
mod fixture;
mod inventory;
mod judge;
mod model;
// Declared here, because the end-to-end tests include `model` by its path.
#[cfg(test)]
#[path = "model/tests.rs"]
mod model_tests;
mod plan;
mod policy;
mod ports;
mod report;
mod stored;

// Files that users bring.
mod config;
mod text;
mod yaml;

// Orchestration, through the ports and on an injected clock.
mod clock;
mod execute;
mod janitor;
mod lease;
mod observe;
mod pace;
mod recovery;
mod shared_state;
mod sweep;
mod witness;

// A simulated world, for the demo and the tests.
mod sim;

// Adapters to the outside, and the commands that wire them up.
#[cfg(feature = "live")]
mod cli;
#[cfg(feature = "live")]
mod cluster;
#[cfg(feature = "live")]
mod ec2;
#[cfg(feature = "live")]
mod journal;
#[cfg(feature = "live")]
mod offline;
#[cfg(feature = "live")]
mod rotation;
#[cfg(feature = "live")]
mod telemetry;

#[cfg(feature = "live")]
pub use cli::run;
