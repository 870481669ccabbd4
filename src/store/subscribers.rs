//! Passes a store's commits on to its subscribers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::commit::{Change, Commit, CommitRef};
use super::consumers::{Consumer, run_consumers};
use super::shared::{Locked, StoreShared};
use super::state::{Commits, Notice, StoreStatus};
use super::{Reader, STEP};
use crate::queue::storage::{Totals, Upstream};
use crate::status::Stats;
use crate::time::Time;
use crate::util::deferred_drops::DeferredDrops;
use crate::util::hash::Key;
use crate::util::unwind::wake_all;
use crate::wait::{Held, Unlock, Wakers};

/// Receives a store's commits in order. A subscriber has its own lock, taken after the store's.
pub(crate) trait Subscriber<K, T>: Send + Sync {
    /// Receives a batch. This may run under the store's lock, so it defers all user code to
    /// `after`.
    fn receive(&self, batch: Batch<'_, K, T>, after: &mut AfterUnlock<T>);

    /// Like [`receive`](Self::receive), but for a write's last subscriber, which must unlock
    /// `store`.
    ///
    /// The subscriber may unlock the store as soon as it holds its own lock. A thread that then
    /// sees the write in the store has to wait for that lock, and so sees the write here too.
    fn receive_last(
        &self,
        batch: Batch<'_, K, T>,
        store: StoreLock<'_, K, T>,
        after: &mut AfterUnlock<T>,
    ) {
        self.receive(batch, after);
        store.unlock(&mut after.woken);
    }

    fn stats(&self, _now: Time) -> Stats {
        Stats::default()
    }

    /// Does one step of preparation for a resync. Returns how many items it covered, up to
    /// [`STEP`].
    fn prepare_resync(&self) -> usize {
        0
    }

    /// Gives up to `limit` parked keys another attempt, the oldest first.
    fn retry_parked(&self, _limit: usize, _now: Time) {}
}

/// The commits of one critical section, and the store's status at its end.
pub(crate) struct Batch<'a, K, T> {
    pub(crate) commits: CommitsRef<'a, K, T>,
    pub(crate) notices: &'a [Notice<K>],
    pub(crate) now: Time,
    pub(crate) status: StoreStatus,
}

/// A batch's commits. The last subscriber owns them, so with one queue nothing is cloned.
pub(crate) enum CommitsRef<'a, K, T> {
    Borrowed(&'a [Commit<K, T>]),
    /// Any commits that the subscriber leaves here are dropped after unlocking.
    Owned(&'a mut Commits<K, T>),
}

impl<K, T> CommitsRef<'_, K, T> {
    #[inline]
    pub(crate) fn for_each(self, mut each: impl FnMut(CommitRef<'_, K, T>)) {
        match self {
            Self::Borrowed(commits) => commits.iter().map(CommitRef::Borrowed).for_each(each),
            Self::Owned(commits) => {
                // Most writes have one commit, for which this is much cheaper than `drain`.
                commits.reverse();
                while let Some(commit) = commits.pop() {
                    each(CommitRef::Owned(commit));
                }
            }
        }
    }
}

/// The store's lock, as it is passed to the last subscriber of a write.
#[must_use]
pub(crate) struct StoreLock<'a, K, T> {
    held: Held<'a, Locked<K, T>>,
    unlock: Unlock,
    publishing: &'a AtomicBool,
}

impl<K, T> StoreLock<'_, K, T> {
    #[inline]
    pub(crate) fn unlock(self, woken: &mut Wakers) {
        if self.publishing.load(Ordering::Relaxed) {
            self.publishing.store(false, Ordering::Release);
        }
        self.held.unlock(self.unlock, woken);
    }
}

/// The work that a write defers until it has unlocked, because all of it runs user code.
pub(crate) struct AfterUnlock<T> {
    pub(crate) woken: Wakers,
    pub(crate) drops: DeferredDrops<T>,
    consumers: SmallVec<[Arc<dyn Consumer>; 2]>,
}

impl<T> AfterUnlock<T> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { woken: Wakers::new(), drops: DeferredDrops::default(), consumers: SmallVec::new() }
    }

    /// Runs the deferred work. Waiters are woken first, so that they wait for neither an object's
    /// `Drop` nor a consumer. `untaken` holds the commits that no subscriber took.
    #[inline]
    pub(super) fn run<K>(&mut self, untaken: &mut Commits<K, T>) {
        if !self.woken.is_empty() {
            wake_all(self.woken.drain(..));
        }
        while let Some(commit) = untaken.pop() {
            commit.change.defer_drop(&mut self.drops);
        }
        self.drops.clear();
        if !self.consumers.is_empty() {
            run_consumers(self.consumers.drain(..));
        }
    }
}

/// Where a subscription starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// Start with an addition for each object that the store holds.
    Existing,
    Now,
}

struct Entry<K, T> {
    id: u64,
    subscriber: Arc<dyn Subscriber<K, T>>,
    consumer: Option<Weak<dyn Consumer>>,
    /// The commits that are held back while the subscriber is receiving the existing objects.
    backlog: Option<Vec<Commit<K, T>>>,
}

impl<K: Clone, T> Entry<K, T> {
    fn deliver(&mut self, batch: Batch<'_, K, T>, after: &mut AfterUnlock<T>) {
        match &mut self.backlog {
            Some(backlog) => batch.commits.for_each(|commit| backlog.push(commit.into_owned())),
            None => {
                self.subscriber.receive(batch, after);
                self.schedule_consumer(after);
            }
        }
    }

    #[inline]
    fn schedule_consumer(&self, after: &mut AfterUnlock<T>) {
        if let Some(consumer) = self.consumer.as_ref().and_then(Weak::upgrade) {
            after.consumers.push(consumer);
        }
    }
}

pub(super) struct Subscribers<K, T> {
    /// In order of id.
    entries: Vec<Entry<K, T>>,
    issued: u64,
}

impl<K: Clone, T> Subscribers<K, T> {
    pub(super) fn new() -> Self {
        Self { entries: Vec::new(), issued: 0 }
    }

    fn position(&self, id: u64) -> Option<usize> {
        self.entries.binary_search_by_key(&id, |entry| entry.id).ok()
    }
}

impl<K: Clone, T> StoreShared<K, T> {
    /// Hands a write's commits to each subscriber, and unlocks the store.
    #[inline]
    pub(super) fn publish(
        &self,
        mut held: Held<'_, Locked<K, T>>,
        unlock: Unlock,
        commits: &mut Commits<K, T>,
        after: &mut AfterUnlock<T>,
    ) {
        let Locked { state, subscribers } = &mut *held;
        // Each change of the status comes with a notice.
        let (status, notices) = (state.status(), &*std::mem::take(&mut state.notices));
        let has_news = !commits.is_empty() || !notices.is_empty();
        let Some((last, others)) = subscribers.entries.split_last_mut().filter(|_| has_news) else {
            return held.unlock(unlock, &mut after.woken);
        };

        let (now, publishing) = (self.clock.now(), &self.publishing);
        if !others.is_empty() {
            publishing.store(true, Ordering::Release);
        }
        for entry in others {
            entry.deliver(
                Batch { commits: CommitsRef::Borrowed(commits), notices, now, status },
                after,
            );
        }
        let batch = Batch { commits: CommitsRef::Owned(commits), notices, now, status };
        if last.backlog.is_some() {
            last.deliver(batch, after);
            return StoreLock { held, unlock, publishing }.unlock(&mut after.woken);
        }
        last.schedule_consumer(after);
        let subscriber = Arc::clone(&last.subscriber);
        subscriber.receive_last(batch, StoreLock { held, unlock, publishing }, after);
    }
}

impl<K: Key, T> Reader<K, T> {
    pub(super) fn subscribers(&self) -> Vec<Arc<dyn Subscriber<K, T>>> {
        self.shared().monitor.read(|locked| {
            locked.subscribers.entries.iter().map(|it| Arc::clone(&it.subscriber)).collect()
        })
    }

    /// Runs every consumer until it has caught up, as a write does.
    pub(super) fn run_consumers(&self) {
        let consumers: Vec<_> = self.shared().monitor.read(|locked| {
            locked
                .subscribers
                .entries
                .iter()
                .filter_map(|it| it.consumer.as_ref()?.upgrade())
                .collect()
        });
        run_consumers(consumers);
    }

    /// Adds a subscriber, so that no commit is missed or repeated. The existing objects come from a
    /// snapshot while newer commits collect in a backlog, so writers wait for only a short step.
    pub(crate) fn add_subscriber(
        &self,
        subscriber: Arc<dyn Subscriber<K, T>>,
        consumer: Option<Weak<dyn Consumer>>,
        start: Start,
    ) -> Subscription<K, T> {
        /// If the backlog is still large after this many rounds, the rest is delivered under the
        /// lock.
        const ROUNDS: u32 = 16;

        let shared = self.shared();
        let (id, existing) = shared.monitor.write(|locked| {
            let (subscribers, state) = (&mut locked.subscribers, &locked.state);
            subscribers.issued += 1;
            let (id, subscriber) = (subscribers.issued, Arc::clone(&subscriber));
            subscribers.entries.push(Entry { id, subscriber, consumer, backlog: Some(Vec::new()) });
            (id, (start == Start::Existing).then(|| state.share_objects()))
        });
        let deliver = |mut commits: Commits<K, T>| {
            let (now, status) = (shared.clock.now(), StoreStatus::default());
            let batch =
                Batch { commits: CommitsRef::Owned(&mut commits), notices: &[], now, status };
            let mut after = AfterUnlock::new();
            subscriber.receive(batch, &mut after);
            after.run(&mut commits);
        };
        if let Some(objects) = existing {
            let mut additions = objects.iter().map(|(key, stored)| Commit {
                initial: true,
                ..Commit::new(key.clone(), Change::Added(stored.clone()))
            });
            for _ in 0..objects.len().div_ceil(STEP) {
                deliver(additions.by_ref().take(STEP).collect());
            }
        }
        let (mut rest, mut after) = (Commits::new(), AfterUnlock::new());
        for round in 1.. {
            let unfinished = shared.monitor.write(|locked| {
                let position = locked.subscribers.position(id)?;
                let entry = locked.subscribers.entries.get_mut(position)?;
                let backlog = entry.backlog.take()?;
                if backlog.len() > STEP && round < ROUNDS {
                    entry.backlog = Some(Vec::new());
                    return Some(backlog);
                }
                rest = backlog.into();
                let (now, status) = (shared.clock.now(), locked.state.status());
                let commits = CommitsRef::Owned(&mut rest);
                entry.deliver(Batch { commits, notices: &[], now, status }, &mut after);
                None
            });
            let Some(backlog) = unfinished else { break };
            deliver(backlog.into());
        }
        after.run(&mut rest);
        Subscription { store: self.clone(), id }
    }
}

/// A subscriber's registration with a store. Dropping it unsubscribes.
pub(crate) struct Subscription<K: Key, T> {
    store: Reader<K, T>,
    id: u64,
}

impl<K: Key, T: Send + Sync> Upstream for Subscription<K, T> {
    fn totals(&self) -> &Arc<Totals> {
        &self.store.shared().totals
    }

    #[inline]
    fn finish_write(&self) {
        let shared = self.store.shared();
        if shared.publishing.load(Ordering::Acquire) {
            shared.monitor.read(|_| ());
        }
    }
}

impl<K: Key, T> Drop for Subscription<K, T> {
    fn drop(&mut self) {
        // The entry is dropped after unlocking.
        let _entry = self.store.shared().monitor.write(|locked| {
            let position = locked.subscribers.position(self.id)?;
            Some(locked.subscribers.entries.remove(position))
        });
    }
}
