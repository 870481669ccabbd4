//! Leases exclude other workers, retry with backoff, park, and never lose a deletion.

use std::thread;
use std::time::Duration;

use deltafifo::testing::ManualClock;
use deltafifo::{Closed, DeltaFifo, Mode, QueueOptions, TimedOut, TryError};

use crate::support::*;

fn leased(mode: Mode, options: QueueOptions) -> (TestStore, DeltaFifo<String, Obj>, ManualClock) {
    let (store, clock) = timed_store();
    let fifo = store.subscribe_with(mode, options.backoff(SECOND, 4 * SECOND));
    (store, fifo, clock)
}

fn fail_next(fifo: &DeltaFifo<String, Obj>) -> Vec<String> {
    let lease = fifo.try_lease().unwrap();
    let deltas = show(&lease);
    lease.fail("no");
    deltas
}

#[test]
fn nobody_else_gets_a_lent_key() {
    let (store, fifo, _) = leased(Mode::History, QueueOptions::new());
    put(&store, "a1");
    let lease = fifo.lease().unwrap();
    put(&store, "a2 b1");
    assert_eq!(fifo.popped(), ["add b1"]);
    let waiter = Polled::pending(fifo.lease_async());
    lease.done();
    assert_eq!(show(&waiter.result().unwrap()), ["update a1 a2"]);
}

#[test]
fn backoff_doubles_up_to_its_cap_and_success_resets_it() {
    let (store, fifo, clock) = leased(Mode::History, QueueOptions::new());
    for object in ["a1", "a2"] {
        put(&store, object);
        let mut lease = fifo.try_lease().unwrap();
        for (attempt, wait) in (1..).zip([1, 2, 4, 4]) {
            assert_eq!(lease.attempt(), attempt);
            let waiter = Polled::pending(fifo.lease_async());
            drop(lease);
            let mut waiter = waiter;
            assert!(waiter.is_woken() && waiter.poll().is_pending(), "it learns the deadline");
            clock.advance(wait * SECOND - Duration::from_nanos(1));
            assert!(!waiter.is_woken() && fifo.try_lease().is_err());
            clock.advance(Duration::from_nanos(1));
            lease = waiter.result().unwrap();
        }
        lease.done();
    }
    assert_eq!(fifo.stats().retries, 8);
}

#[test]
fn failed_deltas_go_back_ahead_of_newer_ones_which_end_the_wait() {
    let (store, fifo, _) = leased(Mode::History, QueueOptions::new());
    put(&store, "a1");
    let lease = fifo.lease().unwrap();
    put(&store, "a2");
    drop(lease);
    assert_eq!(fail_next(&fifo), ["add a1", "update a1 a2"]);
    assert_eq!(fifo.try_lease().unwrap_err(), TryError::Empty);
    put(&store, "a3");
    assert_eq!(fifo.popped(), ["add a1", "update a1 a2", "update a2 a3"]);
}

#[test]
fn a_lease_that_unwinds_is_put_back() {
    let (store, fifo, _) = leased(Mode::History, QueueOptions::new().max_attempts(1));
    put(&store, "a1");
    let worker = fifo.clone();
    let panicked = thread::spawn(move || {
        let _lease = worker.lease();
        quiet_panic("oops")
    });
    assert!(panicked.join().is_err());
    assert_eq!(fifo.parked()[0].error, "the worker panicked");
}

#[test]
fn an_object_that_was_ever_lent_gets_its_deletion() {
    let (store, fifo, _) = leased(Mode::Coalesce, QueueOptions::new());
    put(&store, "a1");
    fail_next(&fifo);
    store.delete(obj("a2")).unwrap();
    assert_eq!(fail_next(&fifo), ["delete a2"]);
    put(&store, "a3");
    assert_eq!(fail_next(&fifo), ["delete a2", "add a3"]);
    put(&store, "a'4 a''5");
    assert_eq!(fifo.popped(), ["delete a2", "tombstone a3", "add a''5"]);
}

#[test]
fn a_key_parks_with_its_error_and_any_new_delta_tries_it_again() {
    type Nudge = fn(&TestStore);
    let nudges: [(Nudge, &str); 3] = [
        (|store| put(store, "a2"), "add a2"),
        (|store| store.resync().unwrap(), "add a1"),
        (
            |store| assert_eq!(list(store, ""), deltafifo::Sweep::Done { tombstones: 1 }),
            "tombstone a1",
        ),
    ];
    for mode in [Mode::History, Mode::Coalesce] {
        for (nudge, expected) in nudges {
            let (store, fifo, clock) = leased(mode, QueueOptions::new().max_attempts(2));
            put(&store, "a1");
            fail_next(&fifo);
            clock.advance(SECOND);
            fail_next(&fifo);
            let parked = fifo.parked().remove(0);
            assert_eq!(
                (show(&parked.work), parked.attempts, parked.error),
                (vec!["add a1".into()], 2, "no".into())
            );
            assert_eq!(fifo.wait_idle(Duration::ZERO), Ok(()));

            nudge(&store);
            assert_eq!((fifo.popped(), fifo.parked()), (vec![expected.into()], vec![]));
        }
    }
}

#[test]
fn a_history_that_keeps_failing_is_tried_as_its_net_change_before_it_parks() {
    let (store, fifo, clock) = leased(Mode::History, QueueOptions::new().max_attempts(1));
    put(&store, "a1 a2");
    assert_eq!(fail_next(&fifo), ["add a1", "update a1 a2"]);
    clock.advance(SECOND);
    assert_eq!(fail_next(&fifo), ["add a2"]);
    assert!(fifo.retry_parked("a") && !fifo.retry_parked("a"));
    assert_eq!(fifo.try_lease().unwrap().attempt(), 3);
}

#[test]
fn after_close_backoff_is_waived_a_failure_parks_and_every_worker_returns() {
    let (store, fifo, _) = leased(Mode::Coalesce, QueueOptions::new());
    put(&store, "a1");
    fail_next(&fifo);
    store.close();
    let lease = fifo.try_lease().unwrap();
    let others = [(); 2].map(|()| Polled::pending(fifo.lease_async()));
    lease.fail("still no");

    assert_eq!(others.map(|other| other.result().unwrap_err()), [Closed; 2]);
    assert_eq!(show(&fifo.take_parked()[0].work), ["add a1"]);
    assert_eq!(fifo.take_parked(), []);
}

#[test]
fn the_token_comes_first_and_then_the_newest_state() {
    let (store, fifo, clock) =
        leased(Mode::Coalesce, QueueOptions::new().rate_limit(2 * SECOND, 1));
    put(&store, "a1 b1");
    fifo.lease().unwrap().done();
    let waiter = Polled::pending(fifo.lease_async());
    clock.advance(SECOND);
    put(&store, "b2");
    clock.advance(SECOND);
    assert_eq!(show(&waiter.result().unwrap()), ["add b2"]);
}

#[test]
fn a_key_in_backoff_is_not_idle() {
    let (store, fifo, clock) = leased(Mode::Coalesce, QueueOptions::new());
    put(&store, "a1");
    fail_next(&fifo);
    assert_eq!(fifo.wait_idle(Duration::ZERO), Err(TimedOut));
    let idle = Polled::pending(fifo.wait_idle_async(Duration::MAX));
    clock.advance(SECOND);
    fifo.lease_timeout(Duration::ZERO).unwrap().done();
    assert_eq!(idle.result(), Ok(()));
}

#[test]
fn stats_count_each_place_and_total() {
    let (store, fifo, clock) = leased(Mode::Coalesce, QueueOptions::new().max_attempts(2));
    put(&store, "parked1");
    fail_next(&fifo);
    put(&store, "parked2 waiting1 lent1 gone1");
    fail_next(&fifo);
    fail_next(&fifo);
    let _lent = fifo.lease().unwrap();
    store.delete_key("gone").unwrap();
    store.update(obj("x!key")).unwrap_err();
    put(&store, "ready1");
    clock.advance(SECOND / 2);
    put(&store, "newer1");

    let stats = fifo.stats();
    assert_eq!((stats.depth, stats.in_flight, stats.waiting, stats.parked), (2, 1, 1, 1));
    assert_eq!(stats.oldest_age, Some(SECOND / 2));
    assert_eq!((stats.writes, stats.refusals, stats.tombstones), (8, 1, 1));
    assert_eq!((stats.enqueued, stats.retries, stats.coalesced), (7, 2, 3));
    assert_eq!(store.stats(), stats);
}

#[test]
fn a_lent_object_gets_its_deletion_even_if_it_lost_its_identity_and_then_comes_back() {
    let (store, fifo, _) = leased(Mode::Coalesce, QueueOptions::new());
    put(&store, "a1");
    fifo.popped();
    put(&store, "a2!identity");
    fail_next(&fifo);
    put(&store, "a'3 a4");
    assert_eq!(fifo.popped(), ["tombstone a1", "add a4"]);
}
