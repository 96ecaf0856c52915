//! What a drill is about to do, and the report of what it saw.

use std::io::{self, Write};

use console::style;
use serde::Serialize;

use super::report::table::columns;
use crate::domain::{
    cost::Prices,
    drill::{LeftBehind, Plan, SIZE_GIB, Status, StepRecord},
    model::{Shape, Timestamp},
    text::{count, printable},
};

const HOURS_IN_A_MONTH: f64 = 730.0;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DrillReport {
    schema_version: u32,
    pub dry_run: bool,
    pub interrupted: bool,
    janitor_version: &'static str,
    kubernetes_version: String,
    region: String,
    started: Timestamp,
    #[serde(flatten)]
    plan: Plan,
    pub steps: Vec<StepRecord>,
    /// The objects that the drill left. Before the drill has run, the objects that an earlier drill left.
    pub left_behind: Vec<LeftBehind>,
}

impl DrillReport {
    pub fn new(plan: Plan, kubernetes_version: String, region: String, started: Timestamp) -> Self {
        Self {
            schema_version: 1,
            dry_run: false,
            interrupted: false,
            janitor_version: env!("CARGO_PKG_VERSION"),
            kubernetes_version,
            region,
            started,
            plan,
            steps: Vec::new(),
            left_behind: Vec::new(),
        }
    }

    pub fn write_preview(&self, out: &mut dyn Write, prices: &Prices) -> io::Result<()> {
        let Plan { claim, storage_class, site, .. } = &self.plan;
        let disk = Shape { volume_type: "gp2".into(), size_gib: SIZE_GIB, ..Shape::default() };
        let monthly = prices.monthly(&disk).unwrap_or_default() + 2.0 * prices.of_snapshot(SIZE_GIB);
        let lines = [
            format!("The drill makes these objects in {}, and removes them again:", self.region),
            format!("  claim {claim}, of {SIZE_GIB} GiB and the StorageClass {storage_class}"),
            format!("  its volume and PV, with the volume attached to {} as {}", site.node, site.device),
            "  two snapshots, and a volume and a PV that are restored from the second snapshot".to_owned(),
            format!(
                "At the price of gp2 that is about ${:.4} for an hour. Provisioned IOPS in the StorageClass cost more.",
                monthly / HOURS_IN_A_MONTH
            ),
            "The drill runs no pod, never forces a detach, and touches no other volume.".to_owned(),
        ];
        lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
        self.write_leftovers(out, "The drill first removes what an earlier drill left:")
    }

    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let heading = format!(
            "ebs-janitor {}, Kubernetes {}, {} in {}",
            self.janitor_version, self.kubernetes_version, self.plan.provisioner, self.region
        );
        writeln!(out, "{}\n", printable(&heading))?;
        let row = |step: &StepRecord| {
            let status = match step.status {
                Status::Ok => style(step.status).green(),
                Status::Failed => style(step.status).red().bold(),
                Status::Skipped => style(step.status).dim(),
            };
            [step.name.to_string(), status.to_string(), format!("{:.1}", step.seconds), printable(&step.observed)]
        };
        for line in columns(["STEP", "STATUS", "SECONDS", "OBSERVED"], self.steps.iter().map(row)) {
            writeln!(out, "{line}")?;
        }
        if self.problems().is_empty() {
            writeln!(out, "\nAWS and Kubernetes did all that the janitor assumes in these steps.")?;
        }
        self.write_leftovers(out, "These objects are left behind, and the next drill in this namespace removes them:")
    }

    fn write_leftovers(&self, out: &mut dyn Write, heading: &str) -> io::Result<()> {
        if !self.left_behind.is_empty() {
            writeln!(out, "\n{heading}")?;
        }
        self.left_behind.iter().try_for_each(|it| writeln!(out, "  {} {}", it.kind, printable(&it.name)))
    }

    /// Any problem makes the command exit 1.
    pub fn problems(&self) -> Vec<String> {
        let failed = self.steps.iter().filter(|step| step.status == Status::Failed);
        let describe = |step: &StepRecord| {
            format!("the step {} failed. Expected: {} Observed: {}", step.name, step.expected, step.observed)
        };
        let mut problems = Vec::from_iter(failed.map(describe));
        if self.interrupted {
            problems.push(format!("the drill was interrupted, and left {}", count(self.left_behind.len(), "object")));
        }
        problems
    }
}
