//! The facts about an object's life that a store can read, if its source has such notions.

use super::Reader;
use crate::util::hash::Key;

#[derive(Clone, Copy, Default)]
pub(crate) struct Metadata<'a> {
    /// The object's identity, in a form that means the same to every process.
    pub(crate) uid: Option<&'a str>,
    /// The identity of the object that controls this one.
    pub(crate) owner: Option<&'a str>,
    /// When the object is to be deleted, in seconds of the source's clock, once that has begun.
    pub(crate) deletion: Option<i64>,
    /// What must still happen before a deletion can end.
    pub(crate) finalizers: &'a [String],
}

pub(crate) type MetadataFn<T> = for<'a> fn(&'a T) -> Metadata<'a>;

#[cfg(any(feature = "kube", test, fuzzing))]
impl<K, T> super::StoreBuilder<K, T> {
    pub(crate) fn metadata(mut self, read: MetadataFn<T>) -> Self {
        self.metadata = Some(read);
        self
    }
}

impl<K: Key, T> Reader<K, T> {
    /// Returns `None` if the store's objects have no such metadata. This runs user code.
    pub(crate) fn metadata<'a>(&self, object: &'a T) -> Option<Metadata<'a>> {
        self.shared.metadata.map(|read| read(object))
    }
}
