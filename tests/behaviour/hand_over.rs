//! Changes wait in a queue's inbox until a consumer comes, which no caller can tell.

use std::sync::Arc;
use std::thread;

use deltafifo::testing::ManualClock;
use deltafifo::{Mode, Ordered, QueueOptions, Store};

use crate::probe::*;
use crate::support::*;

#[test]
fn a_write_does_no_work_on_the_keys_of_a_queue_that_nobody_waits_for() {
    let cost = |has_queue: bool| {
        let store = numbers().build();
        let _fifo = has_queue.then(|| store.subscribe(Mode::History));
        steps(|| (0..100).for_each(|n| _ = store.update(n % 3).unwrap()))
    };
    assert_eq!(cost(true), cost(false));
}

#[test]
fn a_change_counts_from_its_write_and_not_from_the_consumers_next_look() {
    let clock = ManualClock::new();
    let store = Store::keyed_by(|n: &u32| *n).clock(&clock).build();
    let debounced = QueueOptions::new().debounce(3 * SECOND, 9 * SECOND);
    let (ordered, keyed) =
        (store.subscribe(Ordered), store.subscribe_with(Mode::Coalesce, debounced));
    for n in [1, 2] {
        store.update(n).unwrap();
        clock.advance(2 * SECOND);
    }
    assert_eq!(Vec::from_iter(keyed.try_iter().map(|it| *it.key())), [1]);
    assert_eq!(*ordered.try_pop().unwrap().key(), 1);
    assert_eq!(ordered.stats().oldest_age, Some(2 * SECOND));
}

#[test]
fn an_unread_coalescing_queue_holds_few_old_states_and_a_closed_one_none() {
    for (is_closed, most) in [(false, 65), (true, 1)] {
        let (store, alive) = (Store::keyed_by(|_: &Arc<()>| 0).build(), Arc::new(()));
        let fifo = store.subscribe(Mode::Coalesce);
        is_closed.then(|| fifo.close());
        for _ in 0..1000 {
            store.update(Arc::clone(&alive)).unwrap();
            assert!(Arc::strong_count(&alive) - 1 <= most);
        }
    }
}

#[test]
fn writes_go_on_while_a_consumer_is_stuck_inside_its_queue() {
    let store = numbers().build();
    let fifo = store.subscribe(Mode::Coalesce);
    store.update(0).unwrap();
    let writer = store.clone();
    // A lease clones its key under the queue's lock.
    let burst = move || (1..5000).for_each(|n| _ = writer.update(n).unwrap());
    interrupted(|| fifo.try_lease().unwrap(), burst).done();
    assert!(fifo.try_iter().map(|it| it.key().0).eq(1..5000));
}

#[test]
fn consumers_that_pause_under_load_get_every_change_once_and_in_order() {
    let store = Store::keyed_by(|n: &u32| *n).build();
    let fifo = store.subscribe(Ordered);
    let consumers = [(); 3].map(|()| {
        let fifo = fifo.clone();
        thread::spawn(move || Vec::from_iter(fifo.iter().map(|it| *it.key())))
    });
    (0..50_000).for_each(|n| _ = store.update(n).unwrap());
    fifo.wait_idle(PATIENCE).unwrap();
    drop(store);
    let popped = consumers.map(|consumer| consumer.join().unwrap());
    assert!(popped.iter().all(|keys| keys.is_sorted()));
    let mut all = popped.concat();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..50_000));
}

/// Any call but a pop moves the inbox into the queue. A pop alone takes its change straight from there.
#[test]
fn an_ordered_queue_that_is_only_popped_equals_one_that_is_looked_at() {
    for seed in 0..200 {
        let (mut rng, (store, _clock)) = (fastrand::Rng::with_seed(seed), timed_store());
        let [popped, inspected] = [(); 2].map(|()| store.subscribe(Ordered));
        for version in 0..60 {
            let object = obj(&format!("{}{version}", rng.choice(["a", "a'", "b"]).unwrap()));
            match rng.u8(..12) {
                0..4 => _ = store.update(object),
                4 => _ = store.delete(object),
                5 => _ = store.resync(),
                6 => _ = store.replace([object]),
                7 if version > 50 => store.close(),
                _ => {
                    _ = inspected.stats();
                    assert_eq!(popped.try_pop(), inspected.try_pop(), "seed {seed}");
                }
            }
            if rng.u8(..20) == 0 {
                assert_eq!(popped.has_synced(), inspected.has_synced(), "seed {seed}");
                assert_eq!(popped.stats(), inspected.stats(), "seed {seed}");
            }
        }
    }
}
