//! Why a claim is not bound to the PV that it names, or that was kept for it.

use super::{Cause, Diagnoser, Name, ObjectKind, Obstacle, WayOut, obstacle};
use crate::domain::{
    advice::Advice,
    inventory::Source,
    model::{
        CSI_DRIVERS, Claim, ClaimRequest, IN_TREE_DRIVER, MINUTE, Moment, Pv, PvSpec, Volume, WarningReason,
        affinity_to_zone, pv_manifest, tags,
    },
    recovery::blueprint::is_viable,
    text::some_of,
};

impl<'a> Diagnoser<'a> {
    pub(super) fn not_bound(&self, claim: &'a Claim, pv_name: &str) -> Option<Obstacle> {
        let request = claim.request.as_ref()?;
        let Some(pv) = self.judge.inventory.cluster.pvs.get(pv_name) else {
            return self.pv_is_missing(claim, request, pv_name);
        };
        if !pv.has_ebs_driver() {
            return None;
        }
        if let Some(obstacle) = self.remembers_another_claim(claim, pv) {
            return Some(obstacle);
        }
        let describe = Advice::Describe(Name::of(ObjectKind::Pv, &pv.meta));
        let mismatch = |why: String| {
            Some(Cause::PvMismatch.because(format!("it asks for the PV {pv_name}, {why}")).advising(describe.clone()))
        };
        match &pv.claim {
            Some(other) if other.key != claim.meta.key => {
                return mismatch(format!("which belongs to claim {}", other.key));
            }
            // Kubernetes binds a PV that is reserved for the claim without comparing the two.
            Some(_) => {}
            None => {
                if let Some(warning) = self.clues.warnings(&claim.meta, WarningReason::FailedBinding).first() {
                    return mismatch(format!("which does not fit: \"{}\"", warning.message));
                }
                let wanted = request.storage_class.as_deref().unwrap_or_default();
                if pv.spec.storage_class != wanted {
                    return mismatch(format!("whose StorageClass is {:?}, and not {wanted:?}", pv.spec.storage_class));
                }
            }
        }
        let is_overdue = self.judge.now.after(claim.meta.created.max(pv.meta.created)) >= MINUTE;
        is_overdue.then(|| obstacle::awaiting_controller(&format!("Kubernetes has not bound it to the PV {pv_name}")))
    }

    /// The obstacle for a claim that names no PV, if an earlier claim of the same name left a PV behind.
    pub(super) fn pv_of_earlier_claim(&self, claim: &Claim) -> Option<Obstacle> {
        let pvs = self.judge.index.pvs_by_claim.iter(&claim.meta.key);
        pvs.filter(|pv| pv.has_ebs_driver() && !pv.deletes).find_map(|pv| self.remembers_another_claim(claim, pv))
    }

    fn remembers_another_claim(&self, claim: &Claim, pv: &Pv) -> Option<Obstacle> {
        let old = pv.claim.as_ref()?;
        let old_uid = old.uid.clone().filter(|uid| *uid != claim.meta.uid)?;
        let may_still_exist = self.gaps.as_ref().is_some_and(|gaps| !gaps.shows_claims_of(&old.key.namespace));
        if self.claim_of(pv).is_some() || may_still_exist {
            return None;
        }
        let message = format!(
            "the claimRef of the PV {} still has the UID of an earlier claim, {}, which is gone",
            pv.meta.name(),
            old.key
        );
        let next = Advice::RebindPv { pv: pv.meta.key.name.clone(), old_uid, claim: claim.meta.key.clone() };
        Some(Cause::PvRemembersClaim.because(message).advising(next))
    }

    fn pv_is_missing(&self, claim: &Claim, request: &ClaimRequest, pv_name: &str) -> Option<Obstacle> {
        let inventory = self.judge.inventory;
        let is_its_disk =
            |volume: &&Volume| is_viable(volume) && tags::provisioned_as(&volume.tags).any(|it| it == pv_name);
        let disks = Vec::from_iter(inventory.account.current_volumes().filter(is_its_disk));
        let class = request.storage_class.as_ref().and_then(|name| self.clues.classes.get(name));
        let provisioner = request.provisioner.as_deref().or(class.map(|class| class.provisioner.as_str()));
        let is_of_other_driver = provisioner.is_some_and(|name| name != IN_TREE_DRIVER && !CSI_DRIVERS.contains(&name));
        // A restore may create the claim a moment before its PV.
        let is_new = !request.is_lost && self.judge.now.after(claim.meta.created) < MINUTE;
        if is_new || (is_of_other_driver && disks.is_empty()) {
            return None;
        }
        let lost = |rest: String| Cause::ClaimLost.because(format!("its PV {pv_name} does not exist; {rest}"));
        Some(match disks.as_slice() {
            [] if inventory.lacks(Source::Volumes) => lost("EC2 was not read, so its disk may still be there".into())
                .advising(Advice::Describe(Name::of(ObjectKind::Claim, &claim.meta)))
                .ended_by(WayOut::ClaimWithoutDisk),
            [] => lost("no volume's tags say that it was made for that PV".into())
                .advising(Advice::ListSnapshots)
                .ended_by(WayOut::ClaimWithoutDisk),
            [disk] => match self.judge.case(&disk.id).pv() {
                Some(other) => lost(format!("its disk {} now has the PV {}", disk.id, other.meta.name()))
                    .advising(Advice::Describe(Name::of(ObjectKind::Pv, &other.meta)))
                    .ended_by(WayOut::Of(Cause::PvMismatch)),
                None => lost(format!("its disk {} is still there", disk.id))
                    .advising(Advice::Create(self.manifest_of_lost_pv(claim, request, pv_name, disk))),
            },
            // Backup tools copy a volume's tags, so only a person can say which disk holds the data.
            several => lost(format!("several disks were made for it: {}", some_of(several.iter().map(|it| &it.id))))
                .advising(Advice::DescribeVolume(several[0].id.clone())),
        })
    }

    /// A manifest that creates the claim's lost PV again. The volume mode comes from the claim, so that a raw disk is
    /// not formatted. The `fsType` may be wrong, but that only makes the mount fail.
    fn manifest_of_lost_pv(&self, claim: &Claim, request: &ClaimRequest, pv_name: &str, disk: &Volume) -> String {
        let class = request.storage_class.as_ref().and_then(|name| self.clues.classes.get(name));
        let [standard, auto_mode] = CSI_DRIVERS;
        let driver = match &request.provisioner {
            Some(provisioner) => provisioner.as_str(),
            None if disk.tags.contains_key(tags::AUTO_MODE) => auto_mode,
            None if disk.tags.contains_key(tags::CSI_VOLUME_NAME) => standard,
            None => IN_TREE_DRIVER,
        };
        let spec = PvSpec {
            driver: driver.into(),
            storage_class: request.storage_class.clone().unwrap_or_default(),
            access_modes: request.access_modes.clone(),
            volume_mode: request.volume_mode.clone(),
            fs_type: class.and_then(|class| class.fs_type.clone()),
            partition: None,
            mount_options: class.map(|class| class.mount_options.clone()).unwrap_or_default(),
            node_affinity: Some(affinity_to_zone(&disk.shape.zone)),
            attributes_class: request.attributes_class.clone(),
        };
        let mut manifest = pv_manifest(pv_name, disk.id.as_str(), disk.shape.size_gib, Some(&claim.meta.key), &spec);
        // A claim that was bound before binds again only to a PV whose claimRef has the claim's UID.
        manifest["spec"]["claimRef"]["uid"] = claim.meta.uid.as_str().into();
        manifest.to_string()
    }
}
