//! Reads CloudWatch's metrics, the Price List, and the snapshots that other tools made.

use async_trait::async_trait;
use aws_sdk_cloudwatch::{
    primitives::DateTime,
    types::{Dimension, Metric, MetricDataQuery, MetricDataResult, MetricStat, ScanBy, StatusCode},
};
use aws_sdk_pricing::types::{Filter, FilterType};

use super::{Ec2, price_cache, price_list, read::time};
use crate::{
    domain::{
        cost::{PriceItem, PriceTable},
        inventory::OtherSnapshot,
        model::{AwsAction, Fault, MetricQuery, Page, Series, Snapshot, Timestamp, VolumeId},
    },
    engine::ports::{AdvisoryRead, MetricsRead},
};

fn page<T>(items: impl Iterator<Item = T>, next: Option<String>) -> Page<T> {
    Page { items: items.collect(), next: next.filter(|token| !token.is_empty()), date: None }
}

#[async_trait(?Send)]
impl MetricsRead for Ec2 {
    async fn writes(&self, query: MetricQuery<'_>, token: Option<&str>) -> Result<Page<Series>, Fault> {
        let of_volume = |(index, id): (usize, &VolumeId)| {
            let dimension = Dimension::builder().name("VolumeId").value(id.as_str()).build();
            let metric = Metric::builder().namespace("AWS/EBS").metric_name("VolumeWriteOps").dimensions(dimension);
            let stat = MetricStat::builder().metric(metric.build()).period(query.period.as_secs() as i32).stat("Sum");
            MetricDataQuery::builder().id(format!("v{index}")).metric_stat(stat.build()).build()
        };
        let call = self.clients_for_read().await.cloudwatch.get_metric_data().scan_by(ScanBy::TimestampDescending);
        let call = call
            .set_metric_data_queries(Some(query.volumes.iter().enumerate().map(of_volume).collect()))
            .start_time(DateTime::from_secs(query.start.as_second()))
            .end_time(DateTime::from_secs(query.end.as_second()))
            .set_next_token(token.map(str::to_owned));
        let reply = call.send().await.map_err(|error| self.fault(AwsAction::GetMetricData, &error))?;
        // A message about the whole call, such as MaxMetricsExceeded, means that any result may lack points.
        let is_whole = reply.messages().is_empty();
        let series = |result: MetricDataResult| {
            let volume = query.volumes.get(result.id()?.strip_prefix('v')?.parse::<usize>().ok()?)?.clone();
            let points =
                result.timestamps().iter().zip(result.values()).map(|(at, sum)| Some((time(Some(*at))?, *sum)));
            let points: Vec<_> = points.collect::<Option<_>>()?;
            let is_complete = is_whole && result.status_code == Some(StatusCode::Complete);
            Some(Series { volume, is_complete: is_complete && points.len() == result.timestamps().len(), points })
        };
        Ok(page(reply.metric_data_results.into_iter().flatten().filter_map(series), reply.next_token))
    }
}

#[async_trait(?Send)]
impl AdvisoryRead for Ec2 {
    async fn prices(&self, family: &str, token: Option<&str>) -> Result<Page<PriceItem>, Fault> {
        let term = |(field, value)| {
            Filter::builder()
                .r#type(FilterType::TermMatch)
                .field(field)
                .value(value)
                .build()
                .expect("the filter has all its required fields")
        };
        let filters = [("regionCode", self.region.as_str()), ("productFamily", family)].map(term);
        let call = self.clients_for_read().await.pricing.get_products().service_code("AmazonEC2");
        let call = call.set_filters(Some(filters.into())).set_next_token(token.map(str::to_owned));
        let reply = call.send().await.map_err(|error| self.fault(AwsAction::GetProducts, &error))?;
        let products = reply.price_list.into_iter().flatten();
        Ok(page(products.filter_map(|product| price_list::item(&product)), reply.next_token))
    }

    fn cached_prices(&self) -> Option<(PriceTable, Timestamp)> {
        price_cache::read(&self.region)
    }

    fn cache_prices(&self, table: &PriceTable, fetched: Timestamp) {
        if let Err(error) = price_cache::write(&self.region, table, fetched) {
            tracing::debug!("the prices are not cached: {error}");
        }
    }

    async fn other_snapshots(&self, token: Option<&str>) -> Result<Page<Snapshot>, Fault> {
        self.snapshots_tagged(&OtherSnapshot::tag_keys(), None, token).await
    }
}
