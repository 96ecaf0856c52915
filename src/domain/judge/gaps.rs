//! What the files do not show, and what must therefore not be concluded from them.

use std::collections::BTreeSet;

use super::{IdleKind, Reason};
use crate::domain::{
    inventory::{Saved, Source},
    judgement::{Facts, Judgement},
    model::{Action, Kind, Phase, Symbol},
    text::count,
};

const PVS: Source = Source::Objects(Kind::PersistentVolume);
const CLAIMS: Source = Source::Objects(Kind::PersistentVolumeClaim);
const PODS: Source = Source::Objects(Kind::Pod);
const NODES: Source = Source::Objects(Kind::Node);
const NAMESPACES: Source = Source::Objects(Kind::Namespace);
const RECORDS: Source = Source::Objects(Kind::VolumeAttachment);

#[derive(Clone, Debug)]
pub struct Gaps {
    with_claims: BTreeSet<Symbol>,
    /// Empty or left out: a combined listing does not say which.
    unseen: Vec<Source>,
    /// Seen in this one namespace, though PVs are bound in others.
    confined: Vec<(Source, Symbol)>,
    /// Every cluster has `kube-system`, so without it the namespaces are not all there.
    lacks_namespaces: bool,
    /// Every node has a root disk, so a listing with no attachment at all was filtered.
    has_only_free_volumes: bool,
}

impl Gaps {
    pub fn in_files(saved: &Saved) -> Self {
        let all = [Source::Volumes, Source::Instances, PVS, NODES, CLAIMS, PODS, NAMESPACES, RECORDS];
        let all = all.into_iter().chain(Kind::WORKLOADS.map(Source::Objects));
        let confined = |kind| {
            let only = saved.namespaces_with(kind).filter(|namespaces| namespaces.len() == 1)?.first()?;
            let bound = saved.inventory.cluster.pvs.values().filter(|pv| pv.phase == Phase::Bound);
            let mut claims = bound.filter_map(|pv| pv.claim.as_ref());
            claims.any(|claim| claim.key.namespace != *only).then(|| (Source::Objects(kind), only.clone()))
        };
        Self {
            unseen: all.filter(|source| !saved.seen.contains_key(source)).collect(),
            confined: [Kind::PersistentVolumeClaim, Kind::Pod].into_iter().filter_map(confined).collect(),
            with_claims: saved.namespaces_with(Kind::PersistentVolumeClaim).cloned().unwrap_or_default(),
            lacks_namespaces: saved.inventory.cluster_uid().is_none(),
            has_only_free_volumes: saved.has_only_free_volumes(),
        }
    }

    /// With no PVs every volume would look untracked, and with no Nodes none would look mounted.
    pub fn require_essentials(&self, with_volumes: bool) -> Result<(), String> {
        let lacking = [Source::Volumes, PVS, NODES]
            .into_iter()
            .skip(usize::from(!with_volumes))
            .filter(|source| self.unseen.contains(source));
        match names(lacking).as_slice() {
            [] => Ok(()),
            names => Err(format!("the files hold no {}, without which nothing can be judged", names.join(" and no "))),
        }
    }

    pub fn unseen_kinds(&self) -> Vec<String> {
        names(self.unseen.iter().copied())
    }

    fn may_lack(&self, source: Source, facts: &Facts) -> bool {
        let is_outside = |only: &str| facts.claim.as_ref().is_some_and(|claim| claim.namespace != only);
        self.unseen.contains(&source) || self.confined.iter().any(|(kind, only)| *kind == source && is_outside(only))
    }

    /// Withdraws a finding that rests only on a gap, and says so where a gap could hide a hold.
    pub fn qualify(&self, mut judgement: Judgement) -> Judgement {
        let Judgement { verdict, facts, .. } = &mut judgement;
        // A plan counts grace from its audit where the binding matches, and files prove nothing about that moment.
        facts.binding = None;
        if self.lacks_namespaces {
            for finding in verdict.holds.iter_mut().chain([&mut verdict.finding]) {
                if finding.reason == Reason::OlderThanCluster {
                    finding.message = "it may be older than this cluster, whose age the files do not show".into();
                }
            }
        }
        let bound = |what| Reason::Bound.because(format!("its PV is bound; the files do not show its {what}"));
        match verdict.finding.reason {
            Reason::ClaimGone if self.may_lack(CLAIMS, facts) => verdict.finding = bound("claim"),
            Reason::NamespaceGone if self.lacks_namespaces => verdict.finding = bound("namespace"),
            _ => {}
        }
        if facts.idle == Some(IdleKind::Claim) && self.may_lack(PODS, facts) {
            *facts = Facts { idle: None, idle_since: None, waste: None, ..facts.clone() };
            if verdict.finding.reason == Reason::Bound {
                verdict.finding = bound("pods");
            }
        }
        let holders = names([CLAIMS, PODS].into_iter().filter(|source| self.may_lack(*source, facts)));
        if verdict.action != Action::None && !holders.is_empty() {
            verdict.finding.message += &format!("; {} that the files do not show could hold it", holders.join(" or "));
        }
        judgement
    }

    /// Whether the files can be trusted to hold this namespace's claims, and the namespace itself.
    pub fn shows_claims_of(&self, namespace: &str) -> bool {
        self.with_claims.contains(namespace)
    }

    pub fn shows_namespaces(&self) -> bool {
        !self.lacks_namespaces
    }

    pub fn notes_on_kinds(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.unseen.is_empty() {
            notes.push(format!(
                "The files hold none of: {}. If any were left out, a volume that is shown as free to go may be held.",
                self.unseen_kinds().join(", ")
            ));
        }
        notes.extend(self.confined.iter().map(|(kind, only)| {
            format!("The files hold {kind} of namespace {only} alone, as kubectl gives them without -A.")
        }));
        notes
    }

    /// `unconfirmed` is how many volumes PVs name and the files lack.
    pub fn notes(&self, has_cluster_name: bool, unconfirmed: usize) -> Vec<String> {
        let mut notes = self.notes_on_kinds();
        if self.unseen.contains(&Source::Instances) {
            let name = if has_cluster_name { "" } else { ", and only clusterName can name the cluster" };
            notes.push(format!("Without EC2 instances no host counts as down{name}."));
        }
        if unconfirmed > 0 && self.has_only_free_volumes {
            notes.push("No volume in the files is attached. If they were filtered to available ones, every stuck volume is missing.".into());
        }
        if unconfirmed > 0 {
            notes.push(format!(
                "The files lack {} that PVs name. Only a live audit can ask EC2 whether a volume is gone.",
                count(unconfirmed, "volume")
            ));
        }
        notes
    }
}

fn names(sources: impl Iterator<Item = Source>) -> Vec<String> {
    sources.map(|source| source.to_string()).collect()
}
