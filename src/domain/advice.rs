//! The commands that a person could run next, as data. Only `views::advice` turns them into command lines.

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
    /// `kubectl apply`, reading a manifest from stdin.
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
    /// Sets the Node in whose zone a claim's disk is made. Without a Node, it lets the scheduler choose again.
    SelectNode(Key, Option<Symbol>),
    ListStorageClasses,
    /// Lists the pods of the EBS CSI driver.
    ListDriverPods,
    CreateNamespace(Symbol),
    /// Deletes the shared state and the Lease in this namespace.
    DeleteStateAndLease(String),

    // With the AWS CLI.
    DescribeVolume(VolumeId),
    DescribeInstance(InstanceId),
    DescribeInstanceStatus(InstanceId),
    /// Tags the volume or snapshot with this id, so that the janitor keeps it.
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
    /// Restores from this volume id or snapshot id.
    Restore(String),
    ListSnapshots,
    HandBack,
    /// Shows which PVs would be handed back, and why the others would not.
    PreviewHandBack,
    Pause,
    Status,
    Resume,
    /// Runs `resume` in this kubeconfig context, which is not the context of the current run.
    ResumeIn(String),
    Withdraw(Publisher),
    Uninstall,
    /// Expedites these volumes, or all volumes if the list is empty.
    Expedite(Vec<VolumeId>),
    Sweep(SweepOrder),
}

/// How a suggested sweep differs from one with the run's own flags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SweepOrder {
    pub only: Option<VolumeId>,
    /// If this list is not empty, the sweep covers only these namespaces.
    pub namespaces: Vec<String>,
    pub skips_grace: bool,
    pub deletes_per_hour: Option<usize>,
}

/// Turns advice into text. `views` implements it for the layers that pass advice on but may not choose its words.
pub trait Wording: Send + Sync {
    fn command(&self, advice: &Advice) -> String;

    /// Says what ends a hold, and how to do that safely. Returns None for a reason that is not a hold.
    fn way_out(&self, reason: Reason) -> Option<&'static str>;
}
