//! Reads one document that kubectl or the AWS CLI printed. Items are decoded one at a time, so that a large list needs
//! little memory.

use std::{fmt, mem::take};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::aws;
use crate::{
    adapters::slim::{self, api_versions},
    domain::{
        inventory::Saved,
        model::{ClueKind, Kind, Phase},
    },
};

pub const TRUNCATED: &str = "it is truncated; save it again, and check that the command finishes";
const NO_LISTING: &str =
    "it is not what kubectl get or aws ec2 describe-volumes, describe-instances or describe-snapshots prints";

const OBJECTS: &str = "items";
const VOLUMES: &str = "Volumes";
const RESERVATIONS: &str = "Reservations";
const SNAPSHOTS: &str = "Snapshots";
const SNAPSHOT_CONTENT: &str = "VolumeSnapshotContent";

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    /// YAML is still well formed when it is cut short. Only a missing last key shows that it was.
    Yaml,
}

/// Adds a document to `contents`. Deserializing it gives an inner error if the document is well formed but is refused.
pub struct Document<'a> {
    pub contents: &'a mut Saved,
    pub syntax: Syntax,
}

/// What is remembered of a document while its items are read.
#[derive(Default)]
struct Outline {
    /// The top-level fields. A list of items is stored as null, to show that it was there.
    fields: Map<String, Value>,
    /// The error for the first bad item. It is reported only at the end, because a truncated listing also has a bad
    /// last item, and truncation is the more useful error.
    bad_item: Option<String>,
}

impl Outline {
    fn kind(&self) -> Option<&str> {
        self.fields.get("kind")?.as_str()
    }

    fn is_unfinished(&self) -> bool {
        let tokens = [self.fields.get("NextToken"), self.fields.get("metadata").and_then(|meta| meta.get("continue"))];
        tokens.into_iter().flatten().filter_map(Value::as_str).any(|token| !token.is_empty())
    }
}

impl Document<'_> {
    fn add_item(&mut self, list: &str, list_kind: Option<&str>, item: Value) -> Result<(), String> {
        match list {
            VOLUMES => self.contents.add_volume(aws::volume(item)?),
            SNAPSHOTS => self.contents.add_snapshot(aws::snapshot(item)?),
            RESERVATIONS if self.syntax == Syntax::Yaml && item.get("OwnerId").is_none() => Err(TRUNCATED.into()),
            RESERVATIONS => aws::instances(item)?.try_for_each(|instance| self.contents.add_instance(instance)),
            // The API server's own lists, as from `kubectl get --raw`, give the kind once for all.
            _ => self.add_object(&item, list_kind.and_then(|kind| kind.strip_suffix("List"))),
        }
    }

    fn add_object(&mut self, object: &Value, implied_kind: Option<&str>) -> Result<(), String> {
        let kind = object["kind"].as_str().or(implied_kind).filter(|kind| !kind.is_empty()).ok_or("it has no kind")?;
        if !kind.starts_with(|c: char| c.is_ascii_uppercase()) || !kind.chars().all(|c| c.is_ascii_alphanumeric()) {
            return Err(edited("kind", kind));
        }
        let group = object["apiVersion"].as_str().and_then(|version| version.split_once('/'));
        self.contents.snapshot_uses.note_api_group(group.map_or("", |(group, _)| group));
        if kind == SNAPSHOT_CONTENT {
            let content = slim::decode_content(&object.to_string()).map_err(|error| format!("{kind}: {error}"))?;
            self.contents.add_snapshot_content(content);
            return Ok(());
        }
        if let (Ok(kind), Some(clues)) = (kind.parse::<ClueKind>(), &mut self.contents.clues) {
            let clue = slim::decode_clue(kind, &object.to_string()).map_err(|error| format!("{kind}: {error}"))?;
            if let Some(clue) = clue {
                clues.add(clue);
            }
            clues.reads.insert(kind, Ok(()));
            return Ok(());
        }
        let Some(kind) = judged_kind(kind, object["apiVersion"].as_str()) else { return Ok(()) };
        let name = object["metadata"]["name"].as_str().ok_or("it has no metadata.name")?;
        if kind == Kind::PersistentVolume {
            check_pv(object)?;
        }
        let decoded = slim::decode(kind, &object.to_string()).map_err(|error| {
            // Drop serde's position, because it refers to the text that was just made and not to the user's file.
            format!("{kind:?} {name}: {}", error.to_string().split(" at line 1 ").next().unwrap_or_default())
        })?;
        self.contents.add_object(decoded.value)
    }

    /// Checks a document once all its keys are read. If the document is a single object, adds that object.
    fn conclude(&mut self, outline: Outline) -> Result<(), String> {
        let has = |key: &str| outline.fields.contains_key(key);
        if outline.fields.keys().any(|key| key.to_lowercase().starts_with("error")) {
            return Err("it holds a command's error; read that, and save the output again without 2>&1".into());
        }
        if outline.is_unfinished() {
            return Err("it is unfinished, with a token for its next page; save it again without \
                        --max-items, --max-results, --no-paginate or limit="
                .into());
        }
        // kubectl sorts its keys, so the kind of a list follows its items, and an object ends with its status.
        let is_cut_short = match outline.kind() {
            kind if has(OBJECTS) => !kind.is_some_and(|kind| kind.ends_with("List")),
            Some(kind) => judged_kind(kind, None).is_some() && !has("status"),
            None => has("apiVersion"),
        };
        if is_cut_short && self.syntax == Syntax::Yaml {
            return Err(TRUNCATED.into());
        }
        if let Some(why) = outline.bad_item {
            return Err(why);
        }
        match outline.kind() {
            _ if has(OBJECTS) => Ok(()),
            Some(kind)
                if judged_kind(kind, None).is_some()
                    || kind.parse::<ClueKind>().is_ok()
                    || kind == SNAPSHOT_CONTENT =>
            {
                self.add_object(&Value::Object(outline.fields), None)
            }
            Some("Status") => Err("it holds the API server's error, and no listing".into()),
            Some(kind) if kind == "Config" || kind == "Table" || kind.ends_with("List") => Err(NO_LISTING.into()),
            Some(_) => Ok(()),
            None if has(VOLUMES) || has(RESERVATIONS) || has(SNAPSHOTS) => Ok(()),
            None => Err(NO_LISTING.into()),
        }
    }
}

/// The error for a value that Kubernetes never writes.
fn edited(field: &str, value: &str) -> String {
    format!("Kubernetes has no {field} {value:?}; was the file edited?")
}

/// Checks a PV's reclaim policy and phase. The decoder trusts the API server to have done so, and would read a typing
/// mistake as a PV to keep.
fn check_pv(pv: &Value) -> Result<(), String> {
    match (pv["spec"]["persistentVolumeReclaimPolicy"].as_str(), pv["status"]["phase"].as_str()) {
        (Some(policy), _) if !["Delete", "Retain", "Recycle"].contains(&policy) => {
            Err(edited("reclaim policy", policy))
        }
        (_, Some(phase)) if phase.parse::<Phase>().is_err() => Err(edited("phase", phase)),
        _ => Ok(()),
    }
}

/// The kind of this name, if the janitor judges that kind. None also for a custom resource that has the same name, such
/// as Longhorn's Node.
fn judged_kind(name: &str, api_version: Option<&str>) -> Option<Kind> {
    fn group(api_version: &str) -> Option<&str> {
        api_version.rsplit_once('/').map(|(group, _)| group)
    }
    name.parse().ok().filter(|kind| api_version.is_none_or(|given| group(given) == group(api_versions(*kind)[0])))
}

impl<'de> DeserializeSeed<'de> for Document<'_> {
    type Value = Result<(), String>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Document<'_> {
    type Value = Result<(), String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a listing")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut outline = Outline::default();
        let mut result = Ok(());
        while let Some(key) = map.next_key::<String>()? {
            // A repeated key begins a new document, because YAML listings that `>>` joined have no `---` between them.
            if outline.fields.contains_key(&key) {
                result = result.and(self.conclude(take(&mut outline)));
            }
            let value = if [OBJECTS, VOLUMES, RESERVATIONS, SNAPSHOTS].contains(&key.as_str()) {
                map.next_value_seed(ForEachItem(|number, item| {
                    if let Err(why) = self.add_item(&key, outline.kind(), item) {
                        outline.bad_item.get_or_insert_with(|| format!("entry {number} of {key}: {why}"));
                    }
                }))?;
                Value::Null
            } else {
                map.next_value()?
            };
            outline.fields.insert(key, value);
        }
        Ok(result.and(self.conclude(outline)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Err(
            "it is a bare list, which cannot show that it is whole; save it without --query, jq or yaml-stream".into()
        ))
    }

    /// Any plain text is a string to YAML, and the usual error would quote all of it.
    fn visit_str<E: de::Error>(self, _: &str) -> Result<Self::Value, E> {
        Ok(Err(NO_LISTING.into()))
    }

    /// A stray `---` leaves an empty document, which is no error.
    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(Ok(()))
    }

    fn visit_none<E: de::Error>(self) -> Result<Self::Value, E> {
        self.visit_unit()
    }
}

/// Hands each item of a list, counted from 1, to a function.
struct ForEachItem<F: FnMut(usize, Value)>(F);

impl<'de, F: FnMut(usize, Value)> DeserializeSeed<'de> for ForEachItem<F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, F: FnMut(usize, Value)> Visitor<'de> for ForEachItem<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        for number in 1.. {
            let Some(item) = items.next_element()? else { break };
            self.0(number, item);
        }
        Ok(())
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }
}
