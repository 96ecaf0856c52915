//! How a sweep tells metrics, progress, systemd and notifications what is going on, without
//! knowing of any of them.

use std::rc::Rc;

use strum::IntoStaticStr;

use crate::{
    judge::Judge,
    plan::Assessment,
    ports::{Ec2Action, Fault},
    report::Row,
    stored::state::State,
};

#[derive(Clone, Copy)]
pub enum Sighting<'a> {
    /// The loop has turned.
    Pulse,
    Role(&'a Role),
    /// Why it cannot observe, or None once it can.
    Blindness(Option<&'a Fault>),
    /// A listing or a poll succeeded.
    Observed,
    State(&'a State),
    /// The verdicts on everything that is not simply healthy.
    Survey {
        judge: &'a Judge<'a>,
        volumes: &'a [Assessment<'a>],
    },
    Call {
        action: Ec2Action,
        throttled: bool,
    },
    Step {
        step: &'static str,
        outcome: StepOutcome,
    },
    Marked(&'a Row),
    /// Its outcome says how.
    Finished(&'a Row),
    /// Nothing is in flight any more.
    Idle,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    DryRun,
    Leader,
    Standby { leader: Option<String>, same_config: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum StepOutcome {
    Done,
    Retried,
    Postponed,
    Failed,
}

pub trait Witness {
    fn saw(&self, sighting: Sighting);
}

impl Witness for Vec<Rc<dyn Witness>> {
    fn saw(&self, sighting: Sighting) {
        self.iter().for_each(|witness| witness.saw(sighting));
    }
}

pub fn nobody() -> Rc<dyn Witness> {
    Rc::new(Vec::new())
}
