//! Subscribers that run user code on a store's commits, on the threads of its writers.

use std::sync::{Arc, Weak};

use super::{Reader, Role, Segment, Start, Subscription};
use crate::queue::subscriber::{Subscriber, run_observers};
use crate::status::Stats;
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::sync::Mutex;

/// Receives each commit and notice of a store, in order, before the write returns.
pub(crate) trait Observer<K, T>: Send + Sync + 'static {
    const ROLE: Role = Role::Observer;

    /// Runs after the store is unlocked, for one writer at a time.
    fn observe(&self, segment: &mut Segment<K, T>);

    fn stats(&self, _now: Time) -> Stats {
        Stats::default()
    }
}

/// An observer with its subscription, which ends when this is dropped.
pub(crate) struct Observing<K, T, O> {
    observer: O,
    store: Reader<K, T>,
    /// Whoever holds this lock has the turn to call the observer.
    pub(crate) inbox: Mutex<Subscription<K, T>>,
}

impl<K: Key, T: Send + Sync, O: Observer<K, T>> Subscriber for Observing<K, T, O> {
    fn catch_up(&self, _: bool) {
        self.inbox.lock().take(None, |segment| self.observer.observe(segment));
    }

    fn stats(&self, now: Time) -> Stats {
        self.observer.stats(now)
    }

    fn has_ended(&self) -> bool {
        self.store.is_closed()
    }
}

impl<K: Key, T: Send + Sync + 'static> Reader<K, T> {
    pub(crate) fn observe<O: Observer<K, T>>(
        &self,
        start: Start,
        observer: O,
    ) -> Arc<Observing<K, T, O>> {
        let observing = Arc::new_cyclic(|weak: &Weak<Observing<K, T, O>>| {
            let inbox =
                self.add_subscriber(weak.clone(), O::ROLE, start, |it| observer.observe(it));
            Observing { observer, store: self.clone(), inbox: Mutex::new(inbox) }
        });
        run_observers([Arc::clone(&observing) as _]);
        observing
    }
}
