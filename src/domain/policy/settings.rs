//! The keys of the configuration file and their defaults. The doc comments become its JSON Schema.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::Span;
use crate::domain::model::{DAY, MINUTE, Symbol};

/// Declares a section whose keys are all optional, and that refuses any other.
macro_rules! section {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $key:ident: $type:ty = $default:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        pub struct $name { $($(#[$attribute])* pub $key: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

const fn seconds(count: u64) -> Span {
    Span(Duration::from_secs(count))
}

section! {
    /// The configuration of ebs-janitor.
    Config {
        /// The NAME in kubernetes.io/cluster/NAME tags. Unset: from the nodes' instance tags, where they agree.
        cluster_name: Option<String> = None,
        /// Unset: the AWS convention, else the nodes' region label.
        region: Option<String> = None,
        /// Judge and report, but write nothing to AWS or Kubernetes.
        dry_run: bool = true,
        /// The time between full listings.
        interval: Span = Span(5 * MINUTE),
        /// How long a released volume, a stale attachment or a stale record must stay so before it is touched.
        grace_period: Span = Span(30 * MINUTE),
        detach: Detach = Detach::default(),
        snapshot: Snapshots = Snapshots::default(),
        limits: Limits = Limits::default(),
        protect: Protect = Protect::default(),
        released: Released = Released::default(),
        untracked: Untracked = Untracked::default(),
        stale_attachments: StaleAttachments = StaleAttachments::default(),
        stale_records: StaleRecords = StaleRecords::default(),
        stuck_pods: StuckPods = StuckPods::default(),
        idle: Idle = Idle::default(),
        /// By region, or "*" for the rest: a multiple of the built-in us-east-1 list prices, in place of the Price List.
        prices: BTreeMap<String, f64> = BTreeMap::new(),
        leader_election: LeaderElection = LeaderElection::default(),
        notify: Notify = Notify::default(),
        /// Where the service answers /healthz, /readyz and /metrics.
        listen: SocketAddr = SocketAddr::from(([127, 0, 0, 1], 9750)),
        /// The journal's folder. Unset: $STATE_DIRECTORY, else the XDG state folder.
        state_dir: Option<PathBuf> = None,
    }
}

section! {
    Detach {
        /// How long a plain detach gets, and then a forced one.
        timeout: Span = Span(6 * MINUTE),
        /// Force a detach that has timed out.
        force: bool = true,
        /// The time between reads of the volumes in flight.
        poll_interval: Span = seconds(5),
    }
}

section! {
    Snapshots {
        /// Snapshot a volume that is to be deleted: before its detach, and again once it is free.
        enabled: bool = true,
        /// How long a safety snapshot is kept after its volume. Each records its own, and the longer counts.
        retention: Span = Span(7 * DAY),
        /// Whether the file sets `retention`.
        #[serde(skip)]
        states_retention: bool = false,
    }
}

section! {
    Limits {
        /// EC2 Describe calls.
        #[serde(deserialize_with = "read_rate")]
        #[schemars(with = "PartialRate")]
        reads: Rate = READS,
        /// EC2 calls that change something.
        #[serde(deserialize_with = "write_rate")]
        #[schemars(with = "PartialRate")]
        writes: Rate = WRITES,
        /// How many volumes the whole cluster may start to delete in any hour.
        deletes_per_hour: u32 = 100,
    }
}

const READS: Rate = Rate { per_second: 5.0, burst: 20 };
const WRITES: Rate = Rate { per_second: 2.0, burst: 5 };

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rate {
    pub per_second: f64,
    pub burst: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Rate")]
struct PartialRate {
    /// Attempts a second, pages, polls and retries included.
    #[schemars(range(min = 0.01, max = 1000))]
    per_second: Option<f64>,
    /// Attempts that may follow each other at once.
    #[schemars(range(min = 1, max = 1000))]
    burst: Option<u32>,
}

impl PartialRate {
    fn or(self, default: Rate) -> Rate {
        Rate { per_second: self.per_second.unwrap_or(default.per_second), burst: self.burst.unwrap_or(default.burst) }
    }
}

fn read_rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Rate, D::Error> {
    Ok(PartialRate::deserialize(deserializer)?.or(READS))
}

fn write_rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Rate, D::Error> {
    Ok(PartialRate::deserialize(deserializer)?.or(WRITES))
}

section! {
    Protect {
        /// Hold the volumes of claims in these namespaces. Names may hold * and ?.
        #[schemars(with = "Vec<String>")]
        namespaces: Vec<Symbol> = Vec::new(),
        /// Hold volumes that have any of these tags. Keys and values may hold * and ?; "" matches every value.
        #[schemars(with = "BTreeMap<String, String>")]
        tags: BTreeMap<Symbol, Symbol> = BTreeMap::new(),
        /// Hold the volumes of PVs of these classes. Names may hold * and ?.
        #[schemars(with = "Vec<String>")]
        storage_classes: Vec<Symbol> = Vec::new(),
    }
}

section! {
    Released {
        /// What to do with a volume that Kubernetes has failed to delete.
        action: ReportDetachOrDelete = ReportDetachOrDelete::Delete,
        /// Become the deleter of its PV once it is due, which ends the provisioner's retries at once.
        take_over: bool = true,
    }
}

section! {
    Untracked {
        /// What to do with a volume that this cluster provisioned and that has no PV.
        action: ReportOrDelete = ReportOrDelete::Report,
        /// How long it must stay an orphan before it is touched.
        grace_period: Span = Span(7 * DAY),
        /// If more than this share of the cluster's volumes is untracked, none of them is deleted.
        #[schemars(range(min = 0, max = 1))]
        max_share: f64 = 0.5,
    }
}

section! {
    StaleAttachments {
        /// What to do with a wanted volume that is attached to a node that does not want it.
        action: ReportOrDetach = ReportOrDetach::Report,
    }
}

section! {
    StaleRecords {
        /// What to do with a VolumeAttachment that cannot end, and that EC2 contradicts.
        action: ReportOrDelete = ReportOrDelete::Report,
    }
}

section! {
    StuckPods {
        /// What to do with a pod that is past its deletion deadline on a host that is down.
        action: ReportOrDelete = ReportOrDelete::Report,
    }
}

section! {
    Idle {
        /// What to do with a claim that nothing has used for a long time, and with its volume.
        action: ReportOrDelete = ReportOrDelete::Report,
        /// The namespaces whose idle claims expire. Names may hold * and ?. ebs-janitor/expire-after adds others.
        #[schemars(with = "Vec<String>")]
        namespaces: Vec<Symbol> = Vec::new(),
        /// How long a claim must have been unused.
        after: Span = Span(30 * DAY),
        /// How long before its deletion a claim gets its warning, at least.
        warning: Span = Span(7 * DAY),
        /// How long the snapshot of an expired or discarded claim is kept, at least.
        retention: Span = Span(30 * DAY),
    }
}

section! {
    LeaderElection {
        /// Holds the Lease and the shared state. Unset: the service uses kube-system, and commands look for its Lease.
        namespace: String = "kube-system".into(),
        /// Whether the file sets `namespace`.
        #[serde(skip)]
        states_namespace: bool = false,
        /// How long a silent leader keeps the Lease.
        lease_duration: Span = seconds(15),
    }
}

section! {
    Notify {
        /// A file that holds the webhook's URL. Unset: $EBS_JANITOR_WEBHOOK_URL, if there is one.
        url_file: Option<PathBuf> = None,
        /// The body that is posted.
        format: NotifyFormat = NotifyFormat::Json,
    }
}

macro_rules! choice {
    ($name:ident: $($variant:ident),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "lowercase")]
        pub enum $name { $($variant),* }
    };
}

choice!(ReportDetachOrDelete: Report, Detach, Delete);
choice!(ReportOrDelete: Report, Delete);
choice!(ReportOrDetach: Report, Detach);
choice!(NotifyFormat: Json, Slack);
