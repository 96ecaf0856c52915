//! `doctor`, under the chart's roles and the shipped IAM policies.

use std::fs;

use axum::Router;

use crate::{harness::*, iam::Policy};

fn doctor<'a>(world: &'a World, args: &[&str]) -> Janitor<'a> {
    world.janitor(&["doctor", "-o", "json"]).args(args)
}

/// The checks that have this status, each as `topic: message => fix`.
fn with_status(status: &str, run: &Finished) -> Vec<String> {
    let diagnosis = run.json();
    let checks = elements(&diagnosis["checks"]).iter().filter(|check| check["status"] == status);
    checks
        .map(|c| format!("{}: {} => {}", text(&c["topic"]), text(&c["message"]), c["fix"].as_str().unwrap_or("")))
        .collect()
}

/// Asserts that `doctor` reports exactly one failure for each list of words.
#[track_caller]
fn assert_fails(janitor: Janitor, expected: &[&[&str]]) {
    let failures = with_status("failed", &janitor.run().exits(1));
    assert_eq!(failures.len(), expected.len(), "{failures:#?}");
    failures.iter().zip(expected).for_each(|(failure, words)| assert_mentions(failure, words));
}

#[test]
fn each_stage_passes_with_its_own_roles_and_policy_and_nothing_changes() {
    let world = World::new();
    world.orphan();
    world.sweep().master("earlier").run().exits(0);
    let (orphan, _bound) = (world.orphan(), world.disk().in_tree().bound());
    let (relay, writes) = (world.relay(), world.ec2.writes().len());
    let everything = json!({
        "untracked": {"action": "delete"}, "staleAttachments": {"action": "detach"}, "stuckPods": {"action": "delete"},
    });
    for (tier, config, args) in [
        ("audit", json!({"dryRun": true}), &[][..]),
        ("detach", json!({"released": {"action": "detach"}}), &[]),
        ("enforce", everything, &[]),
        ("restore", json!({"dryRun": true}), &["--restore"]),
    ] {
        let policy = Policy::load(tier).attach(&world, tier);
        let janitor = doctor(&world, args).config(config).master(tier);
        let run = if tier == "restore" { janitor.rights(Rights::Admin) } else { janitor }.run().exits(0);
        assert_eq!([with_status("warning", &run), with_status("skipped", &run)].concat(), [""; 0], "{tier}");
        assert_eq!(fs::read_dir(world.state_dir(tier)).unwrap().count(), 0);
        // The CSI driver's sample volume has both provisioners' tags, so no call needs the `CsiDriver` statements.
        let untried: Vec<_> = policy.spare().into_iter().filter(|(sid, _)| !sid.ends_with("CsiDriver")).collect();
        assert_eq!(untried, [], "{tier}");
    }
    assert_eq!(world.ec2.writes().len(), writes);
    assert!(relay.requests().iter().all(|r| !r.is_write() || r.path.ends_with("/selfsubjectaccessreviews")));
    assert_eq!(world.mark(&orphan), None);
}

#[test]
fn no_dry_run_shows_what_going_live_would_need() {
    let world = World::new();
    let orphan = world.orphan();
    Policy::load("detach").attach(&world, "a");
    let dry =
        |args: &[&str]| world.janitor(&["doctor"]).args(args).config(json!({"dryRun": true})).rights(Rights::audit());
    assert_mentions(&dry(&[]).run().exits(0).stdout, &["Ready to audit", "ebs-janitor doctor --no-dry-run"]);
    assert_fails(
        dry(&["--no-dry-run", "-o", "json"]),
        &[
            &["rbac", "update leases/ebs-janitor in kube-system", "patch,delete persistentvolumes", "dryRun=false"],
            &["iam", "ec2:DeleteVolume", orphan.id.as_str(), "config/iam/enforce.json"],
        ],
    );
    assert_fails(dry(&["--restore", "-o", "json"]), &[&["rbac", "create persistentvolumes"]]);
    world.assert_nothing_written(&orphan);
}

#[test]
fn a_missing_right_is_named_once() {
    let world = World::new();
    let without = |resource| doctor(&world, &[]).rights(Rights::enforce().without(resource));
    assert_fails(without("leases"), &[&["get leases/ebs-janitor in kube-system"], &["create leases in kube-system"]]);
    assert_fails(without("pods"), &[&["rbac", "list,watch pods"]]);
    world.ec2.refuse("DescribeInstances", "UnauthorizedOperation");
    assert_fails(doctor(&world, &[]), &[&["iam", "ec2:DescribeInstances", "enforce.json"]]);
}

#[test]
fn an_orphan_that_no_provisioner_made_is_shown_to_be_outside_the_policy() {
    let world = World::new();
    let (_usual, by_hand) = (world.orphan(), world.disk().volume(|volume| volume.tags.clear()).released());
    Policy::load("enforce").attach(&world, "a");
    let words = [by_hand.id.as_str(), "no provisioner made it"];
    assert_fails(doctor(&world, &[]), &[&words, &words, &words]);
}

#[test]
fn each_fault_of_the_setup_is_one_failure_with_its_fix() {
    let world = World::new();
    world.orphan();
    let with = |config| doctor(&world, &[]).config(config);
    assert_fails(with(json!({"clusterName": "tset"})), &[&["cluster-tags", "set clusterName to test"]]);
    assert_fails(with(json!({"stateDir": world.file("a-file", "")})), &[&["state-folder", "a-file", "set stateDir"]]);
    assert_fails(with(json!({"notify": {"urlFile": "/nonexistent"}})), &[&["configuration", "notify.urlFile"]]);
    let elsewhere = with(json!({"leaderElection": {"namespace": "nowhere"}})).rights(Rights::Admin);
    assert_fails(elsewhere, &[&["lease", "nowhere does not exist"]]);
    assert_mentions(&with(json!({"dryrun": true})).run().exits(2).stderr, &["dryrun"]);

    let keyless = doctor(&world, &[]).without_env("AWS_ACCESS_KEY_ID");
    assert_fails(keyless.clone(), &[&["credentials", "AWS_PROFILE"]]);
    // A failure to reach the cluster does not hide a failure to reach AWS.
    assert_fails(keyless.env("KUBECONFIG", "/nonexistent"), &[&["cluster", "--kubeconfig"], &["credentials"]]);

    world.ec2.skew_clock(300);
    assert_fails(doctor(&world, &[]), &[&["clock", "behind", "synchronise"]]);
    world.ec2.skew_clock(0);
    world.ec2.account().instances.clear();
    assert_fails(doctor(&world, &[]), &[&["account", "--profile"]]);
}

#[test]
fn a_pause_and_a_leader_with_another_configuration_are_warnings() {
    let world = World::new();
    let service = world.service().spawn();
    let leader = world.await_leader();
    let same = doctor(&world, &[]).config_path(&service.config_path).run().exits(0);
    assert_eq!(with_status("warning", &same), [""; 0]);
    world.janitor(&["pause", "--reason", "migration"]).run().exits(0);
    let warnings = with_status("warning", &doctor(&world, &[]).run().exits(0)).join("\n");
    assert_mentions(&warnings, &[&leader, "another configuration", "(migration)", "ebs-janitor resume"]);
}

#[test]
fn at_an_endpoint_that_ignores_dry_run_no_volume_is_touched() {
    let world = World::new();
    let bound = world.disk().bound();
    let (careless, url) = (Server::stopped(), world.ec2.url());
    careless.start(Router::new().fallback(move |form: String| async move {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let reply = client.post(url).body(form.replace("DryRun=true", "DryRun=false")).send().await.unwrap();
        (reply.status(), reply.text().await.unwrap())
    }));
    assert_fails(doctor(&world, &[]).env("AWS_ENDPOINT_URL", &careless.url()), &[&["ignored DryRun"]]);
    careless.stop();
    world.assert_untouched(&bound);
}
