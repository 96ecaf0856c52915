//! Which of the volumes that were started on now count as saved.

use std::{collections::BTreeSet, time::Duration};

use super::{Assessment, Planner, marks, volume::needs_snapshot};
use crate::domain::{
    inventory::Absence,
    judge::Case,
    model::{Action, Class, MINUTE, Moment, VolumeId, VolumeState},
    stored::savings::{Pending, Settlement, month_of},
};

/// Longer than a read can lag behind the mark of another host.
const MARK_SHOWS_WITHIN: Duration = MINUTE.saturating_mul(10);

impl Assessment<'_> {
    /// What its removal would save. An ownerless volume has no cluster to count that in.
    pub fn saving(&self) -> Option<Pending> {
        if self.case.is_of_a_drill() {
            return None;
        }
        let (judge, class) = (self.case.judge, self.verdict.class.filter(|class| *class != Class::StaleAttachment)?);
        let retention = if needs_snapshot(&self.case, class) { self.case.retention(class) } else { Duration::ZERO };
        let volume = self.case.volume.filter(|_| judge.inventory.has_cluster)?;
        Some(Pending::new(&volume.shape, judge.prices(), retention, judge.now))
    }
}

impl<'a> Planner<'a> {
    /// Any run settles every volume, since the run that began on it may have died.
    pub(super) fn settlement(&self) -> Option<Settlement> {
        let judge = self.judge;
        let those = |is_one: fn(&Case, &Pending) -> bool| -> BTreeSet<VolumeId> {
            let all = judge.inventory.cluster.state.savings.pending.iter();
            all.filter(|(id, pending)| is_one(&judge.case(id), pending)).map(|(id, _)| id.clone()).collect()
        };
        let settlement =
            Settlement { month: month_of(judge.now), removed: those(is_removed), spared: those(is_spared) };
        Some(settlement).filter(|it| !(it.removed.is_empty() && it.spared.is_empty()))
    }
}

fn is_removed(case: &Case, pending: &Pending) -> bool {
    match (case.volume, case.absence()) {
        // One that has a PV is polled until it is gone, and one update then serves all of that poll.
        (Some(volume), _) => volume.state == VolumeState::Deleting && case.pvs.is_empty(),
        (None, Some(Absence::Gone)) => true,
        (None, Some(Absence::Unlisted)) => case.pvs.is_empty(),
        (None, Some(Absence::Outdated | Absence::Malformed)) => false,
        (None, None) if case.judge.inventory.account.still_has(case.id) => false,
        // The start is rounded down to the second, and an earlier listing may not have the volume yet.
        (None, None) => case.pvs.is_empty() && case.judge.inventory.listed_at.after(pending.started()).as_secs() > 0,
    }
}

fn is_spared(case: &Case, pending: &Pending) -> bool {
    let inventory = case.judge.inventory;
    let is_unmarked =
        || inventory.account.still_has(case.id) && marks::of_discard(case).is_none() && marks::of_sweep(case).is_none();
    // A discard that has refused a volume need not wait for another host's mark to show.
    let is_refused =
        || !case.judge.policy.order.tends_cluster() && case.is_in_scope() && case.verdict().action == Action::None;
    (inventory.listed_at.after(pending.started()) > MARK_SHOWS_WITHIN || is_refused()) && is_unmarked()
}
