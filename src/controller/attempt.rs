//! One lease of a key on a worker: what the handler is given, and what its result means.

use std::any::Any;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::caller::Caller;
use super::edges::Urgency;
use super::finalizer::Finalizer;
use super::gate::RunGuard;
use super::machine::{
    Begun, Departure, Ended, Fate, Finding, Next, Proof, Prover, Verdict, View, Work,
};
use super::metrics::{RunResult, Span};
use super::outcome::{Action, Failure, Unknown};
use super::proofs::new_proof_id;
use super::reads::Reads;
use super::run::{CancelCause, Run};
use super::shared::Shared;
use super::stores::WatchedStore;
use crate::delta::Deleted;
use crate::queue::scheduler::Retry;
use crate::store::live_read::{LiveRead, ReadError};
use crate::store::{AnyStore, Doubt, DoubtCause, Reader};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::{Panic, catch, catch_async, contain, discard};

pub(super) type FailureCallback<K> = Box<dyn Fn(&K, &Failure) + Send + Sync>;
pub(super) type KnownKeys<K> =
    Box<dyn Fn() -> BoxFuture<'static, Result<Vec<K>, String>> + Send + Sync>;

/// What all runs of a controller share.
pub(super) struct Runner<K: Key, T> {
    pub(super) shared: Arc<Shared<K>>,
    pub(super) store: Reader<K, T>,
    pub(super) watched: Arc<WatchedStore>,
    pub(super) timeout: Duration,
    /// How long a busy worker lets triggers gather. It is zero on a manual clock.
    pub(super) batch_time: Duration,
    pub(super) report_left_selection: bool,
    pub(super) on_failure: Option<FailureCallback<K>>,
    pub(super) known_keys: Option<KnownKeys<K>>,
    pub(super) finalizer: Option<Arc<dyn Finalizer<K, T>>>,
    /// What a layer above keeps for this controller.
    #[cfg_attr(not(feature = "kube"), expect(dead_code))]
    pub(super) extension: OnceLock<Box<dyn Any + Send + Sync>>,
}

/// What a run has to handle.
pub(super) enum Subject<T> {
    Object(Arc<T>),
    /// With the last known state, if there is one.
    Departed(Fate, Option<Deleted<T>>),
    Absent,
}

impl<T> Clone for Subject<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Object(object) => Self::Object(Arc::clone(object)),
            Self::Departed(fate, last) => Self::Departed(*fate, last.clone()),
            Self::Absent => Self::Absent,
        }
    }
}

/// How a handler's call ended.
pub(super) enum Ending {
    Returned(Result<Action, Failure>),
    Panicked(Panic),
    Cancelled(CancelCause),
}

/// A lease whose run has begun. Dropping it counts as an interruption.
pub(super) struct Attempt<'a, K: Key, T> {
    runner: &'a Arc<Runner<K, T>>,
    pub(super) run: Arc<Run<K>>,
    _guard: Option<Arc<RunGuard>>,
    /// What the machine is told, until it has been.
    ended: Option<Ended>,
    result: RunResult,
    has_object: bool,
}

impl<'a, K: Key, T: Send + Sync + 'static> Attempt<'a, K, T> {
    /// Returns the attempt, and its subject if that needs a call of the handler.
    #[inline]
    pub(super) fn new(
        runner: &'a Arc<Runner<K, T>>,
        begun: Begun<K>,
    ) -> (Self, Option<Subject<T>>) {
        let Begun { run, guard, waited, last_departure, reported_departures } = begun;
        let verdict = Verdict::Interrupted(CancelCause::Interrupted);
        let mut ended = Ended { verdict, was_called: false, departure: 0 };
        let (shared, store) = (&runner.shared, &runner.watched);
        let read = |catch_up| runner.next(&run, catch_up, last_departure, reported_departures);
        let mut subject = None;
        match (Reads { shared, run: &run, store, needs_all: false }).when_known(read) {
            Ok((Next::Handle, object)) => {
                subject = Some(object.map_or(Subject::Absent, Subject::Object))
            }
            Ok((Next::Depart(departure), _)) if departure.fate == Fate::Unchecked => {
                let check = PresenceCheck {
                    runner: Arc::clone(runner),
                    run: Arc::clone(&run),
                    departure,
                    id: new_proof_id(),
                };
                let what = format!("the source has not said {QUESTION}").into();
                ended.verdict =
                    Verdict::Asks(Proof { id: check.id, what, prover: Some(Arc::new(check)) });
            }
            Ok((Next::Depart(departure), _)) => {
                let is_reported = departure.fate == Fate::Deleted
                    || (departure.fate == Fate::LeftSelection && runner.report_left_selection);
                subject = is_reported
                    .then(|| Subject::Departed(departure.fate, last_of(&departure).cloned()));
                (ended.departure, ended.verdict) = (
                    departure.serial,
                    if is_reported { ended.verdict } else { Verdict::Succeeded(Action::Done) },
                );
                discard(departure);
            }
            Ok((Next::Forget | Next::Block, _)) => ended.verdict = Verdict::Succeeded(Action::Done),
            Err(doubt) => {
                ended.verdict =
                    Verdict::Blocked(format!("cannot read it in {}: {doubt}", store.name()))
            }
        }
        ended.was_called = subject.is_some();
        shared.started.get().inspect(|started| started.metrics.run_began(waited, ended.was_called));
        #[cfg(feature = "testing")]
        if ended.was_called {
            super::hooks::run_began(&run.key, &run.reason);
        }
        let has_object = matches!(subject, Some(Subject::Object(_)));
        (
            Self {
                runner,
                run,
                _guard: guard,
                ended: Some(ended),
                result: RunResult::Requeue,
                has_object,
            },
            subject,
        )
    }

    pub(super) fn span(&self) -> Span {
        Span::new(self.runner.shared.name(), &self.run.key, &self.run.reason)
    }

    #[inline]
    pub(super) fn judge(&mut self, ending: Ending) {
        let (verdict, result) = match ending {
            Ending::Returned(Ok(action)) => (Verdict::Succeeded(action), RunResult::of(action)),
            Ending::Returned(Err(failure)) => match self.run.unknown_in(&failure.message) {
                Some((unknown, cause)) if failure.retry == Retry::AFTER_BACKOFF => {
                    (self.blocked_by(&unknown, cause), RunResult::Requeue)
                }
                _ if failure.is_permanent() => (Verdict::Failed(failure), RunResult::Terminal),
                _ => (Verdict::Failed(failure), RunResult::Error),
            },
            Ending::Panicked(panic) => (Verdict::Failed(Failure::new(panic)), RunResult::Panic),
            Ending::Cancelled(CancelCause::TimedOut) => {
                let failure =
                    Failure::new(format_args!("timed out after {:?}", self.runner.timeout));
                (Verdict::Failed(failure), RunResult::Timeout)
            }
            Ending::Cancelled(cause) => (Verdict::Interrupted(cause), RunResult::Requeue),
        };
        #[cfg(feature = "testing")]
        super::hooks::run_moved(&self.run.reason);
        if let Verdict::Failed(failure) = &verdict {
            #[cfg(feature = "testing")]
            super::hooks::run_failed(&self.run.key, failure, result == RunResult::Panic);
            self.runner.report_failure(&self.run, failure);
        }
        self.result = result;
        self.ended = self.ended.take().map(|ended| Ended { verdict, ..ended });
    }

    /// Returns the verdict on a run that passed `unknown` on. It is given up if neither the key's
    /// partition nor what it needs is watched, since it would wait for ever.
    fn blocked_by(&self, unknown: &Unknown, cause: DoubtCause) -> Verdict {
        let (Runner { shared, store: primary, watched: store, .. }, run) =
            (&**self.runner, &*self.run);
        // The removal of a partition tells only the keys that have an object in it.
        if let Some(home) = primary.partition_name(&run.key).filter(|_| !self.has_object) {
            Reads { shared, run, store, needs_all: false }.depend(
                store.source_id(home),
                Urgency::Resync,
                String::new,
            );
            let (_, doubt) = primary.read_key(primary.hasher().hash(&run.key), 0);
            if doubt.is_some_and(|doubt| doubt.cause == DoubtCause::Removed)
                && matches!(cause, DoubtCause::Removed | DoubtCause::Unwatched)
            {
                shared.lose_clean_up(&run.key, format_args!("it is not watched, and {unknown}"));
                return Verdict::Succeeded(Action::Done);
            }
        }
        Verdict::Blocked(unknown.to_string())
    }
}

impl<K: Key, T> Attempt<'_, K, T> {
    /// Ends the run. If `goes_on` at this time, the same critical section begins the worker's next.
    #[inline]
    pub(super) fn end(&mut self, goes_on: impl FnOnce(Time) -> bool) -> Option<Work<K>> {
        let (ended, shared) = (self.ended.take()?, &self.runner.shared);
        let (now, result) = (shared.clock.now(), ended.was_called.then_some(self.result));
        shared
            .started
            .get()
            .inspect(|started| started.metrics.run_ended(result, now - self.run.began));
        let goes_on = goes_on(now);
        shared.apply_at(now, self.runner.batch_time, |machine, now| {
            machine.end(self.run.id, ended, now);
            let is_short = now - self.run.began < self.runner.batch_time / 8;
            match goes_on {
                true if is_short && machine.has_overtaken(self.run.number) => Some(Work::StepBack),
                true => machine.begin(now),
                false => None,
            }
        })
    }
}

impl<K: Key, T> Drop for Attempt<'_, K, T> {
    fn drop(&mut self) {
        self.end(|_| false);
    }
}

impl<K: Key, T: Send + Sync + 'static> Runner<K, T> {
    /// Returns the key's next step with its object, or the reason why the store cannot tell. `known`
    /// and `reported` are from [`Begun`].
    #[inline]
    fn next(
        &self,
        run: &Run<K>,
        catch_up: u64,
        mut known: u64,
        reported: u64,
    ) -> Result<(Next, Option<Arc<T>>), Doubt> {
        let key = self.store.hasher().hash(&run.key);
        loop {
            let (stored, doubt) = self.store.read_key(key, catch_up);
            let (identity, object) =
                stored.map(|stored| (stored.identity, stored.object.into_inner())).unzip();
            let heard = self.shared.departures_before.load(SeqCst) + reported;
            let has_no_departure = known == 0 && self.store.totals().departures.get() == heard;
            if has_no_departure && object.is_some() && doubt.is_none() {
                return Ok((Next::Handle, object));
            }
            // The machine must know of each departure that the store has shown.
            AnyStore::flush(&self.store);
            let has_selector = self.store.has_selector(&run.key);
            let view = View {
                stored: identity,
                doubt: doubt.as_ref().map(|doubt| doubt.cause),
                has_selector,
            };
            match (self.shared.apply(|machine, _| machine.next(run.id, known, &view)), doubt) {
                (Err(latest), _) => known = latest,
                (Ok(Next::Block), Some(doubt)) => return Err(doubt),
                (Ok(next), _) => return Ok((next, object)),
            }
        }
    }

    /// Triggers the keys that a takeover would not find among the objects: those that the store has
    /// refused, and those that the user's function names.
    pub(super) async fn list_known_keys(&self) {
        let ask = async {
            match &self.known_keys {
                Some(list) => list().await,
                None => Ok(Vec::new()),
            }
        };
        let listed = catch_async(ask).await;
        let listed = listed.unwrap_or_else(|panic| Err(panic.to_string()));
        if let Err(error) = &listed {
            log!(
                WARN,
                self.shared.name(),
                "cannot list the known keys, and will try again: {error}"
            );
        }
        let has_failed = listed.is_err();
        self.trigger_absent(listed.unwrap_or_default());
        self.shared.apply(|machine, now| machine.listed_known_keys(has_failed, now));
    }

    /// Triggers those of `keys`, and of the keys that the store has refused, which have no object.
    pub(super) fn trigger_absent(&self, keys: Vec<K>) {
        let refused = self.store.refusals().into_iter().filter_map(|refusal| refusal.key);
        for key in refused.filter(|key| self.store.refusal_of(key).is_some()).chain(keys) {
            let key = self.shared.place(&key);
            self.shared.apply(|machine, _| machine.trigger_if_absent(key));
        }
    }

    fn report_failure(&self, run: &Arc<Run<K>>, failure: &Failure) {
        if let Some(on_failure) = &self.on_failure {
            contain(|| Caller::new(&self.shared, run).enter(|| on_failure(&run.key, failure)));
        }
    }
}

fn last_of<T: 'static>(departure: &Departure) -> Option<&Deleted<T>> {
    departure.last.as_ref()?.downcast_ref()
}

const QUESTION: &str = "whether it was deleted or left the selection";

/// Asks the source whether an object that has left the store still exists.
struct PresenceCheck<K: Key, T> {
    runner: Arc<Runner<K, T>>,
    run: Arc<Run<K>>,
    departure: Departure,
    id: u64,
}

impl<K: Key, T: Send + Sync + 'static> PresenceCheck<K, T> {
    fn judge(&self, live: LiveRead) -> Finding {
        let Self { runner, run, departure, .. } = self;
        let was_deleting =
            || runner.store.metadata(last_of::<T>(departure)?.last_known())?.deletion;
        let fate = match live {
            Ok(Some(live)) if live.identity.matches(departure.identity) => Fate::LeftSelection,
            Ok(Some(_)) if !departure.is_owed => Fate::Unknowable,
            Ok(_) => Fate::Deleted,
            Err(ReadError::Failed(error)) => {
                let error = format!("cannot tell {QUESTION}: {error}");
                runner.report_failure(run, &Failure::new(&error));
                return Finding::Failed(error);
            }
            // A deletion that has begun cannot be undone.
            Err(_) if departure.is_owed && matches!(catch(was_deleting), Ok(Some(_))) => {
                Fate::Deleted
            }
            Err(error) => {
                runner
                    .shared
                    .lose_clean_up(&run.key, format_args!("cannot tell {QUESTION}: {error}"));
                Fate::Unknowable
            }
        };
        Finding::Fate(departure.serial, fate)
    }
}

impl<K: Key, T: Send + Sync + 'static> Prover for PresenceCheck<K, T> {
    fn begin(self: Arc<Self>) {
        let check = Arc::downgrade(&self);
        self.runner.store.read_live(&self.run.key, move |live| {
            let Some(check) = check.upgrade() else { return };
            let finding = check.judge(live);
            check
                .runner
                .shared
                .apply(|machine, now| machine.found(check.run.id, check.id, finding, now));
        });
    }
}
