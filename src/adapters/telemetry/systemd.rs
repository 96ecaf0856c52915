//! Reports the service's state to systemd with sd_notify. Outside systemd this module does nothing.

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
/// How long credentials may be rejected before the service exits. Two such waits and the unit's RestartSec take less
/// than a minute, so new credentials are in use within a minute.
const REJECTED_FOR: Duration = Duration::from_secs(20);

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("systemd was not notified: {error}");
    }
}

/// Sends READY, and then keeps the status line current. Feeds systemd's watchdog only while the sweep's loop is alive.
pub async fn report_health(health: Health) {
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
    /// Returns None unless systemd has passed credentials to the service.
    pub fn watch(stop: CancellationToken) -> Option<Self> {
        std::env::var_os("CREDENTIALS_DIRECTORY")?;
        Some(Self { rejected_since: None.into(), are_stale: false.into(), stop })
    }
}

impl Listener for CopiedCredentials {
    fn notify(&self, update: &Update) {
        if let Update::Fault(why) = update {
            let is_rejected = why.as_ref().is_some_and(|fault| fault.cause == Cause::Unauthenticated);
            if !is_rejected {
                self.rejected_since.set(None);
            } else if self.rejected_since.get().is_none() {
                self.rejected_since.set(Some(Instant::now()));
            }
        }
        if self.rejected_since.get().is_some_and(|since| since.elapsed() > REJECTED_FOR) {
            self.are_stale.set(true);
            self.stop.cancel();
        }
    }
}
