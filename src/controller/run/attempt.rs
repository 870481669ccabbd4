//! Handles one lease: decides what the handler is given, and applies the handler's result to the
//! key.

use std::sync::Arc;
use std::time::Duration;

use super::runner::Runner;
use super::state::{CancelCause, Run, Writes};
use crate::controller::metrics::{RunResult, Span};
use crate::controller::outcome::{Action, Failure, Unknown};
use crate::controller::report::Reason;
use crate::controller::shards::gates::Permit;
use crate::controller::shared::{Running, State};
use crate::controller::tracking::edges::Urgency;
use crate::controller::tracking::keys::CatchUps;
use crate::controller::tracking::primary::{Next, Subject};
use crate::controller::tracking::reads::Reads;
use crate::controller::waits::shown::all_writes;
use crate::queue::lease::{Lease, Outcome};
use crate::queue::options::Priority;
use crate::queue::scheduler::{Flow, Retry, Trigger};
use crate::store::DoubtCause;
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::{Panic, discard};

/// How a handler's call ended.
pub(super) enum Ending {
    Returned(Result<Action, Failure>),
    Panicked(Panic),
    Cancelled(CancelCause),
}

/// The result of one lease.
enum Verdict {
    Succeeded(Action),
    Failed(Failure),
    /// A store cannot answer yet, and the key runs again when it can. There is no reason if the
    /// source is being asked.
    Blocked(Option<String>),
    /// The run was cancelled, and that does not count as a failure.
    Interrupted(CancelCause),
}

/// A lease whose run has begun. Dropping it counts as an interruption.
pub(super) struct Attempt<K: Key, T> {
    runner: Arc<Runner<K, T>>,
    run: Arc<Run<K>>,
    lease: Option<Lease<K>>,
    subject: Option<Subject<T>>,
    /// Whether the handler was called.
    called: bool,
    began: Time,
    /// When the key began to wait, if it was blocked before this run. Otherwise `None`.
    blocked_since: Option<Time>,
    /// Keeps the key's shard on this replica until the attempt has ended.
    permit: Option<Permit>,
}

impl<K: Key, T: Send + Sync + 'static> Runner<K, T> {
    /// Returns the attempt and what it has to handle, unless it needs no call of the handler.
    pub(super) fn begin(self: &Arc<Self>, lease: Lease<K>) -> Option<(Attempt<K, T>, Subject<T>)> {
        let mut attempt = self.register(lease)?;
        let (shared, run, store) = (&self.shared, &*attempt.run, &*self.primary_store);
        let reads = Reads { shared, run, store, needs_all: false };
        let verdict = match reads.when_known(|since| self.primary.next(&run.key, since)) {
            Ok(Next::Run(subject)) => {
                attempt.subject = Some(subject.clone());
                if self.needs_handler(&subject) {
                    shared.started.get()?.metrics.run_began();
                    #[cfg(feature = "testing")]
                    crate::testing::simulation::hooks::run_began(&run.key, &run.reason);
                    attempt.called = true;
                    return Some((attempt, subject));
                }
                discard(subject);
                Verdict::Succeeded(Action::Done)
            }
            Ok(Next::Check) => {
                attempt.check_presence();
                return None;
            }
            Ok(Next::Forget) => Verdict::Succeeded(Action::Done),
            Err(doubt) => {
                Verdict::Blocked(Some(format!("cannot read it in {}: {doubt}", store.name())))
            }
        };
        attempt.conclude(verdict);
        None
    }

    /// Registers the run. It gives the lease back if the controller was paused or stopped just
    /// after the worker took it, and ends the lease if the key's shard has been given up.
    fn register(self: &Arc<Self>, mut lease: Lease<K>) -> Option<Attempt<K, T>> {
        let clock = &self.shared.clock;
        let (began, queued_attempt) = (clock.now(), lease.attempt());
        let gate =
            self.shared.sharding().map(|sharding| (&sharding.gates, (sharding.shard_of)(&lease)));
        let mut permit = None;
        let registered = self.shared.state.write(|state| {
            if state.lifecycle.flow() != Flow::Running {
                return Err(Outcome::GivenBack);
            }
            let mut catch_ups = CatchUps::new();
            if let Some((gates, shard)) = gate {
                permit = gates.enter(shard);
                let Some(takeover) = permit.as_ref().and_then(|permit| state.takeover(&permit.0))
                else {
                    state.give_up(&lease);
                    return Err(Outcome::Done);
                };
                catch_ups.clone_from(&takeover.catch_ups);
            }
            let (key, record) =
                state.keys.insert(&lease, &Reason::Retry).ok_or(Outcome::GivenBack)?;
            // The reason stays, so that a key which has to wait for a store keeps it for its next
            // run.
            (record.triggered, record.waiting) = (false, false);
            let saved_attempt = std::mem::take(&mut record.saved_failures).saturating_add(1);
            lease.set_attempt(queued_attempt.max(saved_attempt));
            state.run_count += 1;
            let (reason, deadline) = (record.reason.clone(), began + self.timeout);
            state.keys.add_catch_ups(key, &mut catch_ups);
            let mut run = Run::new(clock.clone(), state.run_count, lease.clone(), reason, deadline);
            (run.attempt, run.catch_ups) = (lease.attempt(), catch_ups);
            run.right = permit.as_ref().map(|permit| permit.0.clone());
            let run = Arc::new(run);
            let running =
                Running { run: Arc::clone(&run), key, reads: Vec::new(), is_stopping: false };
            state.running.insert(run.number, running);
            Ok((run, state.waits.remove(&lease)))
        });
        let (run, waited) = registered.map_err(|outcome| lease.end(outcome)).ok()?;
        if let Some(started) = self.shared.started.get().filter(|_| run.attempt > queued_attempt) {
            let queue = &started.queue.shared;
            let key = queue.hasher.hash(&run.key);
            queue.schedule(|scheduler| scheduler.set_failures(key, run.attempt - 1));
        }
        Some(Attempt {
            runner: Arc::clone(self),
            run,
            lease: Some(lease),
            subject: None,
            called: false,
            began,
            blocked_since: waited.map(|waiting| waiting.since),
            permit,
        })
    }
}

impl<K: Key, T> Attempt<K, T> {
    pub(super) fn run(&self) -> &Arc<Run<K>> {
        &self.run
    }

    pub(super) fn span(&self) -> Span {
        Span::new(self.runner.shared.name(), &self.run.key, &self.run.reason)
    }

    pub(super) fn finish(mut self, ending: Ending) {
        let (verdict, result) = match ending {
            Ending::Returned(Ok(action)) => (Verdict::Succeeded(action), RunResult::of(action)),
            Ending::Returned(Err(failure)) => match self.run.unknown_in(&failure.message) {
                Some((unknown, cause)) if failure.retry == Retry::AFTER_BACKOFF => {
                    (self.blocked_by(&unknown, cause), RunResult::Requeue)
                }
                _ if failure.retry == Retry::OnChange => {
                    (Verdict::Failed(failure), RunResult::Terminal)
                }
                _ => (Verdict::Failed(failure), RunResult::Error),
            },
            Ending::Panicked(panic) => (Verdict::Failed(panic.into()), RunResult::Panic),
            Ending::Cancelled(CancelCause::TimedOut) => {
                let failure = format_args!("timed out after {:?}", self.runner.timeout).into();
                (Verdict::Failed(failure), RunResult::Timeout)
            }
            Ending::Cancelled(cause) => (Verdict::Interrupted(cause), RunResult::Requeue),
        };
        self.measure(result);
        #[cfg(feature = "testing")]
        if let Verdict::Failed(failure) = &verdict {
            crate::testing::simulation::hooks::run_failed(
                &self.run.key,
                failure,
                result == RunResult::Panic,
            );
        }
        if let (Verdict::Failed(failure), Some(on_failure)) = (&verdict, &self.runner.on_failure) {
            let _ = self.run.call(|| on_failure(&self.run.key, failure));
        }
        self.conclude(verdict);
    }

    /// Returns the verdict on a run that passed `unknown` on. It is given up if neither the key's
    /// partition nor what it needs is watched, since it would wait for ever.
    fn blocked_by(&self, unknown: &Unknown, cause: DoubtCause) -> Verdict {
        let (shared, run, store) = (&self.runner.shared, &*self.run, &*self.runner.primary_store);
        let primary = &self.runner.primary.store;
        // The removal of a partition tells only the keys that have an object in it.
        let has_object = matches!(self.subject, Some(Subject::Object(_)));
        if let Some(home) = primary.partition_name(&run.key).filter(|_| !has_object) {
            let reads = Reads { shared, run, store, needs_all: false };
            reads.depend(store.source_id(home), Urgency::Resync, String::new);
            let (_, doubt) = primary.read_key(primary.hasher().hash(&run.key), 0);
            if doubt.is_some_and(|doubt| doubt.cause == DoubtCause::Removed)
                && matches!(cause, DoubtCause::Removed | DoubtCause::Unwatched)
            {
                let key = &run.key;
                log!(WARN, shared.name(), "gave up on {key:?}, which is not watched: {unknown}");
                return Verdict::Succeeded(Action::Done);
            }
        }
        Verdict::Blocked(Some(unknown.to_string()))
    }

    fn measure(&self, result: RunResult) {
        let shared = &self.runner.shared;
        if let Some(started) = shared.started.get().filter(|_| self.called) {
            started.metrics.run_ended(result, || shared.clock.now() - self.began);
        }
    }

    /// Keeps the lease until the source has said whether the object exists, and then queues the key
    /// again.
    fn check_presence(mut self)
    where
        T: Send + Sync + 'static,
    {
        let Some(lease) = self.lease.take() else { return };
        let (runner, key) = (Arc::clone(&self.runner), self.run.key.clone());
        self.update_record(&Verdict::Blocked(None), None);
        let check = async move { runner.check_presence(&key).await };
        self.runner.shared.hold(lease, Outcome::GivenBack, check);
    }

    fn conclude(&mut self, verdict: Verdict) {
        let Some(mut lease) = self.lease.take() else { return };
        let (shared, key) = (&self.runner.shared, &self.run.key);
        let primary = &self.runner.primary;
        let is_cleaned_up = matches!(self.subject, Some(Subject::Departed(_)))
            && match &verdict {
                Verdict::Succeeded(action) => *action != Action::NotReady,
                // A clean-up that failed permanently must not block the key's next object for ever.
                Verdict::Failed(failure) => {
                    failure.retry == Retry::OnChange && primary.has_successor(key)
                }
                Verdict::Blocked(_) | Verdict::Interrupted(_) => false,
            };
        let next = is_cleaned_up.then(|| primary.finish_departure(key)).flatten();
        let not_ready = self.update_record(&verdict, next.as_ref());

        if next.is_some() {
            shared.add(key.clone(), Trigger::After(Duration::ZERO), Priority::Normal);
        }
        let outcome = match verdict {
            Verdict::Succeeded(action) => {
                if let Some(delay) = not_ready.and_then(|count| self.runner.delay(action, count)) {
                    shared.add(key.clone(), Trigger::After(delay), Priority::Low);
                }
                Outcome::Done
            }
            Verdict::Blocked(_) => {
                shared.watch_waits();
                Outcome::Done
            }
            Verdict::Failed(Failure { message, retry }) => {
                Outcome::Failed { error: message, retry }
            }
            Verdict::Interrupted(_) => Outcome::GivenBack,
        };
        if self.run.writes.write(Writes::end_if_none_left) {
            return lease.end(outcome);
        }
        let (holder, run) = (Arc::clone(shared), Arc::clone(&self.run));
        let writes = self.permit.as_ref().map(Permit::unshown_writes);
        shared.hold(lease, outcome, async move {
            all_writes(&holder, &run).await;
            if let Some(writes) = writes {
                writes.shown();
            }
            None
        });
    }

    /// Ends the run in the controller's state. If the key still has a record, returns how many of
    /// its runs in a row were not ready.
    fn update_record(&self, verdict: &Verdict, next: Option<&Reason>) -> Option<u8> {
        let run = &self.run;
        self.runner.shared.state.write(|state| {
            state.calls += u64::from(self.called);
            state.failed_calls += u64::from(matches!(verdict, Verdict::Failed(_)));
            let State { running, keys, lifecycle, waits, .. } = state;
            let Running { key, reads, .. } = running.remove(&run.number)?;
            if matches!(verdict, Verdict::Interrupted(CancelCause::Stopped)) {
                lifecycle.cut_short.push(run.key.clone());
            }
            let record = keys.retain_edges(key, reads)?;
            if self.called {
                record.count_run(self.began);
            }
            let again = match verdict {
                Verdict::Succeeded(action) => {
                    let count = record.not_ready.saturating_add(1);
                    record.not_ready = if *action == Action::NotReady { count } else { 0 };
                    record.last_error = None;
                    (*action != Action::Done).then_some(&Reason::Requeued)
                }
                Verdict::Failed(failure) => {
                    record.last_error = Some(failure.message.as_str().into());
                    Some(&Reason::Retry)
                }
                Verdict::Interrupted(_) => Some(&Reason::Retry),
                Verdict::Blocked(why) => {
                    (record.waiting, record.saved_failures) = (true, run.attempt - 1);
                    let since = self.blocked_since.unwrap_or(self.began);
                    waits.update(&run.key, since, |waiting| waiting.blocked.clone_from(why));
                    Some(&run.reason)
                }
            };
            match next.or(again.filter(|_| !record.triggered)) {
                Some(reason) => record.reason = reason.clone(),
                None if record.triggered || matches!(self.subject, Some(Subject::Object(_))) => {}
                None => {
                    keys.forget(key);
                    return None;
                }
            }
            Some(record.not_ready)
        })
    }
}

impl<K: Key, T> Drop for Attempt<K, T> {
    fn drop(&mut self) {
        if self.lease.is_some() {
            self.measure(RunResult::Requeue);
            self.conclude(Verdict::Interrupted(CancelCause::Interrupted));
        }
        discard(self.subject.take());
    }
}
