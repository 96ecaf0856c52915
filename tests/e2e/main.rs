//! Black-box tests of the binary. They are one program so that they can share control planes.

mod browser;
mod demo;
mod harness;
mod html;
mod offline;
mod saved;

mod attachments;
mod bad_input;
mod crashes;
mod doctor;
mod expiry;
mod flags;
mod history;
mod iam;
mod identity;
mod in_tree;
mod incident;
mod isolation;
mod journal;
mod leadership;
mod marks;
mod metrics;
mod moto;
mod notifications;
mod on_call;
mod orders;
mod outages;
mod output;
mod plans;
mod reads;
mod restore;
mod service;
mod setbacks;
mod stale_attachments;
mod steps;
mod stuck;
mod stuck_pods;
mod takeover;
mod untracked;
mod verdicts;
mod wait;

use harness::{self as domain, model};
