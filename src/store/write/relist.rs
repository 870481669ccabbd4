//! Applies a complete list to a store, either in one step or item by item.

use std::fmt;

use super::{Batch, IntoPrepared, ListReport, Prepared, Sweep, Undecodable, Write, hand_back};
use crate::error::{Closed, ListError, PushError, Refused, ReplaceError, WriteError};
use crate::store::state::{Freshness, ListId, Origin};
use crate::store::{STEP, Store};
use crate::util::hash::Key;
use crate::util::log::log;

/// A list that is applied to the store item by item, so that it is never held in memory twice.
///
/// Only a complete list proves that an object is absent. So nothing is deleted until
/// [`commit`](Self::commit), and dropping the relist deletes nothing. While the relist is open,
/// direct writes to the store take precedence over it. A key that was updated meanwhile is neither
/// overwritten by the list nor deleted by the commit, and the list does not bring back an object
/// that was deleted meanwhile.
///
/// ```
/// let store = deltafifo::Store::keyed_by(|name: &String| name.clone()).build();
/// store.update("stale".to_owned())?;
///
/// let mut relist = store.relist();
/// relist.push("listed".to_owned())?;
/// store.update("live".to_owned())?;
/// let report = relist.commit()?;
///
/// assert!(report.refused.is_empty());
/// assert_eq!(store.keys(), ["listed", "live"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a relist deletes nothing and syncs nothing until it is committed"]
pub struct Relist<K, T> {
    store: Store<K, T>,
    id: ListId,
    refused: Vec<WriteError<K, T>>,
}

impl<K: Key, T> Store<K, T> {
    /// Begins a list that is applied item by item. Any earlier [`Relist`] that is still open fails
    /// from now on with [`ListError::Overtaken`]. Like a clone of the store, the returned relist
    /// keeps the store open.
    pub fn relist(&self) -> Relist<K, T> {
        self.begin_relist(Freshness::Newest)
    }

    pub(crate) fn begin_relist(&self, freshness: Freshness) -> Relist<K, T> {
        let id = self.shared.write(|state| state.begin_list(self.partition, freshness));
        Relist { store: self.clone(), id, refused: Vec::new() }
    }

    /// Applies a complete list atomically. Stored keys that are missing from the list are deleted
    /// with tombstones, in the order in which they were first stored. This overtakes any open
    /// [`relist`](Self::relist).
    ///
    /// A refused item does not fail the call, but is returned in the report. The lock is held for
    /// O(list + store), so prefer `relist` for a large list or store.
    ///
    /// # Errors
    ///
    /// Fails if the store is closed. The error holds all the objects.
    pub fn replace(
        &self,
        list: impl IntoIterator<Item = T>,
    ) -> Result<ListReport<K, T>, ReplaceError<K, T>> {
        let mut items = Vec::from_iter(list.into_iter().map(|object| object.into_prepared(self)));
        let Ok(store) = self.lock_for(&mut items, None) else {
            let errors = items.into_iter().filter_map(Prepared::into_error);
            let objects = errors.map(|error| error.into_object().into_object());
            return Err(Refused::new(Closed, None, None, objects.collect()));
        };
        let report = self.shared.write_locked(store, false, |state| {
            let partition = self.partition;
            state.begin_list(partition, Freshness::Newest);
            let errors = items.into_iter().map(|item| self.apply(item, Origin::List, state));
            let refused = errors.filter_map(Result::err).map(hand_back).collect();
            let sweep = state.sweep(partition, usize::MAX);
            ListReport { refused, sweep: sweep.unwrap_or(Sweep::Done { tombstones: 0 }) }
        });
        self.log_complete(report.sweep);
        Ok(report)
    }

    fn log_complete(&self, sweep: Sweep) {
        log!(DEBUG, self.name(), "a list is complete: {sweep}");
    }
}

impl<K: Key, T> Relist<K, T> {
    /// Applies one item of the list to the store. O(1).
    ///
    /// If the store's functions refuse the item, this still returns `Ok`, so that `?` does not
    /// abort the list because of one bad object. The item is added to [`refused`](Self::refused),
    /// and later to the report.
    ///
    /// # Errors
    ///
    /// Fails if a newer list has begun, or the store is closed.
    #[inline]
    pub fn push(&mut self, object: T) -> Result<(), PushError<K, T>> {
        match self.store.write_one(object.into_prepared(&self.store), Some(self.id)) {
            Ok(_) => {}
            Err((error, None)) => self.refused.push(hand_back(error)),
            Err((error, Some(kind))) => return Err(error.convert(kind, Write::into_object)),
        }
        Ok(())
    }

    /// Empties `items` for a source, which needs no refused object back. The store still records those.
    pub(crate) fn push_all(&mut self, items: &mut Batch<K, T>) -> Result<(), ListError> {
        self.store.write_all(items, Some(self.id), &mut Vec::new(), |_| ())
    }

    /// Reports an item of the list that could not be decoded.
    ///
    /// # Errors
    ///
    /// Fails if a newer list has begun, or the store is closed.
    pub fn refuse(&mut self, item: Undecodable<K>) -> Result<(), ListError> {
        self.push_all(&mut Batch::from_iter([item.prepare(&self.store)]))
    }

    /// Returns the pushed objects that have been refused so far.
    pub fn refused(&self) -> &[WriteError<K, T>] {
        &self.refused
    }

    /// Declares the list complete, and marks the store as synced. Stored keys that were missing
    /// from the list are deleted with tombstones, in the order in which they were first stored.
    /// This takes O(the partition's objects), in short steps between which readers and writers can run.
    ///
    /// # Errors
    ///
    /// Fails if a newer list has begun, or the store is closed. If that happens partway through,
    /// the keys that were already deleted stay deleted.
    pub fn commit(mut self) -> Result<ListReport<K, T>, ListError> {
        loop {
            if let Some(sweep) = self.commit_step()? {
                return Ok(ListReport { refused: std::mem::take(&mut self.refused), sweep });
            }
        }
    }

    /// Runs one step of [`commit`](Self::commit). Returns `Some` once the list is complete.
    pub(crate) fn commit_step(&mut self) -> Result<Option<Sweep>, ListError> {
        let partition = self.store.partition;
        let sweep = self.store.shared.write_fairly(|state| {
            state.check_open(partition, Some(self.id))?;
            Ok(state.sweep(partition, STEP))
        })?;
        Ok(sweep.inspect(|&sweep| self.store.log_complete(sweep)))
    }
}

impl<K, T> Drop for Relist<K, T> {
    fn drop(&mut self) {
        let Self { store, id, .. } = self;
        store.shared.monitor.write(|state| state.abandon_list(store.partition, *id));
    }
}

impl<K: fmt::Debug, T> fmt::Debug for Relist<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relist")
            .field("store", &self.store)
            .field("refused", &self.refused)
            .finish_non_exhaustive()
    }
}
