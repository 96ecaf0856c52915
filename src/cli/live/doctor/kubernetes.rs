//! Checks whether the API server answers, and what it allows.

use futures::future::try_join_all;

use crate::{
    cli::live::session::Session,
    domain::{model::Fault, policy::Config},
    views::doctor::{Check, Needs, Topic, rights},
};

pub async fn examine(session: &Session, config: &Config, needs: Needs) -> Vec<Check> {
    let cluster = &session.cluster;
    let pacer = session.observer(config).pacer;
    let election = &config.leader_election;
    let needed = rights::needed(needs, &election.namespace, !election.states_namespace);
    let checks = async {
        let server = pacer.retry(async || cluster.describe().await).await?;
        let reviews = needed.iter().map(|right| pacer.retry(async move || cluster.allows(right).await));
        let answers = try_join_all(reviews).await?;
        let missing: Vec<_> =
            needed.iter().zip(answers).filter(|(_, allowed)| !allowed).map(|(right, _)| right).collect();
        Ok([vec![Topic::Cluster.ok(server)], rights::checks(needed.len(), &missing)].concat())
    };
    checks.await.unwrap_or_else(|fault: Fault| vec![Topic::Cluster.error(&fault)])
}
