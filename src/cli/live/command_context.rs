//! Code shared by the commands that write an order to a cluster, such as `pause` and `expedite`.

use std::{collections::BTreeSet, rc::Rc};

use serde_json::{Value, json};

use super::session::{Session, person};
use crate::{
    cli::{
        failure::Failure,
        global::Global,
        output::{Format, print, write_json},
    },
    domain::{
        model::{Fault, InstanceId, Kind, LeaseRecord, VolumeId},
        policy::Config,
        stored::state::State,
        text::printable,
    },
    engine::{
        execute::Writer,
        observe::Observer,
        ports::{ClusterRead, Journal},
        shared_state::PAUSE_LAG,
        sweep::Warrant,
    },
};

/// The flags, the configuration and the connections of one such command.
pub struct CommandContext<'a> {
    global: &'a Global,
    pub config: Config,
    pub session: Session,
    pub observer: Observer,
}

impl<'a> CommandContext<'a> {
    pub async fn open(global: &'a Global) -> Result<Self, Failure> {
        global.output.require(&[Format::Table, Format::Json])?;
        let config = global.load_config()?;
        let session = Session::without_aws(global, &config).await?;
        Ok(Self { global, observer: session.observer(&config), config, session })
    }

    /// Adds a connection to EC2, for a command that can do more with one. If that fails, logs a warning and goes on
    /// without it.
    pub async fn with_aws_if_possible(self) -> Self {
        match self.session.with_aws(self.global, &self.config).await {
            Ok(session) => Self { observer: session.observer(&self.config), session, ..self },
            Err(why) => {
                tracing::warn!("EC2 is not read: {why}");
                self
            }
        }
    }

    /// A copy of this context that uses the Lease and the shared state of `namespace`.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        let session = Session { cluster: self.session.cluster.with_home(namespace).into(), ..self.session.clone() };
        Self { global: self.global, config: self.config.clone(), observer: session.observer(&self.config), session }
    }

    /// The namespace of the Lease and the shared state.
    pub async fn home(&self) -> Result<&str, Fault> {
        self.observer.pacer.retry(async || self.session.cluster.home().await).await
    }

    pub async fn lease(&self) -> Result<Option<LeaseRecord>, Fault> {
        Ok(self.observer.pacer.retry(async || self.session.cluster.lease().await).await?.map(|lease| lease.value))
    }

    /// Applies `edit` to the shared state. Returns whether that changed anything, or in a dry run whether it would
    /// have. `step`, `volumes` and `what` describe the write in the journal. A dry run does not call `journal`, and so
    /// creates no journal.
    pub async fn update(
        &self,
        (step, volumes): (&'static str, Vec<VolumeId>),
        what: Value,
        journal: impl FnOnce() -> Result<Rc<dyn Journal>, Failure>,
        edit: impl Fn(&mut State) -> bool,
    ) -> Result<bool, Failure> {
        self.observer.refresh_state().await?;
        if self.global.dry_run {
            return Ok(edit(&mut State::clone(&self.observer.shared.latest())));
        }
        let hosts = self.hosts_to_remember().await;
        let edit = |state: &mut State| {
            let has_changed = edit(state);
            state.shrink_to_fit(|id| hosts.contains(id));
            has_changed
        };
        let warrant = Warrant::order(step, volumes, json!({"message": format!("ordered by {}", person())}));
        let gate = self.session.gate(&self.observer, journal()?);
        Writer::new(&gate, warrant, Default::default()).update_state(what, edit).await.map_err(Failure::run)
    }

    /// If the shared state is too large, returns the instances that still have a Node, so that those are forgotten
    /// last. The listing has a short timeout, because it must not delay a pause.
    async fn hosts_to_remember(&self) -> BTreeSet<InstanceId> {
        if !self.observer.shared.latest().is_overfull() {
            return BTreeSet::new();
        }
        let nodes = tokio::time::timeout(PAUSE_LAG, self.observer.list_kinds(&[Kind::Node])).await;
        nodes
            .into_iter()
            .flatten()
            .flat_map(|inventory| inventory.cluster.nodes.into_values())
            .filter_map(|node| node.instance.clone())
            .collect()
    }

    /// Prints the command's result: `json` with `--output json`, and otherwise `lines`.
    pub fn print_result(&self, mut json: Value, lines: &[String]) -> Result<(), Failure> {
        json["schemaVersion"] = json!(1);
        json["dryRun"] = json!(self.global.dry_run);
        json["cluster"] = json!(self.session.cluster.name());
        let prefix = if self.global.dry_run { "(dry run) " } else { "" };
        print(|out| match self.global.output {
            Format::Json => write_json(out, &json),
            _ => lines.iter().try_for_each(|line| writeln!(out, "{prefix}{}", printable(line))),
        })
    }
}
