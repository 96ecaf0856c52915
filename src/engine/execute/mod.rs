//! Carries out one step at a time. This module chooses nothing: the plan says what to write, and the gate says whether
//! the write is allowed.

mod claims;
mod events;
mod gate;
mod steps;
mod writer;

pub use gate::Gate;
pub use steps::run;
pub use writer::Writer;
