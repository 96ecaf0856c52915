//! One line on a terminal that says what a sweep is doing.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    domain::{
        plan::{Assessment, Awaited, Bookkeeping, Destructive, Next, Step, Wait},
        row::Outcome,
        text::printable,
    },
    engine::ports::{Listener, Update},
};

pub struct Progress {
    bar: ProgressBar,
    finished: RefCell<BTreeMap<Outcome, usize>>,
}

impl Progress {
    /// A hidden bar shows nothing.
    pub fn start(bar: ProgressBar) -> Self {
        bar.set_style(ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is valid"));
        bar.set_message("reading the cluster and EC2");
        bar.enable_steady_tick(Duration::from_millis(200));
        Self { bar, finished: RefCell::default() }
    }

    fn describe(&self, volumes: &[Assessment]) -> String {
        let nexts = || volumes.iter().filter_map(|volume| volume.next.as_ref());
        let count = |label: &str, is: fn(&Next) -> bool| (nexts().filter(|next| is(next)).count(), label.to_owned());
        let percents: Vec<usize> = (nexts())
            .filter_map(|next| {
                if let Next::Await(Awaited::Snapshot { percent }) = next { Some(usize::from(*percent)) } else { None }
            })
            .collect();
        let stages = [
            count("to mark", |next| matches!(next, Next::Do(Step::Bookkeeping(Bookkeeping::Mark { .. })))),
            count("to snapshot", |next| matches!(next, Next::Do(Step::Destructive(Destructive::Snapshot { .. })))),
            (percents.len(), format!("snapshotting ({}%)", percents.iter().sum::<usize>() / percents.len().max(1))),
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
            count("to delete", |next| matches!(next, Next::Do(Step::Destructive(Destructive::Delete(_))))),
            count("retrying", |next| matches!(next, Next::Wait(Wait::Retry(_)))),
        ];
        let finished = self.finished.borrow();
        let parts = stages.into_iter().chain(finished.iter().map(|(outcome, count)| (*count, outcome.to_string())));
        parts
            .filter(|(count, _)| *count > 0)
            .map(|(count, label)| format!("{count} {label}"))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl Listener for Progress {
    fn notify(&self, update: &Update) {
        match update {
            Update::Survey { volumes, .. } => self.bar.set_message(self.describe(volumes)),
            Update::Fault(Some(why)) => self.bar.set_message(format!("waiting: {}", printable(&why.to_string()))),
            Update::Finished(row) => {
                row.outcome.into_iter().for_each(|outcome| *self.finished.borrow_mut().entry(outcome).or_default() += 1)
            }
            _ => {}
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
