//! Whether EC2 answers, and what it allows. None of this needs the cluster.

use std::rc::Rc;

use futures::join;

use crate::{
    adapters::ec2::{Ec2, Reply},
    cli::{
        global::Global,
        live::session::{Session, pacer},
    },
    domain::{
        judge::Judge,
        model::{Cause, Ec2Action, Fault, InstanceQuery, Timestamp, VolumeQuery},
        policy::Config,
    },
    engine::{observe::check_clock, pace::Pacer, ports::CloudRead},
    views::doctor::{Check, Needs, Topic, dry_run},
};

pub struct Account {
    pub ec2: Rc<Ec2>,
    pub region: String,
    pub pacer: Rc<Pacer>,
}

/// The account is None if there is no region to look for it in.
pub async fn examine(
    global: &Global,
    config: &Config,
    needs: Needs,
    session: Option<&Session>,
) -> (Option<Account>, Vec<Check>) {
    let region = match session {
        Some(session) => session.region(global, config).await.ok(),
        None => global.named_region(config).await,
    };
    let Some(region) = region else {
        let message = "neither the configuration, the AWS settings nor the nodes' labels give one";
        return (None, vec![Topic::Region.failed(message, "pass --region or set AWS_REGION")]);
    };
    let pacer = pacer(config);
    let account = Account { ec2: Ec2::new(&region, global.profile.as_deref()).await.into(), region, pacer };
    let mut checks = [vec![Topic::Region.ok(&account.region)], account.try_reads(needs).await].concat();
    if needs.sees_fleet {
        checks.extend(account.try_fleet_reads().await);
    }
    (Some(account), checks)
}

impl Account {
    /// Each read is made for real, with a filter that matches nothing.
    async fn try_reads(&self, needs: Needs) -> Vec<Check> {
        use Ec2Action::*;
        let (ec2, volumes, instances) = (&self.ec2, [dry_run::nothing("vol")], [dry_run::nothing("i")]);
        let (snapshot, sent) = (dry_run::nothing("snap"), Timestamp::now());
        let dates = join!(
            self.pacer.read(DescribeVolumes, async || Ok(ec2
                .volumes(VolumeQuery::RestoredFrom(&snapshot), None)
                .await?
                .date)),
            self.pacer.read(DescribeInstances, async || Ok(ec2
                .instances(InstanceQuery::Among(&instances), None)
                .await?
                .date)),
            self.pacer.read(DescribeSnapshots, async || Ok(ec2.snapshots(Some(&volumes), None).await?.date)),
        );
        let answers = [(DescribeVolumes, dates.0), (DescribeInstances, dates.1), (DescribeSnapshots, dates.2)];
        let mut faults = answers.iter().filter_map(|(_, answer)| answer.as_ref().err());
        if answers.iter().all(|(_, answer)| answer.is_err())
            && let Some(fault) = faults.find(|fault| fault.cause != Cause::Denied)
        {
            return vec![Topic::Credentials.error(fault)];
        }

        let mut checks = vec![Topic::Credentials.ok("EC2 accepts them")];
        let date = answers.iter().find_map(|(_, answer)| *answer.as_ref().ok()?);
        checks.push(match check_clock(date, sent, Timestamp::now()) {
            Ok(()) if date.is_none() => Topic::Clock.skipped("EC2 has not told its time"),
            Ok(()) => Topic::Clock.ok("within a minute of EC2's"),
            Err(fault) => Topic::Clock.error(&fault),
        });
        checks.extend(answers.into_iter().map(|(action, answer)| match answer {
            Ok(_) => Topic::Iam.ok(format!("ec2:{action} is allowed")),
            Err(fault) if fault.cause == Cause::Denied => {
                Topic::Iam.failed(format!("ec2:{action} is denied"), format!("attach {}", needs.iam_policy()))
            }
            Err(fault) => Topic::Iam.error(&fault),
        }));
        checks
    }

    /// What `fleet` asks beyond an audit, and `discard` where a volume has no cluster.
    pub async fn try_fleet_reads(&self) -> Vec<Check> {
        let (in_eks, vpcs, regions) = join!(
            self.pacer.read(Ec2Action::ListClusters, async || self.ec2.eks_clusters(None).await.map(drop)),
            self.pacer.read(Ec2Action::DescribeVpcs, async || self.ec2.vpcs(None).await.map(drop)),
            self.pacer.read(Ec2Action::DescribeRegions, async || self.ec2.regions().await.map(drop)),
        );
        let check = |action: &str, answer: Result<(), Fault>| match answer {
            Ok(()) => Topic::Iam.ok(format!("{action} is allowed")),
            Err(fault) if fault.cause == Cause::Denied => {
                Topic::Iam.failed(fault.problem, "attach config/iam/fleet.json")
            }
            Err(fault) => Topic::Iam.error(&fault),
        };
        vec![check("eks:ListClusters", in_eks), check("ec2:DescribeVpcs", vpcs), check("ec2:DescribeRegions", regions)]
    }

    /// One at a time, so that nothing follows a DryRun that the endpoint carried out.
    pub async fn dry_run(&self, needs: Needs, judge: &Judge<'_>) -> Vec<Check> {
        let mut checks = Vec::new();
        for call in dry_run::plan(needs, judge) {
            let (change, action) = (&call.change, call.change.action());
            let answer = self.pacer.read(action, async || self.ec2.dry_run(change).await).await;
            if let Ok(Reply::Done(_)) = answer {
                let message = format!("the endpoint ignored DryRun and carried out {action}, so no more is tried");
                checks.push(Topic::Iam.failed(message, "check AWS_ENDPOINT_URL, and any proxy"));
                break;
            }
            checks.push(call.check(answer.map(drop), needs));
        }
        checks
    }
}
