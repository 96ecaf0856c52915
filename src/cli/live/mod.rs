//! The commands that reach Kubernetes or AWS.

mod brake;
mod command_context;
mod connections;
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
    Fleet(fleet::FleetArgs),
    /// Show which janitor leads, any pause, the hourly budget, and the progress of marked volumes
    Status,
    /// Explain why one object or volume is stuck, and show what blocks it
    Explain(examine::ExplainArgs),
    /// Wait until a namespace, PV or volume is gone, and so are the volumes to be deleted with it
    Wait(wait::WaitArgs),
    /// Stop every janitor of the cluster before its next write
    Pause(brake::PauseArgs),
    /// End a pause, so that the janitors go on
    Resume,
    /// Tell the running janitor to skip the grace period and the retry delay of released volumes
    Expedite(orders::ExpediteArgs),
    /// Give the PVs that the janitor took over back to their provisioner
    HandBack(hand_back::HandBackArgs),
    /// Remove an entry from the settings that the janitors have published
    Withdraw(orders::WithdrawArgs),
    /// Prepare to remove the janitors: pause them, hand back their PVs and remove their marks
    Uninstall(uninstall::UninstallArgs),
    /// Snapshot and delete idle volumes, or the volumes that a deleted cluster left
    Discard(discard::DiscardArgs),
    /// Bring back a deleted volume and its PV from the safety snapshot
    Restore(restore::RestoreArgs),
    /// Check the configuration, the cluster and the account, and say what to fix
    Doctor(doctor::DoctorArgs),
    /// Test the janitor in your own cluster and account, on a new 1 GiB volume
    Drill(drill::DrillArgs),
    /// Write man pages, shell completions or the configuration's JSON Schema
    #[command(subcommand)]
    Generate(generate::GenerateCommand),
}

impl Command {
    /// Whether the command takes long enough to need a progress bar.
    pub fn shows_progress(&self) -> bool {
        matches!(self, Self::Fleet(_) | Self::Discard(_) | Self::Drill(_))
    }

    pub fn logs_its_steps(&self) -> bool {
        matches!(self, Self::Wait(_) | Self::Discard(_) | Self::Drill(_))
    }

    /// `command_line` describes every command, for the man pages and completions.
    pub fn run(self, global: &Global, bar: ProgressBar, command_line: fn() -> clap::Command) -> Result<(), Failure> {
        match self {
            Self::Fleet(args) => block_on(fleet::run(global, args, bar)),
            Self::Status => block_on(status::run(global)),
            Self::HandBack(args) => block_on(hand_back::run(global, args)),
            Self::Explain(args) => block_on(examine::explain(global, args)),
            Self::Wait(args) => block_on(wait::run(global, args)),
            Self::Pause(pause) => block_on(brake::pause(global, pause)),
            Self::Resume => block_on(brake::resume(global)),
            Self::Expedite(expedite) => block_on(orders::expedite(global, expedite)),
            Self::Withdraw(args) => block_on(orders::withdraw(global, args)),
            Self::Uninstall(args) => block_on(uninstall::run(global, args)),
            Self::Discard(args) => block_on(discard::run(global, args, bar)),
            Self::Restore(args) => block_on(restore::run(global, args)),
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

/// The cluster's name, and its savings.
pub fn savings(global: &Global) -> Result<(String, Savings), Failure> {
    block_on(async {
        let config = global.load_config()?;
        let session = Session::without_aws(global, &config).await?;
        let observer = session.observer(&config);
        observer.refresh_state().await?;
        Ok((session.cluster.name(), observer.shared.latest().savings.clone()))
    })
}

/// The cluster's history, or None if there is no cluster to ask. The read is not retried, because the journal can be
/// shown without it.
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

/// On a host that runs the service, makes this command use the service's kubeconfig, credentials and environment.
pub fn adopt_host(global: &mut Global, command: Option<&Command>) -> Result<(), Failure> {
    let Some(host) = Host::of_the_service() else { return Ok(()) };
    let mut profiles = if let Some(Command::Fleet(args)) = command { args.profiles.clone() } else { Vec::new() };
    profiles.extend(global.profile.clone());
    let lacking = host.variables(&profiles, |name| env::var_os(name).is_some());
    if !lacking.is_empty() {
        // The libraries and the exec plugins read the environment. A process cannot safely change its own, so the
        // program starts itself again with the added variables.
        let program = env::current_exe().map_err(Failure::run)?;
        return Err(Failure::run(process::Command::new(program).args(env::args_os().skip(1)).envs(lacking).exec()));
    }
    let host_has_context = |name: &String| {
        Contexts::read(Some(&host.kubeconfig())).is_ok_and(|it| it.all.iter().any(|it| it.name == *name))
    };
    if global.kubeconfig.is_none()
        && env::var_os("KUBECONFIG").is_none()
        && global.context.as_ref().is_none_or(host_has_context)
    {
        global.kubeconfig = Some(host.kubeconfig());
    }
    Ok(())
}

/// One thread is enough for a process that mostly waits, and keeps it small.
fn block_on<T>(command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    run_on(&mut Builder::new_current_thread(), command)
}

/// Runs a command that may hold the Lease. The connections get their own thread, so that the Lease can be renewed while
/// the command computes.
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
