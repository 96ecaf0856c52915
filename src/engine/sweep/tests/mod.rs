//! The core alone, with no runtime: each test answers its reads and ends its jobs.

mod cache;
mod choice;
mod discard;
mod dispatch;
mod driver;
mod ends;
mod listings;
mod log;
mod outage;
mod outcomes;
mod probes;
mod records;
mod results;
mod rounds;
mod summary;
mod world;

use super::Sweep;

/// Every collection that lasts from one event to the next.
pub fn sizes(sweep: &Sweep) -> Vec<(&'static str, usize)> {
    let term = &sweep.term;
    let tally = sweep.summarizer.tally();
    let account = &term.cache.inventory.account;
    let cluster = &term.cache.inventory.cluster;
    let index = &term.cache.index;
    vec![
        ("agenda", term.agenda.iter().count()),
        ("tracked", term.tracker.subjects().count()),
        ("tally", tally.deleted_pods.len() + tally.expired_snapshots.len() + tally.failures.len()),
        ("settled", term.cache.settled.len()),
        ("volumes", account.volumes.len() + account.absent.len() + account.failed_lookups.len()),
        ("instances", account.instances.len()),
        ("snapshots", account.snapshots.len()),
        ("objects", cluster.pvs.len() + cluster.claims.len() + cluster.pods.len() + cluster.nodes.len()),
        ("retained", cluster.retained.len() + cluster.state.retained.len()),
        ("index", index.pvs_by_volume.key_count() + index.pvs_by_claim.key_count() + index.claims_by_uid.key_count()),
        ("index of hosts", index.nodes_by_instance.key_count() + index.pods_by_claim.key_count()),
        ("charged", cluster.state.started.len()),
        ("terminated", cluster.state.terminated.len()),
    ]
}
