use super::*;
use crate::{
    domain::model::Phase,
    views::diagnose::{chain::Link, explain::Explanation},
};

fn explain(scene: &Scene, target: &str) -> Result<Explanation, String> {
    diagnose(scene, led(), |diagnosis| diagnosis.explain(&name(target)))
}

/// The tree on one line, with `!` after each link that blocks and `?` after each that is gone.
fn outline(scene: &Scene, target: &str) -> String {
    fn draw(links: &[Link]) -> String {
        let one = |link: &Link| {
            let flag = if link.blocks {
                "!"
            } else if link.state == "gone" {
                "?"
            } else {
                ""
            };
            let name = link.name.to_string().replace("0000000000000000", "");
            match link.children.len() {
                0 => format!("{name}{flag}"),
                1 => format!("{name}{flag} {}", draw(&link.children)),
                _ => format!("{name}{flag} ({})", draw(&link.children)),
            }
        };
        links.iter().map(one).collect::<Vec<_>>().join(" | ")
    }
    draw(&explain(scene, target).unwrap().chain)
}

fn volume() -> String {
    volume_id(1).to_string()
}

#[test]
fn every_link_gives_the_same_chain_and_the_same_blocker() {
    for target in ["ns/shop", "pod/web", "pvc/data", "pv/pv-1", &volume()] {
        let chain = "namespace/shop pod/web! pvc/data pv/pv-1 volumeattachment/csi-1 i-1 vol-1";
        assert_eq!(outline(&doomed_project(), target), chain, "{target}");
        assert_eq!(explain(&doomed_project(), target).unwrap().blockers.len(), 1, "{target}");
    }
}

#[test]
fn tree_is_followed_by_the_blocker_and_the_forecast() {
    let explanation = explain(&doomed_project(), "ns/shop").unwrap();
    assert_eq!(printed(|out| explanation.write_tree(out)), include_str!("explain.txt"));
}

#[test]
fn healthy_chain_has_no_blocker() {
    assert_eq!(outline(&Scene::healthy(), &volume()), "namespace/shop pod/web pvc/data pv/pv-1 i-1 vol-1");
}

#[test]
fn namespace_that_has_gone_still_shows_what_it_left() {
    let scene = Scene::released().with(|scene| _ = scene.inventory.cluster.namespaces.remove("shop"));
    for target in ["project/shop", "pvc/data", "pv/pv-1", &volume()] {
        assert_eq!(outline(&scene, target), "namespace/shop? pvc/data? pv/pv-1 i-1! vol-1", "{target}");
    }
}

#[test]
fn pending_pod_is_traced_through_its_claim_to_the_pod_that_keeps_it() {
    let scene = doomed_project().with(|scene| _ = scene.add_pod("cleaner", None));
    let chain = "namespace/shop (pod/cleaner pvc/data | pod/web! pvc/data pv/pv-1 volumeattachment/csi-1 i-1 vol-1)";
    assert_eq!(outline(&scene, "pod/cleaner"), chain);
}

#[test]
fn old_volume_is_not_drawn_under_a_newer_claim_of_the_same_name() {
    let scene = Scene::released().with(|scene| {
        let claim = scene.add_claim();
        claim.meta.uid = "newer".into();
        claim.volume_name = None;
        scene.add_pod("web", Some("node-2"));
    });
    assert_eq!(outline(&scene, "pvc/data"), "namespace/shop (pod/web pvc/data | pvc/data? pv/pv-1 i-1! vol-1)");
    assert_eq!(outline(&scene, "pod/web"), "namespace/shop pod/web pvc/data");
}

#[test]
fn hold_marks_the_link_that_it_comes_from() {
    let used = Scene::released().with(|scene| _ = scene.add_pod("web", Some("node-1")));
    for target in ["pod/web", "pv/pv-1"] {
        assert_eq!(outline(&used, target), "namespace/shop pod/web! pvc/data? pv/pv-1 i-1 vol-1");
    }
    let kept = Scene::released().with(|scene| scene.tag("ebs-janitor/keep", "yes"));
    assert_eq!(outline(&kept, "pv/pv-1"), "namespace/shop pvc/data? pv/pv-1 i-1 vol-1!");
}

#[test]
fn instance_blocks_only_above_the_volume_that_it_keeps() {
    let scene = Scene::released().with(|scene| {
        scene.add_volume(2);
        let retained = scene.add_pv("pv-2", 2);
        retained.deletes = false;
        retained.phase = Phase::Released;
        scene.policy.config.stale_attachments = Default::default();
        scene.node().in_use = vec![volume_id(2)];
    });
    assert_eq!(outline(&scene, "ns/shop"), "namespace/shop pvc/data? (pv/pv-1 i-1! vol-1 | pv/pv-2 i-1 vol-2)");
}

#[test]
fn volumes_without_a_pv_are_reached_by_their_tags_or_an_inline_name() {
    assert_eq!(outline(&Scene::untracked(), "ns/shop"), "namespace/shop pvc/data? i-1! vol-1");
    let inline = Scene::untracked().with(|scene| {
        let pod = scene.add_pod("web", Some("node-1"));
        pod.claims = Vec::new();
        pod.inline = vec![volume_id(1)];
    });
    assert_eq!(outline(&inline, &volume()), "namespace/shop pod/web! i-1 vol-1");
}

#[test]
fn pods_that_wait_for_each_other_end_the_trace() {
    let scene = Scene::healthy().with(|scene| {
        scene.add_volume(2).attachments = vec![attachment(2)];
        web(scene).inline = vec![volume_id(2)];
        scene.add_pod("rival", Some("node-2")).inline = vec![volume_id(2)];
    });
    assert_eq!(explain(&scene, "pod/web").unwrap().blockers.len(), 2);
    assert!(printed(|out| report(&scene).write_table(out)).contains("pod/rival"));
}

#[test]
fn name_that_does_not_exist_says_so() {
    let why = |target: Name| diagnose(&Scene::healthy(), led(), |diagnosis| diagnosis.explain(&target)).unwrap_err();
    assert_eq!(why(name("ns/shpo")), "namespace/shpo does not exist");
    assert!(why(name("vol-0badbeef")).starts_with("vol-0badbeef does not exist in us-east-1"));
    assert_eq!(
        why(Name { namespace: Some("default".into()), ..name("pod/web") }),
        "pod/web does not exist in the namespace default; that name exists in shop, so pass the namespace with -n"
    );
}
