//! What is true and what is to be done, with no I/O, no async and no clock.

pub mod advice;
pub mod cost;
pub mod diagnosis;
pub mod drill;
#[cfg(test)]
pub mod fixture;
pub mod inventory;
pub mod judge;
pub mod judgement;
pub mod model;
// These tests are not inside `model`, because the end-to-end tests include that folder by its path.
#[cfg(test)]
mod model_tests;
pub mod name;
pub mod plan;
pub mod policy;
pub mod recovery;
pub mod row;
pub mod stored;
pub mod summary;
pub mod text;
pub mod work;
pub mod yaml;
