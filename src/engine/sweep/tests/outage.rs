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
    let mut it = Outage::default();
    it.set(Channel::Round, vec![outage()], at(10));
    it.set(Channel::Listing, vec![denied(), outage()], at(20));
    assert_eq!((it.first(), it.faults().count(), it.failures()), (Some(&denied()), 3, 2));

    it.set(Channel::Round, Vec::new(), at(30));
    assert_eq!((it.has(Channel::Round), it.has(Channel::Listing), it.lasted(at(40))), (false, true, 30 * SECOND));

    it.set(Channel::Listing, Vec::new(), at(40));
    assert_eq!((it.first(), it.lasted(at(50)), it.failures(), it.will_pass()), (None, Duration::ZERO, 0, false));
}

#[test]
fn a_refusal_within_thirty_seconds_of_a_passing_fault_is_expected_to_pass_too() {
    for (later, will_pass) in [(30 * SECOND - MILLISECOND, true), (30 * SECOND, false), (60 * SECOND, false)] {
        let mut it = Outage::default();
        it.set(Channel::Listing, vec![outage()], at(100));
        it.set(Channel::Listing, vec![denied()], at(100) + later);
        assert_eq!(it.will_pass(), will_pass, "{later:?}");
    }
}

#[test]
fn a_passing_fault_that_stands_is_expected_to_pass_however_old() {
    let mut it = Outage::default();
    it.set(Channel::Listing, vec![denied()], at(0));
    assert!(!it.will_pass());
    it.set(Channel::Round, vec![outage()], at(0));
    it.set(Channel::Listing, vec![denied()], at(100));
    assert!(it.will_pass());
}

#[test]
fn a_refusal_to_list_snapshots_is_a_fault_but_no_outage() {
    let mut it = Outage::default();
    it.set(Channel::Round, vec![outage()], at(0));
    it.set(Channel::Snapshots, vec![denied()], at(1));
    it.set(Channel::Round, Vec::new(), at(2));
    assert_eq!((it.first(), it.lasted(at(50)), it.will_pass()), (Some(&denied()), Duration::ZERO, false));
}
