//! Asks CloudWatch about the writes to volumes. Each volume in each question is billed.

use std::{collections::BTreeMap, time::Duration};

use super::Observer;
use crate::domain::{
    inventory::{LastUseAnswer, WriteEvidence},
    judge::{METRICS_KEPT, WRITES_COUNT_FOR},
    model::{AwsAction, Cause, DAY, Fault, HOUR, METRICS_PER_CALL, MINUTE, MetricQuery, Moment, Timestamp, VolumeId},
};

/// A round must end while its evidence lasts, with or without CloudWatch.
const PATIENCE_IN_A_ROUND: Duration = Duration::from_secs(3);
/// After a question that got no answer in time, the rounds go on without asking for this long.
const REST_AFTER_SILENCE: Duration = MINUTE.saturating_mul(2);

/// What counts as a sign of use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SignOfUse {
    /// A data point with any value, which shows that the volume was attached.
    Attached,
    Written,
}

/// For each volume, the start of its last period with the sign, or None if a complete answer shows no such period.
/// A volume that is missing here got no complete answer.
pub type LastSigns = BTreeMap<VolumeId, Option<Timestamp>>;

impl Observer {
    /// Adds to `found` as the answers come, so that a caller who stops waiting keeps what there is.
    pub async fn find_last_signs(
        &self,
        query: MetricQuery<'_>,
        sign: SignOfUse,
        found: &mut LastSigns,
    ) -> Result<(), Fault> {
        let metrics =
            self.readers.metrics.as_ref().ok_or_else(|| Fault::refusal("this run does not ask CloudWatch"))?;
        for volumes in query.volumes.chunks(METRICS_PER_CALL) {
            let query = MetricQuery { volumes, ..query };
            let mut token = None::<String>;
            loop {
                let call = async || metrics.writes(query, token.as_deref()).await;
                let page = self.pacer.read(AwsAction::GetMetricData, call).await?;
                for series in page.items {
                    // EBS reports this metric only while a volume is attached, so even a value of zero shows an
                    // attachment.
                    let signs = series.points.iter().filter(|(_, writes)| sign == SignOfUse::Attached || *writes > 0.0);
                    let last = signs.map(|(start, _)| *start).max();
                    if last.is_some() || series.is_complete {
                        let known = found.entry(series.volume).or_default();
                        *known = last.max(*known);
                    }
                }
                token = page.next;
                // The newest points come first, so later pages say nothing new of a volume that has shown a sign.
                if token.is_none() || volumes.iter().all(|id| found.get(id).is_some_and(Option::is_some)) {
                    break;
                }
            }
        }
        match query.volumes.iter().find(|id| !found.contains_key(id)) {
            Some(id) => Err(Fault::refusal(format!("GetMetricData gave no complete answer for {id}"))),
            None => Ok(()),
        }
    }

    /// Asks which volumes were written to recently. Never fails, and takes a few seconds at most. Returns `None` if
    /// there was nothing to ask, or the run does not use CloudWatch.
    pub async fn recent_writes(&self, volumes: &[VolumeId]) -> Option<WriteEvidence> {
        if volumes.is_empty() || self.readers.metrics.is_none() {
            return None;
        }
        let now = self.pacer.clock.now();
        let query = MetricQuery { volumes, start: now - WRITES_COUNT_FOR, end: now, period: MINUTE };
        let (found, result) = self.ask_briefly(query, SignOfUse::Written, PATIENCE_IN_A_ROUND).await;
        let last = found.into_iter().filter_map(|(id, minute)| Some((id, minute?))).collect();
        Some(WriteEvidence { last, fault: result.err().map(|fault| fault.to_string()) })
    }

    /// Asks whether each volume was attached within its span. A volume whose span is zero is not asked about.
    pub async fn last_use_answers(&self, spans: &BTreeMap<VolumeId, Duration>) -> BTreeMap<VolumeId, LastUseAnswer> {
        let volumes = Vec::from_iter(spans.iter().filter(|(_, span)| !span.is_zero()).map(|(id, _)| id.clone()));
        let Some(longest) = volumes.iter().map(|id| spans[id].min(METRICS_KEPT)).max() else { return BTreeMap::new() };
        let asked = self.pacer.clock.now();
        let period = if longest <= DAY { MINUTE } else { HOUR };
        // The periods start on the hour or the minute, so that the same use always gets the same date.
        let start = (asked - longest).as_second() / period.as_secs() as i64 * period.as_secs() as i64;
        let start = Timestamp::from_second(start).expect("it is earlier than a valid time");
        let query = MetricQuery { volumes: &volumes, start, end: asked, period };
        let patience = PATIENCE_IN_A_ROUND * volumes.len().div_ceil(METRICS_PER_CALL) as u32;
        let (found, result) = self.ask_briefly(query, SignOfUse::Attached, patience).await;
        let answer = |id: VolumeId| {
            let last_use = match (found.get(&id), &result) {
                (Some(start), _) => Ok(start.map(|start| start.plus(period).min(asked))),
                (None, Err(fault)) => Err(fault.to_string()),
                (None, Ok(())) => Err("GetMetricData gave no answer for it".into()),
            };
            (id, LastUseAnswer { asked, last_use })
        };
        volumes.iter().cloned().map(answer).collect()
    }

    /// Asks CloudWatch, and waits no longer than `patience`. After a timeout, that kind of question is not asked for a
    /// while.
    async fn ask_briefly(
        &self,
        query: MetricQuery<'_>,
        sign: SignOfUse,
        patience: Duration,
    ) -> (LastSigns, Result<(), Fault>) {
        let clock = self.pacer.clock;
        let mut found = LastSigns::new();
        let rests_until = self.cloudwatch_rests_until.borrow().get(&sign).copied();
        if rests_until <= Some(clock.instant()) {
            match clock.before(clock.instant() + patience, self.find_last_signs(query, sign, &mut found)).await {
                Some(result) => return (found, result),
                None => {
                    self.cloudwatch_rests_until.borrow_mut().insert(sign, clock.instant() + REST_AFTER_SILENCE);
                }
            }
        }
        (found, Err(too_slow(AwsAction::GetMetricData, patience)))
    }
}

pub(super) fn too_slow(action: AwsAction, patience: Duration) -> Fault {
    Fault::new(Cause::Unavailable, format!("{action} got no answer in {} s", patience.as_secs()))
}
