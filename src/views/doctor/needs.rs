//! The kinds of write that a configuration can lead to.

use crate::domain::{
    model::{Action, Class},
    policy::{Policy, ReportOrDelete},
};

/// What `doctor` must check the rights for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Needs {
    /// The writes of every sweep: the Lease, the shared state, Events, the journal, and the tag that remembers Retain.
    pub writes: bool,
    pub marks_pvs: bool,
    pub marks_volumes: bool,
    pub snapshots: bool,
    pub detaches: bool,
    pub deletes_volumes: bool,
    pub deletes_pvs: bool,
    pub deletes_attachments: bool,
    pub deletes_pods: bool,
    pub expires_claims: bool,
    pub restores: bool,
    /// A person wants to run `discard`, whose rights do not depend on the configuration.
    pub discards: bool,
    pub sees_fleet: bool,
    /// A person wants to run `drill`. If no janitor leads, the drill's sweep runs with that person's rights.
    pub drills: bool,
}

impl Needs {
    pub fn of(policy: &Policy, restores: bool) -> Self {
        if policy.config.dry_run {
            return Self { restores, ..Self::default() };
        }
        let [released, untracked, stale] = [Class::Released, Class::Untracked, Class::StaleAttachment]
            .map(|class| policy.action(class) != Action::None);
        let expires_claims = policy.action(Class::ExpiredClaim) != Action::None;
        let deletes_pvs = policy.action(Class::Released) == Action::Delete || expires_claims;
        Self {
            writes: true,
            expires_claims,
            marks_pvs: released || stale || expires_claims || policy.config.released.take_over,
            marks_volumes: untracked,
            snapshots: (policy.config.snapshot.enabled && (released || untracked)) || expires_claims,
            detaches: released || untracked || stale,
            deletes_volumes: deletes_pvs || untracked,
            deletes_pvs,
            deletes_attachments: deletes_pvs || stale || policy.config.stale_records.action == ReportOrDelete::Delete,
            deletes_pods: policy.config.stuck_pods.action == ReportOrDelete::Delete,
            restores,
            ..Self::default()
        }
    }

    /// `writes` stays false, because it stands for the writes of a sweep, such as the Lease. `discards` stands for the
    /// writes of a discard.
    pub fn of_discard(restores: bool) -> Self {
        Self {
            snapshots: true,
            deletes_volumes: true,
            deletes_pvs: true,
            deletes_attachments: true,
            restores,
            discards: true,
            ..Self::default()
        }
    }

    pub fn of_drill() -> Self {
        Self { drills: true, writes: true, marks_pvs: true, deletes_pvs: true, restores: true, ..Self::default() }
    }

    /// The smallest of the janitor's IAM policies that covers these needs.
    pub fn iam_policy(&self) -> &'static str {
        if self.drills {
            "config/iam/drill.json"
        } else if self.discards {
            "config/iam/discard.json"
        } else if self.deletes_volumes {
            "config/iam/enforce.json"
        } else if self.writes {
            "config/iam/detach.json"
        } else {
            "config/iam/audit.json"
        }
    }

    /// A person who only restores needs no CloudWatch, and `restore.json` does not allow it.
    pub fn asks_cloudwatch(&self) -> bool {
        *self != Self { restores: true, ..Self::default() }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::domain::policy::Config;

    pub fn needs(yaml: &str) -> Needs {
        Needs::of(&Config::parse(yaml).unwrap().into(), false)
    }

    #[test]
    fn the_smallest_iam_policy_that_covers_the_configuration_is_chosen() {
        for (yaml, policy) in [
            ("untracked: {action: delete}", "audit"),
            ("{dryRun: false, released: {action: detach}, staleAttachments: {action: detach}}", "detach"),
            ("{dryRun: false, released: {action: report}, untracked: {action: delete}}", "enforce"),
            ("dryRun: false", "enforce"),
        ] {
            assert_eq!(needs(yaml).iam_policy(), format!("config/iam/{policy}.json"), "{yaml}");
        }
    }

    #[test]
    fn stale_records_alone_need_only_the_right_to_delete_them() {
        let needs =
            needs("{dryRun: false, released: {action: report, takeOver: false}, staleRecords: {action: delete}}");
        assert_eq!(needs, Needs { writes: true, deletes_attachments: true, ..Needs::default() });
    }

    #[test]
    fn stale_attachments_alone_need_no_snapshot() {
        let needs = needs("{dryRun: false, released: {action: report}, staleAttachments: {action: detach}}");
        assert!(needs.detaches && needs.marks_pvs && needs.deletes_attachments);
        assert!(!needs.snapshots && !needs.deletes_volumes && !needs.deletes_pvs);
    }
}
