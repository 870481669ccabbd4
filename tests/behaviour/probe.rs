//! A key that counts the steps taken on it, and lets a test act in the middle of an operation.

use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};
use std::sync::mpsc;
use std::thread;

use deltafifo::{Store, StoreBuilder};

use crate::support::PATIENCE;

thread_local! {
    static STEPS: Cell<usize> = const { Cell::new(0) };
    static ON_CLONE: RefCell<Option<Box<dyn FnMut()>>> = const { RefCell::new(None) };
}

#[derive(Debug)]
pub struct Probe(pub u32);

impl Hash for Probe {
    fn hash<H: Hasher>(&self, state: &mut H) {
        STEPS.set(STEPS.get() + 1);
        self.0.hash(state);
    }
}

impl PartialEq for Probe {
    fn eq(&self, other: &Self) -> bool {
        STEPS.set(STEPS.get() + 1);
        self.0 == other.0
    }
}

impl Eq for Probe {}

impl Clone for Probe {
    fn clone(&self) -> Self {
        STEPS.set(STEPS.get() + 1);
        ON_CLONE.with_borrow_mut(|hook| hook.iter_mut().for_each(|hook| hook()));
        Self(self.0)
    }
}

/// A store of numbers, each under its own key.
pub fn numbers() -> StoreBuilder<Probe, u32> {
    Store::keyed_by(|&number| Probe(number))
}

/// How often `work` hashes, compares or clones a key on this thread.
pub fn steps(work: impl FnOnce()) -> usize {
    let before = STEPS.get();
    work();
    STEPS.get() - before
}

/// Runs `work`. Each time that clones a key, it stops until `other` has run on another thread, so
/// this fails if `other` needs a lock that `work` holds.
pub fn interrupted<R>(work: impl FnOnce() -> R, other: impl Fn() + Send + 'static) -> R {
    let ((go, orders), (report, done)) = (mpsc::channel(), mpsc::channel());
    let other = thread::spawn(move || {
        orders.iter().map(|()| other()).map(|()| report.send(()).unwrap()).count()
    });
    ON_CLONE.set(Some(Box::new(move || {
        go.send(()).unwrap();
        done.recv_timeout(PATIENCE).expect("the other thread is held up");
    })));
    let result = work();
    ON_CLONE.take();
    assert!(other.join().unwrap() > 0, "no key was cloned");
    result
}
