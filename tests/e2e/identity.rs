//! The janitor checks the cluster's name, so that it never takes another cluster's disks for its own.

use crate::harness::*;

const THEIR_TAG: &str = "kubernetes.io/cluster/staging";

#[test]
fn with_a_neighbours_name_it_writes_nothing_and_doctor_agrees() {
    let world = World::new();
    let theirs = world.disk().without_tag(OWNED_TAG).tag(THEIR_TAG, "owned").untracked();
    let orphan = world.orphan();
    let misnamed =
        |janitor: Janitor<'_>| janitor.config(deleting_untracked()).config(json!({"clusterName": "staging"})).run();

    misnamed(world.sweep()).exits(1).assert_explains(&["set clusterName to test"]);
    misnamed(world.audit()).exits(1).assert_explains(&["clusterName"]);
    assert_mentions(&misnamed(world.janitor(&["doctor"])).exits(1).stdout, &["set clusterName to test"]);

    // A disk that moved here from another cluster does not make that cluster's name ours while it has an instance.
    world.disk().without_tag(OWNED_TAG).tag(THEIR_TAG, "owned").bound();
    let stranger = world.instance();
    world.ec2.account().instances.get_mut(&stranger).unwrap().tags = [(THEIR_TAG.into(), "owned".into())].into();
    misnamed(world.sweep()).exits(1).assert_explains(&[stranger.as_str()]);
    world.assert_nothing_written(&orphan);
    assert_eq!(world.lease(), None);

    world.ec2.account().instances.remove(&stranger);
    misnamed(world.sweep()).exits(0);
    world.assert_cleared(&theirs);
}

#[test]
fn beside_a_cluster_of_the_same_name_no_untracked_volume_goes() {
    let world = World::new();
    for _ in 0..2 {
        world.disk().on_instance(&world.instance()).untracked();
    }
    let (idle, orphan) = (world.disk().untracked(), world.orphan());

    let finished = world.sweep().config(deleting_untracked()).run().exits(1);

    finished.assert_explains(&["second cluster"]);
    assert_eq!(finished.report().reason(&idle), "owner-in-doubt");
    world.assert_untouched(&idle);
    world.assert_cleared(&orphan);
    assert_mentions(
        &world.janitor(&["doctor"]).config(deleting_untracked()).run().exits(1).stdout,
        &["second cluster"],
    );
}

#[test]
fn a_pattern_protects_and_the_audit_names_one_that_matches_nothing() {
    let world = World::new();
    let disk = world.disk().claimed_as("prod-eu", "data").released();

    let report =
        world.audit().config(json!({"protect": {"namespaces": ["prod-*", "satging-?"]}})).run().exits(0).report();

    report.assert_held_only_by(&disk, "protected");
    assert_eq!(report.0["notes"], json!(["protect names what nothing here has: namespace satging-?"]));
}

#[test]
fn a_volume_on_an_instance_that_aws_manages_is_held() {
    let world = World::new();
    let orphan = world.orphan();
    world.ec2.account().instances.get_mut(&world.worker.instance).unwrap().managed = true;

    world.sweep().run().exits(0).report().assert_held_only_by(&orphan, "aws-managed");
}
