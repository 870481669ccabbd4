//! The namespaces that some of a cache's stores watch.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::Registry;
use crate::kube::ObjectKey;
use crate::queue::options::Mode;
use crate::store::Reader;
use crate::util::sync::OsMutex;

/// Stands for namespaces that are not known yet. It has no source, so its store does not count as synced.
pub(super) const UNKNOWN: &str = "the namespaces that have yet to be listed";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum ChosenBy {
    #[default]
    Program,
    Labels,
    Shards,
}

#[derive(Default)]
pub(super) struct NamespaceSet {
    names: OsMutex<Arc<BTreeSet<String>>>,
    pub(super) chosen_by: ChosenBy,
    follower: OnceLock<AbortHandle>,
}

impl NamespaceSet {
    pub(super) fn chosen_by(chosen_by: ChosenBy) -> Arc<Self> {
        Arc::new(Self { names: OsMutex::default(), chosen_by, follower: OnceLock::new() })
    }

    pub(super) fn names(&self) -> Arc<BTreeSet<String>> {
        Arc::clone(&self.names.lock())
    }

    pub(super) fn replace(&self, names: impl IntoIterator<Item: Into<String>>) {
        *self.names.lock() = Arc::new(names.into_iter().map(Into::into).collect());
    }

    /// Makes the set, and the stores of `registry` with it, follow the Namespaces in a store.
    pub(super) fn follow(
        self: &Arc<Self>,
        all: Reader<ObjectKey, PartialObjectMeta<Namespace>>,
        registry: Arc<Registry>,
        runtime: &Handle,
    ) {
        let (set, changes) = (Arc::downgrade(self), all.subscribe(Mode::Coalesce));
        let task = runtime.spawn(async move {
            let mut is_open = all.wait_synced_async(std::time::Duration::MAX).await.is_ok();
            while is_open {
                changes.try_iter().for_each(drop);
                set.upgrade().inspect(|set| set.replace(all.keys().iter().map(ObjectKey::name)));
                registry.follow_namespaces();
                is_open = changes.pop_async().await.is_ok();
            }
        });
        self.follower.get_or_init(|| task.abort_handle());
    }
}

impl Drop for NamespaceSet {
    fn drop(&mut self) {
        self.follower.get().inspect(|task| task.abort());
    }
}

/// Two sets can be changed independently, so they are not equal even if they hold the same names
/// now.
impl PartialEq for NamespaceSet {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Returns `true` if `name` is an RFC 1123 label. The check is needed because the name goes into a
/// URL unescaped, and the server answers with an empty list for a namespace that cannot exist.
pub(crate) fn is_namespace_name(name: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=63).contains(&name.len())
        && name.bytes().all(is_allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}
