//! Each folder of `src` uses only the folders and libraries that it may.

use std::{collections::BTreeSet, fs, path::Path};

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
