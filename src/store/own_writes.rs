//! The waits of a controller for its own writes, including those whose responses were lost.

use super::Reader;
use super::expectation::Expectation;
use super::state::Expected;
use crate::util::hash::Key;

/// A write that is on its way to the source. While it lives, the store remembers the versions that
/// it sees, in case the watch is quicker than the write's response.
pub(crate) struct OpenWrite<K: Key, T> {
    pub(crate) store: Reader<K, T>,
    began: u64,
}

impl<K: Key, T> OpenWrite<K, T> {
    pub(crate) fn new(store: &Reader<K, T>) -> Self {
        let began = store.shared.monitor.write(|state| state.recent.open());
        Self { store: store.clone(), began }
    }

    pub(crate) fn expect(&self, key: &K, expected: Expected) -> Expectation<K, T> {
        self.store.expect_unless(key, expected, |state, hash, expected| {
            state.recent.of(hash, self.began).any(|seen| expected.is_version(seen))
        })
    }
}

impl<K: Key, T> Drop for OpenWrite<K, T> {
    fn drop(&mut self) {
        self.store.shared.monitor.write(|state| state.recent.close());
    }
}

impl<K: Key, T> Reader<K, T> {
    /// Asks the key's source to catch up, and starts a wait for that. Returns `None` if the key has
    /// no source.
    pub(crate) fn expect_catch_up_of(&self, key: &K) -> Option<Expectation<K, T>> {
        let name = self.locate(key);
        let partition = self.shared.read(|state| state.partition_of(key, name))?;
        let request = self.request_catch_up_of(partition);
        let id = self.shared.monitor.write(|state| state.expect_answer(partition, request));
        Some(Expectation::of_answer(self, id?))
    }

    /// Starts a wait for a partition that has not answered `request`, and says whether that is a likely
    /// place for a write from a key whose own partition has the name `home`. If the store has no
    /// partition of that name, each one that has synced is. An unlikely one that fails is passed over.
    pub(crate) fn expect_next_answer(
        &self,
        request: u64,
        home: Option<&str>,
    ) -> Option<(Expectation<K, T>, bool)> {
        let home = if self.shared.partitioner.is_some() { home } else { Some("") };
        let (id, is_likely) = self.shared.monitor.write(|state| {
            let home = home.and_then(|name| state.partition_id(name));
            let (partition, is_likely) =
                state.behind(request).find_map(|(id, has_synced, is_cut_off)| {
                    let is_likely = home.map_or(has_synced, |home| home == id);
                    (is_likely || !is_cut_off).then_some((id, is_likely))
                })?;
            Some((state.expect_answer(partition, request)?, is_likely))
        })?;
        Some((Expectation::of_answer(self, id), is_likely))
    }

    /// Returns `true` if one of the store's sources is responsible for the key.
    #[cfg(feature = "kube")]
    pub(crate) fn covers(&self, key: &K) -> bool {
        let name = self.locate(key);
        self.shared.read(|state| state.partition_of(key, name)).is_some()
    }

    pub(crate) fn has_answered(&self, request: u64) -> bool {
        self.shared.read(|state| state.behind(request).next().is_none())
    }

    pub(crate) fn has_refused(&self, key: &K, version: &str) -> bool {
        let (name, key) = (self.locate(key), self.hasher().hash(key));
        self.shared.read(|state| state.has_refused(key, name, version))
    }
}
