//! Joins the audits of the clusters, and the other volumes of their accounts, into one list. The judge decides which
//! cluster each volume belongs to.

use std::collections::{BTreeMap, BTreeSet};

use super::{Fleet, Member, Status};
use crate::{
    domain::{
        advice::{Advice, Wording},
        inventory::Inventory,
        judge::{Case, ClusterStatus, FleetVerdict, Judge, PodVerdict, RecordVerdict},
        judgement::Judgement,
        model::{Fault, SnapshotId, Symbol, Timestamp, VolumeId, one_for_each_fix},
        plan::Planner,
        policy::{Discard, DiscardOptions, Order, Policy},
        row::{FleetLocation, Row},
    },
    views::{
        advice::Commands,
        report::{
            advice::Suggestion,
            notes_on_advisory_reads,
            overdue::SnapshotSum,
            snapshots::Snapshots,
            waste::{Sum, Totals},
            without_leader,
        },
    },
};

/// One account in one region.
pub struct AccountRegion {
    pub account: Symbol,
    /// The account's inventory. It has no cluster of its own: every cluster that was read is in it as a neighbour.
    pub inventory: Inventory,
    /// The errors in finding out which clusters exist. If there is any, no cluster here counts as gone.
    pub census_faults: Vec<Fault>,
    pub commands: Commands,
}

/// All that is kept of a cluster that was read, so that its inventory can be dropped.
pub struct Audited {
    pub context: String,
    /// The cluster's index in the list of neighbours.
    neighbour: usize,
    name: Option<Symbol>,
    /// The cluster's account and region. `None` if it has neither an EC2 node nor a volume in any account that was
    /// listed.
    home: Option<(Symbol, Symbol)>,
    judgements: Vec<Judgement>,
    commands: Commands,
    problems: Vec<String>,
    /// A sweep would delete a pod or a VolumeAttachment in this cluster.
    has_other_work: bool,
    overdue: SnapshotSum,
    overdue_ids: BTreeSet<SnapshotId>,
    /// Notes on the advisory reads that failed, such as CloudWatch.
    notes: Vec<String>,
    /// The note to show if no janitor leads in this cluster.
    pub without_leader: Option<String>,
}

/// A context whose cluster could not be read.
pub struct Unreadable {
    pub context: String,
    pub why: Fault,
}

impl Audited {
    pub fn new(context: String, neighbour: usize, account: Symbol, judge: &Judge, commands: Commands) -> Self {
        let inventory = judge.inventory;
        let cluster = &inventory.cluster;
        let odd = judge.odd_pvs().filter_map(|pv| Judgement::of_odd_pv(pv, judge.prices()));
        let refusal = judge.failure_over_untracked().map(|why| why.message.clone());
        let lookups = inventory.account.failed_lookups.iter().map(|(id, why)| format!("{id}: {why}"));
        let problems = refusal.into_iter().chain(lookups).chain(one_for_each_fix(inventory.faults().values()));
        let is_due = |pod| matches!(judge.verdict_on_pod(pod), PodVerdict::Delete(deadline) if deadline <= judge.now);
        let is_stale = |record| matches!(judge.verdict_on_record(record), RecordVerdict::Delete { .. });
        Self {
            neighbour,
            // A virtual cluster has the name of its host on its Nodes.
            name: if cluster.is_virtual() { None } else { judge.cluster_name.map(Into::into) },
            home: Some((account, inventory.account.region.as_str().into())),
            judgements: Planner::new(judge).judgements().chain(odd).collect(),
            // Snapshots that belong to no cluster are counted once, in `AccountRegion::overdue`.
            overdue: SnapshotSum::of(Planner::new(judge).overdue().filter(|it| !it.is_ownerless()), judge.prices()),
            overdue_ids: Planner::new(judge).overdue_ids(),
            notes: notes_on_advisory_reads(inventory),
            without_leader: without_leader(judge, &commands).map(|note| format!("{context}: {note}")),
            commands,
            problems: problems.map(|problem| format!("{context}: {problem}")).collect(),
            has_other_work: cluster.pods.values().any(|pod| is_due(pod))
                || cluster.attachments.values().any(|record| is_stale(record)),
            context,
        }
    }

    pub fn in_no_account(context: String, neighbour: usize) -> Self {
        Self {
            context,
            neighbour,
            name: None,
            home: None,
            judgements: Vec::new(),
            commands: Commands::default(),
            problems: Vec::new(),
            has_other_work: false,
            overdue: SnapshotSum::default(),
            overdue_ids: BTreeSet::new(),
            notes: Vec::new(),
            without_leader: None,
        }
    }

    fn member(&self) -> Member {
        let (account, region) = self.home.clone().unzip();
        Member::new(self.name.clone(), Some(self.context.clone()), account, region, Status::Read)
    }

    /// The cluster's name, or its context if it has no name.
    fn title(&self) -> Symbol {
        self.name.clone().unwrap_or_else(|| self.context.as_str().into())
    }
}

impl Member {
    fn new(
        name: Option<Symbol>,
        context: Option<String>,
        account: Option<Symbol>,
        region: Option<Symbol>,
        status: Status,
    ) -> Self {
        Self { name, context, account, region, status, volumes: 0, waste: Sum::default() }
    }
}

impl AccountRegion {
    fn region(&self) -> Symbol {
        self.inventory.account.region.as_str().into()
    }

    /// The snapshots past their retention that belong to no cluster, or to a cluster that is gone.
    fn overdue(&self, policy: &Policy, now: Timestamp) -> (SnapshotSum, BTreeSet<SnapshotId>) {
        let options = DiscardOptions { is_expiry: true, ..DiscardOptions::default() };
        let policy = Policy { order: Order::Discard(Discard { options, ..Discard::default() }), ..policy.clone() };
        let judge = Judge::new(&self.inventory, &policy, now);
        let planner = Planner::new(&judge);
        (SnapshotSum::of(planner.overdue(), judge.prices()), planner.overdue_ids())
    }

    fn row(&self, judgement: Judgement, cluster: Option<Symbol>, commands: &Commands) -> Row {
        let whereabouts = FleetLocation { account: self.account.clone(), region: self.region(), cluster };
        Row { whereabouts: Some(whereabouts), ..Row::new(judgement, commands) }
    }
}

/// The rows that have been collected so far, and the cluster that each row belongs to.
#[derive(Default)]
struct FleetRows {
    members: Vec<Member>,
    rows: Vec<Row>,
    /// For each row, the index of its cluster in `members`.
    owners: Vec<Option<usize>>,
    listed: BTreeSet<VolumeId>,
}

impl FleetRows {
    fn add(&mut self, row: Row, owner: Option<usize>) {
        self.listed.extend(row.facts.id.parse());
        self.rows.push(row);
        self.owners.push(owner);
    }

    /// Adds the audit's cluster, and a row for each volume that the judge assigns to that cluster.
    fn add_audit(&mut self, audit: &mut Audited, account_regions: &[(&AccountRegion, Judge)]) {
        let member = Some(self.members.len());
        self.members.push(audit.member());
        let is_home = |(account_region, _): &&(&AccountRegion, Judge)| {
            audit.home == Some((account_region.account.clone(), account_region.region()))
        };
        let Some(home) = account_regions.iter().find(is_home) else { return };
        for judgement in std::mem::take(&mut audit.judgements) {
            let Ok(id) = judgement.facts.id.parse::<VolumeId>() else {
                self.add(home.0.row(judgement, Some(audit.title()), &audit.commands), member);
                continue;
            };
            // A PV can name a volume of another account or region.
            let has_it = |(account_region, _): &&(&AccountRegion, Judge)| {
                account_region.inventory.account.volumes.contains_key(&id)
            };
            let (account_region, judge) = [home].into_iter().chain(account_regions).find(has_it).unwrap_or(home);
            let case = judge.case(&id);
            let judgement = match case.fleet_verdict() {
                FleetVerdict::Audited(neighbour, _) if neighbour == audit.neighbour => match judgement.facts.state {
                    Some(_) => judgement,
                    None => judgement.with_volume_of(&case),
                },
                FleetVerdict::Contested(neighbour, finding) if neighbour == audit.neighbour => {
                    Judgement::in_account(&case, finding, false, Some(judgement.facts.only_of_pv()))
                }
                _ => continue,
            };
            self.add(account_region.row(judgement, Some(audit.title()), &audit.commands), member);
        }
    }

    /// Adds the clusters that were not read, and the volumes that no audit has given a row.
    fn add_rest_of(&mut self, account_region: &AccountRegion, judge: &Judge, audits: &[Audited]) {
        let mut members = BTreeMap::new();
        for (name, cluster_status) in judge.cluster_statuses() {
            let status = match cluster_status {
                ClusterStatus::Read(_) => continue,
                ClusterStatus::Unread(_) => Status::Unread,
                ClusterStatus::Dormant(_) => Status::Dormant,
                ClusterStatus::Gone => Status::Gone,
            };
            members.insert(name.as_str(), self.members.len());
            let account = Some(account_region.account.clone());
            let region = Some(account_region.region());
            self.members.push(Member::new(Some(name.into()), None, account, region, status));
        }
        for id in account_region.inventory.account.volumes.keys() {
            if !self.listed.contains(id) {
                self.add_unlisted(account_region, &judge.case(id), &members, audits);
            }
        }
    }

    fn add_unlisted(
        &mut self,
        account_region: &AccountRegion,
        case: &Case,
        members: &BTreeMap<&str, usize>,
        audits: &[Audited],
    ) {
        match case.fleet_verdict() {
            FleetVerdict::Audited(neighbour, finding) | FleetVerdict::Contested(neighbour, finding) => {
                let member = audits.iter().position(|audit| audit.neighbour == neighbour);
                let audit = &audits[member.expect("every neighbour has an audit")];
                let judgement = Judgement::in_account(case, finding, false, None);
                self.add(account_region.row(judgement, Some(audit.title()), &audit.commands), member);
            }
            FleetVerdict::Stray { cluster, finding, is_waste } => {
                let judgement = Judgement::in_account(case, finding, is_waste, None);
                self.add(
                    account_region.row(judgement, cluster.map(Into::into), &account_region.commands),
                    cluster.map(|name| members[name]),
                );
            }
            FleetVerdict::Unrelated => {}
        }
    }

    fn total_by_member(&mut self) {
        let mut rows_of = vec![Vec::new(); self.members.len()];
        for (row, owner) in self.rows.iter().zip(&self.owners) {
            if let Some(owner) = owner {
                rows_of[*owner].push(row);
            }
        }
        for (member, rows) in self.members.iter_mut().zip(rows_of) {
            member.volumes = rows.len();
            member.waste = Totals::of(rows).total;
        }
    }
}

impl Fleet {
    /// `problems` are the errors of the accounts and regions that could not be listed.
    pub fn join(
        account_regions: &[AccountRegion],
        mut audits: Vec<Audited>,
        unreadable: Vec<Unreadable>,
        mut problems: Vec<String>,
        policy: &Policy,
        now: Timestamp,
    ) -> Self {
        let judged = Vec::from_iter(
            account_regions
                .iter()
                .map(|account_region| (account_region, Judge::new(&account_region.inventory, policy, now))),
        );
        let mut collected = FleetRows::default();
        collected.rows.reserve(audits.iter().map(|audit| audit.judgements.len()).sum());
        for audit in &mut audits {
            collected.add_audit(audit, &judged);
            problems.append(&mut audit.problems);
        }
        for (account_region, judge) in &judged {
            collected.add_rest_of(account_region, judge, &audits);
            let account = &account_region.account;
            let region = account_region.region();
            let doubt = |why| format!("no cluster of {account} in {region} counts as gone: {why}");
            problems.extend(account_region.census_faults.iter().map(doubt));
        }
        collected.total_by_member();
        let FleetRows { mut members, rows, .. } = collected;
        for Unreadable { context, why } in unreadable {
            problems.push(format!("{context} is unreadable: {why}"));
            members.push(Member::new(None, Some(context), None, None, Status::Unreadable));
        }
        members.sort_by(|a, b| b.waste.monthly_cost.total_cmp(&a.waste.monthly_cost).then(a.status.cmp(&b.status)));

        let notes = [
            (
                Status::Unread,
                "the volumes of a cluster with no context in the kubeconfig are not checked; add a context for that cluster",
            ),
            (
                Status::Dormant,
                "a dormant cluster has no instance, but still seems to exist, so its volumes are not counted as waste",
            ),
        ];
        let applies = |(status, _): &(Status, &str)| members.iter().any(|member| member.status == *status);
        let mut notes = Vec::from_iter(notes.into_iter().filter(applies).map(|(_, note)| note.to_owned()));
        notes.extend(audits.iter().filter_map(|audit| audit.without_leader.clone()));

        let mut waste = Totals::of(&rows);
        let mut advice = Vec::from_iter(members.iter().find_map(|member| teardown(member, &judged)));
        let mut overdue_ids = BTreeSet::new();
        let of_clusters = audits.iter().map(|audit| ((audit.overdue, audit.overdue_ids.clone()), &audit.commands));
        let of_account_regions = account_regions
            .iter()
            .map(|account_region| (account_region.overdue(policy, now), &account_region.commands));
        for ((overdue, ids), commands) in of_clusters.chain(of_account_regions) {
            waste.overdue_snapshots += overdue;
            overdue_ids.extend(ids);
            advice.extend(overdue.advice_to_expire(commands));
        }
        let snapshots = judged.iter().flat_map(|(_, judge)| judge.verdicts_on_snapshots(&overdue_ids));
        let snapshots = Snapshots::of(snapshots.collect());
        let of_accounts =
            account_regions.iter().flat_map(|account_region| notes_on_advisory_reads(&account_region.inventory));
        notes.extend(BTreeSet::from_iter(of_accounts.chain(audits.iter().flat_map(|audit| audit.notes.clone()))));
        Self {
            schema_version: 1,
            generated_at: now,
            prices: judged
                .iter()
                .map(|(account_region, judge)| (account_region.region(), judge.prices().clone()))
                .collect(),
            waste,
            grouping: None,
            problems,
            notes,
            advice,
            has_other_work: audits.iter().any(|audit| audit.has_other_work),
            clusters: members,
            volumes: rows,
            snapshots,
        }
    }
}

/// Suggests `discard --cluster` for a cluster that is gone and has left volumes, if that command would accept it.
fn teardown(member: &Member, account_regions: &[(&AccountRegion, Judge)]) -> Option<Suggestion> {
    if member.status != Status::Gone || member.waste.volumes == 0 {
        return None;
    }
    let is_home_of_member = |(account_region, _): &&(&AccountRegion, Judge)| {
        member.account.as_ref() == Some(&account_region.account) && member.region == Some(account_region.region())
    };
    let name = member.name.as_ref()?;
    let (account_region, judge) = account_regions.iter().find(is_home_of_member)?;
    judge.would_accept_teardown_of(name).then(|| Suggestion {
        text: "To delete the volumes that a deleted cluster left, with a snapshot of each:".into(),
        command: account_region.commands.command(&Advice::DiscardCluster(name.to_string())),
    })
}
