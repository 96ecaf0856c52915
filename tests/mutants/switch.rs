//! Turns on one mutant of the build that `one_build.py` makes, and records which functions a test reaches.

use std::{
    env,
    fs::File,
    io::Write,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

const MOST_MUTANTS: usize = 100_000;

pub fn is_on(mutant: usize) -> bool {
    static CHOSEN: LazyLock<usize> = LazyLock::new(|| env::var("MUTANT").map_or(usize::MAX, |it| it.parse().unwrap()));
    *CHOSEN == mutant
}

/// Appends the function's number, once, to the file that `REACHED` names.
pub fn reach(function: usize) {
    static SEEN: [AtomicBool; MOST_MUTANTS] = [const { AtomicBool::new(false) }; MOST_MUTANTS];
    if !SEEN[function].swap(true, Ordering::Relaxed)
        && let Ok(path) = env::var("REACHED")
    {
        File::options().append(true).open(path).unwrap().write_all(format!("{function}\n").as_bytes()).unwrap();
    }
}
