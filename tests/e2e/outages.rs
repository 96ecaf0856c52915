//! The janitor recovers from an outage by itself. Outages that are too long for a test are covered by the simulation.

use std::{fs, io::Read, net::TcpStream, os::unix::fs::symlink, time::Duration};

use crate::{harness::*, model::DAY};

fn keys(id: &str) -> String {
    format!("[default]\naws_access_key_id = {id}\naws_secret_access_key = {SECRET_ACCESS_KEY}\n")
}

fn with_keys_in<'a>(janitor: Janitor<'a>, path: &str) -> Janitor<'a> {
    janitor
        .without_env("AWS_ACCESS_KEY_ID")
        .without_env("AWS_SECRET_ACCESS_KEY")
        .env("AWS_SHARED_CREDENTIALS_FILE", path)
}

#[test]
fn a_leader_whose_disk_fills_is_not_ready_and_leaves_the_lease_until_it_can_write_again() {
    let world = World::new();
    let first = world.service().spawn();
    let leader = world.await_leader();
    let second = world.service().master("b").spawn();
    second.await_ready();
    let journal = world.state_dir("a").join("journal.jsonl");
    fs::remove_file(&journal).unwrap();
    symlink("/dev/full", &journal).unwrap();

    world.await_cleared(&world.orphan());

    assert_ne!(world.lease_holder(), Some(leader));
    second.terminate().exits(0);
    let_pass(4);
    assert_eq!((first.probe("/healthz"), first.probe("/readyz"), world.lease_holder()), (Some(200), Some(503), None));
    fs::remove_file(&journal).unwrap();
    world.await_cleared(&world.orphan());
    first.await_ready();
}

#[test]
fn a_sweep_does_not_wait_for_a_snapshot_that_has_been_pending_for_a_day() {
    let world = World::new();
    let (hung, ordinary) = (world.orphan(), world.orphan());
    world.ec2.account().hanging_snapshots.insert(hung.id.clone());
    let sweep = world.sweep().spawn();
    world.await_cleared(&ordinary);

    let snapshot = world.snapshots_of(&hung).remove(0).id;
    world.ec2.account().snapshots.get_mut(&snapshot).unwrap().started -= DAY;

    sweep.finish().exits(1).assert_explains(&[snapshot.as_str(), "pending"]);
    assert_eq!(world.ec2.steps(&hung), ["CreateSnapshot"]);
}

#[test]
fn idle_connections_are_bounded_and_closed_and_keep_no_probe_out() {
    let world = World::new();
    let service = world.service().spawn();
    service.await_ready();

    let mut idle: Vec<_> = (0..300).map(|_| TcpStream::connect(service.address()).unwrap()).collect();

    assert_eq!(service.probe("/healthz"), Some(200));
    // The service keeps at most 64 of the 300 connections open. The rest of the bound is for its other files.
    assert!(fs::read_dir(format!("/proc/{}/fd", service.pid())).unwrap().count() < 150);
    let newest = idle.last_mut().unwrap();
    newest.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(newest.read(&mut [0]).unwrap(), 0);
}

#[test]
fn keys_that_are_rotated_in_the_file_are_used_and_another_accounts_prove_nothing() {
    let world = World::new();
    let path = world.file("credentials", keys("old"));
    let service = with_keys_in(world.service(), &path).spawn();
    world.await_cleared(&world.orphan());

    world.ec2.before(|call| if call.caller == "old" { Err(Refusal::new("AuthFailure")) } else { Ok(()) });
    let orphan = world.orphan();
    until("it says that it is not ready", || service.probe("/readyz") == Some(503));
    fs::write(&path, keys("new")).unwrap();
    world.await_cleared(&orphan);

    fs::write(&path, keys("of-an-empty-account")).unwrap();
    world.ec2.account().instances.clear();
    let released = world.disk().pv(json!({"status": {"phase": "Available"}})).released();
    world.ec2.account().volumes.clear();
    world.kube.set_status(&released.pv, json!({"phase": "Released"}));
    service.await_log("none of the cluster's nodes");
    world.assert_untouched(&released);
}

#[test]
fn a_token_that_is_rotated_in_the_kubeconfig_is_used() {
    let world = World::new();
    let good = world.service().kubeconfig();
    let path = world.file("kubeconfig", good.replace(&world.service().token(), "expired"));
    let (orphan, service) = (world.orphan(), world.service().env("KUBECONFIG", &path).spawn());
    service.await_log("rejected the credentials");

    fs::write(&path, good).unwrap();

    world.await_cleared(&orphan);
}

#[test]
fn a_new_kubeconfig_whose_plugin_hangs_stops_nothing() {
    let world = World::new();
    let good = world.service().kubeconfig();
    let path = world.file("kubeconfig", &good);
    let service = world.service().env("KUBECONFIG", &path).spawn();
    world.await_leader();

    let mut hanging: Value = serde_yaml::from_str(&good).unwrap();
    let started = world.folder.join("started");
    let script = format!("touch {}; while kill -0 $PPID; do sleep 1; done", started.display());
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]});
    hanging["users"][0]["user"] = json!({"exec": plugin});
    fs::write(&path, hanging.to_string()).unwrap();
    until("the plugin runs", || started.exists());

    world.await_cleared(&world.orphan());
    assert_eq!(service.probe("/readyz"), Some(200));
}

#[test]
fn on_systemds_copy_of_its_credentials_it_exits_to_get_a_new_copy() {
    let world = World::new();
    world.ec2.refuse("DescribeInstances", "AuthFailure");

    let finished = world.service().env("CREDENTIALS_DIRECTORY", "/run/credentials/unit").run().exits(1);

    assert_mentions(&finished.stderr, &["systemd copies them in again"]);
}

#[test]
fn a_call_that_kubernetes_defers_is_not_repeated_before_its_time() {
    let world = World::new();
    let (relay, orphan) = (world.relay(), world.orphan());
    let is_deferred = |request: &Request| request.method == "PATCH" || request.path == "/api/v1/pods";
    let paths = std::sync::Mutex::new(std::collections::BTreeSet::new());
    relay.refuse(429, move |request| is_deferred(request) && paths.lock().unwrap().insert(request.path.clone()));

    world.sweep().run().exits(0);

    world.assert_cleared(&orphan);
    for path in ["/api/v1/pods", &orphan.pv.path] {
        let times: Vec<_> =
            relay.requests().into_iter().filter(|r| is_deferred(r) && r.path == path).map(|r| r.at).collect();
        assert!(times[1] - times[0] >= Duration::from_secs(RETRY_AFTER_SECONDS), "{path}");
    }
}
