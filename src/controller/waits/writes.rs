//! The handle through which a handler reports the result of a write.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::shown::{Deletion, Effect, Writer};
use crate::controller::run::state::{Run, Write};
use crate::controller::shared::Shared;
use crate::store::expectation::OpenWrite;
use crate::store::{Expected, Reader, Request};
use crate::token::Token;
use crate::util::hash::Key;
use crate::util::unwind::contain;

/// A write that a handler is about to make, from
/// [`Context::begin_write`](crate::controller::Context::begin_write).
///
/// Report the result with [`committed`](Self::committed), [`deleted`](Self::deleted) or
/// [`refused`](Self::refused). The key then does not run again until the store shows the write. No
/// worker is blocked meanwhile.
///
/// **Dropping it without a result means that the write may have happened.** That is correct when
/// the response was lost or the handler was cancelled. The key then waits until the store has
/// caught up with its source, which all such keys share and which is paced like a failing list. If
/// you give the object's [`key`](Self::key), it costs one read instead. A lost write can still take
/// effect later, so only a name that is the same on each attempt rules out a duplicate.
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
#[must_use = "dropping it means that the write's answer was lost, which costs a catch-up"]
pub struct PendingWrite<K: Key, J: Key, U: Send + Sync + 'static> {
    shared: Arc<Shared<K>>,
    run: Arc<Run<K>>,
    open: OpenWrite<J, U>,
    /// What is known of the write, or `None` once its result has been reported.
    target: Option<Target<J>>,
}

enum Target<J> {
    Object(Box<J>),
    /// Any object, most likely one in the partition with this name.
    Near(Option<Box<str>>),
}

impl<K: Key, J: Key, U: Send + Sync + 'static> PendingWrite<K, J, U> {
    /// `home` is the partition of the run's own object.
    pub(crate) fn new(
        shared: &Arc<Shared<K>>,
        run: &Arc<Run<K>>,
        store: &Reader<J, U>,
        home: Option<&str>,
    ) -> Self {
        run.writes.write(|writes| writes.open += 1);
        Self {
            shared: Arc::clone(shared),
            run: Arc::clone(run),
            open: OpenWrite::new(store),
            target: Some(Target::Near(home.map(Into::into))),
        }
    }

    /// Names the one object that the write can change. If the answer is then lost, a Kubernetes
    /// source reads that object once, and any other source catches up only that object's partition.
    pub fn key(mut self, key: &J) -> Self {
        self.target = Some(Target::Object(Box::new(key.clone())));
        self
    }

    /// Reports that the source made the write, and that the object under `key` now has `version`.
    ///
    /// The key can run again once the store has seen that [version](crate::StoreBuilder::version),
    /// the source's watch has reached it, or a list that began after this call is complete. A store
    /// that has no source, and shows none of these, holds the key for five minutes.
    ///
    /// If a new object is deleted again before the store has seen it, no event reports either
    /// change. The handler's key still runs again in that case. If the store refuses the object,
    /// the key waits until that changes.
    pub fn committed(self, key: &J, version: &str) {
        self.made(key, Some(version), None);
    }

    /// Reports that the source deleted the object with this key and identity. If the store has no
    /// [identity function](crate::StoreBuilder::identity), any `identity` matches.
    pub fn deleted(self, key: &J, identity: impl Into<Token>) {
        self.made(key, None, Some(Deletion::of(identity.into())));
    }

    /// Reports that the source definitely made no change, so that there is nothing to wait for.
    pub fn refused(mut self) {
        self.target = None;
    }

    pub(crate) fn store(&self) -> &Reader<J, U> {
        &self.open.store
    }

    /// Reports a write that gave the object a version, or began or ended its deletion, or both.
    pub(crate) fn made(mut self, key: &J, version: Option<&str>, deletion: Option<Deletion>) {
        let is_new = self.store().get(key).is_none();
        let version = version.map(|version| {
            let mut expectation = self.open.expect(key, Expected::VersionOrRefusal(version.into()));
            // This starts the time that the watch has to bring the write.
            expectation.poll(None);
            expectation
        });
        let (object, effect) = (key.clone(), Effect { version, deletion, is_new });
        self.report(Some(key), |writer, is_last| {
            Box::pin(async move { writer.shown(&object, effect, is_last).await })
        });
        self.target = None;
    }

    fn lose(&self, target: Target<J>) {
        match target {
            Target::Object(object) => self.report(Some(&object.clone()), |writer, is_last| {
                Box::pin(async move { writer.lost_to(&object, is_last).await })
            }),
            Target::Near(home) => {
                let request = self.store().request(Request::PacedCatchUp);
                self.report(None, move |writer, _| {
                    Box::pin(async move { writer.lost(request, home.as_deref()).await })
                });
            }
        }
    }

    fn report(
        &self,
        object: Option<&J>,
        shown: impl FnOnce(Writer<K, J, U>, bool) -> BoxFuture<'static, ()> + Send + 'static,
    ) {
        let (shared, store) = (Arc::clone(&self.shared), self.store().clone());
        let object = object.map(|object| (store.id(), store.hasher().hash(object).hash));
        let writer = Writer { shared, key: self.run.key.clone(), store };
        let write = Write { object, shown: Box::new(move |is_last| shown(writer, is_last)) };
        let _too_late = self.run.writes.write(|writes| {
            if writes.is_over {
                return Some(write);
            }
            writes.reported.push(write);
            None
        });
    }
}

impl<K: Key, J: Key, U: Send + Sync + 'static> Drop for PendingWrite<K, J, U> {
    fn drop(&mut self) {
        if let Some(target) = self.target.take()
            && !self.shared.state.read(|state| state.lifecycle.is_stopped())
        {
            contain(|| self.lose(target));
        }
        self.run.writes.write(|writes| writes.open -= 1);
    }
}

impl<K: Key, J: Key, U: Send + Sync + 'static> fmt::Debug for PendingWrite<K, J, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingWrite").field("store", self.store()).finish_non_exhaustive()
    }
}
