//! The work queue's workload.

use std::sync::Arc;

use deltafifo::WorkQueue;

use super::{PAGE, Size, Source, Timed, key, measure};

/// Adds the keys of a page of objects, then takes and finishes each, and so on.
pub fn work(queue: &WorkQueue<String>, size: Size) -> Timed {
    let mut source = Source::new(size.keys);
    let objects: Vec<_> = (0..size.keys).map(|index| Arc::new(source.write(index))).collect();

    let (mut added, mut finished) = (0, 0);
    let elapsed = measure(|| {
        for first in (0..size.events).step_by(PAGE) {
            let page = first..size.events.min(first + PAGE);
            for n in page.clone() {
                let key = key(&objects[n % size.keys]);
                added += key.len();
                queue.add(key).expect("the queue is open");
            }
            for _ in page {
                let lease = queue.lease().expect("the queue is open");
                finished += lease.len();
                lease.done();
            }
        }
    });
    assert_eq!(finished, added);
    assert!(queue.try_lease().is_err(), "the queue is not drained");
    Timed { elapsed, digest: source.check(&objects) }
}
