//! The builder that declares a controller's stores, triggers, filters and options.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};

use super::attempt::{FailureCallback, KnownKeys, Runner};
use super::filters::Filters;
use super::finalizer::Finalizer;
use super::handle::Handle;
use super::lifecycle::StopOnDrop;
use super::machine::{NewKey, Settings, Stage};
use super::metrics::Metrics;
use super::outcome::{Failure, IntoFailure};
use super::report::Reason;
use super::shared::{Sharding, Shared, Started};
use super::stores::{Role, SyncLimit};
use super::triggers::{Mapper, Primary, Triggers};
use crate::queue::fairness::Fairness;
use crate::queue::options::QueueOptions;
use crate::store::{AnyStore, Need, Reader, StoreId};
use crate::time::clock::Clock;
use crate::type_name::short_type_name;
use crate::util::hash::Key;
#[cfg(any(feature = "manager", test, fuzzing))]
use {
    super::barrier::Barrier,
    super::handover::{Follower, Following},
    crate::time::Time,
};

/// How long a replica keeps a deletion in another replica's shard, unless the user says otherwise.
const DELETION_TTL: Duration = Duration::from_secs(600);

/// How long a busy worker lets triggers gather. Taking each by itself would cost it and the writer a
/// cache miss on all that they share. It is less than the time that waking a thread takes.
const BATCH_TIME: Duration =
    if cfg!(deltafifo_loom) { Duration::ZERO } else { Duration::from_micros(30) };

/// Calls a handler for a key whenever the key's object changes, or anything else that it depends
/// on.
///
/// Configure the controller with the methods here, take a [`Handle`] if you need one, and start it
/// with [`run`](Self::run), [`run_async`](Self::run_async) or [`run_spawned`](Self::run_spawned).
/// The [module's documentation](super) has an example.
#[must_use = "a controller does nothing until it is run"]
pub struct Controller<K: Key, T> {
    shared: StopOnDrop<K>,
    primary: Reader<K, T>,
    primary_filters: Filters<T>,
    stores: BTreeMap<StoreId, Box<dyn AnyDeclaration<K>>>,
    /// The [`Filters`] of each store.
    filters: BTreeMap<StoreId, Box<dyn Any + Send + Sync>>,
    name: Option<String>,
    queue: QueueOptions,
    fairness: Option<Fairness<K>>,
    workers: usize,
    timeout: Duration,
    sync_limit: SyncLimit,
    report_left_selection: bool,
    is_optional: bool,
    deletion_ttl: Option<Duration>,
    known_keys: Option<KnownKeys<K>>,
    on_failure: Option<FailureCallback<K>>,
    pub(crate) finalizer: Option<Arc<dyn Finalizer<K, T>>>,
}

/// What the workers of a controller that has started need.
pub(crate) struct Launch<K: Key, T> {
    pub(super) runner: Arc<Runner<K, T>>,
    pub(super) workers: usize,
    pub(super) stop: StopOnDrop<K>,
}

impl<K: Key, T> Launch<K, T> {
    #[cfg(any(feature = "manager", test, fuzzing))]
    pub(crate) fn follower(&self) -> Box<dyn Follower> {
        Box::new(Following {
            shared: Arc::clone(&self.stop.0),
            early: (Time::START, Barrier::NONE),
        })
    }
}

/// A store that was declared through the builder, with its triggers.
struct Declaration<K, J, U>(Reader<J, U>, Triggers<K, J, U>);

trait AnyDeclaration<K: Key>: Any + Send + Sync {
    fn watch(self: Box<Self>, shared: &Arc<Shared<K>>);
}

impl<K: Key, J: Key, U: Send + Sync + 'static> AnyDeclaration<K> for Declaration<K, J, U> {
    fn watch(self: Box<Self>, shared: &Arc<Shared<K>>) {
        shared.watch(&self.0, Role::Declared, self.1);
    }
}

impl<K: Key, T: Send + Sync + 'static> Controller<K, T> {
    /// Creates a controller for the objects of `store`, which becomes its primary store. The
    /// controller uses that store's clock.
    pub fn new(store: &Reader<K, T>) -> Self {
        let queue = QueueOptions::new()
            .jitter(0.2)
            .backoff_floor(Duration::from_secs(1))
            .priority_aging(Duration::from_secs(10));
        Self {
            shared: StopOnDrop(Shared::new(store)),
            primary: store.clone(),
            primary_filters: Filters::default(),
            stores: BTreeMap::new(),
            filters: BTreeMap::new(),
            name: None,
            queue,
            fairness: None,
            workers: 1,
            timeout: Duration::MAX,
            sync_limit: SyncLimit { timeout: Duration::from_secs(120), is_reset_by_progress: true },
            report_left_selection: false,
            is_optional: false,
            deletion_ttl: None,
            known_keys: None,
            on_failure: None,
            finalizer: None,
        }
    }

    /// Sets the controller's name in logs and metrics. The default is the name of the type `T` in
    /// lower case, so set a name if you run several controllers for one type. A name that you set also marks the
    /// Kubernetes children that the controller applies, so keep it once it has been released.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Sets how many keys may run at the same time. The same key never runs on two workers at once.
    /// The default is one, and zero counts as one.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers.max(1);
        self
    }

    /// Ignores an update to a primary object unless `projection` returns different values for the
    /// old and the new state. With several filters, the key runs if any of them sees a difference.
    ///
    /// A filter never hides an addition, a deletion, a resync, or an object's replacement by one
    /// with another identity. For Kubernetes objects, it also never hides the start of a deletion
    /// or a change of finalizers.
    pub fn filter<P: PartialEq>(
        mut self,
        projection: impl Fn(&T) -> P + Send + Sync + 'static,
    ) -> Self {
        self.primary_filters.add(projection);
        self
    }

    /// Runs keys of this controller when an object in another store changes. `keys` maps an object
    /// to the keys to run, and is called for both the old and the new state.
    ///
    /// You need this only for objects that the handler does not read through its
    /// [`Context`](super::Context). `keys` runs on the thread that writes to `store`, so keep it
    /// quick. If it panics for one state, the panic is logged and the other state is still mapped.
    pub fn watches<J, U, I>(
        self,
        store: &Reader<J, U>,
        keys: impl Fn(&J, &U) -> I + Send + Sync + 'static,
    ) -> Self
    where
        J: Key,
        U: Send + Sync + 'static,
        I: IntoIterator<Item = K>,
    {
        self.declare(
            store,
            Some(Box::new(move |key, object| keys(key, object).into_iter().collect())),
        )
    }

    /// Declares a store that the handler reads. No handler runs before that store has synced, and
    /// the controller fails if it does not sync within the [`sync_timeout`](Self::sync_timeout).
    ///
    /// A handler can also read a store that was not declared. Then only the keys that read the
    /// store wait for it, and they wait with no time limit.
    pub fn reads<J: Key, U: Send + Sync + 'static>(self, store: &Reader<J, U>) -> Self {
        self.declare(store, None)
    }

    /// Like [`filter`](Self::filter), but for the runs that `store` triggers through
    /// [`watches`](Self::watches) or a tracked read. The projection must include every part of
    /// those objects that the handler uses.
    ///
    /// The filter never hides a change to the keys that an object maps to, or to its index values.
    pub fn filter_store<J, U, P>(
        mut self,
        store: &Reader<J, U>,
        projection: impl Fn(&U) -> P + Send + Sync + 'static,
    ) -> Self
    where
        J: Key,
        U: Send + Sync + 'static,
        P: PartialEq,
    {
        let filters = self.filters.entry(store.id());
        let filters = filters.or_insert_with(|| Box::new(Filters::<U>::default()));
        if let Some(filters) = filters.downcast_mut::<Filters<U>>() {
            filters.add(projection);
        }
        self
    }

    /// Runs each of these keys once at start-up, as soon as the store can tell whether its object
    /// exists.
    ///
    /// Pass the keys of the external state that you created before a restart, such as database rows
    /// or firewall rules. The handler can then clean up after objects that were deleted while the
    /// process was down. If the source has a selector, and you also want to clean up after objects
    /// that no longer match it, add [`report_left_selection`](Self::report_left_selection).
    pub fn known_keys(self, keys: impl IntoIterator<Item = K>) -> Self {
        for key in keys {
            self.shared.0.trigger(&key, &Reason::FirstList, NewKey::Always);
        }
        self
    }

    /// Like [`known_keys`](Self::known_keys), but asks `list` for the keys: at start-up, after each
    /// [`resume`](Handle::resume), and each time that this replica takes a shard over. That also covers
    /// what another replica created, and had no chance to clean up before it crashed.
    ///
    /// A worker awaits the future. If that fails, the error is logged and it is asked again after 10 s.
    ///
    /// ```
    /// # let apps = deltafifo::Store::keyed_by(String::clone).build();
    /// async fn names_in_table() -> std::io::Result<Vec<String>> {
    ///     Ok(vec!["shop".to_owned()])
    /// }
    ///
    /// let controller = deltafifo::controller::Controller::new(&apps).known_keys_with(names_in_table);
    /// ```
    pub fn known_keys_with<R, I, E, M>(
        mut self,
        list: impl Fn() -> R + Send + Sync + 'static,
    ) -> Self
    where
        R: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = K> + 'static,
        E: IntoFailure<M> + 'static,
    {
        let describe: fn(E) -> String = |error| error.into_failure().message;
        self.known_keys =
            Some(Box::new(move || list().map_ok(Vec::from_iter).map_err(describe).boxed()));
        self
    }

    /// Also calls the handler when an object still exists but no longer matches the source's
    /// selector. In such a run, [`object`](super::Context::object) returns `None` and
    /// [`has_left_selection`](super::Context::has_left_selection) returns `true`.
    ///
    /// By default the controller forgets such an object without a run. A handler that cleans up
    /// whenever there is no object then cannot harm an object that still exists.
    pub fn report_left_selection(mut self) -> Self {
        self.report_left_selection = true;
        self
    }

    /// Limits how long a [paused](Handle::pause) controller keeps a deletion that it has not
    /// handled.
    ///
    /// By default it keeps each deleted object's last state until the clean-up has run, so a
    /// standby replica that never becomes the leader uses more memory with each deletion. With this
    /// option, a paused controller forgets the deletions that are older than `ttl`, and the
    /// handler never sees them. Choose a time within which the leader is sure to have
    /// cleaned up.
    ///
    /// Under a manager, this is how long a replica keeps the deletions in the shards of the others.
    /// The default is then ten minutes. A clean-up that an owner hands over runs however old it is.
    pub fn deletion_ttl_while_paused(mut self, ttl: Duration) -> Self {
        self.deletion_ttl = Some(ttl);
        self
    }

    /// Calls `callback` after each failure of a key, for example to log it. That includes a panic,
    /// a time-out, and a failed check of whether an object was deleted or only left the selector.
    /// It does not include a run that ended with [`Unknown`](super::Unknown) or was cancelled
    /// through the [`Handle`], since those do not count as failures.
    ///
    /// The callback runs before the retry is scheduled, so keep it quick. If it panics, the panic
    /// is caught. Calling this method again replaces the callback.
    ///
    /// ```
    /// # let apps = deltafifo::Store::keyed_by(|app: &u32| *app).build();
    /// let controller = deltafifo::controller::Controller::new(&apps)
    ///     .on_failure(|key, failure| eprintln!("{key} failed: {}", failure.message()));
    /// ```
    pub fn on_failure(mut self, callback: impl Fn(&K, &Failure) + Send + Sync + 'static) -> Self {
        self.on_failure = Some(Box::new(callback));
        self
    }

    /// Cancels any run that takes longer than `timeout`, and counts it as a failure. By default
    /// there is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sets how long the declared stores may take to sync before the controller fails with
    /// [`Error::NotSynced`](super::Error::NotSynced). `Duration::MAX` means no limit.
    /// By default it fails only after two minutes in which no list got further, so a long list may
    /// take as long as it needs. A store with partitions counts as synced once one partition has
    /// synced.
    ///
    /// The same limit applies if all sources of a declared store stop later. Unless a new source is
    /// attached in time, the controller fails with
    /// [`Error::SourceStopped`](super::Error::SourceStopped).
    pub fn sync_timeout(mut self, timeout: Duration) -> Self {
        self.sync_limit = SyncLimit { timeout, is_reset_by_progress: false };
        self
    }

    /// Lets the program do without this controller, as when its CRD may not be installed.
    ///
    /// It waits for its stores with no time limit, rests while their resource is not served, and goes on when
    /// that is back. A missing resource is then logged once, and counts as no failure in the metrics. Under a
    /// manager, the controller holds up neither the election, nor the tasks, nor `/readyz`, and its end does not
    /// stop the manager.
    pub fn optional(mut self) -> Self {
        self.is_optional = true;
        self.primary.declare(Need::Optional);
        self.sync_timeout(Duration::MAX)
    }

    /// Changes the options of the controller's work queue, such as the backoff, a debounce or a
    /// rate limit.
    ///
    /// A controller starts from [`QueueOptions::new`], with a [`jitter`](QueueOptions::jitter) of
    /// 0.2, which `jitter(0.0)` turns off, a
    /// [`backoff_floor`](QueueOptions::backoff_floor) of 1 s and
    /// [`priority_aging`](QueueOptions::priority_aging) after 10 s. The queue's name and clock are
    /// always the controller's.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let apps = deltafifo::Store::keyed_by(|app: &u32| *app).build();
    /// let controller = deltafifo::controller::Controller::new(&apps)
    ///     .queue(|queue| queue.debounce(Duration::from_secs(1), Duration::from_secs(10)));
    /// ```
    pub fn queue(mut self, configure: impl FnOnce(QueueOptions) -> QueueOptions) -> Self {
        self.queue = configure(self.queue);
        self
    }

    /// Makes the keys of different tenants [take turns](Fairness), so that a tenant with many
    /// changes, or with slow runs, cannot hold up the others.
    ///
    /// ```
    /// use deltafifo::Fairness;
    /// use deltafifo::controller::Controller;
    ///
    /// # #[derive(Clone, Debug, PartialEq, Eq, Hash)]
    /// # struct AppKey { namespace: String }
    /// # let apps = deltafifo::Store::keyed_by(AppKey::clone).build();
    /// let controller = Controller::new(&apps)
    ///     .workers(8)
    ///     .fairness(Fairness::by(|key: &AppKey| key.namespace.clone()).max_workers(2));
    /// ```
    pub fn fairness(mut self, fairness: Fairness<K>) -> Self {
        self.fairness = Some(fairness);
        self
    }

    /// Returns a handle that can trigger, pause, stop and inspect the controller. You can use the
    /// handle before the controller runs.
    #[must_use]
    pub fn handle(&self) -> Handle<K> {
        Handle { shared: Arc::clone(&self.shared.0) }
    }

    #[cfg(feature = "kube")]
    pub(crate) fn primary(&self) -> &Reader<K, T> {
        &self.primary
    }

    /// Subscribes to the stores. With `sharding`, it runs only the keys of the shards that its
    /// [follower](Launch::follower) is told of.
    pub(crate) fn start(self, sharding: Option<Sharding<K>>) -> Launch<K, T> {
        self.start_among(sharding, &|_| false)
    }

    /// Like `start`, but its metrics get a name that is not taken.
    pub(crate) fn start_among(
        mut self,
        sharding: Option<Sharding<K>>,
        is_taken: &dyn Fn(&str) -> bool,
    ) -> Launch<K, T> {
        let Declaration(store, mut triggers) = self.take_declaration(&self.primary.clone());
        let Self { shared: stop, workers, timeout, fairness, known_keys, on_failure, .. } = self;
        let (shared, shards) = (Arc::clone(&stop.0), sharding.as_ref().map(|it| it.count));
        let name: Arc<str> =
            self.name.unwrap_or_else(|| short_type_name::<T>().to_lowercase()).into();
        let mut labels = std::iter::once(Arc::clone(&name))
            .chain((2..).map(|n: u32| format!("{name}-{n}").into()));
        let label = labels.find(|label| !is_taken(label)).unwrap_or_default();
        let policy = Fairness::apply(fairness.as_ref(), self.queue.policy);
        let deletion_ttl =
            self.deletion_ttl.unwrap_or(shards.map_or(Duration::MAX, |_| DELETION_TTL));
        let has_known_keys = known_keys.is_some() || shards.is_some();
        let settings = Settings { policy, timeout, deletion_ttl, shards, has_known_keys };
        let metrics = Metrics::new(&label, workers, &shared.clock, &shared.machine);
        shared.stores.lock().sync_limit = self.sync_limit;
        shared.started.get_or_init(|| Started {
            name,
            label,
            is_optional: self.is_optional,
            filters: self.filters,
            metrics,
            fairness,
            sharding,
        });
        let rng = shared.clock.rng();
        for (key, reason) in shared.apply(|machine, now| machine.configure(settings, rng, now)) {
            shared.trigger(&key, &reason, NewKey::Always);
        }

        triggers.primary =
            Some(Primary { filters: self.primary_filters, deletion_ttl, key: |key| key });
        let watched = shared.watch(&store, Role::Primary, triggers);
        let report_left_selection = self.report_left_selection;
        let runner = Runner {
            shared: Arc::clone(&shared),
            store,
            watched,
            timeout,
            batch_time: if matches!(shared.clock, Clock::Real) {
                BATCH_TIME
            } else {
                Duration::ZERO
            },
            report_left_selection,
            on_failure,
            known_keys,
            finalizer: self.finalizer,
            extension: OnceLock::new(),
        };
        runner.trigger_absent(Vec::new());
        self.stores.into_values().for_each(|declaration| declaration.watch(&shared));
        let need = if self.is_optional { Need::Optional } else { Need::Required };
        shared.declared().iter().for_each(|store| store.sources.declare(need));
        shared.machine.write(|machine| {
            (!machine.is_stopped()).then(|| machine.admission.stage = Stage::Started)
        });
        shared.await_stores();
        #[cfg(feature = "testing")]
        super::hooks::controller_started(Handle { shared });
        Launch { runner: Arc::new(runner), workers, stop }
    }

    fn declare<J: Key, U: Send + Sync + 'static>(
        mut self,
        store: &Reader<J, U>,
        mapper: Option<Mapper<K, J, U>>,
    ) -> Self {
        let mut declaration = self.take_declaration(store);
        declaration.1.mappers.extend(mapper);
        self.stores.insert(store.id(), Box::new(declaration));
        self
    }

    /// Removes and returns what has been declared for `store` so far.
    fn take_declaration<J: Key, U: Send + Sync + 'static>(
        &mut self,
        store: &Reader<J, U>,
    ) -> Declaration<K, J, U> {
        let known = self.stores.remove(&store.id());
        let known = known.and_then(|declaration| (declaration as Box<dyn Any>).downcast().ok());
        known.map_or_else(|| Declaration(store.clone(), Triggers::default()), |known| *known)
    }
}

impl<K: Key, T> fmt::Debug for Controller<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("primary", &self.primary).finish_non_exhaustive()
    }
}
