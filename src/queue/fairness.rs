//! The option that makes a queue's tenants take turns.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use super::options::Policy;
use super::scheduler::TenantId;
use crate::util::log::log;
use crate::util::unwind::catch;

/// Makes tenants take turns, so that one with many changes cannot hold up the others.
///
/// A function of the key names its tenant, such as its namespace. Within each
/// [`Priority`](crate::Priority), the tenants that have a ready key are served one key at a time,
/// in turn, and each tenant's own keys keep their order. Adding a key and handing one out take
/// O(log tenants), and a tenant with no ready or leased key takes no
/// memory.
///
/// Pass it to [`Controller::fairness`](crate::controller::Controller::fairness),
/// [`WorkQueue::with_fairness`](crate::WorkQueue::with_fairness) or
/// [`Reader::subscribe_fair`](crate::Reader::subscribe_fair).
///
/// ```
/// use deltafifo::{Fairness, QueueOptions, WorkQueue};
///
/// let by_team = Fairness::by(|&(team, _job): &(&str, u32)| team).max_workers(1);
/// let work = WorkQueue::with_fairness(QueueOptions::new(), by_team);
/// for job in 0..1000 {
///     work.add(("batch", job))?;
/// }
/// work.add(("shop", 0))?;
///
/// let (first, second) = (work.lease()?, work.lease()?);
/// assert_eq!((*first, *second), (("batch", 0), ("shop", 0)));
/// // The only tenant with keys left already holds its one worker.
/// assert!(work.try_lease().is_err());
/// # Ok::<(), deltafifo::Closed>(())
/// ```
#[must_use]
pub struct Fairness<K> {
    tenant: Arc<dyn Fn(&K) -> u64 + Send + Sync>,
    max_workers: usize,
}

impl<K> Fairness<K> {
    /// Groups keys by the value that `tenant` returns. Two values name the same tenant if they hash
    /// alike.
    ///
    /// `tenant` is called once for each add or change, before the queue is locked, usually by the thread
    /// that made it. It should be quick, and should always return the same
    /// value for a key. The keys for which it panics form one more tenant.
    pub fn by<N: Hash>(tenant: impl Fn(&K) -> N + Send + Sync + 'static) -> Self {
        // The hash has a secret key, so that nobody can choose a name that shares another's turn.
        let hasher = RandomState::new();
        Self { tenant: Arc::new(move |key| hasher.hash_one(tenant(key))), max_workers: usize::MAX }
    }

    /// Limits how many workers one tenant holds at once. While it has that many leases, its other
    /// keys wait, whatever their priority and even if workers are idle. By default there is no
    /// limit, and zero counts as one.
    ///
    /// Turns alone do not protect against a tenant whose handlers are slow or hang, because its
    /// keys end up holding every worker. A controller's key counts only while its handler runs, and
    /// not while it waits for its writes to show. A key that is popped has no lease, and does not
    /// count.
    pub fn max_workers(mut self, workers: usize) -> Self {
        self.max_workers = workers.max(1);
        self
    }

    /// Returns `policy` as it applies to a queue with this fairness, or with none.
    pub(crate) fn apply(fairness: Option<&Self>, policy: Policy) -> Policy {
        Policy { workers_per_tenant: fairness.map(|fairness| fairness.max_workers), ..policy }
    }

    /// Runs the user's function. `queue` is the name under which its panic is logged.
    pub(crate) fn tenant(&self, key: &K, queue: &str) -> TenantId
    where
        K: fmt::Debug,
    {
        catch(|| TenantId((self.tenant)(key))).unwrap_or_else(|panic| {
            log!(ERROR, queue, "the tenant function of {key:?} {panic}");
            TenantId::default()
        })
    }
}

impl<K> Clone for Fairness<K> {
    fn clone(&self) -> Self {
        Self { tenant: Arc::clone(&self.tenant), max_workers: self.max_workers }
    }
}

impl<K> fmt::Debug for Fairness<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fairness").field("max_workers", &self.max_workers).finish_non_exhaustive()
    }
}
