//! The entries and updates to add to the cluster's history.

use super::{Assessment, Memory, Planner};
use crate::domain::{
    model::{SnapshotState, Volume, VolumeId},
    stored::{
        history::{Removal, RemovalEvent},
        savings::Settlement,
    },
};

impl Assessment<'_> {
    /// The history entry for this volume, if the work on it were to start now. A volume with no cluster gets no entry,
    /// because there is no shared state to hold it.
    pub fn removal(&self, memory: &Memory) -> Option<Removal> {
        // The history covers only the removals that count as savings.
        self.saving()?;
        let case = &self.case;
        let policy = self.case.judge.policy;
        let by = policy.order.discard().map_or(&policy.host, |order| &order.by);
        let pv = case.pv().map(|pv| pv.meta.name());
        let claims = case.claim_keys();
        let mut removal = Removal::new(case.id.clone(), pv, claims.first(), case.volume?.shape.size_gib, by);
        removal.class = self.verdict.class;
        removal.marked = Some(self.mark.as_ref()?.since);
        removal.taken_over = case.is_taken_over().then(|| memory.takeovers.unbroken_since.unwrap_or(case.judge.now));
        removal.was_attached = !case.attachments().is_empty();
        Some(removal)
    }
}

impl Planner<'_> {
    /// The changes that the inventory shows for the removals under way, and that their history entries do not have yet.
    pub(super) fn removal_events(&self, settled: Option<&Settlement>) -> Vec<(VolumeId, RemovalEvent)> {
        let judge = self.judge;
        let account = &self.judge.inventory.account;
        let event_of = |removal: &Removal| {
            let id = &removal.volume;
            if settled.is_some_and(|it| it.removed.contains(id)) {
                let all = account.snapshots.get(id).into_iter().flatten();
                let newest = all.rev().find(|snapshot| snapshot.state == SnapshotState::Completed);
                Some(RemovalEvent::Deleted { at: judge.now, snapshot: newest.map(|snapshot| snapshot.id.clone()) })
            } else if settled.is_some_and(|it| it.spared.contains(id)) {
                Some(RemovalEvent::Spared(judge.now))
            } else if removal.was_attached && removal.detached.is_none() && judge.policy.order.tends_cluster() {
                account.volume(id).is_some_and(Volume::is_free).then_some(RemovalEvent::Detached(judge.now))
            } else {
                None
            }
        };
        let under_way = judge.inventory.cluster.state.history.removals.iter().filter(|it| it.is_under_way());
        under_way.filter_map(|removal| Some((removal.volume.clone(), event_of(removal)?))).collect()
    }
}
