//! Everything that one critical section of a store produces.

use std::borrow::Cow;

use super::{Commit, Notice, StoreStatus};
use crate::util::deferred_drops::DeferredDrops;
use crate::util::few::Few;
use crate::util::unwind::contain;
use crate::wait::Wakers;

/// The state machine fills it, each subscriber reads it, and the writer finishes it after
/// unlocking.
pub(crate) struct Outbox<K, T> {
    pub(crate) commits: Few<Commit<K, T>>,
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
            commits: Few::new(),
            notices: Vec::new(),
            status: StoreStatus::default(),
            is_shared: false,
            woken: Wakers::new(),
            drops: DeferredDrops::default(),
        }
    }

    /// Passes on each commit, in order. The last subscriber owns them, so with one queue nothing is
    /// cloned.
    #[inline(always)]
    pub(crate) fn for_each_commit(
        &mut self,
        mut each: impl FnMut(Cow<'_, Commit<K, T>>, &mut DeferredDrops<T>),
    ) where
        K: Clone,
    {
        if self.is_shared {
            return self
                .commits
                .iter()
                .for_each(|commit| each(Cow::Borrowed(commit), &mut self.drops));
        }
        self.commits.drain(
            #[inline(always)]
            |commit| each(Cow::Owned(commit), &mut self.drops),
        );
    }

    /// Wakes the waiters, and then drops the displaced objects and the commits that nobody took.
    #[inline(always)]
    pub(crate) fn finish(mut self) {
        self.woken.drain(|waker| contain(|| waker.wake()));
        self.commits.drain(|commit| commit.change.defer_drop(&mut self.drops));
        self.drops.clear();
        if self.notices.capacity() == 0 {
            // Nothing is left to free, and finding that out again would cost each write a call.
            std::mem::forget(self);
        }
    }
}
