//! Which subjects the planner looks at.

use crate::domain::{
    fixture::*,
    inventory::{Absence, Source},
    model::*,
    plan::{Planner, Subject},
    stored::savings::Pending,
};

fn has(scene: Scene, subject: Subject) -> bool {
    Planner::new(&scene.judge()).subjects().contains(&subject)
}

#[test]
fn a_volume_that_nothing_names_is_one_only_until_it_has_been_read() {
    let absent = |absence| Scene::released().with(|s| _ = s.inventory.account.absent.insert(volume_id(2), absence));
    let found = [Absence::Outdated, Absence::Gone].map(|it| has(absent(it), Subject::Volume(volume_id(2))));
    assert_eq!(found, [true, false]);
}

#[test]
fn a_record_is_one_if_it_is_ending_or_marked() {
    let changes: [fn(&mut VolumeAttachment); 3] =
        [|_| {}, |it| it.meta.deleted = Some(now()), |it| it.mark = Some("{}".into())];
    let found =
        changes.map(|it| has(Scene::healthy().with(|s| it(s.add_record())), Subject::VolumeAttachment("csi-1".into())));
    // Only the unchanged VolumeAttachment is not a subject.
    assert_eq!(found, [false, true, true]);
}

#[test]
fn a_change_to_a_volume_bears_on_the_shared_state_only_if_that_is_to_have_it() {
    let changes: [fn(&mut Scene); 4] = [
        |_| {},
        |s| _ = s.state().retained.insert(volume_id(1)),
        |s| _ = s.inventory.cluster.retained.insert(volume_id(1)),
        |s| {
            let pending = Pending::new(&s.volume().shape.clone(), s.judge().prices(), DAY, now());
            s.state().savings.pending.insert(volume_id(1), pending);
        },
    ];
    let found = changes.map(|change| {
        let scene = Scene::released().with(change);
        let id = volume_id(1);
        Planner::new(&scene.judge()).subjects_of(&id).contains(&Subject::SharedState)
    });
    // Only in the unchanged scene does the shared state have nothing to do with the volume.
    assert_eq!(found, [false, true, true, true]);
}

#[test]
fn a_discard_has_a_task_only_for_the_volumes_of_its_order() {
    let is_assessed = |scene: &Scene, number| {
        let judge = scene.judge();
        let subject = Subject::Volume(volume_id(number));
        Planner::new(&judge).plan(&subject, &|_| None).is_some_and(|task| task.assessment().is_some())
    };
    let scene = Scene::retained().discarding().with(|s| {
        s.add_volume(2);
        s.add_pv("pv-2", 2);
    });
    assert_eq!([1, 2].map(|number| is_assessed(&scene, number)), [true, false]);
    assert!(is_assessed(&scene.with(|s| s.policy.order = Default::default()), 2));
}

#[test]
fn not_even_a_protective_write_is_planned_in_the_wrong_account() {
    let is_planned = |scene: &Scene| {
        let judge = scene.judge();
        let subject = Subject::RetainedTag(volume_id(1));
        Planner::new(&judge).plan(&subject, &|_| None).is_some()
    };
    let scene = Scene::retained().with(|s| _ = s.inventory.cluster.retained.insert(volume_id(1)));
    assert!(is_planned(&scene));
    assert!(!is_planned(&scene.with(|s| s.cannot_read(Source::Account))));
}

#[test]
fn a_sweep_that_skips_upkeep_has_a_task_only_for_its_volumes() {
    let planned = |skips_upkeep| {
        let scene = Scene::released().with(|s| {
            s.inventory.cluster.retained.insert(volume_id(1));
            s.scope().skips_upkeep = skips_upkeep;
        });
        let subjects = [Subject::Volume(volume_id(1)), Subject::RetainedTag(volume_id(1))];
        subjects.map(|subject| Planner::new(&scene.judge()).plan(&subject, &|_| None).is_some())
    };
    assert_eq!([false, true].map(planned), [[true, true], [true, false]]);
}
