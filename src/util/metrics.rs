//! Registers the crate's metrics with the `metrics` crate's recorder, each with its help text.

use metrics::{Counter, Gauge, Histogram, Key, Label, Level, Metadata, Recorder, with_recorder};

/// The target of the series that describe something which can end, such as a store or a controller. That
/// holds their handles while it lasts, so a recorder may forget a series once nobody does.
pub(crate) const HELD: &str = "deltafifo::held";

/// A metric, with the way to get its value from a sample.
pub(crate) type Sampled<S, V = f64> = (Metric, fn(&S) -> V);

pub(crate) struct Metric {
    name: &'static str,
    help: &'static str,
    target: &'static str,
}

impl Metric {
    pub(crate) const fn held(name: &'static str, help: &'static str) -> Self {
        Self { name, help, target: HELD }
    }

    /// Returns a metric whose series last as long as the process does.
    #[cfg(feature = "kube")]
    pub(crate) const fn lasting(name: &'static str, help: &'static str) -> Self {
        Self { name, help, target: "deltafifo" }
    }

    /// Adds `by` to the series with these labels, and returns it.
    pub(crate) fn count(&self, labels: &[Label], by: u64) -> Counter {
        let counter = self.register(labels, |recorder, key, metadata| {
            recorder.describe_counter(self.name.into(), None, self.help.into());
            recorder.register_counter(key, metadata)
        });
        counter.increment(by);
        counter
    }

    pub(crate) fn set(&self, labels: &[Label], value: f64) -> Gauge {
        let gauge = self.register(labels, |recorder, key, metadata| {
            recorder.describe_gauge(self.name.into(), None, self.help.into());
            recorder.register_gauge(key, metadata)
        });
        gauge.set(value);
        gauge
    }

    pub(crate) fn histogram(&self, labels: &[Label]) -> Histogram {
        self.register(labels, |recorder, key, metadata| {
            recorder.describe_histogram(self.name.into(), None, self.help.into());
            recorder.register_histogram(key, metadata)
        })
    }

    fn register<H>(
        &self,
        labels: &[Label],
        register: impl FnOnce(&dyn Recorder, &Key, &Metadata<'_>) -> H,
    ) -> H {
        let (key, metadata) = (
            Key::from_parts(self.name, labels.to_vec()),
            Metadata::new(self.target, Level::INFO, None),
        );
        with_recorder(|recorder| register(recorder, &key, &metadata))
    }
}
