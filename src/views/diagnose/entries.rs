//! Groups the rows of `stuck` that have the same cause and the same fix.

use std::collections::BTreeMap;

use super::{
    Diagnosis, ObjectKind,
    stuck::{Section, Stuck},
};
use crate::domain::advice::{Advice, SweepOrder};

/// Rows that have the same cause and the same fix. The table explains them once. Other code calls a group an entry.
#[derive(Debug)]
pub(super) struct StuckGroup {
    pub section: Section,
    /// Indexes into the report's rows.
    pub rows: Vec<usize>,
    /// One command that deals with all rows of the group.
    pub next: Option<String>,
}

/// What rows of one cause must have in common to form one `StuckGroup`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fix<'r> {
    Sweep {
        skips_grace: bool,
    },
    Expedite,
    /// A janitor is at work on these volumes, or waits for its budget.
    Janitor,
    RepairCulprit(&'r str),
    Command(Option<&'r String>),
    /// Only the rows of the first section show a command, so the others are grouped by what they say.
    Message(&'r str),
}

fn fix_of(row: &Stuck) -> Fix<'_> {
    let forecast = row.janitor.as_ref().filter(|it| it.subject.kind == ObjectKind::Volume && it.acts());
    match (forecast.map(|it| &it.advice), &row.culprit) {
        (Some(Some(Advice::Sweep(order))), _) => Fix::Sweep { skips_grace: order.skips_grace },
        (Some(Some(Advice::Expedite(_))), _) => Fix::Expedite,
        // The janitor will act on the volume, and no command would make it act sooner.
        (Some(None), _) => Fix::Janitor,
        (_, Some(culprit)) => Fix::RepairCulprit(culprit),
        _ if row.section() == Section::Stuck => Fix::Command(row.next.as_ref()),
        _ => Fix::Message(&row.message),
    }
}

impl Diagnosis<'_> {
    /// Groups the rows. The groups are sorted by section, and then by their first rows. `namespaces` are the namespaces
    /// that the report is limited to.
    pub(super) fn entries(&self, rows: &[Stuck], namespaces: &[String]) -> Vec<StuckGroup> {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for (index, row) in rows.iter().enumerate() {
            groups.entry((row.section(), row.cause, row.way_out, fix_of(row))).or_default().push(index);
        }
        let mut entries = Vec::new();
        for ((section, _, _, fix), indexes) in groups {
            let volumes = indexes.iter().filter_map(|index| rows[*index].janitor.as_ref()?.subject.volume());
            let for_all = match fix {
                _ if indexes.len() == 1 => None,
                Fix::Sweep { skips_grace } => Some(Advice::Sweep(SweepOrder {
                    skips_grace,
                    namespaces: namespaces.to_vec(),
                    ..SweepOrder::default()
                })),
                Fix::Expedite if namespaces.is_empty() => Some(Advice::Expedite(Vec::new())),
                Fix::Expedite => Some(Advice::Expedite(volumes.collect())),
                Fix::Janitor => Some(Advice::Status),
                _ => None,
            };
            let next = self.command_for(for_all.as_ref()).or_else(|| rows[indexes[0]].next.clone());
            entries.push(StuckGroup { section, rows: indexes, next });
        }
        entries.sort_by_key(|entry| (entry.section, entry.rows[0]));
        entries
    }
}
