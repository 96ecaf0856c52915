//! The small rules that live with each format.

use serde_json::json;

use crate::domain::{
    fixture::*,
    model::*,
    policy::Policy,
    stored::{
        mark::Stage,
        plan::ReviewedPlan,
        snapshot,
        snapshot::{NewTags, Recipe, SafetySnapshot},
        state::{EXPEDITE_WINDOW, Expedited, MOST_BYTES, MOST_STARTED, State, Terminated},
    },
};

fn tags_of(mut scene: Scene) -> Result<NewTags, String> {
    let mark = scene.mark(HOUR);
    let pv = scene.pv().clone();
    snapshot::tags_for(
        scene.volume(),
        Some(&pv),
        &snapshot::Origin {
            claim_details: None,
            cluster_uid: "uid-kube-system",
            mark: &mark,
            retention: 9 * DAY,
            free_since: None,
        },
    )
}

#[test]
fn back_off_doubles_from_a_quarter_of_an_hour_up_to_a_day() {
    let mut mark = Scene::due().reach(Stage::Forced, MINUTE);
    assert_eq!((mark.retry_at(), mark.stage()), (None, Some(Stage::Forced)));
    for minutes in [15, 30, 60, 120, 240, 480, 960, 1440, 1440] {
        mark = mark.reaching(Stage::Failed, now(), None);
        assert_eq!(mark.retry_at(), Some(now() + minutes * MINUTE));
    }
}

#[test]
fn a_volume_is_charged_once_and_for_an_hour() {
    let mut state = State::default();
    let later = now() + HOUR;
    // The budget is two. Volume 1 is charged only once, and volume 3 does not fit.
    assert_eq!([1, 2, 1, 3].map(|n| state.charge(&volume_id(n), 2, now())), [true, true, true, false]);
    // Of a budget of three, the two charges come back after exactly an hour.
    assert_eq!([later - SECOND, later].map(|at| state.budget_left(3, at)), [1, 3]);
    assert_eq!([later - SECOND, later].map(|at| state.has_charged(&volume_id(1), at)), [true, false]);
    assert!(state.charge(&volume_id(3), 2, later));
    assert_eq!(state.started, [(volume_id(3), later)].into());
}

#[test]
fn a_damaged_state_is_an_error_because_it_may_hold_a_pause() {
    for text in ["", "{}", r#"{"v":1,"pause":true}"#] {
        assert!(State::parse(text).unwrap_err().contains("damaged"));
    }
}

#[test]
fn an_order_given_before_the_mark_reaches_only_a_mark_that_soon_follows() {
    let mark = Scene::released().mark(HOUR);
    let reaches = |at, binding: &str, id: Option<&str>| {
        let mut state = State::default();
        state
            .expedited
            .insert(volume_id(1), Expedited { at, binding: binding.into(), mark: id.map(Into::into), failures: 0 });
        state.expediting(&volume_id(1), &mark).is_some()
    };
    assert!(reaches(mark.since - EXPEDITE_WINDOW, &mark.binding, None));
    assert!(!reaches(mark.since - EXPEDITE_WINDOW - SECOND, &mark.binding, None));
    assert!(!reaches(now(), "another-pv", None));
    assert!(!reaches(now(), &mark.binding, Some("an-earlier-mark")));
}

#[test]
fn a_copy_of_a_safety_snapshot_is_not_one() {
    let id = "snap-00000001".parse().unwrap();
    let tags = tags_of(Scene::released()).unwrap().tags;
    let ours = Snapshot {
        size: Default::default(),
        id,
        volume: Some(volume_id(1)),
        state: SnapshotState::Completed,
        started: now(),
        percent: 100,
        archived: false,
        tags,
    };
    let tagged = |key: &str, value: &str| {
        let mut snapshot = ours.clone();
        snapshot.tags.insert(key.into(), value.into());
        SafetySnapshot::recognise(&snapshot)
            .map(|snapshot| snapshot.expires_among(&[], Policy::default().retention([])))
    };
    assert_eq!(tagged("team", "checkout"), Some(Some(now() + 9 * DAY)));
    assert_eq!(tagged(tags::KEEP, "true"), Some(None));
    assert_eq!(tagged(tags::SNAPSHOT_FORMAT, "4"), None);
    assert_eq!(tagged("ebs-janitor/snapshot-retention", "a week"), Some(Some(Timestamp::MAX)));
    assert_eq!(SafetySnapshot::recognise(&Snapshot { volume: Some(volume_id(2)), ..ours }), None);
}

#[test]
fn tags_that_aws_reserves_or_that_are_ours_do_not_pass_to_the_snapshot() {
    let all = tag_map([("aws:backup", "x"), (tags::KEEP, "false"), ("team", "checkout")]);
    assert_eq!(snapshot::user_tags(&all), tag_map([("team", "checkout")]));
    let crowded = Scene::released().with(|s| {
        (0..45).for_each(|n| s.tag(&format!("a{n}"), ""));
        s.tag("ebs.csi.aws.com/cluster", "true");
    });
    assert!(tags_of(crowded).unwrap().tags.contains_key("ebs.csi.aws.com/cluster"));
    let huge = Scene::released().with(|s| s.pv().spec.mount_options = vec!["x".repeat(20_000).into()]);
    assert!(tags_of(huge).unwrap_err().contains("too large"));
}

#[test]
fn without_a_pv_the_recipe_comes_from_the_provisioners_tags() {
    let Recipe { pv, claim, spec, .. } = Recipe::of(Scene::untracked().volume(), None);
    assert_eq!((pv.unwrap().as_str(), claim.unwrap().to_string().as_str()), ("pvc-uid-data", "shop/data"));
    assert_eq!((spec.driver.as_str(), spec.access_modes), (CSI_DRIVERS[0], vec!["ReadWriteOnce".into()]));
}

#[test]
fn a_plan_that_is_not_one_whole_audit_is_refused_with_the_cause() {
    let plan = |uid: Option<&str>, rows| {
        json!({"schemaVersion": 1, "generatedAt": now(), "cluster": {"uid": uid}, "volumes": rows}).to_string()
    };
    let row = |action: &str, class: Option<&str>| json!({"id": volume_id(1), "action": action, "class": class});
    let delete = || row("delete", Some("released"));
    let whole = plan(Some("uid"), vec![delete(), delete()]);
    assert_eq!(ReviewedPlan::parse(&whole).unwrap().rows.len(), 1);
    for (text, cause) in [
        (&whole[..whole.len() - 1], "truncated"),
        ("VOLUME  STATUS", "not the output"),
        (&plan(None, vec![]), "which cluster"),
        (&plan(Some("uid"), vec![delete(), row("none", None)]), "two different actions"),
        (&plan(Some("uid"), vec![row("delete", None)]), "no class"),
    ] {
        assert!(ReviewedPlan::parse(text).unwrap_err().contains(cause), "{text}");
    }
}

#[test]
fn no_tag_of_a_cluster_is_on_the_snapshot_and_all_are_in_its_recipe() {
    let others = [
        "KubernetesCluster",
        "eks:eks-cluster-name",
        "openshiftClusterID",
        "sigs.k8s.io/cluster-api-provider-aws/cluster/prod",
    ];
    let tags = tags_of(Scene::released().with(|s| others.iter().for_each(|key| s.tag(key, "prod")))).unwrap().tags;
    let kept = Recipe::from_tags(&tags).unwrap().cluster_tags;
    assert!(others.iter().chain([&OWNER_TAG]).all(|key| kept.contains_key(*key) && !tags.contains_key(*key)));
    // The four tags in `others`, and `OWNER_TAG`.
    assert_eq!(kept.len(), 5);
}

#[test]
fn a_full_state_forgets_just_enough_and_what_nothing_refers_to_first() {
    let mut state = State::default();
    state.terminated.extend((0..16_000).map(|n| (host_id(n), Terminated { seen: ago(DAY) + SECOND * n, ours: true })));
    state.charge(&volume_id(1), 1, now());
    assert!(state.is_overfull());
    state.shrink_to_fit(|id| *id == host_id(0));
    assert!((MOST_BYTES - 100..=MOST_BYTES).contains(&state.text().len()) && !state.is_overfull());
    // Host 0 is the oldest but is referred to, host 1 is the next oldest, and host 15,999 is the newest.
    assert_eq!([0, 1, 15_999].map(|n| state.terminated.contains_key(&host_id(n))), [true, false, true]);
    assert_eq!(state.started.len(), 1);
}

#[test]
fn a_state_that_is_full_of_orders_and_charges_makes_room_too() {
    let mut state = State::default();
    let order = Expedited { at: now(), binding: "b".into(), mark: None, failures: 0 };
    state.started.extend((0..20_000).map(|n| (volume_id(n), now())));
    state.expedited.extend((0..100).map(|n| (volume_id(n), order.clone())));
    state.shrink_to_fit(|_| true);
    assert!(!state.is_overfull() && state.expedited.is_empty() && state.started.len() > MOST_STARTED);
    assert_eq!(state.budget_left(u32::MAX, now()), 0);
}
