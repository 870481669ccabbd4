//! Writes, single and in batches. Each runs the user's functions, and then locks for one short step.

mod pipeline;
mod refusal;
mod relist;
mod report;
mod resync;

use std::borrow::Borrow;

use pipeline::Unwritten;
pub(super) use pipeline::{IndexFn, Pipeline, index_fn, run};
pub(crate) use pipeline::{IntoPrepared, Prepared};
pub use refusal::Undecodable;
#[cfg(feature = "controller")]
pub(crate) use refusal::key_text;
pub use relist::Relist;
pub use report::{ListReport, Sweep};
pub(crate) use resync::Resync;
use smallvec::SmallVec;

use super::Store;
use super::shared::StoreLock;
use super::state::{IndexId, ListId, Origin, StoreState};
use crate::error::{Closed, ListError, WriteError};
use crate::status::Written;
use crate::util::hash::Key;

/// How many writes of a batch are applied while the store is locked once.
pub(crate) const BATCH: usize = 64;

/// The writes of one such step. For a block of this size, glibc would first merge all small free blocks.
pub(crate) type Batch<K, T> = SmallVec<[Prepared<K, T>; BATCH]>;

/// One change in a [batch](Store::write_batch).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write<K, T> {
    /// Acts like [`Store::update`].
    Update(T),
    /// Acts like [`Store::delete`].
    Delete(T),
    /// Acts like [`Store::delete_key`].
    DeleteKey(K),
}

/// The second part is `Some` if the store or the list was closed, and the object is not at fault.
type Rejected<K, T> = (Box<Unwritten<K, T>>, Option<ListError>);

impl<K, T> Write<K, T> {
    #[expect(clippy::unreachable, reason = "an error holds the write that was passed in")]
    fn into_object(self) -> T {
        let (Self::Update(object) | Self::Delete(object)) = self else { unreachable!() };
        object
    }
}

impl<K: Key, T> Store<K, T> {
    /// Adds or updates an object. Use it for both the ADDED and the MODIFIED events of a watch.
    ///
    /// Never pass it the server's response to one of your own writes. That response can be older
    /// than what the watch has already delivered, so it could bring a deleted object back. To read
    /// your own write, use [`wait_for_version`](crate::Reader::wait_for_version).
    ///
    /// # Errors
    ///
    /// Fails if one of the store's functions fails or panics, the key belongs to another partition,
    /// or the store is closed. The stored object, the indexes and the queues are then unchanged,
    /// and the error holds the object.
    #[inline]
    pub fn update(&self, object: T) -> Result<Written, WriteError<K, T>> {
        self.write_one(object.into_prepared(self), None).map_err(|(error, _)| hand_back(error))
    }

    /// Deletes an object, given its final state. Returns `false` if the store holds nothing under
    /// that key, or holds an object with another identity.
    ///
    /// If the transform fails, the object is still deleted, and consumers receive a tombstone.
    ///
    /// # Errors
    ///
    /// Fails if the key function or the identity function fails or panics, the key belongs to
    /// another partition, or the store is closed.
    pub fn delete(&self, object: T) -> Result<bool, WriteError<K, T>> {
        let written = self.write_one(self.prepare_write(Write::Delete(object)), None);
        written.map(|written| written != Written::Unchanged).map_err(|(error, _)| hand_back(error))
    }

    /// Deletes the object under `key`, whatever its identity. Consumers receive a tombstone.
    /// Returns `false` if there was no such object.
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] if the store is closed.
    pub fn delete_key<Q>(&self, key: &Q) -> Result<bool, Closed>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + ?Sized,
    {
        match self.write_one(self.prepare_write(Write::DeleteKey(key.to_owned())), None) {
            Err((_, Some(_))) => Err(Closed),
            written => Ok(written.is_ok_and(|written| written != Written::Unchanged)),
        }
    }

    /// Applies many writes in order, with the same result as one call for each, but faster. Up to 64
    /// of them share one lock and one wake-up, and are applied before the iterator is asked for more.
    /// So pass what has already arrived, and not an iterator that waits.
    ///
    /// Returns an error for each write that was refused, which holds that write. The others go ahead.
    ///
    /// ```
    /// use deltafifo::{Store, Write};
    ///
    /// let ports = Store::builder(|port: &&str| port.parse::<u16>()).build();
    /// let refused = ports.write_batch(["80", "http", "443"].map(Write::Update));
    /// assert_eq!(refused[0].object(), &Write::Update("http"));
    /// assert_eq!(ports.keys(), [80, 443]);
    /// ```
    #[must_use = "it holds the writes that were refused"]
    pub fn write_batch(
        &self,
        writes: impl IntoIterator<Item = Write<K, T>>,
    ) -> Vec<WriteError<K, Write<K, T>>> {
        let mut writes = writes.into_iter().map(|write| self.prepare_write(write)).fuse();
        let (mut batch, mut errors) = (Batch::new(), Vec::new());
        loop {
            batch.extend(writes.by_ref().take(BATCH));
            if batch.is_empty() {
                return errors;
            }
            let _ = self.write_all(&mut batch, None, &mut errors, |_| ());
        }
    }

    /// Reports a watch event whose object could not be decoded. If the event is a deletion, call
    /// [`delete_key`](Self::delete_key) instead.
    pub fn refuse(&self, object: Undecodable<K>) {
        let _ = self.write_one(object.prepare(self), None);
    }

    /// Applies a write of the user's, as an item of `list` if one is given. An error comes with the
    /// reason why the store or the list is not open, if that is so.
    #[inline(always)]
    fn write_one(
        &self,
        mut write: Prepared<K, T>,
        list: Option<ListId>,
    ) -> Result<Written, Rejected<K, T>> {
        match self.lock_for(std::slice::from_mut(&mut write), list) {
            Ok(store) => self.shared.write_locked(store, false, |state| {
                self.apply(write, Origin::of(list), state).map_err(|error| (error, None))
            }),
            Err(why) => {
                write.into_error().map_or(Ok(Written::Unchanged), |it| Err((it.into(), Some(why))))
            }
        }
    }

    /// Empties `writes` in one critical section, and calls `after` there for each.
    pub(super) fn write_all(
        &self,
        writes: &mut Batch<K, T>,
        list: Option<ListId>,
        errors: &mut Vec<Unwritten<K, T>>,
        mut after: impl FnMut(&mut StoreState<K, T>),
    ) -> Result<(), ListError> {
        let store = self.lock_for(writes, list);
        let store = store
            .inspect_err(|_| errors.extend(writes.drain(..).filter_map(Prepared::into_error)))?;
        self.shared.write_locked(store, false, |state| {
            if writes.len() > 1 {
                state.prefetch(writes.iter().filter_map(Prepared::key));
            }
            for write in writes.drain(..) {
                errors.extend(self.apply(write, Origin::of(list), state).err().map(|it| *it));
                after(state);
            }
        });
        Ok(())
    }

    /// A deletion counts as [`Written::Updated`] if the store held the object.
    #[inline(always)]
    fn apply(
        &self,
        write: Prepared<K, T>,
        origin: Origin,
        state: &mut StoreState<K, T>,
    ) -> Result<Written, Box<Unwritten<K, T>>> {
        match write {
            Prepared::Update(incoming) => Ok(state.put(self.partition, incoming, origin)),
            Prepared::Delete { key, identity, object, is_final } => {
                let final_state = object.as_ref().filter(|_| is_final);
                let was_held = state.delete(self.partition, key, identity, final_state);
                state.out.displaced.extend(object);
                Ok(if was_held { Written::Updated } else { Written::Unchanged })
            }
            Prepared::Refused(record, error) => {
                state.refuse(self.partition, record.map(|record| *record), origin);
                error.map_or(Ok(Written::Unchanged), Err)
            }
        }
    }

    /// Locks the store for these writes, if it and `list` are open.
    ///
    /// Before locking, it runs each late index on their objects. If another late index was added
    /// meanwhile, it unlocks, runs that index too, and tries again.
    #[inline(always)]
    fn lock_for(
        &self,
        writes: &mut [Prepared<K, T>],
        list: Option<ListId>,
    ) -> Result<StoreLock<'_, K, T>, ListError> {
        let mut known = IndexId::default();
        loop {
            self.shared.late_indexes.run_after(&mut known, writes);
            let store = self.shared.monitor.lock();
            store.check_open(self.partition, list)?;
            if store.indexes.newest_late() <= known {
                return Ok(store);
            }
        }
    }
}

#[cold]
#[expect(clippy::boxed_local, reason = "the box keeps the result of a write small")]
fn hand_back<K, T>(error: Box<Unwritten<K, T>>) -> WriteError<K, T> {
    let kind = error.kind();
    error.convert(kind, Write::into_object)
}
