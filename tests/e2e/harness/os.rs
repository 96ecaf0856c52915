//! Processes, folders and ports that do not outlive the tests, however those end.

use std::{
    ffi::OsStr,
    net::{SocketAddr, TcpListener, UdpSocket},
    path::{Path, PathBuf},
    process::{self, Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

/// A shell that runs `action` on `$1` once its input closes, as it does when this process dies.
fn undertaker(action: &str, subject: impl AsRef<OsStr>) -> Child {
    Command::new("sh")
        .args(["-c", &format!("trap '' INT TERM; read -r _; {action}"), "sh"])
        .arg(subject)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("sh should start")
}

/// A process that is killed when dropped, or when this process dies.
pub struct Tethered {
    pub child: Child,
    undertaker: Child,
}

impl Tethered {
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot run {:?}: {error}. tests/run installs what the tests need.", command.get_program())
        });
        Self { undertaker: undertaker(r#"kill -KILL "$1""#, child.id().to_string()), child }
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap();
        if status.is_some() {
            // The child has ended and another process may get its pid, so the undertaker must not kill that pid.
            self.undertaker.kill().ok();
        }
        status
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        for process in [&mut self.undertaker, &mut self.child] {
            process.kill().ok();
            process.wait().ok();
        }
    }
}

/// A temporary folder that is removed even if it is never dropped.
pub struct Scratch {
    path: PathBuf,
    undertaker: Child,
}

impl Scratch {
    pub fn create() -> Self {
        let path = tempfile::Builder::new().prefix("ebs-janitor-test-").tempdir().unwrap().keep();
        // The second try is for files that a dying server wrote during the first.
        Self { undertaker: undertaker(r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#, &path), path }
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.undertaker.wait().ok();
    }
}

/// A loopback TCP port that stays ours while nothing listens on it.
///
/// The port is below the range that the kernel gives to outgoing connections. Holding the UDP port of the same number
/// keeps other test processes from taking it.
pub struct Port {
    pub address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let candidate = || {
            let offset = (process::id() % 100 * 100 + TRIED.fetch_add(1, Ordering::Relaxed)) % 10_000;
            let address = SocketAddr::from(([127, 0, 0, 1], 20_000 + offset as u16));
            let claim = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).ok()?;
            Some(Self { address, _claim: claim })
        };
        (0..10_000).find_map(|_| candidate()).expect("some port should be free")
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

/// Sends a signal to the process. `name` has no `SIG` prefix.
pub fn send_signal(pid: u32, name: &str) {
    output_of(Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]));
}

/// Runs a program to its end, and returns what it printed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}. tests/run installs what the tests need."));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
