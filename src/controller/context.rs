//! What a handler is given: its object, tracked reads, and a way to announce its writes.

use std::borrow::Borrow;
use std::fmt::{self, Debug};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::keys::ReadKind;
use super::primary::{Departure, Fate, Subject};
use super::run::{Hold, Run};
use super::runner::Runner;
use super::{PendingWrite, Reason, Unknown};
use crate::delta::Deleted;
use crate::store::{Coverage, Index, Reader, Snapshot};
use crate::time::Time;
use crate::util::hash::Key;
use crate::wait::{WaiterKind, block, suspend};

/// One run of one key. It is cheap to clone.
///
/// **What you read through the context is tracked:** when any of it changes, the key runs again.
/// Each run replaces what the last one read, and a run that fails is tracked too. A read through a
/// [`Reader`] itself is not tracked. A key that has no object is forgotten, with what it read, once
/// a run of it is [done](super::Action::Done).
pub struct Context<K: Key, T> {
    pub(super) run: Arc<Run<K>>,
    pub(super) runner: Arc<Runner<K, T>>,
    pub(super) subject: Subject<T>,
}

impl<K: Key, T> Context<K, T> {
    /// The key that this run is for.
    #[must_use]
    pub fn key(&self) -> &K {
        &self.run.key
    }

    /// The key's object as it was when the run began, or `None` if it does not exist.
    ///
    /// It is never `None` merely because the store does not know: such a key waits instead. It is
    /// `None` for the clean-up of a [deleted](Self::deleted) object even if a successor has taken
    /// its name. The successor's run comes next.
    #[must_use]
    pub fn object(&self) -> Option<Arc<T>> {
        if let Subject::Object(object) = &self.subject { Some(Arc::clone(object)) } else { None }
    }

    /// The deletion that this run is to clean up after, with the object's last known state. It comes
    /// again until a run succeeds. A clean-up that fails [for good](super::Failure::permanent) is
    /// parked like any other run, and is given up only if another object has taken the name.
    ///
    /// This and [`object`](Self::object) are both `None` for a key whose object this process never
    /// saw, or has already cleaned up after.
    #[must_use]
    pub fn deleted(&self) -> Option<&Deleted<T>> {
        self.departure(Fate::Deleted)?.last.as_ref()
    }

    /// Whether the object still exists, but no longer matches the source's selector. Only a
    /// controller that [asks for them](super::Controller::report_left_selection) has such runs.
    #[must_use]
    pub fn has_left_selection(&self) -> bool {
        self.departure(Fate::LeftSelection).is_some()
    }

    /// The object, or else the last known state of the one that was deleted or left the selection.
    #[must_use]
    pub fn last_known(&self) -> Option<&Arc<T>> {
        match &self.subject {
            Subject::Object(object) => Some(object),
            Subject::Departed(departure) => departure.last.as_ref().map(Deleted::last_known),
            Subject::Absent => None,
        }
    }

    /// Why this run happened. It is for logs and for debugging. Causes merge, so a handler that
    /// acts on it will miss some.
    #[must_use]
    pub fn reason(&self) -> &Reason {
        &self.run.reason
    }

    /// One, plus how many runs of this key have failed in a row.
    #[must_use]
    pub fn attempt(&self) -> u32 {
        self.run.attempt
    }

    /// The object under `key` in any store, or `None` if there is none. The run's key runs again
    /// when that object is added, changed or deleted.
    ///
    /// # Errors
    ///
    /// If the store cannot tell whether the object exists.
    pub fn get<J, U, Q>(&self, store: &Reader<J, U>, key: &Q) -> Result<Option<Arc<U>>, Unknown>
    where
        J: Key,
        U: Send + Sync + 'static,
        Q: ToOwned<Owned = J> + ?Sized,
    {
        let key = store.hasher().hash(key.to_owned());
        let read = |since: u64| match store.read_key(key.as_ref(), since) {
            (_, Coverage::Missing) => None,
            (Some(stored), _) => Some(Some(stored.object)),
            (None, coverage) => (coverage == Coverage::Current).then_some(None),
        };
        let label = || format!("{:?}", key.key);
        self.run.read(&self.run.shared.watched(store), (ReadKind::Key, key.hash), label, read)
    }

    /// The objects that have `value` in an index. The run's key runs again when one of them changes,
    /// and when an object gains or loses that value.
    ///
    /// # Errors
    ///
    /// If a source that could add to them has not synced or is cut off.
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
        self.indexed_near(index, value, None)
    }

    /// All objects of a store. The run's key runs again at each change to it, so prefer
    /// [`indexed`](Self::indexed) for a store that is large or busy.
    ///
    /// # Errors
    ///
    /// If one of its sources has not synced or is cut off.
    pub fn list<J: Key, U: Send + Sync + 'static>(
        &self,
        store: &Reader<J, U>,
    ) -> Result<Snapshot<J, U>, Unknown> {
        let read = |since: u64| store.read_all(None, since);
        self.run.read(&self.run.shared.watched(store), (ReadKind::All, 0), String::new, read)
    }

    /// Announces a write to the source of `store`. Call it before you send the request, and tell
    /// the [`PendingWrite`] how that ended. The next run of this key then sees the write.
    ///
    /// The write still triggers the key like any other change, since its answer may carry someone
    /// else's edit.
    pub fn begin_write<J: Key, U: Send + Sync + 'static>(
        &self,
        store: &Reader<J, U>,
    ) -> PendingWrite<K, J, U> {
        let partition = self.runner.primary.store.partition_name(self.key());
        PendingWrite::new(Hold::new(&self.run), store, partition.map(Into::into))
    }

    /// Whether the run has been cancelled, by its time-out or through a [`Handle`](super::Handle).
    ///
    /// An async handler is simply dropped then. A handler on a thread cannot be, so it should look
    /// here between its steps and return. What it returns after that is ignored.
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        self.run.cancellation().is_some()
    }

    /// How long it is until the run is cancelled, if a time is set. Give it to blocking calls as
    /// their time-out.
    #[must_use]
    pub fn time_left(&self) -> Option<Duration> {
        let deadline = self.run.deadline();
        (deadline != Time::NEVER).then(|| deadline - self.run.shared.clock.now())
    }

    /// Waits up to `timeout` for the run to be cancelled, and says whether it was. A handler on a
    /// thread can use it in place of a sleep.
    #[must_use]
    pub fn wait_cancelled(&self, timeout: Duration) -> bool {
        block(&self.run.shared.clock, timeout, self.run.cancelled(WaiterKind::Thread)).is_ok()
    }

    /// [`wait_cancelled`](Self::wait_cancelled) for a task. Cancel-safe.
    pub async fn wait_cancelled_async(&self, timeout: Duration) -> bool {
        // Each is woken by itself, since the handler's own future may wait here too.
        suspend(&self.run.shared.clock, timeout, self.run.cancelled(WaiterKind::Stream))
            .await
            .is_ok()
    }

    /// [`indexed`](Self::indexed) for a value whose objects are all in the partition of `near`.
    pub(crate) fn indexed_near<J, U, V, Q>(
        &self,
        index: &Index<J, U, V>,
        value: &Q,
        near: Option<&J>,
    ) -> Result<Vec<Arc<U>>, Unknown>
    where
        J: Key,
        U: Send + Sync + 'static,
        V: Key + Borrow<Q>,
        Q: Hash + Eq + Debug + ?Sized,
    {
        let label = || format!("{value:?}");
        let Some(store) = index.store() else {
            return Err(Unknown::unbuilt(label()));
        };
        let read = |since: u64| {
            let snapshot = store.read_all(near, since)?;
            Some(snapshot.index(index)?.get(value).map(|(_, object)| Arc::clone(object)).collect())
        };
        let watched = self.run.shared.watched(store);
        self.run.read(
            &watched,
            (ReadKind::IndexValue, store.index_value_hash(index.id(), value)),
            label,
            read,
        )
    }

    /// An index that the controller keeps on `store` for itself, which `make` adds at first use.
    #[cfg(feature = "kube")]
    pub(crate) fn own_index<J: Key, U: Send + Sync + 'static, V: Key>(
        &self,
        store: &Reader<J, U>,
        make: impl FnOnce() -> Index<J, U, V>,
    ) -> Index<J, U, V> {
        self.runner.indexes.get_or_add(store, make)
    }

    fn departure(&self, fate: Fate) -> Option<&Departure<T>> {
        if let Subject::Departed(it) = &self.subject {
            Some(it).filter(|it| it.fate == fate)
        } else {
            None
        }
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
