//! `history`, on the journal that real runs leave.

use std::fs;

use crate::harness::*;

/// `history` on a machine that has no kubeconfig and no AWS credentials.
fn history<'a>(world: &'a World, args: &[&str]) -> Janitor<'a> {
    world.janitor(&["history"]).args(args).env("KUBECONFIG", "/nonexistent").without_env("AWS_ACCESS_KEY_ID")
}

#[test]
fn it_tells_what_was_done_to_a_volume_and_on_what_evidence() {
    let world = World::new();
    let (stuck, other) = (world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released(), world.orphan());
    world.sweep().args(&["--grace-period", "0s"]).run().exits(0);
    world.janitor(&["restore", stuck.id.as_str()]).run().exits(0);

    let document = history(&world, &[stuck.id.as_str(), "-o", "json"]).run().exits(0).json();
    let entries = elements(&document["entries"]);
    let calls: Vec<_> = entries.iter().map(|entry| text(&entry["write"]["call"])).collect();
    let expected = "Annotate SetDeleter CreateSnapshot DetachVolume DetachVolume CreateSnapshot DeleteVolume Delete Annotate CreateVolume CreatePv";
    assert_eq!(calls.join(" "), expected);
    assert!(entries.iter().all(|entry| entry["result"] == "done" && entry["evidence"]["message"].is_string()));
    assert_eq!(entries[2]["detail"], world.snapshots_of(&stuck)[0].id.as_str());

    let table = history(&world, &[&format!("{}/data", stuck.namespace)]).run().exits(0).stdout;
    let force = format!("force off {}", world.worker.instance);
    assert_mentions(&table, &[&force, "released it for deletion", "run with --grace-period 0s", "ordered by"]);
    assert!(!table.contains(other.id.as_str()) && !table.contains("note progress"));
    let everything = history(&world, &["--all"]).run().exits(0).stdout;
    assert_mentions(&everything, &[other.id.as_str(), "note progress", "charge the budget"]);
    assert_mentions(
        &history(&world, &[]).master("b").run().exits(0).stdout,
        &["state-b has nothing", "ask the host that did it"],
    );
}

#[test]
fn rotated_files_are_read_in_order_and_a_torn_line_loses_only_itself() {
    let world = World::new();
    world.orphan();
    world.sweep().run().exits(0);
    let read = || history(&world, &["--all", "-o", "json"]).run().exits(0);
    let mut expected = read().json()["entries"].clone();

    let path = |suffix: &str| world.state_dir("a").join(format!("journal.jsonl{suffix}"));
    let whole = fs::read_to_string(path("")).unwrap();
    let lines: Vec<&str> = whole.split_inclusive('\n').collect();
    // Split the journal into three files, so that each split separates an intent from its result.
    fs::write(path(".2"), lines[..1].concat()).unwrap();
    fs::write(path(".1"), lines[1..5].concat()).unwrap();
    let newest = lines[5..].concat();
    fs::write(path(""), &newest[..newest.len() - 20]).unwrap();

    let torn = read();
    expected.as_array_mut().unwrap().last_mut().unwrap()["result"] = "unknown".into();
    assert_eq!((&torn.json()["entries"], &torn.json()["skippedLines"]), (&expected, &json!(1)));
    assert_mentions(&torn.stderr, &["journal.jsonl: passed over 1 line"]);

    fs::create_dir(path(".3")).unwrap();
    assert_mentions(&history(&world, &[]).run().exits(1).stderr, &["journal.jsonl.3 cannot be read"]);
}
