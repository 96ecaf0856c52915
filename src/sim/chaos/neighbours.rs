//! The other clusters in a person's kubeconfig, which hibernate, share a name, lack tags and fail to answer.

use std::rc::Rc;

use async_trait::async_trait;

use crate::engine::ports::Readers;
use crate::{
    domain::{
        inventory::Context,
        model::{Cause, Fault, InstanceId, Key, Kind, Node, Object, Timestamp, VolumeId},
        name::Name,
        policy::DiscardOptions,
    },
    engine::ports::{ClusterRead, Connector},
    sim::{
        link::{Call, Link, Network, NetworkEffect},
        scene::Driver,
        world::World,
    },
};

/// What a person types, and the kubeconfig that they have.
pub struct PersonsOrder {
    pub targets: Vec<Name>,
    pub options: DiscardOptions,
    pub clusters: Vec<Neighbour>,
    /// The name of the current context.
    pub current: &'static str,
    /// The contexts that the person has named, so that the command reads them.
    pub asked: Vec<&'static str>,
}

/// A cluster in the person's kubeconfig.
#[derive(Clone)]
pub struct Neighbour {
    pub context: &'static str,
    /// Only the cluster of this world is used. The neighbour's instances and volumes are in the account of the run.
    pub world: Rc<World>,
    pub answers: Answers,
}

/// Which calls a cluster's API server answers.
#[derive(Clone, Copy, PartialEq)]
pub enum Answers {
    Everything,
    Nothing,
    AllButPvs,
}

impl Neighbour {
    /// A cluster with no Node and no PV.
    pub fn new(context: &'static str, account: &World, answers: Answers) -> Self {
        let world = Rc::new(World { clock: account.clock, ec2: Default::default(), cluster: Default::default() });
        world.add_namespace("kube-system", account.now());
        Self { context, world, answers }
    }

    pub fn with_node(self, instance: InstanceId, is_virtual: bool) -> Self {
        {
            let cluster = &mut self.world.cluster.borrow_mut();
            let meta = cluster.new_meta(Key::new("", instance.as_str()), self.world.now());
            cluster.put(Object::Node(Node {
                meta,
                instance: Some(instance),
                ready: true,
                is_virtual,
                ..Node::default()
            }));
        }
        self
    }

    /// Gives the volume a Bound PV in this cluster.
    pub fn bind(&self, id: &VolumeId) {
        let disk = self.world.provision(Key::new("moved", id.as_str()), Driver::Csi, 10);
        self.world.cluster.borrow_mut().edit_pv(&disk.pv, |pv| {
            pv.handle = id.as_str().into();
            pv.volume = Some(id.clone());
        });
    }

    pub fn as_context(&self) -> Context {
        Context { name: self.context.into(), ..Context::default() }
    }
}

/// A person's machine, which connects to the account and to each cluster.
pub struct Laptop<'a> {
    pub account: Rc<World>,
    pub order: &'a PersonsOrder,
    pub network: Rc<dyn Network>,
}

impl Laptop<'_> {
    pub fn link_to_account(&self) -> Rc<Link> {
        Rc::new(Link { world: self.account.clone(), caller: "person".into(), network: self.network.clone() })
    }

    pub fn link_to(&self, cluster: &Neighbour) -> Rc<Link> {
        let network = Rc::new(PartlyAnsweringServer { network: self.network.clone(), answers: cluster.answers });
        Rc::new(Link { world: cluster.world.clone(), caller: "person".into(), network })
    }
}

#[async_trait(?Send)]
impl Connector for Laptop<'_> {
    async fn cluster(&self, context: &Context) -> Result<Rc<dyn ClusterRead>, Fault> {
        let cluster = self.order.clusters.iter().find(|cluster| cluster.context == context.name);
        Ok(self.link_to(cluster.expect("it is in the kubeconfig")))
    }

    async fn account(&self, region: &str) -> Readers {
        Readers::new(region, self.link_to_account(), None)
    }
}

/// Wraps a network, and refuses the calls that one cluster's API server does not answer.
struct PartlyAnsweringServer {
    network: Rc<dyn Network>,
    answers: Answers,
}

impl Network for PartlyAnsweringServer {
    fn send(&self, call: &Call) -> NetworkEffect {
        let effect = self.network.send(call);
        let refusal = match (self.answers, call) {
            (Answers::Nothing, _) => Some(Cause::Unavailable),
            (Answers::AllButPvs, Call::List(Kind::PersistentVolume)) => Some(Cause::Denied),
            _ => effect.refusal,
        };
        NetworkEffect { refusal, ..effect }
    }

    fn served(&self, call: &Call, sent: Timestamp, succeeded: bool) {
        self.network.served(call, sent, succeeded);
    }
}
