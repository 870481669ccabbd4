//! Publishes a named queue's figures to the `metrics` crate, or does nothing without that feature.

#[cfg(not(feature = "metrics"))]
pub(crate) use off::Metrics;
#[cfg(feature = "metrics")]
pub(crate) use on::Metrics;

#[cfg(feature = "metrics")]
mod on {
    use std::sync::{Arc, Weak};
    use std::task::Waker;
    use std::time::Duration;

    use metrics::{counter, gauge, histogram};

    use crate::queue::shared::QueueShared;
    use crate::queue::storage::QueueStorage;
    use crate::status::Stats;
    use crate::time::Time;
    use crate::time::clock::Clock;
    use crate::util::unwind::contain;
    use crate::wait::{Progress, Task, suspend};

    /// Gauges are sampled and not set on each change: that costs a write nothing, and a worker
    /// that is stuck still shows.
    const PERIOD: Duration = Duration::from_millis(500);

    pub(crate) struct Metrics(Option<(Arc<str>, Task)>);

    impl Metrics {
        pub(crate) fn start<H: QueueStorage + Send + 'static>(
            name: Option<Arc<str>>,
            clock: &Clock,
            shared: &Weak<QueueShared<H>>,
        ) -> Self {
            // A model cannot be entered from the timer thread.
            let name = name.filter(|_| !cfg!(deltafifo_loom));
            Self(name.map(|name| (name, Task::spawn(sample(clock.clone(), Weak::clone(shared))))))
        }

        pub(crate) fn is_on(&self) -> bool {
            self.0.is_some()
        }

        pub(crate) fn waited(&self, span: Duration) {
            self.record("workqueue_queue_duration_seconds", || span);
        }

        pub(crate) fn worked(&self, since: Time, clock: &Clock) {
            self.record("workqueue_work_duration_seconds", || clock.now() - since);
        }

        /// Leaves the final totals, and no gauge that claims work.
        pub(crate) fn stop(&self, stats: impl FnOnce() -> Stats) {
            if let Some((name, _)) = &self.0 {
                let last = Stats {
                    depth: 0,
                    in_flight: 0,
                    waiting: 0,
                    parked: 0,
                    oldest_age: None,
                    ..stats()
                };
                publish(name, last, &[]);
            }
        }

        fn record(&self, metric: &'static str, span: impl FnOnce() -> Duration) {
            if let Some((name, _)) = &self.0 {
                contain(|| histogram!(metric, "name" => Arc::clone(name)).record(span()));
            }
        }
    }

    async fn sample<H: QueueStorage>(clock: Clock, shared: Weak<QueueShared<H>>) {
        loop {
            let _ = suspend(&clock, PERIOD, |_: Option<&Waker>| Progress::<()>::Until(Time::NEVER))
                .await;
            if let Some(shared) = shared.upgrade() {
                let leases: Vec<Duration> =
                    shared.schedule(|scheduler| scheduler.lease_ages().collect());
                publish(&shared.name, shared.stats(), &leases);
            }
        }
    }

    fn publish(name: &Arc<str>, stats: Stats, leases: &[Duration]) {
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
                gauge!(metric, "name" => Arc::clone(name)).set(value);
            }
            for (metric, value) in counters {
                counter!(metric, "name" => Arc::clone(name)).absolute(value);
            }
        });
    }
}

#[cfg(not(feature = "metrics"))]
mod off {
    use std::sync::{Arc, Weak};
    use std::time::Duration;

    use crate::status::Stats;
    use crate::time::Time;
    use crate::time::clock::Clock;

    pub(crate) struct Metrics;

    impl Metrics {
        pub(crate) fn start<D>(_: Option<Arc<str>>, _: &Clock, _: &Weak<D>) -> Self {
            Self
        }

        pub(crate) fn is_on(&self) -> bool {
            false
        }

        pub(crate) fn waited(&self, _: Duration) {}
        pub(crate) fn worked(&self, _: Time, _: &Clock) {}
        pub(crate) fn stop(&self, _: impl FnOnce() -> Stats) {}
    }
}
