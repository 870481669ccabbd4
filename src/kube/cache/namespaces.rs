//! The namespaces that some of a cache's stores watch.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::util::sync::OsMutex;

#[derive(Default)]
pub(super) struct NamespaceSet {
    names: OsMutex<Arc<BTreeSet<String>>>,
    /// Whether it is normal for the set to be empty.
    pub(super) may_be_empty: bool,
}

impl NamespaceSet {
    #[cfg(feature = "manager")]
    pub(super) fn that_may_be_empty() -> Self {
        Self { may_be_empty: true, ..Self::default() }
    }

    pub(super) fn names(&self) -> Arc<BTreeSet<String>> {
        Arc::clone(&self.names.lock())
    }

    pub(super) fn replace(&self, names: impl IntoIterator<Item: Into<String>>) {
        *self.names.lock() = Arc::new(names.into_iter().map(Into::into).collect());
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
