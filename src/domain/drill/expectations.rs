//! Compares what a drill saw with what the janitor assumes. Each function returns a sentence on what was observed, as an
//! error if that is not what was expected.

use std::time::Duration;

use crate::domain::{
    model::{Cause, Fault, ObjectEvent, Pv, SnapshotState, Volume, VolumeId, tags},
    plan::SNAPSHOT_SETTLES,
    recovery::Backup,
    stored::snapshot::{Recipe, user_tags},
    text::some_of,
};

pub type Observation = Result<String, String>;

/// What could be seen from outside while the sweep ran.
#[derive(Clone, Debug, Default)]
pub struct SeenInSweep {
    pub was_taken_over: bool,
    /// Whether its last snapshot was complete when the volume was first seen to be going. None until then.
    pub was_saved_when_deleted: Option<bool>,
    /// The drill's own sweep says that somebody else deleted the volume.
    pub was_deleted_by_another: bool,
}

/// The drill goes on only with a volume that was made for its own claim, just now.
pub fn new_volume(pv: &Pv, volume: &Volume, is_among_older_volumes: bool) -> Observation {
    let (name, id, shape) = (pv.meta.name(), &volume.id, &volume.shape);
    if is_among_older_volumes {
        Err(format!("the claim was bound to PV {name}, whose volume {id} is older than the drill"))
    } else if !pv.deletes || !pv.has_ebs_driver() {
        Err(format!("PV {name} does not have both an EBS driver and the policy Delete"))
    } else {
        Ok(format!("PV {name} names {id}: {} GiB of {} in {}", shape.size_gib, shape.volume_type, shape.zone))
    }
}

pub fn read_delay(delay: Duration) -> Observation {
    let observed = format!("a read showed the attachment {:.1} seconds after EC2 accepted it", delay.as_secs_f64());
    if delay <= SNAPSHOT_SETTLES { Ok(observed) } else { Err(observed) }
}

/// For a call that EC2 must refuse with one of these codes.
pub fn refusal(answer: Result<(), Fault>, codes: &[&str]) -> Observation {
    let Err(fault) = answer else { return Err("EC2 accepted the call".into()) };
    match codes.iter().find(|code| fault.problem.contains(&format!("{code}:"))) {
        Some(code) => Ok(format!("EC2 answered {code}")),
        None => Err(fault.to_string()),
    }
}

/// None while the provisioner has not been seen to try. The in-tree one of old releases posts `VolumeDelete`.
pub fn failure_of_provisioner(pv: Option<&Pv>, events: &[ObjectEvent]) -> Option<Observation> {
    let Some(pv) = pv else {
        return Some(Err("the PV was deleted although its volume was attached".into()));
    };
    if !pv.is_released() {
        return None;
    }
    // A provisioner that fails for another reason, such as a missing right, would show nothing about a takeover.
    let is_refusal = |event: &&ObjectEvent| {
        ["VolumeFailedDelete", "VolumeDelete"].contains(&event.reason.as_str())
            && (event.message.contains("VolumeInUse") || event.message.contains("attached"))
    };
    let event = events.iter().find(is_refusal)?;
    Some(Ok(format!("the PV is {}, with the Event {}: {}", pv.phase, event.reason, event.message)))
}

/// The leader's own words, once it has given up on the volume.
pub fn failure_of_leader(events: &[ObjectEvent]) -> Option<&str> {
    events.iter().find(|event| event.reason == "RemovalFailed").map(|event| event.message.as_str())
}

pub fn is_last_snapshot(backup: &Backup) -> bool {
    backup.snapshot.free_since.is_some() && backup.snapshot.state == SnapshotState::Completed
}

pub fn takeover(seen: &SeenInSweep) -> Observation {
    if !seen.was_taken_over {
        Err("the PV was never seen taken over; check released.takeOver and the right to patch PVs".into())
    } else if seen.was_deleted_by_another || seen.was_saved_when_deleted != Some(true) {
        Err("the PV was taken over, but the volume was deleted before the janitor had finished with it".into())
    } else {
        Ok("the PV was taken over, and the free volume stayed until its last snapshot was complete".into())
    }
}

pub fn two_snapshots(backups: &[Backup]) -> Observation {
    let is_first = |it: &&Backup| it.snapshot.free_since.is_none() && it.snapshot.state == SnapshotState::Completed;
    match (backups.iter().find(is_first), backups.iter().find(|backup| is_last_snapshot(backup))) {
        (Some(first), Some(last)) => {
            Ok(format!("{} of the attached volume, and {} of the free one", first.snapshot.id, last.snapshot.id))
        }
        (None, _) => Err("there is no completed snapshot of the attached volume".into()),
        (_, None) => Err("there is no completed snapshot of the free volume".into()),
    }
}

/// `volume` and `pv` are as they were before the sweep.
pub fn snapshot_tags(backup: &Backup, volume: &Volume, pv: &Pv) -> Observation {
    let (id, recipe, wanted) = (&backup.snapshot.id, backup.usable()?, Recipe::of(volume, Some(pv)));
    if (&recipe.disk, &recipe.spec, &recipe.claim) != (&wanted.disk, &wanted.spec, &wanted.claim) {
        Err(format!("the tags of {id} describe another volume or PV than the one that was deleted"))
    } else if backup.snapshot.is_tied_to_cluster {
        Err(format!("{id} has a cluster's tag, so that cluster's teardown may delete it"))
    } else if let Some(missing) = missing_tags(volume, &backup.tags) {
        Err(format!("{id} does not record these tags of the volume: {missing}"))
    } else {
        Ok(format!("{id} records the volume's settings, its tags and its PV"))
    }
}

fn missing_tags(original: &Volume, copy: &tags::Tags) -> Option<String> {
    let mut missing = user_tags(&original.tags);
    missing.retain(|key, value| copy.get(key) != Some(value));
    (!missing.is_empty()).then(|| some_of(missing.keys()))
}

pub fn lookup_of_deleted(answer: Result<Vec<Volume>, Fault>) -> Observation {
    match answer {
        Err(fault) if fault.cause == Cause::NotFound => Ok("EC2 answered InvalidVolume.NotFound".into()),
        Err(fault) => Err(fault.to_string()),
        Ok(found) => Err(format!("EC2 gave no error, and listed {} volumes", found.len())),
    }
}

pub fn restored(original: (&Volume, &Pv), copy: (&Volume, &Pv)) -> Observation {
    let ((old_volume, old_pv), (volume, pv)) = (original, copy);
    let (id, name) = (&volume.id, pv.meta.name());
    if volume.shape != old_volume.shape {
        Err(format!("{id} has other settings than the original: {:?}, not {:?}", volume.shape, old_volume.shape))
    } else if let Some(missing) = missing_tags(old_volume, &volume.tags) {
        Err(format!("{id} lacks these tags of the original: {missing}"))
    } else if pv.deletes || pv.spec.driver != old_pv.spec.driver || pv.spec.fs_type != old_pv.spec.fs_type {
        Err(format!("PV {name} does not have the policy Retain, or has another driver or file system"))
    } else {
        Ok(format!("{id} is like the original, and PV {name} names it"))
    }
}

pub fn same_volume(answer: Option<String>, first: &VolumeId) -> Observation {
    match answer {
        Some(id) if id == first.as_str() => Ok(format!("EC2 answered with {first} again")),
        other => Err(format!("EC2 answered with {}, not with {first}", other.as_deref().unwrap_or("no volume"))),
    }
}

pub fn filter_with_unknown_id(answer: Result<Vec<Volume>, Fault>, known: &VolumeId) -> Observation {
    match answer.map_err(|fault| fault.to_string())?.as_slice() {
        [only] if only.id == *known => Ok(format!("EC2 listed {known} alone")),
        found => Err(format!("EC2 listed {} volumes, where {known} alone was expected", found.len())),
    }
}
