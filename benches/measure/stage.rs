//! A large cluster. For each volume it has a PV, a claim and three pods, and every 50th is an orphan.
//!
//! One healthy volume is made through the API, and the rest are copied from it straight into etcd. That takes seconds,
//! where the API would take half an hour. etcd stores the objects as protobuf, so each name must be replaced by a name
//! of the same length.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::harness::{
    Disk, Handle, Host, Value, World, block_on, http_client, json,
    model::{Snapshot, SnapshotSize, SnapshotState, VolumeId},
    text, until,
};

/// The most operations that etcd accepts in one transaction.
const BATCH: usize = 128;

/// Stages a cluster with this many volumes, and returns its orphans.
pub fn cluster(world: &World, volumes: usize) -> Vec<Disk> {
    let hosts: Vec<_> = (0..volumes / 20).map(|_| world.host()).collect();
    let orphans: Vec<_> = hosts.iter().take(volumes / 50).map(|host| world.disk().on(host).failed()).collect();
    let original = world.disk().claimed_as("the-namespace", "claim-of-it").on(&world.worker).bound();
    let pods = pods_of(world, &original);
    copy(world, &original, pods, &hosts, volumes - orphans.len());
    orphans
}

/// Stages this many claims that no pod uses, and whose volumes are free.
pub fn idle_claims(world: &World, claims: usize) {
    let original = world.disk().claimed_as("the-namespace", "claim-of-it").bound();
    copy(world, &original, Vec::new(), std::slice::from_ref(&world.worker), claims);
}

/// Copies a disk and its pods until there are `total` such disks.
fn copy(world: &World, original: &Disk, pods: Vec<Handle>, hosts: &[Host], total: usize) {
    let namespaces: Vec<_> = (0..total.div_ceil(50)).map(|n| world.namespace(&format!("team-{n:08}")).name).collect();
    let last_path = match pods.is_empty() {
        true => "/api/v1/namespaces/the-namespace/persistentvolumeclaims/claim-of-it?resourceVersion=0",
        false => "/api/v1/namespaces/the-namespace/pods/claim-of-it-2?resourceVersion=0",
    };
    let handles = [original.pv.clone(), original.claim.clone()].into_iter().chain(pods);
    let (volume, objects) = (world.volume(original), Vec::from_iter(handles.map(|handle| stored(world, &handle))));
    let mut batch = Vec::new();
    let mut last = String::new();
    for n in 1..total {
        let (host, id): (_, VolumeId) = (&hosts[n % hosts.len()], world.ec2.account().new_id("vol"));
        let (claim, uid) = (format!("data-{n:06}"), format!("c0910000-0000-4000-8000-{n:012}"));
        let pv = format!("pvc-{uid}");
        let names = [
            (original.id.as_str(), id.as_str()),
            (&original.pv.name, &pv),
            (&original.claim.uid, &uid),
            (&original.namespace, &namespaces[n % namespaces.len()]),
            (&original.claim.name, &claim),
            (&world.worker.node.name, &host.node.name),
        ];
        assert!(names.iter().all(|(from, to)| from.len() == to.len()), "{names:?}");
        let renamed = |text: &str| names.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));

        let mut copy = volume.clone();
        copy.id = id.clone();
        copy.attachments.iter_mut().for_each(|attachment| attachment.instance = Some(host.instance.clone()));
        copy.tags.values_mut().for_each(|value| *value = renamed(value).into());
        world.ec2.account().volumes.insert(id.clone(), copy);
        for (key, object) in &objects {
            let [key, value] = [key, object].map(|text| encode(&renamed(text)));
            batch.push(json!({"requestPut": {"key": key, "value": value}}));
        }
        if batch.len() + objects.len() > BATCH {
            commit(world, &mut batch);
        }
        last = renamed(last_path);
    }
    commit(world, &mut batch);
    until("the API server's cache holds every object", || {
        world.kube.try_send("GET", &last, None).is_ok_and(|(status, _)| status == 200)
    });
}

/// Gives each volume a snapshot such as the CSI driver takes.
pub fn snapshots(world: &World) {
    let mut account = world.ec2.account();
    for volume in Vec::from_iter(account.volumes.values().cloned()) {
        let snapshot = Snapshot {
            id: account.new_id("snap"),
            state: SnapshotState::Completed,
            percent: 100,
            started: volume.created,
            archived: false,
            size: SnapshotSize { volume_gib: Some(volume.shape.size_gib), written_bytes: Some(1 << 30) },
            tags: [("CSIVolumeSnapshotName".into(), format!("snapshot-{}", volume.id).into())].into(),
            volume: Some(volume.id),
        };
        account.snapshots.insert(snapshot.id.clone(), snapshot);
    }
}

/// Creates three pods, of which one uses the disk.
fn pods_of(world: &World, disk: &Disk) -> Vec<Handle> {
    let env: Vec<_> = (0..25).map(|n| json!({"name": format!("SETTING_{n}"), "value": "x".repeat(40)})).collect();
    let pods = (0..3).map(|n| {
        let containers = [json!({"name": "main", "image": "example.invalid/main", "env": env})];
        let mut spec = json!({"nodeName": world.worker.node.name, "containers": containers});
        if n > 0 {
            spec["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
        }
        world.pod_with(disk, json!({"metadata": {"name": format!("{}-{n}", disk.claim.name)}, "spec": spec}))
    });
    pods.collect()
}

/// The object's key and value in etcd.
fn stored(world: &World, handle: &Handle) -> (String, String) {
    let object = world.kube.get(handle);
    let scope = object["metadata"]["namespace"].as_str().map(|name| format!("{name}/")).unwrap_or_default();
    let key = format!("/registry/{}s/{scope}{}", text(&object["kind"]).to_lowercase(), handle.name);
    let value = decode(text(&etcd(world, "range", json!({"key": encode(&key)}))["kvs"][0]["value"]));
    (key, value)
}

fn commit(world: &World, batch: &mut Vec<Value>) {
    etcd(world, "txn", json!({"success": std::mem::take(batch)}));
}

fn etcd(world: &World, call: &str, body: Value) -> Value {
    let request = http_client().post(format!("{}/v3/kv/{call}", world.etcd_url())).json(&body);
    block_on(async { request.send().await?.error_for_status()?.json().await }).unwrap()
}

/// Decodes base64 to one character for each byte, so that protobuf can be edited as text.
fn decode(base64: &str) -> String {
    BASE64_STANDARD.decode(base64).unwrap().into_iter().map(char::from).collect()
}

fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text.chars().map(|c| c as u8).collect::<Vec<_>>())
}
