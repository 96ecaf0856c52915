//! The sums and the charts above the table.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use serde::Serialize;

use crate::{
    domain::{
        cost,
        judge::Reason,
        model::{Action, Class, DAY, HOUR, Moment},
        row::{Group, Outcome, Row},
    },
    views::report::Report,
};

const MONTH: Duration = DAY.saturating_mul(30);
const NAMESPACES_CHARTED: usize = 8;
/// As many as the stylesheet has colours for. The rest share one more.
const REASONS_COLOURED: usize = 5;
const AGES: [(&str, Duration); 5] = [
    ("Under an hour", HOUR),
    ("1 to 24 hours", DAY),
    ("1 to 7 days", DAY.saturating_mul(7)),
    ("7 to 30 days", MONTH),
    ("Over 30 days", Duration::MAX),
];

#[derive(Serialize)]
pub struct Figures<'a> {
    /// Orphans that nothing holds. A held volume may be in use, and a stale attachment's is wanted.
    waste: Sum,
    held: Sum,
    savings: Savings,
    /// What a sweep left of the volumes that it is to delete.
    remaining: Sum,
    /// The dearest first.
    namespaces: Vec<(Option<&'a str>, Sum)>,
    other_namespaces: Vec<(Option<&'a str>, Sum)>,
    ages: Vec<Age>,
    groups: BTreeMap<Group, usize>,
}

#[derive(Serialize)]
struct Sum {
    volumes: usize,
    gib: i64,
    monthly: f64,
    unpriced: usize,
}

/// What an audit would delete, or what a sweep did.
#[derive(Serialize)]
struct Savings {
    gross: Sum,
    /// At most, over the whole retention.
    snapshots: f64,
    first_month: f64,
}

#[derive(Serialize)]
struct Age {
    label: &'static str,
    volumes: usize,
    slices: Vec<Slice>,
}

#[derive(Serialize)]
struct Slice {
    reason: Reason,
    colour: usize,
    volumes: usize,
}

impl<'a> Figures<'a> {
    pub fn of(report: &'a Report) -> Self {
        let select = |belongs: &dyn Fn(&Row) -> bool| -> Vec<&Row> {
            report.volumes.iter().filter(|row| belongs(row)).collect()
        };
        let waste =
            select(&|row| matches!(row.class, Some(Class::Released | Class::Untracked)) && row.holds.is_empty());
        // Kubernetes deletes a released volume once it is detached, so either action saves its cost.
        let (saved, remaining): (Vec<&Row>, Vec<&Row>) = (waste.iter().filter(|row| row.action != Action::None))
            .partition(|row| matches!(row.outcome, None | Some(Outcome::Deleted | Outcome::DeletedByKubernetes)));
        let mut namespaces = by_namespace(&waste);
        let mut groups = BTreeMap::new();
        report.volumes.iter().for_each(|row| *groups.entry(row.group()).or_default() += 1);
        Self {
            waste: Sum::of(&waste),
            held: Sum::of(&select(&|row| row.group() == Group::Held)),
            savings: Savings::of(&saved, report),
            remaining: Sum::of(&remaining),
            other_namespaces: namespaces.split_off(NAMESPACES_CHARTED.min(namespaces.len())),
            namespaces,
            ages: by_age(&select(&|row| row.group() <= Group::Amiss), report),
            groups,
        }
    }
}

impl Sum {
    fn of(rows: &[&Row]) -> Self {
        Self {
            volumes: rows.len(),
            gib: rows.iter().filter_map(|row| row.size_gib).map(i64::from).sum(),
            monthly: cost::total(rows.iter().filter_map(|row| row.monthly_cost)),
            unpriced: rows.iter().filter(|row| row.size_gib.is_some() && row.monthly_cost.is_none()).count(),
        }
    }
}

impl Savings {
    fn of(rows: &[&Row], report: &Report) -> Self {
        let has_snapshot = |row: &&&Row| row.snapshot.is_some() || (row.outcome.is_none() && report.takes_snapshots);
        let monthly =
            cost::total(rows.iter().filter(has_snapshot).filter_map(|row| row.size_gib).map(cost::of_snapshot));
        let (gross, months) = (Sum::of(rows), report.snapshot_retention.div_duration_f64(MONTH));
        let within = |months: f64| cost::total([monthly * months]);
        Self { snapshots: within(months), first_month: cost::total([gross.monthly, -within(months.min(1.0))]), gross }
    }
}

fn by_namespace<'a>(rows: &[&'a Row]) -> Vec<(Option<&'a str>, Sum)> {
    let mut namespaces: BTreeMap<Option<&str>, Vec<&Row>> = BTreeMap::new();
    for row in rows {
        namespaces.entry(row.claim.as_ref().map(|claim| claim.namespace.as_str())).or_default().push(row);
    }
    let mut sums: Vec<_> = namespaces.into_iter().map(|(name, rows)| (name, Sum::of(&rows))).collect();
    sums.sort_by(|(_, a), (_, b)| b.monthly.total_cmp(&a.monthly));
    sums
}

fn by_age(rows: &[&Row], report: &Report) -> Vec<Age> {
    let label_of = |row: &Row| {
        let age = report.generated_at.after(row.stuck_since?);
        AGES.iter().find(|(_, end)| age < *end).map(|(label, _)| *label)
    };
    let mut counts: BTreeMap<Reason, BTreeMap<Option<&str>, usize>> = BTreeMap::new();
    for row in rows {
        *counts.entry(row.finding.reason).or_default().entry(label_of(row)).or_default() += 1;
    }
    let mut reasons: Vec<_> = counts.into_iter().collect();
    reasons.sort_by_key(|(_, by_age)| Reverse(by_age.values().sum::<usize>()));

    let ages = AGES.iter().map(|(label, _)| Some(*label)).chain([None]).filter_map(|label| {
        let slices = reasons.iter().enumerate().filter_map(|(rank, (reason, by_age))| {
            Some(Slice { reason: *reason, colour: rank.min(REASONS_COLOURED), volumes: *by_age.get(&label)? })
        });
        let slices: Vec<Slice> = slices.collect();
        let volumes = slices.iter().map(|slice| slice.volumes).sum();
        (label.is_some() || volumes > 0).then(|| Age { label: label.unwrap_or("Not known"), volumes, slices })
    });
    ages.collect()
}
