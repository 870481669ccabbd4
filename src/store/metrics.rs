//! Publishes the health of every store. It is sampled, so a write pays nothing for it.
//!
//! A store has one series for each metric, however many partitions it has. Stores of the same name share theirs.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use metrics::{Counter, Gauge, Label};

use super::shared::StoreShared;
use super::state::Survey;
use crate::time::clock::{Alarm, Clock};
use crate::util::metrics::{Metric, Sampled};
use crate::util::sync::OsMutex;

const PERIOD: Duration = Duration::from_secs(1);

const GAUGES: [Sampled<Survey>; 8] = [
    (Metric::held("deltafifo_store_objects", "Objects in the store."), |it| it.objects as f64),
    (
        Metric::held(
            "deltafifo_store_refused_objects",
            "Objects that exist at the source, but that the store refuses now.",
        ),
        |it| it.refused as f64,
    ),
    (
        Metric::held(
            "deltafifo_store_sources",
            "Sources of the store, such as one watch for each namespace.",
        ),
        |it| it.sources as f64,
    ),
    (
        Metric::held(
            "deltafifo_store_unsynced_sources",
            "Sources that have not completed their first list.",
        ),
        |it| it.unsynced as f64,
    ),
    (
        Metric::held(
            "deltafifo_store_disconnected_sources",
            "Sources that have failed, gone silent or stopped.",
        ),
        |it| it.disconnected as f64,
    ),
    (
        Metric::held(
            "deltafifo_store_absent_sources",
            "Sources of optional controllers whose resource is not installed. They count as neither unsynced nor disconnected.",
        ),
        |it| it.absent as f64,
    ),
    (
        Metric::held(
            "deltafifo_store_consecutive_failures",
            "Failures in a row, of the source that has the most.",
        ),
        |it| it.failures.into(),
    ),
    (
        Metric::held(
            "deltafifo_store_last_contact_age_seconds",
            "Time since a watch opened or delivered anything, of the source that has been quiet longest.",
        ),
        |it| it.silence.as_secs_f64(),
    ),
];

const COUNTERS: [Metric; 2] = [
    Metric::held(
        "deltafifo_store_writes_total",
        "Updates, deletes and list items that the store has accepted.",
    ),
    Metric::held("deltafifo_store_tombstones_total", "Deletions that only a list has revealed."),
];

static STORES: OsMutex<Stores> =
    OsMutex::new(Stores { all: Vec::new(), _series: Vec::new(), next: None });

struct Stores {
    all: Vec<Entry>,
    _series: Vec<([Gauge; 8], [Counter; 2])>,
    next: Option<Alarm>,
}

/// A store, with what its latest sample showed.
struct Entry {
    store: Weak<dyn AnyShared>,
    survey: Survey,
    totals: [u64; 2],
}

trait AnyShared: Send + Sync {
    fn name(&self) -> &str;
    fn totals(&self) -> [u64; 2];
    /// Returns `None` if the store stays locked, so that the timer's thread never waits for it.
    fn survey(&self) -> Option<Survey>;
}

impl<K: Send + Sync, T: Send + Sync> AnyShared for StoreShared<K, T> {
    fn name(&self) -> &str {
        &self.name
    }

    fn totals(&self) -> [u64; 2] {
        [self.totals.writes.get(), self.totals.tombstones.get()]
    }

    fn survey(&self) -> Option<Survey> {
        let mut held = (0..1000).find_map(|_| self.monitor.try_lock())?;
        let survey = held.survey(self.clock.now());
        held.finish();
        Some(survey)
    }
}

/// Samples a store from now on, unless it is on the clock of a test.
pub(super) fn register<K: Send + Sync + 'static, T: Send + Sync + 'static>(
    store: &Arc<StoreShared<K, T>>,
) {
    if cfg!(deltafifo_loom) || !matches!(store.clock, Clock::Real) {
        return;
    }
    let Stores { all, next, .. } = &mut *STORES.lock();
    if all.len() == all.capacity() {
        all.retain(|it| it.store.strong_count() > 0);
        all.reserve(all.len());
    }
    all.push(Entry {
        store: Arc::downgrade(store) as _,
        survey: Survey::default(),
        totals: [0; 2],
    });
    if next.is_none() {
        *next = Clock::Real.call_at(Clock::Real.after(PERIOD), publish);
    }
}

/// Publishes a sample of each store, and schedules the next.
pub(crate) fn publish() {
    let (mut by_name, mut alive) = (BTreeMap::<String, (Survey, [u64; 2])>::new(), Vec::new());
    let mut stores = STORES.lock();
    stores.all.retain_mut(|Entry { store, survey, totals }| {
        let Some(store) = store.upgrade() else { return false };
        *survey = store.survey().unwrap_or(*survey);
        let before = std::mem::replace(totals, store.totals());
        if !survey.is_closed {
            let (sum, increases) = by_name.entry(store.name().to_owned()).or_default();
            sum.add(survey);
            increases
                .iter_mut()
                .zip(totals.iter().zip(before))
                .for_each(|(sum, (now, before))| *sum += now - before);
        }
        alive.push(store);
        !survey.is_closed
    });
    stores.all.shrink_to(2 * alive.len());
    stores.next = (!alive.is_empty())
        .then(|| Clock::Real.call_at(Clock::Real.after(PERIOD), publish))
        .flatten();
    // A recorder and an object's `Drop` are user code.
    drop(stores);
    let series = by_name.into_iter().map(|(name, (survey, increases))| {
        let (labels, mut increases) = ([Label::new("store", name)], increases.into_iter());
        let gauges = GAUGES.map(|(metric, value)| metric.set(&labels, value(&survey)));
        (gauges, COUNTERS.map(|metric| metric.count(&labels, increases.next().unwrap_or_default())))
    });
    let series = series.collect();
    let _earlier = std::mem::replace(&mut STORES.lock()._series, series);
}
