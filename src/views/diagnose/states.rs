//! The state of each thing in a chain, in a word or two.

use crate::domain::model::{Claim, Meta, Node, Pod, Pv, Volume, VolumeAttachment};

pub const GONE: &str = "gone";

/// "Terminating" if the object is being deleted, or else `state`. The status does not show a deletion: a deleted
/// pod's phase stays Running to the end.
pub fn unless_terminating(meta: &Meta, state: impl ToString) -> String {
    if meta.deleted.is_some() { "Terminating".into() } else { state.to_string() }
}

pub fn of_namespace(meta: &Meta) -> String {
    unless_terminating(meta, "Active")
}

pub fn of_pod(pod: &Pod) -> String {
    let state = match &pod.node {
        _ if pod.finished => "Finished",
        Some(_) => "Scheduled",
        None => "Pending",
    };
    unless_terminating(&pod.meta, state)
}

pub fn of_claim(claim: &Claim) -> String {
    let state = match &claim.request {
        Some(request) if request.is_lost => "Lost",
        None if claim.volume_name.is_some() => "Bound",
        _ => "Pending",
    };
    unless_terminating(&claim.meta, state)
}

pub fn of_pv(pv: &Pv) -> String {
    unless_terminating(&pv.meta, pv.phase)
}

pub fn of_record(record: &VolumeAttachment) -> String {
    unless_terminating(&record.meta, "Active")
}

pub fn of_node(node: &Node) -> String {
    unless_terminating(&node.meta, if node.ready { "Ready" } else { "NotReady" })
}

pub fn of_volume(volume: Option<&Volume>) -> String {
    volume.map_or("unknown".into(), |volume| volume.state.to_string())
}
