//! Listings, watches, and the objects that the janitor owns.

use std::time::Duration;

use async_trait::async_trait;
use futures::{AsyncBufReadExt, StreamExt, io, stream};
use http::{HeaderValue, header::ACCEPT};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{
    ResourceExt,
    api::{GetParams, ListParams, WatchParams},
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    CALL_TIMEOUT, CONFIG_HASH, Cluster, LIST_TIMEOUT, STATE_KEY, collection, errors::undecodable, home::named, protobuf,
};
use crate::domain::inventory::KnownUses;
use crate::{
    adapters::slim::{self, api_versions},
    domain::{
        model::{Cause, Clue, ClueKind, Fault, Kind, LEASE_NAME, LeaseRecord, Object, ObjectEvent, STATE_NAME},
        stored::settings::{Published, Publisher},
    },
    engine::ports::{Change, Changes, ClueRead, ClusterRead, Versioned},
};

const SMALLEST_PAGE: u32 = 500;
const LARGEST_PAGE: u32 = 2000;
/// For every page, etcd counts all the remaining keys. So a long listing uses larger pages, and aims for this many.
const PAGES_WANTED: u32 = 25;

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    /// This key is required, so that a reply that is not a list is never mistaken for an empty list.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    items: Option<Vec<&'a RawValue>>,
}

/// The metadata of a page: the version of the listing, and where the next page begins.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
    remaining_item_count: u32,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Cluster {
    /// Sends a request that kube has built, and returns the raw reply. The caller decodes it, because kube would log
    /// the whole of a reply that it cannot decode.
    async fn bytes(&self, what: &str, timeout: Duration, request: Request) -> Result<Vec<u8>, Fault> {
        // kube's `request_text` would hold three copies of a page.
        let exchange = async {
            let reply = self.client.request_stream(request.map_err(kube::Error::BuildRequest)?).await?;
            let mut bytes = Vec::new();
            io::copy_buf(reply, &mut bytes).await.map_err(kube::Error::ReadEvents)?;
            Ok(bytes)
        };
        self.call(what, timeout, exchange).await
    }

    pub(super) async fn text(&self, what: &str, timeout: Duration, request: Request) -> Result<String, Fault> {
        String::from_utf8(self.bytes(what, timeout, request).await?)
            .map_err(|error| self.fault(what, &kube::Error::FromUtf8(error)))
    }

    /// Lists a kind in the first of its API versions that the server has. If the server has none, the list is empty.
    async fn list_where(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        params: ListParams,
    ) -> Result<Versioned<Vec<Object>>, Fault> {
        for api_version in api_versions(kind) {
            match self.list_in(api_version, kind, namespace, params.clone()).await {
                // Try the next version. But every server has `v1`, so a 404 for `v1` means that the address is wrong.
                Err(fault) if fault.cause == Cause::NotFound && *api_version != "v1" => {}
                result => return result,
            }
        }
        Ok(Versioned { value: Vec::new(), version: String::new() })
    }

    async fn list_in(
        &self,
        api_version: &str,
        kind: Kind,
        namespace: Option<&str>,
        params: ListParams,
    ) -> Result<Versioned<Vec<Object>>, Fault> {
        let what = format!("list {kind}");
        let accept = if kind == Kind::Pod { Some(protobuf::ACCEPT) } else { None };
        let decode = |bytes: &[u8]| {
            let (position, mut objects) = decode_page(kind, bytes, &what)?;
            objects.retain(|object| namespace.is_some() || object.matters());
            Ok((position, objects))
        };
        self.pages(&what, collection(api_version, kind, namespace), params, accept, decode).await
    }

    /// Lists all objects of a resource that is neither judged nor watched. Leaves out each object for which `decode`
    /// returns None.
    pub(super) async fn list_resource<T>(
        &self,
        api_version: &str,
        resource: &str,
        params: ListParams,
        decode: impl Fn(&str) -> serde_json::Result<Option<T>>,
    ) -> Result<Vec<T>, Fault> {
        self.connection.refresh().await;
        let what = format!("list {resource}");
        let decode = |bytes: &[u8]| decode_json_page(bytes, &what, &decode);
        Ok(self.pages(&what, collection(api_version, resource, None), params, None, decode).await?.value)
    }

    /// Reads every page of a listing.
    async fn pages<T>(
        &self,
        what: &str,
        collection: kube::core::Request,
        params: ListParams,
        accept: Option<&'static str>,
        decode: impl Fn(&[u8]) -> Result<(Position, Vec<T>), Fault>,
    ) -> Result<Versioned<Vec<T>>, Fault> {
        let mut objects = Vec::new();
        let mut params = params.limit(SMALLEST_PAGE);
        loop {
            let mut request = collection.list(&params);
            if let (Some(accept), Ok(request)) = (accept, &mut request) {
                request.headers_mut().insert(ACCEPT, HeaderValue::from_static(accept));
            }
            let bytes = self.bytes(what, LIST_TIMEOUT, request).await.map_err(|fault| match fault.cause {
                // The listing broke off after its first page. The caller must try again from the start.
                Cause::Conflict | Cause::NotFound if params.continue_token.is_some() => {
                    Fault { cause: Cause::Unavailable, ..fault }
                }
                _ => fault,
            })?;
            let (position, items) = decode(&bytes)?;
            objects.extend(items);
            if position.r#continue.is_empty() {
                return Ok(Versioned { value: objects, version: position.resource_version });
            }
            params.limit = params.limit.max(Some(LARGEST_PAGE.min(position.remaining_item_count / PAGES_WANTED)));
            params.continue_token = Some(position.r#continue);
        }
    }

    fn decode_watch_event(&self, kind: Kind, line: &str) -> Result<Versioned<Change>, Fault> {
        let what = format!("watch {kind}");
        let bad = |error| undecodable(&what, &error);
        let event: WatchEvent = serde_json::from_str(line).map_err(bad)?;
        if event.r#type == "ERROR" {
            return Err(self.fault(&what, &kube::Error::Api(serde_json::from_str(event.object.get()).map_err(bad)?)));
        }
        if event.r#type == "BOOKMARK" {
            #[derive(Deserialize)]
            struct Bookmark {
                metadata: Position,
            }
            let bookmark: Bookmark = serde_json::from_str(event.object.get()).map_err(bad)?;
            return Ok(Versioned { value: Change::Bookmark, version: bookmark.metadata.resource_version });
        }
        let Versioned { value, version } = slim::decode(kind, event.object.get()).map_err(bad)?;
        Ok(Versioned {
            value: if event.r#type == "DELETED" { Change::Removed(value) } else { Change::Put(value) },
            version,
        })
    }
}

fn decode_page(kind: Kind, bytes: &[u8], what: &str) -> Result<(Position, Vec<Object>), Fault> {
    if let Some(message) = bytes.strip_prefix(protobuf::MAGIC) {
        let damaged = || Fault::new(Cause::Unavailable, format!("the answer to {what} is not a whole list of pods"));
        let (at, pods) = protobuf::decode(message).ok().flatten().ok_or_else(damaged)?;
        let position =
            Position { resource_version: at.resource_version, r#continue: at.next, remaining_item_count: at.remaining };
        return Ok((position, pods.into_iter().map(Object::Pod).collect()));
    }
    decode_json_page(bytes, what, |json| Ok(Some(slim::decode(kind, json)?.value)))
}

fn decode_json_page<T>(
    bytes: &[u8],
    what: &str,
    decode: impl Fn(&str) -> serde_json::Result<Option<T>>,
) -> Result<(Position, Vec<T>), Fault> {
    let bad = |error| undecodable(what, &error);
    let page: Page = serde_json::from_slice(bytes).map_err(bad)?;
    let items = page.items.into_iter().flatten().filter_map(|item| decode(item.get()).map_err(bad).transpose());
    Ok((page.metadata, items.collect::<Result<_, Fault>>()?))
}

type Request = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

#[async_trait(?Send)]
impl ClueRead for Cluster {
    async fn clues(&self, kind: ClueKind) -> Result<Vec<Clue>, Fault> {
        let (api_version, params) = match kind {
            ClueKind::Event => ("v1", ListParams::default().fields("type=Warning")),
            ClueKind::CsiNode | ClueKind::StorageClass => ("storage.k8s.io/v1", ListParams::default()),
        };
        self.list_resource(api_version, &kind.to_string(), params, |json| slim::decode_clue(kind, json)).await
    }

    async fn events_about(&self, uid: &str) -> Result<Vec<ObjectEvent>, Fault> {
        let params = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
        self.list_resource("v1", "events", params, |json| slim::decode_event(json).map(Some)).await
    }
}

#[async_trait(?Send)]
impl ClusterRead for Cluster {
    async fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Versioned<Vec<Object>>, Fault> {
        self.connection.refresh().await;
        self.list_where(kind, namespace, ListParams::default()).await
    }

    async fn get(&self, kind: Kind, name: &str) -> Result<Option<Object>, Fault> {
        if kind != Kind::Node {
            // The janitor's roles grant `get` only on Nodes, so any other object is read by a listing of its name.
            return Ok(self.list_where(kind, None, named(name)).await?.value.pop());
        }
        let request = collection("v1", Kind::Node, None).get(name, &GetParams::default());
        let text = match self.text("get nodes", CALL_TIMEOUT, request).await {
            Err(fault) if fault.cause == Cause::NotFound => return Ok(None),
            result => result?,
        };
        Ok(Some(slim::decode(kind, &text).map_err(|error| undecodable("get nodes", &error))?.value))
    }

    async fn watch(&self, kind: Kind, version: &str) -> Result<Changes, Fault> {
        // The version is empty if the server does not have this kind, and then there is nothing to watch.
        if version.is_empty() {
            return Ok(stream::pending().boxed_local());
        }
        let request = collection(api_versions(kind)[0], kind, None).watch(&WatchParams::default(), version);
        let connect = async { self.client.request_stream(request.map_err(kube::Error::BuildRequest)?).await };
        let lines = self.call(&format!("watch {kind}"), CALL_TIMEOUT, connect).await?.lines();
        let cluster = self.clone();
        Ok(lines
            .map(move |line| {
                cluster.decode_watch_event(kind, &line.map_err(|error| cluster.unreachable(&error.to_string()))?)
            })
            .boxed_local())
    }

    async fn lease(&self) -> Result<Option<Versioned<LeaseRecord>>, Fault> {
        self.connection.refresh().await;
        let (api, home) = self.at_home::<Lease>().await?;
        let lease = self.call(&format!("get leases in {home}"), CALL_TIMEOUT, api.get_opt(LEASE_NAME)).await?;
        Ok(lease.map(lease_record))
    }

    async fn state(&self) -> Result<Option<Versioned<String>>, Fault> {
        self.connection.refresh().await;
        let (api, home) = self.at_home::<ConfigMap>().await?;
        let what = format!("get configmaps in {home}");
        let last = self.last_state.borrow().clone();
        if let Some(last) = last {
            let metadata = self.call(&what, CALL_TIMEOUT, api.get_metadata_opt(STATE_NAME)).await?;
            if metadata.and_then(|it| it.resource_version()).as_ref() == Some(&last.version) {
                return Ok(Some(last));
            }
        }
        let Some(map) = self.call(&what, CALL_TIMEOUT, api.get_opt(STATE_NAME)).await? else { return Ok(None) };
        let state = Versioned { version: map.resource_version().unwrap_or_default(), value: text_in(map, STATE_KEY) };
        self.remember_state(&state.value, &state.version);
        Ok(Some(state))
    }

    async fn settings_elsewhere(&self) -> Result<Vec<(Publisher, Published)>, Fault> {
        self.connection.refresh().await;
        self.read_settings_elsewhere().await
    }

    async fn snapshot_uses(&self) -> Result<KnownUses, Fault> {
        self.read_snapshot_uses().await
    }
}

pub(super) fn text_in(map: ConfigMap, key: &str) -> String {
    map.data.and_then(|mut data| data.remove(key)).unwrap_or_default()
}

pub(super) fn lease_record(lease: Lease) -> Versioned<LeaseRecord> {
    let version = lease.resource_version().unwrap_or_default();
    let config_hash = lease.annotations().get(CONFIG_HASH).cloned();
    let spec = lease.spec.unwrap_or_default();
    let value = LeaseRecord {
        holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
        duration: Duration::from_secs(spec.lease_duration_seconds.unwrap_or_default().unsigned_abs().into()),
        acquired: spec.acquire_time.map(|time| time.0).unwrap_or_default(),
        renewed: spec.renew_time.map(|time| time.0).unwrap_or_default(),
        transitions: spec.lease_transitions.unwrap_or_default(),
        config_hash,
    };
    Versioned { value, version }
}
