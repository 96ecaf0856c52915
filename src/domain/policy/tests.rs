use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::domain::fixture::seeded;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_duration_is_the_sum_of_its_parts(d in 0..3000u64, h in 0..99u64, m in 0..99u64, s in 0..99u64) {
        let span: Span = format!("{d}d{h}h{m}m{s}s").parse().unwrap();
        prop_assert_eq!(span.0.as_secs(), ((d * 24 + h) * 60 + m) * 60 + s);
        prop_assert_eq!(span.to_string().parse(), Ok(span));
    }

    #[test]
    fn a_duration_needs_a_unit(text in "([0-9]{1,2}h)?[0-9]{1,6}(\\.[0-9])?") {
        prop_assert!(text.parse::<Span>().unwrap_err().contains("no unit"));
    }

    #[test]
    fn any_text_is_refused_or_within_the_limit(text in "[0-9]{0,22}[ .-]?[0-9]?(s|m|d|y|\\PC{0,3})") {
        if let Ok(span) = text.parse::<Span>() {
            prop_assert!(span.0 <= Duration::from_secs(3650 * 86_400));
        }
    }
}

#[test]
fn the_sample_shows_every_key_at_its_default() {
    let sample = include_str!("../../../config/config.yaml");
    let snapshot = Snapshots { states_retention: true, ..Snapshots::default() };
    let leader_election = LeaderElection { states_namespace: true, ..LeaderElection::default() };
    assert_eq!(Config::parse(sample), Ok(Config { snapshot, leader_election, ..Config::default() }));
    let keys = |text: &str| crate::domain::yaml::parse::<serde_json::Value>(text).unwrap();
    let shown = keys(sample);
    let all = serde_json::to_value(Config::default()).unwrap();
    for (section, defaults) in all.as_object().unwrap() {
        assert!(shown.get(section).is_some(), "{section} is missing");
        for key in defaults.as_object().into_iter().flat_map(|defaults| defaults.keys()) {
            assert!(shown[section].get(key).is_some(), "{section}.{key} is missing");
        }
    }
}

#[test]
fn the_shipped_schema_is_current() {
    let advice = "run: cargo run -- generate schema > config/config.schema.json";
    assert!(include_str!("../../../config/config.schema.json") == Config::schema(), "{advice}");
}

#[test]
fn what_is_left_out_keeps_its_default() {
    assert_eq!(Config::parse("# nothing yet\n"), Ok(Config::default()));
    let limits = Config::parse("limits: {reads: {burst: 7}, writes: {perSecond: 0.5}}").unwrap().limits;
    assert_eq!((limits.reads, limits.writes), (Rate { per_second: 5.0, burst: 7 }, Rate { per_second: 0.5, burst: 5 }));
    assert!(Config::parse("{interval: 1s, clusterName: Prod_1, protect: {storageClasses: [1.fast-x]}}").is_ok());
}

#[test]
fn a_mistake_is_refused_by_name() {
    for (text, named) in [
        ("dryrun: false", "dryrun"),
        ("dryRun: true\ndryRun: false", "dryRun"),
        ("protect: {tags: {a: b, a: c}}", "\"a\""),
        ("gracePeriod: 30", "gracePeriod"),
        ("gracePeriod: 30M", "minutes or months"),
        ("gracePeriod: 3651d", "limit"),
        ("gracePeriod: [1m]", "a duration"),
        ("interval: 0s", "interval"),
        ("untracked: {action: detach}", "untracked.action"),
        ("untracked: {maxShare: 50}", "untracked.maxShare"),
        ("limits: {writes: {perSecond: 0}}", "limits.writes.perSecond"),
        ("limits: {reads: {perSecond: .nan}}", "limits.reads.perSecond"),
        ("limits: {reads: {burst: 0}}", "limits.reads.burst"),
        ("protect: {namespaces: ['prod-[0-9]']}", "protect.namespaces"),
        ("protect: {namespaces: ['-prod']}", "protect.namespaces"),
        ("protect: {storageClasses: ['a, b']}", "protect.storageClasses"),
        ("clusterName: ''", "clusterName"),
        ("clusterName: 'prod '", "clusterName"),
    ] {
        let error = Config::parse(text).unwrap_err();
        assert!(error.contains(named), "{text} gave: {error}");
    }
}

#[test]
fn the_hash_differs_only_where_two_hosts_would_act_differently() {
    let hash = |text| Policy::from(Config::parse(text).unwrap()).hash();
    assert_eq!(hash("{listen: '127.0.0.1:1', stateDir: /a, notify: {urlFile: /b}, gracePeriod: 1800s}"), hash(""));
    assert_ne!(hash("gracePeriod: 1m"), hash(""));
    let with_flags = Config::parse("{dryRun: false, region: eu-west-1, snapshot: {enabled: false}}").unwrap();
    assert_eq!(Policy { before_flags: Some(Box::default()), ..with_flags.into() }.hash(), hash(""));
}

#[test]
fn only_the_file_or_being_the_service_states_a_retention() {
    let stated = |text, is_service| {
        let retention = Policy { is_service, ..Config::parse(text).unwrap().into() }.retention([]);
        retention.is_stated.then_some(retention.span)
    };
    let week = Some(Duration::from_secs(7 * 86_400));
    assert_eq!(stated("snapshot: {enabled: true}", false), None);
    assert_eq!([stated("snapshot: {retention: 7d}", false), stated("", true)], [week, week]);
}

#[test]
fn a_protected_name_may_be_a_pattern_that_matches_whole_names() {
    let protect = Protection::from(&Config::parse("protect: {namespaces: ['prod-*', 'db?', shop]}").unwrap().protect);
    assert!(["prod-", "prod-eu-1", "db1", "shop"].iter().all(|name| protect.covers_namespace(name)));
    assert!(!["prod", "my-prod-1", "db", "db12", "shops"].iter().any(|name| protect.covers_namespace(name)));
}

#[test]
fn prices_are_for_a_region_or_for_all_and_within_reason() {
    assert_eq!(Config::parse("prices: {eu-west-1: 1.1, '*': 1.5}").unwrap().prices.len(), 2);
    for (text, named) in
        [("{eu-west1: 1}", "eu-west1"), ("{'eu-*': 1}", "eu-*"), ("{'*': 0}", "prices.*"), ("{'*': .nan}", "prices")]
    {
        assert!(Config::parse(&format!("prices: {text}")).unwrap_err().contains(named), "{text}");
    }
}

#[test]
fn neither_the_region_nor_a_dry_run_in_the_file_changes_the_hash() {
    let hash = |text| Policy::from(Config::parse(text).unwrap()).hash();
    assert_eq!(hash("region: eu-west-1"), hash(""));
    assert_eq!(hash("dryRun: true"), hash("dryRun: false"));
}

#[test]
fn protect_may_take_64_kib_as_json_and_no_more() {
    let validated = |bytes: usize| {
        let protect = |name: String| Protect { namespaces: vec![name.into()], ..Protect::default() };
        let frame = serde_json::to_string(&protect(String::new())).unwrap().len();
        Config { protect: protect("a".repeat(bytes - frame)), ..Config::default() }.validate()
    };
    assert_eq!(validated(65_536), Ok(()));
    assert!(validated(65_537).unwrap_err().starts_with("protect is over the limit of 64 KiB"));
}

#[test]
fn a_sweep_needs_the_lease_and_a_discard_does_not() {
    assert!(Order::Sweep(Scope::default()).needs_lease());
    assert!(!Order::Discard(Discard::default()).needs_lease());
}

#[test]
fn only_a_teardown_or_an_expiry_of_snapshots_is_about_the_whole_account() {
    let by_name = DiscardOptions::default;
    assert!(!by_name().covers_account());
    assert!(DiscardOptions { teardown: Some("ci".into()), ..by_name() }.covers_account());
    assert!(DiscardOptions { is_expiry: true, ..by_name() }.covers_account());
}
