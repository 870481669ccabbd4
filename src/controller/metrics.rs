//! Publishes controller-runtime's reconcile metrics, and makes a span for each run. Each does
//! nothing unless its feature is on.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use super::machine::{Machine, Topic};
use super::outcome::Action;
use super::report::Reason;
#[cfg(feature = "metrics")]
use crate::queue::metrics::{self as queue, Sample};
use crate::time::clock::Clock;
use crate::util::hash::Key;
use crate::wait::Monitor;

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

pub(super) struct Metrics {
    #[cfg(feature = "metrics")]
    queue: Option<queue::Metrics>,
    #[cfg(feature = "metrics")]
    series: Series,
}

/// The series are looked up once, and each starts at zero, so that a dashboard can show its first
/// increase.
#[cfg(feature = "metrics")]
struct Series {
    /// The counters that each [`RunResult`] raises.
    results: [Vec<metrics::Counter>; 7],
    active: metrics::Gauge,
    _limit: metrics::Gauge,
    lost_clean_ups: metrics::Counter,
    long_waits: [metrics::Gauge; 2],
    /// The times for which a key was ready, was leased, and was with its handler.
    times: [metrics::Histogram; 3],
}

#[cfg(feature = "metrics")]
impl Series {
    fn new(name: &Arc<str>, workers: usize) -> Self {
        use metrics::Label;

        use crate::util::metrics::Metric;

        let own = [Label::new("controller", Arc::clone(name))];
        let total = |result: &'static str| {
            let labels = [Label::new("controller", Arc::clone(name)), Label::new("result", result)];
            Metric::held("controller_runtime_reconcile_total", "Runs, by their result.")
                .count(&labels, 0)
        };
        let count =
            |metric: &'static str, help: &'static str| Metric::held(metric, help).count(&own, 0);
        let gauge =
            |metric: &'static str, help: &'static str| Metric::held(metric, help).set(&own, 0.0);
        let error = |kind: Option<metrics::Counter>| {
            let errors = count("controller_runtime_reconcile_errors_total", "Runs that failed.");
            [total("error"), errors].into_iter().chain(kind).collect()
        };
        let of_queue =
            [Label::new("name", Arc::clone(name)), Label::new("controller", Arc::clone(name))];
        let [ready, leased] = queue::TIMES.map(|metric| metric.histogram(&of_queue));
        let handled =
            Metric::held("controller_runtime_reconcile_time_seconds", "How long each run took.");
        let limit =
            Metric::held("controller_runtime_max_concurrent_reconciles", "The number of workers.");
        Self {
            results: [
                vec![total("success")],
                vec![total("requeue_after")],
                vec![total("requeue")],
                error(None),
                error(Some(count(
                    "controller_runtime_terminal_reconcile_errors_total",
                    "Runs that failed permanently.",
                ))),
                error(Some(count(
                    "controller_runtime_reconcile_panics_total",
                    "Runs that panicked.",
                ))),
                error(Some(count(
                    "controller_runtime_reconcile_timeouts_total",
                    "Runs that timed out.",
                ))),
            ],
            active: gauge("controller_runtime_active_workers", "Runs that are under way."),
            _limit: limit.set(&own, workers as f64),
            long_waits: [
                gauge(
                    "deltafifo_long_waiting_keys",
                    "Keys that have waited for a store or a write for 30 s or more.",
                ),
                gauge("deltafifo_longest_wait_seconds", "The longest of those waits."),
            ],
            lost_clean_ups: LOST_CLEAN_UPS.count(&[Label::new("name", Arc::clone(name))], 0),
            times: [ready, leased, handled.histogram(&own)],
        }
    }
}

#[cfg(feature = "metrics")]
pub(crate) const LOST_CLEAN_UPS: crate::util::metrics::Metric = crate::util::metrics::Metric::held(
    "deltafifo_lost_clean_ups_total",
    "Clean-ups that a controller gave up, or that an election could not hand over.",
);

#[cfg_attr(not(feature = "metrics"), expect(unused_variables, reason = "nothing is published"))]
impl Metrics {
    pub(super) fn new<K: Key>(
        name: &Arc<str>,
        workers: usize,
        clock: &Clock,
        machine: &Arc<Monitor<Machine<K>, Topic>>,
    ) -> Self {
        #[cfg(feature = "metrics")]
        let queue = queue::Metrics::start(
            (&["name", "controller"], name),
            clock,
            machine,
            |machine, now| {
                machine.advance(now, Duration::ZERO);
                let is_last = machine.is_stopped() && machine.runs().next().is_none();
                Sample {
                    stats: machine.stats(),
                    lease_ages: machine.runs().map(|run| now - run.began).collect(),
                    is_last,
                }
            },
        );
        Self {
            #[cfg(feature = "metrics")]
            queue,
            #[cfg(feature = "metrics")]
            series: Series::new(name, workers),
        }
    }

    #[inline]
    pub(super) fn run_began(&self, waited: Duration, is_called: bool) {
        #[cfg(feature = "metrics")]
        self.publish(|Series { active, times: [ready, ..], .. }| {
            ready.record(waited);
            is_called.then(|| active.increment(1.0));
        });
    }

    /// `result` is `None` if the handler was not called.
    #[inline]
    pub(super) fn run_ended(&self, result: Option<RunResult>, took: Duration) {
        #[cfg(feature = "metrics")]
        self.publish(|Series { results, active, times: [_, leased, handled], .. }| {
            leased.record(took);
            if let Some(counters) = result.and_then(|result| results.get(result as usize)) {
                active.decrement(1.0);
                counters.iter().for_each(|counter| counter.increment(1));
                handled.record(took);
            }
        });
    }

    pub(super) fn clean_up_lost(&self) {
        #[cfg(feature = "metrics")]
        self.publish(|series| series.lost_clean_ups.increment(1));
    }

    pub(super) fn stopped(&self) {
        #[cfg(feature = "metrics")]
        self.queue.iter().for_each(queue::Metrics::finish);
    }

    pub(super) fn long_waits(&self, keys: usize, longest: Duration) {
        #[cfg(feature = "metrics")]
        self.publish(|Series { long_waits: [count, time], .. }| {
            count.set(keys as f64);
            time.set(longest);
        });
    }

    #[cfg(feature = "metrics")]
    #[inline]
    fn publish(&self, publish: impl FnOnce(&Series)) {
        publish(&self.series);
    }
}

#[cfg(feature = "tracing")]
pub(super) struct Span(tracing::Span);

#[cfg(feature = "tracing")]
impl Span {
    pub(super) fn new(controller: &str, key: &impl Debug, reason: &Reason) -> Self {
        // The key's `Debug` is user code.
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
