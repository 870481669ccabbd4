//! The stores that a controller watches: those it declared, and those its handlers have read.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Error;
use super::keys::StoreTag;
use super::shared::Shared;
use super::stopped_sources::StoppedSources;
use super::triggers::{Filter, StoreObserver, Triggers};
use crate::fifo::Behind;
use crate::status::{Health, Phase};
use crate::store::Reader;
use crate::store::observer::StoreId;
use crate::util::hash::Key;
use crate::util::log::log;

/// Why the controller watches a store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Primary,
    /// The store was declared through the builder, so no handler runs before it has synced.
    Declared,
    /// A handler has read the store, which was not declared.
    Read,
}

/// A [`Reader`] of any types.
trait AnyReader: Send + Sync {
    fn name(&self) -> &str;
    fn has_any_listed(&self, since: u64) -> bool;
    fn request_catch_up(&self) -> u64;
    /// Returns the store's health if the store is closed.
    fn final_health(&self) -> Option<Health>;
    fn behind(&self) -> Vec<Behind>;
    fn stopped_sources(&self) -> StoppedSources;
}

impl<J: Key, U: Send + Sync> AnyReader for Reader<J, U> {
    fn name(&self) -> &str {
        self.name()
    }

    fn has_any_listed(&self, since: u64) -> bool {
        self.has_any_listed(since)
    }

    fn request_catch_up(&self) -> u64 {
        self.request_catch_up()
    }

    fn stopped_sources(&self) -> StoppedSources {
        StoppedSources::of(self)
    }

    fn final_health(&self) -> Option<Health> {
        self.is_closed().then(|| self.health())
    }

    fn behind(&self) -> Vec<Behind> {
        let behind = |name: String, health: Health| {
            let why = match health.phase {
                Phase::NoSource => "no source is attached, and nothing has listed it".to_owned(),
                _ => health.to_string(),
            };
            Behind { name, last_error: Some(health.last_error.unwrap_or(why)) }
        };
        let partitions = self.partitions();
        if partitions.is_empty() && !self.has_any_listed(0) {
            return vec![behind(self.name().to_owned(), self.health())];
        }
        let unsynced = partitions.into_iter().filter(|partition| !partition.synced);
        unsynced.map(|it| behind(format!("{} in {}", self.name(), it.name), it.health)).collect()
    }
}

pub(super) struct WatchedStore {
    pub(super) id: StoreId,
    pub(super) tag: StoreTag,
    role: Role,
    reader: Box<dyn AnyReader>,
    /// The number of the list request that the last resume made. Reads wait until that list is
    /// complete.
    since: AtomicU64,
    /// Dropping it unsubscribes.
    _subscription: Box<dyn Send + Sync>,
}

impl WatchedStore {
    pub(super) fn name(&self) -> &str {
        self.reader.name()
    }

    pub(super) fn since(&self) -> u64 {
        self.since.load(Ordering::Acquire)
    }

    pub(super) fn is_declared(&self) -> bool {
        self.role != Role::Read
    }

    pub(super) fn has_synced(&self) -> bool {
        self.reader.has_any_listed(0)
    }

    /// Returns `true` if keys may run. One listed partition is enough, because each read checks its
    /// own partition.
    pub(super) fn is_ready(&self) -> bool {
        self.reader.has_any_listed(self.since())
    }

    /// Returns `true` if the store is closed and the controller cannot continue. A closed store is
    /// still usable if it is not the primary one, has synced, and never had a source.
    pub(super) fn has_ended(&self) -> bool {
        self.reader.final_health().is_some_and(|health| {
            self.role == Role::Primary || health.phase != Phase::NoSource || !self.has_synced()
        })
    }

    pub(super) fn behind(&self) -> Vec<Behind> {
        self.reader.behind()
    }

    /// Returns an error that names the sources which have stopped, if there are any.
    pub(super) fn check_sources(&self) -> Result<(), Error> {
        self.reader.stopped_sources().error(self.name()).map_or(Ok(()), Err)
    }

    pub(super) fn catch_up(&self) {
        self.since.fetch_max(self.reader.request_catch_up(), Ordering::AcqRel);
    }
}

/// The filters from `filter_store`. Each entry holds a [`Filter`] for its store's object type, and
/// a reader that keeps the store's id from being reused.
#[derive(Default)]
pub(super) struct Filters(Vec<(StoreId, Box<dyn Any + Send + Sync>)>);

impl Filters {
    pub(super) fn add<J: Key, U: Send + Sync + 'static>(
        &mut self,
        store: &Reader<J, U>,
        filter: Filter<U>,
    ) {
        self.0.push((store.id(), Box::new((store.clone(), filter))));
    }

    fn of<J: Key, U: Send + Sync + 'static>(&self, store: &Reader<J, U>) -> Vec<Filter<U>> {
        let filters = self.0.iter().filter(|(id, _)| *id == store.id());
        let filters = filters.filter_map(|(_, it)| it.downcast_ref::<(Reader<J, U>, Filter<U>)>());
        filters.map(|(_, filter)| filter.clone()).collect()
    }
}

impl<K: Key> Shared<K> {
    /// Returns the store's entry, and subscribes to the store if this is the first read of it.
    pub(super) fn watched<J: Key, U: Send + Sync + 'static>(
        self: &Arc<Self>,
        reader: &Reader<J, U>,
    ) -> Arc<WatchedStore> {
        let known = self.state.read(|it| it.stores.iter().find(|it| it.id == reader.id()).cloned());
        known.unwrap_or_else(|| {
            let store = self.watch(reader, Role::Read, Triggers::default());
            // The start-up check does not cover this store, so log why the keys that read it have
            // to wait.
            for behind in store.behind() {
                log!(INFO, self.name(), "keys that read {behind} wait until it has synced");
            }
            store
        })
    }

    pub(super) fn watch<J: Key, U: Send + Sync + 'static>(
        self: &Arc<Self>,
        reader: &Reader<J, U>,
        role: Role,
        triggers: Triggers<K, J, U>,
    ) -> Arc<WatchedStore> {
        let tag = self.state.write(|state| {
            state.store_count += 1;
            StoreTag::new(state.store_count)
        });
        let filters = self.started.get().map(|it| it.filters.of(reader)).unwrap_or_default();
        let start = triggers.start();
        let observer = StoreObserver::new(self, reader, role, tag, filters, triggers);
        let store = Arc::new(WatchedStore {
            id: reader.id(),
            tag,
            role,
            reader: Box::new(reader.clone()),
            since: AtomicU64::new(0),
            _subscription: Box::new(reader.observe(start, observer)),
        });
        let mut caught_up_with = 0;
        loop {
            // Another worker may have added the store meanwhile. After a resume, the store must
            // first be asked to catch up like the others.
            let added = self.state.write(|state| {
                if let Some(other) = state.stores.iter().find(|other| other.id == store.id) {
                    return Ok(Arc::clone(other));
                } else if state.lifecycle.resumes() != caught_up_with {
                    return Err(state.lifecycle.resumes());
                } else if !state.lifecycle.is_stopped() {
                    state.stores.push(Arc::clone(&store));
                }
                Ok(Arc::clone(&store))
            });
            match added {
                Ok(store) => return store,
                Err(resumes) => caught_up_with = resumes,
            }
            store.catch_up();
        }
    }

    /// Unsubscribes from a closed store that was not declared, so that its objects can be freed.
    pub(super) fn release_store(&self, id: StoreId) {
        let _released = self.state.write(|state| {
            state.stores.extract_if(.., |store| store.id == id && !store.is_declared()).next()
        });
    }
}
