//! Where a report puts a row, and what it says beside it.

use super::*;
use crate::domain::{
    fixture::*,
    judge::IdleKind,
    model::{DAY, HOUR},
};

struct NoWords;

impl Wording for NoWords {
    fn command(&self, _: &Advice) -> String {
        String::new()
    }

    fn way_out(&self, _: Reason) -> Option<&'static str> {
        None
    }
}

/// The row of volume 1, with this reason and no action.
fn row(reason: Reason) -> Row {
    let mut row = Row::new(Scene::healthy().assess(Judgement::new), &NoWords);
    row.finding.reason = reason;
    row
}

#[test]
fn a_restore_is_offered_only_after_work_that_succeeded_and_left_a_snapshot() {
    for (outcome, has_snapshot, is_offered) in [
        (Some(Outcome::Deleted), true, true),
        (Some(Outcome::Deleted), false, false),
        (Some(Outcome::Failed), true, false),
        (None, true, false),
    ] {
        let mut row = Row { outcome, ..row(Reason::Released) };
        row.facts.snapshot = has_snapshot.then(|| "snap-00000001".into());
        let expected = is_offered.then(|| Advice::Restore(volume_id(1).to_string()));
        assert_eq!(row.undo(), expected, "{outcome:?}, with a snapshot: {has_snapshot}");
    }
}

#[test]
fn a_volume_is_unused_since_its_last_use_or_else_since_it_has_been_stuck() {
    let (used, stuck) = (Some(ago(DAY)), Some(ago(HOUR)));
    for (idle_since, stuck_since, expected) in [(used, stuck, used), (None, stuck, stuck), (None, None, None)] {
        let row = Row { facts: Facts { idle_since, stuck_since, ..Facts::default() }, ..row(Reason::Released) };
        assert_eq!(row.unused_since(), expected);
    }
}

#[test]
fn each_row_is_in_the_part_of_the_report_that_its_action_reason_and_outcome_give_it() {
    let idle = |mut row: Row| {
        row.facts.idle = Some(IdleKind::Retained);
        row
    };
    let ended = |outcome| Row { outcome: Some(outcome), ..row(Reason::Bound) };
    for (what, row, group) in [
        ("has an action", Row { action: Action::Delete, ..row(Reason::Released) }, Group::Acted),
        ("has a hold", row(Reason::Keep), Group::Held),
        ("is only reported", row(Reason::Released), Group::Amiss),
        ("is being deleted", row(Reason::Deleting), Group::Gone),
        ("has been cleared", row(Reason::Cleared), Group::Gone),
        ("could not be read", row(Reason::Unreadable), Group::Unreadable),
        ("is healthy and idle", idle(row(Reason::Retained)), Group::Idle),
        ("is idle and not healthy", idle(row(Reason::ClaimGone)), Group::Amiss),
        ("is healthy", row(Reason::Bound), Group::Healthy),
        ("is healthy and was left alone", ended(Outcome::Untouched), Group::Healthy),
        ("is healthy after work that was called off", ended(Outcome::Spared), Group::Amiss),
    ] {
        assert_eq!(row.group(), group, "a volume that {what}");
    }
}
