//! Maps the changes of a delta queue into a work queue's keys.

use std::sync::Arc;
use std::time::Duration;

use super::{WorkQueue, add};
use crate::delta::{Changes, Delta};
use crate::error::Closed;
use crate::fifo::{DeltaFifo, settle};
use crate::guard::catch;
use crate::key::Key;
use crate::options::Priority;
use crate::wait::Task;

impl<K: Key> WorkQueue<K> {
    /// Consumes `changes`, and adds the keys that `keys` gives for each object in them: the old
    /// state, the new one, and that of a deletion.
    ///
    /// It needs no thread. `keys` runs as an index function does, on the writer's thread with no
    /// lock held, so keep it quick. If it panics, the other objects are still mapped and that key
    /// is retried as any failed lease is; a clone of `changes` shows that in its stats. It ends
    /// when either queue is closed or the work queue is dropped.
    ///
    /// To know that the first list has been mapped, wait for a clone of `changes` to
    /// [sync](DeltaFifo::wait_synced). The store itself syncs a moment earlier.
    ///
    /// ```
    /// use deltafifo::{Mode, Store, WorkQueue};
    ///
    /// struct Pod { name: &'static str, owner: Option<&'static str> }
    ///
    /// let pods = Store::keyed_by(|pod: &Pod| pod.name).build();
    /// let owners = WorkQueue::new();
    /// owners.follow(pods.subscribe(Mode::Coalesce), |_name, pod| pod.owner);
    ///
    /// pods.update(Pod { name: "web-1", owner: Some("web") })?;
    /// assert_eq!(*owners.try_lease()?, "web");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn follow<J, T, I>(
        &self,
        changes: DeltaFifo<J, T>,
        keys: impl Fn(&J, &T) -> I + Send + 'static,
    ) where
        J: Key,
        T: Send + Sync + 'static,
        I: IntoIterator<Item = K>,
    {
        let monitor = Arc::clone(&self.desk.monitor);
        let follower = Task::spawn(async move {
            while let Ok(lease) = changes.lease_async().await {
                let map = |object: &Arc<T>| {
                    let mut keys = keys(lease.key(), object).into_iter();
                    keys.try_for_each(|key| add(&monitor, key, Duration::ZERO, Priority::Normal))
                };
                // One object's panic must not keep the others from being mapped.
                let outcomes = objects(&lease).map(|object| catch(|| map(object)));
                let outcome = outcomes
                    .reduce(|first, next| if matches!(first, Ok(Ok(()))) { next } else { first });
                let closed = matches!(outcome, Some(Ok(Err(Closed))));
                settle(lease, outcome.unwrap_or(Ok(Ok(()))));
                if closed {
                    return;
                }
            }
        });
        self.followers.lock().push(follower);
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
