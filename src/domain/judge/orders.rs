//! From what a person asks for to an order: which volumes it names, which contexts it needs, and what it may take.

use std::{collections::BTreeSet, time::Duration};

use super::{Case, ClusterStatus, IdleKind, Judge, Reason, identity::carries};
use crate::domain::{
    inventory::Context,
    model::{Action, Class, Key, Moment, Volume, VolumeId, tags},
    name::{Name, ObjectKind},
    policy::{Consent, Discard, DiscardOptions, Order, Policy},
    stored::{
        mark::{DISCARD_LASTS, Mark},
        state::Expedited,
    },
    text::count,
};

/// The targets of a discard, sorted by whose they are.
#[derive(Debug, Default, PartialEq)]
pub struct Targets {
    /// The volumes of the cluster that is being judged.
    pub own: BTreeSet<VolumeId>,
    /// The volumes in `own` that the person named by their claim.
    pub with_claim: BTreeSet<VolumeId>,
    /// The named volumes that have neither a PV in this cluster nor its tag.
    pub others: BTreeSet<VolumeId>,
    /// The PVs and claims that do not exist.
    pub missing: Vec<Name>,
    /// A message for each name that cannot be discarded.
    pub refusals: Vec<String>,
}

/// What `discard --cluster` would take.
#[derive(Debug)]
pub struct Teardown {
    pub volumes: BTreeSet<VolumeId>,
    /// Notes for the person: what the teardown leaves, and what it cannot know.
    pub notes: Vec<String>,
}

impl Judge<'_> {
    pub fn resolve_targets(&self, names: &[Name]) -> Targets {
        let is_own = |id: &VolumeId| {
            let case = self.case(id);
            !case.pvs.is_empty() || case.volume.is_some_and(|volume| self.has_our_tag(&volume.tags))
        };
        let (own, others) = names.iter().filter_map(Name::volume).partition(is_own);
        let mut targets = Targets { own, others, ..Targets::default() };
        let pvs = Vec::from_iter(names.iter().filter(|name| name.kind == ObjectKind::Pv));
        for &name in &pvs {
            let Some(pv) = self.inventory.cluster.pvs.get(&name.name) else {
                targets.missing.push(name.clone());
                continue;
            };
            let Some(id) = &pv.volume else {
                targets.refusals.push(format!("{name} names no EBS volume"));
                continue;
            };
            match self.case(id).pvs.iter().find(|other| pvs.iter().all(|named| named.name != other.meta.name())) {
                // The person may only mean to tidy up after giving the disk a new PV.
                Some(other) if !targets.own.contains(id) => targets.refusals.push(format!(
                    "{name} is not discarded: PV {} names its volume too; to delete the volume anyway, give {id}",
                    other.meta.name()
                )),
                _ => {
                    targets.own.insert(id.clone());
                }
            }
        }
        for name in names.iter().filter(|name| name.kind == ObjectKind::Claim) {
            match self.volume_of_claim(&name.key()) {
                Ok(Some(id)) => {
                    targets.with_claim.insert(id.clone());
                }
                Ok(None) => targets.missing.push(name.clone()),
                Err(why) => targets.refusals.push(format!("{} is not discarded: {why}", name.arguments())),
            }
        }
        targets.own.extend(targets.with_claim.clone());
        targets
    }

    /// The volume that a discard of this claim would take. None if the claim does not exist and no discard of it is
    /// unfinished. The error says why the claim cannot be discarded.
    fn volume_of_claim(&self, key: &Key) -> Result<Option<&VolumeId>, String> {
        let volumes = || self.index.pvs_by_claim.iter(key).filter_map(|pv| pv.volume.as_ref());
        // An unfinished discard comes first. A StatefulSet may have made a new claim of that name, which the person has
        // not been shown.
        if let Some(id) = volumes().find(|id| self.case(id).has_unfinished_claim_discard()) {
            return Ok(Some(id));
        }
        let Some(claim) = self.inventory.cluster.claims.get(key) else { return Ok(None) };
        let belongs_to_claim = |id: &&VolumeId| self.case(id).claims().any(|other| other.meta.uid == claim.meta.uid);
        match (volumes().find(belongs_to_claim), &claim.request) {
            (Some(id), None) => Ok(Some(id)),
            (_, Some(_)) => Err("it has no volume, so there is nothing to snapshot; delete it with kubectl".into()),
            (None, None) => Err("its volume is not an EBS volume".into()),
        }
    }

    /// The volumes that `--idle-for` selects: their claim is idle and has no known use within `span`, or a discard of
    /// their claim is unfinished. Until CloudWatch has been asked, this includes volumes that only CloudWatch can rule
    /// out.
    pub fn claims_idle_for(&self, span: Duration, namespace: Option<&str>) -> BTreeSet<VolumeId> {
        let is_selected = |case: &Case| {
            let is_idle = || {
                case.idle().is_some_and(|idle| idle.kind == IdleKind::Claim)
                    && !case.is_claim_going()
                    && self.now.after(case.last_known_use()) >= span
            };
            namespace.is_none_or(|name| case.claim_keys().iter().any(|key| key.namespace == name))
                && case.pvs.iter().all(|pv| pv.deletes)
                && (case.has_unfinished_claim_discard() || is_idle())
        };
        let named = self.inventory.cluster.pvs.values().filter_map(|pv| pv.volume.as_ref());
        named.filter(|id| is_selected(&self.case(id))).cloned().collect()
    }

    /// What `discard --cluster NAME` would take. This judge's order must have that teardown in its options. The error
    /// says why no volume may be discarded.
    pub fn teardown_of(&self, name: &str) -> Result<Teardown, String> {
        let account = &self.inventory.account;
        let region = &account.region;
        let tagged = account.current_volumes().filter(|volume| carries(&volume.tags, name));
        let (owned, shared): (Vec<_>, Vec<_>) =
            tagged.partition(|volume| tags::clusters_marked(&volume.tags, "owned").any(|owner| owner == name));
        match &self.cluster_statuses()[name] {
            ClusterStatus::Read(position) => {
                let context = &self.inventory.others.neighbours.read[*position].context.name;
                return Err(format!("cluster {name} is alive in {region}: the context {context} answers for it"));
            }
            ClusterStatus::Unread(evidence) => return Err(format!("cluster {name} is alive in {region}: {evidence}")),
            ClusterStatus::Dormant(sign) if !owned.is_empty() => {
                return Err(format!(
                    "cluster {name} may only be asleep in {region}: {sign}; if you know that it is gone, give --gone"
                ));
            }
            ClusterStatus::Dormant(_) | ClusterStatus::Gone => {}
        }
        let mut notes = Vec::from_iter(
            shared.iter().map(|volume| format!("{} is left: its tags name {name}, but not as its owner", volume.id)),
        );
        if owned.is_empty() {
            notes.push(format!("no volume in {region} is owned by a cluster {name}"));
            return Ok(Teardown { volumes: BTreeSet::new(), notes });
        }
        self.require_all_read(&[name], false)
            .map_err(|refusal| format!("no volume of {name} is discarded, since {}", refusal.message))?;
        notes.push(format!(
            "a disk whose PV was Retain is left only if it has the tag {}; without that tag it is discarded like any other",
            tags::RETAINED
        ));
        let unattributed = account.current_volumes().filter(|volume| tags::is_unattributed(&volume.tags)).count();
        notes.push(format!(
            "the snapshots of {name} are left, but for safety snapshots whose time is over, and so is every volume that \
             names no cluster: {region} has {}",
            count(unattributed, "such volume")
        ));
        Ok(Teardown { volumes: owned.into_iter().map(|volume| volume.id.clone()).collect(), notes })
    }

    /// Whether `discard --cluster` would take at least one volume of this cluster, and would leave others only by
    /// design.
    pub fn would_accept_teardown_of(&self, name: &str) -> bool {
        let options = DiscardOptions { teardown: Some(name.into()), ..DiscardOptions::default() };
        let policy = Policy { order: Order::Discard(Discard { options, ..Discard::default() }), ..self.policy.clone() };
        let judge = Judge::indexed(self.inventory, &self.index, &policy, self.now);
        let Ok(teardown) = judge.teardown_of(name) else { return false };
        let refusals = Vec::from_iter(teardown.volumes.iter().filter_map(|id| judge.case(id).refusal_of_discard()));
        refusals.len() < teardown.volumes.len() && refusals.iter().all(|it| it.reason.is_left_by_teardown())
    }

    /// The released volumes that the order covers, and every volume that the order names.
    pub fn volumes_to_expedite(&self) -> BTreeSet<&VolumeId> {
        let mut ids = self.volume_ids();
        ids.retain(|id| self.case(id).is_in_scope() && self.case(id).is_released());
        ids.extend(&self.policy.order.scope().volumes);
        ids
    }

    /// The order to show to the person. Each volume's consent is valid only while the volume and its PVs stay as they
    /// are.
    pub fn order_to_discard(
        &self,
        volumes: &BTreeSet<VolumeId>,
        with_claim: &BTreeSet<VolumeId>,
        by: &str,
        options: &DiscardOptions,
    ) -> Order {
        let class = |id| if with_claim.contains(id) { Class::DiscardedClaim } else { Class::Discarded };
        let consent = |id| Consent::Given { binding: self.case(id).binding(class(id)) };
        let volumes = volumes.iter().map(|id| (id.clone(), consent(id))).collect();
        Order::Discard(Discard { by: by.into(), volumes, with_claim: with_claim.clone(), options: options.clone() })
    }

    /// The order that the person agrees to after seeing this judge's verdicts. Only a volume that was shown with an
    /// action may be deleted. Any other volume stays in the order, without consent, only if it has an old discard mark.
    pub fn agreed_order(&self) -> Order {
        let mut order = self.policy.order.clone();
        if let Order::Discard(discard) = &mut order {
            discard.volumes.retain(|id, consent| {
                let case = self.case(id);
                if case.verdict().action != Action::None {
                    return true;
                }
                *consent = Consent::Withheld;
                case.volume.is_some_and(|volume| volume.tags.contains_key(tags::DISCARD))
            });
        }
        order
    }
}

/// Whether a discard of these volumes, which belong to no live cluster, must read this context even though the person
/// did not ask for it.
pub fn needs_context(volumes: &[Volume], options: &DiscardOptions, context: &Context) -> bool {
    let mut tags_of_volumes = volumes.iter().map(|volume| &volume.tags);
    options.teardown.as_ref().is_some_and(|name| context.has_name(name))
        || tags_of_volumes.any(|tags| {
            tags::clusters_named(tags).any(|name| context.has_name(name))
                || (tags::is_unattributed(tags) && !options.vouches_for(&context.name))
        })
}

impl Case<'_> {
    /// Whether a discard has deleted the volume's claim, but not yet the volume or its PV.
    fn has_unfinished_claim_discard(&self) -> bool {
        let has_begun = match self.volume {
            Some(_) => self.mark_of_claim_discard().is_some_and(|mark| {
                let is_recent = self.judge.now.after(mark.since) < DISCARD_LASTS;
                is_recent && mark.claim_deleted.is_some_and(|asked| self.was_released_by_deletion_at(asked))
            }),
            None => self.snapshots().last().is_some_and(|snapshot| snapshot.is_for_claim) && !self.is_cleared(),
        };
        has_begun && self.is_claim_going()
    }

    /// Whether the volume has a PV, and Kubernetes has released all of its PVs for deletion.
    pub fn is_released(&self) -> bool {
        !self.pvs.is_empty() && self.pvs.iter().all(|pv| pv.is_released())
    }

    /// The order to expedite the removal of this released volume, or why that order cannot be given.
    pub fn order_to_expedite(&self) -> Result<Expedited, String> {
        if !self.is_released() {
            return Err(
                if self.pvs.is_empty() { "no PV names it" } else { "its PV is not released for deletion" }.into()
            );
        }
        let mark = self.mark_as_released();
        // A mark shows that the leader, which reads EC2, saw no hold. Without a mark, the holds that Kubernetes shows
        // decide.
        if mark.is_none()
            && let Some(hold) = self.holds(Class::Released).into_iter().next()
        {
            return Err(hold.message);
        }
        Ok(Expedited {
            at: self.judge.now,
            binding: self.binding(Class::Released),
            failures: mark.as_ref().map_or(0, |mark| mark.failures),
            mark: mark.map(|mark| mark.id()),
        })
    }

    /// The mark on the volume's PV, if it was made for the release of this same PV and claim.
    pub(super) fn mark_as_released(&self) -> Option<Mark> {
        Mark::parse(self.pv()?.mark.as_deref()?).filter(|mark| mark.binding == self.binding(Class::Released))
    }
}

impl Reason {
    /// Whether a discard with these options is meant to leave such a volume, so that this is no failure.
    pub fn is_left_by_design(self, options: &DiscardOptions) -> bool {
        (options.teardown.is_some() && self.is_left_by_teardown())
            || (options.idle_for.is_some() && self.is_hold() && self != Self::NoWitness)
    }

    /// Whether `discard --cluster` leaves such a volume by design, so that this is no failure.
    pub fn is_left_by_teardown(self) -> bool {
        matches!(self, Self::ClusterAlive | Self::Contested | Self::WasRetained | Self::Restored)
    }
}
