//! Passes a store's commits on to whatever subscribes to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::commit::{Change, Commit, CommitRef};
use super::consumers::{Consumer, run_consumers};
use super::state::{Commits, StoreStatus};
use super::{Reader, STEP};
use crate::queue::storage::{Totals, Upstream};
use crate::status::Stats;
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::deferred_drops::DeferredDrops;
use crate::util::hash::Key;
use crate::util::unwind::wake_all;
use crate::wait::Wakers;

/// Takes a store's commits, in their order. It has a lock of its own, taken inside the store's.
pub(crate) trait Subscriber<K, T>: Send + Sync {
    /// May be called under the store's lock, so it leaves all user code to `after`.
    fn receive(&self, batch: Batch<'_, K, T>, after: &mut AfterUnlock<T>);

    fn stats(&self, _now: Time) -> Stats {
        Stats::default()
    }

    /// Does one step of what it needs for a resync. Returns how much that was, up to [`STEP`].
    fn prepare_resync(&self) -> usize {
        0
    }

    /// Gives up to `limit` parked keys another attempt, the oldest first.
    fn retry_parked(&self, _limit: usize, _now: Time) {}
}

/// The commits of one critical section, and the state in which it left the store.
pub(crate) struct Batch<'a, K, T> {
    pub(crate) commits: &'a mut dyn Iterator<Item = CommitRef<'a, K, T>>,
    pub(crate) now: Time,
    pub(crate) status: StoreStatus,
}

/// What a write leaves for after it has unlocked, since it is all user code.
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

    /// Waiters go first, so that they wait for neither an object's `Drop` nor a consumer.
    #[inline]
    pub(crate) fn run(&mut self) {
        if !self.woken.is_empty() {
            wake_all(self.woken.drain(..));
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
    /// With an addition for each object that the store holds.
    Existing,
    Now,
}

struct Entry<K, T> {
    id: u64,
    subscriber: Arc<dyn Subscriber<K, T>>,
    consumer: Option<Weak<dyn Consumer>>,
    /// While it is being given the existing objects: the commits that it has yet to get.
    backlog: Option<Vec<Commit<K, T>>>,
}

impl<K: Clone, T> Entry<K, T> {
    #[inline]
    fn deliver(&mut self, batch: Batch<'_, K, T>, after: &mut AfterUnlock<T>) {
        match &mut self.backlog {
            Some(backlog) => backlog.extend(batch.commits.map(CommitRef::into_owned)),
            None => {
                self.subscriber.receive(batch, after);
                after.consumers.extend(self.consumer.as_ref().and_then(Weak::upgrade));
            }
        }
    }
}

/// Hands `commits` over by value, and keeps those that are not taken from being dropped here.
#[inline]
fn hand_over<K, T>(
    commits: impl IntoIterator<Item = Commit<K, T>>,
    (now, status): (Time, StoreStatus),
    after: &mut AfterUnlock<T>,
    deliver: impl FnOnce(Batch<'_, K, T>, &mut AfterUnlock<T>),
) {
    let mut commits = commits.into_iter();
    deliver(Batch { commits: &mut commits.by_ref().map(CommitRef::Owned), now, status }, after);
    commits.for_each(|commit| commit.change.defer_drop(&mut after.drops));
}

pub(super) struct Subscribers<K, T> {
    /// In order of id.
    entries: Vec<Entry<K, T>>,
    issued: u64,
    /// What they were last told.
    status: StoreStatus,
}

impl<K: Clone, T> Subscribers<K, T> {
    pub(super) fn new() -> Self {
        Self { entries: Vec::new(), issued: 0, status: StoreStatus::default() }
    }

    /// The last subscriber gets the commits themselves, so with one queue nothing is cloned.
    /// `publishing` is true while some subscribers have them and others do not.
    #[inline]
    pub(super) fn publish(
        &mut self,
        commits: &mut Commits<K, T>,
        status: StoreStatus,
        (clock, publishing): (&Clock, &AtomicBool),
        after: &mut AfterUnlock<T>,
    ) {
        if commits.is_empty() && status == self.status {
            return;
        }
        self.status = status;
        let Some((last, others)) = self.entries.split_last_mut() else {
            return commits.drain(..).for_each(|commit| commit.change.defer_drop(&mut after.drops));
        };
        let (now, several) = (clock.now(), !others.is_empty());
        if several {
            publishing.store(true, Ordering::Release);
        }
        for entry in others {
            let commits = &mut commits.iter().map(CommitRef::Borrowed);
            entry.deliver(Batch { commits, now, status }, after);
        }
        // Most writes have one commit, and `pop` is much cheaper than `drain`.
        if commits.len() <= 1 {
            hand_over(commits.pop(), (now, status), after, |it, after| last.deliver(it, after));
        } else {
            hand_over(commits.drain(..), (now, status), after, |it, after| last.deliver(it, after));
        }
        if several {
            publishing.store(false, Ordering::Release);
        }
    }

    fn position(&self, id: u64) -> Option<usize> {
        self.entries.binary_search_by_key(&id, |entry| entry.id).ok()
    }
}

impl<K: Key, T> Reader<K, T> {
    pub(super) fn subscribers(&self) -> Vec<Arc<dyn Subscriber<K, T>>> {
        self.shared().monitor.read(|locked| {
            locked.subscribers.entries.iter().map(|it| Arc::clone(&it.subscriber)).collect()
        })
    }

    /// Has every consumer catch up, as after a write.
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

    /// Subscribes with no gap and no repeat. The existing objects come from a snapshot, while the
    /// commits since then collect in a backlog, so no writer waits for more than a short step.
    pub(crate) fn add_subscriber(
        &self,
        subscriber: Arc<dyn Subscriber<K, T>>,
        consumer: Option<Weak<dyn Consumer>>,
        start: Start,
    ) -> Subscription<K, T> {
        /// If writers keep ahead of the backlog this many times, the rest is done under the lock.
        const ROUNDS: u32 = 16;

        let (shared, mut after) = (self.shared(), AfterUnlock::new());
        let (id, existing) = shared.monitor.write(|locked| {
            let (subscribers, state) = (&mut locked.subscribers, &locked.state);
            subscribers.issued += 1;
            let (id, subscriber) = (subscribers.issued, Arc::clone(&subscriber));
            subscribers.entries.push(Entry { id, subscriber, consumer, backlog: Some(Vec::new()) });
            (id, (start == Start::Existing).then(|| state.share_objects()))
        });
        let deliver = |commits: &mut dyn Iterator<Item = Commit<K, T>>| {
            let (early, mut after) =
                ((shared.clock.now(), StoreStatus::default()), AfterUnlock::new());
            hand_over(commits, early, &mut after, |batch, after| subscriber.receive(batch, after));
            after.run();
        };
        if let Some(objects) = existing.filter(|objects| !objects.is_empty()) {
            deliver(&mut objects.iter().map(|(key, stored)| Commit {
                initial: true,
                ..Commit::new(key.clone(), Change::Added(stored.clone()))
            }));
        }
        for round in 1.. {
            let unfinished = shared.monitor.write(|locked| {
                let position = locked.subscribers.position(id)?;
                let entry = locked.subscribers.entries.get_mut(position)?;
                let backlog = entry.backlog.take()?;
                if backlog.len() > STEP && round < ROUNDS {
                    entry.backlog = Some(Vec::new());
                    return Some(backlog);
                }
                let moment = (shared.clock.now(), locked.state.status());
                hand_over(backlog, moment, &mut after, |batch, after| entry.deliver(batch, after));
                None
            });
            let Some(backlog) = unfinished else { break };
            deliver(&mut backlog.into_iter());
        }
        after.run();
        Subscription { store: self.clone(), id }
    }
}

/// Dropping it unsubscribes.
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
