//! The stores of a cache, and the rule for when two requests share one.

use std::any::{Any, TypeId};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};

use kube::api::ListParams;

use super::CacheHealth;
use super::namespaces::NamespaceSet;
use super::watched::{AnyWatched, Watched};
use crate::error::Closed;
use crate::store::StoreId;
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

/// The stores that all clones of one cache share. It keeps none of them running.
#[derive(Default)]
pub(crate) struct Registry(OsMutex<State>);

#[derive(Default)]
struct State {
    stores: Vec<(Query, Form, Weak<dyn AnyWatched>)>,
    /// The names under which controllers apply.
    claims: Vec<Weak<str>>,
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
        state.stores.retain(|(.., store)| store.strong_count() > 0);
        let similar = state.stores.iter().filter(|(known, ..)| *known == query);
        let existing = similar.clone().find(|(_, known, _)| form.is_some() && *known == form);
        let existing = existing.and_then(|(.., store)| {
            (store.upgrade()? as Arc<dyn Any + Send + Sync>).downcast().ok()
        });
        let is_second_watch = existing.is_none() && similar.count() > 0;
        let store = existing.unwrap_or_else(|| {
            state.stores.push((query, form, Arc::downgrade(new) as _));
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

    pub(crate) fn stores(&self) -> Vec<Arc<dyn AnyWatched>> {
        self.0.lock().stores.iter().filter_map(|(.., store)| store.upgrade()).collect()
    }

    /// Puts a name into `held`, unless it is held elsewhere. Returns `true` if `held` has one then.
    pub(crate) fn claim(&self, held: &OnceLock<Arc<str>>, name: impl FnOnce() -> String) -> bool {
        if held.get().is_none() {
            let (name, State { claims, .. }) = (name(), &mut *self.0.lock());
            claims.retain(|claim| claim.strong_count() > 0);
            if claims.iter().filter_map(Weak::upgrade).all(|claim| *claim != name) {
                claims.push(Arc::downgrade(held.get_or_init(|| name.into())));
            }
        }
        held.get().is_some()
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

    /// Makes each store watch the namespaces that its set has now.
    pub(super) fn follow_namespaces(&self) {
        // A key of a new namespace may run as soon as one source has listed. By then each other
        // store must know that it has not listed that namespace yet.
        let stores = self.stores();
        stores.iter().for_each(|store| store.add_partitions());
        stores.iter().for_each(|store| store.start());
    }

    /// Closes a store and forgets it. Returns `false` if it is not one of these.
    pub(super) fn remove(&self, id: StoreId) -> bool {
        let Some(store) = self.stores().into_iter().find(|store| store.id() == id) else {
            return false;
        };
        let _removed = Vec::from_iter(
            self.0.lock().stores.extract_if(.., |(.., it)| it.ptr_eq(&Arc::downgrade(&store))),
        );
        store.close();
        true
    }

    pub(super) fn stop(&self) {
        self.0.lock().stopped = true;
        self.stores().iter().for_each(|store| store.close());
    }
}
