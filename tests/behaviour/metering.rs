//! A named queue publishes client-go's workqueue metrics, and its own.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};

use deltafifo::controller::{Action, Controller};
use deltafifo::testing::ManualClock;
use deltafifo::{Mode, QueueOptions, WorkQueue};
use metrics::*;

use crate::probe::{interrupted, numbers};
use crate::support::*;

/// The latest value of each metric; for a histogram, its sum.
#[derive(Clone, Default)]
pub struct Board(Arc<Mutex<BTreeMap<String, f64>>>);

struct Cell(Board, String);

impl Board {
    fn cell(&self, key: &Key) -> Arc<Cell> {
        let labels: String =
            key.labels().map(|label| format!(" {}={}", label.key(), label.value())).collect();
        Arc::new(Cell(self.clone(), format!("{}{labels}", key.name())))
    }

    fn get(&self, metric: &str) -> f64 {
        self.series(&format!("{metric} name=q"))
    }

    pub fn series(&self, name_and_labels: &str) -> f64 {
        self.0.lock().unwrap()[name_and_labels]
    }
}

impl GaugeFn for Cell {
    fn increment(&self, by: f64) {
        *self.0.0.lock().unwrap().entry(self.1.clone()).or_default() += by;
    }

    fn decrement(&self, by: f64) {
        GaugeFn::increment(self, -by);
    }

    fn set(&self, value: f64) {
        self.0.0.lock().unwrap().insert(self.1.clone(), value);
    }
}

impl CounterFn for Cell {
    fn increment(&self, by: u64) {
        GaugeFn::increment(self, by as f64);
    }

    /// Like an exporter's counter, it never goes down.
    fn absolute(&self, value: u64) {
        let mut board = self.0.0.lock().unwrap();
        let counter = board.entry(self.1.clone()).or_default();
        *counter = counter.max(value as f64);
    }
}

impl HistogramFn for Cell {
    fn record(&self, value: f64) {
        GaugeFn::increment(self, value);
    }
}

impl Recorder for Board {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.cell(key))
    }
}

#[test]
fn the_workqueue_metrics_mean_what_they_do_in_client_go() {
    let (board, clock) = (Board::default(), ManualClock::new());
    let _recorder = set_default_local_recorder(&board);
    let work = WorkQueue::with_options(
        QueueOptions::new().name("q").clock(&clock).backoff(PATIENCE, PATIENCE),
    );
    "abcda".chars().for_each(|key| work.add(key).unwrap());
    clock.advance(SECOND);
    let (first, second) = (work.lease().unwrap(), work.lease().unwrap());
    clock.advance(2 * SECOND);
    let third = work.lease().unwrap();
    first.fail("no");
    clock.advance(SECOND);

    for (metric, value) in [
        ("workqueue_depth", 1.0),
        ("workqueue_adds_total", 4.0),
        ("workqueue_retries_total", 1.0),
        ("workqueue_queue_duration_seconds", 5.0),
        ("workqueue_work_duration_seconds", 2.0),
        ("workqueue_unfinished_work_seconds", 4.0),
        ("workqueue_longest_running_processor_seconds", 3.0),
        ("deltafifo_in_flight", 2.0),
        ("deltafifo_waiting", 1.0),
        ("deltafifo_oldest_age_seconds", 4.0),
    ] {
        assert_eq!(board.get(metric), value, "{metric}");
    }

    drop((work, second, third));
    assert_eq!((board.get("workqueue_depth"), board.get("workqueue_retries_total")), (0.0, 3.0));
    assert!(clock.wait_for_sleeper(std::time::Duration::ZERO).is_err(), "sampling has stopped");
}

#[test]
fn only_a_named_queue_publishes() {
    let (board, (store, clock)) = (Board::default(), timed_store());
    let _recorder = set_default_local_recorder(&board);
    let _unnamed = store.subscribe(Mode::History);
    clock.advance(SECOND);
    assert!(board.0.lock().unwrap().is_empty());

    let _named = store.subscribe_with(Mode::Coalesce, QueueOptions::new().name("q"));
    list(&store, "a1 a'2 b1!index");
    clock.advance(SECOND);
    assert_eq!(board.get("deltafifo_coalesced_total"), 2.0);
}

#[test]
fn sampling_does_not_hold_up_the_clock_while_the_queue_is_locked() {
    let clock = ManualClock::new();
    let store = numbers().clock(&clock).build();
    let metered = store.subscribe_with(Mode::History, QueueOptions::new().name("q"));
    drop(store.replace(0..3));
    let idle = builder().clock(&clock).build();
    let time_out = move || {
        let wait = Polled::pending(idle.wait_synced_async(SECOND));
        clock.advance(SECOND);
        assert!(wait.result().is_err());
    };
    // A lease clones its key under the queue's lock.
    interrupted(|| metered.try_lease().unwrap(), time_out).done();
    assert_eq!(metered.stats().depth, 2);
}

#[test]
fn the_counters_of_a_controller_that_is_rebuilt_under_its_name_go_on_rising() {
    let (board, (store, clock)) = (Board::default(), timed_store());
    let _recorder = set_default_local_recorder(&board);
    let series = |metric: &str| board.series(&format!("{metric} name=q controller=q"));
    let run_and_stop = || {
        let controller = Controller::new(&store).name("q");
        let handle = controller.handle();
        let mut running =
            pin!(controller.run_async(async |_, _| Ok(Action::RequeueAfter(PATIENCE))));
        until("each key has run", || {
            assert!(running.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            clock.advance(SECOND);
            series("deltafifo_waiting") == store.len() as f64
        });
        handle
    };
    list(&store, "a1 b1 c1");
    let _old_handle = run_and_stop();
    clock.advance(SECOND);
    assert_eq!((series("workqueue_adds_total"), series("deltafifo_waiting")), (3.0, 0.0));
    assert!(clock.wait_for_sleeper(std::time::Duration::ZERO).is_err(), "sampling has stopped");

    list(&store, "a1");
    run_and_stop();
    assert_eq!(series("workqueue_adds_total"), 4.0);
}
