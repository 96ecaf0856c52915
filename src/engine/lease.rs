//! One writer at a time.
//!
//! No decision here compares two hosts' clocks. A holder trusts its Lease for two thirds of the
//! duration from when it sent the last renewal; a rival waits the whole duration from when it saw
//! the last one. A Lease cannot fence, so the third that is left is for writes on their way.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use crate::{
    domain::{
        model::{Cause, Fault, LeaseRecord, Timestamp},
        policy::Policy,
    },
    engine::{
        clock::{Clock, Instant},
        ports::{ClusterRead, ClusterWrite, Versioned},
    },
};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Lease {
    read: Rc<dyn ClusterRead>,
    write: Rc<dyn ClusterWrite>,
    clock: Clock,
    identity: String,
    duration: Duration,
    config_hash: String,
    /// The Lease as last read or written, and since when it has been like that.
    seen: RefCell<Option<(Versioned<LeaseRecord>, Instant)>>,
    exists: Cell<bool>,
    held_until: Cell<Option<Instant>>,
    /// The `renewTime` of the last renewal that the API server acknowledged.
    renewed: Cell<Timestamp>,
}

pub struct Rival {
    pub holder: String,
    /// Whether it has renewed or taken the Lease since the previous look.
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
        let (duration, config_hash) = (policy.config.leader_election.lease_duration.0, policy.hash());
        let (seen, exists, held_until, renewed) = Default::default();
        Self {
            read,
            write,
            clock,
            identity: identity.to_owned(),
            duration,
            config_hash,
            seen,
            exists,
            held_until,
            renewed,
        }
    }

    /// How often to renew it, or to look at a rival's.
    pub fn period(&self) -> Duration {
        self.duration / 5
    }

    pub fn duration(&self) -> Duration {
        self.duration
    }

    pub fn is_held(&self) -> bool {
        self.held_until.get().is_some_and(|until| self.clock.instant() < until)
    }

    /// None if the Lease may be taken.
    pub async fn look(&self) -> Result<Option<Rival>, Fault> {
        let found = self.read.lease().await?;
        let (now, mut seen) = (self.clock.instant(), self.seen.borrow_mut());
        self.exists.set(found.is_some());
        // Deleting a Lease does not stop its holder, so the last one seen still runs its time.
        let changed = found.filter(|found| seen.as_ref().is_none_or(|(before, _)| before.version != found.version));
        let is_alive = changed.is_some() && seen.is_some();
        if let Some(found) = changed {
            *seen = Some((found, now));
        }
        let Some((Versioned { value: lease, .. }, since)) = &*seen else { return Ok(None) };
        let duration = if lease.duration.is_zero() { self.duration } else { lease.duration };
        let holder = lease.holder.clone().filter(|holder| *holder != self.identity && now < *since + duration);
        let same_config = lease.config_hash.as_ref().is_none_or(|hash| *hash == self.config_hash);
        Ok(holder.map(|holder| Rival { holder, is_alive, same_config }))
    }

    /// Takes or renews the Lease as it was last seen. Fails with Conflict if it has changed since.
    pub async fn take(&self) -> Result<(), Fault> {
        let sent = self.clock.instant();
        self.put(Some(self.identity.clone())).await?;
        self.held_until.set(Some(sent + self.duration * 2 / 3));
        Ok(())
    }

    /// Fails if a renewal that went through has been undone, as by a restore of etcd. The term then ends.
    pub async fn check_history(&self) -> Result<(), Fault> {
        let acknowledged = self.renewed.get();
        if self.read.lease().await?.is_some_and(|lease| lease.value.renewed >= acknowledged) {
            return Ok(());
        }
        self.held_until.set(None);
        Err(Fault::new(Cause::Conflict, "the Lease has gone back in time, as after a restore of etcd"))
    }

    async fn put(&self, holder: Option<String>) -> Result<(), Fault> {
        let before = self.seen.borrow().as_ref().filter(|_| self.exists.get()).map(|(lease, _)| lease.clone());
        let now = self.clock.now();
        let (acquired, transitions) = match before.as_ref().map(|before| &before.value) {
            Some(before) if holder.is_none() || before.holder == holder => (before.acquired, before.transitions),
            Some(before) => (now, before.transitions.saturating_add(1)),
            None => (now, 0),
        };
        let value = LeaseRecord {
            holder,
            duration: self.duration,
            acquired,
            renewed: now,
            transitions,
            config_hash: Some(self.config_hash.clone()),
        };
        let version = self.write.put_lease(&value, before.as_ref().map(|before| before.version.as_str())).await?;
        self.seen.replace(Some((Versioned { value, version }, self.clock.instant())));
        self.exists.set(true);
        self.renewed.set(now);
        Ok(())
    }

    fn names_us(&self) -> bool {
        self.exists.get()
            && self.seen.borrow().as_ref().is_some_and(|(lease, _)| lease.value.holder.as_ref() == Some(&self.identity))
    }

    /// Renews the Lease, and returns once it is lost.
    pub async fn keep(&self) {
        while let Some(until) = self.held_until.get() {
            self.clock.sleep(self.period()).await;
            // A lapse is final even if nobody took the Lease: what was known before it is suspect.
            if !self.is_held() || self.clock.before(until, self.renew()).await != Some(true) {
                self.held_until.set(None);
            }
        }
    }

    /// False if the Lease has turned out to be someone else's.
    async fn renew(&self) -> bool {
        match self.take().await {
            // Our own last renewal may have gone through without a reply.
            Err(fault) if matches!(fault.cause, Cause::Conflict | Cause::NotFound) => {
                // Renewing again would hide a restore, so that takes a look that worked.
                match self.check_history().await.and(self.look().await) {
                    Ok(_) if self.names_us() => drop(self.take().await),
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
        self.held_until.set(None);
        if !self.names_us() {
            return;
        }
        let release = async {
            loop {
                self.look().await?;
                match self.names_us().then(|| self.put(None)) {
                    None => return Ok(()),
                    Some(put) => match put.await {
                        Err(fault) if fault.cause == Cause::Conflict => {}
                        result => return result,
                    },
                }
            }
        };
        if self.clock.before(self.clock.instant() + RELEASE_TIMEOUT, release).await != Some(Ok(())) {
            tracing::warn!("the Lease could not be released, and will run out by itself");
        }
    }
}
