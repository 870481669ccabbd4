//! One store of a cache, with its sources.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::SourceStatus;
use super::namespaces::{NamespaceSet, UNKNOWN};
use crate::controller::Caller;
use crate::error::Closed;
use crate::kube::ObjectKey;
use crate::kube::client::{Selected, Target, Watching};
use crate::status::{Health, Phase};
#[cfg(feature = "manager")]
use crate::store::AnyStore;
use crate::store::{Partitions, Reader, Store, StoreId};

/// A [`Watched`] of any type.
pub(crate) trait AnyWatched: Any + Send + Sync {
    /// Adds a partition for each namespace that has none, and starts no source.
    fn add_partitions(&self);

    /// Starts the sources that are missing, and removes those that are no longer wanted.
    fn start(&self);

    fn close(&self);

    fn id(&self) -> StoreId;

    /// Holds the caller's key for a write to `target`, unless the store cannot show it.
    fn begin_write(&self, caller: &Caller, target: &Target) -> Option<Watching>;

    #[cfg(feature = "manager")]
    fn store(&self) -> Arc<dyn AnyStore>;

    fn sources(&self) -> Vec<SourceStatus>;

    /// Waits until each source that it has now has synced or is removed.
    fn synced(&self) -> BoxFuture<'_, Result<(), Closed>>;
}

/// Starts the source of one namespace, or of the whole cluster.
pub(super) type StartSource<T> = Box<dyn Fn(Option<&str>, Store<ObjectKey, T>) + Send + Sync>;

/// The cache and each of this store's readers hold it. Its sources do not, so dropping the last of
/// those handles closes the store, which stops the sources.
pub(super) struct Watched<T: Send + Sync + 'static> {
    pub(super) layout: Layout<T>,
    pub(super) start_source: StartSource<T>,
    pub(super) selected: Arc<Selected>,
    pub(super) has_started: AtomicBool,
}

pub(super) enum Layout<T> {
    Whole(Store<ObjectKey, T>),
    ByNamespace(Partitions<ObjectKey, T>, Arc<NamespaceSet>),
}

impl<T: Send + Sync + 'static> Watched<T> {
    pub(super) fn reader(&self) -> &Reader<ObjectKey, T> {
        match &self.layout {
            Layout::Whole(store) => store,
            Layout::ByNamespace(store, _) => store,
        }
    }
}

impl<T: Send + Sync + 'static> Drop for Watched<T> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<T: Send + Sync + 'static> AnyWatched for Watched<T> {
    fn add_partitions(&self) {
        if let Layout::ByNamespace(store, set) = &self.layout
            && !store.is_closed()
        {
            set.names().iter().for_each(|name| drop(store.add(name)));
        }
    }

    /// A source that has stopped is not started again. It would stop for the same reason, and each
    /// such change would wake the keys that wait for the store.
    fn start(&self) {
        match &self.layout {
            _ if self.reader().is_closed() => {}
            Layout::Whole(store) if store.health().phase != Phase::NoSource => {}
            Layout::Whole(store) => (self.start_source)(None, store.clone()),
            // Removing a namespace runs user code, so callers cannot be serialised with a lock.
            // Instead, a caller that has applied an outdated set goes on to apply the current one.
            Layout::ByNamespace(store, set) => loop {
                let names = set.names();
                // Otherwise the store could count as synced before the new partitions have listed.
                self.add_partitions();
                let (wanted, unwanted): (Vec<_>, _) =
                    store.partitions().into_iter().partition(|part| names.contains(&part.name));
                unwanted.iter().for_each(|part| _ = store.remove(&part.name));
                for new in wanted
                    .iter()
                    .filter(|part| part.health.phase == Phase::NoSource && part.name != UNKNOWN)
                {
                    (self.start_source)(Some(&new.name), store.add(&new.name));
                }
                if Arc::ptr_eq(&names, &set.names()) {
                    break;
                }
            },
        }
        self.has_started.store(true, Ordering::Release);
    }

    fn close(&self) {
        match &self.layout {
            Layout::Whole(store) => store.close(),
            Layout::ByNamespace(store, _) => store.close(),
        }
    }

    fn id(&self) -> StoreId {
        self.reader().id()
    }

    fn begin_write(&self, caller: &Caller, target: &Target) -> Option<Watching> {
        self.selected.begin_write(self.reader(), caller, target)
    }

    #[cfg(feature = "manager")]
    fn store(&self) -> Arc<dyn AnyStore> {
        Arc::new(self.reader().clone())
    }

    fn sources(&self) -> Vec<SourceStatus> {
        let is_closed = self.reader().is_closed();
        let status = |namespace, synced, health: Health| SourceStatus {
            store: self.reader().name().to_owned(),
            namespace,
            synced,
            // A driver notices that its store is closed only when it is next polled.
            health: if is_closed { Health { phase: Phase::Stopped, ..health } } else { health },
        };
        match &self.layout {
            Layout::Whole(store) => vec![status(None, store.has_synced(), store.health())],
            Layout::ByNamespace(store, _) => {
                let partitions = store.partitions().into_iter();
                partitions.map(|part| status(Some(part.name), part.synced, part.health)).collect()
            }
        }
    }

    fn synced(&self) -> BoxFuture<'_, Result<(), Closed>> {
        Box::pin(async {
            match &self.layout {
                Layout::Whole(store) => _ = store.wait_synced_async(Duration::MAX).await,
                Layout::ByNamespace(store, _) => {
                    for part in store.partitions() {
                        store.partition_synced(&part.name).await;
                    }
                }
            }
            if self.reader().is_closed() { Err(Closed) } else { Ok(()) }
        })
    }
}
