//! What the stores must have before work goes on that another replica may have done meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::gate::Versions;
use crate::store::{AnyStore, Request, StoreId};
use crate::util::sync::Mutex;

/// The number of a request to catch up. Zero needs no answer.
pub(crate) type CatchUpId = u64;

/// Each store passes a barrier by having reached the previous owner's versions, or else by finishing
/// a catch-up. A store is asked when it first meets the barrier, so none can be missed. One that was
/// built after the barrier has listed since, and passes it by having synced.
#[derive(Clone, Default)]
pub(crate) struct Barrier(Option<Arc<(Versions, Asked, StoreId)>>);

type Asked = Mutex<BTreeMap<StoreId, CatchUpId>>;

impl Barrier {
    /// The barrier of a first start, which every store has passed.
    pub(super) const NONE: Self = Self(None);

    pub(super) fn new(versions: Versions) -> Self {
        Self(Some(Arc::new((versions, Mutex::new(BTreeMap::new()), StoreId::new()))))
    }

    /// Returns the catch-up that `store` has to finish. Call it with no lock held.
    #[inline]
    pub(super) fn catch_up_of(&self, store: &dyn AnyStore) -> CatchUpId {
        let Some((versions, catch_ups, first_new)) = self.0.as_deref() else { return 0 };
        self.asked(store.id()).unwrap_or_else(|| {
            let has_passed = store.id() > *first_new || store.has_reached(versions);
            let id = if has_passed { 0 } else { store.request(Request::CatchUp) };
            *catch_ups.lock().entry(store.id()).or_insert(id)
        })
    }

    /// Returns `true` if a change came after the barrier. Its source had finished `answered` by then.
    pub(super) fn precedes(&self, store: StoreId, answered: CatchUpId) -> bool {
        self.asked(store).is_some_and(|asked| asked <= answered)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    fn asked(&self, store: StoreId) -> Option<CatchUpId> {
        self.0.as_deref().map_or(Some(0), |(_, catch_ups, _)| catch_ups.lock().get(&store).copied())
    }
}
