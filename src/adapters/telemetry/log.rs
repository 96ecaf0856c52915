//! Logs, on stderr.

use std::{
    fmt::Debug,
    io::{self, Write},
};

use clap::ValueEnum;
use indicatif::ProgressBar;
use tracing::field::Field;
use tracing_subscriber::{
    EnvFilter,
    filter::filter_fn,
    fmt::{
        self,
        format::{Writer, debug_fn},
    },
    prelude::*,
};

use crate::domain::text::printable;

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Takes the progress line away while it writes.
struct Stderr(ProgressBar);

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

/// Names that users chose reach the log in any field, and must not forge a line or steer a terminal.
fn as_text(line: &mut Writer, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    let text = printable(&format!("{value:?}"));
    if field.name() == "message" { line.write_str(&text) } else { write!(line, "{field}={text}") }
}

/// `RUST_LOG` overrides `level`.
pub fn start(format: LogFormat, level: tracing::Level, progress: ProgressBar) {
    let lines =
        fmt::layer().with_writer(move || Stderr(progress.clone())).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => {
            lines.with_ansi(console::colors_enabled_stderr()).fmt_fields(debug_fn(as_text).delimited(" ")).boxed()
        }
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // At any level, because the libraries log requests, tokens and whole pods.
    let only_ours = filter_fn(|metadata| metadata.target().starts_with(env!("CARGO_CRATE_NAME")));
    let levels = EnvFilter::builder().with_default_directive(level.into()).from_env_lossy();
    tracing_subscriber::registry().with(lines).with(only_ours).with(levels).init();
}
