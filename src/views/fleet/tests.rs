use super::*;
use crate::{
    domain::{
        fixture::*,
        judge::Reason,
        model::{Fault, Tags, tags},
        row::Waste,
    },
    views::advice::Commands,
};

fn audited(name: &str, mut scene: Scene) -> Audited {
    scene.policy.config.cluster_name = Some(name.into());
    Audited::new(name.into(), "1".into(), &scene.judge(), &Commands::default())
}

/// An account with volume 1, which is free and has these tags.
fn place(tags: Tags, live: &[&str]) -> Place {
    let volumes = Scene::retained().with(|s| s.volume().tags = tags).inventory.account.volumes;
    let (account, region, live) = ("1".into(), "us-east-1".into(), live.iter().map(|&name| name.into()).collect());
    Place { account, region, volumes, live, eks_fault: None, prices: Prices::LIST, commands: Commands::default() }
}

fn join(place: Place, audits: Vec<Audited>) -> Fleet {
    Fleet::join(&[place], audits, Vec::new(), Vec::new(), now())
}

#[track_caller]
fn only_row(fleet: &Fleet) -> (Reason, Option<Waste>, Option<&str>) {
    let [row] = &fleet.volumes[..] else { panic!("{:#?}", fleet.volumes) };
    (row.finding.reason, row.waste, row.whereabouts.as_ref().unwrap().cluster.as_deref())
}

fn of_ci() -> Tags {
    tag_map([("kubernetes.io/cluster/ci", "owned")])
}

#[test]
fn a_pv_outweighs_a_tag_whichever_cluster_is_read_first() {
    for is_reversed in [false, true] {
        let mut audits = vec![audited("prod", Scene::untracked()), audited("green", Scene::healthy())];
        if is_reversed {
            audits.reverse();
        }
        let fleet = join(place(tag_map([(OWNER_TAG, "owned")]), &["prod", "green"]), audits);
        assert_eq!((only_row(&fleet), fleet.would_act()), ((Reason::Bound, None, Some("green")), false));
    }
}

#[test]
fn two_pvs_leave_a_volume_contested_with_no_action_and_the_way_to_save_it() {
    let fleet = join(place(of_ci(), &[]), vec![audited("green", Scene::healthy()), audited("prod", Scene::due())]);
    assert_eq!((only_row(&fleet).0, fleet.would_act()), (Reason::Contested, false));
    let finding = &fleet.volumes[0].finding;
    assert_eq!(finding.message, "PV pv-1 of green names it, and so does PV pv-1 of prod");
    assert!(finding.next.as_ref().unwrap().contains("Retain"));
}

#[test]
fn what_another_cluster_names_inline_is_no_waste() {
    let mut green = Scene::healthy();
    green.add_pod("cron", None).inline = vec![volume_id(1)];
    green.inventory.cluster.pvs.clear();
    let fleet = join(place(of_ci(), &[]), vec![audited("prod", Scene::retained()), audited("green", green)]);
    assert_eq!(only_row(&fleet), (Reason::Contested, None, Some("prod")));
    assert_eq!(fleet.volumes[0].finding.message, "a pod or a template in green names it inline");
}

#[test]
fn a_cluster_is_gone_only_if_nothing_knows_it_and_eks_answered() {
    let gone = join(place(of_ci(), &[]), Vec::new());
    assert_eq!(
        (only_row(&gone), gone.clusters[0].status),
        ((Reason::Abandoned, Some(Waste::Ownerless), Some("ci")), Status::Gone)
    );
    assert_eq!(
        (gone.clusters[0].waste.monthly_cost, gone.advice[0].command.as_str()),
        (8.0, "ebs-janitor discard --cluster=ci")
    );

    let unasked = Place { eks_fault: Some(Fault::refusal("denied")), ..place(of_ci(), &[]) };
    for (fleet, problems) in [(join(place(of_ci(), &["ci"]), Vec::new()), 0), (join(unasked, Vec::new()), 1)] {
        assert_eq!((only_row(&fleet).0, fleet.clusters[0].status), (Reason::ClusterUnread, Status::Unread));
        assert_eq!((fleet.waste.total.volumes, fleet.problems.len()), (0, problems));
    }
}

#[test]
fn a_volume_that_names_no_cluster_is_waste_only_where_every_live_one_was_read() {
    let waste = |live| only_row(&join(place(tag_map([(tags::CSI_VOLUME_NAME, "pvc-1")]), live), Vec::new())).1;
    assert_eq!((waste(&[]), waste(&["prod"])), (Some(Waste::Ownerless), None));
    assert!(join(place(Tags::new(), &[]), Vec::new()).volumes.is_empty());
}

#[test]
fn a_clusters_name_stays_text_in_every_format() {
    let fleet = join(place(tag_map([("KubernetesCluster", "=<b>\u{1b}; rm")]), &[]), Vec::new());
    let [mut table, mut csv, mut html] = [Vec::new(), Vec::new(), Vec::new()];
    fleet.write_table(&mut table, false).and(fleet.write_csv(&mut csv)).and(fleet.write_html(&mut html)).unwrap();
    let [table, csv, html] = [table, csv, html].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(table.contains(r"--cluster='=<b>\u{1b}; rm'"), "{table}");
    assert!(csv.ends_with(",1,us-east-1,'=<b>\\u{1b}; rm\n"), "{csv}");
    assert!(html.contains(r"=&lt;b&gt;\u{1b}; rm") && !html.contains("=<b>"));
}
