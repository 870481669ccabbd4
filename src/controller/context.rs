//! The handler's context: its object, its tracked reads, and the way to announce its writes.

use std::borrow::Borrow;
use std::fmt::{self, Debug};
use std::future::poll_fn;
use std::hash::Hash;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::attempt::{Runner, Subject};
use super::caller::Caller;
use super::edges::{ReadKind, Urgency};
use super::machine::Fate;
use super::outcome::{Failure, Unknown};
use super::reads::Reads;
use super::report::{Dependency, Reason};
use super::run::Run;
use super::stores::WatchedStore;
use super::writes::PendingWrite;
use crate::delta::Deleted;
use crate::store::{Index, Reader, Scope, Snapshot};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::unwind::DropGuard;
use crate::wait::{WaiterKind, block, suspend};

/// Gives a handler its object, and records what the handler reads and writes during one run. It is
/// cheap to clone.
///
/// **Reads through the context are tracked:** when anything that a run has read changes, the key
/// runs again. Each run replaces the reads of the key's previous run, even if it fails. Reads made
/// directly on a [`Reader`] are not tracked. If a key has no object and its run returns
/// [`Action::Done`](super::Action::Done), the controller forgets the key and its reads.
pub struct Context<K: Key, T> {
    pub(super) run: Arc<Run<K>>,
    pub(super) runner: Arc<Runner<K, T>>,
    pub(super) subject: Subject<T>,
}

impl<K: Key, T> Context<K, T> {
    /// Returns the key that this run is for.
    #[must_use]
    pub fn key(&self) -> &K {
        &self.run.key
    }

    /// Returns the key's object as it was when the run began, or `None` if it does not exist.
    ///
    /// If the store cannot tell whether the object exists, the key waits and the handler is not
    /// called. During the clean-up of a [deleted](Self::deleted) object this returns `None`, even
    /// if a new object already has the same key. The new object gets the next run.
    #[must_use]
    pub fn object(&self) -> Option<Arc<T>> {
        if let Subject::Object(object) = &self.subject { Some(Arc::clone(object)) } else { None }
    }

    /// Returns the deletion that this run should clean up after, with the object's last known
    /// state.
    ///
    /// The handler receives the same deletion again until a run succeeds. After a [permanent
    /// failure](super::Failure::permanent) the key is parked as usual. The clean-up is abandoned
    /// only if it fails permanently and a new object has taken the key.
    ///
    /// Both this and [`object`](Self::object) return `None` if this process never saw the key's
    /// object, or has already cleaned up after it.
    #[must_use]
    pub fn deleted(&self) -> Option<&Deleted<T>> {
        if let Subject::Departed(Fate::Deleted, last) = &self.subject {
            last.as_ref()
        } else {
            None
        }
    }

    /// Returns `true` if the object still exists but no longer matches the source's selector. Such
    /// runs happen only with [`report_left_selection`](super::Controller::report_left_selection).
    #[must_use]
    pub fn has_left_selection(&self) -> bool {
        matches!(self.subject, Subject::Departed(Fate::LeftSelection, _))
    }

    /// Returns the object if there is one. Otherwise returns the last known state of the object
    /// that was deleted or left the selection.
    #[must_use]
    pub fn last_known(&self) -> Option<&Arc<T>> {
        match &self.subject {
            Subject::Object(object) => Some(object),
            Subject::Departed(_, last) => last.as_ref().map(Deleted::last_known),
            Subject::Absent => None,
        }
    }

    /// Returns the reason for this run, for logs and debugging. Several triggers can merge into one
    /// run with one reason, so do not base the handler's work on it.
    #[must_use]
    pub fn reason(&self) -> &Reason {
        &self.run.reason
    }

    /// Returns the number of this attempt: 1 at first, and one more after each failure in a row. A
    /// run that ends with [`Unknown`] leaves the number unchanged.
    #[must_use]
    pub fn attempt(&self) -> u32 {
        self.run.attempt
    }

    /// Returns the term in which this replica owns the key's shard, or `None` if the controller takes
    /// part in no election.
    ///
    /// Each new owner of the shard has a higher term. Send it with requests to a system outside
    /// Kubernetes, which can then refuse a request whose term is lower than one that it has seen for
    /// the same key. That is the only way to stop a request that is already on its way. That holds when
    /// the shards are changed too, but terms start again if the Leases are deleted.
    #[must_use]
    pub fn term(&self) -> Option<u64> {
        self.run.term.as_ref().map(|term| term.number)
    }

    /// Returns the object under `key` in `store`, or `None` if it does not exist. The key of this
    /// run runs again when that object is added, changed or deleted.
    ///
    /// # Errors
    ///
    /// Returns [`Unknown`] if the store cannot tell whether the object exists, or has refused its
    /// latest state.
    pub fn get<J, U, Q>(&self, store: &Reader<J, U>, key: &Q) -> Result<Option<Arc<U>>, Unknown>
    where
        J: Key,
        U: Send + Sync + 'static,
        Q: ToOwned<Owned = J> + ?Sized,
    {
        let key = store.hasher().hash(key.to_owned());
        let read = |since: u64| match store.read_key(key.as_ref(), since) {
            (Some(stored), Some(doubt)) if doubt.spares_stored_objects() => Ok(Some(stored.object)),
            (stored, doubt) => doubt.map_or(Ok(stored.map(|stored| stored.object)), Err),
        };
        let watched = self.runner.shared.watched(store);
        let id = watched.read_id(ReadKind::Key, key.hash);
        let object = self.reads(&watched, false).tracked(id, || format!("{:?}", key.key), read)?;
        Ok(object.map(DropGuard::into_inner))
    }

    /// Returns the objects that have `value` in `index`. The key of this run runs again when one of
    /// them changes, and when an object gains or loses that value.
    ///
    /// # Errors
    ///
    /// Returns [`Unknown`] in the same cases as [`list`](Self::list).
    pub fn indexed<J, U, V, Q>(
        &self,
        index: &Index<J, U, V>,
        value: &Q,
    ) -> Result<Vec<Arc<U>>, Unknown>
    where
        J: Key,
        U: Send + Sync + 'static,
        V: Key + Borrow<Q>,
        Q: Hash + Eq + Debug + ?Sized,
    {
        self.indexed_within(index, value, Scope::everything())
    }

    /// Returns a snapshot of all objects in `store`. The key of this run runs again after every
    /// change to the store, so prefer [`indexed`](Self::indexed) for a store that is large or busy.
    ///
    /// # Errors
    ///
    /// Returns [`Unknown`] if one of the store's sources has not synced or is disconnected, if the
    /// store has refused an object, or if the partition that has the name of this key's own
    /// partition has been removed from it.
    pub fn list<J: Key, U: Send + Sync + 'static>(
        &self,
        store: &Reader<J, U>,
    ) -> Result<Snapshot<J, U>, Unknown> {
        let scope = Scope { home: self.home(store), ..Scope::everything() };
        let read = |since: u64| store.read_all(&scope, None, since);
        let watched = self.runner.shared.watched(store);
        self.reads(&watched, true).tracked(watched.read_id(ReadKind::All, 0), String::new, read)
    }

    /// Announces a write to the source of `store`, so that the key's next run sees that write. Call
    /// this before you send the request, and report the result through the returned
    /// [`PendingWrite`].
    ///
    /// The write still triggers the key like any other change, because the written object may also
    /// contain someone else's edit.
    pub fn begin_write<J: Key, U: Send + Sync + 'static>(
        &self,
        store: &Reader<J, U>,
    ) -> PendingWrite<J, U> {
        // The key runs again if the store refuses the object or never sees it, which needs its notices.
        self.runner.shared.watched(store);
        PendingWrite::new(&self.caller(), store, self.home(store))
    }

    /// Makes `work` a part of this run, wherever it is polled. Use it for a task that the handler spawns:
    /// the client of a Kubernetes cache or manager then treats its writes as the handler's own.
    ///
    /// The key waits only for the writes that begin before the handler returns, so await the task.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<K, T, F> {
        let caller = self.caller();
        async move {
            let mut work = pin!(work);
            poll_fn(|task| caller.enter(|| work.as_mut().poll(task))).await
        }
    }

    /// Returns `true` if `failure` comes from an [`Unknown`] of this run. That only means that the key
    /// has to wait, so a handler that reports its errors somewhere should pass this one on instead.
    #[must_use]
    pub fn is_unknown(&self, failure: &Failure) -> bool {
        self.run.unknown_in(failure.message()).is_some()
    }

    /// Returns `true` if the run has been cancelled, by its time-out, through a
    /// [`Handle`](super::Handle), or because this replica has lost the key's shard.
    ///
    /// A cancelled async handler is dropped. A handler on a thread cannot be interrupted, so it
    /// should call this between its steps and return early. The result of a cancelled run is
    /// ignored.
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        self.run.cancel_cause(&self.runner.shared.clock).is_some()
    }

    /// Returns the time until the run is cancelled, or `None` if it has no deadline. Pass it to
    /// blocking calls as their time-out.
    #[must_use]
    pub fn time_left(&self) -> Option<Duration> {
        let deadline = self.run.deadline();
        (deadline != Time::NEVER).then(|| deadline - self.runner.shared.clock.now())
    }

    /// Blocks until the run is cancelled or `timeout` has passed, and returns `true` if it was
    /// cancelled. A handler on a thread can use this in place of a sleep.
    #[must_use]
    pub fn wait_cancelled(&self, timeout: Duration) -> bool {
        let clock = &self.runner.shared.clock;
        block(clock, timeout, self.run.cancelled(clock, WaiterKind::Thread)).is_ok()
    }

    /// The async version of [`wait_cancelled`](Self::wait_cancelled). It is cancel-safe.
    pub async fn wait_cancelled_async(&self, timeout: Duration) -> bool {
        // Each waiter needs its own wake-up, since the worker waits for the same cancellation.
        let clock = &self.runner.shared.clock;
        suspend(clock, timeout, self.run.cancelled(clock, WaiterKind::Stream)).await.is_ok()
    }

    /// Like [`indexed`](Self::indexed), but for the objects in `scope`. Trouble elsewhere in the
    /// store does not make it fail.
    pub(crate) fn indexed_within<J, U, V, Q>(
        &self,
        index: &Index<J, U, V>,
        value: &Q,
        scope: Scope<'_, J>,
    ) -> Result<Vec<Arc<U>>, Unknown>
    where
        J: Key,
        U: Send + Sync + 'static,
        V: Key + Borrow<Q>,
        Q: Hash + Eq + Debug + ?Sized,
    {
        let label = || format!("{value:?}");
        let Some(store) = index.store() else {
            let read =
                Dependency::new("a store that was never built", ReadKind::IndexValue, label());
            return Err(Unknown::new(read, "it has no source".to_owned()));
        };
        let scope = Scope { home: self.home(store), ..scope };
        let read = |since: u64| {
            let snapshot = store.read_all(&scope, Some(index.id()), since)?;
            let indexed = snapshot.index(index);
            let found = indexed.iter().flat_map(|index| index.get(value));
            let current = |(key, object): (&J, &Arc<U>)| {
                // A refused state that names another owner still makes the stored one out of date.
                let refusal = scope.owner.and_then(|_| store.refusal_of(key));
                refusal.map_or_else(|| Ok(Arc::clone(object)), Err)
            };
            found.filter(|(key, _)| (scope.includes)(key)).map(current).collect()
        };
        let watched = self.runner.shared.watched(store);
        let reads = self.reads(&watched, scope.near.is_none());
        // The index by owner is the controller's own, so it is not dropped.
        if index.is_late() && scope.owner.is_none() {
            let id = watched.read_id_of(ReadKind::LateIndex, index.id());
            reads.depend(id, Urgency::Never, String::new);
        }
        let hash = store.index_value_hash(index.id(), value);
        reads.tracked(watched.read_id(ReadKind::IndexValue, hash), label, read)
    }

    pub(crate) fn caller(&self) -> Caller {
        Caller::new(&self.runner.shared, &self.run)
    }

    fn reads<'a>(&'a self, store: &'a WatchedStore, needs_all: bool) -> Reads<'a, K> {
        Reads { shared: &self.runner.shared, run: &self.run, store, needs_all }
    }

    /// Returns the name of the partition of `store` that this run's object belongs with.
    fn home<J: Key, U>(&self, store: &Reader<J, U>) -> Option<&str> {
        let own = || self.runner.store.partition_name(self.key());
        store.partition_name_of_foreign(self.key()).or_else(own)
    }
}

/// What the calls for Kubernetes are built on.
#[cfg(feature = "kube")]
impl<K: Key, T> Context<K, T> {
    pub(crate) fn primary(&self) -> &Reader<K, T> {
        &self.runner.store
    }

    pub(crate) fn controller_name(&self) -> &str {
        self.runner.shared.name()
    }

    /// Returns the one index that the controller keeps on `store` for its own use. The first call
    /// adds it with `make`, and other workers wait meanwhile.
    pub(crate) fn own_index<J: Key, U: Send + Sync + 'static, V: Key>(
        &self,
        store: &Reader<J, U>,
        make: impl Fn() -> Index<J, U, V>,
    ) -> Index<J, U, V> {
        let watched = self.runner.shared.watched(store);
        let index = watched.own_index.get_or_init(|| Box::new(make()));
        index.downcast_ref().cloned().unwrap_or_else(make)
    }

    /// Returns the value that all runs of the controller share. It is `None` if that has another type.
    pub(crate) fn extension<E: Send + Sync + 'static>(
        &self,
        make: impl FnOnce() -> E,
    ) -> Option<&E> {
        self.runner.extension.get_or_init(|| Box::new(make())).downcast_ref()
    }

    /// Returns this run's notes, which replace those of the key's earlier runs once it has ended.
    pub(crate) fn notes<N: Default + Send + Sync + 'static>(&self) -> Option<&N> {
        self.run.notes.get_or_init(|| Arc::new(N::default())).downcast_ref()
    }

    pub(crate) fn last_notes<N: 'static>(&self) -> Option<&N> {
        self.run.last_notes.as_ref()?.downcast_ref()
    }

    /// Returns an error that makes the key wait for its next trigger, and counts as no failure.
    pub(crate) fn wait_because(&self, why: String) -> Unknown {
        let unknown = Unknown(why.into());
        self.run.unknown.lock().push((unknown.clone(), crate::store::DoubtCause::Behind));
        unknown
    }

    /// Returns the first error of this run that asked for a wait.
    pub(crate) fn first_unknown(&self) -> Option<Unknown> {
        self.run.unknown.lock().first().map(|(unknown, _)| unknown.clone())
    }

    /// Returns the context of a clean-up after `object`, though the store still has it.
    pub(crate) fn as_deletion_of(&self, object: Arc<T>) -> Self {
        let last = Deleted::new(object, crate::delta::DeletionKind::FinalState);
        Self { subject: Subject::Departed(Fate::Deleted, Some(last)), ..self.clone() }
    }
}

impl<K: Key, T> Clone for Context<K, T> {
    fn clone(&self) -> Self {
        Self {
            run: Arc::clone(&self.run),
            runner: Arc::clone(&self.runner),
            subject: self.subject.clone(),
        }
    }
}

impl<K: Key, T> Debug for Context<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("key", self.key())
            .field("reason", self.reason())
            .finish_non_exhaustive()
    }
}
