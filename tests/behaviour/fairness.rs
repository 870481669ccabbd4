//! With fairness, tenants take turns, and each holds a limited number of workers.

use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};
use std::time::Duration;

use deltafifo::controller::{Action, Controller, KeyState};
use deltafifo::testing::ManualClock;
use deltafifo::{Fairness, Lease, Mode, Priority, QueueOptions, Store, TryError, WorkQueue};

use crate::support::*;

mod model;

/// A tenant, and a number within it.
type Job = (char, u32);

fn by_tenant() -> Fairness<Job> {
    Fairness::by(|job: &Job| job.0)
}

fn work_queue(fairness: Fairness<Job>, jobs: &[Job]) -> WorkQueue<Job> {
    let work = WorkQueue::with_fairness(QueueOptions::new(), fairness);
    jobs.iter().for_each(|&job| work.add(job).unwrap());
    work
}

fn finish<K: Copy>(lease: Lease<K>) -> K {
    let key = *lease;
    lease.done();
    key
}

fn drained(work: &WorkQueue<Job>) -> Vec<Job> {
    std::iter::from_fn(|| work.try_lease().ok().map(finish)).collect()
}

fn listed_jobs() -> Store<Job, Job> {
    let store = Store::keyed_by(|job: &Job| *job).clock(&ManualClock::new()).build();
    assert!(store.replace([]).is_ok());
    store
}

fn poll_often(mut controller: Pin<&mut impl Future>) {
    for _ in 0..100 {
        assert!(controller.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
}

#[test]
fn tenants_take_turns_and_each_keeps_its_own_order() {
    let work =
        work_queue(by_tenant(), &[('a', 1), ('a', 2), ('a', 3), ('b', 2), ('b', 1), ('c', 1)]);
    assert_eq!(drained(&work), [('a', 1), ('b', 2), ('c', 1), ('a', 2), ('b', 1), ('a', 3)]);
}

#[test]
fn a_controller_runs_one_tenant_s_change_right_after_another_s_thousand() {
    let (store, runs) = (listed_jobs(), RefCell::new(Vec::new()));
    let controller = Controller::new(&store).fairness(by_tenant());
    let mut running = pin!(controller.run_async(async |job, _| {
        runs.borrow_mut().push(job);
        Ok(Action::Done)
    }));
    poll_often(running.as_mut());
    (0..1000).for_each(|n| assert!(store.update(('a', n)).is_ok()));
    store.update(('b', 0)).unwrap();
    poll_often(running.as_mut());
    assert_eq!(runs.borrow()[..3], [('a', 0), ('b', 0), ('a', 1)]);
}

#[test]
fn a_delta_queue_takes_turns_among_existing_listed_and_swept_keys() {
    for mode in [Mode::History, Mode::Coalesce] {
        let store = listed_jobs();
        assert!(store.replace((0..1000).map(|n| ('a', n)).chain([('b', 0)])).is_ok());
        let fifo = store.subscribe_fair(mode, QueueOptions::new(), by_tenant());
        let first_three = || -> Vec<Job> {
            fifo.pop_batch(usize::MAX).unwrap()[..3].iter().map(|job| *job.key()).collect()
        };
        assert_eq!(first_three(), [('a', 0), ('b', 0), ('a', 1)]);
        assert!(store.replace((0..1000).map(|n| ('c', n))).is_ok());
        assert_eq!(first_three(), [('c', 0), ('a', 0), ('b', 0)]);
    }
}

#[test]
fn a_key_that_cancels_out_gives_up_its_tenant_s_turn() {
    let store = listed_jobs();
    let fifo = store.subscribe_fair(Mode::Coalesce, QueueOptions::new(), by_tenant());
    for job in [('a', 1), ('b', 1), ('b', 2), ('b', 3), ('c', 1)] {
        store.update(job).unwrap();
    }
    assert!(store.delete(('a', 1)).unwrap() && store.delete(('b', 2)).unwrap());
    assert!(fifo.try_iter().map(|job| *job.key()).eq([('b', 1), ('c', 1), ('b', 3)]));
}

#[test]
fn a_tenant_at_its_limit_waits_whatever_its_priority_and_is_woken_by_a_release() {
    let work = work_queue(by_tenant().max_workers(2), &[('a', 1), ('a', 2), ('b', 1)]);
    let [first, other, _second] = [(); 3].map(|()| work.try_lease().unwrap());
    work.add_with(('a', 3), Duration::ZERO, Priority::High).unwrap();
    let waiting = Polled::pending(work.lease_async());
    other.done();
    assert!(!waiting.is_woken());
    assert_eq!(work.stats().depth, 1);
    first.done();
    assert_eq!(*waiting.result().unwrap(), ('a', 3));
}

#[test]
fn a_closed_queue_drains_within_the_limit_and_a_limit_of_zero_counts_as_one() {
    let work = work_queue(by_tenant().max_workers(0), &[('a', 1), ('a', 2)]);
    work.close();
    let lease = work.try_lease().unwrap();
    assert_eq!(work.try_lease().unwrap_err(), TryError::Empty);
    lease.done();
    assert_eq!(drained(&work), [('a', 2)]);
    assert_eq!(work.try_lease().unwrap_err(), TryError::Closed);
}

#[test]
fn a_tenant_whose_handlers_hang_leaves_workers_for_the_others() {
    let (store, runs) = (listed_jobs(), RefCell::new(Vec::new()));
    assert!(store.replace((0..10).map(|n| ('a', n))).is_ok());
    let controller = Controller::new(&store).workers(3).fairness(by_tenant().max_workers(2));
    let mut running = pin!(controller.run_async(async |job, _| {
        runs.borrow_mut().push(job);
        std::future::pending().await
    }));
    poll_often(running.as_mut());
    store.update(('b', 0)).unwrap();
    poll_often(running.as_mut());
    assert_eq!(*runs.borrow(), [('a', 0), ('a', 1), ('b', 0)]);
}

#[test]
fn a_key_that_waits_for_its_write_holds_none_of_its_tenant_s_workers() {
    let (store, children) = (listed_jobs(), store());
    list(&children, "");
    assert!(store.replace([('a', 1), ('a', 2)]).is_ok());
    let controller = Controller::new(&store).fairness(by_tenant().max_workers(1));
    let handle = controller.handle();
    let mut running = pin!(controller.run_async(async |_, cx| {
        cx.begin_write(&children).committed(&"child".to_owned(), "1");
        Ok(Action::Done)
    }));
    poll_often(running.as_mut());
    for job in [('a', 1), ('a', 2)] {
        assert_eq!(handle.explain(&job).state, KeyState::WaitingForWrite);
    }
}

#[test]
fn the_keys_whose_tenant_function_panics_form_one_tenant() {
    let fairness =
        Fairness::by(|job: &Job| if job.0 == 'a' { job.0 } else { quiet_panic("no tenant") });
    let work = work_queue(fairness, &[('x', 1), ('y', 1), ('a', 1), ('a', 2)]);
    assert_eq!(drained(&work), [('x', 1), ('a', 1), ('y', 1), ('a', 2)]);
}

#[test]
fn the_tenant_function_may_use_the_store_and_the_queue() {
    let (store, slot) = (listed_jobs(), Arc::new(OnceLock::new()));
    let (reader, queue) = (store.reader(), Arc::downgrade(&slot));
    let fairness = Fairness::by(move |job: &Job| {
        let slot: Arc<OnceLock<deltafifo::DeltaFifo<Job, Job>>> = queue.upgrade().unwrap();
        assert_eq!(slot.get().unwrap().stats().writes, 3);
        reader.get(job).unwrap().0
    });
    let fifo =
        slot.get_or_init(|| store.subscribe_fair(Mode::History, QueueOptions::new(), fairness));
    assert!(store.replace([('a', 1), ('a', 2), ('b', 1)]).is_ok());
    assert!(fifo.try_iter().map(|job| *job.key()).eq([('a', 1), ('b', 1), ('a', 2)]));
}

#[test]
fn the_tenant_function_runs_once_for_each_add_and_never_for_a_hand_out() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let fairness = Fairness::by(move |job: &Job| {
        counter.fetch_add(1, Ordering::Relaxed);
        job.1
    });
    let jobs: Vec<Job> = (0..10_000).map(|n| ('a', n)).collect();
    let store = listed_jobs();
    let fifo = store.subscribe_fair(Mode::History, QueueOptions::new(), fairness.clone());
    assert!(store.replace(jobs.clone()).is_ok());
    let work = work_queue(fairness, &jobs);
    assert_eq!(calls.load(Ordering::Relaxed), 20_000);
    assert_eq!((drained(&work), fifo.try_iter().count()), (jobs, 10_000));
    assert_eq!(calls.load(Ordering::Relaxed), 20_000);
}

#[test]
fn threads_never_exceed_a_tenant_s_limit_and_finish_every_key() {
    let work = WorkQueue::with_fairness(
        QueueOptions::new(),
        Fairness::by(|n: &usize| n % 3).max_workers(2),
    );
    let (held, finished) = ([const { AtomicUsize::new(0) }; 3], AtomicUsize::new(0));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..3000).for_each(|n| work.add(n).unwrap());
            work.close();
        });
        work.run(8, |n| {
            let others = held[n % 3].fetch_add(1, Ordering::SeqCst);
            std::thread::yield_now();
            held[n % 3].fetch_sub(1, Ordering::SeqCst);
            finished.fetch_add(usize::from(others < 2), Ordering::SeqCst);
            anyhow::Ok(())
        });
    });
    assert_eq!(finished.into_inner(), 3000);
}

#[test]
fn a_store_s_stats_include_its_fair_queues() {
    let store = Store::keyed_by(|job: &Job| *job).build();
    let _fifo = store.subscribe_fair(Mode::Coalesce, QueueOptions::new(), by_tenant());
    store.update(('a', 1)).unwrap();
    assert_eq!(store.stats().depth, 1);
}
