//! `status`: who leads, what holds the work up, and how far the marked volumes have got.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use console::style;
use serde::Serialize;
use strum::IntoEnumIterator;

use super::{
    diagnose::{Diagnosis, Leadership},
    report::{Budget, Cluster},
};
use crate::domain::{
    advice::{Advice, Wording},
    judge::{Case, Reason, announced_expiry},
    model::{Moment, Timestamp, Volume, one_for_each_fix, roughly, to_the_second},
    plan::{Planner, RemovalStage},
    stored::{
        mark::Mark,
        settings::{Published, Publisher},
        state::Pause,
        takeover,
    },
    text::{count, printable},
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    schema_version: u32,
    generated_at: Timestamp,
    cluster: Cluster,
    leader: Option<String>,
    pause: Option<Pause>,
    budget: Budget,
    stages: BTreeMap<RemovalStage, usize>,
    /// How many volumes in the stage `snapshot` are already detached, and so wait for their last snapshot.
    last_snapshots: usize,
    taken_over: usize,
    /// How many claims have been warned, and when the first of them expires.
    expiring_claims: usize,
    next_expiry: Option<Timestamp>,
    settings: Vec<PublishedEntry>,
    notes: Vec<String>,
    /// What could not be read. Any problem makes the command exit 1.
    pub problems: Vec<String>,
}

/// One entry of the published settings.
#[derive(Debug, Serialize)]
struct PublishedEntry {
    publisher: Publisher,
    #[serde(flatten)]
    published: Published,
    /// The command that withdraws this entry.
    withdraw: String,
}

impl PublishedEntry {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Published { by, protect, retention } = &self.published;
        let whose = match self.publisher {
            Publisher::Service => format!("the service on {by}"),
            Publisher::Once => format!("a single sweep on {by}"),
            Publisher::Chart => format!("the Helm release {by}"),
        };
        let tags =
            protect.tags.iter().map(|(key, value)| format!("tag {key}={}", if value.is_empty() { "*" } else { value }));
        let mut protected = Vec::from_iter(protect.namespaces.iter().map(|name| format!("namespace {name}")));
        protected.extend(protect.storage_classes.iter().map(|name| format!("storage class {name}")).chain(tags));
        let facts = [
            ("protect", if protected.is_empty() { "nothing".into() } else { protected.join(", ") }),
            ("retention", retention.map_or("not set".into(), |span| roughly(span.0))),
            ("to withdraw", self.withdraw.clone()),
        ];
        writeln!(out, "\n{}", style(printable(&format!("Settings published by {whose}"))).bold())?;
        facts.iter().try_for_each(|(name, fact)| writeln!(out, "    {name:13}{}", printable(fact)))
    }
}

/// How far the work on a volume has got. If EC2 cannot be read, the stage comes from the mark on the PV alone.
fn stage_of(case: Case) -> Option<RemovalStage> {
    let assessment = Planner::new(case.judge).assess(case, &Default::default());
    if assessment.verdict.finding.reason != Reason::Unreadable {
        return assessment.stage();
    }
    let mark = Mark::parse(case.pv()?.mark.as_ref()?)?;
    Some(RemovalStage::of(&mark, mark.since.plus(case.judge.policy.grace(mark.class)) <= case.judge.now))
}

impl Status {
    pub fn new(Diagnosis { judge, context, .. }: &Diagnosis) -> Self {
        let mut stages = BTreeMap::from_iter(RemovalStage::iter().map(|stage| (stage, 0)));
        let mut last_snapshots = 0;
        for case in judge.volume_ids().into_iter().map(|id| judge.case(id)) {
            let Some(stage) = stage_of(case) else { continue };
            *stages.entry(stage).or_default() += 1;
            last_snapshots += usize::from(stage == RemovalStage::Snapshot && case.volume.is_some_and(Volume::is_free));
        }
        let taken_over = judge.inventory.cluster.pvs.values().filter(|pv| takeover::is_taken_over(pv)).count();
        let expiries =
            Vec::from_iter(judge.inventory.cluster.claims.values().filter_map(|claim| announced_expiry(claim)));
        let pause = judge.inventory.cluster.state.pause_at(judge.now).cloned();
        let say = |text: &str, advice| format!("{text}: {}", context.commands.command(&advice));
        let mut notes = Vec::from_iter(context.leadership.caveat());
        if pause.is_some() {
            notes.push(say("To end the pause", Advice::Resume));
        }
        if stages[&RemovalStage::Failed] > 0 {
            notes.push(say("To see which volumes have failed", Advice::Audit));
        }
        if taken_over > 0 && context.leadership == Leadership::Vacant {
            if judge.would_accept_hand_back() {
                let text =
                    "Only a janitor deletes the PVs that are taken over. If no janitor will run again, hand them back";
                notes.push(say(text, Advice::HandBack));
            } else {
                let text =
                    "Only a janitor deletes the PVs that are taken over, and some cannot be handed back. To see why";
                notes.push(say(text, Advice::PreviewHandBack));
            }
        }
        Self {
            schema_version: 1,
            generated_at: judge.now,
            cluster: Cluster::of(judge),
            leader: context.leadership.holder().cloned(),
            pause,
            budget: Budget::of(judge),
            stages,
            last_snapshots,
            taken_over,
            expiring_claims: expiries.len(),
            next_expiry: expiries.into_iter().min(),
            settings: Vec::from_iter(judge.inventory.cluster.published().map(|(publisher, published)| {
                PublishedEntry {
                    publisher,
                    published: published.clone(),
                    withdraw: context.commands.command(&Advice::Withdraw(publisher)),
                }
            })),
            notes,
            problems: one_for_each_fix(judge.inventory.faults().values()),
        }
    }

    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { cluster, budget, .. } = self;
        let pause = self.pause.as_ref().map(|pause| {
            let reason = pause.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            let until = pause.until.map_or("it is resumed".into(), to_the_second);
            format!("by {} since {}{reason}, until {until}", pause.by, to_the_second(pause.since))
        });
        let first_expiry = self.next_expiry.map(|time| format!(", the first at {}", to_the_second(time)));
        let facts = [
            ("Cluster", format!("{} in {}", cluster.name.as_deref().unwrap_or("with no name"), cluster.region)),
            ("Leader", self.leader.clone().unwrap_or("none".into())),
            ("Pause", pause.unwrap_or("none".into())),
            ("Budget", format!("{} of {} deletions left this hour", budget.left, budget.per_hour)),
            ("Taken over", count(self.taken_over, "PV")),
            ("Expiring", count(self.expiring_claims, "claim") + &first_expiry.unwrap_or_default()),
        ];
        facts.iter().try_for_each(|(name, fact)| writeln!(out, "{:12}{}", style(name).bold(), printable(fact)))?;
        writeln!(out, "\n{}", style("STAGE           VOLUMES").dim())?;
        for (stage, volumes) in &self.stages {
            match stage {
                RemovalStage::Snapshot => writeln!(out, "{:16}{}", "first snapshot", volumes - self.last_snapshots)?,
                RemovalStage::Delete => {
                    writeln!(out, "{:16}{}\n{stage:16}{volumes}", "last snapshot", self.last_snapshots)?
                }
                _ => writeln!(out, "{stage:16}{volumes}")?,
            }
        }
        self.settings.iter().try_for_each(|entry| entry.write(out))?;
        self.notes.iter().try_for_each(|note| writeln!(out, "\n{}", printable(note)))
    }
}
