//! The least that does the job: a `HashMap` and a `VecDeque` behind a mutex.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::Object;
use crate::threaded::Piped;
use crate::workloads::{Subject, Tally, key};

/// It has no identities, versions, lists, snapshots or wake-ups, and clones a key only to store a new one.
#[derive(Default)]
pub struct Floor(Mutex<State>);

#[derive(Default)]
struct State {
    store: HashMap<String, Arc<Object>>,
    queue: VecDeque<(String, Option<Arc<Object>>, Arc<Object>)>,
    is_closed: bool,
}

impl State {
    #[inline]
    fn put(&mut self, key: String, new: Arc<Object>) {
        let old = match self.store.get_mut(&key) {
            Some(stored) => Some(std::mem::replace(stored, Arc::clone(&new))),
            None => self.store.insert(key.clone(), Arc::clone(&new)),
        };
        self.queue.push_back((key, old, new));
    }
}

impl Subject for Floor {
    #[inline]
    fn update(&self, object: Object) {
        let (key, new) = (key(&object), Arc::new(object));
        self.0.lock().put(key, new);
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

impl Piped for Floor {
    fn update_all(&self, objects: impl Iterator<Item = Object>) {
        let batch = Vec::from_iter(objects.map(|object| (key(&object), Arc::new(object))));
        let mut state = self.0.lock();
        // The cache misses of these look-ups overlap, which those of the writes cannot.
        black_box(batch.iter().filter(|(key, _)| state.store.contains_key(key)).count());
        batch.into_iter().for_each(|(key, new)| state.put(key, new));
    }

    /// It takes the whole queue, or else sleeps for a moment, so that no writer has to wake it.
    fn pop_batch(&self, handler: &mut Tally, after: impl Fn()) -> bool {
        let mut state = self.0.lock();
        let (batch, is_closed) = (std::mem::take(&mut state.queue), state.is_closed);
        drop(state);
        if batch.is_empty() {
            std::thread::sleep(Duration::from_micros(50));
            return !is_closed;
        }
        for (_, old, new) in batch {
            handler.tell(old.as_deref(), Some(&new));
            after();
        }
        true
    }

    fn close(&self) {
        self.0.lock().is_closed = true;
    }
}
