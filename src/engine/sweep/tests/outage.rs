//! How long an outage has lasted, and whether it will pass.

use std::time::Duration;

use super::driver::{MILLISECOND, denied, outage};
use crate::{
    domain::{fixture::SECOND, model::Instant},
    engine::sweep::{Channel, outage::Outage},
};

fn at(seconds: u32) -> Instant {
    Instant(seconds * SECOND)
}

#[test]
fn an_outage_lasts_from_its_first_fault_until_every_channel_has_recovered() {
    let mut state = Outage::default();
    state.set(Channel::Round, vec![outage()], at(10));
    state.set(Channel::Listing, vec![denied(), outage()], at(20));
    assert_eq!((state.first(), state.faults().count(), state.failures()), (Some(&denied()), 3, 2));

    state.set(Channel::Round, Vec::new(), at(30));
    assert_eq!(
        (state.has(Channel::Round), state.has(Channel::Listing), state.lasted(at(40))),
        (false, true, 30 * SECOND)
    );

    state.set(Channel::Listing, Vec::new(), at(40));
    assert_eq!(
        (state.first(), state.lasted(at(50)), state.failures(), state.will_pass()),
        (None, Duration::ZERO, 0, false)
    );
}

#[test]
fn a_refusal_within_thirty_seconds_of_a_passing_fault_is_expected_to_pass_too() {
    for (later, will_pass) in [(30 * SECOND - MILLISECOND, true), (30 * SECOND, false), (60 * SECOND, false)] {
        let mut state = Outage::default();
        state.set(Channel::Listing, vec![outage()], at(100));
        state.set(Channel::Listing, vec![denied()], at(100) + later);
        assert_eq!(state.will_pass(), will_pass, "{later:?}");
    }
}

#[test]
fn a_passing_fault_that_stands_is_expected_to_pass_however_old() {
    let mut state = Outage::default();
    state.set(Channel::Listing, vec![denied()], at(0));
    assert!(!state.will_pass());
    state.set(Channel::Round, vec![outage()], at(0));
    state.set(Channel::Listing, vec![denied()], at(100));
    assert!(state.will_pass());
}

#[test]
fn a_refusal_to_list_snapshots_is_a_fault_but_no_outage() {
    let mut state = Outage::default();
    state.set(Channel::Round, vec![outage()], at(0));
    state.set(Channel::Snapshots, vec![denied()], at(1));
    state.set(Channel::Round, Vec::new(), at(2));
    assert_eq!((state.first(), state.lasted(at(50)), state.will_pass()), (Some(&denied()), Duration::ZERO, false));
}
