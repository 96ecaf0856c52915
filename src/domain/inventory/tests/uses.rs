//! The signs that a disk is in use, which are remembered from one read to the next.

use crate::domain::{
    fixture::*,
    inventory::{Coverage, WriteEvidence},
    model::{HOUR, Key, MINUTE, Pod},
};

/// Each pair is a volume, and how many minutes ago it was written to.
fn writes(last: &[(u32, u32)], fault: Option<&str>) -> WriteEvidence {
    let last = last.iter().map(|&(volume, minutes)| (volume_id(volume), ago(minutes * MINUTE))).collect();
    WriteEvidence { last, fault: fault.map(Into::into) }
}

#[test]
fn the_latest_write_is_kept_whatever_a_newer_answer_says() {
    let mut known = writes(&[(1, 10), (2, 10), (3, 10)], Some("throttled"));
    known.take_in(writes(&[(2, 5), (3, 20), (4, 1)], None));
    assert_eq!(known, writes(&[(1, 10), (2, 5), (3, 10), (4, 1)], None));
    known.take_in(writes(&[], Some("denied")));
    assert_eq!(known, writes(&[(1, 10), (2, 5), (3, 10), (4, 1)], Some("denied")));
}

#[test]
fn a_new_listing_keeps_the_writes_of_the_volumes_that_are_still_attached() {
    let mut earlier = Scene::released().inventory.account;
    earlier.writes = writes(&[(1, 10), (2, 10), (3, 10)], None);
    // Volume 1 is attached, volume 2 is free, and volume 3 is gone.
    let mut listed = Scene::released().with(|scene| scene.add_volume(2).attachments.clear()).inventory.account;
    listed.adopt(&mut earlier, &Coverage::default());
    assert_eq!(listed.writes, writes(&[(1, 10)], None));
}

#[test]
fn a_pod_uses_its_claim_up_to_the_moment_when_it_is_seen_to_finish() {
    for (case, had_finished, finished, is_use) in [
        ("a new pod", None, false, true),
        ("a pod that still runs", Some(false), false, true),
        ("a pod that has just finished", Some(false), true, true),
        ("a pod that had finished before", Some(true), true, false),
        ("a pod that is first seen finished", None, true, false),
    ] {
        let mut scene = Scene::stale();
        if let Some(had_finished) = had_finished {
            scene.add_pod("web", None).finished = had_finished;
        }
        let cluster = &mut scene.inventory.cluster;
        let claim = Key::new("shop", "data");
        cluster.claims_seen_in_use.insert(claim.clone(), ago(HOUR));
        let pod = Pod { meta: meta("shop", "web"), claims: vec!["data".into()], finished, ..Pod::default() };
        cluster.note_use_by(&pod, now());
        assert_eq!(cluster.claims_seen_in_use[&claim], if is_use { now() } else { ago(HOUR) }, "{case}");
    }
}
