//! What a release has stored, every later one must read. Samples are added, and never edited.

use crate::domain::{
    fixture::*,
    model::*,
    policy::Span,
    stored::{
        journal::{JournalEntry, WritePhase},
        mark::{Mark, Stage},
        plan::{Reviewed, ReviewedPlan},
        settings::{Published, Publisher},
        snapshot,
        snapshot::{Recipe, SafetySnapshot},
        stale_record,
        state::{Expedited, Pause, State, Terminated},
        takeover,
    },
};

macro_rules! sample {
    ($name:literal) => {
        include_str!(concat!("../../../../tests/golden/", $name)).trim_end()
    };
}

#[test]
fn a_mark_of_version_1_still_counts() {
    let scene = Scene::released().with(|s| s.pv().mark = Some(sample!("v1/mark.json").into()));
    assert_eq!(scene.assess(|a| a.mark.clone()), Some(Scene::due().reach(Stage::Forced, MINUTE)));
}

#[test]
fn the_shared_state_of_version_1() {
    let mark = Scene::released().mark(HOUR);
    let mut state = State::default();
    state.started.insert(volume_id(1), ago(MINUTE));
    state.pause = Some(Pause {
        since: ago(HOUR),
        until: Some(now() + HOUR),
        by: "master-0".into(),
        reason: Some("upgrade".into()),
    });
    state
        .expedited
        .insert(volume_id(1), Expedited { at: now(), mark: Some(mark.id()), binding: mark.binding, failures: 1 });
    state.terminated.insert(host_id(1), Terminated { seen: ago(DAY), ours: true });
    assert_eq!(State::parse(sample!("v1/state.json")), Ok(state));
}

#[test]
fn snapshot_tags_of_version_1_still_restore() {
    let tags: Tags = serde_json::from_str(sample!("v1/snapshot-tags.json")).unwrap();
    let disk = Shape {
        zone: "us-east-1a".into(),
        volume_type: "gp3".into(),
        size_gib: 100,
        iops: Some(4000),
        throughput: Some(250),
        kms_key: Some("arn:aws:kms:us-east-1:111122223333:key/1234".into()),
        multi_attach: true,
        ..Shape::default()
    };
    let spec = PvSpec {
        driver: "ebs.csi.aws.com".into(),
        storage_class: "fast".into(),
        access_modes: vec!["ReadWriteOnce".into()],
        volume_mode: Some("Filesystem".into()),
        fs_type: Some("xfs".into()),
        partition: Some(1),
        mount_options: vec!["noatime".into()],
        node_affinity: Some(r#"{"required":{}}"#.into()),
        attributes_class: None,
    };
    let recipe = Recipe {
        claim_details: None,
        disk,
        pv: Some("pv-1".into()),
        claim: Some(Key::new("shop", "data")),
        spec,
        cluster_tags: Tags::new(),
    };
    assert_eq!(Recipe::from_tags(&tags), Ok(recipe));
    assert_eq!(snapshot::user_tags(&tags), tag_map([("team", "checkout")]));

    let mut expected = Scene::due().add_snapshot(SnapshotState::Completed).clone();
    expected.needed_at = now();
    expected.earlier_failures = 2;
    expected.retention = None;
    let SafetySnapshot { id, state, started, percent, .. } = expected.clone();
    let snapshot = Snapshot {
        id,
        volume: Some(volume_id(1)),
        state,
        started,
        percent,
        archived: false,
        size: Default::default(),
        tags,
    };
    assert_eq!(SafetySnapshot::recognise(&snapshot), Some(expected));
}

#[test]
fn snapshot_tags_of_version_2_hold_the_retention_the_pin_and_the_clusters_tags() {
    let tags: Tags = serde_json::from_str(sample!("v2/snapshot-tags.json")).unwrap();
    let Recipe { disk, spec, cluster_tags, .. } = Recipe::from_tags(&tags).unwrap();
    assert_eq!(disk.outpost.unwrap(), "arn:aws:outposts:us-east-1:111122223333:outpost/op-1");
    assert_eq!((spec.attributes_class, cluster_tags), (Some("gold".into()), tag_map([(OWNER_TAG, "owned")])));

    let mut expected = Scene::due().add_snapshot(SnapshotState::Completed).clone();
    expected.needed_at = snapshot::PINNED;
    expected.retention = Some(90 * DAY);
    expected.cluster_names = vec!["prod".into()];
    let SafetySnapshot { id, state, started, percent, .. } = expected.clone();
    let snapshot = Snapshot {
        id,
        volume: Some(volume_id(1)),
        state,
        started,
        percent,
        archived: false,
        size: Default::default(),
        tags,
    };
    assert_eq!(SafetySnapshot::recognise(&snapshot), Some(expected));
}

#[test]
fn snapshot_tags_of_version_3_say_that_the_volume_was_free_and_hold_its_standby_zone() {
    let tags: Tags = serde_json::from_str(sample!("v3/snapshot-tags.json")).unwrap();
    let disk = Recipe::from_tags(&tags).unwrap().disk;
    let multi_zone = MultiZone { configuration_type: "multi-az-1".into(), standby_zones: vec!["us-east-1b".into()] };
    assert_eq!((disk.multi_zone, disk.trim_on_attach), (Some(multi_zone.into()), Some("enabled".into())));

    let mut expected = Scene::due().add_snapshot(SnapshotState::Completed).clone();
    expected.free_since = Some(ago(HOUR + SECOND / 4));
    expected.cluster_names = vec!["prod".into()];
    let SafetySnapshot { id, state, started, percent, .. } = expected.clone();
    let snapshot = Snapshot {
        id,
        volume: Some(volume_id(1)),
        state,
        started,
        percent,
        archived: false,
        size: Default::default(),
        tags,
    };
    assert_eq!(SafetySnapshot::recognise(&snapshot), Some(expected));
}

#[test]
fn the_shared_state_of_version_1_may_list_retained_volumes() {
    assert_eq!(State::parse(sample!("v1/state-retained.json")).unwrap().retained, [volume_id(1)].into());
}

#[test]
fn the_history_and_the_published_settings_of_version_1_open_whole() {
    let text = sample!("v1/state-history.json");
    let state = State::parse(text).unwrap();
    assert_eq!(state.text(), text);
    assert_eq!(state.history.removals[0].restored, Some(now()));
    assert_eq!(state.settings.entries[&Publisher::Service].retention, Some(Span(7 * DAY)));
    for part in [r#""settings":{"v":"#, r#""history":{"v":"#] {
        let newer = text.replace(&format!("{part}1"), &format!("{part}2"));
        assert!(State::parse(&newer).unwrap_err().contains("upgrade"));
    }
}

#[test]
fn the_charts_settings_of_version_1() {
    let text = sample!("v1/chart-settings.yaml");
    let Published { protect, retention, .. } = Published::parse(text).unwrap();
    assert_eq!((protect.namespaces, protect.tags.len(), retention), (vec!["prod-*".into()], 1, Some(Span(30 * DAY))));
    assert!(Published::parse(&text.replace("v: 1", "v: 2")).unwrap_err().contains("upgrade"));
    assert!(["", "{v: 1, by: a, protect: {claims: [a]}}"].iter().all(|text| Published::parse(text).is_err()));
}

#[test]
fn a_plan_of_version_1() {
    let binding = Some(Scene::released().mark(HOUR).binding);
    let rows = [(volume_id(1), Reviewed { class: Class::Released, action: Action::Delete, binding })].into();
    let expected = ReviewedPlan { cluster_uid: "uid-kube-system".into(), audited: now(), rows };
    assert_eq!(ReviewedPlan::parse(sample!("v1/plan.json")), Ok(expected));
}

#[test]
fn a_journal_of_version_1_opens_whole() {
    let lines: Vec<&str> = sample!("v1/journal.jsonl").lines().collect();
    let entries: Vec<JournalEntry> = lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let phases: Vec<WritePhase> = entries.iter().map(|entry| entry.phase).collect();
    assert_eq!(phases, [WritePhase::Intent, WritePhase::Done, WritePhase::Intent, WritePhase::Failed]);
    for (entry, line) in entries.iter().zip(lines) {
        assert_eq!(serde_json::to_value(entry).unwrap(), line.parse::<serde_json::Value>().unwrap());
    }
}

#[test]
fn a_newer_format_is_never_misread() {
    let newer = |sample: &str| sample.replacen(r#""v":1"#, r#""v":2"#, 1);
    assert_eq!(Mark::parse(&newer(sample!("v1/mark.json"))), None);
    assert!(State::parse(&newer(sample!("v1/state.json"))).unwrap_err().contains("upgrade"));
    assert!(ReviewedPlan::parse(r#"{"schemaVersion": 2}"#).unwrap_err().contains("schemaVersion is 2"));
}

#[test]
fn a_pv_that_was_taken_over_with_version_1_is_handed_back() {
    let taken_over = Some(sample!("v1/taken-over.json").into());
    let deleter = Deleter { provisioned_by: Some("ebs-janitor".into()), migrated_to: None, taken_over };
    let before = takeover::hand_back(&Pv { deleter, ..Pv::default() }).unwrap().unwrap().deleter;
    let provisioned_by = Some(IN_TREE_DRIVER.into());
    let migrated_to = Some(CSI_DRIVERS[0].into());
    assert_eq!(before, Deleter { provisioned_by, migrated_to, taken_over: None });
}

#[test]
fn the_mark_of_a_stale_record_of_version_1_still_counts() {
    let record =
        VolumeAttachment { mark: Some(sample!("v1/stale-record.json").into()), ..Scene::stale().add_record().clone() };
    assert_eq!(stale_record::since(&record, now()), Some(ago(HOUR)));
}
