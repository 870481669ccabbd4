//! Lets a source run the store's functions on an object some time before it writes the object.

#[cfg(feature = "kube")]
use std::sync::{Arc, Weak};

use super::state::{Incoming, Origin};
use super::write::Then;
use super::{Store, pipeline};
#[cfg(feature = "kube")]
use crate::util::hash::Hashed;
use crate::util::hash::Key;

/// An object that the store's functions have accepted or refused, and that is not written yet.
///
/// The store may already share the object, so a failed write drops it instead of returning it.
pub(crate) struct Prepared<K, T>(pub(super) pipeline::Prepared<K, T>);

/// A form in which a source can hand over an object: as it is, or already prepared.
pub(crate) trait IntoPrepared<K, T> {
    fn into_prepared(self, store: &Store<K, T>) -> Prepared<K, T>;
}

impl<K: Key, T> IntoPrepared<K, T> for T {
    #[inline]
    fn into_prepared(self, store: &Store<K, T>) -> Prepared<K, T> {
        Prepared(store.prepare(self))
    }
}

impl<K, T> IntoPrepared<K, T> for Prepared<K, T> {
    #[inline]
    fn into_prepared(self, _: &Store<K, T>) -> Self {
        self
    }
}

#[cfg(feature = "kube")]
impl<K, T> Prepared<K, T> {
    /// Returns the key's hash and the object as it will be stored, or `None` if it was refused.
    pub(crate) fn accepted(&self) -> Option<(u64, &Arc<T>)> {
        self.0.as_ref().ok().map(|incoming| (incoming.key.hash, &incoming.stored.object))
    }
}

impl<K: Key, T> Store<K, T> {
    /// Prepares to write `object` again, if it is the same allocation that the store holds under
    /// `key`. Of the store's functions, only the index functions run.
    #[cfg(feature = "kube")]
    pub(crate) fn prepare_again(&self, key: Hashed<K>, object: &Weak<T>) -> Option<Prepared<K, T>> {
        let stored = self.shared().read(|state| {
            let stored = state.get(key.as_ref());
            stored.filter(|stored| Arc::as_ptr(&stored.object) == object.as_ptr()).cloned()
        })?;
        let values = self.writer.pipeline.values(&key, stored.identity, &stored.object).ok()?;
        Some(Prepared(Ok(Incoming { key, stored, values })))
    }

    #[inline]
    pub(super) fn update_prepared_then(&self, object: Prepared<K, T>, mut then: impl Then<K, T>) {
        match object.0 {
            Ok(incoming) => {
                _ = self.write_objects(incoming, Incoming::add_values, |state, incoming, out| {
                    state.put(self.partition, incoming, Origin::Live, out);
                    then(state, out);
                });
            }
            Err(refused) => self.reject(refused.0.rejection(), then),
        }
    }
}
