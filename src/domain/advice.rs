//! What a person could run next, as data. `views::advice` alone turns it into a command line.

use crate::domain::{
    judge::Reason,
    model::{InstanceId, Key, Kind, Symbol, VolumeId},
    name::Name,
    stored::settings::Publisher,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Advice {
    // With kubectl.
    Describe(Name),
    DescribeWorkload(Kind, Key),
    PrintNode(Symbol),
    ListPodsOn(Symbol),
    ListApiServices,
    ListNodesByZone,
    /// Reads a manifest from stdin.
    Apply,
    CheckControllers,
    Delete(Name),
    ForceDelete(Name),
    TaintOutOfService(Symbol),
    RetainPv(Symbol),
    /// Lets a released PV be bound again.
    UnbindPv(Symbol),
    /// Takes a PV from the claim that had this UID, and reserves it for another.
    RebindPv {
        pv: Symbol,
        old_uid: Symbol,
        claim: Key,
    },
    /// Creates the object that this JSON describes.
    Create(String),
    /// Sets the Node in whose zone a claim's disk is made, or with None lets the scheduler choose again.
    SelectNode(Key, Option<Symbol>),
    ListStorageClasses,
    /// The pods of the EBS CSI driver.
    ListDriverPods,
    CreateNamespace(Symbol),
    /// The shared state and the Lease, in this namespace.
    DeleteStateAndLease(String),

    // With the AWS CLI.
    DescribeVolume(VolumeId),
    DescribeInstance(InstanceId),
    DescribeInstanceStatus(InstanceId),
    /// Of a volume or a snapshot.
    TagToKeep(String),

    // With the janitor.
    Audit,
    Fleet,
    Discard(VolumeId),
    DiscardClaim(Key),
    /// Annotates the claim, so that it does not expire.
    KeepClaim(Key),
    DiscardCluster(String),
    ExpireSnapshots,
    Doctor,
    DoctorLive,
    Explain(Name),
    AwaitNamespace(Symbol),
    History(VolumeId),
    /// Of a volume or a snapshot.
    Restore(String),
    ListSnapshots,
    HandBack,
    /// Shows which PVs would be handed back, and why the others would not.
    PreviewHandBack,
    Pause,
    Status,
    Resume,
    /// In this context, which is not the run's own.
    ResumeIn(String),
    Withdraw(Publisher),
    Uninstall,
    /// These, or else all.
    Expedite(Vec<VolumeId>),
    Sweep(SweepOrder),
}

/// How a suggested sweep differs from one with the run's own flags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SweepOrder {
    pub only: Option<VolumeId>,
    /// If there are any, the sweep covers these namespaces alone.
    pub namespaces: Vec<String>,
    pub skips_grace: bool,
    pub deletes_per_hour: Option<usize>,
}

/// Given to the layers that pass advice on, and may not word it.
pub trait Wording: Send + Sync {
    fn command(&self, advice: &Advice) -> String;

    /// What ends a hold, and how to do that safely. None for any other reason.
    fn way_out(&self, reason: Reason) -> Option<&'static str>;
}
