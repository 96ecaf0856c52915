//! `--group-by`: the cost of unused volumes, for each namespace, tag, label or other key.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Write},
    str::FromStr,
};

use console::style;
use serde::Serialize;

use super::{csv, table::columns, waste::Sum};
use crate::domain::{model::Symbol, row::Row, text::printable};

/// The value of `--group-by`. A volume's group is the first of the keys that it has.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupBy(Vec<GroupKey>);

#[derive(Clone, Debug, PartialEq)]
enum GroupKey {
    Namespace,
    Kind,
    Tag(String),
    /// A label of the claim's namespace.
    Label(String),
    Cluster,
    Account,
    Region,
}

impl GroupKey {
    fn parse(text: &str) -> Option<Self> {
        Some(match (text, text.split_once(':').filter(|(_, key)| !key.is_empty())) {
            ("namespace", _) => Self::Namespace,
            ("kind", _) => Self::Kind,
            ("cluster", _) => Self::Cluster,
            ("account", _) => Self::Account,
            ("region", _) => Self::Region,
            (_, Some(("tag", key))) => Self::Tag(key.into()),
            (_, Some(("label", key))) => Self::Label(key.into()),
            _ => return None,
        })
    }

    fn of(&self, row: &Row) -> Option<Symbol> {
        let whereabouts = row.whereabouts.as_ref();
        match self {
            Self::Namespace => Some(row.facts.claim.as_ref()?.namespace.clone()),
            Self::Kind => Some(kind_of(row).into()),
            Self::Tag(key) => row.tags.get(key.as_str()).cloned(),
            Self::Label(key) => row.labels.get(key.as_str()).cloned(),
            Self::Cluster => whereabouts?.cluster.clone(),
            Self::Account => Some(whereabouts?.account.clone()),
            Self::Region => Some(whereabouts?.region.clone()),
        }
    }
}

impl FromStr for GroupBy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut keys = Vec::new();
        for part in text.split(',') {
            match (GroupKey::parse(part.trim_start()), keys.last_mut()) {
                (Some(key), _) => keys.push(key),
                // The key of an AWS tag may itself contain a comma.
                (None, Some(GroupKey::Tag(key))) if !part.is_empty() && !part.contains(':') => {
                    *key += &format!(",{part}")
                }
                (None, _) => {
                    return Err("give namespace, kind, tag:KEY or label:KEY, or several with commas between; \
                                fleet also takes cluster, account and region"
                        .into());
                }
            }
        }
        Ok(Self(keys))
    }
}

impl fmt::Display for GroupBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spelt = self.0.iter().map(|key| match key {
            GroupKey::Tag(key) => format!("tag:{key}"),
            GroupKey::Label(key) => format!("label:{key}"),
            plain => format!("{plain:?}").to_lowercase(),
        });
        f.write_str(&Vec::from_iter(spelt).join(","))
    }
}

impl Serialize for GroupBy {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl GroupBy {
    pub fn namespace() -> Self {
        Self(vec![GroupKey::Namespace])
    }

    pub fn needs_a_fleet(&self) -> bool {
        self.0.iter().any(|key| matches!(key, GroupKey::Cluster | GroupKey::Account | GroupKey::Region))
    }

    pub fn key_of(&self, row: &Row) -> Option<Symbol> {
        let mut values = self.0.iter().filter_map(|key| key.of(row)).peekable();
        let first = values.peek().cloned();
        // An empty value names no owner, so a later key that has a value is preferred.
        values.find(|value| !value.is_empty()).or(first)
    }
}

/// What kind of waste the volume is: the way in which it is idle, or else its class, or else its reason.
pub fn kind_of(row: &Row) -> String {
    let class = || row.class.map(|class| class.to_string());
    row.facts.idle.map(|kind| kind.to_string()).or_else(class).unwrap_or_else(|| row.finding.reason.to_string())
}

/// The cost of unused volumes in groups, the most expensive first.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Grouping {
    pub group_by: GroupBy,
    pub groups: Vec<GroupTotal>,
}

#[derive(Debug, Serialize)]
pub struct GroupTotal {
    pub key: Option<Symbol>,
    #[serde(flatten)]
    pub sum: Sum,
}

impl Grouping {
    pub fn of(rows: &[Row], by: &GroupBy) -> Self {
        let mut members: BTreeMap<Option<Symbol>, Vec<&Row>> = BTreeMap::new();
        for row in rows.iter().filter(|row| row.facts.waste.is_some()) {
            members.entry(by.key_of(row)).or_default().push(row);
        }
        let mut groups = Vec::from_iter(members.into_iter().map(|(key, rows)| GroupTotal { key, sum: Sum::of(rows) }));
        groups.sort_by(|a, b| b.sum.monthly_cost.total_cmp(&a.sum.monthly_cost));
        Self { group_by: by.clone(), groups }
    }

    /// A warning for when no volume has the key. Without it, a misspelt key would go unnoticed.
    pub fn note(&self) -> Option<String> {
        matches!(self.groups[..], [GroupTotal { key: None, .. }])
            .then(|| format!("--group-by {} matches none of the unused volumes", self.group_by))
    }

    fn lines(&self, no_key: &str) -> impl Iterator<Item = [String; 4]> {
        self.groups.iter().map(move |GroupTotal { key, sum }| {
            let [volumes, size, cost] = sum.cells();
            [key.as_deref().unwrap_or(no_key).to_owned(), volumes, size, cost]
        })
    }

    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let lines =
            columns([&printable(&self.group_by.to_string()), "VOLUMES", "GiB", "$/MONTH"], self.lines("(none)"));
        writeln!(out, "\n{}", style(&lines[0]).dim())?;
        lines[1..].iter().try_for_each(|line| writeln!(out, "{line}"))
    }

    pub fn write_csv(&self, out: &mut dyn Write, prices: &str) -> io::Result<()> {
        let lines = self.lines("").map(|[key, volumes, size, cost]| [key, volumes, size, cost, prices.to_owned()]);
        csv::write(out, ["key", "volumes", "sizeGiB", "monthlyCost", "prices"], lines)
    }
}
