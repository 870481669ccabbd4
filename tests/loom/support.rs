//! The objects, threads and bounds that the models share.

use std::collections::BTreeMap;
use std::time::Duration;

use deltafifo::{Changes, Delta, Mode, QueueOptions, Store};
use loom::thread;

pub const FOREVER: Duration = Duration::MAX;

/// Key, identity, version.
pub type Obj = (u8, u8, u8);

pub fn store() -> Store<u8, Obj> {
    Store::keyed_by(|o: &Obj| o.0).identity(|o| o.1).version(|o| o.2).build()
}

pub fn no_backoff() -> QueueOptions {
    QueueOptions::new().backoff(Duration::ZERO, Duration::ZERO)
}

/// Unoptimised, a batch or a run needs more stack than loom gives a thread by default.
pub fn start<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> thread::JoinHandle<R> {
    thread::Builder::new().stack_size(1 << 17).spawn(work).unwrap()
}

pub fn spawn<H: Clone + Send + 'static, R: Send + 'static>(
    handle: &H,
    work: impl FnOnce(H) -> R + Send + 'static,
) -> thread::JoinHandle<R> {
    let handle = handle.clone();
    start(move || work(handle))
}

/// For models that are too large to explore in full.
pub fn bounded_model(model: impl Fn() + Send + Sync + 'static) {
    model_with_preemptions(3, model);
}

pub fn model_with_preemptions(bound: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(bound));
    builder.check(model);
}

pub fn bounded_in_keyed_modes(model: fn(Mode)) {
    for mode in [Mode::History, Mode::Coalesce] {
        bounded_model(move || model(mode));
    }
}

pub fn in_keyed_modes(model: fn(Mode)) {
    for mode in [Mode::History, Mode::Coalesce] {
        loom::model(move || model(mode));
    }
}

/// What a consumer ends with. It fails on an impossible step.
pub fn mirror(pops: impl IntoIterator<Item = Changes<u8, Obj>>) -> Vec<Obj> {
    let mut map = BTreeMap::new();
    for delta in pops.into_iter().flatten() {
        let new = **delta.object();
        match delta {
            Delta::Added(_) => assert_eq!(map.insert(new.0, new), None),
            Delta::Updated { old, .. } => {
                assert_eq!((map.insert(new.0, new), old.1), (Some(*old), new.1))
            }
            Delta::Deleted(_) => assert_eq!(map.remove(&new.0).map(|old| old.1), Some(new.1)),
            Delta::Sync(_) => assert_eq!(map.get(&new.0), Some(&new)),
        }
    }
    map.into_values().collect()
}
