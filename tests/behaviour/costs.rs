//! Costs follow the work, counted in steps on keys and in wake-ups.

use std::sync::atomic::{AtomicU32, Ordering};

use deltafifo::testing::ManualClock;
use deltafifo::{Mode, Ordered, QueueOptions, Store, Syncing, WorkQueue, wait_all_synced_async};

use crate::probe::*;
use crate::support::*;

fn fill(store: &Store<Probe, u32>, len: u32) {
    assert!(store.replace(0..len).unwrap().refused.is_empty());
}

/// Checks that four times the work takes little more than four times the steps.
#[track_caller]
fn assert_linear(cost: impl Fn(u32) -> usize) {
    let (small, large) = (cost(500), cost(2000));
    assert!(small > 0 && large <= 5 * small, "{small} steps, then {large}");
}

#[test]
fn a_resync_a_sweep_and_a_late_index_are_linear() {
    assert_linear(|len| {
        let store = numbers().build();
        let _unread = (store.subscribe(Ordered), store.subscribe(Mode::Coalesce));
        fill(&store, len);
        steps(|| {
            let _index = store.add_index(|n| [n % 3]);
            store.resync().unwrap();
            fill(&store, 0);
        })
    });
}

#[test]
fn taking_a_snapshot_touches_no_key_and_the_next_write_copies_few() {
    let mut builder = numbers();
    let _index = builder.index(|n| [n % 2]);
    let store = builder.build();
    fill(&store, 20_000);
    let mut snapshots = Vec::new();
    assert_eq!(steps(|| snapshots.push(store.snapshot())), 0);
    assert_eq!(steps(|| snapshots.push(snapshots[0].clone())), 0);
    let cost = steps(|| assert!(store.delete(10_000).unwrap()));
    assert!(cost < 300, "{cost} steps");
}

#[test]
fn a_write_goes_ahead_in_the_middle_of_each_long_read() {
    let mut builder = numbers();
    let index = builder.index(|_| [()]);
    let store = builder.build();
    fill(&store, 3);
    let writer = || {
        let (store, next) = (store.clone(), AtomicU32::new(store.len() as u32));
        move || _ = store.update(next.fetch_add(1, Ordering::Relaxed)).unwrap()
    };
    assert_eq!(interrupted(|| store.keys(), writer()).len(), 3);
    assert_eq!(interrupted(|| index.keys(&()), writer()).len(), 6);
    let fifo = interrupted(|| store.subscribe(Ordered), writer());
    assert!(fifo.try_iter().map(|changes| changes.key().0).eq(0..24));
}

#[test]
fn a_write_costs_the_same_however_many_tasks_wait_for_other_things() {
    let cost = |tasks: u32| {
        let store = numbers().version(|&n| n).clock(&ManualClock::new()).build();
        let keys: Vec<_> = (1..=tasks).map(Probe).collect();
        let waits = |key| {
            let version = store.wait_for_version_async(key, "7", PATIENCE);
            [Polled::pending(version), Polled::pending(store.wait_caught_up_async(PATIENCE))]
        };
        let waiting: Vec<_> = keys.iter().flat_map(waits).collect();
        let cost = steps(|| _ = store.update(0).unwrap());
        assert!(!waiting.iter().any(Polled::is_woken));
        cost
    };
    assert_eq!(cost(1), cost(1000));
}

#[test]
fn a_token_that_comes_due_wakes_one_or_two_of_a_thousand_tasks() {
    let clock = ManualClock::new();
    let work = WorkQueue::with_options(QueueOptions::new().clock(&clock).rate_limit(SECOND, 1));
    (0..1000).for_each(|key| work.add(key).unwrap());
    work.lease().unwrap().done();
    let mut tasks: Vec<_> = (0..1000).map(|_| Polled::pending(work.lease_async())).collect();
    for _ in 0..5 {
        clock.advance(SECOND);
        let (mut wakes, mut leases) = (0, 0);
        while let Some(woken) = tasks.iter().position(Polled::is_woken) {
            wakes += 1;
            if let std::task::Poll::Ready(lease) = tasks[woken].poll() {
                lease.unwrap().done();
                tasks.remove(woken);
                leases += 1;
            }
        }
        assert!(leases == 1 && wakes <= 2, "{leases} leases after {wakes} wake-ups");
    }
}

#[test]
fn a_subscription_catches_up_with_writers_that_got_far_ahead() {
    let store = numbers().build();
    fill(&store, 3);
    let writer = store.clone();
    let burst = move || (0..200).for_each(|_| _ = writer.update(writer.len() as u32).unwrap());
    let fifo = interrupted(|| store.subscribe(Ordered), burst);
    assert!(fifo.try_iter().map(|changes| changes.key().0).eq(0..603));
}

#[test]
fn a_wait_for_many_stores_follows_each_one_that_syncs_or_closes() {
    for closes in [false, true] {
        let stores: Vec<_> = (0..100).map(|_| numbers().build()).collect();
        let members: Vec<&dyn Syncing> = stores.iter().map(|store| store as _).collect();
        let mut wait = Polled::pending(wait_all_synced_async(&members, PATIENCE));
        for store in &stores[2..] {
            fill(store, 0);
            assert!(wait.is_woken() && wait.poll().is_pending() && !wait.is_woken());
        }
        if closes {
            stores[1].close();
        } else {
            stores[..2].iter().for_each(|store| fill(store, 0));
        }
        assert_eq!(
            wait.result().map_err(|error| error.behind.len()),
            if closes { Err(2) } else { Ok(()) }
        );
    }
}
