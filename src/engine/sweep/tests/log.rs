//! What is logged while some code runs.

use std::{
    fmt::Debug,
    sync::{Arc, Mutex},
};

use tracing::{Dispatch, Event, Metadata, Subscriber, field::Field, span};

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<String>>>);

pub fn logged(run: impl FnOnce()) -> Vec<String> {
    let lines = Lines::default();
    // With only one subscriber, tracing lets a thread that has no subscriber switch a log line off for all threads.
    let _second = Dispatch::new(Lines::default());
    tracing::subscriber::with_default(lines.clone(), run);
    lines.0.lock().unwrap().clone()
}

impl Subscriber for Lines {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn event(&self, event: &Event) {
        event.record(&mut |_: &Field, value: &dyn Debug| self.0.lock().unwrap().push(format!("{value:?}")));
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
