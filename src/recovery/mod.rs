//! After a deletion: what was done, what can be brought back, and bringing it back.
//! All of it is pure but [`Restorer`], which goes through the ports.

mod backup;
mod blueprint;
mod catalogue;
pub mod history;
mod layout;
mod name;
mod receipt;
mod restorer;

pub use backup::{Backup, NoChoice, choose};
pub use catalogue::Catalogue;
pub use layout::{Layout, VolumeMode};
pub use name::Name;
pub use restorer::Restorer;
