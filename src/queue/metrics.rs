//! Publishes a named queue's metrics to the `metrics` crate. Does nothing without that feature.

use std::time::Duration;

#[cfg(not(feature = "metrics"))]
pub(crate) use off::Metrics;
#[cfg(feature = "metrics")]
pub(crate) use on::Metrics;

use crate::status::Stats;

pub(crate) struct Sample {
    pub(crate) stats: Stats,
    pub(crate) lease_ages: Vec<Duration>,
    /// Whether the queue is that of a controller that has stopped.
    pub(crate) is_last: bool,
}

#[cfg(feature = "metrics")]
mod on {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::Duration;

    use metrics::{Label, counter, gauge, histogram};

    use super::Sample;
    use crate::queue::shared::QueueName;
    use crate::queue::storage::{Published, Totals};
    use crate::status::Stats;
    use crate::time::Time;
    use crate::time::clock::{Alarm, Clock};
    use crate::util::sync::OsMutex;
    use crate::util::unwind::contain;
    use crate::wait::Monitor;
    use crate::wait::topic::Waitable;

    /// How often the gauges are sampled. Unlike setting them on each change, sampling adds no cost
    /// to a write, and keeps them current while a worker is stuck.
    const PERIOD: Duration = Duration::from_millis(500);

    pub(crate) struct Metrics(Option<Arc<Sampler>>);

    /// Samples a queue, or returns `None` if it is locked.
    type Probe = Box<dyn Fn(Time) -> Option<Sample> + Send + Sync>;

    struct Sampler {
        labels: Vec<Label>,
        clock: Clock,
        probe: Probe,
        /// Counters rise by the difference from these. They are never set, because an earlier queue
        /// of the same name may have raised them already.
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
                let Some(sampler) = sampler.upgrade() else { return };
                match (sampler.probe)(sampler.clock.now()) {
                    Some(sample) if sample.is_last => return sampler.finish(sample.stats),
                    Some(sample) => {
                        sampler.publish_gauges(sample.stats, &sample.lease_ages);
                        sampler.publish_counters(sample.stats);
                    }
                    None => {}
                }
                sampler.schedule();
            });
            let _replaced = Alarm::keep_later(&mut self.next.lock(), alarm);
        }

        /// Publishes the final totals, and sets every gauge to zero. It sets them only once, since
        /// they may belong to a new queue of the same name afterwards.
        fn finish(&self, stats: Stats) {
            self.publish_counters(stats);
            if !self.has_finished.swap(true, Ordering::Relaxed) {
                self.publish_gauges(Stats::default(), &[]);
            }
        }

        fn publish_gauges(&self, stats: Stats, lease_ages: &[Duration]) {
            let ages = lease_ages.iter().map(Duration::as_secs_f64);
            let oldest_age = stats.oldest_age.unwrap_or_default();
            let gauges = [
                ("workqueue_depth", stats.depth as f64),
                ("workqueue_unfinished_work_seconds", ages.clone().fold(0.0, |sum, age| sum + age)),
                ("workqueue_longest_running_processor_seconds", ages.fold(0.0, f64::max)),
                ("deltafifo_in_flight", stats.in_flight as f64),
                ("deltafifo_waiting", stats.waiting as f64),
                ("deltafifo_parked", stats.parked as f64),
                ("deltafifo_oldest_age_seconds", oldest_age.as_secs_f64()),
            ];
            contain(|| {
                for (metric, value) in gauges {
                    gauge!(metric, self.labels.iter()).set(value);
                }
            });
        }

        fn publish_counters(&self, stats: Stats) {
            let own = self.published.advance([stats.enqueued, stats.retries, stats.coalesced]);
            let store =
                self.published_for_store.advance([stats.writes, stats.refusals, stats.tombstones]);
            let metrics = [
                "workqueue_adds_total",
                "workqueue_retries_total",
                "deltafifo_coalesced_total",
                "deltafifo_writes_total",
                "deltafifo_refusals_total",
                "deltafifo_tombstones_total",
            ];
            contain(|| {
                for (metric, increase) in metrics.into_iter().zip(own.into_iter().chain(store)) {
                    counter!(metric, self.labels.iter()).increment(increase);
                }
            });
        }
    }

    impl Metrics {
        pub(crate) fn start<S: Waitable + Send + 'static>(
            name: &QueueName,
            clock: &Clock,
            monitor: &Arc<Monitor<S>>,
            totals: Option<&Arc<Totals>>,
            sample: fn(&mut S, Time) -> Sample,
        ) -> Self {
            let label = |key: &'static str, name: &Arc<str>| Label::new(key, Arc::clone(name));
            let labels = match name {
                // A loom model cannot be entered from the timer thread.
                _ if cfg!(deltafifo_loom) || clock.is_simulated() => return Self(None),
                QueueName::Fallback(_) => return Self(None),
                QueueName::Own(name) => vec![label("name", name)],
                QueueName::Controller(name) => vec![label("name", name), label("controller", name)],
            };
            let published_for_store =
                totals.map_or_else(Arc::default, |totals| totals.published(name.text()));
            let (monitor, totals) = (Arc::clone(monitor), totals.cloned());
            let probe = Box::new(move |now: Time| {
                let sample = monitor.try_write(|state| sample(state, now))?;
                let stats =
                    totals.as_ref().map_or(sample.stats, |totals| totals.fill(sample.stats));
                Some(Sample { stats, ..sample })
            });
            let sampler = Arc::new(Sampler {
                labels,
                clock: clock.clone(),
                probe,
                published: Published::default(),
                published_for_store,
                has_finished: AtomicBool::new(false),
                next: OsMutex::new(None),
            });
            sampler.schedule();
            Self(Some(sampler))
        }

        #[inline]
        pub(crate) fn is_on(&self) -> bool {
            self.0.is_some()
        }

        pub(crate) fn waited(&self, span: Duration) {
            self.record("workqueue_queue_duration_seconds", || span);
        }

        pub(crate) fn worked(&self, since: Time, clock: &Clock) {
            self.record("workqueue_work_duration_seconds", || clock.now() - since);
        }

        pub(crate) fn stop(&self, stats: impl FnOnce() -> Stats) {
            if let Some(sampler) = &self.0 {
                sampler.finish(stats());
            }
        }

        fn record(&self, metric: &'static str, span: impl FnOnce() -> Duration) {
            if let Some(sampler) = &self.0 {
                contain(|| histogram!(metric, sampler.labels.iter()).record(span()));
            }
        }
    }
}

#[cfg(not(feature = "metrics"))]
mod off {
    use std::sync::Arc;
    use std::time::Duration;

    use crate::queue::shared::QueueName;
    use crate::queue::storage::Totals;
    use crate::status::Stats;
    use crate::time::Time;
    use crate::time::clock::Clock;
    use crate::wait::Monitor;
    use crate::wait::topic::Waitable;

    pub(crate) struct Metrics;

    impl Metrics {
        pub(crate) fn start<S: Waitable>(
            _: &QueueName,
            _: &Clock,
            _: &Arc<Monitor<S>>,
            _: Option<&Arc<Totals>>,
            _: fn(&mut S, Time) -> super::Sample,
        ) -> Self {
            Self
        }

        #[inline]
        pub(crate) fn is_on(&self) -> bool {
            false
        }

        #[inline]
        pub(crate) fn waited(&self, _: Duration) {}
        #[inline]
        pub(crate) fn worked(&self, _: Time, _: &Clock) {}
        pub(crate) fn stop(&self, _: impl FnOnce() -> Stats) {}
    }
}
