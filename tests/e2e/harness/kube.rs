//! The cluster as its administrator sees it: plain JSON over the real API.

use std::{fs, path::Path};

use futures::{StreamExt, stream};
use reqwest::{Certificate, Client};

use super::{PATIENCE, Value, block_on, control_plane::ADMIN_TOKEN, elements, json, text};

/// The kinds that tests create, in an order in which they can be removed.
const STAGED_KINDS: [(&str, &str); 19] = [
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "CronJob"),
    ("batch/v1", "Job"),
    ("v1", "ReplicationController"),
    ("v1", "Pod"),
    ("v1", "PersistentVolumeClaim"),
    ("storage.k8s.io/v1", "VolumeAttachment"),
    ("storage.k8s.io/v1", "StorageClass"),
    ("storage.k8s.io/v1", "CSINode"),
    ("v1", "PersistentVolume"),
    ("v1", "Node"),
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "Event"),
    ("coordination.k8s.io/v1", "Lease"),
    ("v1", "Namespace"),
];
const BUILT_IN_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

/// Where an object lives in the API.
#[derive(Clone, Debug, PartialEq)]
pub struct Handle {
    pub path: String,
    pub name: String,
    /// The object's UID. It is empty unless the handle came from the server.
    pub uid: String,
}

impl Handle {
    pub fn new(api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Self {
        let path = format!("{}/{name}", collection(api_version, kind, namespace));
        Self { path, name: name.to_owned(), uid: String::new() }
    }

    pub fn of(object: &Value) -> Self {
        let meta = &object["metadata"];
        let place = Self::new(
            text(&object["apiVersion"]),
            text(&object["kind"]),
            meta["namespace"].as_str(),
            text(&meta["name"]),
        );
        Self { uid: meta["uid"].as_str().unwrap_or_default().to_owned(), ..place }
    }
}

fn collection(api_version: &str, kind: &str, namespace: Option<&str>) -> String {
    let root = if api_version == "v1" { "api" } else { "apis" };
    let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    format!("/{root}/{api_version}{scope}/{}", plural.to_lowercase())
}

#[derive(Clone)]
pub struct Kube {
    pub url: String,
    authority: Vec<Certificate>,
    client: Client,
}

impl Kube {
    pub(super) fn new(url: String, authority: &Path) -> Self {
        let authority = Certificate::from_pem_bundle(&fs::read(authority).unwrap()).unwrap();
        let client = Client::builder().no_proxy().tls_certs_only(authority.clone()).timeout(PATIENCE);
        // Drop idle connections early. Otherwise the server could close one just as the client reuses it.
        let client = client.pool_idle_timeout(std::time::Duration::from_secs(30)).build().unwrap();
        Self { url, authority, client }
    }

    /// A client that trusts the server, and has no credentials, time limit or connections yet.
    pub(super) fn new_client(&self) -> Client {
        Client::builder().no_proxy().tls_certs_only(self.authority.clone()).build().unwrap()
    }

    async fn exchange(&self, method: &str, path: &str, body: Option<&Value>) -> reqwest::Result<(u16, Value)> {
        let mut request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.url));
        if let Some(body) = body {
            let media_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
            request = request.header("content-type", media_type).body(body.to_string());
        }
        let response = request.bearer_auth(ADMIN_TOKEN).send().await?;
        let (status, body) = (response.status().as_u16(), response.text().await?);
        Ok((status, serde_json::from_str(&body).unwrap_or(Value::String(body))))
    }

    /// Sends a request, and returns None for a 404. Any other failure fails the test.
    async fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Option<Value> {
        match self.exchange(method, path, body).await {
            Ok((200..300, reply)) => Some(reply),
            Ok((404, _)) if method != "POST" => None,
            failure => panic!("{method} {path}: {failure:?}"),
        }
    }

    pub fn try_send(&self, method: &str, path: &str, body: Option<&Value>) -> reqwest::Result<(u16, Value)> {
        block_on(self.exchange(method, path, body))
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        block_on(self.call(method, path, body)).unwrap_or_else(|| panic!("{method} {path}: not found"))
    }

    pub fn minor_version(&self) -> u32 {
        text(&self.send("GET", "/version", None)["gitVersion"]).split('.').nth(1).unwrap().parse().unwrap()
    }

    /// Creates the object, and gives it its `status` if it has one.
    pub fn create(&self, object: Value) -> Handle {
        block_on(self.create_with_status(object))
    }

    /// Creates many objects, several at a time.
    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Vec<Handle> {
        block_on(stream::iter(objects).map(|object| self.create_with_status(object)).buffered(16).collect())
    }

    async fn create_with_status(&self, object: Value) -> Handle {
        let path =
            collection(text(&object["apiVersion"]), text(&object["kind"]), object["metadata"]["namespace"].as_str());
        let handle = Handle::of(&self.call("POST", &path, Some(&object)).await.unwrap());
        if let Some(status) = object.get("status") {
            self.call("PATCH", &format!("{}/status", handle.path), Some(&json!({"status": status}))).await;
        }
        handle
    }

    pub fn find(&self, object: &Handle) -> Option<Value> {
        block_on(self.call("GET", &object.path, None))
    }

    #[track_caller]
    pub fn get(&self, object: &Handle) -> Value {
        self.send("GET", &object.path, None)
    }

    /// Lists the objects of this kind in all namespaces.
    pub fn list(&self, api_version: &str, kind: &str) -> Vec<Value> {
        let list = block_on(self.call("GET", &collection(api_version, kind, None), None)).unwrap_or_default();
        let mut items = elements(&list["items"]).to_vec();
        for item in &mut items {
            item["apiVersion"] = api_version.into();
            item["kind"] = kind.into();
        }
        items
    }

    #[track_caller]
    pub fn patch(&self, object: &Handle, merge_patch: Value) {
        self.send("PATCH", &object.path, Some(&merge_patch));
    }

    #[track_caller]
    pub fn set_status(&self, object: &Handle, status: Value) {
        self.send("PATCH", &format!("{}/status", object.path), Some(&json!({"status": status})));
    }

    #[track_caller]
    pub fn annotate(&self, object: &Handle, key: &str, value: Option<&str>) {
        self.patch(object, json!({"metadata": {"annotations": {key: value}}}));
    }

    /// Asks to delete the object and does not wait, like `kubectl delete --wait=false`.
    #[track_caller]
    pub fn delete(&self, object: &Handle) {
        self.send("DELETE", &object.path, None);
    }

    #[track_caller]
    pub fn delete_with_grace(&self, object: &Handle, seconds: u32) {
        self.send("DELETE", &format!("{}?gracePeriodSeconds={seconds}", object.path), None);
    }

    /// Makes the object disappear now, whatever its finalizers and grace period.
    pub fn purge(&self, object: &Handle) {
        block_on(self.purge_one(object));
    }

    async fn purge_one(&self, object: &Handle) {
        let at_once = format!("{}?gracePeriodSeconds=0&propagationPolicy=Background", object.path);
        self.call("DELETE", &at_once, None).await;
        let left = self.call("PATCH", &object.path, Some(&json!({"metadata": {"finalizers": null}}))).await;
        if let Some(mut namespace) = left.filter(|left| left["kind"] == "Namespace") {
            namespace["spec"]["finalizers"] = json!([]);
            self.call("PUT", &format!("{}/finalize", object.path), Some(&namespace)).await;
        }
    }

    /// Whether the object is gone, or would be if kube-controller-manager were running.
    pub fn is_removed(&self, object: &Handle) -> bool {
        self.find(object).is_none_or(|found| {
            let meta = &found["metadata"];
            meta["deletionTimestamp"].is_string() && meta["finalizers"] == json!(["kubernetes.io/pv-protection"])
        })
    }

    /// Whether the object exists and nobody has asked to delete it.
    pub fn is_intact(&self, object: &Handle) -> bool {
        self.find(object).is_some_and(|found| found["metadata"]["deletionTimestamp"].is_null())
    }

    pub fn events_about(&self, object: &Handle) -> Vec<Value> {
        let mut events = self.list("v1", "Event");
        events.retain(|event| event["involvedObject"]["uid"] == object.uid);
        events
    }

    /// Removes whatever an earlier test left.
    pub(super) fn wipe(&self) {
        let is_built_in = |object: &Value| {
            let (name, namespace) = (text(&object["metadata"]["name"]), &object["metadata"]["namespace"]);
            match text(&object["kind"]) {
                "Namespace" => BUILT_IN_NAMESPACES.contains(&name),
                "ConfigMap" | "Lease" => namespace == "kube-system" && !name.starts_with("ebs-janitor"),
                _ => false,
            }
        };
        for (api_version, kind) in STAGED_KINDS {
            let objects = self.list(api_version, kind);
            let staged: Vec<_> = objects.iter().filter(|object| !is_built_in(object)).map(Handle::of).collect();
            block_on(stream::iter(&staged).for_each_concurrent(8, |object| self.purge_one(object)));
        }
    }
}
