//! The ways to pop, how waiters are woken, and how the two ends close.

use std::thread;
use std::time::Duration;

use deltafifo::{Closed, Mode, Ordered, QueueOptions, TryError, WaitError};
use futures_executor::{block_on, block_on_stream};

use crate::support::*;

#[test]
fn a_closed_queue_drains_and_then_says_so_in_every_flavour() {
    let store = store();
    let fifo = store.subscribe(Ordered);
    assert_eq!(fifo.try_pop(), Err(TryError::Empty));
    put(&store, "a1 b1 c1 d1");
    store.close();
    let popped = [
        fifo.pop().unwrap(),
        fifo.try_pop().unwrap(),
        fifo.pop_timeout(Duration::ZERO).unwrap(),
        block_on(fifo.pop_async()).unwrap(),
    ];
    assert_eq!(popped.map(|changes| changes.key().clone()), ["a", "b", "c", "d"]);

    assert_eq!((fifo.pop(), block_on(fifo.pop_async())), (Err(Closed), Err(Closed)));
    assert_eq!(
        (fifo.try_pop(), fifo.pop_timeout(PATIENCE)),
        (Err(TryError::Closed), Err(WaitError::Closed))
    );
    assert_eq!(fifo.pop_batch(3), Err(Closed));
}

#[test]
fn batches_take_what_is_ready_up_to_their_size() {
    let store = store();
    let fifo = store.subscribe(Mode::History);
    put(&store, "a1 b1 a2 c1 d1 e1");
    let sizes = [fifo.pop_batch(2), fifo.pop_batch(0), block_on(fifo.pop_batch_async(usize::MAX))];
    assert_eq!(sizes.map(|batch| batch.unwrap().len()), [2, 1, 2]);
}

#[test]
fn a_batch_pauses_only_if_asked_to_and_only_on_an_empty_queue() {
    let (store, clock) = timed_store();
    let eager = store.subscribe(Ordered);
    let patient = store.subscribe_with(Ordered, QueueOptions::new().batch_pause(SECOND));
    let [first, mut second] =
        [&eager, &patient].map(|fifo| Polled::pending(fifo.pop_batch_async(9)));
    put(&store, "a1");
    assert_eq!(first.result().unwrap().len(), 1);
    put(&store, "b1");
    assert!(!second.is_woken() && second.poll().is_pending());
    clock.advance(SECOND);
    assert_eq!(second.result().unwrap().len(), 2);

    put(&store, "c1 d1");
    assert_eq!(patient.pop_batch(1).unwrap().len(), 1);
    assert_eq!(block_on(patient.pop_batch_async(1)).unwrap().len(), 1);
}

#[test]
fn closing_a_queue_ends_the_pause_of_a_batch() {
    let store = store();
    let fifo = store.subscribe_with(Ordered, QueueOptions::new().batch_pause(Duration::MAX));
    let task = Polled::pending(fifo.pop_batch_async(9));
    thread::scope(|scope| {
        let thread = scope.spawn(|| fifo.pop_batch(9));
        store.close();
        assert_eq!((thread.join().unwrap(), task.result()), (Err(Closed), Err(Closed)));
    });
}

#[test]
fn iterators_and_streams_get_a_running_writer_s_changes_in_order_and_end_with_it() {
    let store = store();
    let (fifo, stream) = (store.subscribe(Mode::History), store.subscribe(Ordered).into_stream());
    let keys: Vec<String> = (0..500).map(|n| format!("k{n}x")).collect();
    thread::scope(|scope| {
        let by_thread =
            scope.spawn(|| fifo.iter().map(|changes| changes.key().clone()).collect::<Vec<_>>());
        let by_task = scope.spawn(|| {
            block_on_stream(stream).map(|changes| changes.key().clone()).collect::<Vec<_>>()
        });
        put(&store, &keys.join(" "));
        drop(store);
        assert_eq!((&by_thread.join().unwrap(), &by_task.join().unwrap()), (&keys, &keys));
    });
}

#[test]
fn only_writers_keep_the_store_open() {
    let store = store();
    let (fifo, reader, writer) = (store.subscribe(Mode::History), store.reader(), store.clone());
    let waiters = [(); 3].map(|()| Polled::pending(fifo.pop_async()));
    drop(store);
    assert!(!reader.is_closed() && !fifo.is_closed());
    drop(writer);
    assert!(reader.is_closed() && fifo.is_closed());
    assert_eq!(waiters.map(Polled::result), [Err(Closed), Err(Closed), Err(Closed)]);
}

#[test]
fn closing_or_dropping_a_queue_leaves_the_others() {
    let store = store();
    let [closed, dropped, kept] = [(); 3].map(|()| store.subscribe(Mode::History));
    put(&store, "a1");
    closed.close();
    drop(dropped);
    put(&store, "b1");
    assert_eq!(store.stats().depth, 3);
    assert_eq!((closed.popped().len(), kept.popped().len()), (1, 2));
}

#[test]
fn one_change_wakes_one_waiter_and_a_dropped_one_passes_it_on() {
    let store = store();
    let fifo = store.subscribe(Mode::History);
    let [first, second, third] = [(); 3].map(|()| Polled::pending(fifo.pop_async()));
    put(&store, "a1");
    assert!(first.is_woken() && !second.is_woken());
    drop(first);
    assert!(!third.is_woken());
    assert_eq!(show(&second.result().unwrap()), ["add a1"]);
}

#[test]
fn a_list_reaches_as_many_waiters_as_it_has_work_for() {
    let store = store();
    let fifo = store.subscribe(Ordered);
    let waiters = [(); 3].map(|()| Polled::pending(fifo.pop_async()));
    list(&store, "a1 b1 c1");
    assert_eq!(waiters.map(|waiter| waiter.result().unwrap().key().clone()), ["a", "b", "c"]);
}

#[test]
fn a_woken_task_that_stalls_does_not_hold_up_later_changes() {
    let store = store();
    let fifo = store.subscribe(Mode::History);
    let [_stalled, second] = [(); 2].map(|()| Polled::pending(fifo.pop_async()));
    put(&store, "a1 b1");
    assert!(second.result().is_ok());
}

#[test]
fn a_time_out_ends_on_the_manual_clock() {
    let (store, clock) = timed_store();
    let fifo = store.subscribe(Mode::History);
    thread::scope(|scope| {
        let popper = scope.spawn(|| fifo.pop_timeout(5 * SECOND));
        assert_eq!(clock.wait_for_sleeper(PATIENCE), Ok(5 * SECOND));
        clock.advance(5 * SECOND);
        assert_eq!(popper.join().unwrap(), Err(WaitError::TimedOut));
    });
}

#[test]
fn a_time_out_ends_on_the_real_clock_for_threads_and_tasks() {
    let (store, moment) = (store(), Duration::from_millis(1));
    // A later alarm is set first, so the timer thread has to be interrupted.
    let _later = Polled::pending(store.wait_synced_async(Duration::MAX / 2));
    assert_eq!(store.subscribe(Ordered).pop_timeout(moment), Err(WaitError::TimedOut));
    assert_eq!(block_on(store.wait_synced_async(moment)), Err(WaitError::TimedOut));
}

#[test]
fn an_ordered_queue_keeps_to_its_rate_and_knows_its_oldest_delta() {
    let (store, clock) = timed_store();
    let fifo = store.subscribe_with(Ordered, QueueOptions::new().rate_limit(SECOND, 2));
    clock.advance(7 * SECOND);
    put(&store, "a1 a2 a3");
    assert_eq!(fifo.popped(), ["add a1", "update a1 a2"]);
    let waiter = Polled::pending(fifo.pop_async());
    clock.advance(SECOND);
    assert_eq!(fifo.stats().oldest_age, Some(SECOND));
    assert_eq!(show(&waiter.result().unwrap()), ["update a2 a3"]);
}
