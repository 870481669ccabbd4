//! Memory follows the live keys, and comes back after a burst.

#[cfg(feature = "kube-examples")]
mod manager;
#[cfg(feature = "kube")]
mod packed;

use std::alloc::System;
use std::sync::Mutex;
use std::time::Duration;

use cap::Cap;
use deltafifo::{Fairness, Mode, Ordered, QueueOptions, Store, WorkQueue};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// How many more bytes are allocated after `work` than before.
fn growth(work: impl FnOnce()) -> usize {
    let before = HEAP.allocated();
    work();
    HEAP.allocated().saturating_sub(before)
}

/// The heap is the whole process's, so the tests take turns.
fn alone() -> impl Sized {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

#[test]
fn a_burst_of_keys_leaves_under_a_byte_for_each() {
    const KEYS: u32 = 100_000;
    let _alone = alone();
    let store = Store::keyed_by(|n: &u32| *n).build();
    let (keyed, ordered) = (store.subscribe(Mode::History), store.subscribe(Ordered));
    let kept = growth(|| {
        let peak = growth(|| fill(&store, 0..KEYS));
        assert!(peak > 100 * KEYS as usize);
        // One old key stays, so that nothing can shrink merely by being empty.
        assert!(store.replace([0]).is_ok());
        assert_eq!(keyed.try_iter().count() + ordered.try_iter().count(), 3 * KEYS as usize);
    });
    assert!(kept < KEYS as usize, "{kept} bytes are kept");
}

#[test]
fn indexes_refusals_relists_and_work_queues_give_memory_back() {
    const KEYS: u32 = 10_000;
    let _alone = alone();
    let mut builder = Store::keyed_by(|n: &u32| *n);
    let _index = builder.try_index(|n| if n % 2 == 0 { Ok([0, *n]) } else { Err("odd") });
    let (store, work) =
        (builder.build(), WorkQueue::with_options(QueueOptions::new().max_attempts(1)));
    let kept = growth(|| {
        let relist = store.relist();
        for n in 0..KEYS {
            assert_eq!(store.update(n).is_ok(), n % 2 == 0);
            store.delete_key(&(KEYS + n)).unwrap();
            work.add_after(n, Duration::MAX).unwrap();
        }
        drop(relist);
        assert!(growth(|| assert!(store.replace([0]).is_ok())) == 0);
        work.close();
        drop(std::iter::from_fn(|| work.try_lease().ok()).collect::<Vec<_>>());
        assert_eq!(work.take_parked().len(), KEYS as usize);
    });
    assert!(kept < 30 * KEYS as usize, "{kept} bytes are kept");
}

#[test]
fn a_subscriber_that_never_reads_stays_small_while_another_keeps_up() {
    const WRITES: u32 = 30_000;
    let _alone = alone();
    let store = Store::keyed_by(|n: &u32| n % 100).build();
    let (silent, bounded) =
        (store.subscribe(Mode::Coalesce), store.subscribe(Mode::BoundedHistory(500)));
    let eager = store.subscribe(Ordered);
    let write = |n| {
        store.update(n).unwrap();
        assert_eq!(**eager.try_pop().unwrap()[0].object(), n);
    };
    let at_first = growth(|| (0..WRITES / 10).for_each(write));
    let later = growth(|| (WRITES / 10..WRITES).for_each(write));
    assert!(at_first < 200_000, "{at_first} bytes");
    assert!(later < WRITES as usize / 5, "{later} more bytes");
    for fifo in [silent, bounded] {
        assert!(
            fifo.try_iter().map(|changes| **changes.current().unwrap()).eq(WRITES - 100..WRITES)
        );
    }
}

#[test]
fn keys_that_cancel_out_behind_one_that_stays_leave_nothing() {
    let _alone = alone();
    let store = Store::keyed_by(|n: &u32| *n).build();
    let silent = store.subscribe(Mode::Coalesce);
    store.update(0).unwrap();
    let grown = growth(|| {
        for n in 1..20_000 {
            store.update(n).unwrap();
            store.delete(n).unwrap();
        }
    });
    assert!(grown < 20_000, "{grown} bytes");
    assert_eq!(silent.stats().depth, 1);
}

fn fill(store: &Store<u32, u32>, numbers: std::ops::Range<u32>) {
    numbers.for_each(|n| assert!(store.update(n).is_ok()));
}

#[test]
fn a_key_costs_under_150_bytes_and_no_write_allocates_for_a_whole_table() {
    const KEYS: u32 = 100_000;
    let _alone = alone();
    let store = Store::keyed_by(|n: &u32| *n).version(|n| *n).build();
    let mut largest = 0;
    let mut write = |n| largest = largest.max(growth(|| fill(&store, n..n + 1)));
    let per_key = growth(|| (0..KEYS).for_each(&mut write)) / KEYS as usize;
    let _unread = store.subscribe_with(Mode::History, QueueOptions::new().skip_existing());
    (KEYS..2 * KEYS).for_each(write);
    assert!(per_key < 150, "{per_key} bytes a key");
    assert!(largest < 3 * KEYS as usize, "one write allocated {largest} bytes");
}

#[test]
fn an_old_snapshot_costs_at_most_one_more_copy_which_is_freed_with_it() {
    const KEYS: u32 = 10_000;
    let _alone = alone();
    let mut builder = Store::keyed_by(|n: &u32| n % KEYS);
    let _index = builder.index(|n| [n / 1000]);
    let store = builder.build();
    let full = growth(|| fill(&store, 0..KEYS));
    let kept = growth(|| {
        let mut snapshot = None;
        assert!(growth(|| snapshot = Some(store.snapshot())) < 1000);
        let held = growth(|| fill(&store, KEYS..4 * KEYS));
        // It holds at least each old object with its `Arc`, and the slot that points to that.
        let least = KEYS as usize * (24 + 32);
        assert!(least < held && held <= full, "{held} bytes beside {full}");
        assert!(snapshot.unwrap().iter().map(|(_, n)| **n).eq(0..KEYS));
    });
    assert!(kept < full / 5, "{kept} bytes are kept beside {full}");
}

#[test]
fn an_index_with_many_values_gives_memory_back_when_the_store_shrinks() {
    let _alone = alone();
    let mut builder = Store::keyed_by(|n: &u32| *n);
    let index = builder.index(|n| [n % 20]);
    let store = builder.build();
    let kept = growth(|| {
        // Each value has enough keys for its table to split.
        fill(&store, 0..36_000);
        assert!(store.replace(0..20).is_ok());
    });
    assert_eq!(index.values().len(), 20);
    assert!(kept < 100_000, "{kept} bytes are kept");
}

#[test]
fn late_indexes_partitions_and_waits_that_come_and_go_leave_nothing() {
    let _alone = alone();
    let store = Store::keyed_by(|name: &String| name.clone()).build_partitioned(|name| name);
    let round = |n: u32| {
        let (name, _index) = (n.to_string(), store.add_index(|name| [name.len()]));
        store.add(&name).update(name.clone()).unwrap();
        assert!(store.wait_for_version(&name, "1", Duration::ZERO).is_err());
        assert!(store.remove(&name));
    };
    // A store remembers the names of the last 1,024 partitions that it has lost.
    (0..3000).for_each(round);
    let grown = growth(|| (3000..10_000).for_each(round));
    assert!(grown < 20_000, "{grown} bytes");
}

#[test]
fn drained_queues_give_their_memory_back() {
    let _alone = alone();
    // Below 1,792 keys a queue has one table, and above that it has several.
    for keys in [1700, 1800] {
        let store = Store::keyed_by(|n: &u32| *n).build();
        fill(&store, 0..keys);
        let mut queues = Vec::new();
        let mut peak = 0;
        let kept = growth(|| {
            peak = growth(|| queues.extend((0..20).map(|_| store.subscribe(Mode::Coalesce))));
            queues.iter().for_each(|queue| assert_eq!(queue.try_iter().count(), keys as usize));
        });
        assert!(kept < peak / 12, "{kept} of {peak} bytes are kept");
    }
}

#[test]
fn an_idle_tenant_takes_no_memory() {
    let _alone = alone();
    let work =
        WorkQueue::with_fairness(QueueOptions::new(), Fairness::by(|n: &u32| n / 2).max_workers(1));
    let kept = growth(|| {
        (0..20_000).for_each(|n| work.add(n).unwrap());
        for _ in 0..2 {
            let leases: Vec<_> = std::iter::from_fn(|| work.try_lease().ok()).collect();
            assert_eq!(leases.len(), 10_000);
            leases.into_iter().for_each(deltafifo::Lease::done);
        }
    });
    assert!(kept < 100_000, "{kept} bytes are kept");
}

#[test]
fn a_handle_keeps_nothing_of_a_controller_that_has_stopped() {
    use deltafifo::controller::{Action, Controller};

    let _alone = alone();
    let store = Store::keyed_by(|n: &u32| *n).build();
    assert!(store.replace(0..50_000).is_ok());
    let controller = Controller::new(&store);
    let handle = controller.handle();
    let kept = growth(|| {
        let stopped = controller.run(|key, cx| {
            cx.begin_write(&store).committed(&key, "never");
            if key == 5000 {
                assert!(handle.stop(Duration::MAX).pending > 44_000);
            }
            Ok(Action::Done)
        });
        assert_eq!(stopped, Ok(()));
        (50_000..100_000).for_each(|key| handle.trigger(key));
    });
    assert!(kept < 100_000, "{kept} bytes are kept");
}
