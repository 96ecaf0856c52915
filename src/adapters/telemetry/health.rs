//! The service's health: whether its loop still runs, whether it is ready, and its status line for systemd.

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

/// The service counts as dead if its loop gives no pulse for this long. This is longer than all the timeouts that one
/// turn of the loop can meet.
const LONGEST_SILENCE: Duration = MINUTE.saturating_mul(2);

#[derive(Clone)]
pub struct Health(Arc<Mutex<HealthState>>);

struct HealthState {
    last_pulse: Instant,
    fault: Option<String>,
    role: Option<Role>,
    paused: bool,
    orphans: usize,
    held: usize,
}

impl Health {
    pub fn new() -> Self {
        let fault = Some("starting".into());
        Self(Arc::new(Mutex::new(HealthState {
            last_pulse: Instant::now(),
            fault,
            role: None,
            paused: false,
            orphans: 0,
            held: 0,
        })))
    }

    fn lock(&self) -> MutexGuard<'_, HealthState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_alive(&self) -> bool {
        self.lock().last_pulse.elapsed() < LONGEST_SILENCE
    }

    /// Why the service is not ready. None if it is ready.
    pub fn fault(&self) -> Option<String> {
        self.lock().fault.clone()
    }

    pub fn status(&self) -> String {
        let health = self.lock();
        let counts = format!("{} to clear, {} held", count(health.orphans, "volume"), health.held);
        let status = match (&health.fault, &health.role) {
            (Some(why), _) => format!("Not ready: {why}"),
            (None, Some(Role::Leader)) => format!("Leading: {counts}"),
            (None, Some(Role::DryRun)) => format!("Dry run: {counts}"),
            (None, Some(Role::Standby { leader: Some(leader), .. })) => format!("Standing by for {leader}"),
            (None, _) => "Standing by".into(),
        };
        printable(&if health.paused { format!("Paused. {status}") } else { status })
    }
}

impl Listener for Health {
    fn notify(&self, update: &Update) {
        let mut health = self.lock();
        match update {
            Update::Pulse => health.last_pulse = Instant::now(),
            Update::Role(role) => health.role = Some(Role::clone(role)),
            Update::Fault(why) => health.fault = why.as_ref().map(ToString::to_string),
            Update::State(state) => health.paused = state.pause_at(Timestamp::now()).is_some(),
            Update::Survey { volumes, .. } => {
                health.orphans = volumes.iter().filter(|volume| volume.verdict.action != Action::None).count();
                health.held = volumes.iter().filter(|volume| !volume.verdict.holds.is_empty()).count();
            }
            _ => {}
        }
    }
}
