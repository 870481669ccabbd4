//! Everything behind a store's lock. A write changes the objects, indexes and queues in one step.

pub(crate) mod indexes;
pub(crate) mod objects;
pub(crate) mod refusals;
pub(crate) mod sources;

use std::any::Any;
use std::borrow::{Borrow, Cow};
use std::sync::Arc;

use crate::error::{Closed, ListError};
use crate::fifo::pending::Steps;
use crate::fifo::state::Queue;
use crate::queue::scheduler::counters::Load;
use crate::status::{Lookup, Phase, Stats, Written};
use crate::store::state::indexes::AnyTable;
use crate::store::state::indexes::{Table, Values};
use crate::store::state::objects::Objects;
use crate::store::state::objects::{ListId, Origin, Version};
use crate::store::state::refusals::Rejection;
use crate::store::state::sources::Link;
use crate::time::Time;
use crate::token::Token;
use crate::util::deferred_drops::Trash;
use crate::util::hash::{Hashed, Key};
use crate::wait::topic::verdict;
use crate::wait::topic::{Due, QueueId, Signal, Waitable};

/// An object with all that user code had to say about it.
pub(crate) struct Incoming<K, T> {
    pub(crate) key: Hashed<K>,
    pub(crate) state: Version<T>,
    /// One for each index.
    pub(crate) values: Vec<Values>,
}

pub(crate) struct Hub<K, T> {
    pub(crate) objects: Objects<K, T>,
    pub(crate) link: Link,
    indexes: Vec<Box<dyn AnyTable<K>>>,
    /// Sorted by id.
    queues: Vec<(QueueId, Queue<K, T>)>,
    subscriptions: u64,
    synced: bool,
    closed: bool,
    totals: Stats,
}

impl<K, T> Hub<K, T> {
    pub(crate) fn new() -> Self {
        Self {
            objects: Objects::new(),
            link: Link::default(),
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

    pub(crate) fn queue(&self, id: QueueId) -> Option<&Queue<K, T>> {
        self.queues.get(self.position(id)?).map(|(_, queue)| queue)
    }

    pub(crate) fn queue_mut(&mut self, id: QueueId) -> Option<&mut Queue<K, T>> {
        let position = self.position(id)?;
        self.queues.get_mut(position).map(|(_, queue)| queue)
    }

    /// The caller drops the queue after unlocking.
    pub(crate) fn unsubscribe(&mut self, id: QueueId) -> Option<Queue<K, T>> {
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
        self.link.cut_off = self.link.health.phase == Phase::Stopped;
        open(&mut self.queues).for_each(Queue::end_priming);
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

fn open<K, T>(queues: &mut [(QueueId, Queue<K, T>)]) -> impl Iterator<Item = &mut Queue<K, T>> {
    queues.iter_mut().map(|(_, queue)| queue).filter(|queue| !queue.is_closed())
}

impl<K: Key, T> Hub<K, T> {
    /// For a store that is still empty.
    pub(crate) fn add_index<V: Key>(&mut self, table: Table<K, V>) {
        self.indexes.push(Box::new(table));
    }

    pub(crate) fn index<V: Key>(&self, position: usize) -> Option<&Table<K, V>> {
        let table: &dyn Any = self.indexes.get(position)?.as_ref();
        table.downcast_ref()
    }

    pub(crate) fn lookup<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> Lookup<T>
    where
        K: Borrow<Q>,
    {
        match self.objects.get(key) {
            Some(stored) => Lookup::Found(Arc::clone(&stored.object)),
            None if self.synced && !self.link.cut_off && !self.objects.is_doubted(key) => {
                Lookup::Absent
            }
            None => Lookup::Unknown,
        }
    }

    /// Queues the present contents, for a queue that subscribes in the same critical section. O(n).
    pub(crate) fn introduce(&self, queue: &mut Queue<K, T>, now: Time, trash: &mut Trash<T>) {
        queue.advance(now);
        for (key, stored) in self.objects.iter() {
            queue.add(Cow::Borrowed(key), stored.added(), trash);
        }
    }

    pub(crate) fn subscribe(&mut self, mut queue: Queue<K, T>, now: Time) -> QueueId {
        if self.synced {
            queue.end_priming();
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
        trash: &mut Trash<T>,
    ) -> Written {
        let Incoming { key, state, values } = incoming;
        self.totals.writes += 1;
        let Some((written, steps)) = self.objects.put(&key, state, origin, trash) else {
            return Written::Unchanged;
        };
        for (table, values) in self.indexes.iter_mut().zip(values) {
            table.set(&key, Some(values));
        }
        if let Some(steps) = steps {
            self.publish(key, steps, now(), trash);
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
        trash: &mut Trash<T>,
    ) -> bool {
        self.totals.writes += 1;
        let steps = self.objects.delete(&key, identity, final_state, trash);
        steps.map(|steps| self.publish_deletion(key, steps, now, trash)).is_some()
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
        trash: &mut Trash<T>,
    ) -> bool {
        for _ in 0..slots {
            let Some(swept) = self.objects.sweep() else { return true };
            if let Some((key, steps)) = swept {
                *tombstones += 1;
                self.publish_deletion(key, steps, now, trash);
            }
        }
        false
    }

    /// Queues `Sync` for one key or for all, where nothing is pending.
    pub(crate) fn resync(&mut self, only: Option<&Hashed<K>>, now: Time, trash: &mut Trash<T>) {
        let objects = &self.objects;
        for queue in open(&mut self.queues) {
            queue.advance(now);
            match only {
                Some(key) => queue.resync(
                    objects.get(key.as_ref()).map(|one| (key, one.sync())).into_iter(),
                    trash,
                ),
                None => {
                    queue.resync(objects.iter().map(|(key, stored)| (key, stored.sync())), trash);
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
        steps: Steps<T>,
        now: Time,
        trash: &mut Trash<T>,
    ) {
        self.indexes.iter_mut().for_each(|table| table.set(&key, None));
        self.publish(key, steps, now, trash);
    }

    /// The last queue gets the key and the steps themselves, so with one queue nothing is cloned.
    #[inline]
    fn publish(&mut self, key: Hashed<K>, steps: Steps<T>, now: Time, trash: &mut Trash<T>) {
        self.totals.tombstones += steps.tombstones();
        let mut queues = open(&mut self.queues);
        let Some(mut queue) = queues.next() else { return steps.throw(trash) };
        for next in queues {
            queue.advance(now);
            queue.add(Cow::Borrowed(&key), steps.clone(), trash);
            queue = next;
        }
        queue.advance(now);
        queue.add(Cow::Owned(key), steps, trash);
    }
}

impl<K, T> Waitable for Hub<K, T> {
    fn work_due(&self, queue: QueueId) -> Due {
        self.queue(queue).map_or(Due::All, Queue::due)
    }

    fn signal(&self, signal: Signal) -> Option<Result<(), Closed>> {
        match signal {
            Signal::StoreSynced => verdict(self.synced, self.closed),
            Signal::QueueSynced(id) => self.queue(id)?.synced(),
            Signal::Idle(id) => verdict(self.queue(id)?.is_idle(), false),
            Signal::CaughtUp { request, queue } => {
                let queue = queue.and_then(|id| self.queue(id));
                let closed = queue.map_or(self.closed, Queue::is_closed);
                let current = self.synced && self.link.has_served(request) && !closed;
                verdict(current && queue.is_none_or(Queue::is_idle), closed)
            }
            Signal::ListWanted { after } => verdict(self.link.requested > after, self.closed),
        }
    }
}
