//! What saved listings do not show, and what an audit must therefore not conclude from them.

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

/// What is missing, or may be missing, from the files of an offline audit.
#[derive(Clone, Debug)]
pub struct Gaps {
    /// The namespaces in which the files show at least one claim.
    with_claims: BTreeSet<Symbol>,
    /// The sources of which the files show nothing. A combined listing does not say whether they were empty or left
    /// out.
    unseen: Vec<Source>,
    /// The sources that the files show in only one namespace, although PVs are bound to claims in other namespaces.
    confined: Vec<(Source, Symbol)>,
    /// Whether `kube-system` is missing. Every cluster has it, so the list of namespaces is then incomplete.
    lacks_namespaces: bool,
    /// Whether no volume in the files is attached. Every node has a root disk, so such a listing was filtered.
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

    /// Fails if the files lack PVs, Nodes or (if `with_volumes` is set) volumes. With no PVs every volume would look
    /// untracked, and with no Nodes no volume would look mounted.
    pub fn require_essentials(&self, with_volumes: bool) -> Result<(), String> {
        let essentials: &[Source] = if with_volumes { &[Source::Volumes, PVS, NODES] } else { &[PVS, NODES] };
        let lacking = essentials.iter().copied().filter(|source| self.unseen.contains(source));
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

    /// Withdraws a finding that is based only on something missing from the files. Adds a warning if missing objects
    /// could hold the volume.
    pub fn qualify(&self, mut judgement: Judgement) -> Judgement {
        let Judgement { verdict, facts, .. } = &mut judgement;
        // With a binding, a reviewed plan would count the grace period from this audit. Files do not prove what was
        // true at that moment, so the binding is left out.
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
                "The files hold none of: {}. If any were left out, a volume that is shown as ready to remove may have a hold.",
                self.unseen_kinds().join(", ")
            ));
        }
        notes.extend(self.confined.iter().map(|(kind, only)| {
            format!("The files hold {kind} of namespace {only} alone. Save them again with kubectl's -A option.")
        }));
        notes
    }

    /// The notes for the report. `unconfirmed` is the number of volumes that a PV names but the files lack.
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
