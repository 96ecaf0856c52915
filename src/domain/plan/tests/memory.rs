//! What a process remembers of a volume, and for how long.

use crate::domain::{
    fixture::*,
    model::*,
    plan::{
        Call, Fact, Memory, RemovalState, Retries, TakeoverResult,
        removal_state::{DeletedBy, SeenFree, SnapshotRequest},
    },
    policy::ReportDetachOrDelete,
    stored::{state::Pause, takeover},
};

fn review(scene: &mut Scene) {
    let mut memory = scene.memory.clone();
    scene.assess(|it| memory.review(it, now()));
    scene.memory = memory;
}

/// The volume has no attachment, but EC2 shows it in this state.
fn detached(state: VolumeState) -> Scene {
    Scene::due().with(Scene::detach).with(|s| s.volume().state = state)
}

#[test]
fn a_new_term_keeps_the_back_off_and_forgets_what_another_leader_may_have_changed() {
    let back_off = Retries { rest_until: Some(now()), was_protecting: true, failures: 2, ..Retries::default() };
    let kept = Memory { voided: Some("an-earlier-mark".into()), retries: back_off, ..Memory::default() };
    let mut memory = kept.clone();
    memory.retries.attempts = 3;
    memory.retries.retry_at = Some(now());
    memory.retries.gives_up = Some("why".into());
    memory.snapshots_taken = 2;
    memory.take_in(Fact::MarkStored(Scene::released().mark(HOUR)), now());
    memory.take_in(Fact::Takeover(TakeoverResult::Refused), now());
    assert_eq!(memory.lasting(), kept);
}

#[test]
fn a_new_term_remembers_the_calls_that_were_sent_and_not_that_one_was_unsent() {
    use RemovalState::*;
    let last = |request| LastSnapshot { seen: SeenFree { since: ago(MINUTE), last: now() }, request };
    let lasting = |removal| Memory { removal, ..Memory::default() }.lasting().removal;
    for state in [FirstSnapshot(SnapshotRequest::Unsent), DetachUnsent, BecomingAvailable { since: now() }] {
        assert_eq!(lasting(state), NothingAsked);
    }
    assert_eq!(lasting(last(SnapshotRequest::Unsent)), last(SnapshotRequest::NotMade));
    for state in [Detaching, last(SnapshotRequest::Sent { at: now() }), Deleting { since: now(), by: DeletedBy::Us }] {
        assert_eq!(lasting(state.clone()), state);
    }
}

#[test]
fn only_the_snapshots_that_ec2_accepts_are_counted() {
    let mut memory = Memory::default();
    let counts = [Call::Announced, Call::Accepted(None), Call::Unanswered, Call::Accepted(None)].map(|call| {
        memory.take_in(Fact::Snapshot(call), now());
        memory.snapshots_taken
    });
    assert_eq!(counts, [0, 1, 1, 2]);
}

#[test]
fn a_read_of_the_attached_volume_undoes_only_what_counted_on_its_being_detached() {
    use RemovalState::*;
    let after_read = |mut state: RemovalState| {
        state.note_read(Scene::due().volume(), &[], now());
        state
    };
    for state in [FirstSnapshot(SnapshotRequest::Sent { at: now() }), DetachUnsent, Detaching] {
        assert_eq!(after_read(state.clone()), state);
    }
    let seen = SeenFree { since: ago(MINUTE), last: ago(MINUTE) };
    for state in [BecomingAvailable { since: ago(MINUTE) }, DeleteUnanswered { seen }] {
        assert_eq!(after_read(state), NothingAsked);
    }
}

#[test]
fn a_volume_needs_a_memory_only_for_a_void_mark_or_a_timer() {
    let taken_over = || Scene::due().with(|s| s.pv().deleter = takeover::take_over(s.pv()).unwrap().deleter);
    let only_report = |s: &mut Scene| s.policy.config.released.action = ReportDetachOrDelete::Report;
    let cases = [
        ("due", Scene::due(), false),
        ("its mark is void", Scene::due().with(|s| s.pv().keep = true), true),
        ("not yet available", detached(VolumeState::InUse), true),
        ("being deleted", detached(VolumeState::Deleting), true),
        ("taken over and attached", taken_over(), true),
        ("taken over and free", taken_over().with(Scene::detach), false),
        ("taken over, with nothing to come", taken_over().with(only_report), false),
    ];
    for (case, scene, is_needed) in cases {
        assert_eq!(scene.assess(Memory::is_needed_for), is_needed, "{case}");
    }
}

#[test]
fn a_deletion_is_timed_from_the_first_sign_of_it_and_put_down_to_whoever_asked_for_it() {
    let cases = [
        (Call::Announced, now(), DeletedBy::SomebodyElse),
        (Call::Unanswered, now(), DeletedBy::ProbablyUs),
        (Call::Accepted(()), ago(MINUTE), DeletedBy::Us),
    ];
    for (call, since, by) in cases {
        let scene = detached(VolumeState::Deleting).with(|s| s.memory.take_in(Fact::Delete(call), ago(MINUTE)));
        assert_eq!(scene.with(review).memory.removal, RemovalState::Deleting { since, by });
    }
}

#[test]
fn a_pause_or_a_back_off_resets_the_wait_for_available_and_nothing_else() {
    let waiting = detached(VolumeState::InUse).with(review);
    assert_eq!(waiting.memory.removal, RemovalState::BecomingAvailable { since: now() });
    let interruptions: [fn(&mut Scene); 2] = [
        |s| s.state().pause = Some(Pause { since: now(), until: None, by: "me".into(), reason: None }),
        |s| s.memory.retries.rest_until = Some(now() + MINUTE),
    ];
    for interrupt in interruptions {
        assert_eq!(waiting.clone().with(interrupt).with(review).memory.removal, RemovalState::NothingAsked);
        let unsent = Scene::due().with(|s| s.memory.removal = RemovalState::DetachUnsent);
        assert_eq!(unsent.with(interrupt).with(review).memory.removal, RemovalState::DetachUnsent);
    }
}
