use serde_json::Value;

use super::*;
use crate::domain::{
    fixture::*,
    model::*,
    stored::{mark::Stage, plan::Reviewed},
    work::WorkDone,
};

fn audit(scene: &Scene) -> Report {
    Report::audit(&scene.judge(), &Commands::default())
}

fn row(scene: &Scene) -> Row {
    scene.assess(|assessment| Row::new(Judgement::new(assessment), &Commands::default()))
}

/// The report of a sweep that did nothing to volume 1 but what the scene shows.
fn sweep(scene: &Scene) -> Report {
    let work = WorkDone::at_the_end(scene.assess(Judgement::new), None, None);
    Report::new(&scene.judge(), vec![Row::of_work(work, &Commands::default())], false, &Commands::default())
}

fn table(report: &Report) -> String {
    let mut out = Vec::new();
    report.write_table(&mut out, false).unwrap();
    console::strip_ansi_codes(&String::from_utf8(out).unwrap()).into_owned()
}

fn commands(report: &Report) -> Vec<String> {
    report.advice().into_iter().map(|advice| advice.command).filter(|command| !command.starts_with("kubectl")).collect()
}

/// An orphan, a held one and an idle volume.
fn mixed() -> Scene {
    Scene::due().with(|s| {
        s.add_volume(2).attachments.clear();
        s.add_volume(3).attachments.clear();
        s.add_volume(3).state = VolumeState::Available;
        s.add_pv("pv-2", 2).keep = true;
        s.add_pv("pv-3", 3).deletes = false;
    })
}

fn assert_has_fields(new: &Value, old: &Value, path: &str) {
    match old {
        Value::Object(fields) => fields.iter().for_each(|(key, old)| {
            assert_has_fields(
                new.get(key).unwrap_or_else(|| panic!("{path}.{key} is gone")),
                old,
                &format!("{path}.{key}"),
            );
        }),
        Value::Array(items) => items.iter().enumerate().for_each(|(n, old)| assert_has_fields(&new[n], old, path)),
        _ if path.ends_with(".message") => assert!(new.is_string()),
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn the_json_report_keeps_every_field_of_version_1() {
    let golden = include_str!("../../../tests/golden/v1/plan.json").parse().unwrap();
    let scene = mixed().with(|s| s.add_volume(3).state = VolumeState::InUse);
    assert_has_fields(&serde_json::to_value(audit(&scene)).unwrap(), &golden, "");
}

#[test]
fn the_table_leads_with_what_unused_storage_costs_and_only_counts_the_healthy() {
    let shown = table(&audit(&mixed().with(|s| {
        s.add_volume(4).state = VolumeState::Creating;
        s.add_volume(4).attachments.clear();
        s.add_pv("pv-4", 4).deletes = false;
    })));
    // Each volume has 100 GiB, which costs $8.00 a month. Volumes 1 to 3 are unused, and volume 4 is healthy.
    let expected = [
        "Audit of cluster prod in us-east-1",
        "Unused storage: 3 volumes, 300 GiB, $24.00 a month, at us-east-1 list prices in USD",
        "     $8.00  1 volume for the janitor to clear\n     $8.00  1 volume orphaned, and held\n     $8.00  1 volume idle",
        "Would delete 1 volume, 100 GiB, $8.00 a month",
        "vol-00000000000000001  delete now  released  1h     8.00     100Gi  shop/data  pv-1",
        "Held: 1 volume",
        "only Retain does\n    next: kubectl patch pv pv-2",
        "Idle: 1 volume",
        "the policy Retain kept the disk\n    next: ebs-janitor discard vol-00000000000000003",
        "Healthy: 1 volume (--all lists them)",
        "ebs-janitor --once --no-dry-run\n",
    ];
    let positions = expected.map(|text| shown.find(text).unwrap_or_else(|| panic!("no {text:?} in:\n{shown}")));
    assert!(positions.is_sorted() && !shown.contains("pv-4"), "{shown}");
}

#[test]
fn stuck_since_is_the_mark_or_the_transition_and_never_the_age() {
    assert_eq!(row(&Scene::released()).facts.stuck_since, None);
    assert_eq!(row(&Scene::due()).facts.stuck_since, Some(ago(HOUR)));
    assert_eq!(row(&Scene::due().with(|s| s.pv().last_transition = Some(ago(DAY)))).facts.stuck_since, Some(ago(DAY)));
    let bound = Scene::healthy().with(|s| s.pv().last_transition = Some(ago(DAY)));
    assert_eq!(row(&bound).facts.stuck_since, None);
    assert_eq!(row(&bound.with(|s| s.add_claim().meta.deleted = Some(ago(HOUR)))).facts.stuck_since, Some(ago(HOUR)));
}

#[test]
fn a_sweep_that_leaves_work_prints_the_command_that_acts_now() {
    let now_command = "ebs-janitor --once --no-dry-run --grace-period 0s";
    let in_grace = Scene::released().with(|s| _ = s.mark(MINUTE));
    assert_eq!(commands(&sweep(&in_grace)), [now_command]);
    assert!(table(&sweep(&in_grace)).contains("delete in 29m"));

    let spent = Scene::due().with(|s| {
        s.policy.config.limits.deletes_per_hour = 1;
        s.state().started.insert(volume_id(2), now());
    });
    assert_eq!(commands(&sweep(&spent)), [format!("{now_command} --deletes-per-hour 2")]);
    let failed = Scene::due().with(|s| _ = s.reach(Stage::Failed, MINUTE));
    assert_eq!(commands(&sweep(&failed)), [format!("ebs-janitor expedite {}", volume_id(1))]);
    assert!(commands(&sweep(&Scene::healthy())).is_empty());

    let mut met = sweep(&in_grace);
    met.leader = Some("master-1".into());
    assert_eq!(commands(&met), vec!["ebs-janitor expedite --all".to_owned()]);
}

#[test]
fn a_suggested_command_never_widens_the_scope() {
    let mut report = sweep(&Scene::released().with(|s| _ = s.mark(MINUTE)));
    report.commands =
        Commands { janitor: " --context prod".into(), scope: " --namespace shop".into(), ..Commands::default() };
    assert!(commands(&report)[0].ends_with(" --namespace shop --context prod"));
    report.leader = Some("master-1".into());
    assert_eq!(commands(&report), [format!("ebs-janitor expedite {} --context prod", volume_id(1))]);
}

#[test]
fn what_dropped_out_of_a_plan_is_named_with_the_cause() {
    let reviewed = Reviewed { class: Class::Released, action: Action::Delete, binding: None };
    let rows = [1, 2, 9].map(|number| (volume_id(number), reviewed.clone())).into();
    let plan = ReviewedPlan { cluster_uid: String::new(), audited: now(), rows };
    let dropped = audit(&mixed().with(|s| s.scope().plan = Some(plan))).dropped_from_plan;
    let causes: Vec<_> = dropped.into_iter().map(|dropped| (dropped.id, dropped.reason)).collect();
    assert_eq!(causes, [(volume_id(2).to_string(), Reason::Keep), (volume_id(9).to_string(), Reason::Cleared)]);
}

#[test]
fn users_text_stays_text_in_a_terminal_and_a_spreadsheet() {
    let scene = Scene::untracked().with(|s| {
        s.tag(tags::FOR_NAMESPACE, "=cmd|' /C calc'!A0");
        s.tag(tags::FOR_CLAIM, "a,\"b\"\n\u{1b}[2J\u{202e}");
    });
    let report = audit(&scene);
    let mut out = Vec::new();
    assert!(table(&report).contains(r#"a,"b"\n\u{1b}[2J\u{202e}"#));
    report.write_csv(&mut out).unwrap();
    let cells = ::csv::Reader::from_reader(out.as_slice()).records().next().unwrap().unwrap();
    let (namespace, claim) = (&cells[9], &cells[10]);
    assert_eq!((namespace, claim), ("'=cmd|' /C calc'!A0", r#"a,"b"\n\u{1b}[2J\u{202e}"#));
}

#[test]
fn prices_follow_the_list_and_an_unknown_type_is_not_free() {
    for (volume_type, iops, throughput, dollars) in [
        ("gp3", 3000, 125, Some(8.0)),
        ("gp3", 4000, 250, Some(18.0)),
        ("gp2", 300, 0, Some(10.0)),
        ("io1", 1000, 0, Some(77.5)),
        ("io2", 1000, 0, Some(77.5)),
        ("io2", 70_000, 0, Some(3739.6)),
        ("st1", 0, 0, Some(4.5)),
        ("sc1", 0, 0, Some(1.5)),
        ("standard", 0, 0, Some(5.0)),
        ("gp9", 0, 0, None),
    ] {
        let (iops, throughput) = (Some(iops), Some(throughput));
        let shape = Shape { volume_type: volume_type.into(), size_gib: 100, iops, throughput, ..Shape::default() };
        assert_eq!(Prices::default().monthly(&shape), dollars, "{shape:?}");
    }
    assert_eq!(Prices::default().of_snapshot(100), 5.0, "100 GiB at $0.05");
    assert_eq!(crate::domain::cost::total([0.1, 0.2]), 0.3, "a total is rounded");
    assert!(table(&audit(&Scene::due().with(|s| s.volume().shape.volume_type = "".into()))).contains("1 unpriced"));
}

#[test]
fn a_long_group_shows_its_most_expensive_and_says_what_it_leaves_out() {
    let scene = Scene::released().with(|s| {
        for number in 2..=301 {
            let volume = s.add_volume(number);
            volume.attachments = Vec::new();
            volume.state = VolumeState::Available;
            volume.shape.size_gib = number as i32;
            s.add_pv(&format!("pv-{number}"), number).deletes = false;
        }
    });
    let shown = table(&audit(&scene));
    // The table shows the 20 largest idle volumes: 301 down to 282.
    let place_of = |number| shown.find(volume_id(number).as_str());
    assert!(place_of(301).unwrap() < place_of(282).unwrap() && place_of(281).is_none(), "{shown}");
    // 2 to 281 GiB, at $0.08.
    assert!(shown.contains("... and 280 more, at $3169.60 a month (--all lists them)"), "{shown}");
}

#[test]
fn groups_total_the_waste_at_the_regions_prices_most_expensive_first() {
    let scene = mixed().with(|s| {
        s.policy.config.prices = [("*".into(), 9.0), ("us-east-1".into(), 1.5)].into();
        for number in 2..=3 {
            s.add_volume(number).tags.insert("team".into(), "=a,b".into());
        }
    });
    let csv = |key: &str| {
        let mut report = audit(&scene);
        let mut out = Vec::new();
        report.group_by(&key.parse().unwrap());
        report.write_csv(&mut out).unwrap();
        (String::from_utf8(out).unwrap().replace(",1.5 times us-east-1 list prices in USD", ""), report.notes)
    };
    assert_eq!(
        csv("tag:team"),
        ("key,volumes,sizeGiB,monthlyCost,prices\n\"'=a,b\",2,200,24.00\n,1,100,12.00\n".into(), vec![])
    );
    assert!(csv("kind").0.ends_with("released,2,200,24.00\nretained,1,100,12.00\n"));
    assert_eq!(csv("label:taem").1, ["--group-by label:taem matches none of the unused volumes"]);
    assert!(csv("label:team, tag:team,namespace").0.ends_with("2,200,24.00\nshop,1,100,12.00\n"));
    assert_eq!("tag:a,b,kind".parse::<GroupBy>().unwrap().to_string(), "tag:a,b,kind");
    assert!(
        ["team", "tag:", "Tag:team", "", "label:team,tean", "tag:team,lable:team", "kind,"]
            .iter()
            .all(|key| key.parse::<GroupBy>().is_err())
    );
}

#[test]
fn a_stale_attachment_is_no_waste_and_a_neighbours_disk_points_to_the_fleet() {
    let report = audit(&Scene::stale().with(|s| s.add_volume(2).tags = tag_map([("KubernetesCluster", "other")])));
    assert_eq!(report.waste.total, Sum::default());
    assert_eq!(report.notes, ["the account also holds 1 volume of other or unknown clusters; see: ebs-janitor fleet"]);
}
