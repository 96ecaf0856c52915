//! Black-box tests of the binary. They are one program so that they can share control planes.

mod browser;
mod harness;
mod html;
mod offline;
mod saved;

use harness::{model, ports};
