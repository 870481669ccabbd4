//! Hides the updates that do not matter to a handler.

use std::sync::Arc;

use crate::store::{After, Change, Reader};
use crate::util::hash::Key;
use crate::util::unwind::catch;

/// Compares two states of an object, and returns `true` if a projection differs.
type Differs<T> = dyn Fn(&T, &T) -> bool + Send + Sync;

/// The filters of one store.
pub(crate) struct Filters<T>(Vec<Arc<Differs<T>>>);

impl<T> Filters<T> {
    pub(crate) fn add<P: PartialEq>(
        &mut self,
        projection: impl Fn(&T) -> P + Send + Sync + 'static,
    ) {
        self.0.push(Arc::new(move |old, new| projection(old) != projection(new)));
    }

    /// Returns `true` for an update that every filter hides, unless one of them panics.
    ///
    /// The start of a deletion and a change of finalizers are never hidden. A handler that has just
    /// added its finalizer relies on that change for its next run.
    pub(crate) fn hide<K: Key>(&self, store: &Reader<K, T>, change: &Change<T>) -> bool {
        let Change { before: Some(old), after: After::Written, object: new, .. } = change else {
            return false;
        };
        let (old, new): (&T, &T) = (old, new);
        let life = |object| store.metadata(object).map(|meta| (meta.deletion, meta.finalizers));
        let differs = || life(old) != life(new) || self.0.iter().any(|differs| differs(old, new));
        !self.0.is_empty() && change.was == change.identity && !catch(differs).unwrap_or(true)
    }
}

impl<T> Default for Filters<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Clone for Filters<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
