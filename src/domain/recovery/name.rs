//! What a person calls a volume that is gone: its id, its PV, its claim or its snapshot.

use std::{fmt, str::FromStr};

use crate::domain::{
    model::{Key, VolumeId},
    policy::plain_name,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Name(String);

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match VolumeId::from_handle(text) {
            Some((id, _)) => Ok(Self(id.to_string())),
            None if text.splitn(2, '/').all(|part| plain_name(part).is_ok()) => Ok(Self(text.to_owned())),
            None => Err("give a volume id, a PV's name, NAMESPACE/CLAIM or a snapshot id".into()),
        }
    }
}

impl Name {
    pub fn is(&self, text: &str) -> bool {
        self.0 == text
    }

    /// Whether this names the PV, as `NAME`, `pv/NAME` or `persistentvolume/NAME`.
    pub fn is_pv(&self, pv: &str) -> bool {
        self.is(pv) || matches!(self.0.split_once('/'), Some(("pv" | "persistentvolume", name)) if name == pv)
    }

    pub fn is_claim(&self, claim: &Key) -> bool {
        self.0.split_once('/') == Some((&claim.namespace, &claim.name))
    }

    /// Whether this is the claim's namespace or its bare name. That is enough to filter a listing, but never to choose
    /// what is restored.
    pub fn is_part_of(&self, claim: &Key) -> bool {
        self.is(&claim.namespace) || self.is(&claim.name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> Name {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_copied_from_kubectl_are_understood() {
        assert!(name("aws://us-east-1a/vol-0123abcd").is("vol-0123abcd"));
        assert!(["pvc-1", "pv/pvc-1", "persistentvolume/pvc-1"].iter().all(|text| name(text).is_pv("pvc-1")));
        assert!(!name("shop/pvc-1").is_pv("pvc-1"));
    }

    #[test]
    fn a_claim_needs_its_namespace() {
        let claim = Key::new("shop", "data");
        assert!(name("shop/data").is_claim(&claim));
        assert!(!name("data").is_claim(&claim) && name("data").is_part_of(&claim));
    }

    #[test]
    fn patterns_and_fragments_are_refused() {
        for text in ["", "shop/", "/data", "a/b/c", "shop/*", "Shop/Data", "vol-1 vol-2"] {
            assert!(text.parse::<Name>().is_err(), "{text:?}");
        }
    }
}
