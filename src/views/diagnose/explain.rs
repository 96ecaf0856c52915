//! The report of `explain`: the chain, the links that block, and what the janitor will do.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use console::style;
use serde::Serialize;
use termtree::Tree;

use super::{
    Cause, Diagnosis, Name, ObjectKind, Obstacle,
    chain::Link,
    forecast::Forecast,
    text::{write_command, write_detail},
};
use crate::domain::{
    advice::{Advice, Wording},
    judge::Case,
    judgement::Judgement,
    model::{Moment, Pod, Timestamp, roughly},
    plan::Planner,
    row::Row,
    text::{printable, some_of},
};
use crate::views::advice::ways_out;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    schema_version: u32,
    generated_at: Timestamp,
    target: Name,
    pub chain: Vec<Link>,
    pub blockers: Vec<Blocker>,
    pub janitor: Vec<Forecast>,
    /// The audit's rows for the volumes in the chain.
    volumes: Vec<Row>,
    leader: Option<String>,
    /// A note for each pod in the chain that has not started, although no disk is the cause. The JSON leaves this
    /// field out, because `notes` has these notes too.
    #[serde(skip)]
    waiting: Vec<String>,
    notes: Vec<String>,
    /// What could not be read. Any problem makes the command exit 1.
    pub problems: Vec<String>,
}

/// A link of the chain that is stuck, or that blocks another object.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Blocker {
    #[serde(flatten)]
    pub link: Name,
    /// The object that `cause` and `message` describe: the link itself, or the object that the link blocks.
    pub subject: Name,
    pub cause: Cause,
    pub message: String,
    pub next: Option<String>,
    pub way_out: &'static str,
    pub in_progress: bool,
}

impl<'a> Diagnosis<'a> {
    /// Returns an error message if the target does not exist.
    pub fn explain(&self, target: &Name) -> Result<Explanation, String> {
        let mut chain = self.chain(target);
        if chain.is_empty() {
            return Err(self.not_found_message(target));
        }
        let mut names: Vec<Name> = Vec::new();
        let mut seen = BTreeSet::new();
        Link::visit(&mut chain, &mut |link| {
            if link.is_current() && seen.insert(link.name.clone()) {
                names.push(link.name.clone());
            }
        });
        let cases: Vec<Case> = names.iter().filter_map(|name| self.case_of(&name.volume()?)).collect();

        let blockers = self.blockers(target, &names, &cases);
        mark_blockers(&mut chain, &blockers);
        let pods = names
            .iter()
            .filter(|name| name.kind == ObjectKind::Pod)
            .map(|name| &self.judge.inventory.cluster.pods[&name.key()]);
        let waiting = Vec::from_iter(pods.clone().filter_map(|pod| self.waits_for_something_else(pod)));
        let records = names
            .iter()
            .filter(|name| name.kind == ObjectKind::VolumeAttachment)
            .map(|name| &self.judge.inventory.cluster.attachments[&name.name]);
        let forecasts = pods
            .filter_map(|pod| self.forecast_for_pod(pod))
            .chain(records.filter_map(|record| self.forecast_for_record(record)));
        let janitor: Vec<Forecast> =
            forecasts.chain(cases.iter().map(|case| self.forecast_for_volume(*case))).collect();
        let planner = Planner::new(self.judge);
        let row = |case: &Case<'a>| {
            Row::new(Judgement::new(&planner.assess(*case, &Default::default())), &self.context.commands)
        };
        let volumes = cases.iter().map(row).collect();
        let mut notes = Vec::new();
        if janitor.iter().any(Forecast::acts) {
            notes.extend(self.context.leadership.caveat());
        }
        if cases.iter().any(|case| case.is_taken_over()) {
            notes.extend(self.note_on_takeovers());
        }
        notes.extend(waiting.clone());
        notes.extend(self.notes_on_clues());
        Ok(Explanation {
            schema_version: 1,
            generated_at: self.judge.now,
            target: target.clone(),
            chain,
            blockers,
            volumes,
            leader: self.context.leadership.holder().cloned(),
            notes,
            waiting,
            janitor,
            problems: self.problems(),
        })
    }

    fn waits_for_something_else(&self, pod: &Pod) -> Option<String> {
        let name = Name::of(ObjectKind::Pod, &pod.meta);
        if !pod.waiting || self.causes.obstacle_of(&name).is_some() {
            return None;
        }
        let scheduler =
            pod.unschedulable.as_ref().map(|why| format!(" The scheduler says: \"{why}\"")).unwrap_or_default();
        let describe = self.context.commands.command(&Advice::Describe(name.clone()));
        Some(format!(
            "{name} has not started, and no problem with an EBS disk was found so far.{scheduler} To see its Events: {describe}"
        ))
    }

    fn blockers(&self, target: &Name, names: &[Name], cases: &[Case]) -> Vec<Blocker> {
        // The namespace may wait for much that has nothing to do with the target.
        let is_beside_the_point = |name: &Name, obstacle: &Obstacle| {
            name != target && obstacle.cause == Cause::ContentRemaining && obstacle.waits_for.is_some()
        };
        let of_objects = names.iter().filter_map(|name| Some((name.clone(), self.causes.obstacle_of(name)?)));
        let of_volumes = cases
            .iter()
            .filter_map(|case| Some((Name::new(ObjectKind::Volume, case.id), self.causes.of_volume(case)?)));
        let mut blockers: Vec<Blocker> = Vec::new();
        for (name, obstacle) in of_objects.chain(of_volumes).filter(|(name, found)| !is_beside_the_point(name, found)) {
            let blocker = self.trace(name, obstacle);
            if !blockers.contains(&blocker) {
                blockers.push(blocker);
            }
        }
        blockers
    }

    /// Follows each object to the object that it waits for, until it reaches one that waits for nothing else.
    fn trace(&self, mut subject: Name, mut obstacle: Obstacle) -> Blocker {
        let mut passed = BTreeSet::from([subject.clone()]);
        while let Some(link) = obstacle.waits_for.clone().filter(|link| passed.insert(link.clone()))
            && let Some(deeper) = self.causes.obstacle_of(&link)
        {
            subject = link;
            obstacle = deeper;
        }
        let in_progress = subject.kind != ObjectKind::Volume && self.causes.is_in_progress(&subject, &obstacle);
        let link = obstacle.waits_for.unwrap_or_else(|| subject.clone());
        // Another `explain` would only draw this chain again.
        let next = obstacle.next.filter(|advice| !matches!(advice, Advice::Explain(_)));
        Blocker {
            next: self.next_for(&subject, next),
            link,
            subject,
            cause: obstacle.cause,
            message: obstacle.message,
            way_out: ways_out::of_obstacle(obstacle.way_out),
            in_progress,
        }
    }

    fn not_found_message(&self, target: &Name) -> String {
        let inventory = self.judge.inventory;
        let keys: Vec<_> = match target.kind {
            ObjectKind::Pod => inventory.cluster.pods.keys().collect(),
            ObjectKind::Claim => inventory.cluster.claims.keys().collect(),
            ObjectKind::Volume => {
                return format!(
                    "{target} does not exist in {}, and no PV names it; if the janitor deleted it, \
                     {} shows its snapshot",
                    inventory.account.region,
                    self.context.commands.command(&Advice::ListSnapshots)
                );
            }
            _ => return format!("{target} does not exist"),
        };
        let elsewhere = some_of(keys.iter().filter(|key| key.name == target.name).map(|key| &key.namespace));
        let hint = if elsewhere.is_empty() {
            String::new()
        } else {
            format!("; that name exists in {elsewhere}, so pass the namespace with -n")
        };
        format!("{target} does not exist in the namespace {}{hint}", target.key().namespace)
    }
}

/// Sets `blocks` on each link that blocks. An instance can appear in the chain once for each of many volumes. It is
/// marked only where the object that it blocks is above it or directly below it. If it blocks a pod, it is marked
/// everywhere.
fn mark_blockers(chain: &mut [Link], blockers: &[Blocker]) {
    fn walk(links: &mut [Link], above: &mut Vec<Name>, blockers: &[Blocker]) {
        for link in links {
            let is_related = |subject: &Name| {
                above.contains(subject)
                    || subject.kind == ObjectKind::Pod
                    || link.children.iter().any(|child| child.name == *subject)
            };
            let blocks = |blocker: &Blocker| {
                blocker.link == link.name && (link.name.kind != ObjectKind::Instance || is_related(&blocker.subject))
            };
            link.blocks = blockers.iter().any(blocks) && link.is_current();
            above.push(link.name.clone());
            walk(&mut link.children, above, blockers);
            above.pop();
        }
    }
    walk(chain, &mut Vec::new(), blockers);
}

impl Explanation {
    pub fn write_tree(&self, out: &mut dyn Write) -> io::Result<()> {
        self.chain.iter().try_for_each(|root| write!(out, "{}", self.tree(root)))?;
        if self.blockers.is_empty() && self.waiting.is_empty() && self.problems.is_empty() {
            writeln!(out, "\n{}", style("No deletion is blocked here.").bold())?;
        }
        for blocker in &self.blockers {
            let link = &blocker.link;
            let cause = blocker.cause;
            let title = match cause {
                Cause::GracePeriod => format!("{link} is still shutting down ({cause})"),
                _ if blocker.in_progress => format!("the deletion of {} is in progress ({cause})", blocker.subject),
                _ if *link == blocker.subject => format!("{link} is stuck ({cause})"),
                _ => format!("{link} blocks {} ({cause})", blocker.subject),
            };
            writeln!(out, "\n{}", style(printable(&title)).bold())?;
            write_detail(out, &blocker.message)?;
            write_command(out, "next:", blocker.next.as_ref())?;
            writeln!(out, "    {} {}", style("what ends it:").dim(), blocker.way_out)?;
        }
        if !self.janitor.is_empty() {
            writeln!(out, "\n{}", style("The janitor").bold())?;
        }
        for forecast in &self.janitor {
            write_detail(out, &format!("{}: {}", forecast.subject, forecast.message))?;
            write_command(out, "to act now:", forecast.next.as_ref())?;
            let row = self.volumes.iter().find(|row| forecast.subject.name == row.facts.id);
            write_command(out, "to keep it:", row.and_then(|row| row.keep_command.as_ref()))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "\n{}", printable(note)))
    }

    fn tree(&self, link: &Link) -> Tree<String> {
        let lasted = link.since.map(|since| format!(" for {}", roughly(self.generated_at.after(since))));
        let facts = [link.state.clone() + &lasted.unwrap_or_default()].into_iter().chain(link.details.iter().cloned());
        let name = printable(&link.name.to_string());
        let facts = printable(&facts.collect::<Vec<_>>().join(", "));
        let line = if link.blocks {
            format!("{}  {facts}  {}", style(name).red().bold(), style("<- blocks").red().bold())
        } else {
            format!("{}  {facts}", style(name).bold())
        };
        Tree::new(line).with_leaves(link.children.iter().map(|child| self.tree(child)))
    }
}
