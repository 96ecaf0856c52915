//! Which pods may be deleted.

use crate::domain::{
    fixture::*, inventory::Source, judge::PodVerdict, model::*, policy::ReportOrDelete, stored::plan::ReviewedPlan,
};

fn pod(scene: &mut Scene) -> &mut Pod {
    scene.add_pod("web", Some("node-1"))
}

fn is_deletable(change: impl FnOnce(&mut Scene)) -> bool {
    let stuck = Scene::healthy().with(Scene::stop_host);
    let scene = stuck
        .with(|s| {
            pod(s).meta.deleted = Some(ago(HOUR));
            pod(s).deletion_grace = 30;
        })
        .with(change);
    let verdict = scene.judge().verdict_on_pod(&scene.inventory.cluster.pods[&Key::new("shop", "web")]);
    let PodVerdict::Delete(deadline) = verdict else { return false };
    assert_eq!(deadline, ago(HOUR));
    true
}

#[test]
fn only_a_terminating_pod_on_a_host_that_is_down() {
    assert!(is_deletable(|_| {}));
    assert!(!is_deletable(|s| pod(s).meta.deleted = None));
    assert!(!is_deletable(|s| {
        s.host().state = InstanceState::Running;
        s.node().ready = false;
    }));
    assert!(!is_deletable(|s| s.inventory.cluster.nodes.clear()));
    assert!(!is_deletable(|s| s.policy.config.stuck_pods.action = ReportOrDelete::Report));
}

#[test]
fn only_a_pod_that_names_an_ebs_volume() {
    assert!(is_deletable(|s| {
        pod(s).claims = Vec::new();
        pod(s).inline = vec![volume_id(9)];
    }));
    assert!(is_deletable(|s| s.inventory.cluster.claims.clear()));
    assert!(!is_deletable(|s| pod(s).claims.clear()));
    assert!(!is_deletable(|s| s.pv().spec.driver = "efs.csi.aws.com".into()));
}

#[test]
fn a_pod_that_waits_only_for_finalizers_is_not_deleted_again() {
    assert!(is_deletable(|s| pod(s).meta.finalizers.push("a/b".into())));
    assert!(is_deletable(|s| pod(s).deletion_grace = 0));
    assert!(!is_deletable(|s| {
        pod(s).deletion_grace = 0;
        pod(s).meta.finalizers = vec!["a/b".into()];
    }));
}

#[test]
fn protection_and_ignorance_spare_it() {
    assert!(!is_deletable(|s| s.policy.config.protect.namespaces.push("shop".into())));
    assert!(!is_deletable(|s| s.tag(tags::KEEP, "true")));
    assert!(!is_deletable(|s| _ = s.add_pv("pv-2", 1)));
    assert!(!is_deletable(|s| s.cannot_read(Source::Instances)));
    assert!(!is_deletable(|s| s.cannot_read(Source::Objects(Kind::PersistentVolume))));
    assert!(is_deletable(|s| s.cannot_read(Source::Objects(Kind::Job))));
    assert!(is_deletable(|s| s.cannot_read(Source::Snapshots)));
}

#[test]
fn a_narrowed_run_deletes_no_pod_outside_its_scope() {
    assert!(is_deletable(|s| s.scope().namespaces = ["shop".into()].into()));
    assert!(is_deletable(|s| s.scope().volumes = [volume_id(1)].into()));
    assert!(!is_deletable(|s| s.scope().namespaces = ["blog".into()].into()));
    assert!(!is_deletable(|s| s.scope().volumes = [volume_id(2)].into()));
    let plan = ReviewedPlan { cluster_uid: String::new(), audited: now(), rows: [].into() };
    assert!(!is_deletable(|s| s.scope().plan = Some(plan)));
}
