//! What CloudWatch says of a volume: that something still writes to it, or since when nothing has used it.

use std::time::Duration;

use super::{Case, FleetVerdict, Judge};
use crate::domain::{
    model::{Action, Class, MINUTE, Moment, Phase, Timestamp, VolumeId, tags},
    stored::mark::Mark,
};

/// A write holds an orphan for this long.
pub const WRITES_COUNT_FOR: Duration = MINUTE.saturating_mul(20);
/// A write this soon after the volume got stuck may be its last pod's.
const LAST_POD_WRITES_WITHIN: Duration = MINUTE.saturating_mul(5);

impl Case<'_> {
    /// Since when Kubernetes has been trying to delete the volume, its claim or its namespace. This is never an
    /// object's creation time, because a volume that served for years may have been stuck for only a minute.
    pub fn stuck_in_kubernetes_since(&self) -> Option<Timestamp> {
        let released = self.pvs.iter().filter(|pv| pv.is_released()).filter_map(|pv| pv.last_transition).max();
        let claims = self.claims().filter_map(|claim| claim.meta.deleted);
        let bound = self.pvs.iter().filter(|pv| pv.phase == Phase::Bound);
        let namespaces = &self.judge.inventory.cluster.namespaces;
        let namespaces = bound.filter_map(|pv| namespaces.get(&pv.claim.as_ref()?.key.namespace)?.meta.deleted);
        released.or_else(|| claims.chain(namespaces).min())
    }

    /// The time after which a write cannot have come from the volume's last pod. None if no write could hold the volume
    /// now.
    fn writes_count_from(&self) -> Option<Timestamp> {
        let is_up = |instance| !self.judge.is_down(instance);
        if !self.attachments().iter().any(|attachment| attachment.instance.as_ref().is_some_and(is_up)) {
            return None;
        }
        let in_tag = || self.volume?.tags.get(tags::MARK).map(|text| text.as_str());
        let text = self.pv().map_or_else(in_tag, |pv| pv.mark.as_deref());
        let mark = text.and_then(Mark::parse).filter(|mark| mark.binding == self.binding(mark.class));
        // A reviewed plan lets the grace period count from its audit, so the writes must count from then too.
        let plan = self.judge.policy.order.scope().plan.as_ref();
        let audited = plan.filter(|plan| plan.rows.contains_key(self.id)).map(|plan| plan.audited);
        let starts = [mark.map(|mark| mark.since), audited, self.stuck_in_kubernetes_since()];
        let stuck_since = starts.into_iter().flatten().min()?;
        let from = stuck_since.plus(LAST_POD_WRITES_WITHIN);
        if from < self.judge.now { Some(from) } else { None }
    }

    /// Whether an answer from CloudWatch could hold the volume. AWS bills each query, so CloudWatch is asked about
    /// writes only if this is true.
    pub fn could_be_held_by_writes(&self) -> bool {
        self.writes_count_from().is_some()
    }

    /// The time of a recent write which shows that something unknown to Kubernetes uses the volume.
    pub(super) fn recent_write(&self) -> Option<Timestamp> {
        let last = *self.judge.inventory.account.writes.last.get(self.id)?;
        let is_recent = self.judge.now.after(last) <= WRITES_COUNT_FOR;
        (is_recent && last > self.writes_count_from()?).then_some(last)
    }

    /// The latest known use of a free volume. `in_kubernetes` is the exact time that Kubernetes gives, if it gives one.
    pub fn unused_since(&self, in_kubernetes: Option<Timestamp>) -> Option<Timestamp> {
        if !self.attachments().is_empty() {
            return None;
        }
        let advisory = &self.judge.inventory.advisory;
        let exact = in_kubernetes.max(advisory.seen_attached.get(self.id).copied());
        match advisory.dates.get(self.id).and_then(|answer| answer.day) {
            // CloudWatch knows only the day, so an exact time within that day says more.
            Some((start, end)) if exact.is_none_or(|exact| exact < start) => Some(end.min(self.judge.now)),
            _ => exact,
        }
    }
}

impl<'a> Judge<'a> {
    /// The free volumes that count as waste. CloudWatch is asked when each of them was last attached.
    pub fn volumes_to_date(&'a self) -> Vec<VolumeId> {
        let is_waste = |case: &Case| {
            if self.inventory.has_cluster || self.policy.order.discard().is_some() {
                let is_orphan = || matches!(case.verdict().class, Some(Class::Untracked | Class::Discarded));
                case.is_of_concern() && case.is_in_scope() && (case.idle().is_some() || is_orphan())
            } else {
                matches!(case.fleet_verdict(), FleetVerdict::Stray { is_waste: true, .. })
            }
        };
        let free = self.inventory.account.current_volumes().filter(|volume| volume.is_free());
        free.filter(|volume| is_waste(&self.case(&volume.id))).map(|volume| volume.id.clone()).collect()
    }

    /// The attached orphans that this configuration would act on, unless CloudWatch shows a write.
    pub fn orphans_to_check_for_writes(&'a self) -> Vec<VolumeId> {
        let is_candidate =
            |case: &Case| case.could_be_held_by_writes() && case.is_in_scope() && case.verdict().action != Action::None;
        self.volume_ids().into_iter().filter(|id| is_candidate(&self.case(id))).cloned().collect()
    }
}
