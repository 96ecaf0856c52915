//! How far this process has taken a removal, in the detail that the stored mark lacks.

use std::time::Duration;

use super::Call;
use crate::domain::{
    model::{MINUTE, Moment, SnapshotId, Timestamp, Volume, VolumeState},
    stored::snapshot::SafetySnapshot,
};

/// How long a snapshot may take to appear after a mark announces it. Ten seconds are for the call's permit, and the
/// rest is for EC2's reads to catch up.
pub const SNAPSHOT_SETTLES: Duration = Duration::from_secs(30);
/// How long a snapshot that EC2 accepted may stay out of its listings before it is taken again.
const ACCEPTED_SNAPSHOT_SETTLES: Duration = MINUTE.saturating_mul(10);
/// A gap this long between two reads of a free volume makes its last snapshot out of date, because EC2 does not show
/// whether the volume was attached in between. The manual promises five minutes. One of those minutes is kept in
/// reserve for slow reads and for the difference between two clocks.
pub const LONGEST_UNSEEN: Duration = MINUTE.saturating_mul(4);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum RemovalState {
    /// The stored mark is all that this process knows.
    #[default]
    NothingAsked,
    /// The volume is attached, and this process has asked for its first snapshot or is about to.
    FirstSnapshot(SnapshotRequest),
    /// The mark announces a detach, and this process knows that it has not reached EC2.
    DetachUnsent,
    Detaching,
    /// The volume has no attachment, but EC2 does not call it `available`.
    BecomingAvailable {
        since: Timestamp,
    },
    /// The volume is free, so its last snapshot can be taken.
    LastSnapshot {
        seen: SeenFree,
        request: SnapshotRequest,
    },
    /// A delete may have reached EC2, and the volume was still there when last read.
    DeleteUnanswered {
        seen: SeenFree,
    },
    Deleting {
        since: Timestamp,
        by: DeletedBy,
    },
}

/// An unbroken series of reads that all showed the volume free.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SeenFree {
    /// When the first read began. A tag on the snapshot repeats this time, which ties the snapshot to this series.
    pub since: Timestamp,
    /// When the latest read began.
    pub last: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SnapshotRequest {
    /// This process has not asked for the snapshot. Another process may have, if the mark says so.
    NotMade,
    /// The mark announces the snapshot, and this process knows that the call has not reached EC2.
    Unsent,
    /// EC2 accepted the call, and no read has shown the snapshot yet.
    Unlisted { id: Option<SnapshotId>, at: Timestamp },
    /// The reply was lost, or a read has shown the snapshot. Either way, reads soon tell whether it exists.
    Sent { at: Timestamp },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeletedBy {
    /// EC2 accepted the delete of this process.
    Us,
    /// This process sent a delete whose reply was lost.
    ProbablyUs,
    SomebodyElse,
}

impl SnapshotRequest {
    /// The time until which the snapshot may exist although no read shows it.
    pub fn expected_until(&self) -> Option<Timestamp> {
        match self {
            Self::NotMade | Self::Unsent => None,
            Self::Unlisted { at, .. } => Some(at.plus(ACCEPTED_SNAPSHOT_SETTLES)),
            Self::Sent { at } => Some(at.plus(SNAPSHOT_SETTLES)),
        }
    }
}

impl SeenFree {
    fn at(read: Timestamp) -> Self {
        Self { since: read, last: read }
    }

    pub fn is_unbroken_at(self, time: Timestamp) -> bool {
        time.after(self.last) < LONGEST_UNSEEN
    }
}

impl RemovalState {
    /// The state to carry into the next term of the Lease. It forgets that a call was unsent, because another leader
    /// may have sent that call.
    pub fn lasting(self) -> Self {
        match self {
            Self::FirstSnapshot(SnapshotRequest::Unsent) | Self::DetachUnsent | Self::BecomingAvailable { .. } => {
                Self::NothingAsked
            }
            Self::LastSnapshot { seen, request: SnapshotRequest::Unsent } => {
                Self::LastSnapshot { seen, request: SnapshotRequest::NotMade }
            }
            other => other,
        }
    }

    pub fn seen_free(&self) -> Option<SeenFree> {
        match self {
            Self::LastSnapshot { seen, .. } | Self::DeleteUnanswered { seen } => Some(*seen),
            _ => None,
        }
    }

    pub fn snapshot_request(&self) -> &SnapshotRequest {
        match self {
            Self::FirstSnapshot(request) | Self::LastSnapshot { request, .. } => request,
            _ => &SnapshotRequest::NotMade,
        }
    }

    /// Whether the call that the mark announces is known not to have reached EC2.
    pub fn is_unsent(&self) -> bool {
        *self == Self::DetachUnsent || *self.snapshot_request() == SnapshotRequest::Unsent
    }

    pub fn is_delete_accepted(&self) -> bool {
        matches!(self, Self::Deleting { by: DeletedBy::Us, .. })
    }

    /// Whether a delete of this process may have reached EC2.
    pub fn is_delete_sent(&self) -> bool {
        matches!(self, Self::DeleteUnanswered { .. } | Self::Deleting { by: DeletedBy::Us | DeletedBy::ProbablyUs, .. })
    }

    /// Since when the removal has been waiting for a change of state that has no timeout of its own.
    pub fn waiting_since(&self) -> Option<Timestamp> {
        match self {
            Self::BecomingAvailable { since } | Self::Deleting { since, .. } => Some(*since),
            _ => None,
        }
    }

    /// Takes in a read of EC2 that began at `read`.
    pub fn note_read(&mut self, volume: &Volume, snapshots: &[SafetySnapshot], read: Timestamp) {
        if let Self::FirstSnapshot(request) | Self::LastSnapshot { request, .. } = self
            && let SnapshotRequest::Unlisted { id, at } = request
            && snapshots.iter().any(|snapshot| Some(&snapshot.id) == id.as_ref())
        {
            *request = SnapshotRequest::Sent { at: *at };
        }
        // Once the volume is being deleted, a read changes nothing, because reads can lag behind a delete.
        if self.is_delete_accepted() || volume.state == VolumeState::Deleting {
            return;
        }
        match self {
            Self::LastSnapshot { seen, .. } | Self::DeleteUnanswered { seen }
                if volume.is_free() && seen.is_unbroken_at(read) =>
            {
                seen.last = read;
            }
            _ if volume.is_free() => {
                *self = Self::LastSnapshot { seen: SeenFree::at(read), request: SnapshotRequest::NotMade };
            }
            Self::BecomingAvailable { .. } if volume.attachments.is_empty() => {}
            Self::NothingAsked | Self::FirstSnapshot(_) | Self::DetachUnsent | Self::Detaching => {}
            _ => *self = Self::NothingAsked,
        }
    }

    pub(super) fn note_snapshot(&mut self, call: Call<Option<SnapshotId>>, at: Timestamp) {
        let request = match call {
            Call::Announced => SnapshotRequest::Unsent,
            Call::Unanswered => SnapshotRequest::Sent { at },
            Call::Accepted(id) => SnapshotRequest::Unlisted { id, at },
        };
        *self = match self.seen_free() {
            Some(seen) => Self::LastSnapshot { seen, request },
            None => Self::FirstSnapshot(request),
        };
    }

    pub(super) fn note_detach(&mut self, call: &Call<()>) {
        *self = if *call == Call::Announced { Self::DetachUnsent } else { Self::Detaching };
    }

    pub(super) fn note_delete(&mut self, call: &Call<()>, at: Timestamp) {
        match call {
            Call::Announced => {}
            Call::Unanswered => *self = Self::DeleteUnanswered { seen: self.seen_free().unwrap_or(SeenFree::at(at)) },
            Call::Accepted(()) => *self = Self::Deleting { since: at, by: DeletedBy::Us },
        }
    }

    pub(super) fn await_available(&mut self, now: Timestamp) {
        if self.waiting_since().is_none() {
            *self = Self::BecomingAvailable { since: now };
        }
    }

    pub(super) fn await_deletion(&mut self, now: Timestamp) {
        if !matches!(self, Self::Deleting { .. }) {
            let by = if self.is_delete_sent() { DeletedBy::ProbablyUs } else { DeletedBy::SomebodyElse };
            *self = Self::Deleting { since: now, by };
        }
    }

    /// After a pause or a back-off, EC2 gets its whole time again to make the volume `available`.
    pub(super) fn suspend(&mut self) {
        if matches!(self, Self::BecomingAvailable { .. }) {
            *self = Self::NothingAsked;
        }
    }
}
