//! Everything that one critical section of a store produces.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Commit, Notice, StoreStatus};
use crate::util::deferred_drops::DeferredDrops;
use crate::util::unwind::wake_all;
use crate::wait::Wakers;

/// The state machine fills it, each subscriber reads it, and the writer drops it after unlocking.
/// Dropping it wakes the waiters, and then drops the objects that were displaced.
pub(crate) struct Outbox<K, T> {
    pub(crate) commits: SmallVec<[Commit<K, T>; 1]>,
    pub(crate) notices: Vec<Notice<K>>,
    /// The store's status after the commits.
    pub(crate) status: StoreStatus,
    /// Whether another subscriber will need the commits after the one that is reading them.
    pub(crate) is_shared: bool,
    pub(crate) woken: Wakers,
    pub(crate) drops: DeferredDrops<T>,
}

impl<K, T> Outbox<K, T> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            commits: SmallVec::new(),
            notices: Vec::new(),
            status: StoreStatus::default(),
            is_shared: false,
            woken: Wakers::new(),
            drops: DeferredDrops::default(),
        }
    }

    /// Passes on each commit, in order. The last subscriber owns them, so with one queue nothing is
    /// cloned.
    #[inline]
    pub(crate) fn for_each_commit(
        &mut self,
        mut each: impl FnMut(Cow<'_, Commit<K, T>>, &mut DeferredDrops<T>),
    ) where
        K: Clone,
    {
        if self.is_shared {
            return self.commits.iter().for_each(|it| each(Cow::Borrowed(it), &mut self.drops));
        }
        // Most writes have one commit, for which this is much cheaper than `drain`.
        self.commits.reverse();
        while let Some(commit) = self.commits.pop() {
            each(Cow::Owned(commit), &mut self.drops);
        }
    }
}

impl<K, T> Drop for Outbox<K, T> {
    #[inline]
    fn drop(&mut self) {
        if !self.woken.is_empty() {
            wake_all(self.woken.drain(..));
        }
        while let Some(commit) = self.commits.pop() {
            commit.change.defer_drop(&mut self.drops);
        }
    }
}
