//! What a volume costs a month: us-east-1 list prices in USD, times what `prices` says of its region.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

use crate::domain::model::Shape;

const SNAPSHOT_PER_GIB: f64 = 0.05;
/// The key of `prices` that stands for every region that has none of its own.
pub const ANY_REGION: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Prices {
    basis: &'static str,
    pub multiple: f64,
}

impl Prices {
    pub const LIST: Self = Self { basis: "us-east-1 list prices in USD", multiple: 1.0 };

    pub fn in_region(region: &str, multiples: &BTreeMap<String, f64>) -> Self {
        multiples
            .get(region)
            .or(multiples.get(ANY_REGION))
            .map_or(Self::LIST, |&multiple| Self { multiple, ..Self::LIST })
    }

    /// None for a type that has no known price, which is not the same as free.
    pub fn monthly(self, shape: &Shape) -> Option<f64> {
        Some(to_the_cent(list_price(shape)? * self.multiple))
    }

    /// At most: a snapshot is billed only for the blocks that were written.
    pub fn of_snapshot(self, size_gib: i32) -> f64 {
        to_the_cent(f64::from(size_gib) * SNAPSHOT_PER_GIB * self.multiple)
    }
}

impl fmt::Display for Prices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::LIST { f.write_str(self.basis) } else { write!(f, "{} times {}", self.multiple, self.basis) }
    }
}

fn list_price(shape: &Shape) -> Option<f64> {
    let size = f64::from(shape.size_gib);
    let (iops, throughput) = (f64::from(shape.iops.unwrap_or(0)), f64::from(shape.throughput.unwrap_or(0)));
    let between = |value: f64, from: f64, to: f64| value.clamp(from, to) - from;
    Some(match shape.volume_type.as_str() {
        "gp3" => size * 0.08 + between(iops, 3000.0, f64::MAX) * 0.005 + between(throughput, 125.0, f64::MAX) * 0.04,
        "gp2" => size * 0.10,
        "io1" => size * 0.125 + iops * 0.065,
        "io2" => {
            size * 0.125
                + between(iops, 0.0, 32_000.0) * 0.065
                + between(iops, 32_000.0, 64_000.0) * 0.046
                + between(iops, 64_000.0, f64::MAX) * 0.032
        }
        "st1" => size * 0.045,
        "sc1" => size * 0.015,
        "standard" => size * 0.05,
        _ => return None,
    })
}

pub fn total(costs: impl IntoIterator<Item = f64>) -> f64 {
    to_the_cent(costs.into_iter().fold(0.0, |sum, cost| sum + cost))
}

fn to_the_cent(dollars: f64) -> f64 {
    (dollars * 100.0).round() / 100.0
}
