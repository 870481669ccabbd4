//! Subscribers that receive a store's raw commits, and the reads that such subscribers need.

use std::hash::Hash;
use std::sync::{Arc, Weak};

use super::commit::{Commit, Stored};
use super::consumers::Consumer;
use super::state::{Coverage, IndexId, Locator, StoreStatus, value_hash};
use super::subscribers::{AfterUnlock, Batch, Start, Subscriber, Subscription};
use super::{Reader, Snapshot};
use crate::util::hash::{Hashed, Key};
use crate::util::sync::Mutex;
use crate::util::unwind::contain;
use crate::wait::Unlock;

/// Receives each commit of a store, in order, before the write returns.
pub(crate) trait Observer<K, T>: Send + Sync + 'static {
    /// Runs under the store's lock, before any read can see the commit. It must not run user code.
    fn record(&self, commit: &Commit<K, T>);

    /// Runs after the store is unlocked, for one commit at a time.
    fn committed(&self, commit: &Commit<K, T>);

    /// Runs when the [`StoreStatus`] has changed, after the commits that preceded the change.
    fn status_changed(&self, status: StoreStatus);
}

/// The commits that have not been passed to an observer yet.
struct Inbox<K, T, O> {
    observer: O,
    pending: Mutex<(Vec<Commit<K, T>>, StoreStatus)>,
    /// The status that the observer last received. Its lock lets one writer at a time call the
    /// observer.
    turn: Mutex<StoreStatus>,
}

impl<K: Key, T: Send + Sync, O: Observer<K, T>> Subscriber<K, T> for Inbox<K, T, O> {
    fn receive(&self, batch: Batch<'_, K, T>, _: &mut AfterUnlock<T>) {
        let mut pending = self.pending.lock();
        batch.commits.for_each(|commit| {
            let commit = commit.into_owned();
            self.observer.record(&commit);
            pending.0.push(commit);
        });
        pending.1 = batch.status;
    }
}

impl<K: Key, T: Send + Sync, O: Observer<K, T>> Consumer for Inbox<K, T, O> {
    fn catch_up(&self) {
        let mut told = self.turn.lock();
        let mut pending = self.pending.lock();
        let (commits, status) = (std::mem::take(&mut pending.0), pending.1);
        drop(pending);
        for commit in commits {
            contain(|| self.observer.committed(&commit));
            commit.change.defer_drop(&mut Default::default());
        }
        if std::mem::replace(&mut *told, status) != status {
            self.observer.status_changed(status);
        }
    }
}

impl<K, T, O> Drop for Inbox<K, T, O> {
    fn drop(&mut self) {
        let commits = std::mem::take(&mut self.pending.lock().0);
        commits.into_iter().for_each(|commit| commit.change.defer_drop(&mut Default::default()));
    }
}

/// Identifies a store, for as long as a handle to that store is held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct StoreId(usize);

impl<K: Key, T> Reader<K, T> {
    pub(crate) fn id(&self) -> StoreId {
        StoreId(std::ptr::from_ref(self.shared()).addr())
    }

    pub(crate) fn observe(&self, start: Start, observer: impl Observer<K, T>) -> Subscription<K, T>
    where
        T: Send + Sync + 'static,
    {
        let (pending, turn) = (Mutex::new(Default::default()), Mutex::new(StoreStatus::default()));
        let inbox = Arc::new(Inbox { observer, pending, turn });
        let consumer: Weak<dyn Consumer> = Arc::downgrade(&inbox) as _;
        self.shared()
            .write(Unlock::Fast, |state, _| state.indexes_mut().report_values(self.hasher()));
        self.add_subscriber(inbox, Some(consumer), start)
    }

    /// Returns the hash that represents this value of this index in a commit.
    pub(crate) fn index_value_hash<Q: Hash + ?Sized>(&self, index: IndexId, value: &Q) -> u64 {
        value_hash(self.hasher(), index, value)
    }

    /// Returns `true` if no filter may hide this update. This runs user code.
    pub(crate) fn is_lifecycle_change(&self, old: &T, new: &T) -> bool {
        self.shared().lifecycle.is_some_and(|differs| differs(old, new))
    }

    /// Returns the name of the key's partition, or `None` if the store is not split.
    pub(crate) fn partition_name<'a>(&self, key: &'a K) -> Option<&'a str> {
        if let Locator::Named(name) = self.locate(key) { Some(name) } else { None }
    }

    /// Asks every source for a list, and returns a number for the `since` of later reads.
    pub(crate) fn request_catch_up(&self) -> u64 {
        self.shared().write(Unlock::Fast, |state, _| state.request_list(None))
    }

    /// Returns the state stored under `key`, and how far that state, or its absence, can be
    /// trusted.
    pub(crate) fn read_key(&self, key: Hashed<&K>, since: u64) -> (Option<Stored<T>>, Coverage) {
        let locator = self.locate(key.key);
        self.shared()
            .read(|state| (state.get(key).cloned(), state.key_coverage(key, locator, since)))
    }

    /// Returns a snapshot if the partition of `near` is current. If `near` is `None`, every
    /// partition must be current.
    pub(crate) fn read_all(&self, near: Option<&K>, since: u64) -> Option<Snapshot<K, T>> {
        let near = near.map(|key| (key, self.locate(key)));
        self.shared().read(|state| {
            let coverage = match near {
                Some((key, locator)) => state.partition_coverage(key, locator, since),
                None => state.coverages(since).min().unwrap_or(Coverage::Missing),
            };
            (coverage == Coverage::Current).then(|| Snapshot::new(state, self.hasher()))
        })
    }

    /// Returns `true` if any partition has synced, and has completed a list after request `since`.
    pub(crate) fn has_any_listed(&self, since: u64) -> bool {
        self.shared().read(|state| state.coverages(since).any(|it| it >= Coverage::Doubtful))
    }
}
