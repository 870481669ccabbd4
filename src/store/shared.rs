//! The state that all handles of one store share, and the critical section of a write.

use std::sync::Arc;

use super::Role;
use super::inbox::{Due, Inboxes};
use super::late_index::LateIndexes;
use super::partitions::Partitioner;
use super::state::{StoreState, StoreTopic};
use crate::queue::storage::Totals;
use crate::queue::subscriber::run_observers;
use crate::time::clock::Clock;
use crate::util::hash::Hasher;
use crate::util::unwind::{Displaced, wake_all};
use crate::wait::{Held, Monitor, Wakers};

pub(super) struct StoreShared<K, T> {
    #[cfg(feature = "controller")]
    pub(super) id: super::StoreId,
    pub(super) monitor: Monitor<StoreState<K, T>, StoreTopic>,
    pub(super) inboxes: Arc<Inboxes<K, T>>,
    pub(super) clock: Clock,
    pub(super) hasher: Hasher,
    pub(super) name: Box<str>,
    pub(super) totals: Arc<Totals>,
    pub(super) late_indexes: LateIndexes<T>,
    /// `None` for a store that is not split.
    pub(super) partitioner: Option<Partitioner<K>>,
    #[cfg(feature = "controller")]
    pub(super) metadata: Option<super::metadata::MetadataFn<T>>,
}

pub(super) type StoreLock<'a, K, T> = Held<'a, StoreState<K, T>>;

impl<K: Clone, T> StoreShared<K, T> {
    #[inline]
    pub(super) fn read<R>(&self, read: impl FnOnce(&StoreState<K, T>) -> R) -> R {
        self.monitor.read(read)
    }

    /// Runs `step` and publishes its commits as one atomic change. User code runs after unlocking.
    pub(super) fn write<R>(&self, step: impl FnOnce(&mut StoreState<K, T>) -> R) -> R {
        self.write_seldom(false, step)
    }

    /// Like `write`, for one of many steps in a row. A waiting thread gets the lock before the next.
    pub(super) fn write_fairly<R>(&self, step: impl FnOnce(&mut StoreState<K, T>) -> R) -> R {
        self.write_seldom(true, step)
    }

    /// All of these steps share one copy of the code that publishes, which is large.
    fn write_seldom<R>(&self, is_fair: bool, step: impl FnOnce(&mut StoreState<K, T>) -> R) -> R {
        let mut store = self.monitor.lock();
        let result = step(&mut store);
        self.publish(store, is_fair);
        result
    }

    #[inline(never)]
    fn publish(&self, store: StoreLock<'_, K, T>, is_fair: bool) {
        self.write_locked(store, is_fair, |_| ());
    }

    #[inline(always)]
    pub(super) fn write_locked<R>(
        &self,
        mut store: StoreLock<'_, K, T>,
        is_fair: bool,
        step: impl FnOnce(&mut StoreState<K, T>) -> R,
    ) -> R {
        let result = step(&mut store);
        let (mut woken, mut displaced) = (Wakers::new(), None);
        let due = self.inboxes.post(
            store,
            &self.clock,
            #[inline(always)]
            |mut store| {
                let out = &mut store.out;
                displaced = (!out.displaced.is_empty()).then(|| std::mem::take(&mut out.displaced));
                woken = std::mem::take(&mut out.woken);
                store.unlock(is_fair, &mut woken);
            },
        );
        if !due.is_empty() || !woken.is_empty() {
            finish(woken, due, displaced);
        }
        result
    }
}

/// Wakes the waiters first, so that they wait for neither an object's `Drop` nor an observer.
#[inline(never)]
fn finish<T>(woken: Wakers, mut due: Due, displaced: Option<Displaced<T>>) {
    wake_all(woken);
    due.sort_by_key(|&(role, ..)| role);
    let queues = due.partition_point(|&(role, ..)| role < Role::Feeder);
    due.drain(..queues).for_each(|(_, queue, is_urgent)| queue.catch_up(is_urgent));
    drop(displaced);
    if !due.is_empty() {
        run_observers(due.into_iter().map(|(_, observer, _)| observer));
    }
}
