//! Single writes. Each runs the user's functions, and then takes the lock for one short step.

use std::borrow::Borrow;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::late_index::LateIndex;
use super::pipeline::{Fault, Prepared, reclaim};
use super::state::{Deletion, Incoming, IndexId, Origin, Outbox, Rejected, StoreState};
use super::{Store, Undecodable};
use crate::delta::{DeletionKind, Delta};
use crate::error::{Closed, DeleteError, DeleteErrorKind, Refused, WriteError, WriteErrorKind};
use crate::status::Written;
use crate::token::Token;
use crate::util::hash::{Hashed, Key};
use crate::util::unwind::{catch, discard};
use crate::wait::Unlock;

/// An extra step to run in a write's critical section. It runs once, unless the store is closed.
pub(super) trait Then<K, T>: FnMut(&mut StoreState<K, T>, &mut Outbox<'_, K, T>) {}

impl<K, T, F: FnMut(&mut StoreState<K, T>, &mut Outbox<'_, K, T>)> Then<K, T> for F {}

fn nothing<K, T>(_: &mut StoreState<K, T>, _: &mut Outbox<'_, K, T>) {}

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
        let incoming = match self.prepare(object) {
            Ok(incoming) => incoming,
            Err(refused) => return Err(self.refuse_write(refused.0, refused.1)),
        };
        self.write_objects(incoming, Incoming::add_values, |state, incoming, out| {
            state.put(self.partition, incoming, Origin::Live, out)
        })
        .map_err(|incoming| closed(incoming.key, reclaim(incoming.stored.object)))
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
        let (pipeline, object) = (&self.writer.pipeline, delta.object());
        let outcome = self.check_partition(self.hasher().hash(key)).and_then(|key| match &delta {
            Delta::Deleted(gone) => pipeline.identity(&key, object).map(|identity| {
                let deletion = match gone.kind() {
                    DeletionKind::FinalState => Deletion::FinalState(object),
                    DeletionKind::Tombstone => Deletion::Tombstone,
                    DeletionKind::Unwatched => Deletion::Unwatched,
                };
                self.write_deletion(key, identity, deletion, nothing).map(drop)
            }),
            _ => pipeline.prepare_shared(key, object).map(|incoming| {
                let sync = matches!(delta, Delta::Sync(_)).then(|| incoming.key.clone());
                self.write_objects(incoming, Incoming::add_values, |state, incoming, out| {
                    let written = state.put(self.partition, incoming, Origin::Live, out);
                    if let (Written::Unchanged, Some(key)) = (written, &sync) {
                        state.resync(self.partition, key, out);
                    }
                })
                .map_err(|incoming| incoming.key)
            }),
        });
        match outcome {
            Ok(Ok(())) => {
                delta.discard();
                Ok(())
            }
            Ok(Err(key)) => Err(closed(key, delta)),
            Err(fault) => Err(self.refuse_write(*fault, delta)),
        }
    }

    /// Reports a watch event whose object could not be decoded. If the event is a deletion, call
    /// [`delete_key`](Self::delete_key) instead.
    pub fn refuse(&self, object: Undecodable<K>) {
        self.reject(object.rejection(self.hasher()), nothing);
    }

    pub(super) fn delete_then(
        &self,
        object: T,
        then: impl Then<K, T>,
    ) -> Result<bool, DeleteError<K, T>> {
        let pipeline = &self.writer.pipeline;
        let named = self.key(&object).and_then(|key| Ok((pipeline.identity(&key, &object)?, key)));
        let (identity, key) = match named {
            Ok(named) => named,
            Err(fault) => {
                self.reject(fault.rejection(), then);
                let kind = match fault.kind {
                    WriteErrorKind::Unkeyable => DeleteErrorKind::Unkeyable,
                    WriteErrorKind::OutsidePartition => DeleteErrorKind::OutsidePartition,
                    _ => DeleteErrorKind::Identity,
                };
                return Err(fault.into_error(kind, object));
            }
        };
        let mut object = Arc::new(object);
        let is_final = pipeline.transform(&mut object).map_err(discard).is_ok();
        let deletion = if is_final { Deletion::FinalState(&object) } else { Deletion::Tombstone };
        match self.write_deletion(key, identity, deletion, then) {
            Ok(held) => {
                discard(object);
                Ok(held)
            }
            Err(key) => {
                Err(Refused::new(DeleteErrorKind::Closed, Some(key.key), None, reclaim(object)))
            }
        }
    }

    pub(super) fn delete_key_then(&self, key: K, then: impl Then<K, T>) -> Result<bool, Closed> {
        match self.check_partition(self.hasher().hash(key)) {
            Ok(key) => {
                self.write_deletion(key, Token::NONE, Deletion::Tombstone, then).map_err(|_| Closed)
            }
            Err(fault) => {
                self.reject(fault.rejection(), then);
                self.shared()
                    .read(|state| state.is_open(self.partition))
                    .then_some(false)
                    .ok_or(Closed)
            }
        }
    }

    /// Runs the user's functions. The object is moved to the heap first, because each move of a
    /// large object is a copy.
    #[inline(always)]
    pub(super) fn prepare(&self, object: T) -> Prepared<K, T> {
        let object = Arc::new(object);
        self.writer.pipeline.prepare(self.key(&object), object).map_err(|it| self.with_owner(it))
    }

    /// Notes the owner of a refused object, so that the children of other owners are not in doubt.
    #[cold]
    fn with_owner(&self, mut refused: Box<(Fault<K>, T)>) -> Box<(Fault<K>, T)> {
        let owner = || self.metadata(&refused.1).map(|metadata| Token::from(metadata.owner));
        refused.0.owner = catch(owner).ok().flatten();
        refused
    }

    /// Runs `step` on `input` under the lock, or returns `Err(input)` if this handle is closed.
    ///
    /// Before locking, it calls `index` to run each late index on the objects in `input`. If
    /// another late index was added meanwhile, it unlocks, runs that index too, and tries again.
    #[inline]
    pub(super) fn write_objects<I, R>(
        &self,
        mut input: I,
        index: impl Fn(&mut I, &LateIndex<T>),
        mut step: impl FnMut(&mut StoreState<K, T>, I, &mut Outbox<'_, K, T>) -> R,
    ) -> Result<R, I> {
        let (shared, mut known) = (self.shared(), IndexId::default());
        loop {
            shared.late_indexes.for_each_after(&mut known, |late| index(&mut input, late));
            let attempt = shared.write(Unlock::Fast, |state, out| {
                if !state.is_open(self.partition) {
                    ControlFlow::Break(Err(input))
                } else if state.indexes().newest_late() > known {
                    ControlFlow::Continue(input)
                } else {
                    ControlFlow::Break(Ok(step(state, input, out)))
                }
            });
            match attempt {
                ControlFlow::Break(result) => return result,
                ControlFlow::Continue(unwritten) => input = unwritten,
            }
        }
    }

    pub(super) fn reject(
        &self,
        rejection: (Option<Hashed<K>>, Rejected),
        mut then: impl Then<K, T>,
    ) {
        let rejection = self.report(rejection);
        self.shared().write(Unlock::Fast, |state, out| {
            // A closed store records nothing. The caller still gets the error.
            if state.is_open(self.partition) {
                state.reject(self.partition, rejection, Origin::Live, out);
                then(state, out);
            }
        });
    }

    #[inline]
    fn key(&self, object: &T) -> Result<Hashed<K>, Box<Fault<K>>> {
        self.check_partition(self.writer.pipeline.key(self.hasher(), object)?)
    }

    #[inline]
    fn check_partition(&self, key: Hashed<K>) -> Result<Hashed<K>, Box<Fault<K>>> {
        let Some(own) = self.partition_name.as_deref() else { return Ok(key) };
        let cause = match self.shared().partitioner.as_ref().and_then(|it| it.name(&key.key)) {
            Some(name) if name == own => return Ok(key),
            Some(name) => format!("it belongs to {name:?}, and not to {own:?}"),
            None => "the partition function panicked".to_owned(),
        };
        Err(Fault::new(WriteErrorKind::OutsidePartition, Some(&key), Token::NONE, cause.into()))
    }

    /// Applies a deletion under the lock, or returns `Err(key)` if this handle is closed.
    fn write_deletion(
        &self,
        key: Hashed<K>,
        identity: Token,
        deletion: Deletion<'_, T>,
        mut then: impl Then<K, T>,
    ) -> Result<bool, Hashed<K>> {
        self.shared().write(Unlock::Fast, |state, out| {
            if !state.is_open(self.partition) {
                return Err(key);
            }
            let held = state.delete(self.partition, key, identity, deletion, out);
            then(state, out);
            Ok(held)
        })
    }

    #[cold]
    fn refuse_write<O>(&self, fault: Fault<K>, object: O) -> WriteError<K, O> {
        self.reject(fault.rejection(), nothing);
        fault.into_write_error(object)
    }
}

impl<K, T> Incoming<K, T> {
    pub(super) fn add_values(&mut self, index: &LateIndex<T>) {
        self.values.push(index.run(&self.stored.object));
    }
}

#[cold]
fn closed<K: Key, O>(key: Hashed<K>, object: O) -> WriteError<K, O> {
    Refused::new(WriteErrorKind::Closed, Some(key.key), None, object)
}
