//! One shared watch for each type and selection.

mod health;
mod registry;
mod selection;
mod watched;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
pub use health::{CacheHealth, SourceStatus};
use kube::api::ApiResource;
use kube::core::DynamicResourceScope;
use kube::discovery::Scope;
use kube::{Api, Client, Resource};
use registry::Registry;
pub use selection::Selection;
use serde::de::DeserializeOwned;
use watched::NamespaceSet;

use super::key::namespaced_api;
use super::spawner::Spawner;
use super::{KnownScope, ObjectKey, namespaces};
use crate::error::{Closed, WaitError};
use crate::fifo::SyncError;
use crate::informer::InformerOptions;
use crate::kube::json::ManagedFields;
use crate::store::Reader;
use crate::time::Time;
use crate::time::clock::Clock;
use crate::wait::{Poller, Progress, block, suspend};

/// Stores of Kubernetes objects that a whole program shares, like client-go's informer factory.
///
/// Ask for a type and get a [`Reader`]. The first request starts the watch, and all later ones for
/// the same type and [selection](Selection) get the same store.
///
/// ```no_run
/// use std::time::Duration;
/// use deltafifo::kube::Cache;
/// use k8s_openapi::api::core::v1::{ConfigMap, Pod};
///
/// # async fn example(client: kube::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let cache = Cache::new(client).namespaces(["shop", "billing"]);
/// let (pods, configs) = (cache.reader::<Pod>(), cache.reader::<ConfigMap>());
/// cache.wait_synced_async(Duration::from_secs(60)).await?;
/// println!("{} pods and {} config maps", pods.len(), configs.len());
/// # Ok(())
/// # }
/// ```
///
/// # Stopping
///
/// A store's watch runs until you call [`stop`](Self::stop), or until the cache, its clones and all
/// readers of that store are dropped. A queue, an index or a controller of the store counts as a
/// reader. So you can drop the cache once you have the readers that you need.
///
/// # Runtime
///
/// The watches are tasks of the tokio runtime in which the cache was made, so any thread can then
/// ask for a reader. If it was made outside a runtime, they run on one background thread. Either
/// way, the runtime in which the client was made must keep running, as kube requires.
#[derive(Clone)]
#[must_use = "a cache watches nothing until you ask it for a reader"]
pub struct Cache {
    registry: Arc<Registry>,
    settings: Settings,
    /// `None` for all namespaces.
    namespaces: Option<Arc<NamespaceSet>>,
}

/// How a handle starts its sources.
#[derive(Clone)]
struct Settings {
    client: Client,
    spawner: Spawner,
    options: InformerOptions,
    streaming_lists: bool,
    managed_fields: ManagedFields,
}

/// [`Cache::set_namespaces`] was called on a cache that watches all namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the cache watches all namespaces; make it with `namespaces` to change them later")]
#[non_exhaustive]
pub struct WatchesAllNamespaces;

impl Cache {
    /// A cache over all namespaces. It watches nothing until a reader is asked for.
    pub fn new(client: Client) -> Self {
        let (spawner, options) = (Spawner::current(), InformerOptions::new());
        let settings = Settings {
            client,
            spawner,
            options,
            streaming_lists: true,
            managed_fields: ManagedFields::Keep,
        };
        Self { registry: Arc::new(Registry::new()), settings, namespaces: None }
    }

    /// Watches only these namespaces, each by itself, so the client needs only a Role in each.
    /// Cluster-scoped types ignore them. With none, a store stays empty and does not sync until
    /// [one is set](Self::set_namespaces).
    ///
    /// It applies to the readers that are asked of the result and of its clones. So
    /// `cache.clone().namespaces(..)` gives some types other namespaces, in stores of their own.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.namespaces = Some(Arc::new(NamespaceSet::new(namespaces::collect(namespaces))));
        self
    }

    /// Sets the page size, time-outs, backoff and periods of the watches that the result starts.
    /// A watch that is already running keeps its own.
    pub fn options(mut self, options: InformerOptions) -> Self {
        self.settings.options = options;
        self
    }

    /// Makes the watches that the result starts fetch their lists in pages, without first trying to
    /// [stream](super::KubeSource::streaming_lists) them. That suits a mock which only serves lists.
    pub fn paged_lists(mut self) -> Self {
        self.settings.streaming_lists = false;
        self
    }

    /// Leaves `metadata.managedFields` out of the objects, which saves much of the time and memory
    /// that they take. See [`KubeSource::skip_managed_fields`](super::KubeSource::skip_managed_fields).
    ///
    /// It applies to the readers that are asked of the result and of its clones. They share no store
    /// with a reader that has those fields.
    pub fn skip_managed_fields(mut self) -> Self {
        self.settings.managed_fields = ManagedFields::Skip;
        self
    }

    /// The shared store of all objects of type `T`. With `PartialObjectMeta<_>`, only metadata is
    /// fetched.
    ///
    /// It returns at once, and the store syncs later. A source that fails tries again, so a custom
    /// resource that is not installed yet syncs when it is. Until then, [`health`](Self::health)
    /// has the server's answer.
    #[must_use]
    pub fn reader<T>(&self) -> Reader<ObjectKey, T>
    where
        T: Resource<DynamicType = (), Scope: KnownScope> + DeserializeOwned + Send + Sync + 'static,
    {
        self.select().reader()
    }

    /// Starts a request for objects of type `T` with selectors or transforms.
    pub fn select<T>(&self) -> Selection<'_, T>
    where
        T: Resource<DynamicType = (), Scope: KnownScope> + DeserializeOwned + Send + Sync + 'static,
    {
        Selection::new(self, (), namespaced_api::<T>())
    }

    /// Starts a request for a type that is only known at run time, as kube's discovery describes
    /// it. `T` is `DynamicObject`, or `PartialObjectMeta<DynamicObject>` for metadata only.
    pub fn select_dynamic<T>(&self, resource: &ApiResource, scope: &Scope) -> Selection<'_, T>
    where
        T: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
        T: DeserializeOwned + Send + Sync + 'static,
    {
        match scope {
            Scope::Cluster => Selection::new(self, resource.clone(), None),
            Scope::Namespaced => Selection::new(self, resource.clone(), Some(Api::namespaced_with)),
        }
    }

    /// Replaces the [`namespaces`](Self::namespaces) of all the stores that watch them.
    ///
    /// Those that stay keep their watches. The objects of one that goes leave the stores as
    /// [unwatched](crate::Deleted::is_unwatched), which takes time in proportion to each store. To
    /// wait for the new ones, call [`wait_synced`](Self::wait_synced).
    ///
    /// # Errors
    ///
    /// If the cache watches all namespaces. One watch then serves them all, and cannot be split.
    pub fn set_namespaces(
        &self,
        namespaces: impl IntoIterator<Item: Into<String>>,
    ) -> Result<(), WatchesAllNamespaces> {
        let set = self.namespaces.as_ref().ok_or(WatchesAllNamespaces)?;
        set.replace(namespaces::collect(namespaces));
        self.registry.stores().iter().for_each(|store| store.start());
        Ok(())
    }

    /// How each source is doing: one for each store and watched namespace.
    pub fn health(&self) -> CacheHealth {
        let stores = self.registry.stores();
        CacheHealth { sources: stores.iter().flat_map(|store| store.sources()).collect() }
    }

    /// Waits until every source has had its first complete list. That includes a namespace which
    /// was added after its store had synced. `Duration::MAX` waits without end.
    ///
    /// # Errors
    ///
    /// If the time-out ends or the cache is stopped first. The error names each store and namespace
    /// that is behind, with its last failure.
    pub fn wait_synced(&self, timeout: Duration) -> Result<(), SyncError> {
        self.explain(WaitError::flatten(block(&Clock::Real, timeout, self.synced())))
    }

    /// [`wait_synced`](Self::wait_synced) for a task. Cancel-safe.
    ///
    /// # Errors
    ///
    /// As for `wait_synced`.
    pub async fn wait_synced_async(&self, timeout: Duration) -> Result<(), SyncError> {
        self.explain(WaitError::flatten(suspend(&Clock::Real, timeout, self.synced()).await))
    }

    /// Ends every watch for good, and closes every store, also those that are asked for later.
    ///
    /// Readers keep the objects that they had. Waits end with [`WaitError::Closed`], and queues end
    /// once they are drained. Once a watch's task has ended, a miss is
    /// [`Unknown`](crate::Lookup::Unknown).
    pub fn stop(&self) {
        self.registry.stop();
    }

    fn synced(&self) -> impl Poller<Result<(), Closed>> + Send {
        let mut synced = self.registry.synced().boxed().fuse();
        move |waker: Option<&Waker>| match synced
            .poll_unpin(&mut Context::from_waker(waker.unwrap_or(Waker::noop())))
        {
            Poll::Ready(result) => Progress::Done(result),
            Poll::Pending => Progress::Until(Time::NEVER),
        }
    }

    fn explain(&self, result: Result<(), WaitError>) -> Result<(), SyncError> {
        let Err(kind) = result else { return Ok(()) };
        let behind = self.health().behind();
        // The last one may have synced just after the time-out.
        if behind.is_empty() { Ok(()) } else { Err(SyncError { kind, behind }) }
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespaces = self.namespaces.as_ref().map(|set| set.names());
        f.debug_struct("Cache").field("namespaces", &namespaces).finish_non_exhaustive()
    }
}
