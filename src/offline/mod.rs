//! `audit --from`: an inventory made of what kubectl and the AWS CLI printed.
//!
//! It reads files and nothing else. No port is in reach, so it can neither write nor connect.

mod aws;
mod contents;
mod document;
mod file;
mod gaps;

use std::path::PathBuf;

use self::{contents::Contents, gaps::Gaps};
use crate::{
    judge::{Judge, identity::contradiction},
    model::Timestamp,
    policy::Policy,
    report::{Offline, Report},
};

/// Volumes come first: a provisioner makes a volume before its PV, so none then looks untracked.
const COLLECT: [&str; 3] = [
    "aws ec2 describe-volumes --output json > volumes.json",
    "aws ec2 describe-instances --output json > instances.json",
    "kubectl get pv,pvc,pods,nodes,namespaces,volumeattachments,deploy,rs,sts,ds,jobs,cronjobs,rc -A -o json > cluster.json",
];

/// The error names the file or the kind at fault.
pub fn audit(paths: &[PathBuf], policy: &Policy, now: Timestamp) -> Result<Report, String> {
    let mut contents = Contents::default();
    for path in paths {
        file::read(path, &mut contents).map_err(|why| format!("{} is refused: {why}", path.display()))?;
    }
    let gaps = Gaps::in_contents(&contents);
    gaps.require_essentials().map_err(|why| format!("{why}. To collect everything: {}", COLLECT.join("; ")))?;
    let inventory = contents.into_inventory(now)?;
    policy.config.cluster_name.as_ref().and_then(|name| contradiction(&inventory, name)).map_or(Ok(()), Err)?;

    let judge = Judge::new(&inventory, policy, now);
    let mut report = Report::audit(&judge);
    for row in &mut report.volumes {
        gaps.qualify(row);
        // A plan counts grace from its audit where this matches, and files prove nothing about that moment.
        row.binding = None;
    }
    report.notes.extend(gaps.notes(&report));
    report.offline = Some(Offline {
        files: paths.iter().map(|path| path.display().to_string()).collect(),
        unseen_kinds: gaps.unseen_kinds(),
        collect_with: COLLECT.into(),
    });
    Ok(report)
}
