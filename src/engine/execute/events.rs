//! Posts Kubernetes Events in the background. These Events only inform, so no step waits for them.

use std::{cell::RefCell, collections::VecDeque, rc::Rc, time::Duration};

use futures::future::join_all;
use tokio::sync::Notify;

use crate::engine::{
    clock::Clock,
    ports::{ClusterWrite, KubeEvent},
};

/// Past this many unsent Events, new ones are dropped.
const BACKLOG: usize = 2000;
const AT_ONCE: usize = 4;
/// The longest time for which unsent Events can delay an exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct EventRecorder {
    /// None if the command writes only to EC2. Events then have no cluster to go to, and are dropped.
    cluster: Option<Rc<dyn ClusterWrite>>,
    /// An Event stays in the queue until the call that posts it has ended.
    queue: RefCell<VecDeque<KubeEvent>>,
    changed: Notify,
}

impl EventRecorder {
    pub fn new(cluster: Option<Rc<dyn ClusterWrite>>) -> Self {
        Self { cluster, queue: RefCell::default(), changed: Notify::new() }
    }

    pub fn record(&self, event: KubeEvent) {
        let mut queue = self.queue.borrow_mut();
        if queue.len() < BACKLOG && self.cluster.is_some() {
            queue.push_back(event);
            self.changed.notify_waiters();
        }
    }

    /// Runs `work`, and posts Events meanwhile and for a moment after.
    pub async fn beside<T>(&self, clock: Clock, work: impl Future<Output = T>) -> T {
        let work = async {
            let result = work.await;
            clock.before(clock.instant() + FLUSH_TIMEOUT, self.until(VecDeque::is_empty)).await;
            result
        };
        tokio::select! {
            biased;
            result = work => result,
            () = self.post_for_ever() => unreachable!("it never ends"),
        }
    }

    async fn until(&self, holds: impl Fn(&VecDeque<KubeEvent>) -> bool) {
        while !holds(&self.queue.borrow()) {
            self.changed.notified().await;
        }
    }

    async fn post_for_ever(&self) {
        let Some(cluster) = &self.cluster else { return std::future::pending().await };
        let mut is_failing = false;
        loop {
            self.until(|queue| !queue.is_empty()).await;
            let some: Vec<KubeEvent> = self.queue.borrow().iter().take(AT_ONCE).cloned().collect();
            let fault = join_all(some.iter().map(|event| cluster.post(event))).await.into_iter().find_map(Result::err);
            if let Some(fault) = &fault
                && !is_failing
            {
                tracing::warn!("Events are not being posted: {fault}");
            }
            is_failing = fault.is_some();
            self.queue.borrow_mut().drain(..some.len());
            self.changed.notify_waiters();
        }
    }
}
