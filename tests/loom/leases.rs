//! Leases, retries and delays.

use std::time::Duration;

use deltafifo::testing::ManualClock;
use deltafifo::{Delta, Fairness, Mode, QueueOptions, WorkQueue};
use loom::sync::Arc;
use loom::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

#[test]
fn a_key_added_while_lent_is_never_held_twice() {
    bounded_model(|| {
        let (work, held) = (WorkQueue::new(), Arc::new(AtomicBool::new(false)));
        work.add(1).unwrap();
        let lease = work.lease().unwrap();
        held.store(true, SeqCst);
        let other = spawn(&(work.clone(), held.clone()), |(work, held)| {
            let lease = work.lease().unwrap();
            assert!(!held.load(SeqCst));
            lease.done();
        });
        let adder = spawn(&work, |work| work.add(1).unwrap());
        held.store(false, SeqCst);
        lease.done();
        adder.join().unwrap();
        other.join().unwrap();
    });
}

#[test]
fn a_failing_lease_against_a_delete() {
    loom::model(|| {
        let store = store();
        let fifo = store.subscribe_with(Mode::Coalesce, no_backoff());
        store.update((1, 0, 0)).unwrap();
        let lease = fifo.lease().unwrap();
        let deleter = spawn(&store, |store| store.delete_key(&1).unwrap());
        lease.fail("no");
        assert!(deleter.join().unwrap());
        assert!(matches!(fifo.try_pop().unwrap()[..], [Delta::Deleted(_)]));
    });
}

#[test]
fn a_failing_lease_against_close_and_a_waiting_worker() {
    bounded_model(|| {
        let work = WorkQueue::with_options(no_backoff());
        work.add(1).unwrap();
        let lease = work.lease().unwrap();
        let worker = spawn(&work, |work| work.lease().map(deltafifo::Lease::done).is_ok());
        let closer = spawn(&work, |work| work.drain(FOREVER).unwrap());
        lease.fail("no");
        closer.join().unwrap();
        assert_eq!(usize::from(worker.join().unwrap()) + work.parked().len(), 1);
    });
}

#[test]
fn a_delay_against_the_clock_and_a_waiting_worker() {
    loom::model(|| {
        let clock = ManualClock::new();
        let work = WorkQueue::with_options(QueueOptions::new().clock(&clock));
        let worker = spawn(&work, |work: WorkQueue<u8>| work.lease().unwrap().done());
        work.add_after(1, Duration::from_secs(1)).unwrap();
        clock.advance(Duration::from_secs(1));
        worker.join().unwrap();
        assert_eq!(work.stats().enqueued, 1);
    });
}

#[test]
fn a_tenant_s_last_worker_is_released_against_an_add_and_a_waiting_worker() {
    bounded_model(|| {
        let one_tenant = Fairness::by(|_: &u8| ()).max_workers(1);
        let work = WorkQueue::with_fairness(QueueOptions::new(), one_tenant);
        work.add(1).unwrap();
        let (lease, held) = (work.lease().unwrap(), Arc::new(AtomicBool::new(true)));
        let worker = spawn(&(work.clone(), held.clone()), |(work, held)| {
            let lease = work.lease().unwrap();
            assert_eq!((*lease, held.load(SeqCst)), (2, false));
            lease.done();
        });
        let adder = spawn(&work, |work| work.add(2).unwrap());
        held.store(false, SeqCst);
        lease.done();
        adder.join().unwrap();
        worker.join().unwrap();
    });
}

#[test]
fn a_write_that_was_seen_in_the_store_can_be_leased_before_its_writer_classifies_it() {
    loom::model(|| {
        let store = store();
        let fifo = store.subscribe_fair(Mode::History, no_backoff(), Fairness::by(|key: &u8| *key));
        let writer = spawn(&store, |store| store.update((1, 0, 0)).unwrap());
        let lease = if store.get(&1).is_some() { fifo.try_lease().ok() } else { fifo.lease().ok() };
        lease.unwrap().done();
        writer.join().unwrap();
        assert!(fifo.try_lease().is_err());
    });
}
