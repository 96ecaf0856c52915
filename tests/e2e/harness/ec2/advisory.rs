//! CloudWatch and the Price List, each in its own protocol. Their calls are logged apart from EC2's.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use axum::http::{HeaderMap, StatusCode, Uri};
use jiff::Timestamp;
use minicbor::{
    Decoder, Encoder,
    data::{Tag, Token},
};
use serde_json::{Value, json};

use super::{
    super::model::{MetricQuery, Series},
    Call, Ec2, Refusal, access_key,
};

pub type Reply = (StatusCode, Vec<(&'static str, String)>, Vec<u8>);

/// Each product's family, usage type, volume type, unit, and price in us-east-1.
const PRODUCTS: [(&str, &str, &str, &str, f64); 9] = [
    ("Storage", "VolumeUsage.gp2", "gp2", "GB-Mo", 0.10),
    ("Storage", "VolumeUsage.gp3", "gp3", "GB-Mo", 0.08),
    ("Storage", "VolumeUsage.io2", "io2", "GB-month", 0.125),
    ("System Operation", "VolumeP-IOPS.gp3", "gp3", "IOPS-Mo", 0.005),
    ("System Operation", "VolumeP-IOPS.io2", "io2", "IOPS-Mo", 0.065),
    ("System Operation", "VolumeP-IOPS.io2.tier2", "io2", "IOPS-Mo", 0.0455),
    ("Provisioned Throughput", "VolumeP-Throughput.gp3", "gp3", "GiBps-mo", 40.96),
    ("Storage Snapshot", "SnapshotUsage", "", "GB-Mo", 0.05),
    ("Storage Snapshot", "SnapshotArchiveStorage", "", "GB-Mo", 0.0125),
];

impl Ec2 {
    /// Answers a request to CloudWatch or the Price List. Returns None for any other request.
    pub(super) fn serve_advisory(&self, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Option<Reply> {
        let is_pricing = headers.get("x-amz-target").is_some_and(|target| target == "AWSPriceListService.GetProducts");
        let action = match is_pricing {
            true => "GetProducts",
            false => uri.path().ends_with("/operation/GetMetricData").then_some("GetMetricData")?,
        };
        let caller = access_key(headers).unwrap_or_default().to_owned();
        let call = Call { caller, at: Instant::now(), action: action.into(), params: BTreeMap::new(), error: None };
        self.0.advisory_calls.lock().unwrap().push(call.clone());
        let hooks = self.0.before_advisory.lock().unwrap().clone();
        let refusal = hooks.iter().try_for_each(|hook| hook(&call)).err();
        let status = refusal.as_ref().map_or(StatusCode::OK, Refusal::status);
        Some(if is_pricing {
            let error = refusal.map(|it| json!({"__type": it.code, "Message": it.message}));
            let reply = error.unwrap_or_else(|| self.products(&serde_json::from_slice(body).unwrap()));
            (status, vec![("content-type", "application/x-amz-json-1.1".into())], reply.to_string().into())
        } else {
            let reply = refusal.map_or_else(|| self.metric_data(body), |refusal| encode_error(&refusal));
            (
                status,
                vec![("content-type", "application/cbor".into()), ("smithy-protocol", "rpc-v2-cbor".into())],
                reply,
            )
        })
    }

    fn products(&self, request: &Value) -> Value {
        let filters = request["Filters"].as_array().unwrap();
        let filter =
            |field: &str| &filters.iter().find(|it| it["Field"] == field).expect("it would list all EC2")["Value"];
        let multiple = *self.0.price_multiple.lock().unwrap();
        let product = |(family, usage, volume_type, unit, price): &(&str, &str, &str, &str, f64)| {
            let attributes = json!({
                "usagetype": format!("USE1-EBS:{usage}"), "volumeApiName": volume_type,
                "regionCode": filter("regionCode"), "locationType": "AWS Region",
            });
            let price = json!({"USD": format!("{:.10}", price * multiple)});
            let dimension = json!({"unit": unit, "beginRange": "0", "endRange": "Inf", "pricePerUnit": price});
            let terms = json!({"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": dimension}}}});
            json!({"product": {"productFamily": family, "attributes": attributes}, "terms": terms}).to_string()
        };
        let wanted = PRODUCTS.iter().filter(|(family, ..)| filter("productFamily") == family);
        json!({"FormatVersion": "aws_v1", "PriceList": Vec::from_iter(wanted.map(product))})
    }

    fn metric_data(&self, request: &[u8]) -> Vec<u8> {
        let mut decoder = Decoder::new(request);
        let tokens =
            Vec::from_iter(decoder.tokens().map(Result::unwrap).filter(|token| !matches!(token, Token::Tag(_))));
        let values = |key| {
            let pairs = tokens.windows(2).filter(move |pair| matches!(pair[0], Token::String(found) if found == key));
            pairs.map(|pair| pair[1].to_string().trim_matches('"').to_owned())
        };
        let seconds = |key| values(key).next().unwrap().parse::<f64>().unwrap() as i64;
        let [start, end] = ["StartTime", "EndTime"].map(|key| Timestamp::from_second(seconds(key)).unwrap());
        let volumes = Vec::from_iter(values("Value").map(|id| id.parse().unwrap()));
        let query =
            MetricQuery { volumes: &volumes, start, end, period: Duration::from_secs(seconds("Period") as u64) };
        let all = self.account().metric_data(Timestamp::now(), query);
        encode_results(values("Id").zip(all).collect()).unwrap()
    }
}

fn encode_results(
    results: Vec<(String, Series)>,
) -> Result<Vec<u8>, minicbor::encode::Error<std::convert::Infallible>> {
    let mut out = Encoder::new(Vec::new());
    out.map(1)?.str("MetricDataResults")?.array(results.len() as u64)?;
    for (id, Series { points, .. }) in results {
        out.map(4)?.str("Id")?.str(&id)?.str("StatusCode")?.str("Complete")?;
        out.str("Timestamps")?.array(points.len() as u64)?;
        for (at, _) in &points {
            out.tag(Tag::new(1))?.f64(at.as_second() as f64)?;
        }
        out.str("Values")?.array(points.len() as u64)?;
        for (_, sum) in &points {
            out.f64(*sum)?;
        }
    }
    Ok(out.into_writer())
}

fn encode_error(refusal: &Refusal) -> Vec<u8> {
    minicbor::to_vec(BTreeMap::from([("__type", &refusal.code), ("message", &refusal.message)])).unwrap()
}
