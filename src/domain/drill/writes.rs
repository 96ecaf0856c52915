//! The writes of a drill. Only the `drill` module can make one, so the gate lets a drill write nothing else.

use super::{LABEL, Plan, SIZE_GIB, Site};
use crate::domain::{
    model::{Claim, CloudChange, ClusterChange, Kind, Pv, Symbol, Volume, VolumeId},
    recovery::blueprint::Blueprint,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Write(pub(super) DrillChange);

#[derive(Clone, Debug, PartialEq)]
pub enum DrillChange {
    Cloud(CloudChange),
    Cluster(ClusterChange),
}

impl Write {
    pub fn change(&self) -> &DrillChange {
        &self.0
    }

    /// The volume that the journal entry for this write names.
    pub fn volume(&self) -> Option<&VolumeId> {
        use CloudChange::{AttachVolume, DeleteVolume, DetachVolume};
        match &self.0 {
            DrillChange::Cloud(AttachVolume { volume, .. } | DetachVolume { volume, .. } | DeleteVolume { volume }) => {
                Some(volume)
            }
            _ => None,
        }
    }

    /// Creates the claim that the provisioner makes the disk for. The drill has no pod, so the claim itself names the
    /// node, as the scheduler would otherwise do.
    pub fn create_claim(plan: &Plan) -> Self {
        Self::claim(plan, Some(plan.site.node.clone()), None)
    }

    /// Creates a claim that binds to the restored PV.
    pub fn create_claim_for(plan: &Plan, restored: &Pv) -> Self {
        Self::claim(plan, None, Some(restored.meta.key.name.clone()))
    }

    fn claim(plan: &Plan, selected_node: Option<Symbol>, volume_name: Option<Symbol>) -> Self {
        Self(DrillChange::Cluster(ClusterChange::CreateClaim {
            claim: plan.claim.clone(),
            label: LABEL,
            storage_class: plan.storage_class.clone(),
            size_gib: SIZE_GIB,
            selected_node,
            volume_name,
        }))
    }

    pub fn delete_claim(claim: &Claim) -> Self {
        Self(DrillChange::Cluster(ClusterChange::Delete { object: claim.meta.reference(Kind::PersistentVolumeClaim) }))
    }

    pub fn attach(volume: &Volume, site: &Site) -> Self {
        let (volume, instance, device) = (volume.id.clone(), site.instance.clone(), site.device.clone());
        Self(DrillChange::Cloud(CloudChange::AttachVolume { volume, instance, device }))
    }

    pub fn detach(volume: &Volume, site: &Site) -> Self {
        let (volume, instance) = (volume.id.clone(), site.instance.clone());
        Self(DrillChange::Cloud(CloudChange::DetachVolume { volume, instance, force: false }))
    }

    pub fn delete_volume(volume: &Volume) -> Self {
        Self(DrillChange::Cloud(CloudChange::DeleteVolume { volume: volume.id.clone() }))
    }

    /// Repeats the CreateVolume call of the drill's restore. That was the first restore of its snapshot, so its client
    /// token had generation 1.
    pub fn repeat_restore(blueprint: &Blueprint) -> Self {
        Self(DrillChange::Cloud(blueprint.create_volume(1)))
    }
}
