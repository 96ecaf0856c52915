//! What storage costs a month, in USD: by the region's own list prices, by the `prices` setting, or as an estimate.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, LazyLock},
};

use serde::{Deserialize, Serialize};

use crate::domain::model::Shape;

/// The key of `prices` that stands for every region that has none of its own.
pub const ANY_REGION: &str = "*";
/// The families under which the Price List has the charges for EBS.
pub const PRODUCT_FAMILIES: [&str; 4] = ["Storage", "System Operation", "Provisioned Throughput", "Storage Snapshot"];
const BUILT_IN_BASIS: &str = "us-east-1 list prices in USD";
/// Where the second and the third price per IOPS begin, for a type that has tiers.
const IOPS_TIER_STARTS: [f64; 3] = [0.0, 32_000.0, 64_000.0];
/// The price of a gp3 volume's storage includes this much.
const GP3_FREE_IOPS: f64 = 3000.0;
const GP3_FREE_THROUGHPUT: f64 = 125.0;

/// One product of the Price List.
#[derive(Clone, Debug, PartialEq)]
pub struct PriceItem {
    pub volume_type: String,
    pub charge: Charge,
    /// For one GiB, one IOPS or one MiB/s, for a month.
    pub dollars: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Charge {
    Storage,
    /// The first tier is 0.
    Iops {
        tier: usize,
    },
    Throughput,
    Snapshot,
}

/// The prices of one region.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PriceTable {
    types: BTreeMap<String, Rates>,
    snapshot: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Rates {
    storage: Option<f64>,
    iops: [Option<f64>; 3],
    throughput: f64,
}

static BUILT_IN: LazyLock<Arc<PriceTable>> = LazyLock::new(|| {
    use Charge::*;
    let items = [
        ("gp2", Storage, 0.10),
        ("gp3", Storage, 0.08),
        ("gp3", Iops { tier: 0 }, 0.005),
        ("gp3", Throughput, 0.04),
        ("io1", Storage, 0.125),
        ("io1", Iops { tier: 0 }, 0.065),
        ("io2", Storage, 0.125),
        ("io2", Iops { tier: 0 }, 0.065),
        ("io2", Iops { tier: 1 }, 0.0455),
        ("io2", Iops { tier: 2 }, 0.03185),
        ("st1", Storage, 0.045),
        ("sc1", Storage, 0.015),
        ("standard", Storage, 0.05),
        ("", Snapshot, 0.05),
    ];
    let items =
        items.map(|(volume_type, charge, dollars)| PriceItem { volume_type: volume_type.into(), charge, dollars });
    PriceTable::of(items).expect("it has storage and snapshots").into()
});

impl PriceTable {
    /// None unless the items price both volumes and snapshots.
    pub fn of(items: impl IntoIterator<Item = PriceItem>) -> Option<Self> {
        let (mut types, mut snapshot) = (BTreeMap::<String, Rates>::new(), None);
        for PriceItem { volume_type, charge, dollars } in items {
            match charge {
                Charge::Snapshot => snapshot = Some(dollars),
                Charge::Storage => types.entry(volume_type).or_default().storage = Some(dollars),
                Charge::Iops { tier } => types.entry(volume_type).or_default().iops[tier] = Some(dollars),
                Charge::Throughput => types.entry(volume_type).or_default().throughput = dollars,
            }
        }
        types.values().any(|rates| rates.storage.is_some()).then_some(Self { types, snapshot: snapshot? })
    }

    fn monthly(&self, shape: &Shape) -> Option<f64> {
        let rates = self.types.get(shape.volume_type.as_str())?;
        let (mut iops, mut throughput) = (f64::from(shape.iops.unwrap_or(0)), f64::from(shape.throughput.unwrap_or(0)));
        if shape.volume_type.starts_with("gp3") {
            iops = (iops - GP3_FREE_IOPS).max(0.0);
            throughput = (throughput - GP3_FREE_THROUGHPUT).max(0.0);
        }
        let mut dollars = f64::from(shape.size_gib) * rates.storage? + throughput * rates.throughput;
        // From the highest tier down, each takes the IOPS above its start.
        for (start, rate) in IOPS_TIER_STARTS.into_iter().zip(rates.iops).rev() {
            if let Some(rate) = rate {
                dollars += (iops - start).max(0.0) * rate;
                iops = iops.min(start);
            }
        }
        Some(dollars)
    }
}

/// A region's table from the Price List, or why there is none.
pub type ListedPrices = Result<Arc<PriceTable>, String>;

/// The prices that a report goes by. Every row has a copy, so they are shared.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Prices(Arc<Basis>);

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Basis {
    basis: String,
    multiple: f64,
    /// Why the figures are only estimates, if they are.
    estimated_because: Option<String>,
    #[serde(skip)]
    table: Arc<PriceTable>,
}

impl Default for Prices {
    fn default() -> Self {
        Self::built_in(1.0, Some("the Price List was not asked".into()))
    }
}

impl Prices {
    /// A multiple in the configuration outweighs the Price List.
    pub fn in_region(region: &str, multiples: &BTreeMap<String, f64>, listed: &ListedPrices) -> Self {
        match (configured_multiple(region, multiples), listed) {
            (Some(multiple), _) => Self::built_in(multiple, None),
            (None, Ok(table)) => {
                let basis = format!("{region} list prices in USD");
                Self(Basis { basis, multiple: 1.0, estimated_because: None, table: table.clone() }.into())
            }
            (None, Err(why)) => Self::built_in(1.0, Some(why.clone())),
        }
    }

    fn built_in(multiple: f64, estimated_because: Option<String>) -> Self {
        Self(Basis { basis: BUILT_IN_BASIS.into(), multiple, estimated_because, table: BUILT_IN.clone() }.into())
    }

    /// Whether they are the region's own, from the Price List.
    pub fn are_listed(&self) -> bool {
        !Arc::ptr_eq(&self.0.table, &BUILT_IN)
    }

    pub fn estimated_because(&self) -> Option<&str> {
        self.0.estimated_because.as_deref()
    }

    /// None for a type that has no known price, which is not the same as free.
    pub fn monthly(&self, shape: &Shape) -> Option<f64> {
        Some(to_the_cent(self.0.table.monthly(shape)? * self.0.multiple))
    }

    /// At most: a snapshot is billed only for the blocks that were written, and that no other snapshot holds.
    pub fn of_snapshot(&self, size_gib: impl Into<f64>) -> f64 {
        to_the_cent(size_gib.into() * self.0.table.snapshot * self.0.multiple)
    }
}

impl fmt::Display for Prices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Basis { basis, multiple, estimated_because, .. } = &*self.0;
        if estimated_because.is_some() {
            write!(f, "{basis}, as an estimate")
        } else if *multiple == 1.0 {
            f.write_str(basis)
        } else {
            write!(f, "{multiple} times {basis}")
        }
    }
}

pub fn configured_multiple(region: &str, multiples: &BTreeMap<String, f64>) -> Option<f64> {
    multiples.get(region).or(multiples.get(ANY_REGION)).copied()
}

/// Why the Price List is of no use in this region, if that is known without asking it.
pub fn why_unlisted(region: &str) -> Option<&'static str> {
    if region.starts_with("cn-") {
        Some("the Price List has China's prices only in CNY; set prices")
    } else if region.starts_with("us-gov-") || region.contains("-iso") {
        Some("the Price List does not accept the credentials of this partition; set prices")
    } else {
        None
    }
}

pub fn total(costs: impl IntoIterator<Item = f64>) -> f64 {
    to_the_cent(costs.into_iter().fold(0.0, |sum, cost| sum + cost))
}

fn to_the_cent(dollars: f64) -> f64 {
    (dollars * 100.0).round() / 100.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(volume_type: &str, iops: i32, throughput: i32) -> Shape {
        let (iops, throughput) = (Some(iops), Some(throughput));
        Shape { volume_type: volume_type.into(), size_gib: 100, iops, throughput, ..Shape::default() }
    }

    #[test]
    fn built_in_prices_cover_storage_iops_tiers_and_throughput() {
        let monthly = |shape| Prices::default().monthly(&shape);
        assert_eq!(monthly(shape("gp3", 4000, 250)), Some(8.0 + 1000.0 * 0.005 + 125.0 * 0.04));
        assert_eq!(monthly(shape("gp2", 300, 0)), Some(10.0));
        assert_eq!(monthly(shape("io1", 40_000, 0)), Some(12.5 + 2600.0));
        // 32,000 IOPS at $0.065, 32,000 at $0.0455 and 36,000 at $0.03185.
        assert_eq!(monthly(shape("io2", 100_000, 0)), Some(total([12.5, 2080.0, 1456.0, 1146.6])));
        assert_eq!(monthly(shape("gp3a", 3000, 125)), None);
    }

    #[test]
    fn the_price_list_prices_a_new_type_unless_the_configuration_names_the_region() {
        let item = |volume_type: &str, charge| PriceItem { volume_type: volume_type.into(), charge, dollars: 0.5 };
        let listed = Ok(PriceTable::of([item("gp3a", Charge::Storage), item("", Charge::Snapshot)]).unwrap().into());
        let own = Prices::in_region("sa-east-1", &BTreeMap::new(), &listed);
        assert_eq!((own.monthly(&shape("gp3a", 3000, 125)), own.of_snapshot(10)), (Some(50.0), 5.0));
        assert_eq!(own.to_string(), "sa-east-1 list prices in USD");
        let configured = Prices::in_region("sa-east-1", &[("*".into(), 2.0)].into(), &listed);
        assert_eq!(configured.monthly(&shape("gp2", 0, 0)), Some(20.0));
        assert_eq!(PriceTable::of([item("gp3", Charge::Storage)]), None);
    }
}
