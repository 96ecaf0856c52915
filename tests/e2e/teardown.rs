//! `discard`, of the volumes that a cluster left behind.

use crate::{
    harness::*,
    model::{DAY, Vpc},
};

const OF_CI: &str = "kubernetes.io/cluster/ci";

#[test]
fn a_gone_clusters_volumes_go_once_every_live_one_is_read_but_none_that_one_took_over() {
    let world = World::new();
    let green = world.neighbour("green");
    let of_ci = |world: &World, more: &[(&str, &str)]| {
        more.iter()
            .fold(world.disk().without_tag(OWNED_TAG).tag(OF_CI, "owned"), |plan, (key, value)| plan.tag(key, value))
            .untracked()
    };
    let (abandoned, retained, adopted_late) =
        (of_ci(&world, &[]), of_ci(&world, &[(RETAINED, "true")]), of_ci(&world, &[]));
    let adopted = green.disk().without_tag(OWNED_TAG).tag(OF_CI, "owned").bound();
    let (shared, of_another) = (of_ci(&world, &[(OF_CI, "shared")]), world.disk().left_by("ci-2"));
    let contexts = [("test", world.audit().kubeconfig()), ("green", green.audit().kubeconfig())];
    let discard = |args: &[&str]| world.janitor(&["discard", "--yes"]).args(args).among(&contexts).run();

    assert_mentions(&discard(&["--cluster", "ci"]).exits(1).stderr, &["green", "--contexts"]);
    assert_mentions(&discard(&["--cluster", "green", "--unrelated", "*"]).exits(1).stderr, &["green is alive"]);
    assert_mentions(&discard(&[of_another.id.as_str()]).exits(1).stderr, &[of_another.id.as_str(), "green"]);
    world.assert_nothing_written(&abandoned);

    let (kube, mut pv) = (green.kube.clone(), green.kube.get(&adopted.pv));
    merge(
        &mut pv,
        json!({"metadata": null, "status": null, "spec": {"claimRef": null, "csi": {"volumeHandle": adopted_late.id}}}),
    );
    pv["metadata"] = json!({"name": "late"});
    world.ec2.on_step("CreateSnapshot", &adopted_late, move || drop(kube.create(pv)));
    let run = discard(&["--cluster", "ci", "--contexts", "*"]).exits(1);
    assert_mentions(&run.stderr, &[&format!("{} is not discarded: PV late in green names it", adopted_late.id)]);
    assert_mentions(&run.stdout, &[retained.id.as_str(), adopted.id.as_str(), shared.id.as_str()]);
    assert_eq!([&abandoned, &adopted_late].map(|disk| world.is_deleted(disk)), [true, false]);
    assert!([&retained, &adopted, &shared, &of_another].iter().all(|disk| world.ec2.steps(disk).is_empty()));

    let (moved, mut copy) = (world.disk().retain().released(), green.kube.get(&adopted.pv));
    merge(&mut copy, json!({"status": null, "spec": {"claimRef": null, "csi": {"volumeHandle": moved.id}}}));
    copy["metadata"] = json!({"name": "moved"});
    green.kube.create(copy);
    let inline = world.disk().left_by(CLUSTER);
    let pod = green.pod_with(
        &adopted,
        json!({"spec": {"volumes": [{"name": "data", "awsElasticBlockStore": {"volumeID": inline.id}}]}}),
    );
    assert_mentions(
        &discard(&[moved.id.as_str(), inline.id.as_str(), "--contexts", "*"]).exits(1).stderr,
        &["PV moved in green names it too", &format!("{} in green names it too", pod.name)],
    );
    world.assert_untouched(&moved);
    world.assert_untouched(&inline);

    discard(&[retained.id.as_str(), "--unrelated", "gr*"]).exits(0);
    world.assert_cleared(&retained);
    let claim = green
        .janitor(&["restore", abandoned.id.as_str(), "--fs-type", "ext4", "-o", "json"])
        .config(json!({"clusterName": null}))
        .run()
        .exits(0)
        .json();
    let restored = world.ec2.account().volumes[&text(&claim["volume"]).parse().unwrap()].clone();
    assert!(restored.tags.contains_key("kubernetes.io/cluster/green") && !restored.tags.contains_key(OF_CI));
}

#[test]
fn with_no_cluster_left_it_discards_restores_and_expires() {
    let world = World::new();
    let disk = world.disk().left_by("ci");
    let bare = |args: &[&str]| world.janitor(args).without_env("KUBECONFIG").run();
    let teardown = ["discard", "--cluster", "ci", "--unrelated", CLUSTER, "--yes"];
    world.ec2.refuse("ListClusters", "AccessDeniedException");
    assert_mentions(&bare(&teardown).exits(1).stderr, &["eks:ListClusters"]);
    world.assert_nothing_written(&disk);
    world.ec2.clear_hooks();
    bare(&teardown).exits(0);
    world.assert_cleared(&disk);

    assert_mentions(&bare(&["restore", "--list"]).exits(0).stdout, &[disk.id.as_str()]);
    let [first, second] = [(); 2].map(|()| bare(&["restore", disk.id.as_str()]).exits(0).stdout);
    assert_eq!(first, second);
    world.ec2.account().snapshots.values_mut().for_each(|snapshot| snapshot.started -= 8 * DAY);
    assert_mentions(&bare(&teardown).exits(0).stdout, &[first.trim(), "only by its id", "Snapshots expired"]);
    // The snapshot has expired, and the restored volume of 10 GiB is still there.
    assert_eq!(
        (world.snapshots_of(&disk).len(), world.ec2.account().volumes[&first.trim().parse().unwrap()].shape.size_gib),
        (0, 10)
    );
}

#[test]
fn a_cluster_that_comes_back_during_the_snapshot_keeps_its_volumes() {
    let world = World::new();
    let (disk, ec2) = (world.disk().left_by("ci"), world.ec2.clone());
    world.ec2.on_step("CreateSnapshot", &disk, move || ec2.account().eks_clusters.push("ci".into()));
    assert_mentions(
        &world.janitor(&["discard", "--cluster", "ci", "--yes"]).run().exits(1).stderr,
        &["which is alive"],
    );
    assert_eq!(world.ec2.steps(&disk), ["CreateSnapshot"]);
}

#[test]
fn a_context_that_waits_for_a_login_or_is_silent_stops_it_until_somebody_vouches() {
    let world = World::new();
    let (disk, sound, closed) = (world.disk().left_by("ci"), world.audit().kubeconfig(), Port::reserve());
    let mut asking: Value = serde_yaml::from_str(&sound).unwrap();
    let plugin =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", "exec sleep 20"]});
    asking["users"][0]["user"] = json!({"exec": plugin});
    let silent = sound.replace(&world.kube.url, &closed.url());
    let discard = |other: &str, more: &[&str]| {
        let order = world.janitor(&["discard", "--cluster", "ci", "--contexts", "*", "--yes"]).args(more);
        order.among(&[("test", sound.clone()), ("other", other.to_owned())]).run()
    };
    for other in [&asking.to_string(), &silent] {
        assert_mentions(&discard(other, &[]).exits(1).stderr, &["may have a PV for it: other", "--unrelated"]);
    }
    world.assert_nothing_written(&disk);
    discard(&silent, &["--unrelated", "other"]).exits(0);
    world.assert_cleared(&disk);
}

#[test]
fn a_cluster_that_still_owns_a_vpc_is_dormant_until_somebody_says_that_it_is_gone() {
    let world = World::new();
    let disk = world.disk().left_by("ci");
    world.ec2.account().vpcs.push(Vpc { id: "vpc-1".into(), tags: [(OF_CI.into(), "owned".into())].into() });
    let discard = || world.janitor(&["discard", "--cluster", "ci", "--yes"]);

    let report = world.janitor(&["fleet", "-o", "json"]).run().exits(0).report();
    assert!(elements(&report.0["clusters"]).iter().any(|it| it["name"] == "ci" && it["status"] == "dormant"));
    assert!(!report.row(&disk)["next"].to_string().contains("discard"));
    assert_mentions(&discard().run().exits(1).stderr, &["vpc-1", "--gone"]);
    world.ec2.refuse("DescribeVpcs", "UnauthorizedOperation");
    assert_mentions(&discard().run().exits(1).stderr, &["ec2:DescribeVpcs"]);
    world.assert_nothing_written(&disk);

    world.ec2.clear_hooks();
    discard().args(&["--gone"]).run().exits(0);
    world.assert_cleared(&disk);
}
