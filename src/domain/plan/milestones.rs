//! The two moments of an incident that the person on call waits for.

use std::collections::BTreeSet;

use super::{Assessment, Next, Wait};
use crate::domain::model::{Action, Class, VolumeId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Milestone {
    /// Kubernetes has stopped its failing retries for `volumes` volumes. It still retries `held` volumes, which the
    /// janitor leaves alone.
    FloodEnded { volumes: usize, held: usize },
    /// `volumes` volumes have been detached. `left` volumes are still attached, because their removal has failed or
    /// waits for the budget.
    DisksFree { volumes: usize, left: usize },
}

/// The released volumes that were seen due and attached, and whose milestone has not been reported yet.
#[derive(Default)]
pub struct Milestones {
    flooding: BTreeSet<VolumeId>,
    attached: BTreeSet<VolumeId>,
}

impl Milestones {
    /// Returns the milestones that have been reached since the last call.
    pub fn take_in(&mut self, volumes: &[Assessment]) -> Vec<Milestone> {
        let stuck = volumes.iter().filter(|it| it.verdict.class == Some(Class::Released) && is_attached(it));
        let (held, acted_on): (Vec<_>, Vec<_>) = stuck.partition(|it| it.verdict.action == Action::None);
        let due = Vec::from_iter(acted_on.into_iter().filter(|it| it.due.is_some_and(|due| due <= it.case.judge.now)));
        let mut reached = Vec::new();

        let flooding = Vec::from_iter(due.iter().filter(|it| is_retried(it)).map(|it| it.case.id.clone()));
        if flooding.is_empty() {
            let held = Vec::from_iter(held.into_iter().filter(|it| is_retried(it)));
            for volume in &held {
                self.flooding.remove(volume.case.id);
            }
            if !self.flooding.is_empty() {
                let volumes = std::mem::take(&mut self.flooding).len();
                reached.push(Milestone::FloodEnded { volumes, held: held.len() });
            }
        }
        self.flooding.extend(flooding);

        let is_put_off = |it: &Assessment| it.has_failed() || matches!(it.next, Some(Next::Wait(Wait::Budget(_))));
        let under_way = Vec::from_iter(due.iter().filter(|it| !is_put_off(it)).map(|it| it.case.id.clone()));
        if under_way.is_empty() {
            for volume in volumes.iter().filter(|it| is_attached(it)) {
                self.attached.remove(volume.case.id);
            }
            if !self.attached.is_empty() {
                let freed = std::mem::take(&mut self.attached).len();
                reached.push(Milestone::DisksFree { volumes: freed, left: due.len() });
            }
        }
        self.attached.extend(under_way);
        reached
    }
}

fn is_attached(volume: &Assessment) -> bool {
    !volume.case.attachments().is_empty()
}

/// Whether Kubernetes still retries a call for this volume. A takeover stops the provisioner's deletes. It does not
/// stop the attacher's detaches for a VolumeAttachment that is being deleted.
fn is_retried(volume: &Assessment) -> bool {
    !volume.case.is_taken_over() || volume.case.records().any(|record| record.meta.deleted.is_some())
}
