//! From a verdict to the next step: marks, grace, back-off and budget.

use std::time::Duration;

use super::{Awaited, Memory, Next, Place, Planner, Step, Wait, marks, removal::Removal};
use crate::{
    inventory::{Absence, Coverage},
    judge::{Case, Reason, Verdict},
    model::{Action, Class, MINUTE, Moment, Timestamp, VolumeState},
    stored::mark::Mark,
};

/// How long EC2 gets for a change of state that has no timeout of its own.
pub const STALL_LIMIT: Duration = MINUTE.saturating_mul(30);

pub struct Assessment<'a> {
    pub case: Case<'a>,
    pub verdict: Verdict,
    /// The mark that counts.
    pub mark: Option<Mark>,
    /// The id of a mark that has stopped counting.
    pub voids: Option<String>,
    /// When its grace ends, if the policy acts on it.
    pub due: Option<Timestamp>,
    pub next: Option<Next>,
}

impl Assessment<'_> {
    pub fn place(&self) -> Place {
        marks::home(&self.case)
    }

    pub fn carries_mark(&self) -> bool {
        !marks::places(&self.case).is_empty()
    }

    /// What must be read before its next step.
    pub fn needs(&self) -> Coverage {
        let mut needs = self.case.needs();
        let is_past_snapshots = matches!(self.next, Some(Next::Await(Awaited::Deletion) | Next::Do(Step::Unmark(_))));
        if !is_past_snapshots && self.mark.as_ref().is_some_and(|mark| needs_snapshot(&self.case, mark.class)) {
            needs.snapshots_of.insert(self.case.id.clone());
        }
        needs
    }
}

pub fn needs_snapshot(case: &Case, class: Class) -> bool {
    case.judge.policy.config.snapshot.enabled && matches!(class, Class::Released | Class::Untracked)
}

impl<'a> Planner<'a> {
    pub fn assess(&self, case: Case<'a>, memory: &Memory) -> Assessment<'a> {
        let verdict = case.verdict();
        let found = marks::found(&case, memory);
        let mark = found.clone().filter(|mark| marks::counts(&case, &verdict, mark, memory));
        let due =
            verdict.class.filter(|_| verdict.action != Action::None).map(|class| self.due(&case, class, mark.as_ref()));
        let mut assessment = Assessment { case, verdict, mark, voids: None, due, next: None };
        if !case.is_in_scope() {
            return assessment;
        }
        let verdict = &assessment.verdict;
        let is_decisive = verdict.ends_orphanhood() || verdict.class.is_some_and(|class| class != Class::Vanished);

        let next = if is_unidentified(&case, verdict, memory) {
            Some(Next::Identify)
        } else if let Some(step) =
            found.as_ref().filter(|_| is_decisive).and_then(|mark| leftover_records(&case, mark, memory))
        {
            Some(Next::Do(step))
        } else if is_decisive {
            assessment.voids = found.filter(|_| assessment.mark.is_none()).map(|mark| mark.id());
            stray_marks(&assessment, self.is_paused()).map(Next::Do).or_else(|| self.advance(&assessment, memory))
        } else {
            self.advance(&assessment, memory).or_else(|| outlived_marks(&assessment).map(Next::Do))
        };
        assessment.next = next.and_then(|next| self.restrain(next, memory));
        assessment
    }

    pub(super) fn is_paused(&self) -> bool {
        self.judge.inventory.state.pause_at(self.judge.now).is_some()
    }

    fn due(&self, case: &Case, class: Class, mark: Option<&Mark>) -> Timestamp {
        let judge = self.judge;
        let since = mark.map_or(judge.now, |mark| mark.since);
        if mark.is_some_and(|mark| judge.inventory.state.expediting(case.id, mark).is_some()) {
            return since;
        }
        let reviewed = judge.policy.scope.plan.as_ref().filter(|plan| {
            plan.rows.get(case.id).is_some_and(|row| row.binding == Some(case.binding(class)))
                && case.volume.and_then(|volume| volume.last_attached()) <= Some(plan.audited)
        });
        reviewed.map_or(since, |plan| since.min(plan.audited)).plus(judge.policy.grace(class))
    }

    fn advance(&self, assessment: &Assessment, memory: &Memory) -> Option<Next> {
        let Assessment { case, verdict, .. } = assessment;
        let (class, due) = (verdict.class?, assessment.due?);
        let Some(volume) = case.volume else {
            let attachments = case.records().map(|record| record.meta.clone()).collect();
            return Some(Next::Do(Step::ClearRecords {
                attachments,
                pvs: case.pvs.iter().map(|pv| pv.meta.clone()).collect(),
            }));
        };
        let is_stalled = memory.stalled_since.is_some_and(|since| self.as_of.after(since) >= STALL_LIMIT);
        if volume.state == VolumeState::Deleting || memory.delete_accepted {
            // The records of one that stalls are cleared as vanished, whenever it does go.
            let records_wait = class == Class::Released && verdict.action == Action::Delete && !is_stalled;
            return records_wait.then_some(Next::Await(Awaited::Deletion));
        }
        let Some(mark) = &assessment.mark else {
            let hosts = if class == Class::StaleAttachment {
                case.targets(class).into_iter().cloned().collect()
            } else {
                Vec::new()
            };
            return Some(Next::Do(Step::Mark {
                class,
                binding: case.binding(class),
                attached: volume.last_attached(),
                hosts,
            }));
        };
        if let Some(why) = memory.gives_up.clone().filter(|_| mark.last.is_some()) {
            return Some(Next::Do(Step::GiveUp(why)));
        }
        match self.wait(case, mark, due) {
            Some(wait) => Some(Next::Wait(wait)),
            None => {
                Removal { case, volume, mark, memory, action: verdict.action, as_of: self.as_of, is_stalled }.next()
            }
        }
    }

    fn wait(&self, case: &Case, mark: &Mark, due: Timestamp) -> Option<Wait> {
        let (state, now) = (&self.judge.inventory.state, self.judge.now);
        let skips_back_off = state.expediting(case.id, mark).is_some_and(|order| mark.failures <= order.failures);
        let needs_budget =
            mark.last.is_none() && mark.class != Class::StaleAttachment && !state.has_charged(case.id, now);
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
    match case.absence() {
        _ if verdict.finding.reason == Reason::Unconfirmed => true,
        Some(Absence::Outdated) => memory.unconcluded || case.judge.policy.action(could_be) != Action::None,
        _ => false,
    }
}

/// Marks that do not count must go, or they would count again if things went back as they were.
fn stray_marks(assessment: &Assessment, is_paused: bool) -> Option<Step> {
    let mut places = marks::places(&assessment.case);
    let will_be_replaced = assessment.verdict.action != Action::None && !is_paused;
    if !places.is_empty() && (assessment.mark.is_some() || will_be_replaced) {
        let home = assessment.place();
        places.retain(|place| *place != home);
    }
    (!places.is_empty()).then_some(Step::Unmark(places))
}

/// A volume can come back from the Recycle Bin, and must not find its mark on a PV that stayed.
fn outlived_marks(assessment: &Assessment) -> Option<Step> {
    let Assessment { case, verdict, .. } = assessment;
    let is_left =
        case.absence() == Some(Absence::Gone) && case.has_mark() && verdict.finding.reason != Reason::Unreadable;
    is_left.then(|| Step::Unmark(marks::places(&assessment.case)))
}

/// The VolumeAttachments that outlive a stale attachment on a host that is down. With no kubelet
/// to report the unmount, Kubernetes would wait for them for ever.
fn leftover_records(case: &Case, mark: &Mark, memory: &Memory) -> Option<Step> {
    let (judge, volume) = (case.judge, case.volume?);
    let was_detaching =
        mark.class == Class::StaleAttachment && mark.last.is_some() && marks::is_bound_to(case, mark, memory);
    if !was_detaching || judge.policy.action(mark.class) == Action::None || case.is_kept_or_protected() {
        return None;
    }
    let is_over = |node: &str| {
        judge.instance_of(node).is_some_and(|host| {
            mark.hosts.contains(host) && judge.is_down(host) && volume.attachment_to(host).is_none()
        })
    };
    let records = case.records().filter(|record| record.meta.is_clearable() && is_over(&record.node));
    let attachments: Vec<_> = records.map(|record| record.meta.clone()).collect();
    (!attachments.is_empty()).then_some(Step::ClearRecords { attachments, pvs: Vec::new() })
}
