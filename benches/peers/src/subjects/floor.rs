//! The least that does the job: a `HashMap` and a `VecDeque` behind a mutex.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deltafifo::Token;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::Object;
use crate::threaded::Piped;
use crate::workloads::{Subject, Tally, key};

/// It has no lists, snapshots or wake-ups, and clones a key only to store a new one. `S` is what it keeps
/// beside each object.
#[derive(Default)]
pub struct Floor<S = ()>(Mutex<State<S>>);

pub trait Stamp: Default + Send {
    fn of(object: &Object) -> Self;

    /// Returns `true` if a write with this stamp changes nothing.
    fn repeats(&self, stored: &Self) -> bool;
}

impl Stamp for () {
    fn of(_: &Object) {}

    fn repeats(&self, (): &()) -> bool {
        false
    }
}

/// What it takes to notice a recreated object or a repeated version, and to tell a change's age.
#[derive(Default)]
pub struct Identified(Option<[Token; 2]>);

impl Stamp for Identified {
    #[inline]
    fn of(object: &Object) -> Self {
        let tokens = [&object.metadata.uid, &object.metadata.resource_version].map(Token::from);
        black_box(Instant::now());
        Self(Some(tokens))
    }

    #[inline]
    fn repeats(&self, stored: &Self) -> bool {
        self.0 == stored.0
    }
}

#[derive(Default)]
struct State<S> {
    store: HashMap<String, (Arc<Object>, S)>,
    queue: VecDeque<(String, Option<Arc<Object>>, Arc<Object>)>,
    is_closed: bool,
}

type Prepared<S> = (String, S, Arc<Object>);

#[inline]
fn prepare<S: Stamp>(object: Object) -> Prepared<S> {
    (key(&object), S::of(&object), Arc::new(object))
}

impl<S: Stamp> State<S> {
    #[inline]
    fn put(&mut self, (key, stamp, new): Prepared<S>) {
        let old = match self.store.get_mut(&key) {
            Some((_, stored)) if stamp.repeats(stored) => return,
            Some(stored) => Some(std::mem::replace(stored, (Arc::clone(&new), stamp))),
            None => self.store.insert(key.clone(), (Arc::clone(&new), stamp)),
        };
        self.queue.push_back((key, old.map(|(old, _)| old), new));
    }
}

impl<S: Stamp> Subject for Floor<S> {
    #[inline]
    fn update(&self, object: Object) {
        let prepared = prepare(object);
        self.0.lock().put(prepared);
    }

    #[inline]
    fn try_pop(&self, handler: &mut Tally) -> bool {
        let popped = self.0.lock().queue.pop_front();
        popped.map(|(_, old, new)| handler.tell(old.as_deref(), Some(&new))).is_some()
    }

    fn contents(&self) -> Vec<Arc<Object>> {
        self.0.lock().store.values().map(|(object, _)| Arc::clone(object)).collect()
    }
}

impl<S: Stamp> Piped for Floor<S> {
    fn update_all(&self, objects: impl Iterator<Item = Object>) {
        let batch: Vec<Prepared<S>> = objects.map(prepare).collect();
        let mut state = self.0.lock();
        // The cache misses of these look-ups overlap, which those of the writes cannot.
        black_box(batch.iter().filter(|(key, ..)| state.store.contains_key(key)).count());
        batch.into_iter().for_each(|prepared| state.put(prepared));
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
