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
/// The number of IOPS at which each price tier begins, for a volume type that has tiers.
const IOPS_TIER_STARTS: [f64; 3] = [0.0, 32_000.0, 64_000.0];
/// The storage price of a gp3 volume includes this many IOPS, and this much throughput in MiB/s.
const GP3_FREE_IOPS: f64 = 3000.0;
const GP3_FREE_THROUGHPUT: f64 = 125.0;

/// One product of the Price List.
#[derive(Clone, Debug, PartialEq)]
pub struct PriceItem {
    pub volume_type: String,
    pub charge: Charge,
    /// The monthly price of one GiB, one IOPS or one MiB/s.
    pub dollars: f64,
}

/// What a price is charged for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Charge {
    Storage,
    /// Provisioned IOPS. The tiers are numbered from 0.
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
    /// Returns None unless the items include prices for both volumes and snapshots.
    pub fn of(items: impl IntoIterator<Item = PriceItem>) -> Option<Self> {
        let mut types = BTreeMap::<String, Rates>::new();
        let mut snapshot = None;
        for PriceItem { volume_type, charge, dollars } in items {
            match charge {
                Charge::Snapshot => snapshot = Some(dollars),
                Charge::Storage => types.entry(volume_type).or_default().storage = Some(dollars),
                Charge::Iops { tier } => types.entry(volume_type).or_default().iops[tier] = Some(dollars),
                Charge::Throughput => types.entry(volume_type).or_default().throughput = dollars,
            }
        }
        if !types.values().any(|rates| rates.storage.is_some()) {
            return None;
        }
        Some(Self { types, snapshot: snapshot? })
    }

    fn monthly(&self, shape: &Shape) -> Option<f64> {
        let rates = self.types.get(shape.volume_type.as_str())?;
        let mut iops = f64::from(shape.iops.unwrap_or(0));
        let mut throughput = f64::from(shape.throughput.unwrap_or(0));
        if shape.volume_type.starts_with("gp3") {
            iops = (iops - GP3_FREE_IOPS).max(0.0);
            throughput = (throughput - GP3_FREE_THROUGHPUT).max(0.0);
        }
        let mut dollars = f64::from(shape.size_gib) * rates.storage? + throughput * rates.throughput;
        // Go from the highest tier down. Each tier charges for the IOPS above its start, and leaves the rest.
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

/// The prices that a report uses. They are behind an `Arc`, because every row has a copy.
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
    /// The prices for a region. A multiple in the `prices` setting is used in preference to the Price List.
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

    /// Whether these are the region's own prices from the Price List, and not the built-in ones.
    pub fn are_listed(&self) -> bool {
        !Arc::ptr_eq(&self.0.table, &BUILT_IN)
    }

    pub fn estimated_because(&self) -> Option<&str> {
        self.0.estimated_because.as_deref()
    }

    /// The monthly cost of a volume. Returns None if its type has no known price, which does not mean that it is free.
    pub fn monthly(&self, shape: &Shape) -> Option<f64> {
        Some(to_the_cent(self.0.table.monthly(shape)? * self.0.multiple))
    }

    /// The most that a snapshot of this size costs a month. AWS bills only the blocks that were written and that no
    /// other snapshot holds.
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

/// Why the Price List cannot be used in this region, if that is known without calling it.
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
        let iops = Some(iops);
        let throughput = Some(throughput);
        Shape { volume_type: volume_type.into(), size_gib: 100, iops, throughput, ..Shape::default() }
    }

    #[test]
    fn built_in_prices_cover_storage_iops_tiers_and_throughput() {
        let monthly = |shape| Prices::default().monthly(&shape);
        // 100 GiB at $0.08, plus the IOPS and the throughput above what gp3 includes.
        assert_eq!(monthly(shape("gp3", 4000, 250)), Some(8.0 + 1000.0 * 0.005 + 125.0 * 0.04));
        assert_eq!(monthly(shape("gp2", 300, 0)), Some(10.0));
        // 100 GiB at $0.125, and 40,000 IOPS at $0.065.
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
        // 100 GiB of volume and 10 GiB of snapshot, each at $0.50.
        assert_eq!((own.monthly(&shape("gp3a", 3000, 125)), own.of_snapshot(10)), (Some(50.0), 5.0));
        assert_eq!(own.to_string(), "sa-east-1 list prices in USD");
        let configured = Prices::in_region("sa-east-1", &[("*".into(), 2.0)].into(), &listed);
        // Twice the built-in price of 100 GiB of gp2.
        assert_eq!(configured.monthly(&shape("gp2", 0, 0)), Some(20.0));
        assert_eq!(PriceTable::of([item("gp3", Charge::Storage)]), None);
    }

    #[test]
    fn prices_say_where_they_come_from() {
        let item = |volume_type: &str, charge| PriceItem { volume_type: volume_type.into(), charge, dollars: 0.5 };
        let listed = Ok(PriceTable::of([item("gp3", Charge::Storage), item("", Charge::Snapshot)]).unwrap().into());
        let denied = Err("access was denied".into());
        // The last two columns are why the prices are an estimate, and the cost of a snapshot of 100 GiB.
        for (case, region, list, are_listed, why, snapshot) in [
            ("the Price List", "eu-west-1", &listed, true, None, 50.0),
            ("no Price List", "eu-west-1", &denied, false, Some("access was denied"), 5.0),
            ("a multiple and the Price List", "sa-east-1", &listed, false, None, 10.0),
            ("a multiple alone", "sa-east-1", &denied, false, None, 10.0),
        ] {
            let prices = Prices::in_region(region, &[("sa-east-1".into(), 2.0)].into(), list);
            let found = (prices.are_listed(), prices.estimated_because(), prices.of_snapshot(100));
            assert_eq!(found, (are_listed, why, snapshot), "{case}");
        }
    }

    #[test]
    fn the_price_list_serves_only_the_commercial_partition() {
        let closed = Some("the Price List does not accept the credentials of this partition; set prices");
        for (region, why) in [
            ("us-east-1", None),
            ("il-central-1", None),
            ("cn-north-1", Some("the Price List has China's prices only in CNY; set prices")),
            ("us-gov-west-1", closed),
            ("us-iso-east-1", closed),
            ("eu-isoe-west-1", closed),
        ] {
            assert_eq!(why_unlisted(region), why, "{region}");
        }
    }
}
