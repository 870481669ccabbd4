//! Holds objects that were displaced under a lock, until the lock is released.

use std::sync::Arc;

use crate::util::few::Few;
use crate::util::unwind::discard;

/// Objects to drop later. Declare this before locking, so that `T`'s `Drop` runs after unlocking
/// and waking.
pub(crate) struct DeferredDrops<T>(Few<Arc<T>, 2>);

impl<T> DeferredDrops<T> {
    #[inline]
    pub(crate) fn put(&mut self, object: Arc<T>) {
        self.0.push(object);
    }

    /// Drops the objects one by one, and catches a panic from each `Drop`.
    #[inline]
    pub(crate) fn clear(&mut self) {
        if !self.0.is_empty() {
            self.0.drain(discard);
        }
    }
}

impl<T> Default for DeferredDrops<T> {
    #[inline]
    fn default() -> Self {
        Self(Few::new())
    }
}

impl<T> Drop for DeferredDrops<T> {
    #[inline]
    fn drop(&mut self) {
        self.clear();
    }
}
