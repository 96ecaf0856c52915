//! Runs the binary against a real control plane and, over HTTP, the model of EC2.
//!
//! ```ignore
//! let world = World::new();
//! let orphan = world.disk().on(&world.worker).released();
//! let report = world.sweep().run().exits(0).report();
//! assert_eq!(report.action(&orphan), "delete");
//! world.assert_cleared(&orphan);
//! ```
//!
//! A crate that includes this module must also `use harness::{self as domain, model}` at its root, because the model of
//! EC2 imports those names.

// The tests and the benchmarks each use only a part of the harness.
#![allow(dead_code, unused_imports)]

#[path = "../../../src/sim/ec2/mod.rs"]
pub mod account;
#[path = "../../../src/domain/model/mod.rs"]
pub mod model;

mod control_plane;
mod disk;
mod ec2;
mod host;
mod in_tree;
mod janitor;
mod kube;
mod os;
mod process;
mod relay;
mod rights;
mod server;
mod webhook;
mod world;

use std::{
    thread,
    time::{Duration, Instant},
};

pub use account::DetachResponse;
pub use disk::*;
pub use ec2::*;
pub use host::*;
pub use in_tree::*;
pub use janitor::*;
use jiff::{SignedDuration, Timestamp};
pub use kube::*;
pub use os::*;
pub use process::*;
pub use relay::*;
pub use rights::*;
pub use serde_json::{Value, json};
pub use server::*;
pub use webhook::*;
pub use world::*;

/// The longest that any wait may take. Only a failing test reaches this limit, so it is long enough for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Waits until `find` finds something.
#[track_caller]
pub fn await_some<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(10);
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    await_some(what, || holds().then_some(()));
}

/// Lets time pass: for a period to run out, or to show that nothing happens meanwhile.
pub fn let_pass(seconds: u64) {
    thread::sleep(Duration::from_secs(seconds));
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}

/// Applies a JSON merge patch: objects merge, null removes, and anything else replaces.
pub fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else {
        *target = patch;
        return;
    };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        if value.is_null() {
            target.as_object_mut().unwrap().remove(&key);
        } else {
            merge(&mut target[key], value);
        }
    }
}

/// The elements of a JSON array. A missing array counts as empty, because Kubernetes leaves empty arrays out.
pub fn elements(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn time(value: &Value) -> Timestamp {
    text(value).parse().unwrap()
}

#[track_caller]
pub fn shift(value: &mut Value, minutes: i64) {
    *value = json!(time(value) + SignedDuration::from_mins(minutes));
}
