//! Spells of trouble between the janitors and everything else.

use std::{cell::RefCell, rc::Rc, time::Duration};

use super::Run;
use crate::{
    domain::{
        model::{Cause, Kind, Moment, Timestamp},
        plan::SNAPSHOT_SETTLES,
    },
    engine::sweep::{EVIDENCE_LIFE, PATIENCE, STEP_DOWN_AFTER},
    sim::{
        ec2::Ec2,
        link::{Call, Trip},
    },
};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Weather {
    /// Each with its end.
    spells: Vec<(Spell, Timestamp)>,
    /// EC2 as it was at the last tick.
    replica: Option<Rc<RefCell<Ec2>>>,
    pub had_stale_reads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Spell {
    ApiOutage,
    Ec2Outage,
    /// Of this master.
    Partition(usize),
    Forbidden(Kind),
    Throttling,
    LostReplies,
    SlowCalls,
    LateWrites,
    StaleReads,
    HungWatches,
    /// No change gets through in time.
    DeadWatches,
    FullDisk,
    /// Of this master alone.
    BrokenDisk(usize),
    RejectedCredentials,
    ForbiddenSnapshots,
    /// Reads work.
    FailingWrites,
    HungEvents,
}

impl Run {
    pub(super) fn change_weather(&mut self) {
        use Spell::*;
        let now = self.now();
        self.weather.spells.retain(|(_, end)| now < *end);
        if self.one_in(12) {
            let kinds = [Kind::PersistentVolume, Kind::PersistentVolumeClaim, Kind::Pod, Kind::Node, Kind::Deployment];
            let kind = self.dice.choice([&kinds[..], &[Kind::VolumeAttachment, Kind::Namespace]].concat()).unwrap();
            let master = self.dice.usize(..self.plot.masters.len());
            let total = [ApiOutage, Ec2Outage, Partition(master), Forbidden(kind), FullDisk];
            let partial = [Throttling, LostReplies, SlowCalls, LateWrites, StaleReads, HungWatches];
            let (spell, lasts) = match self.one_in(4) {
                true => (self.dice.choice(total).unwrap(), self.span(SECOND * 2, SECOND * 25)),
                false => (self.dice.choice(partial).unwrap(), self.span(SECOND * 10, SECOND * 60)),
            };
            self.log(format_args!("{spell:?} for {lasts:?}"));
            self.weather.spells.push((spell, now.plus(lasts)));
        }
        if self.one_in(60) {
            self.note("fault", "etcd compacts", "");
            self.world.cluster.borrow_mut().compact();
        }
        self.weather.replica = self.is_under(StaleReads).then(|| Rc::new(self.world.ec2.clone()));
    }

    /// Starts one spell that ends just before or after a time-out of the janitor's, and says when.
    pub(super) fn begin_long_spell(&mut self) -> Timestamp {
        use Spell::*;
        let config = &self.plot.config;
        let (lease, detach) = (config.leader_election.lease_duration.0, config.detach.timeout.0);
        let limits = [
            EVIDENCE_LIFE,
            lease,
            detach,
            SNAPSHOT_SETTLES,
            config.interval.0,
            STEP_DOWN_AFTER,
            STEP_DOWN_AFTER,
            PATIENCE,
        ];
        let limit = self.dice.choice(limits).unwrap();
        let lasts = self.span(limit * 3 / 4, limit * 3 / 2);
        let spells =
            [ApiOutage, Ec2Outage, Ec2Outage, RejectedCredentials, ForbiddenSnapshots, FailingWrites, FullDisk];
        let (spell, end) = (self.dice.choice(spells).unwrap(), self.now().plus(lasts));
        self.note("fault", "spell as long as a time-out", format_args!("{spell:?} for {lasts:?}"));
        self.weather = Weather { spells: vec![(spell, end)], replica: None, ..self.weather };
        end
    }

    /// What is left never stops the work: it is the janitors' to get around.
    pub(super) fn clear_weather(&mut self) {
        let lasting = [(Spell::HungEvents, self.one_in(6)), (Spell::BrokenDisk(1), self.one_in(4))];
        let spells = lasting.into_iter().filter(|(_, stays)| *stays).map(|(spell, _)| (spell, Timestamp::MAX));
        self.weather = Weather { spells: spells.collect(), ..Weather::default() };
    }

    pub(super) fn stall_watches(&mut self) {
        self.weather.spells.push((Spell::DeadWatches, Timestamp::MAX));
    }

    fn is_under(&self, spell: Spell) -> bool {
        self.weather.spells.iter().any(|(other, _)| *other == spell)
    }

    pub(super) fn disk_is_full(&mut self, master: usize) -> bool {
        let is_full = self.is_under(Spell::FullDisk) || self.is_under(Spell::BrokenDisk(master));
        if is_full {
            self.note("fault", "journal cannot be written", "");
        }
        is_full
    }

    pub(super) fn replica(&mut self) -> Option<Rc<RefCell<Ec2>>> {
        let replica = self.weather.replica.clone().filter(|_| self.dice.bool())?;
        self.note("fault", "stale read of EC2", "");
        self.weather.had_stale_reads = true;
        Some(replica)
    }

    /// CloudWatch has weather of its own: in a storm it now and then refuses a call or hangs.
    pub(super) fn trip_to_cloudwatch(&mut self) -> Trip {
        let lot = if self.is_calm { u8::MAX } else { self.cloudwatch_dice.u8(..12) };
        let trip = match lot {
            0 => Trip { refusal: Some(Cause::Denied), ..Trip::default() },
            1 => Trip { back: SECOND * 30, ..Trip::default() },
            _ => return Trip::default(),
        };
        self.note("fault", "CloudWatch does not answer", "");
        trip
    }

    pub(super) fn trip(&mut self, master: usize, call: &Call) -> Trip {
        let is_write = matches!(call, Call::Cloud(_) | Call::Cluster(_) | Call::PutLease | Call::PutState);
        let mut trip = Trip::default();
        // Most calls take no time, which halves the cost of a seed.
        match call {
            Call::Cloud(_) | Call::Cluster(_) => trip.out = self.span(Duration::ZERO, SECOND / 5),
            Call::Volumes | Call::List(Kind::PersistentVolume) | Call::Get(Kind::PersistentVolume) => {
                trip.back = self.span(Duration::ZERO, SECOND / 5)
            }
            _ => {}
        }
        for n in 0..self.weather.spells.len() {
            let mut refuse = |cause, what| {
                trip.refusal = Some(cause);
                what
            };
            let (spell, _) = self.weather.spells[n];
            let what = match spell {
                Spell::ApiOutage if !call.is_to_ec2() => refuse(Cause::Unavailable, "call to a down API server"),
                Spell::Ec2Outage if call.is_to_ec2() => refuse(Cause::Unavailable, "call to a down EC2"),
                Spell::Partition(cut) if cut == master => refuse(Cause::Unavailable, "call from a cut-off master"),
                Spell::Forbidden(kind) if matches!(call, Call::List(listed) if *listed == kind) => {
                    refuse(Cause::Denied, "forbidden list")
                }
                Spell::RejectedCredentials if call.is_to_ec2() => {
                    refuse(Cause::Unauthenticated, "rejected credentials")
                }
                Spell::ForbiddenSnapshots if matches!(call, Call::Snapshots) => refuse(Cause::Denied, "forbidden list"),
                Spell::FailingWrites if matches!(call, Call::Cloud(_)) => {
                    refuse(Cause::Unavailable, "call to a down EC2")
                }
                Spell::HungEvents if matches!(call, Call::Event(_)) => {
                    trip.out = SECOND * 10;
                    "hung Event"
                }
                Spell::Throttling if call.is_to_ec2() && self.dice.bool() => refuse(Cause::Throttled, "throttled call"),
                Spell::LostReplies if self.one_in(if is_write { 3 } else { 12 }) => {
                    trip.loses_reply = true;
                    "lost reply"
                }
                Spell::SlowCalls if self.one_in(4) => {
                    trip.back = self.span(SECOND / 10, SECOND * 5);
                    "slow reply"
                }
                // As when the process freezes between its last check and the call.
                Spell::LateWrites if is_write && self.one_in(4) => {
                    trip.out = self.span(SECOND, SECOND * 8);
                    "late write"
                }
                Spell::HungWatches if matches!(call, Call::Watched) && self.dice.bool() => {
                    trip.out = self.span(SECOND, SECOND * 90);
                    "stalled watch"
                }
                Spell::DeadWatches if matches!(call, Call::Watched) => {
                    trip.out = SECOND * 90;
                    "stalled watch"
                }
                _ => continue,
            };
            self.note("fault", what, "");
        }
        trip
    }
}
