//! The form in which a source's objects and keys go into its store.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use crate::kube::{ObjectKey, Storable};
use crate::util::hash::Key;

pub(crate) trait Placement: Send + Sync + 'static {
    /// What the server's JSON is decoded to.
    type Resource: Storable + DeserializeOwned + 'static;
    type Key: Key;
    type Object: Send + Sync + 'static;

    fn key(&self, key: ObjectKey) -> Self::Key;

    fn object(&self, object: Self::Resource) -> Self::Object;

    /// The key by which the server knows it.
    fn key_at_source(key: &Self::Key) -> &ObjectKey;
}

/// For a store that holds one cluster's objects, as they are.
pub(crate) struct OneCluster<T>(pub(crate) PhantomData<T>);

impl<T: Storable + DeserializeOwned + Send + Sync + 'static> Placement for OneCluster<T> {
    type Resource = T;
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

    fn key_at_source(key: &ObjectKey) -> &ObjectKey {
        key
    }
}
