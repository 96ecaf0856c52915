//! A janitor that is running, and what it leaves when it ends.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use super::{
    Disk, Port, Tethered, Value, World, assert_mentions, await_some, elements, http_get, merge, send_signal, text,
    until,
};

/// A running janitor, which is killed when dropped. It borrows the world, so that it cannot outlive its test.
pub struct Process<'a> {
    pub config_path: String,
    process: Tethered,
    stdout: PathBuf,
    stderr: PathBuf,
    port: Port,
    started: Instant,
    _world: &'a World,
}

impl<'a> Process<'a> {
    pub(super) fn start(world: &'a World, mut command: Command, config_path: String, port: Port) -> Self {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| world.folder.join(world.unique(name)));
        // stdin is a pipe that stays open, because `script` would pass the end of its input on to the terminal.
        command.stdin(Stdio::piped()).stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        let (process, started) = (Tethered::spawn(&mut command), Instant::now());
        Self { config_path, process, stdout, stderr, port, started, _world: world }
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.process.status().is_none()
    }

    pub fn signal(&self, name: &str) {
        send_signal(self.pid(), name);
    }

    pub fn type_in(&mut self, text: &str) {
        self.process.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// What the janitor has printed to stdout so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        until(&format!("the log says {part:?}"), || self.stderr().contains(part));
    }

    /// Changes the janitor's configuration file by a merge patch.
    pub fn edit_config(&self, patch: Value) {
        let mut config = serde_yaml::from_slice(&fs::read(&self.config_path).unwrap()).unwrap();
        merge(&mut config, patch);
        fs::write(&self.config_path, serde_yaml::to_string(&config).unwrap()).unwrap();
    }

    pub fn address(&self) -> std::net::SocketAddr {
        self.port.address
    }

    /// The HTTP status that the service gives for a path, or None if it does not answer.
    pub fn probe(&self, path: &str) -> Option<u16> {
        http_get(&format!("{}{path}", self.port.url())).map(|(status, _)| status)
    }

    #[track_caller]
    pub fn await_ready(&self) {
        until("the service is ready", || self.probe("/readyz") == Some(200));
    }

    pub fn metrics(&self) -> String {
        http_get(&format!("{}/metrics", self.port.url())).map(|(_, body)| body).unwrap_or_default()
    }

    /// The sum of a metric's series that have all of these labels, each written as `name="value"`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let metrics = self.metrics();
        let samples = metrics.lines().filter_map(|line| line.rsplit_once(' '));
        samples
            .filter(|(series, _)| series.split('{').next() == Some(name))
            .filter(|(series, _)| labels.iter().all(|label| series.contains(label)))
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .reduce(|sum, value| sum + value)
    }

    #[track_caller]
    pub fn await_metric(&self, name: &str, labels: &[&str], value: f64) {
        until(&format!("{name}{labels:?} is {value}"), || self.metric(name, labels) == Some(value));
    }

    /// Waits for the janitor to end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let status = await_some("the janitor exits", || self.process.status());
        let took = self.started.elapsed();
        let finished = Finished { code: status.code(), stdout: self.stdout(), stderr: self.stderr(), took };
        // The test runner shows this output only for a test that fails.
        eprintln!("--- a janitor ended with {status}\n{}", tail(&finished.stderr));
        assert!(!finished.stderr.contains("panicked at"), "the janitor panicked");
        finished
    }

    /// Sends SIGTERM, and waits for the janitor to end.
    #[track_caller]
    pub fn terminate(self) -> Finished {
        self.signal("TERM");
        self.finish()
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the log of janitor {}\n{}", self.pid(), tail(&self.stderr()));
        }
    }
}

fn tail(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(30)..].join("\n")
}

#[derive(Debug)]
pub struct Finished {
    /// The exit code, or None if a signal killed the janitor.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub took: Duration,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "the exit code, after printing:\n{}", tail(&self.stdout));
        self
    }

    /// Asserts that the janitor failed within the promised minute, with one short error that has all of these parts.
    /// Upper and lower case count as the same.
    #[track_caller]
    pub fn assert_explains(&self, parts: &[&str]) {
        assert!(matches!(self.code, Some(1 | 2)), "it exited {:?}", self.code);
        assert!(self.took < Duration::from_secs(60), "it took {:?} to say:\n{}", self.took, self.stderr);
        let errors: Vec<_> = self.stderr.lines().skip_while(|line| !line.starts_with("error:")).collect();
        assert!(errors.len() == 1 && errors[0].len() < 300, "this is not one sentence:\n{}", self.stderr);
        for part in parts {
            assert_mentions(&errors[0].to_lowercase(), &[&part.to_lowercase()]);
        }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in:\n{}", self.stdout))
    }

    #[track_caller]
    pub fn report(&self) -> Report {
        Report(self.json())
    }
}

/// The JSON report of an audit or a sweep.
#[derive(Debug)]
pub struct Report(pub Value);

impl Report {
    pub fn rows(&self) -> &[Value] {
        elements(&self.0["volumes"])
    }

    pub fn find(&self, disk: &Disk) -> Option<&Value> {
        self.rows().iter().find(|row| row["id"] == disk.id.as_str())
    }

    #[track_caller]
    pub fn row(&self, disk: &Disk) -> &Value {
        self.find(disk).unwrap_or_else(|| panic!("{} has no row in {:#}", disk.id, self.0))
    }

    #[track_caller]
    pub fn action(&self, disk: &Disk) -> &str {
        text(&self.row(disk)["action"])
    }

    #[track_caller]
    pub fn reason(&self, disk: &Disk) -> &str {
        text(&self.row(disk)["reason"])
    }

    /// Asserts that `reason` is the only hold on the disk, and that its row gives a command to run next.
    #[track_caller]
    pub fn assert_held_only_by(&self, disk: &Disk, reason: &str) {
        let row = self.row(disk);
        let holds: Vec<_> = elements(&row["holds"]).iter().map(|hold| text(&hold["reason"])).collect();
        assert_eq!((self.action(disk), holds, row["next"].is_string()), ("none", vec![reason], true), "{row}");
    }
}
