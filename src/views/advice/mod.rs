//! Turns each `Advice` into a shell command. The commands repeat this run's flags, so that they reach the same cluster
//! and the same AWS account.

pub mod ways_out;

use std::time::Duration;

use serde_json::json;

use crate::domain::{
    advice::{Advice, SweepOrder, Wording},
    judge::Reason,
    model::{LEASE_NAME, OUT_OF_SERVICE, SELECTED_NODE, SETTINGS_NAME, STATE_NAME, tags},
    name::{Name, ObjectKind},
    policy::Span,
    stored::settings::Publisher,
};

/// The flags of this run that a suggested command must repeat, for each tool. Each flag has a leading space.
#[derive(Clone, Debug, Default)]
pub struct Commands {
    pub janitor: String,
    pub kubectl: String,
    pub aws: String,
    /// `--volume`, `--namespace` and `--plan`, so that no suggested sweep is wider than the run.
    pub scope: String,
    /// This field and the next two are settings that the run overrode. A suggested sweep needs them to continue the
    /// work.
    pub grace_period: Option<Span>,
    pub deletes_per_hour: Option<u32>,
    pub no_snapshot: bool,
    /// The flags for a command that takes many contexts, and so no `--context`.
    pub fleet: String,
}

/// A flag as it would be typed, with a leading space.
pub fn flag(name: &str, value: impl ToString) -> String {
    format!(" --{name} {}", quoted(&value.to_string()))
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

impl Commands {
    /// The commands that save the listings for an offline audit. Volumes are saved first: a provisioner creates a
    /// volume before its PV, so in the other order a new volume would seem to have no PV.
    pub const COLLECT: [&str; 3] = [
        "aws ec2 describe-volumes --include-managed-resources --output json > volumes.json",
        "aws ec2 describe-instances --include-managed-resources --output json > instances.json",
        "kubectl get pv,pvc,pods,nodes,namespaces,volumeattachments,deploy,rs,sts,ds,jobs,cronjobs,rc -A -o json > cluster.json",
    ];

    /// The command that saves the listings that only `stuck` reads.
    pub const COLLECT_CLUES: &str = "kubectl get events,csinodes,storageclasses -A -o json > clues.json";

    fn sweep(&self, SweepOrder { only, namespaces, skips_grace, deletes_per_hour }: &SweepOrder) -> String {
        let mut flags = String::from("--once --no-dry-run");
        if let Some(id) = only {
            flags += &flag("volume", id);
        }
        for name in namespaces {
            flags += &flag("namespace", name);
        }
        let grace_period = if *skips_grace { Some(Span(Duration::ZERO)) } else { self.grace_period };
        if let Some(span) = grace_period {
            flags += &flag("grace-period", span);
        }
        if let Some(count) = deletes_per_hour.or(self.deletes_per_hour.map(|count| count as usize)) {
            flags += &flag("deletes-per-hour", count);
        }
        if self.no_snapshot {
            flags += " --no-snapshot";
        }
        flags + &self.scope
    }
}

impl Wording for Commands {
    fn way_out(&self, reason: Reason) -> Option<&'static str> {
        ways_out::of_hold(reason)
    }

    fn command(&self, advice: &Advice) -> String {
        let kubectl = |words: &str| format!("kubectl {words}{}", self.kubectl);
        let aws = |words: &str| format!("aws ec2 {words}{}", self.aws);
        let janitor = |words: &str| format!("ebs-janitor {words}{}", self.janitor);
        let patch_pv =
            |name: &str, spec: &str| kubectl(&format!(r#"patch pv {} -p '{{"spec":{{{spec}}}}}'"#, quoted(name)));
        match advice {
            Advice::Describe(name) => kubectl(&format!("describe {}", name.arguments())),
            Advice::DescribeWorkload(kind, key) => {
                let kind = format!("{kind:?}").to_lowercase();
                kubectl(&format!("describe {kind}/{} -n {}", quoted(&key.name), quoted(&key.namespace)))
            }
            Advice::PrintNode(node) => kubectl(&format!("get node/{} -o yaml", quoted(node))),
            Advice::ListPodsOn(node) => {
                kubectl(&format!("get pods -A --field-selector spec.nodeName={}", quoted(node)))
            }
            Advice::Apply => kubectl("apply -f -"),
            Advice::ListNodesByZone => kubectl("get nodes -L topology.kubernetes.io/zone"),
            Advice::ListApiServices => kubectl("get apiservices"),
            // The Lease's renewTime shows whether the controller manager runs, even in a managed control plane.
            Advice::CheckControllers => kubectl("describe lease/kube-controller-manager -n kube-system"),
            Advice::Delete(Name { kind: ObjectKind::Pv, name, .. }) => kubectl(&format!("delete pv {}", quoted(name))),
            Advice::Delete(name) => kubectl(&format!("delete {}", name.arguments())),
            Advice::ForceDelete(name) => kubectl(&format!("delete {} --grace-period=0 --force", name.arguments())),
            Advice::TaintOutOfService(node) => {
                kubectl(&format!("taint node/{} {OUT_OF_SERVICE}=nodeshutdown:NoExecute", quoted(node)))
            }
            Advice::RetainPv(name) => patch_pv(name, r#""persistentVolumeReclaimPolicy":"Retain""#),
            Advice::UnbindPv(name) => patch_pv(
                name,
                r#""persistentVolumeReclaimPolicy":"Retain","claimRef":{"uid":null,"resourceVersion":null}"#,
            ),
            Advice::RebindPv { pv, old_uid, claim } => {
                let patch = json!([
                    {"op": "test", "path": "/spec/claimRef/uid", "value": old_uid},
                    {"op": "replace", "path": "/spec/persistentVolumeReclaimPolicy", "value": "Retain"},
                    {"op": "replace", "path": "/spec/claimRef", "value": claim},
                ]);
                kubectl(&format!("patch pv {} --type json -p {}", quoted(pv), quoted(&patch.to_string())))
            }
            Advice::Create(manifest) => format!("printf %s {} | {}", quoted(manifest), kubectl("create -f -")),
            Advice::SelectNode(claim, node) => {
                let change = node.as_ref().map_or("-".into(), |node| format!("={node}"));
                let claim = Name::at(ObjectKind::Claim, claim).arguments();
                kubectl(&format!("annotate {claim} {}", quoted(&format!("{SELECTED_NODE}{change}"))))
            }
            Advice::ListStorageClasses => kubectl("get storageclasses"),
            Advice::ListDriverPods => kubectl(
                "get pods -A -o wide -l 'app in (ebs-csi-controller,ebs-csi-node,aws-ebs-csi-driver-controller,aws-ebs-csi-driver-node)'",
            ),
            Advice::CreateNamespace(name) => kubectl(&format!("create namespace {}", quoted(name))),
            Advice::DeleteStateAndLease(namespace) => {
                kubectl(&format!("delete configmap/{STATE_NAME} lease/{LEASE_NAME} -n {}", quoted(namespace)))
            }

            Advice::DescribeVolume(id) => aws(&format!("describe-volumes --volume-ids {id}")),
            Advice::DescribeInstance(id) => aws(&format!("describe-instances --instance-ids {id}")),
            Advice::DescribeInstanceStatus(id) => {
                aws(&format!("describe-instance-status --include-all-instances --instance-ids {id}"))
            }
            Advice::TagToKeep(id) => aws(&format!("create-tags --resources {id} --tags Key={},Value=true", tags::KEEP)),

            Advice::Audit => janitor(&format!("audit{}", self.scope)),
            Advice::Fleet => format!("ebs-janitor fleet{}", self.fleet),
            Advice::Discard(id) => janitor(&format!("discard {id}")),
            Advice::DiscardClaim(key) => janitor(&format!("discard {}", Name::at(ObjectKind::Claim, key).arguments())),
            Advice::KeepClaim(key) => kubectl(&format!(
                "annotate --overwrite {} {}=true",
                Name::at(ObjectKind::Claim, key).arguments(),
                tags::KEEP
            )),
            Advice::DiscardCluster(name) => janitor(&format!("discard --cluster={}", quoted(name))),
            Advice::ExpireSnapshots => janitor("discard --expired-snapshots"),
            Advice::Doctor => janitor("doctor"),
            Advice::DoctorLive => janitor("doctor --no-dry-run"),
            Advice::Explain(name) => janitor(&format!("explain {}", name.arguments())),
            Advice::AwaitNamespace(name) => {
                janitor(&format!("wait namespace/{} --no-volumes --timeout 10m", quoted(name)))
            }
            Advice::History(id) => janitor(&format!("history {id}")),
            Advice::Restore(id) => janitor(&format!("restore {id}")),
            Advice::ListSnapshots => janitor("restore --list"),
            Advice::HandBack => janitor("hand-back"),
            Advice::PreviewHandBack => janitor("hand-back --dry-run"),
            Advice::Pause => janitor("pause"),
            Advice::Status => janitor("status"),
            Advice::Resume => janitor("resume"),
            Advice::ResumeIn(context) => format!("ebs-janitor resume{}{}", self.fleet, flag("context", context)),
            Advice::Withdraw(Publisher::Chart) => {
                kubectl(&format!("delete configmaps -A --field-selector metadata.name={SETTINGS_NAME}"))
            }
            Advice::Withdraw(publisher) => janitor(&format!("withdraw {publisher}")),
            Advice::Uninstall => janitor("uninstall"),
            Advice::Expedite(ids) if ids.is_empty() => janitor("expedite --all"),
            Advice::Expedite(ids) => {
                janitor(&format!("expedite {}", Vec::from_iter(ids.iter().map(|id| id.as_str())).join(" ")))
            }
            Advice::Sweep(order) => janitor(&self.sweep(order)),
        }
    }
}
