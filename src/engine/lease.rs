//! The Lease makes sure that only one janitor writes at a time.
//!
//! No decision here compares two hosts' clocks. A holder trusts its Lease for two thirds of the
//! duration from when it sent the last renewal; a rival waits the whole duration from when it saw
//! the last one. A Lease cannot fence, so the third that is left is for writes on their way.
//!
//! Where the ports allow it, the renewals run on a thread of their own, so that no computation delays them.

use std::{
    rc::Rc,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::{
    domain::{
        model::{Cause, Fault, LeaseRecord, MINUTE, Timestamp},
        policy::Policy,
    },
    engine::{
        clock::{Clock, Instant},
        ports::{ClusterRead, ClusterWrite, LeasePorts, Versioned},
    },
};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);
/// If the main thread is stuck for this long, the renewals stop, so that a working janitor can take the Lease.
const LONGEST_STALL: Duration = MINUTE.saturating_mul(2);

pub struct Lease {
    read: Rc<dyn ClusterRead>,
    write: Rc<dyn ClusterWrite>,
    shared: Arc<Shared>,
}

/// The part of a [`Lease`] that is shared with the thread that renews it.
struct Shared {
    clock: Clock,
    identity: String,
    duration: Duration,
    config_hash: String,
    known: Mutex<KnownLease>,
}

#[derive(Default)]
struct KnownLease {
    /// The Lease as last read or written, and since when it has been like that.
    seen: Option<(Versioned<LeaseRecord>, Instant)>,
    exists: bool,
    held_until: Option<Instant>,
    /// The `renewTime` of the last renewal that the API server acknowledged.
    renewed: Timestamp,
    /// When the main thread last showed that it runs. Set only if another thread does the renewals.
    heartbeat: Option<Instant>,
}

pub struct Rival {
    pub holder: String,
    /// Whether the rival has renewed or taken the Lease since the previous look.
    pub is_alive: bool,
    pub same_config: bool,
}

impl Lease {
    pub fn new(
        read: Rc<dyn ClusterRead>,
        write: Rc<dyn ClusterWrite>,
        clock: Clock,
        identity: &str,
        policy: &Policy,
    ) -> Self {
        let duration = policy.config.leader_election.lease_duration.0;
        let config_hash = policy.hash();
        let shared = Shared { clock, identity: identity.to_owned(), duration, config_hash, known: Mutex::default() };
        Self { read, write, shared: shared.into() }
    }

    fn known(&self) -> MutexGuard<'_, KnownLease> {
        self.shared.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How often to renew the Lease, or to look at a Lease that a rival holds.
    pub fn period(&self) -> Duration {
        self.shared.duration / 5
    }

    pub fn duration(&self) -> Duration {
        self.shared.duration
    }

    pub fn is_held(&self) -> bool {
        self.held_until().is_some_and(|until| self.shared.clock.instant() < until)
    }

    /// Reads the Lease, and returns the rival that holds it. Returns `None` if the Lease may be taken.
    pub async fn look(&self) -> Result<Option<Rival>, Fault> {
        let found = self.read.lease().await?;
        let now = self.shared.clock.instant();
        let known = &mut *self.known();
        known.exists = found.is_some();
        // Deleting a Lease does not stop its holder, so the last Lease that was seen counts until it expires.
        let changed =
            found.filter(|found| known.seen.as_ref().is_none_or(|(before, _)| before.version != found.version));
        let is_alive = changed.is_some() && known.seen.is_some();
        if let Some(found) = changed {
            known.seen = Some((found, now));
        }
        let Some((Versioned { value: lease, .. }, since)) = &known.seen else { return Ok(None) };
        let duration = if lease.duration.is_zero() { self.shared.duration } else { lease.duration };
        let holder = lease.holder.clone().filter(|holder| *holder != self.shared.identity && now < *since + duration);
        let same_config = lease.config_hash.as_ref().is_none_or(|hash| *hash == self.shared.config_hash);
        Ok(holder.map(|holder| Rival { holder, is_alive, same_config }))
    }

    /// Takes or renews the Lease as it was last seen. Fails with Conflict if it has changed since.
    pub async fn take(&self) -> Result<(), Fault> {
        let sent = self.shared.clock.instant();
        self.put(Some(self.shared.identity.clone())).await?;
        self.known().held_until = Some(sent + self.shared.duration * 2 / 3);
        Ok(())
    }

    /// Fails if a renewal that went through has been undone, as by a restore of etcd. The term then ends.
    pub async fn check_history(&self) -> Result<(), Fault> {
        let acknowledged = self.known().renewed;
        if self.read.lease().await?.is_some_and(|lease| lease.value.renewed >= acknowledged) {
            return Ok(());
        }
        self.known().held_until = None;
        Err(Fault::new(Cause::Conflict, "the Lease has gone back in time, as after a restore of etcd"))
    }

    async fn put(&self, holder: Option<String>) -> Result<(), Fault> {
        let before = self.existing();
        let now = self.shared.clock.now();
        let (acquired, transitions) = match before.as_ref().map(|before| &before.value) {
            Some(before) if holder.is_none() || before.holder == holder => (before.acquired, before.transitions),
            Some(before) => (now, before.transitions.saturating_add(1)),
            None => (now, 0),
        };
        let value = LeaseRecord {
            holder,
            duration: self.shared.duration,
            acquired,
            renewed: now,
            transitions,
            config_hash: Some(self.shared.config_hash.clone()),
        };
        let version = self.write.put_lease(&value, before.as_ref().map(|before| before.version.as_str())).await?;
        let mut known = self.known();
        known.seen = Some((Versioned { value, version }, self.shared.clock.instant()));
        known.exists = true;
        known.renewed = now;
        Ok(())
    }

    /// The Lease as last seen, unless it has been deleted since.
    fn existing(&self) -> Option<Versioned<LeaseRecord>> {
        let known = self.known();
        if known.exists { known.seen.as_ref().map(|(lease, _)| lease.clone()) } else { None }
    }

    fn names_us(&self) -> bool {
        self.existing().is_some_and(|lease| lease.value.holder.as_ref() == Some(&self.shared.identity))
    }

    fn held_until(&self) -> Option<Instant> {
        self.known().held_until
    }

    /// Renews the Lease, and returns once it is lost.
    pub async fn keep(&self) {
        match self.write.ports_for_another_thread() {
            Some(ports) => self.keep_on_another_thread(ports).await,
            None => self.renew_until_lost().await,
        }
    }

    /// Renews on a separate thread, so that a busy main thread does not lose the Lease. The main thread only updates
    /// `heartbeat`. If it stops doing that for [`LONGEST_STALL`], the renewals stop too.
    async fn keep_on_another_thread(&self, ports: LeasePorts) {
        let shared = self.shared.clone();
        let runtime = tokio::runtime::Handle::current();
        let stop = CancellationToken::new();
        let (on_exit, mut exited) = oneshot::channel::<()>();
        let _stop_when_dropped = stop.clone().drop_guard();
        self.known().heartbeat = Some(self.shared.clock.instant());
        std::thread::spawn(move || {
            runtime.block_on(async {
                let (read, write) = ports();
                stop.run_until_cancelled(Self { read, write, shared }.renew_until_lost()).await;
            });
            drop(on_exit);
        });
        while self.shared.clock.before(self.shared.clock.instant() + self.period(), &mut exited).await.is_none() {
            self.known().heartbeat = Some(self.shared.clock.instant());
        }
        self.known().held_until = None;
    }

    async fn renew_until_lost(&self) {
        let clock = self.shared.clock;
        while let Some(until) = self.held_until() {
            clock.sleep(self.period()).await;
            let longest_silence = LONGEST_STALL + self.period();
            let is_stuck = self.known().heartbeat.is_some_and(|beat| clock.instant() > beat + longest_silence);
            // Once the Lease has lapsed the term ends, even if nobody took the Lease. What was known before the lapse
            // may be out of date.
            if is_stuck || !self.is_held() || clock.before(until, self.renew()).await != Some(true) {
                self.known().held_until = None;
            }
        }
    }

    /// Tries to renew the Lease. Returns false if the Lease is lost. A renewal that merely failed returns true, because
    /// the next period tries again.
    async fn renew(&self) -> bool {
        match self.take().await {
            // Our own last renewal may have gone through without a reply.
            Err(fault) if matches!(fault.cause, Cause::Conflict | Cause::NotFound) => {
                // The conflict may also mean that etcd was restored. Another renewal would hide that, so first check
                // the Lease's history, and that the Lease still names this janitor.
                match self.check_history().await.and(self.look().await) {
                    Ok(_) if self.names_us() => {
                        // If this fails too, the next period tries again.
                        _ = self.take().await;
                    }
                    Ok(_) => return false,
                    Err(_) => return self.is_held(),
                }
            }
            Err(fault) => tracing::warn!("the Lease was not renewed: {fault}"),
            Ok(()) => {}
        }
        true
    }

    /// Empties the holder, so that a successor need not wait.
    pub async fn release(&self) {
        self.known().held_until = None;
        if !self.names_us() {
            return;
        }
        let release = async {
            loop {
                self.look().await?;
                if !self.names_us() {
                    return Ok(());
                }
                match self.put(None).await {
                    Err(fault) if fault.cause == Cause::Conflict => {}
                    result => return result,
                }
            }
        };
        if self.shared.clock.before(self.shared.clock.instant() + RELEASE_TIMEOUT, release).await != Some(Ok(())) {
            tracing::warn!("the Lease could not be released, and will run out by itself");
        }
    }
}
