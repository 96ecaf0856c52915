//! The second part of a drill has the real sweep clear the volume, and watches it from outside.

use std::{cell::RefCell, time::Duration};

use serde_json::json;

use super::{Drill, INTERRUPTED, POLL, Stopped, log::StepLog, strand::Stranded};
use crate::{
    domain::{
        drill::{
            StepName,
            expectations::{self, SeenInSweep},
            policy_of_sweep,
        },
        judge::Judge,
        model::{MINUTE, VolumeId, VolumeQuery, VolumeState, roughly},
        recovery::Backup,
        stored::{state::State, takeover},
        summary::Summary,
        text::host_in,
        work::Outcome,
    },
    engine::{
        execute::Writer,
        janitor::{self, Handover, Setup},
        sweep::Warrant,
    },
};

/// Enough for two snapshots of an empty disk, a detach that times out, and a slow deletion.
const SWEEP_LIMIT: Duration = MINUTE.saturating_mul(30);

impl Drill<'_> {
    /// Has a sweep clear the stranded volume, and checks how it did so. Returns the snapshot to restore from.
    pub(super) async fn clear(&self, log: &StepLog<'_>, disk: &Stranded) -> Option<Backup> {
        let (id, seen) = (&disk.volume.id, RefCell::default());
        log.check(StepName::Sweep, self.sweep_and_watch(disk, &seen)).await.then_some(())?;
        let seen: SeenInSweep = seen.into_inner();
        log.check(StepName::TakeoverStopsProvisioner, async { Ok(expectations::takeover(&seen)?) }).await;
        let both_snapshots = async { Ok(expectations::two_snapshots(&self.read_backups(id).await?)?) };
        log.check(StepName::SecondSnapshot, both_snapshots).await;
        let read_tags = async {
            let newest = self.read_backups(id).await?.into_iter().max_by_key(|backup| backup.snapshot.started);
            let backup =
                newest.ok_or_else(|| format!("there is no snapshot of {id} whose tags the janitor recognises"))?;
            let observed = expectations::snapshot_tags(&backup, &disk.volume, &disk.pv)?;
            Ok((backup, observed))
        };
        let backup = log.step(StepName::SnapshotTags, read_tags).await;
        backup.iter().for_each(|backup| log.note_made("snapshot", &backup.snapshot.id));
        let look_up = async {
            let answer = self.observer.volumes(VolumeQuery::Lookup(id)).await.map(|(found, _)| found);
            Ok(expectations::lookup_of_deleted(answer)?)
        };
        log.check(StepName::LookupUnknownId, look_up).await;
        backup
    }

    async fn sweep_and_watch(&self, disk: &Stranded, seen: &RefCell<SeenInSweep>) -> Result<String, Stopped> {
        let clock = self.observer.pacer.clock;
        let watch = async {
            loop {
                // A read that fails only leaves a gap. The sweep reports an outage itself.
                _ = self.note_what_is_seen(disk, seen).await;
                clock.sleep(POLL).await;
            }
        };
        let who = tokio::select! {
            biased;
            who = self.clear_by_leader_or_own_sweep(disk, seen) => who?,
            never = watch => never,
        };
        let is_gone = async || Ok(self.observer.look_up(&disk.volume.id).await?.is_none().then_some(()));
        self.wait_for(SWEEP_LIMIT, "EC2 did not finish deleting the volume", is_gone).await?;
        self.note_what_is_seen(disk, seen).await?;
        Ok(format!("{who} cleared {}", disk.volume.id))
    }

    async fn note_what_is_seen(&self, disk: &Stranded, seen: &RefCell<SeenInSweep>) -> Result<(), Stopped> {
        if !seen.borrow().was_taken_over {
            let pv = self.read_pv(disk.pv.meta.name()).await?;
            seen.borrow_mut().was_taken_over = pv.is_some_and(|pv| takeover::stops_provisioner(&pv));
        }
        let is_deleting_or_gone =
            self.observer.look_up(&disk.volume.id).await?.is_none_or(|it| it.state == VolumeState::Deleting);
        if is_deleting_or_gone && seen.borrow().was_saved_when_deleted.is_none() {
            let is_saved = self.read_backups(&disk.volume.id).await?.iter().any(expectations::is_last_snapshot);
            seen.borrow_mut().was_saved_when_deleted = Some(is_saved);
        }
        Ok(())
    }

    /// Gets the volume cleared: by the leader if there is one, and otherwise by the drill's own sweep, which also takes
    /// over if the leader stops halfway. Returns who cleared it, in words for the report.
    async fn clear_by_leader_or_own_sweep(
        &self,
        disk: &Stranded,
        seen: &RefCell<SeenInSweep>,
    ) -> Result<String, Stopped> {
        loop {
            let summary = self.run_own_sweep(&disk.volume.id).await?;
            let Some(leader) = &summary.leader else {
                let outcome = self.outcome_of(&summary, &disk.volume.id).await?;
                seen.borrow_mut().was_deleted_by_another = outcome == Outcome::DeletedByKubernetes;
                return Ok("the drill's own sweep".into());
            };
            self.expedite(&summary, &disk.volume.id).await?;
            if self.await_leader(disk).await? {
                return Ok(format!("the leader on {}", host_in(leader)));
            }
        }
    }

    /// Runs one sweep for the drill's volume. If another janitor leads, the sweep writes nothing, and its summary names
    /// that leader.
    async fn run_own_sweep(&self, volume: &VolumeId) -> Result<Summary, Stopped> {
        let (clock, stop) = (self.observer.pacer.clock, self.stop.child_token());
        let setup = Setup {
            stop: stop.clone(),
            predecessor: Some(Handover::of_pacer(self.observer.pacer.clone())),
            ..(self.setup_for_sweep)(policy_of_sweep(self.policy, volume))
        };
        let mut sweep = Box::pin(janitor::once(setup));
        if let Some(summary) = clock.before(clock.instant() + SWEEP_LIMIT, &mut sweep).await {
            return if summary.interrupted { Err(Stopped(INTERRUPTED.into())) } else { Ok(summary) };
        }
        // Cancel the sweep and wait for it to end. If it were only dropped, it would not give up the Lease.
        stop.cancel();
        sweep.await;
        Err(Stopped(format!("the sweep did not end within {}", roughly(SWEEP_LIMIT))))
    }

    async fn outcome_of(&self, summary: &Summary, volume: &VolumeId) -> Result<Outcome, Stopped> {
        let row = summary.rows.iter().find(|row| row.facts.id == volume.as_str());
        if let Some(outcome) = row.and_then(|row| row.outcome).filter(|outcome| outcome.is_success()) {
            return Ok(outcome);
        }
        self.check_may_go_on().await?;
        let failure = row.and_then(|row| row.error.clone()).or_else(|| summary.faults.first().map(ToString::to_string));
        Err(Stopped(match (failure, row) {
            (Some(why), _) => why,
            (None, Some(row)) => match row.facts.waiting_for {
                Some(wait) => format!("the sweep left {volume} waiting for its {wait}"),
                None => format!("the sweep left {volume}: {}", row.finding.message),
            },
            (None, None) => format!("the sweep did not find {volume}"),
        }))
    }

    /// Stores an order to expedite the volume, so that the leader does not wait for the grace period.
    async fn expedite(&self, summary: &Summary, volume: &VolumeId) -> Result<(), Stopped> {
        let judge = Judge::new(&summary.inventory, &summary.policy, self.observer.pacer.clock.now());
        let order =
            judge.case(volume).order_to_expedite().map_err(|why| format!("{volume} is not expedited: {why}"))?;
        let evidence = json!({"message": format!("a drill ordered by {}", self.person)});
        let writer =
            Writer::new(self.gate, Warrant::order("expedite", vec![volume.clone()], evidence), Default::default());
        let add = |state: &mut State| {
            state.expedited.insert(volume.clone(), order.clone());
            true
        };
        let update = async || Ok(writer.update_state(json!({"expedited": [volume]}), add).await?);
        self.observer.pacer.retry(update).await?;
        Ok(())
    }

    /// Waits for the leader to clear the volume. Returns true once the PV has gone, or waits only for finalizers that
    /// the janitor may not remove. Returns false if no janitor leads any more.
    async fn await_leader(&self, disk: &Stranded) -> Result<bool, Stopped> {
        let (cluster, pacer) = (self.observer.readers.cluster()?, &self.observer.pacer);
        let look = async || {
            if self.read_pv(disk.pv.meta.name()).await?.is_none_or(|pv| !pv.meta.is_clearable()) {
                return Ok(Some(true));
            }
            if let Some(why) = expectations::failure_of_leader(&self.read_events(&disk.pv.meta.uid).await?) {
                return Err(Stopped(format!("the leader failed: {why}")));
            }
            let lease = pacer.retry(async || cluster.lease().await).await?;
            let is_led = lease.is_some_and(|lease| lease.value.is_live(pacer.clock.now()));
            Ok(if is_led { None } else { Some(false) })
        };
        let timeout_message =
            "the leader, whose released.action, protect or budget may keep it from acting, did not clear the volume";
        self.wait_for(SWEEP_LIMIT, timeout_message, look).await
    }
}
