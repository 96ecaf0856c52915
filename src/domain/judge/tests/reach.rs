//! What a run reaches, by its scope and its account, and when a doubt about that fails it.

use crate::domain::{
    fixture::*,
    judge::Reason,
    model::*,
    policy::ReportOrDelete,
    stored::plan::{Reviewed, ReviewedPlan},
};

fn review(scene: &mut Scene, volume: u32) {
    let rows =
        [(volume_id(volume), Reviewed { class: Class::Untracked, action: Action::Delete, binding: None })].into();
    scene.scope().plan = Some(ReviewedPlan { cluster_uid: "uid-kube-system".into(), audited: ago(HOUR), rows });
}

#[test]
fn a_doubt_fails_a_run_only_if_it_stops_the_deletion_of_an_untracked_volume() {
    let doubted = || Scene::untracked().with(|s| s.policy.config.untracked.max_share = 0.5);
    for (case, scene, fails) in [
        ("no doubt", Scene::untracked(), false),
        ("too many untracked volumes", doubted(), true),
        ("only reported", doubted().with(|s| s.policy.config.untracked.action = ReportOrDelete::Report), false),
        ("in scope", doubted().with(|s| s.scope().volumes = [volume_id(1)].into()), true),
        ("out of scope", doubted().with(|s| s.scope().volumes = [volume_id(2)].into()), false),
        ("in the plan", doubted().with(|s| review(s, 1)), true),
        ("not in the plan", doubted().with(|s| review(s, 2)), false),
    ] {
        let reason = scene.judge().failure_over_untracked().map(|finding| finding.reason);
        assert_eq!(reason, fails.then_some(Reason::UntrackedShareExceeded), "{case}");
    }
}

#[test]
fn a_pv_without_a_volume_id_is_reported_only_by_a_sweep_that_covers_it() {
    let odd = || Scene::released().with(|s| (s.pv().handle, s.pv().volume) = ("nonsense".into(), None));
    for (case, scene, is_reported) in [
        ("a PV with a volume id", Scene::released(), false),
        ("a full sweep", odd(), true),
        ("its namespace", odd().with(|s| s.scope().namespaces = ["shop".into()].into()), true),
        ("another namespace", odd().with(|s| s.scope().namespaces = ["blog".into()].into()), false),
        ("named volumes", odd().with(|s| s.scope().volumes = [volume_id(1)].into()), false),
        ("a discard", odd().discarding(), false),
    ] {
        assert_eq!(scene.judge().odd_pvs().count(), usize::from(is_reported), "{case}");
    }
}

#[test]
fn a_cluster_does_not_own_a_volume_of_another_account() {
    let (ours, theirs) = (Some("111111111111"), Some("222222222222"));
    for (account, owner, owns) in [(ours, ours, true), (ours, theirs, false), (ours, None, true), (None, theirs, true)]
    {
        let mut scene = Scene::untracked();
        scene.host().owner = account.map(Into::into);
        scene.volume().owner = owner.map(Into::into);
        let volume = scene.volume().clone();
        assert_eq!(scene.judge().owns(&volume), owns, "{owner:?} in {account:?}");
    }
}

#[test]
fn a_claim_is_discarded_only_if_a_node_may_be_in_the_account() {
    let keep_only_node_1 = |scene: &mut Scene| _ = scene.inventory.cluster.nodes.remove("node-2");
    for (case, unlisted, expected) in [
        ("its instance is listed", &[2][..], Reason::Discarded),
        ("only another instance is listed", &[1], Reason::OwnerInDoubt),
        ("no instance is listed", &[1, 2], Reason::Discarded),
    ] {
        let mut scene = Scene::stale().with(Scene::detach).with(keep_only_node_1);
        scene.policy.config.cluster_name = Some("prod".into());
        for host in unlisted {
            scene.inventory.account.instances.remove(&host_id(*host));
        }
        let named = [volume_id(1)].into();
        scene.policy.order = scene.judge().order_to_discard(&named, &named, "sre", &Default::default());
        assert_eq!(scene.ruling().1, expected, "{case}");
    }
}
