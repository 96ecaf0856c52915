//! sd_notify. All of it does nothing outside systemd.

use std::time::Duration;

use sd_notify::NotifyState;

use super::health::Health;

const STATUS_PERIOD: Duration = Duration::from_secs(1);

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
