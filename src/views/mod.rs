//! What people read, as pure functions of the domain.

pub mod advice;
pub mod catalogue;
pub mod diagnose;
pub mod doctor;
pub mod history;
pub mod receipt;
pub mod report;
pub mod status;
