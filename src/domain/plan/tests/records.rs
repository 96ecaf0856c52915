//! Stale VolumeAttachments.

use std::rc::Rc;

use crate::domain::{
    fixture::*,
    inventory::{Absence, Source, Tracer},
    judge::RecordVerdict,
    model::*,
    plan::{Next, Planner, Subject},
    policy::{ReportDetachOrDelete, ReportOrDelete},
    stored::{stale_record, state::Pause},
};

fn name() -> Symbol {
    VolumeAttachment::name_for(&volume_id(1), CSI_DRIVERS[0], "node-1").into()
}

fn record(scene: &mut Scene) -> &mut VolumeAttachment {
    Rc::make_mut(scene.inventory.cluster.attachments.get_mut(&name()).unwrap())
}

fn marked(age: std::time::Duration) -> impl Fn(&mut Scene) {
    move |scene| record(scene).mark = Some(stale_record::text(&record(scene).meta.uid, ago(age)).into())
}

/// A bound volume that is free, and whose record has been Terminating and marked for an hour.
fn stale() -> Scene {
    let scene = Scene::stale().with(Scene::detach).with(|scene| {
        scene.policy.config.stale_records.action = ReportOrDelete::Delete;
        let mut record = scene.add_record().clone();
        record.meta.key.name = name();
        record.meta.deleted = Some(ago(HOUR));
        record.meta.finalizers.push(REMOVABLE_FINALIZERS[0].into());
        scene.inventory.cluster.attachments.clear();
        scene.inventory.cluster.put(Object::VolumeAttachment(record));
    });
    scene.with(marked(HOUR))
}

fn next(scene: Scene) -> &'static str {
    let judge = scene.judge();
    let subject = Subject::VolumeAttachment(name());
    match Planner::new(&judge).plan(&subject, &|_| None).and_then(|task| task.next) {
        Some(Next::Do(step)) => step.name(),
        Some(Next::Wait(_)) => "wait",
        Some(_) => "read",
        None => "nothing",
    }
}

/// Removes the PV, and takes in a listing of the scene's volumes.
fn without_pv(scene: &mut Scene) {
    record(scene).meta.deleted = None;
    scene.inventory.cluster.pvs.clear();
    let volumes = Vec::from_iter(scene.inventory.account.volumes.values().cloned());
    scene.inventory.traced = Tracer::trace_all(&scene.inventory.cluster, &volumes);
    scene.inventory.take_in_all(volumes, &Default::default());
}

#[test]
fn a_record_is_named_as_kubernetes_names_it() {
    // sha256sum of "vol-00000000000000001ebs.csi.aws.comnode-1"
    assert_eq!(name(), "csi-4239b756c6313c5407bf7add46eecd254acd43cea90d23e5bcfe82a5ea8b559f");
}

#[test]
fn a_record_that_ec2_contradicts_is_marked_and_goes_after_the_grace_period() {
    let changes: [fn(&mut Scene); 8] = [
        |_| {},
        |s| s.inventory.account.take_in_lookup(volume_id(1), None),
        |s| {
            s.add_pv("pv-2", 1).deletes = true;
            s.inventory.account.take_in_lookup(volume_id(1), None);
        },
        |s| s.volume().attachments.push(attachment(2)),
        |s| {
            record(s).meta.deleted = None;
            s.inventory.cluster.nodes.remove("node-1");
        },
        without_pv,
        |s| {
            s.volume().tags.clear();
            without_pv(s);
        },
        |s| {
            s.inventory.account.volumes.clear();
            without_pv(s);
        },
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let scene = stale().with(change);
        assert_eq!(next(scene.clone()), "delete-record", "change {number}");
        assert_eq!(next(scene.clone().with(marked(30 * MINUTE))), "delete-record", "change {number}");
        assert_eq!(next(scene.clone().with(marked(30 * MINUTE - SECOND))), "wait", "change {number}");
        assert_eq!(next(scene.with(|s| record(s).mark = None)), "mark-record", "change {number}");
    }
}

#[test]
fn one_that_may_be_true_or_is_to_be_kept_loses_its_mark() {
    let changes: [fn(&mut Scene); 14] = [
        |s| record(s).meta.deleted = None,
        |s| record(s).attacher = "efs.csi.aws.com".into(),
        |s| s.volume().attachments.push(attachment(1)),
        |s| s.volume().attachments.push(attachment(9)),
        |s| {
            record(s).instance = attachment(2).instance;
            s.volume().attachments.push(attachment(2));
        },
        |s| s.node().in_use.push(volume_id(1)),
        |s| {
            s.volume().tags.clear();
            s.volume().attachments.push(attachment(1));
            without_pv(s);
        },
        |s| {
            s.inventory.account.volumes.clear();
            s.node().in_use.push(volume_id(1));
            without_pv(s);
        },
        |s| record(s).keep = true,
        |s| s.tag(tags::KEEP, "true"),
        |s| s.policy.config.protect.namespaces.push("shop".into()),
        |s| s.pv().phase = Phase::Released,
        |s| _ = s.add_pv("pv-2", 1),
        |s| s.policy.config.stale_records.action = ReportOrDelete::Report,
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let scene = stale().with(change);
        assert_eq!(next(scene.clone()), "unmark-record", "change {number}");
        assert_eq!(next(scene.with(|s| record(s).mark = None)), "nothing", "change {number}");
    }
}

#[test]
fn nothing_is_concluded_from_what_is_unknown_copied_or_out_of_scope() {
    assert_eq!(next(stale().with(unlist)), "read");
    assert_eq!(next(stale().with(unlist).with(|s| s.pv().location_labels.push("eu-west-1".into()))), "nothing");
    let unseen = |s: &mut Scene| {
        s.inventory.account.volumes.clear();
        s.inventory.account.instances.clear();
        without_pv(s);
    };
    assert_eq!(next(stale().with(unseen)), "nothing");
    let remade = |s: &mut Scene| {
        s.pv().volume = Some(volume_id(2));
        s.inventory.account.take_in_lookup(volume_id(2), None);
    };
    assert_eq!(next(stale().with(remade)), "nothing");
    assert_eq!(next(stale().with(|s| s.cannot_read(Source::Objects(Kind::Node)))), "nothing");
    assert_eq!(next(stale().with(|s| s.inventory.cluster.pvs.clear())), "nothing");
    assert_eq!(next(stale().with(|s| s.scope().volumes = [volume_id(2)].into())), "nothing");
    assert_eq!(next(stale().with(|s| record(s).meta.uid = "another".into())), "mark-record");
    assert_eq!(next(stale().with(|s| record(s).meta.deleted = Some(ago(SECOND)))), "wait");
    let pause = Pause { since: now(), until: None, by: "me".into(), reason: None };
    assert_eq!(next(stale().with(|s| s.state().pause = Some(pause))), "wait");
}

#[test]
fn the_record_of_a_released_volume_stays_for_as_long_as_the_janitor_means_to_remove_that() {
    let released = stale().with(|s| {
        s.pv().phase = Phase::Released;
        s.inventory.cluster.claims = Default::default();
    });
    assert_eq!(next(released.clone()), "unmark-record");
    assert_eq!(
        next(released.with(|s| s.policy.config.released.action = ReportDetachOrDelete::Report)),
        "unmark-record"
    );
}

#[test]
fn staleness_says_how_ec2_contradicts_the_record_if_it_can() {
    let staleness = |scene: Scene| scene.judge().verdict_on_record(&scene.inventory.cluster.attachments[&name()]);
    assert_eq!(staleness(stale()), RecordVerdict::Delete { proof: "its volume is free" });
    let malformed = |s: &mut Scene| _ = s.inventory.account.absent.insert(volume_id(1), Absence::Malformed);
    assert_eq!(staleness(stale().with(unlist).with(malformed)), RecordVerdict::Undecided);

    // This name is not a hash, so only the PV says which volume the VolumeAttachment is for.
    let renamed = stale().with(|s| {
        record(s).meta.key.name = "csi-1".into();
        s.node().in_use.push(volume_id(1));
    });
    assert_eq!(staleness(renamed), RecordVerdict::Live);
    assert_ne!(staleness(stale().with(|s| s.node().in_use.push(volume_id(2)))), RecordVerdict::Live);
}

#[test]
fn a_record_stays_while_it_alone_keeps_the_provisioner_from_a_volume_with_no_last_snapshot() {
    let released = stale().with(|s| {
        s.inventory.cluster.claims.clear();
        s.policy.config.released.action = ReportDetachOrDelete::Detach;
    });
    // The PV is still Bound here, and only waits for the PV controller.
    assert_eq!(next(released.clone()), "unmark-record");
    let released = released.with(|s| s.pv().phase = Phase::Released).with(|s| _ = s.mark(HOUR));
    assert_eq!(next(released.clone()), "unmark-record");
    assert_eq!(next(released.clone().with(|s| _ = s.add_snapshot(SnapshotState::Completed))), "unmark-record");
    assert_eq!(next(released.with(|s| _ = s.add_last_snapshot())), "delete-record");
}

#[test]
fn a_record_that_only_others_finalizers_keep_is_not_promised_to_go() {
    let scene = stale().with(|s| record(s).meta.finalizers = vec!["example.com/hold".into()]);
    let verdict = scene.judge().verdict_on_record(&scene.inventory.cluster.attachments[&name()]);
    assert!(matches!(verdict, RecordVerdict::Spared { is_stale: true, .. }));
}

#[test]
fn kubernetes_gets_a_minute_to_finish_the_deletion_of_a_record() {
    let deleted = |age| next(stale().with(|s| record(s).meta.deleted = Some(ago(age))));
    assert_eq!([MINUTE - SECOND, MINUTE].map(deleted), ["wait", "delete-record"]);
}
