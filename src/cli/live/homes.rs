//! Leaves an order in every namespace in which some janitor may look for one.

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

/// A Lease that nobody has renewed for this long is taken for a leftover, and not for that of a timer.
const IN_USE_WITHIN: Duration = DAY.saturating_mul(8);

pub struct Homes {
    /// Each namespace, and whether the order has failed unless it gets there.
    namespaces: BTreeMap<String, bool>,
    /// Why a janitor may use yet another namespace.
    pub doubt: Option<String>,
}

impl Homes {
    pub async fn find(context: &CommandContext<'_>) -> Result<Self, Failure> {
        let (own, now) = (context.home().await?.to_owned(), Timestamp::now());
        let (mut namespaces, mut doubt) = (BTreeMap::new(), None);
        match context.observer.pacer.retry(async || context.session.cluster.leases().await).await? {
            // Where no janitor has led, a discard with no configuration looks in the default namespace.
            Some(leases) if leases.is_empty() => drop(namespaces.insert(LeaderElection::default().namespace, false)),
            Some(leases) => {
                namespaces.extend(leases.into_iter().map(|(name, it)| (name, now.after(it.renewed) < IN_USE_WITHIN)))
            }
            None if context.lease().await?.is_some_and(|lease| now.after(lease.renewed) < IN_USE_WITHIN) => {}
            None => {
                doubt = Some(format!(
                    "the namespace {own} is paused, but no janitor has led there lately, and one in another namespace \
                     would go on; grant the right to list the Leases named {LEASE_NAME}, as the chart does"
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

    /// Tries every namespace, whatever becomes of the others. Returns whether `edit` changed anything.
    pub async fn update(
        &self,
        context: &CommandContext<'_>,
        step: &'static str,
        what: Value,
        journal: impl Fn() -> Result<Rc<dyn Journal>, Failure>,
        edit: impl Fn(&mut State) -> bool,
    ) -> Result<bool, Failure> {
        let (mut has_changed, mut problems) = (false, Vec::new());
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
