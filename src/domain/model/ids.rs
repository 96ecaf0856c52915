//! EC2 ids, and the many spellings that Kubernetes gives them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::Symbol;

macro_rules! ec2_id {
    ($name:ident, $prefix:literal) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Symbol);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                match text.strip_prefix($prefix) {
                    Some(digits) if are_id_digits(digits) => Ok(Self(text.into())),
                    _ => Err(format!("{text:?} is not {} followed by 8 or 17 hex digits", $prefix)),
                }
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

ec2_id!(VolumeId, "vol-");
ec2_id!(InstanceId, "i-");
ec2_id!(SnapshotId, "snap-");

fn are_id_digits(digits: &str) -> bool {
    matches!(digits.len(), 8 | 17) && digits.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

/// Splits `ID`, `aws://ZONE/ID` or `aws:///ZONE/ID` into the zone and the id. Extra slashes are ignored.
fn zone_and_id(text: &str) -> Option<(Option<&str>, &str)> {
    let Some(path) = text.strip_prefix("aws://") else {
        return Some((None, text.trim_matches('/')));
    };
    let mut parts = path.rsplit('/').filter(|part| !part.is_empty());
    let id = parts.next()?;
    let zone = parts.next();
    parts.next().is_none().then_some((zone, id))
}

impl VolumeId {
    /// Reads the id and the zone from a handle, only in a spelling that Kubernetes itself accepts. The janitor requires
    /// this strict form before it deletes a volume.
    pub fn from_handle(handle: &str) -> Option<(Self, Option<&str>)> {
        let (zone, id) = zone_and_id(handle)?;
        Some((id.parse().ok()?, zone))
    }

    /// Finds a volume id anywhere in a text, in upper or lower case. This loose match is enough to protect a volume.
    pub fn mentioned_in(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        text.rmatch_indices("vol-").find_map(|(start, prefix)| {
            let digits = text[start + prefix.len()..].bytes().take_while(u8::is_ascii_hexdigit).count();
            text[start..start + prefix.len() + digits].parse().ok()
        })
    }
}

impl InstanceId {
    /// Returns None for Fargate, for other clouds, and for Nodes that have no provider id yet.
    pub fn from_provider_id(provider_id: &str) -> Option<Self> {
        zone_and_id(provider_id)?.1.parse().ok()
    }
}
