//! The annotation `ebs-janitor/taken-over`: who was to delete a PV before the janitor named itself.

use serde::{Deserialize, Serialize};

use crate::domain::model::{Deleter, Kind, NewDeleter, Pv, Symbol};

const VERSION: u32 = 1;
/// Kubernetes takes a name outside `kubernetes.io/` for an external deleter, and leaves the PV to it.
const JANITOR: &str = "ebs-janitor";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OriginalDeleter {
    v: u32,
    provisioned_by: Option<Symbol>,
    migrated_to: Option<Symbol>,
}

pub fn is_taken_over(pv: &Pv) -> bool {
    pv.deleter.provisioned_by.as_deref() == Some(JANITOR)
}

/// Whether the takeover keeps the provisioner away. A controller may have added `migrated-to` again since the takeover,
/// and the CSI provisioner obeys that annotation.
pub fn stops_provisioner(pv: &Pv) -> bool {
    is_taken_over(pv) && pv.deleter.migrated_to.is_none()
}

fn change(pv: &Pv, deleter: Deleter) -> Option<NewDeleter> {
    (deleter != pv.deleter).then(|| NewDeleter {
        pv: pv.meta.reference(Kind::PersistentVolume),
        version: pv.version.clone(),
        deleter,
    })
}

/// The change that takes the PV over. Returns None if there is nothing to change.
pub fn take_over(pv: &Pv) -> Option<NewDeleter> {
    let Deleter { provisioned_by, migrated_to, taken_over } = pv.deleter.clone();
    let before =
        serde_json::to_string(&OriginalDeleter { v: VERSION, provisioned_by, migrated_to }).expect("it serializes");
    // If the PV is already taken over, keep the first record, because it names the original deleter.
    let taken_over = if is_taken_over(pv) { taken_over } else { Some(before.into()) };
    change(pv, Deleter { provisioned_by: Some(JANITOR.into()), migrated_to: None, taken_over })
}

/// The change that hands the PV back, or None if there is nothing to change. If somebody else has named another deleter
/// since the takeover, that deleter stays.
pub fn hand_back(pv: &Pv) -> Result<Option<NewDeleter>, &'static str> {
    if !is_taken_over(pv) {
        return Ok(change(pv, Deleter { taken_over: None, ..pv.deleter.clone() }));
    }
    let before = pv.deleter.taken_over.as_ref().and_then(|text| serde_json::from_str(text).ok());
    let Some(OriginalDeleter { v: VERSION, provisioned_by, migrated_to }) = before else {
        return Err("its annotation ebs-janitor/taken-over is missing, damaged or from a newer release");
    };
    Ok(change(pv, Deleter { provisioned_by, migrated_to, taken_over: None }))
}
