//! Whom a `follow` mapper holds up, and when it stops being called.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use deltafifo::{Mode, Store, WorkQueue};

use crate::support::*;

fn numbers() -> Store<u32, u32> {
    Store::keyed_by(|n: &u32| *n).build()
}

#[test]
fn a_pop_on_another_queue_does_not_wait_for_a_slow_mapper() {
    let ((store, clock), work) = (timed_store(), WorkQueue::new());
    let (report, popped) = mpsc::channel();
    let earlier = store.subscribe(Mode::History);
    work.follow(&store, move |_, _| [(); 2].map(|()| popped.recv_timeout(PATIENCE).unwrap()));
    let later = store.subscribe(Mode::History);
    for (fifo, seconds) in [(earlier, 2), (later, 1)] {
        let report = report.clone();
        thread::spawn(move || {
            report.send(fifo.pop_timeout(seconds * SECOND).ok().map(|_| seconds))
        });
        until("it waits", || clock.wait_for_sleeper(PATIENCE) == Ok(seconds * SECOND));
    }
    put(&store, "a1");
    assert!(work.cancel(&Some(1)) && work.cancel(&Some(2)));
}

#[test]
fn each_writer_returns_once_its_change_is_mapped() {
    const WRITERS: u32 = 4;
    let (store, work) = (numbers(), WorkQueue::new());
    work.follow(&store, move |&key, _| {
        thread::yield_now();
        [key]
    });
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            let (store, work) = (&store, &work);
            scope.spawn(move || {
                for key in (0..200).map(|n| n * WRITERS + writer) {
                    store.update(key).unwrap();
                    assert!(work.cancel(&key), "{key} is not mapped yet");
                }
            });
        }
    });
}

#[test]
fn mappers_of_two_stores_may_write_to_each_other_from_two_threads() {
    let (stores, work, both) =
        ([numbers(), numbers()], WorkQueue::new(), Arc::new(Barrier::new(2)));
    for side in [0, 1] {
        let (other, both) = (stores[1 - side].clone(), Arc::clone(&both));
        work.follow(&stores[side], move |&n, _| {
            if n == 0 {
                both.wait();
            }
            if n < 3 {
                other.update(n + 1).unwrap();
            }
            [(side, n)]
        });
    }
    let writers = stores.map(|store| thread::spawn(move || store.update(0).unwrap()));
    until("both writes return", || writers.iter().all(|writer| writer.is_finished()));
    assert_eq!(work.stats().depth, 8);
    work.close();
}

#[test]
fn a_mapper_that_yields_no_keys_is_dropped_when_its_work_queue_ends() {
    for is_closed in [true, false] {
        let (store, work, calls) =
            (numbers(), WorkQueue::<u32>::new(), Arc::new(AtomicUsize::new(0)));
        let counter = Arc::clone(&calls);
        work.follow(&store, move |_, _| {
            counter.fetch_add(1, Ordering::SeqCst);
            None
        });
        store.update(1).unwrap();
        // It is either closed and kept, or dropped.
        let _kept = is_closed.then_some(work).inspect(WorkQueue::close);
        store.update(2).unwrap();
        assert_eq!(Arc::into_inner(calls).map(AtomicUsize::into_inner), Some(1));
    }
}

#[test]
fn a_closed_work_queue_calls_no_new_mapper() {
    let (store, work) = (numbers(), WorkQueue::<u32>::new());
    store.update(1).unwrap();
    work.close();
    let (call, calls) = mpsc::channel();
    work.follow(&store, move |&key, _| call.send(key).ok().and(None));
    store.update(2).unwrap();
    assert_eq!(calls.try_recv(), Err(mpsc::TryRecvError::Disconnected));
}
