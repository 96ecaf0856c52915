use crate::domain::{
    fixture::*,
    model::{Class, HOUR, MINUTE},
    plan::{Milestone, Milestones, Planner},
    stored::{
        mark::{Mark, Stage},
        takeover,
    },
};

/// The milestones that are reported after each of the changes to a volume that is due.
fn told(changes: &[fn(&mut Scene)]) -> Vec<Vec<Milestone>> {
    let mut scene = Scene::due();
    let mut milestones = Milestones::default();
    let mut look = |scene: &Scene| scene.assess(|it| milestones.take_in(std::slice::from_ref(it)));
    assert_eq!(look(&scene), []);
    let after = |change: &fn(&mut Scene)| {
        change(&mut scene);
        look(&scene)
    };
    changes.iter().map(after).collect()
}

fn take_over(scene: &mut Scene) {
    scene.pv().deleter = takeover::take_over(scene.pv()).unwrap().deleter;
}

const FLOOD_ENDED: Milestone = Milestone::FloodEnded { volumes: 1, held: 0 };
const DISKS_FREE: Milestone = Milestone::DisksFree { volumes: 1, left: 0 };

#[test]
fn the_takeover_ends_the_flood_and_the_detach_frees_the_disk_and_each_is_told_once() {
    assert_eq!(
        told(&[take_over, |_| {}, Scene::detach, |_| {}]),
        [vec![FLOOD_ENDED], vec![], vec![DISKS_FREE], vec![]]
    );
}

#[test]
fn the_attachers_retries_end_only_with_the_detach() {
    let changes: [fn(&mut Scene); 3] = [|s| s.add_record().meta.deleted = Some(now()), take_over, Scene::detach];
    assert_eq!(told(&changes), [vec![], vec![], vec![FLOOD_ENDED, DISKS_FREE]]);
}

#[test]
fn a_volume_that_has_failed_or_is_held_is_called_neither_free_nor_quiet() {
    assert_eq!(told(&[|s| _ = s.reach(Stage::Failed, SECOND)]), [vec![]]);
    assert_eq!(told(&[|s| s.node().ready = false]), [vec![]]);
}

#[test]
fn the_disks_are_free_once_only_those_that_are_put_off_are_left() {
    // Two volumes are due. Volume 2 is then detached, and volume 1 is changed.
    let told_after = |change: fn(&mut Scene)| {
        let ids = [1, 2].map(volume_id);
        let mut milestones = Milestones::default();
        let mut look = |scene: &Scene| {
            let judge = scene.judge();
            milestones.take_in(&ids.each_ref().map(|id| Planner::new(&judge).assess(judge.case(id), &scene.memory)))
        };
        let mut scene = Scene::due();
        let attached = scene.add_volume(2).last_attached();
        scene.add_pv("pv-2", 2);
        let binding = scene.judge().case(&ids[1]).binding(Class::Released);
        scene.add_pv("pv-2", 2).mark = Some(Mark::new(Class::Released, binding, ago(HOUR), attached, vec![]).text());
        assert_eq!(look(&scene), []);
        scene.add_volume(2).attachments.clear();
        look(&scene.with(change))
    };
    assert_eq!(told_after(|_| {}), []);
    let delays: [fn(&mut Scene); 3] = [
        |s| _ = s.reach(Stage::Failed, HOUR),
        |s| s.memory.retries.rest_until = Some(now() + MINUTE),
        |s| s.policy.config.limits.deletes_per_hour = 0,
    ];
    for (number, delay) in delays.into_iter().enumerate() {
        assert_eq!(told_after(delay), [Milestone::DisksFree { volumes: 1, left: 1 }], "change {number}");
    }
}
