//! From a verdict to the next step: marks, grace, back-off and budget.

use std::time::Duration;

use super::{
    Awaited, AwaitedEnding, MarkLocation, Memory, Next, Planner, RemovalStage, Step, Wait, claims, marks,
    removal::Removal, removal_state::LONGEST_UNSEEN, takeover,
};
use crate::domain::{
    inventory::{Absence, Coverage},
    judge::{Case, Reason, Verdict},
    model::{Action, Class, MINUTE, Moment, SnapshotState, Timestamp, VolumeState},
    plan::{Bookkeeping, Destructive, Grounds, Protective, Task, VolumeId},
    stored::{
        mark::{Mark, Stage},
        snapshot::SafetySnapshot,
    },
};

/// How long EC2 gets for a change of state that has no timeout of its own.
pub const STALL_LIMIT: Duration = MINUTE.saturating_mul(30);

/// The planner's conclusions about one volume: its verdict, its mark and what comes next.
pub struct Assessment<'a> {
    pub case: Case<'a>,
    pub verdict: Verdict,
    /// The volume's mark, if it is still valid.
    pub mark: Option<Mark>,
    /// The id of a mark that is no longer valid.
    pub voids: Option<String>,
    /// When the volume's grace period ends. Set only if the verdict has an action.
    pub due: Option<Timestamp>,
    pub next: Option<Next>,
    /// When the free volume should be read again, whatever it waits for, so that its last snapshot still counts.
    pub read_by: Option<Timestamp>,
}

impl Assessment<'_> {
    pub fn mark_location(&self) -> MarkLocation {
        marks::home(&self.case)
    }

    pub fn carries_mark(&self) -> bool {
        !marks::places(&self.case).is_empty()
    }

    pub fn stuck_since(&self) -> Option<Timestamp> {
        let marks = self.mark.iter().filter(|mark| !mark.class.takes_claim());
        marks.map(|mark| mark.since).chain(self.case.stuck_in_kubernetes_since()).min()
    }

    /// How far the volume's removal has got, if the volume is marked.
    pub fn stage(&self) -> Option<RemovalStage> {
        let mark = self.mark.as_ref()?;
        let is_due = self.due.is_some_and(|due| due <= self.case.judge.now);
        let is_attached = !self.case.targets(mark.class).is_empty();
        let is_saved = self
            .newest_snapshot()
            .is_some_and(|snapshot| snapshot.free_since.is_some() && snapshot.state == SnapshotState::Completed);
        let is_going = self.case.volume.is_none_or(|volume| volume.state == VolumeState::Deleting);
        let awaits_last_snapshot = needs_snapshot(&self.case, mark.class) && !is_saved && !is_going;
        Some(match RemovalStage::of(mark, is_due) {
            RemovalStage::Snapshot | RemovalStage::Detach | RemovalStage::Force
                if !is_attached && awaits_last_snapshot =>
            {
                RemovalStage::Snapshot
            }
            RemovalStage::Snapshot | RemovalStage::Detach | RemovalStage::Force if !is_attached => RemovalStage::Delete,
            stage => stage,
        })
    }

    /// Whether the volume's detach may come sooner once its PVs have been taken over for long enough.
    pub(super) fn detach_counts_on_takeover(&self) -> bool {
        self.next.is_some() && self.case.is_taken_over() && !self.case.attachments().is_empty()
    }

    /// Whether a hand-back is still to come, which lets Kubernetes delete the volume.
    pub fn awaits_hand_back(&self) -> bool {
        takeover::leave_to_kubernetes(&self.case).is_some()
    }

    /// The newest snapshot of the volume's present removal.
    pub fn newest_snapshot(&self) -> Option<&SafetySnapshot> {
        let newest = self.case.snapshots().last()?;
        (newest.mark_id == self.mark.as_ref()?.id()).then_some(newest)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.next, Some(Next::Wait(Wait::BackOff(_))))
            || self.mark.as_ref().and_then(Mark::stage) == Some(Stage::Failed)
    }

    /// What must be read again before the volume's next step.
    pub(super) fn needs(&self) -> Coverage {
        let mut needs = self.case.needs();
        let is_past_snapshots = matches!(
            self.next,
            Some(
                Next::Await(Awaited::Deletion)
                    | Next::Do(
                        Step::Protective(Protective::Unmark(_) | Protective::TakeOverKept(_))
                            | Step::Bookkeeping(Bookkeeping::TakeOver(_) | Bookkeeping::RemindOwner { .. })
                    )
            )
        );
        let hands_back = matches!(self.next, Some(Next::Do(Step::Destructive(Destructive::LeaveToKubernetes(_)))));
        let has_snapshots = self.mark.as_ref().is_some_and(|mark| needs_snapshot(&self.case, mark.class));
        if (has_snapshots && !is_past_snapshots) || (hands_back && self.case.volume.is_some()) {
            needs.snapshots_of.insert(self.case.id.clone());
        }
        // Read the VolumeAttachments only before a destructive step, or for a stale attachment. For a released volume
        // they matter only once it is being removed.
        let is_at_stake = matches!(self.next, Some(Next::Do(Step::Destructive(_))));
        if !self.case.pvs.is_empty() && (is_at_stake || self.verdict.class == Some(Class::StaleAttachment)) {
            needs.attachments_of.insert(self.case.id.clone());
        }
        if is_at_stake && self.case.could_be_held_by_writes() {
            needs.writes_of.insert(self.case.id.clone());
        }
        let is_warning = matches!(self.next, Some(Next::Do(Step::Bookkeeping(Bookkeeping::WarnOwner { .. }))));
        if let Some(class) = self.verdict.class.filter(|class| class.takes_claim())
            && (is_at_stake || is_warning)
            && !self.case.is_claim_going()
        {
            needs.last_use_of.insert(self.case.id.clone(), self.case.idle_time_required(class).unwrap_or_default());
        }
        needs
    }
}

pub fn needs_snapshot(case: &Case, class: Class) -> bool {
    // If the janitor deleted the claim, it promised a snapshot, whatever `snapshot.enabled` says.
    let is_enabled = case.judge.policy.config.snapshot.enabled || case.snapshots().iter().any(|it| it.is_for_claim);
    class == Class::Discarded
        || class.takes_claim()
        || (is_enabled && matches!(class, Class::Released | Class::Untracked))
}

impl<'a> Planner<'a> {
    pub(super) fn of_volume(&self, id: &'a VolumeId, memory: Option<&Memory>) -> Option<Task<'a>> {
        let case = self.judge.case(id);
        if memory.is_none() && !case.is_of_concern() {
            return None;
        }
        let assessment = self.assess(case, memory.unwrap_or(&Memory::default()));
        let has_nothing_to_report =
            assessment.verdict.finding.reason.is_healthy() && assessment.next.is_none() && memory.is_none();
        if has_nothing_to_report {
            return None;
        }
        Some(Task {
            next: assessment.next.clone(),
            needs: assessment.needs(),
            grounds: Grounds::Volume(assessment.into()),
        })
    }

    pub fn assess(&self, case: Case<'a>, memory: &Memory) -> Assessment<'a> {
        let verdict = case.verdict();
        let found = marks::found(&case, memory);
        let mark = found.clone().filter(|mark| marks::counts(&case, &verdict, mark, memory));
        let due = match verdict.class {
            Some(class) if verdict.action != Action::None => Some(self.due(&case, class, mark.as_ref())),
            _ => None,
        };
        let mut assessment = Assessment { case, verdict, mark, voids: None, due, next: None, read_by: None };
        if !case.is_in_scope() {
            return assessment;
        }
        let verdict = &assessment.verdict;
        // Whether the verdict says enough to tell if the mark is still valid.
        let is_decisive = verdict.ends_orphanhood() || verdict.class.is_some_and(|class| class != Class::Vanished);

        let is_held_up = self.is_paused() || memory.retries.rest_until.is_some_and(|until| self.judge.now < until);
        let next = if is_unidentified(&case, verdict, memory) {
            Some(Next::Identify)
        } else if case.is_claim_read_outdated() {
            Some(Next::Await(Awaited::Release))
        } else if is_decisive
            && let Some(mark) = &found
            && let Some(step) = leftover_records(&case, mark, memory)
        {
            Some(Next::Do(step))
        } else if is_decisive {
            if assessment.mark.is_none() {
                assessment.voids = found.map(|mark| mark.id());
            }
            stray_marks(&assessment, is_held_up).map(Next::Do).or_else(|| self.advance(&assessment, memory))
        } else {
            // The mark normally disappears when its PV is removed. If that removal is delayed or not planned, remove
            // the mark by itself.
            let unmark = outlived_marks(&assessment).map(Next::Do);
            if is_held_up && unmark.is_some() { unmark } else { self.advance(&assessment, memory).or(unmark) }
        };
        // A change of deleter replaces any other plan, except a read of the volume or a protective step.
        let next = match (next, takeover::change_of_deleter(&assessment, memory)) {
            (next @ Some(Next::Identify | Next::Do(Step::Protective(_))), _) | (next, None) => next,
            (_, Some(step)) => Some(Next::Do(step)),
        };
        assessment.next = next.and_then(|next| self.restrain(next, memory));
        assessment.read_by = self.read_by(&assessment, memory);
        assessment
    }

    /// When to read the free volume again, so that its last snapshot stays valid. Otherwise each wait for a permit, and
    /// each back-off after a refused delete, would cost a new snapshot.
    fn read_by(&self, assessment: &Assessment, memory: &Memory) -> Option<Timestamp> {
        let seen = memory.removal.seen_free().filter(|seen| seen.is_unbroken_at(self.judge.now))?;
        let mark = assessment.mark.as_ref()?;
        let is_under_way = mark.stage().is_some_and(|stage| stage != Stage::Failed)
            && !matches!(assessment.next, None | Some(Next::Wait(Wait::Pause(_))));
        let has_snapshot = memory.removal.snapshot_request().expected_until().is_some()
            || assessment.case.snapshots().iter().any(|snapshot| snapshot.free_since.is_some());
        (is_under_way && has_snapshot).then(|| seen.last.plus(LONGEST_UNSEEN / 2))
    }

    pub(super) fn is_paused(&self) -> bool {
        self.judge.inventory.pause_at(self.judge.now).is_some()
    }

    /// When the volume's grace period, or the warning period of its claim, ends.
    fn due(&self, case: &Case, class: Class, mark: Option<&Mark>) -> Timestamp {
        let judge = self.judge;
        let since = mark.map_or(judge.now, |mark| mark.since);
        if class == Class::ExpiredClaim {
            // Nothing may shorten the warning period. Once the claim is being deleted, there is nothing left to wait
            // for.
            return if case.is_claim_going() { since } else { case.expiry_if_warned_at(since) };
        }
        if mark.is_some_and(|mark| judge.inventory.cluster.state.expediting(case.id, mark).is_some()) {
            return since;
        }
        let reviewed = judge.policy.order.scope().plan.as_ref().filter(|plan| {
            plan.rows.get(case.id).is_some_and(|row| row.binding == Some(case.binding(class)))
                && case.volume.and_then(|volume| volume.last_attached()) <= Some(plan.audited)
        });
        reviewed.map_or(since, |plan| since.min(plan.audited)).plus(judge.policy.grace(class))
    }

    /// What comes next on the way to the volume's removal. The caller applies any pause.
    fn advance(&self, assessment: &Assessment, memory: &Memory) -> Option<Next> {
        let Assessment { case, verdict, .. } = assessment;
        if let [hold] = &verdict.holds[..]
            && hold.reason == Reason::WrittenTo
        {
            return self.take_over_despite_writes(assessment, memory).map(Next::Do);
        }
        let Some(class) = verdict.class else { return claims::report_bad_expiry(case, memory) };
        let due = assessment.due?;
        let Some(volume) = case.volume else {
            let attachments = case.records().map(|record| record.meta.clone()).collect();
            return Some(Next::Do(Step::Destructive(Destructive::ClearRecords {
                attachments,
                pvs: case.pvs.iter().map(|pv| pv.meta.clone()).collect(),
            })));
        };
        let is_stalled = memory.removal.waiting_since().is_some_and(|since| self.as_of.after(since) >= STALL_LIMIT);
        if volume.state == VolumeState::Deleting || memory.removal.is_delete_accepted() {
            // If the deletion stalls, stop polling. When the volume does go, its PV is cleared as a vanished one.
            let records_wait = !case.pvs.is_empty() && verdict.action == Action::Delete && !is_stalled;
            return records_wait.then_some(Next::Await(Awaited::Deletion));
        }
        if class == Class::ExpiredClaim
            && let Some(step) = claims::tell_owner(assessment, due)
        {
            return Some(Next::Do(step));
        }
        let Some(mark) = &assessment.mark else {
            let hosts = if class == Class::StaleAttachment {
                case.targets(class).into_iter().cloned().collect()
            } else {
                Vec::new()
            };
            return Some(Next::Do(Step::Bookkeeping(Bookkeeping::Mark {
                class,
                binding: case.binding(class),
                attached: volume.last_attached(),
                hosts,
            })));
        };
        if mark.last.is_some()
            && let Some(why) = memory.retries.gives_up.clone()
        {
            return Some(Next::Do(Step::Bookkeeping(Bookkeeping::GiveUp(why))));
        }
        // The takeover waits for neither a back-off nor the budget.
        if class == Class::Released
            && due <= self.as_of
            && let Some(step) = takeover::take_over(case, mark, memory)
        {
            return Some(Next::Do(step));
        }
        match self.wait(case, mark, due) {
            Some(wait) => Some(Next::Wait(wait)),
            None => {
                Removal { case, volume, mark, memory, action: verdict.action, as_of: self.as_of, is_stalled }.next()
            }
        }
    }

    /// Takes the PV over although something still writes to the volume. A takeover loses no data, and it ends the
    /// provisioner's failing retries.
    fn take_over_despite_writes(&self, assessment: &Assessment, memory: &Memory) -> Option<Step> {
        let case = &assessment.case;
        let mark = assessment.mark.as_ref()?;
        let is_in_plan =
            self.judge.policy.order.scope().plan.as_ref().is_none_or(|plan| plan.rows.contains_key(case.id));
        let is_due = mark.class == Class::Released
            && self.judge.policy.action(Class::Released) != Action::None
            && self.due(case, Class::Released, Some(mark)) <= self.as_of;
        if is_due && is_in_plan { takeover::take_over(case, mark, memory) } else { None }
    }

    fn wait(&self, case: &Case, mark: &Mark, due: Timestamp) -> Option<Wait> {
        let state = &self.judge.inventory.cluster.state;
        let now = self.judge.now;
        let skips_back_off = mark.class.is_by_order()
            || state.expediting(case.id, mark).is_some_and(|order| mark.failures <= order.failures);
        let needs_budget = mark.last.is_none() && mark.class.is_budgeted() && !state.has_charged(case.id, now);
        if self.as_of < due {
            Some(Wait::Grace(due))
        } else if let Some(until) = mark.retry_at().filter(|until| self.as_of < *until && !skips_back_off) {
            Some(Wait::BackOff(until))
        } else if needs_budget && state.budget_left(self.judge.policy.config.limits.deletes_per_hour, now) == 0 {
            Some(Wait::Budget(state.next_refund(now)))
        } else {
            None
        }
    }
}

/// Whether reading the volume could lead to a step, or settle a verdict.
fn is_unidentified(case: &Case, verdict: &Verdict, memory: &Memory) -> bool {
    if case.volume.is_some() || verdict.finding.reason == Reason::Unreadable {
        return false;
    }
    let could_be = if case.pvs.is_empty() { Class::Untracked } else { Class::StaleAttachment };
    if verdict.finding.reason == Reason::Unconfirmed {
        return true;
    }
    case.absence() == Some(Absence::Outdated)
        && (memory.ending != AwaitedEnding::None || case.judge.policy.action(could_be) != Action::None)
}

/// Removes marks that are invalid or in the wrong location. Otherwise they would become valid again if the volume
/// returned to its earlier state.
fn stray_marks(assessment: &Assessment, is_held_up: bool) -> Option<Step> {
    let mut places = marks::places(&assessment.case);
    let will_be_replaced = assessment.verdict.action != Action::None && !is_held_up;
    if !places.is_empty() && (assessment.mark.is_some() || will_be_replaced) {
        let home = assessment.mark_location();
        let is_warned = assessment.verdict.class == Some(Class::ExpiredClaim);
        places.retain(|it| *it != home && !(is_warned && matches!(it, MarkLocation::Warning(_))));
    }
    (!places.is_empty()).then_some(Step::Protective(Protective::Unmark(places)))
}

/// Removes the marks of a volume that is gone. The volume can come back from the Recycle Bin, and its old mark must not
/// then be on a PV that stayed.
fn outlived_marks(assessment: &Assessment) -> Option<Step> {
    let Assessment { case, verdict, .. } = assessment;
    let is_left = case.absence() == Some(Absence::Gone) && verdict.finding.reason != Reason::Unreadable;
    if !is_left {
        return None;
    }
    let places = marks::places(case);
    if places.is_empty() { None } else { Some(Step::Protective(Protective::Unmark(places))) }
}

/// Removes the VolumeAttachments that are left after a stale attachment was detached from a host that is down. No
/// kubelet reports the unmount there, so Kubernetes would wait for ever.
fn leftover_records(case: &Case, mark: &Mark, memory: &Memory) -> Option<Step> {
    let judge = case.judge;
    let volume = case.volume?;
    let was_detaching =
        mark.class == Class::StaleAttachment && mark.last.is_some() && marks::is_bound_to(case, mark, memory);
    if !was_detaching || judge.policy.action(mark.class) == Action::None || case.must_not_be_freed() {
        return None;
    }
    let is_over = |node: &str| {
        judge.instance_of(node).is_some_and(|host| {
            mark.hosts.contains(host) && judge.is_down(host) && volume.attachment_to(host).is_none()
        })
    };
    let records = case.records().filter(|record| record.meta.is_clearable() && is_over(&record.node));
    let attachments: Vec<_> = records.map(|record| record.meta.clone()).collect();
    (!attachments.is_empty()).then_some(Step::Destructive(Destructive::ClearRecords { attachments, pvs: Vec::new() }))
}
