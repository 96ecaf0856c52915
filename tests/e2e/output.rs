//! Reports, logs and progress, as a terminal, a pipe and a spreadsheet get them.

use std::{io, process::Stdio, time::Duration};

use crate::harness::*;

const ESCAPE: char = '\u{1b}';

fn has_colour(output: &str) -> bool {
    let is_colour = |sequence: &str| {
        let codes = sequence.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(codes, _)| codes);
        sequence[codes.len()..].starts_with('m')
            && codes.split(';').any(|code| code.len() == 2 && code.starts_with(['3', '9']))
    };
    output.split("\u{1b}[").skip(1).any(is_colour)
}

fn csv_rows(output: &str) -> Vec<Vec<String>> {
    csv::Reader::from_reader(output.as_bytes()).deserialize().collect::<Result<_, _>>().unwrap()
}

#[test]
fn each_format_shows_the_orphan_its_cost_and_what_holds_the_rest() {
    let world = World::new();
    let orphan = world.disk().on(&world.worker).volume(|volume| volume.shape.size_gib = 500).released();
    let held = world.orphan();
    let pod = world.pod(&held, &world.worker);
    let kept = world.disk().tag(KEEP, "true").released();
    let healthy = world.disk().on(&world.worker).bound();
    world.pod(&healthy, &world.worker);

    let table = world.janitor(&["audit"]).run().exits(0).stdout;
    assert_mentions(&table, &[orphan.id.as_str(), "$40", held.id.as_str(), &pod.name, kept.id.as_str(), "Retain"]);
    assert!(table.find(orphan.id.as_str()) < table.find(held.id.as_str()), "what would go comes first:\n{table}");
    assert!(!table.contains(healthy.id.as_str()) && !table.contains(ESCAPE), "{table}");

    assert_mentions(&world.janitor(&["audit", "--all"]).run().exits(0).stdout, &[healthy.id.as_str()]);

    let report = world.janitor(&["--output", "json", "audit"]).run().exits(0).report();
    assert_eq!((&report.0["schemaVersion"], report.rows().len()), (&json!(1), 4));
    let row = report.row(&orphan);
    assert_mentions(&row.to_string(), &[&orphan.pv.name, &orphan.namespace, world.worker.instance.as_str()]);
    // 500 GiB of gp3 cost $40 a month, at $0.08 a GiB.
    assert_eq!((&row["sizeGiB"], row["monthlyCost"].as_f64()), (&json!(500), Some(40.0)));

    let rows = csv_rows(&world.janitor(&["audit", "--output", "csv"]).run().exits(0).stdout);
    assert_eq!(rows.len(), 4);
    let row = rows.iter().find(|row| row.contains(&orphan.id.to_string())).unwrap();
    assert!(row.contains(&"delete".to_owned()) && row.contains(&"released".to_owned()), "{row:?}");
}

#[test]
fn a_volume_is_stuck_since_its_mark_or_its_release_and_never_its_creation() {
    let world = World::new();
    let year = Duration::from_secs(365 * 86_400);
    let orphan = world.disk().volume(|volume| volume.created -= year).released();
    let stuck_since = || world.audit().run().exits(0).report().row(&orphan)["stuckSince"].clone();
    assert_eq!(stuck_since(), world.kube.get(&orphan.pv)["status"]["lastPhaseTransitionTime"]);

    world.sweep().config(json!({"gracePeriod": "1d"})).run().exits(0);
    let mut marked = Value::Null;
    world.edit_mark(&orphan, |mark| {
        shift(&mut mark["since"], -180);
        marked = mark["since"].clone();
    });

    assert_eq!(stuck_since(), marked);
}

#[test]
fn hostile_names_stay_text_in_every_format_and_in_the_log() {
    let world = World::new();
    let (namespace, name) = ("=HYPERLINK(\"x\",\"y\")", "@a,\"b\"\n\u{1b}[2J\u{202e}forged line");
    // The API server does not validate a claimRef, so these hostile names can reach the janitor.
    let orphan = world.disk().pv(json!({"spec": {"claimRef": {"namespace": namespace, "name": name}}})).released();
    world.disk().tag("kubernetes.io/cluster/\n\u{202e}forged line", "owned").released();
    let assert_inert = |output: &str| {
        assert!(!output.contains([ESCAPE, '\u{202e}']), "{output:?}");
        assert!(!output.lines().any(|line| line.trim_start().starts_with("forged")), "{output}");
    };

    let table = world.janitor(&["audit"]).run().exits(0).stdout;
    assert_mentions(&table, &["HYPERLINK"]);
    assert_inert(&table);

    let row = world.audit().run().exits(0).report().row(&orphan).to_string();
    assert_mentions(&row, &[json!(name).to_string().trim_matches('"')]);

    let rows = csv_rows(&world.janitor(&["audit", "--output", "csv"]).run().exits(0).stdout);
    assert_eq!(rows.len(), 2);
    assert!(rows.iter().flatten().any(|cell| cell.contains("HYPERLINK")));
    assert!(!rows.iter().flatten().any(|cell| cell.starts_with(['=', '@', '+', '-'])), "{rows:?}");

    let swept = world.janitor(&["--once"]).run().exits(0);
    assert_inert(&swept.stdout);
    assert_inert(&swept.stderr);
    world.assert_cleared(&orphan);
}

#[test]
fn a_terminal_gets_progress_and_colour_unless_no_color_is_set() {
    let world = World::new();
    world.ec2.account().behaviour.snapshot_takes = Duration::from_secs(3);
    let redraws = |output: &str| output.contains("\u{1b}[2K");

    world.orphan();
    let shown = world.janitor(&["--once"]).on_terminal().run().exits(0).stdout;
    assert!(redraws(&shown) && has_colour(&shown), "{shown:?}");
    assert_mentions(&shown, &["snapshot"]);

    world.orphan();
    let plain = world.janitor(&["--once"]).on_terminal().env("NO_COLOR", "1").run().exits(0).stdout;
    assert!(!has_colour(&plain), "{plain:?}");

    let orphan = world.orphan();
    let piped = world.janitor(&["--once"]).run().exits(0);
    assert_mentions(&piped.stderr, &[orphan.id.as_str()]);
    assert!(!piped.stderr.contains([ESCAPE, '\r']) && !piped.stdout.contains(ESCAPE), "{piped:?}");
}

#[test]
fn a_closed_pipe_neither_fails_a_run_nor_cuts_it_short() {
    let world = World::new();
    let closed_pipe = || Stdio::from(io::pipe().unwrap().1);
    let orphan = world.orphan();

    for format in ["table", "json", "csv"] {
        let output = world.janitor(&["audit", "--output", format]).command().stdout(closed_pipe()).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !log.to_lowercase().contains("pipe"), "{}: {log}", output.status);
    }

    let mut sweep = Tethered::spawn(world.sweep().command().stdout(closed_pipe()).stderr(closed_pipe()));
    assert!(await_some("the sweep ends", || sweep.status()).success());
    world.assert_cleared(&orphan);
}

#[test]
fn ctrl_c_stops_between_steps_releases_the_lease_and_still_reports() {
    let world = World::new();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    let sweep = world.sweep().config(json!({"detach": {"timeout": "1h"}})).spawn();
    world.await_step(&stuck, "DetachVolume");

    sweep.signal("INT");

    assert_eq!(sweep.finish().exits(0).report().action(&stuck), "delete");
    assert_eq!(world.lease_holder(), None);
    world.sweep().master("b").run().exits(0);
    assert_eq!(
        world.ec2.steps(&stuck),
        ["CreateSnapshot", "DetachVolume", "ForceDetach", "CreateSnapshot", "DeleteVolume"]
    );
}

#[test]
fn even_the_most_verbose_log_holds_no_pod_environment_credential_or_webhook_url() {
    let world = World::new();
    let (orphan, held) = (world.orphan(), world.orphan());
    let container = json!({"name": "main", "image": "main", "env": [{"name": "PASSWORD", "value": "pod-secret"}]});
    world.pod_with(&held, json!({"spec": {"nodeName": world.worker.node.name, "containers": [container]}}));
    let nobody_listens = Port::reserve();
    let sweep = world
        .sweep()
        .env("RUST_LOG", "trace")
        .env("AWS_SESSION_TOKEN", "session-secret")
        .env("EBS_JANITOR_WEBHOOK_URL", &format!("{}/webhook-secret", nobody_listens.url()));
    let token = sweep.token();

    let finished = sweep.run().exits(0);

    world.assert_cleared(&orphan);
    let everything = [finished.stdout, finished.stderr, Value::from(world.journal("a")).to_string()].concat();
    for secret in ["pod-secret", "session-secret", "webhook-secret", SECRET_ACCESS_KEY, &token] {
        let leak = everything.lines().find(|line| line.contains(secret));
        assert_eq!(leak, None, "{secret} was written out");
    }
}
