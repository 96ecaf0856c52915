//! The slim view of EC2 and Kubernetes that everything else reasons about.

mod class;
mod cloud;
mod cluster;
mod ids;
mod symbol;
pub mod tags;
mod time;

pub use class::*;
pub use cloud::*;
pub use cluster::*;
pub use ids::*;
pub use symbol::*;
pub use tags::Tags;
pub use time::*;
