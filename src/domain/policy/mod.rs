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
pub use protect::Protection;
pub use settings::*;
pub use span::Span;
pub use validate::plain_name;

use crate::domain::{
    model::{Action, Class},
    stored::{
        fingerprint,
        settings::{Published, Publisher},
    },
};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub config: Config,
    /// `--grace-period`. Unlike the `gracePeriod` key it leaves stale attachments alone.
    pub released_grace: Option<Duration>,
    pub order: Order,
    /// The flags that override the configuration, as typed, for the journal.
    pub overrides: Vec<String>,
    /// The configuration before those flags were laid over it.
    pub before_flags: Option<Box<Config>>,
    pub is_service: bool,
    /// The name of this machine, for the history and the published settings.
    pub host: String,
}

/// How long a run keeps safety snapshots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    /// The longest of its own and of those that are published.
    pub span: Duration,
    /// Whether it also applies to a snapshot that records none. The default of some laptop must not shorten what
    /// the service was told.
    pub is_stated: bool,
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
            Class::ExpiredClaim if config.idle.action == ReportOrDelete::Delete => Action::Delete,
            _ => Action::None,
        }
    }

    pub fn grace(&self, class: Class) -> Duration {
        match class {
            Class::Released => self.released_grace.unwrap_or(self.config.grace_period.0),
            Class::Vanished | Class::Discarded | Class::DiscardedClaim => Duration::ZERO,
            Class::ExpiredClaim => self.config.idle.warning.0,
            Class::Untracked => self.config.untracked.grace_period.0,
            Class::StaleAttachment => self.config.grace_period.0,
        }
    }

    pub fn retention<'a>(&self, published: impl IntoIterator<Item = &'a Published>) -> Retention {
        let spans = published.into_iter().filter_map(|entry| entry.retention).map(|span| span.0);
        Retention {
            span: spans.fold(self.config.snapshot.retention.0, Duration::max),
            is_stated: self.is_service || self.config.snapshot.states_retention,
        }
    }

    /// The entry that this run publishes. It holds only what its own configuration says.
    pub fn to_publish(&self) -> Option<(Publisher, Published)> {
        let publisher = match self.order {
            Order::Sweep(_) if self.is_service => Publisher::Service,
            // The sample file has an empty `protect`, which must not erase what a timer has published.
            Order::Sweep(_) if self.config.protect != Protect::default() => Publisher::Once,
            _ => return None,
        };
        let (protect, retention) = (self.config.protect.clone(), Some(self.config.snapshot.retention));
        Some((publisher, Published { by: self.host.clone(), protect, retention }))
    }

    /// Equal on two hosts whose files would treat the cluster alike. Paths, ports and flags may differ.
    pub fn hash(&self) -> String {
        let (file, local) = (self.before_flags.as_deref().unwrap_or(&self.config), Config::default());
        let shared = Config {
            region: None,
            dry_run: false,
            listen: local.listen,
            state_dir: None,
            notify: local.notify,
            ..file.clone()
        };
        fingerprint([serde_json::to_string(&shared).expect("the configuration serializes")])
    }
}
