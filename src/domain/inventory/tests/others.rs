//! Other clusters: how they are told apart, and how their pauses count.

use crate::domain::{
    fixture::*,
    inventory::{Context, Identity},
    model::{DAY, HOUR, Timestamp},
    stored::state::Pause,
};

#[test]
fn a_context_is_of_eks_by_its_server_or_by_the_names_that_eks_tools_write() {
    let arn = "arn:aws:eks:us-east-1:111122223333:cluster/prod";
    for (name, cluster, server, is_of_eks) in [
        (arn, "", "", true),
        ("prod", arn, "", true),
        ("sre@prod.us-east-1.eksctl.io", "", "", true),
        ("prod", "prod", "https://0a1b.gr7.us-east-1.eks.amazonaws.com", true),
        ("prod", "prod", "https://api.example.com", false),
        ("arn:aws:iam::111122223333:role/admin", "", "", false),
        ("team:eks:prod", "", "", false),
    ] {
        let context = Context { name: name.into(), cluster: cluster.into(), server: server.into() };
        assert_eq!(context.is_of_eks(), is_of_eks, "{context:?}");
    }
}

#[test]
fn two_contexts_lead_to_one_cluster_only_if_the_uid_and_the_nodes_agree() {
    let identity = |uid: &str, hosts: &[u32]| Identity {
        uid: Some(uid.into()),
        instances: hosts.iter().copied().map(host_id).collect(),
        is_virtual: false,
    };
    for (case, one, other, is_same) in [
        ("a node in common", identity("a", &[1, 2]), identity("a", &[2, 3]), true),
        ("neither has nodes", identity("a", &[]), identity("a", &[]), true),
        ("a copy from a backup", identity("a", &[1]), identity("a", &[2]), false),
        ("a copy that has no nodes yet", identity("a", &[1]), identity("a", &[]), false),
        ("another UID on the same node", identity("a", &[1]), identity("b", &[1]), false),
    ] {
        assert_eq!([one.is_same_as(&other), other.is_same_as(&one)], [is_same; 2], "{case}");
    }
}

#[test]
fn a_virtual_cluster_betrays_a_host_that_is_here_untagged_and_unread() {
    for (case, host_tags, is_host_read, expected) in [
        ("nothing else shows the host", Some(&[][..]), false, &["virtual"][..]),
        ("the host was read", Some(&[][..]), true, &[]),
        ("a tag shows the host", Some(&["prod"][..]), false, &[]),
        ("the host is in another account", None, false, &[]),
    ] {
        let mut scene = Scene::abandoned();
        scene.read_neighbour("virtual", &Scene::healthy().with(|it| it.node().is_virtual = true));
        if let Some(clusters) = host_tags {
            scene.launch(1, clusters);
        }
        if is_host_read {
            scene.read_neighbour("host", &Scene::healthy());
        }
        let census = scene.census().clone();
        let found = scene.inventory.others.neighbours.virtual_clusters_with_unread_host(&census);
        assert_eq!(Vec::from_iter(found.map(|context| context.name.as_str())), expected, "{case}");
    }
}

fn paused(until: Option<Timestamp>) -> Scene {
    let pause = Pause { since: ago(HOUR), until, by: "sre".into(), reason: None };
    Scene::healthy().with(|scene| scene.state().pause = Some(pause))
}

/// Who has paused the janitor at this time, and in which other context.
fn pause_at(scene: &Scene, time: Timestamp) -> (Option<&str>, Option<&str>) {
    let by = scene.inventory.pause_at(time).map(|pause| pause.by.as_str());
    (by, scene.inventory.paused_context(time).map(|context| context.name.as_str()))
}

#[test]
fn the_longest_pause_of_another_cluster_holds_until_its_end() {
    let end = now() + DAY;
    let mut scene = Scene::healthy();
    scene.read_neighbour("unpaused", &Scene::healthy());
    assert_eq!(pause_at(&scene, now()), (None, None));

    scene.read_neighbour("long", &paused(Some(end)));
    scene.read_neighbour("short", &paused(Some(now() + HOUR)));
    let long = (Some("sre, in context long,"), Some("long"));
    let times = [now(), end - SECOND, end, end + SECOND];
    assert_eq!(times.map(|time| pause_at(&scene, time)), [long, long, (None, None), (None, None)]);

    scene.read_neighbour("endless", &paused(None));
    assert_eq!(pause_at(&scene, end), (Some("sre, in context endless,"), Some("endless")));
}

#[test]
fn a_clusters_own_pause_comes_before_that_of_another() {
    let mut scene = paused(Some(now() + HOUR));
    scene.read_neighbour("other", &paused(None));
    assert_eq!(pause_at(&scene, now()), (Some("sre"), None));
    assert_eq!(pause_at(&scene, now() + HOUR), (Some("sre, in context other,"), Some("other")));
}
