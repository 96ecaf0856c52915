//! `wait`, which the harness runs with the chart's read-only role.

use std::time::Duration;

use crate::{harness::*, stuck::Project};

fn wait<'a>(world: &'a World, target: &str, timeout: &str) -> Janitor<'a> {
    world.janitor(&["wait", target, "--timeout", timeout]).master("waiter").rights(Rights::audit())
}

#[test]
fn script_can_recreate_a_project_once_wait_returns() {
    let world = World::new();
    let doomed = world.disk().on(&world.worker).bound();
    let kept = world.disk().claimed_as(&doomed.namespace, "archive").retain().bound();
    let (namespace, target) = (world.namespace(&doomed.namespace), format!("project/{}", doomed.namespace));
    let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace.name}});
    let recreate = || world.kube.try_send("POST", "/api/v1/namespaces", Some(&manifest)).unwrap().0;
    world.kube.delete(&namespace);
    // 409 Conflict: the old namespace is still Terminating.
    assert_eq!(recreate(), 409);

    let mut whole = wait(&world, &target, "5m").spawn();
    whole.await_log("(Terminating)");
    let name_only = wait(&world, &target, "5m").args(&["--no-volumes"]).master("script");
    let name_only = name_only.without_env("AWS_SECRET_ACCESS_KEY").without_env("AWS_REGION").spawn();
    name_only.await_log("(Terminating)");
    world.start_controllers();
    assert_eq!(name_only.finish().exits(0).stdout, format!("namespace/{} is gone\n", namespace.name));
    // 201 Created: the name is free again.
    assert_eq!(recreate(), 201);

    let successor = world.disk().claimed_as(&doomed.namespace, "data").bound();
    whole.await_log(&format!("waiting for {}", doomed.id));
    assert!(whole.is_running());
    let _service = world.service().spawn();
    let told = whole.finish().exits(0).stdout;
    assert!(world.is_deleted(&doomed));
    assert_mentions(&told, &[&format!("{} is gone", doomed.id), &format!("{} is kept", kept.id)]);
    assert!(!told.contains(successor.id.as_str()));
    assert_eq!(
        world.ec2.calls_where(|call| call.caller == "script" || call.caller == "waiter" && call.is_write()).len(),
        0
    );
}

#[test]
fn timeout_names_what_remains() {
    let world = World::new();
    let Project { disk, pod, namespace } = Project::on(&world, &world.worker);
    let target = format!("namespace/{}", namespace.name);
    assert_mentions(&wait(&world, &target, "0s").run().exits(1).stderr, &["nobody has asked to delete it"]);
    world.kube.delete(&namespace);
    let late = wait(&world, &target, "1s").args(&["-o", "json"]).run().exits(1);
    assert_mentions(&late.stderr, &["timed out after 1s", &pod.name, &format!("ebs-janitor explain {target}")]);
    let outcome = late.json();
    let remaining: Vec<&str> = elements(&outcome["remaining"]).iter().map(|entry| text(&entry["name"])).collect();
    assert_eq!(remaining, [&namespace.name, &pod.name, &disk.claim.name, disk.id.as_str()]);
    assert_eq!(outcome["done"], false);
}

#[test]
fn namespace_that_has_gone_is_awaited_through_its_volumes_and_an_outage() {
    let world = World::new();
    let orphan = world.orphan();
    world.ec2.account().behaviour.deleting_lasts = Duration::from_secs(3);
    let targets = [format!("ns/{}", orphan.namespace), format!("pv/{}", orphan.pv.name), orphan.id.to_string()];
    let waiters = targets.map(|target| wait(&world, &target, "5m").spawn());
    waiters.iter().for_each(|waiter| waiter.await_log(orphan.id.as_str()));
    world.ec2.stop();
    waiters[0].await_log("cannot observe");
    world.ec2.start();

    world.start_controllers();
    let _service = world.service().spawn();
    for waiter in waiters {
        assert_mentions(&waiter.finish().exits(0).stdout, &[&format!("{} is gone", orphan.id)]);
        assert!(!world.ec2.account().volumes.contains_key(&orphan.id));
    }
    assert_eq!(wait(&world, "namespace/never", "0s").run().exits(0).stdout, "namespace/never does not exist\n");
}

#[test]
fn one_call_polls_all_volumes_within_the_read_limit() {
    let world = World::new();
    for number in 0..12 {
        world.disk().claimed_as("shop", &format!("data-{number}")).released();
    }
    let limits = json!({"detach": {"pollInterval": "100ms"}, "limits": {"reads": {"perSecond": 1, "burst": 1}}});
    let late = wait(&world, "namespace/shop", "4s").config(limits).run().exits(1);
    assert_mentions(&late.stderr, &["and 8 more"]);
    let calls = world.ec2.calls();
    let lasted = calls.last().unwrap().at - calls[0].at;
    assert!(calls.len() as u64 <= lasted.as_secs() + 3, "{} calls in {lasted:?}", calls.len());
    let mut polls = calls.iter().filter(|call| call.step() == "DescribeVolumes");
    assert!(polls.all(|call| call.param("Filter.1.Value.12").is_some()));
}

#[test]
fn what_cannot_be_seen_is_not_taken_for_gone() {
    let world = World::new();
    let orphan = world.orphan();
    let target = format!("namespace/{}", orphan.namespace);
    let denied = wait(&world, &target, "5m").rights(Rights::audit().without("persistentvolumes")).run().exits(1);
    assert_mentions(&denied.stderr, &["list persistentvolumes"]);

    let mut account = world.ec2.account();
    (account.volumes, account.instances) = Default::default();
    drop(account);
    for target in [target.as_str(), orphan.id.as_str()] {
        assert_mentions(&wait(&world, target, "5m").run().exits(1).stderr, &["AWS account"]);
    }
}

#[test]
fn bad_usage_exits_2() {
    let world = World::new();
    assert_mentions(&wait(&world, "pod/web", "1s").run().exits(2).stderr, &["kubectl wait"]);
    assert_mentions(&wait(&world, "namespace/shop", "60").run().exits(2).stderr, &["--timeout", "no unit"]);
    assert_mentions(
        &wait(&world, "vol-0123abcd", "1s").args(&["--no-volumes"]).run().exits(2).stderr,
        &["--no-volumes"],
    );
    assert_eq!(world.ec2.calls().len(), 0);
}
