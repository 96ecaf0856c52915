mod calls;
mod faults;

use std::time::Duration;

use proptest::prelude::*;

use crate::domain::{fixture::*, model::*};

const ID: &str = "vol-([0-9a-f]{8}|[0-9a-f]{17})";
const ZONE: &str = "[a-z]{2}-[a-z]{4,9}-[1-3][a-f]";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_spelling_of_a_handle_gives_its_id(id in ID, zone in ZONE, before in "/{0,2}", after in "/{0,2}") {
        let parsed: VolumeId = id.parse().unwrap();
        for (handle, zone) in [
            (format!("{before}{id}{after}"), None),
            (format!("aws:///{before}{id}{after}"), None),
            (format!("aws://{before}{zone}/{id}{after}"), Some(zone.as_str())),
        ] {
            prop_assert_eq!(VolumeId::from_handle(&handle), Some((parsed.clone(), zone)));
            prop_assert_eq!(VolumeId::mentioned_in(&format!("kubernetes.io/aws-ebs/{handle}")), Some(parsed.clone()));
        }
    }

    #[test]
    fn an_id_in_any_text_protects(id in ID, before in "\\PC*", after in "([^0-9a-fA-FvV][^vV]*)?") {
        let text = format!("{before}{}{after}", id.to_uppercase());
        prop_assert_eq!(VolumeId::mentioned_in(&text), id.parse().ok());
        prop_assert_eq!(VolumeId::from_handle(&text), None);
    }

    #[test]
    fn what_may_be_deleted_is_also_protected(text in "(aws://)?[a-z/-]{0,6}(vol-[0-9a-g]{7,9})?/?\\PC{0,2}") {
        if let Some((id, _)) = VolumeId::from_handle(&text) {
            prop_assert_eq!(VolumeId::mentioned_in(&text), Some(id));
        }
    }

    #[test]
    fn an_id_has_8_or_17_hex_digits(digits in "[0-9a-f]{0,20}") {
        prop_assert_eq!(format!("vol-{digits}").parse::<VolumeId>().is_ok(), [8, 17].contains(&digits.len()));
    }

    #[test]
    fn a_cluster_tag_names_its_cluster_whatever_its_value(name in "\\PC{1,40}", value in "owned|shared|\\PC{0,8}") {
        let all = tag_map([(&format!("kubernetes.io/cluster/{name}"), &value), ("Name", &name)]);
        prop_assert_eq!(tags::clusters_named(&all).collect::<Vec<_>>(), [&name]);
        prop_assert_eq!(tags::clusters_marked(&all, "owned").next(), (value == "owned").then_some(name.as_str()));
    }

    #[test]
    fn arithmetic_on_times_never_panics(seconds: u64) {
        let span = Duration::from_secs(seconds);
        prop_assert!(now().plus(span).after(now()) <= span && now().plus(span) >= now());
        prop_assert_eq!(now().after(now().plus(span)), Duration::ZERO);
    }
}

#[test]
fn what_only_resembles_a_handle_is_none() {
    for handle in ["", "vol-0000000g", "vol-0000000A", "snap-00000001", "aws://a/b/vol-00000001", "s3://a/vol-00000001"]
    {
        assert_eq!(VolumeId::from_handle(handle), None, "{handle}");
    }
}

#[test]
fn a_provider_id_gives_the_instance_where_it_is_ec2s() {
    for text in ["aws:///us-east-1a/i-00000001", "aws:////i-00000001", "i-00000001"] {
        assert_eq!(InstanceId::from_provider_id(text).unwrap().as_str(), "i-00000001");
    }
    for text in ["", "aws:///us-east-1a/0a1b/fargate-ip-10-0-0-1.ec2.internal", "gce://project/zone/i-00000001"] {
        assert_eq!(InstanceId::from_provider_id(text), None);
    }
}

#[test]
fn a_pv_is_placed_by_its_handle_labels_and_affinity() {
    let outside = |pv: Pv| pv.location_outside("us-east-1");
    let labelled = |label: &str| Pv { location_labels: vec![label.into()], ..Pv::default() };
    let affine = |key: &str, operator: &str| {
        let rule = serde_json::json!({"key": key, "operator": operator, "values": ["eu-west-1a"]});
        let affinity = serde_json::json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}});
        Pv { spec: PvSpec { node_affinity: Some(affinity.to_string().into()), ..PvSpec::default() }, ..Pv::default() }
    };
    for inside in ["us-east-1", "us-east-1a__us-east-1b", "us-east-1-bos-1a"] {
        assert_eq!(outside(labelled(inside)), None);
    }
    assert_eq!(outside(labelled("us-east-1a__us-east-10a")).unwrap(), "us-east-10a");
    assert_eq!(outside(affine("topology.ebs.csi.aws.com/zone", "In")).unwrap(), "eu-west-1a");
    assert_eq!(outside(affine("topology.kubernetes.io/region", "In")).unwrap(), "eu-west-1a");
    assert_eq!(outside(affine("topology.kubernetes.io/zone", "NotIn")), None);
    assert_eq!(outside(affine("kubernetes.io/hostname", "In")), None);
}

#[test]
fn a_listing_keeps_every_object_that_can_hold_a_volume_or_be_stuck() {
    let pods = [
        Pod::default(),
        Pod { claims: vec!["data".into()], ..Pod::default() },
        Pod { inline: vec![volume_id(1)], ..Pod::default() },
        Pod { meta: Meta { deleted: Some(now()), ..Meta::default() }, ..Pod::default() },
    ];
    // Only the first pod, which has no volume and is not being deleted, is dropped.
    assert_eq!(pods.map(|pod| Object::Pod(pod).matters()), [false, true, true, true]);
    let job = |inline| Object::Workload(Workload::new(Kind::Job, Meta::default(), inline)).matters();
    assert!(job(vec![volume_id(1)]) && !job(Vec::new()) && Object::Node(Node::default()).matters());
    assert_eq!(meta("shop", "web").reference(Kind::Pod).to_string(), "Pod shop/web");
}

#[test]
fn ages_show_two_units_until_the_first_reaches_ten() {
    let seconds = [59, 60, 61, 601, 3600, 12_000, 86_400, 180_000, 8_125_200];
    let shown = ["59s", "1m", "1m1s", "10m", "1h", "3h20m", "1d", "2d2h", "94d"];
    assert_eq!(seconds.map(|seconds| roughly(Duration::from_secs(seconds))), shown);
    assert_eq!([MINUTE, HOUR, DAY].map(roughly), ["1m", "1h", "1d"]);
    assert_eq!(to_the_second(now() + Duration::from_millis(400)), "2026-06-01T12:00:00Z");
}

#[test]
fn a_symbol_behaves_as_its_text() {
    let [b, a] = ["b", "a \"c\""].map(Symbol::from);
    assert!(a < b && a == "a \"c\"" && b != "a");
    assert_eq!((format!("{b:2}{a:?}"), String::from(b.clone())), (r#"b "a \"c\"""#.into(), "b".into()));
    assert_eq!(serde_json::from_value::<Symbol>(serde_json::json!(a)).unwrap(), a);
    assert!(std::collections::HashSet::from([a.clone(), b.clone()]).contains("b"));
    let list = symbols(["b", "a \"c\""]);
    assert_eq!((list.capacity(), list), (2, vec![b, a]));
}

#[test]
fn equal_symbols_share_their_text() {
    let [first, second] = [Symbol::from("shared"), Symbol::from("shared".to_owned())];
    assert_eq!(first.as_ptr(), second.as_ptr());
}

#[test]
fn an_object_is_named_by_its_key() {
    let meta = crate::domain::fixture::meta("shop", "data");
    assert_eq!((meta.namespace(), meta.name()), ("shop", "data"));
}

#[test]
fn a_pvs_regions_are_those_of_its_handle_and_its_zones() {
    for (label, regions) in [
        ("eu-west-1", &["eu-west-1"][..]),
        ("eu-west-1a", &["eu-west-1"]),
        ("us-west-2-lax-1a", &["us-west-2"]),
        ("us-gov-east-10a__eu-west-1b", &["us-gov-east-10", "eu-west-1"]),
        // A label can hold any text, and a region becomes part of a host name.
        ("example.com/eu-west-1a", &[]),
        ("EU-west-1a", &[]),
        ("rack1", &[]),
        ("nova", &[]),
    ] {
        assert_eq!(Pv { location_labels: vec![label.into()], ..Pv::default() }.regions(), regions, "{label}");
    }
    assert_eq!(Pv { handle: "aws://sa-east-1c/vol-00000001".into(), ..Pv::default() }.regions(), ["sa-east-1"]);
}

#[test]
fn a_provisioner_takes_a_pv_unless_it_was_taken_over_or_has_failed_for_good() {
    use Phase::{Failed, Released};
    let csi = CSI_DRIVERS[0];
    let nobody = Deleter::default();
    let provisioned = Deleter { provisioned_by: Some(IN_TREE_DRIVER.into()), ..Deleter::default() };
    let migrated = Deleter { migrated_to: Some(csi.into()), ..provisioned.clone() };
    let taken_over = Deleter { taken_over: Some("{}".into()), ..Deleter::default() };
    for (phase, driver, deleter, why) in [
        (Released, csi, &nobody, None),
        (Released, IN_TREE_DRIVER, &migrated, None),
        (Released, "", &nobody, None),
        (Released, csi, &taken_over, Some("a janitor has taken the PV over from its provisioner")),
        (Failed, IN_TREE_DRIVER, &migrated, Some("no controller retries a Failed PV that was migrated to CSI")),
        (Failed, csi, &nobody, Some("a CSI provisioner takes only Released PVs, and this one is Failed")),
        (Failed, "", &nobody, Some("the PV is Failed, and names no provisioner")),
        (Failed, "", &provisioned, None),
        (Failed, IN_TREE_DRIVER, &nobody, None),
        (Failed, IN_TREE_DRIVER, &provisioned, None),
    ] {
        let spec = PvSpec { driver: driver.into(), ..PvSpec::default() };
        let pv = Pv { phase, spec, deleter: deleter.clone(), ..Pv::default() };
        assert_eq!(pv.why_no_provisioner_takes_it().as_deref(), why, "{phase} {driver:?} {deleter:?}");
    }
}

#[test]
fn a_snapshot_is_billed_for_at_most_what_was_written_or_else_its_volumes_size() {
    let most = |volume_gib, written_bytes| SnapshotSize { volume_gib, written_bytes }.most_gib();
    assert_eq!(most(Some(100), Some(2560 << 20)), Some(2.5));
    assert_eq!(most(Some(100), None), Some(100.0));
    assert_eq!(most(None, None), None);
}
