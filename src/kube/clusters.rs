//! Objects of several clusters in one store.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::decode::Placement;
use super::storable::{Storable, metadata, view};
use super::{KubeSource, ObjectKey};
use crate::informer::{AttachError, Driver};
use crate::store::{Partitions, Store, StoreBuilder};
use crate::token::Token;

/// The key of an object in one of several clusters. It displays as `cluster:namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClusterKey {
    cluster: Arc<str>,
    key: ObjectKey,
}

impl ClusterKey {
    /// Creates the key of the object that has `key` in the named cluster.
    #[must_use]
    pub fn new(cluster: &str, key: ObjectKey) -> Self {
        Self { cluster: cluster.into(), key }
    }

    /// Returns the name of the object's cluster.
    #[must_use]
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// Returns the object's key within its cluster.
    #[must_use]
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }
}

impl fmt::Display for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}:{}", self.cluster, self.key))
    }
}

/// An object, with the name of the cluster that it came from. It dereferences to the object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InCluster<T> {
    cluster: Arc<str>,
    object: T,
}

impl<T> InCluster<T> {
    /// Marks `object` as belonging to the named cluster, for example to fill a store in a test.
    pub fn new(cluster: &str, object: T) -> Self {
        Self { cluster: cluster.into(), object }
    }

    /// Returns the name of the object's cluster.
    #[must_use]
    pub fn cluster(&self) -> &str {
        &self.cluster
    }
}

impl<T> Deref for InCluster<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl<T> DerefMut for InCluster<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.object
    }
}

impl<T: Storable + Send + Sync + 'static> Store<ClusterKey, InCluster<T>> {
    /// Starts a store like [`for_resource`](Store::for_resource), but with the cluster in each key,
    /// so that objects with the same name in two clusters do not collide.
    ///
    /// Build it with one [partition](Partitions) for each cluster, and give each partition a source
    /// with [`attach_cluster`](KubeSource::attach_cluster).
    ///
    /// ```
    /// use deltafifo::Store;
    /// use deltafifo::kube::{ClusterKey, InCluster};
    /// use k8s_openapi::api::core::v1::Pod;
    ///
    /// let pods = Store::<_, InCluster<Pod>>::for_clusters().build_partitioned(ClusterKey::cluster);
    /// ```
    pub fn for_clusters() -> StoreBuilder<ClusterKey, InCluster<T>> {
        let key = |InCluster { cluster, object }: &InCluster<T>| {
            let key = ObjectKey::of(object).ok_or("it has no metadata.name");
            key.map(|key| ClusterKey { cluster: Arc::clone(cluster), key })
        };
        Self::builder(key)
            .identity(|placed| Token::from(view(&placed.object).uid))
            .version(|placed| Token::from(view(&placed.object).version))
            .metadata(|placed| metadata(&placed.object))
    }
}

impl<T: Storable + DeserializeOwned + Send + Sync + 'static> KubeSource<T> {
    /// Adds the partition `cluster` to a store from [`Store::for_clusters`], and makes this its
    /// source. [Removing](Partitions::remove) the partition ends the driver.
    ///
    /// The store counts as synced once all clusters that have been added to it have synced. So
    /// attach every cluster before you spawn the first driver.
    ///
    /// # Errors
    ///
    /// Returns an error if that cluster already has a source, or if the store is closed.
    pub fn attach_cluster(
        self,
        store: &Partitions<ClusterKey, InCluster<T>>,
        cluster: &str,
    ) -> Result<Driver, AttachError> {
        self.attach_placed(store.add(cluster), NamedCluster(cluster.into(), PhantomData))
    }
}

struct NamedCluster<T>(Arc<str>, PhantomData<T>);

impl<T: Storable + DeserializeOwned + Send + Sync + 'static> Placement for NamedCluster<T> {
    type Resource = T;
    type Key = ClusterKey;
    type Object = InCluster<T>;

    fn key(&self, key: ObjectKey) -> ClusterKey {
        ClusterKey { cluster: Arc::clone(&self.0), key }
    }

    fn object(&self, object: T) -> InCluster<T> {
        InCluster { cluster: Arc::clone(&self.0), object }
    }

    fn key_at_source(key: &ClusterKey) -> &ObjectKey {
        &key.key
    }
}
