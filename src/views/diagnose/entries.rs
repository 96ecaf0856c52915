//! Groups the rows of `stuck` that have one cause and one cure.

use std::collections::BTreeMap;

use super::{
    Diagnosis, ObjectKind,
    stuck::{Section, Stuck},
};
use crate::domain::advice::{Advice, SweepOrder};

#[derive(Debug)]
pub(super) struct StuckGroup {
    pub section: Section,
    /// Places in the report's rows.
    pub rows: Vec<usize>,
    /// The one command for all of them.
    pub next: Option<String>,
}

/// What rows of one cause must have in common to be one entry.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Cure<'r> {
    Sweep {
        skips_grace: bool,
    },
    Expedite,
    /// A janitor is at work on them, or waits for its budget.
    Janitor,
    MendCulprit(&'r str),
    Command(Option<&'r String>),
    /// Only the rows of the first section show a command, so the others are grouped by what they say.
    Message(&'r str),
}

fn cure_of(row: &Stuck) -> Cure<'_> {
    let forecast = row.janitor.as_ref().filter(|it| it.subject.kind == ObjectKind::Volume && it.acts());
    match (forecast.map(|it| &it.advice), &row.culprit) {
        (Some(Some(Advice::Sweep(order))), _) => Cure::Sweep { skips_grace: order.skips_grace },
        (Some(Some(Advice::Expedite(_))), _) => Cure::Expedite,
        (Some(None), _) => Cure::Janitor,
        (_, Some(culprit)) => Cure::MendCulprit(culprit),
        _ if row.section() == Section::Stuck => Cure::Command(row.next.as_ref()),
        _ => Cure::Message(&row.message),
    }
}

impl Diagnosis<'_> {
    /// By section, and within one in the order of their first rows. `namespaces` are those that the report is limited to.
    pub(super) fn entries(&self, rows: &[Stuck], namespaces: &[String]) -> Vec<StuckGroup> {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for (place, row) in rows.iter().enumerate() {
            groups.entry((row.section(), row.cause, row.way_out, cure_of(row))).or_default().push(place);
        }
        let mut entries = Vec::new();
        for ((section, _, _, cure), places) in groups {
            let volumes = places.iter().filter_map(|place| rows[*place].janitor.as_ref()?.subject.volume());
            let for_all = match cure {
                _ if places.len() == 1 => None,
                Cure::Sweep { skips_grace } => Some(Advice::Sweep(SweepOrder {
                    skips_grace,
                    namespaces: namespaces.to_vec(),
                    ..SweepOrder::default()
                })),
                Cure::Expedite if namespaces.is_empty() => Some(Advice::Expedite(Vec::new())),
                Cure::Expedite => Some(Advice::Expedite(volumes.collect())),
                Cure::Janitor => Some(Advice::Status),
                _ => None,
            };
            let next = self.word(for_all.as_ref()).or_else(|| rows[places[0]].next.clone());
            entries.push(StuckGroup { section, rows: places, next });
        }
        entries.sort_by_key(|entry| (entry.section, entry.rows[0]));
        entries
    }
}
