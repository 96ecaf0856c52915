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
pub struct Known {
    pub state: Rc<State>,
    /// None while the ConfigMap does not exist.
    pub version: Option<String>,
    /// When the call that returned it was sent.
    pub as_of: Option<Instant>,
}

pub struct SharedState {
    /// With no cluster there is no state, and so no pause.
    cluster: Option<Rc<dyn ClusterRead>>,
    clock: Clock,
    known: RefCell<Known>,
    /// Calls take turns, so that a slow reply never replaces a newer one.
    turn: Mutex<()>,
}

/// The right to read the state and to replace the known.
pub struct Turn<'a> {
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

    pub fn is_within(&self, age: Duration) -> bool {
        self.known.borrow().as_of.is_some_and(|as_of| self.clock.instant() <= as_of + age)
    }

    pub async fn turn(&self) -> Turn<'_> {
        Turn { shared: self, _guard: self.turn.lock().await }
    }

    /// Reads it again, unless some call has done so within `age` of now.
    pub async fn refresh(&self, age: Duration) -> Result<Rc<State>, Fault> {
        let asked = self.clock.instant();
        let will_do = || self.known.borrow().as_of.is_some_and(|as_of| asked < as_of + age);
        if !will_do() {
            let turn = self.turn().await;
            if !will_do() {
                turn.read().await?;
            }
        }
        Ok(self.latest())
    }
}

impl Turn<'_> {
    pub fn known(&self) -> Known {
        self.shared.known.borrow().clone()
    }

    pub fn replace(&self, known: Known) {
        self.shared.known.replace(known);
    }

    pub async fn read(&self) -> Result<(), Fault> {
        let as_of = Some(self.shared.clock.instant());
        let found = match &self.shared.cluster {
            Some(cluster) => cluster.state().await?,
            None => None,
        };
        let (known, version) = (self.known(), found.as_ref().map(|found| found.version.clone()));
        let state = match found {
            _ if version == known.version => known.state,
            Some(found) => State::parse(&found.value)
                .map_err(|why| Fault::refusal(format!("ConfigMap {STATE_NAME} {why}")))?
                .into(),
            None => Rc::default(),
        };
        self.replace(Known { state, version, as_of });
        Ok(())
    }
}
