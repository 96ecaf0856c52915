//! Says what a sweep is doing: in one line on a terminal, and elsewhere in the log, once a minute.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    domain::{
        plan::{Assessment, Awaited, Bookkeeping, Destructive, Milestone, Milestones, Next, Step, Wait},
        text::{count, printable},
        work::Outcome,
    },
    engine::ports::{Listener, Update},
};

const LOG_EVERY: Duration = Duration::from_secs(60);

pub struct ProgressDisplay {
    bar: ProgressBar,
    /// When progress was last logged. Before the first log line, when the waiting began.
    logged: Cell<Option<Instant>>,
    finished: RefCell<BTreeMap<Outcome, usize>>,
    milestones: RefCell<Milestones>,
}

impl ProgressDisplay {
    /// Starts the display. If the bar is hidden, progress goes to the log instead.
    pub fn start(bar: ProgressBar) -> Self {
        let template = if bar.length().is_some() {
            "{bar:30} {pos}/{len} {elapsed} {wide_msg}"
        } else {
            "{spinner} {elapsed} {wide_msg}"
        };
        bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        bar.set_message("reading the cluster and EC2");
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self { bar, logged: Cell::default(), finished: RefCell::default(), milestones: RefCell::default() }
    }

    /// Prints a milestone. On a terminal the line stays above the bar.
    fn announce(&self, milestone: Milestone) {
        let (news, rest) = match milestone {
            Milestone::FloodEnded { volumes, held } => (
                format!("The flood has ended: Kubernetes has stopped retrying {}.", count(volumes, "volume")),
                (held > 0)
                    .then(|| format!(" It still retries {} that the janitor must leave alone.", count(held, "volume"))),
            ),
            Milestone::DisksFree { volumes, left } => (
                format!("The disks are free: {} detached, so other pods can use the slots.", count(volumes, "volume")),
                (left > 0)
                    .then(|| format!(" Still attached, for the budget or after a failure: {}.", count(left, "volume"))),
            ),
        };
        let line = news + &rest.unwrap_or_default();
        if self.bar.is_hidden() { tracing::info!("{line}") } else { self.bar.println(line) }
    }

    fn show(&self, volumes: &[Assessment]) {
        let reached = self.milestones.borrow_mut().take_in(volumes);
        for milestone in reached {
            self.announce(milestone);
        }
        if !self.bar.is_hidden() {
            return self.bar.set_message(self.describe(volumes));
        }
        if !volumes.iter().any(|volume| matches!(volume.next, Some(Next::Await(_)))) {
            return;
        }
        let last = self.logged.get();
        if last.is_none_or(|last| last.elapsed() >= LOG_EVERY) {
            self.logged.set(Some(Instant::now()));
            if last.is_some() {
                tracing::info!("waiting: {}", self.describe(volumes));
            }
        }
    }

    /// One line that says how many volumes are at each stage.
    fn describe(&self, volumes: &[Assessment]) -> String {
        let nexts = || volumes.iter().filter_map(|volume| volume.next.as_ref());
        let count = |label: &str, is: fn(&Next) -> bool| (nexts().filter(|next| is(next)).count(), label.to_owned());
        let pending = |are_free: bool, which: &str| {
            let these = volumes.iter().filter(|volume| volume.case.attachments().is_empty() == are_free);
            let percents = Vec::from_iter(these.filter_map(|volume| match volume.next {
                Some(Next::Await(Awaited::Snapshot { percent })) => Some(usize::from(percent)),
                _ => None,
            }));
            let done = percents.iter().sum::<usize>() / percents.len().max(1);
            (percents.len(), format!("{which} a snapshot that is {done}% done"))
        };
        let stages = [
            count("to mark", |next| matches!(next, Next::Do(Step::Bookkeeping(Bookkeeping::Mark { .. })))),
            count("to snapshot before the detach", |next| {
                matches!(next, Next::Do(Step::Destructive(Destructive::Snapshot { is_last: false, .. })))
            }),
            pending(false, "attached, with"),
            count("detaching", |next| {
                matches!(
                    next,
                    Next::Await(Awaited::Detach)
                        | Next::Do(
                            Step::Destructive(Destructive::Detach { .. })
                                | Step::Destructive(Destructive::Force { .. })
                        )
                )
            }),
            count("free, to snapshot", |next| {
                matches!(
                    next,
                    Next::Do(Step::Destructive(Destructive::Snapshot { is_last: true, .. }))
                        | Next::Wait(Wait::BetweenSnapshots(_))
                )
            }),
            pending(true, "free, with"),
            count("waiting for EC2 to list a snapshot", |next| *next == Next::Await(Awaited::SnapshotListed)),
            count("to delete", |next| matches!(next, Next::Do(Step::Destructive(Destructive::Delete(_))))),
            count("waiting for the budget", |next| matches!(next, Next::Wait(Wait::Budget(_)))),
            count("retrying", |next| matches!(next, Next::Wait(Wait::Retry(_)))),
        ];
        let finished = self.finished.borrow();
        let parts = stages.into_iter().chain(finished.iter().map(|(outcome, count)| (*count, outcome.to_string())));
        parts
            .filter(|(count, _)| *count > 0)
            .map(|(count, label)| format!("{count} {label}"))
            .collect::<Vec<_>>()
            .join("; ")
    }
}

impl Listener for ProgressDisplay {
    fn notify(&self, update: &Update) {
        match update {
            Update::Survey { volumes, .. } => self.show(volumes),
            Update::Idle if self.bar.is_hidden() => {
                self.logged.set(None);
                self.finished.take();
            }
            Update::Fault(Some(why)) => self.bar.set_message(format!("waiting: {}", printable(&why.to_string()))),
            Update::Finished(row) => {
                self.bar.inc(1);
                if let Some(outcome) = row.outcome {
                    *self.finished.borrow_mut().entry(outcome).or_default() += 1;
                }
            }
            _ => {}
        }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
