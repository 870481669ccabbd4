//! Publishes a named queue's metrics to the `metrics` crate.

use std::mem::replace;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Label};

use crate::status::Stats;
use crate::time::Time;
use crate::time::clock::{Alarm, Clock};
use crate::util::metrics::{Metric, Sampled};
use crate::util::sync::OsMutex;
use crate::wait::Monitor;
use crate::wait::topic::Waitable;

/// How often the gauges are sampled. Unlike setting them on each change, sampling adds no cost to a
/// write, and keeps them current while a worker is stuck.
const PERIOD: Duration = Duration::from_millis(500);
/// How many times the timer thread tries a queue's lock before it skips a sample.
const TRIES: usize = 1000;

#[derive(Default)]
pub(crate) struct Sample {
    pub(crate) stats: Stats,
    pub(crate) lease_ages: Vec<Duration>,
    /// Whether the queue is that of a controller that has stopped.
    pub(crate) is_last: bool,
}

const GAUGES: [Sampled<Sample>; 7] = [
    (Metric::held("workqueue_depth", "Keys that are ready."), |it| it.stats.depth as f64),
    (
        Metric::held(
            "workqueue_unfinished_work_seconds",
            "The ages of the work in progress, summed.",
        ),
        |it| it.lease_ages.iter().sum::<Duration>().as_secs_f64(),
    ),
    (
        Metric::held(
            "workqueue_longest_running_processor_seconds",
            "The age of the oldest work in progress.",
        ),
        |it| it.lease_ages.iter().max().map_or(0.0, Duration::as_secs_f64),
    ),
    (Metric::held("deltafifo_in_flight", "Keys that have an open lease."), |it| {
        it.stats.in_flight as f64
    }),
    (Metric::held("deltafifo_waiting", "Keys that wait for a backoff or a delay."), |it| {
        it.stats.waiting as f64
    }),
    (Metric::held("deltafifo_parked", "Keys that are no longer retried."), |it| {
        it.stats.parked as f64
    }),
    (
        Metric::held(
            "deltafifo_oldest_age_seconds",
            "How long the oldest ready key has been ready.",
        ),
        |it| it.stats.oldest_age.unwrap_or_default().as_secs_f64(),
    ),
];

const COUNTERS: [Sampled<Stats, u64>; 3] = [
    (Metric::held("workqueue_adds_total", "Times that a key became ready."), |it| it.enqueued),
    (Metric::held("workqueue_retries_total", "Failures that were queued for a retry."), |it| {
        it.retries
    }),
    (Metric::held("deltafifo_coalesced_total", "Changes that were merged into others."), |it| {
        it.coalesced
    }),
];

pub(crate) const TIMES: [Metric; 2] = [
    Metric::held(
        "workqueue_queue_duration_seconds",
        "How long a key was ready before a worker took it.",
    ),
    Metric::held("workqueue_work_duration_seconds", "How long a worker held a key."),
];

pub(crate) struct Metrics(Arc<Sampler>);

struct Sampler {
    labels: Vec<Label>,
    clock: Clock,
    /// Samples the queue. Unless its argument lets it wait, it returns `None` if that stays locked.
    probe: Box<dyn Fn(Time, bool) -> Option<Sample> + Send + Sync>,
    /// The totals that were last published. Counters rise by the difference, and are never set, because an
    /// earlier queue of the same name may have raised them already.
    published: [AtomicU64; 3],
    /// They are looked up for each sample, in case a recorder has been installed since.
    series: OsMutex<(Vec<Gauge>, Vec<Counter>)>,
    times: OsMutex<[Histogram; 2]>,
    has_finished: AtomicBool,
    next: OsMutex<Option<Alarm>>,
}

impl Sampler {
    /// Schedules the next sample. The sampler owns the alarm, so the alarm holds it weakly.
    fn schedule(self: &Arc<Self>) {
        let sampler = Arc::downgrade(self);
        let alarm = self.clock.call_at(self.clock.after(PERIOD), move || {
            sampler.upgrade().filter(|it| it.publish(false)).inspect(Self::schedule);
        });
        let _replaced = Alarm::keep_later(&mut self.next.lock(), alarm);
    }

    /// Publishes a sample, and returns `false` if it was the last.
    fn publish(&self, is_final: bool) -> bool {
        let Some(sample) = (self.probe)(self.clock.now(), is_final) else { return true };
        let is_last = is_final || sample.is_last;
        let counters = COUNTERS.iter().zip(&self.published).map(|((metric, total), published)| {
            let total = total(&sample.stats);
            metric.count(
                &self.labels,
                total.saturating_sub(published.fetch_max(total, Ordering::Relaxed)),
            )
        });
        let (counters, idle) = (counters.collect(), Sample::default());
        // The gauges may belong to a new queue of the same name once they have been set to zero.
        if !self.has_finished.fetch_or(is_last, Ordering::Relaxed) {
            let sample = if is_last { &idle } else { &sample };
            let gauges = GAUGES
                .iter()
                .map(|(metric, value)| metric.set(&self.labels, value(sample)))
                .collect();
            let times = TIMES.map(|metric| metric.histogram(&self.labels));
            let _earlier = replace(&mut *self.series.lock(), (gauges, counters));
            let _earlier = replace(&mut *self.times.lock(), times);
        }
        !is_last
    }
}

impl Metrics {
    /// Starts to sample a queue. Each of `labels` gets `name` as its value.
    pub(crate) fn start<S: Waitable + Send + 'static>(
        (labels, name): (&[&'static str], &Arc<str>),
        clock: &Clock,
        monitor: &Arc<Monitor<S, S::Topic>>,
        sample: fn(&mut S, Time) -> Sample,
    ) -> Option<Self> {
        // A loom model cannot be entered from the timer thread.
        if cfg!(deltafifo_loom) || clock.is_simulated() {
            return None;
        }
        let labels: Vec<_> = labels.iter().map(|&key| Label::new(key, Arc::clone(name))).collect();
        let monitor = Arc::clone(monitor);
        let probe = Box::new(move |now: Time, may_wait: bool| {
            let held = (0..TRIES).find_map(|_| monitor.try_lock());
            let mut held = held.or_else(|| may_wait.then(|| monitor.lock()))?;
            let sample = sample(&mut held, now);
            held.finish();
            Some(sample)
        });
        let (published, series, has_finished, next) = Default::default();
        let (clock, times) =
            (clock.clone(), OsMutex::new(TIMES.map(|metric| metric.histogram(&labels))));
        let sampler =
            Sampler { labels, clock, probe, published, series, times, has_finished, next };
        Some(Self(Arc::new(sampler))).inspect(|metrics| metrics.0.schedule())
    }

    pub(crate) fn waited(&self, span: Duration) {
        let [waited, _] = self.0.times.lock().clone();
        waited.record(span);
    }

    pub(crate) fn worked(&self, since: Time) {
        let span = self.0.clock.now() - since;
        let [_, worked] = self.0.times.lock().clone();
        worked.record(span);
    }

    /// Publishes the final totals, and sets every gauge to zero.
    pub(crate) fn finish(&self) {
        self.0.publish(true);
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        self.finish();
    }
}
