//! Maps the changes of a store to keys in a work queue.

use std::sync::Arc;

use super::WorkQueue;
use crate::queue::options::Priority;
use crate::queue::scheduler::Trigger;
use crate::store::{After, Message, Observer, Reader, Segment, Start};
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::sync::Mutex;
use crate::util::unwind::catch;

impl<K: Key> WorkQueue<K> {
    /// Calls `keys` on each object in `store` and on each later change, and adds the keys that it
    /// returns to this queue. `keys` is called on both the old and the new state of each
    /// change, where a deletion's new state is the last known one. No intermediate state is skipped, because a worker
    /// may have read it from the store.
    ///
    /// This starts no thread. `keys` runs on the thread that wrote to the store, after the store is
    /// unlocked and its waiters are woken, and the write returns once its change has been mapped.
    /// Only one writer runs `keys` at a time, so it should be quick, and must not wait for another
    /// thread's write to the same store. `keys` may itself write to any store. If it panics on one
    /// object, that is logged, and the other objects are still mapped.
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
    pub fn follow<J, T, I>(&self, store: &Reader<J, T>, keys: impl Fn(&J, &T) -> I + Send + 'static)
    where
        J: Key,
        T: Send + Sync + 'static,
        I: IntoIterator<Item = K>,
    {
        if self.is_closed() {
            return;
        }
        // With the queue's own list of followers, the mapper would keep itself alive.
        let work = Self { followers: Arc::new(Mutex::new(Vec::new())), ..self.clone() };
        let follower = store.observe(Start::Existing, Mapper { work, keys: Mutex::new(keys) });
        let mut followers = self.followers.lock();
        // Those that have ended are removed only when the list is full, which keeps this amortised O(1).
        let checked = if followers.len() == followers.capacity() { followers.len() } else { 0 };
        let _ended = Vec::from_iter(followers.extract_if(..checked, |other| other.has_ended()));
        followers.reserve(checked / 2);
        followers.push(follower);
        drop(followers);
        if self.is_closed() {
            self.close();
        }
    }
}

/// Passes one store's changes to the user's function, and adds the results to a work queue.
struct Mapper<K, F> {
    work: WorkQueue<K>,
    /// It is behind a lock because it need not be `Sync`.
    keys: Mutex<F>,
}

impl<J: Key, T, K: Key, F, I> Observer<J, T> for Mapper<K, F>
where
    F: Fn(&J, &T) -> I + Send + 'static,
    I: IntoIterator<Item = K>,
{
    fn observe(&self, segment: &mut Segment<J, T>) {
        let (work, keys) = (&self.work, self.keys.lock());
        for (_, message) in segment {
            let Message::Commit(commit) = message else { continue };
            let is_sync = commit.change.after == After::Same;
            let trigger = if is_sync { Trigger::Resync } else { Trigger::Change };
            let (key, change) = (&commit.key.key, &commit.change);
            for object in change.before.iter().filter(|_| !is_sync).chain([&change.object]) {
                let add = |mapped| work.add_as(mapped, trigger, Priority::Normal);
                if let Err(panic) = catch(|| keys(key, object).into_iter().try_for_each(add)) {
                    log!(ERROR, work.shared.name, "the mapping of {key:?} {panic}");
                }
            }
        }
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
        assert!(work.followers.lock().len() <= 4);
        kept.update(7).unwrap();
        assert_eq!(*work.try_lease().unwrap(), 7);
    }
}
