//! Reads what a cluster says of the CSI driver's snapshots.

use kube::api::ListParams;

use super::{CALL_TIMEOUT, Cluster};
use crate::{
    adapters::slim,
    domain::{inventory::KnownUses, model::Fault},
};

const GROUP: &str = "snapshot.storage.k8s.io";

impl Cluster {
    /// Lists the API groups first, which needs no right. So a cluster with no snapshot controller needs no right at
    /// all.
    pub(super) async fn read_snapshot_uses(&self) -> Result<KnownUses, Fault> {
        self.connection.refresh().await;
        let mut uses = KnownUses::default();
        for group in self.call("get /apis", CALL_TIMEOUT, self.client.list_api_groups()).await?.groups {
            uses.note_api_group(&group.name);
            if group.name == GROUP
                && let Some(version) = group.preferred_version
            {
                let version = &version.group_version;
                let all = ListParams::default();
                let contents = self.list_resource(version, "volumesnapshotcontents", all, slim::decode_content).await?;
                for content in contents {
                    uses.add(content);
                }
            }
        }
        Ok(uses)
    }
}
