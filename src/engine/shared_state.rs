//! The latest known copy of the state that all janitors share.

use std::{cell::RefCell, rc::Rc, time::Duration};

use tokio::sync::{Mutex, MutexGuard};

use crate::{
    domain::{
        model::{Fault, STATE_NAME},
        stored::state::State,
    },
    engine::{
        clock::{Clock, Instant},
        ports::ClusterRead,
    },
};

/// No write starts on a view of the pause that is older than this, and `pause` waits as long
/// before it returns.
pub const PAUSE_LAG: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct KnownState {
    pub state: Rc<State>,
    /// The resourceVersion. It is absent while the ConfigMap does not exist.
    pub version: Option<String>,
    /// When the call that returned this state was sent.
    pub as_of: Option<Instant>,
}

pub struct SharedState {
    /// With no cluster there is no state, and so no pause.
    cluster: Option<Rc<dyn ClusterRead>>,
    clock: Clock,
    known: RefCell<KnownState>,
    /// Calls take turns, so that a slow reply never replaces a newer one.
    turn: Mutex<()>,
}

/// The exclusive right to read the state from the API server, and to replace the known copy.
pub struct StateLock<'a> {
    shared: &'a SharedState,
    _guard: MutexGuard<'a, ()>,
}

impl SharedState {
    pub fn new(cluster: Option<Rc<dyn ClusterRead>>, clock: Clock) -> Self {
        Self { cluster, clock, known: RefCell::default(), turn: Mutex::default() }
    }

    pub fn latest(&self) -> Rc<State> {
        self.known.borrow().state.clone()
    }

    /// Whether the known copy is no older than `age`.
    pub fn is_within(&self, age: Duration) -> bool {
        self.known.borrow().as_of.is_some_and(|as_of| self.clock.instant() <= as_of + age)
    }

    pub async fn turn(&self) -> StateLock<'_> {
        StateLock { shared: self, _guard: self.turn.lock().await }
    }

    /// Reads the state again, unless the known copy is younger than `age`.
    pub async fn refresh(&self, age: Duration) -> Result<Rc<State>, Fault> {
        let asked = self.clock.instant();
        let is_recent_enough = || self.known.borrow().as_of.is_some_and(|as_of| asked < as_of + age);
        if !is_recent_enough() {
            let turn = self.turn().await;
            if !is_recent_enough() {
                turn.read().await?;
            }
        }
        Ok(self.latest())
    }
}

impl StateLock<'_> {
    pub fn known(&self) -> KnownState {
        self.shared.known.borrow().clone()
    }

    pub fn replace(&self, known: KnownState) {
        self.shared.known.replace(known);
    }

    pub async fn read(&self) -> Result<(), Fault> {
        let as_of = Some(self.shared.clock.instant());
        let found = match &self.shared.cluster {
            Some(cluster) => cluster.state().await?,
            None => None,
        };
        let known = self.known();
        let version = found.as_ref().map(|found| found.version.clone());
        let state = match found {
            _ if version == known.version => known.state,
            Some(found) => State::parse(&found.value)
                .map_err(|why| Fault::refusal(format!("ConfigMap {STATE_NAME} {why}")))?
                .into(),
            None => Rc::default(),
        };
        self.replace(KnownState { state, version, as_of });
        Ok(())
    }
}
