//! Volumes that are paid for and unused, and what removals have saved.

use crate::harness::*;

fn workload(world: &World, disk: &Disk, (api_version, kind): (&str, &str), name: &str, more: Value) -> Handle {
    let labels = json!({"app": name});
    let mut object = json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"namespace": disk.namespace, "name": name},
        "spec": {"template": {"metadata": {"labels": labels}, "spec": pod_spec(json!({"emptyDir": {}}))}},
    });
    merge(&mut object, more);
    world.kube.create(object)
}

#[test]
fn each_idle_volume_says_what_left_it_and_no_sweep_touches_it() {
    let world = World::new();
    let scaled_down = world.disk().claimed_as("shop", "data-db-2").bound();
    let claim = json!({"metadata": {"name": "data"}, "spec": world.kube.get(&scaled_down.claim)["spec"]});
    let selector = json!({"matchLabels": {"app": "db"}});
    let spec = json!({"replicas": 2, "serviceName": "db", "selector": selector, "volumeClaimTemplates": [claim]});
    workload(&world, &scaled_down, ("apps/v1", "StatefulSet"), "db", json!({"spec": spec}));
    let (nightly, finished, dated) = (world.disk().bound(), world.disk().bound(), world.disk().bound());
    let mut pod = pod_spec(json!({"persistentVolumeClaim": {"claimName": "data"}}));
    pod["restartPolicy"] = "Never".into();
    let job = json!({"spec": {"template": {"spec": pod}}});
    let spec = json!({"template": null, "schedule": "@daily", "suspend": true, "jobTemplate": job});
    let version = if world.kube.minor_version() < 21 { "batch/v1beta1" } else { "batch/v1" };
    workload(&world, &nightly, (version, "CronJob"), "export", json!({"spec": spec}));
    world.pod_with(&finished, json!({"metadata": {"name": "import"}, "status": {"phase": "Succeeded"}}));
    let since = "2026-03-01T00:00:00Z";
    world.kube.set_status(
        &dated.claim,
        json!({"conditions": [{"type": "Unused", "status": "True", "lastTransitionTime": since}]}),
    );
    let (retained, unclaimed, leftover) =
        (world.disk().retain().released(), world.disk().available(), world.disk().left_by(CLUSTER));

    let report = world.sweep().config(deleting_untracked()).run().exits(0).report();
    for (disk, kind, message, next) in [
        (&scaled_down, "claim", "StatefulSet shop/db has 2 replicas", "ebs-janitor discard pvc/"),
        (&nightly, "claim", "is suspended", "ebs-janitor discard pvc/"),
        (&finished, "claim", "/import used it, and has finished", "ebs-janitor discard pvc/"),
        (&retained, "retained", "Retain kept the disk", "ebs-janitor discard vol-"),
        (&unclaimed, "unclaimed", "no claim has taken its PV", "ebs-janitor discard vol-"),
        (&leftover, "leftover", "no PV", "ebs-janitor discard vol-"),
    ] {
        let row = report.row(disk);
        assert_eq!(
            (text(&row["idle"]), &row["tags"][OWNED_TAG], row["created"].is_string()),
            (kind, &json!("owned"), true)
        );
        assert_mentions(&format!("{} {}", text(&row["message"]), text(&row["next"])), &[message, next]);
        world.assert_untouched(disk);
    }
    assert_eq!([&report.row(&dated)["idleSince"], &report.row(&finished)["idleSince"]], [&json!(since), &Value::Null]);

    let service = world.service().config(json!({"prices": {"*": 2}})).spawn();
    service.await_metric("ebs_janitor_idle_volumes", &[r#"kind="claim""#], 4.0);
    service.await_metric("ebs_janitor_idle_monthly_cost_dollars", &[r#"kind="retained""#], 1.6);
}

#[test]
fn a_statefulset_whose_ordinals_do_not_start_at_zero_wants_the_claims_of_its_pods() {
    let world = World::new();
    let [left, wanted] = ["data-db-0", "data-db-5"].map(|name| world.disk().claimed_as("shop", name).bound());
    let spec = json!({
        "replicas": 1,
        "ordinals": {"start": 5},
        "serviceName": "db",
        "selector": {"matchLabels": {"app": "db"}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": world.kube.get(&left.claim)["spec"]}],
    });
    let set = workload(&world, &left, ("apps/v1", "StatefulSet"), "db", json!({"spec": spec}));
    // A control plane that is too old for the field drops it, and its StatefulSet then starts at 0.
    let starts_at_five = world.kube.get(&set)["spec"]["ordinals"]["start"] == 5;

    let report = world.janitor(&["audit", "-o", "json"]).run().exits(0).report();
    let is_wanted = |disk| text(&report.row(disk)["message"]).contains("should have a pod");
    assert_eq!((is_wanted(&wanted), is_wanted(&left)), (starts_at_five, !starts_at_five));
}

#[test]
fn waste_is_grouped_by_a_label_of_its_namespace_and_a_bad_key_is_named() {
    let world = World::new();
    let (labelled, _other) = (world.disk().volume(|volume| volume.shape.size_gib = 100).bound(), world.orphan());
    world.kube.patch(&world.namespace(&labelled.namespace), json!({"metadata": {"labels": {"team": "search"}}}));
    let audit = |format: &str, key: &str| world.janitor(&["audit", "-o", format, "--group-by", key]).run();
    let groups = json!([
        {"key": "search", "volumes": 1, "sizeGiB": 100, "monthlyCost": 8.0, "unpriced": 0},
        {"key": null, "volumes": 1, "sizeGiB": 10, "monthlyCost": 0.8, "unpriced": 0},
    ]);
    assert_eq!(audit("json", "label:team").exits(0).json()["groups"], groups);
    for (format, part) in
        [("table", "search      1        100  8.00"), ("csv", "search,1,100,8.00,us-east-1"), ("html", "by label:team")]
    {
        assert_mentions(&audit(format, "label:team").exits(0).stdout, &[part]);
    }
    ["team", "cluster"]
        .into_iter()
        .for_each(|key| assert_mentions(&audit("json", key).exits(2).stderr, &[key, "--group-by"]));
}

#[test]
fn savings_are_the_same_from_every_host_and_are_less_restores() {
    let world = World::new();
    let (orphan, _leak) = (world.orphan(), world.disk().untracked());
    let idle = world.disk().volume(|volume| volume.shape.size_gib = 100).retain().released();
    world.sweep().config(deleting_untracked()).run().exits(0);
    world.janitor(&["discard", idle.id.as_str(), "--yes"]).master("laptop").run().exits(0);
    (0..2).for_each(|_| drop(world.janitor(&["restore", orphan.id.as_str()]).master("laptop").run().exits(0)));
    world.sweep().run().exits(0);

    let savings = |args: &[&str]| world.janitor(&["history", "--savings"]).args(args).master("new").run().exits(0);
    // Three volumes were deleted and one was restored, so two count: 110 GiB at $0.08. The snapshots of all three cost
    // $1.41 for their week.
    let total = json!({"volumes": 2, "sizeGiB": 110, "monthlyCostEnded": 8.8, "restored": 1, "snapshotCost": 1.41});
    assert_eq!(savings(&["-o", "json"]).json()["total"], total);
    assert_mentions(&savings(&["-o", "csv"]).stdout, &[",2,110,8.80,1,1.41"]);
    assert_mentions(&savings(&["--since", "2999-01-01"]).stdout, &["No removal"]);
    let service = world.service().spawn();
    service.await_metric("ebs_janitor_removed_volumes_total", &[], 3.0);
    service.await_metric("ebs_janitor_restored_monthly_cost_dollars_total", &[], 0.8);

    let journal = |since: &str| world.janitor(&["history", "-o", "csv", "--since", since]).master("laptop").run();
    assert_mentions(&journal("1h").exits(0).stdout, &[&format!(",delete,{},", idle.id), "ordered it to go"]);
    assert_eq!(journal("2999-01-01T00:00:00Z").exits(0).stdout.lines().count(), 1);
    assert_mentions(&journal("last week").exits(2).stderr, &["last week"]);
}
