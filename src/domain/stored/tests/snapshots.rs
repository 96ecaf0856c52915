//! What fits in the tags of a safety snapshot, and when the snapshot expires.

use crate::domain::{
    fixture::*,
    model::*,
    policy::Retention,
    stored::snapshot::{ClaimDetails, Origin, PINNED, SafetySnapshot, tags_for},
};

/// A label or an annotation that takes this many characters as JSON, with its comma.
fn entry(key: &str, characters: usize) -> (Symbol, Symbol) {
    (key.into(), "x".repeat(characters - format!(r#""{key}":"","#).len()).into())
}

#[test]
fn the_details_of_a_claim_may_take_2048_characters() {
    let fits = |characters| {
        let claim = Claim { labels: vec![entry("team", characters)], ..Claim::default() };
        ClaimDetails::of(&claim).labels.contains_key("team")
    };
    assert_eq!([20, 2048, 2049].map(fits), [true, true, false]);
}

#[test]
fn annotations_are_kept_first_then_recommended_labels_and_then_any_label_that_still_fits() {
    let (release, name, small) = (entry("release", 1000), entry("app.kubernetes.io/name", 1000), entry("tier", 48));
    let labels = vec![entry("about", 1000), name.clone(), small.clone(), entry("zone", 20)];
    let claim = Claim { annotations: vec![release.clone()], labels, ..Claim::default() };
    assert_eq!(ClaimDetails::of(&claim), ClaimDetails { annotations: [release].into(), labels: [name, small].into() });
}

#[test]
fn a_last_snapshot_leaves_two_of_its_fifty_tags_free_and_a_first_snapshot_three() {
    let mut scene = Scene::released().with(|s| (0..45).for_each(|n| s.tag(&format!("a{n}"), "")));
    let (mark, volume, pv) = (scene.mark(HOUR), scene.volume().clone(), scene.pv().clone());
    let count = |free_since| {
        let origin = Origin { cluster_uid: "uid", mark: &mark, retention: DAY, free_since, claim_details: None };
        tags_for(&volume, Some(&pv), &origin).unwrap().tags.len()
    };
    assert_eq!([Some(now()), None].map(count), [48, 47]);
}

#[test]
fn a_snapshot_stays_for_as_long_as_an_earlier_one_that_would_be_restored_in_its_place() {
    let own = Scene::due().add_snapshot(SnapshotState::Completed).clone();
    let (started, mark_id) = (ago(DAY), "an-earlier-mark".into());
    let earlier = SafetySnapshot { started, needed_at: started, retention: Some(30 * DAY), mark_id, ..own.clone() };
    let expires = |other| own.expires_among(&[other, own.clone()], Retention { span: DAY, is_stated: true }).unwrap();
    assert_eq!(expires(earlier.clone()), ago(DAY) + 30 * DAY);

    let like = || earlier.clone();
    for (what, other) in [
        ("expires sooner", SafetySnapshot { retention: Some(DAY), ..like() }),
        ("is of another volume", SafetySnapshot { volume: volume_id(2), mark_id: own.mark_id.clone(), ..like() }),
        ("started at the same time", SafetySnapshot { started: own.started, ..like() }),
        ("started later", SafetySnapshot { started: now(), needed_at: now(), ..like() }),
        ("failed", SafetySnapshot { state: SnapshotState::Error, ..like() }),
        ("is kept", SafetySnapshot { keep: true, ..like() }),
        ("is archived", SafetySnapshot { archived: true, ..like() }),
        ("is pinned", SafetySnapshot { needed_at: PINNED, ..like() }),
    ] {
        assert_eq!(expires(other), ago(HOUR) + 7 * DAY, "beside a snapshot that {what}");
    }
}
