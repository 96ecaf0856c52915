//! One janitor running as a service.

use std::{
    fs,
    os::unix::net::UnixDatagram,
    sync::{Arc, Mutex},
    thread,
};

use crate::harness::*;

const DELETED: &str = "ebs_janitor_volumes_deleted_total";
const ORPHANED: &str = "ebs_janitor_orphaned_volumes";

/// Stands in for systemd, and keeps reading so that the service never blocks on the socket.
fn listen_as_systemd(world: &World) -> (String, Arc<Mutex<String>>) {
    let path = world.folder.join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let heard = Arc::new(Mutex::new(String::new()));
    let transcript = heard.clone();
    thread::spawn(move || {
        let mut message = [0; 4096];
        while let Ok(length) = socket.recv(&mut message) {
            transcript.lock().unwrap().push_str(&String::from_utf8_lossy(&message[..length]));
        }
    });
    (path.display().to_string(), heard)
}

/// Waits until the service has finished what it was doing in EC2, and returns its count of calls.
fn calls_once_quiet(world: &World) -> usize {
    await_some("EC2 gets no more calls", || {
        let calls = world.ec2.calls().len();
        let_pass(4);
        (world.ec2.calls().len() == calls).then_some(calls)
    })
}

#[test]
fn it_reports_to_systemd_wakes_for_a_new_orphan_and_stops_on_sigterm() {
    let world = World::new();
    let (socket, heard) = listen_as_systemd(&world);
    let times_told = |word: &str| heard.lock().unwrap().matches(word).count();
    let disk = world.disk().on(&world.worker).bound();
    let service = world.service().env("NOTIFY_SOCKET", &socket).env("WATCHDOG_USEC", "4000000").spawn();
    until("systemd hears from it", || {
        times_told("READY=1") == 1 && times_told("STATUS=") > 0 && times_told("WATCHDOG=1") > 1
    });
    service.await_ready();
    assert_eq!((service.probe("/healthz"), service.metric(DELETED, &[])), (Some(200), Some(0.0)));

    world.kube.purge(&disk.claim);
    world.kube.set_status(&disk.pv, json!({"phase": "Released"}));

    world.await_cleared(&disk);
    service.await_metric(DELETED, &[], 1.0);
    service.await_metric(ORPHANED, &[], 0.0);
    let metrics = service.metrics();
    assert!(
        !metrics.contains("vol-") && !metrics.contains(&disk.namespace),
        "a label grows with the volumes:\n{metrics}"
    );
    service.terminate().exits(0);
    until("systemd hears that it stops", || times_told("STOPPING=1") == 1);
    assert_eq!(world.lease_holder(), None);
}

#[test]
fn flapping_pvs_and_busy_pods_cost_no_aws_call_but_a_lifted_hold_wakes_it() {
    let world = World::new();
    let held = world.disk().on(&world.worker).in_tree().failed();
    let holder = world.pod(&held, &world.worker);
    let live = world.disk().on(&world.worker).bound();
    let busy = world.pod(&live, &world.worker);
    let service = world.service().spawn();
    service.await_ready();
    until("it has listed EC2 as leader", || service.metric(ORPHANED, &[]).is_some() && world.lease_holder().is_some());
    let calls = calls_once_quiet(&world);

    for round in 0..6 {
        world.kube.set_status(&held.pv, json!({"phase": if round % 2 == 0 { "Released" } else { "Failed" }}));
        world.kube.set_status(&busy, json!({"message": format!("restart {round}")}));
        world.kube.annotate(&world.worker.node, "heartbeat", Some(&round.to_string()));
        let diskless = world.pod_with(&live, json!({"spec": {"volumes": null, "nodeName": world.worker.node.name}}));
        world.kube.purge(&diskless);
        let_pass(1);
    }
    let_pass(3);
    assert_eq!(world.ec2.calls().len(), calls, "it called {:?}", &world.ec2.calls()[calls..]);

    world.kube.purge(&holder);
    world.await_cleared(&held);
}

#[test]
fn it_acts_when_grace_runs_out_though_nothing_else_happens() {
    let world = World::new();
    let orphan = world.orphan();

    let _service = world.service().config(json!({"gracePeriod": "5s"})).spawn();

    world.await_cleared(&orphan);
    let first_call = world.ec2.calls()[0].at;
    assert!((world.ec2.writes()[0].at - first_call).as_secs() >= 4);
}

#[test]
fn each_interval_it_finds_what_no_watch_can_show() {
    let world = World::new();
    let kept = world.disk().on(&world.worker).tag(KEEP, "true").released();
    let service = world.service().config(json!({"interval": "3s"})).spawn();
    service.await_metric("ebs_janitor_held_volumes", &[], 1.0);

    world.edit_volume(&kept, |volume| drop(volume.tags.remove(KEEP)));

    world.await_cleared(&kept);
}

#[test]
fn a_dry_service_counts_orphans_with_read_rights_and_takes_no_lease() {
    let world = World::new();
    let first = world.orphan();
    let service = world.service().config(json!({"dryRun": true})).spawn();
    service.await_metric(ORPHANED, &[], 1.0);

    world.orphan();

    service.await_metric(ORPHANED, &[], 2.0);
    service.await_ready();
    service.terminate().exits(0);
    world.assert_nothing_written(&first);
    assert_eq!(world.lease(), None);
}

#[test]
fn sighup_keeps_the_old_configuration_for_a_bad_file_and_adopts_a_good_one() {
    let world = World::new();
    let protected = world.disk().claimed_as("payments", "data").released();
    let service = world.service().config(json!({"protect": {"namespaces": ["payments"]}})).spawn();
    service.await_ready();
    let good = fs::read(&service.config_path).unwrap();

    service.edit_config(json!({"protect": null, "gracePeroid": "1h"}));
    service.signal("HUP");
    service.await_log("gracePeroid");
    world.await_cleared(&world.orphan());
    world.assert_untouched(&protected);

    fs::write(&service.config_path, good).unwrap();
    service.edit_config(json!({"protect": null}));
    service.signal("HUP");
    world.await_cleared(&protected);
    service.terminate().exits(0);
}

#[test]
fn through_a_kubernetes_outage_it_is_alive_unready_and_idle_and_then_carries_on() {
    let world = World::new();
    let relay = world.relay();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    let service = world.service().config(json!({"detach": {"timeout": "10s"}})).spawn();
    world.await_step(&stuck, "DetachVolume");

    relay.stop();
    until("it says that it is not ready", || service.probe("/readyz") == Some(503));
    let unseen = world.orphan();
    let_pass(12);
    assert_eq!((service.probe("/healthz"), service.probe("/readyz")), (Some(200), Some(503)));
    assert_eq!(world.ec2.steps(&stuck), ["CreateSnapshot", "DetachVolume"]);

    relay.start();
    world.await_cleared(&stuck);
    world.await_cleared(&unseen);
    service.await_ready();
    world.assert_cleared(&stuck);
}

#[test]
fn started_during_an_aws_outage_it_is_alive_and_unready_and_then_recovers() {
    let world = World::new();
    let orphan = world.orphan();
    world.ec2.stop();

    let service = world.service().spawn();
    service.await_log("EC2");
    until("it says that it is not ready", || service.probe("/readyz") == Some(503));
    assert_eq!(service.probe("/healthz"), Some(200));
    world.assert_nothing_written(&orphan);

    world.ec2.start();
    world.await_cleared(&orphan);
    service.await_ready();
}

#[test]
fn json_logs_repeat_each_journal_entry() {
    let world = World::new();
    let orphan = world.orphan();
    let service = world.service().args(&["--log-format", "json"]).spawn();
    world.await_cleared(&orphan);

    let log = service.terminate().exits(0).stderr;

    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for call in ["CreateSnapshot", "DetachVolume", "DeleteVolume"] {
        let is_intent = |line: &String| [call, "intent", orphan.id.as_str()].iter().all(|part| line.contains(part));
        assert!(lines.iter().map(Value::to_string).any(|line| is_intent(&line)), "{call} is not in:\n{log}");
    }
}
