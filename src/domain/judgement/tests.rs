//! The facts that a judgement carries.

use std::rc::Rc;

use super::*;
use crate::domain::{fixture::*, judge::Reason, model::DAY};

fn take_over(scene: &mut Scene) {
    scene.pv().deleter = takeover::take_over(scene.pv()).unwrap().deleter;
}

/// The facts about the scene's PV once it has been taken over.
fn facts_of_pv(id: &str) -> Facts {
    Facts {
        id: id.into(),
        pv: Some("pv-1".into()),
        phase: Some(Phase::Failed),
        claim: Some(Key::new("shop", "data")),
        storage_class: Some("fast".into()),
        taken_over: true,
        ..Facts::default()
    }
}

#[test]
fn the_facts_of_a_pv_leave_out_the_volume_and_the_verdict() {
    let facts = Scene::due().with(take_over).assess(Judgement::new).facts;
    assert_eq!((facts.created, facts.waste), (Some(ago(25 * DAY)), Some(Waste::Clearable)));
    assert_eq!(facts.only_of_pv(), facts_of_pv(volume_id(1).as_str()));
}

#[test]
fn a_pv_that_names_no_volume_is_judged_under_its_handle() {
    let mut scene = Scene::released().with(take_over);
    assert_eq!(Judgement::of_odd_pv(scene.pv(), &Prices::default()), None);
    let odd = Pv { handle: "vol-typo".into(), volume: None, ..scene.pv().clone() };
    let Judgement { verdict, facts, .. } = Judgement::of_odd_pv(&odd, &Prices::default()).unwrap();
    assert_eq!((verdict.action, verdict.finding.reason), (Action::None, Reason::InvalidVolumeId));
    assert_eq!(facts, facts_of_pv("vol-typo"));
}

#[test]
fn in_an_account_the_claim_comes_from_the_tags_and_only_waste_has_a_last_use() {
    let mut scene = Scene::untracked().with(Scene::detach);
    Rc::make_mut(&mut scene.inventory.advisory).seen_attached.insert(volume_id(1), ago(DAY));
    for (is_waste, waste, idle_since) in [(true, Some(Waste::Ownerless), Some(ago(DAY))), (false, None, None)] {
        let finding = Reason::Abandoned.because("its cluster is gone");
        let facts = scene.assess(|it| Judgement::in_account(&it.case, finding, is_waste, None)).facts;
        assert_eq!((facts.id, facts.claim), (volume_id(1).to_string(), Some(Key::new("shop", "data"))));
        assert_eq!((facts.waste, facts.idle_since), (waste, idle_since));
    }
}
