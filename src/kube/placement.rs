//! The form in which a source's objects and keys go into its store.

use super::ObjectKey;
use crate::util::hash::Key;

pub(super) trait Placement<T>: Clone + Send + Sync + Unpin + 'static {
    /// Its leading text must be the namespace, as that of an [`ObjectKey`] is.
    type Key: Key;
    type Object: Send + Sync + 'static;

    fn key(&self, key: ObjectKey) -> Self::Key;

    fn object(&self, object: T) -> Self::Object;

    /// The key by which the server knows it.
    fn key_at_source(key: Self::Key) -> ObjectKey;
}

/// For a store that holds one cluster's objects.
#[derive(Clone)]
pub(super) struct Unchanged;

impl<T: Send + Sync + 'static> Placement<T> for Unchanged {
    type Key = ObjectKey;
    type Object = T;

    #[inline]
    fn key(&self, key: ObjectKey) -> ObjectKey {
        key
    }

    #[inline]
    fn object(&self, object: T) -> T {
        object
    }

    fn key_at_source(key: ObjectKey) -> ObjectKey {
        key
    }
}
