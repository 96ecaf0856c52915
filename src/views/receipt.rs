//! What a restore did, and what the person has still to do.

use std::io::{self, Write};

use console::style;
use serde::Serialize;

use crate::{
    domain::{
        advice::{Advice, Wording},
        cost::Prices,
        inventory::Inventory,
        model::{Key, Moment, Phase, Shape, SnapshotId, Timestamp, Volume, VolumeId, roughly, to_the_second},
        name::{Name, ObjectKind},
        recovery::blueprint::{Blueprint, Scene},
        text::printable,
    },
    views::advice::Commands,
};

/// The report of `restore`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    schema_version: u32,
    dry_run: bool,
    snapshot: SnapshotId,
    taken: Timestamp,
    original: VolumeId,
    /// The restored volume. `None` only in a dry run.
    volume: Option<VolumeId>,
    volume_existed: bool,
    disk: Shape,
    monthly_cost: Option<f64>,
    pv: String,
    pv_existed: bool,
    claim: Key,
    bound: bool,
    pub claim_manifest: String,
    notes: Vec<Note>,
}

#[derive(Debug, Serialize)]
struct Note {
    message: String,
    next: Option<String>,
}

impl Receipt {
    /// `volume` is the restored volume. It is `None` if this is a dry run and no earlier restore has created it.
    pub fn new(
        blueprint: &Blueprint,
        scene: &Scene,
        volume: Option<VolumeId>,
        dry_run: bool,
        prices: &Prices,
        commands: &Commands,
    ) -> Self {
        // Someone may have pointed the PV at another claim since an earlier restore.
        let claim =
            scene.pv.and_then(|pv| pv.claim.as_ref()).map_or_else(|| blueprint.claim(), |claim| claim.key.clone());
        let pv = scene.pv.map_or_else(|| blueprint.pv_name(), |pv| pv.meta.name().to_owned());
        let snapshot = &blueprint.backup.snapshot;
        let disk = &blueprint.recipe.disk;
        let live_claim = scene.inventory.cluster.claims.get(&claim).filter(|claim| claim.meta.deleted.is_none());
        let notes = [
            other_cluster(blueprint),
            original_is_there(scene, commands),
            pv_is_released(scene, commands),
            namespace_is_missing(scene.inventory, &claim.namespace, commands),
            name_is_taken(scene.inventory, &claim, &pv, commands),
        ];
        Self {
            schema_version: 1,
            dry_run,
            snapshot: snapshot.id.clone(),
            taken: snapshot.started,
            original: snapshot.volume.clone(),
            volume,
            volume_existed: scene.volume.is_some(),
            disk: disk.clone(),
            monthly_cost: prices.monthly(disk),
            pv_existed: scene.pv.is_some(),
            bound: live_claim.is_some() && scene.pv.is_some_and(|pv| pv.phase == Phase::Bound),
            claim_manifest: blueprint.claim_manifest(&claim, &pv),
            notes: notes.into_iter().flatten().collect(),
            pv,
            claim,
        }
    }

    /// `again` is the command that prints the claim once more.
    pub fn write_text(&self, out: &mut dyn Write, now: Timestamp, again: &str, commands: &Commands) -> io::Result<()> {
        let Self { snapshot, original, pv, claim, .. } = self;
        let verb = match (self.volume_existed && self.pv_existed, self.dry_run) {
            (true, _) => "Already restored:",
            (false, true) => "Would restore",
            (false, false) => "Restored",
        };
        let taken = to_the_second(self.taken);
        let age = roughly(now.after(self.taken));
        let title = format!("{verb} {original} as it was at {taken} ({age} ago), from {snapshot}");
        writeln!(out, "{}", style(title).for_stderr().bold())?;
        let earlier = |existed| if existed { "; made earlier" } else { "" };
        let volume = self.volume.as_ref().map_or("new", VolumeId::as_str);
        writeln!(out, "    volume  {volume}: {}{}", printable(&self.describe_disk()), earlier(self.volume_existed))?;
        let state = if self.bound { "bound to" } else { "reserved for" };
        let policy = if self.pv_existed { "" } else { "Retain, " };
        writeln!(out, "    PV      {pv}: {policy}{state} claim {claim}{}", earlier(self.pv_existed))?;

        let last = match (self.bound, self.dry_run) {
            (true, _) => None,
            (false, true) => Some(note("This was a dry run. To restore the volume:".into(), Some(again.to_owned()))),
            (false, false) => {
                let message = "If you did not pipe the output to kubectl, you must still create the claim:".into();
                Some(note(message, Some(format!("{again} | {}", commands.command(&Advice::Apply)))))
            }
        };
        for note in self.notes.iter().chain(&last) {
            writeln!(out, "\n{}", printable(&note.message))?;
            if let Some(command) = &note.next {
                writeln!(out, "    {}", style(printable(command)).for_stderr().cyan())?;
            }
        }
        Ok(())
    }

    fn describe_disk(&self) -> String {
        let disk = &self.disk;
        let parts = [
            Some(format!("{} GiB {} in {}", disk.size_gib, disk.volume_type, disk.zone)),
            disk.iops.map(|iops| format!("{iops} IOPS")),
            disk.throughput.map(|throughput| format!("{throughput} MiB/s")),
            disk.multi_zone.as_ref().map(|it| format!("with a standby in {}", it.standby_zones.join(" and "))),
            disk.outpost.as_ref().map(|_| "on its Outpost".into()),
            disk.kms_key.as_ref().map(|_| "encrypted".into()),
            self.monthly_cost.map(|dollars| format!("${dollars:.2} a month")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

fn note(message: String, next: Option<String>) -> Note {
    Note { message, next }
}

fn other_cluster(blueprint: &Blueprint) -> Option<Note> {
    if !blueprint.is_for_another_cluster() {
        return None;
    }
    let tags = match blueprint.cluster_name {
        Some(name) => format!("The new volume's cluster tags name this cluster, {name}."),
        None => "This cluster has no known name, so the new volume gets no cluster tag.".into(),
    };
    let origin = if blueprint.backup.snapshot.is_ownerless() {
        "The original volume belonged to no running cluster"
    } else {
        "Another cluster took this snapshot"
    };
    Some(note(format!("{origin}. {tags}"), None))
}

fn original_is_there(scene: &Scene, commands: &Commands) -> Option<Note> {
    let Volume { id, state, .. } = scene.original.as_ref()?;
    let message = format!(
        "{id} itself still exists ({state}), and may hold newer data. To see what the janitor will do with it:"
    );
    Some(note(message, Some(commands.command(&Advice::Explain(Name::new(ObjectKind::Volume, id))))))
}

fn pv_is_released(scene: &Scene, commands: &Commands) -> Option<Note> {
    let name = scene.pv.filter(|pv| matches!(pv.phase, Phase::Released | Phase::Failed))?.meta.name();
    let message = "A claim used the restored volume, and was deleted. No new claim can bind to the PV until you run:";
    Some(note(message.into(), Some(commands.command(&Advice::UnbindPv(name.into())))))
}

fn namespace_is_missing(inventory: &Inventory, name: &str, commands: &Commands) -> Option<Note> {
    let create = commands.command(&Advice::CreateNamespace(name.into()));
    match inventory.cluster.namespaces.get(name) {
        None => Some(note(format!("The namespace {name} does not exist. Create it before the claim:"), Some(create))),
        Some(namespace) => namespace.meta.deleted.map(|_| {
            let message = format!("The namespace {name} is Terminating. Wait until it is gone, and create it again:");
            note(message, Some(format!("{} && {create}", commands.command(&Advice::AwaitNamespace(name.into())))))
        }),
    }
}

/// A note for when another claim has the name that the restored claim needs. Usually a StatefulSet has created the
/// claim again, with an empty disk.
fn name_is_taken(inventory: &Inventory, key: &Key, pv: &str, commands: &Commands) -> Option<Note> {
    let other = inventory.cluster.claims.get(key)?.volume_name.as_ref().filter(|other| *other != pv)?;
    let message = format!(
        "A claim {key} exists, with the PV {other}, and must be deleted before the restored claim can take its name. \
         Stop its pods. Then, to delete that claim and keep its disk:"
    );
    let steps = [Advice::RetainPv(other.clone()), Advice::Delete(Name::at(ObjectKind::Claim, key))];
    Some(note(message, Some(steps.map(|step| commands.command(&step)).join(" && "))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        fixture::empty_inventory,
        model::{Claim, ClaimRef, Meta, Namespace, Object, Pv},
        recovery::{
            backup::tests::backup,
            blueprint::tests::{blueprint, made},
        },
    };

    fn meta(namespace: &str, name: &str) -> Meta {
        Meta { key: Key::new(namespace, name), ..Meta::default() }
    }

    fn namespace(name: &str) -> Object {
        Object::Namespace(Namespace { meta: meta("", name), ..Namespace::default() })
    }

    fn claim(name: &str, pv: &str) -> Object {
        Object::Claim(Claim { meta: meta("shop", name), volume_name: Some(pv.into()), ..Claim::default() })
    }

    fn pv(phase: Phase, claim: &str) -> Pv {
        let claim = Some(ClaimRef { key: Key::new("shop", claim), uid: None });
        Pv { meta: meta("", "restored-snap-00000001"), phase, claim, ..Pv::default() }
    }

    /// The text and the claim's manifest that a restore of shop/data prints, in a cluster with these objects.
    fn restore_output(objects: impl IntoIterator<Item = Object>, pv: Option<Pv>) -> (String, String) {
        let mut inventory = empty_inventory();
        objects.into_iter().for_each(|object| inventory.cluster.put(object));
        let backup = backup(1, "shop", "data");
        let blueprint = blueprint(&backup);
        let mut text = Vec::new();
        let volume = made(&blueprint, 2);
        let scene = Scene {
            inventory: &inventory,
            original: None,
            volume: pv.as_ref().map(|_| volume.clone()),
            pv: pv.as_ref(),
        };
        let receipt =
            Receipt::new(&blueprint, &scene, Some(volume.id), false, &Prices::default(), &Commands::default());
        receipt.write_text(&mut text, Timestamp::from_second(121).unwrap(), "AGAIN", &Commands::default()).unwrap();
        (console::strip_ansi_codes(&String::from_utf8(text).unwrap()).into(), receipt.claim_manifest)
    }

    #[test]
    fn with_nothing_in_the_way_only_the_claim_remains() {
        let expected = "\
Restored vol-00000001 as it was at 1970-01-01T00:00:01Z (2m ago), from snap-00000001
    volume  vol-f0000002: 20 GiB gp3 in us-east-1d, $1.60 a month
    PV      restored-snap-00000001: Retain, reserved for claim shop/data

If you did not pipe the output to kubectl, you must still create the claim:
    AGAIN | kubectl apply -f -
";
        assert_eq!(restore_output([namespace("shop")], None).0, expected);
    }

    #[test]
    fn a_namespace_that_is_gone_or_going_is_named() {
        assert!(restore_output([], None).0.contains("    kubectl create namespace shop\n"));
        let meta = Meta { deleted: Some(Timestamp::UNIX_EPOCH), ..meta("", "shop") };
        let going = Object::Namespace(Namespace { meta, ..Namespace::default() });
        assert!(restore_output([going], None).0.contains("ebs-janitor wait namespace/shop"));
    }

    #[test]
    fn a_newer_claim_is_deleted_only_after_its_disk_is_retained() {
        let (text, _) = restore_output([namespace("shop"), claim("data", "pvc-new")], None);
        assert!(
            text.contains(r#"pv pvc-new -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}' && kubectl delete"#)
        );
    }

    #[test]
    fn once_the_claim_is_bound_nothing_remains() {
        let objects = [namespace("shop"), claim("data", "restored-snap-00000001")];
        let (text, _) = restore_output(objects, Some(pv(Phase::Bound, "data")));
        assert!(text.starts_with("Already restored") && text.contains("bound to claim") && !text.contains("kubectl"));
    }

    #[test]
    fn a_released_pv_comes_with_the_patch_that_frees_it() {
        assert!(
            restore_output([namespace("shop")], Some(pv(Phase::Released, "data")))
                .0
                .contains(r#""claimRef":{"uid":null"#)
        );
    }

    #[test]
    fn the_claim_follows_a_pv_that_was_pointed_elsewhere() {
        let (text, manifest) =
            restore_output([namespace("shop"), claim("data", "pvc-new")], Some(pv(Phase::Available, "old")));
        assert!(manifest.contains(r#"name: "old""#) && !text.contains("pvc-new"));
    }
}
