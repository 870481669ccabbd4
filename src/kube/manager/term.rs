//! The right to do work that is not a controller's, for as long as it lasts.

use std::fmt;
use std::sync::Arc;

use crate::controller::gate::{Gate, RunGuard, ShardTerm};
use crate::kube::client::IS_LEADING;
use crate::time::Time;
use crate::wait::Progress;

/// One period in which this replica leads. While you hold it, the replica does not release its
/// Lease, so drop it when your work has ended.
pub struct Term(RunGuard);

impl Term {
    /// Returns the number of the term, which is higher for each new leader. Use it as a fencing
    /// token, as [`Context::term`](crate::controller::Context::term) describes. It is zero for a task
    /// that runs on every replica.
    #[must_use]
    pub fn number(&self) -> u64 {
        self.0.term().number
    }

    /// Returns `true` if this replica may still act. It reads the clock, so it is correct even
    /// straight after the process was frozen. The manager's client checks it for you, so check it yourself
    /// only before a write to another system.
    #[must_use]
    pub fn is_valid(&self) -> bool {
        !self.0.gate.clock.has_reached(self.0.term().deadline())
    }

    /// Waits until the work should end, because the Lease is lost or is to be released. It is
    /// cancel-safe.
    pub async fn ending(&self) {
        self.until(ShardTerm::is_ending).await;
    }

    /// Makes the [client of a cache](crate::kube::Cache::client) refuse the writes of `work` once this term is no
    /// longer valid. A manager does that for its tasks, so use it for work that they spawn.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let (term, clock) = (Arc::clone(self.0.term()), self.0.gate.clock.clone());
        IS_LEADING.scope(Box::new(move || !clock.has_reached(term.deadline())), work)
    }

    /// Waits until the first shard is open.
    pub(super) async fn next(gate: &Arc<Gate>, task: &str) -> Self {
        Self(
            gate.wait(|| gate.enter(0, task).map_or(Progress::Until(Time::NEVER), Progress::Done))
                .await,
        )
    }

    /// Returns a second hold on the same term.
    pub(super) fn share(&self, task: &str) -> Self {
        Self(self.0.share(Some(task)))
    }

    /// Waits until the term is no longer valid.
    pub(super) async fn ended(&self) {
        self.until(|_| false).await;
    }

    async fn until(&self, is_over: impl Fn(&ShardTerm) -> bool) {
        let check = || match self.0.term() {
            term if self.is_valid() && !is_over(term) => Progress::Until(term.deadline()),
            _ => Progress::Done(()),
        };
        self.0.gate.wait(check).await;
    }
}

impl fmt::Debug for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Term").field(&self.number()).finish()
    }
}
