//! What the operator allows: the configuration, and what the command line adds to it.

mod order;
mod parse;
pub mod protect;
mod settings;
mod span;
#[cfg(test)]
mod tests;
mod validate;

use std::time::Duration;

pub use order::{Consent, Discard, Order, Scope, Terms};
pub use settings::*;
pub use span::Span;
pub use validate::plain_name;

use crate::domain::{
    model::{Action, Class},
    stored::fingerprint,
};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub config: Config,
    /// `--grace-period`. Unlike the `gracePeriod` key it leaves stale attachments alone.
    pub released_grace: Option<Duration>,
    pub order: Order,
    /// The flags that override the configuration, as typed, for the journal.
    pub overrides: Vec<String>,
    pub is_service: bool,
}

impl From<Config> for Policy {
    fn from(config: Config) -> Self {
        Self { config, ..Self::default() }
    }
}

impl Policy {
    pub fn action(&self, class: Class) -> Action {
        let config = &self.config;
        if let Some(ordered) = self.order.action(class) {
            return ordered;
        }
        match class {
            Class::Released | Class::Vanished if config.released.action == ReportDetachOrDelete::Delete => {
                Action::Delete
            }
            Class::Released if config.released.action == ReportDetachOrDelete::Detach => Action::Detach,
            Class::Untracked if config.untracked.action == ReportOrDelete::Delete => Action::Delete,
            Class::StaleAttachment if config.stale_attachments.action == ReportOrDetach::Detach => Action::Detach,
            _ => Action::None,
        }
    }

    pub fn grace(&self, class: Class) -> Duration {
        match class {
            Class::Released => self.released_grace.unwrap_or(self.config.grace_period.0),
            Class::Vanished | Class::Discarded => Duration::ZERO,
            Class::Untracked => self.config.untracked.grace_period.0,
            Class::StaleAttachment => self.config.grace_period.0,
        }
    }

    /// For how long this run keeps a snapshot that records no retention. None if nobody has said,
    /// since the default of some laptop must not shorten what the service was told.
    pub fn stated_retention(&self) -> Option<Duration> {
        (self.is_service || self.config.snapshot.states_retention).then_some(self.config.snapshot.retention.0)
    }

    /// Equal on two hosts that would treat the cluster alike. Paths and ports may differ.
    pub fn hash(&self) -> String {
        let local = Config::default();
        let shared = Config { listen: local.listen, state_dir: None, notify: local.notify, ..self.config.clone() };
        let json = serde_json::to_string(&shared).expect("the configuration serializes");
        fingerprint(self.overrides.iter().chain([&json]))
    }
}
