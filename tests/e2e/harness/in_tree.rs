//! Kubernetes 1.20 with its own AWS provider. The provider may call the metadata address, so it runs in a network
//! namespace that has only loopback.

use std::{
    env,
    fs::{self, File},
    process::{Command, Stdio},
    thread,
};

use super::{Disk, Handle, Scratch, Tethered, World, await_some, json, output_of, text};

const ISOLATED: &str = "EBS_JANITOR_TEST_ISOLATED";
/// A script that does `ip link set lo up` on systems without iproute2. 0x8914 is SIOCSIFFLAGS.
const RAISE_LOOPBACK: &str =
    "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))";

/// Runs the calling test again in a network namespace of its own, and there gives it a world on Kubernetes 1.20.
pub fn with_in_tree_world(test: impl FnOnce(&World)) {
    if env::var_os(ISOLATED).is_some() {
        assert_isolated();
        output_of(Command::new("python3").args(["-c", RAISE_LOOPBACK]));
        return test(&World::new());
    }
    let assets = env::var_os("IN_TREE_ASSETS")
        .expect("IN_TREE_ASSETS should name a folder with etcd and Kubernetes 1.20; tests/run sets it");
    let folder = Scratch::create();
    let log = File::create(folder.join("log")).unwrap();
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--user", "--map-root-user", "--net"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture", "--color=never"])
        .env(ISOLATED, "1")
        .env("KUBEBUILDER_ASSETS", assets)
        .stdin(Stdio::null())
        .stdout(log.try_clone().unwrap())
        .stderr(log);
    let status = Tethered::spawn(&mut unshare).child.wait().unwrap();
    let log = fs::read_to_string(folder.join("log")).unwrap();
    eprintln!("{log}");
    assert!(status.success() && log.contains("ok. 1 passed"), "the test did not pass in its namespace: {status}");
}

/// Asserts that only loopback can be reached. The check looks at routes and not at devices, because some kernels put
/// idle tunnel devices in every namespace.
pub(super) fn assert_isolated() {
    let ipv4 = fs::read_to_string("/proc/net/route").unwrap();
    let ipv6 = fs::read_to_string("/proc/net/ipv6_route").unwrap_or_default();
    let only_loopback = ipv4.lines().skip(1).chain(ipv6.lines()).all(|route| route.ends_with(" lo"));
    assert!(env::var_os(ISOLATED).is_some() && only_loopback, "the AWS provider may run only in with_in_tree_world");
}

impl World {
    /// Waits until the controller has bound the claim, and returns the disk behind it.
    #[track_caller]
    pub fn await_bound(&self, claim: &Handle) -> Disk {
        let bound = await_some(&format!("{} is bound", claim.name), || {
            self.kube.find(claim).filter(|claim| claim["status"]["phase"] == "Bound")
        });
        let pv = self.kube.get(&Handle::new("v1", "PersistentVolume", None, text(&bound["spec"]["volumeName"])));
        let source = text(&pv["spec"]["awsElasticBlockStore"]["volumeID"]);

        // Only staging can make a `Disk`, so stage a disk and then point it at the controller's volume.
        let mut disk = self.disk().in_tree().untracked();
        self.ec2.account().volumes.remove(&disk.id);
        disk.id = source.rsplit('/').next().unwrap().parse().unwrap();
        disk.pv = Handle::of(&pv);
        disk.namespace = text(&bound["metadata"]["namespace"]).to_owned();
        disk.claim = claim.clone();
        disk
    }

    /// A pod on the worker that mounts the disk's claim. The controller attaches nothing that is not mounted.
    pub fn mounting_pod(&self, disk: &Disk) -> Handle {
        let mount = json!({"name": "data", "mountPath": "/data"});
        let container = json!({"name": "main", "image": "example.invalid/main", "volumeMounts": [mount]});
        self.pod_with(disk, json!({"spec": {"nodeName": self.worker.node.name, "containers": [container]}}))
    }
}
