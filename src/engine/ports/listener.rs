//! How a sweep tells metrics, progress, systemd and notifications what is going on, without
//! knowing of any of them.

use std::rc::Rc;

use strum::IntoStaticStr;

use crate::domain::{
    judge::Judge,
    model::{AwsAction, Fault},
    plan::Assessment,
    row::Row,
    stored::state::State,
};

pub enum Update<'a> {
    /// The main loop is still running.
    Pulse,
    Role(&'a Role),
    /// Why the sweep cannot observe, or `None` once it can again.
    Fault(Option<Fault>),
    /// A listing or a poll succeeded.
    Observed,
    State(&'a State),
    /// The verdicts on everything that is not simply healthy.
    Survey {
        judge: &'a Judge<'a>,
        volumes: &'a [Assessment<'a>],
    },
    Call {
        action: AwsAction,
        throttled: bool,
    },
    Step {
        step: &'static str,
        outcome: StepOutcome,
    },
    Marked(Box<Row>),
    /// The work on a volume has ended. The row's outcome says how.
    Finished(Box<Row>),
    /// Nothing is in flight any more.
    Idle,
    /// How much each collection holds.
    #[cfg(test)]
    Sizes(Vec<(&'static str, usize)>),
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

pub trait Listener {
    fn notify(&self, update: &Update);

    /// A listener that returns false gets no surveys, which saves the cost of making them.
    fn is_listening(&self) -> bool {
        true
    }
}

impl Listener for Vec<Rc<dyn Listener>> {
    fn notify(&self, update: &Update) {
        self.iter().for_each(|listener| listener.notify(update));
    }

    fn is_listening(&self) -> bool {
        self.iter().any(|listener| listener.is_listening())
    }
}

pub fn no_listener() -> Rc<dyn Listener> {
    Rc::new(Vec::new())
}
