//! The ways to run the simulation:
//!
//! ```sh
//! cargo test --lib chaos                                   # the first few hundred seeds
//! SEED=17 cargo test --lib every_seed -- --nocapture       # one, with all that happens in it
//! SEEDS=0..100000 cargo test --lib --no-default-features --profile simulation every_seed -- --nocapture
//! ```

use std::{env, ops::Range, panic::catch_unwind};

use strum::IntoEnumIterator;

use super::{Outcome, drill, expiry, play, play_incident, tally::Totals};
use crate::domain::{judge::Reason, model::Class};

const USUAL_SEEDS: Range<u64> = 0..300;
const MOST_FAILURES: usize = 10;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = env::var("SEEDS").ok()?;
    let range = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    Some(range.filter(|range| !range.is_empty()).expect("SEEDS should be a range, such as 0..1000"))
}

/// Each seed plays an incident, an expiry and a drill, unless WORLD names one of them.
fn play_chosen_world(seed: u64) -> Outcome {
    match env::var("WORLD").as_deref() {
        Ok("incident") => play_incident(seed, false),
        Ok("expiry") => expiry::play(seed, Outcome::default()),
        Ok("drill") => drill::play(seed, Outcome::default()),
        Ok(other) => panic!("WORLD should be incident, expiry or drill, not {other}"),
        Err(_) => play(seed, false),
    }
}

#[test]
fn every_seed_keeps_the_invariants() {
    if let Ok(seed) = env::var("SEED") {
        let outcome = play(seed.parse().expect("SEED should be a number"), true);
        println!("{}", outcome.trace.unwrap_or_default().join("\n"));
        return assert_eq!(outcome.violation, None);
    }
    let (mut totals, mut failures, mut played) = (Totals::default(), 0, 0);
    for seed in chosen_seeds().unwrap_or(USUAL_SEEDS) {
        let panicked = |_| Outcome { violation: Some("the simulation panicked".into()), ..Outcome::default() };
        let outcome = catch_unwind(|| play_chosen_world(seed)).unwrap_or_else(panicked);
        totals.add(outcome.tally);
        played += 1;
        if let Some(violation) = outcome.violation {
            println!("SEED={seed} breaks an invariant: {violation}");
            failures += 1;
        }
        if failures == MOST_FAILURES {
            break;
        } else if played % 10_000 == 0 {
            println!("{played} seeds so far, {failures} failed");
        }
    }
    println!("{totals}{played} seeds, {failures} failed");
    assert_eq!(failures, 0, "set SEED to replay one");

    // A world in which little happens would pass too.
    if chosen_seeds().is_none() {
        assert_eq!(totals.variety("hold"), Reason::iter().filter(|reason| reason.is_hold()).count());
        assert_eq!(
            totals.variety("class"),
            [&Class::ORPHANS[..], &[Class::Discarded, Class::ExpiredClaim]].concat().len()
        );
        for (group, kinds_that_can_happen) in [("step", 17), ("fault", 41), ("user", 56), ("expiry", 4)] {
            assert_eq!(totals.variety(group), kinds_that_can_happen, "kinds of {group} in the table above");
        }
        assert!(totals.variety("race lost") >= 2);
    }
}

/// A stale read is the first to show a discard's snapshot complete, or it hides that a host has started while its volume
/// detaches, or that a volume was attached just before its hand-back. A volume is kept while its delete is under way.
/// A discard's snapshot expires before a second run has cleared its PV. A PV and then its volume are deleted by hand.
/// A volume is made and entered in the savings within the second in which a listing began. An expired claim's PV is
/// read as released before the claim is read as gone.
#[test]
fn seeds_with_rare_races_keep_the_invariants() {
    for seed in [2_790, 5_304, 10_471, 17_625, 18_651, 30_252, 34_859, 38_075, 55_098] {
        assert_eq!(play(seed, false).violation, None, "seed {seed}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let traces = [1, 2, 3].map(|seed| {
        let trace = play(seed, true).trace.unwrap();
        assert!(trace.len() > 100 && Some(&trace) == play(seed, true).trace.as_ref(), "seed {seed} differs");
        trace
    });
    assert_ne!(traces[0], traces[1]);
}
