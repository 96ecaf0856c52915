use clap::Parser;

use super::args::Cli;
use crate::{
    domain::{
        advice::{Advice, SweepOrder, Wording},
        fixture::volume_id,
        model::{Key, MINUTE},
        name::{Name, ObjectKind},
        policy::Span,
    },
    views::advice::{Commands, flag},
};

#[test]
fn every_command_of_its_own_that_it_can_print_parses_with_hostile_names_intact() {
    let context = "it's $(prod); x";
    let volume = volume_id(1);
    let commands = Commands {
        janitor: flag("context", context),
        scope: flag("namespace", "shop"),
        grace_period: Some(Span(MINUTE)),
        deletes_per_hour: Some(5),
        no_snapshot: true,
        ..Commands::default()
    };
    let order = SweepOrder {
        only: Some(volume.clone()),
        skips_grace: true,
        deletes_per_hour: Some(9),
        namespaces: vec!["ci".into()],
    };
    for advice in [
        Advice::Audit,
        Advice::Discard(volume.clone()),
        Advice::DiscardCluster("-x; it's".into()),
        Advice::Doctor,
        Advice::DoctorLive,
        Advice::Explain(Name::at(ObjectKind::Pod, &Key::new("shop", "a b"))),
        Advice::AwaitNamespace("shop".into()),
        Advice::History(volume.clone()),
        Advice::Restore(volume.to_string()),
        Advice::ListSnapshots,
        Advice::HandBack,
        Advice::PreviewHandBack,
        Advice::Pause,
        Advice::Status,
        Advice::Resume,
        Advice::Expedite(Vec::new()),
        Advice::Expedite(vec![volume.clone(), volume_id(2)]),
        Advice::Sweep(SweepOrder::default()),
        Advice::Sweep(order),
    ] {
        let line = commands.command(&advice);
        let cli = Cli::try_parse_from(shlex::split(&line).unwrap()).unwrap_or_else(|error| panic!("{line}: {error}"));
        assert_eq!(cli.global.context.as_deref(), Some(context), "{line}");
    }
}
