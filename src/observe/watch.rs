//! What wakes the service between listings. None of it calls AWS.

use std::{collections::BTreeMap, time::Duration};

use futures::{
    StreamExt,
    stream::{self, LocalBoxStream},
};

use super::{Observer, WATCHED};
use crate::{
    model::Kind,
    ports::{Cause, Change, Changes, Fault},
};

const STATE_POLL: Duration = Duration::from_secs(2);

pub enum Signal {
    Changed(Box<Change>),
    /// A watch cannot resume, so only a listing can tell what it missed.
    Gap,
    /// The shared state was read, or could not be.
    State(Result<(), Fault>),
}

struct Watch {
    observer: Observer,
    kind: Kind,
    version: String,
    connection: Option<Changes>,
    failures: u32,
}

impl Observer {
    /// Every change since a listing. The next listing starts new watches, which bounds how long a
    /// silently hung one can last.
    pub fn watch(&self, versions: &BTreeMap<Kind, String>) -> LocalBoxStream<'static, Signal> {
        let watches = WATCHED.into_iter().filter_map(|kind| {
            let watch = Watch {
                observer: self.clone(),
                kind,
                version: versions.get(&kind)?.clone(),
                connection: None,
                failures: 0,
            };
            let signals = stream::unfold(Some(watch), async |watch| {
                let mut watch = watch?;
                Some(match watch.next().await {
                    Some(change) => (Signal::Changed(change.into()), Some(watch)),
                    None => (Signal::Gap, None),
                })
            });
            Some(signals.boxed_local())
        });
        stream::select_all(watches).boxed_local()
    }

    /// Polling one small object needs no more rights, and doubles as a check on the API server.
    pub fn poll_state(&self) -> LocalBoxStream<'static, Signal> {
        let polls = stream::unfold(self.clone(), async |observer| {
            observer.pacer.clock.sleep(STATE_POLL).await;
            let result = observer.shared.refresh(STATE_POLL / 2).await.map(drop);
            Some((Signal::State(result), observer))
        });
        polls.boxed_local()
    }
}

impl Watch {
    /// None once the version is too old to resume from.
    async fn next(&mut self) -> Option<Change> {
        loop {
            match self.receive().await {
                Ok(Some(Change::Bookmark)) => continue,
                Ok(Some(change)) => return Some(change),
                Ok(None) => {}
                Err(fault) if fault.cause == Cause::Conflict => return None,
                Err(fault) if self.failures == 0 => tracing::warn!("the watch of {} broke: {fault}", self.kind),
                Err(_) => {}
            }
            self.connection = None;
            self.failures += 1;
            let pacer = &self.observer.pacer;
            pacer.clock.sleep(pacer.delay_after(self.failures.min(4))).await;
        }
    }

    /// None when the server ends the connection, as it does from time to time.
    async fn receive(&mut self) -> Result<Option<Change>, Fault> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.observer.readers.cluster.watch(self.kind, &self.version).await?),
        };
        let Some(change) = connection.next().await.transpose()? else { return Ok(None) };
        (self.version, self.failures) = (change.version, 0);
        Ok(Some(change.value))
    }
}
