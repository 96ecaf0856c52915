//! `audit --from`.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use crate::{
    bill::add_snapshot,
    harness::*,
    saved::{Saved, audit_command, audit_of, finish, list},
};

const JSON: &[&str] = &["--output", "json"];

/// An orphan, an orphan that a pod holds, and a volume in use.
fn sample() -> Saved {
    let mut saved = Saved::new();
    saved.released("old", "données", 10, 5);
    saved.released("billing", "ledger", 20, 5);
    saved.pod("billing", "ledger");
    saved.bound("shop", "data");
    saved.pod("shop", "data");
    saved
}

const SAMPLE_VERDICTS: [&str; 3] =
    ["old/données delete released", "billing/ledger none used-by-pod", "shop/data none bound"];

#[track_caller]
fn verdicts(run: Finished) -> Vec<String> {
    let line = |row: &Value| {
        let [namespace, name, action, reason] =
            [&row["claim"]["namespace"], &row["claim"]["name"], &row["action"], &row["reason"]].map(text);
        format!("{namespace}/{name} {action} {reason}")
    };
    run.exits(0).report().rows().iter().map(line).collect()
}

#[track_caller]
fn assert_refused(run: Finished, parts: &[&str]) {
    let run = run.exits(2);
    assert_eq!(run.stdout, "");
    assert_mentions(&run.stderr, parts);
}

fn yaml(document: &Value) -> String {
    serde_yaml::to_string(document).unwrap()
}

/// Runs a line of shell in the world's folder, with kubectl and the AWS CLI pointed at the world.
fn shell(world: &World, line: &str) {
    let janitor = world.audit().rights(Rights::Admin).command();
    let environment = janitor.get_envs().filter_map(|(name, value)| Some((name, value?)));
    let mut command = Command::new("sh");
    command.env_clear().envs(environment).env("AWS_DEFAULT_REGION", REGION).env("HOME", world.folder.join("home"));
    output_of(command.current_dir(world.folder.join(".")).args(["-ec", line]));
}

#[test]
fn real_kubectl_and_aws_cli_give_the_verdicts_of_a_live_audit_and_nothing_is_called() {
    let world = World::new();
    let (worker, stopped) = (&world.worker, world.stopped_host());
    let orphan = world.orphan();
    world.volume_attachment(&orphan, worker);
    world.disk().in_tree().on(worker).failed();
    world.pod(&world.orphan(), worker);
    world.report_in_use(&world.orphan(), worker);
    world.pod(&world.disk().on(&stopped).released(), &stopped);
    world.disk().on_instance(&world.instance()).released();
    world.disk().tag(KEEP, "true").released();
    world.disk().retain().released();
    world.disk().on(worker).bound();
    world.pod(&world.disk().on(worker).bound(), worker);
    world.disk().volume(|volume| volume.shape.iops = Some(5000)).untracked();
    let labels = json!({"app": "old"});
    world.kube.create(json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": "default", "name": "old"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod_spec(world.orphan().in_tree_source())},
        },
    }));

    let commands = sample().audit(JSON).json()["offline"]["collectWith"].take();
    assert_mentions(
        &finish(audit_command().arg("--help")).stdout.replace("\\\n    ", ""),
        &elements(&commands).iter().map(text).collect::<Vec<_>>(),
    );
    elements(&commands).iter().for_each(|command| shell(&world, text(command)));
    shell(&world, &text(&commands[2]).replace("json", "yaml"));

    let judged = |report: Report| {
        let mut rows = report.rows().to_vec();
        for row in &mut rows {
            // These fields are not compared: they depend on the run's time or flags, or are withheld from a plan.
            merge(row, json!({"due": null, "waitingUntil": null, "binding": null, "next": null, "keepCommand": null}));
            row["holds"].as_array_mut().unwrap().iter_mut().for_each(|hold| merge(hold, json!({"next": null})));
        }
        (report.0["cluster"].clone(), rows)
    };
    let audit = || world.audit().config(json!({"clusterName": null, "staleAttachments": {"action": "detach"}}));
    let live = judged(audit().run().exits(0).report());
    let mut reasons: Vec<&str> = live.1.iter().map(|row| text(&row["reason"])).collect();
    reasons.sort_unstable();
    reasons.dedup();
    assert_eq!(
        reasons.join(" "),
        "bound foreign-instance keep mounted named-by-workload released retained stale-attachment untracked used-by-pod"
    );

    let (relay, calls) = (world.relay(), world.ec2.calls().len());
    for names in
        [["volumes.json", "instances.json", "cluster.json"], ["cluster.yaml", "instances.json", "volumes.json"]]
    {
        let paths = names.map(|name| world.folder.join(name).display().to_string());
        let run = audit().master("offline").args(&["--from"]).args(&paths.each_ref().map(String::as_str)).run();
        let report = run.exits(0).report();
        let unseen = ["replicasets", "statefulsets", "daemonsets", "jobs", "cronjobs", "replicationcontrollers"];
        assert_eq!(report.0["offline"]["unseenKinds"], json!(unseen));
        assert_eq!(judged(report), live);
    }
    assert_eq!((relay.requests().len(), world.ec2.calls().len()), (0, calls));
    assert_eq!(fs::read_dir(world.state_dir("offline")).unwrap().count(), 0);
}

#[test]
fn saved_snapshots_are_reported_and_are_waste_only_beside_the_clusters_snapshot_contents() {
    let world = World::new();
    let disk = world.disk().bound();
    let [leaked, named] =
        ["snapshot-1", "snapshot-2"].map(|name| add_snapshot(&world, &disk, &[("CSIVolumeSnapshotName", name)]));
    let commands = sample().audit(JSON).json()["offline"]["collectWith"].take();
    elements(&commands).iter().for_each(|command| shell(&world, text(command)));
    shell(&world, "aws ec2 describe-snapshots --owner-ids self --output json > snapshots.json");
    let content = json!({
        "apiVersion": "snapshot.storage.k8s.io/v1",
        "kind": "VolumeSnapshotContent",
        "metadata": {"name": "snapcontent-2"},
        "spec": {"driver": "ebs.csi.aws.com", "source": {"volumeHandle": disk.id.as_str()}},
        "status": {"snapshotHandle": named.as_str()},
    });
    fs::write(world.folder.join("contents.json"), list(&[content]).to_string()).unwrap();

    let audit_with = |more: &[&str]| {
        let names = [&["volumes.json", "instances.json", "cluster.json"], more].concat();
        let paths = Vec::from_iter(names.iter().map(|name| world.folder.join(name).display().to_string()));
        world.audit().args(&["--from"]).args(&Vec::from_iter(paths.iter().map(String::as_str))).run().exits(0).json()
    };
    let kind_of = |report: &Value, id: &str| {
        elements(&report["snapshots"]).iter().find(|it| it["id"] == id).map(|it| text(&it["kind"]).to_owned())
    };
    let partial = audit_with(&["snapshots.json"]);
    assert_eq!(kind_of(&partial, leaked.as_str()).as_deref(), Some("unknown"));
    assert_eq!(partial["snapshotWaste"]["snapshots"], 0);

    let whole = audit_with(&["snapshots.json", "contents.json"]);
    assert_eq!(kind_of(&whole, leaked.as_str()).as_deref(), Some("unreferenced"));
    assert_eq!(whole["snapshotWaste"]["snapshots"], 1, "{}", whole["snapshots"]);
}

#[test]
fn what_real_kubectl_and_aws_cli_print_with_the_wrong_flags_is_refused_by_its_cause() {
    let world = World::new();
    (0..3).for_each(|_| drop(world.orphan()));

    for (command, cause) in [
        ("kubectl get pv", "kubectl's table"),
        ("kubectl get --raw '/api/v1/persistentvolumes?limit=1'", "unfinished"),
        ("aws ec2 describe-volumes --output table", "AWS CLI's table or text"),
        ("aws ec2 describe-volumes --output text", "AWS CLI's table or text"),
        ("aws ec2 describe-volumes --max-items 2", "unfinished"),
        ("aws ec2 describe-volumes --query Volumes", "--query"),
    ] {
        shell(&world, &format!("{command} > mistake"));
        assert_refused(finish(audit_command().arg("--from").arg(world.folder.join("mistake"))), &["mistake", cause]);
    }
}

#[test]
fn files_as_shells_and_editors_save_them_give_the_same_verdicts() {
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect();
    type Saver<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let documents = sample().documents();
    for texts in [documents.each_ref().map(|document| format!("{document:#}\n")), documents.each_ref().map(yaml)] {
        let savers: [Saver; 6] = [
            &|text| text.into(),
            &|text| text.trim_end().into(),
            &|text| text.replace('\n', "\r\n").into(),
            &|text| format!("\u{feff}{text}").into(),
            &|text| utf16(&text.replace('\n', "\r\n"), u16::to_le_bytes),
            &|text| utf16(text, u16::to_be_bytes),
        ];
        for save in savers {
            assert_eq!(verdicts(audit_of(&texts.each_ref().map(|text| save(text)), JSON)), SAMPLE_VERDICTS);
        }
    }
}

#[test]
fn listings_may_come_in_any_order_joined_split_or_repeated() {
    let saved = sample();
    let [objects, volumes, instances] = saved.documents();
    let mut lists: Vec<Value> = saved.objects.chunks(2).map(list).collect();
    lists.extend([instances.clone(), volumes.clone()]);
    let singly = [saved.objects.clone(), vec![volumes.clone(), instances.clone()]].concat();
    for files in [
        [&instances, &volumes, &objects, &volumes, &objects].map(Value::to_string).to_vec(),
        vec![lists.iter().rev().map(Value::to_string).collect()],
        vec![lists.iter().map(yaml).collect()],
        vec![singly.iter().map(|document| yaml(document) + "---\n").collect()],
    ] {
        assert_eq!(verdicts(audit_of(&files, JSON)), SAMPLE_VERDICTS);
    }

    let mut command = audit_command();
    let mut piped =
        command.args(JSON).args(["--from", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    write!(piped.stdin.take().unwrap(), "{objects}{volumes}{instances}").unwrap();
    let report: Value = serde_json::from_slice(&piped.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!((elements(&report["volumes"]).len(), text(&report["cluster"]["region"])), (3, "eu-west-1"));
}

#[test]
fn custom_resource_that_shares_a_kinds_name_is_passed_over() {
    let mut saved = sample();
    saved.objects.push(json!({"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "worker"}}));
    saved.objects.push(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "shop"}}));
    assert_eq!(verdicts(saved.audit(JSON)), SAMPLE_VERDICTS);
}

#[test]
fn kubectl_listing_cut_anywhere_among_its_items_is_refused() {
    let [objects, volumes, instances] = sample().documents();
    for whole in [format!("{objects:#}"), yaml(&objects)] {
        for end in (12..whole.rfind("List").unwrap() + 4).rev().step_by(41).filter(|end| whole.is_char_boundary(*end)) {
            let files = [&volumes.to_string(), &whole[..end], &instances.to_string()];
            assert_refused(audit_of(&files, JSON), &["file-2", "truncated"]);
        }
    }
}

#[test]
fn aws_listing_cut_within_an_entry_is_refused() {
    let [objects, volumes, instances] = sample().documents();
    for (whole, before) in [(volumes.to_string(), "]}"), (yaml(&volumes), "  Tags"), (yaml(&instances), "    Tags")] {
        let files = [&objects.to_string(), &whole[..whole.rfind(before).unwrap()]];
        assert_refused(audit_of(&files, JSON), &["file-2", "truncated"]);
    }
}

#[test]
fn what_is_no_listing_is_refused_with_its_cause() {
    let forbidden = "Error from server (Forbidden): pods is forbidden\n";
    let after_a_listing = yaml(&list(&[])) + forbidden;
    let (open, nested) = ("[".repeat(500_000), "[".repeat(129) + &"]".repeat(129));
    let too_deep = [format!(r#"{{"items": {open}"#), format!("items: {open}"), format!("items: {nested}")];
    let cases: [(&[u8], &str); 15] = [
        (b"\n", "empty"),
        (b"\x1f\x8b\x08\0", "compressed"),
        (b"{\0}\0", "UTF-16 with no byte-order mark"),
        (b"{\"items\": [{\"kind\": \"caf\xe9\"}]}", "not UTF-8"),
        (b"kind: caf\xe9\n", "not UTF-8"),
        (forbidden.as_bytes(), "error"),
        (after_a_listing.as_bytes(), "error"),
        (b"persistentvolume/a\npersistentvolume/b\n", "not what kubectl get"),
        (br#"{"Images": []}"#, "not what kubectl get"),
        (br#"{"kind": "Status", "code": 403}"#, "API server's error"),
        (br#"{"Volumes": [{"VolumeId": "vol-00000001"}]}"#, "entry 1 of Volumes: missing field"),
        (br#"{"items": [{"kind": "Pod", "metadata": {"name": "a"}, "spec": 1}]}"#, "entry 1 of items: Pod a"),
        (too_deep[0].as_bytes(), "limit of 128 levels"),
        (too_deep[1].as_bytes(), "limit of 128 levels"),
        (too_deep[2].as_bytes(), "limit of 128 levels"),
    ];
    for (bytes, cause) in cases {
        assert_refused(audit_of(&[bytes], JSON), &["file-1", cause]);
    }
}

#[test]
fn word_that_an_editor_misspelt_is_refused() {
    let [objects, volumes, _] = sample().documents().map(|document| document.to_string());
    for (word, slip) in [(r#""Pod""#, r#""pod""#), (r#""Delete""#, r#""delete""#), (r#""Released""#, r#""Released ""#)]
    {
        assert_refused(audit_of(&[&objects.replacen(word, slip, 1), &volumes], JSON), &["file-1", slip]);
    }
}

#[test]
fn file_past_the_size_limit_is_refused_unread() {
    let folder = Scratch::create();
    for (start, gib) in [("{", 4), ("items:", 1)] {
        let mut file = fs::File::create(folder.join("huge")).unwrap();
        write!(file, "{start:8192}").unwrap();
        file.set_len((gib << 30) + 1).unwrap();
        let run = finish(audit_command().arg("--from").arg(folder.join("huge")));
        assert_refused(run, &["huge", &format!("limit of {gib} GiB")]);
    }
}

#[test]
fn files_without_volumes_pvs_or_nodes_are_refused_by_name() {
    let saved = sample();
    for (partial, name) in [
        (Saved { volumes: Vec::new(), ..saved.clone() }, "no EC2 volumes"),
        (saved.without("PersistentVolume"), "no persistentvolumes"),
        (saved.without("Node"), "no nodes"),
    ] {
        assert_refused(partial.audit(JSON), &[name, "kubectl get pv,", "aws ec2 describe-volumes"]);
    }
}

#[test]
fn files_of_different_times_or_accounts_are_refused() {
    let (earlier, mut later) = (sample(), sample());
    later.volumes[0]["State"] = "available".into();
    let with_earlier = |document: &Value| {
        audit_of(&earlier.documents().iter().chain([document]).map(Value::to_string).collect::<Vec<_>>(), JSON)
    };
    assert_refused(with_earlier(&later.documents()[1]), &["file-4", "vol-00000000000000001 is also listed"]);
    later.objects[1]["metadata"]["uid"] = "another".into();
    assert_refused(with_earlier(&list(&later.objects[..2])), &["file-4", "Namespace kube-system is also listed"]);
    later.reservations[0]["Instances"][0]["InstanceId"] = "i-0000000f".into();
    assert_refused(later.audit(JSON), &["none of its nodes' instances", "the same account and region"]);
}

#[test]
fn kind_that_was_left_out_is_named_in_every_format_and_on_the_rows_it_could_hold() {
    let saved = sample().without("Pod");
    for format in ["table", "json", "csv", "html"] {
        let run = saved.audit(&["--output", format]).exits(0);
        assert_mentions(&(run.stdout + &run.stderr), &["none of: pods, volumeattachments,", "kubectl get pv,pvc,pods"]);
    }
    let report = saved.audit(JSON).report();
    assert_mentions(text(&report.rows()[1]["message"]), &["pods that the files do not show could hold it"]);
}

#[test]
fn absence_from_the_files_is_not_taken_for_absence_from_the_cluster() {
    let mut saved = sample();
    for kind in ["PersistentVolumeClaim", "Namespace"] {
        assert_eq!(verdicts(saved.without(kind).audit(JSON)), SAMPLE_VERDICTS);
    }

    saved.bound("wiki", "pages");
    saved.objects.retain(|object| object["metadata"]["namespace"] != "wiki");
    saved.volumes.remove(0);
    let run = saved.audit(JSON);
    assert_mentions(&run.stdout, &["persistentvolumeclaims of namespace shop alone", "The files lack 1 volume"]);
    let found = verdicts(run);
    assert_eq!([&found[0], &found[3]], ["old/données none unconfirmed", "wiki/pages none bound"]);
}

#[test]
fn saved_offline_audit_gives_a_plan_no_head_start_on_grace() {
    let report = sample().audit(&["--output", "json", "--fail-on-orphans"]).exits(3).report();
    assert_eq!((text(&report.rows()[0]["action"]), &report.rows()[0]["binding"]), ("delete", &Value::Null));
}
