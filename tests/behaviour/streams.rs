//! A stream that was polled, given up on and kept holds up no other consumer.

use std::task::{Context, Waker};
use std::thread;

use deltafifo::testing::ManualClock;
use deltafifo::{DeltaFifo, Mode, PopStream, QueueOptions};
use futures_util::StreamExt;

use crate::support::*;

fn given_up(fifo: &DeltaFifo<String, Obj>) -> [PopStream<String, Obj>; 2] {
    [(); 2].map(|()| {
        let mut stream = fifo.clone().into_stream();
        assert!(stream.poll_next_unpin(&mut Context::from_waker(Waker::noop())).is_pending());
        stream
    })
}

/// A queue whose one key waits out a backoff of a second.
fn backing_off() -> (TestStore, DeltaFifo<String, Obj>, ManualClock) {
    let (store, clock) = timed_store();
    let fifo = store.subscribe_with(Mode::History, QueueOptions::new().backoff(SECOND, SECOND));
    put(&store, "a1");
    fifo.lease().unwrap().fail("no");
    (store, fifo, clock)
}

#[test]
fn a_waiting_thread_gets_the_next_change() {
    let (store, clock) = timed_store();
    let fifo = store.subscribe(Mode::History);
    let _kept = given_up(&fifo);
    let popper = thread::spawn(move || fifo.pop_timeout(PATIENCE));
    clock.wait_for_sleeper(PATIENCE).unwrap();
    put(&store, "a1");
    until("the thread has it", || popper.is_finished());
    assert_eq!(show(&popper.join().unwrap().unwrap()), ["add a1"]);
}

#[test]
fn a_waiting_task_gets_the_next_change() {
    let store = store();
    let fifo = store.subscribe(Mode::History);
    let _kept = given_up(&fifo);
    let task = Polled::pending(fifo.pop_async());
    put(&store, "a1");
    assert_eq!(show(&task.result().unwrap()), ["add a1"]);
}

#[test]
fn another_stream_gets_the_next_change() {
    let store = store();
    let fifo = store.subscribe(Mode::History);
    let (_kept, mut live) = (given_up(&fifo), fifo.clone().into_stream());
    let next = Polled::pending(live.next());
    put(&store, "a1");
    assert_eq!(show(&next.result().unwrap()), ["add a1"]);
}

#[test]
fn a_waiting_task_gets_a_delayed_key() {
    let (_store, fifo, clock) = backing_off();
    let _kept = given_up(&fifo);
    let task = Polled::pending(fifo.pop_async());
    clock.advance(SECOND);
    assert_eq!(show(&task.result().unwrap()), ["add a1"]);
}

#[test]
fn a_waiting_thread_gets_a_delayed_key() {
    let (store, clock) = timed_store();
    let fifo = store.subscribe_with(Mode::History, QueueOptions::new().debounce(SECOND, SECOND));
    let _kept = given_up(&fifo);
    let popper = thread::spawn(move || fifo.pop_timeout(PATIENCE));
    clock.wait_for_sleeper(PATIENCE).unwrap();
    put(&store, "a1");
    until("the thread has set its alarm", || clock.wait_for_sleeper(PATIENCE) == Ok(SECOND));
    clock.advance(SECOND);
    until("the thread has it", || popper.is_finished());
    assert_eq!(show(&popper.join().unwrap().unwrap()), ["add a1"]);
}
