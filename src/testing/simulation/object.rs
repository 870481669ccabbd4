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
/// The simulation of a Kubernetes operator does not need this trait.
pub trait Object: Clone + PartialEq + Debug + Send + Sync + 'static {
    /// The type of the object's key.
    type Key: Key;

    /// Returns the object's key.
    fn key(&self) -> Self::Key;

    /// Returns the stamp that was last set.
    fn stamp(&self) -> Stamp;

    /// Sets the object's stamp. Only the world calls this.
    fn set_stamp(&mut self, stamp: Stamp);

    /// Returns the builder of the controller's store for this kind. Override it to add the
    /// transform that your real store has.
    fn store() -> StoreBuilder<Self::Key, Self> {
        let builder = Store::keyed_by(Self::key);
        builder.identity(|object| object.stamp().identity).version(|object| object.stamp().version)
    }
}
