//! The benchmarks behind `docs/figures.md`. `benches/run` installs what they need, and starts them.

#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;

mod cluster;
mod drain;
mod fleet;
mod idle;
mod probe;
mod soak;
mod stage;

use std::process::ExitCode;

use harness::{self as domain, model};

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let size = |default| words.get(1).map_or(Ok(default), |word| word.parse());
    match (words.first().map(String::as_str), size(5000), size(20)) {
        (Some("drain"), ..) => drain::run(),
        (Some("fleet"), ..) => fleet::run(),
        (Some("cluster"), Ok(volumes), _) => cluster::run(volumes),
        (Some("idle"), Ok(claims), _) => idle::run(claims),
        (Some("soak"), _, Ok(minutes)) => soak::run(minutes),
        _ => {
            eprintln!("usage: benches/run drain | fleet | cluster [VOLUMES] | idle [CLAIMS] | soak [MINUTES]");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
