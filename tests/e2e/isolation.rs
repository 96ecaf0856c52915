//! A fault in one volume, or in one kind of call, does not stop the other work.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::harness::*;

#[test]
fn volumes_that_take_no_tag_are_named_and_every_retain_disk_outlives_its_pv() {
    let world = World::new();
    let disks: Vec<_> = (0..6).map(|_| world.disk().retain().released()).collect();
    let (full, denied) = (&disks[0], &disks[1]);
    world.edit_volume(full, |volume| {
        volume.tags.extend((volume.tags.len()..50).map(|n| (format!("label-{n}").into(), "x".into())));
    });
    world.ec2.account().untaggable.insert(denied.id.clone());

    assert_mentions(&world.sweep().run().exits(1).stderr, &[full.id.as_str(), "50 tags", denied.id.as_str()]);

    assert!(disks[2..].iter().all(|disk| world.volume(disk).tags.contains_key(RETAINED)));
    disks.iter().for_each(|disk| world.kube.purge(&disk.pv));
    world.ec2.account().untaggable.clear();
    world.edit_volume(full, |volume| volume.tags.retain(|key, _| !key.starts_with("label-")));
    let report = world.sweep().master("b").config(deleting_untracked()).run().exits(0).report();
    disks.iter().for_each(|disk| report.assert_held_only_by(disk, "was-retained"));
    assert!(world.volume(full).tags.contains_key(RETAINED) && world.shared_state()["retained"].is_null());
}

#[test]
fn ids_that_cannot_be_looked_up_are_named_and_the_orphans_beside_them_go() {
    let world = World::new();
    let [malformed, refused] = [(); 2].map(|()| world.disk().released());
    world.ec2.account().volumes.clear();
    world.ec2.account().malformed.insert(malformed.id.clone());
    let id = refused.id.to_string();
    world.ec2.before(move |call| match call.param("VolumeId.1") == Some(&id) {
        true => Err(Refusal::new("InvalidParameterValue")),
        false => Ok(()),
    });
    let orphan = world.orphan();

    let finished = world.sweep().run().exits(1);

    world.assert_cleared(&orphan);
    assert_eq!(finished.report().reason(&malformed), "invalid-volume-id");
    finished.assert_explains(&[refused.id.as_str()]);
    [malformed, refused].iter().for_each(|disk| world.assert_untouched(disk));
}

#[test]
fn a_namespace_that_cannot_be_read_stops_only_its_own_volumes() {
    let world = World::new();
    let (walled_off, orphan) = (world.orphan(), world.orphan());
    let its_pods = format!("/api/v1/namespaces/{}/pods", walled_off.namespace);
    world.relay().refuse(403, move |request| request.path == its_pods);

    world.sweep().run().exits(1).assert_explains(&[walled_off.id.as_str(), "pods"]);

    world.assert_cleared(&orphan);
    world.assert_untouched(&walled_off);
}

#[test]
fn a_denial_that_lasts_causes_one_more_listing_and_stops_no_other_work() {
    let world = World::new();
    world.ec2.refuse("DescribeSnapshots", "UnauthorizedOperation");
    let needs_a_snapshot = world.orphan();
    let service = world.service().config(json!({"staleAttachments": {"action": "detach"}})).spawn();
    service.await_log("DescribeSnapshots");

    world.await_step(&world.disk().on(&world.worker).bound(), "DetachVolume");
    let_pass(25);

    let listings = world.ec2.calls_where(|call| call.action == "DescribeVolumes" && call.param("MaxResults").is_some());
    assert!(listings.len() <= 2, "{} listings", listings.len());
    assert_eq!(service.probe("/readyz"), Some(503));
    world.assert_untouched(&needs_a_snapshot);
}

#[test]
fn a_state_that_is_full_of_terminated_nodes_takes_a_pause_and_a_sweep() {
    let world = World::new();
    world.sweep().run().exits(0);
    let dead = world.host();
    world.ec2.account().instances.remove(&dead.instance);
    let entry =
        |minutes| json!({"seen": format!("{:.0}", Timestamp::now() - Duration::from_secs(60) * minutes), "ours": true});
    let mut terminated: BTreeMap<String, Value> = (0..15_885).map(|n| (format!("i-1{n:016x}"), entry(1))).collect();
    terminated.insert(dead.instance.to_string(), entry(600));
    let full = json!({"v": 1, "terminated": terminated}).to_string();
    // The state is within 150 bytes of a ConfigMap's limit of 1 MiB.
    assert!(((1 << 20) - 150..1 << 20).contains(&full.len()), "{}", full.len());
    let metadata = json!({"namespace": "kube-system", "name": "ebs-janitor-state"});
    world
        .kube
        .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"state.json": full}}));
    let remembers_the_node = || world.shared_state()["terminated"][dead.instance.as_str()].is_object();

    world.janitor(&["pause", "--reason", &"x".repeat(500)]).run().exits(0);
    assert!(world.shared_state()["pause"].is_object() && remembers_the_node());

    world.janitor(&["resume"]).run().exits(0);
    let orphan = world.orphan();
    world.sweep().run().exits(0);
    world.assert_cleared(&orphan);
    // The sweep has cut the list to its limit of 2,000, and has kept the instance that a Node still names.
    assert!(remembers_the_node() && world.shared_state()["terminated"].as_object().unwrap().len() == 2000);
}

#[test]
fn events_that_hang_hold_up_no_step() {
    let world = World::new();
    let (orphan, ec2) = (world.orphan(), world.ec2.clone());
    let id = orphan.id.clone();
    world.relay().after(move |request| {
        if request.path.ends_with("/events") {
            until("the volume is deleted", || ec2.account().deleted.contains_key(&id));
        }
    });

    world.sweep().run().exits(0);

    world.assert_cleared(&orphan);
    let requests = world.relay().requests();
    let first = |is_it: fn(&Request) -> bool| requests.iter().find(|request| is_it(request)).unwrap().at;
    let deleted = world.ec2.calls_where(|call| call.action == "DeleteVolume")[0].at;
    let posted = first(|request| request.path.ends_with("/events"));
    // Four Events are sent at a time, and each times out after 10 s. If the steps waited for their Events, more Events
    // than that would be sent before the delete.
    let given_up = requests.iter().filter(|request| request.path.ends_with("/events") && request.at < deleted).count();
    assert!(given_up as u64 <= 1 + 4 * ((deleted - posted).as_secs() / 10), "{given_up} Events were sent");
}

#[test]
fn reloads_refill_no_rate_limit() {
    let world = World::new();
    let service = world.service().config(json!({"limits": {"reads": {"perSecond": 1, "burst": 4}}})).spawn();
    service.await_ready();

    for reloads in 1..=8 {
        let calls = world.ec2.calls().len();
        service.signal("HUP");
        service.await_metric("ebs_janitor_config_reloads_total", &[], reloads.into());
        until("it reads EC2 again", || world.ec2.calls().len() > calls + 1);
    }

    let calls = world.ec2.calls();
    let seconds = (calls[calls.len() - 1].at - calls[0].at).as_secs() as usize;
    assert!(calls.len() <= 4 + seconds + 2, "{} calls in {seconds} s", calls.len());
}

#[test]
fn each_limit_on_snapshots_gets_its_own_answer() {
    let world = World::new();
    let (crowded, ordinary) = (world.orphan(), world.orphan());
    world.ec2.refuse("CreateSnapshot", "SnapshotLimitExceeded");
    world.sweep().run().exits(1).assert_explains(&["quota"]);

    // The volumes did not cause the quota error, so they do not back off.
    world.ec2.clear_hooks();
    let disk = crowded.clone();
    world.ec2.before(move |call| match call.action == "CreateSnapshot" && call.is_about(&disk) {
        true => Err(Refusal::new("ConcurrentSnapshotLimitExceeded")),
        false => Ok(()),
    });
    let service = world.service().spawn();
    world.await_cleared(&ordinary);
    assert_eq!(service.metric("ebs_janitor_aws_throttles_total", &[]), Some(0.0));
    world.ec2.clear_hooks();
    world.await_cleared(&crowded);
}

#[test]
fn an_endpoint_that_lacks_a_parameter_is_asked_without_it_and_no_filter_by_id_is_paged() {
    let world = World::new();
    let orphan = world.orphan();
    world
        .ec2
        .before(|call| call.param("IncludeManagedResources").map_or(Ok(()), |_| Err(Refusal::new("UnknownParameter"))));

    world.sweep().run().exits(0);

    world.assert_cleared(&orphan);
    assert_eq!(world.ec2.calls_where(|call| call.error.is_some()).len(), 1);
    let by_id = world.ec2.calls_where(|call| call.param("Filter.1.Name").is_some_and(|name| name.ends_with("-id")));
    assert!(by_id.len() >= 3 && by_id.iter().all(|call| call.param("MaxResults").is_none()));
}
