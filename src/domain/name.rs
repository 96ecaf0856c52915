//! Names for the objects that link a namespace to a disk, written as kubectl and the AWS CLI write them.

use std::fmt;

use serde::Serialize;
use strum::Display;

use crate::domain::{
    model::{Key, Meta, Symbol, VolumeId},
    policy::plain_name,
};

/// The variants are in the order of the chain from a namespace to a volume.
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
    /// The kind that a user means by this word, in any of kubectl's spellings.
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

    /// kubectl's name for this kind. EC2 resources have none, because their ids already show their kind.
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

/// The name of one object. `Display` gives `pod/web`, without the namespace.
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
        if self.kind == ObjectKind::Volume { self.name.parse().ok() } else { None }
    }

    /// The name and its namespace, as arguments for kubectl or `explain`.
    pub fn arguments(&self) -> String {
        // Quote each word for the shell, because a name from a saved listing can hold any text.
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
