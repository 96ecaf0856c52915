//! How often each thing happened, in one run or in many.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use crate::{
    domain::{judge::Reason, model::Class},
    views::report::table::columns,
};

/// The counts of one run.
#[derive(Default)]
pub struct Tally {
    events: BTreeMap<(&'static str, &'static str), u64>,
    classes: BTreeSet<Class>,
    holds: BTreeSet<Reason>,
    windows: Windows,
}

/// A lost race is a call that harmed a volume which somebody had just begun to need. For each kind of need, this holds
/// the greatest age of the need when such a call was sent, and its greatest age when such a call arrived. The two ages
/// may come from different races.
type Windows = BTreeMap<&'static str, (Duration, Duration)>;

impl Tally {
    pub fn count(&mut self, group: &'static str, what: &'static str) {
        *self.events.entry((group, what)).or_default() += 1;
    }

    /// Records the class and the holds of a verdict.
    pub fn saw(&mut self, class: Option<Class>, holds: impl Iterator<Item = Reason>) {
        self.classes.extend(class);
        self.holds.extend(holds);
    }

    /// Records a lost race. `sent` and `arrived` are the age of the need when the call was sent, and when it arrived.
    pub fn note_lost_race(&mut self, kind: &'static str, sent: Duration, arrived: Duration) {
        keep_longest(&mut self.windows, kind, (sent, arrived));
    }
}

fn keep_longest(windows: &mut Windows, kind: &'static str, (sent, arrived): (Duration, Duration)) {
    let (longest_sent, longest_arrived) = windows.entry(kind).or_default();
    *longest_sent = sent.max(*longest_sent);
    *longest_arrived = arrived.max(*longest_arrived);
}

/// The counts of many runs.
#[derive(Default)]
pub struct Totals {
    /// For each thing that happened: in how many seeds, and how many times in all. Classes and holds are states, so
    /// their number of times is 0.
    rows: BTreeMap<(&'static str, String), (u64, u64)>,
    windows: Windows,
}

impl Totals {
    pub fn add(&mut self, tally: Tally) {
        let events = tally.events.into_iter().map(|((group, what), times)| ((group, what.to_owned()), times));
        let classes = tally.classes.iter().map(|class| (("class", class.to_string()), 0));
        let holds = tally.holds.iter().map(|hold| (("hold", hold.to_string()), 0));
        for (key, times) in events.chain(classes).chain(holds) {
            let (seeds, total_times) = self.rows.entry(key).or_default();
            *seeds += 1;
            *total_times += times;
        }
        for (kind, window) in tally.windows {
            keep_longest(&mut self.windows, kind, window);
        }
    }

    /// How many different things of a group happened.
    pub fn variety(&self, group: &str) -> usize {
        self.rows.keys().filter(|(other, _)| *other == group).count()
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows.iter().map(|((group, what), (seeds, times))| {
            let times = if *times == 0 { "-".into() } else { times.to_string() };
            [group.to_string(), what.clone(), seeds.to_string(), times]
        });
        columns(["GROUP", "WHAT", "SEEDS", "TIMES"], rows).iter().try_for_each(|line| writeln!(f, "{line}"))?;
        self.windows.iter().try_for_each(|(kind, (sent, arrived))| {
            writeln!(f, "Longest lost race with {kind}: {sent:?} until the call was sent, {arrived:?} until it arrived")
        })
    }
}
