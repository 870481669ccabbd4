//! Publishes a named queue's metrics to the `metrics` crate.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use metrics::{Label, counter, gauge, histogram};

use super::storage::Totals;
use crate::status::Stats;
use crate::time::Time;
use crate::time::clock::{Alarm, Clock};
use crate::util::sync::OsMutex;
use crate::wait::Monitor;
use crate::wait::topic::Waitable;

/// How often the gauges are sampled. Unlike setting them on each change, sampling adds no cost to a
/// write, and keeps them current while a worker is stuck.
const PERIOD: Duration = Duration::from_millis(500);
/// How many times the timer thread tries a queue's lock before it skips a sample.
const TRIES: usize = 1000;

pub(crate) struct Sample {
    pub(crate) stats: Stats,
    pub(crate) lease_ages: Vec<Duration>,
    /// Whether the queue is that of a controller that has stopped.
    pub(crate) is_last: bool,
}

/// The values that three totals had when they were last published. Counters rise by the difference,
/// and are never set, because an earlier queue of the same name may have raised them already.
type Published = [AtomicU64; 3];

/// How much of a store's totals has been published under each queue name, so that a queue that
/// replaces another does not count them again.
pub(super) type PublishedByName = OsMutex<HashMap<Vec<Label>, Arc<Published>>>;

pub(crate) struct Metrics(Arc<Sampler>);

struct Sampler {
    labels: Vec<Label>,
    clock: Clock,
    /// Samples the queue. Unless its argument lets it wait, it returns `None` if that stays locked.
    probe: Box<dyn Fn(Time, bool) -> Option<Sample> + Send + Sync>,
    published: Published,
    published_for_store: Arc<Published>,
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
        self.publish_counters(sample.stats);
        // The gauges may belong to a new queue of the same name once they have been set to zero.
        match (self.has_finished.fetch_or(is_last, Ordering::Relaxed), is_last) {
            (false, false) => self.publish_gauges(sample.stats, &sample.lease_ages),
            (false, true) => self.publish_gauges(Stats::default(), &[]),
            (true, _) => {}
        }
        !is_last
    }

    fn publish_gauges(&self, stats: Stats, lease_ages: &[Duration]) {
        let ages = lease_ages.iter().map(Duration::as_secs_f64);
        let gauges = [
            ("workqueue_depth", stats.depth as f64),
            ("workqueue_unfinished_work_seconds", ages.clone().fold(0.0, |sum, age| sum + age)),
            ("workqueue_longest_running_processor_seconds", ages.fold(0.0, f64::max)),
            ("deltafifo_in_flight", stats.in_flight as f64),
            ("deltafifo_waiting", stats.waiting as f64),
            ("deltafifo_parked", stats.parked as f64),
            ("deltafifo_oldest_age_seconds", stats.oldest_age.unwrap_or_default().as_secs_f64()),
        ];
        for (metric, value) in gauges {
            gauge!(metric, self.labels.iter()).set(value);
        }
    }

    fn publish_counters(&self, stats: Stats) {
        let totals = [
            ("workqueue_adds_total", stats.enqueued),
            ("workqueue_retries_total", stats.retries),
            ("deltafifo_coalesced_total", stats.coalesced),
            ("deltafifo_writes_total", stats.writes),
            ("deltafifo_refusals_total", stats.refusals),
            ("deltafifo_tombstones_total", stats.tombstones),
        ];
        let published = self.published.iter().chain(&*self.published_for_store);
        for ((metric, total), published) in totals.into_iter().zip(published) {
            let increase = total.saturating_sub(published.fetch_max(total, Ordering::Relaxed));
            counter!(metric, self.labels.iter()).increment(increase);
        }
    }
}

impl Metrics {
    /// Starts to sample a queue. Each of `labels` gets `name` as its value.
    pub(crate) fn start<S: Waitable + Send + 'static>(
        (labels, name): (&[&'static str], &Arc<str>),
        clock: &Clock,
        monitor: &Arc<Monitor<S, S::Topic>>,
        totals: Option<Arc<Totals>>,
        sample: fn(&mut S, Time) -> Sample,
    ) -> Option<Self> {
        // A loom model cannot be entered from the timer thread.
        if cfg!(deltafifo_loom) || clock.is_simulated() {
            return None;
        }
        let labels: Vec<_> = labels.iter().map(|&key| Label::new(key, Arc::clone(name))).collect();
        let published_for_store = totals.as_ref().map_or_else(Arc::default, |totals| {
            Arc::clone(totals.published.lock().entry(labels.clone()).or_default())
        });
        let monitor = Arc::clone(monitor);
        let probe = Box::new(move |now: Time, may_wait: bool| {
            let held = (0..TRIES).find_map(|_| monitor.try_lock());
            let mut held = held.or_else(|| may_wait.then(|| monitor.lock()))?;
            let sample = sample(&mut held, now);
            held.finish();
            let stats = totals.as_ref().map_or(sample.stats, |totals| totals.fill(sample.stats));
            Some(Sample { stats, ..sample })
        });
        let (clock, (published, has_finished, next)) = (clock.clone(), Default::default());
        let sampler =
            Sampler { labels, clock, probe, published, published_for_store, has_finished, next };
        Some(Self(Arc::new(sampler))).inspect(|metrics| metrics.0.schedule())
    }

    pub(crate) fn waited(&self, span: Duration) {
        histogram!("workqueue_queue_duration_seconds", self.0.labels.iter()).record(span);
    }

    pub(crate) fn worked(&self, since: Time) {
        let span = self.0.clock.now() - since;
        histogram!("workqueue_work_duration_seconds", self.0.labels.iter()).record(span);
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
