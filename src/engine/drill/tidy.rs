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

/// How long tidying may take. This is the default timeout of a detach, which the drill waits for and never forces.
const TIDY_LIMIT: Duration = MINUTE.saturating_mul(6);
/// The pause between two reads doubles up to this limit, because each read lists the whole cluster.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

impl Drill<'_> {
    /// Removes the drill's remains, and returns a sentence for the report. Updates `left` after each read, so that it
    /// lists what is still there even if tidying fails.
    pub(super) async fn tidy(&self, left: &mut Vec<LeftBehind>) -> Result<String, Stopped> {
        let clock = self.observer.pacer.clock;
        let deadline = clock.instant() + TIDY_LIMIT;
        let mut pause = POLL;
        let mut most_objects_seen = 0;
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
            most_objects_seen = most_objects_seen.max(left.len());
            if remains.is_empty() {
                return Ok(if most_objects_seen == 0 {
                    "nothing was left".into()
                } else {
                    format!("removed {}", count(most_objects_seen, "object"))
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
                    // The next read shows whether the write is still needed.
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
