//! Whether a disk holds a file system or raw blocks. A wrong answer loses data: Kubernetes formats a raw disk if its PV
//! says that it holds a file system.

use strum::{Display, EnumString};

use super::Backup;
use crate::domain::{
    model::{CSI_DRIVERS, PvSpec, Symbol, tags},
    stored::snapshot::Recipe,
};

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString)]
#[strum(ascii_case_insensitive)]
pub enum VolumeMode {
    Filesystem,
    Block,
}

/// What the person's flags say about the contents of the disk.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub mode: Option<VolumeMode>,
    pub fs_type: Option<Symbol>,
}

/// The API server gives every PV a mode, so a recipe with none was made without a PV.
fn lacks_volume_mode(spec: &PvSpec) -> bool {
    spec.volume_mode.is_none()
}

impl Layout {
    /// Whether the person has yet to say what is on the disk, so that no PV may be made for it.
    pub fn is_missing_for(&self, backup: &Backup) -> bool {
        backup.usable().is_ok_and(|recipe| lacks_volume_mode(&recipe.spec)) && self.mode_name().is_none()
    }

    /// The backup's recipe, with what only the tags or the person can tell.
    pub fn complete(&self, backup: &Backup) -> Result<Recipe, String> {
        let mut recipe = backup.usable()?.clone();
        let spec = &mut recipe.spec;
        if lacks_volume_mode(spec) {
            if backup.tags.contains_key(tags::AUTO_MODE) {
                // EKS Auto Mode has its own CSI driver, which is the second in the list.
                spec.driver = CSI_DRIVERS[1].into();
            }
            spec.volume_mode = self.mode_name();
        }
        self.check(spec).map_err(|why| format!("the PV of {} {why}; leave that flag out", backup.snapshot.volume))?;
        spec.fs_type = spec.fs_type.take().or(self.fs_type.clone());
        Ok(recipe)
    }

    fn mode_name(&self) -> Option<Symbol> {
        self.mode.or(self.fs_type.as_ref().map(|_| VolumeMode::Filesystem)).map(|mode| mode.to_string().into())
    }

    /// Returns an error if the PV's spec contradicts the person's flags.
    pub fn check(&self, spec: &PvSpec) -> Result<(), String> {
        let pairs =
            [("volumeMode", &spec.volume_mode, self.mode_name()), ("fsType", &spec.fs_type, self.fs_type.clone())];
        pairs.into_iter().try_for_each(|(field, has, said)| match has.clone().zip(said) {
            Some((has, said)) if has != said => Err(format!("has the {field} {has}, not {said}")),
            _ => Ok(()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::recovery::backup::tests::backup;

    fn without_pv() -> Backup {
        let mut backup = backup(1, "shop", "data");
        backup.recipe.as_mut().unwrap().spec.volume_mode = None;
        backup
    }

    #[test]
    fn the_flags_say_what_no_pv_did_and_never_overrule_the_pv() {
        let block = Layout { mode: Some(VolumeMode::Block), fs_type: None };
        let xfs = Layout { mode: None, fs_type: Some("xfs".into()) };
        assert!(Layout::default().is_missing_for(&without_pv()));
        assert!(!Layout::default().is_missing_for(&backup(1, "shop", "data")));
        assert!(!block.is_missing_for(&without_pv()) && !xfs.is_missing_for(&without_pv()));
        assert_eq!(block.complete(&without_pv()).unwrap().spec.volume_mode.unwrap(), "Block");
        let PvSpec { volume_mode, fs_type, .. } = xfs.complete(&without_pv()).unwrap().spec;
        assert_eq!((volume_mode, fs_type), (Some("Filesystem".into()), Some("xfs".into())));
        assert!(block.complete(&backup(1, "shop", "data")).unwrap_err().contains("volumeMode Filesystem, not Block"));
    }

    #[test]
    fn a_disk_of_auto_mode_gets_its_driver_and_one_of_karpenter_does_not() {
        let mut backup = without_pv();
        backup.tags.insert("eks:eks-cluster-name".into(), "prod".into());
        assert_eq!(Layout::default().complete(&backup).unwrap().spec.driver, "ebs.csi.aws.com");
        backup.tags.insert(tags::AUTO_MODE.into(), "true".into());
        assert_eq!(Layout::default().complete(&backup).unwrap().spec.driver, "ebs.csi.eks.amazonaws.com");
    }
}
