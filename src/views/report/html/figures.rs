//! The sums and the charts above the table.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use serde::Serialize;

use crate::{
    domain::{
        cost,
        judgement::Waste,
        model::{DAY, HOUR, MONTH, Moment, Timestamp},
        row::{Group, Row},
        work::Outcome,
    },
    views::report::{
        Report,
        groups::{GroupBy, GroupTotal, Grouping},
        waste::Sum,
    },
};

const NAMESPACES_CHARTED: usize = 8;
/// How many reasons get a colour of their own in the stylesheet. All other reasons share one more colour.
const REASONS_COLOURED: usize = 5;
/// The bars of the age chart: the label of each, and the age at which it ends.
const AGES: [(&str, Duration); 7] = [
    ("Under an hour", HOUR),
    ("1 to 24 hours", DAY),
    ("1 to 7 days", DAY.saturating_mul(7)),
    ("7 to 30 days", MONTH),
    ("30 to 90 days", DAY.saturating_mul(90)),
    ("90 days to a year", DAY.saturating_mul(365)),
    ("Over a year", Duration::MAX),
];

#[derive(Serialize)]
pub struct Figures {
    savings: Savings,
    /// The volumes that a sweep is to delete, but has not deleted yet.
    remaining: Sum,
    /// The namespaces in the chart, the most expensive first.
    namespaces: Vec<GroupTotal>,
    other_namespaces: Vec<GroupTotal>,
}

/// What the deletions save: the ones that an audit predicts, or the ones that a sweep made.
#[derive(Serialize)]
struct Savings {
    gross: Sum,
    /// The most that the safety snapshots cost over their whole retention.
    snapshots: f64,
    first_month: f64,
}

/// One bar of the age chart.
#[derive(Serialize)]
pub struct Age {
    label: &'static str,
    volumes: usize,
    slices: Vec<Slice>,
}

/// The part of a bar whose volumes have the same reason.
#[derive(Serialize)]
struct Slice {
    reason: String,
    colour: usize,
    volumes: usize,
}

impl Figures {
    pub fn of(report: &Report) -> Self {
        // Kubernetes deletes a released volume once it is detached, so either action saves its cost.
        let (saved, remaining): (Vec<&Row>, Vec<&Row>) = (report.volumes.iter())
            .filter(|row| row.facts.waste == Some(Waste::Clearable))
            .partition(|row| matches!(row.outcome, None | Some(Outcome::Deleted | Outcome::DeletedByKubernetes)));
        let mut namespaces = Grouping::of(&report.volumes, &GroupBy::namespace()).groups;
        Self {
            savings: Savings::of(&saved, report),
            remaining: Sum::of(remaining),
            other_namespaces: namespaces.split_off(NAMESPACES_CHARTED.min(namespaces.len())),
            namespaces,
        }
    }
}

impl Savings {
    fn of(rows: &[&Row], report: &Report) -> Self {
        let has_snapshot =
            |row: &&&Row| row.facts.snapshot.is_some() || (row.outcome.is_none() && report.takes_snapshots);
        let monthly = cost::total(
            rows.iter()
                .filter(has_snapshot)
                .filter_map(|row| row.facts.size_gib)
                .map(|size| report.prices.of_snapshot(size)),
        );
        let gross = Sum::of(rows.iter().copied());
        let months = report.snapshot_retention.div_duration_f64(MONTH);
        let snapshot_cost_for = |months: f64| cost::total([monthly * months]);
        Self {
            snapshots: snapshot_cost_for(months),
            first_month: cost::total([gross.monthly_cost, -snapshot_cost_for(months.min(1.0))]),
            gross,
        }
    }
}

/// The volumes that are unused or stuck, by how long they have been so. An age that no volume has is left out.
pub fn by_age(rows: &[&Row], now: Timestamp) -> Vec<Age> {
    let label_of = |row: &Row| {
        let age = now.after(row.unused_since()?);
        AGES.iter().find(|(_, end)| age < *end).map(|(label, _)| *label)
    };
    let mut counts: BTreeMap<String, BTreeMap<Option<&str>, usize>> = BTreeMap::new();
    for row in rows.iter().filter(|row| row.group() <= Group::Idle) {
        let reason = if row.group() == Group::Idle { "idle".into() } else { row.finding.reason.to_string() };
        *counts.entry(reason).or_default().entry(label_of(row)).or_default() += 1;
    }
    let mut reasons: Vec<_> = counts.into_iter().collect();
    reasons.sort_by_key(|(_, by_age)| Reverse(by_age.values().sum::<usize>()));

    let ages = AGES.iter().map(|(label, _)| Some(*label)).chain([None]).filter_map(|label| {
        let slices = reasons.iter().enumerate().filter_map(|(rank, (reason, by_age))| {
            Some(Slice { reason: reason.clone(), colour: rank.min(REASONS_COLOURED), volumes: *by_age.get(&label)? })
        });
        let slices: Vec<Slice> = slices.collect();
        let volumes = slices.iter().map(|slice| slice.volumes).sum();
        (volumes > 0).then(|| Age { label: label.unwrap_or("Not known"), volumes, slices })
    });
    ages.collect()
}
