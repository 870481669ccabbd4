//! Races, checked in every interleaving on the shipped code. A lost wake-up shows as a deadlock.
//!
//! `RUSTFLAGS="--cfg deltafifo_loom" cargo test --test loom`
#![cfg(deltafifo_loom)]

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use deltafifo::testing::ManualClock;
use deltafifo::{
    Changes, Closed, Delta, DeltaFifo, Mode, Ordered, QueueOptions, Store, WaitError, WorkQueue,
};
use loom::future::block_on;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicBool, Ordering::SeqCst};
use loom::thread;

const FOREVER: Duration = Duration::MAX;

/// Key, identity, version.
type Obj = (u8, u8, u8);

fn store() -> Store<u8, Obj> {
    Store::keyed_by(|o: &Obj| o.0).identity(|o| o.1).version(|o| o.2).build()
}

fn no_backoff() -> QueueOptions {
    QueueOptions::new().backoff(Duration::ZERO, Duration::ZERO)
}

fn spawn<H: Clone + 'static, R: 'static>(
    handle: &H,
    work: impl FnOnce(H) -> R + 'static,
) -> thread::JoinHandle<R> {
    let handle = handle.clone();
    thread::spawn(move || work(handle))
}

/// For models of three threads that are too large to explore in full.
fn bounded_model(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(3));
    builder.check(model);
}

fn in_keyed_modes(model: fn(Mode)) {
    for mode in [Mode::History, Mode::Coalesce] {
        loom::model(move || model(mode));
    }
}

/// What a consumer ends with. It fails on an impossible step.
fn mirror(pops: impl IntoIterator<Item = Changes<u8, Obj>>) -> Vec<Obj> {
    let mut map = BTreeMap::new();
    for delta in pops.into_iter().flatten() {
        let new = **delta.object();
        match delta {
            Delta::Added(_) => assert_eq!(map.insert(new.0, new), None),
            Delta::Updated { old, .. } => {
                assert_eq!((map.insert(new.0, new), old.1), (Some(*old), new.1))
            }
            Delta::Deleted(_) => assert_eq!(map.remove(&new.0).map(|old| old.1), Some(new.1)),
            Delta::Sync(_) => assert_eq!(map.get(&new.0), Some(&new)),
        }
    }
    map.into_values().collect()
}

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
    in_keyed_modes(|mode| {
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
fn relist_against_write_and_pop() {
    bounded_model(|| {
        let store = store();
        let _ = store.replace([(1, 0, 0), (2, 0, 0), (3, 0, 0)]).unwrap();
        let consumer = spawn(&store.subscribe(Mode::Coalesce), mirror);
        let mut relist = store.relist();
        let writer = spawn(&store, |store| {
            store.update((2, 0, 1)).unwrap();
            store.delete((1, 0, 2)).unwrap();
        });
        relist.push((1, 0, 1)).unwrap();
        let _ = relist.commit().unwrap();
        writer.join().unwrap();
        drop(store);
        assert_eq!(consumer.join().unwrap(), [(2, 0, 1)]);
    });
}

#[test]
fn subscribe_against_write() {
    in_keyed_modes(|mode| {
        let store = store();
        let writer =
            spawn(&store, |store| [0, 1].map(|version| store.update((1, 0, version)).unwrap()));
        let fifo = store.subscribe(mode);
        writer.join().unwrap();
        assert_eq!(mirror(fifo.try_iter()), [(1, 0, 1)]);
    });
}

#[test]
fn sync_signals_against_list_and_pop() {
    bounded_model(|| {
        let store = store();
        let fifo = store.subscribe(Mode::History);
        let on_store =
            spawn(&store.reader(), |store| store.wait_synced(FOREVER).map(|()| store.len()));
        let on_queue = spawn(&fifo, |fifo| {
            block_on(fifo.wait_synced_async(FOREVER)).map(|()| fifo.stats().depth)
        });
        let _ = store.replace([(1, 0, 0)]).unwrap();
        fifo.pop().unwrap();
        assert_eq!((on_store.join().unwrap(), on_queue.join().unwrap()), (Ok(1), Ok(0)));
    });
}

#[test]
fn sync_signal_against_close() {
    loom::model(|| {
        let store = store();
        let waiter = spawn(&store.subscribe(Mode::History), |fifo| fifo.wait_synced(FOREVER));
        drop(store);
        assert_eq!(waiter.join().unwrap(), Err(WaitError::Closed));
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
fn an_index_is_never_behind_a_popped_delta() {
    loom::model(|| {
        let mut builder = Store::keyed_by(|o: &Obj| o.0);
        let by_version = builder.index(|o| [o.2]);
        let store = builder.build();
        store.update((1, 0, 0)).unwrap();
        let fifo = store.subscribe(Mode::History);
        fifo.pop().unwrap();
        let reader = spawn(&(fifo, by_version), |(fifo, by_version)| {
            assert!(by_version.get(&0).iter().all(|o| o.2 == 0));
            fifo.pop().unwrap();
            by_version.values()
        });
        store.update((1, 0, 1)).unwrap();
        assert_eq!(reader.join().unwrap(), [1]);
    });
}

#[test]
fn two_writers_against_one_follower() {
    loom::model(|| {
        let (store, work) = (store(), WorkQueue::new());
        work.follow(&store, |key, _| [*key]);
        let writer = spawn(&store, |store| store.update((1, 0, 0)).unwrap());
        store.update((2, 0, 0)).unwrap();
        writer.join().unwrap();
        assert_eq!(work.stats().depth, 2);
    });
}
