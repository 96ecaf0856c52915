//! After a deletion: what can be brought back, and what it takes.

pub mod backup;
pub mod blueprint;
pub mod layout;
mod name;
#[cfg(test)]
mod tests;

pub use backup::{Backup, NoChoice, Series, choose};
pub use layout::{Layout, VolumeMode};
pub use name::Name;
