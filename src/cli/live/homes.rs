//! Writes an order, such as a pause, to every namespace in which a janitor may keep its shared state.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use serde_json::Value;

use super::command_context::CommandContext;
use crate::{
    cli::failure::{Failure, fail_on},
    domain::{
        model::{DAY, LEASE_NAME, Moment, Timestamp},
        policy::LeaderElection,
        stored::state::State,
    },
    engine::ports::Journal,
};

/// A Lease counts as in use if it was renewed within this time. The time is long, because a janitor that runs from a
/// timer renews its Lease only when it runs.
const IN_USE_WITHIN: Duration = DAY.saturating_mul(8);

/// The namespaces to which an order is written.
pub struct Homes {
    /// Each namespace, and whether a failure to write there fails the command.
    namespaces: BTreeMap<String, bool>,
    /// A message for the user, if a janitor may be using a namespace that could not be found.
    pub doubt: Option<String>,
}

impl Homes {
    pub async fn find(context: &CommandContext<'_>) -> Result<Self, Failure> {
        let own = context.home().await?.to_owned();
        let now = Timestamp::now();
        let mut namespaces = BTreeMap::new();
        let mut doubt = None;
        match context.observer.pacer.retry(async || context.session.cluster.leases().await).await? {
            // If no janitor has ever held a Lease, a `discard` with no configuration uses the default namespace.
            Some(leases) if leases.is_empty() => {
                namespaces.insert(LeaderElection::default().namespace, false);
            }
            // A failure to write to a namespace fails the command only if the Lease there is in use.
            Some(leases) => {
                namespaces.extend(leases.into_iter().map(|(name, it)| (name, now.after(it.renewed) < IN_USE_WITHIN)))
            }
            // This user may not list the Leases. If the Lease of this namespace is in use, the janitors are here.
            None if context.lease().await?.is_some_and(|lease| now.after(lease.renewed) < IN_USE_WITHIN) => {}
            None => {
                doubt = Some(format!(
                    "the namespace {own} is paused, but no janitor has held the Lease there lately, and a janitor in \
                     another namespace would go on; grant the right to list the Leases named {LEASE_NAME}, as the \
                     chart does"
                ))
            }
        }
        namespaces.insert(own, true);
        Ok(Self { namespaces, doubt })
    }

    /// Adds the namespaces that have a shared state and no Lease, where a pause may have been left too.
    pub async fn and_those_with_state(mut self, context: &CommandContext<'_>) -> Result<Self, Failure> {
        for namespace in
            context.observer.pacer.retry(async || context.session.cluster.namespaces_with_state().await).await?
        {
            self.namespaces.entry(namespace).or_insert(false);
        }
        Ok(self)
    }

    /// Applies `edit` to the shared state in every namespace, even if some fail. Returns whether `edit` changed
    /// anything.
    pub async fn update(
        &self,
        context: &CommandContext<'_>,
        step: &'static str,
        what: Value,
        journal: impl Fn() -> Result<Rc<dyn Journal>, Failure>,
        edit: impl Fn(&mut State) -> bool,
    ) -> Result<bool, Failure> {
        let mut has_changed = false;
        let mut problems = Vec::new();
        for (namespace, is_required) in &self.namespaces {
            match context.in_namespace(namespace).update((step, Vec::new()), what.clone(), &journal, &edit).await {
                Ok(changed) => has_changed |= changed,
                Err(failure) => {
                    let problem =
                        format!("{step} has failed in the namespace {namespace}: {}", failure.messages().join("; "));
                    if *is_required { problems.push(problem) } else { tracing::warn!("{problem}") }
                }
            }
        }
        fail_on(problems).map(|()| has_changed)
    }
}
