//! The choice of a drill's class, node and device.

use crate::domain::{drill::*, fixture::*, inventory::Clues, model::*};

fn class(name: &str) -> StorageClass {
    StorageClass { name: name.into(), provisioner: CSI_DRIVERS[0].into(), ..StorageClass::default() }
}

fn plan(scene: &Scene, clues: Vec<Clue>, request: Request) -> Result<Plan, String> {
    let mut known = Clues::default();
    clues.into_iter().for_each(|clue| known.add(clue));
    let volumes = Vec::from_iter(scene.inventory.account.volumes.values().cloned());
    let request = Request { namespace: "kube-system".into(), node: Some("node-1".into()), ..request };
    Plan::new(&scene.judge(), &known, &volumes, &request)
}

fn one_class() -> Vec<Clue> {
    vec![Clue::StorageClass(class("gp3"))]
}

#[test]
fn the_class_is_the_named_one_or_the_default_or_the_only_one_and_must_delete_ebs_volumes() {
    let chosen = |classes: &[StorageClass], name: Option<&str>| {
        let request = Request { storage_class: name.map(Into::into), ..Request::default() };
        let clues = classes.iter().cloned().map(Clue::StorageClass).collect();
        plan(&Scene::healthy(), clues, request).map(|plan| plan.storage_class.to_string())
    };
    let default = StorageClass { is_default: true, ..class("default") };
    let retaining = StorageClass { retains: true, is_default: true, ..class("safe") };
    let files = StorageClass { provisioner: "efs.csi.aws.com".into(), ..class("files") };
    assert_eq!(chosen(&[class("a"), default.clone()], None).unwrap(), "default");
    assert_eq!(chosen(&[class("a"), default], Some("a")).unwrap(), "a");
    assert_eq!(chosen(&[class("a"), retaining.clone(), files.clone()], None).unwrap(), "a");
    assert!(chosen(&[class("a"), class("b")], None).unwrap_err().contains("--storage-class"));
    assert!(chosen(&[retaining], Some("safe")).unwrap_err().contains("Retain"));
    assert!(chosen(&[files], Some("files")).unwrap_err().contains("efs.csi.aws.com"));
    assert!(chosen(&[], Some("typo")).unwrap_err().contains("no StorageClass typo"));
}

#[test]
fn the_device_name_is_not_in_use_in_any_of_its_spellings() {
    for (in_use, chosen) in
        [("/dev/xvdba", "/dev/sdp"), ("/dev/sdp", "/dev/sdo"), ("/dev/xvdp", "/dev/sdo"), ("/dev/sdp1", "/dev/sdo")]
    {
        let scene = Scene::healthy().with(|s| s.attachment().device = in_use.into());
        assert_eq!(plan(&scene, one_class(), Request::default()).unwrap().site.device, chosen, "beside {in_use}");
    }
}

#[test]
fn a_node_that_is_full_or_unfit_is_refused_with_the_reason() {
    let refusal = |scene: Scene, clues| plan(&scene, clues, Request::default()).unwrap_err();
    let one_slot = CsiNode { name: "node-1".into(), drivers: [(CSI_DRIVERS[0].into(), Some(1))].into() };
    assert!(
        refusal(Scene::healthy(), [one_class(), vec![Clue::CsiNode(one_slot)]].concat())
            .contains("no free attachment slot")
    );
    assert!(refusal(Scene::healthy().with(|s| s.node().cordoned = true), one_class()).contains("cordoned"));
    assert!(refusal(Scene::healthy().with(|s| s.host().managed = true), one_class()).contains("AWS manages"));
    assert!(refusal(Scene::healthy().with(Scene::stop_host), one_class()).contains("not a running"));
    let protected = Scene::healthy().with(|s| s.policy.config.protect.namespaces = vec!["kube-*".into()]);
    assert!(refusal(protected, one_class()).contains("protect.namespaces"));
}

#[test]
fn with_no_node_named_the_worker_with_the_most_free_slots_is_taken() {
    let (scene, mut clues) = (Scene::healthy(), Clues::default());
    clues.add(Clue::StorageClass(class("gp3")));
    let volumes = Vec::from_iter(scene.inventory.account.volumes.values().cloned());
    let request = Request { namespace: "shop".into(), ..Request::default() };
    let chosen = |scene: &Scene| Plan::new(&scene.judge(), &clues, &volumes, &request).unwrap().site.node;
    assert_eq!(chosen(&scene), "node-2");
    let mut master = Node::clone(&scene.inventory.cluster.nodes["node-2"]);
    master.is_control_plane = true;
    assert_eq!(chosen(&scene.with(|s| s.inventory.cluster.put(Object::Node(master)))), "node-1");
}

#[test]
fn somebodys_unclaimed_pv_is_neither_bound_to_the_drills_claim_nor_removed_with_it() {
    let unclaimed = Scene::healthy().with(|s| {
        s.pv().claim = None;
        s.pv().spec.storage_class = "gp3".into();
    });
    assert!(plan(&unclaimed, one_class(), Request::default()).unwrap_err().contains("PV pv-1"));
    let waiting = StorageClass { waits_for_pod: true, ..class("gp3") };
    assert!(plan(&unclaimed, vec![Clue::StorageClass(waiting)], Request::default()).is_ok());

    let bound = Scene::released().with(|s| {
        let claim = s.add_claim();
        claim.labels = vec![(LABEL.into(), "true".into())];
        claim.volume_name = Some("pv-1".into());
        claim.meta.created = now();
    });
    let hold = Remains::find(&bound.judge(), &[], &Key::new("shop", "data")).hold;
    assert!(hold.unwrap().contains("older than the claim"));
}

#[test]
fn the_claim_has_the_reserved_name_in_the_namespace_that_was_asked_for() {
    let plan = plan(&Scene::healthy(), one_class(), Request::default()).unwrap();
    assert_eq!(plan.claim, Key::new("kube-system", "ebs-janitor-drill"));
}

#[test]
fn a_class_is_refused_only_if_protect_names_it() {
    let refusal = |protected: &str| {
        let scene = Scene::healthy().with(|s| s.policy.config.protect.storage_classes = vec![protected.into()]);
        plan(&scene, one_class(), Request::default()).err()
    };
    assert!(refusal("gp3").unwrap().starts_with("protect.storageClasses names gp3"));
    assert_eq!(refusal("io2"), None);
}

#[test]
fn a_pv_that_has_a_claim_or_another_class_does_not_stop_a_drill() {
    for (what, scene) in [
        ("claimed", Scene::healthy().with(|s| s.pv().spec.storage_class = "gp3".into())),
        ("of another class", Scene::healthy().with(|s| s.pv().claim = None)),
    ] {
        assert_eq!(plan(&scene, one_class(), Request::default()).err(), None, "{what}");
    }
}

#[test]
fn a_node_must_run_the_driver_of_the_class_if_any_node_does() {
    let [csi, auto_mode] = CSI_DRIVERS;
    for (provisioner, node, driver, is_refused) in [
        (csi, "node-1", csi, false),
        (csi, "node-2", csi, true),
        (IN_TREE_DRIVER, "node-1", csi, false),
        (IN_TREE_DRIVER, "node-2", csi, true),
        (auto_mode, "node-2", auto_mode, true),
        (auto_mode, "node-2", csi, false),
    ] {
        let clues = vec![
            Clue::StorageClass(StorageClass { provisioner: provisioner.into(), ..class("gp3") }),
            Clue::CsiNode(CsiNode { name: node.into(), drivers: [(driver.into(), None)].into() }),
        ];
        assert_eq!(
            plan(&Scene::healthy(), clues, Request::default()).err(),
            is_refused.then(|| format!("node-1 does not run the driver {driver}")),
            "a class of {provisioner}, with {driver} on {node}"
        );
    }
}

#[test]
fn a_node_is_refused_only_in_a_zone_that_the_class_does_not_allow() {
    for (allowed, zone, is_refused) in [
        (vec![], Some("us-east-1a"), false),
        (vec!["us-east-1a", "us-east-1b"], Some("us-east-1a"), false),
        (vec!["us-east-1b"], Some("us-east-1a"), true),
        (vec!["us-east-1b"], None, false),
    ] {
        let scene = Scene::healthy().with(|s| s.node().zone = zone.map(Into::into));
        let class = StorageClass { zones: symbols(allowed.clone()), ..class("gp3") };
        assert_eq!(
            plan(&scene, vec![Clue::StorageClass(class)], Request::default()).err().as_deref(),
            is_refused.then_some("node-1 is in a zone that the StorageClass gp3 does not allow"),
            "{zone:?} among {allowed:?}"
        );
    }
}

#[test]
fn the_volume_is_attached_in_the_zone_in_which_the_provisioner_made_it() {
    let site = |zone: Option<&str>| {
        let mut scene = Scene::healthy().with(|s| s.node().zone = zone.map(Into::into));
        let plan = plan(&scene, one_class(), Request::default()).unwrap();
        plan.site_for(scene.volume()).map(|site| site.node.clone())
    };
    assert_eq!([site(Some("us-east-1a")), site(None)], [Ok("node-1".into()), Ok("node-1".into())]);
    assert!(site(Some("us-east-1b")).unwrap_err().contains("in us-east-1a, and the drill has no node there"));
}
