//! Carries out one step at a time. It chooses nothing: the plan says what, and the gate says whether.

mod events;
mod gate;
mod job;
mod steps;

pub use gate::{Authority, Gate, Halt, Warrant};
pub use job::{Applied, Job, Landing, Order};
