//! What ends each hold and each cause, and how to do that safely.

use crate::domain::{
    diagnosis::{Cause, WayOut},
    judge::Reason,
};

pub fn of_hold(reason: Reason) -> Option<&'static str> {
    use Reason::*;
    Some(match reason {
        ClaimExists => {
            "If the claim is wanted, set the PV to Retain and remove spec.claimRef.uid, so that they bind again; if the PV has gone, make it again. If not, delete the claim."
        }
        UsedByPod => {
            "The pod must end. Delete it, and let the kubelet finish. If its node is dead, stop the instance; never force the pod off a host that runs."
        }
        NamedByWorkload => {
            "Take the volume out of that template, or delete the workload, once you know that it will not be scaled up again."
        }
        Mounted => {
            "If no pod there uses it, restart that kubelet, which then reports what is truly mounted. If the kubelet is dead, stop the instance."
        }
        NodeNotReady => {
            "Bring the node back, or stop its instance. Deleting the Node proves nothing, and turns this into foreign-instance."
        }
        ForeignInstance => {
            "Ask the instance's owner. Once it is unmounted there, or the instance is stopped, detach it by hand without force."
        }
        RootDevice => "It goes with its instance. If that is no longer needed, terminate it.",
        AwsManaged => "Only the AWS service that manages it can free it. Remove the node or the resource there.",
        Creating => "It ends by itself, as a rule within minutes. After an hour, ask AWS Support.",
        Attaching => {
            "It ends when the attach does, or an hour after it began. Find out who asked for it in CloudTrail."
        }
        ControlPlaneDisk => {
            "It belongs to etcd or to a node. Only if it does not, remove its k8s.io/etcd/* and k8s.io/role/* tags."
        }
        Shared => "Once no other cluster has a PV for it, change its cluster tag from shared to owned.",
        OtherCluster => {
            "If that is this cluster, set clusterName. If not, remove that cluster's tag once it has no PV for the volume."
        }
        Keep => "Whoever set ebs-janitor/keep removes it, or sets it to false.",
        Protected => "Narrow the protect settings of the service, if they were not meant to cover it.",
        ClaimPending => "It ends when the provisioner makes the PV. If the claim is not wanted, delete it.",
        OlderThanCluster => {
            "Find out whether an earlier cluster's data on it is needed. Then give it a PV, or discard it."
        }
        Velero => "Once the restore has ended and is known not to need it, remove its velero.io/* tags.",
        DeleteOnTermination => {
            "It goes with its instance. If it is no disk of that instance's own, turn DeleteOnTermination off."
        }
        WasRetained => "Once its data is known to have been moved, remove its tag ebs-janitor/retained.",
        StillListed => {
            "Kubernetes' attach/detach controller must let go of it. Check that kube-controller-manager and the CSI attacher run, and restart them."
        }
        Owned => {
            "Delete the owner, or have it give up the claim. If it no longer exists, remove the claim's ownerReferences."
        }
        NoWitness => {
            "Give the janitor cloudwatch:GetMetricData. If you know that the claim is unused, discard it by its name."
        }
        WrittenTo => {
            "Find the mount on that instance, with lsblk for example, and unmount it. The hold ends 20 minutes after the last write."
        }
        _ => return None,
    })
}

pub fn of_obstacle(way_out: WayOut) -> &'static str {
    match way_out {
        WayOut::Of(cause) => of_cause(cause),
        WayOut::Hold(reason) => of_hold(reason).unwrap_or_default(),
        WayOut::FreeSlotsOfOrphans => {
            "Detach the orphans with a sweep, or add a node in the disk's zone. Kubernetes then tries again by itself."
        }
        WayOut::AddSlots => of_cause(Cause::NoSlot),
        WayOut::ReleasePodOfOtherNode => {
            "End the pod that has the volume. Give a Deployment with such a claim the strategy Recreate."
        }
        WayOut::ControllerMustDetach => {
            "Kubernetes' attach/detach controller must correct its record. Check that kube-controller-manager runs, and restart it."
        }
        WayOut::StartProvisioner => {
            "The provisioner must run. Install the EBS CSI driver, or read the log of its container csi-provisioner."
        }
        WayOut::ClaimWithoutDisk => {
            "If the disk or a snapshot of it exists, make a PV of that name for it. If not, delete the claim and the pod to start with an empty disk."
        }
        WayOut::RestartPodWithoutDisk => {
            "Delete the pod, so that its successor mounts the disk afresh. If that one waits, stuck names the record to delete."
        }
        WayOut::MovePodOffNode => {
            "Bring the node back. Or stop its instance and delete the pod, so that its successor goes to another node."
        }
    }
}

fn of_cause(cause: Cause) -> &'static str {
    use Cause::*;
    match cause {
        GracePeriod => "It ends by itself, when the pod has shut down or its grace period is over.",
        InstanceDown => "Taint the Node out-of-service, or force-delete the pod, or set stuckPods.action to delete.",
        NodeUnreachable => "Bring the node back, or stop its instance. Never force the pod off a host that runs.",
        NodeGone => {
            "kube-controller-manager removes what is left on a Node that is gone. For a VolumeAttachment that stays, set staleRecords.action to delete."
        }
        KubeletNotFinishing => {
            "End the process or free the mount that the kubelet's log names, or restart that kubelet."
        }
        ClaimTerminating => {
            "Once the old claim has gone, create it anew, or delete the pod so that its controller does."
        }
        AttachedElsewhere => {
            "No pod uses the volume on the other node. With staleAttachments.action: detach, a janitor detaches it after gracePeriod."
        }
        UsedByPod => "The pod must go. To keep the data, first set the PV to Retain.",
        NamespaceGone => "Create the namespace again, and then delete it.",
        BoundToClaim => "It goes when its claim does. To keep the data, first set it to Retain.",
        Held => "Set this PV to Retain, and then delete it, so that only the PV that wants the volume is left.",
        VolumeAttached => "A janitor detaches it once it is due, if its class's action allows that.",
        AttachmentRemaining | AttachmentsRemaining => {
            "The CSI attacher must finish the detach. For a record that EC2 contradicts, set staleRecords.action to delete."
        }
        AwaitingProvisioner => {
            "Its provisioner must run and have the right to delete. With released.action: delete, a janitor does it instead."
        }
        VolumeGone => "With released.action: delete, a janitor clears the PV.",
        Unknown => "Read the object's Events and the CSI driver's log, and repair whatever could not be read here.",
        ContentRemaining => {
            "It goes once all that it holds has gone. Deal with those objects, and leave its own finalizer."
        }
        ApiUnavailable => {
            "Repair the service behind the unavailable APIService, or delete that APIService if it was uninstalled."
        }
        Finalizer => {
            "The controller that owns the finalizer must run. Remove it by hand only if that controller is gone for good."
        }
        AwaitingController => "kube-controller-manager must run and hold its Lease.",
        AttachError => "Remove the cause that the attacher names, and it tries again.",
        Attaching => {
            "The instance's device name is probably wedged. Drain the node and stop or replace its instance, which lets the volume go."
        }
        RecordElsewhere => {
            "The old node's record must go. If that instance is down, taint its Node out-of-service, or delete the Node and set staleRecords.action to delete."
        }
        VolumeLost => {
            "Restore it from a snapshot as a new PV, or delete the claim and the pod to start with an empty disk."
        }
        NoNodeInZone => "Add or uncordon a node in that zone. A volume cannot leave its zone but through a snapshot.",
        DetachError => {
            "Remove the cause that the attacher names, and it tries again. Once EC2 shows the volume free, staleRecords.action: delete clears the record."
        }
        NoDeleter => {
            "With released.action: delete, a janitor deletes an EBS volume and its PV. For any other disk, delete it by hand, and then the PV."
        }
        ClaimMissing => {
            "Create the claim, or correct its name in the pod. To get an old disk back, give the claim that PV as its volumeName."
        }
        ClaimLost => "Make the PV again for that disk, under its old name. Kubernetes then binds the claim again.",
        PvRemembersClaim => "Clear the UID in the PV's claimRef. Kubernetes then binds the PV to the new claim.",
        PvMismatch => {
            "A claim's request cannot be changed. Delete the claim, and create it again for a PV that is free and fits it."
        }
        NoStorageClass => {
            "Create the StorageClass, or mark one as the default. Before Kubernetes 1.28, create the claim again after that."
        }
        ProvisioningFailed => {
            "Remove the cause that the provisioner names, and it tries again. InvalidVolume.NotFound usually means that its role may not use the KMS key."
        }
        SelectedNodeGone => {
            "Remove the claim's annotation volume.kubernetes.io/selected-node. The scheduler then chooses again."
        }
        SchedulerBypassed => {
            "Name the Node on the claim. In the pod's template, use a nodeSelector in place of nodeName."
        }
        NoDriver => "Install the EBS CSI driver, and let its node pods tolerate the taints of that node.",
        NoSlot => {
            "Add a node in the disk's zone, or one of a type with more slots. Delete a pod that is already on a full node, so that it is scheduled again."
        }
        ZoneConflict => {
            "A pod's disks must be in one zone. Restore a snapshot of one into the zone of the other, or delete a claim whose disk is still empty."
        }
        NoNodeFits => {
            "Add a node that fits the pod in that zone, or make room on one. A volume cannot leave its zone but through a snapshot."
        }
        WrongZone => {
            "Give the PV a nodeAffinity for the volume's zone, and delete the pod so that it is scheduled there."
        }
        StillMounted => {
            "Restart that kubelet, which then unmounts the disk and says so. If the mount is busy, end the process that its log names."
        }
        AwaitingAttacher => {
            "The CSI driver's controller must run. Install the driver, or read the log of its container csi-attacher."
        }
        NotAttached => "Delete that VolumeAttachment. Kubernetes makes a new one, and the disk is attached.",
        MountError => {
            "Remove the cause that the kubelet names, such as a wrong fsType or a damaged file system, and it tries again."
        }
        PvGone => {
            "The attacher cannot detach without the PV. If the volume is still attached, unmount and detach it by hand; staleRecords.action: delete then clears the record."
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn every_hold_and_nothing_else_has_a_way_out() {
        assert_eq!(Reason::iter().find(|reason| of_hold(*reason).is_some() != reason.is_hold()), None);
    }
}
