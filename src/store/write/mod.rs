//! Single writes. Each runs the user's functions, and then takes the lock for one short step.

mod pipeline;
mod refusal;
mod relist;
mod report;
mod resync;
mod undecodable;

use std::borrow::Borrow;
use std::sync::Arc;

use pipeline::reclaim;
pub(super) use pipeline::{IndexFn, Pipeline, index_fn, run};
pub(crate) use pipeline::{IntoPrepared, Prepared};
pub(super) use refusal::RefusalMetric;
pub(crate) use refusal::key_text;
pub use relist::Relist;
pub use report::{ListReport, Sweep};
pub(crate) use resync::{Resync, ResyncProgress};
pub use undecodable::Undecodable;

use super::Store;
use super::late_index::LateIndex;
use super::shared::StoreLock;
use super::state::{Incoming, IndexId, ListId, Origin, Outbox, Rejected, Rejection, StoreState};
use crate::delta::{Deleted, Delta};
use crate::error::{
    Closed, DeleteError, DeleteErrorKind, ListError, Refused, WriteError, WriteErrorKind,
};
use crate::status::Written;
use crate::token::Token;
use crate::util::hash::{Hashed, Key};
use crate::util::unwind::discard;
use crate::wait::Unlock;

/// An extra step to run in a write's critical section, unless the store is closed.
pub(super) trait Then<K, T>: FnOnce(&mut StoreState<K, T>, &mut Outbox<K, T>) {}

impl<K, T, F: FnOnce(&mut StoreState<K, T>, &mut Outbox<K, T>)> Then<K, T> for F {}

fn nothing<K, T>(_: &mut StoreState<K, T>, _: &mut Outbox<K, T>) {}

/// An object that was not written, and the reason if the store or its list was not open.
type Unwritten<K, T> = (WriteError<K, Arc<T>>, Option<ListError>);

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
        self.put(object.into_prepared(self), None, nothing).map_err(|(error, _)| hand_back(error))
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
    pub fn delete(&self, object: T) -> Result<bool, DeleteError<K, T>> {
        self.delete_then(object, nothing)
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
        self.delete_key_then(key.to_owned(), nothing)
    }

    /// Applies a delta from another store unchanged. The two stores then share the object.
    ///
    /// Neither the key function nor the transform runs. A tombstone stays a tombstone, and a `Sync`
    /// stays a `Sync` if this store already holds that state of the object.
    ///
    /// # Errors
    ///
    /// Fails if the identity function, the version function or an index function fails or panics,
    /// the key belongs to another partition, or the store is closed.
    pub fn forward(&self, key: K, delta: Delta<T>) -> Result<(), WriteError<K, Delta<T>>> {
        let is_deletion = matches!(delta, Delta::Deleted(_));
        let object = self.prepare(Some(key), Arc::clone(delta.object()), is_deletion);
        let outcome = match (&delta, object) {
            (Delta::Deleted(gone), Prepared::Accepted(Incoming { key, stored, .. })) => {
                let deleted = self.remove(key, stored.identity, Some(gone), nothing);
                deleted.map(drop).map_err(|key| closed(key, stored.object))
            }
            (_, object) => {
                let sync = match (&delta, &object) {
                    (Delta::Sync(_), Prepared::Accepted(incoming)) => Some(incoming.key.clone()),
                    _ => None,
                };
                let resync = |state: &mut StoreState<K, T>, out: &mut Outbox<K, T>| {
                    if let Some(key) = sync.filter(|_| out.commits.is_empty()) {
                        state.resync(self.partition, &key, out);
                    }
                };
                self.put(object, None, resync).map(drop).map_err(|(error, _)| error)
            }
        };
        let Err(error) = outcome else {
            delta.discard();
            return Ok(());
        };
        let kind = error.kind();
        Err(error.convert(kind, |_| delta))
    }

    /// Reports a watch event whose object could not be decoded. If the event is a deletion, call
    /// [`delete_key`](Self::delete_key) instead.
    pub fn refuse(&self, object: Undecodable<K>) {
        let _ = self.reject(object.rejection(self.hasher()), None, nothing);
    }

    /// Writes an object, as an item of `list` if one is given, or records that it was refused.
    #[inline(always)]
    pub(super) fn put(
        &self,
        object: Prepared<K, T>,
        list: Option<ListId>,
        then: impl Then<K, T>,
    ) -> Result<Written, Unwritten<K, T>> {
        let mut incoming = match object {
            Prepared::Accepted(incoming) => incoming,
            Prepared::Refused(refused) => {
                return Err((refused.1, self.reject(refused.0, list, then).err()));
            }
        };
        match self.lock_indexed(list, |index| index.add_values(&mut incoming)) {
            Ok(store) => Ok(self.shared().write_locked(store, Unlock::Fast, |state, out| {
                let written = state.put(self.partition, incoming, Origin::of(list), out);
                then(state, out);
                written
            })),
            Err(error) => Err((closed(incoming.key, incoming.stored.object), Some(error))),
        }
    }

    pub(super) fn delete_then(
        &self,
        object: T,
        then: impl Then<K, T>,
    ) -> Result<bool, DeleteError<K, T>> {
        let error = match self.prepare(None, Arc::new(object), true) {
            Prepared::Accepted(Incoming { key, mut stored, .. }) => {
                let transformed = run(|| self.writer.pipeline.transform(&mut stored.object));
                let gone = match transformed.map_err(discard) {
                    Ok(()) => Deleted::with_final_state(stored.object),
                    Err(()) => Deleted::tombstone(stored.object),
                };
                match self.remove(key, stored.identity, Some(&gone), then) {
                    Ok(was_held) => {
                        discard(gone);
                        return Ok(was_held);
                    }
                    Err(key) => closed(key, gone.into_last_known()),
                }
            }
            Prepared::Refused(refused) => {
                let _ = self.reject(refused.0, None, then);
                refused.1
            }
        };
        let kind = match error.kind() {
            WriteErrorKind::Unkeyable => DeleteErrorKind::Unkeyable,
            WriteErrorKind::OutsidePartition => DeleteErrorKind::OutsidePartition,
            WriteErrorKind::Closed => DeleteErrorKind::Closed,
            _ => DeleteErrorKind::Identity,
        };
        Err(error.convert(kind, reclaim))
    }

    pub(super) fn delete_key_then(&self, key: K, then: impl Then<K, T>) -> Result<bool, Closed> {
        let key = self.hasher().hash(key);
        let Err(cause) = self.check_partition(&key.key) else {
            return self.remove(key, Token::NONE, None, then).map_err(|_| Closed);
        };
        let object = Rejected::at(WriteErrorKind::OutsidePartition, Some(&cause));
        self.reject(Rejection::new(Some(key), object), None, then).map(|()| false).or(Err(Closed))
    }

    /// Reports a refusal, and records it if the store and `list` are open.
    #[cold]
    pub(super) fn reject(
        &self,
        rejection: Rejection<K>,
        list: Option<ListId>,
        then: impl Then<K, T>,
    ) -> Result<(), ListError> {
        let rejection = self.report(rejection);
        self.shared().write(Unlock::Fast, |state, out| {
            state.check_open(self.partition, list)?;
            state.reject(self.partition, rejection, Origin::of(list), out);
            then(state, out);
            Ok(())
        })
    }

    /// Applies a deletion, or returns `Err(key)` if this handle is closed.
    fn remove(
        &self,
        key: Hashed<K>,
        identity: Token,
        gone: Option<&Deleted<T>>,
        then: impl Then<K, T>,
    ) -> Result<bool, Hashed<K>> {
        self.shared().write(Unlock::Fast, |state, out| {
            if !state.is_open(self.partition) {
                return Err(key);
            }
            let was_held = state.delete(self.partition, key, identity, gone, out);
            then(state, out);
            Ok(was_held)
        })
    }

    /// Locks the store for a write of objects, if it and `list` are open.
    ///
    /// Before locking, it calls `index` to run each late index on those objects. If another late
    /// index was added meanwhile, it unlocks, runs that index too, and tries again.
    #[inline(always)]
    fn lock_indexed(
        &self,
        list: Option<ListId>,
        mut index: impl FnMut(&LateIndex<T>),
    ) -> Result<StoreLock<'_, K, T>, ListError> {
        let (shared, mut known) = (self.shared(), IndexId::default());
        loop {
            shared.late_indexes.for_each_after(&mut known, &mut index);
            let store = shared.monitor.lock();
            store.state.check_open(self.partition, list)?;
            if store.state.indexes().newest_late() <= known {
                return Ok(store);
            }
        }
    }
}

#[cold]
fn closed<K, T>(key: Hashed<K>, object: Arc<T>) -> WriteError<K, Arc<T>> {
    Refused::new(WriteErrorKind::Closed, Some(key.key), None, object)
}

#[cold]
fn hand_back<K, T>(error: WriteError<K, Arc<T>>) -> WriteError<K, T> {
    let kind = error.kind();
    error.convert(kind, reclaim)
}
