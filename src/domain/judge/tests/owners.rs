//! Which cluster a volume belongs to, and which clusters count as gone.

use crate::domain::{
    fixture::*,
    inventory::{Census, Context, Identity, NotRead},
    judge::{ClusterStatus, FleetVerdict, Reason, needs_context},
    model::*,
    policy::DiscardOptions,
};

type Change = fn(&mut Scene);

/// A cluster on hosts 1 and 2 that has no PV.
fn cluster() -> Scene {
    Scene::untracked()
}

fn without_nodes() -> Scene {
    cluster().with(|s| s.inventory.cluster.nodes.clear())
}

fn status(change: impl FnOnce(&mut Scene), options: &DiscardOptions) -> &'static str {
    match Scene::abandoned().with(change).discarding_on(options).judge().cluster_statuses()["ci"] {
        ClusterStatus::Read(_) => "read",
        ClusterStatus::Unread(_) => "unread",
        ClusterStatus::Dormant(_) => "dormant",
        ClusterStatus::Gone => "gone",
    }
}

fn reason(change: impl FnOnce(&mut Scene), options: &DiscardOptions) -> Reason {
    Scene::abandoned().with(change).discarding_on(options).ruling().1
}

fn said_gone() -> DiscardOptions {
    DiscardOptions { is_gone: true, ..DiscardOptions::default() }
}

fn vouching_for(pattern: &str) -> DiscardOptions {
    DiscardOptions { unrelated: vec![pattern.into()], ..DiscardOptions::default() }
}

fn read_green(scene: &mut Scene) {
    scene.launch(1, &["green"]);
    scene.read_neighbour("green", &cluster());
}

#[test]
fn a_sign_of_life_keeps_a_cluster_from_being_gone_until_a_person_overrules_it() {
    let signs: [Change; 4] = [
        |s| _ = s.census().vpcs.insert("ci".into(), "vpc-1".into()),
        |s| s.tag("k8s.io/etcd/main", "a"),
        |s| s.fail_to_read("admin@ci", NotRead::Silent, &[]),
        |s| s.fail_to_read("ci", NotRead::NotAsked, &[]),
    ];
    for sign in signs {
        assert_eq!(status(sign, &DiscardOptions::default()), "dormant");
        assert_eq!(reason(sign, &vouching_for("*")), Reason::ClusterUnread);
        assert_eq!(reason(sign, &said_gone()), Reason::Discarded);
    }
    assert_eq!(reason(|_| {}, &DiscardOptions::default()), Reason::Discarded);
}

#[test]
fn a_disk_on_an_untagged_instance_is_a_sign_of_life_while_some_context_is_unread() {
    let in_use = |s: &mut Scene| {
        s.launch(7, &[]);
        let tags = s.volume().tags.clone();
        let volume = s.add_volume(2);
        volume.tags = tags;
        volume.attachments = vec![attachment(7)];
    };
    let beside_an_unread_context = |s: &mut Scene| {
        in_use(s);
        s.fail_to_read("kubernetes-admin@kubernetes", NotRead::NotAsked, &[]);
    };
    assert_eq!(status(beside_an_unread_context, &DiscardOptions::default()), "dormant");
    assert_eq!(status(beside_an_unread_context, &vouching_for("kube*")), "gone");
    assert_eq!(status(in_use, &DiscardOptions::default()), "gone");
}

#[test]
fn nobody_can_overrule_a_cluster_that_is_alive_or_answers() {
    let proofs: [(Change, &str); 8] = [
        (|s| _ = s.census().in_eks.insert("ci".into()), "unread"),
        (|s| s.launch(7, &["ci"]), "unread"),
        (|s| s.census().is_complete = false, "unread"),
        (|s| s.fail_to_read("ci", NotRead::Incomplete, &[]), "unread"),
        (|s| _ = s.read_neighbour("ci", &without_nodes()), "read"),
        (|s| _ = s.read_neighbour("hosted", &Scene::healthy().with(|it| it.inventory.cluster.nodes.clear())), "read"),
        (
            |s| {
                s.launch(1, &["ci"]);
                s.census().hosts.get_mut(&host_id(1)).unwrap().state = InstanceState::Terminated;
                s.read_neighbour("hosted", &cluster());
            },
            "read",
        ),
        (
            |s| {
                s.launch(7, &[]);
                s.fail_to_read("untagged", NotRead::Incomplete, &[7]);
            },
            "unread",
        ),
    ];
    for (number, (proof, expected)) in proofs.into_iter().enumerate() {
        assert_eq!(status(proof, &said_gone()), expected, "proof {number}");
        assert_ne!(reason(proof, &said_gone()), Reason::Discarded, "proof {number}");
    }
}

#[test]
fn a_namesake_in_another_account_and_a_context_of_eks_are_no_sign_of_life() {
    assert_eq!(status(|s| _ = s.read_neighbour("ci", &cluster()), &DiscardOptions::default()), "gone");
    let of_eks: Change = |s| s.fail_to_read("arn:aws:eks:us-east-1:111122223333:cluster/ci", NotRead::Silent, &[]);
    assert_eq!(reason(of_eks, &DiscardOptions::default()), Reason::Discarded);
}

#[test]
fn every_live_cluster_and_every_context_that_was_asked_must_be_read_or_vouched_for() {
    let gaps: [Change; 4] = [
        |s| s.launch(7, &["other"]),
        |s| s.fail_to_read("other", NotRead::Silent, &[]),
        |s| s.fail_to_read("other", NotRead::NoCredentials, &[]),
        |s| s.fail_to_read("other", NotRead::Incomplete, &[]),
    ];
    for gap in gaps {
        assert_eq!(reason(gap, &said_gone()), Reason::ClusterUnread);
        assert_eq!(reason(gap, &vouching_for("oth*")), Reason::Discarded);
    }
    assert_eq!(reason(read_green, &DiscardOptions::default()), Reason::Discarded);
    let own = Scene::retained().with(|s| s.fail_to_read("other", NotRead::Silent, &[]));
    assert_eq!(own.clone().discarding().ruling().1, Reason::ClusterUnread);
    assert_eq!(own.discarding_on(&vouching_for("other")).ruling().1, Reason::Discarded);
}

#[test]
fn a_cluster_that_was_read_does_not_vouch_for_its_namesake() {
    let strangers = |count: u32| {
        move |scene: &mut Scene| {
            read_green(scene);
            for number in 7..7 + count {
                scene.launch(number, &["green"]);
                let volume = scene.add_volume(number);
                volume.tags = tag_map([(tags::CSI_VOLUME_NAME, "pvc-2")]);
                volume.attachments = vec![attachment(number)];
            }
        }
    };
    assert_eq!(reason(strangers(1), &DiscardOptions::default()), Reason::Discarded);
    assert_eq!(reason(strangers(2), &DiscardOptions::default()), Reason::ClusterUnread);

    let virtual_one = |scene: &mut Scene| {
        scene.launch(1, &["green"]);
        scene.read_neighbour("team", &cluster().with(|s| s.node().is_virtual = true));
    };
    assert_eq!(reason(virtual_one, &DiscardOptions::default()), Reason::ClusterUnread);
}

#[test]
fn a_volume_that_names_no_cluster_needs_every_context() {
    let nameless = |scene: &mut Scene| scene.volume().tags = tag_map([(tags::CSI_VOLUME_NAME, "pvc-1")]);
    let unasked = |scene: &mut Scene| scene.fail_to_read("other", NotRead::NotAsked, &[]);
    assert_eq!(reason(nameless, &DiscardOptions::default()), Reason::Discarded);
    assert_eq!(reason(unasked, &DiscardOptions::default()), Reason::Discarded);
    assert_eq!(Scene::abandoned().with(nameless).with(unasked).discarding().ruling().1, Reason::ClusterUnread);
    assert_eq!(reason(|s| s.volume().tags.clear(), &DiscardOptions::default()), Reason::NotProvisioned);

    let needs = |mut scene: Scene, options: DiscardOptions, name| {
        needs_context(&[scene.volume().clone()], &options, &context(name))
    };
    assert!(needs(Scene::abandoned().with(nameless), DiscardOptions::default(), "other"));
    assert!(!needs(Scene::abandoned().with(nameless), vouching_for("other"), "other"));
    assert!(!needs(Scene::abandoned(), DiscardOptions::default(), "other"));
    assert!(needs(Scene::abandoned(), vouching_for("*"), "ci"));
}

#[test]
fn a_volume_that_names_no_cluster_may_be_of_one_that_is_asleep_or_hidden() {
    let doubts: [(Change, &str); 3] = [
        (|s| _ = s.census().vpcs.insert("asleep".into(), "vpc-1".into()), "asleep"),
        (
            |s| {
                s.launch(1, &[]);
                s.read_neighbour("team", &cluster().with(|it| it.node().is_virtual = true));
            },
            "team",
        ),
        // The context may be that of a namesake in another region.
        (
            |s| {
                s.census().in_eks.insert("prod".into());
                s.read_neighbour("prod", &without_nodes());
            },
            "prod",
        ),
    ];
    let nameless = Scene::abandoned().with(|s| s.volume().tags = tag_map([(tags::CSI_VOLUME_NAME, "pvc-1")]));
    for (doubt, name) in doubts {
        let reason = |options| nameless.clone().with(doubt).discarding_on(&options).ruling().1;
        assert_eq!(
            [DiscardOptions::default(), vouching_for(name)].map(reason),
            [Reason::ClusterUnread, Reason::Discarded]
        );
    }
    let of_this_region = nameless.with(|s| {
        s.census().in_eks.insert("prod".into());
        s.read_neighbour("arn:aws:eks:us-east-1:111122223333:cluster/prod", &without_nodes());
    });
    assert_eq!(of_this_region.discarding().ruling().1, Reason::Discarded);
}

#[test]
fn whatever_another_cluster_names_or_waits_for_stays() {
    let users: [(Scene, Reason); 4] = [
        (Scene::retained(), Reason::ClusterAlive),
        (cluster().with(|s| s.add_pod("web", None).inline = vec![volume_id(1)]), Reason::NamedByWorkload),
        (
            cluster().with(|s| {
                s.inventory.cluster.put(Object::Workload(Workload::new(Kind::Job, meta("a", "b"), vec![volume_id(1)])))
            }),
            Reason::NamedByWorkload,
        ),
        (cluster().with(|s| _ = s.add_claim()), Reason::ClaimPending),
    ];
    for (user, if_ownerless) in users {
        let read = |scene: &mut Scene| _ = scene.read_neighbour("green", &user);
        assert_eq!(reason(read, &DiscardOptions::default()), if_ownerless);
        assert_eq!(Scene::retained().with(read).discarding().ruling(), (Action::None, Reason::Contested));
    }
}

#[test]
fn a_virtual_clusters_pv_counts_only_where_its_host_shows_none() {
    let copy = Scene::healthy().with(|s| s.node().is_virtual = true);
    let read = |scene: &mut Scene| _ = scene.read_neighbour("team", &copy);
    assert_eq!(Scene::retained().with(read).discarding().ruling().1, Reason::Discarded);
    assert_eq!(reason(read, &DiscardOptions::default()), Reason::ClusterAlive);
}

#[test]
fn the_holds_on_tags_still_apply_to_an_abandoned_volume() {
    assert_eq!(reason(|s| s.tag("KubernetesCluster", "ci-2"), &DiscardOptions::default()), Reason::OtherCluster);
    assert_eq!(reason(|s| s.tag("kubernetes.io/cluster/ci", "shared"), &DiscardOptions::default()), Reason::Shared);
    assert_eq!(reason(|s| s.inventory.others.census = None, &DiscardOptions::default()), Reason::Unreadable);
}

#[test]
fn a_context_has_the_name_that_its_tool_would_give_it() {
    for (name, is_eks) in [
        ("ci", false),
        ("ci-admin@ci", false),
        ("arn:aws:eks:eu-west-1:111122223333:cluster/ci", true),
        ("sre@ci.eu-west-1.eksctl.io", true),
    ] {
        assert_eq!((context(name).has_name("ci"), context(name).is_of_eks()), (true, is_eks), "{name}");
    }
    assert!(Context { cluster: "ci".into(), ..context("admin") }.has_name("ci"));
    assert!(["ci@green", "ci-2", "ci.example.com"].iter().all(|name| !context(name).has_name("ci")));
}

#[test]
fn a_vpc_is_owned_unless_its_tag_says_shared() {
    let owners = |key, value| {
        let vpc = Vpc { id: "vpc-1".into(), tags: tag_map([(key, value)]) };
        Vec::from_iter(Census::new([], Some(&[]), Some(&[vpc])).vpcs.into_keys())
    };
    assert_eq!(owners("kubernetes.io/cluster/ci", "1"), ["ci"]);
    assert_eq!(owners("sigs.k8s.io/cluster-api-provider-aws/cluster/ci", "owned"), ["ci"]);
    assert!(owners("kubernetes.io/cluster/ci", "shared").is_empty());
}

#[test]
fn a_clone_is_another_cluster_and_one_that_has_scaled_is_not() {
    let is_same = |change: Change| {
        Identity::of(&cluster().inventory.cluster).is_same_as(&Identity::of(&cluster().with(change).inventory.cluster))
    };
    assert!(is_same(|s| s.node().instance = Some(host_id(3))));
    assert!(!is_same(|s| s.inventory.cluster.namespaces.clear()));
    assert!(!is_same(|s| {
        s.inventory.cluster.nodes.remove("node-2");
        s.node().instance = Some(host_id(3));
    }));
}

#[test]
fn vouching_for_a_live_cluster_does_not_give_up_its_own_volumes() {
    assert_eq!(reason(|s| s.launch(7, &["ci"]), &vouching_for("*")), Reason::ClusterAlive);
}

#[test]
fn a_context_without_tagged_nodes_is_the_eks_cluster_of_its_name_only_if_something_of_it_is_here() {
    let with_a_pv = Scene::retained().with(|s| s.inventory.cluster.nodes.clear());
    for (what, neighbour, expected) in
        [("a node", cluster(), "read"), ("a PV", with_a_pv, "read"), ("nothing", without_nodes(), "unread")]
    {
        let read = |s: &mut Scene| {
            s.census().in_eks.insert("ci".into());
            s.launch(1, &[]);
            s.read_neighbour("ci", &neighbour);
        };
        assert_eq!(status(read, &DiscardOptions::default()), expected, "{what}");
    }
}

#[test]
fn nodes_with_two_names_stand_for_a_name_only_if_nothing_else_has_it() {
    let others: [(&str, Change, &str); 3] = [
        ("nothing", |_| {}, "read"),
        ("EKS", |s| _ = s.census().in_eks.insert("ci".into()), "unread"),
        ("another instance", |s| s.launch(7, &["ci"]), "unread"),
    ];
    for (what, other, expected) in others {
        let read = |s: &mut Scene| {
            s.launch(1, &["ci", "green"]);
            s.read_neighbour("green", &cluster());
            other(s);
        };
        assert_eq!(status(read, &DiscardOptions::default()), expected, "{what}");
    }
}

#[test]
fn a_cluster_may_have_the_name_on_its_volumes_only_if_its_nodes_have_none() {
    let cases: [(&str, &[&str], Scene, &str); 3] = [
        ("untagged nodes, and a PV", &[], Scene::retained(), "read"),
        ("untagged nodes, and no PV", &[], cluster(), "gone"),
        ("nodes of another name, and a PV", &["green"], Scene::retained(), "gone"),
    ];
    for (what, on_nodes, neighbour, expected) in cases {
        let read = |s: &mut Scene| {
            s.launch(1, on_nodes);
            s.read_neighbour("hosted", &neighbour);
        };
        assert_eq!(status(read, &DiscardOptions::default()), expected, "{what}");
    }
}

/// Attaches a new disk, which was provisioned for the cluster `ci`, to this host.
fn attach_disk(scene: &mut Scene, host: u32) {
    let tags = scene.volume().tags.clone();
    let volume = scene.add_volume(100 + host);
    volume.tags = tags;
    volume.attachments = vec![attachment(host)];
}

fn stop(scene: &mut Scene, host: u32) {
    scene.census().hosts.get_mut(&host_id(host)).unwrap().state = InstanceState::Stopped;
}

#[test]
fn only_running_instances_that_have_disks_and_are_not_nodes_show_a_namesake() {
    let cases: [(&str, &[u32], Change, &str); 4] = [
        ("strangers with disks", &[7, 8], |_| {}, "unread"),
        ("strangers without disks", &[], |_| {}, "read"),
        ("one of the strangers is stopped", &[7, 8], |s| stop(s, 8), "read"),
        ("nodes with disks", &[1, 2], |_| {}, "read"),
    ];
    for (what, with_disks, change, expected) in cases {
        let read = |s: &mut Scene| {
            [1, 2, 7, 8].into_iter().for_each(|host| s.launch(host, &["ci"]));
            with_disks.iter().for_each(|&host| attach_disk(s, host));
            s.read_neighbour("ci", &cluster());
            change(s);
        };
        assert_eq!(status(read, &DiscardOptions::default()), expected, "{what}");
    }
}

#[test]
fn a_disk_is_no_sign_of_life_on_an_instance_that_is_stopped_or_of_a_known_cluster() {
    let hosts: [(&str, Change, &str); 4] = [
        ("running and unknown", |_| {}, "dormant"),
        ("stopped", |s| stop(s, 1), "gone"),
        ("tagged for another cluster", |s| s.launch(1, &["green"]), "gone"),
        ("a Node of a cluster that was read", |s| _ = s.read_neighbour("green", &cluster()), "gone"),
    ];
    for (what, change, expected) in hosts {
        let in_use = |s: &mut Scene| {
            s.launch(1, &[]);
            attach_disk(s, 1);
            s.fail_to_read("other", NotRead::NotAsked, &[]);
            change(s);
        };
        assert_eq!(status(in_use, &DiscardOptions::default()), expected, "{what}");
    }
}

#[test]
fn a_dormant_cluster_says_whether_its_context_was_asked() {
    for (why, sign) in [
        (NotRead::Silent, "the context ci has its name, and does not answer"),
        (NotRead::NotAsked, "the context ci has its name, and was not read"),
    ] {
        let scene = Scene::abandoned().with(|s| s.fail_to_read("ci", why, &[]));
        assert_eq!(scene.judge().cluster_statuses()["ci"], ClusterStatus::Dormant(sign.into()));
    }
}

#[test]
fn a_volume_is_contested_if_its_tag_names_one_cluster_and_a_pod_of_another_names_it() {
    let user = without_nodes().with(|s| s.add_pod("web", None).inline = vec![volume_id(1)]);
    let reason_with = |ci: &Scene, green: &Scene| {
        let read = |s: &mut Scene| {
            s.read_neighbour("ci", ci);
            s.read_neighbour("green", green);
        };
        reason(read, &DiscardOptions::default())
    };
    assert_eq!(reason_with(&user, &without_nodes()), Reason::ClusterAlive);
    assert_eq!(reason_with(&without_nodes(), &user), Reason::Contested);
}

#[test]
fn a_refused_discard_gives_no_command_that_is_for_another_context() {
    let scene = Scene::abandoned().with(|s| {
        s.read_neighbour("blue", &Scene::released());
        s.read_neighbour("green", &Scene::healthy());
    });
    let finding = scene.discarding().verdict().finding;
    assert_eq!((finding.reason, finding.next), (Reason::Contested, None));
}

#[test]
fn a_report_on_an_account_leaves_out_what_another_account_shares() {
    let is_left_out = |owner: &str| {
        let scene = Scene::abandoned().with(|s| {
            s.census().account = Some("111122223333".into());
            s.volume().owner = Some(owner.into());
        });
        matches!(scene.judge().case(&volume_id(1)).fleet_verdict(), FleetVerdict::Unrelated)
    };
    assert_eq!(["111122223333", "444455556666"].map(is_left_out), [false, true]);
}
