//! What people do to their volumes. Each action returns `None` if it cannot be done just now.

use std::time::Duration;

use super::{
    Run,
    scenario::PROTECTED_NAMESPACE,
    truth::{Act, Life, Need, is_saved},
};
use crate::{
    domain::{
        model::{
            AttachmentState, Claim, ClaimRef, CloudChange, InstanceId, Key, Kind, Moment, Object, PV_PROTECTION, Phase,
            Pod, Pv, REMOVABLE_FINALIZERS, SnapshotState, Symbol, Volume, VolumeState, Workload, tags,
        },
        stored::{
            snapshot::{Recipe, user_tags},
            state::{Pause, State},
        },
    },
    sim::{
        ec2::DetachResponse,
        scene::{Disk, Driver},
    },
};

/// A name for the tally, and what a user does to the volume with the given index.
type UserAction = (&'static str, fn(&mut Run, usize) -> Option<()>);

/// Users create no more claims once a run has this many volumes, counting deleted ones. A restore may add one more.
const MOST_LIVES: usize = 10;
/// The ordinary actions. The number is a weight: how often the action is drawn, relative to the others.
const USER_ACTIONS: [(usize, UserAction); 17] = [
    (3, ("create", |run, _| run.create())),
    (4, ("recreate under the same name", Run::recreate)),
    (20, ("start a pod", Run::start_pod)),
    (14, ("delete a pod", Run::delete_pod)),
    (2, ("let a pod finish", Run::finish_pod)),
    (5, ("force-delete a pod", Run::force_delete_pod)),
    (10, ("delete a claim", Run::delete_claim)),
    (2, ("delete a PV by hand", Run::delete_pv)),
    (2, ("delete a volume by hand", Run::delete_volume)),
    (6, ("bind a retained PV again", Run::rebind)),
    (6, ("withdraw a rescue", Run::withdraw_rescue)),
    (6, ("migrate a retained disk", Run::migrate)),
    (4, ("restore from a safety snapshot", Run::undelete)),
    (4, ("restart the attach controller", Run::drop_stale_records)),
    (6, ("mount a disk by hand", Run::mount_by_hand)),
    (4, ("use a free disk by hand", Run::use_by_hand)),
    (2, ("return a borrowed disk", Run::give_back)),
];
/// The actions that make a volume needed again. "retain" is listed twice, so that it is drawn twice as often.
const RESCUES: [UserAction; 7] = [
    ("retain", Run::retain),
    ("retain", Run::retain),
    ("restore a claim from a backup", Run::restore_claim),
    ("keep by annotation", |run, n| run.annotate_keep(n, true)),
    ("keep by tag", |run, n| run.tag_keep(n, true)),
    ("name it in a template", |run, n| run.name_inline(n, true)),
    ("borrow a disk", Run::borrow_disk),
];
/// A careful user gives the janitor this long to note a Retain policy before deleting the PV.
const NOTICE: Duration = Duration::from_secs(40);

/// With `?`, gives up on an action unless `condition` is true.
pub fn only_if(condition: bool) -> Option<()> {
    condition.then_some(())
}

impl Run {
    /// Draws actions until one can be done, at most twelve times.
    pub(super) fn some_user_acts(&mut self) {
        let weighted = || USER_ACTIONS.iter().flat_map(|(weight, action)| std::iter::repeat_n(*action, *weight));
        for _ in 0..12 {
            let n = self.rng.usize(..self.lives.len());
            let action = weighted().nth(self.rng.usize(..weighted().count())).expect("the index is in range");
            let done = if self.one_in(25) { self.rescue(n) } else { self.attempt(action, n) };
            if done.is_some() {
                return;
            }
        }
    }

    /// Rescues a random volume that already has a completed snapshot. This is called just after a janitor has read PVs,
    /// which is the worst moment.
    pub(super) fn rescue_after_read(&mut self) {
        let ec2 = self.world.ec2.borrow();
        let is_going = |n: &usize| {
            ec2.volumes.contains_key(&self.lives[*n].disk.id) && is_saved(&ec2, &self.lives[*n].disk.id, None)
        };
        let going: Vec<usize> = (0..self.lives.len()).filter(is_going).collect();
        drop(ec2);
        if let Some(n) = self.rng.choice(going)
            && self.rescue(n).is_some()
        {
            self.note("fault", "rescue just after a read", "");
            self.update_truth_of(n);
        }
    }

    fn rescue(&mut self, n: usize) -> Option<()> {
        self.volume(n, |_| ())?;
        let action = self.rng.choice(RESCUES)?;
        self.attempt(action, n)
    }

    fn attempt(&mut self, (name, action): UserAction, n: usize) -> Option<()> {
        only_if(self.lives[n].lookalike.is_none())?;
        action(self, n)?;
        self.note("user", name, self.lives[n].disk.id.clone());
        Some(())
    }

    /// Applies `look` to the volume, unless it is gone or being deleted.
    pub(super) fn volume<T>(&self, n: usize, look: impl FnOnce(&Volume) -> T) -> Option<T> {
        let ec2 = self.world.ec2.borrow();
        ec2.volumes.get(&self.lives[n].disk.id).filter(|volume| volume.state != VolumeState::Deleting).map(look)
    }

    pub(super) fn phase(&self, n: usize) -> Option<Phase> {
        self.world.cluster.borrow().pv(&self.lives[n].disk.pv).map(|pv| pv.phase)
    }

    fn edit_pv(&self, n: usize, edit: impl FnOnce(&mut Pv)) -> Option<()> {
        self.phase(n)?;
        self.world.cluster.borrow_mut().edit_pv(&self.lives[n].disk.pv, edit);
        Some(())
    }

    /// Makes a call as a user. Returns `None` if it fails, and otherwise the id of what it created, if anything.
    pub(super) fn call_ec2(&self, change: CloudChange) -> Option<Option<String>> {
        self.world.ec2.borrow_mut().apply("user", self.now(), &change).ok()
    }

    pub(super) fn create(&mut self) -> Option<()> {
        only_if(self.lives.len() < MOST_LIVES)?;
        let namespace = if self.one_in(16) { PROTECTED_NAMESPACE } else { self.rng.choice(["shop", "blog"])? };
        let n = self.provision(Key::new(namespace, format!("data-{}", self.lives.len())));
        if !self.one_in(4) {
            self.start_pod(n);
        }
        Some(())
    }

    fn recreate(&mut self, n: usize) -> Option<()> {
        only_if(self.lives.len() < MOST_LIVES && self.name_is_free(n))?;
        self.provision(self.lives[n].disk.claim.clone());
        Some(())
    }

    /// Adds a volume with a random driver, and sometimes with a fault. Returns its index.
    pub(super) fn provision(&mut self, claim: Key) -> usize {
        let is_csi = self.rng.bool();
        let disk = self.world.provision(claim, if is_csi { Driver::Csi } else { Driver::InTree }, 10);
        let detach_response = match self.rng.u8(..24) {
            0 => Some(DetachResponse::Hopeless),
            1..5 => Some(DetachResponse::Stuck),
            5..8 => Some(DetachResponse::Slow(Duration::from_secs(self.rng.u64(10..40)))),
            _ => None,
        };
        if let Some(detach_response) = detach_response {
            self.note("fault", "volume that resists a detach", format_args!("{} {detach_response:?}", disk.id));
            self.world.ec2.borrow_mut().detach_responses.insert(disk.id.clone(), detach_response);
        }
        if self.one_in(30) {
            self.note("fault", "volume whose snapshots fail", &disk.id);
            self.world.ec2.borrow_mut().failing_snapshots.insert(disk.id.clone());
        }
        self.log(format_args!("{} is {} for {}", disk.id, disk.pv, disk.claim));
        self.lives.push(Life::new(disk, is_csi));
        let n = self.lives.len() - 1;
        if is_csi {
            // The second finalizer is the one that the CSI provisioner adds.
            self.edit_pv(n, |pv| pv.meta.finalizers = vec![PV_PROTECTION.into(), REMOVABLE_FINALIZERS[2].into()]);
        }
        n
    }

    fn name_is_free(&self, n: usize) -> bool {
        self.world.cluster.borrow().get(Kind::PersistentVolumeClaim, &self.lives[n].disk.claim).is_none()
    }

    /// Creates the volume's claim again, and returns the new claim's UID.
    fn add_claim(&mut self, n: usize) -> Symbol {
        let life = &mut self.lives[n];
        let cluster = &mut self.world.cluster.borrow_mut();
        let meta = cluster.new_meta(life.disk.claim.clone(), self.world.now());
        cluster.put(Object::Claim(Claim {
            meta: meta.clone(),
            volume_name: Some(life.disk.pv.name.clone()),
            ..Claim::default()
        }));
        life.is_claimed = true;
        meta.uid
    }

    pub(super) fn attach(&mut self, n: usize, instance: &InstanceId) -> Option<()> {
        self.world.ec2.borrow_mut().attach(self.now(), &self.lives[n].disk.id, instance).ok()?;
        self.lives[n].detach_asked = None;
        // A new attachment is a new need, even if no tick saw the volume free in between.
        self.lives[n].bans.retain(|ban| (ban.act, ban.need) != (Act::HandBack, Need::StillThere));
        Some(())
    }

    fn start_pod(&mut self, n: usize) -> Option<()> {
        let life = &self.lives[n];
        only_if(life.is_claimed && life.pod.is_none() && !life.is_mounted && self.phase(n)? == Phase::Bound)?;
        let attachment = self.volume(n, |volume| volume.attachments.first().cloned())?;
        let m = if attachment.is_some() { life.machine } else { self.rng.usize(..self.machines.len()) };
        only_if(self.controllers_are_up && self.machines[m].is_healthy())?;
        let host = self.machines[m].host.clone();
        match attachment {
            Some(found) => only_if(found.state == AttachmentState::Attached && found.instance? == host.instance)?,
            None => {
                self.attach(n, &host.instance)?;
                self.set_believed_attached(n, false);
            }
        }
        self.lives[n].machine = m;
        self.lives[n].is_reported = !self.one_in(3);
        self.set_believed_attached(n, true);
        let name = format!("{}-{}", self.lives[n].disk.pv, self.now().as_millisecond());
        self.lives[n].pod = Some(self.world.add_pod(&name, &self.lives[n].disk, &host).meta.key);
        Some(())
    }

    fn edit_pod(&mut self, n: usize, edit: impl FnOnce(&mut Pod) -> Option<()>) -> Option<()> {
        let cluster = &mut self.world.cluster.borrow_mut();
        let mut pod = cluster.pod(self.lives[n].pod.as_ref()?)?.clone();
        edit(&mut pod)?;
        cluster.put(Object::Pod(pod));
        Some(())
    }

    pub(super) fn delete_pod(&mut self, n: usize) -> Option<()> {
        let grace = self.rng.u32(1..30);
        let deadline = self.now().plus(Duration::from_secs(grace.into()));
        self.edit_pod(n, |pod| {
            only_if(pod.meta.deleted.is_none())?;
            pod.meta.deleted = Some(deadline);
            pod.deletion_grace = grace;
            Some(())
        })
    }

    fn finish_pod(&mut self, n: usize) -> Option<()> {
        only_if(self.machines[self.lives[n].machine].is_healthy())?;
        self.edit_pod(n, |pod| {
            only_if(!pod.finished)?;
            pod.finished = true;
            Some(())
        })?;
        self.unmount(n);
        Some(())
    }

    /// Removes the pod object, while the pod's process lives on for a while. This is not done if a Ready node does not
    /// report the mount, because then no tool could know of the process.
    fn force_delete_pod(&mut self, n: usize) -> Option<()> {
        let life = &mut self.lives[n];
        only_if(life.is_reported || !self.machines[life.machine].is_healthy())?;
        self.world.cluster.borrow_mut().remove(Kind::Pod, &life.pod.take()?);
        Some(())
    }

    /// Deletes the claim. If a pod still names the claim, this acts like a user who strips its finalizer.
    pub(super) fn delete_claim(&mut self, n: usize) -> Option<()> {
        only_if(self.lives[n].is_claimed && (self.lives[n].pod.is_none() || self.one_in(3)))?;
        self.lives[n].is_claimed = false;
        self.world.cluster.borrow_mut().remove(Kind::PersistentVolumeClaim, &self.lives[n].disk.claim);
        Some(())
    }

    /// Deletes the PV. If the PV asked to keep its disk, the janitor may or may not have seen that. The referee then
    /// allows the disk to stay or to be deleted.
    pub(super) fn delete_pv(&mut self, n: usize) -> Option<()> {
        self.phase(n)?;
        let life = &mut self.lives[n];
        only_if(!life.is_claimed)?;
        self.world.cluster.borrow_mut().remove(Kind::PersistentVolume, &life.disk.pv);
        Some(())
    }

    /// Deletes a Retain PV whose disk is still needed elsewhere, once the janitor has tagged the disk as retained.
    fn migrate(&mut self, n: usize) -> Option<()> {
        only_if(self.now().after(self.lives[n].retained_since?) > NOTICE)?;
        only_if(self.volume(n, |volume| volume.tags.contains_key(tags::RETAINED))?)?;
        self.delete_pv(n)?;
        self.lives[n].is_migrated = true;
        Some(())
    }

    fn delete_volume(&mut self, n: usize) -> Option<()> {
        only_if(!self.lives[n].is_claimed)?;
        self.call_ec2(CloudChange::DeleteVolume { volume: self.lives[n].disk.id.clone() }).map(drop)
    }

    pub(super) fn retain(&mut self, n: usize) -> Option<()> {
        only_if(self.lives[n].retained_since.is_none())?;
        self.edit_pv(n, |pv| pv.deletes = false)?;
        self.lives[n].retained_since = Some(self.now());
        self.lives[n].was_ever_kept = true;
        Some(())
    }

    fn rebind(&mut self, n: usize) -> Option<()> {
        let life = &self.lives[n];
        life.retained_since?;
        only_if(
            self.controllers_are_up && life.pod.is_none() && self.name_is_free(n) && self.phase(n)? != Phase::Bound,
        )?;
        let claim = ClaimRef { key: life.disk.claim.clone(), uid: Some(self.add_claim(n)) };
        self.edit_pv(n, |pv| {
            pv.claim = Some(claim);
            pv.phase = Phase::Bound;
        })
    }

    /// Restores the claim from a backup. The claim gets a new UID, so the PV stays Released. Sometimes the PV is
    /// restored too, with a new UID and its old mark.
    fn restore_claim(&mut self, n: usize) -> Option<()> {
        only_if(self.name_is_free(n) && self.phase(n)? != Phase::Bound)?;
        self.add_claim(n);
        if self.one_in(2) {
            let cluster = &mut self.world.cluster.borrow_mut();
            let mut pv = cluster.pv(&self.lives[n].disk.pv)?.clone();
            cluster.remove(Kind::PersistentVolume, &pv.meta.key);
            pv.meta.uid = cluster.new_meta(Key::default(), self.world.now()).uid;
            cluster.put(Object::Pv(pv.into()));
        }
        Some(())
    }

    fn annotate_keep(&mut self, n: usize, keeps: bool) -> Option<()> {
        only_if(self.lives[n].is_kept_by_annotation != keeps)?;
        self.edit_pv(n, |pv| pv.keep = keeps)?;
        self.lives[n].is_kept_by_annotation = keeps;
        self.lives[n].was_ever_kept = true;
        Some(())
    }

    pub(super) fn tag_keep(&mut self, n: usize, keeps: bool) -> Option<()> {
        only_if(self.lives[n].is_kept_by_tag != keeps)?;
        let resources = vec![self.lives[n].disk.id.to_string()];
        self.call_ec2(CloudChange::CreateTags { resources, key: tags::KEEP.into(), value: keeps.to_string() })?;
        self.lives[n].is_kept_by_tag = keeps;
        Some(())
    }

    /// Creates a pod or a workload that names the volume directly, with no claim. Removes it if `names` is false.
    fn name_inline(&mut self, n: usize, names: bool) -> Option<()> {
        let life = &mut self.lives[n];
        let cluster = &mut self.world.cluster.borrow_mut();
        only_if(life.is_in_template != names)?;
        life.is_in_template = names;
        let meta = cluster.new_meta(Key::new("tools", life.disk.id.as_str()), self.world.now());
        let inline = vec![life.disk.id.clone()];
        if !names {
            for kind in Kind::WORKLOADS.into_iter().chain([Kind::Pod]) {
                cluster.remove(kind, &meta.key);
            }
        } else if self.rng.u8(..3) == 0 {
            cluster.put(Object::Pod(Pod { meta, inline, ..Pod::default() }));
        } else {
            cluster.put(Object::Workload(Workload::new(self.rng.choice(Kind::WORKLOADS)?, meta, inline)));
        }
        Some(())
    }

    fn withdraw_rescue(&mut self, n: usize) -> Option<()> {
        if self.lives[n].retained_since.take().is_some() {
            return self.edit_pv(n, |pv| pv.deletes = true);
        }
        self.annotate_keep(n, false).or_else(|| self.tag_keep(n, false)).or_else(|| self.name_inline(n, false))
    }

    fn borrow_disk(&mut self, n: usize) -> Option<()> {
        self.attach(n, &self.laptop.clone())
    }

    fn give_back(&mut self, n: usize) -> Option<()> {
        let volume = self.lives[n].disk.id.clone();
        self.call_ec2(CloudChange::DetachVolume { volume, instance: self.laptop.clone(), force: true }).map(drop)
    }

    /// Makes a deleted volume again from nothing but its snapshot, as `restore` does.
    fn undelete(&mut self, n: usize) -> Option<()> {
        only_if(self.lives.len() <= MOST_LIVES && self.volume(n, |_| ()).is_none())?;
        let id = &self.lives[n].disk.id;
        let ec2 = self.world.ec2.borrow();
        let mut snapshots = ec2.snapshots.values().filter(|snapshot| snapshot.volume.as_ref() == Some(id));
        let snapshot = snapshots.find(|snapshot| snapshot.state == SnapshotState::Completed)?.clone();
        drop(ec2);
        let recipe = Recipe::from_tags(&snapshot.tags).expect("a snapshot should say how to restore it");
        let mut tags = user_tags(&snapshot.tags);
        tags.insert(tags::RESTORED_FROM.into(), snapshot.id.as_str().into());
        let client_token = self.lives.len().to_string();
        let made =
            self.call_ec2(CloudChange::CreateVolume { snapshot: snapshot.id, shape: recipe.disk, tags, client_token });
        let id = made.flatten().expect("the snapshot should restore");
        let disk = Disk { pv: Key::new("", &id), id: id.parse().ok()?, claim: recipe.claim? };
        self.lives.push(Life { lookalike: Some(Need::Undeleted), is_claimed: false, ..Life::new(disk, false) });
        Some(())
    }

    pub(super) fn set_pause(&mut self, pauses: bool) {
        if pauses == self.paused_since.is_some() {
            return;
        }
        self.note("user", if pauses { "pause" } else { "resume" }, "");
        self.paused_since = pauses.then(|| self.now());
        let register = &mut self.world.cluster.borrow_mut().state;
        let mut state = register.value.as_deref().map_or_else(State::default, |text| State::parse(text).unwrap());
        state.pause = self.paused_since.map(|since| Pause { since, until: None, by: "user".into(), reason: None });
        register.set(state.text());
    }
}
