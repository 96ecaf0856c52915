//! Which volumes fill a node, and which of them a sweep would detach.

use super::{Cause, *};

/// The pod's node has one slot. Volume 2, whose PV is released, holds it.
fn full() -> Setting {
    Setting::waiting().with(|s| {
        let drivers = [(CSI_DRIVERS[0].into(), Some(1))].into();
        s.clues.add(Clue::CsiNode(CsiNode { name: "node-1".into(), drivers }));
        s.scene.add_volume(2).tags = tag_map([(OWNER_TAG, "owned"), (tags::CSI_VOLUME_NAME, "pv-2")]);
        s.scene.add_pv("pv-2", 2).claim = None;
    })
}

fn remove_pv(setting: &mut Setting) {
    setting.scene.inventory.cluster.pvs.remove("pv-2");
}

#[test]
fn an_attach_error_about_the_limit_means_no_slot_even_if_the_limit_is_unknown() {
    for (error, cause) in [
        ("AttachmentLimitExceeded", Cause::NoSlot),
        ("rpc error: code = ResourceExhausted", Cause::NoSlot),
        ("UnauthorizedOperation", Cause::AttachError),
    ] {
        let setting = Setting::waiting().with(|s| s.scene.add_record().attach_error = Some(error.into()));
        assert_eq!(setting.cause("pod/web"), Some(cause), "{error}");
    }
}

#[test]
fn every_volume_takes_a_slot_but_a_disk_that_the_node_was_launched_with() {
    for (has_pv, delete_on_termination, cause) in [
        (true, false, Cause::NoSlot),
        (true, true, Cause::NoSlot),
        (false, false, Cause::NoSlot),
        (false, true, Cause::AwaitingController),
    ] {
        let mut setting = if has_pv { full() } else { full().with(remove_pv) };
        setting.scene.add_volume(2).attachments[0].delete_on_termination = delete_on_termination;
        assert_eq!(setting.cause("pod/web"), Some(cause), "PV: {has_pv}, goes with its host: {delete_on_termination}");
    }
}

#[test]
fn a_sweep_is_promised_to_free_only_the_slots_of_released_volumes_with_no_hold() {
    let no_orphan = "no orphan holds a slot there";
    let not_freed =
        "orphans hold 1 slot (1 of 1 on node-1); no sweep frees any of them at once, and the audit says why";
    let not_provisioned: Change = |s| {
        remove_pv(s);
        s.scene.add_volume(2).tags.remove(tags::CSI_VOLUME_NAME);
    };
    let cases: [(&str, Change, &str); 5] = [
        ("released", |_| {}, "orphans hold 1 slot (1 of 1 on node-1); a sweep frees 1"),
        ("kept", |s| s.scene.add_pv("pv-2", 2).keep = true, not_freed),
        ("untracked", remove_pv, not_freed),
        ("mounted", |s| s.scene.node().in_use.push(volume_id(2)), no_orphan),
        ("made by no provisioner", not_provisioned, no_orphan),
    ];
    for (what, change, finding) in cases {
        let message = format!("{VOLUME} cannot be attached to node-1, which has no free slot; {finding}");
        assert_eq!(full().with(change).message("pod/web"), message, "{what}");
    }
}
