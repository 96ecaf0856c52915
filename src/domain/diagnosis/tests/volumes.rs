//! Why a PV or its volume stays.

use super::{Cause, *};

fn of_volume(scene: &Scene) -> Option<Obstacle> {
    let (judge, id) = (scene.judge(), volume_id(1));
    Diagnoser::new(&judge, None, None, Clues::default()).of_volume(&judge.case(&id))
}

#[test]
fn a_bound_pv_has_lost_its_claim_only_if_the_claims_of_that_namespace_were_read() {
    assert_causes(
        || Setting::of(Scene::released()).with(|s| s.scene.pv().phase = Phase::Bound),
        "pv/pv-1",
        &[
            ("a live cluster", |_| {}, Some(Cause::AwaitingController)),
            ("files of its namespace", |s| s.read_files_of("shop"), Some(Cause::AwaitingController)),
            ("files of another namespace", |s| s.read_files_of("blog"), None),
        ],
    );
}

#[test]
fn a_deleted_pv_whose_volume_is_gone_is_explained_by_its_finalizers() {
    for (finalizer, cause) in [
        (PV_PROTECTION, Cause::AwaitingController),
        ("example.com/backup", Cause::Finalizer),
        (REMOVABLE_FINALIZERS[0], Cause::VolumeGone),
    ] {
        let mut setting = Setting::of(Scene::vanished());
        setting.scene.pv().meta.deleted = Some(ago(HOUR));
        setting.scene.pv().meta.finalizers = vec![finalizer.into()];
        assert_eq!(setting.cause("pv/pv-1"), Some(cause), "{finalizer}");
    }
}

#[test]
fn a_released_pv_waits_for_ec2_to_finish_deleting_its_volume() {
    let scene = Scene::released().with(Scene::detach).with(|scene| scene.volume().state = VolumeState::Deleting);
    let message = format!("EC2 is deleting {VOLUME}, and the PV goes after it");
    assert_eq!(Setting::of(scene).obstacle("pv/pv-1"), Some(Cause::AwaitingProvisioner.because(message)));
}

#[test]
fn a_released_pv_that_cannot_be_judged_has_the_advice_of_the_verdict() {
    let setting = Setting::of(Scene::released()).with(|s| s.scene.cannot_read(Source::Volumes));
    let obstacle = setting.obstacle("pv/pv-1").unwrap();
    assert_eq!((obstacle.cause, obstacle.next), (Cause::Unknown, Some(Advice::Doctor)));
}

#[test]
fn a_held_pv_waits_for_the_holder_and_has_the_advice_of_the_hold() {
    let (claim, pod, host) = (name("pvc/data"), name("pod/web"), Name::new(ObjectKind::Instance, host_id(1)));
    let cases: [(Change, Reason, Name, Advice); 5] = [
        (|s| _ = s.scene.add_claim(), Reason::ClaimExists, claim.clone(), Advice::Describe(claim)),
        (|s| s.pod().node = Some("node-1".into()), Reason::UsedByPod, pod.clone(), Advice::Explain(pod)),
        (
            |s| s.scene.node().in_use.push(volume_id(1)),
            Reason::Mounted,
            host.clone(),
            Advice::ListPodsOn("node-1".into()),
        ),
        (|s| s.scene.node().ready = false, Reason::NodeNotReady, host, Advice::Describe(name("node/node-1"))),
        (|s| s.scene.pv().keep = true, Reason::Keep, name(VOLUME), Advice::RetainPv("pv-1".into())),
    ];
    for (change, reason, holder, next) in cases {
        let obstacle = Setting::of(Scene::released()).with(change).obstacle("pv/pv-1").unwrap();
        assert_eq!(
            (obstacle.cause, obstacle.way_out, obstacle.waits_for, obstacle.next),
            (Cause::Held, WayOut::Hold(reason), Some(holder), Some(next))
        );
    }
}

#[test]
fn an_attached_orphan_says_what_its_attachment_prevents() {
    for (scene, effect) in
        [(Scene::stale(), "no other node can attach it"), (Scene::untracked(), "it cannot be deleted (VolumeInUse)")]
    {
        let message = format!("{VOLUME} is still attached to {}, where nothing uses it, so {effect}", host_id(1));
        assert_eq!(of_volume(&scene).unwrap().message, message);
    }
}

#[test]
fn a_terminating_pod_stands_in_for_a_stale_attachment_but_not_for_an_untracked_volume() {
    let cause = |scene: Scene| {
        let scene = scene.with(|scene| scene.add_pod("web", Some("node-2")).meta.deleted = Some(now()));
        of_volume(&scene).map(|obstacle| obstacle.cause)
    };
    assert_eq!(cause(Scene::stale()), None);
    assert_eq!(cause(Scene::untracked()), Some(Cause::Held));
}
