//! Mistakes in what the janitor is given. Each ends in a message that says what to fix, and no write.

use std::net::TcpListener;

use crate::harness::*;

#[test]
fn a_mistaken_key_value_or_flag_exits_2_by_name_before_any_call() {
    let world = World::new();
    let relay = world.relay();
    let files = [
        ("gracePeriods: 1h", "gracePeriods"),
        ("detach: {timout: 1m}", "timout"),
        ("interval: 1m\ninterval: 2m", "interval"),
        ("gracePeriod: 45", "gracePeriod"),
        ("snapshot: {retention: -1d}", "retention"),
        ("dryRun: maybe", "dryRun"),
        ("released: {action: destroy}", "released.action"),
        ("staleAttachments: {action: delete}", "staleAttachments.action"),
        ("limits: {reads: {perSecond: 0}}", "perSecond"),
        ("untracked: {maxShare: 50}", "maxShare"),
        ("protect: {namespaces: prod}", "protect.namespaces"),
        ("listen: everywhere", "listen"),
        ("detach:\n\ttimeout: 1m", "line 2"),
    ];
    for (file, culprit) in files {
        assert_mentions(&world.sweep().config_text(file).run().exits(2).stderr, &[culprit]);
    }
    let flags: [&[&str]; 7] = [
        &["--onse"],
        &["--grace-period", "10"],
        &["--volume", "vol-xyz"],
        &["--deletes-per-hour", "lots"],
        &["--output", "xml"],
        &["--no-dry-run", "--dry-run"],
        &["--namespace", "team-*"],
    ];
    for flag in flags {
        assert_mentions(&world.janitor(&["--once"]).args(flag).run().exits(2).stderr, &[flag[0]]);
    }
    let missing = world.janitor(&["--once"]).config_path("absent.yaml").run().exits(2);
    assert_mentions(&missing.stderr, &["absent.yaml"]);

    assert!(world.ec2.calls().is_empty() && relay.requests().is_empty());
}

#[test]
fn a_configuration_is_read_however_an_editor_saved_it() {
    let world = World::new();
    let protected = world.disk().claimed_as("payments", "data").released();
    let clean = "# Grüße\nprotect:\n  namespaces: [payments]\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();

    for file in [clean.into(), format!("---\n{}", clean.trim_end()).into_bytes(), windows.into_bytes(), utf16] {
        assert_eq!(world.audit().config_text(file).run().exits(0).report().reason(&protected), "protected");
    }
}

#[test]
fn trouble_with_the_kubeconfig_says_what_to_fix() {
    let world = World::new();
    let orphan = world.orphan();
    let sweep = world.sweep();
    let expired = world.file("expired", sweep.kubeconfig().replace(&sweep.token(), "no-longer-valid"));
    let garbled = world.file("garbled", "clusters: [");

    sweep.clone().without_env("KUBECONFIG").run().assert_explains(&["kubeconfig"]);
    sweep.clone().args(&["--kubeconfig", "absent.conf"]).run().assert_explains(&["absent.conf"]);
    sweep.clone().args(&["--kubeconfig", &garbled]).run().assert_explains(&["kubeconfig"]);
    sweep.clone().args(&["--context", "elsewhere"]).run().assert_explains(&["elsewhere"]);
    sweep.args(&["--kubeconfig", &expired]).run().exits(1).assert_explains(&["expired"]);
    world.assert_nothing_written(&orphan);
}

#[test]
fn trouble_with_aws_credentials_says_what_to_fix() {
    let world = World::new();
    let orphan = world.orphan();

    let keyless = world.sweep().without_env("AWS_ACCESS_KEY_ID").without_env("AWS_SECRET_ACCESS_KEY");
    keyless.clone().run().exits(1).assert_explains(&["credentials"]);
    keyless.args(&["--profile", "nobody"]).run().assert_explains(&["profile"]);
    for (code, part) in [("RequestExpired", "expired"), ("ExpiredToken", "expired"), ("AuthFailure", "credentials")] {
        world.ec2.before(move |_| Err(Refusal::new(code)));
        world.audit().run().exits(1).assert_explains(&[part]);
        world.sweep().run().exits(1).assert_explains(&[part]);
        world.ec2.clear_hooks();
    }
    world.assert_nothing_written(&orphan);
}

#[test]
fn an_unreachable_endpoint_is_named() {
    let world = World::new();
    let orphan = world.orphan();
    let relay = world.relay();

    world.ec2.stop();
    world.sweep().run().exits(1).assert_explains(&["EC2"]);
    world.ec2.start();
    relay.stop();
    world.sweep().run().exits(1).assert_explains(&["Kubernetes"]);
    world.assert_nothing_written(&orphan);
}

#[test]
fn an_endpoint_that_never_answers_is_named() {
    let world = World::new();
    let orphan = world.orphan();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let kubeconfig = world.file("silent", world.sweep().kubeconfig().replace(&world.kube.url, &url));

    let runs = [world.sweep(), world.audit()].map(|janitor| {
        let without_ec2 = janitor.clone().env("AWS_ENDPOINT_URL", &url).spawn();
        [(without_ec2, "EC2"), (janitor.args(&["--kubeconfig", &kubeconfig]).spawn(), "Kubernetes")]
    });

    for (run, service) in runs.into_iter().flatten() {
        run.finish().exits(1).assert_explains(&[service, &url]);
    }
    world.assert_nothing_written(&orphan);
}

#[test]
fn a_forbidden_write_names_the_permission_and_the_next_run_after_the_fix_succeeds() {
    let world = World::new();
    let orphan = world.orphan();
    world.ec2.refuse("DetachVolume", "UnauthorizedOperation");

    world.sweep().rights(Rights::audit()).run().exits(1).assert_explains(&["leases", "RBAC"]);
    world.assert_nothing_written(&orphan);
    world.sweep().run().exits(1).assert_explains(&["ec2:DetachVolume", orphan.id.as_str()]);
    assert_eq!(world.ec2.steps(&orphan), ["CreateSnapshot", "DetachVolume"]);

    world.ec2.clear_hooks();
    world.sweep().run().exits(0);
    world.assert_cleared(&orphan);
}

#[test]
fn in_the_wrong_account_or_region_no_pv_is_taken_for_vanished() {
    let world = World::new();
    let orphan = world.orphan();
    world.ec2.account().instances.clear();
    world.ec2.account().volumes.clear();

    world.sweep().run().exits(1).assert_explains(&["account", REGION]);
    world.sweep().args(&["--region", "ap-south-1"]).run().exits(1).assert_explains(&["ap-south-1"]);

    world.assert_nothing_written(&orphan);
}

#[test]
fn a_clock_over_a_minute_from_ec2s_stops_all_writes() {
    let world = World::new();
    let orphan = world.orphan();

    for skew in [100, -100] {
        world.ec2.skew_clock(skew);
        world.sweep().run().exits(1).assert_explains(&["clock"]);
        world.assert_nothing_written(&orphan);
    }
    assert_eq!(world.lease(), None);
    world.ec2.skew_clock(30);
    world.sweep().run().exits(0);
    world.assert_cleared(&orphan);
}

#[test]
fn an_odd_volume_id_is_reported_and_stops_nothing_else() {
    let world = World::new();
    let orphan = world.orphan();
    let with_handle = |handle: &str| {
        let disk = world.disk().pv(json!({"spec": {"csi": {"volumeHandle": handle}}})).released();
        world.ec2.account().volumes.remove(&disk.id);
        disk
    };
    let odd = ["vol-", "vol-*", "vol-12345", "snap-0123456789abcdef0"].map(with_handle);

    let report = world.sweep().run().exits(0).report();

    world.assert_cleared(&orphan);
    for disk in odd {
        let row = report.rows().iter().find(|row| row.to_string().contains(&disk.pv.name)).unwrap();
        assert_eq!((text(&row["action"]), text(&row["reason"])), ("none", "invalid-volume-id"));
        world.assert_untouched(&disk);
    }
}

#[test]
fn a_damaged_or_newer_shared_state_stops_all_writes() {
    let world = World::new();
    world.orphan();
    world.sweep().run().exits(0);
    let orphan = world.orphan();
    let state = Handle::new("v1", "ConfigMap", Some("kube-system"), "ebs-janitor-state");
    let key = world.kube.get(&state)["data"].as_object().unwrap().keys().next().unwrap().clone();

    for contents in ["{", r#"{"v": 999}"#] {
        world.kube.patch(&state, json!({"data": {&key: contents}}));
        world.sweep().run().exits(1).assert_explains(&[&state.name]);
        world.assert_untouched(&orphan);
    }
}
