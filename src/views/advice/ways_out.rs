//! What ends each hold and each cause, and how to do that safely.

use crate::{domain::judge::Reason, views::diagnose::Cause};

pub fn of_hold(reason: Reason) -> Option<&'static str> {
    use Reason::*;
    Some(match reason {
        ClaimExists => {
            "If the claim is wanted, set the PV to Retain and remove spec.claimRef.uid, so that they bind again. If not, delete the claim."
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
        _ => return None,
    })
}

pub fn of_cause(cause: Cause) -> &'static str {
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
            "The volume must leave the other node: end the pod there or, if there is none, set staleAttachments.action to detach."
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
        AttachError => {
            "Remove the cause that the attacher names, and it tries again. If the node has no room for the volume, move the pod."
        }
        Attaching => {
            "Cordon the node and move the pod, then reboot or replace the instance, whose device name is probably wedged."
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
