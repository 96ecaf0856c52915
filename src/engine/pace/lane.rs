//! One rate limit, shared in order of priority by several actions that EC2 throttles apart.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    num::NonZeroU32,
    time::Duration,
};

use governor::{
    Quota, RateLimiter,
    clock::Clock as _,
    middleware::NoOpMiddleware,
    state::{InMemoryState, NotKeyed},
};
use strum::IntoEnumIterator;
use tokio::sync::Notify;

use crate::{
    domain::{model::AwsAction, policy::Rate},
    engine::clock::{Clock, Instant},
};

/// The bounds of the gap between attempts at a throttled action. The longest is within the life
/// of a read's evidence, so that the action is still tried.
const FIRST_GAP: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_secs(8);
/// Each success shortens the gap to this share.
const RECOVERY: f64 = 0.85;

#[derive(Clone)]
struct Stopwatch(Clock, Instant);

impl governor::clock::Clock for Stopwatch {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.instant() - self.1
    }
}

#[derive(Clone, Copy)]
struct Brake {
    gap: Duration,
    next_attempt: Instant,
    slowed_at: Option<Instant>,
}

pub struct Lane {
    clock: Clock,
    pub rate: Rate,
    limiter: RateLimiter<NotKeyed, InMemoryState, Stopwatch, NoOpMiddleware<Duration>>,
    brakes: RefCell<BTreeMap<AwsAction, Brake>>,
    /// By priority, then arrival.
    waiting: RefCell<BTreeMap<(u8, u64), AwsAction>>,
    arrivals: Cell<u64>,
    changed: Notify,
}

/// Gives up its place in the queue when dropped, granted or not.
struct Ticket<'a>(&'a Lane, (u8, u64));

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.waiting.borrow_mut().remove(&self.1);
        self.0.changed.notify_waiters();
    }
}

impl Lane {
    pub fn new(rate: Rate, clock: Clock) -> Self {
        let quota = Quota::with_period(Duration::from_secs_f64(1.0 / rate.per_second)).expect("the rate was validated");
        let quota = quota.allow_burst(NonZeroU32::new(rate.burst).expect("the burst was validated"));
        let limiter = RateLimiter::direct_with_clock(quota, Stopwatch(clock, clock.instant()));
        let (brakes, waiting, arrivals, changed) = Default::default();
        Self { clock, rate, limiter, brakes, waiting, arrivals, changed }
    }

    /// Spends the burst that it starts with.
    pub fn drain(&self) {
        while self.limiter.check().is_ok() {}
    }

    /// Even an unthrottled action spreads its burst a little, so that the first refusal comes
    /// back before the whole burst is spent on more.
    fn least_gap(&self) -> Duration {
        Duration::from_secs_f64(0.25 / self.rate.per_second).min(FIRST_GAP / 10)
    }

    fn brake(&self, action: AwsAction) -> Brake {
        let idle = || Brake { gap: self.least_gap(), next_attempt: self.limiter.clock().1, slowed_at: None };
        self.brakes.borrow().get(&action).copied().unwrap_or_else(idle)
    }

    /// `prepare` runs before each try, so that nothing need be awaited between a permit and its use.
    pub async fn take<E>(
        &self,
        action: AwsAction,
        priority: u8,
        prepare: impl AsyncFn() -> Result<(), E>,
    ) -> Result<(), E> {
        let ticket = Ticket(self, (priority, self.arrivals.replace(self.arrivals.get() + 1)));
        self.waiting.borrow_mut().insert(ticket.1, action);
        loop {
            prepare().await?;
            let changed = self.changed.notified();
            match self.try_take(ticket.1, action) {
                Ok(()) => return Ok(()),
                Err(Some(retry)) => drop(self.clock.before(retry, changed).await),
                Err(None) => changed.await,
            }
        }
    }

    /// On refusal, when to try again; None means when the queue changes.
    fn try_take(&self, place: (u8, u64), action: AwsAction) -> Result<(), Option<Instant>> {
        let (now, brake) = (self.clock.instant(), self.brake(action));
        // A throttled action does not hold up those behind it; a merely spaced one does.
        let blocks = |other: &AwsAction| {
            let theirs = self.brake(*other);
            *other == action || theirs.next_attempt <= now || theirs.gap <= self.least_gap()
        };
        if self.waiting.borrow().range(..place).any(|(_, other)| blocks(other)) {
            return Err(None);
        }
        if now < brake.next_attempt {
            return Err(Some(brake.next_attempt));
        }
        self.limiter.check().map_err(|refusal| Some(now + refusal.wait_time_from(self.limiter.clock().now())))?;
        self.brakes.borrow_mut().insert(action, Brake { next_attempt: now + brake.gap, ..brake });
        Ok(())
    }

    pub fn slow_down(&self, action: AwsAction, attempted: Instant, jitter: f64) {
        let (now, brake) = (self.clock.instant(), self.brake(action));
        // Attempts that were already on their way say nothing about the new gap.
        if brake.slowed_at.is_none_or(|slowed| attempted > slowed) {
            let gap = (brake.gap * 2).clamp(FIRST_GAP, LONGEST_GAP);
            self.brakes
                .borrow_mut()
                .insert(action, Brake { gap, next_attempt: now + gap.mul_f64(jitter), slowed_at: Some(now) });
            self.changed.notify_waiters();
        }
    }

    pub fn speed_up(&self, action: AwsAction) {
        if let Some(brake) = self.brakes.borrow_mut().get_mut(&action) {
            brake.gap = brake.gap.mul_f64(RECOVERY).max(self.least_gap());
        }
    }

    pub fn capacity(&self) -> Capacity {
        let waiting = self.waiting.borrow();
        Capacity {
            per_second: self.rate.per_second,
            saved: if waiting.is_empty() { self.rate.burst as usize } else { 0 },
            waiting: waiting.values().filter(|action| self.brake(**action).gap <= self.least_gap()).count(),
            gaps: AwsAction::iter().map(|action| (action, self.brake(action).gap)).collect(),
        }
    }
}

/// What a lane can grant, as it stands.
#[derive(Clone, Debug, Default)]
pub struct Capacity {
    pub per_second: f64,
    /// The burst, unless somebody waits.
    pub saved: usize,
    /// Those who wait and are not throttled.
    pub waiting: usize,
    /// Between two attempts at each action, as throttled as it is now.
    pub gaps: BTreeMap<AwsAction, Duration>,
}

impl Capacity {
    pub fn within(&self, window: Duration) -> usize {
        self.saved + (self.per_second * window.as_secs_f64()) as usize
    }

    pub fn of_within(&self, action: AwsAction, window: Duration) -> usize {
        self.gaps.get(&action).map_or(usize::MAX, |gap| 1 + window.div_duration_f64(*gap) as usize)
    }

    /// Whether those who wait will take longer than this to serve.
    pub fn is_busy_for(&self, span: Duration) -> bool {
        self.waiting as f64 > self.per_second * span.as_secs_f64()
    }
}
