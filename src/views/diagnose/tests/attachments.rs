//! Pods that cannot start, records that cannot end, and deletions that have only begun.

use super::{Cause, *};
use crate::domain::{inventory::Source, model::*, policy::ReportOrDelete};

/// `web` has been Pending on `node-1` for a month, and its volume is free.
fn waiting() -> Scene {
    Scene::healthy().with(Scene::detach).with(|scene| web(scene).waiting = true)
}

fn assert_cause(scene: Scene, of: &str, cause: Cause, quoted: &str) {
    let row = row(&scene, of).unwrap_or_else(|| panic!("{of} is not listed for {cause}"));
    assert!(row.cause == cause && row.message.contains(quoted) && !row.in_progress, "{row:?}");
}

fn attaching_for(age: Duration) -> impl Fn(&mut Scene) {
    move |s| {
        s.volume().attachments.push(Attachment { state: AttachmentState::Attaching, since: ago(age), ..attachment(1) })
    }
}

fn unscheduled(scene: &mut Scene) {
    web(scene).node = None;
    scene.node().zone = Some("us-east-1a".into());
}

#[test]
fn a_pod_that_waits_for_its_volume_gets_the_cause_or_what_was_checked() {
    let check = |scene: Scene, cause, quoted| assert_cause(scene, "pod/web", cause, quoted);
    check(
        waiting().with(|s| s.add_record().attach_error = Some("no device".into())),
        Cause::AttachError,
        "\"no device\"",
    );
    check(waiting().with(attaching_for(6 * MINUTE)), Cause::Attaching, "for 6m");
    check(waiting().with(|s| s.add_record().node = "node-2".into()), Cause::RecordElsewhere, "node-2");
    let listed = waiting().with(|s| {
        s.node().attached = vec![volume_id(1)];
        web(s).node = Some("node-2".into());
    });
    check(listed, Cause::RecordElsewhere, "volumesAttached of node-1");
    check(waiting().with(|s| s.inventory.account.take_in_lookup(volume_id(1), None)), Cause::VolumeLost, "pv-1");
    check(waiting().with(unscheduled).with(|s| s.node().cordoned = true), Cause::NoNodeInZone, "cordoned");
    check(
        waiting().with(unscheduled).with(|s| s.volume().shape.zone = "us-east-1b".into()),
        Cause::NoNodeInZone,
        "1b, which has no Node",
    );
    check(waiting(), Cause::AwaitingController, "no VolumeAttachment");
    check(waiting().with(attaching_for(5 * MINUTE)), Cause::Unknown, "attaching there");
    check(waiting().with(unlist).with(|s| s.cannot_read(Source::Volumes)), Cause::Unknown, "has not shown it");
}

#[test]
fn a_pod_that_runs_has_just_come_or_has_its_volume_is_not_listed() {
    let changes: [Change; 4] = [
        |s| web(s).waiting = false,
        |s| web(s).scheduled = Some(ago(MINUTE - SECOND)),
        |s| s.volume().attachments.push(attachment(1)),
        unscheduled,
    ];
    for (number, change) in changes.into_iter().enumerate() {
        assert_eq!(cause(&waiting().with(change), "pod/web"), None, "change {number}");
    }
}

#[test]
fn a_record_that_cannot_end_and_the_node_that_waits_for_it_are_listed() {
    let recorded = Scene::healthy().with(|s| _ = s.add_record());
    let of = "volumeattachment/csi-1";
    assert_eq!(cause(&recorded, of), None);
    let deleted = recorded.clone().with(|s| delete(&mut s.add_record().meta, REMOVABLE_FINALIZERS[0]));
    assert_cause(deleted.clone(), of, Cause::Finalizer, "attacher");
    assert_cause(
        deleted.clone().with(|s| s.add_record().detach_error = Some("denied".into())),
        of,
        Cause::DetachError,
        "\"denied\"",
    );
    assert_cause(recorded.clone().with(|s| s.inventory.cluster.pvs.clear()), of, Cause::PvGone, "pv-1");
    assert_cause(recorded.clone().with(|s| s.add_record().node = "node-9".into()), of, Cause::NodeGone, "on node-1");
    assert_cause(
        recorded.with(|s| delete(&mut s.node().meta, "karpenter")),
        "node/node-1",
        Cause::AttachmentsRemaining,
        "csi-1",
    );

    let forecast = |scene: &Scene| row(scene, of).unwrap().janitor.map(|forecast| forecast.message);
    let stale = deleted.clone().with(Scene::detach);
    assert_eq!(forecast(&deleted), None);
    assert!(forecast(&stale).unwrap().contains("unless staleRecords.action"));
    assert!(
        forecast(&stale.with(|s| s.policy.config.stale_records.action = ReportOrDelete::Delete))
            .unwrap()
            .contains("in 30m")
    );
}

#[test]
fn the_chain_of_a_node_shows_where_kubernetes_and_ec2_disagree() {
    let scene = Scene::stale().with(Scene::detach).with(|s| {
        s.add_record();
        s.add_volume(2);
        s.add_pv("pv-2", 2);
    });
    // The Node's chain shows both disagreements, and the VolumeAttachment's chain only the first.
    for (target, parts) in [("node/node-1", 2), ("volumeattachment/csi-1", 1)] {
        let tree = diagnose(&scene, led(), |it| printed(|out| it.explain(&name(target)).unwrap().write_tree(out)));
        let disagreements = ["but EC2 shows vol-00000000000000001 free", "Kubernetes has no record of that"];
        assert!(disagreements[..parts].iter().all(|part| tree.contains(part)), "{tree}");
    }
}

#[test]
fn a_healthy_deletion_is_in_progress_for_its_first_minute() {
    let claim_deleted =
        |scene: Scene, age| scene.with(delete_claim).with(|s| s.add_claim().meta.deleted = Some(ago(age)));
    let in_progress = |scene: Scene| row(&scene, "pvc/data").unwrap().in_progress;
    assert!(in_progress(claim_deleted(pod_deleted(SECOND), MINUTE - SECOND)));
    assert!(!in_progress(claim_deleted(pod_deleted(SECOND), MINUTE)));
    assert!(!in_progress(claim_deleted(Scene::healthy(), SECOND)), "nobody has deleted its pod");
    assert!(!in_progress(claim_deleted(pod_deleted(SECOND).with(Scene::stop_host), SECOND)));
    let young = report(&claim_deleted(Scene::stale(), SECOND));
    assert!(printed(|out| young.write_table(out)).starts_with("In progress: 1 object"));
}
