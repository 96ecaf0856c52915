//! Carries out one step at a time. It chooses nothing: the plan says what, and the gate says whether.

mod claims;
mod events;
mod gate;
mod steps;
mod writer;

pub use gate::Gate;
pub use steps::run;
pub use writer::Writer;
