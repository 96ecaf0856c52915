mod attachments;
mod causes;
mod explain;
mod forecast;
mod names;
mod waiter;
mod waiting;

use std::{rc::Rc, time::Duration};

use super::{
    Cause, Diagnosis, DiagnosisContext, Leadership, Name, ObjectKind,
    stuck::{Stuck, StuckReport},
};
use crate::domain::{
    diagnosis::CLAIM_PROTECTION,
    fixture::*,
    model::{Key, MINUTE, Meta, Namespace, Pod},
};

const GRACE: Duration = Duration::from_secs(30);

type Change = fn(&mut Scene);

/// Parses a name such as `pod/web`. An object that needs a namespace gets `shop`.
fn name(text: &str) -> Name {
    let name = Name::parse(&[text.into()]).unwrap();
    Name { namespace: name.kind.is_namespaced().then(|| "shop".into()), ..name }
}

/// A recent cluster, whose leader has this configuration.
fn led() -> DiagnosisContext {
    let leadership = Leadership::Held { holder: "master-1".into(), same_config: true };
    DiagnosisContext { minor_version: Some(34), leadership, ..DiagnosisContext::default() }
}

fn diagnose<T>(scene: &Scene, context: DiagnosisContext, read: impl FnOnce(&Diagnosis) -> T) -> T {
    read(&Diagnosis::new(&scene.judge(), context))
}

fn report(scene: &Scene) -> StuckReport {
    diagnose(scene, led(), |diagnosis| diagnosis.stuck(&[]))
}

/// The row of `stuck` for one object. Also checks that every row has a way out, and a series in the metrics.
fn row(scene: &Scene, of: &str) -> Option<Stuck> {
    let rows = report(scene).stuck;
    for row in &rows {
        let has_series =
            |(kind, causes): &(ObjectKind, &[Cause])| *kind == row.name.kind && causes.contains(&row.cause);
        assert!(Cause::BY_KIND.iter().any(has_series), "{row:?} has no series");
        assert!(row.next.is_some() && !row.way_out.is_empty(), "{row:?} has no way out");
    }
    rows.into_iter().find(|row| row.name == name(of))
}

fn cause(scene: &Scene, of: &str) -> Option<Cause> {
    row(scene, of).map(|row| row.cause)
}

fn printed(write: impl FnOnce(&mut dyn std::io::Write) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    console::strip_ansi_codes(&String::from_utf8(bytes).unwrap()).into_owned()
}

fn web(scene: &mut Scene) -> &mut Pod {
    Rc::make_mut(scene.inventory.cluster.pods.get_mut(&Key::new("shop", "web")).unwrap())
}

fn shop(scene: &mut Scene) -> &mut Namespace {
    Rc::make_mut(scene.inventory.cluster.namespaces.get_mut("shop").unwrap())
}

fn delete(meta: &mut Meta, finalizer: &str) {
    meta.deleted = Some(ago(10 * MINUTE));
    meta.finalizers = vec![finalizer.into()];
}

/// The pod `web` was deleted this long ago.
fn pod_deleted(age: Duration) -> Scene {
    Scene::healthy().with(|scene| {
        // A pod's deletionTimestamp is the end of its grace period.
        web(scene).meta.deleted = Some(ago(age) + GRACE);
        web(scene).deletion_grace = GRACE.as_secs() as u32;
    })
}

fn delete_claim(scene: &mut Scene) {
    delete(&mut scene.add_claim().meta, CLAIM_PROTECTION);
}

/// Namespace, pod and claim have been Terminating for ten minutes on a stopped instance.
fn doomed_project() -> Scene {
    pod_deleted(10 * MINUTE).with(|scene| {
        delete(&mut shop(scene).meta, "kubernetes");
        delete_claim(scene);
        scene.add_record();
        scene.policy.config.stale_attachments = Default::default();
        scene.stop_host();
        scene.node().ready = false;
    })
}
