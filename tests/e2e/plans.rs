//! Applying a saved audit with `--plan`.

use std::fs::File;

use crate::harness::*;

#[test]
fn a_plan_shrinks_but_never_grows() {
    let world = World::new();
    let [reviewed, rescued, struck_out, reclassed] = [(); 4].map(|()| world.orphan());
    let freed_since = world.disk().tag(KEEP, "true").released();
    let mut audit = world.audit().run().exits(0).json();
    audit["volumes"].as_array_mut().unwrap().retain(|row| row["id"] != struck_out.id.as_str());
    let as_saved_on_windows = format!("\u{feff}{audit:#}").replace('\n', "\r\n");
    let plan = world.file("plan.json", as_saved_on_windows);
    world.pod(&rescued, &world.worker);
    world.kube.purge(&reclassed.pv);
    world.edit_volume(&freed_since, |volume| drop(volume.tags.remove(KEEP)));
    let newcomer = world.orphan();

    let also_untracked = json!({"untracked": {"action": "delete", "gracePeriod": "0s"}});
    let report = world.sweep().args(&["--plan", &plan]).config(also_untracked).run().exits(0).report();

    world.assert_cleared(&reviewed);
    assert_eq!((report.reason(&rescued), report.reason(&reclassed)), ("used-by-pod", "not-in-plan"));
    assert!(world.ec2.steps(&reclassed).is_empty());
    [rescued, struck_out, freed_since, newcomer].iter().for_each(|disk| world.assert_untouched(disk));
}

#[test]
fn a_plan_goes_no_further_than_the_action_that_was_reviewed() {
    let world = World::new();
    let orphan = world.orphan();
    let audit = world.audit().config(json!({"released": {"action": "detach"}})).run().exits(0);

    world.janitor(&["--plan", &world.file("plan.json", audit.stdout)]).run().exits(0);

    assert_eq!(world.ec2.steps(&orphan), ["CreateSnapshot", "DetachVolume", "CreateSnapshot"]);
}

#[test]
fn grace_counts_from_the_audit_where_the_uids_still_match() {
    let world = World::new();
    let (unchanged, reclaimed) = (world.disk().released(), world.disk().released());
    let mut audit = world.audit().run().exits(0).json();
    let apply = |audit: &Value| {
        let plan = world.file("plan.json", audit.to_string());
        world.sweep().args(&["--plan", &plan]).config(json!({"gracePeriod": "1h"})).run().exits(0);
    };
    world.kube.patch(&reclaimed.pv, json!({"spec": {"claimRef": {"uid": "a-later-claim"}}}));

    audit["generatedAt"] = json!(jiff::Timestamp::now() - jiff::SignedDuration::from_hours(2));
    apply(&audit);

    world.assert_cleared(&unchanged);
    world.assert_untouched(&reclaimed);
}

#[test]
fn a_foreign_newer_truncated_or_huge_plan_is_refused_by_name() {
    let world = World::new();
    let orphan = world.orphan();
    let audit = world.audit().run().exits(0);
    let edited = |name, patch| {
        let mut plan = audit.json();
        merge(&mut plan, patch);
        world.file(name, plan.to_string())
    };
    let huge = world.file("huge.json", "");
    File::create(&huge).unwrap().set_len(1 << 30).unwrap();
    let plans = [
        (edited("foreign.json", json!({"cluster": {"uid": "of-another"}})), "cluster"),
        (edited("newer.json", json!({"schemaVersion": 2})), "schemaVersion"),
        (world.file("cut.json", &audit.stdout[..audit.stdout.len() / 2]), "truncated"),
        (world.file("table.txt", world.janitor(&["audit"]).run().stdout), "--output json"),
        (huge, "MiB"),
    ];

    for (plan, cause) in plans {
        assert_mentions(&world.sweep().args(&["--plan", &plan]).run().exits(2).stderr, &[&plan, cause]);
    }
    world.assert_nothing_written(&orphan);
}
