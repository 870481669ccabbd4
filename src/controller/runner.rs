//! Handles one lease: decides what the handler is given, and applies the handler's result to the
//! key.

use std::sync::Arc;
use std::time::Duration;

use super::metrics::{RunResult, Span};
use super::primary::{Fate, Next, Primary, Subject};
use super::run::{CancelCause, Run};
use super::shared::{Running, Shared, State};
use super::stores::WatchedStore;
use super::{Action, Context, Failure, Reason};
use crate::queue::lease::{Lease, Outcome};
use crate::queue::options::Priority;
use crate::queue::scheduler::{Flow, Retry, Trigger};
use crate::store::presence::{PresenceCheck, Reply};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::unwind::{Panic, contain, discard};

pub(super) struct Runner<K: Key, T> {
    pub(super) shared: Arc<Shared<K>>,
    pub(super) primary: Arc<Primary<K, T>>,
    pub(super) primary_store: std::sync::Weak<WatchedStore>,
    pub(super) timeout: Duration,
    pub(super) report_left_selection: bool,
    pub(super) on_failure: Option<FailureCallback<K>>,
    #[cfg(feature = "kube")]
    pub(super) indexes: super::own_indexes::OwnIndexes,
}

pub(super) type FailureCallback<K> = Box<dyn Fn(&K, &Failure) + Send + Sync>;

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
    /// A store cannot answer yet. The key runs again when it can.
    Waiting,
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
}

impl<K: Key, T: Send + Sync + 'static> Runner<K, T> {
    /// Returns the attempt and its context, unless the lease needs no call of the handler.
    pub(super) fn begin(
        self: &Arc<Self>,
        lease: Lease<K>,
    ) -> Option<(Attempt<K, T>, Context<K, T>)> {
        let mut attempt = self.register(lease)?;
        let (run, store) = (Arc::clone(&attempt.run), self.primary_store.upgrade()?);
        let subject = match run.read_when_known(&store, |since| self.primary.next(&run.key, since))
        {
            Some(Next::Run(subject)) => subject,
            Some(Next::Check(check)) => {
                attempt.check_presence(&check);
                return None;
            }
            None => {
                attempt.conclude(Verdict::Waiting);
                return None;
            }
        };
        attempt.subject = Some(subject.clone());
        if matches!(&subject, Subject::Departed(it) if it.fate == Fate::LeftSelection)
            && !self.report_left_selection
        {
            attempt.conclude(Verdict::Succeeded(Action::Done));
            discard(subject);
            return None;
        }
        self.shared.started.get()?.metrics.run_began();
        attempt.called = true;
        Some((attempt, Context { run, runner: Arc::clone(self), subject }))
    }

    /// Registers the run. It gives the lease back if the controller was paused or stopped just
    /// after the worker took it.
    fn register(self: &Arc<Self>, mut lease: Lease<K>) -> Option<Attempt<K, T>> {
        let (began, queued_attempt) = (self.shared.clock.now(), lease.attempt());
        let run = self.shared.state.write(|state| {
            if state.lifecycle.flow() != Flow::Running {
                return None;
            }
            let key = state.keys.insert(&lease, &Reason::Retry);
            let record = state.keys.get_mut(key)?;
            // The reason stays, so that a key which has to wait for a store keeps it for its next
            // run.
            (record.triggered, record.waiting) = (false, false);
            let saved_attempt = std::mem::take(&mut record.saved_failures).saturating_add(1);
            lease.set_attempt(queued_attempt.max(saved_attempt));
            state.run_count += 1;
            let (shared, reason) = (Arc::clone(&self.shared), record.reason.clone());
            let run =
                Arc::new(Run::new(shared, state.run_count, &lease, reason, began + self.timeout));
            state
                .running
                .insert(run.number, Running { run: Arc::clone(&run), key, reads: Vec::new() });
            Some(run)
        });
        let Some(run) = run else {
            lease.end(Outcome::GivenBack);
            return None;
        };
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
        })
    }
}

impl<K: Key, T> Runner<K, T> {
    fn report_failure(&self, key: &K, failure: &Failure) {
        if let Some(on_failure) = &self.on_failure {
            contain(|| on_failure(key, failure));
        }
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
            Ending::Returned(Err(failure)) if self.run.is_unknown(&failure.message) => {
                (Verdict::Waiting, RunResult::Requeue)
            }
            Ending::Returned(Err(failure)) if failure.retry == Retry::OnChange => {
                (Verdict::Failed(failure), RunResult::Terminal)
            }
            Ending::Returned(Err(failure)) => (Verdict::Failed(failure), RunResult::Error),
            Ending::Panicked(panic) => (Verdict::Failed(panic.into()), RunResult::Panic),
            Ending::Cancelled(CancelCause::TimedOut) => {
                let failure = format_args!("timed out after {:?}", self.runner.timeout).into();
                (Verdict::Failed(failure), RunResult::Timeout)
            }
            Ending::Cancelled(cause) => (Verdict::Interrupted(cause), RunResult::Requeue),
        };
        let shared = &self.runner.shared;
        if let Some(started) = shared.started.get() {
            started.metrics.run_ended(result, || shared.clock.now() - self.began);
        }
        if let Verdict::Failed(failure) = &verdict {
            self.runner.report_failure(&self.run.key, failure);
        }
        self.conclude(verdict);
    }

    /// Asks the source whether the object still exists. The lease is kept until the answer comes,
    /// and the key is then queued again.
    fn check_presence(mut self, check: &PresenceCheck<K>)
    where
        T: Send + Sync + 'static,
    {
        let Some(lease) = self.lease.take() else { return };
        let (runner, key) = (Arc::clone(&self.runner), self.run.key.clone());
        self.update_record(&Verdict::Waiting, None);
        lease.release_worker();
        let receive = move |presence| {
            let (mut lease, shared) = (lease, &runner.shared);
            match presence {
                Ok(present) => {
                    runner.primary.checked(&lease, present);
                    lease.end(Outcome::GivenBack);
                }
                Err(error) => {
                    let error = format!(
                        "cannot tell whether it was deleted or left the selection: {error}"
                    );
                    shared.state.write(|state| {
                        let id = state.keys.find(&lease).map(|(id, _)| id);
                        if let Some(record) = id.and_then(|id| state.keys.get_mut(id)) {
                            (record.waiting, record.last_error) =
                                (false, Some(error.as_str().into()));
                        }
                    });
                    runner.report_failure(&lease, &Failure::from(&error));
                    lease.fail(error);
                }
            }
        };
        check(key, Reply::new(receive));
    }

    fn conclude(&mut self, verdict: Verdict) {
        let Some(lease) = self.lease.take() else { return };
        let (shared, key) = (&self.runner.shared, &self.run.key);
        let primary = &self.runner.primary;
        let is_cleaned_up = matches!(self.subject, Some(Subject::Departed(_)))
            && match &verdict {
                Verdict::Succeeded(_) => true,
                // A clean-up that failed permanently must not block the key's next object for ever.
                Verdict::Failed(it) => it.retry == Retry::OnChange && primary.has_successor(key),
                Verdict::Waiting | Verdict::Interrupted(_) => false,
            };
        let next = is_cleaned_up.then(|| primary.finish_departure(key)).flatten();
        let is_kept = self.update_record(&verdict, next.as_ref());

        if next.is_some() {
            shared.add(key.clone(), Trigger::After(Duration::ZERO), Priority::Normal);
        }
        let outcome = match verdict {
            Verdict::Succeeded(Action::RequeueAfter(delay)) if is_kept => {
                shared.add(key.clone(), Trigger::After(delay), Priority::Low);
                Outcome::Done
            }
            Verdict::Succeeded(_) | Verdict::Waiting => Outcome::Done,
            Verdict::Failed(Failure { message, retry }) => {
                Outcome::Failed { error: message, retry }
            }
            Verdict::Interrupted(_) => Outcome::GivenBack,
        };
        lease.release_worker();
        self.run.end_lease(lease, outcome);
    }

    /// Ends the run in the controller's state. Returns `true` if the key still has a record.
    fn update_record(&self, verdict: &Verdict, next: Option<&Reason>) -> bool {
        let (ended, is_kept) = self.runner.shared.state.write(|state| {
            state.calls += u64::from(self.called);
            state.failed_calls += u64::from(matches!(verdict, Verdict::Failed(_)));
            let State { running, keys, lifecycle, .. } = state;
            let Some(Running { run, key, reads }) = running.remove(&self.run.number) else {
                debug_assert!(false, "a run ends once");
                return (None, false);
            };
            if matches!(verdict, Verdict::Interrupted(CancelCause::Stopped)) {
                lifecycle.cut_short.push(run.key.clone());
            }
            keys.retain_edges(key, reads);
            let Some(record) = keys.get_mut(key) else { return (Some(run), false) };
            if self.called {
                record.count_run(self.began);
            }
            record.waiting = matches!(verdict, Verdict::Waiting);
            record.saved_failures = if record.waiting { run.attempt - 1 } else { 0 };
            let again = match verdict {
                Verdict::Succeeded(action) => {
                    record.last_error = None;
                    matches!(action, Action::RequeueAfter(_)).then_some(&Reason::Requeued)
                }
                Verdict::Failed(failure) => {
                    record.last_error = Some(failure.message.as_str().into());
                    Some(&Reason::Retry)
                }
                Verdict::Interrupted(_) => Some(&Reason::Retry),
                Verdict::Waiting => Some(&run.reason),
            };
            match next.or(again.filter(|_| !record.triggered)) {
                Some(reason) => record.reason = reason.clone(),
                None if record.triggered || matches!(self.subject, Some(Subject::Object(_))) => {}
                None => {
                    keys.forget(key);
                    return (Some(run), false);
                }
            }
            (Some(run), true)
        });
        drop(ended);
        is_kept
    }
}

impl<K: Key, T> Drop for Attempt<K, T> {
    fn drop(&mut self) {
        if self.lease.is_some() {
            if let Some(started) = self.runner.shared.started.get().filter(|_| self.called) {
                started
                    .metrics
                    .run_ended(RunResult::Requeue, || self.runner.shared.clock.now() - self.began);
            }
            self.conclude(Verdict::Interrupted(CancelCause::Interrupted));
        }
        discard(self.subject.take());
    }
}
