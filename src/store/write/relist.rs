//! Applies a complete list to a store, either in one step or item by item.

use std::fmt;

use super::{IntoPrepared, ListReport, Prepared, Sweep, Undecodable, hand_back, nothing, reclaim};
use crate::error::{Closed, ListError, PushError, Refused, ReplaceError, WriteError};
use crate::store::state::{Freshness, ListId, Origin};
use crate::store::{STEP, Store};
use crate::util::hash::Key;
use crate::util::log::log;
use crate::wait::Unlock;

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

    pub(in crate::store) fn begin_relist(&self, freshness: Freshness) -> Relist<K, T> {
        let id = self
            .shared()
            .write(Unlock::Fast, |state, _| state.begin_list(self.partition, freshness));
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
        let prepare = |object: T| match object.into_prepared(self) {
            Prepared::Accepted(incoming) => Ok(incoming),
            Prepared::Refused(refused) => Err(Box::new((self.report(refused.0), refused.1))),
        };
        let mut items: Vec<_> = list.into_iter().map(prepare).collect();
        let locked = self.lock_indexed(None, |index| {
            items.iter_mut().flatten().for_each(|incoming| index.add_values(incoming));
        });
        let Ok(store) = locked else {
            let objects = items.into_iter().map(|item| match item {
                Ok(incoming) => reclaim(incoming.stored.object),
                Err(refused) => reclaim(refused.1.into_object()),
            });
            return Err(Refused::new(Closed, None, None, objects.collect()));
        };
        let report = self.shared().write_locked(store, Unlock::Fast, |state, out| {
            let (partition, mut refused) = (self.partition, Vec::new());
            state.begin_list(partition, Freshness::Newest);
            for item in items {
                match item {
                    Ok(incoming) => _ = state.put(partition, incoming, Origin::List, out),
                    Err(item) => {
                        state.reject(partition, item.0, Origin::List, out);
                        refused.push(hand_back(item.1));
                    }
                }
            }
            let sweep = state.sweep(partition, usize::MAX, out);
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
        match self.store.put(object.into_prepared(&self.store), Some(self.id), nothing) {
            Ok(_) => {}
            Err((error, None)) => self.refused.push(hand_back(error)),
            Err((error, Some(kind))) => return Err(error.convert(kind, reclaim)),
        }
        Ok(())
    }

    /// Like [`push`](Self::push), but for a source, which does not need a refused object back. The
    /// store still records the refusal.
    #[inline]
    pub(crate) fn push_from_source(
        &mut self,
        object: impl IntoPrepared<K, T>,
    ) -> Result<(), ListError> {
        match self.store.put(object.into_prepared(&self.store), Some(self.id), nothing) {
            Err((_, Some(error))) => Err(error),
            _ => Ok(()),
        }
    }

    /// Reports an item of the list that could not be decoded.
    ///
    /// # Errors
    ///
    /// Fails if a newer list has begun, or the store is closed.
    pub fn refuse(&mut self, item: Undecodable<K>) -> Result<(), ListError> {
        self.store.reject(item.rejection(self.store.hasher()), Some(self.id), nothing)
    }

    /// Returns the pushed objects that have been refused so far.
    pub fn refused(&self) -> &[WriteError<K, T>] {
        &self.refused
    }

    /// Declares the list complete, and marks the store as synced. Stored keys that were missing
    /// from the list are deleted with tombstones, in the order in which they were first stored.
    /// This takes O(store), in short steps between which readers and writers can run.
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
        let sweep = self.store.shared().write(Unlock::Fair, |state, out| {
            state.check_open(partition, Some(self.id))?;
            Ok(state.sweep(partition, STEP, out))
        })?;
        Ok(sweep.inspect(|&sweep| self.store.log_complete(sweep)))
    }
}

impl<K, T> Drop for Relist<K, T> {
    fn drop(&mut self) {
        let Self { store, id, .. } = self;
        store.shared().monitor.write(|locked| locked.state.abandon_list(store.partition, *id));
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
