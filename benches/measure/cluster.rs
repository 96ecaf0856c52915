//! An audit and a sweep of a large cluster, beside the tools that people use today.

use std::{io::BufReader, process::Command};

use crate::{
    harness::{Report, Rights, World, json},
    probe::{Cost, measure},
    stage,
};

/// The most volumes at which other tools are compared. With more, kubectl's dump outgrows a small machine's memory.
const MOST_COMPARED: usize = 5000;

pub fn run(volumes: usize) {
    let world = World::new();
    let orphans = stage::cluster(&world, volumes);
    println!("{volumes} volumes, {} pods, {} orphans", 3 * (volumes - orphans.len()), orphans.len());

    let audit = || world.audit().config(json!({"limits": null})).command();
    let (_, output) = measure(&world, audit());
    let report = Report(serde_json::from_reader(BufReader::new(output)).unwrap());
    assert_eq!(report.rows().iter().filter(|row| row["reason"] == "bound").count(), volumes - orphans.len());
    assert_eq!(report.rows().iter().filter(|row| row["action"] == "delete").count(), orphans.len());
    let calls = world.ec2.calls().len();
    println!("audit: {}; {calls} EC2 calls", median(&world, audit));
    if volumes <= MOST_COMPARED {
        println!("kubectl: {}", median(&world, || kubectl(&world)));
        println!("Cloud Custodian: {}", median(&world, || custodian(&world)));
    }

    stage::snapshots(&world);
    println!("audit with a CSI snapshot of each volume: {}", median(&world, audit));
    world.ec2.account().snapshots.clear();

    let relay = world.relay();
    let limits = json!({"reads": null, "writes": {"perSecond": 5, "burst": 5}, "deletesPerHour": volumes});
    let (cost, _) = measure(&world, world.sweep().config(json!({"detach": null, "limits": limits})).command());
    orphans.iter().for_each(|disk| world.assert_cleared(disk));
    let requests = relay.requests();
    let listings = |path: &str| {
        let is_first_page =
            |query: &str| !["continue=", "watch=", "fieldSelector="].iter().any(|word| query.contains(word));
        requests.iter().filter(|request| request.path == path && is_first_page(&request.query)).count()
    };
    println!(
        "sweep: {cost}; {} Kubernetes requests, with {} listings of all pods and {} of all PVs",
        requests.len(),
        listings("/api/v1/pods"),
        listings("/api/v1/persistentvolumes")
    );
}

/// Runs the command three times, and returns the cost of the run with the median time.
fn median(world: &World, command: impl Fn() -> Command) -> Cost {
    let mut costs = [(); 3].map(|()| measure(world, command()).0);
    costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let [_, middle, _] = costs;
    middle
}

/// A command for another program, with the janitor's environment, so that both read the same servers.
fn beside_the_janitor(world: &World, program: &str) -> Command {
    let (janitor, mut command) = (world.audit().rights(Rights::Admin).command(), Command::new(program));
    command.env_clear().envs(janitor.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

fn kubectl(world: &World) -> Command {
    let mut command = beside_the_janitor(world, "kubectl");
    command.args(["get", "pv,pvc,pods,nodes", "-A", "-o", "json"]);
    command
}

fn custodian(world: &World) -> Command {
    let policy = "policies: [{name: unattached, resource: aws.ebs, filters: [{Attachments: []}]}]";
    let mut command = beside_the_janitor(world, "custodian");
    command.args(["run", "--dryrun", "--cache-period=0", "--region", crate::harness::REGION, "--output-dir"]);
    command.arg(world.folder.join("custodian")).arg(world.file("policy.yaml", policy));
    command
}
