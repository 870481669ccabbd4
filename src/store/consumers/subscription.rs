//! Adds a subscriber to a running store, and removes it again.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use super::subscribers::Entry;
use super::{Consumer, Subscriber, Subscribers, run_consumers};
use crate::queue::storage::{Totals, Upstream};
use crate::store::state::{Change, Commit, Outbox};
use crate::store::{Reader, STEP};
use crate::util::hash::Key;

/// Where a subscription starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// Start with an addition for each object that the store holds.
    Existing,
    Now,
}

/// A subscriber's registration with a store. Dropping it unsubscribes.
pub(crate) struct Subscription<K: Key, T> {
    store: Reader<K, T>,
    id: u64,
}

impl<K: Key, T> Reader<K, T> {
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
        static ISSUED: AtomicU64 = AtomicU64::new(0);

        let (monitor, clock) = (&self.shared().monitor, self.clock());
        let (id, existing) = monitor.write(|store| {
            let (id, backlog) = (ISSUED.fetch_add(1, Ordering::Relaxed), Some(Vec::new()));
            let (subscriber, consumer) = (Arc::clone(&subscriber), consumer.clone());
            store.subscribers.push(Entry { id, subscriber, consumer, backlog });
            (id, (start == Start::Existing).then(|| store.state.share_objects()))
        });
        let subscription = Subscription { store: self.clone(), id };
        let deliver = |out: &mut Outbox<K, T>| subscriber.receive(out, clock.now(), &mut || {});
        if let Some(objects) = existing {
            let mut additions = objects.iter().map(|(key, stored)| Commit {
                initial: true,
                ..Commit::new(key.clone(), Change::Added(stored.clone()))
            });
            for _ in 0..objects.len().div_ceil(STEP) {
                let mut out = Outbox::new();
                out.commits.extend(additions.by_ref().take(STEP));
                deliver(&mut out);
                out.finish();
            }
        }
        for round in 1.. {
            let mut out = Outbox::new();
            let mut store = monitor.lock();
            let position = subscription.position(&store.subscribers);
            let Some(entry) = position.and_then(|at| store.subscribers.get_mut(at)) else { break };
            let backlog = entry.backlog.take().unwrap_or_default();
            let is_last = backlog.len() <= STEP || round == ROUNDS;
            out.commits.extend(backlog);
            if is_last {
                out.status = store.state.status();
                deliver(&mut out);
                drop(store);
                out.finish();
                break;
            }
            entry.backlog = Some(Vec::new());
            drop(store);
            deliver(&mut out);
            out.finish();
        }
        run_consumers(consumer.as_ref().and_then(Weak::upgrade));
        subscription
    }
}

impl<K: Key, T> Subscription<K, T> {
    fn position(&self, subscribers: &Subscribers<K, T>) -> Option<usize> {
        subscribers.binary_search_by_key(&self.id, |entry| entry.id).ok()
    }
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
        let _entry = self.store.shared().monitor.write(|store| {
            self.position(&store.subscribers).map(|position| store.subscribers.remove(position))
        });
    }
}
