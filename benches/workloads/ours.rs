//! This crate as a subject, set up as for Kubernetes objects.

use std::sync::Arc;

use deltafifo::{Changes, Delivery, Delta, DeltaFifo, Store, StoreBuilder, Token};

use super::{Relists, Subject, Tally};
use crate::Object;

/// `namespace/name`, in one allocation of the exact size.
#[inline]
pub fn key(object: &Object) -> String {
    let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
    let name = object.metadata.name.as_deref().unwrap_or_default();
    let mut key = String::with_capacity(namespace.len() + 1 + name.len());
    key.push_str(namespace);
    key.push('/');
    key.push_str(name);
    key
}

/// A store with identities and versions.
pub fn store_builder() -> StoreBuilder<String, Object> {
    Store::keyed_by(key)
        .identity(|object| Token::from(&object.metadata.uid))
        .version(|object| Token::from(&object.metadata.resource_version))
}

/// A store and one queue.
pub struct Ours<M> {
    pub store: Store<String, Object>,
    pub fifo: DeltaFifo<String, Object, M>,
}

impl<M: Delivery> Ours<M> {
    pub fn new(mode: M) -> Self {
        let store = store_builder().build();
        Self { fifo: store.subscribe(mode), store }
    }
}

impl Tally {
    #[inline]
    pub fn handle(&mut self, changes: &Changes<String, Object>) {
        for delta in changes {
            match delta {
                Delta::Added(new) => self.tell(None, Some(new)),
                Delta::Updated { old, new } => self.tell(Some(old), Some(new)),
                Delta::Sync(same) => self.tell(Some(same), Some(same)),
                Delta::Deleted(gone) => self.tell(Some(gone.last_known()), None),
            }
        }
    }
}

impl<M: Delivery> Subject for Ours<M> {
    #[inline]
    fn update(&self, object: Object) {
        self.store.update(object).expect("the store is open");
    }

    #[inline]
    fn try_pop(&self, handler: &mut Tally) -> bool {
        self.fifo.try_pop().map(|changes| handler.handle(&changes)).is_ok()
    }

    fn contents(&self) -> Vec<Arc<Object>> {
        self.store.list()
    }
}

impl<M: Delivery> Relists for Ours<M> {
    fn relist(&self, list: impl Iterator<Item = Object>) {
        let mut relist = self.store.relist();
        for object in list {
            relist.push(object).expect("no other list is open");
        }
        assert!(relist.commit().expect("no other list is open").refused.is_empty());
    }
}
