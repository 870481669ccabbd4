//! The writing end: runs user code, then takes the lock for one short step.

mod builder;
mod index;
mod pipeline;
mod reader;
mod relist;
mod report;
pub(crate) mod state;
mod undecodable;

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

pub use builder::StoreBuilder;
pub use index::Index;
use pipeline::{Fault, Pipeline, reclaim};
pub use reader::Reader;
pub use relist::Relist;
pub use report::{ListReport, Sweep};
pub use undecodable::Undecodable;

use crate::delta::Delta;
use crate::error::{Closed, DeleteError, DeleteErrorKind, Refused, WriteError, WriteErrorKind};
use crate::status::Written;
use crate::store::state::StoreState;
use crate::store::state::objects::Origin;
use crate::store::state::refusals::Rejection;
use crate::time::Time;
use crate::token::Token;
use crate::util::deferred_drops::DeferredDrops;
use crate::util::hash::{Hashed, Key};
use crate::util::log::log;
use crate::util::unwind::discard;

/// The objects of one kind by key, and the writing end of the queues that subscribe to them.
///
/// One write compares the object with the store, updates the store and its indexes, and queues the
/// delta, all in one step. It costs O(1) for each queue and index, and never waits for a consumer.
///
/// | the store holds | [`update`](Self::update), or a list's item | [`delete`](Self::delete) |
/// |---|---|---|
/// | no such key | `Added` | nothing |
/// | the same identity in another version | `Updated` | `Deleted`, with its final state |
/// | the same identity and version | nothing; the store takes the new copy | `Deleted`, with its final state |
/// | another identity | that one's tombstone, then `Added` | nothing: it is about another object |
///
/// Clones share the store, and dropping the last one closes it. It dereferences to its [`Reader`],
/// as a `String` does to `str`, for all that does not write.
pub struct Store<K, T> {
    writer: Arc<Writer<K, T>>,
}

struct Writer<K, T> {
    reader: Reader<K, T>,
    pipeline: Pipeline<K, T>,
    ignore_unkeyable: bool,
}

impl<K, T> Writer<K, T> {
    fn close(&self) {
        let now = self.reader.monitor.clock.now();
        self.reader.monitor.write(|state| state.close(now));
    }
}

impl<K, T> Drop for Writer<K, T> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<K: Key, T> Store<K, T> {
    /// Adds an object or updates it: a watch's ADDED and MODIFIED alike.
    ///
    /// # Errors
    ///
    /// If one of the store's functions fails or panics, or the store is closed. The stored object,
    /// the indexes and the queues stay as they were, and the error hands the object back.
    #[inline]
    pub fn update(&self, object: T) -> Result<Written, WriteError<K, T>> {
        let prepared = self.writer.pipeline.prepare(&self.monitor.hasher, object);
        let incoming = prepared.map_err(|refused| self.refuse_write(refused.0, refused.1))?;
        self.write(incoming, |state, incoming, now, drops| {
            state.put(incoming, Origin::Live, || now, drops)
        })
        .map_err(|incoming| closed(incoming.key, reclaim(incoming.state.object)))
    }

    /// Deletes an object, given its final state. Returns whether the store held it: it may hold
    /// nothing under that key, or another identity.
    ///
    /// If the transform fails, the deletion stands and consumers get a tombstone.
    ///
    /// # Errors
    ///
    /// If the key or identity function fails or panics, or the store is closed.
    pub fn delete(&self, mut object: T) -> Result<bool, DeleteError<K, T>> {
        let pipeline = &self.writer.pipeline;
        let named = pipeline
            .key(&self.monitor.hasher, &object)
            .and_then(|key| Ok((pipeline.identity(&key, &object)?, key)));
        let (identity, key) = match named {
            Ok(named) => named,
            Err(fault) => {
                self.reject(fault.rejection());
                let unkeyable = fault.kind == WriteErrorKind::Unkeyable;
                let kind =
                    if unkeyable { DeleteErrorKind::Unkeyable } else { DeleteErrorKind::Identity };
                return Err(fault.into_error(kind, object));
            }
        };
        let is_final = pipeline.transform(&mut object).map_err(discard).is_ok();
        let object = Arc::new(object);
        let deleted = self.write(key, |state, key, now, drops| {
            state.delete(key, identity, is_final.then(|| Arc::clone(&object)), now, drops)
        });
        match deleted {
            Ok(held) => {
                discard(object);
                Ok(held)
            }
            Err(key) => {
                Err(Refused::new(DeleteErrorKind::Closed, Some(key.key), None, reclaim(object)))
            }
        }
    }

    /// Deletes whatever is under `key`; consumers get a tombstone. Returns whether there was any.
    ///
    /// # Errors
    ///
    /// If the store is closed.
    pub fn delete_key<Q>(&self, key: &Q) -> Result<bool, Closed>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + ?Sized,
    {
        let key = self.monitor.hasher.hash(key.to_owned());
        self.write(key, |state, key, now, drops| state.delete(key, Token::NONE, None, now, drops))
            .map_err(|_| Closed)
    }

    /// Applies another store's delta as it is, sharing its object.
    ///
    /// The key is given, so neither the key function nor the transform runs. A tombstone stays a
    /// tombstone, and a `Sync` of what the store already holds stays a `Sync`.
    ///
    /// # Errors
    ///
    /// If the identity, version or an index function fails or panics, or the store is closed.
    pub fn forward(&self, key: K, delta: Delta<T>) -> Result<(), WriteError<K, Delta<T>>> {
        let (pipeline, key, object) =
            (&self.writer.pipeline, self.monitor.hasher.hash(key), delta.object());
        let outcome = match &delta {
            Delta::Deleted(gone) => pipeline.identity(&key, object).map(|identity| {
                let final_state = gone.final_state().ok();
                self.write(key, |state, key, now, drops| {
                    state.delete(key, identity, final_state.cloned(), now, drops);
                })
            }),
            _ => pipeline.prepare_shared(key, object).map(|incoming| {
                let sync = matches!(delta, Delta::Sync(_)).then(|| incoming.key.clone());
                self.write(incoming, |state, incoming, now, drops| {
                    let written = state.put(incoming, Origin::Live, || now, drops);
                    if let (Written::Unchanged, Some(key)) = (written, &sync) {
                        state.resync(Some(key), now, drops);
                    }
                })
                .map_err(|incoming| incoming.key)
            }),
        };
        match outcome {
            Ok(Ok(())) => {
                discard(delta);
                Ok(())
            }
            Ok(Err(key)) => Err(closed(key, delta)),
            Err(fault) => Err(self.refuse_write(*fault, delta)),
        }
    }

    /// Reports a watch event whose object does not decode. If the event is a deletion, call
    /// [`delete_key`](Self::delete_key) instead.
    pub fn refuse(&self, object: Undecodable<K>) {
        self.reject(object.rejection(&self.monitor.hasher));
    }

    /// Queues `Sync`, with the current object, for each stored key that has nothing pending, and
    /// gives parked keys another try. O(n) for each queue, under the lock.
    ///
    /// # Errors
    ///
    /// If the store is closed.
    pub fn resync(&self) -> Result<(), Closed> {
        self.write((), |state, (), now, drops| state.resync(None, now, drops)).map_err(|()| Closed)
    }

    /// Refuses further writes, stops the source and wakes every waiter. What is queued still
    /// drains, and the objects can still be read.
    pub fn close(&self) {
        self.writer.close();
    }

    /// A handle that only reads, and so does not keep the store open.
    #[must_use]
    pub fn reader(&self) -> Reader<K, T> {
        self.writer.reader.clone()
    }

    /// Runs `step` on `input` under the lock, or gives `input` back if the store is closed.
    #[inline]
    fn write<I, R>(
        &self,
        input: I,
        step: impl FnOnce(&mut StoreState<K, T>, I, Time, &mut DeferredDrops<T>) -> R,
    ) -> Result<R, I> {
        let now = self.monitor.clock.now();
        let mut drops = DeferredDrops::default();
        self.monitor.write(|state| {
            if state.is_closed() { Err(input) } else { Ok(step(state, input, now, &mut drops)) }
        })
    }

    #[cold]
    fn refuse_write<O>(&self, fault: Fault<K>, object: O) -> WriteError<K, O> {
        self.reject(fault.rejection());
        fault.into_write_error(object)
    }

    fn reject(&self, rejection: Rejection<K>) {
        // A closed store no longer changes, and the caller has the error.
        let _ = self.write(self.report(rejection), |state, rejection, _, _| {
            state.reject(rejection, Origin::Live)
        });
    }

    /// Logs a refusal, and returns it if it casts doubt on the store.
    fn report(&self, rejection: Rejection<K>) -> Option<Rejection<K>> {
        let (key, reason) = (rejection.key.as_ref().map(|key| &key.key), &rejection.reason);
        log!(WARN, self.name, "refused the object with key {key:?}: {reason}");
        (key.is_some() || !self.writer.ignore_unkeyable).then_some(rejection)
    }
}

#[cold]
fn closed<K: Key, O>(key: Hashed<K>, object: O) -> WriteError<K, O> {
    Refused::new(WriteErrorKind::Closed, Some(key.key), None, object)
}

impl<K, T> Deref for Store<K, T> {
    type Target = Reader<K, T>;

    #[inline]
    fn deref(&self) -> &Reader<K, T> {
        &self.writer.reader
    }
}

impl<K, T> Clone for Store<K, T> {
    fn clone(&self) -> Self {
        Self { writer: Arc::clone(&self.writer) }
    }
}

impl<K, T> fmt::Debug for Store<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("name", &self.name).finish_non_exhaustive()
    }
}
