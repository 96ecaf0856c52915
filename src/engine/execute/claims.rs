//! The writes that make up the steps of an idle claim.

use super::steps::Steps;
use crate::{
    domain::{
        model::{ClaimWarning, Class, ClusterChange, ObjectRef, Timestamp, to_the_second},
        plan::{Bookkeeping, Destructive, Fact},
        stored::mark::Mark,
    },
    engine::{ports::KubeEvent, sweep::Halt},
};

impl Steps<'_, Bookkeeping> {
    /// Warns the owner of a claim. The mark is written last, because the warning period counts from the mark, and must
    /// not begin unless the warning was written.
    pub(super) async fn warn_owner(
        &mut self,
        claim: ObjectRef,
        binding: String,
        expires: Timestamp,
    ) -> Result<(), Halt> {
        let note = self.warning_text(&claim, expires);
        self.writer.warn_claim(claim.clone(), Some(ClaimWarning { expires, note: note.clone() })).await?;
        self.post_to_owner(claim, "ClaimExpiring", note).await?;
        self.store(Mark::new(Class::ExpiredClaim, binding, self.now(), None, Vec::new())).await?;
        self.report(Fact::Marked);
        Ok(())
    }

    pub(super) async fn remind_owner(&mut self, claim: ObjectRef, expires: Timestamp) -> Result<(), Halt> {
        let text = format!("Reminder: {}", self.warning_text(&claim, expires));
        self.post_to_owner(claim, "ClaimExpiring", text).await?;
        let mut mark = self.mark().clone();
        mark.reminded = true;
        self.store(mark).await
    }

    pub(super) async fn report_bad_expiry(&mut self, claim: ObjectRef, why: &str) -> Result<(), Halt> {
        let text = format!("Claim {} is idle, and does not expire, because {why}", claim.key);
        self.post_to_owner(claim, "InvalidExpireAfter", text).await?;
        self.report(Fact::BadExpiryReported);
        Ok(())
    }

    fn warning_text(&self, claim: &ObjectRef, expires: Timestamp) -> String {
        let key = &claim.key;
        let time = to_the_second(expires);
        format!("Claim {key} is unused, so ebs-janitor will delete it and its volume at {time}. {}", self.target.notice)
    }

    async fn post_to_owner(&self, object: ObjectRef, reason: &'static str, message: String) -> Result<(), Halt> {
        let event = KubeEvent { object, warning: true, reason, message, at: self.now() };
        self.writer.gate.post(self.writer, &event).await?;
        tracing::info!("{}: {}", self.target.subject, event.message);
        Ok(())
    }
}

impl Steps<'_, Destructive> {
    pub(super) async fn delete_claim(&mut self, pods: Vec<ObjectRef>, claim: ObjectRef) -> Result<(), Halt> {
        // Whoever finds the claim gone must be able to tell that the janitor deleted it, and that the volume is to
        // follow. So the mark is written first.
        let mut mark = self.mark().clone();
        mark.claim_deleted = Some(self.now());
        self.store(mark).await?;
        for object in pods.into_iter().chain([claim.clone()]) {
            self.writer.cluster(ClusterChange::Delete { object }).await?;
        }
        let message = format!("its claim {0} is deleted. To undo that: ebs-janitor restore {0}", claim.key);
        self.post(&claim, "ClaimDeleted", true, &message);
        self.log_and_post("ClaimDeleted", false, &message);
        Ok(())
    }
}
