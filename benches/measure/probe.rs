//! What a process costs, as Linux reports it.

use std::{
    fmt,
    fs::{self, File},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use crate::harness::{Tethered, World};

pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} s, {:.2} s of CPU, {:.0} MiB", self.seconds, self.cpu_seconds, self.peak_mib)
    }
}

/// A number from `/proc/PID/status`. Sizes are in KiB.
pub fn status(pid: u32, field: &str) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok())
}

fn cpu_seconds(pid: u32) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let user_and_system = text.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
    user_and_system.map(|ticks| Some(ticks.parse::<f64>().ok()? / 100.0)).sum()
}

/// Runs a command that must succeed, and returns its cost and the file that holds its output.
/// The peak memory is polled, because the peak that `wait4` reports includes the parent's memory.
pub fn measure(world: &World, mut command: Command) -> (Cost, File) {
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| world.folder.join(name));
    command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
    let (began, mut process) = (Instant::now(), Tethered::spawn(&mut command));
    let (pid, mut cost) = (process.child.id(), Cost { seconds: 0.0, cpu_seconds: 0.0, peak_mib: 0.0 });
    loop {
        cost.peak_mib = status(pid, "VmHWM").map_or(cost.peak_mib, |kib| kib / 1024.0);
        cost.cpu_seconds = cpu_seconds(pid).unwrap_or(cost.cpu_seconds);
        if let Some(status) = process.status() {
            cost.seconds = began.elapsed().as_secs_f64();
            let log = fs::read_to_string(stderr).unwrap();
            assert!(status.success(), "{:?} failed: {:?}", command.get_program(), log.lines().last());
            return (cost, File::open(stdout).unwrap());
        }
        thread::sleep(Duration::from_millis(5));
    }
}
