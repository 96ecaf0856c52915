//! Removes what this drill or an earlier one has made.

use std::time::Duration;

use super::{Drill, POLL, Stopped, read_everything};
use crate::{
    domain::{
        drill::{LeftBehind, Remains, Write},
        judge::Judge,
        model::{Cause, MINUTE, roughly},
        text::count,
    },
    engine::sweep::Halt,
};

/// As long as a detach gets by default. The drill never forces one.
const TIDY_LIMIT: Duration = MINUTE.saturating_mul(6);
/// Each look lists the whole cluster, so the looks grow rarer.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

impl Drill<'_> {
    /// Keeps `left` up to date, so that it is right however this ends.
    pub(super) async fn tidy(&self, left: &mut Vec<LeftBehind>) -> Result<String, Stopped> {
        let clock = self.observer.pacer.clock;
        let (deadline, mut pause, mut most) = (clock.instant() + TIDY_LIMIT, POLL, 0);
        let mut refused: Vec<(Write, String)> = Vec::new();
        loop {
            let (inventory, backups) = match read_everything(self.observer).await {
                Err(fault) if fault.is_transient() && clock.instant() < deadline => {
                    clock.sleep(LONGEST_PAUSE).await;
                    continue;
                }
                result => result?,
            };
            let judge = Judge::new(&inventory, self.policy, clock.now());
            let remains = Remains::find(&judge, &backups, &self.plan().claim);
            *left = remains.list();
            most = most.max(left.len());
            if remains.is_empty() {
                return Ok(if most == 0 {
                    "nothing was left".into()
                } else {
                    format!("removed {}", count(most, "object"))
                });
            }
            if let Some(why) = &remains.hold {
                return Err(Stopped(format!("nothing more is removed, because {why}")));
            }
            let mut writes = remains.next_writes();
            writes.retain(|write| refused.iter().all(|(earlier, _)| earlier != write));
            if let (true, Some((_, why))) = (writes.is_empty(), refused.first()) {
                return Err(Stopped(why.clone()));
            }
            if clock.instant() > deadline {
                return Err(Stopped(format!("EC2 or Kubernetes did not finish within {}", roughly(TIDY_LIMIT))));
            }
            for write in writes {
                match self.write_once(&write).await {
                    Ok(_) => pause = POLL,
                    // The next look shows whether the write is still needed.
                    Err(Halt::Call(fault))
                        if fault.is_transient() || matches!(fault.cause, Cause::Conflict | Cause::NotFound) => {}
                    Err(Halt::Blocked(fault)) if fault.is_transient() => {}
                    Err(why) => refused.push((write, why.to_string())),
                }
            }
            clock.sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
