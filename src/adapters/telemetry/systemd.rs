//! sd_notify. All of it does nothing outside systemd.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use sd_notify::NotifyState;
use tokio_util::sync::CancellationToken;

use super::health::Health;
use crate::{
    domain::model::Cause,
    engine::ports::{Listener, Update},
};

const STATUS_PERIOD: Duration = Duration::from_secs(1);
/// With the unit's RestartSec and one more such wait, that is within a minute of a rotation.
const REJECTED_FOR: Duration = Duration::from_secs(20);

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("systemd was not notified: {error}");
    }
}

/// Says READY, then keeps the status current and feeds the watchdog while the loop turns.
pub async fn attend(health: Health) {
    notify(&[NotifyState::Ready]);
    let watchdog = sd_notify::watchdog_enabled();
    let mut shown = String::new();
    loop {
        if watchdog.is_some() && health.is_alive() {
            notify(&[NotifyState::Watchdog]);
        }
        let status = health.status();
        if status != shown {
            notify(&[NotifyState::Status(&status)]);
            shown = status;
        }
        tokio::time::sleep(watchdog.map_or(STATUS_PERIOD, |timeout| STATUS_PERIOD.min(timeout / 3))).await;
    }
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// systemd gives the service copies of its credentials, and makes new ones only at a start. So
/// once they have been rejected for a while the service exits, to be started again.
pub struct CopiedCredentials {
    rejected_since: Cell<Option<Instant>>,
    pub are_stale: Cell<bool>,
    stop: CancellationToken,
}

impl CopiedCredentials {
    pub fn watch(stop: CancellationToken) -> Option<Self> {
        std::env::var_os("CREDENTIALS_DIRECTORY")?;
        Some(Self { rejected_since: None.into(), are_stale: false.into(), stop })
    }
}

impl Listener for CopiedCredentials {
    fn notify(&self, update: &Update) {
        if let Update::Fault(why) = update {
            let is_rejected = why.as_ref().is_some_and(|fault| fault.cause == Cause::Unauthenticated);
            self.rejected_since.set(is_rejected.then(|| self.rejected_since.get().unwrap_or_else(Instant::now)));
        }
        if self.rejected_since.get().is_some_and(|since| since.elapsed() > REJECTED_FOR) {
            self.are_stale.set(true);
            self.stop.cancel();
        }
    }
}
