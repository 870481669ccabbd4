//! Watches a changing set of namespaces in one store.

use std::collections::BTreeSet;

use kube::Resource;
use serde::de::DeserializeOwned;

use super::spawner::{Spawner, report_not_started};
use super::{KubeSource, ObjectKey};
use crate::status::Phase;
use crate::store::Partitions;

impl<T: Resource + DeserializeOwned + Send + Sync + 'static> Partitions<ObjectKey, T> {
    /// Makes the store watch exactly these namespaces.
    ///
    /// It calls `source` for each namespace that has no running source, and removes each namespace
    /// that is not named. The health of a namespace with an invalid name reports that.
    pub(super) fn watch_namespaces(
        &self,
        spawner: &Spawner,
        namespaces: &BTreeSet<String>,
        source: impl Fn(&str) -> KubeSource<T>,
    ) {
        // Add the new partitions first. Otherwise the store could count as synced before they have
        // listed.
        let stores: Vec<_> = namespaces.iter().map(|name| (name, self.add(name))).collect();
        let mut running = BTreeSet::new();
        for partition in self.partitions() {
            if !namespaces.contains(&partition.name) {
                self.remove(&partition.name);
            } else if !matches!(partition.health.phase, Phase::NoSource | Phase::Stopped) {
                running.insert(partition.name);
            }
        }
        for (name, store) in stores.into_iter().filter(|(name, _)| !running.contains(*name)) {
            if is_namespace_name(name) {
                spawner.start(source(name), store);
            } else {
                report_not_started(store, format!("{name:?} is not a valid namespace name"));
            }
        }
    }
}

pub(super) fn collect(namespaces: impl IntoIterator<Item: Into<String>>) -> BTreeSet<String> {
    namespaces.into_iter().map(Into::into).collect()
}

/// Returns `true` if `name` is an RFC 1123 label. The check is needed because the name goes into a
/// URL unescaped, and the server answers with an empty list for a namespace that cannot exist.
fn is_namespace_name(name: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=63).contains(&name.len())
        && name.bytes().all(is_allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}
