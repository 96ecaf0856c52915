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
        (Scene::retained().with(|s| (s.pv().phase, s.pv().deletes) = (Phase::Available, true)), IdleKind::Unclaimed),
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
    scenes.iter().enumerate().for_each(|(number, scene)| assert_eq!(idle(scene), None, "scene {number}"));
}

#[test]
fn its_date_is_the_claims_condition_or_the_pvs_last_change_and_else_unknown() {
    let since = |scene: Scene| idle(&scene.with(|s| s.pv().last_transition = Some(ago(DAY)))).unwrap().since;
    assert_eq!(since(Scene::retained()), Some(ago(DAY)));
    assert_eq!(since(unused_claim()), None);
    assert_eq!(since(unused_claim().with(|s| s.add_claim().unused_since = Some(ago(HOUR)))), Some(ago(HOUR)));
    assert_eq!(idle(&leftover()).unwrap().since, None);
}

#[test]
fn an_idle_claim_names_what_left_it_and_is_explained_only_if_that_will_not_use_it_again() {
    let told = |kind, replicas, finished| {
        let scene = unused_claim().with(|s| {
            let key = Key::new("shop", "data-db-2");
            let claim = Claim { meta: Meta { key: key.clone(), ..meta("shop", "data") }, ..Claim::default() };
            s.inventory.cluster.claims = [(key, claim.into())].into();
            let mut workload = Workload { replicas, finished, ..Workload::new(kind, meta("shop", "db"), Vec::new()) };
            match kind {
                Kind::StatefulSet => workload.claim_stems.push("data-db".into()),
                _ => workload.claims.push("data-db-2".into()),
            }
            s.inventory.cluster.put(Object::Workload(workload));
        });
        let Idle { message, next, .. } = idle(&scene).unwrap();
        (message, matches!(next, Some(Advice::Explain(_))))
    };
    for (found, message, is_explained) in [
        (
            told(Kind::StatefulSet, Some(2), false),
            "StatefulSet shop/db has 2 replicas, and this is the claim of its pod 2",
            true,
        ),
        (
            told(Kind::StatefulSet, Some(3), false),
            "StatefulSet shop/db has 3 replicas, and this is the claim of its pod 2",
            false,
        ),
        (told(Kind::Job, None, true), "Job shop/db used it, and has finished", true),
        (told(Kind::Job, None, false), "Job shop/db names it, and has no pod now", false),
        (told(Kind::CronJob, None, false), "CronJob shop/db uses it, and is between runs", false),
        (told(Kind::Deployment, Some(0), false), "Deployment shop/db uses it, and is scaled to zero", false),
    ] {
        assert_eq!(found, (message.to_owned(), is_explained));
    }
}

#[test]
fn a_claim_is_not_said_to_be_unnamed_while_workloads_are_unread() {
    let is_explained = |scene| matches!(idle(&scene).unwrap().next, Some(Advice::Explain(_)));
    assert!(is_explained(unused_claim()));
    assert!(!is_explained(unused_claim().with(|s| s.cannot_read(Source::Objects(Kind::Job)))));
}

#[test]
fn a_statefulset_says_more_than_a_finished_job_and_less_than_a_running_one() {
    let told = |finished| {
        let scene = unused_claim().with(|s| {
            let key = Key::new("shop", "data-db-2");
            let claim = Claim { meta: Meta { key: key.clone(), ..meta("shop", "data") }, ..Claim::default() };
            s.inventory.cluster.claims = [(key, claim.into())].into();
            let new = |kind| Workload::new(kind, meta("shop", "db"), Vec::new());
            let set = Workload { claim_stems: vec!["data-db".into()], ..new(Kind::StatefulSet) };
            let job = Workload { claims: vec!["data-db-2".into()], finished, ..new(Kind::Job) };
            [set, job].into_iter().for_each(|it| s.inventory.cluster.put(Object::Workload(it)));
        });
        idle(&scene).unwrap().message
    };
    assert!(told(true).starts_with("StatefulSet") && told(false).starts_with("Job"));
}
