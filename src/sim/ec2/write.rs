//! The calls that change the account.

use std::time::Duration;

use super::{Code, DetachResponse, Ec2, Error, Transition};
use crate::domain::model::SnapshotSize;
use crate::domain::model::{
    AttachmentState, CloudChange, InstanceId, InstanceState, Moment, Shape, Snapshot, SnapshotId, SnapshotState, Tags,
    Timestamp, Volume, VolumeId, VolumeState,
};

const MAX_TAGS: usize = 50;
const MAX_TAGGED_RESOURCES: usize = 1000;

impl Ec2 {
    /// Returns the id of what the call created, if it created anything.
    pub fn apply(&mut self, caller: &str, now: Timestamp, change: &CloudChange) -> Result<Option<String>, Error> {
        self.serve(caller, now, change.action(), Some(change), |ec2| {
            match change {
                CloudChange::CreateSnapshot { volume, tags, .. } => {
                    return ec2.create_snapshot(now, volume, tags).map(|id| Some(id.to_string()));
                }
                CloudChange::CreateVolume { snapshot, shape, tags, client_token } => {
                    let id = match ec2.made_before(client_token, change)? {
                        Some(id) => id,
                        None => ec2.create_volume(now, snapshot, shape, tags)?,
                    };
                    ec2.client_tokens.insert(client_token.clone(), (change.clone(), id.clone()));
                    return Ok(Some(id.to_string()));
                }
                CloudChange::AttachVolume { volume, instance, device } => {
                    ec2.attach_as(now, volume, instance, device)?
                }
                CloudChange::DetachVolume { volume, instance, force } => ec2.detach(now, volume, instance, *force)?,
                CloudChange::DeleteVolume { volume } => ec2.delete_volume(now, volume)?,
                CloudChange::CreateTags { resources, key, value } => ec2.retag(resources, key, Some(value))?,
                CloudChange::DeleteTags { resources, key } => ec2.retag(resources, key, None)?,
                CloudChange::DeleteSnapshot { snapshot } => {
                    ec2.snapshots.remove(snapshot).ok_or_else(|| Error::not_found(Code::SnapshotNotFound, snapshot))?;
                }
            }
            Ok(None)
        })
    }

    /// Attaches a volume under the given device name.
    fn attach_as(&mut self, now: Timestamp, id: &VolumeId, instance: &InstanceId, device: &str) -> Result<(), Error> {
        let mut others = self.volumes.values().filter(|volume| volume.id != *id);
        if others.any(|volume| volume.attachment_to(instance).is_some_and(|attachment| attachment.device == device)) {
            return Err(Error::new(Code::InvalidParameterValue, format!("The attachment point {device} is in use.")));
        }
        self.attach(now, id, instance)?;
        if let Some(attachment) = self.volume_mut(id)?.attachments.last_mut() {
            attachment.device = device.into();
        }
        Ok(())
    }

    fn detach(&mut self, now: Timestamp, id: &VolumeId, instance: &InstanceId, force: bool) -> Result<(), Error> {
        let host = self.instances.get(instance);
        let host_is_up = host.is_some_and(|h| !matches!(h.state, InstanceState::Stopped | InstanceState::Terminated));
        let root_device = host.and_then(|host| host.root_device.clone());
        let lets_go_after = match self.detach_responses.get(id) {
            Some(DetachResponse::Hopeless) => None,
            Some(DetachResponse::Stuck) if !force => None,
            Some(DetachResponse::Slow(delay)) if !force => Some(*delay),
            _ => Some(self.behaviour.detach_takes),
        };

        let volume = self.unmanaged_volume(id)?;
        if volume.attachments.is_empty() {
            return Err(Error::incorrect_state(volume));
        }
        let Some(attachment) = volume.attachments.iter_mut().find(|a| a.instance.as_ref() == Some(instance)) else {
            return Err(Error::new(Code::AttachmentNotFound, format!("'{instance}' does not have '{id}' attached.")));
        };
        if host_is_up && root_device.as_ref() == Some(&attachment.device) {
            return Err(Error::new(Code::IncorrectState, format!("'{id}' is the root volume of '{instance}'.")));
        }
        match lets_go_after {
            Some(delay) => {
                attachment.state = AttachmentState::Detaching;
                self.schedule(now, delay, Transition::Detached(id.clone(), instance.clone()));
            }
            None if attachment.state == AttachmentState::Detaching => {}
            None => attachment.state = AttachmentState::Busy,
        }
        Ok(())
    }

    pub(super) fn delete_volume(&mut self, now: Timestamp, id: &VolumeId) -> Result<(), Error> {
        let volume = self.unmanaged_volume(id)?;
        match volume.state {
            VolumeState::InUse => return Err(Error::in_use(volume)),
            VolumeState::Creating | VolumeState::Deleting => return Err(Error::incorrect_state(volume)),
            VolumeState::Available | VolumeState::Error => volume.state = VolumeState::Deleting,
        }
        self.deleted.insert(id.clone(), now);
        self.schedule(now, self.behaviour.deleting_lasts, Transition::Deleted(id.clone()));
        Ok(())
    }

    fn create_snapshot(&mut self, now: Timestamp, id: &VolumeId, tags: &Tags) -> Result<SnapshotId, Error> {
        let volume = self.volume_mut(id)?;
        if !matches!(volume.state, VolumeState::Available | VolumeState::InUse) {
            return Err(Error::incorrect_state(volume));
        }
        let most_pending = if matches!(volume.shape.volume_type.as_str(), "st1" | "sc1") { 1 } else { 5 };
        check_new_tags(tags)?;
        let earlier = Vec::from_iter(self.snapshots.values().filter(|snapshot| snapshot.volume.as_ref() == Some(id)));
        if earlier.iter().filter(|snapshot| snapshot.state == SnapshotState::Pending).count() >= most_pending {
            return Err(Error::new(Code::ConcurrentSnapshotLimitExceeded, format!("'{id}' has too many pending.")));
        }
        let takes = self.time_for_snapshot(now, &earlier);
        if self.last_snapshots.get(id).is_some_and(|last| now.after(*last) < self.behaviour.snapshot_spacing) {
            let message = format!("'{id}' had a snapshot moments ago.");
            return Err(Error::new(Code::SnapshotCreationPerVolumeRateExceeded, message));
        }
        let pending = self.snapshots.values().filter(|snapshot| snapshot.state == SnapshotState::Pending);
        if pending.count() >= self.behaviour.concurrent_snapshots {
            return Err(Error::new(Code::PendingSnapshotLimitExceeded, "Too many snapshots are in progress."));
        }

        let snapshot = Snapshot {
            id: self.new_id("snap"),
            volume: Some(id.clone()),
            state: SnapshotState::Pending,
            started: now,
            percent: 0,
            archived: false,
            size: SnapshotSize { volume_gib: self.volumes.get(id).map(|it| it.shape.size_gib), written_bytes: None },
            tags: tags.clone(),
        };
        let made = snapshot.id.clone();
        self.snapshots.insert(made.clone(), snapshot);
        self.snapshot_contents.insert(made.clone(), self.content_of(id));
        self.last_snapshots.insert(id.clone(), now);
        let end = Transition::SnapshotEnded { snapshot: made.clone(), failed: self.failing_snapshots.contains(id) };
        if !self.hanging_snapshots.contains(id) {
            self.schedule(now, takes, end);
        }
        Ok(made)
    }

    /// A later snapshot copies only what has changed, and completes after the earlier ones.
    fn time_for_snapshot(&self, now: Timestamp, earlier: &[&Snapshot]) -> Duration {
        if earlier.iter().all(|snapshot| snapshot.state == SnapshotState::Error) {
            return self.behaviour.snapshot_takes;
        }
        let ends_earlier = |transition: &Transition| match transition {
            Transition::SnapshotEnded { snapshot, .. } => earlier.iter().any(|other| other.id == *snapshot),
            _ => false,
        };
        let last_end = self.agenda.iter().rfind(|(_, transition)| ends_earlier(transition)).map(|(due, _)| *due);
        last_end.unwrap_or(now).after(now) + self.behaviour.increment_takes.min(self.behaviour.snapshot_takes)
    }

    /// The volume that an earlier call with this client token made.
    fn made_before(&self, client_token: &str, change: &CloudChange) -> Result<Option<VolumeId>, Error> {
        match self.client_tokens.get(client_token) {
            Some((earlier, _)) if earlier != change => {
                Err(Error::new(Code::IdempotentParameterMismatch, "The client token was used with other parameters."))
            }
            earlier => Ok(earlier.map(|(_, id)| id.clone())),
        }
    }

    fn create_volume(
        &mut self,
        now: Timestamp,
        source: &SnapshotId,
        shape: &Shape,
        tags: &Tags,
    ) -> Result<VolumeId, Error> {
        let snapshot = self.snapshots.get(source).ok_or_else(|| Error::not_found(Code::SnapshotNotFound, source))?;
        if snapshot.state != SnapshotState::Completed || snapshot.archived {
            return Err(Error::new(Code::IncorrectState, format!("The snapshot '{source}' is {}.", snapshot.state)));
        }
        let takes_iops = matches!(shape.volume_type.as_str(), "gp3" | "gp3a" | "io1" | "io2" | "io2a");
        if (shape.iops.is_some() && !takes_iops)
            || (shape.throughput.is_some() && !shape.volume_type.starts_with("gp3"))
        {
            let message = format!("A {} volume does not take that Iops or Throughput.", shape.volume_type);
            return Err(Error::new(Code::InvalidParameterCombination, message));
        }
        check_new_tags(tags)?;

        let id: VolumeId = self.new_id("vol");
        let volume = Volume {
            id: id.clone(),
            state: VolumeState::Creating,
            shape: shape.clone(),
            created: now,
            managed: false,
            owner: None,
            attachments: Vec::new(),
            tags: tags.clone(),
        };
        self.volumes.insert(id.clone(), volume);
        self.contents.insert(id.clone(), self.snapshot_contents.get(source).copied().unwrap_or_default());
        self.sources.insert(id.clone(), source.clone());
        self.schedule(now, self.behaviour.creating_lasts, Transition::Created(id.clone()));
        Ok(id)
    }

    /// Sets or removes a tag on all of the resources, or on none.
    fn retag(&mut self, resources: &[String], key: &str, value: Option<&str>) -> Result<(), Error> {
        if !(1..=MAX_TAGGED_RESOURCES).contains(&resources.len()) {
            return Err(Error::new(Code::InvalidParameterValue, "A call takes from 1 to 1,000 resources."));
        }
        check_tag(key, value.unwrap_or_default())?;
        if self.untaggable.iter().any(|id| resources.iter().any(|resource| resource == id.as_str())) {
            return Err(Error::new(Code::UnauthorizedOperation, "You are not authorized to perform this operation."));
        }
        for resource in resources {
            let tags = self.tags_mut(resource)?;
            if value.is_some() && !tags.contains_key(key) {
                check_tag_count(1 + tags.keys().filter(|key| !key.starts_with("aws:")).count())?;
            }
        }
        for resource in resources {
            let tags = self.tags_mut(resource)?;
            match value {
                Some(value) => tags.insert(key.into(), value.into()),
                None => tags.remove(key),
            };
        }
        Ok(())
    }

    fn tags_mut(&mut self, resource: &str) -> Result<&mut Tags, Error> {
        if let Ok(id) = resource.parse::<SnapshotId>() {
            let snapshot = self.snapshots.get_mut(&id).ok_or_else(|| Error::not_found(Code::SnapshotNotFound, id))?;
            return Ok(&mut snapshot.tags);
        }
        let id = resource.parse().map_err(|why: String| Error::new(Code::InvalidParameterValue, why))?;
        Ok(&mut self.volume_mut(&id)?.tags)
    }

    /// The volume, or an error if an AWS service manages it.
    fn unmanaged_volume(&mut self, id: &VolumeId) -> Result<&mut Volume, Error> {
        let volume = self.volume_mut(id)?;
        if volume.managed {
            return Err(Error::new(Code::OperationNotPermitted, format!("'{id}' is managed by AWS.")));
        }
        Ok(volume)
    }
}

fn check_new_tags(tags: &Tags) -> Result<(), Error> {
    check_tag_count(tags.len())?;
    tags.iter().try_for_each(|(key, value)| check_tag(key, value))
}

fn check_tag_count(count: usize) -> Result<(), Error> {
    if count > MAX_TAGS {
        return Err(Error::new(Code::TagLimitExceeded, "The resource would have more than 50 tags."));
    }
    Ok(())
}

fn check_tag(key: &str, value: &str) -> Result<(), Error> {
    if key.starts_with("aws:") || !(1..=128).contains(&key.chars().count()) || value.chars().count() > 256 {
        return Err(Error::new(Code::InvalidParameterValue, format!("The tag '{key}' is not allowed.")));
    }
    Ok(())
}
