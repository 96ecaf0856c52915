//! A [`Scene`] as the outside world: what reads of it show, and what steps do to it.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use crate::{
    domain::{
        fixture::{Scene, ago, meta, volume_id},
        inventory::{Coverage, Source, Tracer},
        model::*,
        plan::{Bookkeeping, Call, Destructive, Fact, MarkLocation, Protective},
        policy::ReportOrDelete,
        stored::mark::{Mark, Stage},
    },
    engine::{
        observe::{Confirmation, Listing, Poll, Request, Scope},
        ports::Change,
        sweep::{Applied, Job, StepResult, Target, Work},
    },
};

pub type Edit = fn(&mut Scene);

pub const WATCHED: [Kind; 5] =
    [Kind::PersistentVolume, Kind::VolumeAttachment, Kind::PersistentVolumeClaim, Kind::Pod, Kind::Node];

/// Released volumes from 1 up, due for a detach. The higher the number, the longer it has been marked.
pub fn orphans(count: u32) -> Scene {
    Scene::released().with(|scene| {
        scene.policy.config.snapshot.enabled = false;
        (1..=count).for_each(|number| add_orphan(scene, number, HOUR + MINUTE * number));
    })
}

pub fn add_orphan(scene: &mut Scene, number: u32, marked: Duration) {
    let id = volume_id(number);
    let name = format!("pv-{number}");
    let attached = scene.add_volume(number).last_attached();
    scene.add_pv(&name, number);
    let binding = scene.judge().case(&id).binding(Class::Released);
    let mark = Mark::new(Class::Released, binding, ago(marked), attached, Vec::new());
    scene.add_pv(&name, number).mark = Some(mark.text());
}

pub fn free(scene: &mut Scene, number: u32) {
    let volume = scene.add_volume(number);
    volume.state = VolumeState::Available;
    volume.attachments = Vec::new();
}

/// Volumes from 1 up whose PVs are Retain.
pub fn retained(count: u32) -> Scene {
    Scene::released().with(|scene| {
        for number in 1..=count {
            free(scene, number);
            scene.add_pv(&format!("pv-{number}"), number).deletes = false;
        }
    })
}

/// Claims from 1 up whose owners are due for a warning. Each is in the namespace `team-N`, for the N that `team_of`
/// gives for its number.
pub fn idle_claims(count: u32, team_of: fn(u32) -> u32) -> Scene {
    Scene::released().with(|scene| {
        scene.policy.config.idle.action = ReportOrDelete::Delete;
        scene.policy.config.idle.namespaces = vec!["team-*".into()];
        for number in 1..=count {
            let namespace = format!("team-{}", team_of(number));
            let pv_name = format!("pv-{number}");
            let claim = Claim {
                meta: meta(&namespace, &format!("data-{number}")),
                volume_name: Some(pv_name.as_str().into()),
                unused_since: Some(ago(100 * DAY)),
                ..Claim::default()
            };
            free(scene, number);
            let volume = scene.add_volume(number);
            volume.created = ago(365 * DAY);
            volume.tags.remove(tags::FOR_NAMESPACE);
            let pv = scene.add_pv(&pv_name, number);
            pv.phase = Phase::Bound;
            pv.claim = Some(ClaimRef { key: claim.meta.key.clone(), uid: Some(claim.meta.uid.clone()) });
            let cluster = &mut scene.inventory.cluster;
            cluster.put(Object::Claim(claim));
            cluster.put(Object::Namespace(Namespace { meta: meta("", &namespace), ..Namespace::default() }));
        }
    })
}

/// The pod `web` is past its deletion deadline on a stopped host.
pub fn stuck_pod() -> Scene {
    Scene::healthy().with(|scene| {
        scene.detach();
        scene.stop_host();
        let pod = scene.add_pod("web", None);
        pod.meta.deleted = Some(ago(MINUTE));
        pod.deletion_grace = 30;
    })
}

/// A healthy volume, with a snapshot whose retention has passed.
pub fn old_snapshot() -> Scene {
    Scene::healthy().with(|scene| scene.add_snapshot(SnapshotState::Completed).needed_at = ago(8 * DAY))
}

pub fn version_of(kind: Kind) -> String {
    format!("version of {kind}")
}

fn objects(scene: &Scene) -> Vec<Object> {
    let cluster = &scene.inventory.cluster;
    (cluster.pvs.values().map(|it| Object::Pv(Pv::clone(it).into())))
        .chain(cluster.attachments.values().map(|it| Object::VolumeAttachment(VolumeAttachment::clone(it))))
        .chain(cluster.claims.values().map(|it| Object::Claim(Claim::clone(it))))
        .chain(cluster.pods.values().map(|it| Object::Pod(Pod::clone(it))))
        .chain(cluster.nodes.values().map(|it| Object::Node(Node::clone(it))))
        .chain(cluster.namespaces.values().map(|it| Object::Namespace(Namespace::clone(it))))
        .collect()
}

pub fn changes(before: &Scene, after: &Scene) -> Vec<Change> {
    let is_gone = |it: &Object| after.inventory.cluster.get(it.kind(), &it.meta().key).is_none();
    let put = objects(after).into_iter().filter(|it| !before.inventory.cluster.has(it)).map(Change::Put);
    objects(before).into_iter().filter(is_gone).map(Change::Removed).chain(put).collect()
}

pub fn list(scene: &Scene, began: Time, gone: &BTreeSet<VolumeId>) -> Listing {
    let mut inventory = scene.inventory.clone();
    inventory.listed_at = began.wall;
    let volumes = Vec::from_iter(scene.inventory.account.volumes.values().cloned());
    inventory.traced = Tracer::trace_all(&inventory.cluster, &volumes);
    inventory.take_in_all(volumes, gone);
    if !inventory.lacks(Source::Account) {
        inventory.unlisted().into_iter().for_each(|id| inventory.account.take_in_lookup(id, None));
    }
    let read = WATCHED.into_iter().filter(|kind| !scene.inventory.lacks(Source::Objects(*kind)));
    Listing { began, inventory, versions: read.map(|kind| (kind, version_of(kind))).collect() }
}

pub fn poll(scene: &Scene, opened: Time, needs: Coverage, unlisted: Vec<VolumeId>) -> Poll {
    let account = &scene.inventory.account;
    let mut coverage = Coverage { volumes: needs.volumes, snapshots_of: needs.snapshots_of, ..Coverage::default() };
    coverage.volumes.retain(|id| !unlisted.contains(id));
    Poll {
        opened,
        began: opened,
        unread: Vec::new(),
        lookups: unlisted.iter().map(|id| (id.clone(), Ok(account.volumes.get(id).cloned()))).collect(),
        snapshots: coverage.snapshots_of.iter().filter_map(|id| account.snapshots.get(id)).flatten().cloned().collect(),
        volumes: coverage.volumes.iter().filter_map(|id| account.volumes.get(id)).cloned().collect(),
        coverage,
    }
}

pub fn confirm(scene: &Scene, request: Request) -> Confirmation {
    let instances = request.instances.iter().filter_map(|id| scene.inventory.account.instances.get(id));
    let instances = instances.cloned().collect();
    let mut coverage = Coverage::default();
    let mut found = Vec::new();
    coverage.instances = request.instances;
    for (kind, scope) in request.objects {
        let mut objects = objects(scene);
        objects.retain(|it| it.kind() == kind);
        match &scope {
            Scope::All => {}
            Scope::Namespace(name) => {
                objects.retain(|it| it.meta().key.namespace == *name);
                coverage.namespaces.insert(name.clone());
            }
            Scope::Name(name) => {
                objects.retain(|it| it.meta().key.name == *name);
                if kind == Kind::Node {
                    coverage.nodes.insert(name.clone());
                }
            }
        }
        found.push((kind, scope, objects));
    }
    coverage.writes_of = request.writes_of;
    coverage.last_use_of = request.last_use_of;
    Confirmation {
        others: None,
        writes: None,
        last_use_answers: Default::default(),
        coverage,
        unread: Vec::new(),
        instances,
        objects: found,
    }
}

/// EC2 accepts a detach and leaves it to the test to finish. Anything else is done at once.
pub fn carry_out(scene: &mut Scene, job: Job, now: Timestamp) -> StepResult {
    let volumes = super::driver::purpose(&job).volumes.clone();
    let Job { id, work, target } = job;
    let mut writes = Writes { scene, target, now, facts: Vec::new(), applied: Vec::new() };
    match work {
        Work::Bookkeeping(Bookkeeping::Mark { class, binding, attached, hosts }, _) => {
            writes.store(Some(Mark::new(class, binding, now, attached, hosts)))
        }
        Work::Bookkeeping(Bookkeeping::WarnOwner { claim, binding, expires }, _) => {
            writes.warn(claim, expires);
            writes.store(Some(Mark::new(Class::ExpiredClaim, binding, now, None, Vec::new())))
        }
        Work::Bookkeeping(Bookkeeping::GiveUp(_), _) => writes.reach(Stage::Failed, None),
        Work::Protective(Protective::Unmark(_), _) => writes.store(None),
        Work::Protective(Protective::UpdateState(change), _) => change.apply(writes.scene.state()),
        Work::Protective(Protective::RememberRetained(_), _) => writes.tag(&volumes, tags::RETAINED, "true"),
        Work::Destructive(step, _) => writes.destroy(step),
        work => unimplemented!("{work:?}"),
    }
    StepResult { id, target: writes.target, facts: writes.facts, applied: writes.applied, result: Ok(()) }
}

struct Writes<'a> {
    scene: &'a mut Scene,
    target: Target,
    now: Timestamp,
    facts: Vec<(Fact, Timestamp)>,
    applied: Vec<Applied>,
}

impl Writes<'_> {
    fn destroy(&mut self, step: Destructive) {
        match step {
            Destructive::Snapshot { volume, description, tags, .. } => {
                let snapshot = self.scene.add_snapshot(SnapshotState::Completed);
                snapshot.mark_id = self.target.mark.as_ref().unwrap().id();
                snapshot.free_since = tags.tags.get("ebs-janitor/snapshot-free-since").map(|it| it.parse().unwrap());
                let created = Some(snapshot.id.to_string());
                self.reach(Stage::SnapshotAsked, None);
                let change = CloudChange::CreateSnapshot { volume, description, tags: tags.tags };
                self.applied.push(Applied::Cloud { change, created });
            }
            Destructive::Detach { volume, instance } => {
                self.reach(Stage::Detaching, Some(instance.clone()));
                self.in_ec2(CloudChange::DetachVolume { volume, instance, force: false });
            }
            Destructive::Force { volume, instance, .. } => {
                self.reach(Stage::Forced, Some(instance.clone()));
                self.in_ec2(CloudChange::DetachVolume { volume, instance, force: true });
            }
            Destructive::Delete(volume) => {
                self.scene.inventory.account.volumes.remove(&volume);
                self.facts.push((Fact::Delete(Call::Accepted(())), self.now));
                self.in_ec2(CloudChange::DeleteVolume { volume });
            }
            Destructive::ClearRecords { attachments, pvs } => {
                attachments.iter().for_each(|meta| self.delete(meta.reference(Kind::VolumeAttachment)));
                pvs.iter().for_each(|meta| self.delete(meta.reference(Kind::PersistentVolume)));
            }
            Destructive::DeletePod { pod, .. } => self.delete(pod),
            Destructive::ExpireSnapshot(snapshot) => {
                self.scene.inventory.account.snapshots.clear();
                self.in_ec2(CloudChange::DeleteSnapshot { snapshot });
            }
            step => unimplemented!("{step:?}"),
        }
    }

    fn in_ec2(&mut self, change: CloudChange) {
        self.applied.push(Applied::Cloud { change, created: None });
    }

    fn in_kubernetes(&mut self, change: ClusterChange) {
        self.applied.push(Applied::Cluster { change, finalizers: Vec::new() });
    }

    fn warn(&mut self, claim: ObjectRef, expires: Timestamp) {
        let stored = self.scene.inventory.cluster.claims.get_mut(&claim.key).unwrap();
        Rc::make_mut(stored).expires = Some(expires.to_string().into());
        let warning = Some(ClaimWarning { expires, note: String::new() });
        self.in_kubernetes(ClusterChange::WarnClaim { claim, warning });
    }

    fn delete(&mut self, object: ObjectRef) {
        self.scene.inventory.cluster.remove(object.kind, &object.key);
        self.in_kubernetes(ClusterChange::Delete { object });
    }

    fn tag(&mut self, volumes: &[VolumeId], key: &str, value: &str) {
        for id in volumes {
            self.scene.inventory.account.volumes.get_mut(id).unwrap().tags.insert(key.into(), value.into());
        }
        let resources = volumes.iter().map(VolumeId::to_string).collect();
        self.in_ec2(CloudChange::CreateTags { resources, key: key.into(), value: value.into() });
    }

    fn reach(&mut self, stage: Stage, on: Option<InstanceId>) {
        if let Some(mark) = &self.target.mark {
            self.store(Some(mark.reaching(stage, self.now, on)));
        }
    }

    fn store(&mut self, mark: Option<Mark>) {
        let text = mark.as_ref().map(Mark::text);
        self.facts.push((mark.map_or(Fact::MarkChanged(None), Fact::MarkStored), self.now));
        match self.target.mark_location.clone().unwrap() {
            MarkLocation::Warning(_) => unreachable!("a warning holds no mark"),
            MarkLocation::DiscardTag(id) => self.tag(&[id], tags::DISCARD, &text.unwrap()),
            MarkLocation::Tag(id) => self.tag(&[id], tags::MARK, &text.unwrap()),
            MarkLocation::Pv(pv) => {
                Rc::make_mut(self.scene.inventory.cluster.pvs.get_mut(&pv.key.name).unwrap()).mark = text.clone();
                self.in_kubernetes(ClusterChange::Annotate { pv, mark: text });
            }
        }
    }
}
