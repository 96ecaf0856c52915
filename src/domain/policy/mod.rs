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

pub use order::{Consent, Discard, DiscardOptions, Order, Scope};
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
    /// The configuration as it was before the flags in `overrides` were applied.
    pub before_flags: Option<Box<Config>>,
    pub is_service: bool,
    /// The name of this machine, for the history and the published settings.
    pub host: String,
}

/// How long a run keeps safety snapshots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    /// The longest of the run's own retention and the retentions that the cluster's janitors have published.
    pub span: Duration,
    /// Whether `span` also applies to a snapshot that records no retention. That needs the service or an explicit
    /// setting, so that the default on somebody's laptop cannot shorten the service's retention.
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

    /// The settings that this run publishes. They come only from its own configuration, never from other janitors.
    pub fn to_publish(&self) -> Option<(Publisher, Published)> {
        let publisher = match self.order {
            Order::Sweep(_) if self.is_service => Publisher::Service,
            // Publish only a `protect` that is not empty. The sample file has an empty one, which must not erase what
            // an earlier `--once` has published.
            Order::Sweep(_) if self.config.protect != Protect::default() => Publisher::Once,
            _ => return None,
        };
        let protect = self.config.protect.clone();
        let retention = Some(self.config.snapshot.retention);
        Some((publisher, Published { by: self.host.clone(), protect, retention }))
    }

    /// A fingerprint of the configuration file. It is equal on two hosts whose files would treat the cluster alike,
    /// even if their paths, ports and flags differ.
    pub fn hash(&self) -> String {
        let file = self.before_flags.as_deref().unwrap_or(&self.config);
        let local = Config::default();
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
