mod attaching;
mod binding;
mod deleting;
mod provisioning;
mod slots;
mod starting;
mod volumes;

use std::time::Duration;

use super::{Cause, Diagnoser, Obstacle, WayOut};
use crate::domain::{
    advice::Advice,
    fixture::*,
    inventory::{Clues, Saved, Source},
    judge::{Gaps, Reason},
    model::*,
    name::{Name, ObjectKind},
};

const VOLUME: &str = "vol-00000000000000001";

type Change = fn(&mut Setting);

/// A scene, with everything else that a diagnosis reads.
struct Setting {
    scene: Scene,
    clues: Clues,
    gaps: Option<Gaps>,
    minor_version: Option<u32>,
}

impl Setting {
    fn of(scene: Scene) -> Self {
        Self { scene, clues: Clues::default(), gaps: None, minor_version: Some(34) }
    }

    /// `web` has been Pending on `node-1` for a month. Its claim is bound, and its volume is free.
    fn waiting() -> Self {
        Self::of(Scene::healthy().with(Scene::detach)).with(|s| s.pod().waiting = true)
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn pod(&mut self) -> &mut Pod {
        self.scene.add_pod("web", None)
    }

    /// Makes the claim one that is not bound yet.
    fn request(&mut self) -> &mut ClaimRequest {
        let request = ClaimRequest { storage_class: Some("fast".into()), ..ClaimRequest::default() };
        self.scene.add_claim().request.get_or_insert(request.into())
    }

    fn warn(&mut self, about: &str, reason: WarningReason, message: &str, age: Duration) {
        let warning = Warning { about: about.into(), reason, message: message.into(), last_seen: ago(age) };
        self.clues.add(Clue::Warning(warning));
    }

    /// The inventory comes from saved listings, which have the claims of this namespace alone.
    fn read_files_of(&mut self, namespace: &str) {
        let mut saved = Saved::of(Vec::new());
        saved.add_object(Object::Claim(Claim { meta: meta(namespace, "other"), ..Claim::default() })).unwrap();
        self.gaps = Some(Gaps::in_files(&saved));
    }

    fn diagnose<T>(&self, read: impl FnOnce(&Diagnoser) -> T) -> T {
        read(&Diagnoser::new(&self.scene.judge(), self.minor_version, self.gaps.clone(), self.clues.clone()))
    }

    fn obstacle(&self, of: &str) -> Option<Obstacle> {
        self.diagnose(|diagnoser| diagnoser.obstacle_of(&name(of)))
    }

    fn cause(&self, of: &str) -> Option<Cause> {
        self.obstacle(of).map(|obstacle| obstacle.cause)
    }

    fn message(&self, of: &str) -> String {
        self.obstacle(of).unwrap().message
    }
}

/// Parses a name such as `pod/web`. An object that needs a namespace gets `shop`.
fn name(text: &str) -> Name {
    let name = Name::parse(&[text.into()]).unwrap();
    Name { namespace: name.kind.is_namespaced().then(|| "shop".into()), ..name }
}

/// Checks the cause that the object has after each change to a new setting.
#[track_caller]
fn assert_causes(start: fn() -> Setting, of: &str, cases: &[(&str, Change, Option<Cause>)]) {
    for (what, change, cause) in cases {
        assert_eq!(start().with(change).cause(of), *cause, "{what}");
    }
}
