//! What a failed call leads to.

use std::time::Duration;

use crate::domain::{
    fixture::*,
    model::{Cause, Fault, *},
    plan::{Attempt, Ending, Retries},
};

fn attempt() -> Attempt {
    Attempt {
        now: now(),
        delay: SECOND,
        interval: 2 * MINUTE,
        is_paced: true,
        is_started: true,
        in_outage: false,
        batch: 1,
    }
}

/// The last ending and the state after the same fault has happened `times` times.
fn after(times: usize, cause: Cause, attempt: &Attempt) -> (Ending, Retries) {
    let mut retries = Retries::default();
    ((0..times).map(|_| retries.note_fault(&Fault::new(cause, "why"), attempt)).last().unwrap(), retries)
}

/// The length of the back-off after the same fault has happened `times` times.
fn rest(times: usize, cause: Cause) -> Option<Duration> {
    after(times, cause, &attempt()).1.rest_until.map(|until| until.after(now()))
}

#[test]
fn only_a_fault_of_the_volume_goes_into_its_mark() {
    let gives_up = |times, cause, attempt| after(times, cause, &attempt).1.gives_up.is_some();
    assert!(gives_up(1, Cause::Refused, attempt()) && gives_up(6, Cause::Conflict, attempt()));
    assert!(!gives_up(5, Cause::Conflict, attempt()));
    assert!(![Cause::Denied, Cause::Unavailable, Cause::Unauthenticated].iter().any(|cause| gives_up(
        9,
        *cause,
        attempt()
    )));
    assert!(!gives_up(1, Cause::Refused, Attempt { is_started: false, ..attempt() }));
    assert!(!gives_up(1, Cause::Refused, Attempt { is_paced: false, ..attempt() }));
}

#[test]
fn a_denial_backs_off_for_up_to_half_an_hour_and_an_outage_for_no_more_than_the_interval() {
    // The back-off in seconds starts at 30, and doubles up to half an hour.
    assert_eq!([1, 2, 3, 40].map(|times| rest(times, Cause::Denied).unwrap().as_secs()), [30, 60, 120, 1800]);
    // The first five failures are only retried. The interval is two minutes.
    assert_eq!([5, 6, 40].map(|times| rest(times, Cause::Unavailable)), [None, Some(30 * SECOND), Some(2 * MINUTE)]);
    let (ending, retries) = after(40, Cause::Unavailable, &Attempt { in_outage: true, ..attempt() });
    assert_eq!((ending, retries.retry_at), (Ending::Retry, Some(now() + SECOND)));
}

#[test]
fn a_success_starts_the_count_afresh() {
    let (_, mut retries) = after(9, Cause::Unavailable, &attempt());
    retries.succeed();
    assert_eq!(retries.note_fault(&Fault::new(Cause::Unavailable, ""), &attempt()), Ending::Retry);
}

#[test]
fn a_limit_is_a_wait_until_it_has_lasted_a_day() {
    let retry = |cause, attempt| after(99, cause, &attempt).1.retry_at.map(|at| at.after(now()).as_secs());
    assert_eq!(retry(Cause::Throttled, attempt()), None);
    assert_eq!(retry(Cause::Throttled, Attempt { is_paced: false, ..attempt() }), Some(1));
    assert_eq!(retry(Cause::TooSoon, attempt()), Some(15));

    let (ending, mut retries) = after(1, Cause::TooSoon, &attempt());
    let mut later = |span| {
        let ending =
            retries.note_fault(&Fault::new(Cause::TooSoon, "why"), &Attempt { now: now() + span, ..attempt() });
        (ending, retries.retry_at)
    };
    // The next wait is a quarter of the time that the subject has waited so far.
    assert_eq!((ending, later(HOUR)), (Ending::Postponed, (Ending::Postponed, Some(now() + HOUR + 15 * MINUTE))));
    assert_eq!(later(DAY).0, Ending::Failed("why".into()));
}

#[test]
fn a_refused_batch_is_halved_and_one_that_met_an_outage_is_not() {
    let batch = |size| Attempt { batch: size, ..attempt() };
    let (ending, retries) = after(1, Cause::Denied, &batch(5));
    assert_eq!((ending, retries.batch_limit), (Ending::Postponed, Some(3)));
    assert_eq!(after(1, Cause::Unavailable, &batch(5)).1.batch_limit, None);
    assert_eq!(after(6, Cause::Unavailable, &batch(5)).1.batch_limit, Some(3));
    let (ending, retries) = after(1, Cause::Denied, &batch(1));
    assert_eq!((ending, retries.batch_limit), (Ending::Failed("why".into()), None));
}
