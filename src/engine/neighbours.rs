//! Any number of clusters behind one port, for the volumes that are none of theirs.
//!
//! It shows only what could speak for a volume that is attached to nothing: PVs, claims, and the pods
//! and templates that name one inline. Each name is led by its context's, so that no two collide.

use std::rc::Rc;

use async_trait::async_trait;
use futures::{StreamExt, future::try_join_all, stream};

use super::ports::{Changes, ClusterRead, ClusterWrite, KubeEvent, Versioned};
use crate::domain::{
    model::{ClusterChange, Fault, Kind, LeaseRecord, Object, Symbol, Timestamp},
    stored::state::{Pause, State},
};

/// Each cluster, by its context.
#[derive(Default)]
pub struct Neighbours(pub Vec<(String, Rc<dyn ClusterRead>)>);

fn blame(context: &str, fault: Fault) -> Fault {
    Fault { problem: format!("{context}: {}", fault.problem), ..fault }
}

fn speaking_for_volumes(context: &str, mut object: Object) -> Option<Object> {
    match &mut object {
        // A claim of the same name in another cluster is nothing to a volume.
        Object::Pod(pod) => pod.claims.clear(),
        Object::Claim(claim) => claim.volume_name = None,
        _ => {}
    }
    let name = &mut object.meta_mut().key.name;
    *name = format!("{context}/{name}").into();
    object.matters().then_some(object)
}

#[async_trait(?Send)]
impl ClusterRead for Neighbours {
    async fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Versioned<Vec<Object>>, Fault> {
        let is_wanted = !matches!(kind, Kind::Node | Kind::VolumeAttachment | Kind::Namespace);
        let lists = self.0.iter().filter(|_| is_wanted).map(async |(context, cluster)| {
            let objects = cluster.list(kind, namespace).await.map_err(|fault| blame(context, fault))?.value;
            Ok::<_, Fault>(objects.into_iter().filter_map(|object| speaking_for_volumes(context, object)))
        });
        Ok(Versioned { value: try_join_all(lists).await?.into_iter().flatten().collect(), version: String::new() })
    }

    async fn get(&self, kind: Kind, name: &str) -> Result<Option<Object>, Fault> {
        Ok(self.list(kind, None).await?.value.into_iter().find(|object| object.meta().name() == name))
    }

    async fn watch(&self, _: Kind, _: &str) -> Result<Changes, Fault> {
        Ok(stream::pending().boxed_local())
    }

    async fn lease(&self) -> Result<Option<Versioned<LeaseRecord>>, Fault> {
        Ok(None)
    }

    /// It holds only a pause: of those in any of the clusters, the one that lasts longest.
    async fn state(&self) -> Result<Option<Versioned<String>>, Fault> {
        let pauses = self.0.iter().map(async |(context, cluster)| {
            let text = cluster.state().await.map_err(|fault| blame(context, fault))?;
            let state = text.map(|text| State::parse(&text.value)).transpose();
            let state = state.map_err(|why| Fault::refusal(format!("{context}: its shared state {why}")))?;
            Ok::<_, Fault>(
                state
                    .and_then(|state| state.pause)
                    .map(|it| Pause { by: format!("{}, in context {context},", it.by), ..it }),
            )
        });
        let mut state = State::default();
        let pauses = try_join_all(pauses).await?.into_iter().flatten();
        state.pause = pauses.max_by_key(|pause| pause.until.unwrap_or(Timestamp::MAX));
        Ok(Some(Versioned { value: state.text(), version: state.text() }))
    }
}

fn only_read<T>() -> Result<T, Fault> {
    Err(Fault::refusal("the clusters around an ownerless volume are only read"))
}

#[async_trait(?Send)]
impl ClusterWrite for Neighbours {
    async fn apply(&self, _: &ClusterChange) -> Result<Vec<Symbol>, Fault> {
        only_read()
    }

    async fn put_lease(&self, _: &LeaseRecord, _: Option<&str>) -> Result<String, Fault> {
        only_read()
    }

    async fn put_state(&self, _: &str, _: Option<&str>) -> Result<String, Fault> {
        only_read()
    }

    async fn post(&self, _: &KubeEvent) -> Result<(), Fault> {
        only_read()
    }
}
