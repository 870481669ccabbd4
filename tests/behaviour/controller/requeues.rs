//! Runs that a handler asks for without failing.

use super::*;

#[test]
fn spread_requeues_of_keys_that_were_listed_together_do_not_come_together() {
    let (apps, clock) = timed_store();
    assert!(apps.replace((0..1000).map(|n| Obj(format!("k{n}k1")))).is_ok());
    let mut rig =
        Rig::new(Controller::new(&apps), async |_| Ok(Action::RequeueSpread(300 * SECOND)));
    assert_eq!(rig.runs().len(), 1000);
    let next_second = |_| {
        clock.advance(SECOND);
        rig.runs().len()
    };
    let runs: Vec<usize> = (0..1000).map(next_second).collect();
    assert_eq!([&runs[..269], &runs[269..330]].map(|span| span.iter().sum::<usize>()), [0, 1000]);
    assert!(runs.iter().all(|&runs| runs < 50), "{runs:?}");
}

#[test]
fn not_ready_waits_longer_each_time_and_counts_no_failure() {
    let ((apps, clock), is_ready) = (listed("a1"), Cell::new(false));
    let controller = Controller::new(&apps)
        .queue(|queue| queue.backoff(MILLI, 6 * SECOND).jitter(0.0).max_attempts(1))
        .on_failure(|_, failure| panic!("{failure:?}"));
    let mut rig =
        Rig::new(controller, async |_| if is_ready.get() { DONE } else { Ok(Action::NotReady) })
            .after(["a1"]);
    for seconds in [1, 2, 4, 6, 6] {
        assert_eq!(rig.runs_at(&clock, seconds * SECOND), ["a1"]);
    }
    let KeyReport { state, attempts, last_error, .. } = rig.explain("a");
    assert_eq!((state, attempts, last_error), (KeyState::Delayed, 0, None));
    assert_eq!((rig.handle.stats().failed_runs, rig.handle.stats().retries), (0, 0));

    is_ready.set(true);
    put(&apps, "a2");
    assert_eq!(rig.runs(), ["a2"]);
    is_ready.set(false);
    put(&apps, "a3");
    assert_eq!(rig.runs(), ["a3"]);
    assert_eq!(rig.runs_at(&clock, SECOND), ["a3"]);
}

#[test]
fn a_clean_up_that_is_not_ready_gets_the_same_deletion_again() {
    let ((apps, clock), is_ready) = (listed("a1"), Cell::new(false));
    let controller = Controller::new(&apps).queue(|queue| queue.jitter(0.0));
    let mut rig = Rig::new(controller, async |cx| match cx.deleted() {
        Some(_) if !is_ready.replace(true) => Ok(Action::NotReady),
        _ => DONE,
    })
    .after(["a1"]);
    delete(&apps, "a2");
    assert_eq!(rig.runs(), ["deleted a2"]);
    assert_eq!(rig.runs_at(&clock, SECOND), ["deleted a2"]);
    rig.assert_forgotten("a");
}

#[cfg(feature = "metrics")]
#[test]
fn not_ready_is_no_error_in_the_metrics() {
    let board = crate::metering::Board::default();
    let _recorder = metrics::set_default_local_recorder(&board);
    let (apps, _) = listed("a1");
    let _rig = Rig::new(Controller::new(&apps), async |_| Ok(Action::NotReady)).after(["a1"]);
    let series = ["errors_total controller=obj", "total controller=obj result=requeue"];
    let counts = series.map(|name| board.series(&format!("controller_runtime_reconcile_{name}")));
    assert_eq!(counts, [0.0, 1.0]);
}
