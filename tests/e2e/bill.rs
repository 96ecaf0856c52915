//! Prices from the Price List, dates and writes from CloudWatch, and other tools' snapshots.

use std::{thread::sleep, time::Duration};

use jiff::Timestamp;

use crate::{
    harness::*,
    model::{DAY, HOUR, MINUTE, Snapshot, SnapshotId, SnapshotSize, SnapshotState},
};

fn audit(world: &World, master: &'static str) -> Value {
    world.audit().master(master).run().exits(0).stdout.parse().unwrap()
}

fn row<'a>(report: &'a Value, disk: &Disk) -> &'a Value {
    elements(&report["volumes"]).iter().find(|row| row["id"] == disk.id.as_str()).unwrap()
}

/// Adds a snapshot that is a week old and has 100 GiB of written blocks.
pub fn add_snapshot(world: &World, of: &Disk, tags: &[(&str, &str)]) -> SnapshotId {
    let mut account = world.ec2.account();
    let snapshot = Snapshot {
        id: account.new_id("snap"),
        volume: Some(of.id.clone()),
        state: SnapshotState::Completed,
        percent: 100,
        started: Timestamp::now() - DAY * 7,
        archived: false,
        size: SnapshotSize { volume_gib: Some(1000), written_bytes: Some(100 << 30) },
        tags: tags.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
    };
    account.snapshots.insert(snapshot.id.clone(), snapshot.clone());
    snapshot.id
}

#[test]
fn costs_are_the_price_lists_and_it_is_asked_once_a_day() {
    let world = World::new();
    let disk = world.disk().bound();
    world.ec2.multiply_prices(2.0);
    world.edit_volume(&disk, |volume| {
        volume.shape.volume_type = "io2".into();
        volume.shape.size_gib = 100;
        volume.shape.iops = Some(40_000);
    });
    let report = audit(&world, "a");
    // The prices are doubled, so the cost is 2 × (100 GiB × $0.125 + 32,000 IOPS × $0.065 + 8,000 IOPS × $0.0455).
    assert_eq!(row(&report, &disk)["monthlyCost"], 4913.0);
    assert_eq!(report["prices"]["estimatedBecause"], Value::Null);
    let calls = world.ec2.count_advisory_calls("GetProducts");
    assert_eq!(row(&audit(&world, "a"), &disk)["monthlyCost"], 4913.0);
    assert_eq!(world.ec2.count_advisory_calls("GetProducts"), calls);
}

#[test]
fn a_denied_or_silent_service_changes_only_the_wording() {
    let silent = |_: &Call| {
        sleep(Duration::from_secs(20));
        Ok(())
    };
    for trouble in [(|_| Err(Refusal::new("AccessDeniedException"))) as fn(&Call) -> _, silent] {
        let world = World::new();
        let (orphan, _idle) = (world.orphan(), world.disk().bound());
        world.kube.set_status(&orphan.pv, json!({"lastPhaseTransitionTime": second(Timestamp::now() - HOUR)}));
        world.ec2.before_advisory(trouble);
        let table = world.janitor(&["audit"]).run().exits(0).stdout;
        assert_mentions(&table, &["These costs are estimates", "GetProducts", "still writes", "last attached"]);
        let diagnosis = world.janitor(&["doctor", "--dry-run"]).run().exits(0).stdout;
        assert_mentions(
            &diagnosis,
            &["cloudwatch:GetMetricData", "is being written to is not held", "costs are estimates"],
        );
        world.sweep().run().exits(0);
        assert!(world.is_deleted(&orphan));
    }
}

fn second(time: Timestamp) -> String {
    format!("{time:.0}")
}

#[test]
fn the_first_audit_dates_an_idle_disk_and_asks_about_no_other() {
    let world = World::new();
    let (idle, used, last_use) =
        (world.disk().bound(), world.disk().on(&world.worker).bound(), Timestamp::now() - DAY * 90);
    world.pod(&used, &world.worker);
    world.ec2.account().cloudwatch.past_attachments.insert(idle.id.clone(), vec![(last_use - DAY * 30, last_use)]);
    let since: Timestamp = text(&row(&audit(&world, "a"), &idle)["idleSince"]).parse().unwrap();
    assert!(last_use - MINUTE <= since && since <= last_use + DAY + MINUTE, "{since}");
    assert_eq!(world.ec2.account().cloudwatch.billed, 1);
}

#[test]
fn an_orphan_that_is_being_written_to_is_taken_over_and_stays_attached() {
    let world = World::new();
    let (busy, quiet) = (world.orphan(), world.orphan());
    for disk in [&busy, &quiet] {
        world.kube.set_status(&disk.pv, json!({"lastPhaseTransitionTime": second(Timestamp::now() - HOUR)}));
    }
    world.ec2.account().cloudwatch.note_write(&busy.id, Timestamp::now() - MINUTE * 12);
    world.ec2.account().cloudwatch.note_write(&quiet.id, Timestamp::now() - MINUTE * 58);
    assert_eq!(row(&audit(&world, "a"), &busy)["reason"], "written-to");
    let report: Value = world.sweep().run().exits(0).stdout.parse().unwrap();
    assert_eq!(
        (&row(&report, &busy)["reason"], &row(&report, &busy)["takenOver"]),
        (&json!("written-to"), &json!(true))
    );
    assert!(world.ec2.steps(&busy).is_empty() && world.mark(&busy).is_some() && world.is_deleted(&quiet));
}

#[test]
fn other_tools_snapshots_are_in_every_format_and_are_never_deleted() {
    let world = World::new();
    let disk = world.disk().bound();
    let leaked = add_snapshot(&world, &disk, &[("CSIVolumeSnapshotName", "snapshot-1")]);
    let backup = add_snapshot(&world, &disk, &[("velero.io/backup", "nightly")]);
    add_snapshot(&world, &disk, &[("Name", "taken by a person")]);
    for command in ["audit", "fleet"] {
        let print = |args: &[&str]| world.janitor(&[&[command], args].concat()).run().exits(0).stdout;
        let report: Value = print(&["-o", "json"]).parse().unwrap();
        let kinds =
            Vec::from_iter(elements(&report["snapshots"]).iter().map(|it| (text(&it["id"]), text(&it["kind"]))));
        assert_eq!(kinds, [(leaked.as_str(), "unreferenced"), (backup.as_str(), "backup")]);
        assert_eq!(report["snapshotWaste"], json!({"snapshots": 1, "sizeGiB": 100, "monthlyCostAtMost": 5.0}));
        assert_mentions(&print(&[]), &["Unneeded snapshots: 1 snapshot, 100 GiB, at most $5.00", leaked.as_str()]);
        assert_mentions(&print(&["-o", "html"]), &["Unneeded snapshots", leaked.as_str()]);
        assert_mentions(&print(&["-o", "csv", "--snapshots"]), &[&format!("{leaked},unreferenced,true")]);
    }
    world.sweep().run().exits(0);
    assert_eq!(world.ec2.account().snapshots.len(), 3);
}
