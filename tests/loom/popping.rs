//! Consumers that wait for work.

use std::future::poll_fn;
use std::task::Poll;

use deltafifo::{Closed, DeltaFifo, Mode, Ordered};
use loom::future::block_on;

use crate::support::*;

fn pop_key(fifo: DeltaFifo<u8, Obj>) -> u8 {
    *fifo.pop().unwrap().key()
}

#[test]
fn write_against_pop() {
    loom::model(|| {
        let store = store();
        let popper = spawn(&store.subscribe(Mode::History), pop_key);
        store.update((1, 0, 0)).unwrap();
        assert_eq!(popper.join().unwrap(), 1);
    });
}

#[test]
fn replacing_an_identity_against_pop() {
    bounded_in_keyed_modes(|mode| {
        let store = store();
        let consumer = spawn(&store.subscribe(mode), mirror);
        for object in [(1, 0, 0), (1, 0, 1), (1, 1, 2)] {
            store.update(object).unwrap();
        }
        drop(store);
        assert_eq!(consumer.join().unwrap(), [(1, 1, 2)]);
    });
}

#[test]
fn two_consumers_and_one_list() {
    bounded_model(|| {
        let store = store();
        let fifo = store.subscribe(Mode::History);
        let poppers = [spawn(&fifo, pop_key), spawn(&fifo, pop_key)];
        let _ = store.replace([(1, 0, 0), (2, 0, 0)]).unwrap();
        assert_eq!(poppers.map(|popper| popper.join().unwrap()).iter().sum::<u8>(), 3);
    });
}

#[test]
fn close_against_waiting_pops() {
    bounded_model(|| {
        let store = store();
        let fifo = store.subscribe(Ordered);
        let poppers = [(); 2].map(|()| spawn(&fifo, |fifo| fifo.pop()));
        store.close();
        assert_eq!(poppers.map(|popper| popper.join().unwrap()), [Err(Closed), Err(Closed)]);
    });
}

#[test]
fn async_pop_cancelled_after_its_wake_up() {
    loom::model(|| {
        let store = store();
        let fifo = store.subscribe(Mode::History);
        let mut first = Box::pin(fifo.pop_async());
        assert!(block_on(poll_fn(|cx| Poll::Ready(first.as_mut().poll(cx).is_pending()))));
        let second = spawn(&fifo, pop_key);
        store.update((1, 0, 0)).unwrap();
        drop(first);
        assert_eq!(second.join().unwrap(), 1);
    });
}

#[test]
fn a_thread_and_a_task_wait_together() {
    bounded_model(|| {
        let store = store();
        let fifo = store.subscribe(Mode::History);
        let thread = spawn(&fifo, pop_key);
        let task = spawn(&fifo, |fifo| *block_on(fifo.pop_async()).unwrap().key());
        store.update((1, 0, 0)).unwrap();
        store.update((2, 0, 0)).unwrap();
        assert_eq!(thread.join().unwrap() + task.join().unwrap(), 3);
    });
}
