//! Why a claim that names no PV gets no disk.

use super::{Cause, Diagnoser, Name, ObjectKind, Obstacle, WayOut, obstacle};
use crate::domain::{
    advice::Advice,
    model::{
        CSI_DRIVERS, Claim, ClaimRequest, ClueKind, IN_TREE_DRIVER, MINUTE, Moment, Pod, StorageClass, WarningReason,
    },
};

/// The provisioner of a class whose PVs are all made by hand.
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

impl<'a> Diagnoser<'a> {
    pub(super) fn not_provisioned(
        &self,
        claim: &'a Claim,
        request: &ClaimRequest,
        pod: Option<&Pod>,
    ) -> Option<Obstacle> {
        let class_name = request.storage_class.as_deref().unwrap_or_default();
        let class = self.clues.classes.get(class_name);
        let is_bound_by_hand = class_name.is_empty() || class.is_some_and(|it| it.provisioner == NO_PROVISIONER);
        if is_bound_by_hand && let Some(obstacle) = self.pv_of_earlier_claim(claim) {
            return Some(obstacle);
        }
        let provisioner = request.provisioner.as_deref().or(class.map(|class| class.provisioner.as_str()));
        if provisioner.is_some_and(|name| name != IN_TREE_DRIVER && !CSI_DRIVERS.contains(&name)) {
            return None;
        }
        let name = Name::of(ObjectKind::Claim, &claim.meta);
        if let Some(node) = &request.selected_node
            && !self.judge.inventory.cluster.nodes.contains_key(node)
        {
            let message = format!("the scheduler chose the Node {node} for its disk, and that Node no longer exists");
            return Some(
                Cause::SelectedNodeGone.because(message).advising(Advice::SelectNode(claim.meta.key.clone(), None)),
            );
        }
        let is_class_missing = class.is_none() && self.clues.has_all(ClueKind::StorageClass);
        if let Some(error) = self.provisioning_error(claim, class) {
            let next = if is_class_missing { Advice::ListStorageClasses } else { Advice::Describe(name) };
            let message = format!("its disk could not be made: \"{error}\"");
            return Some(Cause::ProvisioningFailed.because(message).advising(next).blaming(class_name));
        }
        if is_class_missing && !class_name.is_empty() {
            let message = format!("it asks for the StorageClass {class_name}, which does not exist");
            return Some(
                Cause::NoStorageClass.because(message).advising(Advice::ListStorageClasses).blaming(class_name),
            );
        }
        // Healthy provisioning shows no progress in its first seconds, so the checks below wait until the pod has
        // waited long.
        let pod = pod.filter(|pod| self.has_waited_long(pod))?;
        if class_name.is_empty() {
            return Some(self.has_no_class(request));
        }
        if let Some(provisioner) = &request.provisioner {
            if self.judge.now.after(claim.meta.created) < MINUTE {
                return None;
            }
            return Some(self.provisioner_is_silent(provisioner));
        }
        match class {
            Some(class) if class.waits_for_pod && request.selected_node.is_none() => self.has_no_node(claim, pod),
            Some(_) => Some(obstacle::awaiting_controller("Kubernetes has not asked a provisioner for its disk")),
            None => self.has_no_node(claim, pod).or_else(|| {
                // The scheduler may have refused the pod for a reason that has nothing to do with disks.
                let is_about_claims =
                    pod.unschedulable.as_ref().is_none_or(|why| why.contains("PersistentVolumeClaim"));
                let message =
                    format!("it is not bound, and no provisioner has been asked for a disk of the class {class_name}");
                is_about_claims.then(|| Cause::Unknown.because(message).advising(Advice::Describe(name)))
            }),
        }
    }

    /// The newest provisioning error of the claim. An error from before the StorageClass was created is ignored,
    /// because it is about an earlier class of that name, or about the class being missing.
    fn provisioning_error(&self, claim: &Claim, class: Option<&StorageClass>) -> Option<&str> {
        let warning = *self.clues.warnings(&claim.meta, WarningReason::ProvisioningFailed).first()?;
        // Times are in whole seconds, so they cannot show that an error came just before the class was created. The
        // text can.
        let says_class_is_missing =
            warning.message.starts_with("storageclass") && warning.message.ends_with("not found");
        if class.is_some_and(|class| warning.last_seen < class.created || says_class_is_missing) {
            return None;
        }
        Some(&warning.message)
    }

    fn has_no_class(&self, request: &ClaimRequest) -> Obstacle {
        let has_default = self.clues.classes.values().any(|class| class.is_default);
        let why = match request.storage_class {
            Some(_) => "it asks for a PV that has no StorageClass, and none fits",
            None if has_default => "it names no StorageClass, and was made before the cluster had a default one",
            None => "it names no StorageClass, and has been given no default one",
        };
        Cause::NoStorageClass.because(format!("{why}, so nothing makes its disk")).advising(Advice::ListStorageClasses)
    }

    fn provisioner_is_silent(&self, provisioner: &str) -> Obstacle {
        let nodes = &self.clues.csi_nodes;
        let is_csi = provisioner != IN_TREE_DRIVER;
        if is_csi && !nodes.is_empty() && nodes.values().all(|node| !node.drivers.contains_key(provisioner)) {
            let message = format!("the CSI driver {provisioner} should make its disk, but no node runs that driver");
            return Cause::NoDriver.because(message).advising(Advice::ListDriverPods).blaming(provisioner);
        }
        let message = format!("Kubernetes has asked {provisioner} for its disk, but no PV has been created");
        let next = if is_csi { Advice::ListDriverPods } else { Advice::CheckControllers };
        Cause::AwaitingProvisioner
            .because(message)
            .advising(next)
            .ended_by(WayOut::StartProvisioner)
            .blaming(provisioner)
    }

    /// The disk of a `WaitForFirstConsumer` class is made only once the scheduler has chosen a Node.
    fn has_no_node(&self, claim: &Claim, pod: &Pod) -> Option<Obstacle> {
        if let Some(node) = &pod.node {
            let message = format!(
                "its disk is made once the scheduler has chosen a Node, but the pod set nodeName to {node} \
                 and so bypassed the scheduler"
            );
            let next = Advice::SelectNode(claim.meta.key.clone(), Some(node.clone()));
            return Some(Cause::SchedulerBypassed.because(message).advising(next));
        }
        let refusal = pod.unschedulable.as_ref()?;
        if let Some(obstacle) = self.scheduler_finds_no_slot(pod, None) {
            return Some(obstacle);
        }
        let is_about_disks = refusal.contains("persistent volumes to bind") || refusal.contains("enough free storage");
        let message = format!("no Node that can take the pod is in a zone that its StorageClass allows: \"{refusal}\"");
        is_about_disks.then(|| Cause::NoNodeFits.because(message).advising(Advice::ListNodesByZone))
    }
}
