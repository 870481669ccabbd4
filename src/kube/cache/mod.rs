//! One shared watch for each type and selection.

mod health;
mod namespaces;
mod registry;
mod selection;
mod spawner;
mod watched;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
pub use health::{CacheHealth, SourceStatus};
use http::{Request, Response};
use kube::api::ApiResource;
use kube::client::Body;
use kube::core::DynamicResourceScope;
use kube::discovery::Scope;
use kube::{Client, Resource};
pub(crate) use namespaces::is_namespace_name;
use namespaces::{ChosenBy, NamespaceSet};
pub(super) use registry::Registry;
pub use selection::Selection;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use watched::AnyWatched;

use super::key::scope_of;
use super::source::Settings;
use super::wire::connection::Connection;
use super::{KnownScope, ObjectKey, Storable};
use crate::error::{Closed, WaitError};
use crate::fifo::SyncError;
use crate::informer::InformerOptions;
use crate::store::Reader;
use crate::time::clock::Clock;
use crate::util::sync::OsMutex;
use crate::wait::{Poller, block, polling, suspend};

/// A set of stores of Kubernetes objects that a whole program shares, like client-go's informer
/// factory.
///
/// Call [`reader`](Self::reader) to get a [`Reader`] for a type. The first request starts the
/// watch, and later requests for the same type and [selection](Selection) get the same store.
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
/// A store's watch runs until you call [`stop`](Self::stop) or [`stop_watching`](Self::stop_watching), or until the cache, its clones and all
/// readers of that store are dropped. A queue, an index or a controller of the store counts as a
/// reader. So you can drop the cache once you have the readers that you need.
///
/// # Runtime
///
/// The watches run as tasks on the tokio runtime in which the cache was created, so any thread can
/// request a reader. If the cache was created outside a runtime, they run on one background thread.
/// In both cases kube requires that the runtime in which the client was created keeps running.
#[derive(Clone)]
#[must_use = "a cache watches nothing until you ask it for a reader"]
pub struct Cache {
    pub(super) registry: Arc<Registry>,
    /// The stores that this clone keeps running. The clone inside a reader keeps none.
    kept: Option<Arc<Kept>>,
    pub(super) connection: Connection,
    tracking_client: Arc<OnceLock<Client>>,
    /// The name of its manager, if it has one.
    pub(super) operator: Option<Arc<str>>,
    /// The runtime in which the cache was created, if there was one.
    runtime: Option<Handle>,
    /// The settings with which this clone of the cache starts its sources.
    settings: Settings,
    /// It is `None` if the cache watches all namespaces.
    namespaces: Option<Arc<NamespaceSet>>,
}

type Kept = OsMutex<Vec<Arc<dyn AnyWatched>>>;

/// Where a reader comes from.
pub(super) struct Origin {
    pub(super) cache: Cache,
    pub(super) resource: ApiResource,
    _watch: Arc<dyn AnyWatched>,
}

/// The error from calling [`Cache::set_namespaces`] on a cache that watches all namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the cache watches all namespaces; make it with `namespaces` to change them later")]
#[non_exhaustive]
pub struct WatchesAllNamespaces;

impl Cache {
    /// Creates a cache for all namespaces. It watches nothing until you request a reader.
    pub fn new(client: Client) -> Self {
        Self::over(Connection::new(client))
    }

    pub(super) fn over(connection: Connection) -> Self {
        Self {
            registry: Arc::default(),
            kept: Some(Arc::default()),
            connection,
            tracking_client: Arc::default(),
            operator: None,
            runtime: Handle::try_current().ok(),
            settings: Settings::default(),
            namespaces: None,
        }
    }

    /// Returns the client for your handlers' requests. It notices each write that a handler sends, through any
    /// `Api` or helper:
    ///
    /// - The key does not run again until each store of this cache shows the write, if it can. So a handler
    ///   never acts on a state from before its own writes, even if their answers were lost.
    /// - The write is not sent if this replica has lost the key's shard. That holds for a manager's tasks too.
    /// - A handler's write is sent once. kube would repeat it after a 504, which can make a second object.
    ///
    /// Reads, streams and requests from outside a handler pass through untouched. For a task that a handler
    /// spawns, use [`Context::scope`](crate::controller::Context::scope). A handler on a thread can wait for a
    /// request with any `block_on`.
    #[must_use]
    pub fn client(&self) -> Client {
        let client = self.tracking_client.get_or_init(|| {
            match spawner::or_background(self.runtime.as_ref()) {
                Ok(runtime) => super::client::tracking(
                    self.connection.clone(),
                    Arc::clone(&self.registry),
                    runtime.clone(),
                ),
                // No store can sync then, so no handler runs.
                Err(_) => self.connection.first.clone(),
            }
        });
        client.clone()
    }

    /// Limits the cache to these namespaces. Each gets its own watch, so the client needs only a
    /// Role in each. Cluster-scoped types are not affected. If the list is empty, the stores stay
    /// empty and do not sync until you call [`set_namespaces`](Self::set_namespaces).
    ///
    /// The limit applies to readers that you request from the returned cache and its clones. To
    /// watch some types in other namespaces, request them from `cache.clone().namespaces(..)`,
    /// which gives them separate stores.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.namespaces.insert(Arc::default()).replace(namespaces);
        self
    }

    /// Like [`namespaces`](Self::namespaces), but for those that match a label selector, such as `team=shop`.
    ///
    /// The cache follows them as they come and go, for which it needs `list` and `watch` on Namespaces. Having
    /// none is no fault. The objects of a namespace that stops matching get no clean-up, and keep their
    /// finalizers.
    pub fn namespaces_with_labels(mut self, selector: impl Into<String>) -> Self {
        let set = NamespaceSet::chosen_by(ChosenBy::Labels);
        set.replace([namespaces::UNKNOWN]);
        if let Ok(runtime) = spawner::or_background(self.runtime.as_ref()) {
            let all = Self { kept: None, namespaces: None, ..self.clone() }
                .select()
                .labels(selector)
                .reader();
            set.follow(all, Arc::clone(&self.registry), runtime);
        }
        self.namespaces = Some(set);
        self
    }

    /// Sets the page size, time-outs, backoff and periods for the watches that the returned cache
    /// starts. Watches that are already running keep their options.
    pub fn options(mut self, options: InformerOptions) -> Self {
        self.settings.options = options;
        self
    }

    /// Makes the watches that the returned cache starts fetch their lists in pages, without first
    /// trying to [stream](super::KubeSource) them. Use it with a mock server that
    /// cannot stream a list.
    pub fn paged_lists(mut self) -> Self {
        self.settings.paged_lists = true;
        self
    }

    /// Leaves `metadata.managedFields` out of the objects, which saves much of the time and memory
    /// that they take. See
    /// [`KubeSource::skip_managed_fields`](super::KubeSource::skip_managed_fields).
    ///
    /// This applies to readers that you request from the returned cache and its clones. They do not
    /// share a store with a reader that keeps those fields.
    pub fn skip_managed_fields(mut self) -> Self {
        self.settings.skip_managed_fields = true;
        self
    }

    /// Returns a reader of the shared store of all objects of type `T`. If `T` is
    /// `PartialObjectMeta<_>`, only metadata is fetched. If it is [`Packed<_>`](super::Packed), whole
    /// objects are kept compressed.
    ///
    /// This returns at once, and the store syncs in the background. A source that fails keeps
    /// retrying, so the store of a custom resource that is not installed yet syncs once it is
    /// installed. Until then, [`health`](Self::health) shows the server's error.
    #[must_use]
    pub fn reader<T>(&self) -> Reader<ObjectKey, T>
    where
        T: Storable<Resource: Resource<DynamicType = (), Scope: KnownScope>>,
        T: DeserializeOwned + Send + Sync + 'static,
    {
        self.select().reader()
    }

    /// Starts a request for objects of type `T` with selectors or transforms.
    pub fn select<T>(&self) -> Selection<'_, T>
    where
        T: Storable<Resource: Resource<DynamicType = (), Scope: KnownScope>>,
        T: DeserializeOwned + Send + Sync + 'static,
    {
        Selection::new(self, (), scope_of::<<T::Resource as Resource>::Scope>())
    }

    /// Starts a request for a type that is only known at run time, as kube's discovery describes
    /// it. `T` is `DynamicObject`, or `PartialObjectMeta<DynamicObject>` for metadata only.
    pub fn select_dynamic<T>(&self, resource: &ApiResource, scope: &Scope) -> Selection<'_, T>
    where
        T: Storable<Resource: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>>,
        T: DeserializeOwned + Send + Sync + 'static,
    {
        Selection::new(self, resource.clone(), scope.clone())
    }

    /// Replaces the [`namespaces`](Self::namespaces) of all the stores that watch them.
    ///
    /// Namespaces that remain in the set keep their watches. The objects of a removed namespace
    /// leave the stores as [unwatched](crate::Deleted::is_unwatched), which takes time in
    /// proportion to the size of each store. To wait for the added namespaces, call
    /// [`wait_synced`](Self::wait_synced).
    ///
    /// # Errors
    ///
    /// Returns an error if the cache watches all namespaces, because that single watch cannot be
    /// split.
    pub fn set_namespaces(
        &self,
        namespaces: impl IntoIterator<Item: Into<String>>,
    ) -> Result<(), WatchesAllNamespaces> {
        self.namespaces.as_ref().ok_or(WatchesAllNamespaces)?.replace(namespaces);
        self.registry.follow_namespaces();
        Ok(())
    }

    /// Returns the health of each source. There is one source for each store and watched namespace.
    pub fn health(&self) -> CacheHealth {
        self.registry.health()
    }

    /// Blocks until every source has completed its first list. That includes a namespace that was
    /// added after its store had synced. `Duration::MAX` means no time limit.
    ///
    /// # Errors
    ///
    /// Returns an error if the time-out ends or the cache is stopped first. The error names each
    /// store and namespace that has not synced, with its last failure.
    pub fn wait_synced(&self, timeout: Duration) -> Result<(), SyncError> {
        self.explain(WaitError::flatten(block(&Clock::Real, timeout, self.synced())))
    }

    /// The async version of [`wait_synced`](Self::wait_synced). It is cancel-safe.
    ///
    /// # Errors
    ///
    /// Returns the same errors as [`wait_synced`](Self::wait_synced).
    pub async fn wait_synced_async(&self, timeout: Duration) -> Result<(), SyncError> {
        self.explain(WaitError::flatten(suspend(&Clock::current(), timeout, self.synced()).await))
    }

    /// Stops the watch of one store and closes it, as [`stop`](Self::stop) does for all. A later request for the
    /// same objects gets a new store. Returns `false` if the store is not one of this cache's.
    ///
    /// A controller that has declared the store fails, so [stop](crate::controller::Handle::stop) that first.
    pub fn stop_watching<T>(&self, store: &Reader<ObjectKey, T>) -> bool {
        let is_it = |kept: &mut Arc<dyn AnyWatched>| kept.id() == store.id();
        let _released =
            self.kept.as_ref().map(|kept| Vec::from_iter(kept.lock().extract_if(.., is_it)));
        self.registry.remove(store.id())
    }

    /// Stops every watch permanently and closes every store, including stores that are requested
    /// later.
    ///
    /// Readers keep the objects that they had. Waits end with [`WaitError::Closed`], and queues end
    /// once they are drained. Once a watch's task has ended, a miss is
    /// [`Unknown`](crate::Lookup::Unknown).
    pub fn stop(&self) {
        self.registry.stop();
    }

    /// Returns the cache in which the children of this one's objects are watched. Those of a cluster-scoped
    /// owner may be in the namespaces of any shard.
    pub(super) fn for_children(&self, is_namespaced: bool) -> Self {
        let namespaces = self
            .namespaces
            .clone()
            .filter(|set| is_namespaced || set.chosen_by != ChosenBy::Shards);
        let settings = Settings { skip_managed_fields: false, ..self.settings.clone() };
        Self { namespaces, settings, ..self.clone() }
    }

    /// Sends a request as the [`client`](Self::client) would, without passing it to that client's task.
    pub(super) async fn send(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        let runtime = spawner::or_background(self.runtime.as_ref()).ok();
        super::client::send_within(runtime, &self.connection, &self.registry, request).await
    }

    fn origin_of(&self, watch: Arc<dyn AnyWatched>, resource: ApiResource) -> Origin {
        if let Some(mut kept) = self.kept.as_deref().map(OsMutex::lock)
            && !kept.iter().any(|kept| Arc::ptr_eq(kept, &watch))
        {
            kept.push(Arc::clone(&watch));
        }
        Origin { cache: Self { kept: None, ..self.clone() }, resource, _watch: watch }
    }

    /// Returns a cache that watches no namespace yet, and whose stores a controller does not wait for.
    #[cfg(feature = "manager")]
    pub(super) fn with_changing_namespaces(&self) -> Self {
        Self { namespaces: Some(NamespaceSet::chosen_by(ChosenBy::Shards)), ..self.clone() }
    }

    #[cfg(feature = "manager")]
    pub(super) fn stores(&self) -> Vec<Arc<dyn crate::store::AnyStore>> {
        self.registry.stores().iter().map(|watched| watched.store()).collect()
    }

    fn synced(&self) -> impl Poller<Result<(), Closed>> + Send {
        polling(self.registry.synced().boxed().fuse())
    }

    fn explain(&self, result: Result<(), WaitError>) -> Result<(), SyncError> {
        let Err(kind) = result else { return Ok(()) };
        let behind = self.health().behind();
        // The last source may have synced just after the time-out.
        if behind.is_empty() { Ok(()) } else { Err(SyncError { kind, behind }) }
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespaces = self.namespaces.as_ref().map(|set| set.names());
        f.debug_struct("Cache").field("namespaces", &namespaces).finish_non_exhaustive()
    }
}
