//! Whether the service lives, whether it can observe, and what it would say of itself.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use crate::{
    domain::{
        model::{Action, MINUTE, Timestamp},
        text::{count, printable},
    },
    engine::ports::{Listener, Role, Update},
};

/// Longer than the worst run of timeouts between two turns of the loop.
const SILENCE: Duration = MINUTE.saturating_mul(2);

#[derive(Clone)]
pub struct Health(Arc<Mutex<Vitals>>);

struct Vitals {
    pulse: Instant,
    fault: Option<String>,
    role: Option<Role>,
    paused: bool,
    orphans: usize,
    held: usize,
}

impl Health {
    pub fn new() -> Self {
        let fault = Some("starting".into());
        Self(Arc::new(Mutex::new(Vitals {
            pulse: Instant::now(),
            fault,
            role: None,
            paused: false,
            orphans: 0,
            held: 0,
        })))
    }

    fn vitals(&self) -> MutexGuard<'_, Vitals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_alive(&self) -> bool {
        self.vitals().pulse.elapsed() < SILENCE
    }

    /// Why it is not ready.
    pub fn fault(&self) -> Option<String> {
        self.vitals().fault.clone()
    }

    pub fn status(&self) -> String {
        let vitals = self.vitals();
        let counts = format!("{} to clear, {} held", count(vitals.orphans, "volume"), vitals.held);
        let status = match (&vitals.fault, &vitals.role) {
            (Some(why), _) => format!("Not ready: {why}"),
            (None, Some(Role::Leader)) => format!("Leading: {counts}"),
            (None, Some(Role::DryRun)) => format!("Dry run: {counts}"),
            (None, Some(Role::Standby { leader: Some(leader), .. })) => format!("Standing by for {leader}"),
            (None, _) => "Standing by".into(),
        };
        printable(&if vitals.paused { format!("Paused. {status}") } else { status })
    }
}

impl Listener for Health {
    fn notify(&self, update: &Update) {
        let mut vitals = self.vitals();
        match update {
            Update::Pulse => vitals.pulse = Instant::now(),
            Update::Role(role) => vitals.role = Some(Role::clone(role)),
            Update::Fault(why) => vitals.fault = why.as_ref().map(ToString::to_string),
            Update::State(state) => vitals.paused = state.pause_at(Timestamp::now()).is_some(),
            Update::Survey { volumes, .. } => {
                vitals.orphans = volumes.iter().filter(|volume| volume.verdict.action != Action::None).count();
                vitals.held = volumes.iter().filter(|volume| !volume.verdict.holds.is_empty()).count();
            }
            _ => {}
        }
    }
}
