//! VolumeAttachments as subjects of their own.

use super::{driver::*, world::*};
use crate::{
    domain::{
        fixture::*,
        model::*,
        plan::{Next, Subject},
        policy::ReportOrDelete,
        stored::stale_record,
    },
    engine::observe::Scope,
};

/// `csi-1` names a Node that has gone, and its volume is free.
fn stale() -> Scene {
    Scene::stale().with(|scene| {
        scene.policy.config.stale_records.action = ReportOrDelete::Delete;
        scene.detach();
        scene.add_record().node = "node-9".into();
    })
}

fn due() -> Scene {
    stale().with(|scene| scene.add_record().mark = Some(stale_record::text(&"uid-csi-1".into(), ago(HOUR)).into()))
}

#[test]
fn a_stale_record_is_deleted_after_a_round_and_tallied() {
    let mut driver = Driver::once(due());
    driver.answer_poll();
    assert_eq!(driver.scopes(Kind::Node), [Scope::Name("node-9".into())]);
    driver.confirm();
    assert_eq!(driver.steps(), ["delete-record"]);
    driver.end_job(Ok(()));
    assert_eq!(driver.sweep.into_summary(now()).tally.deleted_records, [Symbol::from("csi-1")]);
}

#[test]
fn its_deletion_is_called_off_only_when_its_mark_is_to_be_cleared() {
    let cases: [(Edit, usize); 2] =
        [(|scene| scene.add_record().attached = false, 0), (|scene| scene.add_record().keep = true, 1)];
    for (edit, called_off) in cases {
        let mut driver = Driver::service(due());
        driver.round();
        driver.change(edit);
        driver.replan();
        assert_eq!(driver.cancelled.len(), called_off);
    }
}

#[test]
fn a_record_is_planned_again_when_its_own_node_goes() {
    for (node, is_planned) in [("node-2", true), ("node-1", false)] {
        let mut driver = Driver::service(stale().with(|scene| scene.add_record().node = "node-2".into()));
        driver.change(|scene| _ = scene.inventory.cluster.nodes.remove(node));
        let subjects = &driver.sweep.term.cache.changes.subjects;
        assert_eq!(subjects.contains(&Subject::VolumeAttachment("csi-1".into())), is_planned);
    }
}

#[test]
fn the_volume_of_a_record_that_outlives_its_pv_is_read_and_then_looked_up() {
    let mut driver = Driver::service(stale().with(|scene| scene.add_record().node = "node-2".into()));
    driver.change(|scene| {
        scene.inventory.cluster.pvs.clear();
        scene.inventory.account.volumes.clear();
    });
    driver.answer_poll();
    assert_eq!(driver.next(&Subject::VolumeAttachment("csi-1".into())), Some(Next::Identify));
    driver.until_poll();
    assert_eq!(driver.poll.unwrap().2, [volume_id(1)]);
}
