//! Measures the service under steady churn: every two seconds a project is created, and an older one leaks its disk.

use std::{
    collections::VecDeque,
    fs, thread,
    time::{Duration, Instant},
};

use crate::{
    harness::{Handle, World, json},
    probe::status,
};

const BEAT: Duration = Duration::from_secs(2);
const BEATS_A_MINUTE: usize = 30;
const LIVE_PROJECTS: usize = 20;

pub fn run(minutes: usize) {
    let world = World::new();
    let config = json!({
        "interval": "1m",
        "gracePeriod": "10s",
        "detach": null,
        "snapshot": {"retention": "30s"},
        "limits": {"deletesPerHour": 10_000},
        "leaderElection": null,
    });
    let service = world.service().config(config).spawn();
    service.await_ready();

    println!("minute  MiB  tasks  threads  descriptors  deleted");
    let (began, mut live, mut leaked) = (Instant::now(), VecDeque::new(), Vec::new());
    for beat in 1..=minutes * BEATS_A_MINUTE {
        let disk = world.disk().on(&world.worker).bound();
        live.push_back((world.pod(&disk, &world.worker), disk));
        if live.len() > LIVE_PROJECTS {
            let (pod, disk) = live.pop_front().unwrap();
            let namespace = Handle::new("v1", "Namespace", None, &disk.namespace);
            [&pod, &disk.claim, &namespace].into_iter().for_each(|object| world.kube.purge(object));
            world.kube.set_status(&disk.pv, json!({"phase": "Failed"}));
            leaked.push(disk);
        }
        // No kube-controller-manager runs here, so the benchmark removes the cleared PVs itself.
        leaked.extract_if(.., |disk| world.is_cleared(disk)).for_each(|disk| world.kube.purge(&disk.pv));
        thread::sleep((began + BEAT * beat as u32).saturating_duration_since(Instant::now()));

        if beat % BEATS_A_MINUTE == 0 {
            let (pid, metric) = (service.pid(), |name| service.metric(name, &[]).unwrap());
            println!(
                "{:6} {:4.1} {:6} {:8} {:12} {:8}",
                beat / BEATS_A_MINUTE,
                // Only anonymous memory is shown, because the kernel loads and drops the binary's pages at any time.
                status(pid, "RssAnon").unwrap() / 1024.0,
                metric("ebs_janitor_runtime_tasks"),
                status(pid, "Threads").unwrap(),
                fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
                metric("ebs_janitor_volumes_deleted_total"),
            );
        }
    }
    leaked.iter().for_each(|disk| world.await_cleared(disk));
    live.iter().for_each(|(_, disk)| world.assert_untouched(disk));
    service.terminate().exits(0);
}
