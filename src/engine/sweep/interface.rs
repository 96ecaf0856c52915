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
    /// How a look at the Lease, the shared state or the journal went.
    Checked(Channel, Option<Fault>),
    StepEnded(Box<StepResult>),
    /// Nothing more is to start in this term.
    Stop,
    /// Another janitor leads, so what this one could not read no longer matters.
    StandBy,
}

pub enum Command {
    /// The volumes in `gone` need no second lookup.
    List {
        gone: BTreeSet<VolumeId>,
    },
    /// From this version, in place of any earlier watch of the kind.
    Watch(Kind, String),
    Poll {
        needs: Coverage,
        unlisted: Vec<VolumeId>,
    },
    Confirm(Request),
    Start(Box<Job>),
    Cancel(JobId),
    Post(KubeEvent),
    /// Somebody else has deleted a volume that the janitor had begun on. With the evidence for the journal.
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
    /// It has been unable to observe for too long.
    Blind,
}

/// What holds for a whole run.
pub struct Settings {
    pub mode: Mode,
    pub policy: Policy,
    pub region: String,
    pub dry_run: bool,
    pub wording: Arc<dyn Wording>,
    /// As a rule, [`SMALL_CLUSTER`](super::SMALL_CLUSTER).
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
