//! The things in a chain, named as kubectl and the AWS CLI name them.

use std::fmt;

use serde::Serialize;
use strum::Display;

use crate::domain::{
    model::{Key, Meta, Symbol, VolumeId},
    policy::plain_name,
};

/// In the order of the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
pub enum ObjectKind {
    Namespace,
    Pod,
    #[serde(rename = "PersistentVolumeClaim")]
    #[strum(to_string = "PersistentVolumeClaim")]
    Claim,
    #[serde(rename = "PersistentVolume")]
    #[strum(to_string = "PersistentVolume")]
    Pv,
    VolumeAttachment,
    Node,
    Instance,
    Volume,
}

impl ObjectKind {
    fn spelled(word: &str) -> Option<Self> {
        match word.to_ascii_lowercase().trim_end_matches(".project.openshift.io") {
            "ns" | "namespace" | "namespaces" | "project" | "projects" => Some(Self::Namespace),
            "po" | "pod" | "pods" => Some(Self::Pod),
            "pvc" | "persistentvolumeclaim" | "persistentvolumeclaims" => Some(Self::Claim),
            "pv" | "persistentvolume" | "persistentvolumes" => Some(Self::Pv),
            "no" | "node" | "nodes" => Some(Self::Node),
            "va" | "volumeattachment" | "volumeattachments" | "volumeattachment.storage.k8s.io" => {
                Some(Self::VolumeAttachment)
            }
            _ => None,
        }
    }

    /// What kubectl calls it. EC2's ids say what they are by themselves.
    pub fn resource(self) -> Option<&'static str> {
        match self {
            Self::Namespace => Some("namespace"),
            Self::Pod => Some("pod"),
            Self::Claim => Some("pvc"),
            Self::Pv => Some("pv"),
            Self::VolumeAttachment => Some("volumeattachment"),
            Self::Node => Some("node"),
            Self::Instance | Self::Volume => None,
        }
    }

    pub fn is_namespaced(self) -> bool {
        matches!(self, Self::Pod | Self::Claim)
    }
}

/// Displays as `pod/web`, without its namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Name {
    pub kind: ObjectKind,
    pub namespace: Option<Symbol>,
    pub name: Symbol,
}

impl Name {
    pub fn new(kind: ObjectKind, name: impl ToString) -> Self {
        Self { kind, namespace: None, name: name.to_string().into() }
    }

    pub fn at(kind: ObjectKind, key: &Key) -> Self {
        Self { namespace: kind.is_namespaced().then(|| key.namespace.clone()), ..Self::new(kind, &key.name) }
    }

    pub fn of(kind: ObjectKind, meta: &Meta) -> Self {
        Self::at(kind, &meta.key)
    }

    /// Reads `VOLUME`, `KIND/NAME` or `KIND NAME`. The namespace is left to the caller.
    pub fn parse(words: &[String]) -> Result<Self, String> {
        let text = words.join("/");
        if let Some((id, _)) = VolumeId::from_handle(&text) {
            return Ok(Self::new(ObjectKind::Volume, id));
        }
        let Some((kind, name)) = text.split_once('/') else {
            return Err(match text.parse::<VolumeId>() {
                Err(why) if text.starts_with("vol-") => why,
                _ => format!("{text:?} is neither a volume id nor KIND/NAME, such as namespace/shop or pv/data"),
            });
        };
        let kind = ObjectKind::spelled(kind).ok_or_else(|| {
            format!("{kind:?} is not a known kind; use namespace, project, pod, pvc, pv, volumeattachment or node")
        })?;
        if name.contains('/') {
            return Err(format!("{:?} is more than one name; give one, and its namespace with -n", words.join(" ")));
        }
        Ok(Self::new(kind, plain_name(name)?))
    }

    pub fn key(&self) -> Key {
        Key::new(self.namespace.as_deref().unwrap_or_default(), &self.name)
    }

    pub fn volume(&self) -> Option<VolumeId> {
        self.name.parse().ok().filter(|_| self.kind == ObjectKind::Volume)
    }

    /// With its namespace, as kubectl and `explain` take it.
    pub fn arguments(&self) -> String {
        // Saved listings can hold any text.
        let quoted = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
        let namespace = self.namespace.as_ref().map(|namespace| format!(" -n {}", quoted(namespace)));
        quoted(&self.to_string()) + &namespace.unwrap_or_default()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind.resource() {
            Some(resource) => write!(f, "{resource}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}
