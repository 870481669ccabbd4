//! Jitter spreads the retries of keys that fail together.

use std::cell::Cell;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use deltafifo::controller::{Action, Controller, Failure};
use deltafifo::testing::ManualClock;
use deltafifo::{Mode, QueueOptions, Store, WorkQueue};

use crate::support::*;

/// Fails 100 keys once, with a backoff of 100 s, and returns the second in which each is due.
fn retry_times(options: QueueOptions) -> Vec<u64> {
    let clock = ManualClock::new();
    let work = WorkQueue::with_options(options.clock(&clock).backoff(100 * SECOND, 100 * SECOND));
    (0..100).for_each(|key| work.add(key).unwrap());
    let leases: Vec<_> = (0..100).map(|_| work.try_lease().unwrap()).collect();
    leases.into_iter().for_each(|lease| lease.fail("no"));
    let mut times = vec![u64::MAX; 100];
    for second in 0..=100 {
        while let Ok(lease) = work.try_lease() {
            times[*lease] = second;
            lease.done();
        }
        clock.advance(SECOND);
    }
    times
}

/// Fails 1,000 keys for half an hour. Returns the most runs in one second after five minutes.
fn busiest_second(configure: impl FnOnce(QueueOptions) -> QueueOptions) -> u32 {
    let (clock, runs) = (ManualClock::new(), Cell::new(0));
    let store = Store::keyed_by(|n: &u32| *n).clock(&clock).build();
    assert!(store.replace(0..1000).is_ok());
    let mut running = pin!(Controller::new(&store).queue(configure).run_async(async |_, _| {
        runs.set(runs.get() + 1);
        Err::<Action, Failure>("the database is down".into())
    }));
    let runs_in_a_second = |_| {
        // The controller yields between runs, so it is at rest once several polls run nothing.
        let mut quiet_polls = 0;
        while quiet_polls < 4 {
            let before = runs.get();
            assert!(running.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            quiet_polls = if runs.get() == before { quiet_polls + 1 } else { 0 };
        }
        clock.advance(SECOND);
        runs.take()
    };
    let seconds: Vec<u32> = (0..1800).map(runs_in_a_second).collect();
    assert!(seconds[300..].iter().sum::<u32>() >= 2000, "each key is still retried");
    seconds[300..].iter().copied().max().unwrap()
}

#[test]
fn a_controller_spreads_the_retries_of_a_thousand_keys_that_fail_together() {
    let busiest = busiest_second(|queue| queue);
    assert!(busiest < 250, "{busiest} retries in one second");
}

#[test]
fn a_controller_can_turn_jitter_off() {
    assert_eq!(busiest_second(|queue| queue.jitter(0.0)), 1000);
}

#[test]
fn a_work_queue_has_no_jitter_unless_it_asks() {
    assert_eq!(retry_times(QueueOptions::new()), [100; 100]);
}

#[test]
fn jitter_takes_off_up_to_its_fraction_and_repeats_on_a_manual_clock() {
    let times = retry_times(QueueOptions::new().jitter(0.5));
    assert!(times.iter().all(|time| (50..=100).contains(time)), "{times:?}");
    assert!(times.iter().any(|&time| time < 60) && times.iter().any(|&time| time > 90));
    assert_eq!(retry_times(QueueOptions::new().jitter(0.5)), times);
}

#[test]
fn a_fraction_out_of_range_counts_as_the_nearest_one() {
    for off in [-1.0, f64::NAN, f64::NEG_INFINITY] {
        assert_eq!(retry_times(QueueOptions::new().jitter(off)), [100; 100]);
    }
    let full = retry_times(QueueOptions::new().jitter(1.0));
    assert_eq!(retry_times(QueueOptions::new().jitter(f64::INFINITY)), full);
}

#[test]
fn jitter_leaves_a_requested_delay_exact_and_survives_an_endless_backoff() {
    let clock = ManualClock::new();
    let options = QueueOptions::new().jitter(1.0).backoff(Duration::MAX, Duration::MAX);
    let work = WorkQueue::with_options(options.clock(&clock));
    work.add_after("a", 100 * SECOND).unwrap();
    clock.advance(100 * SECOND - Duration::from_nanos(1));
    assert!(work.try_lease().is_err());
    clock.advance(Duration::from_nanos(1));
    work.try_lease().unwrap().fail("no");
    assert_eq!(work.stats().waiting, 1);
}

#[test]
fn a_delta_queue_has_jitter_too() {
    let (store, clock) = timed_store();
    let options = QueueOptions::new().jitter(1.0).backoff(2 * SECOND, 2 * SECOND);
    let fifo = store.subscribe_with(Mode::Coalesce, options);
    for n in 0..100 {
        put(&store, &format!("k{n}k1"));
        fifo.try_lease().unwrap().fail("no");
    }
    clock.advance(SECOND);
    assert!((25..75).contains(&fifo.stats().depth));
}
