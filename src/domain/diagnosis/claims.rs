//! Why a claim stays Terminating, or has outlived its namespace.

use std::time::Duration;

use super::{
    Cause, Diagnoser, Name, ObjectKind, Obstacle,
    obstacle::{self, CLAIM_PROTECTION},
};
use crate::domain::{
    advice::Advice,
    model::{Claim, Moment},
};

/// A margin for comparing creation times, which are rounded down to the second and come from another host's clock.
const CREATION_SLACK: Duration = Duration::from_secs(2);

impl<'a> Diagnoser<'a> {
    pub(super) fn of_claim(&self, claim: &'a Claim) -> Option<Obstacle> {
        let inventory = self.judge.inventory;
        let meta = &claim.meta;
        // Namespaces are not watched, so a claim that is newer than the listing may be in a namespace that the listing
        // lacks.
        let was_listed = meta.created.plus(CREATION_SLACK) < inventory.listed_at
            && self.gaps.as_ref().is_none_or(|gaps| gaps.shows_namespaces());
        if was_listed && !inventory.cluster.namespaces.contains_key(meta.namespace()) {
            let message = "its namespace was removed before it was empty, so no controller will delete it; \
                           to finish the job, create the namespace again and then delete it";
            let recreate = Advice::CreateNamespace(meta.key.namespace.clone());
            return Some(Cause::NamespaceGone.because(message).advising(recreate).since(meta.deleted));
        }
        let Some(deleted) = meta.deleted else { return self.of_unbound_claim(claim) };
        let obstacle = self.used_by_pod(claim);
        Some(
            obstacle
                .unwrap_or_else(|| obstacle::finalizers(&Name::of(ObjectKind::Claim, meta), &meta.finalizers))
                .since(deleted),
        )
    }

    /// Kubernetes protects a claim for any scheduled pod that names it, even one that has finished.
    fn used_by_pod(&self, claim: &Claim) -> Option<Obstacle> {
        if !claim.meta.finalizers.iter().any(|finalizer| finalizer == CLAIM_PROTECTION) {
            return None;
        }
        let users = self.judge.pods_naming(&claim.meta.key).into_iter().filter(|pod| pod.node.is_some());
        // Prefer a pod that nobody has deleted, because no other row would show it.
        let user = users.clone().min_by_key(|pod| (pod.meta.deleted.is_some(), pod.finished))?;
        let pod = Name::of(ObjectKind::Pod, &user.meta);
        let others = match users.count() - 1 {
            0 => String::new(),
            more => format!(" (and {more} more)"),
        };
        let used = |how: &str| Cause::UsedByPod.because(format!("{pod}{others} {how}"));
        Some(match user.meta.deleted {
            Some(_) => used("is Terminating, and keeps the claim until it has gone").deferring_to(pod),
            None if user.finished => {
                let obstacle = used("has finished, but keeps the claim until it is deleted");
                self.advise_retain_first(
                    obstacle.advising(Advice::Delete(pod.clone())).behind(pod),
                    self.judge.volumes_of(user),
                )
            }
            None => used(
                "still uses the claim, which goes when that pod does; to keep the data, first set its PV to Retain",
            )
            .advising(Advice::Describe(pod.clone()))
            .behind(pod),
        })
    }
}
