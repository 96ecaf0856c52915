//! What `/metrics` serves, and that the dashboard and the alerts ask for nothing else.

use std::collections::BTreeSet;

use crate::{claims::idle, harness::*};

const PREFIX: &str = "ebs_janitor_";

fn metric_at(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap()
}

#[test]
fn every_metric_in_the_dashboard_and_the_alerts_is_served() {
    let world = World::new();
    let orphan = world.orphan();
    // Some metrics have one series for each claim that will expire, and none without such a claim.
    idle(&world, "data");
    let rights = Rights::chart(&["config.dryRun=false", "config.idle.action=delete"]);
    let service =
        world.service().rights(rights).config(json!({"idle": {"action": "delete", "namespaces": ["ci"]}})).spawn();
    world.await_cleared(&orphan);
    until("the claim has a date", || service.metric("ebs_janitor_claim_expiry_timestamp_seconds", &[]).is_some());

    let metrics = service.metrics();

    let served: BTreeSet<_> = metrics.lines().map(metric_at).collect();
    for file in
        [include_str!("../../deploy/grafana/dashboard.json"), include_str!("../../deploy/prometheus/alerts.yaml")]
    {
        let named: BTreeSet<_> = file.match_indices(PREFIX).map(|(at, _)| metric_at(&file[at..])).collect();
        let missing: Vec<_> = named.difference(&served).collect();
        assert!(!named.is_empty() && missing.is_empty(), "{missing:?} are not in:\n{metrics}");
    }
}

#[test]
fn the_leader_counts_orphans_holds_steps_and_calls_and_a_standby_counts_none() {
    let world = World::new();
    world.orphan();
    world
        .disk()
        .on(&world.worker)
        .on_detach(DetachResponse::Hopeless)
        .volume(|volume| volume.shape.size_gib = 50)
        .released();
    world.disk().tag(KEEP, "true").volume(|volume| volume.shape.size_gib = 100).released();
    world.ec2.refuse_first(2, "CreateSnapshot", "RequestLimitExceeded");
    let steady = world.service().config(json!({"leaderElection": {"leaseDuration": "1m"}}));
    let leader = steady.clone().spawn();
    world.await_leader();
    let standby = steady.master("b").config(json!({"gracePeriod": "1h"})).spawn();

    let of_leader: [(&str, &[&str], f64); 13] = [
        ("failed_volumes", &[], 1.0),
        ("volumes_deleted_total", &[], 1.0),
        ("orphaned_volumes", &[r#"reason="released""#], 1.0),
        ("orphan_monthly_cost_dollars", &[], 4.0),
        ("held_volumes", &[r#"reason="keep""#], 1.0),
        ("held_monthly_cost_dollars", &[], 8.0),
        ("steps_total", &[r#"step="force""#, r#"outcome="done""#], 1.0),
        ("aws_calls_total", &[r#"action="CreateSnapshot""#], 5.0),
        ("aws_throttles_total", &[r#"action="CreateSnapshot""#], 2.0),
        ("budget_remaining", &[], 98.0),
        ("leader", &[], 1.0),
        ("ready", &[], 1.0),
        ("config_mismatch", &[], 0.0),
    ];
    for (name, labels, value) in of_leader {
        leader.await_metric(&format!("{PREFIX}{name}"), labels, value);
    }
    for (name, value) in [("config_mismatch", 1.0), ("ready", 1.0), ("leader", 0.0), ("failed_volumes", 0.0)] {
        standby.await_metric(&format!("{PREFIX}{name}"), &[], value);
    }
    assert_eq!(standby.metric("ebs_janitor_orphaned_volumes", &[]), None);
}
