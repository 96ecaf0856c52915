//! Compares `fleet` with running one audit after another. The API servers are simulated: each one serves listings that
//! were made beforehand.

use std::{collections::BTreeMap, io::BufReader, process::Command, sync::Arc};

use axum::{
    Router,
    body::Bytes,
    http::{StatusCode, Uri},
};

use crate::{
    harness::{CSI_DRIVER, Report, Server, Value, World, json, node_manifest},
    model::VolumeId,
    probe::measure,
};

const ACCOUNTS: usize = 4;
const CLUSTERS: usize = 20;
const VOLUMES: usize = 2000;

/// Adds a cluster's volumes to the account, and returns the cluster's listings by resource. Every tenth volume is idle.
fn stage(account: &World, name: &str) -> BTreeMap<&'static str, Vec<Value>> {
    let owned = format!("kubernetes.io/cluster/{name}");
    let hosts = Vec::from_iter((0..VOLUMES / 20).map(|_| account.instance()));
    for id in &hosts {
        account.ec2.account().instances.get_mut(id).unwrap().tags = [(owned.as_str().into(), "owned".into())].into();
    }
    let nodes = Vec::from_iter(hosts.iter().map(node_manifest));
    let namespaces = ["kube-system", "shop"].map(|it| json!({"metadata": {"name": it, "uid": format!("{name}-{it}")}}));
    let (mut pvs, mut claims, mut pods) = (Vec::new(), Vec::new(), Vec::new());
    for n in 0..VOLUMES {
        let (claim, host, is_used) = (format!("data-{name}-{n}"), n % hosts.len(), n % 10 > 0);
        let plan =
            account.disk().without_tag(crate::harness::OWNED_TAG).tag(&owned, "owned").claimed_as("shop", &claim);
        let disk = if is_used { plan.on_instance(&hosts[host]) } else { plan }.untracked();
        let metadata = json!({"namespace": "shop", "name": claim, "uid": disk.claim.uid});
        let spec = json!({"claimRef": metadata, "csi": {"driver": CSI_DRIVER, "volumeHandle": disk.id}, "persistentVolumeReclaimPolicy": "Delete"});
        pvs.push(
            json!({"metadata": {"name": disk.pv.name, "uid": disk.id}, "spec": spec, "status": {"phase": "Bound"}}),
        );
        claims.push(json!({"metadata": metadata, "spec": {"volumeName": disk.pv.name}}));
        let spec = json!({"nodeName": nodes[host]["metadata"]["name"], "volumes": [{"persistentVolumeClaim": {"claimName": claim}}]});
        pods.extend(is_used.then(|| json!({"metadata": metadata, "spec": spec, "status": {"phase": "Running"}})));
    }
    [
        ("nodes", nodes),
        ("namespaces", namespaces.into()),
        ("persistentvolumes", pvs),
        ("persistentvolumeclaims", claims),
        ("pods", pods),
    ]
    .into()
}

pub fn run() {
    let (accounts, api) = ([(); ACCOUNTS].map(|()| World::new()), Server::stopped());
    // Every model of EC2 issues the same ids in the same order, but AWS never repeats an id. So each account skips the
    // ids of the accounts before it.
    for (n, account) in accounts.iter().enumerate() {
        (0..n * CLUSTERS * VOLUMES).for_each(|_| drop(account.ec2.account().new_id::<VolumeId>("vol")));
    }
    let (world, mut listings) = (&accounts[0], BTreeMap::new());
    let names = Vec::from_iter((0..CLUSTERS).map(|n| format!("cluster-{n}")));
    for (name, account) in names.iter().zip(accounts.iter().cycle()) {
        for (resource, items) in stage(account, name) {
            listings.insert(
                format!("/{name}/api/v1/{resource}"),
                Bytes::from(json!({"metadata": {}, "items": items}).to_string()),
            );
        }
    }
    let listings = Arc::new(listings);
    api.start(Router::new().fallback(async move |uri: Uri| match listings.get(uri.path()) {
        Some(listing) => (StatusCode::OK, listing.clone()),
        None if uri.path().ends_with('s') => (StatusCode::OK, r#"{"metadata": {}, "items": []}"#.into()),
        None => (StatusCode::NOT_FOUND, r#"{"status": "Failure", "reason": "NotFound", "code": 404}"#.into()),
    }));

    let kubeconfig = |name| json!({"contexts": [{}], "users": [{"user": {}}], "clusters": [{"cluster": {"server": format!("{}/{name}", api.url())}}]});
    let contexts = Vec::from_iter(names.iter().map(|name| (name.as_str(), kubeconfig(name).to_string())));
    let profile = |(n, it): (usize, &World)| {
        format!("[profile a{n}]\naws_access_key_id=k\naws_secret_access_key=s\nendpoint_url={}\n", it.ec2.url())
    };
    let profiles = world.file("aws-config", String::from_iter(accounts.iter().enumerate().map(profile)));
    let command = |args: &[&str]| -> Command {
        let janitor = world.janitor(args).args(&["-o", "json"]).among(&contexts).config(json!({"limits": null}));
        // Each profile has its own loopback endpoint, which `AWS_ENDPOINT_URL` would override.
        janitor.env("AWS_CONFIG_FILE", &profiles).without_env("AWS_ENDPOINT_URL").command()
    };
    let calls = || accounts.iter().map(|account| account.ec2.calls().len()).sum::<usize>();

    let all = Vec::from_iter((0..ACCOUNTS).map(|n| format!("a{n}"))).join(",");
    let (cost, output) = measure(world, command(&["fleet", "--profiles", &all]));
    let (report, of_fleet) = (Report(serde_json::from_reader(BufReader::new(output)).unwrap()), calls());
    assert_eq!(
        (report.rows().len(), &report.0["waste"]["idle"]["volumes"]),
        (CLUSTERS * VOLUMES, &json!(CLUSTERS * VOLUMES / 10))
    );
    println!(
        "fleet of {CLUSTERS} clusters with {VOLUMES} volumes each, in {ACCOUNTS} accounts: {cost}; {of_fleet} AWS calls"
    );
    let audit = |(n, name): (usize, &String)| {
        measure(world, command(&["audit", "--context", name, "--profile", &format!("a{}", n % ACCOUNTS)])).0.seconds
    };
    let seconds: f64 = names.iter().enumerate().map(audit).sum();
    println!("{CLUSTERS} audits in turn: {seconds:.1} s; {} AWS calls", calls() - of_fleet);
}
