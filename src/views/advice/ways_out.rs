//! The way out of each hold and of each cause: what a person can safely do to end it.

use crate::domain::{
    diagnosis::{Cause, WayOut},
    judge::Reason,
};

/// How to end a hold. Returns `None` if the reason is not a hold.
pub fn of_hold(reason: Reason) -> Option<&'static str> {
    use Reason::*;
    Some(match reason {
        ClaimExists => {
            "If you need the claim, set the PV to Retain and remove its spec.claimRef.uid, so that the two bind again. If the PV is gone, create it again. If you do not need the claim, delete it."
        }
        UsedByPod => {
            "The pod must end. Delete it, and let the kubelet finish. If its node is dead, stop the instance; never force the pod off a host that runs."
        }
        NamedByWorkload => {
            "Make sure that the workload will not be scaled up again. Then remove the volume from its template, or delete the workload."
        }
        Mounted => {
            "If no pod on that node uses the volume, restart the node's kubelet, which then reports what is really mounted. If the kubelet is dead, stop the instance."
        }
        NodeNotReady => {
            "Bring the node back, or stop its instance. Deleting the Node does not help: the hold then becomes foreign-instance."
        }
        ForeignInstance => {
            "Ask the instance's owner. When the volume is unmounted there, or the instance is stopped, detach the volume by hand without force."
        }
        RootDevice => "A root device belongs to its instance. If you no longer need the instance, terminate it.",
        AwsManaged => {
            "Only the AWS service that manages the volume can free it. Remove the node or the resource in that service."
        }
        Creating => {
            "Wait until EC2 has created the volume, which usually takes minutes at most. After an hour, ask AWS Support."
        }
        Attaching => {
            "The hold ends when EC2 has attached the volume, or an hour after the attach began. CloudTrail shows who asked for the attach."
        }
        ControlPlaneDisk => {
            "The tags say that the volume belongs to etcd or to a node. Only if that is wrong, remove its k8s.io/etcd/* and k8s.io/role/* tags."
        }
        Shared => {
            "Make sure that no other cluster has a PV for the volume. Then change its cluster tag from shared to owned."
        }
        OtherCluster => {
            "If the tag names this cluster, set clusterName to that name. If it names another cluster, make sure that the other cluster has no PV for the volume, and then remove the tag."
        }
        Keep => "Ask the person who set ebs-janitor/keep to remove it, or to set it to false.",
        Protected => "If the volume should not be protected, narrow the protect settings of the service.",
        ClaimPending => "The hold ends when the provisioner creates the PV. If you do not need the claim, delete it.",
        OlderThanCluster => {
            "The volume may hold data of an earlier cluster. If you need that data, create a PV for the volume. If not, discard the volume."
        }
        Velero => {
            "Make sure that the Velero restore has ended and does not need the volume. Then remove the volume's velero.io/* tags."
        }
        DeleteOnTermination => {
            "EC2 deletes the volume when its instance is terminated. If the volume does not belong to that instance, turn DeleteOnTermination off."
        }
        WasRetained => "Make sure that the volume's data has been moved. Then remove its tag ebs-janitor/retained.",
        StillListed => {
            "Kubernetes' attach/detach controller must release the volume. Check that kube-controller-manager and the CSI attacher run, and restart them."
        }
        Owned => {
            "Delete the claim's owner, or make the owner give up the claim. If the owner no longer exists, remove the claim's ownerReferences."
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

/// How to free an object that `stuck` or `explain` reports.
pub fn of_obstacle(way_out: WayOut) -> &'static str {
    match way_out {
        WayOut::Of(cause) => of_cause(cause),
        WayOut::Hold(reason) => of_hold(reason).unwrap_or_default(),
        WayOut::FreeSlotsOfOrphans => {
            "Detach the orphans with a sweep, or add a node in the disk's zone. Kubernetes then tries again by itself."
        }
        WayOut::AddSlots => of_cause(Cause::NoSlot),
        WayOut::ReleasePodOfOtherNode => {
            "End the pod that has the volume. If that pod belongs to a Deployment, set the Deployment's strategy to Recreate."
        }
        WayOut::ControllerMustDetach => {
            "Kubernetes' attach/detach controller must correct its record. Check that kube-controller-manager runs, and restart it."
        }
        WayOut::StartProvisioner => {
            "The provisioner must run. Install the EBS CSI driver, or read the log of its container csi-provisioner."
        }
        WayOut::ClaimWithoutDisk => {
            "If the disk or a snapshot of it exists, create a PV for it, with the name that the claim asks for. If not, delete the claim and the pod to start with an empty disk."
        }
        WayOut::RestartPodWithoutDisk => {
            "Delete the pod, so that the new pod mounts the disk again. If the new pod waits, run stuck again: it names the VolumeAttachment to delete."
        }
        WayOut::MovePodOffNode => {
            "Bring the node back. Or stop its instance and delete the pod, so that the new pod goes to another node."
        }
    }
}

fn of_cause(cause: Cause) -> &'static str {
    use Cause::*;
    match cause {
        GracePeriod => "Wait until the pod has shut down, or until its grace period is over.",
        InstanceDown => "Taint the Node out-of-service, or force-delete the pod, or set stuckPods.action to delete.",
        NodeUnreachable => "Bring the node back, or stop its instance. Never force the pod off a host that runs.",
        NodeGone => {
            "kube-controller-manager removes what is left on a Node that is gone. If a VolumeAttachment stays, set staleRecords.action to delete."
        }
        KubeletNotFinishing => {
            "Read the kubelet's log, and end the process or free the mount that it names. Or restart that kubelet."
        }
        ClaimTerminating => {
            "Wait until the old claim is gone. Then create the claim again, or delete the pod so that its controller creates the claim."
        }
        AttachedElsewhere => {
            "No pod uses the volume on the other node. If staleAttachments.action is detach, a janitor detaches the volume after gracePeriod."
        }
        UsedByPod => "The pod must be deleted. To keep the data, first set the PV to Retain.",
        NamespaceGone => "Create the namespace again, and then delete it.",
        BoundToClaim => {
            "Kubernetes deletes the PV after its claim is gone. To keep the data, first set the PV to Retain."
        }
        Held => "Set this PV to Retain, and then delete this PV. The other PV, which still needs the volume, stays.",
        VolumeAttached => {
            "A janitor detaches the volume after the grace period, if the configured action for such volumes is detach or delete."
        }
        AttachmentRemaining | AttachmentsRemaining => {
            "The CSI attacher must finish the detach. If EC2 shows that a VolumeAttachment is wrong, set staleRecords.action to delete."
        }
        AwaitingProvisioner => {
            "The PV's provisioner must run, and must have the right to delete the volume. If released.action is delete, a janitor deletes the volume instead."
        }
        VolumeGone => "If released.action is delete, a janitor removes the PV.",
        Unknown => {
            "Read the object's Events and the CSI driver's log. If this command could not read something, repair that too."
        }
        ContentRemaining => {
            "Kubernetes deletes the namespace when all objects in it are gone. Deal with those objects, and do not remove the namespace's own finalizer."
        }
        ApiUnavailable => {
            "Repair the service behind the unavailable APIService, or delete that APIService if it was uninstalled."
        }
        Finalizer => {
            "The controller that owns the finalizer must run. Remove the finalizer by hand only if that controller will never run again."
        }
        AwaitingController => "kube-controller-manager must run and hold its Lease.",
        AttachError => "Fix the error that the CSI attacher reports. The attacher then tries again.",
        Attaching => {
            "If that state lasts, the instance's device name is probably stuck. Drain the node, and stop or replace its \
             instance. That frees the volume."
        }
        RecordElsewhere => {
            "Kubernetes must stop listing the volume on the old node. If that instance is down, taint its Node out-of-service, or delete the Node and set staleRecords.action to delete."
        }
        VolumeLost => {
            "Restore the volume from a snapshot as a new PV. Or delete the claim and the pod to start with an empty disk."
        }
        NoNodeInZone => "Add or uncordon a node in that zone. Only a snapshot can move a volume to another zone.",
        DetachError => {
            "Fix the error that the CSI attacher reports. The attacher then tries again. If staleRecords.action is delete, a janitor removes the VolumeAttachment once EC2 shows the volume free."
        }
        NoDeleter => {
            "If released.action is delete, a janitor deletes an EBS volume and its PV. Delete any other kind of disk by hand, and then delete its PV."
        }
        ClaimMissing => {
            "Create the claim, or correct its name in the pod. To get an old disk back, set the claim's volumeName to the PV of that disk."
        }
        ClaimLost => "Make the PV again for that disk, under its old name. Kubernetes then binds the claim again.",
        PvRemembersClaim => "Clear the UID in the PV's claimRef. Kubernetes then binds the PV to the new claim.",
        PvMismatch => {
            "A claim's request cannot be changed. Delete the claim, and create it again for a PV that is free and fits it."
        }
        NoStorageClass => {
            "Create the StorageClass, or mark one as the default. If Kubernetes is older than 1.28, you must then create the claim again."
        }
        ProvisioningFailed => {
            "Fix the error that the provisioner reports. The provisioner then tries again. InvalidVolume.NotFound usually means that its role is not allowed to use the KMS key."
        }
        SelectedNodeGone => {
            "Remove the claim's annotation volume.kubernetes.io/selected-node. The scheduler then chooses again."
        }
        SchedulerBypassed => {
            "Set the claim's annotation volume.kubernetes.io/selected-node to the pod's Node. In the pod's template, use a nodeSelector instead of nodeName."
        }
        NoDriver => "Install the EBS CSI driver, and let its node pods tolerate the taints of that node.",
        NoSlot => {
            "Add a node in the disk's zone, or use an instance type with more attachment slots. If the pod is already on a full node, delete the pod so that it is scheduled again."
        }
        ZoneConflict => {
            "A pod's disks must be in one zone. Restore a snapshot of one disk into the zone of the other disk, or delete a claim whose disk is still empty."
        }
        NoNodeFits => {
            "Add a node that fits the pod in that zone, or make room on one. Only a snapshot can move a volume to another zone."
        }
        WrongZone => {
            "Give the PV a nodeAffinity for the volume's zone, and delete the pod so that it is scheduled there."
        }
        StillMounted => {
            "Restart that kubelet, which then unmounts the disk and reports that to Kubernetes. If the mount is busy, end the process that the kubelet's log names."
        }
        AwaitingAttacher => {
            "The CSI driver's controller must run. Install the driver, or read the log of its container csi-attacher."
        }
        NotAttached => "Delete that VolumeAttachment. Kubernetes makes a new one, and the disk is attached.",
        MountError => {
            "Fix the error that the kubelet reports, such as a wrong fsType or a damaged file system. The kubelet then tries again."
        }
        PvGone => {
            "The CSI attacher cannot detach a volume without its PV. If the volume is still attached, unmount and detach it by hand. If staleRecords.action is delete, a janitor then removes the VolumeAttachment."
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
