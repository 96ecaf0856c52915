//! Whether the configuration fits the cluster: its names, its tags, and the janitor that leads.

use std::collections::BTreeSet;

use super::{Check, Needs, Topic};
use crate::{
    domain::{
        advice::Wording,
        judge::Judge,
        model::{Action, Class, LEASE_NAME, LeaseRecord, Moment, Volume, roughly, tags, to_the_second},
        policy::{Policy, ReportOrDelete},
        stored::takeover,
        text::count,
    },
    views::{
        diagnose::Leadership,
        doctor::{Advice, Commands},
    },
};

/// Says what the configuration makes the janitor do. `source` says where the configuration came from.
pub fn configuration(source: &str, policy: &Policy, needs: Needs) -> Vec<Check> {
    let classes = [
        (Class::Released, "released volumes"),
        (Class::Untracked, "volumes that have no PV"),
        (Class::StaleAttachment, "stale attachments"),
        (Class::ExpiredClaim, "idle claims that have expired"),
    ];
    let acted_on = classes.into_iter().filter(|(class, _)| policy.action(*class) != Action::None);
    let mut actions: Vec<String> = acted_on.map(|(class, what)| format!("{} {what}", policy.action(class))).collect();
    if needs.deletes_pods {
        actions.push("delete stuck pods".into());
    }
    if policy.config.stale_records.action == ReportOrDelete::Delete {
        actions.push("delete stale VolumeAttachments".into());
    }
    let mode = if needs.discards {
        "for discard".into()
    } else if needs.drills {
        "for a drill".into()
    } else if !needs.writes {
        "a dry run".into()
    } else if actions.is_empty() {
        "live, and set only to report".into()
    } else {
        format!("live, and set to {}", actions.join(", "))
    };
    let mut checks = vec![Topic::Configuration.ok(format!("{source}: {mode}"))];
    let removes_volumes = needs.marks_volumes || policy.action(Class::Released) != Action::None;
    if needs.writes && !needs.drills && removes_volumes && !policy.config.snapshot.enabled {
        let message = "safety snapshots are off, so no deletion can be undone";
        checks.push(Topic::Configuration.warning(message, "set snapshot.enabled to true"));
    }
    checks
}

/// Warns of entries in `protect` that match nothing. A misspelt name protects nothing, and causes no error.
pub fn protected_names(judge: &Judge) -> Option<Check> {
    let unmatched = judge.unmatched_protection();
    if unmatched.is_empty() {
        return None;
    }
    let message = format!("protect names what nothing here has: {}", unmatched.join(", "));
    Some(Topic::Configuration.warning(message, "check the spelling of these entries in the protect settings"))
}

/// Reports why a sweep would refuse to delete the volumes that have no PV, if it would.
pub fn untracked(judge: &Judge) -> Option<Check> {
    let message = &judge.untracked_refusal()?.message;
    let fix = "list these volumes with ebs-janitor audit";
    Some(match judge.policy.action(Class::Untracked) {
        Action::None => Topic::ClusterTags.warning(message, fix),
        _ => Topic::ClusterTags.failed(message, fix),
    })
}

/// Warns of safety snapshots that have the cluster's tags, because a teardown deletes what has those tags. A person
/// must remove the tags: the janitor's IAM policies do not allow it to remove a tag from a snapshot.
pub fn snapshot_tags(judge: &Judge) -> Option<Check> {
    let all = judge.inventory.account.snapshots.values().flatten();
    let tied = all.filter(|s| s.is_tied_to_cluster && Some(s.cluster_uid.as_str()) == judge.inventory.cluster_uid());
    let tied = tied.count();
    if tied == 0 {
        return None;
    }
    let message = format!("a teardown of the cluster would delete {}", count(tied, "older safety snapshot"));
    let fix = "before a teardown, remove the cluster's tags from these snapshots (docs/recovery.md)";
    Some(Topic::ClusterTags.warning(message, fix))
}

/// Checks that the cluster has a name, and that the tags of its nodes and volumes agree with that name.
pub fn cluster_tags(judge: &Judge) -> Vec<Check> {
    let inventory = judge.inventory;
    let config = &judge.policy.config;
    let topic = Topic::ClusterTags;
    let volumes: Vec<&Volume> =
        inventory.account.current_volumes().filter(|volume| !judge.case(&volume.id).pvs.is_empty()).collect();
    let hosts =
        inventory.cluster.nodes.values().filter_map(|node| inventory.account.instances.get(node.instance.as_ref()?));
    let all_tags = hosts.map(|instance| &instance.tags).chain(volumes.iter().map(|volume| &volume.tags));
    let seen: BTreeSet<&str> = all_tags.flat_map(tags::clusters_named).collect();
    let names = Vec::from_iter(seen.iter().copied()).join(" or ");
    let is_foreign =
        |volume: &&&Volume| tags::clusters_named(&volume.tags).any(|name| Some(name) != judge.cluster_name);
    let foreign = volumes.iter().filter(is_foreign).count();
    let held = format!("{} with a PV here would be held as another cluster's", count(foreign, "volume"));
    let set_name = if seen.is_empty() { "set clusterName".into() } else { format!("set clusterName to {names}") };
    let deletes_untracked = judge.policy.action(Class::Untracked) != Action::None;

    let Some(name) = judge.cluster_name else {
        let unknown = "the nodes' tags do not give the cluster one name";
        return vec![match (foreign, deletes_untracked) {
            (0, false) => topic.warning(format!("{unknown}, so volumes that have no PV are not reported"), set_name),
            (0, true) => topic.failed(format!("{unknown}, so untracked.action can do nothing"), set_name),
            _ => topic.failed(format!("{unknown}, so {held}"), set_name),
        }];
    };
    if !seen.is_empty() && !seen.contains(name) {
        return vec![topic.failed(format!("no node or volume of this cluster is tagged for {name}"), set_name)];
    }
    let source = if config.cluster_name.is_some() { "clusterName" } else { "the nodes' tags" };
    let owned = volumes.iter().filter(|volume| judge.owns(volume)).count();
    let tally = format!("{owned} of its {} with a PV", count(volumes.len(), "volume"));
    let mut checks = vec![topic.ok(format!("the cluster is {name}, by {source}; the owned tag is on {tally}"))];
    if foreign > 0 {
        checks.push(
            topic.warning(held, "list these volumes with ebs-janitor audit, and correct the tags that are wrong"),
        );
    }
    if deletes_untracked && owned < volumes.len() {
        let message = format!(
            "if a volume lacks the tag {}{name}=owned and loses its PV, the janitor cannot find it",
            tags::CLUSTER_PREFIX
        );
        checks.push(topic.warning(message, "have the CSI driver tag new volumes, with controller.k8sTagClusterId"));
    }
    checks
}

pub fn lease(lease: Option<&LeaseRecord>, judge: &Judge) -> Check {
    let policy = judge.policy;
    let topic = Topic::Lease;
    let name = format!("{}/{LEASE_NAME}", policy.config.leader_election.namespace);
    let Some(lease) = lease else {
        let home = &policy.config.leader_election.namespace;
        let namespaces = &judge.inventory.cluster.namespaces;
        if namespaces.is_empty() || namespaces.contains_key(home.as_str()) {
            return topic.ok(format!("{name} does not exist yet; the first run that writes creates it"));
        }
        return topic.failed(
            format!("the namespace {home} does not exist"),
            "create the namespace, or change leaderElection.namespace",
        );
    };
    let silence = judge.now.after(lease.renewed);
    match &lease.holder {
        None => topic.ok(format!("{name} is free")),
        Some(holder) if !lease.is_live(judge.now) => topic.warning(
            format!("{holder} last renewed {name} {} ago", roughly(silence)),
            "if a service should be running, start it; the next janitor takes the Lease over by itself",
        ),
        Some(holder)
            if !policy.config.dry_run && lease.config_hash.as_ref().is_some_and(|hash| *hash != policy.hash()) =>
        {
            topic.warning(
                format!("{holder} holds {name}, with another configuration"),
                "give every janitor, and doctor, the same configuration",
            )
        }
        Some(holder) => topic.ok(format!("{holder} holds {name}")),
    }
}

/// Warns of PVs that are taken over while no janitor deletes them. Kubernetes does not delete such PVs.
pub fn taken_over(lease: Option<&LeaseRecord>, judge: &Judge, commands: &Commands) -> Option<Check> {
    let taken = judge
        .inventory
        .cluster
        .pvs
        .values()
        .filter(|pv| takeover::is_taken_over(pv) && pv.meta.deleted.is_none())
        .count();
    let why = match Leadership::of(lease.cloned(), judge.policy, judge.now) {
        Leadership::Vacant => "no janitor leads",
        _ if judge.policy.action(Class::Released) == Action::None => "released.action is report",
        _ => return None,
    };
    let advice = if judge.would_accept_hand_back() { Advice::HandBack } else { Advice::PreviewHandBack };
    let fix = format!("run a janitor that deletes these PVs, or hand them back: {}", commands.command(&advice));
    (taken > 0)
        .then(|| Topic::Lease.warning(format!("the janitor has taken over {}, and {why}", count(taken, "PV")), fix))
}

pub fn shared_state(judge: &Judge) -> Check {
    let state = &judge.inventory.cluster.state;
    let per_hour = judge.policy.config.limits.deletes_per_hour;
    match state.pause_at(judge.now) {
        Some(pause) => {
            let reason = pause.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            let message = format!("{} paused the janitor at {}{reason}", pause.by, to_the_second(pause.since));
            Topic::SharedState.warning(message, "when the pause is no longer needed, run ebs-janitor resume")
        }
        None => {
            let left = state.budget_left(per_hour, judge.now);
            Topic::SharedState.ok(format!("not paused; {left} of {per_hour} deletions are left this hour"))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        domain::{
            fixture::empty_inventory,
            model::{HOUR, Object, Pv, Shape, Timestamp, VolumeState},
            policy::Config,
        },
        views::doctor::Status,
    };

    const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

    /// Runs the check on a cluster with one PV, whose volume has this tag.
    fn judged<T>(yaml: &str, tag: &str, check: impl Fn(&Judge) -> T) -> T {
        let volume = Volume {
            id: "vol-00000001".parse().unwrap(),
            state: VolumeState::Available,
            shape: Shape::default(),
            created: NOW,
            managed: false,
            owner: None,
            attachments: Vec::new(),
            tags: [(tag.into(), "owned".into())].into(),
        };
        let mut inventory = empty_inventory();
        inventory.cluster.put(Object::Pv(Box::new(Pv { volume: Some(volume.id.clone()), ..Pv::default() })));
        inventory.account.replace_volumes([], vec![volume]);
        check(&Judge::new(&inventory, &Config::parse(yaml).unwrap().into(), NOW))
    }

    #[test]
    fn a_name_that_leaves_the_janitor_unable_to_act_is_a_failure() {
        let (prod, untagged) = ("kubernetes.io/cluster/prod", "team");
        for (yaml, tag, status, fix) in [
            ("clusterName: prod", prod, Status::Ok, ""),
            ("clusterName: prd", prod, Status::Failed, "set clusterName to prod"),
            ("{}", prod, Status::Failed, "set clusterName to prod"),
            ("{}", untagged, Status::Warning, "set clusterName"),
            ("untracked: {action: delete}", untagged, Status::Failed, "set clusterName"),
            ("clusterName: prod", untagged, Status::Ok, ""),
            ("{clusterName: prod, untracked: {action: delete}}", untagged, Status::Warning, "k8sTagClusterId"),
        ] {
            let check = judged(yaml, tag, cluster_tags).pop().unwrap();
            assert_eq!(check.status, status, "{yaml} with {tag}");
            assert!(check.fix.unwrap_or_default().ends_with(fix), "{yaml} with {tag}");
        }
    }

    #[test]
    fn a_protected_name_that_matches_nothing_is_pointed_out() {
        let check = judged("protect: {namespaces: [prdo], tags: {team: '*', taem: '*'}}", "team", protected_names);
        assert!(check.unwrap().message.ends_with("has: namespace prdo, tag taem"));
        assert_eq!(judged("protect: {tags: {team: '*'}}", "team", protected_names), None);
    }

    #[test]
    fn a_silent_leader_or_one_with_another_configuration_is_a_warning() {
        let status = |silence: Duration, hash: Option<&str>| {
            judged("dryRun: false", "", |judge| {
                let config_hash = Some(hash.map_or(judge.policy.hash(), str::to_owned));
                let record =
                    LeaseRecord { holder: Some("a".into()), renewed: NOW - silence, config_hash, ..Default::default() };
                lease(Some(&record), judge).status
            })
        };
        assert_eq!(status(Duration::ZERO, None), Status::Ok);
        assert_eq!(status(HOUR, None), Status::Warning);
        assert_eq!(status(Duration::ZERO, Some("other")), Status::Warning);
    }

    #[test]
    fn deleting_without_snapshots_is_a_warning() {
        let worst = |yaml| {
            let policy = Config::parse(yaml).unwrap().into();
            configuration("", &policy, Needs::of(&policy, false)).iter().map(|check| check.status).max()
        };
        assert_eq!(worst("{dryRun: false, snapshot: {enabled: false}}"), Some(Status::Warning));
        assert_eq!(worst("dryRun: false"), Some(Status::Ok));
    }
}
