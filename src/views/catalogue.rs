//! `restore --list`: what can be brought back, until when, and at what cost.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use console::style;
use serde::Serialize;
use strum::Display;

use crate::{
    domain::{
        advice::{Advice, Wording},
        cost,
        inventory::Inventory,
        model::{Key, Moment, SnapshotId, SnapshotState, Timestamp, VolumeId, roughly},
        policy::{Config, Policy, Span},
        recovery::{Backup, Series, blueprint::pv_name},
        text::count,
    },
    views::{
        advice::Commands,
        report::table::{columns, or_dash},
    },
};

/// The report of `restore --list`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Catalogue {
    schema_version: u32,
    generated_at: Timestamp,
    /// The longest retention of this run's configuration and of the published settings.
    retention: Span,
    snapshots: Vec<SnapshotRow>,
}

/// One volume, shown by the snapshot that `restore` would use.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct SnapshotRow {
    id: SnapshotId,
    /// The other snapshots of the volume, oldest first. `restore` uses such a snapshot only if it is given its id.
    other_snapshots: Vec<SnapshotId>,
    status: Status,
    volume: VolumeId,
    pv: Option<String>,
    claim: Option<Key>,
    cluster_uid: String,
    other_cluster: bool,
    taken: Timestamp,
    /// `None` if the snapshot is kept, archived or pinned, or belongs to another cluster.
    expires: Option<Timestamp>,
    /// The snapshot's retention has not started. It starts when a sweep has seen the work on the volume end.
    pinned: bool,
    #[serde(rename = "sizeGiB")]
    size_gib: Option<i32>,
    /// The most that the snapshot can cost. AWS bills only the blocks that were written.
    monthly_cost: Option<f64>,
    restored_monthly_cost: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
enum Status {
    Ready,
    /// The PV that a restore creates from this snapshot exists.
    Restored,
    Pending,
    Failed,
    /// The snapshot must be brought back from the archive tier first.
    Archived,
    /// The snapshot's tags no longer say how to restore it.
    Damaged,
}

impl Catalogue {
    /// Lists each volume once, newest first. The inventory needs only PVs, namespaces and the published settings.
    pub fn new<'a>(
        backups: impl IntoIterator<Item = &'a Backup>,
        inventory: &Inventory,
        config: &Config,
        now: Timestamp,
    ) -> Self {
        let prices = inventory.prices(config);
        // The service expires even the snapshots that record no retention.
        let retention = inventory.retention(&Policy { is_service: true, ..config.clone().into() });
        let item = |Series { best: backup, others }: Series| {
            let all = Vec::from_iter(others.iter().chain([&backup]).map(|it| it.snapshot.clone()));
            let snapshot = &backup.snapshot;
            let disk = backup.recipe.as_ref().ok().map(|recipe| &recipe.disk);
            let other_cluster = inventory.cluster_uid() != Some(&snapshot.cluster_uid);
            SnapshotRow {
                id: snapshot.id.clone(),
                other_snapshots: others.iter().map(|other| other.snapshot.id.clone()).collect(),
                status: match snapshot.state {
                    SnapshotState::Pending => Status::Pending,
                    SnapshotState::Error => Status::Failed,
                    SnapshotState::Completed if snapshot.archived => Status::Archived,
                    SnapshotState::Completed if disk.is_none() => Status::Damaged,
                    SnapshotState::Completed if inventory.cluster.pvs.contains_key(&*pv_name(&snapshot.id)) => {
                        Status::Restored
                    }
                    SnapshotState::Completed => Status::Ready,
                },
                volume: snapshot.volume.clone(),
                pv: backup.pv().map(str::to_owned),
                claim: backup.claim().cloned(),
                cluster_uid: snapshot.cluster_uid.clone(),
                other_cluster,
                taken: snapshot.started,
                expires: if !other_cluster || snapshot.is_ownerless() {
                    snapshot.expires_among(&all, retention)
                } else {
                    None
                },
                pinned: snapshot.is_pinned_among(&all),
                size_gib: disk.map(|disk| disk.size_gib),
                monthly_cost: disk.map(|disk| prices.of_snapshot(disk.size_gib)),
                restored_monthly_cost: disk.and_then(|disk| prices.monthly(disk)),
            }
        };
        let mut snapshots: Vec<SnapshotRow> = Series::group(backups).into_iter().map(item).collect();
        snapshots.sort_by_key(|item| Reverse(item.taken));
        Self { schema_version: 1, generated_at: now, retention: Span(retention.span), snapshots }
    }

    /// The lines of the table. The first line is the header.
    pub fn lines(&self) -> Vec<String> {
        let now = self.generated_at;
        let dollars = |cost: Option<f64>| or_dash(cost.map(|cost| format!("{cost:.2}")));
        let cells = self.snapshots.iter().map(|item| {
            [
                item.id.to_string(),
                item.volume.to_string(),
                or_dash(item.claim.as_ref().map(Key::to_string).or(item.pv.clone())),
                item.status.to_string(),
                format!("{} ago", roughly(now.after(item.taken))),
                match item.expires {
                    None if item.other_cluster => "(other cluster)".into(),
                    None if item.pinned => "(pinned)".into(),
                    None if item.status == Status::Archived => "never (archived)".into(),
                    None => "never (kept)".into(),
                    Some(expires) if expires <= now => "any moment".into(),
                    Some(expires) => format!("in {}", roughly(expires.after(now))),
                },
                or_dash(item.size_gib.map(|size| format!("{size}Gi"))),
                dollars(item.monthly_cost),
                dollars(item.restored_monthly_cost),
            ]
        });
        columns(["SNAPSHOT", "VOLUME", "CLAIM", "STATUS", "TAKEN", "EXPIRES", "SIZE", "$/MONTH", "IF RESTORED"], cells)
    }

    pub fn write_table(&self, out: &mut dyn Write, commands: &Commands) -> io::Result<()> {
        if self.snapshots.is_empty() {
            return writeln!(out, "No safety snapshots found.");
        }
        let dollars = cost::total(self.snapshots.iter().filter_map(|item| item.monthly_cost));
        let volumes = count(self.snapshots.len(), "volume");
        let title = format!("Safety snapshots of {volumes}, about ${dollars:.2} a month at most");
        let lines = self.lines();
        writeln!(out, "{}\n{}\n{}", style(title).bold(), style(&lines[0]).dim(), lines[1..].join("\n"))?;
        let restore = commands.command(&Advice::Restore("SNAPSHOT".into()));
        writeln!(out, "\nTo restore a volume:\n    {}", style(restore).cyan())?;
        let keep = commands.command(&Advice::TagToKeep("SNAPSHOT".into()));
        let retention = roughly(self.retention.0);
        writeln!(
            out,
            "\nA snapshot is kept for the retention that was set when it was taken, or for {retention} if that is longer.\nTo keep a snapshot for longer:\n    {}",
            style(keep).cyan()
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::{
        fixture::empty_inventory,
        model::{DAY, Meta, Namespace, Object, Pv},
        recovery::backup::tests::{CLUSTER, backup},
    };

    #[test]
    fn each_snapshot_shows_its_status_expiry_and_cost_newest_first() {
        let mut backups: Vec<Backup> = (1..=5).map(|number| backup(number, "shop", "data")).collect();
        backups[0].snapshot.cluster_uid = "their-uid".into();
        backups[1].recipe = Err("damaged".into());
        backups[2].snapshot.keep = true;
        backups[4].snapshot.needed_at = Timestamp::UNIX_EPOCH.plus(6 * DAY);
        let meta = |name: &str| Meta { key: Key::new("", name), uid: CLUSTER.into(), ..Meta::default() };
        let mut inventory = empty_inventory();
        inventory.cluster.put(Object::Namespace(Namespace { meta: meta("kube-system"), ..Namespace::default() }));
        inventory.cluster.put(Object::Pv(Box::new(Pv { meta: meta("restored-snap-00000004"), ..Pv::default() })));

        let catalogue = Catalogue::new(&backups, &inventory, &Config::default(), Timestamp::UNIX_EPOCH.plus(11 * DAY));
        let expected = [
            "SNAPSHOT       VOLUME        CLAIM      STATUS    TAKEN    EXPIRES          SIZE  $/MONTH  IF RESTORED",
            "snap-00000005  vol-00000005  shop/data  ready     10d ago  in 2d            20Gi  1.00     1.60",
            "snap-00000004  vol-00000004  shop/data  restored  10d ago  any moment       20Gi  1.00     1.60",
            "snap-00000003  vol-00000003  shop/data  ready     10d ago  never (kept)     20Gi  1.00     1.60",
            "snap-00000002  vol-00000002  -          damaged   10d ago  any moment       -     -        -",
            "snap-00000001  vol-00000001  shop/data  ready     10d ago  (other cluster)  20Gi  1.00     1.60",
        ];
        assert_eq!(catalogue.lines(), expected);
        assert_eq!(json!(catalogue)["snapshots"][0]["expires"], "1970-01-14T00:00:00Z");
    }
}
