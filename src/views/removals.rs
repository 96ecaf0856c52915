//! The cluster's history: a summary, and then what became of each volume.

use std::io::{self, Write};

use console::style;
use serde::Serialize;

use crate::{
    domain::{
        model::{Class, Key, SnapshotId, Symbol, Timestamp, VolumeId, to_the_second},
        recovery::Name,
        stored::history::{History, Removal},
        text::{count, printable},
    },
    views::report::table::{columns, or_dash},
};

/// How many rows the table has without `--all`.
const MOST_ROWS: usize = 20;

/// The report of `history` that is made from the shared state.
#[derive(Debug, Default, Serialize)]
pub struct Removals {
    summary: Summary,
    /// Oldest first.
    removals: Vec<RemovalRow>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    deleted: usize,
    #[serde(rename = "deletedGiB")]
    deleted_gib: i64,
    under_way: usize,
    called_off: usize,
    forced: usize,
    /// How many volumes had an attempt that failed, even if a later attempt succeeded.
    failed: usize,
    restored: usize,
    /// When Kubernetes stopped retrying the last of the released volumes that were attached.
    flood_ended: Option<Timestamp>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct RemovalRow {
    volume: VolumeId,
    pv: Option<Symbol>,
    claim: Option<Key>,
    class: Option<Class>,
    #[serde(rename = "sizeGiB")]
    size_gib: i32,
    marked: Option<Timestamp>,
    taken_over: Option<Timestamp>,
    detached: Option<Timestamp>,
    forced: bool,
    failure: Option<String>,
    snapshot: Option<SnapshotId>,
    deleted: Option<Timestamp>,
    called_off: Option<Timestamp>,
    restored: Option<Timestamp>,
    restored_as: Option<VolumeId>,
    by: Symbol,
}

impl Removals {
    pub fn new(history: &History, about: Option<&Name>, since: Option<Timestamp>) -> Self {
        let is_about = |removal: &Removal, name: &Name| {
            [Some(&removal.volume), removal.restored_as.as_ref()].iter().flatten().any(|id| name.is(id.as_str()))
                || removal.pv.as_ref().is_some_and(|pv| name.is_pv(pv))
                || removal.claim().is_some_and(|claim| name.is_claim(&claim) || name.is_part_of(&claim))
        };
        let last_event = |it: &Removal| [it.marked, it.detached, it.deleted, it.spared, it.restored].into_iter().max();
        let fits = |removal: &&Removal| {
            about.is_none_or(|name| is_about(removal, name)) && last_event(removal).flatten() >= since
        };
        let chosen = Vec::from_iter(history.removals.iter().filter(fits));
        Self { summary: Summary::of(&chosen), removals: chosen.into_iter().map(RemovalRow::of).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.removals.is_empty()
    }

    /// Without `all`, a long table has only the newest rows, and the volumes that were forced or had a failure.
    pub fn write_table(&self, out: &mut dyn Write, all: bool) -> io::Result<()> {
        self.summary.write(out)?;
        let first_of_newest = if all { 0 } else { self.removals.len().saturating_sub(MOST_ROWS) };
        let is_shown = |(position, item): &(usize, &RemovalRow)| {
            *position >= first_of_newest || item.forced || item.failure.is_some()
        };
        let shown = Vec::from_iter(self.removals.iter().enumerate().filter(is_shown).map(|(_, item)| item));
        let header = ["TIME", "VOLUME", "CLAIM", "SIZE", "OUTCOME", "SNAPSHOT", "BY"];
        let lines = columns(header, shown.iter().map(|item| item.cells()));
        writeln!(out, "\n{}", style(&lines[0]).dim())?;
        for (line, item) in lines[1..].iter().zip(&shown) {
            writeln!(out, "{line}")?;
            if let Some(why) = &item.failure {
                writeln!(out, "    an attempt failed: {}", printable(why))?;
            }
        }
        match self.removals.len() - shown.len() {
            0 => Ok(()),
            hidden => writeln!(out, "... and {hidden} more (--all lists them)"),
        }
    }
}

impl Summary {
    fn of(removals: &[&Removal]) -> Self {
        let how_many = |counts_in: fn(&Removal) -> bool| removals.iter().filter(|removal| counts_in(removal)).count();
        let deleted = || removals.iter().filter(|removal| removal.deleted.is_some());
        let flooding = removals.iter().filter(|it| it.class == Some(Class::Released) && it.was_attached);
        // `None` if Kubernetes still retries any of these volumes.
        let ends: Option<Vec<Timestamp>> =
            flooding.map(|it| it.taken_over.or(it.detached).or(it.deleted).or(it.spared)).collect();
        Self {
            deleted: deleted().count(),
            deleted_gib: deleted().map(|removal| i64::from(removal.size_gib)).sum(),
            under_way: how_many(Removal::is_under_way),
            called_off: how_many(|removal| removal.spared.is_some()),
            forced: how_many(|removal| removal.forced),
            failed: how_many(|removal| removal.failure.is_some()),
            restored: how_many(|removal| removal.restored.is_some()),
            flood_ended: ends.and_then(|ends| ends.into_iter().max()),
        }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let headline = format!("Deleted {}, {} GiB", count(self.deleted, "volume"), self.deleted_gib);
        writeln!(out, "{}", style(headline).bold())?;
        if let Some(ended) = self.flood_ended {
            writeln!(out, "    The flood had ended by {}", to_the_second(ended))?;
        }
        let counts = [
            (self.forced, "forced off an instance"),
            (self.failed, "with a failed attempt"),
            (self.under_way, "still under way"),
            (self.called_off, "called off"),
            (self.restored, "restored"),
        ];
        let mut notable = counts.into_iter().filter(|(volumes, _)| *volumes > 0);
        notable.try_for_each(|(volumes, what)| writeln!(out, "    {} {what}", count(volumes, "volume")))
    }
}

impl RemovalRow {
    fn of(removal: &Removal) -> Self {
        let claim = removal.claim();
        let Removal { volume, pv, size_gib, by, class, marked, taken_over, detached, forced, failure, .. } =
            removal.clone();
        let Removal { snapshot, deleted, spared: called_off, restored, restored_as, .. } = removal.clone();
        Self {
            volume,
            pv,
            claim,
            class,
            size_gib,
            marked,
            taken_over,
            detached,
            forced,
            failure,
            snapshot,
            deleted,
            called_off,
            restored,
            restored_as,
            by,
        }
    }

    fn cells(&self) -> [String; 7] {
        let (time, outcome) = match (&self.restored_as, self.deleted, self.called_off) {
            (Some(copy), ..) => (self.restored, format!("restored as {copy}")),
            (None, Some(at), _) => (Some(at), "deleted".into()),
            (None, None, Some(at)) => (Some(at), "called off".into()),
            (None, None, None) => (self.detached.or(self.marked), "under way".into()),
        };
        [
            or_dash(time.map(to_the_second)),
            self.volume.to_string(),
            or_dash(self.claim.as_ref().map(Key::to_string).or(self.pv.as_ref().map(Symbol::to_string))),
            format!("{}Gi", self.size_gib),
            if self.forced { format!("{outcome} (forced)") } else { outcome },
            or_dash(self.snapshot.as_ref()),
            self.by.to_string(),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        fixture::{ago, now, volume_id},
        model::{HOUR, MINUTE},
        stored::history::RemovalEvent,
    };

    /// Thirty released volumes of 10 GiB were taken over, a minute apart. The first was forced. The second failed, and
    /// all the others are deleted.
    fn incident() -> History {
        let mut history = History::default();
        for number in 1..=30 {
            let claim = Key::new("shop", format!("data-{number}").as_str());
            let mut removal = Removal::new(volume_id(number), Some("pv-1"), Some(&claim), 10, "master-1");
            removal.class = Some(Class::Released);
            removal.was_attached = true;
            removal.marked = Some(ago(2 * HOUR));
            removal.taken_over = Some(ago(HOUR) + MINUTE * number);
            history.begin(removal);
        }
        history.note(&volume_id(1), &RemovalEvent::Forced);
        history.note(&volume_id(2), &RemovalEvent::Failed("it stays\u{1b}[2J".into()));
        for number in (1..=30).filter(|number| *number != 2) {
            history.note(&volume_id(number), &RemovalEvent::Deleted { at: now(), snapshot: None });
        }
        history
    }

    #[test]
    fn the_summary_comes_first_and_a_short_table_still_shows_what_was_forced_or_failed() {
        let mut text = Vec::new();
        Removals::new(&incident(), None, None).write_table(&mut text, false).unwrap();
        let text = console::strip_ansi_codes(&String::from_utf8(text).unwrap()).into_owned();
        let summary = format!(
            "Deleted 29 volumes, 290 GiB
    The flood had ended by {}
    1 volume forced off an instance
    1 volume with a failed attempt
    1 volume still under way\n",
            to_the_second(ago(30 * MINUTE))
        );
        assert!(text.starts_with(&summary), "{text}");
        // Of the 30 rows, the table shows the 20 newest, the forced one and the failed one. That hides 8.
        let parts = ["deleted (forced)", r"an attempt failed: it stays\u{1b}[2J", "... and 8 more"];
        assert!(parts.iter().all(|part| text.contains(part)) && !text.contains("shop/data-3 "), "{text}");
    }

    #[test]
    fn a_name_or_a_time_narrows_it() {
        let found = |about: Option<&str>, since| {
            Removals::new(&incident(), about.map(|name| name.parse().unwrap()).as_ref(), since).removals.len()
        };
        assert_eq!(found(Some("shop/data-7"), None), 1);
        assert_eq!(found(Some("blog"), None), 0);
        // Only the 29 deletions happened in the last hour.
        assert_eq!(found(None, Some(ago(HOUR))), 29);
    }
}
