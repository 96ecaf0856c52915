//! The read that comes before every step, in two halves: a poll of EC2, and then, only if that
//! shows something to do, a confirmation from Kubernetes.
//!
//! A part that only some volumes need may fail by itself, and is then left out of what was covered.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::try_join;

use super::{Lookup, Observer, each, instances::Instances};
use crate::{
    domain::{
        inventory::{Account, Coverage, LastUseAnswer, OtherClusters, WriteEvidence},
        model::{
            Cause, Fault, IDS_PER_CALL, Instance, Kind, MINUTE, Object, Symbol, Time, Volume, VolumeId, VolumeQuery,
        },
        stored::snapshot::SafetySnapshot,
    },
    engine::observe::InstanceId,
};

/// How long a volume waits after its instance could not be read. Such a read takes as long as evidence lasts, so this
/// wait lets the other volumes have their rounds.
const UNREAD_INSTANCE_WAITS: Duration = MINUTE;

/// The parts of a read that failed, each with its fault.
pub type Unread = Vec<(Coverage, Fault)>;

pub struct Poll {
    /// When the round began. A subject whose last step ended after this must wait for the next round.
    pub opened: Time,
    /// When the volumes began to be read. The age of the evidence counts from this time.
    pub began: Time,
    pub coverage: Coverage,
    pub unread: Unread,
    pub lookups: Vec<Lookup>,
    pub snapshots: Vec<SafetySnapshot>,
    pub volumes: Vec<Volume>,
}

/// Which objects of a kind are read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    All,
    Namespace(Symbol),
    Name(Symbol),
}

#[derive(Debug, PartialEq)]
pub struct Request {
    pub instances: BTreeSet<InstanceId>,
    pub objects: BTreeSet<(Kind, Scope)>,
    pub writes_of: BTreeSet<VolumeId>,
    pub last_use_of: BTreeMap<VolumeId, Duration>,
}

pub struct Confirmation {
    /// The instances, Nodes and namespaces that were read.
    pub coverage: Coverage,
    pub unread: Unread,
    pub instances: Vec<Instance>,
    /// The other clusters. Absent if the run reads no other cluster.
    pub others: Option<OtherClusters>,
    pub objects: Vec<(Kind, Scope, Vec<Object>)>,
    /// The recent writes to volumes. Absent if CloudWatch was not asked.
    pub writes: Option<WriteEvidence>,
    pub last_use_answers: BTreeMap<VolumeId, LastUseAnswer>,
}

/// Lets one part of a read fail by itself. An outage is still returned as an error. After any other fault the result is
/// empty, and `part` is moved to `unread`.
fn fail_separately<Id, T>(
    result: Result<Vec<T>, Fault>,
    part: &mut BTreeSet<Id>,
    unread: &mut Unread,
    cover: impl FnOnce(BTreeSet<Id>) -> Coverage,
) -> Result<Vec<T>, Fault> {
    result.or_else(|fault| {
        if fault.is_outage() {
            return Err(fault);
        }
        unread.push((cover(std::mem::take(part)), fault));
        Ok(Vec::new())
    })
}

impl Observer {
    /// Snapshots come first, so that a volume is read after its snapshot was seen complete.
    pub async fn poll(&self, needs: Coverage, unlisted: Vec<VolumeId>) -> Result<Poll, Fault> {
        let opened = self.pacer.clock.time();
        let mut unread = Vec::new();
        let mut coverage = Coverage { snapshots_of: needs.snapshots_of, volumes: needs.volumes, ..Coverage::default() };
        let mut lookups = self.look_up_each(unlisted).await;
        for (id, result) in &lookups {
            match result {
                // The volume is read by filter too. If EC2 answers that, the fault belongs to this volume and is no
                // outage.
                Err(fault) if fault.is_outage() => coverage.volumes.insert(id.clone()),
                _ => coverage.volumes.remove(id),
            };
        }
        let of = Vec::from_iter(coverage.snapshots_of.iter().cloned());
        let snapshots = each(of.chunks(IDS_PER_CALL), async |some| self.snapshots(Some(some)).await).await;
        let cover = |snapshots_of| Coverage { snapshots_of, ..Coverage::default() };
        let snapshots = fail_separately(snapshots, &mut coverage.snapshots_of, &mut unread, cover)?.concat();

        let mut volumes = Vec::new();
        let mut began = None;
        for some in Vec::from_iter(coverage.volumes.iter().cloned()).chunks(IDS_PER_CALL) {
            let asked = self.pacer.clock.time();
            match self.volumes(VolumeQuery::Among(some)).await {
                Ok((found, at)) => {
                    volumes.extend(found);
                    began.get_or_insert(at);
                }
                // AWS does not document that a filter passes over an id that is unknown or malformed.
                Err(fault) if matches!(fault.cause, Cause::NotFound | Cause::Malformed) => {
                    let each = self.look_up_each(some.to_vec()).await;
                    for id in some {
                        coverage.volumes.remove(id);
                    }
                    coverage.volumes.extend(each.iter().filter(|(_, result)| result.is_ok()).map(|(id, _)| id.clone()));
                    lookups.extend(each);
                    began.get_or_insert(asked);
                }
                Err(fault) => return Err(fault),
            }
        }
        let began = began.unwrap_or_else(|| self.pacer.clock.time());
        self.check_new_credentials().await?;
        Ok(Poll { opened, began, coverage, unread, lookups, snapshots, volumes })
    }

    /// Reads many volumes in each call, and returns the volumes that EC2 lists. A volume that is missing is not proven
    /// gone.
    pub async fn volumes_among(&self, ids: &BTreeSet<VolumeId>) -> Result<Vec<Volume>, Fault> {
        let mut poll = self.poll(Coverage { volumes: ids.clone(), ..Coverage::default() }, Vec::new()).await?;
        for (_, lookup) in poll.lookups {
            match lookup {
                Ok(found) => poll.volumes.extend(found),
                Err(fault) if fault.cause == Cause::Malformed => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(poll.volumes)
    }

    /// Instances are read before Nodes, so that a host which starts after it was seen down shows that on its Node.
    pub async fn confirm(&self, request: Request) -> Result<Confirmation, Fault> {
        let mut coverage = Coverage { instances: request.instances, ..Coverage::default() };
        let mut unread = Vec::new();
        let asked = Vec::from_iter(coverage.instances.iter().cloned());
        // The poll has just shown that EC2 answers, so a failure here is of these instances, or of their zone.
        let Instances { found: instances, unread: failed } = match self.instances(&asked).await {
            Ok(instances) => instances,
            Err(fault) if fault.cause == Cause::Unavailable || !fault.is_outage() => {
                Instances { found: Vec::new(), unread: vec![(asked, fault)] }
            }
            Err(fault) => return Err(fault),
        };
        for (ids, mut fault) in failed {
            coverage.instances.retain(|id| !ids.contains(id));
            if fault.cause == Cause::Unavailable {
                fault.retry_after = Some(UNREAD_INSTANCE_WAITS);
            }
            unread.push((Coverage { instances: ids.into_iter().collect(), ..Coverage::default() }, fault));
        }

        let read = async |(kind, scope): (Kind, Scope)| {
            let get = async |name| self.readers.cluster()?.get(kind, name).await.map(Vec::from_iter);
            let (result, part) = match &scope {
                Scope::All => (Ok(self.objects(kind, None).await?.value), Coverage::default()),
                Scope::Namespace(name) => {
                    let found = self.objects(kind, Some(name)).await;
                    let mattering = found.map(|found| found.value.into_iter().filter(Object::matters).collect());
                    (mattering, Coverage { namespaces: [name.clone()].into(), ..Coverage::default() })
                }
                Scope::Name(name) if kind == Kind::Node => (
                    self.pacer.retry(async || get(name).await).await,
                    Coverage { nodes: [name.clone()].into(), ..Coverage::default() },
                ),
                Scope::Name(name) => (Ok(self.pacer.retry(async || get(name).await).await?), Coverage::default()),
            };
            Ok((kind, scope, result, part))
        };
        let writes = async { Ok(self.recent_writes(&Vec::from_iter(request.writes_of.iter().cloned())).await) };
        let last_use_answers = async { Ok(self.last_use_answers(&request.last_use_of).await) };
        let (reads, others, (), writes, last_use_answers) = try_join!(
            each(request.objects, read),
            self.other_clusters(),
            self.refresh_state(),
            writes,
            last_use_answers
        )?;
        coverage.last_use_of = request.last_use_of;
        coverage.writes_of = request.writes_of;
        let mut objects = Vec::new();
        for (kind, scope, result, part) in reads {
            match result {
                Ok(found) => {
                    coverage.add(part);
                    objects.push((kind, scope, found));
                }
                Err(fault) => unread.push((part, fault)),
            }
        }
        // A namespace takes two reads, of claims and of pods. It is covered only if both succeeded.
        coverage.namespaces.retain(|name| unread.iter().all(|(part, _)| !part.namespaces.contains(name)));
        Ok(Confirmation { coverage, unread, instances, others, objects, writes, last_use_answers })
    }
}

impl Poll {
    /// Stores the poll in the account. Returns what the poll covered, and what it could not read.
    pub fn update(mut self, account: &mut Account) -> (Coverage, Unread) {
        account.replace_snapshots(&self.coverage.snapshots_of, self.snapshots);
        account.replace_volumes(&self.coverage.volumes, self.volumes);
        for (id, result) in self.lookups {
            match result {
                Ok(volume) => account.take_in_lookup(id, volume),
                Err(fault) if fault.cause == Cause::Malformed => account.take_in_failed_lookup(id, fault),
                Err(fault) => self.unread.push((Coverage { volumes: [id].into(), ..Coverage::default() }, fault)),
            }
        }
        (self.coverage, self.unread)
    }
}
