//! One store of a cache, with its sources.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::registry::Query;
use super::{Settings, SourceStatus};
use crate::error::Closed;
use crate::kube::json::ManagedFields;
use crate::kube::key::NamespacedApi;
use crate::kube::{KubeSource, ObjectKey};
use crate::status::{Health, Phase};
use crate::store::{Partitions, Reader, Store, StoreBuilder};
use crate::util::sync::OsMutex;

/// The namespaces that some of a cache's stores watch.
pub(super) struct NamespaceSet(OsMutex<Arc<BTreeSet<String>>>);

impl NamespaceSet {
    pub(super) fn new(names: BTreeSet<String>) -> Self {
        Self(OsMutex::new(Arc::new(names)))
    }

    pub(super) fn names(&self) -> Arc<BTreeSet<String>> {
        Arc::clone(&self.0.lock())
    }

    pub(super) fn replace(&self, names: BTreeSet<String>) {
        *self.0.lock() = Arc::new(names);
    }
}

/// Two sets can be changed independently, so they are not equal even if they hold the same names
/// now.
impl PartialEq for NamespaceSet {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// A [`Watched`] of any type.
pub(super) trait AnyWatched: Any + Send + Sync {
    fn name(&self) -> &str;

    /// Starts the sources that are missing, and removes those that are no longer wanted.
    fn start(&self);

    fn close(&self);

    fn sources(&self) -> Vec<SourceStatus>;

    /// Returns a wait for one source that has not synced, if there is one. Removing that source
    /// also ends the wait.
    fn next_sync(&self) -> Option<BoxFuture<'static, Result<(), Closed>>>;
}

/// The cache and each of this store's readers hold it. Its sources do not, so dropping the last of
/// those handles closes the store, which stops the sources.
pub(super) struct Watched<T: Resource> {
    layout: Layout<T>,
    settings: Settings,
    dyntype: T::DynamicType,
    query: Query,
}

enum Layout<T: Resource> {
    Whole(Store<ObjectKey, T>),
    ByNamespace { store: Partitions<ObjectKey, T>, set: Arc<NamespaceSet>, api: NamespacedApi<T> },
}

impl<T: Resource> Layout<T> {
    fn close(&self) {
        match self {
            Self::Whole(store) => store.close(),
            Self::ByNamespace { store, .. } => store.close(),
        }
    }
}

impl<T: Resource> Drop for Watched<T> {
    fn drop(&mut self) {
        self.layout.close();
    }
}

impl<T: Resource + DeserializeOwned + Send + Sync + 'static> Watched<T> {
    pub(super) fn new(
        builder: StoreBuilder<ObjectKey, T>,
        settings: Settings,
        dyntype: T::DynamicType,
        namespaced_api: Option<NamespacedApi<T>>,
        query: Query,
    ) -> Self {
        let layout = match query.namespaces.clone().zip(namespaced_api) {
            Some((set, api)) => {
                Layout::ByNamespace { store: builder.build_by_namespace(), set, api }
            }
            None => Layout::Whole(builder.build()),
        };
        Self { layout, settings, dyntype, query }
    }

    pub(super) fn reader(&self) -> &Reader<ObjectKey, T> {
        match &self.layout {
            Layout::Whole(store) => store,
            Layout::ByNamespace { store, .. } => store,
        }
    }

    fn source(&self, api: Api<T>) -> KubeSource<T> {
        let mut source =
            KubeSource::new(api).options(self.settings.options.clone()).skip_unchanged();
        if self.settings.managed_fields == ManagedFields::Skip {
            source = source.skip_managed_fields();
        }
        if let Some(labels) = &self.query.labels {
            source = source.labels(labels);
        }
        if let Some(fields) = &self.query.fields {
            source = source.fields(fields);
        }
        if self.settings.streaming_lists { source.streaming_lists() } else { source }
    }
}

impl<T> AnyWatched for Watched<T>
where
    T: Resource<DynamicType: Send + Sync> + DeserializeOwned + Send + Sync + 'static,
{
    fn name(&self) -> &str {
        self.reader().name()
    }

    fn start(&self) {
        let Settings { client, spawner, .. } = &self.settings;
        match &self.layout {
            _ if self.reader().is_closed() => {}
            Layout::Whole(store) => {
                let source = self.source(Api::all_with(client.clone(), &self.dyntype));
                spawner.start(source, store.clone());
            }
            // Removing a namespace runs user code, so callers cannot be serialised with a lock.
            // Instead, a caller that has applied an outdated set goes on to apply the current one.
            Layout::ByNamespace { store, set, api } => loop {
                let names = set.names();
                store.watch_namespaces(spawner, &names, |namespace| {
                    self.source(api(client.clone(), namespace, &self.dyntype))
                });
                if Arc::ptr_eq(&names, &set.names()) {
                    break;
                }
            },
        }
    }

    fn close(&self) {
        self.layout.close();
    }

    fn sources(&self) -> Vec<SourceStatus> {
        let is_closed = self.reader().is_closed();
        let status = |namespace, synced, health: Health| SourceStatus {
            store: self.name().to_owned(),
            namespace,
            synced,
            // A driver notices that its store is closed only when it is next polled.
            health: if is_closed { Health { phase: Phase::Stopped, ..health } } else { health },
        };
        match &self.layout {
            Layout::Whole(store) => vec![status(None, store.has_synced(), store.health())],
            Layout::ByNamespace { store, .. } => {
                let partitions = store.partitions().into_iter();
                partitions.map(|it| status(Some(it.name), it.synced, it.health)).collect()
            }
        }
    }

    fn next_sync(&self) -> Option<BoxFuture<'static, Result<(), Closed>>> {
        match &self.layout {
            Layout::Whole(store) if store.has_synced() => None,
            Layout::Whole(store) => {
                let store = store.reader();
                let wait = async move { store.wait_synced_async(Duration::MAX).await };
                Some(wait.map(|result| result.map_err(|_| Closed)).boxed())
            }
            Layout::ByNamespace { store, .. } => {
                let behind = store.partitions().into_iter().find(|it| !it.synced)?;
                let store = store.clone();
                let wait = async move {
                    match store.wait_partition_synced_async(&behind.name, Duration::MAX).await {
                        Err(_) if store.is_closed() => Err(Closed),
                        _ => Ok(()),
                    }
                };
                Some(wait.boxed())
            }
        }
    }
}
