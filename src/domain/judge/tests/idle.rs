use crate::domain::{
    advice::Advice,
    fixture::*,
    inventory::Source,
    judge::idle::{Idle, IdleKind},
    model::*,
};

fn idle(scene: &Scene) -> Option<Idle> {
    scene.assess(|assessment| assessment.case.idle())
}

fn unused_claim() -> Scene {
    Scene::stale().with(Scene::detach)
}

fn leftover() -> Scene {
    Scene::untracked().with(|s| {
        s.detach();
        s.volume().tags = tag_map([(OWNER_TAG, "owned")]);
    })
}

#[test]
fn each_kind_is_known_and_no_sweep_has_a_step_for_it() {
    for (scene, kind) in [
        (unused_claim(), IdleKind::Claim),
        (unused_claim().with(|s| s.add_pod("done", Some("node-1")).finished = true), IdleKind::Claim),
        (Scene::retained(), IdleKind::Retained),
        (Scene::retained().with(|s| s.pv().phase = Phase::Failed), IdleKind::Retained),
        (
            Scene::retained().with(|s| {
                s.pv().phase = Phase::Available;
                s.pv().deletes = true;
            }),
            IdleKind::Unclaimed,
        ),
        (leftover(), IdleKind::Leftover),
    ] {
        assert_eq!((idle(&scene).map(|idle| idle.kind), scene.next()), (Some(kind), None));
    }
}

#[test]
fn what_is_attached_awaited_orphaned_or_not_known_is_not_idle() {
    let scenes = [
        Scene::stale(),
        unused_claim().with(|s| _ = s.add_pod("queued", None)),
        unused_claim().with(|s| s.inventory.cluster.claims.clear()),
        unused_claim().with(|s| s.cannot_read(Source::Objects(Kind::Pod))),
        Scene::retained().with(|s| s.pv().phase = Phase::Pending),
        Scene::retained().with(|s| s.volume().state = VolumeState::Creating),
        Scene::released().with(Scene::detach),
        Scene::untracked().with(Scene::detach),
        leftover().with(|s| s.tag("k8s.io/etcd/main", "a")),
        leftover().with(|s| s.tag(OWNER_TAG, "shared")),
    ];
    for (number, scene) in scenes.iter().enumerate() {
        assert_eq!(idle(scene), None, "scene {number}");
    }
}

#[test]
fn its_date_is_the_claims_condition_or_the_pvs_last_change_and_else_unknown() {
    let since = |scene: Scene| idle(&scene.with(|s| s.pv().last_transition = Some(ago(DAY)))).unwrap().since;
    assert_eq!(since(Scene::retained()), Some(ago(DAY)));
    assert_eq!(since(unused_claim()), None);
    assert_eq!(since(unused_claim().with(|s| s.add_claim().unused_since = Some(ago(HOUR)))), Some(ago(HOUR)));
    assert_eq!(idle(&leftover()).unwrap().since, None);
}

/// The idle verdict on the claim `data-db-2`, when workloads called `db` name it. Each workload is given as its kind,
/// its replicas, and whether it has finished (a Job) or is suspended (a CronJob).
fn idle_beside(workloads: &[(Kind, Option<u32>, bool)]) -> Option<Idle> {
    let scene = unused_claim().with(|s| {
        let key = Key::new("shop", "data-db-2");
        let claim = Claim { meta: Meta { key: key.clone(), ..meta("shop", "data") }, ..Claim::default() };
        s.inventory.cluster.claims = [(key, claim.into())].into();
        for &(kind, replicas, is_at_rest) in workloads {
            let mut workload = Workload { replicas, ..Workload::new(kind, meta("shop", "db"), Vec::new()) };
            match kind {
                Kind::StatefulSet => workload.claim_stems.push("data-db".into()),
                _ => workload.claims.push("data-db-2".into()),
            }
            workload.finished = kind == Kind::Job && is_at_rest;
            workload.suspended = kind == Kind::CronJob && is_at_rest;
            s.inventory.cluster.put(Object::Workload(workload));
        }
    });
    idle(&scene)
}

#[test]
fn an_idle_claim_names_what_left_it_and_is_to_be_discarded_unless_that_wants_a_pod() {
    for (workload, words, is_to_be_discarded) in [
        (
            (Kind::StatefulSet, Some(2), false),
            "has 2 replicas, and this is the claim of its pod 2; without this claim, pod db-2 gets an empty disk",
            true,
        ),
        ((Kind::StatefulSet, Some(3), false), "StatefulSet shop/db should have a pod that uses its claim", false),
        ((Kind::Job, None, true), "Job shop/db used it, and has finished", true),
        ((Kind::CronJob, None, true), "CronJob shop/db uses it, and is suspended", true),
        ((Kind::Deployment, Some(0), false), "Deployment shop/db uses it, and is scaled to zero", true),
        ((Kind::Deployment, Some(1), false), "Deployment shop/db names it, and has no pod now", false),
    ] {
        let Idle { message, next, .. } = idle_beside(&[workload]).unwrap();
        assert!(message.contains(words), "{message}");
        assert_eq!(matches!(next, Some(Advice::DiscardClaim(_))), is_to_be_discarded, "{message}");
    }
}

#[test]
fn a_statefulset_wants_its_pods_from_its_first_ordinal_on() {
    let set = Workload::new(Kind::StatefulSet, meta("shop", "db"), Vec::new());
    let set = Workload { replicas: Some(2), first_ordinal: 3, ..set };
    assert_eq!(Vec::from_iter((0..9).filter(|ordinal| set.wants_the_pod(*ordinal))), [3, 4]);
}

#[test]
fn the_claim_of_a_job_or_a_cronjob_that_will_run_is_not_idle() {
    assert_eq!(idle_beside(&[(Kind::Job, None, false)]), None);
    assert_eq!(idle_beside(&[(Kind::CronJob, None, false)]), None);
}

#[test]
fn no_discard_is_advised_while_the_workloads_are_unread() {
    let is_advised = |scene| matches!(idle(&scene).unwrap().next, Some(Advice::DiscardClaim(_)));
    assert!(is_advised(unused_claim()));
    assert!(!is_advised(unused_claim().with(|s| s.cannot_read(Source::Objects(Kind::Job)))));
}

#[test]
fn a_statefulset_says_more_than_a_finished_job() {
    let idle = idle_beside(&[(Kind::StatefulSet, Some(1), false), (Kind::Job, None, true)]);
    assert!(idle.unwrap().message.starts_with("StatefulSet"));
}

#[test]
fn a_claim_is_said_to_have_no_workload_only_if_the_workloads_were_listed() {
    assert_eq!(idle(&unused_claim()).unwrap().message, "no pod and no workload names its claim");
    let message = idle(&unused_claim().with(|s| s.cannot_read(Source::Objects(Kind::Job)))).unwrap().message;
    assert!(message.starts_with("no running pod names its claim, but the workloads could not be listed;"), "{message}");
}
