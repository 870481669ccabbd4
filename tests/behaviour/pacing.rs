//! When a key runs: backoff and its floor, parking, debounce, aging and the rate limit.

use std::time::Duration;

use deltafifo::testing::ManualClock;
use deltafifo::{Mode, Priority, QueueOptions, WorkQueue};

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

fn slow_retries() -> QueueOptions {
    QueueOptions::new().backoff(MINUTE, MINUTE)
}

fn work_queue<K: deltafifo::Key>(options: QueueOptions) -> (WorkQueue<K>, ManualClock) {
    let clock = ManualClock::new();
    (WorkQueue::with_options(options.clock(&clock)), clock)
}

/// Moves the clock a second at a time until `is_ready`, and returns how many that took.
fn seconds_until(clock: &ManualClock, is_ready: impl Fn() -> bool) -> usize {
    (0..1000).take_while(|_| !is_ready()).map(|_| clock.advance(SECOND)).count()
}

fn seconds_until_ready<K: deltafifo::Key>(work: &WorkQueue<K>, clock: &ManualClock) -> usize {
    seconds_until(clock, || work.stats().depth > 0)
}

#[test]
fn a_delayed_add_does_not_keep_a_failing_key_from_parking() {
    let (work, clock) = work_queue(QueueOptions::new().max_attempts(3));
    work.add('a').unwrap();
    while let Ok(lease) = work.try_lease() {
        assert!(lease.attempt() <= 3);
        work.add_after('a', 60 * MINUTE).unwrap();
        lease.fail("no");
        clock.advance(SECOND);
    }
    clock.advance(120 * MINUTE);
    assert_eq!((work.parked()[0].attempts, work.stats().depth), (3, 0));
}

#[test]
fn rounds_of_add_fail_and_delete_leave_a_bounded_number_of_deltas() {
    for mode in [Mode::Coalesce, Mode::BoundedHistory(0)] {
        let store = store();
        let fifo = store.subscribe(mode);
        for round in 0..1000 {
            put(&store, &format!("a{round}"));
            fifo.try_lease().unwrap().fail("no");
            store.delete_key("a").unwrap();
        }
        assert_eq!(fifo.popped(), ["tombstone a0", "tombstone a999"]);
    }
}

#[test]
fn a_resync_does_not_end_a_backoff_even_from_within_the_lease() {
    for mode in [Mode::History, Mode::Coalesce] {
        let (store, clock) = timed_store();
        let fifo = store.subscribe_with(mode, slow_retries());
        put(&store, "a1");
        fifo.try_lease().unwrap().fail("no");
        store.resync().unwrap();
        assert_eq!(seconds_until(&clock, || fifo.stats().depth > 0), 60);

        let lease = fifo.try_lease().unwrap();
        store.resync().unwrap();
        lease.fail("no");
        assert_eq!(seconds_until(&clock, || fifo.stats().depth > 0), 60);
    }
}

#[test]
fn a_resync_during_the_last_attempt_earns_none_but_the_next_retries_the_parked_key() {
    for mode in [Mode::History, Mode::Coalesce] {
        let store = store();
        let fifo = store.subscribe_with(mode, slow_retries().max_attempts(1));
        put(&store, "a1");
        let lease = fifo.try_lease().unwrap();
        store.resync().unwrap();
        lease.fail("no");
        assert_eq!(fifo.parked().len(), 1);
        store.resync().unwrap();
        assert_eq!(fifo.popped(), ["add a1"]);
    }
}

#[test]
fn a_resync_through_a_follower_keeps_a_backoff_and_retries_a_parked_key() {
    let (store, (work, clock)) = (store(), work_queue(slow_retries().max_attempts(3)));
    work.follow(&store, |key, _| [key.clone()]);
    put(&store, "a1");
    work.try_lease().unwrap().fail("no");
    store.resync().unwrap();
    assert_eq!(seconds_until_ready(&work, &clock), 60);

    let lease = work.try_lease().unwrap();
    store.resync().unwrap();
    lease.fail("no");
    assert_eq!(seconds_until_ready(&work, &clock), 60);

    work.try_lease().unwrap().fail("no");
    assert_eq!(work.parked().len(), 1);
    store.resync().unwrap();
    assert_eq!(work.try_lease().unwrap().attempt(), 4);
}

#[test]
fn the_longest_interval_allows_only_the_burst() {
    let options = || QueueOptions::new().rate_limit(Duration::MAX, 2);
    let ((work, clock), store) = (work_queue(options()), store());
    (0..5000).for_each(|key| work.add(key).unwrap());
    clock.advance(1000 * MINUTE);
    assert_eq!(std::iter::from_fn(|| work.try_lease().ok()).map(|it| it.done()).count(), 2);

    let ordered = store.subscribe_with(deltafifo::Ordered, options());
    put(&store, "a1 b1 c1");
    assert_eq!(ordered.popped(), ["add a1", "add b1"]);
}

#[test]
fn a_change_shortens_a_backoff_only_to_the_floor() {
    let (work, clock) = work_queue(slow_retries().backoff_floor(5 * SECOND).max_attempts(4));
    work.add('a').unwrap();
    let lease = work.try_lease().unwrap();
    work.add('a').unwrap();
    lease.fail("no");
    assert_eq!(seconds_until_ready(&work, &clock), 5, "after a change during the lease");

    for (pause, wait) in [(2, 3), (10, 0), (1, 4)] {
        work.try_lease().unwrap().fail("no");
        clock.advance(pause * SECOND);
        work.add('a').unwrap();
        assert_eq!(seconds_until_ready(&work, &clock), wait, "after a pause of {pause}");
    }

    work.try_lease().unwrap().done();
    work.add('a').unwrap();
    assert_eq!(seconds_until_ready(&work, &clock), 0, "after a success");
}

#[test]
fn the_floor_does_not_lengthen_a_backoff() {
    let (work, clock) =
        work_queue(QueueOptions::new().backoff(SECOND, SECOND).backoff_floor(MINUTE));
    work.add('a').unwrap();
    work.try_lease().unwrap().fail("no");
    work.add('a').unwrap();
    assert_eq!(seconds_until_ready(&work, &clock), 1);
}

#[test]
fn a_burst_is_handed_out_once_after_it_has_gone_quiet() {
    let (store, clock) = timed_store();
    let fifo =
        store.subscribe_with(Mode::Coalesce, QueueOptions::new().debounce(2 * SECOND, MINUTE));
    for object in ["a1", "a2", "a3"] {
        put(&store, object);
        clock.advance(SECOND);
    }
    assert!(fifo.wait_idle(Duration::ZERO).is_err(), "a debounced change is unfinished work");
    assert_eq!(seconds_until(&clock, || fifo.stats().depth > 0), 1);
    assert_eq!(fifo.popped(), ["add a3"]);
    store.resync().unwrap();
    assert_eq!(fifo.popped(), ["sync a3"]);
}

#[test]
fn a_key_that_keeps_changing_runs_at_each_debounce_limit() {
    let (work, clock) = work_queue(QueueOptions::new().debounce(2 * SECOND, 5 * SECOND));
    let runs_after = |_: &u32| {
        work.add('a').unwrap();
        clock.advance(SECOND);
        work.try_lease().map(|lease| lease.done()).is_ok()
    };
    assert_eq!(Vec::from_iter((1..=16).filter(runs_after)), [5, 10, 15]);
}

#[test]
fn a_change_to_a_failing_key_is_not_debounced() {
    let (work, clock) = work_queue(slow_retries().debounce(5 * SECOND, MINUTE).max_attempts(2));
    for wait in [5, 0, 0] {
        work.add('a').unwrap();
        assert_eq!(seconds_until_ready(&work, &clock), wait);
        work.try_lease().unwrap().fail("no");
    }
}

#[test]
fn keys_that_have_aged_take_turns_with_a_higher_priority() {
    let order = |options| {
        let (work, clock) = work_queue(options);
        let add = |keys: &str, priority| {
            keys.chars().for_each(|key| work.add_with(key, Duration::ZERO, priority).unwrap());
        };
        add("xy", Priority::Low);
        clock.advance(MINUTE);
        add("z", Priority::Low);
        add("ABCD", Priority::High);
        let leases = Vec::from_iter(std::iter::from_fn(|| work.try_lease().ok()));
        leases.iter().map(|lease| **lease).collect::<String>()
    };
    assert_eq!(order(QueueOptions::new().priority_aging(MINUTE)), "AxByCDz");
    assert_eq!(order(QueueOptions::new()), "ABCDxyz");
}
