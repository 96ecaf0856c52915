//! A model of what CloudWatch knows of the volumes: a point for each minute in which one was attached or written to.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::Ec2;
use crate::domain::model::{MINUTE, MetricQuery, Moment, Series, Timestamp, VolumeId};

#[derive(Clone, Debug)]
pub struct CloudWatch {
    /// How long it takes until a new point can be read.
    pub delay: Duration,
    /// How many metrics have been asked for, which is what AWS bills.
    pub billed: usize,
    /// The start and the end of each attachment that is over.
    pub past_attachments: BTreeMap<VolumeId, Vec<(Timestamp, Timestamp)>>,
    /// The start of each minute with a write.
    writes: BTreeMap<VolumeId, BTreeSet<Timestamp>>,
}

impl Default for CloudWatch {
    fn default() -> Self {
        Self { delay: MINUTE * 10, billed: 0, past_attachments: BTreeMap::new(), writes: BTreeMap::new() }
    }
}

impl CloudWatch {
    pub fn note_write(&mut self, id: &VolumeId, at: Timestamp) {
        let minute = Timestamp::from_second(at.as_second() / 60 * 60).expect("it is earlier than a valid time");
        self.writes.entry(id.clone()).or_default().insert(minute);
    }
}

impl Ec2 {
    /// GetMetricData for `VolumeWriteOps`, with the newest point first.
    pub fn metric_data(&mut self, now: Timestamp, query: MetricQuery<'_>) -> Vec<Series> {
        self.advance(now);
        self.cloudwatch.billed += query.volumes.len();
        let end = query.end.min(now - self.cloudwatch.delay);
        let period_of = |time: Timestamp| time.after(query.start).as_secs() / query.period.as_secs();
        let series = |id: &VolumeId| {
            let current = self.volumes.get(id).into_iter().flat_map(|it| &it.attachments).map(|it| (it.since, now));
            let past = self.cloudwatch.past_attachments.get(id).into_iter().flatten().copied();
            let mut points = BTreeMap::new();
            for (from, to) in current.chain(past).filter(|(from, to)| *from < end && *to >= query.start) {
                points.extend((period_of(from)..=period_of(to.min(end))).map(|period| (period, 0.0)));
            }
            let writes = self.cloudwatch.writes.get(id).into_iter().flatten();
            for minute in writes.filter(|minute| (query.start..end).contains(minute)) {
                *points.entry(period_of(*minute)).or_default() += 1.0;
            }
            let point = |(period, sum): (u64, f64)| (query.start.plus(query.period * period as u32), sum);
            Series { volume: id.clone(), points: points.into_iter().rev().map(point).collect(), is_complete: true }
        };
        query.volumes.iter().map(series).collect()
    }
}
