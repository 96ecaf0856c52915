//! The commands that reach Kubernetes or AWS.

mod brake;
mod command_context;
mod discard;
mod doctor;
mod drill;
mod examine;
mod fleet;
mod generate;
mod hand_back;
mod homes;
mod orders;
mod question;
mod reach;
mod restore;
mod service;
mod session;
mod signals;
mod status;
mod sweep;
mod uninstall;
mod wait;

use std::{env, os::unix::process::CommandExt, process, time::Duration};

use clap::Subcommand;
use indicatif::ProgressBar;
use tokio::runtime::Builder;

use self::{examine::Examination, session::Session};
use super::{failure::Failure, global::Global, sweep_args::SweepArgs};
use crate::{
    adapters::{cluster::Contexts, host::Host},
    domain::stored::{history::History, savings::Savings},
    views::diagnose::Diagnosis,
};

#[derive(Subcommand)]
pub enum Command {
    /// Report the unused volumes of many clusters, accounts and regions, and write nothing
    Fleet(fleet::Survey),
    /// Show who leads, any pause, the budget, and how far the marked volumes have got
    Status,
    /// Draw the chain from a namespace to its volumes, and mark the link that blocks
    Explain(examine::Explain),
    /// Wait until a namespace, PV or volume is gone, along with the volumes that go with it
    Wait(wait::Wait),
    /// Stop every janitor of the cluster before its next write
    Pause(brake::Pause),
    /// Lift a pause
    Resume,
    /// Have the leader skip the grace period and back-off of released volumes
    Expedite(orders::Expedite),
    /// Give the PVs that the janitor took over back to their provisioner
    HandBack(hand_back::HandBack),
    /// Remove an entry from the settings that the janitors have published
    Withdraw(orders::Withdraw),
    /// Pause the janitors, hand back their PVs and remove their marks, before they are removed for good
    Uninstall(uninstall::Uninstall),
    /// Snapshot and delete idle volumes, or those that a deleted cluster left
    Discard(discard::DiscardArgs),
    /// Bring back a deleted volume and its PV from the safety snapshot
    Restore(restore::RestoreArgs),
    /// Check the configuration, the cluster and the account, and say what to fix
    Doctor(doctor::Doctor),
    /// Prove the janitor in your own cluster and account, on a new 1 GiB volume
    Drill(drill::DrillArgs),
    /// Write man pages, shell completions or the configuration's JSON Schema
    #[command(subcommand)]
    Generate(generate::What),
}

impl Command {
    /// Whether it takes long enough to show how far it has got.
    pub fn shows_progress(&self) -> bool {
        matches!(self, Self::Fleet(_) | Self::Discard(_) | Self::Drill(_))
    }

    pub fn logs_its_steps(&self) -> bool {
        matches!(self, Self::Wait(_) | Self::Discard(_) | Self::Drill(_))
    }

    /// `command_line` describes every command, for the man pages and completions.
    pub fn run(self, global: &Global, bar: ProgressBar, command_line: fn() -> clap::Command) -> Result<(), Failure> {
        match self {
            Self::Fleet(survey) => block_on(fleet::run(global, survey, bar)),
            Self::Status => block_on(status::run(global)),
            Self::HandBack(order) => block_on(hand_back::run(global, order)),
            Self::Explain(args) => block_on(examine::explain(global, args)),
            Self::Wait(args) => block_on(wait::run(global, args)),
            Self::Pause(pause) => block_on(brake::pause(global, pause)),
            Self::Resume => block_on(brake::resume(global)),
            Self::Expedite(expedite) => block_on(orders::expedite(global, expedite)),
            Self::Withdraw(order) => block_on(orders::withdraw(global, order)),
            Self::Uninstall(order) => block_on(uninstall::run(global, order)),
            Self::Discard(order) => block_on(discard::run(global, order, bar)),
            Self::Restore(order) => block_on(restore::run(global, order)),
            Self::Doctor(doctor) => block_on(doctor::run(global, doctor)),
            Self::Drill(args) => block_on_as_leader(drill::run(global, args, bar)),
            Self::Generate(what) => generate::run(what, command_line()),
        }
    }
}

pub fn sweep(global: &Global, args: &SweepArgs, no_dry_run: bool, bar: ProgressBar) -> Result<(), Failure> {
    block_on_as_leader(sweep::run(global, args, no_dry_run, bar))
}

pub fn serve(global: &Global, args: &SweepArgs, no_dry_run: bool) -> Result<(), Failure> {
    block_on_as_leader(service::run(global, args, no_dry_run))
}

pub fn diagnose<T>(global: &Global, conclude: impl FnOnce(&Diagnosis) -> T) -> Result<T, Failure> {
    block_on(async { Ok(Examination::begin(global).await?.with_clues().await.diagnose(conclude)) })
}

/// With the name of their cluster.
pub fn savings(global: &Global) -> Result<(String, Savings), Failure> {
    block_on(async {
        let config = global.load_config()?;
        let session = Session::without_aws(global, &config).await?;
        let observer = session.observer(&config);
        observer.refresh_state().await?;
        Ok((session.cluster.name(), observer.shared.latest().savings.clone()))
    })
}

/// None if there is no cluster to ask. It tries once, since the journal is worth showing without it.
pub fn history(global: &Global) -> Result<Option<History>, Failure> {
    if !global.has_cluster()? {
        return Ok(None);
    }
    block_on(async {
        let config = global.load_config()?;
        let observer = Session::without_aws(global, &config).await?.observer(&config);
        Ok(Some(observer.shared.refresh(Duration::ZERO).await?.history.clone()))
    })
}

/// On a host that runs the service, takes up its kubeconfig, credentials and environment.
pub fn adopt_host(global: &mut Global, command: Option<&Command>) -> Result<(), Failure> {
    let Some(host) = Host::of_the_service() else { return Ok(()) };
    let mut profiles = if let Some(Command::Fleet(survey)) = command { survey.profiles.clone() } else { Vec::new() };
    profiles.extend(global.profile.clone());
    let lacking = host.variables(&profiles, |name| env::var_os(name).is_some());
    if !lacking.is_empty() {
        // The libraries and the exec plugins read the environment, which a process cannot safely change.
        let program = env::current_exe().map_err(Failure::run)?;
        return Err(Failure::run(process::Command::new(program).args(env::args_os().skip(1)).envs(lacking).exec()));
    }
    let has_it = |name: &String| {
        Contexts::read(Some(&host.kubeconfig())).is_ok_and(|it| it.all.iter().any(|it| it.name == *name))
    };
    if global.kubeconfig.is_none() && env::var_os("KUBECONFIG").is_none() && global.context.as_ref().is_none_or(has_it)
    {
        global.kubeconfig = Some(host.kubeconfig());
    }
    Ok(())
}

/// One thread is enough for a process that mostly waits, and keeps it small.
fn block_on<T>(command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    run_on(&mut Builder::new_current_thread(), command)
}

/// The connections get a thread of their own, so that the Lease can be renewed while the command computes.
fn block_on_as_leader<T>(command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    run_on(Builder::new_multi_thread().worker_threads(1), command)
}

fn run_on<T>(builder: &mut Builder, command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = builder.enable_all().build().map_err(Failure::run)?;
    let result = runtime.block_on(command);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
