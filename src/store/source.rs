//! The handle through which a source writes to a store, or to one partition of it.

use std::task::Waker;

use super::state::{Demand, SourceState, SourceTraits, StoreState};
use super::{Batch, Need, Store};
use crate::error::AttachError;
use crate::util::hash::Key;

/// The only source of a store or partition. Dropping it lets another source attach.
///
/// Its methods return what the store asks of the source, or `None` if the source must stop because
/// the store is closed or the partition was removed.
pub(crate) struct Attachment<K: Key, T> {
    pub(crate) store: Store<K, T>,
}

impl<K: Key, T> Attachment<K, T> {
    pub(crate) fn new(store: Store<K, T>, traits: SourceTraits) -> Result<Self, AttachError> {
        store.shared.write(|state| state.attach(store.partition, traits))?;
        Ok(Self { store })
    }

    /// Empties `writes` in one critical section, and moves the high-water mark to the version of each in
    /// turn. If an object is refused, the store records the refusal.
    pub(crate) fn apply(&self, writes: &mut Batch<K, T>, versions: &[String]) -> Option<Demand> {
        let (store, mut versions, mut demand) = (&self.store, versions.iter(), None);
        let _ = store.write_all(writes, None, &mut Vec::new(), |state| {
            state.source_reached(store.partition, versions.next().map_or("", |it| it));
            demand = (versions.len() == 0).then(|| self.demand(state)).flatten();
        });
        demand
    }

    /// Updates the source's state in the store, in one critical section.
    pub(crate) fn update(&self, update: impl FnOnce(&mut SourceState)) -> Option<Demand> {
        self.store.shared.write(|state| {
            state.update_source(self.store.partition, update);
            self.demand(state)
        })
    }

    pub(crate) fn need(&self) -> Need {
        self.store.shared.read(|state| state.need)
    }

    /// Returns the request that a proof of having caught up will answer, if it begins now.
    pub(crate) fn begin_proof(&self) -> u64 {
        self.store.shared.write(|state| state.begin_proof())
    }

    /// Wakes `driver` once the demand differs from `noticed`, or the source must stop.
    pub(crate) fn wake_on_demand(&self, noticed: Demand, driver: &Waker) {
        if self.update(|source| source.wake_on_demand(noticed, driver.clone())).is_none() {
            driver.wake_by_ref();
        }
    }

    fn demand(&self, state: &StoreState<K, T>) -> Option<Demand> {
        let source = state.source(self.store.partition).filter(|_| !state.status.closed);
        source.map(SourceState::demand)
    }
}

impl<K: Key, T> Drop for Attachment<K, T> {
    fn drop(&mut self) {
        let partition = self.store.partition;
        self.store.shared.write(|state| state.update_source(partition, SourceState::detach));
    }
}
