//! Reads the published settings that are not in this run's shared state.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Api, ResourceExt, api::ListParams};

use super::{CALL_TIMEOUT, Cluster, STATE_KEY, home::named, read::text_in};
use crate::{
    domain::{
        model::{Cause, Fault, LEASE_NAME, SETTINGS_NAME, STATE_NAME},
        stored::{
            settings::{Published, Publisher},
            state::State,
        },
    },
    engine::ports::ClusterRead,
};

const SETTINGS_KEY: &str = "settings.yaml";
/// The chart puts this label on its Deployment whenever it publishes settings.
const PUBLISHES_SETTINGS: &str = "ebs-janitor/publishes-settings";

impl Cluster {
    /// If the configuration names a namespace, only that namespace is read. Otherwise the settings of every namespace
    /// are read, because a service in another namespace may have stopped, or may be a dry run that takes no Lease.
    pub(super) async fn read_settings_elsewhere(&self) -> Result<Vec<(Publisher, Published)>, Fault> {
        let (at_home, home) = self.at_home::<ConfigMap>().await?;
        let mut is_home_known = true;
        if self.home.is_searched_for() {
            let other_states =
                ListParams::default().fields(&format!("metadata.name={STATE_NAME},metadata.namespace!={home}"));
            match futures::try_join!(
                self.config_maps_in_all_namespaces(named(SETTINGS_NAME)),
                self.config_maps_in_all_namespaces(other_states)
            ) {
                Ok((of_charts, states)) => return entries_in(of_charts.into_iter().chain(states)),
                Err(fault) if fault.cause != Cause::Denied => return Err(fault),
                // The search is denied. If a Lease shows that the janitors use this namespace, reading it is enough.
                Err(_) => is_home_known = self.lease().await?.is_some(),
            }
        }
        let what = format!("get configmaps/{SETTINGS_NAME} in {home}");
        match self.call(&what, CALL_TIMEOUT, at_home.get_opt(SETTINGS_NAME)).await {
            Ok(map) if is_home_known => entries_in(map),
            Ok(_) => Err(unknown_home(home)),
            // This user may not read the chart's settings. That does no harm if no chart publishes any. The namespace
            // is also the right one: every run must read the shared state here, and a role that allows only that read
            // was written for the janitors' namespace.
            Err(fault) if fault.cause == Cause::Denied && !self.a_chart_publishes().await? => Ok(Vec::new()),
            Err(fault) => Err(fault),
        }
    }

    /// Whether any chart publishes settings. This reads a label on the chart's Deployment, because every audit may list
    /// Deployments, even if it may not read the settings.
    async fn a_chart_publishes(&self) -> Result<bool, Fault> {
        let api = Api::<Deployment>::all(self.client.clone());
        let labelled = ListParams::default().labels(PUBLISHES_SETTINGS);
        Ok(!self.call("list deployments", CALL_TIMEOUT, api.list_metadata(&labelled)).await?.items.is_empty())
    }

    async fn config_maps_in_all_namespaces(&self, params: ListParams) -> Result<Vec<ConfigMap>, Fault> {
        let api = Api::<ConfigMap>::all(self.client.clone());
        Ok(self.call("list configmaps", CALL_TIMEOUT, api.list(&params)).await?.items)
    }
}

fn entries_in(maps: impl IntoIterator<Item = ConfigMap>) -> Result<Vec<(Publisher, Published)>, Fault> {
    let mut entries = Vec::new();
    for map in maps {
        let namespace = map.namespace().unwrap_or_default();
        let name = map.name_any();
        let found = if name == STATE_NAME {
            State::parse(&text_in(map, STATE_KEY)).map(|state| entries.extend(state.settings.entries))
        } else {
            Published::parse(&text_in(map, SETTINGS_KEY)).map(|entry| entries.push((Publisher::Chart, entry)))
        };
        found.map_err(|why| Fault::refusal(format!("ConfigMap {namespace}/{name} {why}")))?;
    }
    Ok(entries)
}

fn unknown_home(home: &str) -> Fault {
    let problem = format!(
        "the namespace {home} has no Lease {LEASE_NAME}, and this user may not search other namespaces for \
         published settings"
    );
    Fault::new(Cause::Denied, problem).fixed_by(format!(
        "set leaderElection.namespace, or grant list on the ConfigMaps {STATE_NAME} and {SETTINGS_NAME}, as the chart does"
    ))
}
