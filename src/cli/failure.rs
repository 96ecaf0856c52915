//! How a command fails.

use crate::domain::model::Fault;

/// Why a command does not exit 0.
#[derive(Debug)]
pub enum Failure {
    /// Exit 1: the command could not read the cluster or AWS, or a step failed. Holds one sentence for each cause.
    Run(Vec<String>),
    /// Exit 2: bad usage or configuration.
    Usage(String),
    /// Exit 3, for `--fail-on-orphans`.
    Orphans,
}

impl Failure {
    pub fn run(why: impl ToString) -> Self {
        Self::Run(vec![why.to_string()])
    }

    pub fn code(&self) -> u8 {
        match self {
            Self::Run(_) => 1,
            Self::Usage(_) => 2,
            Self::Orphans => 3,
        }
    }

    pub fn messages(&self) -> &[String] {
        match self {
            Self::Run(problems) => problems,
            Self::Usage(why) => std::slice::from_ref(why),
            Self::Orphans => &[],
        }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::run(fault)
    }
}

pub fn fail_on(problems: Vec<String>) -> Result<(), Failure> {
    if problems.is_empty() { Ok(()) } else { Err(Failure::Run(problems)) }
}
