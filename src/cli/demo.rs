//! `demo`. It reads no configuration, kubeconfig or credentials.

use std::io::{self, Write};

use tracing::subscriber::NoSubscriber;

use super::{
    failure::Failure,
    global::Global,
    output::{Format, print, print_report},
};
use crate::sim::{demo, demo::DISCLAIMER};

/// The table tells the whole story. Other formats hold the sweep's report, or in a dry run the audit's.
pub fn run(global: &Global) -> Result<(), Failure> {
    // Its log would carry this host's time, and read as if something real had happened.
    let demo = tracing::subscriber::with_default(NoSubscriber::new(), demo::play);
    if global.output == Format::Table {
        return print(|out| demo.narrate(out));
    }
    // CSV has no place for the report's own note.
    _ = writeln!(io::stderr(), "{DISCLAIMER}");
    print_report(if global.dry_run { &demo.audit } else { &demo.sweep }, global.output, false)
}
