//! The least that does the job: a `HashMap` and a `VecDeque` behind a mutex.

use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Object;
use crate::workloads::{Subject, Tally, key};

/// It has no identities, versions, lists or waiting, and clones a key only to store a new one.
#[derive(Default)]
pub struct Floor<S>(Mutex<State<S>>);

#[derive(Default)]
struct State<S> {
    store: HashMap<String, Arc<Object>, S>,
    queue: VecDeque<(String, Option<Arc<Object>>, Arc<Object>)>,
}

impl<S: BuildHasher> Subject for Floor<S> {
    #[inline]
    fn update(&self, object: Object) {
        let (key, new) = (key(&object), Arc::new(object));
        let mut state = self.0.lock();
        let old = match state.store.get_mut(&key) {
            Some(stored) => Some(std::mem::replace(stored, Arc::clone(&new))),
            None => state.store.insert(key.clone(), Arc::clone(&new)),
        };
        state.queue.push_back((key, old, new));
    }

    #[inline]
    fn try_pop(&self, handler: &mut Tally) -> bool {
        let popped = self.0.lock().queue.pop_front();
        popped.map(|(_, old, new)| handler.tell(old.as_deref(), Some(&new))).is_some()
    }

    fn contents(&self) -> Vec<Arc<Object>> {
        self.0.lock().store.values().cloned().collect()
    }
}
