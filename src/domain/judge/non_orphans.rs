//! What a volume is when it is not an orphan.

use super::{Case, Finding, Reason};
use crate::domain::{
    advice::Advice,
    model::{Phase, Pv, Volume, VolumeState, tags},
    name::{Name, ObjectKind},
};

/// The finding for a volume that some PV wants kept.
pub fn of_wanted(case: &Case) -> Finding {
    let keeper = case.pvs.iter().find(|pv| !pv.is_released());
    of_claim(case).unwrap_or_else(|| match keeper.map(|pv| pv.phase) {
        Some(Phase::Bound) => Reason::Bound.because("a claim uses its PV"),
        Some(Phase::Released | Phase::Failed) => Reason::Retained.because("its PV's reclaim policy keeps it"),
        _ => Reason::Unclaimed.because("its PV waits for a claim"),
    })
}

/// What is wrong with a Bound PV whose claim or namespace is going, or gone.
pub fn of_claim(case: &Case) -> Option<Finding> {
    case.pvs.iter().filter(|pv| pv.phase == Phase::Bound).find_map(|pv| trouble_with_claim(case, pv))
}

fn trouble_with_claim(case: &Case, pv: &Pv) -> Option<Finding> {
    let inventory = case.judge.inventory;
    let reference = pv.claim.as_ref()?;
    let (key, namespace) = (&reference.key, &reference.key.namespace);
    let claim = inventory
        .cluster
        .claims
        .get(key)
        .filter(|claim| reference.uid.as_ref().is_none_or(|uid| *uid == claim.meta.uid));
    let finding = match (claim, inventory.cluster.namespaces.get(namespace)) {
        (None, _) => Reason::ClaimGone.because(format!(
            "claim {key} is gone, but kube-controller-manager has not released the PV; check that it runs"
        )),
        (Some(claim), _) if claim.meta.deleted.is_some() => {
            let blocker = match case.judge.pods_naming(key).into_iter().find(|pod| pod.node.is_some()) {
                Some(pod) => format!("pod {}", pod.meta.name()),
                None => format!("its finalizers ({})", claim.meta.finalizers.join(", ")),
            };
            let remark = if case.is_taken_over() {
                "; its PV stays taken over, so only a janitor deletes the volume"
            } else {
                ""
            };
            Reason::ClaimTerminating.because(format!("claim {key} is Terminating, and waits for {blocker}{remark}"))
        }
        (Some(_), None) => {
            Reason::NamespaceGone.because(format!("namespace {namespace} was removed, and left claim {key} behind"))
        }
        (Some(_), Some(found)) if found.meta.deleted.is_some() => Reason::NamespaceTerminating.because(format!(
            "namespace {namespace} is Terminating, but kube-controller-manager has not deleted claim {key}"
        )),
        (Some(_), Some(_)) => return None,
    };
    Some(finding.advising(Advice::Explain(Name::new(ObjectKind::Volume, case.id))))
}

/// The finding for a volume that has no PV, but is not untracked.
pub fn without_pv(volume: &Volume) -> Finding {
    if volume.state == VolumeState::Deleting {
        Reason::Deleting.because("EC2 is deleting it")
    } else if let Some(snapshot) = volume.tags.get(tags::RESTORED_FROM) {
        Reason::Restored.because(format!("it was restored from {snapshot}"))
    } else if tags::is_unattributed(&volume.tags) {
        Reason::Unattributed
            .because("a provisioner made it, but it names no cluster and has no PV here; it is never touched")
    } else {
        Reason::NotProvisioned
            .because("no PV names it, and its tags do not show that this cluster provisioned and owns it")
    }
}
