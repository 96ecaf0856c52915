//! How large the shared state may be, and which of its changes matter.

use crate::domain::{
    fixture::*,
    model::*,
    policy::{Protect, Span},
    stored::{
        history::Removal,
        settings::Published,
        state::{Pause, State},
    },
};

fn pause(state: &mut State, by: String) {
    state.pause = Some(Pause { since: now(), until: None, by, reason: None });
}

#[test]
fn the_state_may_take_768_kib_and_no_more() {
    let is_overfull = |bytes: usize| {
        let mut state = State::default();
        pause(&mut state, String::new());
        let padding = "x".repeat(bytes - state.text().len());
        pause(&mut state, padding);
        state.is_overfull()
    };
    assert_eq!([786_432, 786_433].map(is_overfull), [false, true]);
}

#[test]
fn a_state_only_spends_more_if_nothing_but_new_charges_savings_or_history_sets_it_apart() {
    let mut old = State::default();
    old.charge(&volume_id(1), 10, now());
    let charge: fn(&mut State) = |state| _ = state.charge(&volume_id(2), 10, now());
    let refund: fn(&mut State) = |state| state.started.clear();
    let record: fn(&mut State) = |state| state.history.begin(Removal::new(volume_id(1), None, None, 100, "host"));
    let save: fn(&mut State) = |state| state.savings.restored.push(volume_id(2));
    let stop: fn(&mut State) = |state| pause(state, "sre".into());
    for (what, changes, expected) in [
        ("no change", vec![], false),
        ("a charge", vec![charge], true),
        ("history", vec![record], true),
        ("savings", vec![save], true),
        ("a refund and history", vec![refund, record], false),
        ("one charge in place of another", vec![refund, charge], false),
        ("a charge and a pause", vec![charge, stop], false),
    ] {
        let mut new = old.clone();
        changes.iter().for_each(|change| change(&mut new));
        assert_eq!(new.only_spends_more_than(&old), expected, "{what}");
    }
}

#[test]
fn published_settings_are_the_same_whoever_published_them() {
    let is_the_same = |other| Published::default().has_the_same_settings_as(&other);
    let protect = Protect { namespaces: vec!["shop".into()], ..Protect::default() };
    assert!(is_the_same(Published { by: "another-host".into(), ..Published::default() }));
    assert!(!is_the_same(Published { protect, ..Published::default() }));
    assert!(!is_the_same(Published { retention: Some(Span(DAY)), ..Published::default() }));
}
