//! Applies a complete list to a store, either in one step or item by item.

use std::fmt;

use super::pipeline::{Fault, reclaim};
use super::state::{
    Freshness, Incoming, ListId, Origin, Outbox, PartitionId, Rejected, Rejection, StoreState,
};
use super::{IntoPrepared, ListReport, STEP, Store, Sweep, Undecodable};
use crate::error::{Closed, ListError, PushError, Refused, ReplaceError, WriteError};
use crate::util::hash::{Hashed, Key};
use crate::util::log::log;
use crate::util::unwind::discard;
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
    /// `None` if the partition had been removed.
    id: Option<ListId>,
    refused: Vec<WriteError<K, T>>,
    unkeyable: usize,
    tombstones: usize,
}

impl<K: Key, T> Store<K, T> {
    /// Begins a list that is applied item by item. Any earlier [`Relist`] that is still open fails
    /// from now on with [`ListError::Overtaken`]. Like a clone of the store, the returned relist
    /// keeps the store open.
    pub fn relist(&self) -> Relist<K, T> {
        self.begin_relist(Freshness::Newest)
    }

    pub(super) fn begin_relist(&self, freshness: Freshness) -> Relist<K, T> {
        let id = self
            .shared()
            .write(Unlock::Fast, |state, _| state.begin_list(self.partition, freshness));
        Relist { store: self.clone(), id, refused: Vec::new(), unkeyable: 0, tombstones: 0 }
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
        let prepare = |object: T| {
            let prepared = self.prepare(object);
            prepared.map_err(|refused| (self.report(refused.0.rejection()), refused))
        };
        let items: Vec<_> = list.into_iter().map(prepare).collect();

        let index = |items: &mut Vec<Result<Incoming<K, T>, _>>, late: &_| {
            items.iter_mut().flatten().for_each(|incoming| incoming.add_values(late));
        };
        let applied = self.write_objects(items, index, |state, items, out| {
            let partition = self.partition;
            state.begin_list(partition, Freshness::Newest);
            let (mut refused, mut unkeyable, mut tombstones) = (Vec::new(), 0, 0);
            for item in items {
                match item {
                    Ok(incoming) => _ = state.put(partition, incoming, Origin::List, out),
                    Err((rejection, item)) => {
                        unkeyable += reject_item(state, partition, rejection, out);
                        refused.push(item.0.into_write_error(item.1));
                    }
                }
            }
            let sweep = sweep_step(state, partition, usize::MAX, unkeyable, &mut tombstones, out);
            ListReport { refused, sweep: sweep.unwrap_or(Sweep::Done { tombstones }) }
        });
        let report = applied.map_err(|items| {
            let objects = items.into_iter().map(|item| match item {
                Ok(incoming) => reclaim(incoming.stored.object),
                Err((_, item)) => item.1,
            });
            Refused::new(Closed, None, None, objects.collect())
        })?;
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
        match self.store.prepare(object) {
            Ok(incoming) => self.put(incoming).map_err(|(error, Incoming { key, stored, .. })| {
                Refused::new(error, Some(key.key), None, reclaim(stored.object))
            }),
            Err(refused) => self.push_refused(refused.0, refused.1),
        }
    }

    /// Like [`push`](Self::push), but for a source, which does not need a refused object back. The
    /// store still records the refusal.
    #[inline]
    pub(crate) fn push_from_source(
        &mut self,
        object: impl IntoPrepared<K, T>,
    ) -> Result<(), ListError> {
        match object.into_prepared(&self.store).0 {
            Ok(incoming) => self.put(incoming).map_err(|(error, incoming)| {
                discard(incoming);
                error
            }),
            Err(refused) => {
                let rejection = refused.0.rejection();
                discard(refused);
                self.reject(rejection)
            }
        }
    }

    /// Reports an item of the list that could not be decoded.
    ///
    /// # Errors
    ///
    /// Fails if a newer list has begun, or the store is closed.
    pub fn refuse(&mut self, item: Undecodable<K>) -> Result<(), ListError> {
        self.reject(item.rejection(self.store.hasher()))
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
        let (partition, mut tombstones) = (self.store.partition, self.tombstones);
        let sweep = self.store.shared().write(Unlock::Fair, |state, out| {
            self.check(state)?;
            Ok(sweep_step(state, partition, STEP, self.unkeyable, &mut tombstones, out))
        })?;
        self.tombstones = tombstones;
        Ok(sweep.inspect(|&sweep| self.store.log_complete(sweep)))
    }

    #[inline]
    fn put(&self, incoming: Incoming<K, T>) -> Result<(), (ListError, Incoming<K, T>)> {
        let put =
            self.store.write_objects(incoming, Incoming::add_values, |state, incoming, out| {
                match self.check(state) {
                    Ok(()) => Ok(_ = state.put(self.store.partition, incoming, Origin::List, out)),
                    Err(error) => Err((error, incoming)),
                }
            });
        put.unwrap_or_else(|incoming| Err((ListError::Closed, incoming)))
    }

    #[cold]
    fn push_refused(&mut self, fault: Fault<K>, object: T) -> Result<(), PushError<K, T>> {
        if let Err(error) = self.reject(fault.rejection()) {
            return Err(fault.into_error(error, object));
        }
        self.refused.push(fault.into_write_error(object));
        Ok(())
    }

    fn reject(&mut self, rejection: (Option<Hashed<K>>, Rejected)) -> Result<(), ListError> {
        let rejection = self.store.report(rejection);
        self.unkeyable += self.store.shared().write(Unlock::Fast, |state, out| {
            self.check(state).map(|()| reject_item(state, self.store.partition, rejection, out))
        })?;
        Ok(())
    }

    #[inline]
    fn check(&self, state: &StoreState<K, T>) -> Result<(), ListError> {
        state.check_list(self.id.ok_or(ListError::Closed)?)
    }
}

/// Records a refused item. Returns 1 if the item has no key and so prevents the sweep, or else 0.
fn reject_item<K: Key, T>(
    state: &mut StoreState<K, T>,
    partition: PartitionId,
    rejection: Option<Rejection<K>>,
    out: &mut Outbox<'_, K, T>,
) -> usize {
    let unkeyable = rejection.as_ref().is_some_and(|rejection| rejection.key.is_none());
    state.reject(partition, rejection, Origin::List, out);
    usize::from(unkeyable)
}

/// Sweeps up to `positions` further. If that finishes the sweep, completes the list.
fn sweep_step<K: Key, T>(
    state: &mut StoreState<K, T>,
    partition: PartitionId,
    positions: usize,
    unkeyable: usize,
    tombstones: &mut usize,
    out: &mut Outbox<'_, K, T>,
) -> Option<Sweep> {
    let sweep = match unkeyable {
        0 => state
            .sweep(partition, positions, tombstones, out)
            .then_some(Sweep::Done { tombstones: *tombstones })?,
        _ => Sweep::Withheld { unkeyable },
    };
    state.complete_list(partition, out);
    Some(sweep)
}

impl<K, T> Drop for Relist<K, T> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.store.shared().monitor.write(|locked| locked.state.abandon_list(id));
        }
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
