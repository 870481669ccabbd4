//! Publishes controller-runtime's reconcile metrics, and makes a span for each run. Each does
//! nothing unless its feature is on.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use super::outcome::Action;
use super::report::Reason;

/// The result of a run, in the categories that the metrics use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RunResult {
    Success,
    RequeueAfter,
    /// The run has to wait for a store, was not ready, or was interrupted. The key runs again, and this is not an
    /// error.
    Requeue,
    Error,
    Terminal,
    Panic,
    Timeout,
}

impl RunResult {
    pub(super) fn of(action: Action) -> Self {
        match action {
            Action::Done => Self::Success,
            Action::RequeueAfter(_) | Action::RequeueSpread(_) => Self::RequeueAfter,
            Action::NotReady => Self::Requeue,
        }
    }
}

#[cfg(feature = "metrics")]
pub(super) struct Metrics(Arc<str>);

#[cfg(feature = "metrics")]
impl Metrics {
    const TOTAL: &str = "controller_runtime_reconcile_total";
    const ERRORS: &str = "controller_runtime_reconcile_errors_total";
    const TERMINAL: &str = "controller_runtime_terminal_reconcile_errors_total";
    const PANICS: &str = "controller_runtime_reconcile_panics_total";
    const TIMEOUTS: &str = "controller_runtime_reconcile_timeouts_total";
    const ACTIVE: &str = "controller_runtime_active_workers";

    /// Each series starts at zero, so that a dashboard can show its first increase.
    pub(super) fn new(name: &Arc<str>, workers: usize) -> Self {
        let metrics = Self(Arc::clone(name));
        crate::util::unwind::contain(|| {
            for result in ["success", "error", "requeue", "requeue_after"] {
                metrics.total(result).increment(0);
            }
            for counter in [Self::ERRORS, Self::TERMINAL, Self::PANICS, Self::TIMEOUTS] {
                metrics.counter(counter).increment(0);
            }
            metrics.gauge("controller_runtime_max_concurrent_reconciles").set(workers as f64);
            metrics.gauge(Self::ACTIVE).set(0.0);
        });
        metrics.long_waits(0, Duration::ZERO);
        metrics
    }

    pub(super) fn run_began(&self) {
        crate::util::unwind::contain(|| self.gauge(Self::ACTIVE).increment(1.0));
    }

    pub(super) fn run_ended(&self, result: RunResult, took: impl FnOnce() -> Duration) {
        let (label, counters): (&str, &[&str]) = match result {
            RunResult::Success => ("success", &[]),
            RunResult::RequeueAfter => ("requeue_after", &[]),
            RunResult::Requeue => ("requeue", &[]),
            RunResult::Error => ("error", &[Self::ERRORS]),
            RunResult::Terminal => ("error", &[Self::ERRORS, Self::TERMINAL]),
            RunResult::Panic => ("error", &[Self::ERRORS, Self::PANICS]),
            RunResult::Timeout => ("error", &[Self::ERRORS, Self::TIMEOUTS]),
        };
        crate::util::unwind::contain(|| {
            self.gauge(Self::ACTIVE).decrement(1.0);
            self.total(label).increment(1);
            counters.iter().for_each(|counter| self.counter(counter).increment(1));
            let name = Arc::clone(&self.0);
            metrics::histogram!("controller_runtime_reconcile_time_seconds", "controller" => name)
                .record(took());
        });
    }

    pub(super) fn long_waits(&self, keys: usize, longest: Duration) {
        crate::util::unwind::contain(|| {
            self.gauge("deltafifo_long_waiting_keys").set(keys as f64);
            self.gauge("deltafifo_longest_wait_seconds").set(longest);
        });
    }

    fn total(&self, result: &'static str) -> metrics::Counter {
        metrics::counter!(Self::TOTAL, "controller" => Arc::clone(&self.0), "result" => result)
    }

    fn counter(&self, metric: &'static str) -> metrics::Counter {
        metrics::counter!(metric, "controller" => Arc::clone(&self.0))
    }

    fn gauge(&self, metric: &'static str) -> metrics::Gauge {
        metrics::gauge!(metric, "controller" => Arc::clone(&self.0))
    }
}

#[cfg(not(feature = "metrics"))]
pub(super) struct Metrics;

#[cfg(not(feature = "metrics"))]
impl Metrics {
    pub(super) fn new(_: &Arc<str>, _: usize) -> Self {
        Self
    }

    pub(super) fn run_began(&self) {}
    pub(super) fn long_waits(&self, _: usize, _: Duration) {}
    pub(super) fn run_ended(&self, _: RunResult, _: impl FnOnce() -> Duration) {}
}

#[cfg(feature = "tracing")]
pub(super) struct Span(tracing::Span);

#[cfg(feature = "tracing")]
impl Span {
    pub(super) fn new(controller: &str, key: &impl Debug, reason: &Reason) -> Self {
        let span = || tracing::info_span!("reconcile", controller, ?key, %reason);
        Self(crate::util::unwind::catch(span).unwrap_or_else(|_| tracing::Span::none()))
    }

    pub(super) fn in_scope<R>(&self, code: impl FnOnce() -> R) -> R {
        self.0.in_scope(code)
    }
}

#[cfg(not(feature = "tracing"))]
pub(super) struct Span;

#[cfg(not(feature = "tracing"))]
impl Span {
    pub(super) fn new(_: &str, _: &impl Debug, _: &Reason) -> Self {
        Self
    }

    pub(super) fn in_scope<R>(&self, code: impl FnOnce() -> R) -> R {
        code()
    }
}
