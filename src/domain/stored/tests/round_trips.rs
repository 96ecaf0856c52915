//! Whatever is written reads back the same, and fits where it is stored.

use std::time::Duration;

use proptest::{collection::*, option, prelude::*, sample::select};

use crate::domain::{
    fixture::*,
    model::*,
    stored::{
        fingerprint,
        journal::{JournalEntry, WritePhase},
        mark::{Mark, Stage},
        snapshot,
        snapshot::Recipe,
        state::{Pause, State, Terminated},
    },
};

fn time() -> impl Strategy<Value = Timestamp> {
    (0..4_000_000_000_000i64).prop_map(|millis| Timestamp::from_millisecond(millis).unwrap())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_mark_that_may_live_in_a_tag(
        (since, attached, at) in (time(), option::of(time()), time()),
        stage in select(vec![Stage::Started, Stage::SnapshotAsked, Stage::DetachAsked, Stage::Forced, Stage::Failed]),
        (on, failures) in (option::of(any::<u32>()), any::<u32>()),
    ) {
        let mut mark = Mark::new(Class::Untracked, fingerprint(["x"]), since, attached, Vec::new());
        mark.failures = failures;
        let mark = mark.reaching(stage, at, on.map(host_id));
        prop_assert!(mark.text().len() <= 256 && mark.retry_at() <= Some(at + DAY));
        prop_assert_eq!(Mark::parse(&mark.text()), Some(mark));
    }

    #[test]
    fn the_shared_state(
        times in btree_map(any::<u32>(), time(), 0..8),
        pause in option::of((time(), option::of(time()), ".*", option::of(".*"))),
    ) {
        let mut state = State::default();
        state.started = times.iter().map(|(n, at)| (volume_id(*n), *at)).collect();
        state.terminated = times.iter().map(|(n, at)| (host_id(*n), Terminated { seen: *at, ours: n % 2 == 0 })).collect();
        state.pause = pause.map(|(since, until, by, reason)| Pause { since, until, by, reason });
        prop_assert_eq!(State::parse(&state.text()), Ok(state));
    }

    #[test]
    fn a_journal_entry_on_one_line(at in time(), text in any::<String>(), overrides in vec(".*", 0..3)) {
        let write = serde_json::json!({"call": text}); let evidence = text.clone().into();
        let host = text.clone(); let step = text.clone(); let detail = Some(text); let volumes = vec![volume_id(1)];
        let entry = JournalEntry { v: 1, at, host, step, volumes, phase: WritePhase::Intent, write, evidence, overrides, detail };
        let line = serde_json::to_string(&entry).unwrap();
        prop_assert!(!line.contains('\n'));
        prop_assert_eq!(serde_json::from_str::<JournalEntry>(&line).unwrap(), entry);
    }

    #[test]
    fn snapshot_tags_within_ec2s_limits(
        own in btree_map("[a-z]{3,8}", "[a-z ]{0,8}", 0..49),
        options in vec("\\PC{0,30}", 0..6),
    ) {
        let mut scene = Scene::released();
        let mark = scene.mark(Duration::ZERO);
        scene.pv().spec.mount_options = options.into_iter().map(Into::into).collect();
        scene.volume().tags = own.into_iter().map(|(key, value)| (key.into(), value.into())).chain(tag_map([(OWNER_TAG, "owned")])).collect();
        let volume = scene.volume().clone(); let pv = scene.pv().clone();

        let new = snapshot::tags_for(&volume, Some(&pv), &snapshot::Origin { claim_details: None, cluster_uid: "uid", mark: &mark, retention: DAY, free_since: Some(now()) }).unwrap();
        prop_assert_eq!(Recipe::from_tags(&new.tags), Ok(Recipe::of(&volume, Some(&pv))));
        // EC2 allows 50 tags, and two are left free.
        prop_assert!(new.tags.len() == 48 || (new.tags.len() < 48 && new.dropped.is_empty()));
        prop_assert!(!new.tags.contains_key(OWNER_TAG));
        let mut ours = new.tags.iter().filter(|(key, _)| key.starts_with(tags::OURS)).map(|(_, value)| value);
        prop_assert!(ours.all(|value| value.len() <= 256 && value.bytes().all(|byte| byte.is_ascii_graphic())));
        let elsewhere = new.dropped.into_iter().chain(Recipe::from_tags(&new.tags).unwrap().cluster_tags);
        prop_assert_eq!(snapshot::user_tags(&new.tags).into_iter().chain(elsewhere).collect::<Tags>(), volume.tags);
    }
}
