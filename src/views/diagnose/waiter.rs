//! What `wait` waits for. It follows UIDs from one read to the next, since names are reused.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    io::{self, Write},
};

use serde::Serialize;

use super::{Name, ObjectKind, states};
use crate::{
    domain::{
        inventory::{Absence, within},
        judge::Judge,
        model::{Meta, Phase, Pv, Symbol, VolumeId, tags},
        text::{printable, some_of},
    },
    views::report::table::columns,
};

/// Follows the target of `wait`, and its volumes, over many reads of the cluster.
pub struct Waiter {
    target: Name,
    with_volumes: bool,
    /// The target's UID at the first read. `None` before that read, and `Some(None)` if the target was already gone.
    uid: Option<Option<Symbol>>,
    /// The UIDs of the claims that were seen in the target namespace.
    claims: BTreeSet<Symbol>,
    /// The target's PVs by UID, each as it was last seen. They are remembered because a PV may go before its volume.
    pvs: BTreeMap<Symbol, Pv>,
}

/// The report of `wait`: what still exists, what will not be deleted, and what is gone.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitStatus {
    /// Whether the target was there at the first read. If not, its name may be a typo.
    pub existed: bool,
    pub remaining: Vec<AwaitedObject>,
    pub kept: Vec<AwaitedObject>,
    pub gone: Vec<Name>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct AwaitedObject {
    #[serde(flatten)]
    pub name: Name,
    /// The state of what remains, or why a volume is kept.
    pub message: String,
}

impl fmt::Display for AwaitedObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.message)
    }
}

impl Waiter {
    pub fn new(target: Name, with_volumes: bool) -> Self {
        Self { target, with_volumes, uid: None, claims: BTreeSet::new(), pvs: BTreeMap::new() }
    }

    /// Adds a read of Kubernetes. That read must have listed the namespaces last. Otherwise its claims and PVs could
    /// belong to a newer namespace of the same name than the one that it shows.
    pub fn follow(&mut self, judge: &Judge) {
        let inventory = judge.inventory;
        let current = self.object_with_target_name(judge).map(|meta| meta.uid.clone());
        let is_replaced = current.is_some() && *self.uid.get_or_insert(current.clone()) != current;
        self.uid.get_or_insert(None);
        if self.target.kind == ObjectKind::Namespace && !is_replaced {
            self.claims
                .extend(within(&inventory.cluster.claims, &self.target.name).map(|claim| claim.meta.uid.clone()));
        }
        if !self.with_volumes {
            return;
        }
        for pv in inventory.cluster.pvs.values() {
            let belongs = match (self.target.kind, &pv.claim) {
                (ObjectKind::Pv, _) => pv.meta.key.name == self.target.name && !is_replaced,
                (ObjectKind::Namespace, Some(claim)) if is_replaced => {
                    claim.uid.as_ref().is_some_and(|uid| self.claims.contains(uid))
                }
                (ObjectKind::Namespace, Some(claim)) => claim.key.namespace == self.target.name,
                _ => false,
            };
            if belongs {
                self.claims.extend(pv.claim.as_ref().and_then(|claim| claim.uid.clone()));
            }
            if belongs || self.pvs.contains_key(&pv.meta.uid) {
                self.pvs.insert(pv.meta.uid.clone(), Pv::clone(pv));
            }
        }
    }

    /// The volumes that EC2 must be asked about.
    pub fn volumes(&self, judge: &Judge) -> BTreeSet<VolumeId> {
        let awaited = self.pvs.values().filter(|pv| self.kept_by_pv(pv, judge).is_none());
        let ids = awaited.filter_map(|pv| visible_volume(pv, judge)).cloned().chain(self.target.volume());
        ids.filter(|id| judge.inventory.account.absent.get(id) != Some(&Absence::Gone)).collect()
    }

    pub fn status<'a>(&'a self, judge: &'a Judge<'a>) -> WaitStatus {
        let mut status = WaitStatus { existed: matches!(self.uid, Some(Some(_))), ..WaitStatus::default() };
        let original = self.object_with_target_name(judge).filter(|meta| self.uid == Some(Some(meta.uid.clone())));
        match (self.target.volume(), original) {
            (Some(id), _) => status.add_volume(&id, judge),
            (None, Some(meta)) => status.remaining = self.object_and_contents(meta, judge),
            (None, None) => status.gone.push(self.target.clone()),
        }
        for pv in self.pvs.values() {
            let volume = visible_volume(pv, judge);
            let name =
                volume.map_or_else(|| Name::of(ObjectKind::Pv, &pv.meta), |id| Name::new(ObjectKind::Volume, id));
            let exists =
                judge.inventory.cluster.pvs.get(pv.meta.name()).is_some_and(|found| found.meta.uid == pv.meta.uid);
            match (self.kept_by_pv(pv, judge).or_else(|| self.kept_by_others(volume?, judge)), volume) {
                _ if status.contains(&name) => {}
                (Some(why), _) => status.kept.push(AwaitedObject { name, message: why }),
                (None, Some(id)) => status.add_volume(id, judge),
                // EC2 cannot be asked about this disk. Wait for the PV, which the provisioner removes after the disk.
                (None, None) if exists => status.remaining.push(AwaitedObject { name, message: states::of_pv(pv) }),
                (None, None) => status.gone.push(name),
            }
        }
        status
    }

    /// The object that has the target's name now. It may be a newer object than the target.
    fn object_with_target_name<'a>(&self, judge: &Judge<'a>) -> Option<&'a Meta> {
        match self.target.kind {
            ObjectKind::Namespace => {
                judge.inventory.cluster.namespaces.get(&self.target.name).map(|namespace| &namespace.meta)
            }
            ObjectKind::Pv => judge.inventory.cluster.pvs.get(&self.target.name).map(|pv| &pv.meta),
            _ => None,
        }
    }

    fn object_and_contents(&self, meta: &Meta, judge: &Judge) -> Vec<AwaitedObject> {
        let inventory = judge.inventory;
        let name = self.target.clone();
        let state = inventory.cluster.pvs.get(meta.name()).filter(|pv| pv.meta.uid == meta.uid);
        let message = match state {
            Some(pv) if pv.is_released() => states::of_pv(pv),
            _ => states::unless_terminating(meta, "nobody has asked to delete it"),
        };
        let mut entries = vec![AwaitedObject { name, message }];
        if self.target.kind == ObjectKind::Namespace && meta.deleted.is_some() {
            let entry = |kind, meta, message| AwaitedObject { name: Name::of(kind, meta), message };
            entries.extend(
                within(&inventory.cluster.pods, meta.name())
                    .map(|pod| entry(ObjectKind::Pod, &pod.meta, states::of_pod(pod))),
            );
            entries.extend(
                within(&inventory.cluster.claims, meta.name())
                    .map(|c| entry(ObjectKind::Claim, &c.meta, states::of_claim(c))),
            );
        }
        entries
    }

    /// Why the PV's disk will not be deleted, if the PV itself is the reason.
    fn kept_by_pv(&self, pv: &Pv, judge: &Judge) -> Option<String> {
        let claim_uid = pv.claim.as_ref().and_then(|claim| claim.uid.as_ref());
        let why = if !pv.deletes {
            "has the reclaim policy Retain".into()
        } else if pv.keep {
            format!("has the annotation {}", tags::KEEP)
        } else if judge.protection.keeps_disk_of(pv) {
            "matches the protect settings".into()
        } else if matches!(pv.phase, Phase::Pending | Phase::Available) && claim_uid.is_none() {
            "is bound to no claim, so Kubernetes does not delete its disk".into()
        } else if claim_uid.is_some_and(|uid| !self.claims.contains(uid)) {
            "has been given to another claim".into()
        } else {
            return None;
        };
        Some(format!("{} {why}", Name::of(ObjectKind::Pv, &pv.meta)))
    }

    /// Why the volume will not be deleted, if another PV or the volume's tags are the reason.
    fn kept_by_others<'a>(&self, id: &'a VolumeId, judge: &'a Judge<'a>) -> Option<String> {
        let case = judge.case(id);
        let volume = case.volume?;
        if let Some(other) = case.pvs.iter().find(|pv| !self.pvs.contains_key(&pv.meta.uid) && !pv.is_released()) {
            Some(format!("{} names it too", Name::of(ObjectKind::Pv, &other.meta)))
        } else if case.is_kept_or_protected() {
            Some(format!("its tags match {} or the protect settings", tags::KEEP))
        } else if case.pvs.is_empty() && volume.tags.contains_key(tags::RETAINED) {
            Some("its PV was Retain, kept or protected when last seen".into())
        } else {
            None
        }
    }
}

/// The PV's volume, if it is one that EC2 can be asked about here.
fn visible_volume<'p>(pv: &'p Pv, judge: &Judge) -> Option<&'p VolumeId> {
    let is_visible = pv.has_ebs_driver() && pv.location_outside(&judge.inventory.account.region).is_none();
    if is_visible { pv.volume.as_ref() } else { None }
}

impl WaitStatus {
    /// Lists the volume as gone or as remaining. It counts as gone only if EC2 has answered NotFound.
    fn add_volume(&mut self, id: &VolumeId, judge: &Judge) {
        let name = Name::new(ObjectKind::Volume, id);
        let volume = judge.inventory.account.volume(id);
        if judge.inventory.account.absent.get(id) == Some(&Absence::Gone) {
            return self.gone.push(name);
        }
        let host =
            volume.and_then(|volume| volume.attachments.iter().find_map(|a| Some((a.state, a.instance.as_ref()?))));
        let message =
            host.map_or_else(|| states::of_volume(volume), |(state, instance)| format!("{state}, on {instance}"));
        self.remaining.push(AwaitedObject { name, message });
    }

    fn contains(&self, name: &Name) -> bool {
        self.gone.contains(name) || self.remaining.iter().chain(&self.kept).any(|entry| entry.name == *name)
    }

    pub fn summary(&self) -> String {
        some_of(&self.remaining)
    }

    pub fn write_table(&self, out: &mut dyn Write, target: &Name) -> io::Result<()> {
        for name in &self.gone {
            let was_never_seen = name == target && !self.existed && target.kind != ObjectKind::Volume;
            writeln!(out, "{name} {}", if was_never_seen { "does not exist" } else { "is gone" })?;
        }
        for AwaitedObject { name, message } in &self.kept {
            writeln!(out, "{name} is kept: {}", printable(message))?;
        }
        if self.remaining.is_empty() {
            return Ok(());
        }
        let rows = self.remaining.iter().map(|entry| [entry.name.to_string(), entry.message.clone()]);
        columns(["REMAINING", "STATE"], rows).iter().try_for_each(|line| writeln!(out, "{line}"))
    }
}
