//! `pause`, `resume` and `expedite`.

use crate::harness::*;

const PAUSED: &str = "ebs_janitor_paused";

#[test]
fn expedite_fails_by_name_where_no_janitor_has_had_a_lease() {
    let world = World::new();
    world.orphan();
    world.sweep().config(json!({"gracePeriod": "1h"})).run().exits(0);
    let elsewhere = json!({"leaderElection": {"namespace": "kube-public"}});

    assert_mentions(&world.janitor(&["expedite", "--all"]).config(elsewhere).run().exits(1).stderr, &["kube-public"]);
}

#[test]
fn a_pause_stops_work_in_flight_survives_a_restart_and_keeps_the_mark() {
    let world = World::new();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    // `pause` and `resume` ignore the `dryRun` key, and need no AWS credentials.
    let order = |args: &[&str]| world.janitor(args).config(json!({"dryRun": true})).without_env("AWS_ACCESS_KEY_ID");
    let mut pause = order(&["pause", "--reason", "etcd restore"]).command();
    world.ec2.on_step("DetachVolume", &stuck, move || drop(output_of(&mut pause)));
    let first = world.service().spawn();
    first.await_metric(PAUSED, &[], 1.0);
    let mark = world.mark(&stuck);
    let unmarked = world.orphan();
    let lease = world.lease();
    let_pass(DETACH_TIMEOUT_SECONDS + 1);
    until("the Lease is renewed all the same", || world.lease() != lease);
    first.terminate().exits(0);

    assert_mentions(&world.janitor(&["--once"]).master("b").run().exits(0).stdout, &["etcd restore"]);
    assert_mentions(&world.audit().run().exits(0).stdout, &["etcd restore"]);
    let second = world.service().master("c").spawn();
    second.await_metric(PAUSED, &[], 1.0);
    assert_eq!(world.ec2.steps(&stuck), ["CreateSnapshot", "DetachVolume"]);
    assert!(mark.is_some());
    assert_eq!((world.mark(&stuck), world.mark(&unmarked)), (mark, None));

    order(&["resume"]).run().exits(0);
    world.await_cleared(&stuck);
    world.await_cleared(&unmarked);
    second.await_metric(PAUSED, &[], 0.0);
}

#[test]
fn a_timed_pause_lifts_itself_and_a_dry_one_never_starts() {
    let world = World::new();
    let service = world.service().spawn();
    world.await_leader();

    world.janitor(&["pause", "--dry-run"]).run().exits(0);
    world.await_cleared(&world.orphan());

    let ordered = std::time::Instant::now();
    world.janitor(&["pause", "--for", "8s"]).run().exits(0);
    let orphan = world.orphan();
    world.await_cleared(&orphan);
    assert!((world.ec2.calls_where(|call| call.is_write() && call.is_about(&orphan))[0].at - ordered).as_secs() >= 7);
    service.await_metric(PAUSED, &[], 0.0);
}

#[test]
fn expedite_skips_the_grace_of_what_it_names_now_and_lifts_no_hold() {
    let world = World::new();
    let [by_id, by_namespace, last] = [(); 3].map(|()| world.orphan());
    let held = world.disk().claimed_as(&by_namespace.namespace, "held").on(&world.worker).released();
    let holder = world.pod(&held, &world.worker);
    let _service = world.service().config(json!({"gracePeriod": "1h"})).spawn();
    until("the orphans are marked", || [&by_id, &by_namespace, &last].iter().all(|disk| world.mark(disk).is_some()));
    let expedite = |args: &[&str]| world.janitor(&["expedite"]).config(json!({"gracePeriod": "1h"})).args(args).run();

    expedite(&["--all", "--dry-run"]).exits(0);
    expedite(&[by_id.id.as_str()]).exits(0);
    world.await_cleared(&by_id);
    world.assert_untouched(&by_namespace);

    expedite(&["--namespace", &by_namespace.namespace]).exits(0);
    world.await_cleared(&by_namespace);
    world.assert_untouched(&last);

    expedite(&["--all"]).exits(0);
    let later = world.orphan();
    world.kube.purge(&holder);
    world.await_cleared(&last);
    until("the newcomers are marked", || world.mark(&later).is_some() && world.mark(&held).is_some());
    let_pass(3);
    world.assert_untouched(&later);
    world.assert_untouched(&held);
}

#[test]
fn in_a_pause_retain_is_still_remembered_and_still_restarts_the_grace_period() {
    let world = World::new();
    let (migrated, relented) = (world.orphan(), world.orphan());
    let service = world.service().config(json!({"gracePeriod": "1h"})).spawn();
    until("both are marked", || world.mark(&migrated).is_some() && world.mark(&relented).is_some());
    world.janitor(&["pause"]).run().exits(0);
    let set_policy =
        |disk: &Disk, policy| world.kube.patch(&disk.pv, json!({"spec": {"persistentVolumeReclaimPolicy": policy}}));

    set_policy(&migrated, "Retain");
    world.kube.purge(&migrated.pv);
    set_policy(&relented, "Retain");
    set_policy(&relented, "Delete");

    until("the volume is tagged", || world.volume(&migrated).tags.contains_key(RETAINED));
    until("the mark is cleared", || world.mark(&relented).is_none());
    service.terminate().exits(0);
    world.janitor(&["resume"]).run().exits(0);
    let report = world.sweep().master("b").config(deleting_untracked()).run().exits(0).report();
    report.assert_held_only_by(&migrated, "was-retained");
}
