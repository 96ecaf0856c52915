//! Ctrl-C and SIGTERM.

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Failure;

pub fn listen(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|error| Failure::run(format!("signals cannot be handled: {error}")))
}

/// A token that the first Ctrl-C or SIGTERM cancels. A further Ctrl-C exits at once, which is safe because the janitor
/// can recover from a crash at any point.
pub fn stop_token() -> Result<CancellationToken, Failure> {
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tracing::info!("stopping, once the calls under way have ended");
        stop.cancel();
        interrupt.recv().await;
        std::process::exit(130);
    });
    Ok(token)
}
