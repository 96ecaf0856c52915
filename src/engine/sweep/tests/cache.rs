//! What each change does to the cache, and whom it sends back to the planner.

use std::{collections::BTreeSet, rc::Rc};

use super::{
    driver::ids,
    world::{self, Edit},
};
use crate::{
    domain::{
        fixture::*,
        inventory::Absence,
        judge::Index,
        model::*,
        plan::Subject,
        policy::Protection,
        stored::{
            snapshot::{NEEDED_AT, PINNED},
            state::{Pause, State},
        },
    },
    engine::{
        observe::Scope,
        ports::Change,
        sweep::{Applied, cache::Cache},
    },
};

fn cache_of(scene: &Scene) -> Cache {
    Cache::of(scene.inventory.clone())
}

/// The cache of a scene once the watches have delivered an edit.
fn after(scene: Scene, edit: impl FnOnce(&mut Scene)) -> Cache {
    let mut cache = cache_of(&scene);
    for change in world::changes(&scene, &scene.clone().with(edit)) {
        cache.apply(change, &Protection::default());
    }
    assert_eq!(cache.index, Index::new(&cache.inventory.cluster));
    cache
}

fn touched(scene: Scene, edit: impl FnOnce(&mut Scene)) -> BTreeSet<VolumeId> {
    after(scene, edit).changes.touched.volumes
}

fn after_own_write(scene: &Scene, applied: Applied) -> Cache {
    let mut cache = cache_of(scene);
    cache.apply_own_write(&applied, &ids([1]), now(), &Protection::default());
    cache
}

fn in_ec2(scene: &Scene, change: CloudChange) -> Cache {
    after_own_write(scene, Applied::Cloud { change, created: None })
}

fn in_kubernetes(scene: &Scene, change: ClusterChange, finalizers: &[&str]) -> Cache {
    after_own_write(scene, Applied::Cluster { change, finalizers: finalizers.iter().map(|it| (*it).into()).collect() })
}

fn pod(name: &str) -> Subject {
    Subject::Pod(Key::new("shop", name))
}

fn pv_1() -> ObjectRef {
    meta("", "pv-1").reference(Kind::PersistentVolume)
}

#[test]
fn a_change_that_changes_nothing_touches_nothing() {
    let mut scene = Scene::healthy();
    let protect = Protection::default();
    let mut cache = cache_of(&scene);
    cache.apply(Change::Put(Object::Pv(scene.pv().clone().into())), &protect);
    cache.apply(
        Change::Removed(Object::Claim(Claim { meta: meta("shop", "other"), volume_name: None, ..Claim::default() })),
        &protect,
    );
    cache.apply(Change::Put(Object::Pod(Pod { meta: meta("shop", "diskless"), ..Pod::default() })), &protect);
    cache.apply(Change::Bookmark, &protect);
    assert!(cache.changes.is_empty());
}

#[test]
fn a_pv_touches_the_volume_that_it_named_and_the_one_that_it_names() {
    let changes = after(Scene::healthy(), |scene| scene.pv().volume = Some(volume_id(2))).changes;
    assert!(!changes.is_empty());
    assert_eq!((changes.touched.volumes, changes.touched.namespaces), (ids([1, 2]), [].into()));
}

#[test]
fn a_claim_touches_its_namespace_and_the_volumes_that_either_side_of_a_binding_names() {
    let scene = || Scene::released().with(|scene| scene.add_pv("pv-2", 2).claim = None);
    let changes = after(scene(), |scene| scene.add_claim().volume_name = Some("pv-2".into())).changes;
    assert_eq!((changes.touched.volumes, changes.touched.namespaces), (ids([1, 2]), ["shop".into()].into()));

    let bound = scene().with(|scene| scene.add_claim().volume_name = Some("pv-2".into()));
    assert_eq!(touched(bound.clone(), |scene| scene.add_claim().volume_name = None), ids([1, 2]));
    assert_eq!(touched(bound, |scene| scene.inventory.cluster.claims.clear()), ids([1, 2]));
}

#[test]
fn a_pod_touches_itself_and_the_volumes_that_it_names_by_claim_or_inline() {
    let scene = Scene::stale().with(|scene| {
        scene.add_pv("pv-2", 2).claim = None;
        scene.add_claim().volume_name = Some("pv-2".into());
    });
    let changes = after(scene, |scene| scene.add_pod("web", None).inline = vec![volume_id(3)]).changes;
    assert_eq!((changes.touched.volumes, changes.subjects), (ids(1..=3), [pod("web")].into()));
}

#[test]
fn a_pod_that_stops_mattering_is_dropped() {
    let cache = after(Scene::healthy(), |scene| scene.add_pod("web", None).claims.clear());
    assert_eq!((cache.inventory.cluster.pods.len(), cache.changes.touched.volumes), (0, ids([1])));
}

#[test]
fn an_attachment_touches_the_volume_of_its_pv_or_its_own() {
    assert_eq!(touched(Scene::healthy(), |scene| scene.add_record().inline = Some(volume_id(2))), ids([1, 2]));
}

#[test]
fn a_node_whose_lists_change_touches_only_the_volumes_on_them() {
    let scene = Scene::healthy().with(|scene| scene.node().in_use = vec![volume_id(2)]);
    let edit = |scene: &mut Scene| {
        scene.node().in_use = Vec::new();
        scene.node().attached = vec![volume_id(3)];
    };
    assert_eq!(touched(scene, edit), ids([2, 3]));
}

#[test]
fn a_node_that_comes_goes_or_changes_readiness_touches_all_that_is_on_its_host() {
    let scene = Scene::healthy().with(|scene| {
        scene.add_volume(2);
        scene.add_volume(3).attachments = vec![attachment(2)];
        scene.add_pod("batch", Some("node-1")).inline = vec![volume_id(4)];
        scene.add_pod("elsewhere", Some("node-2")).inline = vec![volume_id(5)];
    });
    let without_node = scene.clone().with(|scene| _ = scene.inventory.cluster.nodes.remove("node-1"));
    let unregistered = scene.clone().with(|scene| scene.node().instance = None);
    let not_ready = scene.clone().with(|scene| scene.node().ready = false);
    for (from, to) in [(&scene, &not_ready), (&scene, &without_node), (&without_node, &scene), (&unregistered, &scene)]
    {
        let changes = after(from.clone(), |scene| *scene = to.clone()).changes;
        assert_eq!(changes.touched.volumes, ids([1, 2, 4]));
        assert_eq!(changes.subjects, [pod("batch"), pod("web"), Subject::SharedState].into());
    }
}

#[test]
fn a_node_that_is_replaced_under_its_name_touches_the_volumes_on_its_old_host() {
    assert_eq!(touched(Scene::due(), |scene| scene.node().instance = Some(host_id(3))), ids([1]));
}

#[test]
fn an_instance_touches_what_is_on_it_only_if_it_has_changed() {
    let mut scene = Scene::healthy();
    let mut cache = cache_of(&scene);
    let asked = [host_id(1)].into();
    cache.replace_instances(&asked, vec![scene.host().clone()]);
    assert!(cache.changes.is_empty());

    scene.stop_host();
    cache.replace_instances(&asked, vec![scene.host().clone()]);
    assert_eq!(cache.inventory.account.instances, scene.inventory.account.instances);
    assert_eq!(cache.changes.touched.volumes, ids([1]));

    cache.replace_instances(&asked, Vec::new());
    assert_eq!(Vec::from_iter(cache.inventory.account.instances.into_keys()), [host_id(2)]);
}

#[test]
fn a_volume_is_outdated_when_its_pv_or_its_attachment_goes() {
    let edits: [Edit; 2] =
        [|scene| scene.inventory.cluster.pvs.clear(), |scene| scene.inventory.cluster.attachments.clear()];
    for edit in edits {
        let cache = after(Scene::healthy().with(|scene| _ = scene.add_record()), edit);
        assert_eq!(cache.inventory.account.absent.get(&volume_id(1)), Some(&Absence::Outdated));
        assert_eq!(cache.changes.touched.volumes, ids([1]));
    }
}

#[test]
fn a_complete_read_removes_what_it_lacks_within_its_scope_and_nothing_else() {
    let scene = Scene::healthy().with(|scene| {
        scene.add_record();
        scene.add_pv("pv-2", 2);
        let pod = Pod { meta: meta("bank", "web"), ..scene.add_pod("web", None).clone() };
        scene.inventory.cluster.put(Object::Pod(pod));
        scene.inventory.cluster.put(Object::Claim(Claim {
            meta: meta("bank", "data"),
            volume_name: None,
            ..Claim::default()
        }));
    });
    let cases = [
        // What is read and found empty, and how many PVs, VolumeAttachments, claims, pods and Nodes are left.
        (Kind::PersistentVolume, Scope::All, [0, 1, 2, 2, 2]),
        (Kind::PersistentVolume, Scope::Name("pv-2".into()), [1, 1, 2, 2, 2]),
        (Kind::VolumeAttachment, Scope::All, [2, 0, 2, 2, 2]),
        (Kind::PersistentVolumeClaim, Scope::Namespace("shop".into()), [2, 1, 1, 2, 2]),
        (Kind::Pod, Scope::Namespace("shop".into()), [2, 1, 2, 1, 2]),
        (Kind::Node, Scope::Name("node-1".into()), [2, 1, 2, 2, 1]),
    ];
    for (kind, scope, left) in cases {
        let mut cache = cache_of(&scene);
        cache.replace(kind, &scope, Vec::new(), &Protection::default());
        let it = cache.inventory.cluster;
        assert_eq!([it.pvs.len(), it.attachments.len(), it.claims.len(), it.pods.len(), it.nodes.len()], left);
    }
}

#[test]
fn a_volume_is_retained_while_any_of_its_pvs_keeps_it_and_after_that_pv_has_gone() {
    let is_retained = |scene: Scene, edit: Edit| {
        let scene = scene.with(|scene| scene.inventory.cluster.note_retention(&Protection::default()));
        after(scene, edit).inventory.cluster.retained == ids([1])
    };
    assert!(is_retained(Scene::healthy(), |scene| scene.pv().deletes = false));
    assert!(is_retained(world::retained(1), |scene| _ = scene.add_pv("twin", 1)));
    assert!(is_retained(world::retained(1), |scene| scene.inventory.cluster.pvs.clear()));
    assert!(!is_retained(world::retained(1), |scene| scene.pv().deletes = true));
    assert!(!is_retained(Scene::healthy(), |scene| scene.inventory.cluster.pvs.clear()));
}

#[test]
fn a_pv_that_is_first_seen_as_it_goes_is_remembered_if_it_was_retain() {
    let mut cache = cache_of(&Scene::untracked());
    cache.apply(Change::Removed(Object::Pv(world::retained(1).pv().clone().into())), &Protection::default());
    assert_eq!((cache.inventory.cluster.retained, cache.changes.touched.volumes), (ids([1]), ids([1])));
}

#[test]
fn a_listing_settles_the_volumes_whose_pvs_are_all_released() {
    let scene = world::orphans(3).with(|scene| {
        scene.add_pv("pv-2", 2).phase = Phase::Bound;
        scene.add_pv("twin", 3).deletes = false;
    });
    assert_eq!(cache_of(&scene).settled, ids([1]));
}

#[test]
fn a_volume_stays_settled_only_while_the_same_pvs_stay_released() {
    let is_settled = |edit: Edit| after(Scene::released(), edit).settled == ids([1]);
    assert!(is_settled(|scene| scene.pv().phase = Phase::Released));
    assert!(!is_settled(|scene| scene.pv().phase = Phase::Bound));
    assert!(!is_settled(|scene| scene.pv().meta.uid = "uid-successor".into()));
    assert!(!is_settled(|scene| _ = scene.add_pv("twin", 1)));
}

#[test]
fn a_new_state_sends_the_agenda_back_unless_it_only_spends_the_budget() {
    let changes = |edit: fn(&mut State)| {
        let mut scene = Scene::due().with(|scene| scene.state().retained = ids([1, 2]));
        let mut cache = cache_of(&scene);
        cache.take_in_state(&scene.inventory.cluster.state);
        assert!(cache.changes.is_empty());
        edit(scene.state());
        cache.take_in_state(&scene.inventory.cluster.state);
        assert!(Rc::ptr_eq(&cache.inventory.cluster.state, &scene.inventory.cluster.state));
        cache.changes
    };
    assert!(changes(|state| _ = state.charge(&volume_id(1), 100, now())).is_empty());
    let paused =
        changes(|state| state.pause = Some(Pause { since: now(), until: None, by: "ann".into(), reason: None }));
    assert_eq!((paused.agenda, paused.subjects), (true, [Subject::SharedState].into()));
    assert_eq!(changes(|state| state.retained = ids([2, 3])).touched.volumes, ids([1, 3]));
}

#[test]
fn a_mark_that_was_written_shows_on_that_pv_and_not_on_a_successor() {
    let annotate = |pv, mark: Option<&str>| {
        let change = ClusterChange::Annotate { pv, mark: mark.map(Into::into) };
        in_kubernetes(&Scene::due(), change, &[]).inventory.cluster.pvs["pv-1"].mark.clone()
    };
    assert_eq!(annotate(pv_1(), Some("text")), Some("text".into()));
    assert_eq!(annotate(pv_1(), None), None);
    assert_eq!(annotate(ObjectRef { uid: "uid-predecessor".into(), ..pv_1() }, None), Scene::due().pv().mark);
}

#[test]
fn a_new_deleter_and_the_mark_of_a_record_show_at_once() {
    let scene = Scene::due().with(|scene| _ = scene.add_record());
    let deleter = Deleter { provisioned_by: Some("ebs-janitor".into()), ..Deleter::default() };
    let change = ClusterChange::SetDeleter(NewDeleter { pv: pv_1(), version: "1".into(), deleter: deleter.clone() });
    assert_eq!(in_kubernetes(&scene, change, &[]).inventory.cluster.pvs["pv-1"].deleter, deleter);

    let object = meta("", "csi-1").reference(Kind::VolumeAttachment);
    let cache = in_kubernetes(&scene, ClusterChange::MarkRecord { object, mark: Some("text".into()) }, &[]);
    assert_eq!(cache.inventory.cluster.attachments["csi-1"].mark, Some("text".into()));
}

#[test]
fn a_probe_shows_only_when_the_watch_delivers_it() {
    let cache = in_kubernetes(&Scene::due(), ClusterChange::Probe { pv: pv_1(), nonce: "1".into() }, &[]);
    assert!(cache.changes.is_empty());
}

#[test]
fn a_deleted_object_goes_unless_finalizers_are_left() {
    let cache = in_kubernetes(&Scene::due(), ClusterChange::Delete { object: pv_1() }, &[]);
    assert!(cache.inventory.cluster.pvs.is_empty());

    let change = ClusterChange::ReplaceFinalizers { object: pv_1(), from: Vec::new(), to: Vec::new() };
    let cache = in_kubernetes(&Scene::due(), change, &[PV_PROTECTION]);
    let meta = &cache.inventory.cluster.pvs["pv-1"].meta;
    assert_eq!((meta.deleted, &meta.finalizers), (Some(now()), &vec![PV_PROTECTION.into()]));
}

#[test]
fn a_deleted_pod_that_a_finalizer_keeps_has_no_grace_left() {
    let object = meta("shop", "web").reference(Kind::Pod);
    let cache = in_kubernetes(&world::stuck_pod(), ClusterChange::Delete { object }, &["example.com/backup"]);
    let pod = &cache.inventory.cluster.pods[&Key::new("shop", "web")];
    assert_eq!((pod.deletion_grace, pod.meta.deleted), (0, Some(ago(MINUTE))));
}

#[test]
fn a_write_to_a_volume_shows_on_it() {
    let volume = |change| {
        let mut cache = in_ec2(&Scene::due(), change);
        assert_eq!(cache.changes.touched.volumes, ids([1]));
        cache.inventory.account.volumes.remove(&volume_id(1)).unwrap()
    };
    let resources = vec![volume_id(1).to_string()];
    let tagged = volume(CloudChange::CreateTags { resources: resources.clone(), key: "a".into(), value: "b".into() });
    assert_eq!(tagged.tags["a"], "b");
    assert!(!volume(CloudChange::DeleteTags { resources, key: OWNER_TAG.into() }).tags.contains_key(OWNER_TAG));
    assert_eq!(volume(CloudChange::DeleteVolume { volume: volume_id(1) }).state, VolumeState::Deleting);
}

#[test]
fn a_write_to_a_snapshot_shows_on_that_snapshot_alone() {
    let mut scene = Scene::due();
    let [first, second] = [(); 2].map(|()| scene.add_snapshot(SnapshotState::Completed).id.clone());
    let snapshots = |change| {
        let account = in_ec2(&scene, change).inventory.account;
        assert_eq!(account.volumes, scene.inventory.account.volumes);
        Vec::from_iter(account.snapshots[&volume_id(1)].iter().map(|it| (it.id.clone(), it.is_pinned())))
    };
    let resources = vec![second.to_string()];
    let key = NEEDED_AT.into();
    let value = PINNED.to_string();
    let pinned = snapshots(CloudChange::CreateTags { resources, key, value });
    assert_eq!(pinned, [(first.clone(), false), (second.clone(), true)]);
    assert_eq!(snapshots(CloudChange::DeleteSnapshot { snapshot: first }), [(second, false)]);
}
