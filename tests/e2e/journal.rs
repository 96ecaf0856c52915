//! The journal, and the flags that it must record.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use crate::harness::*;

#[test]
fn each_intent_is_on_disk_with_its_evidence_before_ec2_is_called() {
    let world = World::new();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    let last_lines = Arc::new(Mutex::new(Vec::new()));
    let (path, seen) = (world.state_dir("a").join("journal.jsonl"), last_lines.clone());
    world.ec2.before(move |call| {
        if call.is_write() {
            let journal = fs::read_to_string(&path).unwrap_or_default();
            seen.lock().unwrap().push((call.action.clone(), journal.lines().last().unwrap_or("{}").to_owned()));
        }
        Ok(())
    });

    world.sweep().run().exits(0);

    let last_lines = last_lines.lock().unwrap();
    assert_eq!(last_lines.len(), 5);
    for (action, line) in last_lines.iter() {
        let entry: Value = serde_json::from_str(line).unwrap();
        assert_eq!((&entry["phase"], &entry["write"]["call"]), (&json!("intent"), &json!(action)));
        assert_eq!(entry["volumes"], json!([stuck.id]));
        assert_mentions(&entry["evidence"].to_string(), &[&stuck.pv.name]);
    }
    let count = |phase: &str| world.journal("a").iter().filter(|entry| entry["phase"] == phase).count();
    assert_eq!(count("intent"), count("done"));
}

#[test]
fn nothing_is_written_without_a_journal() {
    let world = World::new();
    let orphan = world.orphan();
    let under_a_file = format!("{}/state", world.file("plain-file", ""));

    let finished = world.sweep().config(json!({"stateDir": under_a_file})).run().exits(1);

    finished.assert_explains(&["journal", &under_a_file]);
    world.assert_nothing_written(&orphan);
    assert_eq!(world.lease(), None);
}

#[test]
fn a_journal_that_breaks_halfway_stops_the_next_write() {
    let world = World::new();
    let orphan = world.orphan();
    let path = world.state_dir("a").join("journal.jsonl");
    world.ec2.on_step("CreateSnapshot", &orphan, move || {
        fs::remove_file(&path).unwrap();
        fs::create_dir(&path).unwrap();
    });

    world.sweep().run().exits(1).assert_explains(&["journal", orphan.id.as_str()]);

    assert_eq!(world.ec2.steps(&orphan), ["CreateSnapshot"]);
    assert_eq!(world.lease_holder(), None);
    world.sweep().master("b").run().exits(0);
    world.assert_cleared(&orphan);
}

#[test]
fn emergency_overrides_take_effect_and_are_journalled() {
    let world = World::new();
    let orphan = world.orphan();

    world.sweep().args(&["--no-snapshot", "--deletes-per-hour", "500"]).run().exits(0);

    assert_eq!(world.ec2.steps(&orphan), ["DetachVolume", "DeleteVolume"]);
    let journal = world.journal("a");
    let intent = journal.iter().find(|entry| entry["write"]["call"] == "DeleteVolume").unwrap();
    assert_mentions(&intent["overrides"].to_string(), &["--no-snapshot", "--deletes-per-hour", "500"]);
}

#[test]
fn user_tags_that_do_not_fit_on_the_snapshot_are_journalled() {
    let world = World::new();
    let keys: Vec<_> = (0..45).map(|n| format!("label-{n:02}")).collect();
    let crowded = keys.iter().fold(world.disk(), |plan, key| plan.tag(key, "x")).released();

    world.sweep().run().exits(0);

    world.assert_cleared(&crowded);
    let on_snapshot = world.snapshots_of(&crowded).remove(0).tags;
    let dropped: Vec<_> =
        keys.iter().filter(|key| !on_snapshot.contains_key(key.as_str())).map(String::as_str).collect();
    assert!(!dropped.is_empty());
    assert_mentions(&Value::from(world.journal("a")).to_string(), &dropped);
}
