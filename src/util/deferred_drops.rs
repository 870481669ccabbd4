//! Objects that were displaced under a lock, kept until it is released.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::util::unwind::discard;

/// Declare it before taking the lock, so that `T`'s `Drop` runs after unlocking and waking.
pub(crate) struct Trash<T>(SmallVec<[Arc<T>; 2]>);

impl<T> Trash<T> {
    pub(crate) fn put(&mut self, object: Arc<T>) {
        self.0.push(object);
    }
}

impl<T> Default for Trash<T> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<T> Drop for Trash<T> {
    fn drop(&mut self) {
        while let Some(object) = self.0.pop() {
            discard(object);
        }
    }
}
