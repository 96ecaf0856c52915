//! Logs what a service in dry run would do, whenever that changes.

use std::{cell::RefCell, collections::BTreeMap};

use crate::{
    domain::{
        judge::{Judge, PodVerdict, RecordVerdict},
        model::Action,
        plan::{Assessment, Planner, Subject},
    },
    engine::ports::{Listener, Role, Update},
};

/// What the service would do to one subject, and why.
struct Intention {
    action: &'static str,
    why: String,
}

#[derive(Default)]
pub struct Intentions {
    /// The intentions that are already in the log. None unless this is a dry run, because a service that writes logs
    /// what it really does.
    logged: RefCell<Option<BTreeMap<Subject, Intention>>>,
}

impl Listener for Intentions {
    fn notify(&self, update: &Update) {
        let logged = &mut *self.logged.borrow_mut();
        match (update, logged.as_mut()) {
            (Update::Role(Role::DryRun), None) => *logged = Some(BTreeMap::new()),
            (Update::Role(Role::Leader | Role::Standby { .. }), _) => *logged = None,
            (Update::Survey { judge, volumes }, Some(before)) => {
                let now = intentions(judge, volumes);
                log_changes(before, &now);
                *before = now;
            }
            _ => {}
        }
    }
}

fn log_changes(before: &BTreeMap<Subject, Intention>, now: &BTreeMap<Subject, Intention>) {
    for (subject, Intention { action, why }) in now {
        if before.get(subject).is_none_or(|earlier| earlier.action != *action) {
            tracing::info!("{subject}: would {action}, because {why}");
        }
    }
    for (subject, earlier) in before.iter().filter(|(subject, _)| !now.contains_key(subject)) {
        tracing::info!("{subject}: would no longer {}", earlier.action);
    }
}

fn intentions(judge: &Judge, volumes: &[Assessment]) -> BTreeMap<Subject, Intention> {
    let cluster = &judge.inventory.cluster;
    let mut all = BTreeMap::new();
    let mut add = |subject, action, why: String| {
        all.insert(subject, Intention { action, why });
    };
    for Assessment { case, verdict, .. } in volumes {
        let action = match verdict.action {
            Action::None => continue,
            Action::Detach => "detach it",
            Action::Delete => "delete it",
        };
        let pv = case.pv().map(|pv| format!("PV {}", pv.meta.name()));
        let names = Vec::from_iter(pv.into_iter().chain(case.claim_keys().first().map(|key| format!("claim {key}"))));
        let names = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
        add(Subject::Volume(case.id.clone()), action, format!("{}{names}", verdict.finding.message));
    }
    for pod in cluster.pods.values().filter(|pod| pod.meta.deleted.is_some()) {
        if matches!(judge.verdict_on_pod(pod), PodVerdict::Delete(deadline) if deadline <= judge.now) {
            add(Subject::Pod(pod.meta.key.clone()), "delete it", "it is stuck on a host that is down".into());
        }
    }
    for record in cluster.attachments.values().filter(|record| judge.is_ending(record)) {
        if let RecordVerdict::Delete { proof } = judge.verdict_on_record(record) {
            add(Subject::VolumeAttachment(record.meta.key.name.clone()), "delete it", proof.into());
        }
    }
    for snapshot in Planner::new(judge).overdue() {
        let subject = Subject::Snapshot(snapshot.id.clone(), snapshot.volume.clone());
        add(subject, "expire it", "its retention has passed".into());
    }
    all
}
