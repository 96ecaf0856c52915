//! Does the work, through the ports and on an injected clock.

pub mod clock;
pub mod discard;
pub mod drill;
pub mod execute;
pub mod hand_back;
pub mod janitor;
mod lease;
pub mod observe;
pub mod pace;
pub mod ports;
pub mod restorer;
pub mod shared_state;
mod shell;
pub mod sweep;
pub mod uninstall;
