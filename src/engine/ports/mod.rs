//! What the sweep asks of the outside. The adapters and the simulation implement these traits,
//! and make exactly one attempt a call: pacing and retries belong to the callers.

mod cloud;
mod cluster;
mod listener;

use std::{io, rc::Rc};

pub use cloud::*;
pub use cluster::*;
pub use listener::*;

use crate::domain::stored::journal::Entry;

pub trait Journal {
    /// Returns only once an intent is on disk.
    fn record(&self, entry: &Entry) -> io::Result<()>;

    /// Whether an entry could be recorded now, as far as that shows without recording one.
    fn check(&self) -> io::Result<()> {
        Ok(())
    }
}

/// All that a dry run is given.
#[derive(Clone)]
pub struct Readers {
    pub region: String,
    pub cloud: Rc<dyn CloudRead>,
    pub cluster: Rc<dyn ClusterRead>,
}

#[derive(Clone)]
pub struct Writers {
    pub cloud: Rc<dyn CloudWrite>,
    pub cluster: Rc<dyn ClusterWrite>,
    pub journal: Rc<dyn Journal>,
}
