//! What all of a cluster's janitors share: the budget, the pause, expedited volumes, terminated
//! instances, retained volumes, savings, published settings and the history. It is one JSON document
//! in a ConfigMap beside the Lease.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    Header,
    history::{self, History},
    mark::Mark,
    savings::Savings,
    settings::{self, Settings},
};
use crate::domain::model::{HOUR, InstanceId, MINUTE, Moment, Timestamp, VolumeId};

const VERSION: u32 = 1;
/// How long the leader has to mark a volume that was expedited before it had a mark.
pub const EXPEDITE_WINDOW: Duration = MINUTE.saturating_mul(2);
/// A ConfigMap holds 1 MiB. No write leaves more than this in it, so a pause always fits.
pub const MOST_BYTES: usize = 768 << 10;
/// The most entries that each list may have. The list of terminated instances may exceed its limit, but only with
/// instances that something still refers to.
pub const MOST_STARTED: usize = 10_000;
pub const MOST_TERMINATED: usize = 2_000;
pub const MOST_RETAINED: usize = 5_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    v: u32,
    /// When each volume of the past hour was charged to the budget.
    #[serde(default)]
    pub started: BTreeMap<VolumeId, Timestamp>,
    #[serde(default)]
    pub pause: Option<Pause>,
    #[serde(default)]
    pub expedited: BTreeMap<VolumeId, Expedited>,
    #[serde(default)]
    pub terminated: BTreeMap<InstanceId, Terminated>,
    /// The volumes that should have the tag `ebs-janitor/retained`, and could not be given it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub retained: BTreeSet<VolumeId>,
    #[serde(default, skip_serializing_if = "Savings::is_empty")]
    pub savings: Savings,
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
    #[serde(default, skip_serializing_if = "History::is_empty")]
    pub history: History,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    pub by: String,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expedited {
    pub at: Timestamp,
    #[serde(rename = "for")]
    pub binding: String,
    /// The id of the mark that the volume had, if it had one.
    pub mark: Option<String>,
    /// Only the back-off after this many failures is skipped, not a later one.
    pub failures: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terminated {
    pub seen: Timestamp,
    /// Whether the instance had this cluster's tag. EC2 forgets the tags along with the instance.
    pub ours: bool,
}

impl Default for State {
    fn default() -> Self {
        Self {
            v: VERSION,
            started: BTreeMap::new(),
            pause: None,
            expedited: BTreeMap::new(),
            terminated: BTreeMap::new(),
            retained: BTreeSet::new(),
            savings: Savings::default(),
            settings: Settings::default(),
            history: History::default(),
        }
    }
}

impl State {
    /// An unreadable state may hold a pause, so it is an error and never the default.
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Headers {
            v: u32,
            settings: Option<Header>,
            history: Option<Header>,
        }
        let damaged = |error| {
            format!("is damaged ({error}); repair it, or delete it to reset the budget, the pause and all else in it")
        };
        let Headers { v, settings, history } = serde_json::from_str(text).map_err(damaged)?;
        Header { v }.require(VERSION)?;
        settings.map_or(Ok(()), |header| header.require(settings::VERSION))?;
        history.map_or(Ok(()), |header| header.require(history::VERSION))?;
        serde_json::from_str(text).map_err(damaged)
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("the state serializes")
    }

    pub fn is_overfull(&self) -> bool {
        self.text().len() > MOST_BYTES
    }

    /// Forgets just enough to fit [`MOST_BYTES`], oldest first: the history, pending savings, the terminated
    /// instances that nothing refers to, then the others, then orders to expedite, and last the charges to the
    /// budget. Forgetting an instance or an order only ever holds a volume back.
    pub fn shrink_to_fit(&mut self, is_referred_to: impl Fn(&InstanceId) -> bool) {
        let mut excess = self.text().len().saturating_sub(MOST_BYTES);
        self.history.shed(&mut excess);
        shed(&mut self.savings.pending, &mut excess, |_, pending| pending.started());
        shed(&mut self.terminated, &mut excess, |id, terminated| (is_referred_to(id), terminated.seen));
        shed(&mut self.expedited, &mut excess, |_, order| order.at);
        shed(&mut self.started, &mut excess, |_, at| *at);
    }

    /// Whether the only changes since `old` are more charges to the budget, or changes to the savings or the history.
    pub fn only_spends_more_than(&self, old: &Self) -> bool {
        let savings_or_history_differ = self.savings != old.savings || self.history != old.history;
        (self.started.len() > old.started.len() || (self.started == old.started && savings_or_history_differ))
            && (&self.pause, &self.expedited, &self.terminated, &self.retained, &self.settings)
                == (&old.pause, &old.expedited, &old.terminated, &old.retained, &old.settings)
    }

    pub fn pause_at(&self, now: Timestamp) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| pause.until.is_none_or(|until| now < until))
    }

    /// When each charge that still counts stops counting.
    fn refunds(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        self.started.values().map(|at| at.plus(HOUR)).filter(move |refund| now < *refund)
    }

    pub fn budget_spent(&self, now: Timestamp) -> usize {
        self.refunds(now).count()
    }

    pub fn budget_left(&self, per_hour: u32, now: Timestamp) -> usize {
        MOST_STARTED.min(per_hour as usize).saturating_sub(self.budget_spent(now))
    }

    pub fn next_refund(&self, now: Timestamp) -> Option<Timestamp> {
        self.refunds(now).min()
    }

    pub fn has_charged(&self, volume: &VolumeId, now: Timestamp) -> bool {
        self.started.get(volume).is_some_and(|at| now < at.plus(HOUR))
    }

    /// Charges a volume to the hourly budget. Returns false if the budget is spent. A volume is charged once, however
    /// often its start is repeated.
    pub fn charge(&mut self, volume: &VolumeId, per_hour: u32, now: Timestamp) -> bool {
        let allowed = self.has_charged(volume, now) || self.budget_left(per_hour, now) > 0;
        if allowed {
            self.started.retain(|_, at| now < at.plus(HOUR));
            self.started.insert(volume.clone(), now);
        }
        allowed
    }

    /// The order to expedite the volume, if it was given for this mark. An order does not apply to a later mark.
    pub fn expediting(&self, volume: &VolumeId, mark: &Mark) -> Option<&Expedited> {
        self.expedited.get(volume).filter(|order| match &order.mark {
            Some(id) => *id == mark.id(),
            None => order.binding == mark.binding && mark.since <= order.at.plus(EXPEDITE_WINDOW),
        })
    }
}

/// Removes entries, lowest rank first, until `excess` bytes are freed or no entry is left.
fn shed<K: Ord + Clone + Serialize, V: Serialize, Rank: Ord>(
    entries: &mut BTreeMap<K, V>,
    excess: &mut usize,
    rank: impl Fn(&K, &V) -> Rank,
) {
    if *excess == 0 {
        return;
    }
    let mut keys: Vec<K> = entries.keys().cloned().collect();
    keys.sort_by_cached_key(|key| rank(key, &entries[key]));
    for key in keys {
        if *excess == 0 {
            break;
        }
        // In the stored map an entry takes a colon and a comma. As a pair it takes a comma and two brackets, which is
        // one byte more.
        let bytes = serde_json::to_string(&(&key, entries.remove(&key))).expect("an entry serializes").len() - 1;
        *excess = excess.saturating_sub(bytes);
    }
}
