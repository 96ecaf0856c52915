//! `demo`. It reads no configuration, kubeconfig or credentials.

use std::io::{self, Write};

use tracing::subscriber::NoSubscriber;

use super::{
    failure::Failure,
    global::Global,
    output::{Format, print, print_report},
};
use crate::sim::{demo, demo::DISCLAIMER};

/// The table format shows the whole demo. The other formats hold only the sweep's report, or the audit's with
/// `--dry-run`.
pub fn run(global: &Global) -> Result<(), Failure> {
    // The simulation's log is turned off, because it would carry this host's time and look like a real sweep.
    let demo = tracing::subscriber::with_default(NoSubscriber::new(), demo::play);
    if global.output == Format::Table {
        return print(|out| demo.narrate(out));
    }
    // The disclaimer goes to stderr, because CSV has no place for it.
    _ = writeln!(io::stderr(), "{DISCLAIMER}");
    print_report(if global.dry_run { &demo.audit } else { &demo.sweep }, global.output, false)
}
