//! Asks a source that lists only a selection whether an object still exists outside it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Reader;
use crate::token::Token;
use crate::util::hash::Key;
use crate::util::sync::OsMutex;

/// The identity of the object that has the key now, if any has, or why that could not be learned.
pub(crate) type Presence = Result<Option<Token>, String>;

/// Where the answer goes. Dropping it unanswered reports a failure.
pub(crate) struct Reply(Option<Box<dyn FnOnce(Presence) + Send>>);

impl Reply {
    pub(crate) fn new(receive: impl FnOnce(Presence) + Send + 'static) -> Self {
        Self(Some(Box::new(receive)))
    }

    #[cfg(any(feature = "kube", feature = "testing"))]
    pub(crate) fn send(mut self, presence: Presence) {
        if let Some(receive) = self.0.take() {
            receive(presence);
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let Some(receive) = self.0.take() {
            receive(Err("the source has stopped".to_owned()));
        }
    }
}

/// Starts one live read, and returns without waiting for it.
pub(crate) type PresenceCheck<K> = Arc<dyn Fn(K, Reply) + Send + Sync>;

/// By the name of the partition. A check outlives its source, so that an object which that source
/// dropped is never taken for deleted merely because nobody is left to ask.
pub(super) type PresenceChecks<K> = OsMutex<BTreeMap<Arc<str>, PresenceCheck<K>>>;

#[cfg(any(feature = "kube", feature = "testing"))]
impl<K: Key, T> super::Store<K, T> {
    /// Called as a source is attached: with a check if it lists only a selection.
    pub(crate) fn set_presence_check(&self, check: Option<PresenceCheck<K>>) {
        let name = self.partition_name.clone().unwrap_or_default();
        let mut checks = self.shared().presence_checks.lock();
        let old = match check {
            Some(check) => checks.insert(name, check),
            None => checks.remove(&name),
        };
        drop(checks);
        drop(old);
    }
}

impl<K: Key, T> Reader<K, T> {
    /// `None` if an object that is gone from the store is gone from its source.
    pub(crate) fn presence_check(&self, key: &K) -> Option<PresenceCheck<K>> {
        let name = self.partition_name(key).unwrap_or_default();
        self.shared().presence_checks.lock().get(name).cloned()
    }
}
