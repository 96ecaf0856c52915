//! Why a deletion does not finish, for `stuck`, `explain` and `wait`. Pure. Volumes are left to
//! the sweep's own judge and planner, so that what these commands say is what a sweep does.

mod chain;
mod claims;
mod explain;
mod forecast;
mod name;
mod namespaces;
mod obstacle;
mod pods;
mod pvs;
mod states;
mod stuck;
#[cfg(test)]
mod tests;
mod text;
mod vigil;

pub use forecast::Leadership;
pub use name::{Name, Sort};
pub use obstacle::Cause;
use obstacle::Obstacle;
pub use vigil::{Outlook, Vigil};

use crate::{
    judge::Judge,
    model::{Moment, Timestamp, roughly},
    ports::one_for_each_fix,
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
    pub flags: ToolFlags,
}

/// For each tool, the flags that aim a suggested command at the cluster and account that were
/// read, each with a leading space.
#[derive(Clone, Debug, Default)]
pub struct ToolFlags {
    pub janitor: String,
    pub kubectl: String,
    pub aws: String,
}

impl ToolFlags {
    pub fn complete(&self, command: String) -> String {
        let flags = match command.split(' ').next() {
            Some("kubectl") => &self.kubectl,
            Some("aws") => &self.aws,
            _ => &self.janitor,
        };
        command + flags
    }
}

impl<'a> Diagnosis<'a> {
    /// Every pod, claim, PV and namespace that is being deleted, or is blocked by a deletion.
    fn obstacles(&self) -> impl Iterator<Item = (Name, Obstacle)> {
        let inventory = self.judge.inventory;
        let named = |sort, meta, obstacle: Option<Obstacle>| obstacle.map(|obstacle| (Name::of(sort, meta), obstacle));
        let pods = inventory.pods.values().filter_map(move |pod| named(Sort::Pod, &pod.meta, self.of_pod(pod)));
        let claims = inventory.claims.values().filter_map(move |c| named(Sort::Claim, &c.meta, self.of_claim(c)));
        let pvs = inventory.pvs.values().filter_map(move |pv| named(Sort::Pv, &pv.meta, self.of_pv(pv)));
        let namespaces =
            inventory.namespaces.values().filter_map(move |n| named(Sort::Namespace, &n.meta, self.of_namespace(n)));
        pods.chain(claims).chain(pvs).chain(namespaces)
    }

    fn obstacle_of(&self, name: &Name) -> Option<Obstacle> {
        let inventory = self.judge.inventory;
        match name.sort {
            Sort::Namespace => self.of_namespace(inventory.namespaces.get(&name.name)?),
            Sort::Pod => self.of_pod(inventory.pods.get(&name.key())?),
            Sort::Claim => self.of_claim(inventory.claims.get(&name.key())?),
            Sort::Pv => self.of_pv(inventory.pvs.get(&name.name)?),
            Sort::VolumeAttachment | Sort::Instance | Sort::Volume => None,
        }
    }

    /// The kind and cause of each stuck object, for the metrics.
    pub fn census(judge: &'a Judge<'a>) -> Vec<(Sort, Cause)> {
        let diagnosis = Self { judge, setting: Setting::default() };
        diagnosis.obstacles().map(|(name, obstacle)| (name.sort, obstacle.cause)).collect()
    }

    fn problems(&self) -> Vec<String> {
        one_for_each_fix(self.judge.inventory.unknown.values())
    }

    fn time_since(&self, moment: Timestamp) -> String {
        roughly(self.judge.now.after(moment))
    }

    fn time_until(&self, moment: Timestamp) -> String {
        roughly(moment.after(self.judge.now))
    }
}
