//! Black-box tests of the binary. They are one program so that they can share control planes.

mod harness;

use harness::{model, ports};
