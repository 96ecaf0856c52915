//! Logs, on stderr.

use std::{
    fmt::Debug,
    io::{self, Write},
    os::unix::fs::MetadataExt,
};

use clap::ValueEnum;
use indicatif::ProgressBar;
use tracing::{field::Field, level_filters::LevelFilter};
use tracing_subscriber::{
    EnvFilter,
    filter::filter_fn,
    fmt::{
        self,
        format::{Writer, debug_fn},
    },
    prelude::*,
};

use crate::{adapters::journal::LOG_TARGET, domain::text::printable};

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Writes to stderr, and hides the progress bar during each write.
struct Stderr(ProgressBar);

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

/// Formats one field of a log line. Any field may hold a name that a user chose, so the text is made printable: a name
/// must not forge a log line or control the terminal.
fn as_text(line: &mut Writer, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    let text = printable(&format!("{value:?}"));
    if field.name() == "message" { line.write_str(&text) } else { write!(line, "{field}={text}") }
}

/// Whether stderr goes to journald, which adds the time itself. `JOURNAL_STREAM` is compared with the device and inode
/// of stderr, because a child process may inherit the variable and write elsewhere.
fn is_journald() -> bool {
    let stderr = std::fs::metadata("/proc/self/fd/2").map(|file| format!("{}:{}", file.dev(), file.ino()));
    stderr.is_ok_and(|stderr| std::env::var("JOURNAL_STREAM") == Ok(stderr))
}

/// `RUST_LOG` overrides `level`.
pub fn start(format: LogFormat, level: tracing::Level, progress: ProgressBar) {
    let lines =
        fmt::layer().with_writer(move || Stderr(progress.clone())).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
        LogFormat::Text => {
            let lines = lines.with_ansi(console::colors_enabled_stderr()).fmt_fields(debug_fn(as_text).delimited(" "));
            if is_journald() { lines.without_time().boxed() } else { lines.boxed() }
        }
    };
    let levels = EnvFilter::builder().with_default_directive(level.into()).from_env_lossy();
    // The text log normally leaves out journal entries, which would hide the other lines. A person reads them with
    // `history`.
    let shows_journal = format == LogFormat::Json || levels.max_level_hint() >= Some(LevelFilter::DEBUG);
    // The libraries' logs are dropped at every level, because they hold requests, tokens and whole pods.
    let only_ours = filter_fn(move |metadata| {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME")) && (shows_journal || metadata.target() != LOG_TARGET)
    });
    tracing_subscriber::registry().with(lines).with(only_ours).with(levels).init();
}
