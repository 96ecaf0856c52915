//! Flags and conventions that say where to look, and at what.

use std::fs;

use crate::harness::*;

#[test]
fn scope_flags_narrow_a_sweep_and_lift_no_hold() {
    let world = World::new();
    let [first, second, neighbour, bystander] = [(); 4].map(|()| world.orphan());
    let held = world.disk().claimed_as(&neighbour.namespace, "kept").tag(KEEP, "true").released();
    let hurried = world.sweep().config(json!({"gracePeriod": "1h"})).args(&["--grace-period", "0s"]);

    let by_id = [&first, &second, &held].map(|disk| ["--volume", disk.id.as_str()]);
    hurried.clone().args(by_id.as_flattened()).run().exits(0);
    world.assert_cleared(&first);
    world.assert_cleared(&second);
    world.assert_untouched(&neighbour);

    hurried.args(&["--namespace", &neighbour.namespace]).run().exits(0);
    world.assert_cleared(&neighbour);
    world.assert_untouched(&held);
    world.assert_untouched(&bystander);
    assert_eq!(world.mark(&bystander), None);
}

#[test]
fn connection_flags_win_over_the_environment_before_or_after_a_subcommand() {
    let world = World::new();
    let orphan = world.orphan();
    let without_default = world.audit().kubeconfig().replace("current-context: test", "");
    let kubeconfig = world.file("named-context", without_default);
    let keys = world.file("credentials", "[ops]\naws_access_key_id = ops\naws_secret_access_key = of-ops\n");
    let flags =
        ["--kubeconfig", &kubeconfig, "--context", "test", "--region", REGION, "--profile", "ops", "-o", "json"];

    for janitor in [world.janitor(&flags).args(&["audit"]), world.janitor(&["audit"]).args(&flags)] {
        let misled = janitor.env("KUBECONFIG", "absent.conf").env("AWS_REGION", "eu-north-1");
        let report = misled.env("AWS_SHARED_CREDENTIALS_FILE", &keys).run().exits(0).report();
        assert_eq!((report.action(&orphan), text(&report.0["cluster"]["region"])), ("delete", REGION));
    }

    assert_eq!(world.ec2.calls().into_iter().find(|call| call.caller != "ops").map(|call| call.caller), None);
}

#[test]
fn the_journal_goes_to_state_dir_else_systemds_folder_else_the_xdg_one() {
    let world = World::new();
    let [configured, xdg] = ["configured", "xdg"].map(|name| world.folder.join(name));
    let sweep = world.sweep().config(json!({"gracePeriod": "1h"})).env("XDG_STATE_HOME", xdg.to_str().unwrap());

    for (janitor, folder) in [
        (sweep.clone().config(json!({"stateDir": configured})), configured),
        (sweep.clone(), world.state_dir("a")),
        (sweep.without_env("STATE_DIRECTORY"), xdg.join("ebs-janitor")),
    ] {
        let orphan = world.orphan();
        janitor.run().exits(0);
        assert_mentions(&fs::read_to_string(folder.join("journal.jsonl")).unwrap(), &[orphan.id.as_str()]);
    }
}

#[test]
fn the_command_that_a_sweep_suggests_acts_at_once_and_on_no_more_volumes() {
    let world = World::new();
    let (orphan, bystander) = (world.orphan(), world.orphan());
    let patient = json!({"gracePeriod": "1h", "dryRun": true});
    let first = world.janitor(&["--once", "--no-dry-run", "--namespace", &orphan.namespace]).config(patient.clone());
    let table = first.run().exits(0).stdout;

    let suggested = table.lines().find_map(|line| line.trim().strip_prefix("ebs-janitor --once")).unwrap();
    let mut words: Vec<_> = suggested.split_whitespace().collect();
    let at = words.iter().position(|word| *word == "--config").unwrap();
    let config = words.drain(at..at + 2).next_back().unwrap();
    world.janitor(&["--once"]).args(&words).config_path(config).run().exits(0);

    world.assert_cleared(&orphan);
    world.assert_untouched(&bystander);
}
