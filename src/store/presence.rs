//! Asks a source that uses a selector whether an object still exists outside the selection.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Reader;
use crate::token::Token;
use crate::util::hash::Key;
use crate::util::sync::OsMutex;

/// The identity of the object that now has the key, `None` if there is no such object, or an error.
pub(crate) type Presence = Result<Option<Token>, String>;

/// Receives the result of a presence check. Dropping it without a result reports a failure.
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

/// Starts one read from the server, and returns without waiting for the result.
pub(crate) type PresenceCheck<K> = Arc<dyn Fn(K, Reply) + Send + Sync>;

/// The checks by partition name. A check outlives its source, so that an object that left the
/// source's selection is never treated as deleted merely because the source has stopped.
pub(super) type PresenceChecks<K> = OsMutex<BTreeMap<Arc<str>, PresenceCheck<K>>>;

#[cfg(any(feature = "kube", feature = "testing"))]
impl<K: Key, T> super::Store<K, T> {
    /// Called when a source is attached. `check` is `Some` if the source uses a selector.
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
    /// Returns the check for the key's partition, or `None` if its source has no selector, in which
    /// case an object that left the store was really deleted.
    pub(crate) fn presence_check(&self, key: &K) -> Option<PresenceCheck<K>> {
        let name = self.partition_name(key).unwrap_or_default();
        self.shared().presence_checks.lock().get(name).cloned()
    }
}
