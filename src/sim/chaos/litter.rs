//! Checks what the janitors leave behind. In the end they may only leave the shared state, the Lease, and what they
//! keep on purpose: the tag `ebs-janitor/retained`, and the marks and takeovers of volumes that may not go.

use super::{Run, referee::NEEDED_AT, truth::Life};
use crate::{
    domain::{
        model::{Class, HOUR, Snapshot, SnapshotState, tags},
        policy::{Config, Protect},
        stored::{mark::Mark, state::State},
    },
    sim::scene::is_left_to_provisioner,
};

impl Run {
    fn shared_state(&self) -> State {
        let cluster = self.world.cluster.borrow();
        cluster.state.value.as_deref().map(|text| State::parse(text).expect("it is whole")).unwrap_or_default()
    }

    /// Removes `protect` from a person's configuration once the janitors have published their settings. A person's
    /// machine has no copy of the masters' `protect`, so the command must read it from the shared state.
    pub(super) fn forget_what_is_published(&self, config: &mut Config) {
        if !self.shared_state().settings.is_empty() {
            config.protect = Protect::default();
        }
    }

    /// Describes something that the janitors have yet to tidy away.
    pub(super) fn litter(&self) -> Option<String> {
        (self.lingering_snapshot())
            .or_else(|| self.lives.iter().find_map(|life| self.needless_mark(life)))
            .or_else(|| self.stale_removal_in_state())
    }

    /// Finds a snapshot that should have expired or lost its pin, because the work on its volume is over.
    fn lingering_snapshot(&self) -> Option<String> {
        let ec2 = self.world.ec2.borrow();
        let is_brief = self.scenario.retentions.iter().all(|retention| *retention < HOUR);
        // A pin is a date in the year 9000.
        let is_pinned = |snapshot: &Snapshot| snapshot.tags.get(NEEDED_AT).is_some_and(|at| at.starts_with("9000"));
        let is_done_with = |snapshot: &Snapshot| {
            let Some(id) = &snapshot.volume else { return false };
            let Some(volume) = ec2.volumes.get(id) else { return true };
            let is_unmarked = |life: &Life| {
                let cluster = self.world.cluster.borrow();
                cluster.pv(&life.disk.pv).is_some_and(|pv| pv.mark.is_none()) && !volume.tags.contains_key(tags::MARK)
            };
            !ec2.hanging_snapshots.contains(id)
                && self.lives.iter().any(|life| life.disk.id == *id && is_unmarked(life))
        };
        let lingers =
            |it: &&Snapshot| it.state != SnapshotState::Pending && (is_brief || is_pinned(it)) && is_done_with(it);
        ec2.snapshots.values().find(lingers).map(|snapshot| format!("{}: it never expires", snapshot.id))
    }

    /// Reports a mark that is left on a wanted volume.
    fn needless_mark(&self, life: &Life) -> Option<String> {
        let ec2 = self.world.ec2.borrow();
        let cluster = self.world.cluster.borrow();
        let volume = ec2.volumes.get(&life.disk.id)?;
        let pv = cluster.pv(&life.disk.pv)?;
        let on_pv = pv.mark.as_deref().and_then(Mark::parse);
        let may_be_stale = |mark: &Mark| mark.class == Class::StaleAttachment && !volume.attachments.is_empty();
        let is_needless = on_pv.is_some_and(|mark| !may_be_stale(&mark)) || volume.tags.contains_key(tags::MARK);
        (self.is_wanted(life) && is_needless).then(|| format!("{}: it is wanted, and keeps a mark", life.disk.id))
    }

    /// Finds a volume that is gone, although the shared state says that its removal is under way.
    fn stale_removal_in_state(&self) -> Option<String> {
        let state = self.shared_state();
        let ec2 = self.world.ec2.borrow();
        let under_way = state.history.removals.iter().filter(|it| it.is_under_way()).map(|removal| &removal.volume);
        // If EC2 calls an id malformed, a janitor can never see that the volume is gone.
        let is_gone = |id: &&_| !ec2.volumes.contains_key(*id) && !ec2.malformed.contains(*id);
        let open = under_way.chain(state.savings.pending.keys()).find(is_gone)?;
        Some(format!("{open}: it is gone, and the savings or the history have it as under way"))
    }

    /// After `uninstall`, a PV has a mark only if it stays taken over or work on it has begun.
    pub(super) fn check_uninstalled(&mut self) {
        let is_littered = |life: &&Life| {
            let cluster = self.world.cluster.borrow();
            let Some(pv) = cluster.pv(&life.disk.pv) else { return false };
            let mark = pv.mark.as_deref().and_then(Mark::parse);
            is_left_to_provisioner(pv) && mark.is_some_and(|mark| mark.last.is_none_or(|last| last.on.is_none()))
        };
        if let Some(id) = self.lives.iter().find(is_littered).map(|life| life.disk.id.clone()) {
            self.report_violation(format!("{id}: uninstall has left its mark"));
        }
    }

    /// Checks that the savings and the history count only volumes that were really deleted.
    pub(super) fn check_savings(&mut self) {
        let state = self.shared_state();
        let deleted = self.world.ec2.borrow().deleted.clone();
        let counted = state.savings.all_time().removed.volumes as usize;
        if counted > deleted.len() {
            self.report_violation(format!("the savings count {counted} volumes, which is more than were deleted"));
        }
        let mut removals = state.history.removals.iter().filter(|removal| removal.deleted.is_some());
        if let Some(removal) = removals.find(|removal| !deleted.contains_key(&removal.volume)) {
            self.report_violation(format!("{}: the history has it as deleted, and it was not", removal.volume));
        }
    }
}
