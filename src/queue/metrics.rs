//! Publishes a named queue's metrics to the `metrics` crate. Does nothing without that feature.

#[cfg(not(feature = "metrics"))]
pub(super) use off::Metrics;
#[cfg(feature = "metrics")]
pub(super) use on::Metrics;

#[cfg(feature = "metrics")]
mod on {
    use std::sync::Arc;
    use std::time::Duration;

    use metrics::{Label, counter, gauge, histogram};

    use crate::queue::shared::QueueName;
    use crate::queue::storage::{QueueStorage, Totals};
    use crate::status::Stats;
    use crate::time::Time;
    use crate::time::clock::{Alarm, Clock};
    use crate::util::sync::OsMutex;
    use crate::util::unwind::contain;
    use crate::wait::Monitor;

    /// How often the gauges are sampled. Unlike setting them on each change, sampling adds no cost
    /// to a write, and keeps them current while a worker is stuck.
    const PERIOD: Duration = Duration::from_millis(500);

    pub(crate) struct Metrics(Option<Arc<Sampler>>);

    /// Returns a queue's stats and the ages of its leases, or `None` if the queue is locked.
    type Sample = Box<dyn Fn(Time) -> Option<(Stats, Vec<Duration>)> + Send + Sync>;

    struct Sampler {
        labels: Vec<Label>,
        clock: Clock,
        sample: Sample,
        next: OsMutex<Option<Alarm>>,
    }

    impl Sampler {
        /// Schedules the next sample. The sampler owns the alarm, so the alarm holds it weakly.
        fn schedule(self: &Arc<Self>) {
            let sampler = Arc::downgrade(self);
            let alarm = self.clock.call_at(self.clock.after(PERIOD), move || {
                let Some(sampler) = sampler.upgrade() else { return };
                if let Some((stats, leases)) = (sampler.sample)(sampler.clock.now()) {
                    publish(&sampler.labels, stats, &leases);
                }
                sampler.schedule();
            });
            let _replaced = Alarm::keep_later(&mut self.next.lock(), alarm);
        }
    }

    impl Metrics {
        pub(crate) fn start<S: QueueStorage + Send + 'static>(
            name: &QueueName,
            clock: &Clock,
            monitor: &Arc<Monitor<S>>,
            totals: Option<&Arc<Totals>>,
        ) -> Self {
            let label = |key: &'static str, name: &Arc<str>| Label::new(key, Arc::clone(name));
            let labels = match name {
                // A loom model cannot be entered from the timer thread.
                _ if cfg!(deltafifo_loom) => return Self(None),
                #[cfg(feature = "testing")]
                _ if matches!(clock, Clock::Manual(clock) if clock.is_simulated) => {
                    return Self(None);
                }
                QueueName::Fallback(_) => return Self(None),
                QueueName::Own(name) => vec![label("name", name)],
                QueueName::Controller(name) => vec![label("name", name), label("controller", name)],
            };
            let (monitor, totals) = (Arc::clone(monitor), totals.cloned());
            let sample = Box::new(move |now: Time| {
                monitor.try_write(|storage| {
                    let stats = storage.stats(now);
                    let leases = storage.scheduler().map(|it| it.lease_ages().collect());
                    let stats = totals.as_ref().map_or(stats, |totals| totals.fill(stats));
                    (stats, leases.unwrap_or_default())
                })
            });
            let clock = clock.clone();
            let sampler = Arc::new(Sampler { labels, clock, sample, next: OsMutex::new(None) });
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

        /// Publishes the final totals, and sets every gauge to zero.
        pub(crate) fn stop(&self, stats: impl FnOnce() -> Stats) {
            if let Some(sampler) = &self.0 {
                let last = Stats {
                    depth: 0,
                    in_flight: 0,
                    waiting: 0,
                    parked: 0,
                    oldest_age: None,
                    ..stats()
                };
                publish(&sampler.labels, last, &[]);
            }
        }

        fn record(&self, metric: &'static str, span: impl FnOnce() -> Duration) {
            if let Some(sampler) = &self.0 {
                contain(|| histogram!(metric, sampler.labels.iter()).record(span()));
            }
        }
    }

    fn publish(labels: &[Label], stats: Stats, leases: &[Duration]) {
        let leases = leases.iter().map(Duration::as_secs_f64);
        let gauges = [
            ("workqueue_depth", stats.depth as f64),
            ("workqueue_unfinished_work_seconds", leases.clone().fold(0.0, |sum, age| sum + age)),
            ("workqueue_longest_running_processor_seconds", leases.fold(0.0, f64::max)),
            ("deltafifo_in_flight", stats.in_flight as f64),
            ("deltafifo_waiting", stats.waiting as f64),
            ("deltafifo_parked", stats.parked as f64),
            ("deltafifo_oldest_age_seconds", stats.oldest_age.unwrap_or_default().as_secs_f64()),
        ];
        let counters = [
            ("workqueue_adds_total", stats.enqueued),
            ("workqueue_retries_total", stats.retries),
            ("deltafifo_writes_total", stats.writes),
            ("deltafifo_refusals_total", stats.refusals),
            ("deltafifo_tombstones_total", stats.tombstones),
            ("deltafifo_coalesced_total", stats.coalesced),
        ];
        contain(|| {
            for (metric, value) in gauges {
                gauge!(metric, labels.iter()).set(value);
            }
            for (metric, value) in counters {
                counter!(metric, labels.iter()).absolute(value);
            }
        });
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

    pub(crate) struct Metrics;

    impl Metrics {
        pub(crate) fn start<M>(_: &QueueName, _: &Clock, _: &M, _: Option<&Arc<Totals>>) -> Self {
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
