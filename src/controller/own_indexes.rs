//! Indexes that a controller adds to stores for its own use.

use std::any::Any;

use crate::store::{Index, Reader};
use crate::util::hash::Key;
use crate::util::sync::OsMutex;

/// Holds at most one index for each store and value type. The indexes are dropped with the
/// controller.
#[derive(Default)]
pub(super) struct OwnIndexes(OsMutex<Vec<Box<dyn Any + Send + Sync>>>);

impl OwnIndexes {
    /// Returns the index, and adds it if it is missing. Other workers wait while one worker fills
    /// it.
    pub(super) fn get_or_add<J: Key, U: Send + Sync + 'static, V: Key>(
        &self,
        store: &Reader<J, U>,
        make: impl FnOnce() -> Index<J, U, V>,
    ) -> Index<J, U, V> {
        let mut indexes = self.0.lock();
        let mut candidates =
            indexes.iter().filter_map(|index| index.downcast_ref::<Index<J, U, V>>());
        if let Some(index) =
            candidates.find(|index| index.store().map(Reader::id) == Some(store.id()))
        {
            return index.clone();
        }
        let index = make();
        indexes.push(Box::new(index.clone()));
        index
    }
}
