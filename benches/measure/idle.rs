//! Measures the service in a cluster where every claim is idle and is to expire.

use std::{collections::BTreeSet, thread::sleep, time::Duration};

use crate::{
    harness::{Receiver, Rights, World, json, model::DAY},
    stage,
};

pub fn run(claims: usize) {
    let world = World::new();
    stage::idle_claims(&world, claims);
    world.ec2.account().volumes.values_mut().for_each(|volume| volume.created -= DAY * 100);
    let relay = world.relay();
    let idle = json!({"action": "delete", "namespaces": ["*"]});
    let webhook = Receiver::start(true);
    let notify = json!({"urlFile": world.file("url", webhook.url())});
    let config = json!({"idle": idle, "notify": notify, "interval": "1m", "limits": null, "detach": null});
    let rights = Rights::chart(&["config.dryRun=false", "config.idle.action=delete"]);
    let service = world.service().rights(rights).config(config).spawn();
    let patches = || {
        let requests = relay.requests();
        requests
            .iter()
            .filter(|request| request.method == "PATCH" && request.path.contains("/persistentvolumeclaims/"))
            .count()
    };
    let mut seconds = 0;
    while patches() < claims {
        sleep(Duration::from_secs(5));
        // This stands for Prometheus's scrape, whose reply takes memory too.
        service.metrics();
        seconds += 5;
        assert!(seconds < 1800, "only {} claims were warned", patches());
    }
    sleep(Duration::from_secs(150));
    let series = service.metrics().lines().filter(|line| line.contains("claim_namespace=")).count();
    let digests = webhook.take();
    let rows = Vec::from_iter(digests.iter().flat_map(|digest| digest["volumes"].as_array().unwrap()));
    let named = BTreeSet::from_iter(rows.iter().map(|row| row["claim"].to_string()));
    println!("{} claims in {} digests; {series} series of claims in /metrics", named.len(), digests.len());
    assert_eq!((rows.len(), named.len()), (claims, claims), "the digests must name each claim once");
    let status = std::fs::read_to_string(format!("/proc/{}/status", service.pid())).unwrap();
    println!("{claims} claims warned in {seconds} s; two listings later, {} writes to claims", patches());
    for line in status.lines().filter(|line| ["VmHWM", "RssAnon", "RssFile"].iter().any(|key| line.starts_with(key))) {
        println!("{line}");
    }
}
