//! The full listings, and the watches that follow on from them. Steps go on while one is read.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Channel, Command, Sweep,
    cache::{Backlog, Cache},
    dispatch::{Extent, Read},
};
use crate::{
    domain::{
        inventory::{Absence, Coverage, Inventory, Source},
        model::{Cause, Instant, Kind, Object, VolumeId, tags},
    },
    engine::{
        observe::Listing,
        pace::delay,
        ports::{Change, Update},
    },
};

const LEAST_TIME_BETWEEN_LISTINGS: Duration = Duration::from_secs(30);
/// The kinds in which a change can make or end an orphan at any moment. The first two spare a round
/// in a large cluster from listing them.
const WATCHED: [Kind; 5] =
    [Kind::PersistentVolume, Kind::VolumeAttachment, Kind::PersistentVolumeClaim, Kind::Pod, Kind::Node];

#[derive(Default)]
pub struct Listings {
    /// When the last one began.
    listed: Option<Instant>,
    next: Instant,
    /// In a row.
    incomplete: u32,
    /// What has been learnt since the one in flight began.
    meanwhile: Option<(Backlog, Coverage)>,
    /// It waits for the round in flight, whose reads it would otherwise overwrite.
    pub arrived: Option<Box<Listing>>,
    pub watched: BTreeSet<Kind>,
}

impl Listings {
    pub fn has_listed(&self) -> bool {
        self.listed.is_some()
    }

    pub fn is_in_flight(&self) -> bool {
        self.meanwhile.is_some()
    }

    pub fn due(&self) -> Option<Instant> {
        (!self.is_in_flight()).then_some(self.next)
    }

    pub fn lose_watch(&mut self, kind: Kind) {
        self.watched.remove(&kind);
        self.next = self.next.min(self.listed.unwrap_or_default() + LEAST_TIME_BETWEEN_LISTINGS);
    }

    /// These volumes and snapshots have been read or written, which the listing in flight may not show.
    pub fn note_newer_read(&mut self, disks: Coverage) {
        self.meanwhile.iter_mut().for_each(|(_, newer)| newer.add(disks.clone()));
    }
}

impl Sweep {
    pub(super) fn list_if_due(&mut self) {
        if self.term.listings.due().is_some_and(|due| due <= self.now()) {
            let absent = &self.term.cache.inventory.account.absent;
            let known_gone = absent.iter().filter(|(_, absence)| **absence == Absence::Gone).map(|(id, _)| id);
            self.commands
                .push(Command::List { gone: known_gone.chain(self.term.tracker.deleted()).cloned().collect() });
            self.term.listings.meanwhile = Some(Default::default());
        }
    }

    pub(super) fn take_in_change(&mut self, change: Change) {
        let (protect, term) = (&self.protection(), &mut self.term);
        let Some(object) = change.object() else { return };
        let backlogs = term.listings.meanwhile.iter_mut().map(|(backlog, _)| backlog).chain(term.rounds.backlog());
        backlogs.for_each(|backlog| _ = backlog.insert((object.kind(), object.meta().key.clone()), change.clone()));
        if let Object::Pv(pv) = object {
            term.tracker.notice(pv, protect);
            term.rounds.notice(pv);
        }
        if let Object::Pod(pod) = object {
            term.cache.inventory.cluster.note_use_by(pod, self.context.now.wall);
        }
        term.cache.apply(change, protect);
    }

    pub(super) fn take_in_listing(&mut self) {
        let is_free = !self.term.rounds.is_in_flight();
        let Some(listing) = self.term.listings.arrived.take_if(|_| is_free) else { return };
        let Listing { began, mut inventory, versions } = *listing;
        let mut faults = inventory.faults();
        if (!self.settings.policy.config.snapshot.enabled || self.settings.dry_run)
            && faults.get(&Source::Snapshots).is_some_and(|fault| fault.cause == Cause::Denied)
        {
            // Only the expiry of older snapshots depends on that right.
            self.tally.unlisted_snapshots = faults.remove(&Source::Snapshots).map(|fault| fault.to_string());
            inventory.note_read(Source::Snapshots, Ok(()));
        }
        let (is_complete, is_large) = (faults.is_empty(), inventory.cluster.pvs.len() > self.settings.small_cluster);
        let delivering = self.replace_cache(inventory);

        // A watch that has gone quiet may have hung, so it starts afresh.
        let watched =
            WATCHED.into_iter().take(if self.is_service() { WATCHED.len() } else { 2 * usize::from(is_large) });
        for (kind, version) in watched.filter_map(|kind| Some((kind, versions.get(&kind)?))) {
            if self.term.is_running && !delivering.contains(&kind) {
                self.term.listings.watched.insert(kind);
                self.commands.push(Command::Watch(kind, version.clone()));
            }
        }
        self.term.rounds.trust_watch();

        (self.has_listed, self.term.listings.listed) = (true, Some(began.instant));
        self.is_under_way |= is_complete && !self.settings.dry_run;
        let refusal = faults.get(&Source::Snapshots).is_some_and(|fault| !fault.is_outage());
        let refusal = refusal.then(|| faults.remove(&Source::Snapshots)).flatten();
        if let Some(fault) = refusal.as_ref().filter(|_| self.is_service()) {
            tracing::warn!("no volume that needs a snapshot can go: {fault}");
        }
        self.outage.set(Channel::Snapshots, Vec::from_iter(refusal), began.instant);
        self.note_faults(Channel::Listing, faults.into_values());
        self.schedule_listing(began.instant, is_complete);
        if self.term.is_running {
            // Not on taking the Lease, or an outage that goes on would seem to start anew.
            self.note_faults(Channel::Lease, None);
            self.term.cache.changes.everything = true;
            self.replan(Some(&Read { opened: began.instant, began, extent: Extent::Listing }));
        }
    }

    /// Keeps what is newer than the listing. Returns the kinds whose watch delivered while it was read.
    fn replace_cache(&mut self, mut inventory: Inventory) -> BTreeSet<Kind> {
        inventory.cluster.state = self.context.state.clone();
        let (protect, term) = (&inventory.protection(&self.settings.policy), &mut self.term);
        let (mut backlog, newer) = term.listings.meanwhile.take().unwrap_or_default();
        let mut old = std::mem::replace(&mut term.cache, Cache::unread("", BTreeSet::new())).inventory;
        inventory.account.adopt(&mut old.account, &newer);
        inventory.advisory = old.advisory.clone();
        let is_untagged = |id: &VolumeId| {
            let listed = inventory.account.volumes.get(id);
            listed.map_or(!inventory.is_complete(), |volume| !volume.tags.contains_key(tags::RETAINED))
        };
        let mut retained = BTreeSet::from_iter(old.cluster.retained.iter().filter(|id| is_untagged(id)).cloned());
        inventory.cluster.retained = retained.clone();
        inventory.cluster.note_retention(protect);
        let mut seen_in_use = std::mem::take(&mut old.cluster.claims_seen_in_use);
        let are_claims_unread = inventory.lacks(Source::Objects(Kind::PersistentVolumeClaim));
        seen_in_use.retain(|key, _| are_claims_unread || inventory.cluster.claims.contains_key(key));
        // A pod that the last listing showed running was a use, whatever has become of it since.
        let running = old.cluster.pods.values().filter(|pod| !pod.finished).flat_map(|pod| pod.claim_keys());
        for key in running.filter(|key| inventory.cluster.claims.contains_key(key)) {
            let seen = seen_in_use.entry(key).or_insert(old.listed_at);
            *seen = old.listed_at.max(*seen);
        }
        inventory.cluster.claims_seen_in_use = seen_in_use;
        drop(old);
        term.cache = Cache::of(inventory);

        backlog.retain(|(kind, _), _| term.listings.watched.contains(kind));
        let delivering = backlog.keys().map(|(kind, _)| *kind).collect();
        backlog.into_values().for_each(|change| term.cache.apply(change, protect));
        // The backlog has only the last holder of a PV's name, and the listing may show an earlier one as Delete.
        retained.retain(|id| term.cache.index.pvs_by_volume.get(id).is_empty());
        term.cache.inventory.cluster.retained.extend(retained);
        delivering
    }

    fn schedule_listing(&mut self, began: Instant, is_complete: bool) {
        let (now, is_service, interval) = (self.now(), self.is_service(), self.interval());
        let listings = &mut self.term.listings;
        listings.incomplete = if is_complete { 0 } else { listings.incomplete + 1 };
        listings.next = began + interval;
        if is_complete {
            self.notify(Update::Observed);
        } else if self.outage.will_pass() || (is_service && listings.incomplete == 1) {
            // A refusal gets one early retry, for rights that were granted a moment too late.
            let failures = if self.outage.will_pass() { self.outage.failures } else { 4 };
            listings.next = listings.next.min(now + delay::after(failures, &mut self.dice));
        }
    }
}
