//! Asks the API server about itself, and about what the caller may do.

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::{Api, api::PostParams};

use super::{CALL_TIMEOUT, Cluster};
use crate::domain::model::{Fault, Right};

impl Cluster {
    pub async fn version(&self) -> Result<String, Fault> {
        Ok(self.call("get /version", CALL_TIMEOUT, self.client.apiserver_version()).await?.git_version)
    }

    /// The API server's version and address, for a person to read.
    pub async fn describe(&self) -> Result<String, Fault> {
        Ok(format!("Kubernetes {} at {}", self.version().await?, self.connection.server))
    }

    /// Asks whether the caller has this right. The access review is a POST, but the API server stores nothing.
    pub async fn allows(&self, right: &Right) -> Result<bool, Fault> {
        let attributes = ResourceAttributes {
            verb: Some(right.verb.into()),
            group: Some(right.group.into()),
            resource: Some(right.resource.clone()),
            namespace: right.namespace.clone(),
            name: right.name.map(str::to_owned),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let api = Api::all(self.client.clone());
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let params = PostParams::default();
        let answer = self.call("create selfsubjectaccessreviews", CALL_TIMEOUT, api.create(&params, &review)).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}
