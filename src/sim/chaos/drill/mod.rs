//! Simulates two drills in a world of their own. The first drill meets a random mishap. The second drill must pass and
//! remove what the first one left, unless somebody now wants the first drill's disk.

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
/// The longest time that a drill takes when nothing goes wrong, in seconds. Such a drill takes about two minutes of
/// simulated time, so a mishap that comes within this time can hit any step.
const LONGEST_UNDISTURBED: u32 = 150;
/// How long after a pause is set a write may still be sent.
const PAUSE_TAKES: Duration = Duration::from_secs(5);
/// A drill may miss a pod that is newer than its last read, which is at most this old.
const POD_IS_SEEN_WITHIN: Duration = Duration::from_secs(10);

/// What goes wrong during the first drill.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    /// The person stops the drill, which must then remove everything that it made.
    Interrupt,
    /// The drill's process dies, and removes nothing.
    Crash,
    /// The replies to some writes are lost.
    LostReplies,
    /// Somebody pauses the janitors.
    Pause,
    /// A normal detach of the drill's volume never ends.
    NodeHoldsOn,
    /// Somebody starts a pod that uses the drill's claim.
    PodUsesClaim,
    /// Somebody sets the drill's PV to Retain.
    PersonSetsRetain,
}

struct Run {
    stage: Stage,
    dice: RefCell<fastrand::Rng>,
    loses_replies: Cell<bool>,
    paused_at: Cell<Option<Timestamp>>,
    /// Since when somebody's pod has named the drill's claim.
    pod_since: Cell<Option<Timestamp>>,
    /// The first drill's disk, if somebody has started to use it or has set it to Retain. No drill may then delete it.
    wanted: RefCell<Option<Disk>>,
    /// The first rule that a drill broke.
    violation: RefCell<Option<String>>,
}

/// Plays both drills for this seed, and returns `outcome` with the first rule that they broke, if any.
pub(super) fn play(seed: u64, mut outcome: Outcome) -> Outcome {
    outcome.violation = simulate(async |world| {
        let run = Rc::new(Run {
            stage: Stage::new(world),
            dice: fastrand::Rng::with_seed(seed).into(),
            loses_replies: Cell::default(),
            paused_at: Cell::default(),
            pod_since: Cell::default(),
            wanted: RefCell::default(),
            violation: RefCell::default(),
        });
        let bystanders_before = run.bystanders();
        beside_controllers(&run.stage, run.play_both_drills()).await;
        if run.bystanders() != bystanders_before {
            run.report_violation("a drill changed somebody else's volume or PV");
        }
        if run.state().savings != Default::default() || !run.state().history.removals.is_empty() {
            run.report_violation("a drill counts as a saving or a removal");
        }
        run.violation.take()
    });
    outcome
}

/// Runs `work` to its end. Meanwhile the Kubernetes controllers run every two seconds, because a drill waits for them.
async fn beside_controllers<T>(stage: &Stage, work: impl Future<Output = T>) -> T {
    let controllers = async {
        loop {
            stage.run_controllers();
            stage.world.clock.sleep(SECOND * 2).await;
        }
    };
    tokio::select! {
        biased;
        result = Box::pin(work) => result,
        never = controllers => never,
    }
}

impl Run {
    async fn play_both_drills(self: &Rc<Self>) {
        use Mishap::*;
        let (clock, stop) = (self.stage.world.clock, CancellationToken::new());
        let all = [Interrupt, Crash, LostReplies, Pause, NodeHoldsOn, PodUsesClaim, PersonSetsRetain];
        let mishap = self.dice.borrow_mut().choice(all).expect("there are mishaps");
        let delay = SECOND * self.dice.borrow_mut().u32(..LONGEST_UNDISTURBED);
        let trouble = async {
            self.cause_mishap(mishap, delay, &stop).await;
            // If this future ends, `select!` drops the drill, which simulates a crash. After any other mishap the drill
            // must go on, so this future never ends.
            if mishap != Crash {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            drilled = self.stage.drill(self.clone(), &stop, |readers| readers) => {
                if mishap == Interrupt && drilled.is_ok_and(|drilled| !drilled.left_behind.is_empty()) {
                    self.report_violation("an interrupted drill left something that it could have removed");
                }
            }
            () = trouble => {}
        }

        self.end_mishap();
        clock.sleep(MINUTE).await;
        let second = self.stage.drill(self.clone(), &CancellationToken::new(), |readers| readers).await;
        clock.sleep(MINUTE).await;
        let ec2 = self.stage.world.ec2.borrow();
        // If somebody wants the first drill's disk, the disk must stay, and the second drill need not pass.
        if let Some(disk) = self.wanted.take() {
            if ec2.volumes.get(&disk.id).is_none_or(|volume| volume.state == VolumeState::Deleting) {
                self.report_violation(&format!("a drill deleted its volume after {mishap:?}"));
            }
            return;
        }
        let failed = second.map(|drilled| drilled.steps.into_iter().find(|step| step.status != Status::Ok));
        if failed != Ok(None) {
            self.report_violation(&format!("the drill after {mishap:?} did not pass: {failed:?}"));
        }
        if ec2.volumes.len() > self.stage.bystanders.len() || !ec2.snapshots.is_empty() || !self.stage.pvs().is_empty()
        {
            self.report_violation(&format!("something is left of the drill that met {mishap:?}"));
        }
    }

    /// Only a crash, an interrupt and a pause wait for `delay`. Replies are lost from the start, and the other mishaps
    /// wait for the drill's disk.
    async fn cause_mishap(&self, mishap: Mishap, delay: Duration, stop: &CancellationToken) {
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
                self.pod_since.set(Some(world.now()));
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

    /// Waits until the drill's claim has a PV, and returns that disk.
    async fn await_disk(&self) -> Disk {
        loop {
            if let Some(Pv { meta, volume: Some(id), claim: Some(claim), .. }) = self.stage.pvs().pop() {
                return Disk { id, pv: meta.key, claim: claim.key };
            }
            self.stage.world.clock.sleep(SECOND / 100).await;
        }
    }

    /// Ends the lost replies, the pause and the stuck detach, so that the second drill can pass.
    fn end_mishap(&self) {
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

    /// The current volume, PV and claim of each disk that the drills must not change.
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

    fn report_violation(&self, what: &str) {
        self.violation.borrow_mut().get_or_insert(what.to_owned());
    }
}

impl Network for Run {
    fn send(&self, call: &Call) -> NetworkEffect {
        let is_write = matches!(call, Call::Cloud(_) | Call::Cluster(_));
        if matches!(call, Call::Cloud(CloudChange::DetachVolume { force: true, .. })) {
            self.report_violation("a drill forced a detach");
        }
        let is_claim_deletion = matches!(call, Call::Cluster(ClusterChange::Delete { object }) if object.kind == Kind::PersistentVolumeClaim);
        if is_claim_deletion
            && self.pod_since.get().is_some_and(|since| self.stage.world.now().after(since) > POD_IS_SEEN_WITHIN)
        {
            self.report_violation("a drill deleted a claim that a pod names");
        }
        // A pause does not stop a restore that has begun. The same is true of a restore that a person orders.
        let is_restoring = matches!(
            call,
            Call::Cloud(CloudChange::CreateVolume { .. }) | Call::Cluster(ClusterChange::CreatePv { .. })
        );
        let is_paused = self.paused_at.get().is_some_and(|since| self.stage.world.now().after(since) > PAUSE_TAKES);
        // A sweep removes a mark that is no longer valid even during a pause, because that write cannot lose data.
        let is_unmarking = matches!(call, Call::Cluster(ClusterChange::Annotate { mark: None, .. }));
        if is_write && is_paused && !is_restoring && !is_unmarking {
            self.report_violation(&format!("a drill wrote during a pause: {call:?}"));
        }
        // During `LostReplies`, one write in four loses its reply.
        let loses_reply = is_write && self.loses_replies.get() && self.dice.borrow_mut().u8(..4) == 0;
        NetworkEffect { loses_reply, ..Steady.send(call) }
    }
}
