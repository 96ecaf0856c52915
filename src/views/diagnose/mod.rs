//! Why a deletion does not finish, for `stuck`, `explain` and `wait`. Pure. Volumes are left to
//! the sweep's own judge and planner, so that what these commands say is what a sweep does.

use crate::domain::advice::Wording;
mod chain;
mod claims;
mod explain;
mod forecast;
mod namespaces;
mod obstacle;
mod pods;
mod pvs;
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
    views::advice::Commands,
};

pub struct Diagnosis<'a> {
    pub judge: &'a Judge<'a>,
    pub setting: Setting,
}

/// What shapes the advice, and never a cause.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    /// The API server's, such as 34.
    pub minor_version: Option<u32>,
    pub leadership: Leadership,
    pub commands: Commands,
}

impl<'a> Diagnosis<'a> {
    /// Every pod, claim, PV and namespace that is being deleted, or is blocked by a deletion.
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
        pods.chain(claims).chain(pvs).chain(namespaces)
    }

    fn obstacle_of(&self, name: &Name) -> Option<Obstacle> {
        let inventory = self.judge.inventory;
        match name.sort {
            Sort::Namespace => self.of_namespace(inventory.cluster.namespaces.get(&name.name)?),
            Sort::Pod => self.of_pod(inventory.cluster.pods.get(&name.key())?),
            Sort::Claim => self.of_claim(inventory.cluster.claims.get(&name.key())?),
            Sort::Pv => self.of_pv(inventory.cluster.pvs.get(&name.name)?),
            Sort::VolumeAttachment | Sort::Node | Sort::Instance | Sort::Volume => None,
        }
    }

    /// How many objects are stuck, for every kind and cause that there can be.
    pub fn census(judge: &'a Judge<'a>) -> BTreeMap<(Sort, Cause), usize> {
        let all =
            Cause::BY_SORT.into_iter().flat_map(|(sort, causes)| causes.iter().map(move |cause| ((sort, *cause), 0)));
        let mut census = BTreeMap::from_iter(all);
        for (name, obstacle) in (Self { judge, setting: Setting::default() }).obstacles() {
            *census.entry((name.sort, obstacle.cause)).or_default() += 1;
        }
        census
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
