//! Which volumes belong to this cluster and its account.

use crate::domain::{
    fixture::*,
    judge::{
        Reason,
        identity::{contradiction, name_without_nodes},
    },
    model::{Cause, Fault, *},
};

fn add_stranger(scene: &mut Scene, number: u32, cluster: &str, state: InstanceState) {
    let tags = tag_map([("KubernetesCluster", cluster)]);
    let stranger = Instance { id: host_id(number), state, root_device: None, managed: false, owner: None, tags };
    scene.inventory.account.instances.insert(host_id(number), stranger);
}

#[test]
fn a_name_that_the_nodes_lack_stands_only_if_a_pvs_volume_has_it_and_no_live_stranger() {
    let is_contradicted = |scene: &Scene, name| contradiction(&scene.inventory, name).is_some();
    let plain = Scene::released();
    assert!(!is_contradicted(&plain, "prod") && is_contradicted(&plain, "staging"));
    let renamed = plain.clone().with(|s| s.tag("KubernetesCluster", "staging"));
    assert!(!is_contradicted(&renamed, "staging"));
    for (state, expected) in [(InstanceState::Stopped, true), (InstanceState::Terminated, false)] {
        assert_eq!(
            is_contradicted(&renamed.clone().with(|s| add_stranger(s, 3, "staging", state)), "staging"),
            expected
        );
    }
    assert!(!is_contradicted(
        &plain.with(|s| s.inventory.account.instances.values_mut().for_each(|host| host.tags.clear())),
        "x"
    ));
}

#[test]
fn untracked_volumes_on_two_running_strangers_show_a_twin() {
    let ruling = |hosts: [(u32, InstanceState); 2]| {
        let scene = Scene::untracked().with(|s| {
            for (volume, (host, state)) in (2..).zip(hosts) {
                s.add_volume(volume).attachments = vec![attachment(host)];
                add_stranger(s, host, "prod", state);
            }
        });
        scene.ruling()
    };
    let running = InstanceState::Running;
    let free = (Action::Delete, Reason::Untracked);
    // Hosts 3 and 4 are not Nodes of the cluster. Host 2 is.
    assert_eq!(ruling([(3, running), (4, running)]), (Action::None, Reason::OwnerInDoubt));
    assert_eq!(ruling([(3, running), (3, running)]), free);
    assert_eq!(ruling([(3, running), (2, running)]), free);
    assert_eq!(ruling([(3, running), (4, InstanceState::Stopped)]), free);
}

#[test]
fn a_name_that_nothing_here_carries_deletes_no_untracked_volume() {
    let nameless = Scene::untracked().with(|s| {
        s.policy.config.cluster_name = Some("prod".into());
        s.inventory.account.instances.values_mut().for_each(|host| host.tags.clear());
    });
    assert_eq!(nameless.ruling(), (Action::None, Reason::OwnerInDoubt));
    let with_a_pv = nameless.with(|s| {
        s.add_volume(2);
        s.add_pv("pv-2", 2);
    });
    assert_eq!(with_a_pv.ruling(), (Action::Delete, Reason::Untracked));
}

#[test]
fn a_volume_on_an_instance_that_aws_manages_is_held() {
    assert_eq!(Scene::released().with(|s| s.host().managed = true).ruling(), (Action::None, Reason::AwsManaged));
}

#[test]
fn an_id_that_ec2_calls_malformed_is_named_and_not_asked_about_again() {
    let failed = |cause| {
        Scene::released()
            .with(unlist)
            .with(|s| s.inventory.account.take_in_failed_lookup(volume_id(1), Fault::new(cause, "")))
    };
    let malformed = failed(Cause::Malformed).with(unlist);
    assert_eq!((malformed.ruling(), malformed.next()), ((Action::None, Reason::InvalidVolumeId), None));
    assert_eq!(failed(Cause::Refused).ruling(), (Action::None, Reason::Unconfirmed));
}

#[test]
fn patterns_protect_and_one_that_matches_nothing_is_named() {
    let protected =
        |yaml: &str| Scene::released().with(|s| s.policy.config.protect = crate::domain::yaml::parse(yaml).unwrap());
    for yaml in ["namespaces: [sh*]", "storageClasses: [f?st]", "tags: {'*/pvc/name': 'da*'}", "tags: {CSI*: ''}"] {
        let scene = protected(yaml);
        assert_eq!((scene.ruling().1, scene.judge().unmatched_protection()), (Reason::Protected, vec![]), "{yaml}");
    }
    let scene = protected("{namespaces: [prod-*], storageClasses: [fast?], tags: {CSIVolumeName: x*}}");
    assert_eq!(scene.ruling().1, Reason::Released);
    assert_eq!(scene.judge().unmatched_protection(), ["namespace prod-*", "storage class fast?", "tag CSIVolumeName"]);
}

#[test]
fn a_volume_that_another_account_shares_is_neither_an_orphan_nor_waste() {
    let owned_by = |scene: Scene, account: &str| {
        scene.with(|s| {
            s.host().owner = Some("111122223333".into());
            s.volume().owner = Some(account.into());
        })
    };
    assert_eq!(owned_by(Scene::released(), "111122223333").ruling(), (Action::Delete, Reason::Released));
    for scene in [Scene::released(), Scene::untracked(), Scene::retained(), Scene::retained().discarding()] {
        let scene = owned_by(scene, "444455556666");
        assert_eq!((scene.verdict().class, scene.ruling()), (None, (Action::None, Reason::OtherAccount)));
        assert!(scene.judge().case(&volume_id(1)).idle().is_none());
    }
}

#[test]
fn a_cluster_without_nodes_takes_the_name_that_its_volumes_and_its_context_share() {
    let scene = Scene::released().with(|s| s.tag("KubernetesCluster", "earlier"));
    let name = |of_context| name_without_nodes(scene.inventory.account.volumes.values(), &context(of_context));
    assert_eq!(["admin@prod", "staging"].map(name), [Some("prod"), None]);
}
