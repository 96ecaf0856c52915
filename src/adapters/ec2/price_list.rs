//! Decodes one product of AWS's Price List.

use serde_json::Value;

use crate::domain::cost::{Charge, PriceItem};

/// The regions that serve the Price List. Each has the prices of every region in the commercial partition.
const ENDPOINTS: [&str; 3] = ["us-east-1", "eu-central-1", "ap-south-1"];
const MIB_PER_GIB: f64 = 1024.0;

pub fn endpoint_region(region: &str) -> &str {
    if ENDPOINTS.contains(&region) { region } else { ENDPOINTS[0] }
}

/// Decodes one product. Returns None unless the product is a monthly EBS charge in the region itself, with a price in
/// USD.
pub fn item(json: &str) -> Option<PriceItem> {
    let product: Value = serde_json::from_str(json).ok()?;
    let attributes = &product["product"]["attributes"];
    if attributes["locationType"].as_str().is_some_and(|place| place != "AWS Region") {
        return None;
    }
    // A usage type looks like `SAE1-EBS:VolumeP-IOPS.io2.tier2`. The prefix differs by region.
    let (_, usage) = attributes["usagetype"].as_str()?.split_once("EBS:")?;
    let charge = match Vec::from_iter(usage.split('.')).as_slice() {
        ["VolumeUsage"] | ["VolumeUsage", _] => Charge::Storage,
        ["VolumeP-IOPS", _] => Charge::Iops { tier: 0 },
        ["VolumeP-IOPS", _, "tier2"] => Charge::Iops { tier: 1 },
        ["VolumeP-IOPS", _, "tier3"] => Charge::Iops { tier: 2 },
        ["VolumeP-Throughput", _] => Charge::Throughput,
        ["SnapshotUsage"] => Charge::Snapshot,
        _ => return None,
    };
    let offers = product["terms"]["OnDemand"].as_object()?.values();
    let dimensions = offers.filter_map(|offer| offer["priceDimensions"].as_object()).flat_map(|all| all.values());
    let dollars = |dimension: &Value| {
        let price: f64 = dimension["pricePerUnit"]["USD"].as_str()?.parse().ok()?;
        let is_per_gib_per_second = dimension["unit"].as_str()?.starts_with("GiBps");
        price.is_finite().then_some(if is_per_gib_per_second { price / MIB_PER_GIB } else { price })
    };
    Some(PriceItem {
        volume_type: attributes["volumeApiName"].as_str().unwrap_or_default().to_owned(),
        charge,
        // A product may have a free first range and a paid second range. The higher price is the one that counts.
        dollars: dimensions.filter_map(dollars).max_by(f64::total_cmp)?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn product(usage: &str, unit: &str, price: Value) -> String {
        let attributes = json!({"usagetype": usage, "locationType": "AWS Region", "volumeApiName": "io2"});
        let dimension = json!({"unit": unit, "beginRange": "0", "endRange": "Inf", "pricePerUnit": price});
        let terms = json!({"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": dimension}}}});
        json!({"product": {"attributes": attributes}, "terms": terms}).to_string()
    }

    #[test]
    fn each_charge_is_told_by_its_usage_type_whatever_the_prefix() {
        let read = |usage, unit| item(&product(usage, unit, json!({"USD": "51.2"}))).map(|it| (it.charge, it.dollars));
        assert_eq!(read("EBS:VolumeUsage", "GB-Mo"), Some((Charge::Storage, 51.2)));
        assert_eq!(read("SAE1-EBS:VolumeUsage.io2", "GB-month"), Some((Charge::Storage, 51.2)));
        assert_eq!(read("EU-EBS:VolumeP-IOPS.io2.tier3", "IOPS-Mo"), Some((Charge::Iops { tier: 2 }, 51.2)));
        // $51.20 for each GiB/s is $0.05 for each MiB/s.
        assert_eq!(read("EBS:VolumeP-Throughput.gp3", "GiBps-mo"), Some((Charge::Throughput, 0.05)));
        assert_eq!(read("EBS:SnapshotUsage.outposts", "GB-Mo"), None);
        assert_eq!(read("EBS:SnapshotArchiveStorage", "GB-Mo"), None);
    }

    #[test]
    fn a_price_in_another_currency_is_not_taken_for_dollars() {
        assert_eq!(item(&product("CNN1-EBS:VolumeUsage.gp3", "GB-Mo", json!({"CNY": "0.6"}))), None);
    }
}
