//! A lane is one rate limit that several actions share in order of priority. EC2 throttles each action separately, so
//! each action also has its own gap between attempts.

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

/// The bounds of the gap between attempts at a throttled action. The longest gap is shorter than the life of a read's
/// evidence, so that the action is still tried.
const FIRST_GAP: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_secs(8);
/// Each success shortens the gap to this share.
const RECOVERY: f64 = 0.85;

/// Gives the rate limiter the time since the lane was made, by our own clock.
#[derive(Clone)]
struct Stopwatch(Clock, Instant);

impl governor::clock::Clock for Stopwatch {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.instant() - self.1
    }
}

/// How far apart the attempts at one action are kept.
#[derive(Clone, Copy)]
struct Spacing {
    gap: Duration,
    next_attempt: Instant,
    slowed_at: Option<Instant>,
}

pub struct Lane {
    clock: Clock,
    pub rate: Rate,
    limiter: RateLimiter<NotKeyed, InMemoryState, Stopwatch, NoOpMiddleware<Duration>>,
    spacings: RefCell<BTreeMap<AwsAction, Spacing>>,
    /// The queue for permits, ordered by priority and then by arrival.
    waiting: RefCell<BTreeMap<(u8, u64), AwsAction>>,
    arrivals: Cell<u64>,
    changed: Notify,
}

/// A place in the queue. The place is given up when the ticket is dropped, whether or not a permit was granted.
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
        Self {
            clock,
            rate,
            limiter,
            spacings: RefCell::default(),
            waiting: RefCell::default(),
            arrivals: Cell::new(0),
            changed: Notify::new(),
        }
    }

    /// Uses up the burst that a new lane starts with.
    pub fn drain(&self) {
        while self.limiter.check().is_ok() {}
    }

    /// The gap between attempts at an action that is not throttled. It spreads a burst a little, so that the first
    /// refusal comes back before the whole burst is spent.
    fn least_gap(&self) -> Duration {
        Duration::from_secs_f64(0.25 / self.rate.per_second).min(FIRST_GAP / 10)
    }

    fn spacing(&self, action: AwsAction) -> Spacing {
        let idle = || Spacing { gap: self.least_gap(), next_attempt: self.limiter.clock().1, slowed_at: None };
        self.spacings.borrow().get(&action).copied().unwrap_or_else(idle)
    }

    /// Waits for a permit. `prepare` runs before each try, so that nothing need be awaited between the permit and its
    /// use.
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
                Err(Some(retry)) => {
                    self.clock.before(retry, changed).await;
                }
                Err(None) => changed.await,
            }
        }
    }

    /// Tries to take a permit. The error is the time to try again, or `None` to try again when the queue changes.
    fn try_take(&self, position: (u8, u64), action: AwsAction) -> Result<(), Option<Instant>> {
        let now = self.clock.instant();
        let spacing = self.spacing(action);
        // An action that waits because it is throttled lets other actions pass. An action that waits only for its least
        // gap does not.
        let blocks = |other: &AwsAction| {
            let theirs = self.spacing(*other);
            *other == action || theirs.next_attempt <= now || theirs.gap <= self.least_gap()
        };
        if self.waiting.borrow().range(..position).any(|(_, other)| blocks(other)) {
            return Err(None);
        }
        if now < spacing.next_attempt {
            return Err(Some(spacing.next_attempt));
        }
        self.limiter.check().map_err(|refusal| Some(now + refusal.wait_time_from(self.limiter.clock().now())))?;
        self.spacings.borrow_mut().insert(action, Spacing { next_attempt: now + spacing.gap, ..spacing });
        Ok(())
    }

    pub fn slow_down(&self, action: AwsAction, attempted: Instant, jitter: f64) {
        let now = self.clock.instant();
        let spacing = self.spacing(action);
        // Attempts that were already on their way say nothing about the new gap.
        if spacing.slowed_at.is_none_or(|slowed| attempted > slowed) {
            let gap = (spacing.gap * 2).clamp(FIRST_GAP, LONGEST_GAP);
            self.spacings
                .borrow_mut()
                .insert(action, Spacing { gap, next_attempt: now + gap.mul_f64(jitter), slowed_at: Some(now) });
            self.changed.notify_waiters();
        }
    }

    pub fn speed_up(&self, action: AwsAction) {
        if let Some(spacing) = self.spacings.borrow_mut().get_mut(&action) {
            spacing.gap = spacing.gap.mul_f64(RECOVERY).max(self.least_gap());
        }
    }

    pub fn capacity(&self) -> Capacity {
        let waiting = self.waiting.borrow();
        Capacity {
            per_second: self.rate.per_second,
            saved: if waiting.is_empty() { self.rate.burst as usize } else { 0 },
            waiting: waiting.values().filter(|action| self.spacing(**action).gap <= self.least_gap()).count(),
            gaps: AwsAction::iter().map(|action| (action, self.spacing(action).gap)).collect(),
        }
    }
}

/// How many permits a lane can grant at present.
#[derive(Clone, Debug, Default)]
pub struct Capacity {
    pub per_second: f64,
    /// The permits that are available at once: the burst, or zero if any call is waiting.
    pub saved: usize,
    /// How many calls wait for a permit, not counting calls of throttled actions.
    pub waiting: usize,
    /// The present gap between two attempts at each action.
    pub gaps: BTreeMap<AwsAction, Duration>,
}

impl Capacity {
    /// How many permits can be granted within `window`.
    pub fn within(&self, window: Duration) -> usize {
        self.saved + (self.per_second * window.as_secs_f64()) as usize
    }

    /// How many attempts at one action its gap allows within `window`.
    pub fn attempts_within(&self, action: AwsAction, window: Duration) -> usize {
        self.gaps.get(&action).map_or(usize::MAX, |gap| 1 + window.div_duration_f64(*gap) as usize)
    }

    /// Whether the calls that are waiting will take longer than `span` to get their permits.
    pub fn is_busy_for(&self, span: Duration) -> bool {
        self.waiting as f64 > self.per_second * span.as_secs_f64()
    }
}
