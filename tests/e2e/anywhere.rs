//! What a machine with no configuration learns from the cluster: settings, the brake and the history.

use crate::{harness::*, model::DAY};

/// A command on a machine whose file has none of the settings that the cluster's janitors have published.
fn laptop<'a>(world: &'a World, args: &[&str]) -> Janitor<'a> {
    world.janitor(args).master("laptop").rights(Rights::Admin)
}

fn await_published(world: &World, state: &Handle) {
    until("the settings are published", || world.kube.find(state).is_some_and(|it| it.to_string().contains("service")));
}

fn age_snapshots(world: &World, days: u32) {
    world.ec2.account().snapshots.values_mut().for_each(|snapshot| snapshot.started -= days * DAY);
}

#[test]
fn the_services_protect_holds_on_every_machine_until_it_is_withdrawn() {
    let world = World::new();
    let (idle, orphan) = (world.disk().retain().released(), world.orphan());
    let settings =
        json!({"protect": {"namespaces": [idle.namespace, orphan.namespace]}, "snapshot": {"retention": "90d"}});
    let service = world.service().config(settings).spawn();
    await_published(&world, &World::state_handle());
    service.terminate().exits(0);

    let discard = || laptop(&world, &["discard", idle.id.as_str(), "--yes"]).run();
    assert_mentions(&discard().exits(1).stderr, &["protect.namespaces names"]);
    assert_eq!(laptop(&world, &["--once", "-o", "json"]).run().exits(0).report().reason(&orphan), "protected");
    world.assert_untouched(&orphan);
    let catalogue = laptop(&world, &["restore", "--list", "-o", "json"]).run().exits(0).json();
    assert_eq!(humantime::parse_duration(text(&catalogue["retention"])), Ok(90 * DAY));

    let status = laptop(&world, &["status"]).run().exits(0).stdout;
    assert_mentions(
        &status,
        &["Settings published by the service on", &format!("namespace {}", idle.namespace), "90d"],
    );
    world.as_printed(&status, "withdraw").run().exits(0);
    discard().exits(0);
    world.assert_cleared(&idle);
}

#[test]
fn a_laptop_finds_a_service_in_another_namespace() {
    let world = World::new();
    world.namespace("ops");
    let idle = world.disk().retain().released();
    let settings = json!({"leaderElection": {"namespace": "ops"}, "protect": {"namespaces": [idle.namespace]}});
    let service = world.service().config(settings).rights(Rights::Admin).spawn();
    await_published(&world, &Handle::new("v1", "ConfigMap", Some("ops"), "ebs-janitor-state"));

    assert!(laptop(&world, &["audit", "-o", "json"]).run().exits(0).json()["leader"].is_string());
    laptop(&world, &["discard", idle.id.as_str(), "--yes"]).run().exits(1).assert_explains(&["protect.namespaces"]);
    let elsewhere = json!({"leaderElection": {"namespace": "kube-system"}});
    laptop(&world, &["pause"]).config(elsewhere.clone()).run().exits(0);
    service.await_metric("ebs_janitor_paused", &[], 1.0);
    laptop(&world, &["resume"]).run().exits(0);
    service.await_metric("ebs_janitor_paused", &[], 0.0);

    // The service's settings still count after it has stopped, and after a sweep has led in another namespace.
    service.terminate().exits(0);
    world.sweep().config(elsewhere).run().exits(0);
    laptop(&world, &["discard", idle.id.as_str(), "--yes"]).run().exits(1).assert_explains(&["protect.namespaces"]);
}

#[test]
fn a_discard_that_may_not_search_for_published_settings_needs_the_namespace_named() {
    let world = World::new();
    let idle = world.disk().retain().released();
    world.relay().refuse(403, |request| request.path == "/api/v1/configmaps");
    let discard = || laptop(&world, &["discard", idle.id.as_str(), "--yes"]);
    assert_mentions(&discard().run().exits(1).stderr, &["set leaderElection.namespace"]);
    world.assert_nothing_written(&idle);
    discard().config(json!({"leaderElection": {"namespace": "kube-system"}})).run().exits(0);
}

#[test]
fn the_charts_entry_holds_too_and_a_damaged_one_stops_every_write() {
    let world = World::new();
    let (protected, other) = (world.orphan(), world.orphan());
    let text = |text: &str| json!({"data": {"settings.yaml": text}});
    let mut entry = text("{v: 1, protect: [");
    merge(&mut entry, json!({"apiVersion": "v1", "kind": "ConfigMap"}));
    entry["metadata"] = json!({"namespace": "kube-system", "name": "ebs-janitor-settings"});
    let entry = world.kube.create(entry);

    assert_mentions(&world.sweep().run().exits(1).stderr, &["ebs-janitor-settings is damaged"]);
    world.assert_nothing_written(&other);

    world.kube.patch(&entry, text(&format!("{{v: 1, by: a/b, protect: {{namespaces: [{}]}}}}", protected.namespace)));
    world.sweep().run().exits(0);
    world.assert_untouched(&protected);
    world.assert_cleared(&other);
}

#[test]
fn a_pause_stops_a_discard_where_no_janitor_has_led_and_the_refusal_names_the_paused_cluster() {
    let world = World::new();
    let (green, disk) = (world.neighbour("green"), world.disk().retain().released());
    let contexts = [("test", laptop(&world, &[]).kubeconfig()), ("green", laptop(&green, &[]).kubeconfig())];
    let discard = || world.janitor(&["discard", disk.id.as_str(), "--yes", "--contexts", "*"]).among(&contexts).run();
    green.janitor(&["pause"]).run().exits(0);

    let refusal = discard().exits(1).stderr;
    world.assert_nothing_written(&disk);
    assert!(refusal.trim_end().ends_with("--context green"), "{refusal}");
    world.as_printed(&refusal, "resume").among(&contexts).run().exits(0);
    discard().exits(0);
}

#[test]
fn a_pause_that_may_miss_a_janitor_does_not_say_that_it_has_paused() {
    let world = World::new();
    world.relay().refuse(403, |request| request.path.starts_with("/apis/coordination.k8s.io/v1/leases"));
    let finished = laptop(&world, &["pause"]).run().exits(1);
    assert_mentions(&finished.stderr, &["another namespace would go on"]);
    assert_eq!(finished.stdout, "");
    assert!(world.shared_state()["pause"].is_object());
}

#[test]
fn another_machine_has_the_history_with_a_summary_first() {
    let world = World::new();
    let (stuck, _other) = (world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released(), world.orphan());
    world.sweep().run().exits(0);
    let copy = laptop(&world, &["restore", stuck.id.as_str(), "-o", "json"]).run().exits(0).json()["volume"].take();
    let history = |args: &[&str]| world.janitor(&["history"]).args(args).master("new").run().exits(0);

    let table = history(&[]).stdout;
    assert!(table.starts_with("Deleted 2 volumes, 20 GiB\n    The flood had ended by"), "{table}");
    assert_mentions(&table, &["1 volume forced", "1 volume restored"]);
    let found = history(&[&format!("{}/data", stuck.namespace), "-o", "json"]).json();
    let [removal] = elements(&found["removals"]) else { panic!("{found}") };
    let facts = ["volume", "pv", "class", "forced", "snapshot", "restoredAs"].map(|key| removal[key].clone());
    assert_eq!(
        json!(facts),
        json!([stuck.id, stuck.pv.name, "released", true, world.last_snapshot_of(&stuck).id, copy])
    );
    let times = ["marked", "takenOver", "detached", "deleted", "restored"].map(|key| text(&removal[key]));
    assert!(times.is_sorted(), "{times:?}");
}

#[test]
fn a_pause_is_seen_in_a_state_that_a_full_history_has_made_large() {
    let world = World::new();
    let removals = (0..1000).map(|number| json!({"v": format!("vol-{number:017x}"), "g": 1, "b": "master-1", "x": 1}));
    let state = json!({"v": 1, "history": {"v": 1, "removals": Vec::from_iter(removals)}}).to_string();
    let metadata = json!({"namespace": "kube-system", "name": "ebs-janitor-state"});
    world
        .kube
        .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"state.json": state}}));
    let service = world.service().spawn();
    world.await_cleared(&world.orphan());

    world.janitor(&["pause"]).run().exits(0);

    service.await_metric("ebs_janitor_paused", &[], 1.0);
    // The history keeps at most 1,000 removals, so the new removal has replaced an old one.
    assert_eq!(elements(&world.shared_state()["history"]["removals"]).len(), 1000);
}

#[test]
fn a_service_in_dry_run_logs_what_it_would_do_when_that_changes() {
    let world = World::new();
    let orphan = world.orphan();
    let service = world.service().config(json!({"dryRun": true, "interval": "1s"})).spawn();
    service.await_log(&format!("{}: would delete it", orphan.id));
    until("it has listed again", || world.ec2.calls_where(|call| call.action == "DescribeInstances").len() > 3);
    world.kube.annotate(&orphan.pv, KEEP, Some("true"));
    service.await_log(&format!("{}: would no longer delete it", orphan.id));

    assert_eq!(service.terminate().exits(0).stderr.matches(orphan.id.as_str()).count(), 2);
}

#[test]
fn whoever_comes_next_expires_a_discards_snapshots_and_a_locked_one_waits() {
    let world = World::new();
    let [first, second] = [(); 2].map(|()| world.disk().retain().released());
    let discard = |what: &str| laptop(&world, &["discard", what, "--yes"]).run().exits(0).stdout;
    assert_mentions(&discard(first.id.as_str()), &["no janitor is known to lead", "discard --expired-snapshots"]);
    age_snapshots(&world, 8);
    discard(second.id.as_str());
    // The second discard has expired the first disk's snapshot, and has left its own.
    assert_eq!([&first, &second].map(|disk| world.snapshots_of(disk).len()), [0, 1]);

    age_snapshots(&world, 8);
    let overdue = json!({"snapshots": 1, "monthlyCost": 0.5});
    for report in ["audit", "fleet"] {
        assert_eq!(world.janitor(&[report, "-o", "json"]).run().exits(0).json()["waste"]["overdueSnapshots"], overdue);
    }
    let audit = world.janitor(&["audit"]).run().exits(0).stdout;
    let expire = || world.as_printed(&audit, "discard --expired-snapshots").args(&["--yes"]).run().exits(0).stdout;
    world.ec2.refuse("DeleteSnapshot", "SnapshotLocked");
    assert_mentions(&expire(), &["waits for its lock"]);
    assert_mentions(&world.sweep().run().exits(0).stdout, &["waits for its lock"]);
    world.ec2.clear_hooks();
    assert_mentions(&expire(), &["Snapshots expired"]);
    assert_eq!(world.snapshots_of(&second), []);
}

#[test]
fn the_snapshots_of_a_cluster_that_is_gone_are_reported_and_expired() {
    let world = World::new();
    let disk = world.disk().released();
    world.sweep().run().exits(0);
    for snapshot in world.ec2.account().snapshots.values_mut() {
        snapshot.tags.insert("ebs-janitor/snapshot-cluster".into(), "uid-of-an-earlier-cluster".into());
    }
    let expire = |report: &str| world.as_printed(report, "discard --expired-snapshots").args(&["--yes"]).run().exits(0);
    age_snapshots(&world, 8);

    expire(&world.janitor(&["fleet"]).run().exits(0).stdout);

    assert_eq!(world.snapshots_of(&disk), []);
}

#[test]
fn a_discard_that_was_killed_after_its_delete_is_counted_by_the_next() {
    let world = World::new();
    let disk = world.disk().left_by(CLUSTER);
    let discard = || laptop(&world, &["discard", disk.id.as_str(), "--yes"]);
    let pid = std::sync::Arc::new(std::sync::OnceLock::new());
    let victim = pid.clone();
    world.ec2.on_step("DeleteVolume", &disk, move || send_signal(*victim.wait(), "KILL"));
    let killed = discard().spawn();
    pid.set(killed.pid()).unwrap();
    assert_eq!(killed.finish().code, None);
    until("the volume is gone", || !world.ec2.account().volumes.contains_key(&disk.id));

    discard().run().exits(0);

    assert_eq!(laptop(&world, &["history", "--savings", "-o", "json"]).run().exits(0).json()["total"]["volumes"], 1);
}

#[test]
fn check_config_fails_on_a_bad_file_and_connects_to_nothing() {
    let world = World::new();
    world.janitor(&["check-config"]).without_env("KUBECONFIG").run().exits(0);
    world
        .janitor(&["check-config"])
        .config(json!({"gracePeriod": "soon"}))
        .run()
        .exits(2)
        .assert_explains(&["gracePeriod"]);
    assert!(world.ec2.calls().is_empty());
}
