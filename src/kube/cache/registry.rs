//! The stores of a cache, and the rule for when two requests share one.

use std::any::{Any, TypeId};
use std::sync::Arc;

use super::watched::{AnyWatched, NamespaceSet};
use crate::error::Closed;
use crate::kube::json::ManagedFields;
use crate::util::log::log;
use crate::util::sync::OsMutex;

/// What a source asks the server for.
#[derive(Clone, PartialEq)]
pub(super) struct Query {
    /// The collection's path, which has its group, version and plural.
    pub(super) path: String,
    pub(super) namespaces: Option<Arc<NamespaceSet>>,
    pub(super) labels: Option<String>,
    pub(super) fields: Option<String>,
}

/// Requests with equal keys share a store.
pub(super) struct StoreKey {
    pub(super) object_type: TypeId,
    pub(super) query: Query,
    pub(super) managed_fields: ManagedFields,
    /// The type of each transform. It is `None` if a transform captures data, because its type then
    /// does not identify it.
    pub(super) transforms: Option<Vec<TypeId>>,
}

impl StoreKey {
    fn selects_same(&self, other: &Self) -> bool {
        self.object_type == other.object_type && self.query == other.query
    }

    fn transforms_same(&self, other: &Self) -> bool {
        self.transforms.is_some()
            && self.transforms == other.transforms
            && self.managed_fields == other.managed_fields
    }
}

/// The stores that all clones of one cache share.
pub(super) struct Registry(OsMutex<State>);

struct State {
    stores: Vec<(StoreKey, Arc<dyn AnyWatched>)>,
    stopped: bool,
}

impl Registry {
    pub(super) fn new() -> Self {
        Self(OsMutex::new(State { stores: Vec::new(), stopped: false }))
    }

    /// Returns the store for `key`, and registers `new` if there is none yet. The returned store
    /// has been started, or closed if the cache is stopped.
    pub(super) fn share<W: AnyWatched>(&self, key: StoreKey, new: &Arc<W>) -> Arc<W> {
        let mut state = self.0.lock();
        let similar = state.stores.iter().filter(|(known, _)| known.selects_same(&key));
        let existing = similar.clone().find(|(known, _)| known.transforms_same(&key));
        let existing = existing.and_then(|(_, store)| {
            (Arc::clone(store) as Arc<dyn Any + Send + Sync>).downcast().ok()
        });
        let is_second_watch = existing.is_none() && similar.count() > 0;
        let store = existing.unwrap_or_else(|| {
            state.stores.push((key, Arc::clone(new) as _));
            Arc::clone(new)
        });
        let stopped = state.stopped;
        drop(state);

        if is_second_watch {
            log!(WARN, store.name(), "other transforms need another watch of the same objects");
        }
        // Every caller starts the store, so that no caller gets one whose sources do not exist yet.
        if stopped {
            store.close()
        } else {
            store.start()
        }
        store
    }

    pub(super) fn stores(&self) -> Vec<Arc<dyn AnyWatched>> {
        self.0.lock().stores.iter().map(|(_, store)| Arc::clone(store)).collect()
    }

    /// Waits until every source has synced. Stores and namespaces can be added and removed
    /// meanwhile, so it checks them all again after each wait.
    pub(super) async fn synced(&self) -> Result<(), Closed> {
        while let Some(wait) = self.stores().iter().find_map(|store| store.next_sync()) {
            wait.await?;
        }
        Ok(())
    }

    pub(super) fn stop(&self) {
        self.0.lock().stopped = true;
        self.stores().iter().for_each(|store| store.close());
    }
}
