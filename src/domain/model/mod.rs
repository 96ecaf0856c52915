//! The slim view of EC2 and Kubernetes that everything else reasons about.

mod class;
mod cloud;
mod cloud_calls;
mod clues;
mod cluster;
mod cluster_calls;
mod fault;
mod ids;
mod symbol;
pub mod tags;
mod time;

pub use class::*;
pub use cloud::*;
pub use cloud_calls::*;
pub use clues::*;
pub use cluster::*;
pub use cluster_calls::*;
pub use fault::*;
pub use ids::*;
pub use symbol::*;
pub use tags::Tags;
pub use time::*;
