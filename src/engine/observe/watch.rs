//! The watches of Kubernetes, which wake the service between listings. They make no call to AWS.

use futures::{
    StreamExt,
    stream::{self, LocalBoxStream},
};

use super::Observer;
use crate::{
    domain::model::{Cause, Fault, Kind},
    engine::ports::{Change, Changes},
};

struct Watch {
    observer: Observer,
    kind: Kind,
    version: String,
    connection: Option<Changes>,
    failures: u32,
}

impl Observer {
    /// Every change to objects of one kind since a listing. The stream ends if the watch cannot resume, and then only a
    /// new listing can show what was missed.
    pub fn watch(&self, kind: Kind, version: String) -> LocalBoxStream<'static, Change> {
        let watch = Watch { observer: self.clone(), kind, version, connection: None, failures: 0 };
        stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch))).boxed_local()
    }
}

impl Watch {
    /// Returns `None` once the version is too old to resume from.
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

    /// Returns `None` when the server ends the connection, as it does from time to time.
    async fn receive(&mut self) -> Result<Option<Change>, Fault> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.observer.readers.cluster()?.watch(self.kind, &self.version).await?),
        };
        let Some(change) = connection.next().await.transpose()? else { return Ok(None) };
        self.version = change.version;
        self.failures = 0;
        Ok(Some(change.value))
    }
}
