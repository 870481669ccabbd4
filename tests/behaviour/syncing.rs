//! When a store and a queue have synced, and waiting for several of them.

use std::thread;
use std::time::Duration;

use deltafifo::{Mode, Ordered, Store, WaitError, wait_all_synced, wait_all_synced_async};

use crate::support::*;

#[test]
fn writes_do_not_sync_a_store_and_an_empty_list_does() {
    in_every_mode(|store, queue| {
        put(store, "a1");
        store.delete_key("a").unwrap();
        queue.popped();
        assert!(!store.has_synced() && !queue.synced());
        list(store, "");
        assert!(store.has_synced() && queue.synced());
    });
}

#[test]
fn a_queue_syncs_when_the_first_list_and_its_tombstones_are_popped() {
    in_every_mode(|store, queue| {
        put(store, "gone1");
        queue.popped();
        list(store, "a1 b1");
        put(store, "later1");
        list(store, "a1 b1 later1");
        for _ in 0..3 {
            assert!(!queue.synced());
            queue.next();
        }
        assert!(queue.synced());
    });
}

#[test]
fn a_key_that_is_listed_twice_counts_once() {
    let store = store();
    let fifo = store.subscribe(Mode::History);
    list(&store, "a1 a2");
    assert_eq!(fifo.next(), ["add a1", "update a1 a2"]);
    assert!(fifo.has_synced());
}

#[test]
fn a_late_queue_syncs_on_what_it_started_with() {
    let store = store();
    list(&store, "a1");
    let fifo = store.subscribe(Ordered);
    let waiter = Polled::pending(fifo.wait_synced_async(Duration::MAX));
    put(&store, "b1");
    fifo.next();
    assert_eq!(waiter.result(), Ok(()));
}

#[test]
fn a_queue_has_not_synced_until_the_last_initial_lease_ends_either_way() {
    for result in [Ok(()), Err("failed")] {
        let store = store();
        let fifo = store.subscribe(Mode::History);
        list(&store, "a1");
        let lease = fifo.try_lease().unwrap();
        assert_eq!(fifo.wait_synced(Duration::ZERO), Err(WaitError::TimedOut));
        lease.finish(result);
        assert!(fifo.has_synced());
    }
}

#[test]
fn a_queue_syncs_when_its_initial_items_cancel_out() {
    let store = store();
    let fifo = store.subscribe(Mode::Coalesce);
    list(&store, "a1");
    let waiter = Polled::pending(fifo.wait_synced_async(Duration::MAX));
    store.delete_key("a").unwrap();
    assert_eq!(waiter.result(), Ok(()));
}

#[test]
fn a_wait_that_can_no_longer_succeed_says_closed() {
    let store = store();
    let (keyed, ordered, reader) =
        (store.subscribe(Mode::History), store.subscribe(Ordered), store.reader());
    let waiter = Polled::pending(reader.wait_synced_async(Duration::MAX));
    drop(store);
    assert_eq!(
        [waiter.result(), keyed.wait_synced(PATIENCE), ordered.wait_synced(PATIENCE)],
        [Err(WaitError::Closed); 3]
    );
}

#[test]
fn a_closed_queue_can_still_sync_by_draining() {
    in_every_mode(|store, queue| {
        list(store, "a1");
        store.close();
        queue.popped();
        assert!(queue.synced());
        assert_eq!(store.wait_synced(PATIENCE), Ok(()));
    });
}

#[test]
fn one_call_waits_for_stores_and_queues_of_different_types() {
    let (objects, numbers) = (store(), Store::keyed_by(|n: &u8| *n).build());
    let fifo = numbers.subscribe(Ordered);
    let all = [&objects as _, &numbers as _, &fifo as _];
    let mut waiter = Polled::pending(wait_all_synced_async(&all, Duration::MAX));
    list(&objects, "");
    let _ = numbers.replace([1]).unwrap();
    assert!(waiter.poll().is_pending());
    fifo.pop().unwrap();
    assert_eq!(waiter.result(), Ok(()));
    assert_eq!(wait_all_synced(&[], Duration::ZERO), Ok(()));
}

#[test]
fn one_closed_store_ends_the_wait_for_all_and_those_behind_are_named() {
    let [slow, closed, synced] =
        ["slow", "closed", "synced"].map(|name| builder().name(name).build());
    list(&synced, "");
    thread::scope(|scope| {
        scope.spawn(|| closed.close());
        let error = wait_all_synced(&[&slow, &closed, &synced], Duration::MAX).unwrap_err();
        assert_eq!(error.kind, WaitError::Closed);
        assert!(error.behind.iter().map(|behind| &behind.name).eq(["slow", "closed"]));
    });
}

#[test]
fn without_a_source_caught_up_is_synced_and_idle() {
    let store = store();
    let fifo = store.subscribe(Ordered);
    assert_eq!(store.wait_caught_up(Duration::ZERO), Err(WaitError::TimedOut));
    list(&store, "a1");
    assert_eq!(store.wait_caught_up(Duration::ZERO), Ok(()));
    let waiter = Polled::pending(fifo.wait_caught_up_async(Duration::MAX));
    fifo.next();
    assert_eq!(waiter.result(), Ok(()));
    fifo.close();
    assert_eq!(fifo.wait_caught_up(PATIENCE), Err(WaitError::Closed));
}
