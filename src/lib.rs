//! Finds and safely clears the EBS volumes that Kubernetes leaves behind on AWS.
//!
//! The product is the `ebs-janitor` command; this library exposes nothing but its entry point.
//! `docs/architecture.md` describes the layers.

#![forbid(unsafe_code)]
#![cfg_attr(not(feature = "live"), allow(dead_code, unused_imports))]

#[cfg(feature = "offline")]
mod adapters;
#[cfg(feature = "offline")]
mod cli;
mod domain;
mod engine;
mod sim;
mod views;

#[cfg(feature = "offline")]
pub use cli::run;
