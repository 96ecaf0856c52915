//! What keeps a mark, and what voids it. The grace period counts only while a volume is an orphan without a break.

use jiff::{SignedDuration, Timestamp};

use crate::harness::*;

fn mark_only(world: &World) -> Janitor<'_> {
    world.sweep().config(json!({"gracePeriod": "1h"}))
}

#[test]
fn a_first_sweep_only_marks_and_another_host_acts_once_grace_has_passed() {
    let world = World::new();
    let orphan = world.disk().on(&world.worker).in_tree().failed();

    let first = world.janitor(&["--once"]).config(json!({"gracePeriod": "1h"})).run().exits(0);
    assert_mentions(&first.stdout, &[orphan.id.as_str(), "--grace-period 0s"]);
    world.assert_untouched(&orphan);
    let mark = world.mark(&orphan).unwrap();

    world.kube.set_status(&orphan.pv, json!({"phase": "Released"}));
    let second = mark_only(&world).master("b").run().exits(0).report();
    let since = time(&serde_json::from_str::<Value>(&mark).unwrap()["since"]);
    assert_eq!(time(&second.row(&orphan)["due"]), since + SignedDuration::from_hours(1));
    assert_eq!((world.mark(&orphan), text(&second.row(&orphan)["outcome"])), (Some(mark), "waiting"));

    let_pass(3);
    world.sweep().master("c").config(json!({"gracePeriod": "3s"})).run().exits(0);
    world.assert_cleared(&orphan);
}

#[test]
fn a_copied_outdated_future_or_damaged_mark_counts_for_nothing() {
    let world = World::new();
    let [genuine, copied, reclaimed, future, damaged] = [(); 5].map(|()| world.orphan());
    let reattached = world.disk().released();
    mark_only(&world).run().exits(0);
    for disk in [&genuine, &reclaimed, &reattached] {
        world.edit_mark(disk, |mark| shift(&mut mark["since"], -120));
    }
    world.edit_mark(&future, |mark| shift(&mut mark["since"], 120));
    world.kube.annotate(&copied.pv, MARK, world.mark(&genuine).as_deref());
    world.kube.annotate(&damaged.pv, MARK, Some("2001-01-01T00:00:00Z"));
    world.kube.patch(&reclaimed.pv, json!({"spec": {"claimRef": {"uid": "a-later-claim"}}}));
    world.ec2.account().attach(Timestamp::now(), &reattached.id, &world.worker.instance).unwrap();
    let forged = [copied, reclaimed, reattached, future, damaged].map(|disk| (world.mark(&disk), disk));

    mark_only(&world).run().exits(0);

    world.assert_cleared(&genuine);
    for (forgery, disk) in forged {
        world.assert_untouched(&disk);
        assert!(world.mark(&disk).is_some_and(|mark| Some(mark) != forgery), "{} was not marked afresh", disk.id);
    }
}

#[test]
fn a_hold_or_retain_clears_a_mark_but_an_unready_node_or_a_failed_read_keeps_it() {
    let world = World::new();
    let flaky = world.host();
    let suspended = world.disk().on(&flaky).released();
    let [kept, used, retained] = [(); 3].map(|()| world.orphan());
    mark_only(&world).run().exits(0);
    let marks = || [&suspended, &kept, &used, &retained].map(|disk| world.mark(disk));
    let before = marks();
    assert!(before.iter().all(Option::is_some));

    world.sweep().rights(Rights::enforce().without("pods")).run().exits(1);
    assert_eq!(marks(), before);

    world.set_ready(&flaky, false);
    world.kube.annotate(&kept.pv, KEEP, Some("true"));
    world.pod(&used, &world.worker);
    world.kube.patch(&retained.pv, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    world.sweep().run().exits(0);
    assert_eq!(marks(), [before[0].clone(), None, None, None]);
    [&suspended, &kept, &used, &retained].iter().for_each(|disk| world.assert_untouched(disk));
}

#[test]
fn a_change_of_class_starts_grace_afresh() {
    let world = World::new();
    let disk = world.disk().on(&world.worker).retain().released();
    let sweep = mark_only(&world).config(json!({"staleAttachments": {"action": "detach"}}));
    assert_eq!(sweep.clone().run().exits(0).report().reason(&disk), "stale-attachment");
    world.edit_mark(&disk, |mark| shift(&mut mark["since"], -120));

    world.kube.patch(&disk.pv, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    let report = sweep.run().exits(0).report();

    assert_eq!((report.reason(&disk), text(&report.row(&disk)["waitingFor"])), ("released", "grace"));
    world.assert_untouched(&disk);
}
