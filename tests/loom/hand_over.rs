//! Writers that append to a queue's inbox, against consumers that take it.

use deltafifo::{Fairness, Mode, Ordered, QueueOptions, Write};

use crate::support::*;

/// The first write can end the writers' duty to wake the queue, just as the consumer asks for it again.
#[test]
fn no_write_is_left_in_the_inbox_of_a_sleeping_consumer() {
    bounded_model(|| {
        let store = store();
        let consumer =
            spawn(&store.subscribe(Ordered), |fifo| [(); 3].map(|()| *fifo.pop().unwrap().key()));
        (1..=3).for_each(|key| _ = store.update((key, 0, 0)).unwrap());
        assert_eq!(consumer.join().unwrap(), [1, 2, 3]);
    });
}

#[test]
fn a_writer_that_fills_the_inbox_against_a_consumer_that_takes_it() {
    loom::model(|| {
        let store = store();
        let fifo = store.subscribe(Mode::Coalesce);
        let writer = spawn(&store, |store| {
            store.write_batch((0..65).map(|version| Write::Update((1, 0, version)))).len()
        });
        let first = fifo.pop().unwrap();
        assert_eq!(writer.join().unwrap(), 0);
        assert_eq!(mirror([first].into_iter().chain(fifo.try_iter())), [(1, 0, 64)]);
    });
}

#[test]
fn a_batch_that_the_store_or_one_queue_shows_is_in_the_others_whole() {
    bounded_model(|| {
        let store = store();
        let (first, second) = (store.subscribe(Ordered), store.subscribe(Mode::History));
        let fair =
            store.subscribe_fair(Mode::History, QueueOptions::new(), Fairness::by(|key: &u8| *key));
        let writer = spawn(&store, |store| {
            store.write_batch([(1, 0, 0), (2, 0, 0)].map(Write::Update)).len()
        });
        let seen = [
            store.len(),
            first.stats().depth,
            fair.stats().depth,
            second.stats().depth,
            store.len(),
        ];
        assert!(seen.is_sorted() && !seen.contains(&1), "{seen:?}");
        assert_eq!(writer.join().unwrap(), 0);
    });
}

#[test]
fn a_wait_for_idleness_sees_a_write_that_cancels_the_last_change() {
    loom::model(|| {
        let store = store();
        let fifo = store.subscribe(Mode::Coalesce);
        store.update((1, 0, 0)).unwrap();
        let waiter = spawn(&fifo, |fifo| fifo.wait_idle(FOREVER));
        store.delete((1, 0, 1)).unwrap();
        assert_eq!(waiter.join().unwrap(), Ok(()));
    });
}

#[test]
fn write_against_a_pop_from_a_fair_queue() {
    loom::model(|| {
        let store = store();
        let fifo =
            store.subscribe_fair(Mode::History, QueueOptions::new(), Fairness::by(|key: &u8| *key));
        let consumer = spawn(&fifo, |fifo| *fifo.pop().unwrap().key());
        store.update((1, 0, 0)).unwrap();
        assert_eq!(consumer.join().unwrap(), 1);
    });
}

/// One consumer can take both changes from the inbox, just as the other goes to sleep.
#[test]
fn a_change_that_one_consumer_took_and_did_not_pop_reaches_the_other() {
    bounded_model(|| {
        let store = store();
        let fifo = store.subscribe(Ordered);
        let other = spawn(&(store, fifo.clone()), |(store, fifo)| {
            assert!(store.write_batch([(1, 0, 0), (2, 0, 0)].map(Write::Update)).is_empty());
            *fifo.pop().unwrap().key()
        });
        assert_eq!(fifo.pop().unwrap().key() + other.join().unwrap(), 3);
    });
}
