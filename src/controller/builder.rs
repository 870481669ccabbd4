//! Declares a controller: its stores, triggers, filters and pace.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::metrics::Metrics;
use super::primary::Primary;
use super::runner::{FailureCallback, Runner};
use super::shared::{Shared, Started};
use super::stores::{Filters, Role};
use super::triggers::{Filter, Mapper, Triggers};
use super::{Failure, Handle, Reason};
use crate::queue::options::QueueOptions;
use crate::queue::scheduler::Flow;
use crate::queue::shared::QueueName;
use crate::store::Reader;
use crate::store::observer::StoreId;
use crate::type_name::short_type_name;
use crate::util::hash::Key;
use crate::work_queue::WorkQueue;

/// Calls a handler for each key of a store whenever something that matters to that key changes.
///
/// Declare it with the methods here, take a [`Handle`] if you need one, and start it with
/// [`run`](Self::run), [`run_async`](Self::run_async) or [`run_spawned`](Self::run_spawned). The
/// [module's documentation](super) has an example.
#[must_use = "a controller does nothing until it is run"]
pub struct Controller<K: Key, T> {
    pub(super) shared: Arc<Shared<K>>,
    primary: Reader<K, T>,
    primary_filters: Vec<Filter<T>>,
    stores: Vec<Box<dyn AnyDeclaration<K>>>,
    filters: Filters,
    name: Option<String>,
    queue: QueueOptions,
    workers: usize,
    timeout: Duration,
    sync_timeout: Duration,
    report_left_selection: bool,
    paused_deletion_ttl: Duration,
    on_failure: Option<FailureCallback<K>>,
}

/// A store that the builder named, with its triggers.
struct Declaration<K, J, U>(Reader<J, U>, Triggers<K, J, U>);

trait AnyDeclaration<K: Key>: Any + Send + Sync {
    fn id(&self) -> StoreId;
    fn watch(self: Box<Self>, shared: &Arc<Shared<K>>);
}

impl<K: Key, J: Key, U: Send + Sync + 'static> AnyDeclaration<K> for Declaration<K, J, U> {
    fn id(&self) -> StoreId {
        self.0.id()
    }

    fn watch(self: Box<Self>, shared: &Arc<Shared<K>>) {
        shared.watch(&self.0, Role::Declared, self.1);
    }
}

impl<K: Key, T: Send + Sync + 'static> Controller<K, T> {
    /// A controller for the objects of `store`, its primary store. It runs on that store's clock.
    pub fn new(store: &Reader<K, T>) -> Self {
        let queue = QueueOptions::new()
            .backoff_floor(Duration::from_secs(1))
            .priority_aging(Duration::from_secs(10));
        Self {
            shared: Shared::new(store.clock().clone()),
            primary: store.clone(),
            primary_filters: Vec::new(),
            stores: Vec::new(),
            filters: Filters::default(),
            name: None,
            queue,
            workers: 1,
            timeout: Duration::MAX,
            sync_timeout: Duration::from_secs(120),
            report_left_selection: false,
            paused_deletion_ttl: Duration::MAX,
            on_failure: None,
        }
    }

    /// Names it in logs and metrics. The default is the name of `T` in lower case, so name each of
    /// several controllers for one type.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// How many keys may run at once. One key never runs twice at once. The default is one, and zero
    /// counts as one.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers.max(1);
        self
    }

    /// Runs an object's key for an update only if `projection` differs between the two states. With
    /// several filters, it is enough that one differs.
    ///
    /// No filter hides an addition, a deletion or a new identity, nor, for Kubernetes objects, the
    /// start of a deletion or a change of finalizers.
    pub fn filter<P: PartialEq>(
        mut self,
        projection: impl Fn(&T) -> P + Send + Sync + 'static,
    ) -> Self {
        self.primary_filters.push(Filter::new(projection));
        self
    }

    /// For each change in `store`, runs the keys that `keys` gives for the old and the new state.
    ///
    /// You need this only for objects that the handler does not read through its
    /// [`Context`](super::Context). `keys` runs on the store's writer's thread, so keep it quick.
    /// If it panics, that is logged and the other state is still mapped.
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

    /// Declares a store that the handler reads, so that no handler runs before it has synced, and
    /// so that the start fails if it never does.
    ///
    /// A handler can read any store without this. Then only the keys that read it wait for it.
    pub fn reads<J: Key, U: Send + Sync + 'static>(self, store: &Reader<J, U>) -> Self {
        self.declare(store, None)
    }

    /// [`filter`](Self::filter) for what `store` triggers through a mapping or a tracked read. The
    /// projection must cover all that the handler uses of those objects.
    ///
    /// It does not hide a change of the keys that an object maps to, or of its index values.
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
        self.filters.add(store, Filter::new(projection));
        self
    }

    /// The keys of your outside table, such as rows or rules that you made before a restart. Each
    /// runs once the store knows about it, so the handler can clean up after objects that were
    /// deleted while the process was down.
    pub fn known_keys(self, keys: impl IntoIterator<Item = K>) -> Self {
        keys.into_iter().for_each(|key| self.shared.trigger(key, &Reason::FirstList));
        self
    }

    /// Also calls the handler for an object that still exists but has left the source's selector,
    /// with no [`object`](super::Context::object) and with
    /// [`has_left_selection`](super::Context::has_left_selection) true.
    ///
    /// By default such an object is forgotten without a run, so that a handler which cleans up
    /// whenever there is no object cannot harm a live one.
    pub fn report_left_selection(mut self) -> Self {
        self.report_left_selection = true;
        self
    }

    /// Limits how long a [paused](Handle::pause) controller keeps a deletion that it has not handled.
    ///
    /// By default it keeps each deleted object's last state until the clean-up has run, so a standby
    /// replica that never becomes the leader uses more memory with each deletion. With this option,
    /// each new deletion during a pause makes the controller forget those older than `ttl`, and the
    /// handler never sees them. Choose a time within which the leader is sure to have cleaned up.
    pub fn deletion_ttl_while_paused(mut self, ttl: Duration) -> Self {
        self.paused_deletion_ttl = ttl;
        self
    }

    /// Calls `callback` after each failed run, for example to log it. That includes panics and
    /// time-outs. It does not include a run that ended with [`Unknown`](super::Unknown) or was
    /// cancelled through the [`Handle`], since those do not count as failures.
    ///
    /// The callback runs before the retry is scheduled, so keep it quick. If it panics, the panic is
    /// caught. Calling this method again replaces the callback.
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

    /// Cancels a run that takes longer, which counts as a failure. By default there is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How long the declared stores may take to sync before the controller gives up with an error.
    /// The default is two minutes, and `Duration::MAX` waits without end.
    ///
    /// A store with partitions counts as synced once one of them has.
    pub fn sync_timeout(mut self, timeout: Duration) -> Self {
        self.sync_timeout = timeout;
        self
    }

    /// Changes the options of its work queue, such as the backoff, a debounce or a rate limit.
    ///
    /// A controller starts from [`QueueOptions::new`], with a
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

    /// A handle to trigger, pause, stop and inspect it. It can be used before the controller runs.
    #[must_use]
    pub fn handle(&self) -> Handle<K> {
        Handle { shared: Arc::clone(&self.shared) }
    }

    #[cfg(feature = "kube")]
    pub(crate) fn primary(&self) -> &Reader<K, T> {
        &self.primary
    }

    /// Subscribes to the stores. Returns what a worker needs, and how many there are to be.
    pub(super) fn start(mut self) -> (Arc<Runner<K, T>>, WorkQueue<K>, usize) {
        let Declaration(_, mut triggers) = self.take_declaration(&self.primary.clone());
        let Self { shared, primary: store, workers, timeout, report_left_selection, .. } = self;
        let default_name = || short_type_name::<T>().to_lowercase();
        let name: Arc<str> = self.name.unwrap_or_else(default_name).into();
        let options = QueueOptions { clock: shared.clock.clone(), ..self.queue };
        let queue = WorkQueue::with_name(options, QueueName::Controller(Arc::clone(&name)));
        queue.shared.schedule(|scheduler| scheduler.set_flow(Flow::Paused));
        let metrics = Metrics::new(&name, workers);
        shared.started.get_or_init(|| Started {
            name,
            queue: queue.clone(),
            filters: self.filters,
            metrics,
            sync_timeout: self.sync_timeout,
        });

        let early: Vec<(K, Reason)> = shared.state.read(|state| {
            state.keys.iter().map(|(key, record)| (key.clone(), record.reason.clone())).collect()
        });
        early.into_iter().for_each(|(key, reason)| shared.enqueue(key, &reason));

        let deadline = shared.clock.after(self.sync_timeout);
        let (filters, ttl) = (self.primary_filters, self.paused_deletion_ttl);
        let primary = Arc::new(Primary::new(&shared, store.clone(), filters, ttl));
        triggers.primary = Some(Arc::clone(&primary) as _);
        let primary_store = Arc::downgrade(&shared.watch(&store, Role::Primary, triggers));
        self.stores.into_iter().for_each(|declaration| declaration.watch(&shared));
        shared.await_stores(deadline);

        let runner = Runner {
            shared,
            primary,
            primary_store,
            timeout,
            report_left_selection,
            on_failure: self.on_failure,
            #[cfg(feature = "kube")]
            indexes: Default::default(),
        };
        (Arc::new(runner), queue, workers)
    }

    fn declare<J: Key, U: Send + Sync + 'static>(
        mut self,
        store: &Reader<J, U>,
        mapper: Option<Mapper<K, J, U>>,
    ) -> Self {
        let mut declaration = self.take_declaration(store);
        declaration.1.mappers.extend(mapper);
        self.stores.push(Box::new(declaration));
        self
    }

    /// Removes and returns what has been declared for `store` so far.
    fn take_declaration<J: Key, U: Send + Sync + 'static>(
        &mut self,
        store: &Reader<J, U>,
    ) -> Declaration<K, J, U> {
        let known = self.stores.extract_if(.., |declaration| declaration.id() == store.id()).next();
        let known = known.and_then(|declaration| (declaration as Box<dyn Any>).downcast().ok());
        known.map_or_else(|| Declaration(store.clone(), Triggers::default()), |known| *known)
    }
}

impl<K: Key, T> fmt::Debug for Controller<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("primary", &self.primary).finish_non_exhaustive()
    }
}
