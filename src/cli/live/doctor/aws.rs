//! Checks whether EC2 answers, and what it allows. These checks also run when the cluster cannot be reached.

use std::{rc::Rc, time::Duration};

use futures::{future::OptionFuture, join};

use crate::{
    adapters::ec2::{Ec2, Reply},
    cli::{
        global::Global,
        live::session::{Session, pacer},
    },
    domain::{
        cost,
        judge::Judge,
        model::{AwsAction, Cause, Fault, InstanceQuery, MINUTE, MetricQuery, Timestamp, VolumeQuery},
        policy::Config,
    },
    engine::{
        observe::check_clock,
        pace::Pacer,
        ports::{AdvisoryRead, CloudRead, MetricsRead},
    },
    views::doctor::{Check, Needs, Status, Topic, dry_run},
};

const ADVISORY_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Account {
    pub ec2: Rc<Ec2>,
    pub region: String,
    pub pacer: Rc<Pacer>,
}

/// Checks the region, the credentials and the rights to read. Returns no account if no region is known.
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
        let message = "no region was found in the configuration, the AWS settings or the nodes' labels";
        return (None, vec![Topic::Region.failed(message, "pass --region or set AWS_REGION")]);
    };
    let pacer = pacer(config);
    let account = Account { ec2: Ec2::new(&region, global.profile.as_deref()).await.into(), region, pacer };
    let mut checks = [vec![Topic::Region.ok(&account.region)], account.try_reads(needs).await].concat();
    if !checks.iter().any(|check| check.topic == Topic::Credentials && check.status == Status::Failed) {
        checks.extend(account.try_advisory_reads(config, needs).await);
    }
    if needs.sees_fleet {
        checks.extend(account.try_fleet_reads().await);
    }
    (Some(account), checks)
}

impl Account {
    /// Makes each Describe call for real, with a filter that matches nothing.
    async fn try_reads(&self, needs: Needs) -> Vec<Check> {
        use AwsAction::*;
        let ec2 = &self.ec2;
        let volumes = [dry_run::nothing("vol")];
        let instances = [dry_run::nothing("i")];
        let snapshot = dry_run::nothing("snap");
        let sent = Timestamp::now();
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
            Ok(()) if date.is_none() => Topic::Clock.skipped("EC2's answers had no time to compare with"),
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

    /// Tries CloudWatch and the Price List. The janitor works without them, so a failure is only a warning. The call to
    /// CloudWatch costs $0.00001.
    async fn try_advisory_reads(&self, config: &Config, needs: Needs) -> Vec<Check> {
        let now = Timestamp::now();
        let volumes = [dry_run::nothing("vol")];
        let query = MetricQuery { volumes: &volumes, start: now - MINUTE, end: now, period: MINUTE };
        let metrics = self.try_once(AwsAction::GetMetricData, async { self.ec2.writes(query, None).await.map(drop) });
        let prices = async {
            let result = match cost::why_unlisted(&self.region) {
                Some(why) => Err(Fault::refusal(why)),
                None => {
                    let ask = async { self.ec2.prices(cost::PRODUCT_FAMILIES[0], None).await.map(drop) };
                    self.try_once(AwsAction::GetProducts, ask).await
                }
            };
            ("pricing:GetProducts", result, "costs are estimates")
        };
        let asks_for_prices = cost::configured_multiple(&self.region, &config.prices).is_none();
        let (metrics, prices) = join!(
            OptionFuture::from(needs.asks_cloudwatch().then_some(metrics)),
            OptionFuture::from(asks_for_prices.then_some(prices))
        );
        let loss = if needs.expires_claims {
            "an orphan that is being written to is not held, and only claims with the condition Unused can expire"
        } else {
            "an orphan that is being written to is not held, and unused volumes get fewer dates"
        };
        let check = |(action, result, loss): (&str, Result<(), Fault>, &str)| match result {
            Ok(()) => Topic::Iam.ok(format!("{action} is allowed")),
            Err(fault) if fault.cause == Cause::Denied => {
                Topic::Iam.warning(format!("{action} is denied, so {loss}"), format!("attach {}", needs.iam_policy()))
            }
            Err(fault) => Topic::Iam.warning(
                format!("{action} did not work, so {loss}: {}", fault.problem),
                "check that this host can reach that service (docs/waste.md)",
            ),
        };
        metrics.map(|result| ("cloudwatch:GetMetricData", result, loss)).into_iter().chain(prices).map(check).collect()
    }

    async fn try_once(&self, action: AwsAction, call: impl Future<Output = Result<(), Fault>>) -> Result<(), Fault> {
        let attempt = self.pacer.attempt(self.pacer.permit(action, 0).await, call);
        let answer = self.pacer.clock.before(self.pacer.clock.instant() + ADVISORY_TIMEOUT, attempt).await;
        answer.unwrap_or_else(|| Err(Fault::new(Cause::Unavailable, "the call timed out")))
    }

    /// Tries the extra reads that `fleet` needs. `discard` needs them too, for a volume that has no cluster.
    pub async fn try_fleet_reads(&self) -> Vec<Check> {
        let (in_eks, vpcs, regions) = join!(
            self.pacer.read(AwsAction::ListClusters, async || self.ec2.eks_clusters(None).await.map(drop)),
            self.pacer.read(AwsAction::DescribeVpcs, async || self.ec2.vpcs(None).await.map(drop)),
            self.pacer.read(AwsAction::DescribeRegions, async || self.ec2.regions().await.map(drop)),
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

    /// Tries each write with DryRun. The calls are made one at a time, so that the check can stop if the endpoint
    /// ignores DryRun and makes the change.
    pub async fn dry_run(&self, needs: Needs, judge: &Judge<'_>) -> Vec<Check> {
        if needs.drills {
            let why =
                "the drill's policy allows writes only to the drill's own volume, so the drill itself is their test";
            return vec![Topic::Iam.skipped(why)];
        }
        let mut checks = Vec::new();
        for call in dry_run::plan(needs, judge) {
            let change = &call.change;
            let action = change.action();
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
