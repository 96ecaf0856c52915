//! How a sweep treats a drill's volume.

use std::time::Duration;

use crate::domain::{
    drill::*,
    fixture::*,
    model::*,
    policy::{Config, Policy},
};

#[test]
fn a_volume_is_a_drills_by_the_name_of_its_claim() {
    let is_of_a_drill = |key: Key| {
        let scene = Scene::released().with(|s| s.pv().claim = Some(ClaimRef { key, uid: None }));
        scene.assess(|assessment| assessment.case.is_of_a_drill())
    };
    assert!(is_of_a_drill(Key::new("shop", "ebs-janitor-drill")));
    assert!(!is_of_a_drill(Key::new("ebs-janitor-drill", "data")));
}

#[test]
fn the_drills_own_sweep_deletes_only_its_volume_at_once_and_keeps_the_persons_protection() {
    let text = "{dryRun: true, released: {action: report, takeOver: false}, snapshot: {enabled: false}, \
                protect: {namespaces: [shop]}}";
    let persons = Policy::from(Config::parse(text).unwrap());
    let policy = policy_of_sweep(&persons, &volume_id(1));
    let config = &policy.config;
    assert_eq!((config.dry_run, config.released.take_over, config.snapshot.enabled), (false, true, true));
    assert_eq!((policy.action(Class::Released), policy.grace(Class::Released)), (Action::Delete, Duration::ZERO));
    assert_eq!(config.protect, persons.config.protect);
    assert_eq!([1, 2].map(|number| policy.order.covers(&volume_id(number), Vec::new)), [true, false]);
    assert!(policy.order.scope().skips_upkeep);
}
