//! `fleet`, with two control planes in one account.

use std::net::TcpListener;

use crate::{browser::Browser, harness::*, model::InstanceState};

fn statuses(report: &Report) -> Vec<String> {
    let clusters = elements(&report.0["clusters"]).iter();
    let mut all = Vec::from_iter(
        clusters
            .map(|it| format!("{} {}", it["name"].as_str().or(it["context"].as_str()).unwrap(), text(&it["status"]))),
    );
    all.sort();
    all
}

#[test]
fn two_clusters_share_one_listing_and_each_volume_has_one_row() {
    let world = World::new();
    let green = world.neighbour("green");
    let orphan = world.orphan();
    let adopted = green.disk().claimed_as("moved", "data").bound();
    let contested = world.disk().released();
    green.disk().pv(json!({"spec": {"csi": {"volumeHandle": contested.id}}})).without_tag(OWNED_TAG).bound();
    let contexts = [
        ("test", world.audit().kubeconfig()),
        ("green", green.audit().kubeconfig()),
        ("again", green.audit().kubeconfig()),
    ];
    let fleet = |args: &[&str]| world.janitor(&["fleet"]).args(args).among(&contexts).run();

    let report =
        fleet(&["-o", "json", "--group-by", "cluster", "--fail-on-orphans", "--regions", "all"]).exits(3).report();
    assert_eq!(statuses(&report), ["green read", "test read"]);
    let facts = |disk| ["cluster", "reason", "action"].map(|key| text(&report.row(disk)[key]).to_owned());
    assert_eq!([facts(&orphan), facts(&adopted)], [["test", "released", "delete"], ["green", "bound", "none"]]);
    assert_eq!((report.reason(&contested), report.action(&contested), report.rows().len()), ("contested", "none", 4));
    assert_eq!(
        [&report.row(&orphan)["account"], &report.row(&orphan)["region"]],
        [&json!(world.ec2.account_number()), &json!(REGION)]
    );
    assert_eq!(elements(&report.0["groups"]).len(), 3);
    let reads = ["DescribeVolumes", "DescribeInstances", "DescribeVpcs", "ListClusters"];
    assert_eq!(reads.map(|action| world.ec2.calls_where(|call| call.action == action).len()), [1; 4]);

    assert_mentions(&fleet(&[]).exits(0).stdout, &["Unused storage: 3 volumes", "counts once", contested.id.as_str()]);
    assert_mentions(
        &fleet(&["-o", "csv", "--contexts", "gr*"]).exits(0).stdout,
        &[",account,region,cluster,expires,owner\n", "cluster-unread"],
    );
    assert_mentions(&fleet(&["--contexts", "gren"]).exits(2).stderr, &["gren"]);
    let mut browser = Browser::start();
    browser.open(&fleet(&["-o", "html"]).exits(0).stdout);
    // The page has a row for each of the two clusters, and for each of the four volumes.
    assert_eq!((browser.texts("#clusters tbody tr").len(), browser.texts("#volumes tbody tr").len()), (2, 4));
    assert_eq!(browser.complaints(), Vec::<&Value>::new());
    world.assert_nothing_written(&orphan);
}

#[test]
fn a_cluster_that_hangs_sleeps_or_asks_for_a_login_is_not_gone_and_the_rest_are_reported() {
    let world = World::new();
    let hole = TcpListener::bind("127.0.0.1:0").unwrap();
    let sound = world.audit().kubeconfig();
    let hanging = sound.replace(&world.kube.url, &format!("https://{}", hole.local_addr().unwrap()));
    let mut asking: Value = serde_yaml::from_str(&sound).unwrap();
    let plugin =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", "exec sleep 40"]});
    asking["users"][0]["user"] = json!({"exec": plugin});
    for (name, state) in [("hibernating", InstanceState::Stopped), ("ci-41", InstanceState::Terminated)] {
        let (id, tags) = (world.instance(), [("KubernetesCluster".into(), name.into())].into());
        world.ec2.account().instances.get_mut(&id).unwrap().tags = tags;
        world.set_instance_state(&id, state);
    }
    world.ec2.account().eks_clusters = ["a", "test", "asleep"].map(String::from).into();
    let [asleep, hibernating, abandoned] = ["asleep", "hibernating", "ci-41"].map(|name| world.disk().left_by(name));
    let contexts = [("hanging", hanging), ("asking", asking.to_string()), ("test", sound)];
    let fleet =
        |args: &[&str]| world.janitor(&["fleet", "-o", "json"]).args(args).among(&contexts).run().exits(1).report();

    let report = fleet(&[]);
    let expected = [
        "a unread",
        "asking unreadable",
        "asleep unread",
        "ci-41 gone",
        "hanging unreadable",
        "hibernating unread",
        "test read",
    ];
    assert_eq!(statuses(&report), expected);
    assert_eq!(
        [&asleep, &hibernating, &abandoned].map(|disk| report.reason(disk)),
        ["cluster-unread", "cluster-unread", "abandoned"]
    );

    world.ec2.refuse("ListClusters", "AccessDeniedException");
    let report = fleet(&["--contexts", "test"]);
    assert_eq!(report.reason(&abandoned), "cluster-unread");
    assert_mentions(&report.0["problems"].to_string(), &["eks:ListClusters"]);
    assert_mentions(
        &world.janitor(&["audit"]).run().exits(0).stdout,
        &["3 volumes of other or unknown clusters; see: ebs-janitor fleet"],
    );
}

#[test]
fn two_hundred_contexts_that_wait_for_a_login_do_not_stop_the_report() {
    let world = World::new();
    let (orphan, sound) = (world.orphan(), world.audit().kubeconfig());
    let mut asking: Value = serde_yaml::from_str(&sound).unwrap();
    let plugin =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", "exec sleep 40"]});
    asking["users"][0]["user"] = json!({"exec": plugin});
    let names = Vec::from_iter((0..200).map(|number| format!("asking-{number}")));
    let mut contexts = Vec::from_iter(names.iter().map(|name| (name.as_str(), asking.to_string())));
    contexts.push(("test", sound));

    let report = world.janitor(&["fleet", "-o", "json"]).among(&contexts).run().exits(1).report();

    // All 200 contexts whose login hangs are unreadable.
    assert_eq!(statuses(&report).iter().filter(|status| status.ends_with(" unreadable")).count(), 200);
    assert_eq!(report.reason(&orphan), "released");
}
