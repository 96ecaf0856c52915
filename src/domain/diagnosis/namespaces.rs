//! Why a namespace stays Terminating.

use super::{Cause, Diagnoser, Name, ObjectKind, Obstacle, obstacle};
use crate::domain::text::some_of;
use crate::domain::{
    advice::Advice,
    inventory::{Inventory, within},
    model::{Meta, Namespace},
};

const DISCOVERY_FAILED: [&str; 2] =
    ["NamespaceDeletionDiscoveryFailure", "NamespaceDeletionGroupVersionParsingFailure"];
const CONTENT_REMAINS: [&str; 3] =
    ["NamespaceDeletionContentFailure", "NamespaceContentRemaining", "NamespaceFinalizersRemaining"];

/// The pods and claims of the namespace. Other kinds are not read, so only the namespace's conditions show them.
fn contents<'a>(inventory: &'a Inventory, namespace: &str) -> Vec<(Name, &'a Meta)> {
    let pods = within(&inventory.cluster.pods, namespace).map(|pod| (ObjectKind::Pod, &pod.meta));
    let claims = within(&inventory.cluster.claims, namespace).map(|claim| (ObjectKind::Claim, &claim.meta));
    pods.chain(claims).map(|(kind, meta)| (Name::of(kind, meta), meta)).collect()
}

impl Diagnoser<'_> {
    pub(super) fn of_namespace(&self, namespace: &Namespace) -> Option<Obstacle> {
        let deleted = namespace.meta.deleted?;
        let name = Name::of(ObjectKind::Namespace, &namespace.meta);
        let said = |conditions: &[&str]| {
            let messages: Vec<&str> =
                conditions.iter().filter_map(|kind| namespace.conditions.get(*kind)).map(String::as_str).collect();
            (!messages.is_empty()).then(|| messages.join("; "))
        };
        let contents = contents(self.judge.inventory, &name.name);
        let holds = format!("it still holds {}", some_of(contents.iter().map(|(name, _)| name)));

        let obstacle = if let Some((going, _)) = contents.iter().find(|(_, meta)| meta.deleted.is_some()) {
            Cause::ContentRemaining.because(holds).advising(Advice::Explain(name.clone())).behind(going.clone())
        } else if let Some(failure) = said(&DISCOVERY_FAILED) {
            Cause::ApiUnavailable
                .because(format!(
                    "Kubernetes cannot tell whether it is empty until an API is repaired or removed: {failure}"
                ))
                .advising(Advice::ListApiServices)
        } else if let Some(remains) = said(&CONTENT_REMAINS) {
            Cause::ContentRemaining
                .because(format!("Kubernetes has not been able to empty it: {remains}"))
                .advising(Advice::Describe(name.clone()))
        } else if !contents.is_empty() {
            Cause::ContentRemaining
                .because(format!(
                    "{holds}, which nothing has begun to delete; if that lasts over a minute, \
                     check that kube-controller-manager runs"
                ))
                .advising(Advice::CheckControllers)
        } else if namespace.meta.finalizers == ["kubernetes"] {
            obstacle::awaiting_controller("Kubernetes has not yet confirmed that it is empty")
        } else {
            obstacle::finalizers(&name, &namespace.meta.finalizers)
        };
        Some(obstacle.since(deleted))
    }
}
