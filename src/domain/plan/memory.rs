//! What one process knows about a subject in addition to what is stored. Losing this memory delays the work, but never
//! makes it unsafe.

use super::{Assessment, Awaited, Next, RemovalState, Retries, Wait, takeover::Takeovers};
use crate::domain::{
    model::{SnapshotId, Timestamp},
    stored::mark::Mark,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    pub removal: RemovalState,
    pub ending: AwaitedEnding,
    /// The latest mark that this process made, even if storing it failed.
    pub own_mark: Option<OwnMark>,
    /// The id of a mark that this process saw become invalid. The mark stays invalid even if the volume becomes an
    /// orphan again.
    pub voided: Option<String>,
    /// How many snapshots EC2 has accepted for the present mark.
    pub snapshots_taken: u32,
    pub takeovers: Takeovers,
    pub retries: Retries,
    /// When this process last said that the claim's `expire-after` cannot be read.
    pub reported_bad_expiry: Option<Timestamp>,
}

/// Whether this process expects the volume to disappear, and must report it when it does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AwaitedEnding {
    #[default]
    None,
    /// This process has taken a step of the volume's removal.
    OfOwnWork,
    /// The volume was detached so that Kubernetes can delete it.
    ByKubernetes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OwnMark {
    pub mark: Mark,
    /// When the mark was last stored. Reads may return the older mark for a while after that.
    pub stored_at: Option<Timestamp>,
    /// The mark's tag was removed just before the delete, so only this process still has the mark.
    pub is_untagged: bool,
}

/// Something that a step did or tried. The executor reports these, and [`Memory::take_in`] alone draws conclusions.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// The volume has got a new mark.
    Marked,
    /// The mark has reached a new stage, or has been removed. Storing that change may still fail.
    MarkChanged(Option<Mark>),
    MarkStored(Mark),
    /// The mark's tag is about to be taken off for the delete.
    MarkUntagged(Mark),
    BadExpiryReported,
    Takeover(TakeoverResult),
    Snapshot(Call<Option<SnapshotId>>),
    Detach(Call<()>),
    Delete(Call<()>),
}

/// How far a call to EC2 got.
#[derive(Clone, Debug, PartialEq)]
pub enum Call<Answer> {
    /// The mark is about to announce the call, which has not been sent.
    Announced,
    /// The call may have taken effect, but no answer says so.
    Unanswered,
    Accepted(Answer),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TakeoverResult {
    Done,
    /// The PV changed between the read and the write.
    Outdated,
    Refused,
}

impl Memory {
    /// The part of the memory that stays true even if another janitor has held the Lease in between.
    pub fn lasting(self) -> Self {
        Self {
            removal: self.removal.lasting(),
            retries: self.retries.lasting(),
            own_mark: None,
            takeovers: Takeovers::default(),
            // Another leader may have marked the volume anew.
            snapshots_taken: 0,
            ..self
        }
    }

    pub fn take_in(&mut self, fact: Fact, at: Timestamp) {
        match fact {
            Fact::Marked => {
                self.removal = RemovalState::NothingAsked;
                self.snapshots_taken = 0;
                self.takeovers.tries = 0;
            }
            Fact::MarkChanged(mark) => self.remember_mark(mark),
            Fact::MarkStored(mark) => self.own_mark = Some(OwnMark { mark, stored_at: Some(at), is_untagged: false }),
            Fact::MarkUntagged(mark) => {
                self.remember_mark(Some(mark));
                if let Some(own) = &mut self.own_mark {
                    own.is_untagged = true;
                }
            }
            Fact::BadExpiryReported => self.reported_bad_expiry = Some(at),
            Fact::Takeover(result) => self.takeovers.note_try(result, at),
            Fact::Snapshot(call) => {
                if matches!(call, Call::Accepted(_)) {
                    self.snapshots_taken += 1;
                }
                self.removal.note_snapshot(call, at);
            }
            Fact::Detach(call) => self.removal.note_detach(&call),
            Fact::Delete(call) => self.removal.note_delete(&call, at),
        }
    }

    fn remember_mark(&mut self, mark: Option<Mark>) {
        match (mark, &mut self.own_mark) {
            (Some(mark), Some(own)) => own.mark = mark,
            (mark, own) => *own = mark.map(|mark| OwnMark { mark, stored_at: None, is_untagged: false }),
        }
    }

    /// Whether [`review`](Self::review) would start a timer for this volume.
    pub fn is_needed_for(volume: &Assessment) -> bool {
        volume.voids.is_some()
            || matches!(volume.next, Some(Next::Await(Awaited::Available | Awaited::Deletion)))
            || volume.detach_counts_on_takeover()
    }

    /// Updates the memory and its timers from the planner's latest assessment of the volume.
    pub fn review(&mut self, volume: &Assessment, now: Timestamp) {
        if volume.voids.is_some() {
            self.voided.clone_from(&volume.voids);
        }
        self.takeovers.note_pvs(volume.case.is_taken_over(), now);
        match volume.next {
            Some(Next::Await(Awaited::Available)) => self.removal.await_available(now),
            Some(Next::Await(Awaited::Deletion)) => self.removal.await_deletion(now),
            Some(Next::Wait(Wait::BackOff(_) | Wait::Pause(_))) => self.removal.suspend(),
            _ => {}
        }
    }
}
