//! From a case to its verdict: the class, then the holds, then what the policy allows.

use std::rc::Rc;

use super::{Case, Finding, Reason, Verdict, non_orphans};
use crate::domain::{
    advice::Advice,
    inventory::{Absence, Source},
    model::{Action, Class, Kind, PV_PROTECTION, Phase, Pv, Volume, VolumeId, VolumeState},
    name::{Name, ObjectKind},
    stored::{mark::Mark, takeover},
};

impl<'a> Case<'a> {
    pub fn verdict(&self) -> Verdict {
        let class = match self.unless_unreadable(self.class()) {
            Ok(class) => class,
            Err(finding) => return finding.into(),
        };
        let holds = self.holds(class);
        let (action, mut finding) = match holds.first() {
            Some(hold) => (Action::None, hold.clone()),
            None => self.allowed(class),
        };
        if class == Class::StaleAttachment && action == Action::None {
            // That its claim is going matters more than an attachment that is being left alone.
            finding = non_orphans::of_claim(self).unwrap_or(finding);
        }
        Verdict { class: Some(class), action, finding, holds }
    }

    /// Replaces the class or finding if something that it depends on could not be read, or if another account owns the
    /// volume.
    pub(super) fn unless_unreadable(&self, class: Result<Class, Finding>) -> Result<Class, Finding> {
        if let Some(finding) = self.unreadable(is_needed_by_all) {
            return Err(finding);
        }
        if let Some(owner) = self.other_account() {
            let finding =
                Reason::OtherAccount.because(format!("account {owner} owns it, and only shares it with this one"));
            return Err(finding.advising(Advice::DescribeVolume(self.id.clone())));
        }
        let class = class?;
        let templates = |source| matches!(source, Source::Objects(kind) if Kind::WORKLOADS.contains(&kind));
        if let Some(finding) = self.unreadable(|source| class != Class::StaleAttachment && templates(source)) {
            return Err(finding);
        }
        if let Some(host) = self.unread_host() {
            let finding = Reason::Unreadable.because(format!("cannot be judged without reading the instance {host}"));
            return Err(finding.advising(Advice::DescribeInstance(host.clone())));
        }
        Ok(class)
    }

    /// The finding `unreadable`, if a source for which `is_needed` is true could not be read.
    pub(super) fn unreadable(&self, is_needed: impl Fn(Source) -> bool) -> Option<Finding> {
        let source = self.judge.inventory.unknown().find(|source| is_needed(*source))?;
        Some(Reason::Unreadable.because(format!("cannot be judged without reading {source}")).advising(Advice::Doctor))
    }

    /// The volume's class. If the volume is not an orphan, the error says what it is instead.
    fn class(&self) -> Result<Class, Finding> {
        if self.is_claim_read_outdated() {
            return Err(Reason::Unconfirmed.because("its PV is released, and its claim must be read again"));
        }
        if let Some(order) = self.judge.policy.order.discard() {
            return self.class_under_discard(order);
        }
        if self.is_expiring() {
            return Ok(Class::ExpiredClaim);
        }
        let released =
            self.pvs.iter().all(|pv| pv.is_released()) || (self.volume.is_none() && self.has_expired_claim());
        let doubt = self.pvs.iter().find_map(|pv| doubt_about(pv));
        match (self.volume, doubt) {
            (Some(volume), _) if self.pvs.is_empty() => self.class_without_pv(volume),
            (_, Some(doubt)) if released => Err(doubt),
            (None, doubt) => self.class_without_volume(released, doubt.is_some()),
            (Some(_), None) if released => Ok(Class::Released),
            (Some(_), None) if !self.unwanted_attachments().is_empty() && !self.is_deleted_once_free() => {
                Ok(Class::StaleAttachment)
            }
            (Some(_), _) => Err(non_orphans::of_wanted(self)),
        }
    }

    /// Whether Kubernetes would delete the volume as soon as it is free. Such a volume must not be detached as a stale
    /// attachment, because that takes no snapshot. A Bound PV whose claim is gone counts too, because the PV controller
    /// is about to release it.
    pub(super) fn is_deleted_once_free(&self) -> bool {
        let awaits_release = |pv: &'a Pv| pv.deletes && pv.phase == Phase::Bound && self.claims_of(pv).next().is_none();
        self.pvs.iter().any(|pv| pv.is_released() || awaits_release(pv)) || self.conflicting_pv().is_some()
    }

    fn class_without_pv(&self, volume: &Volume) -> Result<Class, Finding> {
        if volume.state != VolumeState::Deleting && self.judge.looks_untracked(volume) {
            Ok(Class::Untracked)
        } else {
            Err(non_orphans::without_pv(volume))
        }
    }

    /// The class of a volume that EC2 does not show. `released` says that its PVs are released for deletion, and
    /// `in_doubt` that one of them has an unknown driver or an invalid volume id.
    pub(super) fn class_without_volume(&self, released: bool, in_doubt: bool) -> Result<Class, Finding> {
        let region = &self.judge.inventory.account.region;
        let elsewhere = self.pvs.iter().find_map(|pv| pv.location_outside(region));
        match (self.absence(), elsewhere) {
            (Some(Absence::Malformed), _) => {
                let finding = Reason::InvalidVolumeId.because("EC2 says that this id is malformed");
                let next = self.pvs.first().map(|pv| Advice::Describe(Name::of(ObjectKind::Pv, &pv.meta)));
                Err(Finding { next, ..finding })
            }
            (Some(Absence::Unlisted | Absence::Gone), _) if self.pvs.is_empty() => {
                Err(Reason::Cleared.because("it is gone"))
            }
            (Some(Absence::Unlisted | Absence::Gone), Some(place)) => {
                Err(Reason::OtherRegion
                    .because(format!("its PV places it in {place}, and this janitor reads {region}")))
            }
            (Some(Absence::Gone), None) if released && self.is_cleared() => {
                Err(Reason::Cleared.because(format!("it is gone, and its PV waits only for {PV_PROTECTION}")))
            }
            (Some(Absence::Gone), None) if released => Ok(Class::Vanished),
            (Some(Absence::Gone), None) => Err(Reason::Lost
                .because("a PV still wants it, but EC2 has no such volume")
                .advising(Advice::History(self.id.clone()))),
            (absence, _) if released || (absence == Some(Absence::Unlisted) && !in_doubt) || self.has_mark() => {
                Err(Reason::Unconfirmed.because("EC2 has not listed it, and has not said that it is gone"))
            }
            _ => Err(non_orphans::of_wanted(self)),
        }
    }

    /// Whether the mark on one of the volume's PVs shows that a removal has begun.
    fn was_started(&self) -> bool {
        self.pvs.iter().filter_map(|pv| Mark::parse(pv.mark.as_ref()?)).any(|mark| mark.last.is_some())
    }

    pub fn has_mark(&self) -> bool {
        self.pvs.iter().any(|pv| pv.mark.is_some())
    }

    /// Whether the janitor has nothing left to clear: the volume has no VolumeAttachment, and each of its PVs is being
    /// deleted and waits only for the PV protection finalizer.
    pub(super) fn is_cleared(&self) -> bool {
        let waits_only_for_protection = |pv: &Rc<Pv>| {
            pv.meta.deleted.is_some() && pv.meta.finalizers.iter().all(|finalizer| finalizer == PV_PROTECTION)
        };
        self.records().next().is_none() && self.pvs.iter().all(waits_only_for_protection)
    }

    /// The action that the policy and any reviewed plan allow for an orphan that has no hold, and the finding to show.
    fn allowed(&self, class: Class) -> (Action, Finding) {
        let policy = self.judge.policy;
        // Clearing the PV and VolumeAttachments is the last step of an expiry, so `released.action` does not limit it.
        let ends_expiry = class == Class::Vanished && self.has_expired_claim();
        let mut action =
            policy.action(class).max(if ends_expiry { policy.action(Class::ExpiredClaim) } else { Action::None });
        if class == Class::Untracked
            && let Some(doubt) = self.judge.doubt_if_virtual()
        {
            return (Action::None, doubt);
        }
        if action == Action::None {
            return (action, self.reported(class));
        }
        if let Some(plan) = &policy.order.scope().plan {
            // Clearing the PV and VolumeAttachments is the last step of a deletion, so a review of that deletion covers
            // it.
            let continues = |reviewed| {
                class == Class::Vanished
                    && matches!(reviewed, Class::Released | Class::ExpiredClaim)
                    && self.was_started()
            };
            match plan.rows.get(self.id) {
                Some(row) if row.class == class || (continues(row.class) && row.action == Action::Delete) => {
                    action = action.min(row.action);
                }
                Some(row) => {
                    return (
                        Action::None,
                        Reason::NotInPlan.because(format!("it was reviewed as {}, and is now {class}", row.class)),
                    );
                }
                None => return (Action::None, Reason::NotInPlan.because("the plan gives it no action")),
            }
        }
        let obstacle = match class {
            Class::Untracked => self.judge.untracked_refusal().cloned(),
            // If a PV is taken over, the janitor still has work to do: it must take a snapshot and hand the PV back.
            Class::Released
                if action == Action::Detach
                    && self.attachments().is_empty()
                    && !self.pvs.iter().any(|pv| takeover::is_taken_over(pv)) =>
            {
                Some(self.awaiting_kubernetes())
            }
            Class::Vanished => self.foreign_finalizer(),
            _ => None,
        };
        obstacle.map_or_else(|| (action, self.described(class)), |finding| (Action::None, finding))
    }

    /// The finding that says why the volume is an orphan of this class.
    fn described(&self, class: Class) -> Finding {
        let hosts = || self.attachments_to_end(class).iter().map(|it| it.host()).collect::<Vec<_>>().join(", ");
        match class {
            Class::Released if self.attachments().is_empty() => {
                Reason::Released.because("Kubernetes released it for deletion, and it is still there")
            }
            Class::Released => Reason::Released
                .because(format!("Kubernetes released it for deletion, and it is still attached to {}", hosts())),
            Class::Discarded => {
                let by = self.judge.policy.order.discard().map_or("", |order| &order.by);
                Reason::Discarded.because(format!("nothing uses it, and {by} ordered it to go"))
            }
            Class::ExpiredClaim | Class::DiscardedClaim => self.described_with_claim(class),
            Class::Vanished => Reason::Vanished.because("the volume is gone, but its released PV still exists"),
            Class::Untracked => Reason::Untracked.because("this cluster provisioned it, and no PV names it"),
            Class::StaleAttachment => {
                Reason::StaleAttachment.because(format!("it is attached to {}, where nothing wants it", hosts()))
            }
        }
    }

    /// The finding for an orphan that the policy only reports. It names the setting that would change this.
    fn reported(&self, class: Class) -> Finding {
        let setting = match class {
            Class::Released => "released.action is detach or delete",
            Class::Vanished => "released.action is delete",
            Class::Discarded | Class::DiscardedClaim => "a person discards it",
            Class::ExpiredClaim => "idle.action is delete",
            Class::Untracked => "untracked.action is delete",
            Class::StaleAttachment => "staleAttachments.action is detach",
        };
        let finding = self.described(class);
        finding.reason.because(format!("{}; only reported unless {setting}", finding.message))
    }

    fn awaiting_kubernetes(&self) -> Finding {
        let reason = Reason::AwaitingKubernetes;
        if let Some(record) = self.records().next() {
            let name = record.meta.name();
            return reason
                .because(format!(
                    "it is detached, but the provisioner will not delete it while VolumeAttachment {name} exists; with released.action: delete the janitor clears both"
                ))
                .advising(Advice::Describe(Name::of(ObjectKind::VolumeAttachment, &record.meta)));
        }
        let describe = Advice::Describe(Name::of(ObjectKind::Pv, &self.pvs[0].meta));
        let message = match self.pvs.iter().find_map(|pv| pv.why_no_provisioner_takes_it()) {
            Some(why) => format!("it is detached, but {why}; set released.action to delete"),
            None => "it is detached, and Kubernetes' provisioner should now delete it".into(),
        };
        reason.because(message).advising(describe)
    }

    /// A finalizer that the janitor may not remove, and that blocks the next object to clear. VolumeAttachments are
    /// cleared before PVs, so a blocked VolumeAttachment also blocks the PV.
    fn foreign_finalizer(&self) -> Option<Finding> {
        let records: Vec<_> = self.records().map(|record| (ObjectKind::VolumeAttachment, &record.meta)).collect();
        let next =
            if records.is_empty() { self.pvs.iter().map(|pv| (ObjectKind::Pv, &pv.meta)).collect() } else { records };
        if next.iter().any(|(_, meta)| meta.is_clearable()) {
            return None;
        }
        let (kind, meta, finalizer) = next
            .iter()
            .find_map(|(kind, meta)| Some((kind, meta, meta.finalizers.iter().find(|f| *f != PV_PROTECTION)?)))?;
        let name = Name::of(*kind, meta);
        let message = format!(
            "the volume is gone, but {name} waits for the finalizer {finalizer}, which the janitor does not remove"
        );
        Some(Reason::BlockedByFinalizer.because(message).advising(Advice::Describe(name)))
    }
}

/// Whether no volume of any class can be judged without this source.
fn is_needed_by_all(source: Source) -> bool {
    match source {
        Source::Objects(kind) => !Kind::WORKLOADS.contains(&kind),
        Source::Account | Source::Volumes | Source::Instances | Source::Clusters => true,
        Source::Snapshots | Source::State => false,
    }
}

/// Why this PV cannot be trusted: its driver is unknown, or its volume id is invalid. Such a PV still protects its
/// volume, but the janitor never acts because of it.
pub fn doubt_about(pv: &Pv) -> Option<Finding> {
    let name = pv.meta.name();
    let finding = if !pv.has_ebs_driver() {
        Reason::UnknownDriver
            .because(format!("PV {name} belongs to {}, which is not a known EBS driver", pv.spec.driver))
    } else if VolumeId::from_handle(&pv.handle).is_none() {
        Reason::InvalidVolumeId
            .because(format!("PV {name} has the volume id {:?}, which is not an EBS volume's", pv.handle))
    } else {
        return None;
    };
    Some(finding.advising(Advice::Describe(Name::of(ObjectKind::Pv, &pv.meta))))
}
