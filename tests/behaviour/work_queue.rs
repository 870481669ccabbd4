//! The queue of keys: de-duplication, exclusion, delay, cancel, priority, rate and drain.

use std::sync::Arc;
use std::time::Duration;

use deltafifo::testing::ManualClock;
use deltafifo::{Closed, Priority, QueueOptions, TimedOut, WorkQueue};

use crate::support::*;

fn queue(options: QueueOptions) -> (WorkQueue<char>, ManualClock) {
    let clock = ManualClock::new();
    (WorkQueue::with_options(options.clock(&clock)), clock)
}

fn add(work: &WorkQueue<char>, keys: &str) {
    keys.chars().for_each(|key| work.add(key).unwrap());
}

fn finish_all(work: &WorkQueue<char>) -> String {
    let finish = |lease: deltafifo::Lease<char>| {
        let key = *lease;
        lease.done();
        key
    };
    std::iter::from_fn(|| work.try_lease().ok()).map(finish).collect()
}

#[test]
fn a_queued_key_is_queued_once_and_keeps_its_place() {
    let work = WorkQueue::default();
    add(&work, "abab");
    let stats = work.stats();
    assert_eq!((stats.depth, stats.writes, stats.coalesced), (2, 4, 2));
    assert_eq!(finish_all(&work), "ab");
}

#[test]
fn a_key_that_is_added_while_lent_comes_once_more_after_the_lease() {
    let work = WorkQueue::new();
    add(&work, "a");
    let lease = work.lease().unwrap();
    add(&work, "aa");
    assert_eq!(finish_all(&work), "");
    lease.done();
    assert_eq!(finish_all(&work), "a");
}

#[test]
fn delayed_keys_come_in_the_order_of_their_deadlines() {
    let (work, clock) = queue(QueueOptions::new());
    for (key, seconds) in [('a', 9), ('b', 3), ('c', 2), ('d', 3)] {
        work.add_after(key, seconds * SECOND).unwrap();
    }
    assert_eq!((finish_all(&work), work.wait_idle(Duration::ZERO)), (String::new(), Ok(())));
    clock.advance(3 * SECOND);
    assert_eq!(finish_all(&work), "cbd");
    clock.advance(6 * SECOND);
    assert_eq!(finish_all(&work), "a");
}

#[test]
fn of_two_delays_the_earlier_holds() {
    for delays in [[1, 5], [5, 1]] {
        let (work, clock) = queue(QueueOptions::new());
        delays.into_iter().for_each(|seconds| work.add_after('a', seconds * SECOND).unwrap());
        clock.advance(SECOND);
        assert_eq!(finish_all(&work), "a");
        clock.advance(9 * SECOND);
        assert_eq!(finish_all(&work), "");
    }
}

#[test]
fn a_handler_can_ask_for_its_own_key_later() {
    let (work, clock) = queue(QueueOptions::new());
    add(&work, "a");
    let lease = work.lease().unwrap();
    work.add_after('a', SECOND).unwrap();
    lease.done();
    let waiter = Polled::pending(work.lease_async());
    clock.advance(SECOND);
    assert_eq!(*waiter.result().unwrap(), 'a');
}

#[test]
fn a_cancelled_key_is_forgotten_wherever_it_is() {
    let (work, clock) = queue(QueueOptions::new().max_attempts(1));
    add(&work, "pl");
    work.lease().unwrap().fail("no");
    let lent = work.lease().unwrap();
    add(&work, "lr");
    work.add_after('d', SECOND).unwrap();
    assert_eq!(
        "plrdx".chars().map(|key| work.cancel(&key)).collect::<Vec<_>>(),
        [true, true, true, true, false]
    );
    lent.fail("too late");
    clock.advance(9 * SECOND);
    assert_eq!((finish_all(&work), work.parked()), (String::new(), vec![]));
}

#[test]
fn higher_priorities_go_first_and_a_priority_only_rises() {
    let work = WorkQueue::new();
    for (key, priority) in [
        ('l', Priority::Low),
        ('r', Priority::Low),
        ('n', Priority::Normal),
        ('h', Priority::High),
        ('r', Priority::High),
        ('h', Priority::Low),
    ] {
        work.add_with(key, Duration::ZERO, priority).unwrap();
    }
    assert_eq!(finish_all(&work), "hrnl");
}

#[test]
fn the_rate_limit_allows_a_burst_and_saves_up_no_more() {
    let (work, clock) = queue(QueueOptions::new().rate_limit(SECOND, 2));
    add(&work, "abcdefg");
    assert_eq!(finish_all(&work), "ab");
    clock.advance(SECOND);
    assert_eq!(finish_all(&work), "c");
    clock.advance(60 * SECOND);
    assert_eq!(finish_all(&work), "de");
}

#[test]
fn ten_thousand_failures_stay_at_the_cap() {
    let (work, clock) = queue(QueueOptions::new());
    add(&work, "a");
    for attempt in 1..=10_000 {
        let lease = work.try_lease().unwrap();
        assert_eq!(lease.attempt(), attempt);
        lease.fail("no");
        clock.advance(
            Duration::from_millis(5 << (attempt - 1).min(20)).min(1000 * SECOND)
                - Duration::from_nanos(1),
        );
        assert!(work.try_lease().is_err());
        clock.advance(Duration::from_nanos(1));
    }
}

#[test]
fn the_longest_durations_mean_never() {
    let (work, clock) = queue(QueueOptions::new().backoff(Duration::MAX, Duration::MAX));
    add(&work, "a");
    work.lease().unwrap().fail("no");
    work.add_after('b', Duration::MAX).unwrap();
    clock.advance(Duration::MAX);
    clock.advance(Duration::MAX);
    assert_eq!((finish_all(&work), work.stats().waiting), (String::new(), 2));
    work.close();
    assert_eq!(finish_all(&work), "ab");

    let real = WorkQueue::with_options(QueueOptions::new().rate_limit(Duration::MAX, 1));
    add(&real, "ab");
    real.add_after('c', Duration::MAX).unwrap();
    assert_eq!(finish_all(&real), "a");
}

#[test]
fn close_does_not_wait_and_refuses_more() {
    let work = WorkQueue::new();
    add(&work, "ab");
    let _lent = work.lease().unwrap();
    work.close();
    assert_eq!((work.add('c'), work.is_closed()), (Err(Closed), true));
    assert_eq!(work.drain(Duration::ZERO), Err(TimedOut));
    assert_eq!(finish_all(&work), "b");
}

#[test]
fn every_drain_returns_and_only_when_all_work_is_finished() {
    let work = WorkQueue::new();
    add(&work, "ab");
    let lent = work.lease().unwrap();
    add(&work, "a");
    let drains = [(); 2].map(|()| Polled::pending(work.drain_async(Duration::MAX)));
    assert_eq!(finish_all(&work), "b");
    lent.done();
    assert!(!drains.iter().any(Polled::is_woken));
    assert_eq!(finish_all(&work), "a");
    assert_eq!(drains.map(Polled::result), [Ok(()); 2]);
}

#[test]
fn nothing_is_kept_of_a_finished_key() {
    let (work, key) = (WorkQueue::new(), Arc::new(7));
    work.add_after(key.clone(), PATIENCE).unwrap();
    work.add(key.clone()).unwrap();
    work.lease().unwrap().done();
    assert_eq!(Arc::strong_count(&key), 1);
}
