//! One cluster and one AWS account for one test, with the queries and assertions that tests share.

use std::{
    fs,
    path::PathBuf,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
    thread,
};

use super::{
    DETACH_TIMEOUT_SECONDS, Disk, Ec2, Handle, Host, Kube, Relay, Scratch, Tethered, Value, await_some,
    control_plane::Loan,
    model::{Snapshot, SnapshotState, Volume},
    until,
};

pub const CLUSTER: &str = "test";
pub const OWNED_TAG: &str = "kubernetes.io/cluster/test";
pub const REGION: &str = "us-east-1";
pub const ZONE: &str = "us-east-1a";
pub const KEEP: &str = "ebs-janitor/keep";
pub const RETAINED: &str = "ebs-janitor/retained";
pub const MARK: &str = "ebs-janitor/mark";

pub struct World {
    pub ec2: Ec2,
    pub kube: Kube,
    /// A host that every world starts with.
    pub worker: Host,
    pub folder: Scratch,
    pub(super) binary: PathBuf,
    serial: AtomicU32,
    relay: OnceLock<Relay>,
    controllers: Mutex<Option<Tethered>>,
    /// This field is dropped last, so that nothing still uses the cluster when the next test gets it.
    pub(super) plane: Loan,
}

impl World {
    /// Waits for a free cluster. The pool is small, so only a few tests may hold two worlds at once.
    pub fn new() -> Self {
        Self::with_binary(env!("CARGO_BIN_EXE_ebs-janitor"))
    }

    pub fn with_binary(binary: impl Into<PathBuf>) -> Self {
        Self::in_account(Ec2::new(), binary)
    }

    /// A second cluster in the same account. A test must tag that cluster's disks with its name.
    pub fn neighbour(&self, name: &str) -> Self {
        let neighbour = Self::in_account(self.ec2.clone(), &self.binary);
        let tags = [(format!("kubernetes.io/cluster/{name}").into(), "owned".into())].into();
        self.ec2.account().instances.get_mut(&neighbour.worker.instance).unwrap().tags = tags;
        neighbour
    }

    fn in_account(ec2: Ec2, binary: impl Into<PathBuf>) -> Self {
        let plane = Loan::take();
        let kube = plane.kube.clone();
        Self {
            worker: Host::stage(&ec2, &kube),
            ec2,
            kube,
            folder: Scratch::create(),
            binary: binary.into(),
            serial: AtomicU32::new(1),
            relay: OnceLock::new(),
            controllers: Mutex::default(),
            plane,
        }
    }

    pub(super) fn next_serial(&self) -> u32 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    /// A name that nothing else in this world has.
    pub fn unique(&self, prefix: &str) -> String {
        format!("{prefix}-{}", self.next_serial())
    }

    /// Writes a file into the world's folder, and returns its path.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.folder.join(name);
        fs::write(&path, contents).unwrap();
        path.display().to_string()
    }

    /// The relay in front of the API server. Only janitors that start after the first call of this method use it.
    pub fn relay(&self) -> &Relay {
        self.relay.get_or_init(|| Relay::new(self.kube.clone()))
    }

    pub(super) fn kubernetes_url_for(&self, master: &str) -> String {
        self.relay.get().map_or_else(|| self.kube.url.clone(), |relay| relay.url_for(master))
    }

    /// Starts kube-controller-manager. It takes some seconds to begin work.
    pub fn start_controllers(&self) {
        self.controllers.lock().unwrap().get_or_insert_with(|| self.plane.start_controllers());
    }

    /// Starts kube-controller-manager with the AWS provider, which provisions, attaches and deletes in this world's
    /// EC2.
    pub fn start_in_tree_controllers(&self) {
        self.controllers.lock().unwrap().get_or_insert_with(|| self.plane.start_in_tree_controllers(&self.ec2.url()));
    }

    /// Starts the real scheduler, which runs until the result is dropped.
    #[must_use]
    pub fn start_controllers_with_stateful_sets(&self) -> Tethered {
        self.plane.start_controllers_with_stateful_sets()
    }

    pub fn start_scheduler(&self) -> Tethered {
        self.plane.start_scheduler()
    }

    pub fn stop_controllers(&self) {
        self.controllers.lock().unwrap().take();
    }

    pub fn etcd_url(&self) -> &str {
        &self.plane.etcd_url
    }

    pub fn state_dir(&self, master: &str) -> PathBuf {
        self.folder.join(format!("state-{master}"))
    }

    pub fn journal(&self, master: &str) -> Vec<Value> {
        let lines = fs::read_to_string(self.state_dir(master).join("journal.jsonl")).unwrap_or_default();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn lease_handle() -> Handle {
        Handle::new("coordination.k8s.io/v1", "Lease", Some("kube-system"), "ebs-janitor")
    }

    pub fn state_handle() -> Handle {
        Handle::new("v1", "ConfigMap", Some("kube-system"), "ebs-janitor-state")
    }

    pub fn shared_state(&self) -> Value {
        serde_json::from_str(self.kube.get(&Self::state_handle())["data"]["state.json"].as_str().unwrap()).unwrap()
    }

    pub fn lease(&self) -> Option<Value> {
        self.kube.find(&Self::lease_handle())
    }

    /// Waits until a janitor holds the Lease, and returns the holder's name.
    #[track_caller]
    pub fn await_leader(&self) -> String {
        await_some("a janitor holds the Lease", || self.lease_holder())
    }

    pub fn lease_holder(&self) -> Option<String> {
        self.lease()?["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty()).map(str::to_owned)
    }

    #[track_caller]
    pub fn volume(&self, disk: &Disk) -> Volume {
        self.ec2.account().volumes.get(&disk.id).cloned().unwrap_or_else(|| panic!("{} is gone", disk.id))
    }

    pub fn edit_volume(&self, disk: &Disk, edit: impl FnOnce(&mut Volume)) {
        edit(self.ec2.account().volumes.get_mut(&disk.id).unwrap());
    }

    /// The disk's snapshots, oldest first.
    pub fn snapshots_of(&self, disk: &Disk) -> Vec<Snapshot> {
        let account = self.ec2.account();
        let of_disk = account.snapshots.values().filter(|snapshot| snapshot.volume.as_ref() == Some(&disk.id));
        let mut snapshots = Vec::from_iter(of_disk.cloned());
        snapshots.sort_by_key(|snapshot| snapshot.started);
        snapshots
    }

    #[track_caller]
    pub fn last_snapshot_of(&self, disk: &Disk) -> Snapshot {
        self.snapshots_of(disk).pop().unwrap_or_else(|| panic!("{} has no snapshot", disk.id))
    }

    /// The mark on the disk's PV or, if there is none, on the volume.
    pub fn mark(&self, disk: &Disk) -> Option<String> {
        match self.kube.find(&disk.pv) {
            Some(pv) => pv["metadata"]["annotations"][MARK].as_str().map(str::to_owned),
            None => self.volume(disk).tags.get(MARK).map(ToString::to_string),
        }
    }

    /// Rewrites the mark on a PV. Moving the mark's times back is quicker than waiting.
    pub fn edit_mark(&self, disk: &Disk, edit: impl FnOnce(&mut Value)) {
        let mut mark = serde_json::from_str(&self.mark(disk).unwrap()).unwrap();
        edit(&mut mark);
        self.kube.annotate(&disk.pv, MARK, Some(&mark.to_string()));
    }

    pub fn is_deleted(&self, disk: &Disk) -> bool {
        self.ec2.account().deleted.contains_key(&disk.id)
    }

    /// Whether the volume and its PV are both gone.
    pub fn is_cleared(&self, disk: &Disk) -> bool {
        self.is_deleted(disk) && self.kube.is_removed(&disk.pv)
    }

    #[track_caller]
    pub fn await_cleared(&self, disk: &Disk) {
        until(&format!("{} is cleared", disk.id), || self.is_cleared(disk));
    }

    #[track_caller]
    pub fn await_step(&self, disk: &Disk, step: &str) {
        until(&format!("{} gets {step}", disk.id), || self.ec2.steps(disk).iter().any(|taken| taken == step));
    }

    /// Asserts that the steps came in a safe order. A snapshot began before any detach. A plain detach had its full
    /// time before any force. A snapshot that began after the detach was complete before the janitor's delete.
    #[track_caller]
    pub fn assert_steps_kept_their_order(&self, disk: &Disk) {
        let accepted = self.ec2.calls_where(|call| call.is_write() && call.is_about(disk) && call.error.is_none());
        let first = |step: &str| accepted.iter().find(|call| call.step() == step).map(|call| call.at);
        let last = |step: &str| accepted.iter().rfind(|call| call.step() == step).map(|call| call.at);
        if let Some(detached) = first("DetachVolume") {
            assert!(first("CreateSnapshot").unwrap() < detached, "{} was detached with no snapshot", disk.id);
        }
        if let Some(forced) = first("ForceDetach") {
            let waited = forced - first("DetachVolume").unwrap();
            assert!(waited.as_secs() >= DETACH_TIMEOUT_SECONDS, "{} was forced after only {waited:?}", disk.id);
        }
        if let Some(deleted) = first("DeleteVolume") {
            let begun = last("CreateSnapshot").unwrap();
            assert!(Some(begun) > last("ForceDetach").or(last("DetachVolume")), "{} has no last snapshot", disk.id);
            let saved = begun + self.ec2.account().behaviour.snapshot_takes;
            assert!(deleted >= saved, "{} was deleted before its last snapshot completed", disk.id);
        }
    }

    /// Asserts that the volume and its PV are gone. One completed snapshot must remain, or two if the janitor detached
    /// the volume.
    #[track_caller]
    pub fn assert_cleared(&self, disk: &Disk) {
        let steps = self.ec2.steps(disk);
        assert!(self.is_deleted(disk), "{} was not deleted; its steps were {steps:?}", disk.id);
        assert!(self.kube.is_removed(&disk.pv), "the PV of {} is left", disk.id);
        let took = |step: &str| steps.iter().any(|taken| taken == step);
        let expected = match (took("DetachVolume"), took("DeleteVolume")) {
            (false, _) => 1..=1,
            (true, true) => 2..=2,
            // Somebody else deleted the volume, perhaps before the second snapshot.
            (true, false) => 1..=2,
        };
        let states = Vec::from_iter(self.snapshots_of(disk).iter().map(|snapshot| snapshot.state));
        assert!(
            expected.contains(&states.len()) && states.iter().all(|state| *state == SnapshotState::Completed),
            "the snapshots of {} are {states:?}, after {steps:?}",
            disk.id
        );
    }

    /// Asserts that nobody tried to snapshot, detach or delete the volume, or deleted its PV. A mark is allowed.
    #[track_caller]
    pub fn assert_untouched(&self, disk: &Disk) {
        let steps = self.ec2.steps(disk);
        assert!(steps.is_empty(), "{} should be left alone, but got {steps:?}", disk.id);
        assert!(disk.pv.uid.is_empty() || self.kube.is_intact(&disk.pv), "the PV of {} was deleted", disk.id);
    }

    /// Asserts that EC2 got no write at all, and that the disk's PV has no mark.
    #[track_caller]
    pub fn assert_nothing_written(&self, disk: &Disk) {
        let writes = self.ec2.writes();
        assert!(writes.is_empty(), "EC2 was written to: {writes:?}");
        self.assert_untouched(disk);
        assert_eq!(self.mark(disk), None);
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // The server and the hooks hold handles to the EC2 that owns them. Break that cycle, or EC2 is never freed.
        self.ec2.stop();
        self.ec2.clear_hooks();
        if thread::panicking() {
            if self.controllers.lock().is_ok_and(|controllers| controllers.is_some()) {
                let log = self.plane.controllers_log();
                let lines: Vec<_> = log.lines().collect();
                eprintln!(
                    "--- the log of kube-controller-manager\n{}",
                    lines[lines.len().saturating_sub(30)..].join("\n")
                );
            }
            let calls = self.ec2.calls();
            eprintln!("--- the last of {} EC2 calls", calls.len());
            for call in &calls[calls.len().saturating_sub(40)..] {
                let subject = ["VolumeId", "ResourceId.1", "SnapshotId"].iter().find_map(|name| call.param(name));
                let (at, error) = (call.at - calls[0].at, call.error.as_deref().unwrap_or_default());
                eprintln!("{at:7.1?} {} {} {} {error}", call.caller, call.step(), subject.unwrap_or_default());
            }
        }
    }
}
