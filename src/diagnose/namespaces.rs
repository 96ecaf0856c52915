//! Why a namespace stays Terminating.

use std::collections::BTreeMap;

use super::{
    Cause, Diagnosis, Name, Obstacle, Sort,
    obstacle::{self, CHECK_CONTROLLERS},
    text::some_of,
};
use crate::{
    inventory::Inventory,
    model::{Key, Meta, Namespace},
};

const DISCOVERY_FAILED: [&str; 2] =
    ["NamespaceDeletionDiscoveryFailure", "NamespaceDeletionGroupVersionParsingFailure"];
const CONTENT_REMAINS: [&str; 3] =
    ["NamespaceDeletionContentFailure", "NamespaceContentRemaining", "NamespaceFinalizersRemaining"];

pub fn within<'a, T>(objects: &'a BTreeMap<Key, T>, namespace: &str) -> impl Iterator<Item = &'a T> {
    let from = objects.range(Key::new(namespace, "")..);
    from.take_while(move |(key, _)| key.namespace == namespace).map(|(_, object)| object)
}

/// Its pods and claims. Of other kinds, only its conditions tell.
fn contents<'a>(inventory: &'a Inventory, namespace: &str) -> Vec<(Name, &'a Meta)> {
    let pods = within(&inventory.pods, namespace).map(|pod| (Sort::Pod, &pod.meta));
    let claims = within(&inventory.claims, namespace).map(|claim| (Sort::Claim, &claim.meta));
    pods.chain(claims).map(|(sort, meta)| (Name::of(sort, meta), meta)).collect()
}

impl Diagnosis<'_> {
    pub(super) fn of_namespace(&self, namespace: &Namespace) -> Option<Obstacle> {
        let deleted = namespace.meta.deleted?;
        let name = Name::of(Sort::Namespace, &namespace.meta);
        let said = |conditions: &[&str]| {
            let messages: Vec<&str> =
                conditions.iter().filter_map(|kind| namespace.conditions.get(*kind)).map(String::as_str).collect();
            (!messages.is_empty()).then(|| messages.join("; "))
        };
        let contents = contents(self.judge.inventory, &name.name);
        let holds = format!("it still holds {}", some_of(contents.iter().map(|(name, _)| name)));

        let obstacle = if let Some((going, _)) = contents.iter().find(|(_, meta)| meta.deleted.is_some()) {
            Cause::ContentRemaining.because(holds).then(name.explain_command()).behind(going.clone())
        } else if let Some(failure) = said(&DISCOVERY_FAILED) {
            Cause::ApiUnavailable
                .because(format!(
                    "Kubernetes cannot tell whether it is empty until an API is repaired or removed: {failure}"
                ))
                .then("kubectl get apiservices")
        } else if let Some(remains) = said(&CONTENT_REMAINS) {
            Cause::ContentRemaining
                .because(format!("Kubernetes has not been able to empty it: {remains}"))
                .then(format!("kubectl describe {name}"))
        } else if !contents.is_empty() {
            Cause::ContentRemaining
                .because(format!(
                    "{holds}, which nothing has begun to delete; if that lasts over a minute, \
                     check that kube-controller-manager runs"
                ))
                .then(CHECK_CONTROLLERS)
        } else if namespace.meta.finalizers == ["kubernetes"] {
            obstacle::awaiting_controller("Kubernetes has not yet confirmed that it is empty")
        } else {
            obstacle::finalizers(&name, &namespace.meta.finalizers)
        };
        Some(obstacle.since(deleted))
    }
}
