//! Each step of a drill tests one assumption about AWS or Kubernetes. These tests break one assumption at a time, and
//! check that its step is the first to fail.

use std::{cell::Cell, rc::Rc};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::{SECOND, beside_controllers, stage::Stage};
use crate::{
    domain::{
        drill::{Status, StepName},
        model::{
            Cause, CloudChange, ClusterChange, Deleter, Fault, Instance, InstanceQuery, Kind, Moment, Page, Snapshot,
            Timestamp, Volume, VolumeId, VolumeQuery, VolumeState, Vpc, tags,
        },
    },
    engine::{
        drill::Drilled,
        ports::{CloudRead, Readers},
    },
    sim::{
        link::{Call, Network, NetworkEffect, Steady},
        scene::Driver,
        world::simulate,
    },
};

/// The assumption that a test breaks: how AWS or Kubernetes behaves differently from the normal simulation.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Surprise {
    None,
    ClaimRefused,
    AttachRefused,
    /// EC2's reads show a new attachment too late.
    SlowReads,
    /// EC2 refuses to delete an attached volume, but not with the code `VolumeInUse`.
    OtherCodeForVolumeInUse,
    /// The volume is detached when its claim is deleted, so the provisioner's delete succeeds.
    ProvisionerDetaches,
    DetachDenied,
    /// The provisioner deletes the volume although the janitor has taken over the PV.
    ProvisionerIgnoresTakeover,
    /// The snapshot from before the detach is gone once the volume is deleted.
    FirstSnapshotVanishes,
    SnapshotTagsChanged,
    /// A lookup of a deleted volume returns an empty list, and not an error.
    EmptyLookup,
    RestoredAsAnotherType,
    /// EC2 refuses a repeated CreateVolume, and does not return the volume of the first call.
    TokenForgotten,
    /// A read that filters by volume id fails, as if an unknown id were an error.
    FilterFails,
    /// EC2 refuses to detach a free volume, but with an unexpected code.
    OtherCodeForFreeVolume,
    /// Kubernetes refuses the claim for the restored PV.
    SecondClaimRefused,
    SnapshotDeletionDenied,
}

/// A network that causes one `Surprise`. It refuses a call, or changes the world just after a call.
struct Surprising {
    stage: Stage,
    surprise: Surprise,
    /// When EC2 accepted the attach. Set only for `SlowReads`.
    attached_at: Cell<Option<Timestamp>>,
    volumes_created: Cell<u32>,
}

impl Network for Surprising {
    fn send(&self, call: &Call) -> NetworkEffect {
        use {CloudChange::*, Surprise::*};
        let is_attached = |id: &VolumeId| self.stage.world.ec2.borrow().volumes.get(id).is_some_and(|it| !it.is_free());
        let is_refused = match (self.surprise, call) {
            (ClaimRefused, Call::Cluster(ClusterChange::CreateClaim { .. }))
            | (SecondClaimRefused, Call::Cluster(ClusterChange::CreateClaim { volume_name: Some(_), .. }))
            | (AttachRefused, Call::Cloud(AttachVolume { .. }))
            | (DetachDenied, Call::Cloud(DetachVolume { .. }))
            | (SnapshotDeletionDenied, Call::Cloud(DeleteSnapshot { .. })) => true,
            (OtherCodeForVolumeInUse, Call::Cloud(DeleteVolume { volume })) => is_attached(volume),
            (OtherCodeForFreeVolume, Call::Cloud(DetachVolume { volume, .. })) => !is_attached(volume),
            (TokenForgotten, Call::Cloud(CreateVolume { .. })) => self.volumes_created.get() > 0,
            _ => false,
        };
        NetworkEffect { refusal: is_refused.then_some(Cause::Denied), ..Steady.send(call) }
    }

    fn served(&self, call: &Call, _sent: Timestamp, succeeded: bool) {
        use {CloudChange::*, Surprise::*};
        let (world, pvs) = (&self.stage.world, self.stage.pvs());
        let ec2 = &mut *world.ec2.borrow_mut();
        match (self.surprise, call) {
            _ if !succeeded => {}
            (SlowReads, Call::Cloud(AttachVolume { .. })) => self.attached_at.set(Some(world.now())),
            (TokenForgotten, Call::Cloud(CreateVolume { .. })) => self.volumes_created.set(1),
            (ProvisionerDetaches, Call::Cluster(ClusterChange::Delete { object }))
                if object.kind == Kind::PersistentVolumeClaim =>
            {
                let volume = pvs[0].volume.as_ref().and_then(|id| ec2.volumes.get_mut(id)).unwrap();
                volume.attachments.clear();
                volume.state = VolumeState::Available;
            }
            (ProvisionerIgnoresTakeover, Call::Cloud(CreateSnapshot { volume, .. }))
                if ec2.volumes[volume].is_free() =>
            {
                let deleter: Deleter = Driver::Csi.deleter();
                world.cluster.borrow_mut().edit_pv(&pvs[0].meta.key, |pv| pv.deleter = deleter);
                ec2.volumes.remove(volume);
            }
            (FirstSnapshotVanishes, Call::Cloud(DeleteVolume { .. })) => {
                ec2.snapshots.retain(|_, snapshot| snapshot.tags.contains_key("ebs-janitor/snapshot-free-since"));
            }
            (SnapshotTagsChanged, Call::Cloud(DeleteVolume { .. })) => {
                ec2.snapshots.values_mut().for_each(|snapshot| _ = snapshot.tags.remove(tags::CSI_VOLUME_NAME));
            }
            (RestoredAsAnotherType, Call::Cloud(CreateVolume { .. })) => {
                let restored = ec2.volumes.values_mut().filter(|volume| volume.tags.contains_key(tags::RESTORED_FROM));
                restored.for_each(|volume| volume.shape.volume_type = "standard".into());
            }
            _ => {}
        }
    }
}

/// Wraps the drill's own reads of EC2, to cause the surprises that change the answer to a read.
struct Reads {
    world: Rc<Surprising>,
    real: Rc<dyn CloudRead>,
    /// Whether the drill's sweep has deleted the volume.
    is_past_sweep: Cell<bool>,
}

#[async_trait(?Send)]
impl CloudRead for Reads {
    async fn volumes(&self, query: VolumeQuery<'_>, page: Option<&str>) -> Result<Page<Volume>, Fault> {
        let mut answer = self.real.volumes(query, page).await;
        // The drill allows a read to lag by 30 seconds (`SNAPSHOT_SETTLES`), so a lag of 45 seconds must fail the step.
        let lags = self.world.attached_at.get().is_some_and(|at| self.world.stage.world.now().after(at) < SECOND * 45);
        match (self.world.surprise, query, &mut answer) {
            (Surprise::SlowReads, _, Ok(page)) if lags => page.items.iter_mut().for_each(|it| it.attachments.clear()),
            (Surprise::FilterFails, VolumeQuery::Among(_), _) => {
                return Err(Fault::new(Cause::NotFound, "an id is unknown"));
            }
            (Surprise::EmptyLookup, VolumeQuery::Lookup(_), Err(_)) if self.is_past_sweep.get() => {
                return Ok(Page { items: Vec::new(), next: None, date: None });
            }
            _ => {}
        }
        answer
    }

    async fn instances(&self, query: InstanceQuery<'_>, page: Option<&str>) -> Result<Page<Instance>, Fault> {
        self.real.instances(query, page).await
    }

    async fn snapshots(&self, of: Option<&[VolumeId]>, page: Option<&str>) -> Result<Page<Snapshot>, Fault> {
        // After the sweep, the drill reads the volume's snapshots, and then looks the volume up again. So a read of the
        // snapshots of a deleted volume shows that the sweep is over.
        let is_gone = |id: &VolumeId| !self.world.stage.world.ec2.borrow().volumes.contains_key(id);
        self.is_past_sweep.set(of.is_some_and(|ids| ids.iter().all(is_gone)));
        self.real.snapshots(of, page).await
    }

    async fn eks_clusters(&self, page: Option<&str>) -> Result<Page<String>, Fault> {
        self.real.eks_clusters(page).await
    }

    async fn vpcs(&self, page: Option<&str>) -> Result<Page<Vpc>, Fault> {
        self.real.vpcs(page).await
    }
}

fn drill_with(surprise: Surprise) -> Drilled {
    simulate(async |world| {
        let (attached_at, volumes_created) = Default::default();
        let world = Rc::new(Surprising { stage: Stage::new(world), surprise, attached_at, volumes_created });
        let readers = |readers: Readers| {
            let reads = Reads { world: world.clone(), real: readers.cloud.clone(), is_past_sweep: Cell::new(false) };
            Readers { cloud: Rc::new(reads), ..readers }
        };
        let stop = CancellationToken::new();
        beside_controllers(&world.stage, world.stage.drill(world.clone(), &stop, readers)).await.unwrap()
    })
}

#[test]
fn a_drill_passes_in_the_model() {
    let drilled = drill_with(Surprise::None);
    assert!(drilled.steps.iter().all(|step| step.status == Status::Ok), "{:#?}", drilled.steps);
    assert_eq!(drilled.left_behind, []);
}

#[test]
fn each_broken_assumption_fails_its_own_step_first() {
    use Surprise::*;
    for (surprise, step) in [
        (ClaimRefused, StepName::Provision),
        (AttachRefused, StepName::Attach),
        (SlowReads, StepName::ReadDelay),
        (OtherCodeForVolumeInUse, StepName::DeleteRefused),
        (ProvisionerDetaches, StepName::ProvisionerFails),
        (DetachDenied, StepName::Sweep),
        (ProvisionerIgnoresTakeover, StepName::TakeoverStopsProvisioner),
        (FirstSnapshotVanishes, StepName::SecondSnapshot),
        (SnapshotTagsChanged, StepName::SnapshotTags),
        (EmptyLookup, StepName::LookupUnknownId),
        (RestoredAsAnotherType, StepName::Restore),
        (TokenForgotten, StepName::SameClientToken),
        (FilterFails, StepName::FilterUnknownId),
        (OtherCodeForFreeVolume, StepName::DetachRefused),
        (SecondClaimRefused, StepName::ClaimBinds),
        (SnapshotDeletionDenied, StepName::TidyUp),
    ] {
        let drilled = drill_with(surprise);
        let first_failure = drilled.steps.iter().find(|step| step.status == Status::Failed);
        assert_eq!(first_failure.map(|failed| failed.name), Some(step), "{surprise:?}: {:#?}", drilled.steps);
        // The drill must remove all that it made even after a failure, unless it is denied a call that it needs for
        // that.
        let cannot_tidy = matches!(surprise, DetachDenied | SnapshotDeletionDenied);
        assert_eq!(!drilled.left_behind.is_empty(), cannot_tidy, "{surprise:?}: {:#?}", drilled.steps);
    }
}
