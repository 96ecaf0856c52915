use super::*;
use crate::{
    domain::{
        fixture::*,
        judge::Reason,
        judgement::Waste,
        model::{Fault, Tags, tags},
    },
    views::advice::Commands,
};

/// An account with volume 1, which is free and has these tags.
fn account_with(tags: Tags, in_eks: &[&str]) -> Scene {
    Scene::abandoned().with(|scene| {
        scene.volume().tags = tags;
        scene.census().in_eks.extend(in_eks.iter().map(|&name| name.to_owned()));
    })
}

fn audited(name: &'static str, mut scene: Scene) -> (&'static str, Scene) {
    scene.policy.config.cluster_name = Some(name.into());
    scene.inventory.cluster.nodes.clear();
    (name, scene)
}

fn join(mut account: Scene, clusters: Vec<(&str, Scene)>) -> Fleet {
    let audit = |(name, scene): (&str, Scene)| {
        Audited::new(name.into(), account.read_neighbour(name, &scene), "1".into(), &scene.judge(), Commands::default())
    };
    let audits = clusters.into_iter().map(audit).collect();
    let census_faults = Vec::from_iter((!account.census().is_complete).then(|| Fault::refusal("denied")));
    let account_region = AccountRegion {
        account: "1".into(),
        inventory: account.inventory,
        census_faults,
        commands: Commands::default(),
    };
    Fleet::join(&[account_region], audits, Vec::new(), Vec::new(), &account.policy, now())
}

#[track_caller]
fn only_row(fleet: &Fleet) -> (Reason, Option<Waste>, Option<&str>) {
    let [row] = &fleet.volumes[..] else { panic!("{:#?}", fleet.volumes) };
    (row.finding.reason, row.facts.waste, row.whereabouts.as_ref().unwrap().cluster.as_deref())
}

fn of_ci() -> Tags {
    tag_map([("kubernetes.io/cluster/ci", "owned")])
}

#[test]
fn a_pv_outweighs_a_tag_whichever_cluster_is_read_first() {
    for is_reversed in [false, true] {
        let mut audits =
            vec![audited("prod", Scene::untracked()), audited("green", Scene::healthy().with(Scene::detach))];
        if is_reversed {
            audits.reverse();
        }
        let fleet = join(account_with(tag_map([(OWNER_TAG, "owned")]), &["prod", "green"]), audits);
        assert_eq!((only_row(&fleet), fleet.would_act()), ((Reason::Bound, None, Some("green")), false));
    }
}

#[test]
fn two_pvs_leave_a_volume_contested_with_no_action_and_the_way_to_save_it() {
    let fleet = join(
        account_with(of_ci(), &[]),
        vec![audited("green", Scene::healthy().with(Scene::detach)), audited("prod", Scene::released())],
    );
    assert_eq!((only_row(&fleet).0, fleet.would_act()), (Reason::Contested, false));
    let finding = &fleet.volumes[0].finding;
    assert_eq!(finding.message, "PV pv-1 in green names it, and PV pv-1 in prod names it too");
    assert!(finding.next.as_ref().unwrap().contains("Retain"));
}

#[test]
fn what_another_cluster_names_inline_is_no_waste() {
    let mut green = Scene::healthy();
    green.add_pod("cron", None).inline = vec![volume_id(1)];
    green.inventory.cluster.pvs.clear();
    let fleet = join(account_with(of_ci(), &[]), vec![audited("prod", Scene::retained()), audited("green", green)]);
    assert_eq!(only_row(&fleet), (Reason::Contested, None, Some("prod")));
    assert_eq!(fleet.volumes[0].finding.message, "PV pv-1 in prod names it, and pod shop/cron in green names it too");
}

#[test]
fn a_cluster_is_gone_only_if_nothing_knows_it_and_eks_answered() {
    let gone = join(account_with(of_ci(), &[]), Vec::new());
    assert_eq!(
        (only_row(&gone), gone.clusters[0].status),
        ((Reason::Abandoned, Some(Waste::Ownerless), Some("ci")), Status::Gone)
    );
    assert_eq!(gone.clusters[0].waste.monthly_cost, 8.0, "100 GiB of gp3 at $0.08");
    assert_eq!(gone.advice[0].command, "ebs-janitor discard --cluster=ci");

    let unasked = account_with(of_ci(), &[]).with(|s| s.census().is_complete = false);
    for (fleet, problems) in [(join(account_with(of_ci(), &["ci"]), Vec::new()), 0), (join(unasked, Vec::new()), 1)] {
        assert_eq!((only_row(&fleet).0, fleet.clusters[0].status), (Reason::ClusterUnread, Status::Unread));
        assert_eq!((fleet.waste.total.volumes, fleet.problems.len()), (0, problems));
    }
}

#[test]
fn a_dormant_cluster_and_an_attached_disk_are_no_waste_and_get_no_advice() {
    let dormant =
        join(account_with(of_ci(), &[]).with(|s| _ = s.census().vpcs.insert("ci".into(), "vpc-1".into())), Vec::new());
    assert_eq!((only_row(&dormant).0, dormant.clusters[0].status), (Reason::ClusterUnread, Status::Dormant));
    let attached = join(account_with(of_ci(), &[]).with(|s| s.volume().attachments.push(attachment(9))), Vec::new());
    assert_eq!(only_row(&attached).0, Reason::Abandoned);
    for fleet in [dormant, attached] {
        assert_eq!((fleet.waste.total.volumes, fleet.advice.len()), (0, 0));
        assert!(!fleet.volumes[0].finding.next.as_deref().unwrap_or_default().contains("discard"));
    }
}

#[test]
fn a_volume_that_names_no_cluster_is_waste_only_where_every_live_one_was_read() {
    let waste = |live| only_row(&join(account_with(tag_map([(tags::CSI_VOLUME_NAME, "pvc-1")]), live), Vec::new())).1;
    assert_eq!((waste(&[]), waste(&["prod"])), (Some(Waste::Ownerless), None));
    assert!(join(account_with(Tags::new(), &[]), Vec::new()).volumes.is_empty());
}

#[test]
fn a_clusters_name_stays_text_in_every_format() {
    let fleet = join(account_with(tag_map([("kubernetes.io/cluster/=<b>\u{1b}; rm", "owned")]), &[]), Vec::new());
    let [mut table, mut csv, mut html] = [Vec::new(), Vec::new(), Vec::new()];
    fleet.write_table(&mut table, false).and(fleet.write_csv(&mut csv)).and(fleet.write_html(&mut html)).unwrap();
    let [table, csv, html] = [table, csv, html].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(table.contains(r"--cluster='=<b>\u{1b}; rm'"), "{table}");
    assert!(csv.contains(",1,us-east-1,'=<b>\\u{1b}; rm,"), "{csv}");
    assert!(html.contains(r"=&lt;b&gt;\u{1b}; rm") && !html.contains("=<b>"));
}
