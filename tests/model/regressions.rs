//! Faults that the comparison with the model found, each as the shortest run that shows it.

use std::sync::Arc;
use std::time::Duration;

use deltafifo::testing::ManualClock;
use deltafifo::{Deleted, Delta, DeltaFifo, Mode, QueueOptions, Store, WorkQueue};

/// A key and an identity. There is no version, so every write is a change.
type Thing = (char, Option<u64>);

const SECOND: Duration = Duration::from_secs(1);

fn store(clock: &ManualClock) -> Store<char, Thing> {
    Store::keyed_by(|thing: &Thing| thing.0).identity(|thing| thing.1).clock(clock).build()
}

fn pop(fifo: &DeltaFifo<char, Thing>) -> Vec<Delta<Thing>> {
    fifo.try_pop().unwrap().to_vec()
}

fn tombstone(thing: Thing) -> Delta<Thing> {
    Delta::Deleted(Deleted::tombstone(Arc::new(thing)))
}

/// The net change that a consumer who has `a` with identity 1 gets for these writes to `a`.
fn net_change(identities: &[Option<u64>]) -> Vec<Delta<Thing>> {
    let store = store(&ManualClock::new());
    let fifo = store.subscribe(Mode::Coalesce);
    store.update(('a', Some(1))).unwrap();
    pop(&fifo);
    for &identity in identities {
        store.update(('a', identity)).unwrap();
    }
    pop(&fifo)
}

#[test]
fn a_state_without_identity_does_not_join_two_objects_into_one_update() {
    let expected = [tombstone(('a', Some(1))), Delta::Added(Arc::new(('a', Some(2))))];
    assert_eq!(net_change(&[None, Some(2)]), expected);
}

#[test]
fn the_net_change_does_not_depend_on_how_often_the_last_state_was_written() {
    assert_eq!(net_change(&[Some(2), None]), net_change(&[Some(2), None, None]));
}

#[test]
fn a_resync_retries_a_parked_deletion() {
    let store = store(&ManualClock::new());
    let fifo = store.subscribe_with(Mode::History, QueueOptions::new().max_attempts(1));
    store.update(('a', None)).unwrap();
    pop(&fifo);
    store.delete_key(&'a').unwrap();
    fifo.try_lease().unwrap().fail("busy");
    assert_eq!(fifo.parked().len(), 1);

    store.resync().unwrap();
    assert_eq!(pop(&fifo), [tombstone(('a', None))]);
}

#[test]
fn a_lease_that_returns_to_a_full_history_is_coalesced() {
    let (clock, a) = (ManualClock::new(), ('a', None));
    let store = store(&clock);
    let fifo = store.subscribe(Mode::BoundedHistory(2));
    for thing in [a, a, ('b', None)] {
        store.update(thing).unwrap();
    }
    let lease = fifo.try_lease().unwrap();
    assert_eq!(lease.len(), 2);
    lease.fail("busy");

    clock.advance(SECOND);
    pop(&fifo);
    assert_eq!(pop(&fifo), [Delta::Added(Arc::new(a))]);
}

#[test]
fn a_key_that_waited_behind_a_lease_is_ready_from_the_end_of_that_lease() {
    let clock = ManualClock::new();
    let work = WorkQueue::with_options(QueueOptions::new().clock(&clock));
    work.add('a').unwrap();
    let lease = work.try_lease().unwrap();
    work.add('a').unwrap();
    clock.advance(SECOND);
    lease.done();
    assert_eq!(work.stats().oldest_age, Some(Duration::ZERO));
}

#[test]
fn a_delayed_key_that_is_added_for_later_keeps_its_place() {
    let clock = ManualClock::new();
    let work = WorkQueue::with_options(QueueOptions::new().clock(&clock));
    for (key, delay) in [('a', SECOND), ('b', SECOND), ('a', 2 * SECOND)] {
        work.add_after(key, delay).unwrap();
    }
    clock.advance(SECOND);
    assert_eq!(*work.try_lease().unwrap(), 'a');
}

#[test]
fn a_delay_that_close_waives_ends_at_the_close() {
    let clock = ManualClock::new();
    let work = WorkQueue::with_options(QueueOptions::new().clock(&clock));
    work.add_after('a', 2 * SECOND).unwrap();
    clock.advance(SECOND);
    work.close();
    assert_eq!(work.stats().oldest_age, Some(Duration::ZERO));
}

#[test]
fn a_work_queue_is_not_idle_once_a_delay_is_over() {
    let clock = ManualClock::new();
    let work = WorkQueue::with_options(QueueOptions::new().clock(&clock));
    work.add_after('a', SECOND).unwrap();
    clock.advance(SECOND);
    assert!(work.wait_idle(Duration::ZERO).is_err());
}

#[test]
fn the_successor_of_a_lent_object_can_still_cancel_out() {
    let store = store(&ManualClock::new());
    let fifo = store.subscribe(Mode::Coalesce);
    store.update(('a', Some(1))).unwrap();
    pop(&fifo);
    store.update(('a', None)).unwrap();
    fifo.try_lease().unwrap().fail("busy");
    store.update(('a', Some(2))).unwrap();
    store.delete_key(&'a').unwrap();
    assert_eq!(pop(&fifo), [tombstone(('a', Some(1)))]);
}

#[test]
fn of_two_syncs_the_one_with_the_current_copy_is_kept() {
    let store = Store::keyed_by(|thing: &Thing| thing.0).version(|_| 1_u64).build();
    let fifo = store.subscribe_with(Mode::Coalesce, QueueOptions::new().max_attempts(1));
    store.update(('a', Some(1))).unwrap();
    pop(&fifo);
    store.resync().unwrap();
    fifo.try_lease().unwrap().fail("busy");

    store.update(('a', Some(2))).unwrap();
    store.resync().unwrap();
    assert_eq!(pop(&fifo), [Delta::Sync(Arc::new(('a', Some(2))))]);
}
