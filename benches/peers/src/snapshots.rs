//! The workloads in which readers hold a view of a whole store.

use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use crate::workloads::{Size, Source, Subject, Tally, Timed, load};
use crate::{Object, TIME_LIMIT, extrapolate, median};

const LISTERS: usize = 4;

/// A store that can be read as a whole.
pub trait Viewed: Subject + Default {
    /// Lists the store, from any thread.
    fn lister(&self) -> impl Fn() -> Vec<Arc<Object>> + Sync;

    /// The cheapest view that later writes do not change.
    fn snapshot(&self) -> impl Sized;
}

/// Which store the other threads list.
pub enum Listed {
    Same,
    /// One of the same size, so that the writer only competes for the processor.
    Other,
}

/// Updates while other threads list without a pause. The writes that are left at the time limit
/// are made once the listers have stopped.
pub fn write_while<S: Viewed>(listed: Listed, size: Size) -> Timed {
    let ((store, mut source), (other, _)) = (full::<S>(size), full::<S>(size));
    let list = match listed {
        Listed::Same => store.lister(),
        Listed::Other => other.lister(),
    };
    let mut writes = writes(&mut source, size);
    let (started, over) = (Barrier::new(LISTERS + 1), AtomicBool::new(false));
    let elapsed = thread::scope(|scope| {
        for _ in 0..LISTERS {
            scope.spawn(|| {
                started.wait();
                while !over.load(Ordering::SeqCst) {
                    assert_eq!(list().len(), size.keys);
                }
            });
        }
        started.wait();
        let start = Instant::now();
        while start.elapsed() < TIME_LIMIT
            && let Some(object) = writes.next()
        {
            store.update(object);
        }
        let elapsed = start.elapsed();
        over.store(true, Ordering::SeqCst);
        extrapolate(elapsed, size.events - writes.len(), size)
    });
    writes.for_each(|object| store.update(object));
    Timed { elapsed, digest: source.check(&store.contents()) }
}

/// The median time of a snapshot, with a write before each so that none can be reused.
pub fn snapshot<S: Viewed>(size: Size) -> Timed {
    let (store, mut source) = full::<S>(size);
    let time = |object| -> Duration {
        store.update(object);
        let start = Instant::now();
        let _view = black_box(store.snapshot());
        start.elapsed()
    };
    let elapsed = median(writes(&mut source, size).map(time).collect());
    Timed { elapsed, digest: source.check(&store.contents()) }
}

/// Takes a snapshot before each write, and drops it after: the worst case for copy-on-write.
pub fn snapshot_and_write<S: Viewed>(size: Size) -> Timed {
    let (store, mut source) = full::<S>(size);
    let writes = writes(&mut source, size);
    let start = Instant::now();
    for object in writes {
        let _view = black_box(store.snapshot());
        store.update(object);
    }
    Timed { elapsed: start.elapsed(), digest: source.check(&store.contents()) }
}

/// Freeing the store just before the process ends would only lengthen the run.
fn full<S: Viewed>(size: Size) -> (ManuallyDrop<S>, Source) {
    let (store, mut source) = (S::default(), Source::new(size.keys));
    load(&store, &mut source, &mut Tally::default());
    (ManuallyDrop::new(store), source)
}

fn writes(source: &mut Source, size: Size) -> std::vec::IntoIter<Object> {
    (0..size.events).map(|_| source.write_any()).collect::<Vec<_>>().into_iter()
}
