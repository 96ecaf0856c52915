//! `uninstall`, by hand and as the chart's hook.

use std::process::Command;

use crate::harness::*;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/ebs-janitor");

fn annotations(world: &World, disk: &Disk) -> Value {
    world.kube.get(&disk.pv)["metadata"]["annotations"].take()
}

/// Stages an orphan that a sweep has taken over, and whose first snapshot is still pending. Also returns the
/// annotations that its PV had before the sweep.
fn half_done(world: &World) -> (Disk, Value) {
    let disk = world.orphan();
    world.ec2.account().hanging_snapshots.insert(disk.id.clone());
    let (before, sweep) = (annotations(world, &disk), world.sweep().spawn());
    world.await_step(&disk, "CreateSnapshot");
    assert_mentions(&sweep.terminate().exits(0).stdout, &["no janitor leads", "ebs-janitor uninstall"]);
    (disk, before)
}

#[test]
fn it_gives_back_what_it_may_and_lists_what_stays() {
    let world = World::new();
    let kept = world.disk().on(&world.worker).tag(KEEP, "true").released();
    let (disk, before) = half_done(&world);
    let (in_grace, leak, retained) = (world.orphan(), world.disk().untracked(), world.disk().retain().bound());
    let marking = json!({"gracePeriod": "1h", "untracked": {"action": "delete", "maxShare": 1}});
    let sweep = world.sweep().config(marking).spawn();
    until("both are marked", || world.mark(&in_grace).is_some() && world.mark(&leak).is_some());
    until("Retain is remembered", || world.volume(&retained).tags.contains_key(RETAINED));
    drop(sweep.terminate());
    assert_mentions(&world.janitor(&["audit"]).run().exits(0).stdout, &["taken over 2 PVs and no janitor leads"]);

    assert_mentions(&world.janitor(&["uninstall"]).run().exits(2).stderr, &["--yes"]);
    assert_mentions(&world.janitor(&["uninstall", "--dry-run"]).run().exits(0).stdout, &["1 PV and remove 3 marks"]);
    let mut asking = world.janitor(&["uninstall"]).on_terminal().spawn();
    until("it asks", || asking.stdout().contains("[y/N]"));
    asking.type_in("\n");
    asking.finish().exits(1);
    assert!(world.mark(&leak).is_some() && world.shared_state()["pause"].is_null());

    let said = world.janitor(&["uninstall", "--yes"]).run().exits(0).stdout;

    assert_eq!(annotations(&world, &disk), before);
    assert_eq!([world.mark(&in_grace), world.mark(&leak)], [None, None]);
    assert!(world.volume(&retained).tags.contains_key(RETAINED));
    let stays = format!("PV {} stays taken over", kept.pv.name);
    assert_mentions(&said, &[&stays, "($0.80 a month)", "1 safety snapshot", "discard --expired-snapshots", RETAINED]);
    assert_eq!(world.shared_state()["pause"]["reason"], "uninstall");
    assert_mentions(&world.janitor(&["uninstall", "--yes"]).run().exits(0).stdout, &["0 PVs and removed 0 marks"]);
}

/// The cluster has no kubelet, so the test runs the Job's command, with its file and its service account.
#[test]
fn helm_runs_it_before_the_chart_is_deleted() {
    let world = World::new();
    let (disk, before) = half_done(&world);
    let admin = world.janitor(&[]).rights(Rights::Admin);
    let kubeconfig = world.file("admin", admin.kubeconfig());
    let helm = |args: &[&str]| {
        let mut helm = Command::new("helm");
        helm.args(args).args(["--namespace", "kube-system"]).env("KUBECONFIG", &kubeconfig);
        output_of(helm.env("HOME", world.state_dir("helm")))
    };
    helm(&["install", "hooked", CHART, "--set", "config.dryRun=false"]);
    let object = |version, kind, name: &str| Handle::new(version, kind, Some("kube-system"), name);
    let job = object("batch/v1", "Job", "hooked-ebs-janitor-uninstall");

    std::thread::scope(|scope| {
        scope.spawn(|| helm(&["uninstall", "hooked", "--timeout", "2m"]));
        let pod = await_some("Helm makes the Job", || world.kube.find(&job))["spec"]["template"]["spec"].take();
        let account = object("v1", "ServiceAccount", text(&pod["serviceAccountName"]));
        let token = world.kube.send("POST", &format!("{}/token", account.path), Some(&json!({"spec": {}})));
        let as_pod = admin.kubeconfig().replace(&admin.token(), text(&token["status"]["token"]));
        let file = world.kube.get(&object("v1", "ConfigMap", text(&pod["volumes"][0]["configMap"]["name"])));
        let args = Vec::from_iter(elements(&pod["containers"][0]["args"]).iter().map(text));
        assert_eq!(args[0], "--config");

        let hook = world.janitor(&args[2..]).config_text(text(&file["data"]["config.yaml"]));
        hook.env("KUBECONFIG", &world.file("pod", as_pod)).run().exits(0);

        let now = jiff::Timestamp::now().to_string();
        let conditions = ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
        let status = json!({"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions});
        world.kube.set_status(&job, status);
    });

    assert_eq!(annotations(&world, &disk), before);
    assert_eq!(world.kube.find(&object("v1", "ServiceAccount", "hooked-ebs-janitor")), None);
}
