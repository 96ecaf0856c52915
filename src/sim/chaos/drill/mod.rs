//! A world of its own for drills: one that meets a mishap at any moment, and then one that must clear up after it.

mod assumptions;
mod stage;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use self::stage::Stage;
use super::Outcome;
use crate::{
    domain::{
        drill::Status,
        model::{CloudChange, ClusterChange, Key, Kind, MINUTE, Moment, Object, Pv, Timestamp, Volume, VolumeState},
        stored::state::{Pause, State},
    },
    sim::{
        ec2::DetachResponse,
        link::{Call, Network, NetworkEffect, Steady},
        scene::Disk,
        world::simulate,
    },
};

const SECOND: Duration = Duration::from_secs(1);
/// A drill takes two minutes of the model's time when nothing goes wrong.
const LONGEST_UNDISTURBED: u32 = 150;
/// How long after a pause is set a write may still be sent.
const PAUSE_TAKES: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    Interrupt,
    Crash,
    LostReplies,
    Pause,
    NodeHoldsOn,
    PodUsesClaim,
    PersonSetsRetain,
}

struct Run {
    stage: Stage,
    dice: RefCell<fastrand::Rng>,
    loses_replies: Cell<bool>,
    paused_at: Cell<Option<Timestamp>>,
    /// A drill's disk that somebody has since come to want.
    wanted: RefCell<Option<Disk>>,
    violation: RefCell<Option<String>>,
}

/// Adds what happens to `outcome`.
pub(super) fn play(seed: u64, mut outcome: Outcome) -> Outcome {
    outcome.violation = simulate(async |world| {
        let run = Rc::new(Run {
            stage: Stage::new(world),
            dice: fastrand::Rng::with_seed(seed).into(),
            loses_replies: Cell::default(),
            paused_at: Cell::default(),
            wanted: RefCell::default(),
            violation: RefCell::default(),
        });
        let bystanders_before = run.bystanders();
        beside_controllers(&run.stage, run.story()).await;
        if run.bystanders() != bystanders_before {
            run.foul("a drill changed somebody else's volume or PV");
        }
        if run.state().savings != Default::default() || !run.state().history.removals.is_empty() {
            run.foul("a drill counts as a saving or a removal");
        }
        run.violation.take()
    });
    outcome
}

async fn beside_controllers<T>(stage: &Stage, story: impl Future<Output = T>) -> T {
    let controllers = async {
        loop {
            stage.run_controllers();
            stage.world.clock.sleep(SECOND * 2).await;
        }
    };
    tokio::select! {
        biased;
        result = Box::pin(story) => result,
        never = controllers => never,
    }
}

impl Run {
    async fn story(self: &Rc<Self>) {
        use Mishap::*;
        let (clock, stop) = (self.stage.world.clock, CancellationToken::new());
        let all = [Interrupt, Crash, LostReplies, Pause, NodeHoldsOn, PodUsesClaim, PersonSetsRetain];
        let mishap = self.dice.borrow_mut().choice(all).expect("there are mishaps");
        let delay = SECOND * self.dice.borrow_mut().u32(..LONGEST_UNDISTURBED);
        let trouble = async {
            self.cause(mishap, delay, &stop).await;
            if mishap != Crash {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            drilled = self.stage.drill(self.clone(), &stop, |readers| readers) => {
                if mishap == Interrupt && drilled.is_ok_and(|drilled| !drilled.left_behind.is_empty()) {
                    self.foul("an interrupted drill left something that it could have removed");
                }
            }
            () = trouble => {}
        }

        self.end_trouble();
        clock.sleep(MINUTE).await;
        let second = self.stage.drill(self.clone(), &CancellationToken::new(), |readers| readers).await;
        clock.sleep(MINUTE).await;
        let ec2 = self.stage.world.ec2.borrow();
        if let Some(disk) = self.wanted.take() {
            if ec2.volumes.get(&disk.id).is_none_or(|volume| volume.state == VolumeState::Deleting) {
                self.foul(&format!("a drill deleted its volume after {mishap:?}"));
            }
            return;
        }
        let failed = second.map(|drilled| drilled.steps.into_iter().find(|step| step.status != Status::Ok));
        if failed != Ok(None) {
            self.foul(&format!("the drill after {mishap:?} did not pass: {failed:?}"));
        }
        if ec2.volumes.len() > self.stage.bystanders.len() || !ec2.snapshots.is_empty() || !self.stage.pvs().is_empty()
        {
            self.foul(&format!("something is left of the drill that met {mishap:?}"));
        }
    }

    async fn cause(&self, mishap: Mishap, delay: Duration, stop: &CancellationToken) {
        let (world, clock) = (&self.stage.world, self.stage.world.clock);
        match mishap {
            Mishap::Crash => clock.sleep(delay).await,
            Mishap::Interrupt => {
                clock.sleep(delay).await;
                stop.cancel();
            }
            Mishap::LostReplies => self.loses_replies.set(true),
            Mishap::Pause => {
                clock.sleep(delay).await;
                self.set_pause(Some(Pause { since: world.now(), until: None, by: "sre".into(), reason: None }));
                self.paused_at.set(Some(world.now()));
            }
            Mishap::NodeHoldsOn => {
                let disk = self.await_disk().await;
                world.ec2.borrow_mut().detach_responses.insert(disk.id, DetachResponse::Stuck);
            }
            Mishap::PodUsesClaim => {
                let disk = self.await_disk().await;
                world.add_pod("curious", &disk, &self.stage.host);
                self.wanted.replace(Some(disk));
            }
            Mishap::PersonSetsRetain => {
                let disk = self.await_disk().await;
                clock.sleep(SECOND * 10).await;
                world.cluster.borrow_mut().edit_pv(&disk.pv, |pv| pv.deletes = false);
                self.wanted.replace(Some(disk));
            }
        }
    }

    async fn await_disk(&self) -> Disk {
        loop {
            if let Some(Pv { meta, volume: Some(id), claim: Some(claim), .. }) = self.stage.pvs().pop() {
                return Disk { id, pv: meta.key, claim: claim.key };
            }
            self.stage.world.clock.sleep(SECOND / 100).await;
        }
    }

    fn end_trouble(&self) {
        self.loses_replies.set(false);
        if self.paused_at.take().is_some() {
            self.set_pause(None);
        }
        let ec2 = &mut self.stage.world.ec2.borrow_mut();
        for id in std::mem::take(&mut ec2.detach_responses).into_keys() {
            if let Some(volume) = ec2.volumes.get_mut(&id) {
                volume.attachments.clear();
                volume.state = VolumeState::Available;
            }
        }
    }

    fn state(&self) -> State {
        let text = self.stage.world.cluster.borrow().state.value.clone();
        text.map(|text| State::parse(&text).expect("the janitor wrote it")).unwrap_or_default()
    }

    fn set_pause(&self, pause: Option<Pause>) {
        let mut state = self.state();
        state.pause = pause;
        self.stage.world.cluster.borrow_mut().state.set(state.text());
    }

    fn bystanders(&self) -> Vec<(Option<Volume>, Option<Object>, Option<Object>)> {
        let (ec2, cluster) = (self.stage.world.ec2.borrow(), self.stage.world.cluster.borrow());
        let object = |kind, key: &Key| cluster.get(kind, key).cloned();
        let state_of = |disk: &Disk| {
            (
                ec2.volumes.get(&disk.id).cloned(),
                object(Kind::PersistentVolume, &disk.pv),
                object(Kind::PersistentVolumeClaim, &disk.claim),
            )
        };
        self.stage.bystanders.iter().map(state_of).collect()
    }

    fn foul(&self, what: &str) {
        self.violation.borrow_mut().get_or_insert(what.to_owned());
    }
}

impl Network for Run {
    fn send(&self, call: &Call) -> NetworkEffect {
        let is_write = matches!(call, Call::Cloud(_) | Call::Cluster(_));
        if matches!(call, Call::Cloud(CloudChange::DetachVolume { force: true, .. })) {
            self.foul("a drill forced a detach");
        }
        // A restore that has begun is finished, as a person's is.
        let is_restoring = matches!(
            call,
            Call::Cloud(CloudChange::CreateVolume { .. }) | Call::Cluster(ClusterChange::CreatePv { .. })
        );
        let is_paused = self.paused_at.get().is_some_and(|since| self.stage.world.now().after(since) > PAUSE_TAKES);
        // A sweep clears a void mark even in a pause, since that can only keep data.
        let is_unmarking = matches!(call, Call::Cluster(ClusterChange::Annotate { mark: None, .. }));
        if is_write && is_paused && !is_restoring && !is_unmarking {
            self.foul(&format!("a drill wrote during a pause: {call:?}"));
        }
        let loses_reply = is_write && self.loses_replies.get() && self.dice.borrow_mut().u8(..4) == 0;
        NetworkEffect { loses_reply, ..Steady.send(call) }
    }
}
