//! The grace period counts only the time for which a volume has been an orphan without a break.

use std::rc::Rc;

use crate::domain::{
    fixture::*,
    inventory::Source,
    model::*,
    plan::{AwaitedEnding, Bookkeeping, Fact, MarkLocation, Next, Protective, Step},
    policy::{ReportDetachOrDelete, ReportOrDelete, ReportOrDetach},
    stored::mark::{Mark, Stage},
};

/// The volume's mark, if it is valid.
fn counting(scene: &Scene) -> Option<Mark> {
    scene.assess(|assessment| assessment.mark.clone())
}

fn on_pv(name: &str) -> MarkLocation {
    MarkLocation::Pv(meta("", name).reference(Kind::PersistentVolume))
}

fn unmark(mark_location: MarkLocation) -> Option<Next> {
    Some(Next::Do(Step::Protective(Protective::Unmark(vec![mark_location]))))
}

#[test]
fn an_orphan_is_marked_first_on_its_pv_or_else_in_a_tag() {
    for (scene, class, mark_location, hosts) in [
        (Scene::released(), Class::Released, on_pv("pv-1"), vec![]),
        (Scene::untracked(), Class::Untracked, MarkLocation::Tag(volume_id(1)), vec![]),
        (Scene::stale(), Class::StaleAttachment, on_pv("pv-1"), vec![host_id(1)]),
    ] {
        let binding = scene.assess(|a| a.case.binding(class));
        let attached = Some(attachment(1).since);
        assert_eq!(
            scene.next(),
            Some(Next::Do(Step::Bookkeeping(Bookkeeping::Mark { class, binding, attached, hosts })))
        );
        assert_eq!(scene.assess(|a| a.mark_location()), mark_location);
    }
}

#[test]
fn a_copied_outdated_or_future_mark_counts_for_nothing() {
    let changes: [fn(&mut Scene); 7] = [
        |s| s.pv().meta.uid = "uid-recreated".into(),
        |s| s.pv().claim.as_mut().unwrap().uid = Some("uid-another".into()),
        |s| {
            Rc::make_mut(s.inventory.cluster.namespaces.get_mut("kube-system").unwrap()).meta.uid =
                "uid-restored".into()
        },
        |s| s.attachment().since = ago(MINUTE),
        |s| {
            s.store(
                &counting(s)
                    .map(|mark| Mark::new(mark.class, mark.binding, now() + SECOND, mark.attached, vec![]))
                    .unwrap(),
            )
        },
        |s| s.memory.voided = counting(s).map(|mark| mark.id()),
        |s| s.pv().mark = Some("2020-01-01T00:00:00Z".into()),
    ];
    assert_eq!(Scene::due().step(), Some("snapshot"));
    for (number, change) in changes.into_iter().enumerate() {
        assert_eq!(Scene::due().with(change).step(), Some("mark"), "change {number}");
    }
}

#[test]
fn flapping_and_detaching_keep_the_mark() {
    let mark = counting(&Scene::due());
    assert_eq!(counting(&Scene::due().with(|s| s.pv().phase = Phase::Released)), mark);
    assert_eq!(counting(&Scene::due().with(Scene::detach)), mark);
    assert_eq!(counting(&Scene::due().with(|s| s.memory.voided = Some("an-earlier-mark".into()))), mark);
    assert_eq!(Scene::due().assess(|a| a.voids.clone()), None);
}

#[test]
fn a_hold_or_a_change_of_class_clears_the_mark() {
    let id = counting(&Scene::due()).map(|mark| mark.id());
    let changes: [fn(&mut Scene); 3] = [
        |s| s.pv().keep = true,
        |s| {
            s.pv().deletes = false;
            s.volume().attachments = Vec::new();
        },
        |s| {
            s.pv().deletes = false;
            s.policy.config.stale_attachments.action = ReportOrDetach::Report;
        },
    ];
    for scene in changes.map(|change| Scene::due().with(change)) {
        assert_eq!((scene.next(), scene.assess(|a| a.voids.clone())), (unmark(on_pv("pv-1")), id.clone()));
    }
    assert_eq!(Scene::due().with(|s| s.pv().deletes = false).step(), Some("mark"));
}

#[test]
fn ignorance_a_silent_node_or_a_lower_action_suspends_and_keeps_the_mark() {
    let changes: [fn(&mut Scene); 3] = [
        |s| s.cannot_read(Source::Objects(Kind::Pod)),
        |s| s.node().ready = false,
        |s| s.policy.config.released.action = ReportDetachOrDelete::Report,
    ];
    for scene in changes.map(|change| Scene::due().with(change)) {
        assert_eq!((scene.next(), scene.assess(|a| a.voids.clone())), (None, None));
    }
}

#[test]
fn a_stale_mark_is_for_the_hosts_that_it_names() {
    let marked = Scene::stale().with(|s| _ = s.mark(HOUR));
    assert_eq!(marked.step(), Some("detach"));
    assert_eq!(marked.with(|s| s.volume().attachments.push(attachment(2))).step(), Some("mark"));
}

#[test]
fn marks_away_from_home_are_cleared_unless_they_are_another_clusters() {
    let copied = Scene::due().with(|s| s.add_pv("pv-2", 1).mark = Some("{}".into()));
    assert_eq!(copied.next(), unmark(on_pv("pv-2")));

    let adopted = Scene::untracked().with(|s| _ = s.mark(HOUR)).with(|s| _ = s.add_pv("pv-1", 1));
    assert_eq!(adopted.next(), unmark(MarkLocation::Tag(volume_id(1))));
    let elsewhere = adopted.with(|s| {
        Rc::make_mut(s.inventory.cluster.namespaces.get_mut("kube-system").unwrap()).meta.uid = "other".into()
    });
    assert_eq!(elsewhere.step(), Some("mark"));
}

#[test]
fn a_mark_just_written_outlasts_lagging_reads_for_a_minute() {
    let ours = counting(&Scene::due());
    let unseen = |age| Scene::released().with(|s| s.memory.take_in(Fact::MarkStored(ours.clone().unwrap()), ago(age)));
    assert_eq!(counting(&unseen(MINUTE - SECOND)), ours);
    assert_eq!(counting(&unseen(MINUTE)), None);
}

#[test]
fn of_two_copies_of_a_mark_the_one_further_on_counts() {
    let early = Scene::due().reach(Stage::Detaching, 5 * MINUTE);
    let late = Scene::due().reach(Stage::Forced, 2 * MINUTE);
    let merged = |stored: &Mark, ours: &Mark| {
        counting(
            &Scene::released()
                .with(|s| s.store(stored))
                .with(|s| s.memory.take_in(Fact::MarkChanged(Some(ours.clone())), now())),
        )
    };
    assert_eq!(merged(&early, &late).as_ref(), Some(&late));
    assert_eq!(merged(&late, &early).as_ref(), Some(&late));
    let anew = Scene::released().mark(MINUTE);
    assert_eq!(merged(&anew, &late), Some(anew));
}

#[test]
fn a_volume_is_read_again_only_if_that_could_lead_to_a_step() {
    let outdated = |scene: Scene| scene.with(|s| s.inventory.account.outdate(Some(&volume_id(1))));
    for scene in [Scene::released, Scene::untracked, Scene::healthy] {
        assert_eq!(outdated(scene()).next(), Some(Next::Identify));
        assert_eq!(outdated(scene()).with(|s| s.cannot_read(Source::Volumes)).next(), None);
    }
    let reporting =
        outdated(Scene::healthy()).with(|s| s.policy.config.stale_attachments.action = ReportOrDetach::Report);
    assert_eq!(reporting.next(), None);
    assert_eq!(reporting.with(|s| s.memory.ending = AwaitedEnding::OfOwnWork).next(), Some(Next::Identify));
}

#[test]
fn a_volume_that_a_listing_left_out_is_looked_up() {
    for scene in [Scene::released, Scene::stale] {
        assert_eq!(scene().with(unlist).next(), Some(Next::Identify));
    }
}

#[test]
fn a_warning_on_a_claim_that_is_not_expiring_is_removed_only_while_the_idle_policy_is_on() {
    let warning = MarkLocation::Warning(meta("shop", "data").reference(Kind::PersistentVolumeClaim));
    for (scene, otherwise) in [(Scene::healthy(), None), (Scene::stale(), Some("mark"))] {
        let copied = scene.with(|s| s.add_claim().expires = Some(now().to_string().into()));
        assert_eq!(copied.step(), otherwise);
        let expiring = copied.with(|s| s.policy.config.idle.action = ReportOrDelete::Delete);
        assert_eq!(expiring.next(), unmark(warning.clone()));
    }
}

#[test]
fn the_mark_of_a_volume_that_is_gone_is_removed_unless_the_cluster_cannot_be_read() {
    let gone = Scene::due().with(|s| {
        s.policy.config.released.action = ReportDetachOrDelete::Report;
        s.inventory.account.take_in_lookup(volume_id(1), None);
    });
    assert_eq!(gone.next(), unmark(on_pv("pv-1")));
    assert_eq!(gone.with(|s| s.cannot_read(Source::Objects(Kind::Pod))).next(), None);
}
