//! The reports, tables and messages that people read. A view only puts the domain's verdicts into words, and decides
//! nothing itself.

pub mod advice;
pub mod catalogue;
pub mod diagnose;
pub mod discard;
pub mod doctor;
pub mod drill;
pub mod fleet;
pub mod history;
pub mod leftovers;
pub mod receipt;
pub mod removals;
pub mod report;
pub mod savings;
pub mod status;
