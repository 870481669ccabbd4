//! Keeps a key from running again until the stores show what its handler wrote.

use std::fmt;
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::run::Hold;
use super::{Dependency, Reason};
use crate::store::expectation::Expectation;
use crate::store::presence::{Presence, Reply};
use crate::store::{Expected, Reader};
use crate::time::clock::Alarm;
use crate::token::Token;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::sync::Mutex;
use crate::wait::Progress;

/// A write that a handler is about to make, from
/// [`Context::begin_write`](super::Context::begin_write).
///
/// Report the result with [`committed`](Self::committed), [`deleted`](Self::deleted) or
/// [`refused`](Self::refused). The key then does not run again until the store shows the write. No
/// worker is blocked meanwhile.
///
/// **Dropping it without a result means that the write may have happened.** That is correct when
/// the response was lost or the handler was cancelled. The key then waits until the source has
/// listed again, and all such keys share that list. A lost write can still take effect after the
/// list, so only a name that is the same on each attempt rules out a duplicate.
///
/// ```
/// use deltafifo::Reader;
/// use deltafifo::controller::{Action, Context, Failure};
///
/// # struct App;
/// # struct Row { name: String, version: u64 }
/// # enum DbError { Rejected, TimedOut }
/// # fn insert_row(name: &str) -> Result<Row, DbError> { Err(DbError::Rejected) }
/// fn create(cx: &Context<String, App>, rows: &Reader<String, Row>) -> Result<Action, Failure> {
///     let write = cx.begin_write(rows);
///     match insert_row(cx.key()) {
///         Ok(row) => write.committed(&row.name, &row.version.to_string()),
///         Err(DbError::Rejected) => {
///             write.refused();
///             return Err("the database rejected the row".into());
///         }
///         Err(DbError::TimedOut) => return Err("the database did not answer".into()),
///     }
///     Ok(Action::Done)
/// }
/// ```
#[must_use = "dropping it means that the write's answer was lost, which costs a list"]
pub struct PendingWrite<K: Key, J: Key, U: Send + Sync + 'static> {
    store: Reader<J, U>,
    /// The partition of the run's own object.
    partition: Option<Box<str>>,
    /// It is `None` once the write's result has been reported.
    hold: Option<Hold<K>>,
}

impl<K: Key, J: Key, U: Send + Sync + 'static> PendingWrite<K, J, U> {
    pub(super) fn new(hold: Hold<K>, store: &Reader<J, U>, partition: Option<Box<str>>) -> Self {
        Self { store: store.clone(), partition, hold: Some(hold) }
    }

    /// Reports that the source made the write, and that the object under `key` now has `version`.
    ///
    /// The key can run again once the stored object has that
    /// [version](crate::StoreBuilder::version), the source's watch has reached it, or a list that
    /// began after this call is complete.
    ///
    /// If a new object is deleted again before the store has seen it, no event reports either
    /// change. The handler's key still runs again in that case.
    pub fn committed(self, key: &J, version: &str) {
        let new_object = self.store.get(key).is_none().then(|| key.clone());
        self.expect(key, Expected::Version(version.into()), new_object);
    }

    /// Reports that the source deleted the object with this key and identity. If the store has no
    /// [identity function](crate::StoreBuilder::identity), any `identity` matches.
    pub fn deleted(self, key: &J, identity: impl Into<Token>) {
        self.expect(key, Expected::Deletion(identity.into()), None);
    }

    /// Reports that the source definitely made no change, so that there is nothing to wait for.
    pub fn refused(mut self) {
        self.hold = None;
    }

    fn expect(mut self, key: &J, expected: Expected, new_object: Option<J>) {
        if let Some(hold) = self.hold.take() {
            WriteWait::start(hold, self.store.expect(key, expected), new_object);
        }
    }
}

impl<K: Key, J: Key, U: Send + Sync + 'static> Drop for PendingWrite<K, J, U> {
    fn drop(&mut self) {
        let Some(hold) = self.hold.take() else { return };
        if hold.run().shared.state.read(|state| state.lifecycle.is_stopped()) {
            return;
        }
        for expectation in self.store.expect_lists(self.partition.as_deref()) {
            WriteWait::start(Hold::new(hold.run()), expectation, None);
        }
    }
}

impl<K: Key, J: Key, U: Send + Sync + 'static> fmt::Debug for PendingWrite<K, J, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingWrite").field("store", &self.store).finish_non_exhaustive()
    }
}

/// Releases a hold when an expectation is met. It is the expectation's waker, so the store keeps it
/// alive until then.
struct WriteWait<K: Key, J: Key, U> {
    pending: Mutex<Option<Pending<K, J, U>>>,
    /// The key that was written, if the store had no object under it.
    new_object: Option<J>,
    alarm: Mutex<Option<Alarm>>,
}

type Pending<K, J, U> = (Expectation<J, U>, Hold<K>);

impl<K: Key, J: Key, U: Send + Sync + 'static> WriteWait<K, J, U> {
    fn start(hold: Hold<K>, expectation: Expectation<J, U>, new_object: Option<J>) {
        let pending = Mutex::new(Some((expectation, hold)));
        Arc::new(Self { pending, new_object, alarm: Mutex::new(None) }).wake();
    }

    /// Runs the key again if the object that it created is not in the store. A relist can hide both
    /// the creation and the deletion of an object, and the handler would go on believing that it
    /// exists. No run is needed if the object exists and only the selector hides it.
    fn rerun_if_vanished(&self, store: &Reader<J, U>, hold: Hold<K>) {
        let Some(key) = self.new_object.clone().filter(|key| store.get(key).is_none()) else {
            return;
        };
        let reason = Reason::Related(Dependency::on_object(store, &key));
        let rerun = move || hold.run().shared.trigger(hold.run().key.clone(), &reason);
        let Some(check) = store.presence_check(&key) else { return rerun() };
        let receive = move |presence: Presence| {
            if !matches!(presence, Ok(Some(_))) {
                rerun();
            }
        };
        check(key, Reply::new(receive));
    }
}

impl<K: Key, J: Key, U: Send + Sync + 'static> Wake for WriteWait<K, J, U> {
    fn wake(self: Arc<Self>) {
        let mut pending = self.pending.lock();
        let Some((expectation, hold)) = &mut *pending else { return };
        let shared = Arc::clone(&hold.run().shared);
        match expectation.poll(Some(&Waker::from(Arc::clone(&self)))) {
            Progress::Until(time) => {
                drop(pending);
                let wait = Arc::downgrade(&self);
                let alarm = shared
                    .clock
                    .call_at(time, move || wait.upgrade().into_iter().for_each(Self::wake));
                let _replaced = Alarm::keep_later(&mut self.alarm.lock(), alarm);
            }
            Progress::Done(result) => {
                let Some((expectation, hold)) = pending.take() else { return };
                drop(pending);
                if result.is_ok() {
                    return self.rerun_if_vanished(expectation.store(), hold);
                }
                let (key, store) = (&hold.run().key, expectation.store().name());
                log!(WARN, shared.name(), "{key:?} wrote an object that {store} does not watch");
            }
        }
    }
}
