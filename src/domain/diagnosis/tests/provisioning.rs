//! A claim that names no PV and gets no disk.

use super::{Cause, *};

/// The pod is not scheduled, and its claim has no PV. The class is an hour old, and waits for the scheduler.
fn unprovisioned() -> Setting {
    Setting::waiting().with(|s| {
        s.pod().node = None;
        s.scene.inventory.cluster.pvs.clear();
        s.scene.add_claim().volume_name = None;
        s.request();
        s.clues.add(Clue::StorageClass(StorageClass {
            name: "fast".into(),
            created: ago(HOUR),
            provisioner: CSI_DRIVERS[0].into(),
            waits_for_pod: true,
            ..StorageClass::default()
        }));
    })
}

fn class(setting: &mut Setting) -> &mut StorageClass {
    setting.clues.classes.get_mut("fast").unwrap()
}

#[test]
fn a_provisioner_has_a_minute_for_a_new_claim_however_long_the_pod_has_waited() {
    for (age, cause) in [(MINUTE - SECOND, None), (MINUTE, Some(Cause::AwaitingProvisioner))] {
        let mut setting = unprovisioned();
        setting.request().provisioner = Some(CSI_DRIVERS[0].into());
        setting.scene.add_claim().meta.created = ago(age);
        assert_eq!(setting.cause("pod/web"), cause, "{age:?}");
    }
}

#[test]
fn kubernetes_should_have_asked_for_a_disk_unless_the_class_still_waits_for_the_scheduler() {
    let overdue = Some(Cause::AwaitingController);
    assert_causes(
        unprovisioned,
        "pod/web",
        &[
            ("no Node is chosen", |_| {}, None),
            ("a Node is chosen", |s| s.request().selected_node = Some("node-1".into()), overdue),
            ("the class binds at once", |s| class(s).waits_for_pod = false, overdue),
        ],
    );
}

#[test]
fn a_provisioning_error_counts_unless_it_is_from_before_the_class_existed() {
    let failed = Some(Cause::ProvisioningFailed);
    let cases = [
        ("VolumeLimitExceeded", HOUR + SECOND, None),
        ("VolumeLimitExceeded", HOUR, failed),
        ("storageclass.storage.k8s.io \"fast\" not found", HOUR, None),
        ("storageclass has an invalid parameter", HOUR, failed),
        ("the KMS key was not found", HOUR, failed),
    ];
    for (error, age, cause) in cases {
        let setting = unprovisioned().with(|s| s.warn("uid-data", WarningReason::ProvisioningFailed, error, age));
        assert_eq!(setting.cause("pod/web"), cause, "{error}, {age:?} ago");
    }
}

#[test]
fn a_claim_with_no_class_is_told_whether_the_cluster_has_a_default_now() {
    for (is_default, why) in
        [(true, "was made before the cluster had a default one"), (false, "has been given no default one")]
    {
        let mut setting = unprovisioned();
        setting.request().storage_class = None;
        class(&mut setting).is_default = is_default;
        assert_eq!(
            setting.message("pod/web"),
            format!("it waits for pvc/data: it names no StorageClass, and {why}, so nothing makes its disk")
        );
    }
}

#[test]
fn a_refusal_by_the_scheduler_counts_only_if_it_is_about_disks() {
    for (refusal, cause) in [
        ("2 node(s) didn't find available persistent volumes to bind", Some(Cause::NoNodeFits)),
        ("2 node(s) did not have enough free storage", Some(Cause::NoNodeFits)),
        ("2 Insufficient cpu", None),
    ] {
        let setting = unprovisioned().with(|s| s.pod().unschedulable = Some(refusal.into()));
        assert_eq!(setting.cause("pod/web"), cause, "{refusal}");
    }
}
