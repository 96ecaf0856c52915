//! The Describe calls, with their filters and pages.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    ops::Bound,
    str::FromStr,
};

use super::{Code, Ec2, Error};
use crate::domain::model::{
    AwsAction, Instance, InstanceId, InstanceQuery, Moment, Page, Snapshot, SnapshotId, Tags, Timestamp, Volume,
    VolumeId, VolumeQuery, Vpc, tags,
};

const MAX_FILTER_VALUES: usize = 200;

/// The parameters that the Describe calls share.
#[derive(Clone, Debug)]
pub struct Select<'a, Id> {
    /// `VolumeId.N`, or the same parameter of another call. One unknown id fails the call. An empty list means all.
    pub ids: &'a [Id],
    /// The `volume-id` filter, or the same filter of another call. Unknown ids are left out of the answer.
    pub among: Option<&'a [Id]>,
    pub filters: Vec<Filter>,
    pub max_results: Option<usize>,
    pub token: Option<&'a str>,
    pub include_managed: bool,
}

/// A filter of a Describe call. A resource passes if it matches any one of the filter's values.
#[derive(Clone, Debug)]
pub enum Filter {
    TagKey(Vec<String>),
    Tag(String, Vec<String>),
    /// The snapshot that a volume was made from, or the volume that a snapshot was taken of.
    Source(Vec<String>),
}

impl Filter {
    fn values(&self) -> &[String] {
        let (Self::TagKey(values) | Self::Tag(_, values) | Self::Source(values)) = self;
        values
    }

    fn passes(&self, tags: &Tags, source: Option<&str>) -> bool {
        self.values().iter().any(|value| match self {
            Self::TagKey(_) => tags.contains_key(value.as_str()),
            Self::Tag(key, _) => tags.get(key.as_str()).is_some_and(|found| found == value),
            Self::Source(_) => source == Some(value),
        })
    }
}

impl<'a, Id: Clone + Display + FromStr + Ord> Select<'a, Id> {
    fn paged(token: Option<&'a str>) -> Self {
        Self { ids: &[], among: None, filters: Vec::new(), max_results: Some(500), token, include_managed: true }
    }

    fn check(&self) -> Result<(), Error> {
        let values = self.filters.iter().map(|filter| filter.values().len()).sum::<usize>();
        if values + self.among.map_or(0, <[Id]>::len) > MAX_FILTER_VALUES {
            return Err(Error::new(Code::FilterLimitExceeded, "The filters have more than 200 values."));
        }
        match self.max_results {
            Some(_) if !self.ids.is_empty() => {
                Err(Error::new(Code::InvalidParameterCombination, "MaxResults cannot be given together with ids."))
            }
            Some(..5) => Err(Error::new(Code::InvalidParameterValue, "MaxResults is smaller than 5.")),
            _ => Ok(()),
        }
    }

    fn passes(&self, tags: &Tags, source: Option<&str>) -> bool {
        self.filters.iter().all(|filter| filter.passes(tags, source))
    }
}

/// The reads, with the queries that the janitor's ports use.
impl Ec2 {
    pub fn read_volumes(
        &mut self,
        caller: &str,
        now: Timestamp,
        query: VolumeQuery<'_>,
        page: Option<&str>,
    ) -> Result<Page<Volume>, Error> {
        let all = Select::paged(page);
        let select = match query {
            VolumeQuery::All => all,
            VolumeQuery::Among(ids) => Select { among: Some(ids), max_results: None, ..all },
            VolumeQuery::Lookup(id) => Select { ids: std::slice::from_ref(id), max_results: None, ..all },
            VolumeQuery::RestoredFrom(id) => Select { filters: vec![Filter::Source(vec![id.to_string()])], ..all },
        };
        self.describe_volumes(caller, now, &select)
    }

    pub fn read_instances(
        &mut self,
        caller: &str,
        now: Timestamp,
        query: InstanceQuery<'_>,
        page: Option<&str>,
    ) -> Result<Page<Instance>, Error> {
        let all = Select::paged(page);
        let select = match query {
            InstanceQuery::All => all,
            InstanceQuery::Among(ids) => Select { among: Some(ids), max_results: None, ..all },
            InstanceQuery::Lookup(ids) => Select { ids, max_results: None, ..all },
        };
        self.describe_instances(caller, now, &select)
    }

    /// EKS's ListClusters, with two names on a page. A page token is the number of names served so far.
    pub fn list_clusters(&mut self, caller: &str, now: Timestamp, page: Option<&str>) -> Result<Page<String>, Error> {
        self.serve(caller, now, AwsAction::ListClusters, None, |ec2| {
            let served = page.and_then(|token| token.parse().ok()).unwrap_or(0);
            let next = (ec2.eks_clusters.len() > served + 2).then(|| (served + 2).to_string());
            Ok(Page { items: ec2.eks_clusters.iter().skip(served).take(2).cloned().collect(), next, date: Some(now) })
        })
    }

    pub fn describe_vpcs(&mut self, caller: &str, now: Timestamp) -> Result<Page<Vpc>, Error> {
        self.serve(caller, now, AwsAction::DescribeVpcs, None, |ec2| {
            Ok(Page { items: ec2.vpcs.clone(), next: None, date: Some(now) })
        })
    }

    pub fn read_snapshots(
        &mut self,
        caller: &str,
        now: Timestamp,
        of: Option<&[VolumeId]>,
        page: Option<&str>,
    ) -> Result<Page<Snapshot>, Error> {
        let mut filters = vec![Filter::TagKey(vec![tags::SNAPSHOT_FORMAT.to_owned()])];
        filters.extend(of.map(|ids| Filter::Source(ids.iter().map(VolumeId::to_string).collect())));
        self.describe_snapshots(
            caller,
            now,
            &Select { filters, max_results: of.is_none().then_some(500), ..Select::paged(page) },
        )
    }
}

/// The reads, with the parameters that EC2's API takes.
impl Ec2 {
    pub fn describe_volumes(
        &mut self,
        caller: &str,
        now: Timestamp,
        select: &Select<VolumeId>,
    ) -> Result<Page<Volume>, Error> {
        self.serve(caller, now, AwsAction::DescribeVolumes, None, |ec2| {
            if let Some(id) = select.ids.iter().find(|id| ec2.malformed.contains(id)) {
                return Err(Error::new(Code::VolumeMalformed, format!("Invalid id: \"{id}\"")));
            }
            let visible = |volume: &Volume| select.include_managed || !volume.managed;
            let source = |volume: &Volume| ec2.source_of(&volume.id).map(SnapshotId::as_str);
            let passes = |volume: &Volume| select.passes(&volume.tags, source(volume));
            ec2.page(now, &ec2.volumes, select, Code::VolumeNotFound, visible, passes)
        })
    }

    pub fn describe_instances(
        &mut self,
        caller: &str,
        now: Timestamp,
        select: &Select<InstanceId>,
    ) -> Result<Page<Instance>, Error> {
        self.serve(caller, now, AwsAction::DescribeInstances, None, |ec2| {
            let avoids_disrupted = !select.ids.is_empty() && select.ids.iter().all(|id| !ec2.disrupted.contains(id));
            if !ec2.disrupted.is_empty() && !avoids_disrupted {
                return Err(Error::new(Code::Unavailable, "The server is overloaded."));
            }
            let visible = |instance: &Instance| select.include_managed || !instance.managed;
            let passes = |instance: &Instance| select.passes(&instance.tags, None);
            ec2.page(now, &ec2.instances, select, Code::InstanceNotFound, visible, passes)
        })
    }

    pub fn describe_snapshots(
        &mut self,
        caller: &str,
        now: Timestamp,
        select: &Select<SnapshotId>,
    ) -> Result<Page<Snapshot>, Error> {
        self.serve(caller, now, AwsAction::DescribeSnapshots, None, |ec2| {
            let visible = |snapshot: &Snapshot| now.after(snapshot.started) >= ec2.behaviour.snapshot_unlisted_for;
            let passes =
                |snapshot: &Snapshot| select.passes(&snapshot.tags, snapshot.volume.as_ref().map(VolumeId::as_str));
            ec2.page(now, &ec2.snapshots, select, Code::SnapshotNotFound, visible, passes)
        })
    }

    /// Serves one page of `table`.
    ///
    /// A page token is the last id served. With `empty_pages`, a leading `+` says that the empty page after that id has
    /// been served too.
    fn page<Id: Clone + Display + FromStr + Ord, T: Clone>(
        &self,
        now: Timestamp,
        table: &BTreeMap<Id, T>,
        select: &Select<Id>,
        not_found: Code,
        visible: impl Fn(&T) -> bool,
        passes: impl Fn(&T) -> bool,
    ) -> Result<Page<T>, Error> {
        select.check()?;
        if let Some(unknown) = select.ids.iter().find(|id| !table.get(id).is_some_and(&visible)) {
            return Err(Error::not_found(not_found, unknown));
        }
        let token = select.token.unwrap_or_default();
        if self.behaviour.empty_pages && select.max_results.is_some() && !token.starts_with('+') {
            return Ok(Page { items: Vec::new(), next: Some(format!("+{token}")), date: Some(now) });
        }
        let bad_token = |_| Error::new(Code::InvalidParameterValue, "The NextToken is not valid.");
        let start = match token.trim_start_matches('+') {
            "" => Bound::Unbounded,
            last => Bound::Excluded(last.parse::<Id>().map_err(bad_token)?),
        };
        let rest = (start, Bound::Unbounded);
        let named: Option<BTreeSet<&Id>> = match (select.ids, select.among) {
            ([], among) => among.map(|ids| ids.iter().collect()),
            (ids, among) => Some(ids.iter().filter(|id| among.is_none_or(|among| among.contains(id))).collect()),
        };
        let candidates: Box<dyn Iterator<Item = (&Id, &T)>> = match &named {
            Some(ids) => Box::new(ids.range::<Id, _>(rest).filter_map(|id| table.get_key_value(id))),
            None => Box::new(table.range(rest)),
        };
        let mut found = candidates.filter(|(_, item)| visible(item) && passes(item));
        let size = select.max_results.map_or(usize::MAX, |asked| asked.min(self.behaviour.page_size));
        let served: Vec<_> = found.by_ref().take(size).collect();
        let next = found.next().and(served.last()).map(|(id, _)| id.to_string());
        Ok(Page { items: served.into_iter().map(|(_, item)| item.clone()).collect(), next, date: Some(now) })
    }
}
