//! Each folder of `src` uses only the folders and libraries that it may.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

const ROOMS: [&str; 6] = ["domain", "views", "engine", "adapters", "cli", "sim"];

/// The code of every file under `path` but the tests, without comments and strings.
fn sources(path: &Path) -> Vec<(String, String)> {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return Vec::new();
    } else if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect();
    } else if path.extension().is_none_or(|extension| extension != "rs") {
        return Vec::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join(" ");
    let code = code.replace(r"\\", "").replace("\\\"", "").replace("'\"'", "");
    let code = code.replace("env!(", "(");
    vec![(path.display().to_string(), Vec::from_iter(code.split('"').step_by(2)).join(" "))]
}

fn words(code: &str) -> BTreeSet<&str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_').collect()
}

/// `room::name` and `room::{..., name` both give `name`, at the top level of the braces.
fn modules_used(code: &str, room: &str) -> BTreeSet<String> {
    let mut used = BTreeSet::new();
    for rest in code.split(&format!("{room}::")).skip(1) {
        let (mut depth, mut top) = (0, String::new());
        for c in rest.chars() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            if depth <= 0 && !c.is_alphanumeric() && c != '_' {
                break;
            }
            top.extend(Some(c).filter(|c| depth <= 1 && !"{} ".contains(*c)));
        }
        used.extend(
            top.split(',').filter_map(|path| path.split("::").next()).filter(|n| !n.is_empty()).map(Into::into),
        );
    }
    used
}

fn files_in(folder: &str) -> Vec<(String, String)> {
    let files = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder));
    assert!(!files.is_empty(), "src/{folder} has no code");
    files
}

#[test]
fn a_layer_reaches_only_into_those_that_it_may_use() {
    for (room, allowed) in [
        ("domain", &["domain"][..]),
        ("views", &["domain", "views"]),
        ("engine", &["domain", "engine"]),
        ("adapters", &["domain", "adapters", "engine"]),
    ] {
        for (file, code) in files_in(room) {
            for other in ROOMS.iter().filter(|other| !allowed.contains(other)) {
                assert!(modules_used(&code, other).is_empty(), "{file} reaches into {other}");
            }
            let beyond_ports = modules_used(&code, "engine").into_iter().find(|module| module != "ports");
            assert!(room != "adapters" || beyond_ports.is_none(), "{file} reaches into engine::{beyond_ports:?}");
        }
    }
}

#[test]
fn the_pure_layers_and_the_sweeps_core_neither_wait_nor_touch_the_outside() {
    for (file, code) in ["domain", "views", "engine/sweep"].into_iter().flat_map(files_in) {
        let forbidden = ["async", "await", "tokio", "futures", "fs", "env", "SystemTime"];
        assert_eq!(forbidden.iter().find(|word| words(&code).contains(*word)), None, "in {file}");
        assert!(!code.contains("Timestamp::now"), "{file} reads the clock");
    }
}

/// Whatever makes or changes a verdict builds a finding, or assigns to a part of a verdict, a judgement or a row.
fn way_to_a_verdict(code: &str) -> Option<String> {
    let code = Vec::from_iter(code.split_whitespace()).join(" ");
    let constructors = ["Finding {", "Verdict {", "Worded {", "Judgement {", "Facts {", "Consent::"];
    let is_built = |start: &&str| {
        let mut before = code.match_indices(*start).map(|(at, _)| &code[..at]);
        before.any(|text| !text.ends_with(|c: char| c.is_alphanumeric()) && !text.ends_with("-> "))
    };
    let makes_finding = code
        .split("Reason::")
        .skip(1)
        .any(|rest| rest.trim_start_matches(char::is_alphabetic).trim_start().starts_with(".because("));
    let parts =
        ["action", "class", "holds", "finding", "reason", "verdict", "waste", "idle", "binding", "due", "order"];
    let is_assigned = |part: &&str| {
        let mut after = code.split(&format!(".{part}")).skip(1).collect::<Vec<_>>().into_iter();
        after.any(|rest| [" = ", ") = ", ".take()", ".clear()"].iter().any(|change| rest.starts_with(change)))
    };
    let found = constructors.into_iter().find(is_built).or(parts.into_iter().find(is_assigned));
    found.or(makes_finding.then_some("because")).map(str::to_owned)
}

#[test]
fn only_the_domain_makes_or_changes_a_verdict() {
    for (file, code) in ["cli", "views", "adapters", "engine"].into_iter().flat_map(files_in) {
        // The total that a member of a fleet wastes is no verdict.
        assert_eq!(way_to_a_verdict(&code.replace("member.waste", "")), None, "in {file}");
    }
    for overruling in [
        "row.action = Action::None;",
        "(row.due, row.idle) = (None, None);",
        "Reason::Bound.because(x)",
        "(Finding { next })",
    ] {
        assert!(way_to_a_verdict(overruling).is_some(), "{overruling}");
    }
}

#[test]
fn the_modules_of_the_command_line_import_each_other_in_no_circle() {
    let files = files_in("cli");
    let module_of = |file: &str| file.split("src/cli/").last().unwrap().split(['/', '.']).next().unwrap().to_owned();
    let mut imports: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (file, code) in files.iter().filter(|(file, _)| module_of(file) != "mod") {
        let is_top = !file.contains("cli/live/") || file.ends_with("cli/live/mod.rs");
        let used = modules_used(code, "cli").into_iter().chain(if is_top {
            modules_used(code, "super")
        } else {
            BTreeSet::new()
        });
        imports.entry(module_of(file)).or_default().extend(used.filter(|used| *used != module_of(file)));
    }
    assert!(imports["args"].contains("live") && imports["live"].contains("global"));
    assert!(imports.values().flatten().all(|used| imports.contains_key(used)), "the root is imported: {imports:?}");
    while let Some(leaf) = imports.iter().find(|(_, used)| used.is_empty()).map(|(module, _)| module.clone()) {
        imports.remove(&leaf);
        imports.values_mut().for_each(|used| _ = used.remove(&leaf));
    }
    assert_eq!(imports, BTreeMap::new());
}

#[test]
fn each_library_has_one_user() {
    for (library, user) in [
        ("aws_sdk_ec2", "adapters/ec2/"),
        ("kube", "adapters/cluster/"),
        ("k8s_openapi", "adapters/cluster/"),
        ("prometheus_client", "adapters/telemetry/"),
        ("backoff", "engine/pace/delay.rs"),
    ] {
        let users: Vec<_> = files_in("").into_iter().filter(|(_, code)| words(code).contains(library)).collect();
        assert!(!users.is_empty(), "nothing uses {library}");
        assert_eq!(users.iter().map(|(file, _)| file).find(|file| !file.contains(user)), None, "uses {library}");
    }
}

#[test]
fn every_form_of_import_is_seen() {
    let code = "use crate::{engine::{clock, ports::{A, B}, pace::Pacer,}, x::y}; engine::lease::Lease::new(a, b)";
    assert_eq!(Vec::from_iter(modules_used(code, "engine")), ["clock", "lease", "pace", "ports"]);
}
