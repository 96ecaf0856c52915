//! One cluster and its account, on a clock that jumps ahead whenever everything waits.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use tokio::task::LocalSet;
use tokio_util::sync::CancellationToken;

use super::{
    cluster::Cluster,
    ec2::Ec2,
    link::{Link, Network},
};
use crate::{
    domain::{model::Timestamp, policy::Policy},
    engine::{
        clock::Clock,
        janitor,
        janitor::Setup,
        ports::{Readers, Writers, no_listener},
        sweep::SMALL_CLUSTER,
    },
    views::{advice::Commands, report::Report},
};

pub const REGION: &str = "us-east-1";
/// 2026-03-02T09:00:00Z.
pub const START: Timestamp = Timestamp::constant(1_772_442_000, 0);

pub struct World {
    pub clock: Clock,
    pub ec2: RefCell<Ec2>,
    pub cluster: RefCell<Cluster>,
}

/// Runs `story` in an empty world. The runtime has no I/O driver, so the story cannot use a socket.
pub fn simulate<T>(story: impl AsyncFnOnce(Rc<World>) -> T) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().expect("a runtime with no I/O needs no resources");
    LocalSet::new().block_on(&runtime, async {
        let world = World { clock: Clock::simulated(START), ec2: RefCell::default(), cluster: RefCell::default() };
        story(Rc::new(world)).await
    })
}

impl World {
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// Runs one sweep, as `--once` does, and returns its report.
    pub async fn sweep(setup: Setup) -> Report {
        // Boxed, because a debug build copies the large future into every frame of a test that awaits it.
        Report::of(Box::pin(janitor::once(setup)).await, &Commands::default())
    }

    /// A janitor that reaches this world through `network`. EC2's call log knows it by `name`.
    pub fn janitor(self: &Rc<Self>, name: &str, policy: Policy, network: Rc<dyn Network>) -> Setup {
        let link = Rc::new(Link { world: self.clone(), caller: name.into(), network });
        Setup {
            policy,
            readers: Readers { metrics: Some(link.clone()), ..Readers::new(REGION, link.clone(), Some(link.clone())) },
            writers: Some(Writers { cloud: link.clone(), cluster: Some(link.clone()), journal: link }),
            clock: self.clock,
            seed: 0,
            identity: name.into(),
            listener: no_listener(),
            stop: CancellationToken::new(),
            predecessor: None,
            wording: Arc::new(Commands::default()),
            small_cluster: SMALL_CLUSTER,
        }
    }
}
