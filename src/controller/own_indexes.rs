//! Indexes that a controller adds to stores for its own use.

use std::any::Any;

use crate::store::{Index, Reader};
use crate::util::hash::Key;
use crate::util::sync::OsMutex;

/// At most one for each store and type of value. They go with the controller.
#[derive(Default)]
pub(super) struct OwnIndexes(OsMutex<Vec<Box<dyn Any + Send + Sync>>>);

impl OwnIndexes {
    /// Workers that need an index wait for the one that is filling it.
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
