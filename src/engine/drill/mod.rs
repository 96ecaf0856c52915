//! Runs a drill: strands a disk of its own, has the real sweep clear it, restores it, and removes all that it made.

mod log;
mod recover;
mod strand;
mod sweep;
mod tidy;

use std::time::Duration;

use futures::try_join;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::log::StepLog;
use super::{
    execute::{Gate, Writer},
    janitor::Setup,
    observe::Observer,
    ports::ClueRead,
    sweep::{Halt, Warrant},
};
use crate::domain::{
    advice::Wording,
    drill::{LeftBehind, Plan, Remains, Request, StepName, StepRecord, Write},
    inventory::{Clues, Inventory},
    judge::Judge,
    model::{Claim, ClueKind, Fault, Key, Kind, Object, ObjectEvent, Pv, VolumeId, VolumeQuery, roughly},
    policy::Policy,
    recovery::Backup,
};

const POLL: Duration = Duration::from_secs(1);
const INTERRUPTED: &str = "the drill was interrupted";
const PAUSED: &str = "the janitor is paused";

/// What is known before the person is asked. Reading it changes nothing.
pub struct Preparation {
    pub plan: Plan,
    /// What an earlier drill left.
    pub earlier: Vec<LeftBehind>,
    /// The account's volumes before the drill. None of them can be the volume that the drill has made.
    older_volumes: Vec<VolumeId>,
}

pub struct Drill<'a> {
    pub observer: &'a Observer,
    pub clues: &'a dyn ClueRead,
    pub gate: &'a Gate,
    pub policy: &'a Policy,
    pub preparation: &'a Preparation,
    pub person: &'a str,
    pub wording: &'a dyn Wording,
    /// Ends the steps. The drill then still removes what it has made.
    pub stop: &'a CancellationToken,
    /// Gives the connections for a sweep under this policy.
    pub setup_for_sweep: &'a dyn Fn(Policy) -> Setup,
    /// Is told of each step as it begins.
    pub on_step: &'a dyn Fn(StepName),
}

pub struct Drilled {
    pub steps: Vec<StepRecord>,
    pub left_behind: Vec<LeftBehind>,
}

/// Why a step could not go on. It is a sentence for the report.
struct Stopped(String);

impl From<Fault> for Stopped {
    fn from(fault: Fault) -> Self {
        Self(fault.to_string())
    }
}

impl From<String> for Stopped {
    fn from(why: String) -> Self {
        Self(why)
    }
}

pub async fn prepare(
    observer: &Observer,
    reader: &dyn ClueRead,
    policy: &Policy,
    request: &Request,
) -> Result<Preparation, Fault> {
    let read = |kind| observer.pacer.retry(async move || reader.clues(kind).await);
    let ((inventory, backups), (volumes, _), classes, csi_nodes) = try_join!(
        read_everything(observer),
        observer.volumes(VolumeQuery::All),
        read(ClueKind::StorageClass),
        read(ClueKind::CsiNode)
    )?;
    let mut clues = Clues::default();
    classes.into_iter().chain(csi_nodes).for_each(|clue| clues.add(clue));
    let judge = Judge::new(&inventory, policy, observer.pacer.clock.now());
    let plan = Plan::new(&judge, &clues, &volumes, request).map_err(Fault::refusal)?;
    let remains = Remains::find(&judge, &backups, &plan.claim);
    if let Some(why) = &remains.hold {
        let problem = format!("there can be no drill with claim {}, because {why}", plan.claim);
        return Err(Fault::refusal(problem).fixed_by("give another --namespace"));
    }
    let older_volumes = volumes.into_iter().map(|volume| volume.id).collect();
    Ok(Preparation { earlier: remains.list(), plan, older_volumes })
}

async fn read_everything(observer: &Observer) -> Result<(Inventory, Vec<Backup>), Fault> {
    // Snapshots are read last. Otherwise a volume could be saved and deleted between the two reads, and both its
    // snapshot and the volume would be missed.
    let inventory = Box::pin(observer.list(false, &Default::default())).await.inventory.unless_faulty()?;
    Ok((inventory, observer.snapshots_as(None, Backup::recognise).await?))
}

impl Drill<'_> {
    pub async fn run(&self) -> Drilled {
        let log = StepLog::new(self.observer.pacer.clock, self.stop, self.on_step);
        // `left_behind` starts as all that is known to exist. Each `tidy` updates it to what is still there.
        let mut left_behind = self.preparation.earlier.clone();
        if log.check(StepName::TidyEarlier, self.tidy(&mut left_behind)).await {
            self.run_parts(&log).await;
            left_behind = log.made();
            log.check_even_if_stopped(StepName::TidyUp, self.tidy(&mut left_behind)).await;
        }
        Drilled { steps: log.finish(), left_behind }
    }

    /// Runs the three parts of the drill. Returns None, and skips the rest, if a step fails that later steps depend on.
    async fn run_parts(&self, log: &StepLog<'_>) -> Option<()> {
        let stranded = self.strand(log).await?;
        let backup = self.clear(log, &stranded).await?;
        self.recover(log, &stranded, &backup).await
    }

    fn plan(&self) -> &Plan {
        &self.preparation.plan
    }

    /// Makes the write, with no retry. Returns the id of what the write created, if it created anything.
    async fn write_once(&self, write: &Write) -> Result<Option<String>, Halt> {
        let warrant = Warrant::drill(json!({"message": format!("a drill ordered by {}", self.person)}), write);
        Writer::new(self.gate, warrant, CancellationToken::new()).write(write).await
    }

    /// Repeats the write after a fault that passes. A repeat of one that did take effect may be refused as a conflict.
    async fn write(&self, write: &Write) -> Result<Option<String>, Fault> {
        self.observer.pacer.retry(async || Ok(self.write_once(write).await?)).await
    }

    /// Polls `look` until it finds something. If time runs out, the error is `timeout_message` followed by the limit.
    async fn wait_for<T>(
        &self,
        limit: Duration,
        timeout_message: &str,
        look: impl AsyncFn() -> Result<Option<T>, Stopped>,
    ) -> Result<T, Stopped> {
        let clock = self.observer.pacer.clock;
        let deadline = clock.instant() + limit;
        loop {
            if let Some(found) = look().await? {
                return Ok(found);
            }
            self.check_may_go_on().await?;
            if clock.instant() > deadline {
                return Err(Stopped(format!("{timeout_message} within {}", roughly(limit))));
            }
            clock.sleep(POLL).await;
        }
    }

    async fn check_may_go_on(&self) -> Result<(), Stopped> {
        if self.stop.is_cancelled() {
            return Err(Stopped(INTERRUPTED.into()));
        }
        self.observer.refresh_state().await?;
        match self.observer.shared.latest().pause_at(self.observer.pacer.clock.now()) {
            Some(_) => Err(Stopped(PAUSED.into())),
            None => Ok(()),
        }
    }

    async fn read_claim(&self) -> Result<Option<Claim>, Fault> {
        let key: &Key = &self.plan().claim;
        let claims = self.observer.objects(Kind::PersistentVolumeClaim, Some(&key.namespace)).await?.value;
        Ok(claims.into_iter().find_map(|object| match object {
            Object::Claim(claim) if claim.meta.key == *key => Some(claim),
            _ => None,
        }))
    }

    async fn read_pv(&self, name: &str) -> Result<Option<Pv>, Fault> {
        let cluster = self.observer.readers.cluster()?;
        match self.observer.pacer.retry(async || cluster.get(Kind::PersistentVolume, name).await).await? {
            Some(Object::Pv(pv)) => Ok(Some(*pv)),
            _ => Ok(None),
        }
    }

    async fn read_events(&self, about_uid: &str) -> Result<Vec<ObjectEvent>, Fault> {
        self.observer.pacer.retry(async || self.clues.events_about(about_uid).await).await
    }

    async fn read_backups(&self, volume: &VolumeId) -> Result<Vec<Backup>, Fault> {
        self.observer.snapshots_as(Some(std::slice::from_ref(volume)), Backup::recognise).await
    }
}
