//! Reports a refused object in the logs and the metrics, and describes it for the store's record.

use crate::error::{Cause, WriteErrorKind};
use crate::store::Store;
use crate::store::state::{Rejected, Rejection};
use crate::util::hash::{Hashed, Key};
use crate::util::log::log;
use crate::util::unwind::{catch, describe_chain};

/// The keys and reasons that a store has put into the labels of a metric.
#[derive(Default)]
pub(in crate::store) struct RefusalMetric {
    #[cfg(feature = "metrics")]
    series: crate::util::sync::OsMutex<std::collections::BTreeSet<[String; 2]>>,
}

impl RefusalMetric {
    /// Counts a refusal. A recorder keeps each series for ever, so only the first few are named.
    #[cfg(feature = "metrics")]
    fn count(&self, store: &str, key: &str, reason: &str) {
        const MAX_SERIES: usize = 32;
        const MAX_LABEL: usize = 200;

        let labels = [key, reason].map(|text| text.chars().take(MAX_LABEL).collect::<String>());
        let mut series = self.series.lock();
        if series.len() < MAX_SERIES {
            series.insert(labels.clone());
        }
        let [key, reason] = series.get(&labels).cloned().unwrap_or_default();
        drop(series);
        let labels = [("store", store.to_owned()), ("object", key), ("reason", reason)];
        crate::util::unwind::contain(|| {
            metrics::counter!("deltafifo_refused_objects_total", &labels).increment(1);
        });
    }

    #[cfg(not(feature = "metrics"))]
    fn count(&self, _store: &str, _key: &str, _reason: &str) {}
}

/// Returns a key in its `Debug` form. That is user code, so no lock may be held.
pub(crate) fn key_text(key: &impl Key) -> String {
    catch(|| format!("{key:?}")).unwrap_or_default()
}

impl Rejected {
    /// Describes an object on which one step of a write failed.
    pub(super) fn at(step: WriteErrorKind, cause: Option<&Cause>) -> Self {
        let cause = cause.map(|cause| describe_chain(&**cause)).unwrap_or_default();
        let is_misplaced = step == WriteErrorKind::OutsidePartition;
        Self { is_misplaced, ..Self::because(format!("{step}: {cause}")) }
    }
}

impl<K: Key> Rejection<K> {
    pub(super) fn new(key: Option<Hashed<K>>, object: Rejected) -> Self {
        let description = format!("{}: {}", name(key.as_ref()), object.reason).into();
        Self { key, object, description }
    }
}

fn name(key: Option<&Hashed<impl Key>>) -> String {
    key.map_or_else(|| "an object".to_owned(), |key| key_text(&key.key))
}

impl<K: Key, T> Store<K, T> {
    /// Reports a refusal. Returns it for the store to record, unless `ignore_unkeyable` applies.
    pub(super) fn report(&self, rejection: Rejection<K>) -> Option<Rejection<K>> {
        let (key, reason) = (rejection.key.as_ref(), &rejection.object.reason);
        let plain = key.map(|key| &key.key);
        log!(WARN, self.name(), "refused the object with key {plain:?}: {reason}");
        self.shared().refusal_metric.count(self.name(), name(key).trim_matches('"'), reason);
        (key.is_some() || !self.writer.ignore_unkeyable).then_some(rejection)
    }
}
