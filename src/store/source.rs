//! The handle through which a source writes to a store, or to one partition of it.

use std::task::Waker;

use super::state::{Demand, Freshness, Outbox, SourceState, SourceTraits, StoreState};
use super::{IntoPrepared, Reader, Relist, Resync, Store, Undecodable};
use crate::error::AttachError;
use crate::util::hash::Key;
use crate::util::unwind::contain;
use crate::wait::Unlock;

/// One event of a watch. `O` is either the object's type or its prepared form.
pub(crate) enum Event<K, T, O = T> {
    Update(O),
    Delete(T),
    DeleteKey(K),
    Refuse(Undecodable<K>),
    Bookmark,
}

/// The only source of a store or partition. Dropping it lets another source attach.
///
/// Its methods return what the store asks of the source, or `None` if the source must stop because
/// the store is closed or the partition was removed.
pub(crate) struct Attachment<K: Key, T> {
    store: Store<K, T>,
}

impl<K: Key, T> Attachment<K, T> {
    pub(crate) fn new(store: Store<K, T>, traits: SourceTraits) -> Result<Self, AttachError> {
        store
            .shared()
            .write(Unlock::Fast, |state, out| state.attach(store.partition, traits, out))?;
        Ok(Self { store })
    }

    pub(crate) fn reader(&self) -> &Reader<K, T> {
        &self.store
    }

    /// Applies an event and moves the high-water mark to `version`, in one critical section. If the
    /// object is refused, the store records the refusal.
    pub(crate) fn apply(
        &self,
        event: Event<K, T, impl IntoPrepared<K, T>>,
        version: &str,
    ) -> Option<Demand> {
        let (store, mut demand) = (&self.store, None);
        let mut then = |state: &mut StoreState<K, T>, out: &mut Outbox<K, T>| {
            state.source_reached(store.partition, version, out);
            demand = self.demand(state);
        };
        // Dropping an error drops its object.
        contain(|| match event {
            Event::Update(object) => drop(store.put(object.into_prepared(store), None, then)),
            Event::Delete(object) => drop(store.delete_then(object, then)),
            Event::DeleteKey(key) => drop(store.delete_key_then(key, then)),
            Event::Refuse(object) => {
                let _ = store.reject(object.rejection(store.hasher()), None, then);
            }
            Event::Bookmark => store.shared().write(Unlock::Fast, |state, out| {
                state.source_passed(store.partition, version);
                then(state, out);
            }),
        });
        demand
    }

    /// Updates the source's state in the store, in one critical section.
    pub(crate) fn update(&self, update: impl FnOnce(&mut SourceState)) -> Option<Demand> {
        self.store.shared().write(Unlock::Fast, |state, out| {
            state.update_source(self.store.partition, out, update);
            self.demand(state)
        })
    }

    /// Begins a list. After committing it, report its version with [`SourceState::reached`].
    pub(crate) fn relist(&self, freshness: Freshness) -> Relist<K, T> {
        self.store.begin_relist(freshness)
    }

    pub(crate) fn begin_resync(&self) -> Resync<K, T> {
        self.store.begin_resync()
    }

    /// Returns the request that a proof of having caught up will answer, if it begins now.
    pub(crate) fn begin_proof(&self) -> u64 {
        self.store.shared().write(Unlock::Fast, |state, _| state.begin_proof())
    }

    /// Wakes `driver` once the demand differs from `noticed`, or the source must stop.
    pub(crate) fn wake_on_demand(&self, noticed: Demand, driver: &Waker) {
        if self.update(|source| source.wake_on_demand(noticed, driver.clone())).is_none() {
            driver.wake_by_ref();
        }
    }

    fn demand(&self, state: &StoreState<K, T>) -> Option<Demand> {
        let source = state.source(self.store.partition).filter(|_| !state.status().closed);
        source.map(SourceState::demand)
    }
}

impl<K: Key, T> Drop for Attachment<K, T> {
    fn drop(&mut self) {
        let partition = self.store.partition;
        self.store.shared().write(Unlock::Fast, |state, out| state.detach(partition, out));
    }
}
