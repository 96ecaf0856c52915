//! Whether a person's `hand-back` may return a PV. Its provisioner may then delete the volume with no snapshot.

use super::{Case, Finding, Judge, Reason};
use crate::domain::{
    advice::{Advice, SweepOrder},
    inventory::{Absence, Source},
    model::{AttachmentState, Class, Phase, Pv, SnapshotState, Volume, VolumeState},
    stored::{mark::Mark, snapshot::SafetySnapshot, takeover},
};

impl Judge<'_> {
    /// Whether EC2's volumes, instances and snapshots were read, and in the cluster's own account.
    pub fn sees_ec2(&self) -> bool {
        let sources = [Source::Account, Source::Volumes, Source::Instances, Source::Snapshots];
        !sources.into_iter().any(|source| self.inventory.lacks(source))
    }

    /// Why this PV must stay taken over. `is_named` says that the person named its volume.
    pub fn refusal_of_hand_back(&self, pv: &Pv, is_named: bool) -> Option<Finding> {
        let id = pv.volume.as_ref()?;
        if !takeover::is_taken_over(pv) {
            return None;
        }
        let case = self.case(id);
        if case.is_about_to_be_released(pv) {
            let message =
                "its claim is being deleted, and its provisioner would then delete the volume with no last snapshot";
            return Some(Reason::ClaimTerminating.because(message).advising(case.how_to_keep()));
        }
        if pv.is_released() { case.refusal_of_hand_back(is_named) } else { None }
    }

    /// Whether `hand-back` would return every PV that is taken over.
    pub fn would_accept_hand_back(&self) -> bool {
        self.inventory.cluster.pvs.values().all(|pv| self.refusal_of_hand_back(pv, false).is_none())
    }
}

impl Case<'_> {
    /// Whether this PV of the volume will be released for deletion as soon as its claim is gone.
    pub fn is_about_to_be_released(&self, pv: &Pv) -> bool {
        let uid = pv.claim.as_ref().and_then(|claim| claim.uid.as_deref());
        let mut claims = uid.into_iter().flat_map(|uid| self.judge.index.claims_by_uid.iter(uid));
        pv.deletes && pv.phase == Phase::Bound && claims.all(|claim| claim.meta.deleted.is_some())
    }

    fn refusal_of_hand_back(&self, is_named: bool) -> Option<Finding> {
        let sees_ec2 = self.judge.sees_ec2();
        if let Some(finding) = self.unreadable(|source| matches!(source, Source::Objects(_))) {
            return Some(finding);
        }
        if self.judge.inventory.lacks(Source::State) {
            let message = "the shared state cannot be read, so a published protect would not be seen";
            return Some(Reason::Unreadable.because(message).advising(Advice::Doctor));
        }
        if !self.is_released() {
            let finding = Reason::Contested.because("another PV wants its volume kept");
            return Some(finding.advising(self.how_to_keep()));
        }
        if let Some(hold) = self.hold_on_hand_back(sees_ec2) {
            return Some(hold);
        }
        if !sees_ec2 && !is_named {
            let message = "EC2 cannot be read, so a tag that keeps its volume would not be seen; to return it even so, name the volume";
            return Some(Reason::Unreadable.because(message).advising(Advice::Doctor));
        }
        let is_gone = self.absence() == Some(Absence::Gone)
            || self.volume.is_some_and(|volume| volume.state == VolumeState::Deleting);
        if sees_ec2 && is_gone {
            return None;
        }
        if sees_ec2 && self.verdict().class.is_none() {
            return Some(self.verdict().finding);
        }
        let sweep = Advice::Sweep(SweepOrder { only: Some(self.id.clone()), ..SweepOrder::default() });
        match self.mark_as_released() {
            None => {
                let message =
                    "it has no mark, so another run has seen a hold, perhaps from protect in its configuration";
                Some(Reason::Unmarked.because(message).advising(self.how_to_keep()))
            }
            Some(mark) if self.awaits_last_snapshot(&mark) => {
                let message =
                    "the janitor has asked to detach its volume, and has no recent snapshot of the free volume";
                Some(Reason::AwaitingSnapshot.because(message).advising(sweep))
            }
            Some(_) if self.snapshots().iter().any(|it| it.is_for_claim) && !self.is_saved_for_kubernetes() => {
                let message = "the janitor has deleted its claim, and has no recent snapshot of the free volume";
                Some(Reason::AwaitingSnapshot.because(message).advising(sweep))
            }
            Some(_) => None,
        }
    }

    fn hold_on_hand_back(&self, sees_ec2: bool) -> Option<Finding> {
        let hold = self.holds(Class::Released).into_iter().next();
        if hold.is_some() || sees_ec2 {
            return hold;
        }
        // Without EC2 nothing shows where the volume is attached, so any Node that reports it in use holds it.
        let node = self.judge.inventory.cluster.nodes.values().find(|node| node.in_use.contains(self.id))?;
        let finding = Reason::Mounted.because(format!("the kubelet of {} reports it in use", node.meta.name()));
        Some(finding.advising(Advice::ListPodsOn(node.meta.key.name.clone())))
    }

    /// Whether the janitor has asked to detach the volume under this mark, and has no snapshot of the free volume yet.
    pub fn awaits_last_snapshot(&self, mark: &Mark) -> bool {
        self.was_asked_to_detach(mark) && !self.is_saved_for_kubernetes()
    }

    fn was_asked_to_detach(&self, mark: &Mark) -> bool {
        let is_attached = |volume: &Volume| volume.attachments.iter().any(|it| it.state == AttachmentState::Attached);
        let Some(last) = &mark.last else { return false };
        match self.volume {
            _ if last.on.is_some() => true,
            Some(volume) => !is_attached(volume),
            // EC2 does not show the volume. A failure clears the instance from the mark, so any failure may have been a
            // detach.
            None => mark.failures > 0,
        }
    }

    /// Whether Kubernetes may delete the volume now: it has a usable last snapshot, or snapshots are off and it has
    /// none.
    pub fn is_saved_for_kubernetes(&self) -> bool {
        let newest = self.snapshots().last();
        // The snapshot must belong to the current mark. A snapshot from an earlier mark lacks what was written since
        // then.
        let mark_id = self.mark_as_released().map(|mark| mark.id());
        let is_last = |snapshot: &SafetySnapshot| {
            snapshot.state == SnapshotState::Completed
                && snapshot.free_since.is_some()
                && mark_id.as_ref() == Some(&snapshot.mark_id)
                && (snapshot.is_pinned() || !snapshot.is_too_near_expiry_at(self.judge.now, self.judge.retention))
        };
        let has_last_snapshot = self.volume.is_some_and(Volume::is_free) && newest.is_some_and(is_last);
        has_last_snapshot || (!self.judge.policy.config.snapshot.enabled && newest.is_none())
    }
}
