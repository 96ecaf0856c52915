//! The rights in the cluster that a configuration needs.

use strum::IntoEnumIterator;

use super::{Check, Needs, Topic};
use crate::domain::drill;
use crate::domain::model::{ClueKind, Kind, LEASE_NAME, Purpose, Right, SETTINGS_NAME, STATE_NAME};

/// `home` is the namespace of the Lease. `searches` is true if the configuration does not name that namespace, so that
/// the janitor must search all namespaces for it.
pub fn needed(needs: Needs, home: &str, searches: bool) -> Vec<Right> {
    use Purpose::*;
    let anywhere = |purpose, kind: Kind, verbs: &[&'static str]| -> Vec<Right> {
        let group = group_of(kind);
        let resource = kind.to_string();
        let right = |&verb| Right { verb, group, resource: resource.clone(), namespace: None, name: None, purpose };
        verbs.iter().map(right).collect()
    };
    let on_lease_and_state = |purpose, verb| {
        [("coordination.k8s.io", "leases", LEASE_NAME), ("", "configmaps", STATE_NAME)].map(
            |(group, resource, name)| {
                // A request to create names no object.
                let name = (verb != "create").then_some(name);
                Right { verb, group, resource: resource.into(), namespace: Some(home.into()), name, purpose }
            },
        )
    };
    let events = |purpose, namespace: Option<&str>| {
        let namespace = namespace.map(str::to_owned);
        vec![Right { verb: "create", group: "", resource: "events".into(), namespace, name: None, purpose }]
    };
    let to_diagnose = |kind: ClueKind| {
        let resource = kind.to_string();
        Right { verb: "list", group: kind.group(), resource, namespace: None, name: None, purpose: Diagnosing }
    };
    let to_judge_snapshots = Right {
        verb: "list",
        group: "snapshot.storage.k8s.io",
        resource: "volumesnapshotcontents".into(),
        namespace: None,
        name: None,
        purpose: JudgingSnapshots,
    };
    let to_delete_claims =
        |purpose| [Kind::PersistentVolumeClaim, Kind::Pod].map(|kind| anywhere(purpose, kind, &["delete"])).concat();
    let to_drill = |verb, kind: Kind, namespace: Option<&str>, name| Right {
        verb,
        group: "",
        resource: kind.to_string(),
        namespace: namespace.map(Into::into),
        name,
        purpose: Drilling,
    };
    let to_drill = vec![
        to_drill("get", Kind::PersistentVolume, None, None),
        to_drill("create", Kind::PersistentVolumeClaim, Some(drill::DEFAULT_NAMESPACE), None),
        to_drill("delete", Kind::PersistentVolumeClaim, Some(drill::DEFAULT_NAMESPACE), Some(drill::CLAIM_NAME)),
    ];
    let chart_settings = Right { name: Some(SETTINGS_NAME), ..on_lease_and_state(FindingSettings, "get")[1].clone() };
    let [lease, state] = on_lease_and_state(FindingSettings, "list").map(|right| Right { namespace: None, ..right });
    let to_search = [lease, Right { name: Some(SETTINGS_NAME), ..state.clone() }, state];
    let watched = [Kind::PersistentVolume, Kind::PersistentVolumeClaim, Kind::Pod, Kind::VolumeAttachment];
    let listed = [Kind::Namespace].into_iter().chain(Kind::WORKLOADS);
    let groups = [
        (true, watched.into_iter().flat_map(|kind| anywhere(Observing, kind, &["list", "watch"])).collect()),
        (true, anywhere(Observing, Kind::Node, &["get", "list", "watch"])),
        (true, listed.flat_map(|kind| anywhere(Observing, kind, &["list"])).collect()),
        (true, on_lease_and_state(Observing, "get").into()),
        (true, vec![chart_settings]),
        (searches, to_search.into()),
        (true, ClueKind::iter().map(to_diagnose).collect()),
        (true, vec![to_judge_snapshots]),
        (needs.writes, [on_lease_and_state(Acting, "create"), on_lease_and_state(Acting, "update")].concat()),
        (needs.writes, events(Acting, Some("default"))),
        (needs.marks_pvs || needs.discards, anywhere(Acting, Kind::PersistentVolume, &["patch"])),
        (needs.deletes_pvs, anywhere(Acting, Kind::PersistentVolume, &["delete"])),
        (needs.deletes_attachments, anywhere(Acting, Kind::VolumeAttachment, &["patch", "delete"])),
        (needs.deletes_pods, [anywhere(DeletingPods, Kind::Pod, &["delete"]), events(DeletingPods, None)].concat()),
        // A discard writes the shared state, but takes no Lease. `skip(1)` leaves the Lease out.
        (
            needs.discards,
            ["create", "update"]
                .into_iter()
                .flat_map(|verb| on_lease_and_state(Acting, verb).into_iter().skip(1))
                .collect(),
        ),
        (
            needs.expires_claims,
            [
                to_delete_claims(ExpiringClaims),
                anywhere(ExpiringClaims, Kind::PersistentVolumeClaim, &["patch"]),
                events(ExpiringClaims, None),
            ]
            .concat(),
        ),
        (needs.discards, to_delete_claims(DiscardingClaims)),
        (needs.restores, anywhere(Restoring, Kind::PersistentVolume, &["create"])),
        (needs.drills, to_drill),
    ];
    let mut rights =
        Vec::from_iter(groups.into_iter().filter(|(is_needed, _)| *is_needed).flat_map(|(_, rights)| rights));
    if needs.drills {
        // A person gets all of these from the drill's roles, whatever the service may do.
        for right in &mut rights {
            if !matches!(right.purpose, JudgingSnapshots | FindingSettings) {
                right.purpose = Drilling;
            }
        }
    }
    rights
}

fn group_of(kind: Kind) -> &'static str {
    match kind {
        Kind::VolumeAttachment => "storage.k8s.io",
        Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet | Kind::DaemonSet => "apps",
        Kind::Job | Kind::CronJob => "batch",
        _ => "",
    }
}

fn object_of(right: &Right) -> String {
    let name = right.name.map(|name| format!("/{name}")).unwrap_or_default();
    let place = right.namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
    format!("{}{name}{place}", right.resource)
}

/// Reports the missing rights. Rights that have the same fix share one check.
pub fn checks(needed: usize, missing: &[&Right]) -> Vec<Check> {
    if missing.is_empty() {
        return vec![Topic::Rbac.ok(format!("all {needed} rights that this configuration needs are granted"))];
    }
    let failure = |rights: &[&Right]| {
        let mut objects: Vec<(String, Vec<&str>)> = Vec::new();
        for right in rights {
            match objects.iter_mut().find(|(object, _)| *object == object_of(right)) {
                Some((_, verbs)) => verbs.push(right.verb),
                None => objects.push((object_of(right), vec![right.verb])),
            }
        }
        let denied: Vec<String> =
            objects.iter().map(|(object, verbs)| format!("{} {object}", verbs.join(","))).collect();
        let fix = match rights[0].purpose {
            Purpose::Observing => "install the chart's roles, and use its service account (docs/install.md)",
            Purpose::Diagnosing => {
                let message = format!("denied: {}, so stuck and explain find fewer causes", denied.join("; "));
                return Topic::Rbac.warning(message, "grant these rights, or helm upgrade the chart");
            }
            Purpose::JudgingSnapshots => {
                let message =
                    format!("denied: {}, so reports cannot tell which snapshots are waste", denied.join("; "));
                return Topic::Rbac.warning(message, "grant this right, or helm upgrade the chart");
            }
            Purpose::FindingSettings => {
                let message = format!(
                    "denied: {}, so runs stop if the chart publishes settings, and cannot search other namespaces",
                    denied.join("; ")
                );
                return Topic::Rbac.warning(message, "grant these rights, or helm upgrade the chart");
            }
            Purpose::Acting => {
                "grant these rights, or helm upgrade the chart with config.dryRun=false (docs/operations.md)"
            }
            Purpose::DeletingPods => {
                "grant these rights, or helm upgrade the chart with config.stuckPods.action=delete"
            }
            Purpose::ExpiringClaims => "grant these rights, or helm upgrade the chart with config.idle.action=delete",
            Purpose::DiscardingClaims => {
                let message =
                    format!("denied in some namespaces: {}, so discard cannot delete claims there", denied.join("; "));
                return Topic::Rbac
                    .warning(message, "grant these rights in the namespaces whose claims you will discard");
            }
            Purpose::Drilling => "use an administrator's kubeconfig, or add yourself to the chart's drill.subjects",
            Purpose::Restoring => {
                "restore with an administrator's kubeconfig, or helm upgrade the chart with allowRestore=true"
            }
        };
        Topic::Rbac.failed(format!("denied: {}", denied.join("; ")), fix)
    };
    missing.chunk_by(|a, b| a.purpose == b.purpose).map(failure).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::views::doctor::needs::tests::needs;

    fn writes(yaml: &str) -> Vec<String> {
        let rights = needed(needs(yaml), "home", false);
        let writes: Vec<&Right> =
            rights.iter().filter(|right| !["get", "list", "watch"].contains(&right.verb)).collect();
        checks(0, &writes).into_iter().filter(|check| check.fix.is_some()).map(|check| check.message).collect()
    }

    #[test]
    fn a_dry_run_needs_no_right_to_write() {
        assert_eq!(writes("stuckPods: {action: delete}"), [""; 0]);
    }

    #[test]
    fn each_setting_adds_only_its_own_rights() {
        let always = "denied: create leases in home; create configmaps in home; update leases/ebs-janitor in home; \
                      update configmaps/ebs-janitor-state in home; create events in default";
        assert_eq!(
            writes("{dryRun: false, released: {action: detach}}"),
            [format!("{always}; patch persistentvolumes")]
        );
        assert_eq!(
            writes("{dryRun: false, stuckPods: {action: delete}}"),
            [
                format!("{always}; patch,delete persistentvolumes; patch,delete volumeattachments"),
                "denied: delete pods; create events".into()
            ]
        );
    }
}
