//! One volume in a small cluster, for the tests of the pure modules to vary.

use std::{rc::Rc, time::Duration};

use crate::domain::{
    inventory::{Census, Context, Host, Inventory, Neighbours, NotRead, OtherClusters, Source, UnreadContext},
    judge::{Judge, Reason, Verdict},
    model::*,
    plan::{Assessment, Memory, Next, Planner},
    policy::{DiscardOptions, Order, Policy, ReportOrDelete, ReportOrDetach, Scope},
    stored::{
        mark::{Mark, Stage},
        snapshot::SafetySnapshot,
        state::{State, Terminated},
    },
};

pub const SECOND: Duration = Duration::from_secs(1);
pub const OWNER_TAG: &str = "kubernetes.io/cluster/prod";

pub fn now() -> Timestamp {
    "2026-06-01T12:00:00Z".parse().unwrap()
}

pub fn ago(span: Duration) -> Timestamp {
    now() - span
}

pub fn volume_id(number: u32) -> VolumeId {
    format!("vol-{number:017x}").parse().unwrap()
}

pub fn host_id(number: u32) -> InstanceId {
    format!("i-{number:017x}").parse().unwrap()
}

pub fn meta(namespace: &str, name: &str) -> Meta {
    Meta {
        key: Key::new(namespace, name),
        uid: format!("uid-{name}").into(),
        created: ago(30 * DAY),
        ..Meta::default()
    }
}

pub fn tag_map<const N: usize>(pairs: [(&str, &str); N]) -> Tags {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn attachment(host: u32) -> Attachment {
    Attachment {
        instance: Some(host_id(host)),
        device: "/dev/xvdba".into(),
        state: AttachmentState::Attached,
        since: ago(20 * DAY),
        delete_on_termination: false,
        resource: None,
    }
}

/// An inventory in which every source has been read and is empty.
pub fn empty_inventory() -> Inventory {
    let mut inventory = Inventory::unread("us-east-1".into(), now());
    for source in Source::all() {
        inventory.note_read(source, Ok(()));
    }
    inventory
}

/// Volume 1, its PV `pv-1` for the claim `shop/data`, and `node-1` and `node-2` on hosts 1 and 2.
/// Every action is switched on, but for taking over and deleting stale records.
#[derive(Clone)]
pub struct Scene {
    pub inventory: Inventory,
    pub policy: Policy,
    pub memory: Memory,
}

impl Scene {
    /// The incident: the PV is Failed, the claim is gone, and the volume is attached to host 1.
    pub fn released() -> Self {
        let inventory = empty_inventory();
        let mut scene = Self { inventory, policy: Policy::default(), memory: Memory::default() };
        let config = &mut scene.policy.config;
        config.released.take_over = false;
        config.untracked.action = ReportOrDelete::Delete;
        config.untracked.max_share = 1.0;
        config.stale_attachments.action = ReportOrDetach::Detach;
        config.stuck_pods.action = ReportOrDelete::Delete;
        for name in ["kube-system", "shop"] {
            scene.inventory.cluster.put(Object::Namespace(Namespace { meta: meta("", name), ..Namespace::default() }));
        }
        for number in [1, 2] {
            let id = host_id(number);
            let tags = tag_map([(OWNER_TAG, "owned")]);
            let meta = meta("", &format!("node-{number}"));
            let instance = Some(id.clone());
            scene.inventory.cluster.put(Object::Node(Node { meta, instance, ready: true, ..Node::default() }));
            let host = Instance {
                id: id.clone(),
                state: InstanceState::Running,
                root_device: None,
                managed: false,
                owner: None,
                tags,
            };
            scene.inventory.account.instances.insert(id, host);
        }
        scene.add_volume(1);
        scene.add_pv("pv-1", 1);
        scene
    }

    /// The PV is Bound, and the pod `web` on `node-1` uses it.
    pub fn healthy() -> Self {
        Self::stale().with(|scene| _ = scene.add_pod("web", Some("node-1")))
    }

    /// The PV is Bound, and the volume is attached to a node that has no pod for it.
    pub fn stale() -> Self {
        Self::released().with(|scene| {
            scene.pv().phase = Phase::Bound;
            scene.add_claim();
        })
    }

    pub fn untracked() -> Self {
        Self::released().with(|scene| scene.inventory.cluster.pvs.clear())
    }

    pub fn vanished() -> Self {
        Self::released().with(|scene| scene.inventory.account.take_in_lookup(volume_id(1), None))
    }

    /// The volume is free, and has a Released PV whose reclaim policy is Retain.
    pub fn retained() -> Self {
        Self::released().with(|scene| {
            scene.detach();
            scene.pv().phase = Phase::Released;
            scene.pv().deletes = false;
        })
    }

    /// Gives the order to discard volume 1 in its present state.
    pub fn discarding(self) -> Self {
        self.discarding_on(&DiscardOptions::default())
    }

    pub fn discarding_on(mut self, options: &DiscardOptions) -> Self {
        self.policy.order = self.judge().order_to_discard(&[volume_id(1)].into(), &Default::default(), "sre", options);
        self
    }

    /// An account with no cluster at hand and none alive. Volume 1 is free, and tagged for the cluster `ci`.
    pub fn abandoned() -> Self {
        let mut scene = Self::untracked().with(Scene::detach);
        scene.volume().tags = tag_map([("kubernetes.io/cluster/ci", "owned"), (tags::CSI_VOLUME_NAME, "pvc-uid-data")]);
        let others = OtherClusters { census: Some(Census::new([], Some(&[]), Some(&[])).into()), ..Default::default() };
        scene.inventory = Inventory::of_account("us-east-1".into(), now(), scene.inventory.account.volumes, others);
        scene
    }

    pub fn census(&mut self) -> &mut Census {
        Rc::make_mut(self.inventory.others.census.as_mut().unwrap())
    }

    pub fn neighbours(&mut self) -> &mut Neighbours {
        Rc::make_mut(&mut self.inventory.others.neighbours)
    }

    /// Adds a running instance to the census, with the tags of these clusters.
    pub fn launch(&mut self, number: u32, clusters: &[&str]) {
        let host = Host { state: InstanceState::Running, clusters: clusters.iter().map(|&name| name.into()).collect() };
        self.census().hosts.insert(host_id(number), host);
    }

    /// Adds the cluster of another scene as a neighbour, under this context name. Returns its index among the
    /// neighbours.
    pub fn read_neighbour(&mut self, name: &str, other: &Scene) -> usize {
        self.neighbours().add(context(name), &other.inventory.cluster)
    }

    pub fn fail_to_read(&mut self, name: &str, why: NotRead, hosts: &[u32]) {
        let instances = hosts.iter().copied().map(host_id).collect();
        self.neighbours().unread.push(UnreadContext { context: context(name), why, instances });
    }

    pub fn scope(&mut self) -> &mut Scope {
        self.policy.order.scope_mut()
    }

    /// The PV is released and was marked an hour ago, so its grace period is over.
    pub fn due() -> Self {
        Self::released().with(|scene| _ = scene.mark(HOUR))
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn add_volume(&mut self, number: u32) -> &mut Volume {
        let shape = Shape { zone: "us-east-1a".into(), volume_type: "gp3".into(), size_gib: 100, ..Shape::default() };
        let tags = tag_map([
            (OWNER_TAG, "owned"),
            (tags::CSI_VOLUME_NAME, "pvc-uid-data"),
            (tags::FOR_NAMESPACE, "shop"),
            (tags::FOR_CLAIM, "data"),
        ]);
        let id = volume_id(number);
        let state = VolumeState::InUse;
        let attachments = vec![attachment(1)];
        let volume = Volume {
            id: id.clone(),
            state,
            shape,
            created: ago(25 * DAY),
            managed: false,
            owner: None,
            attachments,
            tags,
        };
        self.inventory.account.volumes.entry(id).or_insert(volume)
    }

    pub fn add_pv(&mut self, name: &str, volume: u32) -> &mut Pv {
        let pv = Pv {
            meta: meta("", name),
            phase: Phase::Failed,
            deletes: true,
            claim: Some(ClaimRef { key: Key::new("shop", "data"), uid: Some("uid-data".into()) }),
            handle: volume_id(volume).as_str().into(),
            volume: Some(volume_id(volume)),
            spec: PvSpec { driver: CSI_DRIVERS[0].into(), storage_class: "fast".into(), ..PvSpec::default() },
            ..Pv::default()
        };
        Rc::make_mut(self.inventory.cluster.pvs.entry(name.into()).or_insert(pv.into()))
    }

    pub fn add_claim(&mut self) -> &mut Claim {
        let claim = Claim { meta: meta("shop", "data"), volume_name: Some("pv-1".into()), ..Claim::default() };
        Rc::make_mut(self.inventory.cluster.claims.entry(claim.meta.key.clone()).or_insert(claim.into()))
    }

    /// Adds a pod that names the claim.
    pub fn add_pod(&mut self, name: &str, node: Option<&str>) -> &mut Pod {
        let pod =
            Pod { meta: meta("shop", name), node: node.map(Into::into), claims: vec!["data".into()], ..Pod::default() };
        Rc::make_mut(self.inventory.cluster.pods.entry(pod.meta.key.clone()).or_insert(pod.into()))
    }

    /// Adds the VolumeAttachment of the PV on `node-1`.
    pub fn add_record(&mut self) -> &mut VolumeAttachment {
        let record = VolumeAttachment {
            meta: meta("", "csi-1"),
            node: "node-1".into(),
            pv: Some("pv-1".into()),
            attacher: CSI_DRIVERS[0].into(),
            attached: true,
            ..VolumeAttachment::default()
        };
        Rc::make_mut(self.inventory.cluster.attachments.entry("csi-1".into()).or_insert(record.into()))
    }

    /// Adds a snapshot that is an hour old. It belongs to the volume's valid mark, if there is one.
    pub fn add_snapshot(&mut self, state: SnapshotState) -> &mut SafetySnapshot {
        let mark_id = self.assess(|assessment| assessment.mark.as_ref().map(Mark::id)).unwrap_or_default();
        let snapshots = self.inventory.account.snapshots.entry(volume_id(1)).or_default();
        snapshots.push(SafetySnapshot {
            id: format!("snap-{:08x}", snapshots.len() + 1).parse().unwrap(),
            volume: volume_id(1),
            state,
            percent: 40,
            started: ago(HOUR),
            needed_at: ago(HOUR),
            cluster_uid: "uid-kube-system".into(),
            mark_id,
            earlier_failures: 0,
            free_since: None,
            retention: Some(7 * DAY),
            keep: false,
            archived: false,
            is_tied_to_cluster: false,
            cluster_names: Vec::new(),
            size_gib: Some(100),
            written_bytes: None,
            is_for_claim: false,
        });
        snapshots.last_mut().unwrap()
    }

    /// A completed snapshot that this process took an hour ago, and since which it has seen the volume free.
    pub fn add_last_snapshot(&mut self) -> &mut SafetySnapshot {
        self.see_free_since(ago(HOUR));
        let snapshot = self.add_snapshot(SnapshotState::Completed);
        snapshot.free_since = Some(ago(HOUR));
        snapshot
    }

    /// Detaches the volume, and records one read a minute that shows it free, from `since` until now.
    pub fn see_free_since(&mut self, since: Timestamp) {
        self.detach();
        let volume = self.volume().clone();
        for read in std::iter::successors(Some(since), |read| Some(*read + MINUTE)).take_while(|read| *read <= now()) {
            self.memory.removal.note_read(&volume, &[], read);
        }
    }

    pub fn volume(&mut self) -> &mut Volume {
        self.inventory.account.volumes.get_mut(&volume_id(1)).unwrap()
    }

    pub fn attachment(&mut self) -> &mut Attachment {
        &mut self.volume().attachments[0]
    }

    pub fn pv(&mut self) -> &mut Pv {
        Rc::make_mut(self.inventory.cluster.pvs.get_mut("pv-1").unwrap())
    }

    pub fn node(&mut self) -> &mut Node {
        Rc::make_mut(self.inventory.cluster.nodes.get_mut("node-1").unwrap())
    }

    pub fn host(&mut self) -> &mut Instance {
        self.inventory.account.instances.get_mut(&host_id(1)).unwrap()
    }

    pub fn state(&mut self) -> &mut State {
        Rc::make_mut(&mut self.inventory.cluster.state)
    }

    pub fn tag(&mut self, key: &str, value: &str) {
        self.volume().tags.insert(key.into(), value.into());
    }

    pub fn detach(&mut self) {
        self.volume().attachments.clear();
        self.volume().state = VolumeState::Available;
    }

    pub fn stop_host(&mut self) {
        self.host().state = InstanceState::Stopped;
    }

    /// Host 1 was seen terminated this long ago, and EC2 has since forgotten it.
    pub fn remember_host_terminated(&mut self, age: Duration, ours: bool) {
        self.inventory.account.instances.remove(&host_id(1));
        self.state().terminated.insert(host_id(1), Terminated { seen: ago(age), ours });
    }

    pub fn cannot_read(&mut self, source: Source) {
        self.inventory.note_read(source, Err(Fault::refusal("forbidden")));
    }

    /// Marks the volume with its present class. The mark is `age` old.
    pub fn mark(&mut self, age: Duration) -> Mark {
        let mark = self.assess(|Assessment { case, verdict, .. }| {
            let class = verdict.class.unwrap();
            let hosts = if class == Class::StaleAttachment { vec![host_id(1)] } else { Vec::new() };
            Mark::new(class, case.binding(class), ago(age), case.volume.unwrap().last_attached(), hosts)
        });
        self.store(&mark);
        mark
    }

    /// Records in the mark that the removal reached `stage` on host 1, `age` ago.
    pub fn reach(&mut self, stage: Stage, age: Duration) -> Mark {
        let mark = self.assess(|assessment| assessment.mark.clone()).unwrap();
        let mark = mark.reaching(stage, ago(age), Some(host_id(1)));
        self.store(&mark);
        mark
    }

    /// Stores the mark where the janitor would: on the PV or in a tag.
    pub fn store(&mut self, mark: &Mark) {
        if mark.class == Class::Discarded {
            self.tag(tags::DISCARD, &mark.text());
        } else if let Some(pv) = self.inventory.cluster.pvs.get_mut("pv-1") {
            Rc::make_mut(pv).mark = Some(mark.text());
        } else {
            self.tag(tags::MARK, &mark.text());
        }
    }

    pub fn judge(&self) -> Judge<'_> {
        Judge::new(&self.inventory, &self.policy, now())
    }

    pub fn assess<T>(&self, read: impl FnOnce(&Assessment) -> T) -> T {
        let judge = self.judge();
        let id = volume_id(1);
        read(&Planner::new(&judge).assess(judge.case(&id), &self.memory))
    }

    pub fn verdict(&self) -> Verdict {
        self.assess(|assessment| assessment.verdict.clone())
    }

    /// The action and the reason of the verdict on volume 1.
    pub fn ruling(&self) -> (Action, Reason) {
        let verdict = self.verdict();
        (verdict.action, verdict.finding.reason)
    }

    pub fn next(&self) -> Option<Next> {
        self.assess(|assessment| assessment.next.clone())
    }

    /// The name of the next step, if what comes next is a step.
    pub fn step(&self) -> Option<&'static str> {
        if let Next::Do(step) = self.next()? { Some(step.name()) } else { None }
    }
}

impl Order {
    pub fn scope_mut(&mut self) -> &mut Scope {
        let Order::Sweep(scope) = self else { panic!("a discard has no scope") };
        scope
    }
}

pub fn context(name: &str) -> Context {
    Context { name: name.into(), ..Context::default() }
}

/// A read of the scene's volume that comes back without it.
pub fn unlist(scene: &mut Scene) {
    scene.inventory.account.replace_volumes(&[volume_id(1)], Vec::new());
}

/// A proptest configuration that is quick, and that tries the same cases on every run.
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases: 256, rng_seed, failure_persistence: None, ..Default::default() }
}
