//! Decides which of the removals that have started now count as savings.

use std::{collections::BTreeSet, time::Duration};

use super::{Assessment, Planner, marks, volume::needs_snapshot};
use crate::domain::{
    inventory::Absence,
    judge::Case,
    model::{Action, Class, MINUTE, Moment, VolumeId, VolumeState},
    stored::savings::{Pending, Settlement, month_of},
};

/// A mark that another host has written shows in a read within this time.
const MARK_SHOWS_WITHIN: Duration = MINUTE.saturating_mul(10);

impl Assessment<'_> {
    /// What the removal of this volume would save. A volume with no cluster is not counted, because there is no shared
    /// state to hold the count.
    pub fn saving(&self) -> Option<Pending> {
        if self.case.is_of_a_drill() {
            return None;
        }
        let judge = self.case.judge;
        let class = self.verdict.class.filter(|class| *class != Class::StaleAttachment)?;
        let retention = if needs_snapshot(&self.case, class) { self.case.retention(class) } else { Duration::ZERO };
        if !judge.inventory.has_cluster {
            return None;
        }
        let volume = self.case.volume?;
        Some(Pending::new(&volume.shape, judge.prices(), retention, judge.now))
    }
}

impl<'a> Planner<'a> {
    /// Finds the started removals that have ended. Any run does this for every volume, because the run that started a
    /// removal may have died.
    pub(super) fn settlement(&self) -> Option<Settlement> {
        let judge = self.judge;
        let pending_where = |condition: fn(&Case, &Pending) -> bool| -> BTreeSet<VolumeId> {
            let all = judge.inventory.cluster.state.savings.pending.iter();
            all.filter(|(id, pending)| condition(&judge.case(id), pending)).map(|(id, _)| id.clone()).collect()
        };
        let removed = pending_where(is_removed);
        let spared = pending_where(is_spared);
        if removed.is_empty() && spared.is_empty() {
            return None;
        }
        Some(Settlement { month: month_of(judge.now), removed, spared })
    }
}

fn is_removed(case: &Case, pending: &Pending) -> bool {
    match (case.volume, case.absence()) {
        // A volume that has a PV is polled until it is gone, so it is counted then. One update of the shared state then
        // covers all the volumes of that poll.
        (Some(volume), _) => volume.state == VolumeState::Deleting && case.pvs.is_empty(),
        (None, Some(Absence::Gone)) => true,
        (None, Some(Absence::Unlisted)) => case.pvs.is_empty(),
        (None, Some(Absence::Outdated | Absence::Malformed)) => false,
        (None, None) if case.judge.inventory.account.still_has(case.id) => false,
        // Trust the listing only if it is a whole second later than the start of the removal. The start is rounded down
        // to the second, and an earlier listing may not have had the volume yet.
        (None, None) => case.pvs.is_empty() && case.judge.inventory.listed_at.after(pending.started()).as_secs() > 0,
    }
}

/// Whether the removal was called off: the volume still exists, and has no mark.
fn is_spared(case: &Case, pending: &Pending) -> bool {
    let inventory = case.judge.inventory;
    let is_unmarked =
        || inventory.account.still_has(case.id) && marks::of_discard(case).is_none() && marks::of_sweep(case).is_none();
    // A discard that has refused a volume need not wait for another host's mark to show.
    let is_refused =
        || !case.judge.policy.order.tends_cluster() && case.is_in_scope() && case.verdict().action == Action::None;
    (inventory.listed_at.after(pending.started()) > MARK_SHOWS_WITHIN || is_refused()) && is_unmarked()
}
