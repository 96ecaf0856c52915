//! A simulated cluster, account and clock, on which the real janitor runs for the demo and the tests.

#[cfg(test)]
mod cloudwatch_bill;
mod cluster;
pub mod demo;
mod demo_claim;
#[cfg_attr(not(test), allow(dead_code, unused_imports, reason = "much of the model serves only the tests"))]
#[cfg_attr(test, allow(dead_code, unused_imports, reason = "some of it serves only the end-to-end tests"))]
mod ec2;
mod incident;
mod link;
mod scene;
mod world;

#[cfg(test)]
mod chaos;
#[cfg(test)]
mod churn;
#[cfg(test)]
mod flood;
#[cfg(test)]
mod timing;
