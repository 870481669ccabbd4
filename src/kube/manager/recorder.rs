//! The recorder behind `/metrics`.
//!
//! The `metrics` crate's Prometheus exporter cannot forget a series, so stores and controllers that come and go
//! would pile up in it. This one forgets a [`HELD`] series once its last handle is gone.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use metrics::atomics::AtomicU64;
use metrics::{
    Counter, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};
use parking_lot::RwLock;

use crate::util::metrics::HELD;

/// The upper bounds of the buckets, in seconds. They include those of controller-runtime.
const QUEUE_BUCKETS: &[f64] =
    &[1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0];
const BUCKETS: &[f64] = &[
    0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6,
    0.7, 0.8, 0.9, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0,
    10.0, 15.0, 20.0, 25.0, 30.0, 40.0, 50.0, 60.0,
];

/// Installs the global `metrics` recorder that a manager serves at `/metrics`. Returns `false` if the program
/// has another one.
///
/// [`Manager::serve`](super::Manager::serve) and [`router`](super::Manager::router) do this for you. A handle
/// from `metrics::counter!` or its kin that is made before then records nothing, ever. So call this at the start
/// of `main` if you keep such handles.
pub fn install_recorder() -> bool {
    installed().is_some()
}

pub(super) fn installed() -> Option<&'static Registry> {
    static INSTALLED: OnceLock<Option<Arc<Registry>>> = OnceLock::new();
    let install = || {
        let registry = Arc::<Registry>::default();
        metrics::set_global_recorder(Arc::clone(&registry)).ok().map(|()| registry)
    };
    INSTALLED.get_or_init(install).as_deref()
}

#[derive(Default)]
pub(super) struct Registry {
    help: RwLock<HashMap<KeyName, SharedString>>,
    counters: Table<AtomicU64>,
    gauges: Table<AtomicU64>,
    histograms: Table<Buckets>,
}

/// Each series, with whether it ends with its last handle.
struct Table<S>(RwLock<HashMap<Key, (Arc<S>, bool)>>);

struct Buckets {
    bounds: &'static [f64],
    /// The last is for the values above all bounds.
    counts: Box<[AtomicU64]>,
    sum: AtomicU64,
}

impl HistogramFn for Buckets {
    fn record(&self, value: f64) {
        self.counts
            .get(self.bounds.partition_point(|&bound| bound < value))
            .map(|count| count.fetch_add(1, Relaxed));
        GaugeFn::increment(&self.sum, value);
    }
}

impl<S> Default for Table<S> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

#[expect(clippy::mutable_key_type, reason = "a key only caches its hash")]
impl<S> Table<S> {
    fn get(&self, key: &Key, metadata: &Metadata<'_>, new: impl FnOnce() -> S) -> Arc<S> {
        if let Some((series, _)) = self.0.read().get(key) {
            return Arc::clone(series);
        }
        let all = &mut *self.0.write();
        if all.len() == all.capacity() {
            Self::forget_ended(all);
        }
        Arc::clone(
            &all.entry(key.to_retained())
                .or_insert_with(|| (Arc::new(new()), metadata.target() == HELD))
                .0,
        )
    }

    fn forget_ended(all: &mut HashMap<Key, (Arc<S>, bool)>) {
        all.retain(|_, (series, can_end)| !*can_end || Arc::strong_count(series) > 1);
        all.shrink_to(2 * all.len());
    }

    /// Returns the labels and the value of each series, by the name of its metric.
    fn families(&self) -> BTreeMap<String, BTreeMap<Vec<String>, Arc<S>>> {
        let (all, mut families) = (&mut *self.0.write(), BTreeMap::<_, BTreeMap<_, _>>::new());
        Self::forget_ended(all);
        for (key, (series, _)) in &*all {
            let labels = key.labels().map(|it| {
                format!("{}=\"{}\"", name(it.key()), escape(it.value()).replace('"', "\\\""))
            });
            families
                .entry(key.name().to_owned())
                .or_default()
                .insert(labels.collect(), Arc::clone(series));
        }
        families
    }
}

impl Registry {
    fn describe(&self, name: KeyName, help: SharedString) {
        if !self.help.read().contains_key(&name) {
            self.help.write().insert(name, help);
        }
    }

    /// Returns all series in Prometheus's text format.
    pub(super) fn render(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        self.write(&mut text, &self.counters, "counter", |count| {
            vec![("", None, count.load(Relaxed) as f64)]
        })?;
        self.write(&mut text, &self.gauges, "gauge", |bits| {
            vec![("", None, f64::from_bits(bits.load(Relaxed)))]
        })?;
        self.write(&mut text, &self.histograms, "histogram", |Buckets { bounds, counts, sum }| {
            let (bounds, mut total) =
                (bounds.iter().map(f64::to_string).chain(["+Inf".to_owned()]), 0.0);
            let mut lines = Vec::from_iter(bounds.zip(counts).map(|(bound, count)| {
                total += count.load(Relaxed) as f64;
                ("_bucket", Some(format!("le=\"{bound}\"")), total)
            }));
            lines.extend([
                ("_sum", None, f64::from_bits(sum.load(Relaxed))),
                ("_count", None, total),
            ]);
            lines
        })?;
        for (metric, help, value) in super::process::metrics() {
            let kind = if metric.ends_with("_total") { "counter" } else { "gauge" };
            writeln!(text, "# HELP {metric} {help}\n# TYPE {metric} {kind}\n{metric} {value}")?;
        }
        Ok(text)
    }

    /// `lines` gives the suffix, the further label and the value of each line of a series.
    fn write<S>(
        &self,
        text: &mut String,
        table: &Table<S>,
        kind: &str,
        lines: impl Fn(&S) -> Vec<(&'static str, Option<String>, f64)>,
    ) -> fmt::Result {
        for (metric, family) in table.families() {
            let (help, metric) =
                (self.help.read().get(metric.as_str()).map(|help| escape(help)), name(&metric));
            help.iter().try_for_each(|help| writeln!(text, "# HELP {metric} {help}"))?;
            writeln!(text, "# TYPE {metric} {kind}")?;
            for (labels, series) in family {
                for (suffix, label, value) in lines(&series) {
                    let labels =
                        Vec::from_iter(labels.iter().chain(&label).map(String::as_str)).join(",");
                    let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
                    writeln!(text, "{metric}{suffix}{labels} {value}")?;
                }
            }
        }
        Ok(())
    }
}

/// Replaces what Prometheus allows in no name.
fn name(text: &str) -> String {
    let start = if text.starts_with(|first: char| !first.is_ascii_digit()) { "" } else { "_" };
    start.to_owned() + &text.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('\n', "\\n")
}

impl Recorder for Registry {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(name, help);
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(name, help);
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(name, help);
    }

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.counters.get(key, metadata, AtomicU64::default))
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.gauges.get(key, metadata, AtomicU64::default))
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.histograms.get(key, metadata, || {
            let bounds = if key.name().starts_with("workqueue_") { QUEUE_BUCKETS } else { BUCKETS };
            Buckets {
                bounds,
                counts: (0..=bounds.len()).map(|_| AtomicU64::default()).collect(),
                sum: AtomicU64::default(),
            }
        }))
    }
}
