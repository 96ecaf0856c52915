use super::*;
use crate::{
    domain::{
        model::{Action, HOUR, LeaseRecord},
        policy::{Policy, ReportOrDelete},
        stored::{mark::Stage, state::Pause},
    },
    views::diagnose::forecast::Forecast,
};

fn for_volume(scene: &Scene, context: DiagnosisContext) -> Forecast {
    let judge = scene.judge();
    let id = volume_id(1);
    Diagnosis::new(&judge, context).forecast_for_volume(judge.case(&id))
}

fn pause(scene: &mut Scene) {
    scene.state().pause = Some(Pause { since: ago(HOUR), until: None, by: "root@master-2".into(), reason: None });
}

#[test]
fn grace_counts_from_the_mark() {
    let forecast = for_volume(&Scene::released().with(|scene| _ = scene.mark(10 * MINUTE)), led());
    assert_eq!((forecast.action, forecast.due), (Action::Delete, Some(now() + 20 * MINUTE)));
    assert_eq!(forecast.message, "will snapshot, detach and delete the volume in 20m, at 2026-06-01T12:20:00Z");
    assert_eq!(forecast.next, Some(format!("ebs-janitor expedite {}", volume_id(1))));
    assert!(for_volume(&Scene::released(), led()).message.ends_with("30m after marking it"));
}

#[test]
fn with_no_leader_nothing_is_promised_and_a_sweep_of_that_volume_is_suggested() {
    let forecast = for_volume(&Scene::released(), DiagnosisContext { leadership: Leadership::Vacant, ..led() });
    assert!(forecast.message.starts_with("would "));
    let sweep = format!("ebs-janitor --once --no-dry-run --volume {} --grace-period 0s", volume_id(1));
    assert_eq!(forecast.next, Some(sweep));
}

#[test]
fn each_wait_and_stage_is_named() {
    let says = |change: Change, part: &str| {
        let message = for_volume(&Scene::due().with(change), led()).message;
        assert!(message.contains(part), "{message}");
    };
    says(|_| {}, "delete the volume now");
    says(pause, "root@master-2 paused it");
    says(|scene| scene.policy.config.limits.deletes_per_hour = 0, "limits.deletesPerHour");
    says(|scene| _ = scene.reach(Stage::SnapshotAsked, SECOND), "has begun");
    says(|scene| _ = scene.reach(Stage::Failed, 5 * MINUTE), "try again in 10m");
    says(|scene| scene.pv().keep = true, "held (keep)");
    says(|scene| scene.policy.config.snapshot.enabled = false, "will detach and delete the volume");
    says(|scene| scene.inventory.account.take_in_lookup(volume_id(1), None), "records");
}

#[test]
fn pod_on_a_down_host_says_whether_the_janitor_deletes_it() {
    let forecast = |change: Change| row(&doomed_project().with(change), "pod/web").unwrap().janitor.unwrap();
    assert_eq!(forecast(|_| {}).message, "will delete the pod now");
    assert_eq!(forecast(pause).next.as_deref(), Some("ebs-janitor resume"));
    let refusals: [(Change, &str); 3] = [
        (|scene| scene.policy.config.stuck_pods.action = ReportOrDelete::Report, "stuckPods.action"),
        (|scene| web(scene).claims.clear(), "no EBS volume"),
        (|scene| scene.pv().keep = true, "protected or kept"),
    ];
    for (change, why) in refusals {
        assert!(!forecast(change).acts() && forecast(change).message.contains(why), "{why}");
    }
}

#[test]
fn only_a_renewed_lease_has_a_leader() {
    let policy = Policy::default();
    let leadership = |holder: Option<&str>, age, hash: &str| {
        let holder = holder.map(Into::into);
        let config_hash = Some(hash.into());
        let lease = LeaseRecord { holder, duration: 15 * SECOND, renewed: ago(age), config_hash, ..Default::default() };
        Leadership::of(Some(lease), &policy, now())
    };
    assert_eq!(
        leadership(Some("a"), SECOND, &policy.hash()),
        Leadership::Held { holder: "a".into(), same_config: true }
    );
    assert_eq!(leadership(Some("a"), SECOND, "other"), Leadership::Held { holder: "a".into(), same_config: false });
    assert_eq!(leadership(Some("a"), HOUR, "other"), Leadership::Vacant);
    assert_eq!(leadership(None, SECOND, "other"), Leadership::Vacant);
}
