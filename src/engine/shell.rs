//! Carries out the sweep's commands, and feeds their results back to the sweep. The shell decides nothing.

use std::{collections::BTreeMap, future::poll_fn, rc::Rc, task::Poll, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{self, LocalBoxFuture, OptionFuture},
    join,
    stream::{self, FuturesUnordered, LocalBoxStream},
};
use tokio_util::sync::CancellationToken;

use super::{
    clock::{Clock, Instant},
    execute::{self, Gate},
    observe::{Observer, Request, Scope},
    ports::{Change, Listener, Update},
    sweep::{Channel, Command, Context, End, Event, JobId, StepResult, Sweep},
};
use crate::{
    domain::{
        inventory::{Source, WriteEvidence},
        model::{Fault, Kind, Timestamp},
        policy::Config,
    },
    engine::observe::Confirmation,
};

/// How often the shared state is read. Polling, unlike a watch, needs no extra rights, and also checks that the API
/// server answers.
const STATE_POLL: Duration = Duration::from_secs(2);
/// Surveys for telemetry may take at most one part in this many of the running time.
const SURVEY_SHARE: u32 = 20;

pub struct Shell {
    pub sweep: Sweep,
    pub observer: Observer,
    /// The gate is absent in a dry run, which therefore cannot write.
    pub gate: Option<Rc<Gate>>,
    pub listener: Rc<dyn Listener>,
}

/// What is under way in one term.
#[derive(Default)]
struct InFlight {
    term: CancellationToken,
    reads: FuturesUnordered<LocalBoxFuture<'static, Event>>,
    jobs: FuturesUnordered<LocalBoxFuture<'static, StepResult>>,
    revocations: BTreeMap<JobId, CancellationToken>,
    watches: BTreeMap<Kind, LocalBoxStream<'static, Change>>,
    wants_survey: bool,
    /// The service's read of advisory data (see `read_advice`), while it is in flight.
    advice: Option<LocalBoxFuture<'static, Option<WriteEvidence>>>,
    /// The time of the listing that the last such read followed.
    advised_on: Timestamp,
}

impl Shell {
    pub fn clock(&self) -> Clock {
        self.observer.pacer.clock
    }

    /// Passes an event to the sweep outside a term of the Lease. The listener gets the sweep's updates, but any read or
    /// job that the sweep asks for is dropped, because only `run` drives those.
    pub fn tell(&mut self, event: Event) {
        self.feed(event, &mut InFlight::default());
    }

    /// Lists once, and takes no step. This serves an audit, and the report of a single run that cannot get the Lease.
    pub async fn look(&mut self) {
        let observer = &self.observer;
        let config = self.config();
        let none_gone = Default::default();
        let (listing, ..) =
            join!(observer.list(true, &none_gone), observer.refresh_prices(&config), observer.refresh_snapshots());
        self.tell(Event::Listed(listing.into()));
    }

    /// At the end of a single run, adds what only its report needs.
    pub async fn complete_report(&mut self) {
        if self.sweep.has_listed() {
            let writes = self.read_advice().await;
            self.take_in_advice(writes);
        }
    }

    fn config(&self) -> Config {
        self.sweep.policy().config.clone()
    }

    /// Reads the advisory data that is due for a refresh: when each unused volume was last attached, and the snapshots.
    /// A single dry run also asks CloudWatch about recent writes here, because it has no rounds in which to ask.
    fn read_advice(&self) -> LocalBoxFuture<'static, Option<WriteEvidence>> {
        let observer = self.observer.clone();
        let is_service = self.sweep.is_service();
        let judge = self.sweep.judge(self.clock().now());
        let sees_ec2 = !judge.inventory.lacks(Source::Volumes) && !judge.inventory.lacks(Source::Account);
        if observer.readers.metrics.is_none() || !sees_ec2 {
            return future::ready(None).boxed_local();
        }
        if is_service {
            observer.note_attachments(judge.inventory);
        }
        let unused = judge.volumes_to_date();
        // The service does not ask about writes here: it would ask at every listing, and each question is billed.
        let attached =
            if self.gate.is_none() && !is_service { judge.orphans_to_check_for_writes() } else { Vec::new() };
        let shows_snapshots = judge.policy.order.tends_cluster();
        let read = async move {
            let snapshots = OptionFuture::from(shows_snapshots.then(|| observer.refresh_snapshots()));
            join!(observer.recent_writes(&attached), observer.refresh_dates(unused, is_service), snapshots).0
        };
        read.boxed_local()
    }

    fn take_in_advice(&mut self, writes: Option<WriteEvidence>) {
        self.sweep.set_advisory(self.observer.advisory());
        if let Some(writes) = writes {
            self.sweep.note_writes(writes);
        }
    }

    /// Returns whether the journal can be written.
    pub fn check_journal(&mut self) -> bool {
        let fault = self.gate.as_ref().and_then(|gate| gate.check_journal().err());
        self.tell(Event::Checked(Channel::Journal, fault.clone()));
        fault.is_none()
    }

    /// Runs for one term of the Lease, and returns with no step in flight.
    pub async fn run(&mut self, term: &CancellationToken) -> End {
        let clock = self.clock();
        let mut io = InFlight { term: term.child_token(), ..InFlight::default() };
        let mut checks = if self.sweep.is_service() { self.checks() } else { stream::pending().boxed_local() };
        let mut event = Event::Timer;
        let mut next_survey = Instant::default();
        self.sweep.begin_term();
        let end = loop {
            self.listener.notify(&Update::Pulse);
            self.feed(event, &mut io);
            let listed_at = self.sweep.listed_at();
            if self.sweep.is_service() && io.advised_on < listed_at && io.advice.is_none() {
                io.advised_on = listed_at;
                if self.observer.readers.metrics.is_some() {
                    io.advice = Some(self.read_advice());
                }
            }
            let now = clock.instant();
            if next_survey <= now && std::mem::take(&mut io.wants_survey) {
                self.sweep.survey(clock.now(), &*self.listener);
                next_survey = now + (clock.instant() - now) * SURVEY_SHARE;
            }
            if let Some(end) = self.sweep.end() {
                break end;
            }
            let wake = self.sweep.wake_at().into_iter().chain(io.wants_survey.then_some(next_survey)).min();
            event = tokio::select! {
                biased;
                () = term.cancelled() => break End::Stopped,
                Some(result) = io.jobs.next() => Event::StepEnded(result.into()),
                Some(event) = io.reads.next() => event,
                Some(()) = OptionFuture::from(wake.map(|at| clock.sleep_until(at))) => Event::Timer,
                Some(event) = checks.next() => event,
                Some(writes) = OptionFuture::from(io.advice.as_mut()) => {
                    io.advice = None;
                    io.wants_survey = true;
                    self.take_in_advice(writes);
                    Event::Timer
                }
                event = next_change(&mut io.watches) => event,
            };
        };

        // Steps that still wait for a permit give up; a call that is on its way is seen through.
        io.term.cancel();
        drop(checks);
        io.reads = FuturesUnordered::new();
        self.feed(Event::Stop, &mut io);
        while let Some(result) = io.jobs.next().await {
            self.feed(Event::StepEnded(result.into()), &mut io);
        }
        self.sweep.survey(clock.now(), &*self.listener);
        self.listener.notify(&Update::Idle);
        end
    }

    fn feed(&mut self, event: Event, io: &mut InFlight) {
        if let Event::StepEnded(result) = &event {
            io.revocations.remove(&result.id);
        }
        if matches!(event, Event::Listed(_)) {
            self.sweep.set_advisory(self.observer.advisory());
        }
        let Observer { pacer, shared, .. } = &self.observer;
        let context = Context { now: self.clock().time(), writes: pacer.write_capacity(), state: shared.latest() };
        for command in self.sweep.handle(event, context) {
            let observer = self.observer.clone();
            let gate = self.gate.clone();
            match command {
                Command::List { gone } => {
                    // The savings count a volume at the prices of the moment when work on it begins.
                    let config = self.config();
                    let list = async move { join!(observer.list(true, &gone), observer.refresh_prices(&config)).0 };
                    io.reads.push(list.map(|listing| Event::Listed(listing.into())).boxed_local())
                }
                Command::Watch(kind, version) => {
                    io.watches.insert(kind, observer.watch(kind, version));
                }
                Command::Poll { needs, unlisted } => {
                    io.reads.push(
                        async move { Event::Polled(observer.poll(needs, unlisted).await.map(Box::new)) }.boxed_local(),
                    );
                }
                Command::Confirm(request) => {
                    io.reads.push(confirm(observer, gate, request).map(Event::Confirmed).boxed_local())
                }
                Command::Start(job) => {
                    let gate = gate.expect("a dry run starts no job");
                    let revoked = io.term.child_token();
                    io.revocations.insert(job.id, revoked.clone());
                    io.jobs.push(async move { execute::run(&gate, *job, revoked).await }.boxed_local());
                }
                Command::Cancel(job) => io.revocations[&job].cancel(),
                Command::Post(event) => gate.expect("a dry run takes no step").events.record(event),
                Command::JournalRemoval(id, evidence) => {
                    if let Some(gate) = gate {
                        gate.note_removal(&id, evidence);
                    }
                }
                Command::Notify(update) => self.listener.notify(&update),
                Command::Survey => io.wants_survey = true,
            }
        }
    }

    /// The service's regular look at the shared state and the journal.
    fn checks(&self) -> LocalBoxStream<'static, Event> {
        let parts = (self.observer.clone(), self.gate.clone(), self.listener.clone());
        let looks = stream::repeat(parts).then(async |(observer, gate, listener)| {
            observer.pacer.clock.sleep(STATE_POLL).await;
            let state = observer.shared.refresh(STATE_POLL / 2).await;
            listener.notify(&Update::State(&observer.shared.latest()));
            let journal = gate
                .and_then(|gate| gate.check_journal().err())
                .map(|fault| Event::Checked(Channel::Journal, Some(fault)));
            stream::iter([Event::Checked(Channel::State, state.err())].into_iter().chain(journal))
        });
        looks.flatten().boxed_local()
    }
}

/// Runs a confirmation. If the confirmation relies on the watch of PVs, this also checks the Lease for signs of a
/// restore of etcd. After a restore, a watch can skip what was undone and still deliver a probe.
async fn confirm(observer: Observer, gate: Option<Rc<Gate>>, request: Request) -> Result<Confirmation, Fault> {
    let rests_on_watch = !request.objects.contains(&(Kind::PersistentVolume, Scope::All));
    let lease = if rests_on_watch { gate.as_ref().and_then(|gate| gate.lease.as_ref()) } else { None };
    let is_intact = OptionFuture::from(lease.map(|lease| observer.pacer.retry(async || lease.check_history().await)));
    let (confirmation, is_intact) = join!(observer.confirm(request), is_intact);
    is_intact.transpose().and(confirmation)
}

async fn next_change(watches: &mut BTreeMap<Kind, LocalBoxStream<'static, Change>>) -> Event {
    let (kind, change) = poll_fn(|context| {
        let mut polled =
            watches.iter_mut().map(|(kind, watch)| watch.poll_next_unpin(context).map(|change| (*kind, change)));
        polled.find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
    .await;
    match change {
        Some(change) => Event::Changed(change),
        None => {
            watches.remove(&kind);
            Event::WatchExpired(kind)
        }
    }
}
