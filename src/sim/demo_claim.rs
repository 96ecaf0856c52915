//! The demo's last part: one idle claim, from its warning to its restore.

use std::{
    io::{self, Write},
    rc::Rc,
    time::Duration,
};

use console::style;

use super::{
    link::Steady,
    scene::Driver,
    world::{World, simulate},
};
use crate::{
    domain::{
        cost::Prices,
        model::{DAY, Key, Kind, Moment, Object, Timestamp, roughly},
        policy::{Config, ReportOrDelete},
        recovery::{Backup, Layout},
        row::Row,
    },
    engine::{execute::Gate, janitor::Setup, observe::Observer, pace::Pacer, ports::no_listener, restorer::Restorer},
    views::advice::Commands,
};

/// What happened to the claim, with the time of each event.
pub struct ClaimStory(Vec<(Timestamp, String)>);

pub fn play() -> ClaimStory {
    simulate(async |world| {
        world.create_cluster();
        world.add_namespace("ci", world.now());
        let disk = world.provision(Key::new("ci", "cache"), Driver::Csi, 200);
        world.cluster.borrow_mut().edit_claim(&disk.claim, |claim| claim.labels = vec![("app".into(), "ci".into())]);
        world.clock.sleep(DAY * 60).await;
        let mut config = Config::default();
        config.idle.action = ReportOrDelete::Delete;
        config.idle.namespaces = vec!["ci".into()];
        let setup = || world.janitor("janitor", config.clone().into(), Rc::new(Steady));
        let sweep = async || -> Row { World::sweep(setup()).await.volumes.remove(0) };

        let warned = sweep().await;
        let expires = warned.facts.expires.expect("it expires");
        let cost = warned.facts.monthly_cost.unwrap_or_default();
        // One minute is added, so that the time that the sweep took does not make the period round down.
        let notice = roughly(expires.after(world.now()) + Duration::from_secs(60));
        let warning =
            format!("claim {} is idle, and costs ${cost:.2} a month; its owner gets {notice} of warning", disk.claim);
        let mut events = vec![(world.now(), warning)];

        world.clock.sleep(expires.after(world.now()) + DAY / 24).await;
        // Kubernetes releases the PV once the janitor has deleted the claim.
        let controller = async {
            while world.cluster.borrow().get(Kind::PersistentVolumeClaim, &disk.claim).is_some() {
                world.clock.sleep(Duration::from_secs(1)).await;
            }
            world.release(&disk, world.now());
        };
        let (ended, ()) = futures::join!(sweep(), controller);
        let outcome = ended.outcome.expect("a sweep gives each volume an outcome");
        events.push((
            world.now(),
            format!("nobody kept or used it, so claim and volume are {outcome}, after a snapshot"),
        ));

        world.clock.sleep(DAY * 10).await;
        events.push((world.now(), restore(setup()).await));
        ClaimStory(events)
    })
}

/// Restores the only safety snapshot, as `ebs-janitor restore` does. Returns the line that the demo prints for it.
async fn restore(Setup { policy, readers, writers, clock, .. }: Setup) -> String {
    let observer = Observer::new(readers, Pacer::new(&policy.config.limits, clock, 0, no_listener()).into(), None);
    let inventory = observer.list_kinds(&[Kind::Namespace, Kind::PersistentVolume]).await.expect("the model answers");
    let backup = observer.snapshots_as(None, Backup::recognise).await.expect("the model answers").remove(0);
    let gate = writers.map(|writers| Gate::new(writers, None, &observer, "owner", &[]));
    let restorer = Restorer {
        gate: gate.as_ref(),
        observer: &observer,
        inventory: &inventory,
        person: "its owner".into(),
        cluster_name: None,
        layout: &Layout::default(),
        prices: Prices::default(),
        wording: &Commands::default(),
    };
    let restored = restorer.restore(&backup).await.expect("the snapshot is complete");
    let pvs = observer.objects(Kind::PersistentVolume, None).await.expect("the model answers").value;
    let reserved_for = pvs.iter().find_map(|pv| if let Object::Pv(pv) = pv { pv.claim.as_ref() } else { None });
    let claim = &reserved_for.expect("the new PV is reserved").key;
    format!("its owner misses it; ebs-janitor restore {claim} brings back all {} GiB", restored.recipe.disk.size_gib)
}

impl ClaimStory {
    pub fn narrate(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "\n{}", style("With idle.action: delete, idle claims are deleted too").bold())?;
        for (at, what) in &self.0 {
            writeln!(out, "{:>10} {what}", format!("day {}", at.after(self.0[0].0).as_secs() / DAY.as_secs()))?;
        }
        Ok(())
    }
}
