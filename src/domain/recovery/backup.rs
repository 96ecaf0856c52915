//! A safety snapshot as something to restore, and the choice of one by name.

use std::collections::BTreeMap;

use super::Name;
use crate::domain::{
    model::{Key, Snapshot, SnapshotState, Tags},
    stored::snapshot::{Recipe, SafetySnapshot, user_tags},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Backup {
    pub snapshot: SafetySnapshot,
    /// How to make the volume and its PV again, or why that cannot be read from the snapshot's tags.
    pub recipe: Result<Recipe, String>,
    /// The tags that the volume had.
    pub tags: Tags,
}

impl Backup {
    pub fn recognise(snapshot: Snapshot) -> Option<Self> {
        let recipe = Recipe::from_tags(&snapshot.tags);
        let mut tags = user_tags(&snapshot.tags);
        tags.extend(recipe.iter().flat_map(|recipe| recipe.cluster_tags.clone()));
        Some(Self { snapshot: SafetySnapshot::recognise(&snapshot)?, recipe, tags })
    }

    /// A snapshot that was taken after its claim had gone gets that claim's labels from an earlier one.
    pub fn share_claim_details(backups: &mut [Self]) {
        let details_of = |backup: &Self| Some((backup.snapshot.volume.clone(), backup.recipe.as_ref().ok()?.clone()));
        let has_labels =
            |(_, recipe): &(_, Recipe)| recipe.claim_details.as_ref().is_some_and(|it| *it != Default::default());
        let known = BTreeMap::from_iter(backups.iter().filter_map(details_of).filter(has_labels));
        for backup in backups {
            if let (Ok(recipe), Some(earlier)) = (&mut backup.recipe, known.get(&backup.snapshot.volume))
                && recipe.claim == earlier.claim
                && recipe.claim_details.as_ref().is_none_or(|it| *it == Default::default())
            {
                recipe.claim_details.clone_from(&earlier.claim_details);
            }
        }
    }

    pub fn pv(&self) -> Option<&str> {
        self.recipe.as_ref().ok()?.pv.as_deref()
    }

    pub fn claim(&self) -> Option<&Key> {
        self.recipe.as_ref().ok()?.claim.as_ref()
    }

    pub fn is_in(&self, namespace: Option<&str>) -> bool {
        namespace.is_none_or(|namespace| self.claim().is_some_and(|claim| claim.namespace == namespace))
    }

    fn answers_to(&self, name: &Name) -> bool {
        name.is(self.snapshot.id.as_str())
            || name.is(self.snapshot.volume.as_str())
            || self.pv().is_some_and(|pv| name.is_pv(pv))
            || self.claim().is_some_and(|claim| name.is_claim(claim))
    }

    /// Whether the name matches this backup, or is only the namespace or the name of its claim.
    pub fn resembles(&self, name: &Name) -> bool {
        self.answers_to(name) || self.claim().is_some_and(|claim| name.is_part_of(claim))
    }

    /// The backup's recipe, or the reason why it cannot be restored now.
    pub fn usable(&self) -> Result<&Recipe, String> {
        let SafetySnapshot { id, volume, percent, .. } = &self.snapshot;
        match (self.snapshot.state, &self.recipe) {
            _ if self.snapshot.archived => Err(format!(
                "{id}, the snapshot of {volume}, is archived; bring it back, which can take three days, with \
                 aws ec2 restore-snapshot-tier --snapshot-id {id} --temporary-restore-days 7"
            )),
            (SnapshotState::Completed, Ok(recipe)) => Ok(recipe),
            (SnapshotState::Completed, Err(why)) => Err(format!(
                "{id} holds the data of {volume}, but {why}; make the volume by hand, with aws ec2 create-volume --snapshot-id {id}"
            )),
            (SnapshotState::Pending, _) => {
                Err(format!("{id}, the snapshot of {volume}, is {percent}% complete; try again when it has finished"))
            }
            (SnapshotState::Error, _) => {
                Err(format!("{id}, the snapshot of {volume}, ended in error and holds nothing"))
            }
        }
    }
}

/// The snapshots of one volume.
#[derive(Clone, Debug, PartialEq)]
pub struct Series<'a> {
    /// The snapshot to restore from: the newest completed one, or else the newest pending one, or else the newest.
    pub best: &'a Backup,
    /// The volume's other snapshots, oldest first.
    pub others: Vec<&'a Backup>,
}

impl<'a> Series<'a> {
    /// Makes one series for each volume. The grouping ignores marks, because two discards that run at once leave two
    /// marks for one removal.
    pub fn group(backups: impl IntoIterator<Item = &'a Backup>) -> Vec<Self> {
        let mut by_volume: BTreeMap<_, Vec<&Backup>> = BTreeMap::new();
        for backup in backups {
            by_volume.entry(&backup.snapshot.volume).or_default().push(backup);
        }
        let series = |mut others: Vec<&'a Backup>| {
            others.sort_by_key(|backup| backup.snapshot.started);
            let rank = |at: &usize| {
                let state = others[*at].snapshot.state;
                (state == SnapshotState::Completed, state == SnapshotState::Pending)
            };
            let best = others.remove((0..others.len()).max_by_key(rank)?);
            Some(Self { best, others })
        };
        by_volume.into_values().filter_map(series).collect()
    }

    /// A snapshot that may hold later writes than the best one, and is not complete.
    pub fn newer(&self) -> Option<&'a Backup> {
        self.others.last().copied().filter(|other| other.snapshot.started > self.best.snapshot.started)
    }
}

/// Why a name selects no snapshot. Each variant lists the snapshots that the person may have meant.
#[derive(Debug, PartialEq)]
pub enum NoChoice<'a> {
    /// A claim of this name has had several volumes.
    Several(Vec<&'a Backup>),
    /// The name matches only another cluster's snapshots. Names repeat across clusters, so such a snapshot must be
    /// asked for by its id.
    OtherCluster(Vec<&'a Backup>),
    /// The volume has a later snapshot, taken when it had another PV, claim or cluster, or none.
    Superseded(Vec<&'a Backup>),
    Unknown(Vec<&'a Backup>),
}

/// Finds the snapshots of the one volume that `name` stands for. If a namespace is given, a claim's bare name is
/// enough.
pub fn choose<'a>(
    backups: &'a [Backup],
    name: &Name,
    namespace: Option<&str>,
    cluster_uid: &str,
) -> Result<Series<'a>, NoChoice<'a>> {
    let is_ours = |Backup { snapshot, .. }: &&Backup| {
        snapshot.cluster_uid == cluster_uid
            || name.is(snapshot.id.as_str())
            || (snapshot.is_ownerless() && name.is(snapshot.volume.as_str()))
    };
    let is_short_for =
        |backup: &Backup| namespace.is_some() && backup.claim().is_some_and(|claim| name.is(&claim.name));
    let named = backups.iter().filter(|b| b.is_in(namespace) && (b.answers_to(name) || is_short_for(b)));
    let (ours, theirs): (Vec<_>, Vec<_>) = named.partition(is_ours);
    let mut volumes = Series::group(ours.iter().copied());
    // A failed snapshot is listed until it expires, so ignore it if there is any other choice.
    if volumes.iter().any(|series| series.best.snapshot.state != SnapshotState::Error) {
        volumes.retain(|series| series.best.snapshot.state != SnapshotState::Error);
    }
    match &volumes[..] {
        [only] => {
            let best = &only.best.snapshot;
            let is_later = |other: &&Backup| {
                let other = &other.snapshot;
                other.volume == best.volume && other.started > best.started && other.state == SnapshotState::Completed
            };
            let later = Vec::from_iter(backups.iter().filter(is_later));
            if later.is_empty() || name.is(best.id.as_str()) {
                Ok(only.clone())
            } else {
                Err(NoChoice::Superseded([vec![only.best], later].concat()))
            }
        }
        [_, ..] => Err(NoChoice::Several(ours)),
        [] if !theirs.is_empty() => Err(NoChoice::OtherCluster(theirs)),
        [] => Err(NoChoice::Unknown(backups.iter().filter(is_ours).filter(|b| b.resembles(name)).collect())),
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::domain::model::{CSI_DRIVERS, DAY, PvSpec, Shape, Timestamp};

    pub const CLUSTER: &str = "our-uid";

    /// A completed snapshot of 20 GiB, taken `number` seconds into 1970.
    pub fn backup(number: u32, namespace: &str, claim: &str) -> Backup {
        let started = Timestamp::from_second(number.into()).unwrap();
        let snapshot = SafetySnapshot {
            id: format!("snap-{number:08}").parse().unwrap(),
            volume: format!("vol-{number:08}").parse().unwrap(),
            state: SnapshotState::Completed,
            percent: 100,
            written_bytes: None,
            is_for_claim: false,
            started,
            needed_at: started,
            cluster_uid: CLUSTER.into(),
            mark_id: String::new(),
            earlier_failures: 0,
            free_since: None,
            retention: Some(DAY),
            cluster_names: Vec::new(),
            size_gib: Some(20),
            keep: false,
            archived: false,
            is_tied_to_cluster: false,
        };
        let recipe = Recipe {
            claim_details: None,
            disk: Shape { zone: "us-east-1d".into(), volume_type: "gp3".into(), size_gib: 20, ..Shape::default() },
            pv: Some(format!("pvc-{number}")),
            claim: Some(Key::new(namespace, claim)),
            spec: PvSpec {
                driver: CSI_DRIVERS[0].into(),
                storage_class: "fast".into(),
                access_modes: vec!["ReadWriteOnce".into()],
                volume_mode: Some("Filesystem".into()),
                ..PvSpec::default()
            },
            cluster_tags: Tags::new(),
        };
        Backup { snapshot, recipe: Ok(recipe), tags: Tags::from([("team".into(), "payments".into())]) }
    }

    fn chosen<'a>(backups: &'a [Backup], name: &str) -> Result<&'a Backup, NoChoice<'a>> {
        choose(backups, &name.parse().unwrap(), None, CLUSTER).map(|series| series.best)
    }

    #[test]
    fn each_of_its_names_chooses_the_snapshot() {
        let backups = [backup(1, "shop", "data"), backup(2, "blog", "data")];
        for name in ["vol-00000002", "snap-00000002", "pvc-2", "blog/data"] {
            assert_eq!(chosen(&backups, name), Ok(&backups[1]), "{name}");
        }
        assert_eq!(choose(&backups, &"data".parse().unwrap(), Some("blog"), CLUSTER).unwrap().best, &backups[1]);
    }

    #[test]
    fn a_claim_that_was_deleted_twice_is_not_guessed_at() {
        let backups = [backup(1, "shop", "data"), backup(2, "shop", "data")];
        assert_eq!(chosen(&backups, "shop/data"), Err(NoChoice::Several(backups.iter().collect())));
    }

    #[test]
    fn of_one_volume_the_newest_completed_snapshot_is_chosen_whatever_its_mark() {
        let mut backups = [3, 1, 2].map(|number| backup(number, "shop", "data"));
        for backup in &mut backups {
            backup.snapshot.mark_id = backup.snapshot.id.to_string();
            backup.snapshot.volume = "vol-00000001".parse().unwrap();
        }
        assert_eq!(
            [chosen(&backups, "shop/data"), chosen(&backups, "vol-00000001")],
            [Ok(&backups[0]), Ok(&backups[0])]
        );
        assert_eq!(chosen(&backups, "snap-00000001"), Ok(&backups[1]));
        for state in [SnapshotState::Pending, SnapshotState::Error] {
            backups[0].snapshot.state = state;
            let series = choose(&backups, &"shop/data".parse().unwrap(), None, CLUSTER).unwrap();
            assert_eq!((series.best, series.newer()), (&backups[2], Some(&backups[0])));
        }
    }

    #[test]
    fn half_of_a_name_only_suggests() {
        let backups = [backup(1, "shop", "data"), backup(2, "blog", "logs")];
        assert_eq!(chosen(&backups, "data"), Err(NoChoice::Unknown(vec![&backups[0]])));
        assert_eq!(choose(&backups, &"shop".parse().unwrap(), Some("shop"), CLUSTER).ok(), None);
    }

    #[test]
    fn a_failed_snapshot_gives_way_to_its_replacement() {
        let mut backups = [backup(1, "shop", "data"), backup(2, "shop", "data")];
        backups[0].snapshot.state = SnapshotState::Error;
        assert_eq!(chosen(&backups, "shop/data"), Ok(&backups[1]));
        assert!(chosen(&backups, "snap-00000001").unwrap().usable().unwrap_err().contains("ended in error"));
    }

    #[test]
    fn a_pending_snapshot_is_not_passed_over_for_an_older_one() {
        let mut backups = [backup(1, "shop", "data"), backup(2, "shop", "data")];
        backups[1].snapshot.state = SnapshotState::Pending;
        backups[1].snapshot.percent = 40;
        assert!(matches!(chosen(&backups, "shop/data"), Err(NoChoice::Several(_))));
        assert!(backups[1].usable().unwrap_err().contains("40% complete"));
    }

    #[test]
    fn only_its_id_chooses_the_snapshot_of_another_cluster() {
        let mut backups = [backup(1, "shop", "data")];
        backups[0].snapshot.cluster_uid = "their-uid".into();
        for name in ["shop/data", "vol-00000001", "pvc-1"] {
            assert_eq!(chosen(&backups, name), Err(NoChoice::OtherCluster(vec![&backups[0]])));
        }
        assert_eq!(chosen(&backups, "snap-00000001"), Ok(&backups[0]));
    }

    #[test]
    fn a_name_does_not_choose_a_snapshot_that_a_later_one_under_another_name_has_superseded() {
        let first = backup(1, "shop", "data");
        let mut last = backup(2, "shop", "moved");
        last.snapshot.volume = first.snapshot.volume.clone();
        let both = [first, last];
        let chosen = |name: &str| choose(&both, &name.parse().unwrap(), None, CLUSTER).map(|series| series.best);
        assert_eq!(chosen("shop/data"), Err(NoChoice::Superseded(vec![&both[0], &both[1]])));
        assert_eq!(chosen("shop/moved"), Ok(&both[1]));
        assert_eq!(chosen("vol-00000001"), Ok(&both[1]));
        assert_eq!(chosen("snap-00000001"), Ok(&both[0]));
    }
}
