//! The decisions of a drill: where it is staged, what it may write, what counts as its own, and what it expects to see.

pub mod expectations;
mod plan;
mod remains;
mod steps;
#[cfg(test)]
mod tests;
mod writes;

pub use plan::{Plan, Request, Site};
pub use remains::{LeftBehind, Remains};
pub use steps::{Status, StepName, StepRecord};
pub use writes::{DrillChange, Write};

use crate::domain::{
    judge::Case,
    model::{Key, VolumeId},
    policy::{Order, Policy, ReportDetachOrDelete, Scope},
};

/// The name of the drill's claim. It is fixed, so that IAM and RBAC can confine a drill to what it makes, and so that
/// the next drill can find what this one left.
pub const CLAIM_NAME: &str = "ebs-janitor-drill";
/// The label that tells the drill's claim from somebody else's of the same name.
pub const LABEL: &str = "ebs-janitor/drill";
pub const DEFAULT_NAMESPACE: &str = "default";
pub const SIZE_GIB: i32 = 1;

pub fn claim_in(namespace: &str) -> Key {
    Key::new(namespace, CLAIM_NAME)
}

impl Case<'_> {
    /// A drill's volume is never forced off its node, and its removal is no saving.
    pub fn is_of_a_drill(&self) -> bool {
        self.claim_keys().iter().any(|key| key.name == CLAIM_NAME)
    }
}

/// The policy of the sweep that a drill runs itself when no janitor leads. It keeps the person's limits and `protect`.
pub fn policy_of_sweep(policy: &Policy, volume: &VolumeId) -> Policy {
    let mut policy = policy.clone();
    policy.config.dry_run = false;
    policy.config.released.action = ReportDetachOrDelete::Delete;
    policy.config.released.take_over = true;
    policy.config.snapshot.enabled = true;
    policy.released_grace = Some(std::time::Duration::ZERO);
    policy.order = Order::Sweep(Scope { volumes: [volume.clone()].into(), skips_upkeep: true, ..Scope::default() });
    policy
}
