//! EC2's request throttling: a token bucket for each action, shared by every caller.

use std::collections::BTreeMap;

use crate::domain::model::{AwsAction, Moment, Timestamp};

#[derive(Clone, Debug, Default)]
pub struct Buckets(BTreeMap<AwsAction, Bucket>);

#[derive(Clone, Debug)]
struct Bucket {
    size: f64,
    refill_per_second: f64,
    tokens: f64,
    /// When `tokens` was last brought up to date.
    filled: Timestamp,
}

impl Buckets {
    /// Replaces an action's bucket with a full one.
    pub fn set(&mut self, action: AwsAction, size: u32, refill_per_second: f64) {
        self.0.insert(action, Bucket::full(size, refill_per_second));
    }

    /// Spends a token, if there is one. A refused call costs nothing.
    pub fn take(&mut self, action: AwsAction, now: Timestamp) -> bool {
        let bucket = self.0.entry(action).or_insert_with(|| Bucket::documented(action));
        let refill = now.after(bucket.filled).as_secs_f64() * bucket.refill_per_second;
        bucket.tokens = bucket.size.min(bucket.tokens + refill);
        bucket.filled = bucket.filled.max(now);
        let granted = bucket.tokens >= 1.0;
        if granted {
            bucket.tokens -= 1.0;
        }
        granted
    }
}

impl Bucket {
    fn full(size: u32, refill_per_second: f64) -> Self {
        Self { size: size.into(), refill_per_second, tokens: size.into(), filled: Timestamp::UNIX_EPOCH }
    }

    /// The limits of a new account.
    fn documented(action: AwsAction) -> Self {
        use AwsAction::*;
        match action {
            DescribeVolumes | DescribeInstances | DescribeSnapshots => Self::full(100, 20.0),
            DescribeRegions | DescribeVpcs | ListClusters | GetCallerIdentity | GetMetricData | GetProducts => {
                Self::full(50, 10.0)
            }
            DetachVolume => Self::full(50, 5.0),
            AttachVolume | DeleteVolume | CreateVolume | CreateSnapshot | DeleteSnapshot => Self::full(100, 5.0),
            CreateTags | DeleteTags => Self::full(100, 10.0),
        }
    }
}
