//! What goes into the sweep and what comes out of it.

use std::{collections::BTreeSet, rc::Rc, sync::Arc, time::Duration};

use super::{Channel, Job, JobId, StepResult};
use crate::{
    domain::{
        advice::Wording,
        inventory::Coverage,
        model::{Fault, Kind, Time, VolumeId},
        policy::Policy,
        stored::state::State,
    },
    engine::{
        observe::{Confirmation, Listing, Poll, Request},
        pace::Capacity,
        ports::{Change, KubeEvent, Update},
    },
};

pub enum Event {
    /// Only time has passed.
    Timer,
    Listed(Box<Listing>),
    Polled(Result<Box<Poll>, Fault>),
    Confirmed(Result<Confirmation, Fault>),
    Changed(Change),
    WatchExpired(Kind),
    /// The result of a check of the Lease, the shared state or the journal. `None` means that the check passed.
    Checked(Channel, Option<Fault>),
    StepEnded(Box<StepResult>),
    /// Nothing more is to start in this term.
    Stop,
    /// Another janitor leads, so the faults of this janitor no longer matter.
    StandBy,
}

pub enum Command {
    /// Lists everything. The volumes in `gone` are known to be deleted, and need no second lookup.
    List {
        gone: BTreeSet<VolumeId>,
    },
    /// Watches a kind from this resourceVersion. This replaces any earlier watch of the kind.
    Watch(Kind, String),
    /// The first half of a round: reads volumes and snapshots from EC2, and looks up each `unlisted` volume by id.
    Poll {
        needs: Coverage,
        unlisted: Vec<VolumeId>,
    },
    /// The second half of a round: reads everything else that the chosen steps depend on.
    Confirm(Request),
    Start(Box<Job>),
    Cancel(JobId),
    Post(KubeEvent),
    /// Writes to the journal, with this evidence, that somebody else has deleted a volume that the janitor had begun
    /// on.
    JournalRemoval(VolumeId, serde_json::Value),
    Notify(Update<'static>),
    /// [`Sweep::survey`](super::Sweep::survey) has something new to show.
    Survey,
}

/// How things stand when an event arrives.
#[derive(Clone, Default)]
pub struct Context {
    pub now: Time,
    pub writes: Capacity,
    pub state: Rc<State>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Once,
    Service,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// `--once` has done all that it can.
    Finished,
    /// The term was cancelled.
    Stopped,
    /// The sweep cannot go on: its reads keep failing, or it cannot write the journal.
    Blind,
}

/// The settings that stay the same for a whole run.
pub struct Settings {
    pub mode: Mode,
    pub policy: Policy,
    pub region: String,
    pub dry_run: bool,
    pub wording: Arc<dyn Wording>,
    /// The most PVs that a cluster may have and still count as small. Normally [`SMALL_CLUSTER`](super::SMALL_CLUSTER).
    pub small_cluster: usize,
}

impl Settings {
    pub(super) fn is_service(&self) -> bool {
        self.mode == Mode::Service
    }

    /// The time from one full listing to the next.
    pub(super) fn interval(&self) -> Duration {
        self.policy.config.interval.0
    }
}
