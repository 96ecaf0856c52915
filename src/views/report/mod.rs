//! What a run found and did, and the ways to show it.

pub mod advice;
pub mod columns;
pub mod csv;
pub mod groups;
pub mod html;
mod offline;
pub mod overdue;
pub mod snapshots;
pub mod table;
#[cfg(test)]
mod tests;
pub mod waste;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use offline::Offline;
use serde::Serialize;

use self::{
    columns::Context,
    groups::{GroupBy, Grouping},
    overdue::SnapshotSum,
    snapshots::Snapshots,
    waste::{Sum, Totals},
};
use crate::{
    domain::{
        advice::{Advice, Wording},
        cost::Prices,
        inventory::{Inventory, SnapshotUses},
        judge::{Judge, PodVerdict, Reason, RecordVerdict},
        judgement::{Judgement, WaitingFor},
        model::{Action, Class, Key, SnapshotId, Symbol, Timestamp, one_for_each_fix},
        plan::Planner,
        row::{Group, Row},
        stored::{
            plan::{ReviewedPlan, SCHEMA_VERSION},
            state::Pause,
            takeover,
        },
        summary::{Summary, Tally},
        text::count,
        work::Outcome,
    },
    views::{advice::Commands, diagnose::Leadership},
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    schema_version: u32,
    pub generated_at: Timestamp,
    pub cluster: Cluster,
    pub dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offline: Option<Offline>,
    pub interrupted: bool,
    /// The live janitor that leads: in a sweep's report, the janitor that kept this sweep from running.
    pub leader: Option<String>,
    pub pause: Option<Pause>,
    pub budget: Budget,
    pub prices: Prices,
    pub waste: Totals,
    #[serde(flatten)]
    pub grouping: Option<Grouping>,
    /// Any problem makes the run exit 1.
    pub problems: Vec<String>,
    /// Remarks for the reader. A note does not change the exit code.
    pub notes: Vec<String>,
    /// The volumes of a reviewed plan that no longer get its action.
    pub dropped_from_plan: Vec<Dropped>,
    /// The pods that `stuckPods.action: delete` would delete, and the pods that this run deleted.
    pub pods_to_delete: Vec<Key>,
    pub deleted_pods: Vec<Key>,
    /// The VolumeAttachments that `staleRecords.action: delete` would delete once they are due, and the ones that
    /// this run deleted.
    pub records_to_delete: Vec<Symbol>,
    pub deleted_records: Vec<Symbol>,
    /// The snapshots that a sweep with this configuration would expire now, and the ones that this run expired.
    pub snapshots_to_expire: Vec<SnapshotId>,
    pub expired_snapshots: Vec<SnapshotId>,
    /// The snapshots that this run could not expire yet, because they are locked.
    pub locked_snapshots: Vec<SnapshotId>,
    pub volumes: Vec<Row>,
    #[serde(flatten)]
    pub snapshots: Snapshots,

    /// Nothing was read, so there are only problems to show.
    #[serde(skip)]
    pub is_empty: bool,
    #[serde(skip)]
    pub takes_snapshots: bool,
    #[serde(skip)]
    pub snapshot_retention: Duration,
    /// The command that ends the pause. The pause may be in another cluster.
    #[serde(skip)]
    pub resume: Advice,
    /// The note to add if it turns out that no janitor leads.
    #[serde(skip)]
    without_leader: Option<String>,
    #[serde(skip)]
    pub commands: Commands,
}

#[derive(Debug, Serialize)]
pub struct Cluster {
    pub name: Option<String>,
    pub uid: Option<String>,
    pub region: String,
}

/// The hourly budget of deletions.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    pub per_hour: u32,
    pub spent: usize,
    pub left: usize,
}

/// A volume of a reviewed plan that no longer gets the planned action, and why.
#[derive(Debug, Serialize)]
pub struct Dropped {
    pub id: String,
    pub reason: Reason,
    pub message: String,
}

impl Cluster {
    pub fn of(judge: &Judge) -> Self {
        let name = judge.cluster_name.map(str::to_owned);
        let uid = judge.inventory.cluster_uid().map(str::to_owned);
        Self { name, uid, region: judge.inventory.account.region.clone() }
    }
}

impl Budget {
    pub fn of(judge: &Judge) -> Self {
        let per_hour = judge.policy.config.limits.deletes_per_hour;
        let state = &judge.inventory.cluster.state;
        Self { per_hour, spent: state.budget_spent(judge.now), left: state.budget_left(per_hour, judge.now) }
    }
}

impl Report {
    /// The verdict on every volume in scope, with no sweep.
    pub fn audit(judge: &Judge, commands: &Commands) -> Self {
        let rows = Planner::new(judge).judgements().map(|judgement| Row::new(judgement, commands));
        Self::new(judge, rows.collect(), true, commands)
    }

    /// The report of a sweep that has ended.
    pub fn of(summary: Summary, commands: &Commands) -> Self {
        let judge = Judge::indexed(&summary.inventory, &summary.index, &summary.policy, summary.at);
        let mut report = Self::new(&judge, summary.rows, summary.dry_run, commands);
        report.is_empty = !summary.has_listed;
        report.interrupted = summary.interrupted;
        report.add_problems(one_for_each_fix(&summary.faults));
        report.add_tally(&summary.tally);
        let stood_back = |leader| {
            // For a narrowed sweep the command must name the volumes, and the report's advice already does that.
            let expedite = if commands.scope.is_empty() {
                commands.command(&Advice::Expedite(Vec::new()))
            } else {
                "ebs-janitor expedite, as advised".into()
            };
            format!(
                "{leader} holds the Lease and is renewing it, so this sweep stood back; to make that janitor act now: {expedite}"
            )
        };
        report.add_problems(summary.leader.as_ref().map(stood_back));
        report.leader = summary.leader;
        // This sweep held the Lease and has ended, so no janitor leads now.
        if !report.dry_run && report.leader.is_none() && summary.policy.order.needs_lease() {
            report.note_leadership(&Leadership::Vacant);
        }
        if report.interrupted && report.is_empty {
            report.add_problems(["interrupted before the cluster was read".to_owned()]);
        }
        report
    }

    pub fn new(judge: &Judge, mut volumes: Vec<Row>, dry_run: bool, commands: &Commands) -> Self {
        let inventory = judge.inventory;
        let policy = judge.policy;
        let now = judge.now;
        let scope = policy.order.scope();
        let odd = judge.odd_pvs().filter_map(|pv| Judgement::of_odd_pv(pv, judge.prices()));
        volumes.extend(odd.map(|judgement| Row::new(judgement, commands)));
        let is_complete = inventory.is_complete() && (inventory.cluster_uid().is_some() || !inventory.has_cluster);

        let mut notes = Vec::new();
        if is_complete {
            let unknown = scope.volumes.iter().filter(|id| volumes.iter().all(|row| row.facts.id != id.as_str()));
            notes.extend(unknown.map(|id| format!("--volume {id} matches none of this cluster's volumes in scope")));
            let empty = scope.namespaces.iter().filter(|name| {
                volumes.iter().all(|row| row.facts.claim.as_ref().is_none_or(|claim| claim.namespace != **name))
            });
            notes.extend(
                empty.map(|name| format!("--namespace {name} matches none of this cluster's volumes in scope")),
            );
        }
        let unmatched = judge.unmatched_protection();
        if is_complete && !unmatched.is_empty() {
            notes.push(format!("protect names what nothing here has: {}", unmatched.join(", ")));
        }
        let others = judge.of_other_clusters().count();
        if is_complete && dry_run && scope.is_everything() && others > 0 {
            let volumes = count(others, "volume");
            let fleet = commands.command(&Advice::Fleet);
            notes.push(format!("the account also holds {volumes} of other or unknown clusters; see: {fleet}"));
        }
        notes.extend(notes_on_advisory_reads(inventory));
        let refusal = judge.failure_over_untracked().into_iter().map(|why| why.message.clone());
        let lookups = inventory
            .account
            .failed_lookups
            .iter()
            .filter(|(id, _)| policy.order.tends_cluster() || judge.case(id).is_in_scope());
        let lookups = lookups.map(|(id, why)| format!("{id}: {why}"));
        let lookups = lookups.chain(BTreeSet::from_iter(inventory.account.unread_instances.values().cloned()));
        let planner = Planner::new(judge);
        let overdue_snapshots = SnapshotSum::of(planner.overdue(), judge.prices());
        if overdue_snapshots.snapshots > 0 && inventory.pause_at(now).is_some() {
            notes.push(format!("the pause keeps snapshots that are past their retention: {overdue_snapshots}"));
        }
        let mut snapshots_to_expire = Vec::new();
        let mut dropped_from_plan = Vec::new();
        if is_complete {
            snapshots_to_expire.extend(planner.expiring().map(|snapshot| snapshot.id.clone()));
            if let Some(plan) = &scope.plan {
                dropped_from_plan = dropped(plan, &volumes);
            }
        }
        let only_takes_claims = policy.order.discard().is_some_and(|it| it.with_claim.len() == it.volumes.len());
        let of_claims = if only_takes_claims { policy.config.idle.retention.0 } else { Duration::ZERO };
        let snapshot_retention = judge.retention.span.max(of_claims);
        let records = inventory.cluster.attachments.values();
        let stale = records.filter(|record| matches!(judge.verdict_on_record(record), RecordVerdict::Delete { .. }));
        let is_due = |pod| matches!(judge.verdict_on_pod(pod), PodVerdict::Delete(deadline) if deadline <= now);
        Self {
            schema_version: SCHEMA_VERSION,
            generated_at: now,
            cluster: Cluster::of(judge),
            dry_run,
            offline: None,
            interrupted: false,
            leader: None,
            pause: inventory.pause_at(now).cloned(),
            budget: Budget::of(judge),
            prices: judge.prices().clone(),
            waste: Totals { overdue_snapshots, ..Totals::of(&volumes) },
            grouping: None,
            problems: refusal.chain(lookups).collect(),
            notes,
            dropped_from_plan,
            pods_to_delete: inventory
                .cluster
                .pods
                .values()
                .filter(|pod| is_due(pod))
                .map(|pod| pod.meta.key.clone())
                .collect(),
            deleted_pods: Vec::new(),
            records_to_delete: stale.map(|record| record.meta.key.name.clone()).collect(),
            deleted_records: Vec::new(),
            snapshots_to_expire,
            expired_snapshots: Vec::new(),
            locked_snapshots: Vec::new(),
            volumes,
            snapshots: Snapshots::of(judge.verdicts_on_snapshots(&planner.overdue_ids())),
            is_empty: false,
            takes_snapshots: policy.config.snapshot.enabled,
            snapshot_retention,
            resume: inventory.paused_context(now).map_or(Advice::Resume, |it| Advice::ResumeIn(it.name.clone())),
            without_leader: without_leader(judge, commands),
            commands: commands.clone(),
        }
    }

    fn context<'a>(&'a self, status: &'a dyn Fn(&Row) -> String) -> Context<'a> {
        Context { now: self.generated_at, status, group_by: self.grouping.as_ref().map(|it| &it.group_by) }
    }

    pub fn group_by(&mut self, key: &GroupBy) {
        let grouping = Grouping::of(&self.volumes, key);
        self.notes.extend(grouping.note());
        self.grouping = Some(grouping);
    }

    /// Records who leads, and adds the note that follows from it. An audit predicts what the leader does only if the
    /// two have the same configuration.
    pub fn note_leadership(&mut self, leadership: &Leadership) {
        self.leader = leadership.holder().cloned();
        if self.leader.is_some() {
            self.notes.extend(leadership.caveat());
        }
        if *leadership == Leadership::Vacant {
            self.notes.extend(self.without_leader.take());
        }
    }

    pub fn add_problems(&mut self, problems: impl IntoIterator<Item = String>) {
        for problem in problems {
            if !self.problems.contains(&problem) {
                self.problems.push(problem);
            }
        }
    }

    pub fn add_tally(&mut self, tally: &Tally) {
        self.deleted_pods.clone_from(&tally.deleted_pods);
        self.deleted_records.clone_from(&tally.deleted_records);
        self.expired_snapshots.clone_from(&tally.expired_snapshots);
        self.notes.extend(
            tally
                .unlisted_snapshots
                .iter()
                .map(|why| format!("the snapshots could not be listed, so none was expired: {why}")),
        );
        self.locked_snapshots = tally.locked_snapshots.iter().cloned().collect();
        self.notes.extend(self.locked_snapshots.iter().map(lock_note));
        self.add_problems(tally.failures.iter().map(|(why, subjects)| match subjects.as_slice() {
            [only] => format!("{only}: {why}"),
            [first, others @ ..] => format!("{first} and {} more: {why}", others.len()),
            [] => why.clone(),
        }));
    }

    pub fn would_act(&self) -> bool {
        self.volumes.iter().any(|row| row.action != Action::None)
            || !self.pods_to_delete.is_empty()
            || !self.records_to_delete.is_empty()
    }

    /// The rows that still have an action to come.
    fn remaining(&self) -> impl Iterator<Item = &Row> {
        self.volumes
            .iter()
            .filter(|row| row.action != Action::None && row.outcome.is_none_or(|outcome| !outcome.is_success()))
    }

    fn has(&self, class: Class) -> bool {
        self.remaining().any(|row| row.class == Some(class))
    }
}

/// Notes on what the report lacks because CloudWatch or the snapshots could not be read. These are not failures.
pub fn notes_on_advisory_reads(inventory: &Inventory) -> Vec<String> {
    let advisory = &inventory.advisory;
    let mut notes = Vec::new();
    if let Some(why) = &inventory.account.writes.fault {
        notes.push(format!("CloudWatch did not say whether anything still writes to the attached orphans: {why}"));
    }
    if let Some(why) = &advisory.cloudwatch_fault {
        notes.push(format!("CloudWatch did not say when the unused volumes were last attached: {why}"));
    }
    match (&advisory.snapshots, &advisory.snapshot_uses) {
        (Some(Err(why)), _) => notes.push(format!("only the janitor's own snapshots are shown: {why}")),
        (Some(Ok(_)), SnapshotUses::Unknown(why)) if inventory.has_cluster => {
            notes.push(format!("it is not known which snapshots Kubernetes still has a record of: {why}"));
        }
        _ => {}
    }
    notes
}

pub fn lock_note(id: &SnapshotId) -> String {
    format!("{id} is past its retention, and waits for its lock to end")
}

/// What to say of the PVs that are taken over, if there are any and no janitor leads.
pub fn without_leader(judge: &Judge, commands: &Commands) -> Option<String> {
    let taken_over = judge.inventory.cluster.pvs.values().filter(|pv| takeover::is_taken_over(pv)).count();
    (taken_over > 0).then(|| {
        format!(
            "the janitor has taken over {} and no janitor leads (none is running with dryRun off), so nothing deletes \
             them until a sweep runs; if no janitor will run again, run: {}",
            count(taken_over, "PV"),
            commands.command(&Advice::Uninstall)
        )
    })
}

/// The volumes of the plan that now get no action, or a weaker action than the plan has.
fn dropped(plan: &ReviewedPlan, volumes: &[Row]) -> Vec<Dropped> {
    let rows: BTreeMap<&str, &Row> = volumes.iter().map(|row| (row.facts.id.as_str(), row)).collect();
    let dropped = plan.rows.iter().filter_map(|(id, reviewed)| {
        let (reason, message) = match rows.get(id.as_str()) {
            None => (
                Reason::Cleared,
                "the volume is gone, or no longer belongs to this cluster, or is outside --volume and --namespace"
                    .into(),
            ),
            Some(row) if row.action == Action::None => (row.finding.reason, row.finding.message.clone()),
            Some(row) if row.action < reviewed.action => {
                (row.finding.reason, format!("the configuration allows only the action {}", row.action))
            }
            Some(_) => return None,
        };
        Some(Dropped { id: id.to_string(), reason, message })
    });
    dropped.collect()
}
