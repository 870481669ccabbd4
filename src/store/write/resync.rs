//! Queues a `Sync` for every stored key, in short steps.

use std::sync::Arc;

use crate::error::Closed;
use crate::store::state::{PartitionId, SharedObjects};
use crate::store::{Reader, STEP, Store, Subscriber};
use crate::util::hash::Key;
use crate::util::map::Position;
use crate::wait::Unlock;

/// A resync in progress.
pub(crate) struct Resync<K, T> {
    store: Reader<K, T>,
    partition: PartitionId,
    step: ResyncStep<K, T>,
}

enum ResyncStep<K, T> {
    /// These subscribers have not finished `prepare_resync` yet.
    Preparing(Vec<Arc<dyn Subscriber<K, T>>>),
    Syncing(SharedObjects<K, T>, Position),
    /// Retries the keys that are still parked. Their deltas end in a deletion, so they got no
    /// `Sync`. Each subscriber is paired with the number of keys that it has left to retry.
    Retrying(Vec<(Arc<dyn Subscriber<K, T>>, usize)>),
}

/// Whether a resync needs more steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResyncProgress {
    Unfinished,
    Finished,
}

impl<K: Key, T> Store<K, T> {
    /// Queues a `Sync` with the current object for each stored key that has no pending delta, and
    /// gives parked keys another attempt. A key that is backing off keeps waiting.
    ///
    /// On a [partition](crate::Partitions)'s handle, this queues `Sync` only for that partition's
    /// keys, so that each source's periodic resync covers its own objects. It still retries the
    /// parked keys of all partitions.
    ///
    /// This takes O(n) per queue, in short steps between which readers and writers can run.
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] if the store is closed.
    pub fn resync(&self) -> Result<(), Closed> {
        let mut resync = self.begin_resync();
        while resync.step()? == ResyncProgress::Unfinished {}
        Ok(())
    }

    pub(crate) fn begin_resync(&self) -> Resync<K, T> {
        Resync {
            store: self.reader(),
            partition: self.partition,
            step: ResyncStep::Preparing(self.subscribers()),
        }
    }
}

impl<K: Key, T> Resync<K, T> {
    /// Does a bounded amount of work.
    pub(crate) fn step(&mut self) -> Result<ResyncProgress, Closed> {
        let (shared, partition) = (self.store.shared(), self.partition);
        match &mut self.step {
            ResyncStep::Preparing(subscribers) => {
                subscribers.pop_if(|subscriber| subscriber.prepare_resync() < STEP);
                if subscribers.is_empty() {
                    let objects = shared.read(|state| state.share_objects());
                    self.step = ResyncStep::Syncing(objects, Position::default());
                }
            }
            ResyncStep::Syncing(objects, next) => {
                let keys = std::iter::from_fn(|| objects.next_from(next)).map(|(key, _)| key);
                let count =
                    shared.write(Unlock::Fair, |state, out| match state.status().closed {
                        true => Err(Closed),
                        false => Ok(keys
                            .take(STEP)
                            .inspect(|key| state.resync(partition, key, out))
                            .count()),
                    })?;
                if count < STEP {
                    let now = shared.clock.now();
                    let parked = |queue: Arc<dyn Subscriber<K, T>>| {
                        (Arc::clone(&queue), queue.stats(now).parked)
                    };
                    let all = self.store.subscribers().into_iter().map(parked);
                    self.step =
                        ResyncStep::Retrying(all.filter(|&(_, parked)| parked > 0).collect());
                }
            }
            ResyncStep::Retrying(subscribers) => {
                let Some((subscriber, left)) = subscribers.last_mut() else {
                    return Ok(ResyncProgress::Finished);
                };
                subscriber.retry_parked(STEP.min(*left), shared.clock.now());
                *left = left.saturating_sub(STEP);
                subscribers.pop_if(|(_, left)| *left == 0);
                // Let followers map the retried changes now, instead of after the next write.
                self.store.run_consumers();
            }
        }
        Ok(ResyncProgress::Unfinished)
    }
}
