//! A store's subscribers, and how a write reaches them.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::{Consumer, run_consumers};
use crate::status::Stats;
use crate::store::Reader;
use crate::store::shared::{StoreLock, StoreShared};
use crate::store::state::{Commit, Outbox, StoreState};
use crate::time::Time;
use crate::util::few::Few;
use crate::wait::Unlock;

/// Receives a store's commits in order. A subscriber has its own lock, taken after the store's.
pub(crate) trait Subscriber<K, T>: Send + Sync {
    /// Receives the commits of one critical section. This may run under the store's lock, so it
    /// leaves all user code to `out`.
    ///
    /// It may call `unlock_store` as soon as it holds its own lock. A thread that then sees the
    /// write in the store has to wait for that lock, and so sees the write here too.
    fn receive(&self, out: &mut Outbox<K, T>, now: Time, unlock_store: &mut dyn FnMut());

    fn stats(&self, _now: Time) -> Stats {
        Stats::default()
    }

    /// Does one step of preparation for a resync. Returns how many items it covered, up to
    /// [`STEP`](crate::store::STEP).
    fn prepare_resync(&self) -> usize {
        0
    }

    /// Gives up to `limit` parked keys another attempt, the oldest first.
    fn retry_parked(&self, _limit: usize, _now: Time) {}
}

pub(in crate::store) struct Entry<K, T> {
    pub(super) id: u64,
    pub(super) subscriber: Arc<dyn Subscriber<K, T>>,
    pub(super) consumer: Option<Weak<dyn Consumer>>,
    /// The commits that are held back while the subscriber is receiving the existing objects.
    pub(super) backlog: Option<Vec<Commit<K, T>>>,
}

/// In order of id.
pub(in crate::store) type Subscribers<K, T> = Vec<Entry<K, T>>;

impl<K: Clone, T> StoreShared<K, T> {
    /// Runs `step` and publishes its commits as one atomic change. User code runs after unlocking.
    #[inline]
    pub(in crate::store) fn write<R>(
        &self,
        unlock: Unlock,
        step: impl FnOnce(&mut StoreState<K, T>, &mut Outbox<K, T>) -> R,
    ) -> R {
        self.write_locked(self.monitor.lock(), unlock, step)
    }

    /// Like `write`, for a caller that has already locked the store.
    #[inline(always)]
    pub(in crate::store) fn write_locked<R>(
        &self,
        mut store: StoreLock<'_, K, T>,
        unlock: Unlock,
        step: impl FnOnce(&mut StoreState<K, T>, &mut Outbox<K, T>) -> R,
    ) -> R {
        let (mut out, mut consumers) = (Outbox::new(), None);
        let result = step(&mut store.state, &mut out);
        store.take_due(&mut out.woken);
        // Each change of the status comes with a notice.
        if out.commits.is_empty() && out.notices.is_empty() {
            store.release(unlock);
        } else {
            self.publish(store, unlock, &mut out, &mut consumers);
        }
        // Waiters are woken first, so that they wait for neither an object's `Drop` nor a consumer.
        out.finish();
        if let Some(consumers) = consumers {
            run_consumers(consumers);
        }
        result
    }

    /// Hands `out` to each subscriber, and collects their consumers. Unlocks the store.
    #[inline]
    fn publish(
        &self,
        mut store: StoreLock<'_, K, T>,
        unlock: Unlock,
        out: &mut Outbox<K, T>,
        consumers: &mut Option<Few<Arc<dyn Consumer>, 2>>,
    ) {
        let count = store.subscribers.len();
        if count == 0 {
            return store.release(unlock);
        }
        let (now, mut last) = (self.clock.now(), None);
        out.status = store.state.status();
        if count > 1 {
            self.publishing.store(true, Ordering::Release);
        }
        for (index, entry) in store.subscribers.iter_mut().enumerate() {
            out.is_shared = index + 1 < count;
            if let Some(backlog) = &mut entry.backlog {
                out.for_each_commit(|commit, _| backlog.push(commit.into_owned()));
                continue;
            }
            if let Some(consumer) = entry.consumer.as_ref().and_then(Weak::upgrade) {
                consumers.get_or_insert_with(Few::new).push(consumer);
            }
            if out.is_shared {
                entry.subscriber.receive(out, now, &mut || {});
            } else {
                last = Some(Arc::clone(&entry.subscriber));
            }
        }
        let mut store = Some(store);
        let mut unlock_store = || {
            if let Some(store) = store.take() {
                if count > 1 {
                    self.publishing.store(false, Ordering::Release);
                }
                store.release(unlock);
            }
        };
        if let Some(last) = &last {
            last.receive(out, now, &mut unlock_store);
        }
        unlock_store();
    }
}

impl<K, T> Reader<K, T> {
    pub(in crate::store) fn subscribers(&self) -> Vec<Arc<dyn Subscriber<K, T>>> {
        let store = self.shared().monitor.lock();
        store.subscribers.iter().map(|entry| Arc::clone(&entry.subscriber)).collect()
    }

    /// Runs every consumer until it has caught up, as a write does.
    pub(crate) fn run_consumers(&self) {
        let consumers: Vec<_> = self.shared().monitor.read(|store| {
            store
                .subscribers
                .iter()
                .filter_map(|entry| entry.consumer.as_ref()?.upgrade())
                .collect()
        });
        run_consumers(consumers);
    }
}
