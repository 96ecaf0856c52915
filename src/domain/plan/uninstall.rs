//! Which marks `uninstall` removes, and which must stay.

use std::collections::BTreeSet;

use super::{MarkLocation, Planner, marks};
use crate::domain::{
    judge::Case,
    model::{Class, Kind, ObjectRef, Pv, Symbol, VolumeId, tags},
    stored::{mark::Mark, takeover},
};

#[derive(Debug, Default, PartialEq)]
pub struct Unmarking {
    pub volumes: Vec<(VolumeId, MarkLocation)>,
    /// VolumeAttachments that are marked as stale.
    pub records: Vec<ObjectRef>,
    /// The volumes whose marks stay, since work on them has begun or their PV stays taken over.
    pub staying: BTreeSet<VolumeId>,
}

impl Planner<'_> {
    /// Sorts the marks into those that `uninstall` removes and those that stay. `handed_back` names the PVs that have
    /// just been handed back, or that would be.
    pub fn unmarking(&self, handed_back: &BTreeSet<Symbol>) -> Unmarking {
        let judge = self.judge;
        let mut unmarking = Unmarking::default();
        for case in judge.volume_ids().into_iter().map(|id| judge.case(id)) {
            let on_pvs = case.pvs.iter().filter(|pv| pv.mark.is_some()).map(|pv| {
                let location = MarkLocation::Pv(pv.meta.reference(Kind::PersistentVolume));
                (location, handed_back.contains(&pv.meta.key.name) || may_be_unmarked(&case, pv))
            });
            for (location, may_go) in
                on_pvs.chain(in_tags(&case)).chain(marks::warning(&case).map(|location| (location, true)))
            {
                if may_go {
                    unmarking.volumes.push((case.id.clone(), location));
                } else {
                    unmarking.staying.insert(case.id.clone());
                }
            }
        }
        let marked = judge.inventory.cluster.attachments.values().filter(|record| record.mark.is_some());
        unmarking.records = marked.map(|record| record.meta.reference(Kind::VolumeAttachment)).collect();
        unmarking
    }
}

/// A PV that stays taken over needs its mark, or no later `hand-back` would return it.
fn may_be_unmarked(case: &Case, pv: &Pv) -> bool {
    let is_idle = |mark: Mark| {
        mark.last.is_none()
            || (mark.class == Class::ExpiredClaim && !case.is_claim_going())
            || (mark.class == Class::Released && !case.awaits_last_snapshot(&mark))
    };
    !takeover::is_taken_over(pv) && pv.mark.as_deref().and_then(Mark::parse).is_none_or(is_idle)
}

/// Each tag that holds a mark of this cluster, with `true` if no work has begun under that mark.
fn in_tags(case: &Case) -> impl Iterator<Item = (MarkLocation, bool)> {
    let of_sweep = marks::places(case).into_iter().find(MarkLocation::is_tag).zip(marks::in_tag(case, tags::MARK));
    let is_ours = |mark: &Mark| mark.binding == case.binding(mark.class);
    let of_discard =
        marks::in_tag(case, tags::DISCARD).filter(is_ours).map(|it| (MarkLocation::DiscardTag(case.id.clone()), it));
    of_sweep.into_iter().chain(of_discard).map(|(location, mark)| (location, mark.last.is_none()))
}
