//! The handle through which a handler reports the result of a write.

use std::fmt;
use std::sync::Arc;

use super::caller::Caller;
use super::machine::{Finding, Proof};
use super::proofs::{Deletion, Step, Writer, new_proof_id};
use crate::store::own_writes::OpenWrite;
use crate::store::{Expected, Reader, Request};
use crate::token::Token;
use crate::util::hash::Key;
use crate::util::unwind::catch;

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
pub struct PendingWrite<J: Key, U: Send + Sync + 'static> {
    writer: Arc<Writer<J, U>>,
    /// The id of the proof that holds the key until the result is reported.
    id: u64,
    open: OpenWrite<J, U>,
    state: State<J>,
    /// Whether the write cannot have brought its object into the store.
    is_hidden: bool,
}

enum State<J> {
    ToObject(Box<J>),
    /// To any object, most likely one in the partition with this name.
    Near(Option<String>),
    Reported(Box<Finding>),
}

impl<J: Key, U: Send + Sync + 'static> PendingWrite<J, U> {
    /// `home` is the partition that the write most likely goes to.
    pub(crate) fn new(caller: &Caller, store: &Reader<J, U>, home: Option<&str>) -> Self {
        let (id, what) =
            (new_proof_id(), "its last run has not reported the result of a write".into());
        caller.0.expect(Proof { id, what, prover: None });
        Self {
            writer: Arc::new(Writer { caller: caller.clone(), store: store.clone() }),
            id,
            open: OpenWrite::new(store),
            state: State::Near(home.map(Into::into)),
            is_hidden: false,
        }
    }

    /// Names the one object that the write can change. If the answer is then lost, a Kubernetes
    /// source reads that object once, and any other source catches up only that object's partition.
    pub fn key(mut self, key: &J) -> Self {
        self.state = State::ToObject(Box::new(key.clone()));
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
        self.state = State::Reported(Box::new(Finding::Nothing));
    }

    /// Says that the store's selector keeps the object out, unless it is already there.
    #[cfg(feature = "kube")]
    pub(crate) fn hidden_if(mut self, is_hidden: bool) -> Self {
        self.is_hidden = is_hidden;
        self
    }

    pub(crate) fn store(&self) -> &Reader<J, U> {
        &self.open.store
    }

    /// Reports a write that gave the object a version, or began or ended its deletion, or both.
    pub(crate) fn made(mut self, key: &J, version: Option<&str>, deletion: Option<Deletion>) {
        if self.is_hidden {
            let version = version.map(|version| Step::Version(key.clone(), version.to_owned()));
            let step = deletion.map(|it| Step::Deletion(key.clone(), it)).or(version);
            self.state = State::Reported(Box::new(self.after_the_run(key, step)));
            return;
        }
        let first = version.map(|version| {
            let expectation = self.open.expect(key, Expected::Version(version.into()));
            (Step::Version(key.clone(), version.to_owned()), Some(expectation))
        });
        // An object that the store has now may be a predecessor of the one that was written.
        let last = deletion
            .map_or_else(|| Step::Appearance(key.clone()), |it| Step::Deletion(key.clone(), it));
        self.state = State::Reported(Box::new(self.writer.needs(Some(key), first, Some(last))));
    }

    fn after_the_run(&self, key: &J, step: Option<Step<J>>) -> Finding {
        let if_stored = |step: Step<J>| Step::IfStored(key.clone(), Box::new(step));
        self.writer.needs(Some(key), None, if self.is_hidden { step.map(if_stored) } else { step })
    }
}

impl<J: Key, U: Send + Sync + 'static> Drop for PendingWrite<J, U> {
    fn drop(&mut self) {
        let finding = catch(|| match std::mem::replace(&mut self.state, State::Near(None)) {
            State::Reported(finding) => *finding,
            _ if self.writer.caller.0.is_stopped() => Finding::Nothing,
            State::ToObject(object) => {
                self.after_the_run(&object, Some(Step::Lookup(J::clone(&object))))
            }
            State::Near(home) => {
                let catch_up = self.store().request(Request::PacedCatchUp);
                self.writer.needs(None, None, Some(Step::CatchUp(catch_up, home)))
            }
        });
        self.writer.caller.0.found(self.id, finding.unwrap_or(Finding::Nothing));
    }
}

impl<J: Key, U: Send + Sync + 'static> fmt::Debug for PendingWrite<J, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingWrite").field("store", self.store()).finish_non_exhaustive()
    }
}
