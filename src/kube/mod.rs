//! Feeds a store from a Kubernetes API server, over [kube](https://kube.rs) 5.
//!
//! Most programs get their stores from a [`Cache`]. To feed a store that you build yourself, use a
//! [`KubeSource`]:
//!
//! ```no_run
//! use std::time::Duration;
//! use deltafifo::kube::KubeSource;
//! use deltafifo::{Mode, Store};
//! use k8s_openapi::api::core::v1::Pod;
//!
//! # async fn example(api: kube::Api<Pod>) -> Result<(), Box<dyn std::error::Error>> {
//! let pods = Store::for_resource().build();
//! let fifo = pods.subscribe(Mode::Coalesce);
//! tokio::spawn(KubeSource::new(api).labels("app=web").skip_managed_fields().attach(pods.clone())?);
//! pods.wait_synced_async(Duration::from_secs(60)).await?;
//!
//! while let Ok(changes) = fifo.pop_async().await {
//!     println!("{}: {} deltas", changes.key(), changes.len());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Your application depends on kube and k8s-openapi directly, and so chooses the TLS stack and the
//! Kubernetes version.

mod cache;
mod client;
mod clusters;
mod controller;
mod decode;
mod key;
#[cfg(feature = "manager")]
pub mod manager;
mod operator;
pub(crate) mod selector;
mod source;
mod storable;
mod wire;
mod writes;

#[cfg(feature = "kube-testing")]
pub(crate) use cache::is_namespace_name;
pub use cache::{Cache, CacheHealth, Selection, SourceStatus, WatchesAllNamespaces};
pub use clusters::{ClusterKey, InCluster};
pub use controller::{annotations, generation, labels};
#[cfg(feature = "kube-testing")]
pub(crate) use decode::json::decode_or_explain;
pub use decode::packed::{MetadataFields, Packed, UnpackError};
pub use decode::slim::{Slim, SlimFields};
use futures_util::{Stream, StreamExt};
use k8s_openapi::jiff::Timestamp;
pub use key::{KnownScope, ObjectKey, ParseKeyError};
use kube::Resource;
#[doc(no_inline)]
pub use kube::runtime::events::EventType;
use kube::runtime::reflector::ObjectRef;
pub use operator::{Applied, ApplyError, Child};
pub use source::KubeSource;
use storable::view;
pub use storable::{KnownMetadata, Storable};
pub use wire::connection::renewing_client;

use crate::fifo::{Delivery, DeltaFifo};
use crate::store::{Partitions, Store, StoreBuilder};
use crate::time::Time;
use crate::time::clock::Clock;
use crate::token::Token;

/// The start of 2026, which is when every simulation starts.
pub(crate) const SIMULATED_START: Timestamp = Timestamp::constant(1_767_225_600, 0);

fn wall_time(clock: &Clock) -> Timestamp {
    let simulated =
        || SIMULATED_START.saturating_add(clock.now() - Time::START).unwrap_or(Timestamp::MAX);
    if clock.is_simulated() { simulated() } else { Timestamp::now() }
}

impl<T: Storable + Send + Sync + 'static> Store<ObjectKey, T> {
    /// Returns a builder for a store of Kubernetes objects. The key is the namespace and name, the
    /// identity is the uid, and the version is the `resourceVersion`.
    pub fn for_resource() -> StoreBuilder<ObjectKey, T> {
        Self::builder(|object| ObjectKey::of(object).ok_or("it has no metadata.name"))
            .identity(|object| Token::from(view(object).uid))
            .version(|object| Token::from(view(object).version))
            .metadata(storable::metadata)
    }
}

impl<T: Send + Sync + 'static> StoreBuilder<ObjectKey, T> {
    /// Builds a store that is [partitioned](Partitions) by namespace. Add one partition for each
    /// namespace that you want to watch.
    #[must_use]
    pub fn build_by_namespace(self) -> Partitions<ObjectKey, T> {
        self.build_namespaced(|key| key.namespace().unwrap_or_default())
    }
}

impl<T: Resource + Send + Sync + 'static, M: Delivery> DeltaFifo<ObjectKey, T, M> {
    /// Returns a stream that pops from the queue and yields an `ObjectRef` for each key. Pass it to
    /// kube's `Controller::reconcile_on`, which needs kube's `unstable-runtime` feature. `dyntype`
    /// is `()` for a static type.
    ///
    /// kube's `Controller` looks each reference up in its own cache, and does not call the
    /// reconciler for an object that is gone. To handle deletions, use another queue of the same
    /// store.
    pub fn into_object_refs(
        self,
        dyntype: T::DynamicType,
    ) -> impl Stream<Item = ObjectRef<T>> + Send + Unpin + 'static
    where
        T::DynamicType: Clone,
    {
        self.into_stream().map(move |changes| changes.key().to_object_ref(dyntype.clone()))
    }
}
