//! Why a deletion does not finish, for `stuck`, `explain` and `wait`. Pure. Volumes are left to
//! the sweep's own judge and planner, so that what these commands say is what a sweep does.

use crate::{
    domain::judge::Gaps,
    domain::{
        advice::Wording,
        model::{MINUTE, Phase},
    },
};
mod attachments;
mod chain;
mod claims;
mod explain;
mod forecast;
mod namespaces;
mod obstacle;
mod pods;
mod pvs;
mod starting;
mod states;
mod stuck;
#[cfg(test)]
mod tests;
mod text;
mod waiter;

use std::collections::BTreeMap;

pub use forecast::Leadership;
pub use obstacle::Cause;
use obstacle::Obstacle;
pub use waiter::{Outlook, Waiter};

use crate::{
    domain::{
        advice::Advice,
        judge::Judge,
        model::{Moment, Timestamp, one_for_each_fix, roughly},
        name::{Name, Sort},
    },
    views::{advice::Commands, report::without_leader},
};

pub struct Diagnosis<'a> {
    pub judge: &'a Judge<'a>,
    pub setting: Setting,
}

/// What a diagnosis knows beyond the inventory.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    /// The API server's, such as 34.
    pub minor_version: Option<u32>,
    pub leadership: Leadership,
    pub commands: Commands,
    /// Set if the inventory is of saved listings.
    pub gaps: Option<Gaps>,
}

impl<'a> Diagnosis<'a> {
    /// Every object that is being deleted, is blocked by a deletion, or waits for a volume.
    fn obstacles(&self) -> impl Iterator<Item = (Name, Obstacle)> {
        let inventory = self.judge.inventory;
        let named = |sort, meta, obstacle: Option<Obstacle>| obstacle.map(|obstacle| (Name::of(sort, meta), obstacle));
        let pods = inventory.cluster.pods.values().filter_map(move |pod| named(Sort::Pod, &pod.meta, self.of_pod(pod)));
        let claims =
            inventory.cluster.claims.values().filter_map(move |c| named(Sort::Claim, &c.meta, self.of_claim(c)));
        let pvs = inventory.cluster.pvs.values().filter_map(move |pv| named(Sort::Pv, &pv.meta, self.of_pv(pv)));
        let namespaces = inventory
            .cluster
            .namespaces
            .values()
            .filter_map(move |n| named(Sort::Namespace, &n.meta, self.of_namespace(n)));
        let records = inventory
            .cluster
            .attachments
            .values()
            .filter_map(move |r| named(Sort::VolumeAttachment, &r.meta, self.of_record(r)));
        let nodes = inventory.cluster.nodes.values().filter_map(move |n| named(Sort::Node, &n.meta, self.of_node(n)));
        pods.chain(claims).chain(pvs).chain(records).chain(nodes).chain(namespaces)
    }

    fn obstacle_of(&self, name: &Name) -> Option<Obstacle> {
        let inventory = self.judge.inventory;
        match name.sort {
            Sort::Namespace => self.of_namespace(inventory.cluster.namespaces.get(&name.name)?),
            Sort::Pod => self.of_pod(inventory.cluster.pods.get(&name.key())?),
            Sort::Claim => self.of_claim(inventory.cluster.claims.get(&name.key())?),
            Sort::Pv => self.of_pv(inventory.cluster.pvs.get(&name.name)?),
            Sort::VolumeAttachment => self.of_record(inventory.cluster.attachments.get(&name.name)?),
            Sort::Node => self.of_node(inventory.cluster.nodes.get(&name.name)?),
            Sort::Instance | Sort::Volume => None,
        }
    }

    /// Whether it is under a minute into a deletion that will end by itself, if all goes well.
    fn is_in_progress(&self, name: &Name, obstacle: &Obstacle) -> bool {
        let has_failed = name.sort == Sort::Pv && self.judge.inventory.cluster.pvs[&name.name].phase == Phase::Failed;
        let gives_way = |link: &Name| match self.obstacle_of(link) {
            Some(deeper) => deeper.cause == Cause::GracePeriod || self.is_in_progress(link, &deeper),
            None => !link.sort.is_namespaced(),
        };
        obstacle.cause.is_routine()
            && !has_failed
            && obstacle.since.is_some_and(|since| self.judge.now.after(since) < MINUTE)
            && obstacle.waits_for.as_ref().is_none_or(gives_way)
    }

    /// With no better advice, a look at the object itself.
    fn next_for(&self, name: &Name, advice: Option<Advice>) -> Option<String> {
        let look = || name.volume().map_or_else(|| Advice::Describe(name.clone()), Advice::DescribeVolume);
        self.word(Some(&advice.unwrap_or_else(look)))
    }

    /// How many objects are stuck, for every kind and cause that there can be.
    pub fn census(judge: &'a Judge<'a>) -> BTreeMap<(Sort, Cause), usize> {
        let all =
            Cause::BY_SORT.into_iter().flat_map(|(sort, causes)| causes.iter().map(move |cause| ((sort, *cause), 0)));
        let mut census = BTreeMap::from_iter(all);
        let diagnosis = Self { judge, setting: Setting::default() };
        for (name, obstacle) in diagnosis.obstacles() {
            let is_stuck = obstacle.cause == Cause::GracePeriod || !diagnosis.is_in_progress(&name, &obstacle);
            *census.entry((name.sort, obstacle.cause)).or_default() += usize::from(is_stuck);
        }
        census
    }

    /// Nothing but a janitor deletes a PV that is taken over.
    fn note_on_takeovers(&self) -> Option<String> {
        let is_vacant = self.setting.leadership == Leadership::Vacant;
        if is_vacant { without_leader(self.judge, &self.setting.commands) } else { None }
    }

    fn problems(&self) -> Vec<String> {
        one_for_each_fix(self.judge.inventory.faults().values())
    }

    fn word(&self, advice: Option<&Advice>) -> Option<String> {
        advice.map(|advice| self.setting.commands.command(advice))
    }

    fn time_since(&self, moment: Timestamp) -> String {
        roughly(self.judge.now.after(moment))
    }

    fn time_until(&self, moment: Timestamp) -> String {
        roughly(moment.after(self.judge.now))
    }
}
