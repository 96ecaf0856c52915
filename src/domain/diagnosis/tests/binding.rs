//! A claim that is not bound to the PV that it names, or that was kept for it.

use super::{Cause, *};

/// The pod's claim names `pv-1`, and is not bound to it.
fn unbound() -> Setting {
    Setting::waiting().with(|s| _ = s.request())
}

/// The pod's claim names `pv-1`, which does not exist.
fn without_pv() -> Setting {
    unbound().with(|s| s.scene.inventory.cluster.pvs.clear())
}

fn refer_to(setting: &mut Setting, claim: &str, uid: Option<&str>) {
    setting.scene.pv().claim = Some(ClaimRef { key: Key::new("shop", claim), uid: uid.map(Into::into) });
}

#[test]
fn a_pv_of_another_claim_is_a_mismatch() {
    let message = "it waits for pvc/data: it asks for the PV pv-1, which belongs to claim shop/other";
    let reserved = unbound().with(|s| refer_to(s, "other", None));
    let bound = unbound().with(|s| {
        refer_to(s, "other", Some("uid-other"));
        s.scene.inventory.cluster.put(Object::Claim(Claim { meta: meta("shop", "other"), ..Claim::default() }));
    });
    for setting in [reserved, bound] {
        let obstacle = setting.obstacle("pod/web").unwrap();
        assert_eq!((obstacle.cause, obstacle.message.as_str()), (Cause::PvMismatch, message));
    }
}

#[test]
fn kubernetes_has_a_minute_to_bind_a_claim_to_its_own_pv() {
    assert_causes(
        || unbound().with(|s| s.pod().node = None),
        "pod/web",
        &[
            ("a new claim", |s| s.scene.add_claim().meta.created = ago(MINUTE - SECOND), None),
            ("a new PV", |s| s.scene.pv().meta.created = ago(MINUTE - SECOND), None),
            ("a minute later", |s| s.scene.pv().meta.created = ago(MINUTE), Some(Cause::AwaitingController)),
        ],
    );
}

#[test]
fn an_earlier_claim_counts_as_gone_only_if_the_claims_of_its_namespace_were_read() {
    assert_causes(
        || unbound().with(|s| refer_to(s, "other", Some("uid-other"))),
        "pod/web",
        &[
            ("a live cluster", |_| {}, Some(Cause::PvRemembersClaim)),
            ("files of its namespace", |s| s.read_files_of("shop"), Some(Cause::PvRemembersClaim)),
            ("files of another namespace", |s| s.read_files_of("blog"), Some(Cause::PvMismatch)),
        ],
    );
}

#[test]
fn a_claim_that_is_bound_by_hand_is_offered_the_retained_ebs_pv_of_its_predecessor() {
    fn ask_for_class_of(setting: &mut Setting, provisioner: &str) {
        setting.request().storage_class = Some("fast".into());
        let class = StorageClass { name: "fast".into(), provisioner: provisioner.into(), ..StorageClass::default() };
        setting.clues.add(Clue::StorageClass(class));
    }
    let successor = || {
        Setting::of(Scene::retained()).with(|s| {
            refer_to(s, "data", Some("older"));
            s.request().storage_class = Some("".into());
            s.scene.add_claim().volume_name = None;
        })
    };
    let offered = Some(Cause::PvRemembersClaim);
    assert_causes(
        successor,
        "pvc/data",
        &[
            ("no class", |_| {}, offered),
            ("a class with no provisioner", |s| ask_for_class_of(s, "kubernetes.io/no-provisioner"), offered),
            ("a class that makes a new disk", |s| ask_for_class_of(s, CSI_DRIVERS[0]), None),
            ("a PV that is to be deleted", |s| s.scene.pv().deletes = true, None),
            ("a PV of another driver", |s| s.scene.pv().spec.driver = "efs.csi.aws.com".into(), None),
        ],
    );
}

#[test]
fn a_missing_pv_may_be_a_minute_late_unless_the_claim_is_lost() {
    let lost = Some(Cause::ClaimLost);
    for (is_lost, age, cause) in
        [(false, MINUTE - SECOND, None), (false, MINUTE, lost), (false, HOUR, lost), (true, SECOND, lost)]
    {
        let mut setting = without_pv();
        setting.request().is_lost = is_lost;
        setting.scene.add_claim().meta.created = ago(age);
        assert_eq!(setting.cause("pod/web"), cause, "lost: {is_lost}, age: {age:?}");
    }
}

#[test]
fn a_missing_pv_of_another_driver_counts_only_if_a_volume_was_made_for_it() {
    let lost = Some(Cause::ClaimLost);
    for (provisioner, made_for, cause) in [
        (IN_TREE_DRIVER, "pv-2", lost),
        (CSI_DRIVERS[0], "pv-2", lost),
        ("efs.csi.aws.com", "pv-2", None),
        ("efs.csi.aws.com", "pv-1", lost),
    ] {
        let mut setting = without_pv();
        setting.request().provisioner = Some(provisioner.into());
        setting.scene.tag(tags::FOR_PV, made_for);
        assert_eq!(setting.cause("pod/web"), cause, "{provisioner}, with a volume for {made_for}");
    }
}

#[test]
fn a_lost_claim_is_sent_to_the_snapshots_only_if_ec2_was_read() {
    let next = |setting: Setting| setting.obstacle("pod/web").unwrap().next.unwrap();
    assert_eq!(next(without_pv()), Advice::ListSnapshots);
    assert_eq!(next(without_pv().with(|s| s.scene.cannot_read(Source::Volumes))), Advice::Describe(name("pvc/data")));
}

#[test]
fn the_manifest_of_a_lost_pv_has_the_driver_that_made_the_disk() {
    let [standard, auto_mode] = CSI_DRIVERS;
    // The claim's provisioner, the disk's tags, and the CSI driver of the new PV, which has none if it is in-tree.
    let cases = [
        (None, tag_map([(tags::FOR_PV, "pv-1")]), None),
        (None, tag_map([(tags::CSI_VOLUME_NAME, "pv-1")]), Some(standard)),
        (None, tag_map([(tags::CSI_VOLUME_NAME, "pv-1"), (tags::AUTO_MODE, "true")]), Some(auto_mode)),
        (Some(standard), tag_map([(tags::FOR_PV, "pv-1")]), Some(standard)),
    ];
    for (provisioner, disk_tags, driver) in cases {
        let mut setting = without_pv();
        setting.request().provisioner = provisioner.map(Into::into);
        setting.scene.volume().tags = disk_tags;
        let Some(Advice::Create(manifest)) = setting.obstacle("pod/web").unwrap().next else { panic!("no manifest") };
        let pv: serde_json::Value = serde_json::from_str(&manifest).unwrap();
        assert_eq!(pv["spec"]["csi"]["driver"].as_str(), driver, "{manifest}");
        assert_eq!(pv["spec"]["awsElasticBlockStore"].is_object(), driver.is_none(), "{manifest}");
    }
}

#[test]
fn a_lost_claim_has_its_own_obstacle_unless_a_waiting_pod_shows_it() {
    assert_causes(
        without_pv,
        "pvc/data",
        &[
            ("its pod waits", |_| {}, None),
            ("its pod runs", |s| s.pod().waiting = false, Some(Cause::ClaimLost)),
            ("its pod is being deleted", |s| s.pod().meta.deleted = Some(now()), Some(Cause::ClaimLost)),
        ],
    );
}
