//! Maps the changes of a store into a work queue's keys.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{WorkQueue, add};
use crate::delta::{Changes, Delta};
use crate::error::{Closed, TimedOut};
use crate::fifo::DeltaFifo;
use crate::queue::options::{Mode, Priority, QueueOptions};
use crate::queue::workers::settle;
use crate::status::Parked;
use crate::store::Reader;
use crate::util::hash::Key;
use crate::util::unwind::{catch, discard};
use crate::wait::Task;

impl<K: Key> WorkQueue<K> {
    /// Adds the keys that `keys` gives for each object in `store`, and from then on for each change:
    /// for its old state, its new one, and that of a deletion. No state is skipped, since a worker
    /// may have seen it in the store.
    ///
    /// It needs no thread. `keys` runs as an index function does, on a writer's thread with no lock
    /// held, so keep it quick. If it panics, the other objects are still mapped. It ends when the
    /// store or the work queue is closed, or the work queue is dropped.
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
        let changes = store.subscribe_with(Mode::History, options);
        let (feed, monitor) = (Feed(changes.clone()), Arc::clone(&self.shared.monitor));
        let task = Task::spawn(async move {
            while let Ok(lease) = feed.0.lease_async().await {
                let map = |object: &Arc<T>| {
                    let mut keys = keys(lease.key(), object).into_iter();
                    keys.try_for_each(|key| add(&monitor, key, Duration::ZERO, Priority::Normal))
                };
                // One object's panic must not keep the others from being mapped.
                let outcomes = objects(&lease).map(|object| catch(|| map(object)));
                let outcome = outcomes
                    .reduce(|first, next| if matches!(first, Ok(Ok(()))) { next } else { first });
                if let Some(Ok(Err(Closed))) = outcome {
                    return lease.done();
                }
                settle(lease, outcome.unwrap_or(Ok(Ok(()))));
            }
        });
        let mut followers = self.followers.lock();
        followers.retain(|task| !task.has_ended());
        followers.push(task);
        Follower { changes }
    }
}

fn objects<K, T>(changes: &Changes<K, T>) -> impl Iterator<Item = &Arc<T>> {
    changes.iter().flat_map(|delta| {
        let old = match delta {
            Delta::Updated { old, .. } => Some(old),
            _ => None,
        };
        old.into_iter().chain([delta.object()])
    })
}

/// Ends the subscription along with its consumer, even if a [`Follower`] is still held.
struct Feed<K: Key, T: Send + Sync + 'static>(DeltaFifo<K, T>);

impl<K: Key, T: Send + Sync + 'static> Drop for Feed<K, T> {
    fn drop(&mut self) {
        self.0.close();
        self.0.try_iter().for_each(discard);
    }
}

/// A view of one [`WorkQueue::follow`], which goes on whether or not this is kept.
pub struct Follower<K, T> {
    changes: DeltaFifo<K, T>,
}

impl<K: Key, T: Send + Sync + 'static> Follower<K, T> {
    /// Waits until every change so far has been mapped. A change shows in the store a moment
    /// earlier, so a job that runs once calls this before it closes the work queue.
    ///
    /// # Errors
    ///
    /// If the time-out ends first.
    pub fn wait_idle(&self, timeout: Duration) -> Result<(), TimedOut> {
        self.changes.wait_idle(timeout)
    }

    /// [`wait_idle`](Self::wait_idle) for a task. Cancel-safe.
    ///
    /// # Errors
    ///
    /// If the time-out ends first.
    pub async fn wait_idle_async(&self, timeout: Duration) -> Result<(), TimedOut> {
        self.changes.wait_idle_async(timeout).await
    }

    /// The changes that the mapping panicked on. Each is mapped again when its object changes.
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
        for _ in 0..10 {
            work.follow(&Store::keyed_by(|n: &u8| *n).build(), |&n, _| [n]);
        }
        assert_eq!(work.followers.lock().len(), 2);
        kept.update(7).unwrap();
        assert_eq!(*work.try_lease().unwrap(), 7);
    }
}
