//! Runs controllers in production: on several replicas, with probes, metrics and an orderly
//! shutdown. It needs the `manager` feature.
//!
//! ```no_run
//! use deltafifo::controller::{Action, Context, Controller};
//! use deltafifo::kube::ObjectKey;
//! use deltafifo::kube::manager::{Manager, Shards};
//! use k8s_openapi::api::core::v1::ConfigMap;
//!
//! async fn reconcile(key: ObjectKey, cx: Context<ObjectKey, ConfigMap>) -> anyhow::Result<Action> {
//!     println!("{key} exists: {}", cx.object().is_some());
//!     Ok(Action::Done)
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     let mut manager = Manager::connect(kube::Config::infer().await?, "shop-operator")
//!         .await?
//!         .shards(Shards::by_name(12))
//!         .serve("0.0.0.0:8081");
//!     let configs = manager.cache().reader::<ConfigMap>();
//!     manager.add(Controller::new(&configs).workers(4), reconcile);
//!     Ok(manager.run().await?)
//! }
//! ```
//!
//! The manager logs through `tracing`, so install a subscriber to see what it does.

mod adder;
mod election;
mod endpoints;
mod follow;
mod handles;
mod http;
mod jobs;
mod process;
mod recorder;
mod replica;
mod run;
mod shards;
mod term;

use std::fmt::{self, Display};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

pub use adder::ManagerHandle;
use axum::Router;
pub use election::{Candidate, Election};
use endpoints::{Probe, Reports};
use follow::Namespaces;
use jobs::{Job, RunsOn};
use kube::{Client, Config};
pub use recorder::install_recorder;
pub use shards::Shards;
pub use term::Term;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::Cache;
use crate::controller::{self, Action, Context, Controller, IntoFailure};
use crate::util::hash::Key;
use crate::util::unwind::{describe, describe_chain};

/// Owns a client, a shared [`Cache`], controllers and background tasks, and runs them until the
/// process is told to stop. The [module's documentation](self) has an example.
///
/// The cache syncs on every replica. A controller runs a key only on the replica that owns the key's
/// [shard](Self::shards). By default there is one shard, so one replica leads and the others stand
/// by. A replica that loses a Lease cancels the handlers of that shard, and goes on as a standby.
#[must_use = "a manager does nothing until it is run"]
pub struct Manager {
    cache: Cache,
    sharded: Option<Namespaces>,
    election: Option<Election>,
    shards: Shards,
    drain_timeout: Duration,
    servers: Vec<(String, Router)>,
    jobs: (ManagerHandle, UnboundedReceiver<Job>),
    reports: Arc<Reports>,
}

/// The reason why a [`Manager`] or an [`Election`] could not start, or stopped by itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is not valid, or not safe.
    #[error("{message}")]
    #[non_exhaustive]
    Settings {
        /// It names the setting.
        message: String,
    },
    /// No client can be made from the configuration.
    #[error("cannot make a client: {message}")]
    #[non_exhaustive]
    Connect {
        /// kube's error, with its causes.
        message: String,
    },
    /// The process cannot listen on an address, or for signals.
    #[error("cannot listen {message}")]
    #[non_exhaustive]
    Listen {
        /// It names the address.
        message: String,
    },
    /// The server refuses a request of the election.
    #[error("the election failed: {message}")]
    #[non_exhaustive]
    Election {
        /// It names the verb and the resource.
        message: String,
    },
    /// A controller has stopped with an error.
    #[error("the controller {name} failed: {error}")]
    #[non_exhaustive]
    Controller {
        /// The controller's name.
        name: String,
        /// Why it stopped.
        error: controller::Error,
    },
    /// A task has returned an error or panicked.
    #[error("the task {name} failed: {message}")]
    #[non_exhaustive]
    Task {
        /// The task's name.
        name: String,
        /// Its error or its panic.
        message: String,
    },
    /// Work still ran after the shutdown had cancelled it, because it blocks its thread or holds a
    /// [`Term`]. Its Lease is renewed until it ends, so let the process exit.
    #[error("still running after the shutdown: {}", work.join(", "))]
    #[non_exhaustive]
    Unfinished {
        /// Each key with its controller, and each task.
        work: Vec<String>,
    },
    /// The next owners of the shards could not be told of these clean-ups. A Lease had no room for them,
    /// the server did not answer in time, or their keys have no form as text.
    #[error(
        "{count} clean-ups could not be handed over; only a finalizer or known keys cover them"
    )]
    #[non_exhaustive]
    CleanUpsLost {
        /// How many keys that concerns.
        count: usize,
    },
}

impl Manager {
    /// Creates a manager for the cluster in `config`. `name` is the name of its Lease, in the default
    /// namespace of `config`, so it must differ from that of every other program there.
    ///
    /// The election gets [a connection and a thread of its own](Election::connect). The
    /// [`client`](Self::client) renews expired credentials. It does not repeat requests as kube's
    /// does by default, because a repeated create can make a second object.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Connect`] if the configuration cannot be used. This sends no request.
    pub async fn connect(config: Config, name: &str) -> Result<Self, Error> {
        let connected = election::connect(config.clone()).await;
        let mut connection =
            connected.map_err(|error| Error::Connect { message: describe_chain(&error) })?;
        let authority = config.cluster_url.authority().map_or("", |it| it.as_str());
        connection.host = authority.rsplit('@').next().unwrap_or_default().into();
        Ok(Self::over(Cache::over(connection), Election::connect(config, name), name))
    }

    /// Creates a manager that uses `client` for everything, including the election. Use it with a
    /// fake server, and prefer [`connect`](Self::connect) with a real one.
    pub fn new(client: Client, name: &str) -> Self {
        Self::over(Cache::new(client.clone()), Election::new(client, name), name)
    }

    fn over(mut cache: Cache, election: Election, name: &str) -> Self {
        cache.operator = Some(name.into());
        let (adder, jobs) = unbounded_channel();
        Self {
            election: Some(election),
            reports: Reports::new(cache.clone()),
            cache,
            sharded: None,
            shards: Shards::by_name(1),
            drain_timeout: Duration::from_secs(20),
            servers: Vec::new(),
            jobs: (ManagerHandle(adder), jobs),
        }
    }

    /// Divides the keys into shards, which the live replicas share evenly.
    ///
    /// Replicas that have different shards never work at the same time. The later ones wait, and say
    /// why, until the earlier ones have stopped.
    pub fn shards(self, shards: Shards) -> Self {
        Self { shards, ..self }
    }

    /// Changes the [namespace](Election::namespace) or the [times](Election::timing) of the election.
    pub fn election(self, configure: impl FnOnce(Election) -> Election) -> Self {
        Self { election: self.election.map(configure), ..self }
    }

    /// Runs everything at once on this replica, and takes no Lease. Use it in a test or on your own
    /// machine. Two such replicas would run the same keys at the same time.
    pub fn without_election(self) -> Self {
        Self { election: None, ..self }
    }

    /// Sets how long running handlers and tasks get to finish before they are cancelled, at a
    /// shutdown or when their shard moves. The default is 20 s, since a Pod gets 30 s after SIGTERM.
    pub fn drain_timeout(self, drain_timeout: Duration) -> Self {
        Self { drain_timeout, ..self }
    }

    /// Serves the [`router`](Self::router) on `address`, such as `0.0.0.0:8081`.
    ///
    /// A request can have up to 16 KiB of headers, and a connection lasts up to 10 s. Up to 64
    /// connections are served at once.
    pub fn serve(mut self, address: impl Into<String>) -> Self {
        self.servers.push((address.into(), self.router()));
        self
    }

    /// Serves the [`debug_router`](Self::debug_router) on this port of the loopback address, which
    /// `kubectl port-forward` can reach.
    pub fn serve_debug(mut self, port: u16) -> Self {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        self.servers.push((address.to_string(), self.debug_router()));
        self
    }

    /// Returns the probes and the metrics, for you to mount in your own axum 0.8 server.
    ///
    /// - `/healthz` fails only for what a restart would cure: a handler or task that still runs a
    ///   minute after it was cancelled, or one of [your checks](Self::add_health_check).
    /// - `/readyz` fails until the stores that controllers and tasks need have synced, and names those that have
    ///   not. After that it fails if the replica could not work, because the server refuses one of those stores or
    ///   the election's requests. A standby is ready, and an outage changes nothing.
    /// - `/metrics` is Prometheus text. This call [installs](install_recorder) a global recorder for it. If the
    ///   program already has one, the path answers 404.
    pub fn router(&self) -> Router {
        endpoints::probes(&self.reports)
    }

    /// Returns the pages that explain the controllers' work, in plain text. They show the names of
    /// objects and the texts of errors, so do not expose them to everyone.
    ///
    /// - `/debug/explain?key=shop/web` says why a key runs, or what it waits for. A key is given as the other
    ///   pages show it.
    /// - `/debug/parked` lists up to 100 keys of each controller that are no longer retried.
    /// - `/debug/hottest` lists the 20 keys of each controller that run most often.
    pub fn debug_router(&self) -> Router {
        endpoints::debug(&self.reports)
    }

    /// Returns the client for the requests of handlers and tasks. It is [that of the cache](Cache::client), so
    /// each write is fenced, and is seen by the key's next run.
    #[must_use]
    pub fn client(&self) -> Client {
        self.cache.client()
    }

    /// Returns the shared cache, which stops when the manager does. It watches all namespaces, so
    /// with only a Role, take your readers from `manager.cache().namespaces(..)`.
    pub fn cache(&self) -> Cache {
        self.cache.clone()
    }

    /// Returns a cache that watches only the namespaces in this replica's shards, so that the
    /// replicas divide their memory too. The shards must go [by namespace](Shards::by_namespace), and
    /// the client must be allowed to list and watch Namespaces.
    ///
    /// It opens one watch for each type and namespace, and lists a namespace when it takes it over.
    /// It cannot see a deletion from before that list, so **a controller that cleans up must use a
    /// finalizer** with this cache.
    pub fn sharded_cache(&mut self) -> Cache {
        self.sharded.get_or_insert_with(|| Namespaces::new(&self.cache)).cache.clone()
    }

    /// Adds a controller, which runs each key on the replica that owns the key's shard. Each of its
    /// workers is a tokio task.
    ///
    /// The handler can return [any error](IntoFailure). Its future must own what it uses,
    /// which that of an async closure does not. So pass a plain closure that clones the arguments of an
    /// `async fn`, as in `move |_, cx| reconcile(cx, state.clone())`.
    pub fn add<K, T, R, E, M>(
        &mut self,
        controller: Controller<K, T>,
        handler: impl Fn(K, Context<K, T>) -> R + Send + Sync + 'static,
    ) where
        K: Key,
        T: Send + Sync + 'static,
        R: Future<Output = Result<Action, E>> + Send + 'static,
        E: IntoFailure<M> + 'static,
    {
        _ = self.jobs.0.add(controller, handler);
    }

    /// Like [`add`](Self::add), but the controller runs all of its keys on every replica. A manager
    /// that has only such controllers and tasks holds no election.
    pub fn add_everywhere<K, T, R, E, M>(
        &mut self,
        controller: Controller<K, T>,
        handler: impl Fn(K, Context<K, T>) -> R + Send + Sync + 'static,
    ) where
        K: Key,
        T: Send + Sync + 'static,
        R: Future<Output = Result<Action, E>> + Send + 'static,
        E: IntoFailure<M> + 'static,
    {
        _ = self.jobs.0.add_everywhere(controller, handler);
    }

    /// Returns a handle that adds controllers while the manager runs. A manager whose handle exists when it
    /// starts always holds its election.
    #[must_use]
    pub fn handle(&self) -> ManagerHandle {
        self.jobs.0.clone()
    }

    /// Adds a background task, which starts each time that this replica gets the first shard.
    ///
    /// It first waits until each store that the cache has by then has synced, and shows all that was
    /// written before. So ask the cache for the task's readers before you run the manager.
    ///
    /// Its writes through the manager's [`client`](Self::client) are refused once the Lease is lost.
    ///
    /// It should return soon after [`Term::ending`]. It is dropped at once if the Lease is lost, and
    /// otherwise after the [`drain_timeout`](Self::drain_timeout). If it returns an error or panics,
    /// the manager stops.
    pub fn add_task<R, E, M>(&mut self, name: &str, task: impl FnMut(Term) -> R + Send + 'static)
    where
        R: Future<Output = Result<(), E>> + Send + 'static,
        E: IntoFailure<M>,
    {
        _ = self.jobs.0.send(Job::task(RunsOn::Owner, name, self.cache(), task));
    }

    /// Like [`add_task`](Self::add_task), but the task starts once on every replica, when the stores
    /// have synced. Its term ends at the shutdown. Spawn whatever the stores need in order to sync, such
    /// as a conversion webhook, on the runtime yourself.
    pub fn add_task_everywhere<R, E, M>(
        &mut self,
        name: &str,
        task: impl FnOnce(Term) -> R + Send + 'static,
    ) where
        R: Future<Output = Result<(), E>> + Send + 'static,
        E: IntoFailure<M>,
    {
        let mut task = Some(task);
        _ = self.jobs.0.send(Job::task(RunsOn::EveryReplica, name, self.cache(), move |term| {
            let started = task.take().map(|task| task(term));
            async move { futures_util::future::OptionFuture::from(started).await.unwrap_or(Ok(())) }
        }));
    }

    /// Makes `/healthz` fail while `check` does. Check only for what a restart would cure.
    pub fn add_health_check<E: Display>(
        &mut self,
        name: &str,
        check: impl Fn() -> Result<(), E> + Send + Sync + 'static,
    ) {
        self.reports.add_check(Probe::Health, name, move || check().map_err(describe));
    }

    /// Makes `/readyz` fail while `check` does.
    pub fn add_ready_check<E: Display>(
        &mut self,
        name: &str,
        check: impl Fn() -> Result<(), E> + Send + Sync + 'static,
    ) {
        self.reports.add_check(Probe::Ready, name, move || check().map_err(describe));
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut manager = f.debug_struct("Manager");
        manager
            .field("election", &self.election)
            .field("shards", &self.shards)
            .finish_non_exhaustive()
    }
}
