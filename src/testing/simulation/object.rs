//! The trait for objects in the simulated world.

use std::fmt::Debug;

use crate::store::{Store, StoreBuilder};
use crate::util::hash::Key;

/// The identity and the version that the [`World`](super::World) has given an object. Both are zero
/// until it is created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The object's identity. No two objects have the same one, even if they have the same key.
    pub identity: u64,
    /// The object's version. It comes from one counter that increases with each change to any
    /// object.
    pub version: u64,
}

/// A kind of object in the simulated world.
///
/// With the `kube` feature, every Kubernetes type that has `PartialEq` implements this trait. Its stamp
/// is its uid and its `resourceVersion`. The simulation of an operator does not need this trait.
pub trait Object: Clone + PartialEq + Debug + Send + Sync + 'static {
    /// The type of the object's key.
    type Key: Key;

    /// Returns the object's key.
    fn key(&self) -> Self::Key;

    /// Returns the stamp that was last set.
    fn stamp(&self) -> Stamp;

    /// Sets the object's stamp. Only the world calls this.
    fn set_stamp(&mut self, stamp: Stamp);

    /// Returns `true` if something has to happen before the object can be gone. The simulation then
    /// does not recreate it.
    fn has_finalizers(&self) -> bool {
        false
    }

    /// Returns the builder of the controller's store for this kind. Override it to add the
    /// transform that your real store has.
    fn store() -> StoreBuilder<Self::Key, Self> {
        let builder = Store::keyed_by(Self::key);
        builder.identity(|object| object.stamp().identity).version(|object| object.stamp().version)
    }
}

#[cfg(feature = "kube")]
impl<T> Object for T
where
    T: kube::Resource + Clone + PartialEq + Debug + Send + Sync + 'static,
{
    type Key = crate::kube::ObjectKey;

    fn key(&self) -> Self::Key {
        Self::Key::of(self).unwrap_or_else(|| Self::Key::cluster(""))
    }

    fn stamp(&self) -> Stamp {
        let number = |text: &Option<String>| text.as_ref()?.parse().ok();
        Stamp {
            identity: number(&self.meta().uid).unwrap_or_default(),
            version: number(&self.meta().resource_version).unwrap_or_default(),
        }
    }

    fn set_stamp(&mut self, stamp: Stamp) {
        self.meta_mut().uid = Some(stamp.identity.to_string());
        self.meta_mut().resource_version = Some(stamp.version.to_string());
    }

    fn has_finalizers(&self) -> bool {
        self.meta().finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty())
    }

    fn store() -> StoreBuilder<Self::Key, Self> {
        Store::for_resource()
    }
}
