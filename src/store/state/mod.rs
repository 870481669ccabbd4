//! Everything behind a store's lock. A write changes the objects, indexes and queues in one step.

pub(crate) mod indexes;
pub(crate) mod objects;
pub(crate) mod refusals;
pub(crate) mod sources;

use std::any::Any;
use std::borrow::{Borrow, Cow};
use std::sync::Arc;

use crate::error::{Closed, ListError};
use crate::fifo::pending::PendingDeltas;
use crate::fifo::state::FifoState;
use crate::queue::scheduler::counters::Payload;
use crate::status::{Lookup, Phase, Stats, Written};
use crate::store::state::indexes::AnyIndexTable;
use crate::store::state::indexes::{IndexTable, Values};
use crate::store::state::objects::Objects;
use crate::store::state::objects::{ListId, Origin, Stored};
use crate::store::state::refusals::Rejection;
use crate::store::state::sources::SourceState;
use crate::time::Time;
use crate::token::Token;
use crate::util::deferred_drops::DeferredDrops;
use crate::util::hash::{Hashed, Key};
use crate::wait::topic::outcome;
use crate::wait::topic::{QueueId, Signal, Waitable, WakePolicy};

/// An object with all that user code had to say about it.
pub(crate) struct Incoming<K, T> {
    pub(crate) key: Hashed<K>,
    pub(crate) state: Stored<T>,
    /// One for each index.
    pub(crate) values: Vec<Values>,
}

pub(crate) struct StoreState<K, T> {
    pub(crate) objects: Objects<K, T>,
    pub(crate) source: SourceState,
    indexes: Vec<Box<dyn AnyIndexTable<K>>>,
    /// Sorted by id.
    queues: Vec<(QueueId, FifoState<K, T>)>,
    subscriptions: u64,
    synced: bool,
    closed: bool,
    totals: Stats,
}

impl<K, T> StoreState<K, T> {
    pub(crate) fn new() -> Self {
        Self {
            objects: Objects::new(),
            source: SourceState::default(),
            indexes: Vec::new(),
            queues: Vec::new(),
            subscriptions: 0,
            synced: false,
            closed: false,
            totals: Stats::default(),
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(crate) fn close(&mut self, now: Time) {
        self.closed = true;
        self.queues.iter_mut().for_each(|(_, queue)| queue.close(now));
    }

    pub(crate) fn queue(&self, id: QueueId) -> Option<&FifoState<K, T>> {
        self.queues.get(self.position(id)?).map(|(_, queue)| queue)
    }

    pub(crate) fn queue_mut(&mut self, id: QueueId) -> Option<&mut FifoState<K, T>> {
        let position = self.position(id)?;
        self.queues.get_mut(position).map(|(_, queue)| queue)
    }

    /// The caller drops the queue after unlocking.
    pub(crate) fn unsubscribe(&mut self, id: QueueId) -> Option<FifoState<K, T>> {
        self.position(id).map(|position| self.queues.remove(position).1)
    }

    pub(crate) fn check_list(&self, list: ListId) -> Result<(), ListError> {
        if self.closed {
            Err(ListError::Closed)
        } else if self.objects.is_open(list) {
            Ok(())
        } else {
            Err(ListError::Overtaken)
        }
    }

    pub(crate) fn complete_list(&mut self) {
        self.objects.complete_list();
        self.synced = true;
        // A stopped source stays cut off: nothing will follow this list.
        self.source.cut_off = self.source.health.phase == Phase::Stopped;
        open(&mut self.queues).for_each(FifoState::end_initial_list);
    }

    /// The store's totals, with one queue or the sum of all.
    pub(crate) fn stats(&mut self, only: Option<QueueId>, now: Time) -> Stats {
        let mut sum = self.totals;
        for (_, queue) in
            self.queues.iter_mut().filter(|(id, _)| only.is_none_or(|only| only == *id))
        {
            queue.advance(now);
            let stats = queue.stats();
            sum.depth += stats.depth;
            sum.in_flight += stats.in_flight;
            sum.waiting += stats.waiting;
            sum.parked += stats.parked;
            sum.oldest_age = sum.oldest_age.max(stats.oldest_age);
            sum.enqueued += stats.enqueued;
            sum.retries += stats.retries;
            sum.coalesced += stats.coalesced;
        }
        sum
    }

    #[inline]
    fn position(&self, id: QueueId) -> Option<usize> {
        self.queues.binary_search_by_key(&id, |&(id, _)| id).ok()
    }
}

fn open<K, T>(
    queues: &mut [(QueueId, FifoState<K, T>)],
) -> impl Iterator<Item = &mut FifoState<K, T>> {
    queues.iter_mut().map(|(_, queue)| queue).filter(|queue| !queue.is_closed())
}

impl<K: Key, T> StoreState<K, T> {
    /// For a store that is still empty.
    pub(crate) fn add_index<V: Key>(&mut self, table: IndexTable<K, V>) {
        self.indexes.push(Box::new(table));
    }

    pub(crate) fn index<V: Key>(&self, position: usize) -> Option<&IndexTable<K, V>> {
        let table: &dyn Any = self.indexes.get(position)?.as_ref();
        table.downcast_ref()
    }

    pub(crate) fn lookup<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> Lookup<T>
    where
        K: Borrow<Q>,
    {
        match self.objects.get(key) {
            Some(stored) => Lookup::Found(Arc::clone(&stored.object)),
            None if self.synced && !self.source.cut_off && !self.objects.may_be_refused(key) => {
                Lookup::Absent
            }
            None => Lookup::Unknown,
        }
    }

    /// Queues the present contents, for a queue that subscribes in the same critical section. O(n).
    pub(crate) fn introduce(
        &self,
        queue: &mut FifoState<K, T>,
        now: Time,
        drops: &mut DeferredDrops<T>,
    ) {
        queue.advance(now);
        for (key, stored) in self.objects.iter() {
            queue.add(Cow::Borrowed(key), stored.added(), drops);
        }
    }

    pub(crate) fn subscribe(&mut self, mut queue: FifoState<K, T>, now: Time) -> QueueId {
        if self.synced {
            queue.end_initial_list();
        }
        if self.closed {
            queue.close(now);
        }
        self.subscriptions += 1;
        let id = QueueId(self.subscriptions);
        self.queues.push((id, queue));
        id
    }

    /// `now` is asked for only if there is a delta to queue.
    #[inline]
    pub(crate) fn put(
        &mut self,
        incoming: Incoming<K, T>,
        origin: Origin,
        now: impl FnOnce() -> Time,
        drops: &mut DeferredDrops<T>,
    ) -> Written {
        let Incoming { key, state, values } = incoming;
        self.totals.writes += 1;
        let Some((written, steps)) = self.objects.put(&key, state, origin, drops) else {
            return Written::Unchanged;
        };
        for (table, values) in self.indexes.iter_mut().zip(values) {
            table.set(&key, Some(values));
        }
        if let Some(steps) = steps {
            self.publish(key, steps, now(), drops);
        }
        written
    }

    /// Says whether the store held the object.
    pub(crate) fn delete(
        &mut self,
        key: Hashed<K>,
        identity: Token,
        final_state: Option<Arc<T>>,
        now: Time,
        drops: &mut DeferredDrops<T>,
    ) -> bool {
        self.totals.writes += 1;
        let steps = self.objects.delete(&key, identity, final_state, drops);
        steps.map(|steps| self.publish_deletion(key, steps, now, drops)).is_some()
    }

    /// Counts a refusal, and remembers it unless it is to be ignored.
    pub(crate) fn reject(&mut self, rejection: Option<Rejection<K>>, origin: Origin) {
        self.totals.refusals += 1;
        if let Some(rejection) = rejection {
            self.objects.reject(rejection, origin);
        }
    }

    /// Sweeps up to `slots` further for the open list, adding to `tombstones`. Says whether it is done.
    pub(crate) fn sweep(
        &mut self,
        slots: usize,
        tombstones: &mut usize,
        now: Time,
        drops: &mut DeferredDrops<T>,
    ) -> bool {
        for _ in 0..slots {
            let Some(swept) = self.objects.sweep() else { return true };
            if let Some((key, steps)) = swept {
                *tombstones += 1;
                self.publish_deletion(key, steps, now, drops);
            }
        }
        false
    }

    /// Queues `Sync` for one key or for all, where nothing is pending.
    pub(crate) fn resync(
        &mut self,
        only: Option<&Hashed<K>>,
        now: Time,
        drops: &mut DeferredDrops<T>,
    ) {
        let objects = &self.objects;
        for queue in open(&mut self.queues) {
            queue.advance(now);
            match only {
                Some(key) => queue.resync(
                    objects.get(key.as_ref()).map(|one| (key, one.sync())).into_iter(),
                    drops,
                ),
                None => {
                    queue.resync(objects.iter().map(|(key, stored)| (key, stored.sync())), drops);
                    // What is still parked ends in a deletion, for which there is no `Sync`.
                    if let Some(scheduler) = queue.scheduler() {
                        scheduler.retry_all_parked();
                    }
                }
            }
        }
    }

    fn publish_deletion(
        &mut self,
        key: Hashed<K>,
        steps: PendingDeltas<T>,
        now: Time,
        drops: &mut DeferredDrops<T>,
    ) {
        self.indexes.iter_mut().for_each(|table| table.set(&key, None));
        self.publish(key, steps, now, drops);
    }

    /// The last queue gets the key and the steps themselves, so with one queue nothing is cloned.
    #[inline]
    fn publish(
        &mut self,
        key: Hashed<K>,
        steps: PendingDeltas<T>,
        now: Time,
        drops: &mut DeferredDrops<T>,
    ) {
        self.totals.tombstones += steps.tombstones();
        let mut queues = open(&mut self.queues);
        let Some(mut queue) = queues.next() else { return steps.defer_drop(drops) };
        for next in queues {
            queue.advance(now);
            queue.add(Cow::Borrowed(&key), steps.clone(), drops);
            queue = next;
        }
        queue.advance(now);
        queue.add(Cow::Owned(key), steps, drops);
    }
}

impl<K, T> Waitable for StoreState<K, T> {
    fn work_due(&self, queue: QueueId) -> WakePolicy {
        self.queue(queue).map_or(WakePolicy::All, FifoState::due)
    }

    fn signal(&self, signal: Signal) -> Option<Result<(), Closed>> {
        match signal {
            Signal::StoreSynced => outcome(self.synced, self.closed),
            Signal::QueueSynced(id) => self.queue(id)?.synced(),
            Signal::Idle(id) => outcome(self.queue(id)?.is_idle(), false),
            Signal::CaughtUp { request, queue } => {
                let queue = queue.and_then(|id| self.queue(id));
                let closed = queue.map_or(self.closed, FifoState::is_closed);
                let current = self.synced && self.source.has_served(request) && !closed;
                outcome(current && queue.is_none_or(FifoState::is_idle), closed)
            }
            Signal::ListWanted { after } => outcome(self.source.requested > after, self.closed),
        }
    }
}
