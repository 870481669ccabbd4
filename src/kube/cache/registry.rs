//! The stores of a cache, and the rule for when two requests share one.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kube::api::ListParams;

use super::CacheHealth;
use super::namespaces::NamespaceSet;
use super::watched::{AnyWatched, Watched};
use crate::error::Closed;
use crate::util::log::log;
use crate::util::sync::OsMutex;

/// Which objects a store holds.
#[derive(PartialEq)]
pub(super) struct Query {
    pub(super) object_type: TypeId,
    /// The collection's path, which has its group, version and plural.
    pub(super) path: String,
    pub(super) namespaces: Option<Arc<NamespaceSet>>,
    pub(super) selectors: ListParams,
}

/// What a store does to its objects: whether it skips their managed fields, and the type of each
/// transform. It is `None` if a transform captures data, because its type then does not identify it.
pub(super) type Form = Option<(bool, Vec<TypeId>)>;

/// The stores that all clones of one cache share.
#[derive(Default)]
pub(super) struct Registry(OsMutex<State>);

#[derive(Default)]
struct State {
    stores: Vec<(Query, Form, Arc<dyn AnyWatched>)>,
    stopped: bool,
}

impl Registry {
    /// Returns the store with this query and form, and registers `new` if there is none yet. The
    /// returned store has been started, or closed if the cache is stopped.
    pub(super) fn share<T: Send + Sync + 'static>(
        &self,
        query: Query,
        form: Form,
        new: &Arc<Watched<T>>,
    ) -> Arc<Watched<T>> {
        let mut state = self.0.lock();
        let similar = state.stores.iter().filter(|(known, ..)| *known == query);
        let existing = similar.clone().find(|(_, known, _)| form.is_some() && *known == form);
        let existing = existing.and_then(|(.., store)| {
            (Arc::clone(store) as Arc<dyn Any + Send + Sync>).downcast().ok()
        });
        let is_second_watch = existing.is_none() && similar.count() > 0;
        let store = existing.unwrap_or_else(|| {
            state.stores.push((query, form, Arc::clone(new) as _));
            Arc::clone(new)
        });
        let stopped = state.stopped;
        drop(state);

        if is_second_watch {
            let name = store.reader().name();
            log!(WARN, name, "other transforms need another watch of the same objects");
        }
        if stopped {
            store.close();
        } else if !store.has_started.load(Ordering::Acquire) {
            // Callers may race to start it, so that none gets a store without its sources.
            store.start();
        }
        store
    }

    pub(super) fn stores(&self) -> Vec<Arc<dyn AnyWatched>> {
        self.0.lock().stores.iter().map(|(.., store)| Arc::clone(store)).collect()
    }

    pub(super) fn health(&self) -> CacheHealth {
        CacheHealth { sources: self.stores().iter().flat_map(|store| store.sources()).collect() }
    }

    /// Waits until every source has synced. Stores and namespaces can be added and removed
    /// meanwhile, so it looks again once it has waited for all those that were behind.
    pub(super) async fn synced(&self) -> Result<(), Closed> {
        while self.health().sources.iter().any(|source| !source.synced) {
            for store in self.stores() {
                store.synced().await?;
            }
        }
        Ok(())
    }

    pub(super) fn stop(&self) {
        self.0.lock().stopped = true;
        self.stores().iter().for_each(|store| store.close());
    }
}
