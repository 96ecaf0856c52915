//! These tests run on a paused clock, so every time is exact and nothing really waits.

use std::cell::{Cell, RefCell};

use futures::future::join_all;

use super::*;
use crate::{domain::model::AwsAction::*, engine::ports};

fn pacer() -> Pacer {
    Pacer::new(&Limits::default(), Clock::simulated(Default::default()), 1, ports::no_listener())
}

async fn call(pacer: &Pacer, action: AwsAction, cause: Option<Cause>) -> Instant {
    let permit = pacer.permit(action, 0).await;
    _ = pacer.attempt(permit, async { cause.map_or(Ok(()), |cause| Err(Fault::new(cause, ""))) }).await;
    pacer.clock.instant()
}

#[tokio::test(start_paused = true)]
async fn permits_come_at_the_limit_and_reads_do_not_wait_for_writes() {
    let pacer = pacer();
    let began = Instant::default();
    let writes = join_all((0..45).map(|_| call(&pacer, DetachVolume, None)));
    let (writes, read) = tokio::join!(writes, call(&pacer, DescribeVolumes, None));
    assert_eq!(read, began);
    for (earlier, at) in writes.iter().enumerate() {
        assert!(earlier as f64 <= 4.0 + 2.0 * (*at - began).as_secs_f64(), "write {earlier} came early");
    }
    // The burst serves 5 writes, and the other 40 come at 2 a second.
    assert_eq!((writes[44] - began).as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_detach_goes_before_a_snapshot_and_that_before_a_delete() {
    let pacer = pacer();
    let order = RefCell::new(Vec::new());
    join_all((0..5).map(|_| call(&pacer, CreateTags, None))).await;
    let wishes = [(DeleteVolume, 2), (CreateSnapshot, 1), (DetachVolume, 0), (DetachVolume, 0)];
    join_all(wishes.map(async |(action, priority)| {
        pacer.permit(action, priority).await;
        order.borrow_mut().push(action);
    }))
    .await;
    assert_eq!(order.into_inner(), [DetachVolume, DetachVolume, CreateSnapshot, DeleteVolume]);
}

#[tokio::test(start_paused = true)]
async fn throttling_slows_that_action_alone_and_it_recovers_gradually() {
    let pacer = pacer();
    for _ in 0..6 {
        call(&pacer, DeleteVolume, Some(Cause::Throttled)).await;
    }
    let began = pacer.clock.instant();
    let (mut last, detached) = tokio::join!(call(&pacer, DeleteVolume, None), call(&pacer, DetachVolume, None));
    assert!(detached == began && last - began >= Duration::from_secs(6));

    let mut gaps = Vec::new();
    for _ in 0..40 {
        let at = call(&pacer, DeleteVolume, None).await;
        gaps.push((at - std::mem::replace(&mut last, at)).as_millis());
    }
    assert!(gaps[..10].is_sorted_by(|a, b| a > b) && gaps[5] > 2000 && gaps[39] <= 501, "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn a_read_is_repeated_only_while_its_fault_may_pass_and_never_for_a_minute() {
    let pacer = pacer();
    for (cause, attempts) in [(Cause::Denied, 1..2), (Cause::Unavailable, 4..7), (Cause::Throttled, 6..10)] {
        let began = pacer.clock.instant();
        let made = Cell::new(0);
        let read = async || {
            made.set(made.get() + 1);
            Err::<(), _>(Fault::new(cause, ""))
        };
        assert_eq!(pacer.retry(read).await.unwrap_err().cause, cause);
        assert!(
            attempts.contains(&made.get()) && pacer.clock.instant() - began <= PATIENCE_WHEN_THROTTLED,
            "{cause:?}: {made:?}"
        );
    }
}

#[test]
fn delays_double_up_to_half_a_minute() {
    let rng = || fastrand::Rng::with_seed(0);
    let seconds =
        |failures| (delay::after(failures, &mut rng()).as_secs_f64() / delay::jitter(&mut rng())).round() as u64;
    assert_eq!([1, 2, 3, 5, 6, u32::MAX].map(seconds), [1, 2, 4, 16, 30, 30]);
}

#[tokio::test(start_paused = true)]
async fn a_reload_refills_no_limit_whether_or_not_it_changes_one() {
    let mut pacer = Rc::new(pacer());
    let mut limits = Limits::default();
    for burst in [5, 5, 5, 6, 5, 6] {
        limits.writes.burst = burst;
        pacer = pacer.with_limits(&limits);
        join_all((0..5).map(|_| call(&pacer, DetachVolume, None))).await;
    }
    // Only the first 5 of the 30 writes are a burst. The other 25 come at 2 a second.
    assert!(pacer.clock.instant().0 >= Duration::from_millis(12_500));
}

#[tokio::test(start_paused = true)]
async fn a_reload_grants_no_burst_of_calls_to_cloudwatch() {
    let mut limits = Limits::default();
    limits.reads.burst += 1;
    let pacer = Rc::new(pacer()).with_limits(&limits);
    assert!(call(&pacer, GetMetricData, None).await.0 > Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_read_is_not_repeated_before_the_server_has_said() {
    let pacer = pacer();
    let attempts = RefCell::new(Vec::new());
    let read = async || {
        attempts.borrow_mut().push(pacer.clock.instant().0.as_secs());
        Err::<(), _>(Fault { retry_after: Some(Duration::from_secs(20)), ..Fault::new(Cause::Throttled, "") })
    };
    pacer.retry(read).await.unwrap_err();
    // The seconds at which each attempt began. A fourth would begin after PATIENCE_WHEN_THROTTLED.
    assert_eq!(attempts.into_inner(), [0, 20, 40]);
}
