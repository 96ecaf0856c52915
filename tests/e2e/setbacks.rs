//! Steps that fail, stall, are throttled or go unanswered.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use jiff::Timestamp;

use crate::{
    harness::*,
    model::{AwsAction, CloudChange, SnapshotState},
};

#[test]
fn a_failed_volume_is_named_and_left_alone_by_later_runs_until_expedited() {
    let world = World::new();
    let wedged = world.disk().on(&world.worker).on_detach(DetachResponse::Hopeless).released();
    let unsaved = world.orphan();
    world.ec2.account().failing_snapshots.insert(unsaved.id.clone());
    world.ec2.account().behaviour.snapshot_spacing = Duration::ZERO;
    let ordinary = world.orphan();

    let first = world.sweep().run().exits(1);
    assert_mentions(&first.stderr, &[wedged.id.as_str(), unsaved.id.as_str()]);
    assert_eq!(world.ec2.steps(&wedged), ["CreateSnapshot", "DetachVolume", "ForceDetach"]);
    assert_eq!(world.ec2.steps(&unsaved), ["CreateSnapshot"]);
    world.assert_cleared(&ordinary);

    world.ec2.account().detach_responses.clear();
    world.ec2.account().failing_snapshots.clear();
    let writes = world.ec2.writes().len();
    world.sweep().master("b").run();
    assert_eq!(world.ec2.writes().len(), writes);

    let service = world.service().spawn();
    world.await_leader();
    world.janitor(&["expedite", "--all"]).run().exits(0);
    world.await_cleared(&wedged);
    world.await_cleared(&unsaved);
    service.terminate().exits(0);
    assert!(world.snapshots_of(&unsaved).iter().any(|snapshot| snapshot.state == SnapshotState::Completed));
}

#[test]
fn a_later_run_retries_once_the_back_off_is_over_and_then_backs_off_for_longer() {
    let world = World::new();
    let wedged = world.disk().on(&world.worker).on_detach(DetachResponse::Hopeless).released();
    let minutes_of_back_off = |master| {
        let report = world.sweep().master(master).run().exits(1).report();
        let (row, mark) = (report.row(&wedged), serde_json::from_str::<Value>(&world.mark(&wedged).unwrap()).unwrap());
        assert_eq!((text(&row["outcome"]), text(&row["waitingFor"])), ("failed", "back-off"));
        time(&row["waitingUntil"]).duration_since(time(&mark["last"]["at"])).as_mins()
    };

    // The first back-off is 15 minutes, and the second failure doubles it.
    assert_eq!(minutes_of_back_off("a"), 15);
    world.edit_mark(&wedged, |mark| shift(&mut mark["last"]["at"], -15));
    assert_eq!(minutes_of_back_off("b"), 30);

    let steps = ["CreateSnapshot", "DetachVolume", "ForceDetach", "DetachVolume", "ForceDetach"];
    assert_eq!(world.ec2.steps(&wedged), steps);
}

#[test]
fn a_refused_detach_starts_no_timeout() {
    let world = World::new();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    world.ec2.refuse_first(4, "DetachVolume", "RequestLimitExceeded");

    world.sweep().run().exits(0);

    assert_eq!(world.ec2.steps(&stuck).iter().filter(|step| *step == "DetachVolume").count(), 5);
    world.assert_steps_kept_their_order(&stuck);
    world.assert_cleared(&stuck);
}

#[test]
fn a_slow_snapshot_or_detach_delays_no_other_volume() {
    let world = World::new();
    let service = world.service().config(json!({"detach": {"timeout": "1h"}})).spawn();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    world.await_step(&stuck, "DetachVolume");
    let set_snapshot_time = |seconds| world.ec2.account().behaviour.snapshot_takes = Duration::from_secs(seconds);
    set_snapshot_time(3600);
    let huge = world.orphan();
    until("its snapshot is under way", || !world.snapshots_of(&huge).is_empty());
    set_snapshot_time(0);

    world.await_cleared(&world.orphan());

    service.terminate().exits(0);
    assert_eq!(world.ec2.steps(&stuck), ["CreateSnapshot", "DetachVolume"]);
    assert_eq!(world.ec2.steps(&huge), ["CreateSnapshot"]);
}

#[test]
fn with_force_off_a_stuck_volume_fails_unforced() {
    let world = World::new();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();

    let finished = world.sweep().config(json!({"detach": {"force": false}})).run().exits(1);

    assert_mentions(&finished.stderr, &[stuck.id.as_str()]);
    assert_eq!(world.ec2.steps(&stuck), ["CreateSnapshot", "DetachVolume"]);
}

#[test]
fn lost_replies_and_a_rival_deleter_repeat_no_step() {
    let world = World::new();
    world.ec2.account().behaviour.snapshot_unlisted_for = Duration::from_secs(3);
    let unanswered = world.orphan();
    let (disk, lost) = (unanswered.clone(), Mutex::new(BTreeSet::new()));
    world.ec2.after(move |call| {
        let is_first = call.is_write() && call.is_about(&disk) && lost.lock().unwrap().insert(call.action.clone());
        if is_first { Err(Refusal::new("InternalError")) } else { Ok(()) }
    });
    let raced = world.orphan();
    let (ec2, disk) = (world.ec2.clone(), raced.clone());
    world.ec2.before(move |call| {
        if call.action == "DeleteVolume" && call.is_about(&disk) {
            ec2.account().apply("rival", Timestamp::now(), &CloudChange::DeleteVolume { volume: disk.id.clone() }).ok();
        }
        Ok(())
    });

    world.sweep().run().exits(0);

    for disk in [unanswered, raced] {
        assert_eq!(world.ec2.steps(&disk), ["CreateSnapshot", "DetachVolume", "CreateSnapshot", "DeleteVolume"]);
        world.assert_cleared(&disk);
    }
}

#[test]
fn throttling_and_the_snapshot_limit_are_waited_out() {
    let world = World::new();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    let orphans: Vec<_> = (0..6).map(|_| world.orphan()).chain([stuck]).collect();
    world.ec2.account().behaviour.concurrent_snapshots = 3;
    world.ec2.account().buckets.set(AwsAction::DetachVolume, 1, 0.7);
    world.ec2.refuse_first(2, "DescribeVolumes", "RequestLimitExceeded");
    world.ec2.refuse_first(2, "DescribeInstances", "Unavailable");

    world.sweep().run().exits(0);

    for disk in &orphans {
        world.assert_cleared(disk);
        world.assert_steps_kept_their_order(disk);
    }
    let throttled = world.ec2.calls_where(|call| call.action == "DetachVolume" && call.error.is_some()).len();
    assert!((1..=20).contains(&throttled), "{throttled} detaches were throttled");
}

#[test]
fn a_refusal_by_an_admission_policy_is_named_and_not_retried_as_a_conflict() {
    let world = World::new();
    let (orphan, api) = (world.orphan(), "admissionregistration.k8s.io/v1");
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["persistentvolumes"]});
    let is_another_pv = format!("object.metadata.name != '{}'", orphan.pv.name);
    let guards = world.kube.create_all([
        json!({"apiVersion": api, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "frozen"}, "spec": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": is_another_pv, "message": "this PV is frozen"}],
        }}),
        json!({"apiVersion": api, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": "frozen"}, "spec": {
            "policyName": "frozen", "validationActions": ["Deny"],
        }}),
    ]);
    let is_frozen = || {
        let pv = world.kube.get(&orphan.pv);
        world.kube.try_send("PUT", &format!("{}?dryRun=All", orphan.pv.path), Some(&pv)).unwrap().0 == 422
    };
    until("the policy is in force", is_frozen);
    let run = world.sweep().run().exits(1);
    guards.iter().for_each(|guard| world.kube.delete(guard));
    until("the policy is gone", || !is_frozen());
    assert_mentions(&run.stderr, &["this PV is frozen"]);
    assert_eq!(world.journal("a").iter().filter(|entry| entry["phase"] == "failed").count(), 1);
}
