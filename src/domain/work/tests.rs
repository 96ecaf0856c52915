//! What is reported of a volume when a sweep ends.

use super::*;
use crate::domain::{fixture::*, judge::Verdict};

/// Work that began on a released volume that was due.
fn work(outcome: Outcome) -> WorkDone {
    WorkDone { outcome: Some(outcome), ..WorkDone::new(Scene::due().assess(Judgement::new)) }
}

/// The last judgement on a volume that is still there.
fn last(reason: Reason) -> Judgement {
    Judgement { verdict: Verdict::from(reason.because("at the end")), ..Scene::healthy().assess(Judgement::new) }
}

fn reason_reported(work: &WorkDone, last: Judgement) -> Reason {
    WorkDone::at_the_end(last, Some(work), None).began_on.verdict.finding.reason
}

#[test]
fn work_that_succeeded_or_whose_volume_is_gone_is_reported_as_it_began() {
    for (outcome, is_gone, reason) in [
        (Outcome::Deleted, true, Reason::Released),
        (Outcome::Deleted, false, Reason::Released),
        (Outcome::DeletedByKubernetes, false, Reason::Released),
        (Outcome::Detached, false, Reason::Released),
        (Outcome::Cleared, false, Reason::Released),
        (Outcome::Spared, true, Reason::Released),
        (Outcome::Spared, false, Reason::Unclaimed),
        (Outcome::Failed, false, Reason::Unclaimed),
    ] {
        let mut last = last(Reason::Unclaimed);
        last.facts.state.take_if(|_| is_gone);
        assert_eq!(reason_reported(&work(outcome), last), reason, "{outcome}, and gone: {is_gone}");
    }
}

#[test]
fn what_still_blocks_the_cleanup_is_reported_in_place_of_the_first_finding() {
    let mut held = last(Reason::Keep);
    held.verdict.holds = vec![held.verdict.finding.clone()];
    for (class, last, reason) in [
        (Class::Released, last(Reason::AwaitingKubernetes), Reason::AwaitingKubernetes),
        (Class::Released, last(Reason::BlockedByFinalizer), Reason::BlockedByFinalizer),
        (Class::Released, held, Reason::Keep),
        (Class::Discarded, last(Reason::Bound), Reason::Bound),
        // Nothing blocks these, so the first finding stays.
        (Class::Discarded, last(Reason::Cleared), Reason::Released),
        (Class::Released, last(Reason::Bound), Reason::Released),
    ] {
        let mut work = work(Outcome::Deleted);
        work.began_on.verdict.class = Some(class);
        let what = format!("{class:?}, and at the end {}", last.verdict.finding.reason);
        assert_eq!(reason_reported(&work, last), reason, "{what}");
    }
}

#[test]
fn only_a_volume_that_was_just_detached_shows_whether_its_pv_is_still_taken_over() {
    let is_shown_taken_over = |outcome| {
        let mut work = work(outcome);
        work.began_on.facts.taken_over = true;
        WorkDone::at_the_end(last(Reason::Released), Some(&work), None).began_on.facts.taken_over
    };
    assert_eq!([Outcome::Detached, Outcome::Deleted].map(is_shown_taken_over), [false, true]);
}
