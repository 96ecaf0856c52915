use crate::domain::{
    fixture::*,
    inventory::Source,
    model::*,
    plan::{Next, Planner, Protective, Step, Subject},
    policy::{Discard, Order},
    stored::savings::{Amount, MONTHS_KEPT, Savings, Totals},
};

/// Records that the removal of volume 1 started an hour ago.
fn started(scene: Scene) -> Scene {
    let pending = Scene::due().assess(|it| it.saving()).unwrap();
    let mut text = serde_json::to_value(pending).unwrap();
    text[0] = ago(HOUR).as_second().into();
    scene.with(|s| _ = s.state().savings.pending.insert(volume_id(1), serde_json::from_value(text).unwrap()))
}

/// The savings after the planner's update has been applied twice, as happens when its reply is lost.
fn settled(scene: Scene) -> Savings {
    let mut scene = started(scene);
    let next = Planner::new(&scene.judge()).plan(&Subject::SharedState, &|_| None).and_then(|task| task.next);
    if let Some(Next::Do(Step::Protective(Protective::UpdateState(change)))) = next {
        change.apply(scene.state());
        change.apply(scene.state());
    }
    scene.state().savings.clone()
}

#[test]
fn a_volume_counts_once_when_it_is_gone_with_the_most_that_its_snapshot_costs() {
    // 100 GiB at $0.05, for 7 days of 30.
    let totals =
        Totals { removed: Amount { volumes: 1, gib: 100, cents: 800 }, snapshot_cents: 117, ..Totals::default() };
    for scene in [
        Scene::vanished(),
        Scene::untracked().with(|s| s.volume().state = VolumeState::Deleting),
        Scene::untracked().with(unlist),
        Scene::untracked().with(|s| s.inventory.account.volumes.clear()),
    ] {
        assert_eq!(settled(scene), Savings { months: [("2026-06".into(), totals)].into(), ..Savings::default() });
    }
}

#[test]
fn what_may_still_be_there_stays_pending_and_what_was_spared_is_dropped() {
    for scene in [
        Scene::due(),
        Scene::due().with(unlist),
        Scene::due().with(|s| s.volume().state = VolumeState::Deleting),
        Scene::untracked().with(|s| _ = s.mark(HOUR)),
        Scene::vanished().with(|s| s.cannot_read(Source::Volumes)),
        Scene::untracked().with(|s| {
            s.inventory.account.volumes = Default::default();
            s.inventory.listed_at = ago(HOUR) + SECOND / 2;
        }),
        Scene::retained().discarding().with(|s| _ = s.mark(HOUR)).with(|s| s.policy.order = Default::default()),
    ] {
        let savings = settled(scene);
        assert_eq!((savings.pending.len(), savings.months.len()), (1, 0));
    }
    assert_eq!(settled(Scene::retained()), Savings::default());
}

#[test]
fn two_years_are_kept_by_month_and_the_total_never_falls() {
    let mut savings = Savings::default();
    let one = Totals { removed: Amount { volumes: 1, gib: 2, cents: 3 }, ..Totals::default() };
    // 40 months from 2026-01. The oldest 15 are dropped, so the first month that is kept is 2027-04.
    for month in 0..40 {
        savings.add(&format!("{}-{:02}", 2026 + month / 12, 1 + month % 12), one);
    }
    assert_eq!((savings.months.len(), savings.months.keys().next().unwrap().as_str()), (MONTHS_KEPT, "2027-04"));
    assert_eq!(savings.all_time().removed, Amount { volumes: 40, gib: 80, cents: 120 });
}

#[test]
fn the_stored_sample_opens_whole() {
    let text = include_str!("../../../../tests/golden/v1/state-savings.json");
    let state = crate::domain::stored::state::State::parse(text).unwrap();
    assert_eq!((state.text().as_str(), state.savings.all_time().removed.cents), (text.trim_end(), 2400));
}

#[test]
fn a_restored_volume_is_taken_off_once() {
    let mut savings = Savings::default();
    let amount = Amount { volumes: 1, gib: 10, cents: 80 };
    // Volume 1 is not subtracted a second time, so the total is two volumes at 80 cents.
    assert_eq!([1, 2, 1].map(|n| savings.take_off("2026-03", &volume_id(n), amount)), [true, true, false]);
    assert_eq!(savings.all_time().restored.cents, 160);
}

#[test]
fn an_unmarked_volume_is_spared_after_ten_minutes_or_as_soon_as_its_discard_refuses_it() {
    let kept = || Scene::retained().with(|s| s.tag(tags::KEEP, "true"));
    let unrelated = Scene::untracked().with(|s| {
        s.inventory.account.volumes.clear();
        s.inventory.account.unrelated.insert(volume_id(1));
    });
    let of_others = kept().with(|s| s.policy.order = Order::Discard(Discard::default()));
    // Each case gives the time from the start of the removal to the listing, and how many volumes stay pending.
    let cases = [
        ("a sweep, while a mark may yet show", kept(), 10 * MINUTE, 1),
        ("a sweep, after that", kept(), 10 * MINUTE + SECOND, 0),
        ("listed, with no tie to the cluster", unrelated, MINUTE, 1),
        ("a discard that refuses it", kept().discarding(), MINUTE, 0),
        ("a discard that will take it", Scene::retained().discarding(), MINUTE, 1),
        ("a discard of other volumes", of_others, MINUTE, 1),
    ];
    for (case, scene, listed_after, pending) in cases {
        let savings = settled(scene.with(|s| s.inventory.listed_at = ago(HOUR) + listed_after));
        assert_eq!((savings.pending.len(), savings.months.len()), (pending, 0), "{case}");
    }
}
