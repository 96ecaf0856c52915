//! What one machine leaves for the next: published settings, the history, overdue snapshots, and `uninstall`.

use std::{collections::BTreeSet, time::Duration};

use crate::domain::{
    fixture::*,
    inventory::{NotRead, Source},
    judge::Reason,
    model::*,
    plan::{Memory, Next, Planner, Protective, Step, Subject},
    policy::{Config, DiscardOptions, Order, Span},
    stored::{
        history::{MOST_REMOVALS, Removal, RemovalEvent},
        mark::Stage,
        settings::{Published, Publisher},
        snapshot::{PINNED, SafetySnapshot},
        state::{MOST_BYTES, State},
        takeover,
    },
};

fn entry(config: &str) -> Published {
    let config = Config::parse(config).unwrap();
    Published { by: "master-1".into(), protect: config.protect, retention: Some(config.snapshot.retention) }
}

fn publish(scene: &mut Scene, publisher: Publisher, config: &str) {
    scene.state().settings.entries.insert(publisher, entry(config));
}

/// Applies the planner's update of the shared state twice, as when its reply is lost. Returns whether there was one.
fn update_state(scene: &mut Scene) -> bool {
    let next = Planner::new(&scene.judge()).plan(&Subject::SharedState, &|_| None).and_then(|task| task.next);
    let Some(Next::Do(Step::Protective(Protective::UpdateState(change)))) = next else { return false };
    change.apply(scene.state());
    change.apply(scene.state());
    true
}

#[test]
fn every_published_protect_holds_beside_the_runs_own() {
    let by_tag = |s: &mut Scene| {
        s.tag("team", "payments");
        s.policy.config = Config::parse("protect: {tags: {team: search}}").unwrap();
        publish(s, Publisher::Once, "protect: {tags: {team: payments}}");
        publish(s, Publisher::Service, "protect: {tags: {team: blog}}");
    };
    let by_chart = |s: &mut Scene| {
        s.inventory.cluster.settings_elsewhere.push((Publisher::Chart, entry("protect: {namespaces: [sh*]}")))
    };
    for scene in [Scene::due(), Scene::retained().discarding()] {
        assert_eq!(scene.clone().with(by_tag).ruling(), (Action::None, Reason::Protected));
        assert_eq!(scene.with(by_chart).ruling(), (Action::None, Reason::Protected));
    }
}

#[test]
fn a_neighbours_protected_tags_hold_a_volume_of_no_cluster_and_its_namespaces_do_not() {
    let reason = |protect: &str| {
        let neighbour = Scene::untracked().with(|s| publish(s, Publisher::Service, protect));
        let scene = Scene::abandoned().with(|s| {
            s.tag("backup", "yes");
            s.tag(tags::FOR_NAMESPACE, "shop");
            s.tag(tags::FOR_CLAIM, "data");
            s.read_neighbour("green", &neighbour);
        });
        scene.discarding().ruling().1
    };
    assert_eq!(reason("protect: {tags: {backup: ''}}"), Reason::Protected);
    assert_eq!(reason("protect: {namespaces: [shop]}"), Reason::Discarded);
}

#[test]
fn a_run_replaces_only_its_own_entry_and_never_publishes_what_it_inherited() {
    let of_service = "{protect: {namespaces: [bank]}, snapshot: {retention: 90d}}";
    let mut scene = Scene::healthy().with(|s| publish(s, Publisher::Service, of_service));
    assert!(!update_state(&mut scene), "a laptop's defaults are not published");
    scene.policy.config = Config::parse(include_str!("../../../../config/config.yaml")).unwrap();
    assert!(!update_state(&mut scene), "nor is the sample file");

    scene.policy.config = Config::parse("protect: {namespaces: [blog]}").unwrap();
    scene.policy.host = "master-1".into();
    assert!(update_state(&mut scene) && !update_state(&mut scene));
    let expected = [(Publisher::Service, entry(of_service)), (Publisher::Once, entry("protect: {namespaces: [blog]}"))];
    assert_eq!(scene.state().settings.entries, expected.into());

    scene.policy.host = "master-2".into();
    assert!(!update_state(&mut scene), "another host with the same settings writes nothing");
    scene.policy.is_service = true;
    assert!(update_state(&mut scene));
    assert_eq!(scene.state().settings.entries[&Publisher::Service].retention, Some(Span(7 * DAY)));
    assert!(!update_state(&mut scene.discarding().with(|s| s.state().settings = Default::default())));
}

#[test]
fn no_pv_is_handed_back_while_the_published_settings_cannot_be_read() {
    let mut scene = Scene::due().with(take_over).with(|s| s.cannot_read(Source::State));
    let pv = scene.pv().clone();
    assert_eq!(scene.judge().refusal_of_hand_back(&pv, true).map(|it| it.reason), Some(Reason::Unreadable));
}

fn take_over(scene: &mut Scene) {
    scene.pv().deleter = takeover::take_over(scene.pv()).unwrap().deleter;
}

/// Adds a snapshot of volume 9, which is gone. The snapshot is `age` old.
fn left_snapshot(scene: &mut Scene, age: Duration) -> &mut SafetySnapshot {
    let snapshot = Scene::due().add_snapshot(SnapshotState::Completed).clone();
    let snapshot = SafetySnapshot { volume: volume_id(9), started: ago(age), needed_at: ago(age), ..snapshot };
    let of_volume = scene.inventory.account.snapshots.entry(volume_id(9)).or_default();
    of_volume.push(snapshot);
    &mut of_volume[0]
}

fn overdue(scene: &Scene) -> usize {
    Planner::new(&scene.judge()).overdue().count()
}

#[test]
fn a_discard_expires_its_clusters_snapshots_by_the_longest_retention() {
    let discard = Scene::retained().discarding().with(|s| _ = left_snapshot(s, 8 * DAY));
    assert_eq!(overdue(&discard), 1);
    assert_eq!(overdue(&discard.with(|s| publish(s, Publisher::Service, "snapshot: {retention: 9d}"))), 0);
    assert_eq!(overdue(&Scene::retained().discarding().with(|s| _ = left_snapshot(s, 6 * DAY))), 0);
}

#[test]
fn a_discard_leaves_the_snapshot_that_a_sweep_relies_on() {
    let worked_on = Scene::due().with(|s| {
        s.reach(Stage::Detaching, MINUTE);
        let snapshot = s.add_snapshot(SnapshotState::Completed);
        snapshot.started = ago(8 * DAY);
        snapshot.needed_at = ago(8 * DAY);
        s.policy.order = Order::Discard(Default::default());
    });
    assert_eq!(overdue(&worked_on), 0);
    assert_eq!(overdue(&worked_on.with(|s| s.pv().mark = None)), 1);
}

#[test]
fn the_snapshots_of_another_cluster_expire_only_once_it_is_gone() {
    let expiry = DiscardOptions { is_expiry: true, ..DiscardOptions::default() };
    let teardown = |name: &str| DiscardOptions { teardown: Some(name.into()), ..DiscardOptions::default() };
    let count = |options: &DiscardOptions, names: &[&str], change: fn(&mut Scene)| {
        let scene = Scene::abandoned().with(change).with(|s| {
            left_snapshot(s, 8 * DAY).cluster_names = names.iter().map(|&name| name.into()).collect();
        });
        overdue(&scene.discarding_on(options))
    };
    for names in [&["old"][..], &[]] {
        assert_eq!(count(&expiry, names, |_| {}), 1);
        assert_eq!(count(&DiscardOptions::default(), names, |_| {}), 0);
        let signs_of_life: [fn(&mut Scene); 5] = [
            |s| s.launch(7, &["old"]),
            |s| _ = s.census().vpcs.insert("old".into(), "vpc-1".into()),
            |s| s.census().is_complete = false,
            |s| s.fail_to_read("old", NotRead::Silent, &[]),
            |s| _ = s.read_neighbour("renamed", &Scene::untracked()),
        ];
        for (number, sign) in signs_of_life.into_iter().enumerate() {
            assert_eq!(count(&expiry, names, sign), 0, "sign {number} for {names:?}");
        }
    }
    fn read_namesake(scene: &mut Scene) {
        let mut namesake = Scene::untracked();
        let system = namesake.inventory.cluster.namespaces.get_mut("kube-system").unwrap();
        std::rc::Rc::make_mut(system).meta.uid = "another-uid".into();
        namesake.inventory.cluster.nodes.retain(|_, node| node.instance == Some(host_id(1)));
        scene.read_neighbour("old", &namesake);
    }
    let rebuilt: fn(&mut Scene) = |s| {
        s.launch(1, &["old"]);
        read_namesake(s);
    };
    let only_named_so: fn(&mut Scene) = |s| {
        s.launch(1, &[]);
        read_namesake(s);
    };
    // `count` gives the number of overdue snapshots.
    assert_eq!(count(&expiry, &["old"], rebuilt), 1);
    assert_eq!(count(&expiry, &["old"], only_named_so), 0);
    assert_eq!(count(&teardown("old"), &["old"], |_| {}), 1);
    assert_eq!(count(&teardown("ci"), &["old"], |_| {}), 0);
}

#[test]
fn a_pin_whose_janitor_is_gone_is_lifted_by_the_next_discard() {
    let scene = Scene::retained().discarding().with(|s| left_snapshot(s, 8 * DAY).needed_at = PINNED);
    let subject = Subject::Snapshot("snap-00000001".parse().unwrap(), volume_id(9));
    let next = Planner::new(&scene.judge()).plan(&subject, &|_| None).and_then(|task| task.next);
    assert!(matches!(next, Some(Next::Do(step)) if step.name() == "unpin-snapshot"));
}

/// Records the start of the work on volume 1, as the executor would.
fn start(scene: &mut Scene) {
    let (saving, removal) = scene.assess(|it| (it.saving().unwrap(), it.removal(&Memory::default()).unwrap()));
    scene.state().savings.pending.insert(volume_id(1), saving);
    scene.state().history.begin(removal);
}

#[test]
fn the_history_follows_a_removal_to_its_end_and_its_restore() {
    let mut scene = Scene::due().with(take_over).with(start).with(start);
    assert!(!update_state(&mut scene));
    scene.detach();
    assert!(update_state(&mut scene) && !update_state(&mut scene));
    let snapshot = scene.add_last_snapshot().id.clone();
    scene.inventory.account.take_in_lookup(volume_id(1), None);
    assert!(update_state(&mut scene) && !update_state(&mut scene));

    let mut restore = Removal::new(volume_id(1), None, None, 100, "sre");
    restore.restored = Some(now());
    restore.restored_as = Some(volume_id(2));
    let history = &mut scene.state().history;
    assert!(history.note_restore(restore.clone()) && !history.note_restore(restore));
    let [removal] = &Vec::from(history.removals.clone())[..] else { panic!("{history:?}") };
    assert_eq!((removal.class, removal.claim()), (Some(Class::Released), Some(Key::new("shop", "data"))));
    assert_eq!(removal.marked, Some(ago(HOUR)));
    assert_eq!([removal.taken_over, removal.detached, removal.deleted, removal.restored], [Some(now()); 4]);
    assert_eq!(removal.snapshot, Some(snapshot));
}

#[test]
fn a_discard_that_was_called_off_saves_nothing_when_its_pv_goes() {
    let started = Scene::retained().discarding().with(|s| _ = s.mark(MINUTE)).with(start);
    let mut refused = started.clone().with(|s| s.volume().tags = tag_map([(tags::KEEP, "true")]));
    assert!(update_state(&mut refused));
    assert!(refused.state().savings.is_empty() && refused.state().history.removals[0].spared.is_some());

    // Nothing but its PV tied the volume to a cluster, so a listing now leaves it out.
    let mut without_pv = started.with(|s| {
        s.policy.order = Order::default();
        s.inventory.cluster.pvs.clear();
        s.inventory.listed_at = now() + HOUR;
        let volume = Volume { tags: Tags::new(), ..s.volume().clone() };
        s.inventory.take_in_all(vec![volume], &BTreeSet::new());
    });
    assert!(update_state(&mut without_pv));
    assert!(without_pv.state().savings.is_empty());
}

#[test]
fn any_later_discard_counts_the_volume_of_one_that_was_killed_after_its_delete() {
    let mut scene = Scene::retained().discarding().with(|s| _ = s.mark(MINUTE)).with(start).with(|s| {
        s.policy.order = Order::Discard(Default::default());
        s.inventory.account.take_in_lookup(volume_id(1), None);
    });
    assert!(Planner::new(&scene.judge()).has_upkeep() && update_state(&mut scene));
    assert_eq!(scene.state().savings.all_time().removed.volumes, 1);
}

#[test]
fn the_history_is_bounded_and_gives_way_before_anything_else() {
    let mut state = State::default();
    let long = "x".repeat(253);
    for number in 0..2 * MOST_REMOVALS as u32 {
        let mut removal = Removal::new(volume_id(number), Some(&long), Some(&Key::new("shop", &*long)), 1, &long);
        removal.marked = Some(now());
        state.history.begin(removal);
        state.history.note(&volume_id(number), &RemovalEvent::Failed(long.repeat(10)));
        state.started.insert(volume_id(number), now());
    }
    assert_eq!(state.history.removals.len(), MOST_REMOVALS);
    assert!(state.is_overfull());
    state.shrink_to_fit(|_| false);
    assert!(state.text().len() <= MOST_BYTES && state.started.len() == 2 * MOST_REMOVALS);
    assert_eq!(state.history.removals.back().unwrap().volume, volume_id(2 * MOST_REMOVALS as u32 - 1));
}

#[test]
fn uninstall_removes_a_mark_unless_work_has_begun_or_its_pv_stays_taken_over() {
    let is_unmarked = |scene: Scene, handed_back: &[&str]| {
        let handed_back = handed_back.iter().map(|&name| name.into()).collect();
        let unmarking = Planner::new(&scene.judge()).unmarking(&handed_back);
        assert_eq!(unmarking.volumes.len() + unmarking.staying.len(), 1);
        unmarking.staying.is_empty()
    };
    let detached = |s: &mut Scene| {
        s.reach(Stage::Detaching, MINUTE);
        s.detach();
    };
    assert!(is_unmarked(Scene::due(), &[]));
    assert!(is_unmarked(Scene::due().with(take_over), &["pv-1"]));
    assert!(!is_unmarked(Scene::due().with(take_over), &[]));
    assert!(!is_unmarked(Scene::due().with(detached), &[]));
    let untracked = Scene::untracked().with(|s| _ = s.mark(HOUR));
    assert!(is_unmarked(untracked.clone(), &[]));
    assert!(!is_unmarked(untracked.with(detached), &[]));
}

#[test]
fn a_command_follows_the_lease_that_was_renewed_last_unless_a_janitor_leads_in_the_default_namespace() {
    let lease = |namespace: &str, renewed| {
        let record = LeaseRecord { holder: Some("a".into()), duration: MINUTE, renewed, ..LeaseRecord::default() };
        (namespace.to_owned(), record)
    };
    let followed = |leases: &[_]| LeaseRecord::namespace_to_follow(leases, "kube-system", now()).to_owned();
    assert_eq!(followed(&[]), "kube-system");
    assert_eq!(followed(&[lease("kube-system", ago(DAY)), lease("ops", ago(HOUR))]), "ops");
    assert_eq!(followed(&[lease("kube-system", ago(MINUTE)), lease("ops", now())]), "kube-system");
    assert_eq!(followed(&[lease("kube-system", ago(DAY)), lease("ops", now() + DAY)]), "kube-system");
}
