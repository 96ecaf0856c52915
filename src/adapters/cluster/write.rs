//! The calls that change something in Kubernetes.

use std::fmt::Debug;

use std::rc::Rc;

use async_trait::async_trait;
use k8s_openapi::{
    api::{
        coordination::v1::{Lease, LeaseSpec},
        core::v1::{self as core, ConfigMap},
    },
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta, Time},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::NamespaceResourceScope,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{CALL_TIMEOUT, CONFIG_HASH, Cluster, STATE_KEY, collection, errors::undecodable};
use crate::domain::model::pv_manifest;
use crate::{
    adapters::slim::api_versions,
    domain::model::{
        Cause, ClusterChange, Fault, Kind, LEASE_NAME, LeaseRecord, NewDeleter, ObjectRef, SELECTED_NODE, STATE_NAME,
        Symbol, tags,
    },
    engine::ports::{ClusterWrite, KubeEvent, LeasePorts},
};

const COMPONENT: &str = "ebs-janitor";

fn collection_of(object: &ObjectRef) -> kube::core::Request {
    let namespace = Some(object.key.namespace.as_str()).filter(|namespace| !namespace.is_empty());
    collection(api_versions(object.kind)[0], object.kind, namespace)
}

fn merge_patch(object: &ObjectRef, patch: Value) -> Result<http::Request<Vec<u8>>, kube::core::request::Error> {
    let params = PatchParams { field_manager: Some(COMPONENT.into()), ..PatchParams::default() };
    collection_of(object).patch(&object.key.name, &params, &Patch::Merge(patch))
}

impl Cluster {
    /// Creates the object, or replaces the version that its metadata names. Returns the new resourceVersion.
    async fn put<K>(&self, object: K) -> Result<String, Fault>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
    {
        let (api, home) = self.at_home::<K>().await?;
        let params = PostParams::default();
        let is_new = object.resource_version().is_none();
        let what = format!("{} {} in {}", if is_new { "create" } else { "update" }, K::plural(&()), home);
        let call = async {
            if is_new {
                api.create(&params, &object).await
            } else {
                api.replace(&object.name_any(), &params, &object).await
            }
        };
        match self.call(&what, CALL_TIMEOUT, call).await {
            Err(fault) if is_new && fault.cause == Cause::NotFound => {
                Err(Fault::refusal(format!("the namespace {home} does not exist"))
                    .fixed_by("create it, or change leaderElection.namespace"))
            }
            result => Ok(result?.resource_version().unwrap_or_default()),
        }
    }
}

/// The metadata of an object that the janitor owns: the Lease or the shared state.
fn own_metadata(name: &str, version: Option<&str>) -> ObjectMeta {
    let labels = [("app.kubernetes.io/name".to_owned(), COMPONENT.to_owned())].into();
    ObjectMeta {
        name: Some(name.into()),
        resource_version: version.map(str::to_owned),
        labels: Some(labels),
        ..ObjectMeta::default()
    }
}

#[async_trait(?Send)]
impl ClusterWrite for Cluster {
    fn ports_for_another_thread(&self) -> Option<LeasePorts> {
        let (connection, home) = (self.connection.follower(), self.home.clone());
        Some(Box::new(move || {
            let cluster = Rc::new(Cluster::over(connection, home));
            (cluster.clone(), cluster)
        }))
    }

    async fn apply(&self, change: &ClusterChange) -> Result<Vec<Symbol>, Fault> {
        let (what, request) = match change {
            // A UID cannot be changed, so a patch that names the UID fails on any other object of that name. A
            // resourceVersion would do that too, but would also fail whenever the status changes.
            ClusterChange::Annotate { pv, mark } => (
                format!("patch {}", pv.kind),
                merge_patch(
                    pv,
                    json!({"metadata": {"uid": pv.uid, "annotations": {tags::MARK: mark, tags::PROBE: null}}}),
                ),
            ),
            ClusterChange::Probe { pv, nonce } => (
                format!("patch {}", pv.kind),
                merge_patch(pv, json!({"metadata": {"uid": pv.uid, "annotations": {tags::PROBE: nonce}}})),
            ),
            ClusterChange::SetDeleter(NewDeleter { pv, version, deleter }) => {
                let annotations = json!({
                    "pv.kubernetes.io/provisioned-by": deleter.provisioned_by,
                    "pv.kubernetes.io/migrated-to": deleter.migrated_to,
                    tags::TAKEN_OVER: deleter.taken_over,
                });
                let metadata = json!({"uid": pv.uid, "resourceVersion": version, "annotations": annotations});
                (format!("patch {}", pv.kind), merge_patch(pv, json!({"metadata": metadata})))
            }
            ClusterChange::MarkRecord { object, mark } => (
                format!("patch {}", object.kind),
                merge_patch(object, json!({"metadata": {"uid": object.uid, "annotations": {tags::STALE: mark}}})),
            ),
            ClusterChange::WarnClaim { claim, warning } => {
                let annotations = json!({
                    tags::EXPIRES: warning.as_ref().map(|warning| warning.expires),
                    tags::EXPIRES_NOTE: warning.as_ref().map(|warning| &warning.note),
                });
                let patch = json!({"metadata": {"uid": claim.uid, "annotations": annotations}});
                (format!("patch {}", claim.kind), merge_patch(claim, patch))
            }
            ClusterChange::Delete { object } => {
                let preconditions = Preconditions { uid: Some(object.uid.to_string()), resource_version: None };
                let params = DeleteParams::default().grace_period(0).preconditions(preconditions);
                (format!("delete {}", object.kind), collection_of(object).delete(&object.key.name, &params))
            }
            ClusterChange::ReplaceFinalizers { object, from, to } => {
                let patch = json!([
                    {"op": "test", "path": "/metadata/uid", "value": object.uid},
                    {"op": "test", "path": "/metadata/finalizers", "value": from},
                    {"op": "replace", "path": "/metadata/finalizers", "value": to},
                ]);
                let request = merge_patch(object, patch).map(|mut request| {
                    request.headers_mut().insert(
                        http::header::CONTENT_TYPE,
                        http::HeaderValue::from_static("application/json-patch+json"),
                    );
                    request
                });
                (format!("patch {}", object.kind), request)
            }
            ClusterChange::CreateClaim { claim, label, storage_class, size_gib, selected_node, volume_name } => {
                let annotations = selected_node.as_ref().map(|node| json!({SELECTED_NODE: node}));
                let manifest = json!({
                    "apiVersion": "v1",
                    "kind": "PersistentVolumeClaim",
                    "metadata": {"name": claim.name, "labels": {*label: "true"}, "annotations": annotations},
                    "spec": {
                        "accessModes": ["ReadWriteOnce"],
                        "storageClassName": storage_class,
                        "volumeName": volume_name,
                        "resources": {"requests": {"storage": format!("{size_gib}Gi")}},
                    },
                });
                let claims = collection("v1", Kind::PersistentVolumeClaim, Some(&claim.namespace));
                (
                    "create persistentvolumeclaims".into(),
                    claims.create(&PostParams::default(), manifest.to_string().into()),
                )
            }
            ClusterChange::CreatePv { name, handle, size_gib, reserved_for, spec } => {
                let manifest = pv_manifest(name, handle, *size_gib, reserved_for.as_ref(), spec).to_string();
                let request =
                    collection("v1", Kind::PersistentVolume, None).create(&PostParams::default(), manifest.into());
                ("create persistentvolumes".into(), request)
            }
        };
        let removes = matches!(change, ClusterChange::Delete { .. } | ClusterChange::ReplaceFinalizers { .. });
        let creates = matches!(change, ClusterChange::CreatePv { .. } | ClusterChange::CreateClaim { .. });
        let text = match self.text(&what, CALL_TIMEOUT, request).await {
            // Kubernetes answers "invalid" if a test in a patch fails, or if the patch has the wrong UID. Both mean
            // that the object has changed.
            Err(fault) if fault.cause == Cause::Malformed && !creates => {
                return Err(Fault { cause: Cause::Conflict, ..fault });
            }
            Err(fault) if removes && fault.cause == Cause::NotFound => return Ok(Vec::new()),
            result => result?,
        };
        /// The object, or a Status if it is gone.
        #[derive(Deserialize)]
        struct Reply {
            #[serde(default)]
            metadata: ObjectMeta,
        }
        let reply: Reply = serde_json::from_str(&text).map_err(|error| undecodable(&what, &error))?;
        Ok(reply.metadata.finalizers.into_iter().flatten().map(Symbol::from).collect())
    }

    async fn put_lease(&self, lease: &LeaseRecord, version: Option<&str>) -> Result<String, Fault> {
        let annotations = lease.config_hash.clone().map(|hash| [(CONFIG_HASH.to_owned(), hash)].into());
        let spec = LeaseSpec {
            holder_identity: Some(lease.holder.clone().unwrap_or_default()),
            // The duration is rounded up, so that another janitor never takes the Lease while the holder still trusts
            // it.
            lease_duration_seconds: Some(lease.duration.as_secs_f64().ceil() as i32),
            acquire_time: Some(MicroTime(lease.acquired)),
            renew_time: Some(MicroTime(lease.renewed)),
            lease_transitions: Some(lease.transitions),
            ..LeaseSpec::default()
        };
        self.put(Lease { metadata: ObjectMeta { annotations, ..own_metadata(LEASE_NAME, version) }, spec: Some(spec) })
            .await
    }

    async fn put_state(&self, text: &str, version: Option<&str>) -> Result<String, Fault> {
        let data = Some([(STATE_KEY.to_owned(), text.to_owned())].into());
        let map = ConfigMap { metadata: own_metadata(STATE_NAME, version), data, ..ConfigMap::default() };
        self.put(map).await.inspect(|version| self.remember_state(text, version))
    }

    async fn post(&self, event: &KubeEvent) -> Result<(), Fault> {
        let object = &event.object;
        let namespace = Some(object.key.namespace.to_string()).filter(|namespace| !namespace.is_empty());
        let api = Api::namespaced(self.client.clone(), namespace.as_deref().unwrap_or("default"));
        let body = core::Event {
            metadata: ObjectMeta { generate_name: Some(format!("{COMPONENT}-")), ..ObjectMeta::default() },
            involved_object: core::ObjectReference {
                api_version: Some(api_versions(object.kind)[0].into()),
                kind: Some(format!("{:?}", object.kind)),
                namespace,
                name: Some(object.key.name.to_string()),
                uid: Some(object.uid.to_string()),
                ..core::ObjectReference::default()
            },
            type_: Some(if event.warning { "Warning" } else { "Normal" }.into()),
            reason: Some(event.reason.into()),
            message: Some(event.message.clone()),
            source: Some(core::EventSource { component: Some(COMPONENT.into()), host: None }),
            first_timestamp: Some(Time(event.at)),
            last_timestamp: Some(Time(event.at)),
            count: Some(1),
            ..core::Event::default()
        };
        self.call("create events", CALL_TIMEOUT, api.create(&PostParams::default(), &body)).await.map(drop)
    }
}
