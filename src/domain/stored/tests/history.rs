//! Which entry of the history a removal or a restore is recorded in.

use crate::domain::{
    fixture::*,
    stored::history::{History, Removal},
};

fn entry(volume: u32) -> Removal {
    Removal::new(volume_id(volume), None, None, 100, "host")
}

#[test]
fn a_removal_that_starts_again_keeps_its_entry_and_remembers_any_attachment() {
    for (starts, expected) in [([true, false], true), ([false, true], true), ([false, false], false)] {
        let removal = |was_attached| {
            let mut removal = entry(1);
            (removal.marked, removal.was_attached) = (Some(now()), was_attached);
            removal
        };
        let mut history = History::default();
        for was_attached in starts {
            history.begin(removal(was_attached));
        }
        assert_eq!(history.removals, [removal(expected)], "{starts:?}");
    }
}

#[test]
fn a_restore_joins_the_entry_of_its_own_volume_and_a_second_restore_gets_a_new_entry() {
    let restore = |new_volume| {
        let mut restore = entry(1);
        (restore.restored, restore.restored_as) = (Some(now()), Some(volume_id(new_volume)));
        restore
    };
    let mut history = History::default();
    history.begin(entry(1));
    history.begin(entry(2));
    assert!(history.note_restore(restore(3)));
    assert_eq!(history.removals, [entry(2), restore(3)]);
    assert_eq!([3, 4].map(|new_volume| history.note_restore(restore(new_volume))), [false, true]);
    assert_eq!(history.removals, [entry(2), restore(3), restore(4)]);
}
