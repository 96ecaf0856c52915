//! `ebs-janitor demo`: the incident, an audit and a sweep, by the real janitor in a simulated world.

use std::{
    io::{self, Write},
    rc::Rc,
    time::Duration,
};

use console::style;

use super::{
    demo_claim::{self, ClaimStory},
    ec2::DetachResponse,
    incident::Incident,
    link::Steady,
    scene::{Driver, PROVISIONER},
    world::simulate,
};
use crate::{
    domain::{
        model::{
            CloudChange, DAY, HOUR, Key, Kind, MINUTE, Moment, Object, SnapshotState, Tags, Timestamp, Volume,
            Workload, roughly,
        },
        policy::Policy,
        row::Row,
        work::Outcome,
    },
    engine::janitor::Setup,
    sim::world::World,
    views::report::Report,
};

pub const DISCLAIMER: &str = "This is a simulation. The janitor is real; the cluster, EC2 and the clock are models.";

const ORPHANS: usize = 54;
/// One orphan in this many ignores a plain detach.
const STUCK_EVERY: usize = 9;
const LIVE_VOLUMES: usize = 21;
const JANITOR: &str = "janitor";
const ROWS_SHOWN: usize = 4;

/// What happened in the demo, ready to be printed.
pub struct Demo {
    pub audit: Report,
    pub sweep: Report,
    /// How long the sweep took.
    took: Duration,
    /// The time from the start of the sweep to the provisioner's last retry on a volume that the sweep deleted.
    quiet_after: Duration,
    /// The time from the start of the sweep until every orphan that needed no force was detached.
    free_after: Duration,
    snapshots: usize,
    /// How many EC2 calls the sweep made.
    calls: usize,
    /// How many volumes that are in use are exactly as they were before the sweep.
    live_untouched: usize,
    /// The provisioner's failing deletes per second before, during and after the sweep, each with its label.
    flood: Vec<(String, f64)>,
    claim: ClaimStory,
}

pub fn play() -> Demo {
    let claim = demo_claim::play();
    simulate(async |world| {
        let mut incident = Incident::stage(&world, ORPHANS);
        let stuck = incident.orphans.iter().step_by(STUCK_EVERY);
        world.ec2.borrow_mut().detach_responses.extend(stuck.map(|disk| (disk.id.clone(), DetachResponse::Stuck)));
        add_held_volumes(&mut incident);
        add_idle_volumes(&world);
        let live: Vec<_> = (0..LIVE_VOLUMES).map(|n| add_live_volume(&incident, n)).collect();
        incident.start_flood();
        world.clock.sleep(MINUTE).await;

        let setup = |policy| world.janitor(JANITOR, policy, Rc::new(Steady));
        let mut audit = World::sweep(Setup { writers: None, ..setup(Policy::default()) }).await;
        let began = world.now();
        let sweep = World::sweep(setup(Policy { released_grace: Some(Duration::ZERO), ..Policy::default() }));
        let until_free = async {
            while incident.attached(0..ORPHANS) > ORPHANS / STUCK_EVERY && world.now() < began.plus(HOUR) {
                world.clock.sleep(Duration::from_secs(1)).await;
            }
            world.now().after(began)
        };
        let (mut sweep, free_after) = futures::join!(sweep, until_free);
        let ended = world.now();
        world.clock.sleep(MINUTE).await;

        audit.notes.push(DISCLAIMER.into());
        sweep.notes.push(DISCLAIMER.into());

        let ec2 = world.ec2.borrow();
        let last_retry = ec2.calls.iter().rfind(|call| match &call.change {
            Some(CloudChange::DeleteVolume { volume }) => {
                call.caller == PROVISIONER && ec2.deleted.contains_key(volume)
            }
            _ => false,
        });
        Demo {
            audit,
            sweep,
            took: ended.after(began),
            quiet_after: last_retry.map_or(Duration::ZERO, |call| call.at.after(began)),
            free_after,
            snapshots: ec2.snapshots.values().filter(|snapshot| snapshot.state == SnapshotState::Completed).count(),
            calls: ec2.calls.iter().filter(|call| call.caller == JANITOR && call.at >= began).count(),
            live_untouched: live.iter().filter(|before| ec2.volumes.get(&before.id) == Some(before)).count(),
            flood: chart(&incident, began, ended),
            claim,
        }
    })
}

/// Volumes that look just like the orphans to EC2, and that must not be touched.
fn add_held_volumes(incident: &mut Incident) {
    let world = incident.world.clone();
    let host = incident.hosts[0].clone();

    // Someone stripped the claim's finalizer while its pod was still shutting down.
    let ledger = incident.add_orphan(Key::new("billing", "ledger"), 200);
    world.attach(&ledger, &host.instance);
    let mut pod = world.add_pod("ledger-0", &ledger, &host);
    pod.meta.deleted = Some(world.now().plus(HOUR));
    world.cluster.borrow_mut().put(Object::Pod(pod));

    // This node is not ready, so nothing shows whether it still uses the disk.
    let silent = world.add_host("node-7");
    world.cluster.borrow_mut().edit_node(&silent.node, |node| node.ready = false);
    world.attach(&incident.add_orphan(Key::new("search", "index"), 80), &silent.instance);

    // Someone is copying data off this disk, on an instance that is not a node.
    world.attach(&incident.add_orphan(Key::new("reports", "archive"), 500), &world.add_instance(Tags::new()));
}

/// Idle volumes: nothing uses them, but only a person may decide to delete them.
fn add_idle_volumes(world: &World) {
    world.add_namespace("analytics", world.now());
    world.provision(Key::new("analytics", "data-kafka-3"), Driver::Csi, 1000);
    let meta = world.cluster.borrow_mut().new_meta(Key::new("analytics", "kafka"), world.now());
    let set = Workload {
        claim_stems: vec!["data-kafka".into()],
        replicas: Some(3),
        ..Workload::new(Kind::StatefulSet, meta, Vec::new())
    };
    world.cluster.borrow_mut().put(Object::Workload(set));

    let retained = world.provision(Key::new("analytics", "warehouse"), Driver::Csi, 600);
    world.cluster.borrow_mut().edit_pv(&retained.pv, |pv| pv.deletes = false);
    world.release(&retained, world.now() - DAY * 94);
}

fn add_live_volume(incident: &Incident, number: usize) -> Volume {
    let world = &incident.world;
    let host = &incident.hosts[number % incident.hosts.len()];
    world.add_namespace("shop", world.now());
    let disk = world.provision(Key::new("shop", format!("data-{number}")), Driver::Csi, 20);
    world.attach(&disk, &host.instance);
    world.add_pod(&format!("shop-{number}"), &disk, host);
    world.cluster.borrow_mut().edit_node(&host.node, |node| node.in_use.push(disk.id.clone()));
    world.ec2.borrow().volumes[&disk.id].clone()
}

/// The bars of the chart of failing deletes, for a sweep that ran from `began` to `ended`.
fn chart(incident: &Incident, began: Timestamp, ended: Timestamp) -> Vec<(String, f64)> {
    let minute_from = |start: Timestamp| incident.failing_deletes(start..start.plus(MINUTE));
    let ten_seconds = began.plus(MINUTE / 6);
    vec![
        ("before".to_owned(), minute_from(began - MINUTE)),
        ("first 10 s".to_owned(), incident.failing_deletes(began..ten_seconds)),
        ("the rest".to_owned(), incident.failing_deletes(ten_seconds..ended)),
        ("after".to_owned(), minute_from(ended)),
    ]
}

impl Demo {
    pub fn narrate(&self, out: &mut dyn Write) -> io::Result<()> {
        let command = |words: &str| style(format!("$ ebs-janitor {words}")).cyan().bold();
        let count = |is_counted: fn(&Row) -> bool| self.sweep.volumes.iter().filter(|row| is_counted(row)).count();
        writeln!(
            out,
            "{}\n\n\
             Projects were deleted while the controllers were down, and their volumes stayed attached.\n\
             Kubernetes now fails to delete them {:.1} times a second, and EC2 throttles the account.\n\n{}",
            style(DISCLAIMER).bold(),
            self.flood[0].1,
            command("audit"),
        )?;
        self.audit.write_groups(out, false, ROWS_SHOWN)?;

        writeln!(
            out,
            "\n{}\nIn {} of simulated time and {} EC2 calls:",
            command("--once --no-dry-run --grace-period 0s"),
            roughly(self.took),
            self.calls,
        )?;
        let timeout = Policy::default().config.detach.timeout;
        let tally = [
            (
                count(|row| row.facts.taken_over),
                format!(
                    "PVs taken over first: Kubernetes' last retry on them came after {}",
                    roughly(self.quiet_after)
                ),
            ),
            (
                count(|row| row.outcome.is_some_and(Outcome::is_success) && !row.forced),
                format!(
                    "volumes snapshotted and detached: their nodes' slots were free after {}",
                    roughly(self.free_after)
                ),
            ),
            (count(|row| row.forced), format!("more forced off their node, after ignoring a detach for {timeout}")),
            (
                count(|row| row.outcome.is_some_and(Outcome::is_success)),
                "free volumes snapshotted again, to save the last write, and then deleted".to_owned(),
            ),
            (self.snapshots, "snapshots kept, so that each deletion can be undone".to_owned()),
            (count(|row| !row.holds.is_empty()), "held volumes left as they were".to_owned()),
            (self.live_untouched, "volumes in use, untouched".to_owned()),
        ];
        tally.iter().try_for_each(|(number, what)| writeln!(out, "{:>6} {what}", style(number).bold()))?;

        writeln!(out, "\n{}", style("Kubernetes' failing deletes per second").bold())?;
        for (when, rate) in &self.flood {
            writeln!(out, "{when:>10} {rate:>5.1} {}", "#".repeat(*rate as usize))?;
        }
        writeln!(out, "The deletes that still fail are those of the held volumes, which need a person.")?;
        self.claim.narrate(out)?;
        writeln!(out, "\nTo look at your own cluster, which writes nothing:\n    {}", style("ebs-janitor audit").cyan())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::judge::Reason;

    fn narrative(demo: &Demo) -> String {
        let mut text = Vec::new();
        demo.narrate(&mut text).unwrap();
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn demo_clears_the_orphans_and_ends_the_flood() {
        let demo = play();
        let rows = &demo.sweep.volumes;
        assert_eq!(demo.sweep.problems, Vec::<String>::new());
        assert_eq!(rows.iter().filter(|row| row.outcome.is_some_and(Outcome::is_success)).count(), ORPHANS);
        assert_eq!(rows.iter().filter(|row| row.forced).count(), ORPHANS / STUCK_EVERY);
        assert!(demo.quiet_after <= Duration::from_secs(15));
        assert_eq!(rows.iter().filter(|row| row.facts.taken_over).count(), ORPHANS);
        // Each orphan gets one snapshot before its detach, and one more when it is free.
        assert_eq!(demo.snapshots, 2 * ORPHANS);
        assert_eq!(demo.live_untouched, LIVE_VOLUMES);
        assert!(demo.free_after < 3 * MINUTE);

        let mut holds: Vec<Reason> = rows.iter().flat_map(|row| &row.holds).map(|hold| hold.reason).collect();
        holds.sort();
        assert_eq!(holds, [Reason::UsedByPod, Reason::NodeNotReady, Reason::ForeignInstance]);
        // The provisioner tries each volume every two seconds. Before the sweep there are 57 volumes: 54 orphans and 3
        // that are held. Afterwards only the 3 are left.
        let (before, after) = (demo.flood[0].1, demo.flood.last().unwrap().1);
        assert!((before - 28.5).abs() < 0.2 && (after - 1.5).abs() < 0.2, "{before} and then {after}");
    }

    #[test]
    fn demo_says_that_it_is_simulated_admits_what_it_cuts_and_repeats_exactly() {
        let text = narrative(&play());
        assert!(text.lines().next().unwrap().contains("This is a simulation."));
        assert!(text.contains("Would delete 54 volumes") && text.contains("and 50 more"));
        assert!(
            text.contains("$160.00  2 volumes idle") && text.contains("StatefulSet analytics/kafka has 3 replicas")
        );
        assert!(
            text.contains("day 7 nobody kept or used it, so claim and volume are deleted")
                && text.contains("restore ci/cache")
        );
        assert!(text.lines().count() <= 82);
        assert_eq!(text, narrative(&play()));
    }
}
