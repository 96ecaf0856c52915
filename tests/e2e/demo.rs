//! `demo`, run as a newcomer would: with no cluster, account or configuration.

use std::{fs, process::Command};

use crate::harness::{Report, Scratch, output_of};

const BINARY: &str = env!("CARGO_BIN_EXE_ebs-janitor");

fn demo(args: &[&str]) -> String {
    output_of(Command::new(BINARY).env_clear().arg("demo").args(args))
}

#[test]
fn demo_opens_no_socket() {
    let scratch = Scratch::create();
    let log = scratch.join("calls");
    let mut strace = Command::new("strace");
    strace.args(["--follow-forks", "-qq", "--trace=%network,execve", "--output"]).arg(&log).args([BINARY, "demo"]);
    assert!(output_of(&mut strace).starts_with("This is a simulation."));

    // The trace must have the one `execve` call, which shows that tracing works.
    let calls = fs::read_to_string(log).unwrap();
    assert!(calls.contains("execve(") && calls.lines().count() == 1, "{calls}");
}

#[test]
fn demo_logs_nothing() {
    let output = Command::new(BINARY).env_clear().arg("demo").output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr)), (Some(0), "".into()));
}

#[test]
fn demo_as_json_is_the_report_of_its_sweep_or_in_a_dry_run_of_its_audit() {
    for (args, dry_run) in [(&["--output", "json"][..], false), (&["--output", "json", "--dry-run"], true)] {
        let report = Report(serde_json::from_str(&demo(args)).unwrap());
        assert_eq!(report.0["dryRun"], dry_run);
        assert!(report.0["notes"].to_string().contains("This is a simulation."));
        // The demo stages 54 orphans that nothing holds.
        assert_eq!(report.rows().iter().filter(|row| row["action"] == "delete").count(), 54);
    }
}

#[test]
fn demo_as_csv_has_a_row_for_each_volume() {
    // The demo has 80 volumes: 54 orphans, 3 held, 2 idle and 21 in use.
    assert_eq!(csv::Reader::from_reader(demo(&["--output", "csv"]).as_bytes()).records().flatten().count(), 80);
}
