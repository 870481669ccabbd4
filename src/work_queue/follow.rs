//! Maps the changes of a store to keys in a work queue.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::{WorkQueue, WorkQueueShared};
use crate::delta::{Changes, Delta};
use crate::error::{TimedOut, TryError};
use crate::fifo::DeltaFifo;
use crate::queue::options::{Mode, Priority, QueueOptions};
use crate::queue::scheduler::Trigger;
use crate::status::Parked;
use crate::store::Reader;
use crate::store::{Consumer, run_consumers};
use crate::util::hash::Key;
use crate::util::sync::Mutex;
use crate::util::unwind::{Panic, catch, discard};

impl<K: Key> WorkQueue<K> {
    /// Calls `keys` on each object in `store` and on each later change, and adds the keys that it
    /// returns to this queue. `keys` is called on both the old and the new state of an update, and
    /// on the last state of a deleted object. No intermediate state is skipped, because a worker
    /// may have read it from the store.
    ///
    /// This starts no thread. `keys` runs on the thread that wrote to the store, after the store is
    /// unlocked and its waiters are woken, and the write returns once its change has been mapped.
    /// Only one writer runs `keys` at a time, so it should be quick, and must not wait for another
    /// thread's write to the same store. `keys` may itself write to any store. If it panics on one
    /// object, the other objects are still mapped.
    ///
    /// A resync of the store adds the keys too, but does not shorten a backoff. Following ends when
    /// the store or the work queue is closed, or the work queue is dropped.
    ///
    /// ```
    /// use deltafifo::{Store, WorkQueue};
    ///
    /// struct Pod { name: &'static str, owner: Option<&'static str> }
    ///
    /// let pods = Store::keyed_by(|pod: &Pod| pod.name).build();
    /// let owners = WorkQueue::new();
    /// owners.follow(&pods, |_name, pod| pod.owner);
    ///
    /// pods.update(Pod { name: "web-1", owner: Some("web") })?;
    /// assert_eq!(*owners.try_lease()?, "web");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn follow<J, T, I>(
        &self,
        store: &Reader<J, T>,
        keys: impl Fn(&J, &T) -> I + Send + 'static,
    ) -> Follower<J, T>
    where
        J: Key,
        T: Send + Sync + 'static,
        I: IntoIterator<Item = K>,
    {
        let options = QueueOptions::new().backoff(Duration::ZERO, Duration::ZERO).max_attempts(1);
        let mapper = Arc::new_cyclic(|mapper: &Weak<Mapper<J, T, K, _>>| Mapper {
            changes: store.subscribe_consumer(Mode::History, options, None, Some(mapper.clone())),
            work: Arc::clone(&self.shared),
            keys: Mutex::new(Some(keys)),
        });
        let changes = mapper.changes.clone();
        self.followers.add(Arc::clone(&mapper) as _);
        if self.is_closed() {
            self.followers.end_all();
        }
        run_consumers([mapper as _]);
        Follower { changes }
    }
}

/// Owns a work queue's mappers. The stores hold only weak references to them.
pub(super) struct Followers(Mutex<Vec<Arc<dyn AnyMapper>>>);

impl Followers {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    fn add(&self, mapper: Arc<dyn AnyMapper>) {
        let mut mappers = self.0.lock();
        // Ended mappers are removed only when the list is full, and it is then left at most half
        // full. That keeps `add` amortised O(1).
        let is_full = mappers.len() == mappers.capacity();
        let ended: Vec<_> = match is_full {
            true => mappers.extract_if(.., |mapper| mapper.has_ended()).collect(),
            false => Vec::new(),
        };
        if is_full {
            let kept = mappers.len();
            mappers.reserve(kept);
        }
        mappers.push(mapper);
        drop(mappers);
        ended.into_iter().for_each(discard);
    }

    pub(super) fn end_all(&self) {
        let mappers = std::mem::take(&mut *self.0.lock());
        for mapper in mappers {
            mapper.end();
            discard(mapper);
        }
    }
}

impl Drop for Followers {
    fn drop(&mut self) {
        self.end_all();
    }
}

trait AnyMapper: Send + Sync {
    /// Stops the mapper, even if a [`Follower`] still holds its queue.
    fn end(&self);
    fn has_ended(&self) -> bool;
}

/// Passes one store's changes to the user's function, and adds the results to a work queue.
struct Mapper<J, T, K, F> {
    changes: DeltaFifo<J, T>,
    work: Arc<WorkQueueShared<K>>,
    /// The user's function, behind a lock because it need not be `Sync`. `None` after the end.
    keys: Mutex<Option<F>>,
}

impl<J: Key, T: Send + Sync + 'static, K: Key, F: Send> AnyMapper for Mapper<J, T, K, F> {
    fn end(&self) {
        self.changes.close();
        self.changes.try_iter().for_each(drop);
    }

    fn has_ended(&self) -> bool {
        self.changes.is_finished()
    }
}

impl<J, T, K, F, I> Consumer for Mapper<J, T, K, F>
where
    J: Key,
    T: Send + Sync + 'static,
    K: Key,
    F: Fn(&J, &T) -> I + Send,
    I: IntoIterator<Item = K>,
{
    fn catch_up(&self) {
        let mut turn = self.keys.lock();
        while let Some(keys) = &*turn {
            match self.changes.try_lease() {
                Ok(lease) => {
                    let outcome = self.map(keys, &lease);
                    lease.finish(outcome);
                }
                Err(TryError::Empty) => break,
                Err(TryError::Closed) => discard(turn.take()),
            }
        }
    }
}

impl<J, T, K: Key, F: Fn(&J, &T) -> I, I: IntoIterator<Item = K>> Mapper<J, T, K, F> {
    /// Maps every object, even after the function has panicked on one, and returns the first panic.
    fn map(&self, keys: &F, changes: &Changes<J, T>) -> Result<(), Panic> {
        let mut outcome = Ok(());
        for delta in changes {
            let (old, trigger) = match delta {
                Delta::Updated { old, .. } => (Some(old), Trigger::Change),
                Delta::Sync(_) => (None, Trigger::Resync),
                Delta::Added(_) | Delta::Deleted(_) => (None, Trigger::Change),
            };
            for object in old.into_iter().chain([delta.object()]) {
                outcome = outcome.and(catch(|| {
                    let mut keys = keys(changes.key(), object).into_iter();
                    // A work queue that is closed has already ended its mappers.
                    let _ = keys.try_for_each(|key| self.work.add(key, trigger, Priority::Normal));
                }));
            }
        }
        outcome
    }
}

/// A handle for observing one [`WorkQueue::follow`]. Dropping it does not stop the following.
pub struct Follower<K, T> {
    changes: DeltaFifo<K, T>,
}

impl<K: Key, T: Send + Sync + 'static> Follower<K, T> {
    /// Waits until every change so far has been mapped. A change is visible in the store just
    /// before it is mapped, so a one-off job should call this before it closes the work queue.
    ///
    /// # Errors
    ///
    /// Returns [`TimedOut`] if `timeout` passes first.
    pub fn wait_idle(&self, timeout: Duration) -> Result<(), TimedOut> {
        self.changes.wait_idle(timeout)
    }

    /// The async version of [`wait_idle`](Self::wait_idle). Cancel-safe.
    ///
    /// # Errors
    ///
    /// Returns [`TimedOut`] if `timeout` passes first.
    pub async fn wait_idle_async(&self, timeout: Duration) -> Result<(), TimedOut> {
        self.changes.wait_idle_async(timeout).await
    }

    /// Returns the changes on which the mapping function panicked. Each is mapped again the next
    /// time that its object changes.
    #[must_use]
    pub fn parked(&self) -> Vec<Parked<Changes<K, T>>> {
        self.changes.parked()
    }
}

impl<K, T> Clone for Follower<K, T> {
    fn clone(&self) -> Self {
        Self { changes: self.changes.clone() }
    }
}

impl<K, T> fmt::Debug for Follower<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Follower").field(&self.changes).finish()
    }
}

#[cfg(test)]
mod tests {
    use crate::{Store, WorkQueue};

    #[test]
    fn nothing_piles_up_for_stores_that_are_gone() {
        let (work, kept) = (WorkQueue::new(), Store::keyed_by(|n: &u8| *n).build());
        work.follow(&kept, |&n, _| [n]);
        for _ in 0..100 {
            work.follow(&Store::keyed_by(|n: &u8| *n).build(), |&n, _| [n]);
        }
        assert!(work.followers.0.lock().len() <= 4);
        kept.update(7).unwrap();
        assert_eq!(*work.try_lease().unwrap(), 7);
    }
}
