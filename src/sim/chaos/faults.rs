//! Faults between the janitors and everything else: outages, slow or lost calls, stale reads and full disks.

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
        link::{Call, NetworkEffect},
    },
};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Faults {
    /// The faults that are in force, each with the time at which it ends.
    active: Vec<(FaultKind, Timestamp)>,
    /// During `StaleReads`, a copy of EC2 as it was at the last tick.
    replica: Option<Rc<RefCell<Ec2>>>,
    /// Whether the copy has answered a read since the faults were last cleared.
    pub had_stale_reads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum FaultKind {
    ApiOutage,
    Ec2Outage,
    /// This master can reach nothing.
    Partition(usize),
    /// Listing this kind is denied.
    Forbidden(Kind),
    Throttling,
    LostReplies,
    SlowCalls,
    LateWrites,
    StaleReads,
    HungWatches,
    /// Every change on a watch arrives too late.
    DeadWatches,
    /// No process can write its journal.
    FullDisk,
    /// Only this master cannot write its journal.
    BrokenDisk(usize),
    RejectedCredentials,
    ForbiddenSnapshots,
    /// Writes to EC2 fail, while reads work.
    FailingWrites,
    HungEvents,
}

impl Run {
    /// Ends the faults whose time is over, and sometimes starts a new one.
    pub(super) fn change_faults(&mut self) {
        use FaultKind::*;
        let now = self.now();
        self.faults.active.retain(|(_, end)| now < *end);
        if self.one_in(12) {
            let kinds = [Kind::PersistentVolume, Kind::PersistentVolumeClaim, Kind::Pod, Kind::Node, Kind::Deployment];
            let kind = self.rng.choice([&kinds[..], &[Kind::VolumeAttachment, Kind::Namespace]].concat()).unwrap();
            let master = self.rng.usize(..self.scenario.masters.len());
            let blocking_faults = [ApiOutage, Ec2Outage, Partition(master), Forbidden(kind), FullDisk];
            let hindering_faults = [Throttling, LostReplies, SlowCalls, LateWrites, StaleReads, HungWatches];
            let (fault, lasts) = if self.one_in(4) {
                (self.rng.choice(blocking_faults).unwrap(), self.span(SECOND * 2, SECOND * 25))
            } else {
                (self.rng.choice(hindering_faults).unwrap(), self.span(SECOND * 10, SECOND * 60))
            };
            self.log(format_args!("{fault:?} for {lasts:?}"));
            self.faults.active.push((fault, now.plus(lasts)));
        }
        if self.one_in(60) {
            self.note("fault", "etcd compacts", "");
            self.world.cluster.borrow_mut().compact();
        }
        self.faults.replica = self.has_fault(StaleReads).then(|| Rc::new(self.world.ec2.clone()));
    }

    /// Starts one fault that ends a little before or after one of the janitor's time-outs. Returns when it ends.
    pub(super) fn begin_long_fault(&mut self) -> Timestamp {
        use FaultKind::*;
        let config = &self.scenario.config;
        let lease = config.leader_election.lease_duration.0;
        let detach = config.detach.timeout.0;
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
        let limit = self.rng.choice(limits).unwrap();
        let lasts = self.span(limit * 3 / 4, limit * 3 / 2);
        let kinds = [ApiOutage, Ec2Outage, Ec2Outage, RejectedCredentials, ForbiddenSnapshots, FailingWrites, FullDisk];
        let fault = self.rng.choice(kinds).unwrap();
        let end = self.now().plus(lasts);
        self.note("fault", "fault as long as a time-out", format_args!("{fault:?} for {lasts:?}"));
        self.faults = Faults { active: vec![(fault, end)], replica: None, ..self.faults };
        end
    }

    /// Ends all faults, and sometimes starts ones that last for ever. The janitors must finish their work despite
    /// those.
    pub(super) fn clear_faults(&mut self) {
        let lasting = [(FaultKind::HungEvents, self.one_in(6)), (FaultKind::BrokenDisk(1), self.one_in(4))];
        let active = lasting.into_iter().filter(|(_, stays)| *stays).map(|(fault, _)| (fault, Timestamp::MAX));
        self.faults = Faults { active: active.collect(), ..Faults::default() };
    }

    pub(super) fn stall_watches(&mut self) {
        self.faults.active.push((FaultKind::DeadWatches, Timestamp::MAX));
    }

    fn has_fault(&self, fault: FaultKind) -> bool {
        self.faults.active.iter().any(|(other, _)| *other == fault)
    }

    pub(super) fn disk_is_full(&mut self, master: usize) -> bool {
        let is_full = self.has_fault(FaultKind::FullDisk) || self.has_fault(FaultKind::BrokenDisk(master));
        if is_full {
            self.note("fault", "journal cannot be written", "");
        }
        is_full
    }

    /// During `StaleReads`, gives the outdated copy of EC2 for half of the reads.
    pub(super) fn replica(&mut self) -> Option<Rc<RefCell<Ec2>>> {
        let replica = self.faults.replica.clone()?;
        if !self.rng.bool() {
            return None;
        }
        self.note("fault", "stale read of EC2", "");
        self.faults.had_stale_reads = true;
        Some(replica)
    }

    /// What happens to a call to CloudWatch, which has its own faults: in a storm it sometimes refuses a call or hangs.
    pub(super) fn trip_to_cloudwatch(&mut self) -> NetworkEffect {
        let choice = if self.is_calm { u8::MAX } else { self.cloudwatch_rng.u8(..12) };
        let effect = match choice {
            0 => NetworkEffect { refusal: Some(Cause::Denied), ..NetworkEffect::default() },
            1 => NetworkEffect { back: SECOND * 30, ..NetworkEffect::default() },
            _ => return NetworkEffect::default(),
        };
        self.note("fault", "CloudWatch does not answer", "");
        effect
    }

    /// What the faults that are in force do to a call from this master.
    pub(super) fn network_effect(&mut self, master: usize, call: &Call) -> NetworkEffect {
        let is_write = matches!(call, Call::Cloud(_) | Call::Cluster(_) | Call::PutLease | Call::PutState);
        let mut effect = NetworkEffect::default();
        // Most calls take no time, which halves the cost of a seed.
        match call {
            Call::Cloud(_) | Call::Cluster(_) => effect.out = self.span(Duration::ZERO, SECOND / 5),
            Call::Volumes | Call::List(Kind::PersistentVolume) | Call::Get(Kind::PersistentVolume) => {
                effect.back = self.span(Duration::ZERO, SECOND / 5)
            }
            _ => {}
        }
        for n in 0..self.faults.active.len() {
            let mut refuse = |cause, what| {
                effect.refusal = Some(cause);
                what
            };
            let (fault, _) = self.faults.active[n];
            let what = match fault {
                FaultKind::ApiOutage if !call.is_to_ec2() => refuse(Cause::Unavailable, "call to a down API server"),
                FaultKind::Ec2Outage if call.is_to_ec2() => refuse(Cause::Unavailable, "call to a down EC2"),
                FaultKind::Partition(cut) if cut == master => refuse(Cause::Unavailable, "call from a cut-off master"),
                FaultKind::Forbidden(kind) if matches!(call, Call::List(listed) if *listed == kind) => {
                    refuse(Cause::Denied, "forbidden list")
                }
                FaultKind::RejectedCredentials if call.is_to_ec2() => {
                    refuse(Cause::Unauthenticated, "rejected credentials")
                }
                FaultKind::ForbiddenSnapshots if matches!(call, Call::Snapshots) => {
                    refuse(Cause::Denied, "forbidden list")
                }
                FaultKind::FailingWrites if matches!(call, Call::Cloud(_)) => {
                    refuse(Cause::Unavailable, "call to a down EC2")
                }
                FaultKind::HungEvents if matches!(call, Call::Event(_)) => {
                    effect.out = SECOND * 10;
                    "hung Event"
                }
                FaultKind::Throttling if call.is_to_ec2() && self.rng.bool() => {
                    refuse(Cause::Throttled, "throttled call")
                }
                FaultKind::LostReplies if self.one_in(if is_write { 3 } else { 12 }) => {
                    effect.loses_reply = true;
                    "lost reply"
                }
                FaultKind::SlowCalls if self.one_in(4) => {
                    effect.back = self.span(SECOND / 10, SECOND * 5);
                    "slow reply"
                }
                // As when the process freezes between its last check and the call.
                FaultKind::LateWrites if is_write && self.one_in(4) => {
                    effect.out = self.span(SECOND, SECOND * 8);
                    "late write"
                }
                FaultKind::HungWatches if matches!(call, Call::Watched) && self.rng.bool() => {
                    effect.out = self.span(SECOND, SECOND * 90);
                    "stalled watch"
                }
                FaultKind::DeadWatches if matches!(call, Call::Watched) => {
                    effect.out = SECOND * 90;
                    "stalled watch"
                }
                _ => continue,
            };
            self.note("fault", what, "");
        }
        effect
    }
}
