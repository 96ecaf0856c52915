//! From what a person asks for to an order: which volumes it names, which contexts it needs, and what it may take.

use std::collections::BTreeSet;

use super::{Case, Judge, Reason, Standing, identity::carries};
use crate::domain::{
    inventory::Context,
    model::{Action, Class, Volume, VolumeId, tags},
    name::{Name, Sort},
    policy::{Consent, Discard, Order, Policy, Terms},
    stored::{mark::Mark, state::Expedited},
    text::count,
};

/// The targets of a discard, sorted by whose they are.
#[derive(Debug, Default, PartialEq)]
pub struct Targets {
    /// The volumes of the cluster at hand.
    pub own: BTreeSet<VolumeId>,
    pub others: BTreeSet<VolumeId>,
    pub missing_pvs: Vec<Name>,
    pub refusals: Vec<String>,
}

/// What `discard --cluster` would take.
#[derive(Debug)]
pub struct Teardown {
    pub volumes: BTreeSet<VolumeId>,
    /// What it leaves, and what it cannot know.
    pub notes: Vec<String>,
}

impl Judge<'_> {
    pub fn sort_targets(&self, names: &[Name]) -> Targets {
        let is_own = |id: &VolumeId| {
            let case = self.case(id);
            !case.pvs.is_empty() || case.volume.is_some_and(|volume| self.has_our_tag(&volume.tags))
        };
        let (own, others) = names.iter().filter_map(Name::volume).partition(is_own);
        let mut targets = Targets { own, others, ..Targets::default() };
        let pvs = Vec::from_iter(names.iter().filter(|name| name.sort == Sort::Pv));
        for &name in &pvs {
            let Some(pv) = self.inventory.cluster.pvs.get(&name.name) else {
                targets.missing_pvs.push(name.clone());
                continue;
            };
            let Some(id) = &pv.volume else {
                targets.refusals.push(format!("{name} names no EBS volume"));
                continue;
            };
            match self.case(id).pvs.iter().find(|other| pvs.iter().all(|named| named.name != other.meta.name())) {
                // The person may only mean to tidy up after giving the disk a new PV.
                Some(other) if !targets.own.contains(id) => targets.refusals.push(format!(
                    "{name} is not discarded: PV {} names its volume too; if the volume is to go, give {id}",
                    other.meta.name()
                )),
                _ => drop(targets.own.insert(id.clone())),
            }
        }
        targets
    }

    /// For a judge whose order has this teardown in its terms. The error is why none of the volumes may go.
    pub fn teardown_of(&self, name: &str) -> Result<Teardown, String> {
        let account = &self.inventory.account;
        let region = &account.region;
        let tagged = account.current_volumes().filter(|volume| carries(&volume.tags, name));
        let (owned, shared): (Vec<_>, Vec<_>) =
            tagged.partition(|volume| tags::clusters_marked(&volume.tags, "owned").any(|owner| owner == name));
        match &self.standings()[name] {
            Standing::Read(place) => {
                let context = &self.inventory.others.neighbours.read[*place].context.name;
                return Err(format!("cluster {name} is alive in {region}: the context {context} answers for it"));
            }
            Standing::Unread(evidence) => return Err(format!("cluster {name} is alive in {region}: {evidence}")),
            Standing::Dormant(sign) if !owned.is_empty() => {
                return Err(format!(
                    "cluster {name} may only be asleep in {region}: {sign}; if you know that it is gone, give --gone"
                ));
            }
            Standing::Dormant(_) | Standing::Gone => {}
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
            "a disk whose PV was Retain is left only if it has the tag {}; any other looks like the rest",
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

    /// Whether `discard --cluster` would take something of this cluster's, and refuse nothing.
    pub fn would_accept_teardown_of(&self, name: &str) -> bool {
        let terms = Terms { teardown: Some(name.into()), ..Terms::default() };
        let policy = Policy { order: Order::Discard(Discard { terms, ..Discard::default() }), ..self.policy.clone() };
        let judge = Judge::indexed(self.inventory, &self.index, &policy, self.now);
        let Ok(teardown) = judge.teardown_of(name) else { return false };
        let refusals = Vec::from_iter(teardown.volumes.iter().filter_map(|id| judge.case(id).refusal_of_discard()));
        refusals.len() < teardown.volumes.len() && refusals.iter().all(|it| it.reason.is_left_by_teardown())
    }

    /// The released volumes that the order covers, and any that it names.
    pub fn volumes_to_expedite(&self) -> BTreeSet<&VolumeId> {
        let mut ids = self.volume_ids();
        ids.retain(|id| self.case(id).is_in_scope() && self.case(id).is_released());
        ids.extend(&self.policy.order.scope().volumes);
        ids
    }

    /// The order to show to the person: these volumes, each bound to what it is now.
    pub fn order_to_discard(&self, volumes: &BTreeSet<VolumeId>, by: &str, terms: &Terms) -> Order {
        let consent = |id| Consent::Given { binding: self.case(id).binding(Class::Discarded) };
        let volumes = volumes.iter().map(|id| (id.clone(), consent(id))).collect();
        Order::Discard(Discard { by: by.into(), volumes, terms: terms.clone() })
    }

    /// What the person agrees to on being shown this judge's verdicts: only what is shown as going may go.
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

/// Whether a discard of these volumes of no live cluster needs this context, though nobody asked for it.
pub fn needs_context(volumes: &[Volume], terms: &Terms, context: &Context) -> bool {
    let mut tags_of_volumes = volumes.iter().map(|volume| &volume.tags);
    terms.teardown.as_ref().is_some_and(|name| context.has_name(name))
        || tags_of_volumes.any(|tags| {
            tags::clusters_named(tags).any(|name| context.has_name(name))
                || (tags::is_unattributed(tags) && !terms.vouches_for(&context.name))
        })
}

impl Case<'_> {
    /// Whether it has a PV, and Kubernetes has decided to delete each.
    pub fn is_released(&self) -> bool {
        !self.pvs.is_empty() && self.pvs.iter().all(|pv| pv.is_released())
    }

    /// The order to expedite its present orphanhood, or why it cannot be given.
    pub fn order_to_expedite(&self) -> Result<Expedited, String> {
        if !self.is_released() {
            return Err(
                if self.pvs.is_empty() { "no PV names it" } else { "its PV is not released for deletion" }.into()
            );
        }
        let mark = self.mark_as_released();
        // A mark is the leader's word, given with EC2 in view. Without one, what Kubernetes shows decides.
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

    /// The mark on its PV, if that was made for this PV and claim.
    pub(super) fn mark_as_released(&self) -> Option<Mark> {
        Mark::parse(self.pv()?.mark.as_deref()?).filter(|mark| mark.binding == self.binding(Class::Released))
    }
}

impl Reason {
    /// Whether `discard --cluster` leaves such a volume by design, so that this is no failure.
    pub fn is_left_by_teardown(self) -> bool {
        matches!(self, Self::ClusterAlive | Self::Contested | Self::WasRetained | Self::Restored)
    }
}
