//! What each way of ending a run means for its key.

use super::*;

#[test]
fn a_requeue_runs_after_its_delay_and_the_next_run_cancels_it() {
    let (apps, clock) = listed("a1");
    let mut rig =
        Rig::new(Controller::new(&apps), async |cx| match cx.object().unwrap().version() {
            "1" => Ok(Action::RequeueAfter(60 * SECOND)),
            _ => DONE,
        })
        .after(["a1"]);
    assert_eq!(rig.runs_at(&clock, 60 * SECOND), ["a1"]);
    put(&apps, "a2");
    assert_eq!(rig.runs(), ["a2"]);
    clock.advance(DAY);
    assert_eq!(rig.runs(), NOTHING);
}

#[test]
fn a_failure_backs_off_and_a_success_starts_over() {
    let ((apps, clock), attempts) = (listed("a1"), RefCell::new(Vec::new()));
    let mut rig = Rig::new(Controller::new(&apps).queue(|queue| queue.jitter(0.0)), async |cx| {
        attempts.borrow_mut().push(cx.attempt());
        if cx.attempt() < 4 { Err("no".into()) } else { DONE }
    })
    .after(["a1"]);
    for millis in [5, 10, 20] {
        assert_eq!(rig.runs_at(&clock, millis * MILLI), ["a1"]);
    }
    assert_eq!(rig.explain("a").last_error, None);
    put(&apps, "a2");
    assert_eq!(rig.runs(), ["a2"]);
    assert_eq!(attempts.take(), [1, 2, 3, 4, 1]);
}

#[test]
fn waiting_for_a_store_keeps_the_count_of_failures() {
    let ((apps, clock), runs) = (listed("a1"), Cell::new(0));
    let configs = unlisted("configs", &clock);
    let controller = Controller::new(&apps).queue(|queue| queue.max_attempts(4).jitter(0.0));
    let mut rig = Rig::new(controller, async |cx| {
        if runs.replace(runs.get() + 1) == 2 {
            cx.get(&configs, "c")?;
        }
        Err(format!("attempt {}", cx.attempt()).into())
    })
    .after(["a1"]);
    assert_eq!(rig.runs_at(&clock, 5 * MILLI), ["a1"]);
    assert_eq!(rig.runs_at(&clock, 10 * MILLI), ["a1"]);
    let KeyReport { state, attempts, .. } = rig.explain("a");
    assert_eq!((state, attempts), (KeyState::WaitingForStore, 2));

    list(&configs, "");
    assert_eq!(rig.runs(), ["a1"]);
    assert_eq!(rig.explain("a").last_error.as_deref(), Some("attempt 3"));
    assert_eq!(rig.runs_at(&clock, 20 * MILLI), ["a1"]);
    assert_eq!(rig.explain("a").state, KeyState::Parked);
}

#[test]
fn each_failure_is_reported_and_counted_but_an_unknown_read_is_not() {
    let (apps, clock) = listed("good1 bad1 panics1 waits1 hangs1");
    let (configs, (report, reports)) = (unlisted("configs", &clock), std::sync::mpsc::channel());
    let controller = Controller::new(&apps)
        .timeout(SECOND)
        .queue(|queue| queue.max_attempts(1))
        .on_failure(move |key, failure| {
            report.send(format!("{key}: {}", failure.message())).unwrap();
            quiet_panic("in the callback");
        });
    let mut rig = Rig::new(controller, async |cx| match cx.key().as_str() {
        "bad" => Err("no".into()),
        "panics" => quiet_panic("oops"),
        "waits" => cx.get(&configs, "c").map(|_| DONE)?,
        "hangs" => pending().await,
        _ => DONE,
    });
    assert_eq!(rig.runs().len(), 5);
    assert_eq!(rig.runs_at(&clock, SECOND), NOTHING);
    let reports: Vec<String> = reports.try_iter().collect();
    assert_eq!(reports, ["bad: no", "panics: panicked: oops", "hangs: timed out after 1s"]);
    let stats = rig.handle.stats();
    assert_eq!((stats.runs, stats.failed_runs, stats.parked), (5, 3, 3));
}

#[test]
fn no_change_shortens_the_delay_that_a_failure_asks_for() {
    let (apps, clock) = listed("a1");
    let busy = async |_: &Cx| Err(Failure::retry_after("busy", 30 * SECOND));
    let mut rig = Rig::new(Controller::new(&apps), busy).after(["a1"]);
    put(&apps, "a2");
    assert_eq!(rig.runs_at(&clock, 30 * SECOND), ["a2"]);
}

#[test]
fn a_permanent_failure_is_parked_until_a_change_or_a_resync() {
    let (apps, clock) = listed("a1");
    let invalid = async |_: &Cx| Err(Failure::permanent("invalid"));
    let mut rig = Rig::new(Controller::new(&apps), invalid).after(["a1"]);
    clock.advance(DAY);
    assert_eq!((rig.runs(), rig.explain("a").state), (vec![], KeyState::Parked));
    put(&apps, "a2");
    assert_eq!(rig.runs(), ["a2"]);
    apps.resync().unwrap();
    assert_eq!(rig.runs_at(&clock, SECOND), ["a2"]);
}

#[test]
fn a_panic_fails_only_its_key() {
    let (apps, clock) = listed("a1?handler b1");
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.object().unwrap().check("handler")?;
        DONE
    })
    .after(["a1?handler", "b1"]);
    assert_eq!(rig.explain("a").last_error.as_deref(), Some("panicked: handler blew up"));
    assert_eq!(rig.runs_at(&clock, 5 * MILLI), ["a1?handler"]);
}

#[test]
fn a_handler_is_dropped_at_its_time_out_and_that_is_a_failure() {
    let ((apps, clock), busy) = (listed("a1 b1"), RefCell::new(()));
    let mut rig = Rig::new(Controller::new(&apps).timeout(10 * SECOND), async |cx| {
        assert_eq!(cx.time_left(), Some(10 * SECOND));
        hang_holding(busy.borrow_mut()).await
    })
    .after(["a1"]);
    assert_eq!(rig.runs_at(&clock, 10 * SECOND), ["b1"]);
    let KeyReport { attempts, last_error, .. } = rig.explain("a");
    assert_eq!((attempts, last_error.as_deref()), (1, Some("timed out after 10s")));
    assert_eq!(rig.explain("b").state, KeyState::Running);
}

#[test]
fn a_panic_while_a_cancelled_handler_is_dropped_is_contained() {
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            quiet_panic("in a drop");
        }
    }

    let (apps, clock) = listed("a1 b1");
    let mut rig = Rig::new(Controller::new(&apps).timeout(SECOND), async |cx| {
        if cx.key() == "a" { hang_holding(Bomb).await } else { DONE }
    })
    .after(["a1"]);
    assert_eq!(rig.runs_at(&clock, SECOND), ["b1"]);
}

async fn hang_holding(_held: impl Sized) -> Result<Action, Failure> {
    pending().await
}
