//! The writes to try with EC2's DryRun. IAM conditions look at tags, so the writes are tried on the
//! cluster's real volumes and snapshots wherever there are any.

use super::{Check, Needs, Topic};
use crate::domain::{
    judge::Judge,
    model::{
        Action, Cause, Class, CloudChange, Fault, InstanceId, Shape, SnapshotState, Tags, Volume, VolumeState, tags,
    },
    stored::{mark::Mark, snapshot, snapshot::NEEDED_AT},
};

const UNUSED_ID_DIGITS: &str = "00000000000000000";

/// One write that `doctor` tries with DryRun, to learn whether IAM allows it.
#[derive(Debug)]
pub struct DryRunCall {
    pub change: CloudChange,
    /// The id of the volume or snapshot that the write is tried on. `None` if there is no real one.
    on: Option<String>,
    /// No provisioner made the volume. The IAM policies in config/iam do not cover such volumes.
    is_hand_made: bool,
}

/// The calls to try, in order. The first call is harmless even at an endpoint that ignores DryRun, so it shows whether
/// the other calls are safe to send.
pub fn plan(needs: Needs, judge: &Judge) -> Vec<DryRunCall> {
    let placeholder = placeholder(judge);
    let mut volumes = if needs.discards { idle_samples(judge) } else { samples(judge) };
    if volumes.is_empty() {
        volumes.push(&placeholder);
    }
    let on_volume = |volume: &Volume, change| {
        let on = (volume.id != placeholder.id).then(|| volume.id.to_string());
        DryRunCall { change, is_hand_made: on.is_some() && !needs.discards && provisioner_of(volume).is_none(), on }
    };
    let mut all = Vec::new();

    if needs.writes || needs.discards {
        let volume = volumes[0];
        let resources = vec![volume.id.to_string()];
        let mark = if needs.discards { tags::DISCARD } else { tags::MARK };
        all.push(on_volume(volume, CloudChange::DeleteTags { resources: resources.clone(), key: mark.into() }));
        let key = if needs.marks_volumes || needs.discards { mark } else { tags::RETAINED }.into();
        all.push(on_volume(volume, CloudChange::CreateTags { resources, key, value: "true".into() }));
    }
    for (is_needed, change) in [
        (needs.snapshots, create_snapshot as fn(&Judge, &Volume) -> CloudChange),
        (needs.detaches, detach),
        (needs.deletes_volumes, |_, volume| CloudChange::DeleteVolume { volume: volume.id.clone() }),
    ] {
        if is_needed {
            all.extend(volumes.iter().map(|volume| on_volume(volume, change(judge, volume))));
        }
    }

    let snapshots = judge.inventory.account.snapshots.values().flatten();
    let real = snapshots
        .filter(|snapshot| snapshot.state == SnapshotState::Completed && !snapshot.keep)
        .max_by_key(|snapshot| (judge.inventory.cluster_uid() == Some(&snapshot.cluster_uid), snapshot.started));
    let snapshot = real.map_or_else(|| nothing("snap"), |snapshot| snapshot.id.clone());
    let on_snapshot = |change| DryRunCall { change, on: real.map(|real| real.id.to_string()), is_hand_made: false };
    if needs.snapshots {
        let resources = vec![snapshot.to_string()];
        let value = judge.now.to_string();
        all.push(on_snapshot(CloudChange::CreateTags { resources, key: NEEDED_AT.into(), value }));
        all.push(on_snapshot(CloudChange::DeleteSnapshot { snapshot: snapshot.clone() }));
    }
    if needs.restores {
        let tags = Tags::from([(tags::RESTORED_FROM.into(), snapshot.as_str().into())]);
        // The volume must be at least as large as the snapshot. That size is not known here, so ask for 16 TiB.
        let shape = Shape { zone: volumes[0].shape.zone.clone(), size_gib: 16_384, ..placeholder.shape.clone() };
        let client_token = format!("ebs-janitor-doctor-{}", judge.now.as_millisecond());
        all.push(on_snapshot(CloudChange::CreateVolume { snapshot, shape, tags, client_token }));
    }
    all
}

/// The key of the tag that shows which kind of provisioner made the volume: CSI or in-tree.
fn provisioner_of(volume: &Volume) -> Option<&'static str> {
    [tags::CSI_VOLUME_NAME, tags::FOR_PV].into_iter().find(|key| volume.tags.contains_key(*key))
}

/// The volumes to try the writes on: one for each provisioner, and an orphan if possible. An orphan that no provisioner
/// made is added too, if there is one.
fn samples<'a>(judge: &'a Judge<'a>) -> Vec<&'a Volume> {
    let cases = judge.volume_ids().into_iter().map(|id| judge.case(id)).filter(|case| !case.is_kept_or_protected());
    let mut candidates: Vec<(bool, &Volume)> = cases
        .filter_map(|case| Some((case.verdict().action != Action::None, case.volume?, case.pvs)))
        .filter(|(is_orphan, volume, pvs)| {
            *is_orphan || (!pvs.is_empty() && !volume.managed && provisioner_of(volume).is_some())
        })
        .map(|(is_orphan, volume, _)| (is_orphan, volume))
        .collect();
    candidates.sort_by_key(|(is_orphan, volume)| {
        (std::cmp::Reverse(provisioner_of(volume)), !is_orphan, volume.attachments.is_empty())
    });
    candidates.dedup_by_key(|(_, volume)| provisioner_of(volume));
    candidates.into_iter().map(|(_, volume)| volume).collect()
}

/// One idle volume that `discard` could delete, if there is any.
fn idle_samples<'a>(judge: &'a Judge<'a>) -> Vec<&'a Volume> {
    let cases = judge.volume_ids().into_iter().map(|id| judge.case(id));
    let idle = cases.filter(|case| case.idle().is_some() && !case.is_kept_or_protected());
    idle.filter_map(|case| case.volume).take(1).collect()
}

/// An id that no resource has.
pub fn nothing<Id: std::str::FromStr<Err = String>>(prefix: &str) -> Id {
    format!("{prefix}-{UNUSED_ID_DIGITS}").parse().expect("it has the form of an id")
}

/// A volume that does not exist, for a cluster that has no real volume to try the writes on.
fn placeholder(judge: &Judge) -> Volume {
    let shape = Shape {
        zone: format!("{}a", judge.inventory.account.region).into(),
        volume_type: "gp3".into(),
        ..Shape::default()
    };
    Volume {
        id: nothing("vol"),
        state: VolumeState::Available,
        shape,
        created: judge.now,
        managed: false,
        owner: None,
        attachments: Vec::new(),
        tags: Tags::new(),
    }
}

fn create_snapshot(judge: &Judge, volume: &Volume) -> CloudChange {
    let mark = Mark::new(Class::Released, String::new(), judge.now, None, Vec::new());
    let cluster_uid = judge.inventory.cluster_uid().unwrap_or_default();
    let retention = judge.retention.span;
    let free_since = Some(mark.since);
    let tags = snapshot::tags_for(
        volume,
        None,
        &snapshot::Origin { claim_details: None, cluster_uid, mark: &mark, retention, free_since },
    );
    let tags = tags.map(|new| new.tags).unwrap_or_default();
    CloudChange::CreateSnapshot { volume: volume.id.clone(), description: "ebs-janitor doctor".into(), tags }
}

fn detach(judge: &Judge, volume: &Volume) -> CloudChange {
    let attached_to = volume.attachments.iter().filter_map(|attachment| attachment.instance.as_ref());
    let instance: Option<&InstanceId> = attached_to.chain(judge.inventory.account.instances.keys()).next();
    let instance = instance.cloned().unwrap_or_else(|| nothing("i"));
    CloudChange::DetachVolume { volume: volume.id.clone(), instance, force: false }
}

impl DryRunCall {
    /// Turns EC2's answer to this call into a line of the report.
    pub fn check(&self, answer: Result<(), Fault>, needs: Needs) -> Check {
        let (action, noun) = match &self.change {
            CloudChange::CreateVolume { .. } => ("ec2:CreateVolume".into(), "safety snapshot"),
            CloudChange::DeleteSnapshot { .. } => ("ec2:DeleteSnapshot".into(), "safety snapshot"),
            CloudChange::CreateTags { key, .. } if key == NEEDED_AT => ("ec2:CreateTags".into(), "safety snapshot"),
            other => (format!("ec2:{}", other.action()), "volume"),
        };
        match (answer, &self.on) {
            (Ok(()), Some(on)) => Topic::Iam.ok(format!("{action} is allowed on {on}")),
            (Ok(()), None) => Topic::Iam.ok(format!("{action} is allowed on any {noun}")),
            // This error proves nothing: a policy with tag conditions denies every call on an id that does not exist.
            (Err(_), None) => Topic::Iam.skipped(format!("{action} cannot be tried until there is a {noun}")),
            (Err(fault), Some(on)) if fault.cause == Cause::Denied => {
                let (detail, fix) = self.advice(needs);
                Topic::Iam.failed(format!("{action}{detail} is denied on {on}"), fix)
            }
            (Err(fault), Some(on)) => Topic::Iam.warning(
                format!("{action} on {on} was neither allowed nor denied: {fault}"),
                "run doctor again, or try the action in IAM's policy simulator",
            ),
        }
    }

    /// For a call that was denied: the words to put after the action's name, and the fix.
    fn advice(&self, needs: Needs) -> (&'static str, String) {
        let with_tags = ", or ec2:CreateTags along with it,";
        let attach = |policy| {
            format!("attach {policy}; if that policy is already attached, look for a permissions boundary or an SCP")
        };
        let hand_made =
            "no provisioner made it, so the policies in config/iam do not cover this volume; see docs/security.md";
        match self.change {
            CloudChange::CreateVolume { .. } => (with_tags, attach("config/iam/restore.json")),
            CloudChange::CreateSnapshot { .. }
            | CloudChange::DetachVolume { .. }
            | CloudChange::DeleteVolume { .. }
                if self.is_hand_made =>
            {
                ("", hand_made.into())
            }
            CloudChange::CreateSnapshot { .. } => (with_tags, attach(needs.iam_policy())),
            _ => ("", attach(needs.iam_policy())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        domain::{fixture::empty_inventory, model::Timestamp, policy::Policy},
        views::doctor::{Status, needs::tests::needs},
    };

    fn planned(yaml: &str) -> Vec<DryRunCall> {
        plan(needs(yaml), &Judge::new(&empty_inventory(), &Policy::default(), Timestamp::UNIX_EPOCH))
    }

    fn actions(yaml: &str) -> String {
        planned(yaml).iter().map(|call| call.change.action().to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_what_the_configuration_can_do_is_tried_and_the_harmless_first() {
        assert_eq!(actions("dryRun: true"), "");
        assert_eq!(actions("{dryRun: false, released: {action: report}}"), "DeleteTags CreateTags");
        assert_eq!(
            actions("{dryRun: false, released: {action: detach}}"),
            "DeleteTags CreateTags CreateSnapshot DetachVolume CreateTags DeleteSnapshot"
        );
        assert_eq!(
            actions("{dryRun: false, snapshot: {enabled: false}}"),
            "DeleteTags CreateTags DetachVolume DeleteVolume"
        );
    }

    #[test]
    fn only_a_denial_on_something_real_is_a_failure() {
        let mut call = planned("dryRun: false").remove(0);
        let status = |call: &DryRunCall, cause| call.check(Err(Fault::new(cause, "")), Needs::default()).status;
        assert_eq!(status(&call, Cause::Denied), Status::Skipped);
        call.on = Some("vol-00000001".into());
        assert_eq!(status(&call, Cause::Denied), Status::Failed);
        assert_eq!(status(&call, Cause::Conflict), Status::Warning);
    }
}
