//! Objects that were displaced under a lock, kept until it is released.

use std::sync::Arc;

use smallvec::{Array, SmallVec};

use crate::util::unwind::discard;

/// Declare it before taking the lock, so that `T`'s `Drop` runs after unlocking and waking.
pub(crate) struct DeferredDrops<T>(SmallVec<[Arc<T>; 2]>);

impl<T> DeferredDrops<T> {
    pub(crate) fn put(&mut self, object: Arc<T>) {
        self.0.push(object);
    }

    /// Drops the objects one by one, and contains the panic of each.
    #[inline]
    pub(crate) fn clear(&mut self) {
        while let Some(object) = self.0.pop() {
            discard(object);
        }
    }
}

/// Drops a vector that is nearly always empty and inline. `SmallVec`'s own `Drop` is not inlined, and
/// a write would call it several times.
#[inline]
pub(crate) fn drop_if_used<A: Array>(vector: SmallVec<A>) {
    if vector.is_empty() && !vector.spilled() {
        std::mem::forget(vector);
    }
}

impl<T> Default for DeferredDrops<T> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<T> Drop for DeferredDrops<T> {
    #[inline]
    fn drop(&mut self) {
        self.clear();
    }
}
