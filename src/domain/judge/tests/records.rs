//! Why a stale VolumeAttachment is spared.

use crate::domain::{
    fixture::*,
    judge::RecordVerdict,
    model::*,
    policy::{ReportDetachOrDelete, ReportOrDelete},
};

#[test]
fn the_record_of_a_released_volume_waits_for_its_removal_even_while_that_is_held() {
    let stale = Scene::released().with(Scene::detach).with(|s| {
        s.policy.config.stale_records.action = ReportOrDelete::Delete;
        let meta = &mut s.add_record().meta;
        meta.deleted = Some(ago(HOUR));
        meta.finalizers.push(REMOVABLE_FINALIZERS[0].into());
    });
    let until_gone = "leaves it until its released volume has gone";
    for (what, scene, why) in [
        ("being removed", stale.clone(), until_gone),
        ("held", stale.clone().with(|s| _ = s.add_claim()), until_gone),
        (
            "only reported",
            stale.with(|s| s.policy.config.released.action = ReportDetachOrDelete::Report),
            "leaves it alone, because without it the provisioner would delete its volume with no snapshot",
        ),
    ] {
        let verdict = scene.judge().verdict_on_record(&scene.inventory.cluster.attachments["csi-1"]);
        assert_eq!(verdict, RecordVerdict::Spared { why, is_stale: true }, "{what}");
    }
}
