//! Watches a changing set of namespaces in one store.

use std::collections::BTreeSet;

use kube::Resource;
use serde::de::DeserializeOwned;

use super::spawner::{Spawner, report_not_started};
use super::{KubeSource, ObjectKey};
use crate::status::Phase;
use crate::store::Partitions;
use crate::util::unwind::catch;

impl<T: Resource + DeserializeOwned + Send + Sync + 'static> Partitions<ObjectKey, T> {
    /// Watches exactly these namespaces, in a store from
    /// [`build_by_namespace`](crate::StoreBuilder::build_by_namespace). Call it again to change
    /// them. The client needs only a Role in each, to list and to watch.
    ///
    /// `source` is called for each namespace that has no running source. One that is already
    /// watched is left alone, and one that is no longer named is [removed](Self::remove). If a name
    /// is not valid or `source` panics, the health of that namespace says so.
    ///
    /// The sources run as tasks, as [those of a cache](super::Cache#runtime) do, until the store is
    /// [closed](Self::close).
    ///
    /// ```no_run
    /// use deltafifo::Store;
    /// use deltafifo::kube::KubeSource;
    /// use k8s_openapi::api::core::v1::Pod;
    /// use kube::Api;
    ///
    /// # fn example(client: kube::Client) {
    /// let pods = Store::<_, Pod>::for_resource().build_by_namespace();
    /// let source = |namespace: &str| KubeSource::new(Api::namespaced(client.clone(), namespace));
    /// pods.watch_namespaces(["shop", "billing"], source);
    /// // Later, billing goes and search comes. The watch of shop carries on.
    /// pods.watch_namespaces(["shop", "search"], source);
    /// # }
    /// ```
    pub fn watch_namespaces(
        &self,
        namespaces: impl IntoIterator<Item: Into<String>>,
        source: impl FnMut(&str) -> KubeSource<T>,
    ) {
        self.watch_namespaces_on(&Spawner::current(), &collect(namespaces), source);
    }

    pub(super) fn watch_namespaces_on(
        &self,
        spawner: &Spawner,
        namespaces: &BTreeSet<String>,
        mut source: impl FnMut(&str) -> KubeSource<T>,
    ) {
        // The store syncs once all of its partitions have, so the new ones go in before anything else.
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
            if !is_namespace_name(name) {
                report_not_started(store, format!("{name:?} is not a valid namespace name"));
                continue;
            }
            match catch(|| source(name)) {
                Ok(source) => spawner.start(source, store),
                Err(panic) => report_not_started(store, format!("the source function {panic}")),
            }
        }
    }
}

pub(super) fn collect(namespaces: impl IntoIterator<Item: Into<String>>) -> BTreeSet<String> {
    namespaces.into_iter().map(Into::into).collect()
}

/// Whether it is an RFC 1123 label. The name goes into a URL as it is, and for a namespace that
/// cannot exist the server would answer with an empty list.
fn is_namespace_name(name: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=63).contains(&name.len())
        && name.bytes().all(is_allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}
