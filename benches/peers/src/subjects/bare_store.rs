//! Our store with no queue.

use std::sync::Arc;

use deltafifo::Store;

use crate::Object;
use crate::snapshots::Viewed;
use crate::workloads::{Subject, Tally, store_builder};

pub struct BareStore(pub Store<String, Object>);

impl Default for BareStore {
    fn default() -> Self {
        Self(store_builder().build())
    }
}

impl Subject for BareStore {
    const QUEUES: bool = false;

    #[inline]
    fn update(&self, object: Object) {
        self.0.update(object).expect("the store is open");
    }

    fn try_pop(&self, _: &mut Tally) -> bool {
        false
    }

    fn contents(&self) -> Vec<Arc<Object>> {
        self.0.list()
    }
}

impl Viewed for BareStore {
    fn lister(&self) -> impl Fn() -> Vec<Arc<Object>> + Sync {
        || self.0.list()
    }

    fn snapshot(&self) -> impl Sized {
        self.0.snapshot()
    }
}
