//! The keys of the configuration file and their defaults. The doc comments become its JSON Schema.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::Span;
use crate::domain::model::{DAY, MINUTE, Symbol};

/// Declares a section of the file. All of its keys are optional, and any unknown key is refused.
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
        /// The NAME in kubernetes.io/cluster/NAME tags. If unset, it is taken from the tags of the nodes' instances, if
        /// they agree.
        cluster_name: Option<String> = None,
        /// The AWS region. If unset, it is taken from AWS_REGION or the AWS profile, or else from the nodes' region
        /// label.
        region: Option<String> = None,
        /// Judge and report, but write nothing to AWS or Kubernetes.
        dry_run: bool = true,
        /// The time between full listings.
        interval: Span = Span(5 * MINUTE),
        /// How long a volume must stay released, or an attachment or a VolumeAttachment must stay stale, before the
        /// janitor acts on it.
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
        /// Replaces the AWS Price List. Each key is a region, or "*" for all other regions. Each value is a multiple of
        /// the built-in us-east-1 list prices.
        prices: BTreeMap<String, f64> = BTreeMap::new(),
        leader_election: LeaderElection = LeaderElection::default(),
        notify: Notify = Notify::default(),
        /// Where the service answers /healthz, /readyz and /metrics.
        listen: SocketAddr = SocketAddr::from(([127, 0, 0, 1], 9750)),
        /// The folder for the journal. If unset, it is $STATE_DIRECTORY, or else the XDG state folder.
        state_dir: Option<PathBuf> = None,
    }
}

section! {
    Detach {
        /// How long to wait for a plain detach. A forced detach then gets the same time again.
        timeout: Span = Span(6 * MINUTE),
        /// Force a detach that has timed out.
        force: bool = true,
        /// The time between reads of the volumes that the janitor is working on.
        poll_interval: Span = seconds(5),
    }
}

section! {
    Snapshots {
        /// Take safety snapshots of a volume that is to be deleted: one before its detach, and one when it is free.
        enabled: bool = true,
        /// How long a safety snapshot is kept after its volume is deleted. Each snapshot also records the retention
        /// that it was taken with, and the longer of the two applies.
        retention: Span = Span(7 * DAY),
        /// Whether the file sets `retention`.
        #[serde(skip)]
        states_retention: bool = false,
    }
}

section! {
    Limits {
        /// The rate limit for EC2 Describe calls.
        #[serde(deserialize_with = "read_rate")]
        #[schemars(with = "PartialRate")]
        reads: Rate = READS,
        /// The rate limit for EC2 calls that change something.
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
    /// The most calls per second. Every page, poll and retry counts as a call.
    #[schemars(range(min = 0.01, max = 1000))]
    per_second: Option<f64>,
    /// How many calls may follow each other without a wait.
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
        /// Take the volume's PV over when its grace period ends. This stops the provisioner's retries at once.
        take_over: bool = true,
    }
}

section! {
    Untracked {
        /// What to do with a volume that this cluster provisioned and that has no PV.
        action: ReportOrDelete = ReportOrDelete::Report,
        /// How long the volume must be without a PV before the janitor acts on it.
        grace_period: Span = Span(7 * DAY),
        /// If more than this share of the cluster's volumes is untracked, none of them is deleted.
        #[schemars(range(min = 0, max = 1))]
        max_share: f64 = 0.5,
    }
}

section! {
    StaleAttachments {
        /// What to do with a volume that is still needed, but is attached to a node where no pod uses it.
        action: ReportOrDetach = ReportOrDetach::Report,
    }
}

section! {
    StaleRecords {
        /// What to do with a VolumeAttachment that is stuck, when EC2 shows that the volume is not attached there.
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
        /// The namespaces whose idle claims expire. Names may hold * and ?. The annotation ebs-janitor/expire-after
        /// makes other claims expire too.
        #[schemars(with = "Vec<String>")]
        namespaces: Vec<Symbol> = Vec::new(),
        /// How long a claim must be unused before it expires.
        after: Span = Span(30 * DAY),
        /// The minimum time between the warning on a claim and its deletion.
        warning: Span = Span(7 * DAY),
        /// The minimum time for which the snapshot of an expired or discarded claim is kept.
        retention: Span = Span(30 * DAY),
    }
}

section! {
    LeaderElection {
        /// The namespace of the Lease and the shared state. If unset, the service uses kube-system, and commands search
        /// for the service's Lease.
        namespace: String = "kube-system".into(),
        /// Whether the file sets `namespace`.
        #[serde(skip)]
        states_namespace: bool = false,
        /// How long a leader keeps the Lease after it stops renewing it.
        lease_duration: Span = seconds(15),
    }
}

section! {
    Notify {
        /// A file that holds the webhook's URL. If unset, the URL is taken from $EBS_JANITOR_WEBHOOK_URL, if that is
        /// set.
        url_file: Option<PathBuf> = None,
        /// The format of the body that is posted to the webhook.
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
