//! From a snapshot in EC2 to the PV that a restore makes.

use serde_json::json;

use super::{Backup, Name, Series, backup::tests::backup, blueprint::tests::blueprint};
use crate::domain::{
    fixture::*,
    model::*,
    stored::snapshot::{ClaimDetails, Origin, Recipe, tags_for},
};

fn labelled(app: &str) -> Option<ClaimDetails> {
    Some(ClaimDetails { labels: tag_map([("app", app)]), ..ClaimDetails::default() })
}

/// A snapshot of volume 1, taken `number` seconds into 1970.
fn taken(number: u32, state: SnapshotState) -> Backup {
    let mut backup = backup(number, "shop", "data");
    backup.snapshot.volume = volume_id(1);
    backup.snapshot.state = state;
    backup
}

#[test]
fn a_safety_snapshot_gives_back_the_recipe_the_claims_labels_and_all_the_tags_of_its_volume() {
    let mut scene = Scene::released();
    let (mark, volume, pv) = (scene.mark(HOUR), scene.volume().clone(), scene.pv().clone());
    let origin =
        Origin { cluster_uid: "uid", mark: &mark, retention: DAY, free_since: None, claim_details: labelled("db") };
    let size = SnapshotSize { volume_gib: Some(100), written_bytes: Some(1 << 30) };
    let snapshot = Snapshot {
        id: "snap-00000001".parse().unwrap(),
        volume: Some(volume_id(1)),
        state: SnapshotState::Completed,
        started: now(),
        percent: 100,
        archived: false,
        size,
        tags: tags_for(&volume, Some(&pv), &origin).unwrap().tags,
    };
    let backup = Backup::recognise(snapshot.clone()).unwrap();
    assert_eq!(backup.recipe, Ok(Recipe { claim_details: labelled("db"), ..Recipe::of(&volume, Some(&pv)) }));
    assert_eq!((&backup.tags, backup.snapshot.size()), (&volume.tags, size));
    assert_eq!(Backup::recognise(Snapshot { tags: volume.tags, ..snapshot }), None);
}

#[test]
fn a_snapshot_with_no_labels_gets_those_of_an_earlier_one_of_the_same_volume_and_claim() {
    let of = |volume: u32, claim: &str, details| {
        let mut backup = backup(1, "shop", claim);
        backup.snapshot.volume = volume_id(volume);
        backup.recipe.as_mut().unwrap().claim_details = details;
        backup
    };
    for (what, later, expected) in [
        ("no details", of(1, "data", None), labelled("db")),
        ("empty details", of(1, "data", Some(ClaimDetails::default())), labelled("db")),
        ("labels of its own", of(1, "data", labelled("cache")), labelled("cache")),
        ("another claim", of(1, "logs", None), None),
        ("another volume", of(2, "data", None), None),
    ] {
        let mut backups = [of(1, "data", labelled("db")), later];
        Backup::share_claim_details(&mut backups);
        assert_eq!(backups.map(|backup| backup.recipe.unwrap().claim_details), [labelled("db"), expected], "{what}");
    }
}

#[test]
fn an_archived_snapshot_must_be_brought_back_before_a_restore() {
    let mut backup = backup(1, "shop", "data");
    backup.snapshot.archived = true;
    assert!(backup.usable().unwrap_err().contains("aws ec2 restore-snapshot-tier --snapshot-id snap-00000001"));
}

#[test]
fn a_completed_snapshot_is_preferred_to_a_pending_one_and_that_to_a_failed_one() {
    use SnapshotState::{Completed, Error, Pending};
    for (states, best) in
        [([Completed, Pending], 0), ([Pending, Error], 0), ([Error, Pending], 1), ([Pending, Pending], 1)]
    {
        let backups = [taken(1, states[0]), taken(2, states[1])];
        assert_eq!(Series::group(&backups)[0].best, &backups[best], "{states:?}");
    }
}

#[test]
fn only_a_snapshot_that_started_after_the_best_one_is_newer() {
    let is_newer = |second| {
        let backups = [taken(2, SnapshotState::Completed), taken(second, SnapshotState::Pending)];
        Series::group(&backups)[0].newer().is_some()
    };
    assert_eq!([1, 2, 3].map(is_newer), [false, false, true]);
}

#[test]
fn a_restored_pv_names_its_volume_in_the_spelling_of_its_driver() {
    for (driver, handle) in
        [(CSI_DRIVERS[0], "vol-00000000000000002"), (IN_TREE_DRIVER, "aws://us-east-1d/vol-00000000000000002")]
    {
        let mut backup = backup(1, "shop", "data");
        backup.recipe.as_mut().unwrap().spec.driver = driver.into();
        assert_eq!(json!(blueprint(&backup).create_pv(&volume_id(2)))["handle"], handle);
    }
}

#[test]
fn a_name_is_shown_as_it_was_given_and_a_handle_as_its_volume_id() {
    let shown = |text: &str| text.parse::<Name>().unwrap().to_string();
    assert_eq!(["shop/data", "aws://us-east-1a/vol-0123abcd"].map(shown), ["shop/data", "vol-0123abcd"]);
}
