//! The reads of CloudWatch, and the reads that only add costs and dates to the reports.

use async_trait::async_trait;

use crate::domain::{
    cost::{PriceItem, PriceTable},
    model::{Fault, MetricQuery, Page, Series, Snapshot, Timestamp},
};

#[async_trait(?Send)]
pub trait MetricsRead {
    async fn writes(&self, query: MetricQuery<'_>, page: Option<&str>) -> Result<Page<Series>, Fault>;
}

#[async_trait(?Send)]
pub trait AdvisoryRead {
    /// The region's products of one family of the Price List.
    async fn prices(&self, family: &str, page: Option<&str>) -> Result<Page<PriceItem>, Fault>;

    /// The prices that an earlier run on this machine fetched, and when it did.
    fn cached_prices(&self) -> Option<(PriceTable, Timestamp)>;

    fn cache_prices(&self, table: &PriceTable, fetched: Timestamp);

    /// The account's snapshots that a CSI driver or a backup tool took.
    async fn other_snapshots(&self, page: Option<&str>) -> Result<Page<Snapshot>, Fault>;
}
