//! The handle through which a source writes to a store, or to one partition of it.

use super::resync::Resync;
use super::state::{Freshness, Outbox, SourceState, SourceTraits, StoreState, StoreTopic};
use super::{IntoPrepared, Reader, Relist, Store, Undecodable};
use crate::error::{AttachError, Closed};
use crate::util::hash::Key;
use crate::util::unwind::contain;
use crate::wait::{Poller, Unlock};

/// One event of a watch. `O` is either the object's type or its prepared form.
pub(crate) enum Event<K, T, O = T> {
    Update(O),
    Delete(T),
    DeleteKey(K),
    Refuse(Undecodable<K>),
    Bookmark,
}

/// What the store asks its source to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Demand {
    /// Keep running. `requested` is the number of the latest list request.
    Open { requested: u64 },
    /// Stop, because the store is closed or the partition was removed.
    Closed,
}

/// The only source of a store or partition. Dropping it lets another source attach.
pub(crate) struct Attachment<K: Key, T> {
    store: Store<K, T>,
}

impl<K: Key, T> Attachment<K, T> {
    pub(crate) fn new(store: Store<K, T>, traits: SourceTraits) -> Result<Self, AttachError> {
        store.shared().write(Unlock::Fast, |state, _| state.attach(store.partition, traits))?;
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
    ) -> Demand {
        let (store, mut demand) = (&self.store, Demand::Closed);
        let mut then = |state: &mut StoreState<K, T>, out: &mut Outbox<'_, K, T>| {
            state.source_reached(store.partition, version, out);
            demand = self.demand(state);
        };
        // Dropping an error drops its object.
        contain(|| match event {
            Event::Update(object) => {
                store.update_prepared_then(object.into_prepared(store), &mut then)
            }
            Event::Delete(object) => drop(store.delete_then(object, &mut then)),
            Event::DeleteKey(key) => drop(store.delete_key_then(key, &mut then)),
            Event::Refuse(object) => store.reject(object.rejection(store.hasher()), &mut then),
            Event::Bookmark => store.shared().write(Unlock::Fast, &mut then),
        });
        demand
    }

    /// Updates the source's state in the store, in one critical section.
    pub(crate) fn update(&self, update: impl FnOnce(&mut SourceState)) -> Demand {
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

    /// Waits until there is a list request newer than `after`, or the source must stop. `store`
    /// must be this source's store. It is a parameter so that the wait does not borrow `self`.
    pub(crate) fn list_wanted<'a>(
        &self,
        store: &'a Reader<K, T>,
        after: u64,
    ) -> impl Poller<Result<(), Closed>> + use<'a, K, T> {
        let partition = self.store.partition;
        store.shared().monitor.signal(StoreTopic::ListWanted { partition, after })
    }

    fn demand(&self, state: &StoreState<K, T>) -> Demand {
        let source = state.source(self.store.partition).filter(|_| !state.status().closed);
        source.map_or(Demand::Closed, |source| Demand::Open { requested: source.requested() })
    }
}

impl<K: Key, T> Drop for Attachment<K, T> {
    fn drop(&mut self) {
        let partition = self.store.partition;
        self.store.shared().write(Unlock::Fast, |state, out| state.detach(partition, out));
    }
}
