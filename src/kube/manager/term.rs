//! The right to do work that is not a controller's, for as long as it lasts.

use std::fmt;
use std::sync::Arc;

use crate::controller::shards::gates::{Gates, Grant, Permit, Right};
use crate::time::Time;
use crate::wait::Progress;

/// One period in which this replica leads. While you hold it, the replica does not release its
/// Lease, so drop it when your work has ended.
pub struct Term(Permit);

impl Term {
    /// Returns the number of the term, which is higher for each new leader. Use it as a fencing
    /// token, as [`Context::term`](crate::controller::Context::term) describes. It is zero for a task
    /// that runs on every replica.
    #[must_use]
    pub fn number(&self) -> u64 {
        self.0.0.term
    }

    /// Returns `true` if this replica may still act. It reads the clock, so it is correct even
    /// straight after the process was frozen. Check it before each write.
    #[must_use]
    pub fn is_valid(&self) -> bool {
        self.0.0.current().is_some()
    }

    /// Waits until the work should end, because the Lease is lost or is to be released. It is
    /// cancel-safe.
    pub async fn ending(&self) {
        until(&self.0.0, |grant| grant.drain.is_some()).await;
    }

    /// Waits until the first shard is open.
    pub(super) async fn next(gates: &Arc<Gates>) -> Self {
        gates
            .wait(|| gates.enter(0).map_or(Progress::Until(Time::NEVER), Progress::Done).map(Self))
            .await
    }

    /// Returns a second hold on the same term, if work may still start in it.
    pub(super) fn share(&self) -> Option<Self> {
        self.0.0.gates.enter(0).filter(|permit| permit.0.grant == self.0.0.grant).map(Self)
    }

    /// Waits until the term is no longer valid.
    pub(super) async fn ended(&self) {
        until(&self.0.0, |_| false).await;
    }
}

async fn until(right: &Right, is_over: impl Fn(&Grant) -> bool) {
    let check = || match right.current() {
        Some(grant) if !is_over(&grant) => Progress::Until(grant.deadline()),
        _ => Progress::Done(()),
    };
    right.gates.wait(check).await;
}

impl fmt::Debug for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Term").field(&self.number()).finish()
    }
}
