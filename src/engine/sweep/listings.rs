//! The full listings, and the watches that follow on from them. Steps go on while a listing is read.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use super::{
    Command, Settings,
    cache::{Backlog, Cache},
    outage::Outage,
    tracker::Tracker,
};
use crate::{
    domain::{
        inventory::{Absence, Coverage, Inventory, Source},
        model::{Cause, Fault, Instant, Kind, Object, Time, VolumeId, tags},
        policy::Policy,
        stored::state::State,
    },
    engine::{observe::Listing, pace::delay, ports::Change},
};

const LEAST_TIME_BETWEEN_LISTINGS: Duration = Duration::from_secs(30);
/// The service watches these kinds, because a change in them can make or end an orphan at any moment.
const WATCHED_BY_SERVICE: &[Kind] =
    &[Kind::PersistentVolume, Kind::VolumeAttachment, Kind::PersistentVolumeClaim, Kind::Pod, Kind::Node];
/// `--once` watches these kinds in a large cluster, so that a round does not have to list them.
const WATCHED_IN_LARGE_CLUSTER: &[Kind] = &[Kind::PersistentVolume, Kind::VolumeAttachment];
/// The one early retry after a refusal waits as long as a retry after this many failures.
const FAILURES_FOR_EARLY_RETRY: u32 = 4;

/// Decides when to list everything, and merges each listing with what was learnt while it was read.
#[derive(Default)]
pub struct Listings {
    /// When the last listing that was taken in began.
    last_began: Option<Instant>,
    next: Instant,
    incomplete_in_a_row: u32,
    /// Present while a listing is in flight.
    in_flight: Option<LearntMeanwhile>,
    /// A listing that has arrived, but has not been taken in yet.
    arrived: Option<Box<Listing>>,
    watched: BTreeSet<Kind>,
}

/// What has been learnt since the listing in flight began. The listing may not show it.
#[derive(Default)]
struct LearntMeanwhile {
    backlog: Backlog,
    /// The volumes and snapshots that have been read or written.
    newer_in_ec2: Coverage,
}

/// What the other parts need to know of a listing that was just taken in.
pub struct Listed {
    pub began: Time,
    pub is_complete: bool,
    /// The commands that start the watches that follow on from the listing.
    pub watches: Vec<Command>,
    /// Why snapshots may not be listed, in a run that takes none. This does not make the listing incomplete.
    pub harmless_snapshot_denial: Option<Fault>,
    /// Any other refusal to list snapshots. It stops only the work that needs snapshots.
    pub snapshot_refusal: Option<Fault>,
    /// All other faults.
    pub faults: Vec<Fault>,
}

impl Listings {
    pub fn has_listed(&self) -> bool {
        self.last_began.is_some()
    }

    pub fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    pub fn is_watched(&self, kind: Kind) -> bool {
        self.watched.contains(&kind)
    }

    /// When the next listing should begin, unless a listing is in flight.
    pub fn due(&self) -> Option<Instant> {
        if self.is_in_flight() { None } else { Some(self.next) }
    }

    /// Brings the next listing forward, because only a listing can start the watch again.
    pub fn lose_watch(&mut self, kind: Kind) {
        self.watched.remove(&kind);
        self.next = self.next.min(self.last_began.unwrap_or_default() + LEAST_TIME_BETWEEN_LISTINGS);
    }

    /// Notes volumes and snapshots that have just been read or written. The listing in flight may show an older state.
    pub fn note_newer_read(&mut self, disks: Coverage) {
        if let Some(meanwhile) = &mut self.in_flight {
            meanwhile.newer_in_ec2.add(disks);
        }
    }

    /// Notes a change that a watch has delivered. The listing in flight may show an older state of the object.
    pub fn note_change(&mut self, object: &Object, change: &Change) {
        if let Some(meanwhile) = &mut self.in_flight {
            meanwhile.backlog.insert((object.kind(), object.meta().key.clone()), change.clone());
        }
    }

    pub fn begin_if_due(&mut self, cache: &Cache, tracker: &Tracker, now: Instant) -> Option<Command> {
        if self.due()? > now {
            return None;
        }
        self.in_flight = Some(LearntMeanwhile::default());
        let absent = &cache.inventory.account.absent;
        let known_gone = absent.iter().filter(|(_, absence)| **absence == Absence::Gone).map(|(id, _)| id);
        Some(Command::List { gone: known_gone.chain(tracker.deleted()).cloned().collect() })
    }

    /// Keeps a listing until [`Self::take_in`] is called.
    pub fn receive(&mut self, listing: Box<Listing>) {
        self.arrived = Some(listing);
    }

    /// Replaces the cache with the listing that has arrived. Returns `None` if no listing has arrived.
    pub fn take_in(
        &mut self,
        cache: &mut Cache,
        settings: &Settings,
        state: &Rc<State>,
        may_watch: bool,
    ) -> Option<Listed> {
        let Listing { began, mut inventory, versions } = *self.arrived.take()?;
        self.last_began = Some(began.instant);

        let mut faults = inventory.faults();
        let takes_snapshots = settings.policy.config.snapshot.enabled && !settings.dry_run;
        let mut harmless_snapshot_denial = None;
        if !takes_snapshots && faults.get(&Source::Snapshots).is_some_and(|fault| fault.cause == Cause::Denied) {
            // In such a run, only the expiry of older snapshots needs the right to list them.
            harmless_snapshot_denial = faults.remove(&Source::Snapshots);
            inventory.note_read(Source::Snapshots, Ok(()));
        }
        let is_complete = faults.is_empty();
        let mut snapshot_refusal = None;
        if faults.get(&Source::Snapshots).is_some_and(|fault| !fault.is_outage()) {
            snapshot_refusal = faults.remove(&Source::Snapshots);
        }
        if let Some(fault) = &snapshot_refusal
            && settings.is_service()
        {
            tracing::warn!(
                "snapshots cannot be listed, so no volume that needs a safety snapshot can be deleted: {fault}"
            );
        }

        let kinds_to_watch = if !may_watch {
            &[]
        } else if settings.is_service() {
            WATCHED_BY_SERVICE
        } else if inventory.cluster.pvs.len() > settings.small_cluster {
            WATCHED_IN_LARGE_CLUSTER
        } else {
            &[]
        };
        inventory.cluster.state = state.clone();
        let delivering = self.replace_cache(cache, inventory, &settings.policy);
        let watches = self.restart_quiet_watches(kinds_to_watch, &delivering, &versions);
        let faults = faults.into_values().collect();
        Some(Listed { began, is_complete, watches, harmless_snapshot_denial, snapshot_refusal, faults })
    }

    /// Sets the time of the next listing. `outage` must already include the faults of the listing just taken in.
    pub fn schedule_next(
        &mut self,
        was_complete: bool,
        outage: &Outage,
        settings: &Settings,
        now: Instant,
        rng: &mut fastrand::Rng,
    ) {
        self.next = self.last_began.unwrap_or_default() + settings.interval();
        if was_complete {
            self.incomplete_in_a_row = 0;
            return;
        }
        self.incomplete_in_a_row += 1;
        if outage.will_pass() {
            self.next = self.next.min(now + delay::after(outage.failures(), rng));
        } else if settings.is_service() && self.incomplete_in_a_row == 1 {
            // A refusal gets one early retry, because the rights may have been granted a moment too late.
            self.next = self.next.min(now + delay::after(FAILURES_FOR_EARLY_RETRY, rng));
        }
    }

    /// Starts a watch of each kind, unless its watch is `delivering`. A watch that has been quiet may have hung.
    fn restart_quiet_watches(
        &mut self,
        kinds: &[Kind],
        delivering: &BTreeSet<Kind>,
        versions: &BTreeMap<Kind, String>,
    ) -> Vec<Command> {
        let mut commands = Vec::new();
        for kind in kinds {
            if let Some(version) = versions.get(kind)
                && !delivering.contains(kind)
            {
                self.watched.insert(*kind);
                commands.push(Command::Watch(*kind, version.clone()));
            }
        }
        commands
    }

    /// Builds the cache from a listing, and keeps whatever is newer than the listing. Returns the kinds whose watch
    /// delivered a change while the listing was read.
    fn replace_cache(&mut self, cache: &mut Cache, mut inventory: Inventory, policy: &Policy) -> BTreeSet<Kind> {
        let protect = &inventory.protection(policy);
        let LearntMeanwhile { mut backlog, newer_in_ec2 } = self.in_flight.take().unwrap_or_default();
        let mut old = std::mem::replace(cache, Cache::unread("", BTreeSet::new())).inventory;
        inventory.account.adopt(&mut old.account, &newer_in_ec2);
        inventory.advisory = old.advisory.clone();
        let is_untagged = |id: &VolumeId| {
            let listed = inventory.account.volumes.get(id);
            listed.map_or(!inventory.is_complete(), |volume| !volume.tags.contains_key(tags::RETAINED))
        };
        let mut retained = BTreeSet::from_iter(old.cluster.retained.iter().filter(|id| is_untagged(id)).cloned());
        inventory.cluster.retained = retained.clone();
        inventory.cluster.note_retention(protect);
        carry_over_claim_use(&mut old, &mut inventory);
        drop(old);
        *cache = Cache::of(inventory);

        backlog.retain(|(kind, _), _| self.watched.contains(kind));
        let delivering = backlog.keys().map(|(kind, _)| *kind).collect();
        for change in backlog.into_values() {
            cache.apply(change, protect);
        }
        // A volume that is left with no PV stays retained. The backlog has only the last PV of each name, and the
        // listing may show an earlier PV of that name with the reclaim policy Delete.
        retained.retain(|id| cache.index.pvs_by_volume.get(id).is_empty());
        cache.inventory.cluster.retained.extend(retained);
        delivering
    }
}

/// Moves the times at which claims were last seen in use from the old inventory to the new one.
fn carry_over_claim_use(old: &mut Inventory, inventory: &mut Inventory) {
    let mut seen_in_use = std::mem::take(&mut old.cluster.claims_seen_in_use);
    let are_claims_unread = inventory.lacks(Source::Objects(Kind::PersistentVolumeClaim));
    seen_in_use.retain(|key, _| are_claims_unread || inventory.cluster.claims.contains_key(key));
    // A pod that was running in the old inventory counts as a use of its claims, even if the pod has gone since.
    let running = old.cluster.pods.values().filter(|pod| !pod.finished).flat_map(|pod| pod.claim_keys());
    for key in running.filter(|key| inventory.cluster.claims.contains_key(key)) {
        let seen = seen_in_use.entry(key).or_insert(old.listed_at);
        *seen = old.listed_at.max(*seen);
    }
    inventory.cluster.claims_seen_in_use = seen_in_use;
}
