//! Joins the clusters' audits to each other and to what their accounts hold. Only this can tell an
//! abandoned disk from one that another cluster took over.

use std::collections::{BTreeMap, BTreeSet};

use super::{Fleet, Member, Status};
use crate::{
    domain::{
        advice::{Advice, Wording},
        cost::Prices,
        judge::{Finding, Judge, Reason},
        model::{Action, Fault, Symbol, Timestamp, Volume, VolumeId, one_for_each_fix, tags},
        row::{Row, Waste, Whereabouts},
    },
    views::{
        advice::Commands,
        report::{
            Report,
            advice::Suggestion,
            waste::{Sum, Totals},
        },
    },
};

/// One account in one region.
pub struct Place {
    pub account: Symbol,
    pub region: Symbol,
    pub volumes: BTreeMap<VolumeId, Volume>,
    /// The clusters that are known to be alive. Unless EKS answered, there may be more.
    pub live: BTreeSet<String>,
    pub eks_fault: Option<Fault>,
    pub prices: Prices,
    pub commands: Commands,
}

/// All that is kept of a cluster that was read, so that its inventory can be dropped.
pub struct Audited {
    pub context: String,
    whereabouts: Whereabouts,
    rows: Vec<Row>,
    /// The volumes that its pods and templates name with no PV.
    inline: BTreeSet<VolumeId>,
    problems: Vec<String>,
    has_other_work: bool,
}

pub struct Unreadable {
    pub context: String,
    pub why: Fault,
}

impl Audited {
    pub fn new(context: String, account: Symbol, judge: &Judge, commands: &Commands) -> Self {
        let (mut report, cluster) = (Report::audit(judge, commands), &judge.inventory.cluster);
        report.add_problems(one_for_each_fix(judge.inventory.faults().values()));
        let inline =
            cluster.pods.values().map(|pod| &pod.inline).chain(cluster.workloads.values().map(|it| &it.inline));
        Self {
            whereabouts: Whereabouts {
                account,
                region: report.cluster.region.into(),
                cluster: judge.cluster_name.map(Into::into),
            },
            inline: inline.flatten().cloned().collect(),
            problems: report.problems.iter().map(|problem| format!("{context}: {problem}")).collect(),
            has_other_work: !(report.pods_to_delete.is_empty() && report.records_to_delete.is_empty()),
            rows: report.volumes,
            context,
        }
    }

    fn is_in(&self, place: &Place) -> bool {
        (&self.whereabouts.account, &self.whereabouts.region) == (&place.account, &place.region)
    }

    /// By its context, where it has no name.
    fn whereabouts(&self) -> Whereabouts {
        let cluster = self.whereabouts.cluster.clone().or_else(|| Some(self.context.as_str().into()));
        Whereabouts { cluster, ..self.whereabouts.clone() }
    }
}

/// Which member each row counts towards, by its place in the list.
#[derive(Default)]
struct Ledger {
    members: Vec<Member>,
    rows: Vec<Row>,
    owners: Vec<Option<usize>>,
    by_id: BTreeMap<VolumeId, usize>,
}

impl Ledger {
    /// A PV outweighs a tag, and two PVs leave the volume to neither cluster.
    fn add(&mut self, row: Row, owner: Option<usize>) {
        let id = row.id.parse::<VolumeId>().ok();
        let Some(at) = id.as_ref().and_then(|id| self.by_id.get(id)).copied() else {
            self.by_id.extend(id.map(|id| (id, self.rows.len())));
            self.owners.push(owner);
            return self.rows.push(row);
        };
        let first = &mut self.rows[at];
        if row.pv.is_some() && first.pv.is_some() {
            contest(first, row);
        } else if row.pv.is_some() {
            (*first, self.owners[at]) = (row, owner);
        }
    }

    fn member(&mut self, place: &Place, name: &str, status: Status) -> usize {
        let [name, account, region] = [name.into(), place.account.clone(), place.region.clone()].map(Some);
        let found =
            self.members.iter().position(|it| (&it.name, &it.account, &it.region) == (&name, &account, &region));
        found.unwrap_or_else(|| {
            self.members.push(Member {
                name,
                context: None,
                account,
                region,
                status,
                volumes: 0,
                waste: Sum::default(),
            });
            self.members.len() - 1
        })
    }

    /// Adds the clusters that were not read, and the volumes that no cluster which was read has a row for.
    fn add_rest_of(&mut self, place: &Place, audits: &[Audited]) {
        let here = Vec::from_iter(audits.iter().filter(|audit| audit.is_in(place)));
        let is_read = |name: &str| here.iter().any(|audit| audit.whereabouts.cluster.as_deref() == Some(name));
        let is_gone = |name: &str| place.eks_fault.is_none() && !place.live.contains(name);
        let tagged = place.volumes.values().flat_map(|volume| tags::clusters_named(&volume.tags));
        let names = BTreeSet::from_iter(tagged.chain(place.live.iter().map(String::as_str)));
        let status = |name| if is_gone(name) { Status::Gone } else { Status::Unread };
        let members = BTreeMap::from_iter(names.into_iter().map(|name| (name, self.member(place, name, status(name)))));
        let all_are_read = place.eks_fault.is_none() && place.live.iter().all(|name| is_read(name));

        for volume in place.volumes.values() {
            let mut users = here.iter().filter(|audit| audit.inline.contains(&volume.id));
            if let Some(&at) = self.by_id.get(&volume.id) {
                // A PV elsewhere names it, whose cluster's audit could not find it.
                if self.rows[at].state.is_none() {
                    let cluster = self.rows[at].whereabouts.take().and_then(|it| it.cluster);
                    let row =
                        Row { prices: place.prices, whereabouts: Some(place.of(cluster)), ..self.rows[at].clone() };
                    self.rows[at] = row.showing(Some(volume));
                }
                let (row, owner) = (&mut self.rows[at], self.owners[at].and_then(|owner| audits.get(owner)));
                let is_other = |user: &&&Audited| owner.is_none_or(|owner| owner.context != user.context);
                if let Some(user) = users.find(is_other).filter(|_| row.waste.is_some() || row.action != Action::None) {
                    set_aside(row, named_inline(user), None);
                }
                continue;
            }
            let name = tags::clusters_named(&volume.tags).min_by_key(|name| is_gone(name));
            let discard = |finding: Finding| (finding.then(Advice::Discard(volume.id.clone())), Some(Waste::Ownerless));
            let (finding, waste) = match (name, users.next()) {
                (None, _) if !tags::is_unattributed(&volume.tags) => continue,
                (_, Some(user)) => (Reason::NamedByWorkload.because(named_inline(user)), None),
                (Some(name), _) if is_gone(name) => {
                    let caveat =
                        if all_are_read { "" } else { ", though a cluster that was not read may have a PV for it" };
                    discard(Reason::Abandoned.because(format!("cluster {name} is gone, and left it{caveat}")))
                }
                (Some(name), _) => (
                    Reason::ClusterUnread.because(format!("it is tagged for cluster {name}, which was not read")),
                    None,
                ),
                (None, _) if all_are_read && volume.attachments.is_empty() => discard(
                    Reason::Unattributed
                        .because("a provisioner made it, it names no cluster, and none that was read has a PV for it"),
                ),
                (None, _) => (Reason::Unattributed.because("a provisioner made it, and it names no cluster"), None),
            };
            let row = Row::stray(volume, finding.worded(&place.commands), place.prices);
            self.add(
                Row { waste, whereabouts: Some(place.of(name.map(Into::into))), ..row },
                name.map(|name| members[name]),
            );
        }
    }
}

impl Place {
    fn of(&self, cluster: Option<Symbol>) -> Whereabouts {
        Whereabouts { account: self.account.clone(), region: self.region.clone(), cluster }
    }
}

fn named_inline(user: &Audited) -> String {
    format!("a pod or a template in {} names it inline", user.context)
}

fn contest(first: &mut Row, other: Row) {
    let party = |row: &Row| {
        let cluster = row.whereabouts.as_ref().and_then(|it| it.cluster.as_deref()).unwrap_or_default();
        format!("PV {} of {cluster}", row.pv.as_deref().unwrap_or_default())
    };
    let message = match first.finding.reason {
        Reason::Contested => format!("{}, and so does {}", first.finding.message, party(&other)),
        _ => format!("{} names it, and so does {}", party(first), party(&other)),
    };
    set_aside(first, message, other.keep_command);
}

fn set_aside(row: &mut Row, message: String, other_keep_command: Option<String>) {
    // A cluster that is about to delete it must be stopped.
    let next = row.keep_command.take().or(other_keep_command).or(row
        .finding
        .next
        .take()
        .filter(|_| row.finding.reason == Reason::Contested));
    (row.finding.reason, row.finding.message, row.finding.next) = (Reason::Contested, message, next);
    (row.action, row.class, row.holds, row.finding.way_out) = (Action::None, None, Vec::new(), None);
    (row.due, row.waiting_for, row.waiting_until, row.binding) = (None, None, None, None);
    (row.idle, row.idle_since, row.waste) = (None, None, None);
}

impl Fleet {
    /// `problems` are those of the accounts and regions that could not be listed.
    pub fn join(
        places: &[Place],
        mut audits: Vec<Audited>,
        unreadable: Vec<Unreadable>,
        mut problems: Vec<String>,
        now: Timestamp,
    ) -> Self {
        let mut ledger = Ledger::default();
        ledger.rows.reserve(audits.iter().map(|audit| audit.rows.len()).sum());
        for (number, audit) in audits.iter_mut().enumerate() {
            let (Whereabouts { account, region, cluster: name }, context) =
                (audit.whereabouts.clone(), Some(audit.context.clone()));
            let (account, region, waste) = (Some(account), Some(region), Sum::default());
            ledger.members.push(Member { name, context, account, region, status: Status::Read, volumes: 0, waste });
            let whereabouts = Some(audit.whereabouts());
            for row in std::mem::take(&mut audit.rows) {
                ledger.add(Row { whereabouts: whereabouts.clone(), ..row }, Some(number));
            }
            problems.append(&mut audit.problems);
        }
        for place in places {
            ledger.add_rest_of(place, &audits);
            let Place { account, region, eks_fault, .. } = place;
            problems.extend(
                eks_fault.iter().map(|why| format!("no cluster of {account} in {region} counts as gone: {why}")),
            );
        }
        let Ledger { mut members, rows, owners, .. } = ledger;
        let mut rows_of = vec![Vec::new(); members.len()];
        rows.iter().zip(owners).for_each(|(row, owner)| owner.into_iter().for_each(|owner| rows_of[owner].push(row)));
        for (member, rows) in members.iter_mut().zip(rows_of) {
            (member.volumes, member.waste) = (rows.len(), Totals::of(rows).total);
        }
        for Unreadable { context, why } in unreadable {
            problems.push(format!("{context} is unreadable: {why}"));
            let (context, status, waste) = (Some(context), Status::Unreadable, Sum::default());
            members.push(Member { name: None, context, account: None, region: None, status, volumes: 0, waste });
        }
        members.sort_by(|a, b| b.waste.monthly_cost.total_cmp(&a.waste.monthly_cost).then(a.status.cmp(&b.status)));

        let is_unread = |member: &Member| member.status == Status::Unread;
        let unread = "the volumes of an unread cluster are not judged; give it a context in the kubeconfig";
        Self {
            schema_version: 1,
            generated_at: now,
            prices: places.iter().map(|place| (place.region.clone(), place.prices)).collect(),
            waste: Totals::of(&rows),
            grouping: None,
            problems,
            notes: Vec::from_iter(members.iter().any(is_unread).then(|| unread.to_owned())),
            advice: Vec::from_iter(members.iter().find_map(|member| teardown(member, places))),
            has_other_work: audits.iter().any(|audit| audit.has_other_work),
            clusters: members,
            volumes: rows,
        }
    }
}

fn teardown(member: &Member, places: &[Place]) -> Option<Suggestion> {
    let name = member.name.as_ref().filter(|_| member.status == Status::Gone && member.waste.volumes > 0)?;
    let is_its = |place: &&Place| {
        (Some(&place.account), Some(&place.region)) == (member.account.as_ref(), member.region.as_ref())
    };
    let command = places.iter().find(is_its)?.commands.command(&Advice::DiscardCluster(name.to_string()));
    Some(Suggestion { text: "To let go of all that a gone cluster left, with a snapshot of each:".into(), command })
}
