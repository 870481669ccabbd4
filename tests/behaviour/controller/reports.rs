//! The reason, the attempts and the rate of runs that are reported for a key.

use super::*;

#[test]
fn only_the_items_of_the_first_list_have_it_as_their_reason() {
    let (apps, _) = timed_store();
    let rig = Rig::idle(Controller::new(&apps)).after([]);
    let mut first = apps.relist();
    first.push(obj("listed1")).unwrap();
    put(&apps, "live1");
    drop(first.commit().unwrap());
    list(&apps, "listed1 live1 relisted1");
    assert_eq!(
        ["listed", "live", "relisted"].map(|key| rig.explain(key).reason.unwrap()),
        [Reason::FirstList, Reason::Added, Reason::Added]
    );
}

#[test]
fn a_key_that_waits_for_a_store_takes_a_real_change_as_its_reason() {
    let (apps, clock) = listed("a1");
    let configs = unlisted("configs", &clock);
    let rig = Rig::new(Controller::new(&apps), async |cx| cx.get(&configs, "c").map(|_| DONE)?)
        .after(["a1"]);
    put(&configs, "c1");
    assert!(matches!(rig.explain("a").reason, Some(Reason::Read(_))), "{:?}", rig.explain("a"));
}

#[test]
fn a_retry_that_is_running_shows_the_failures_before_it() {
    let ((apps, clock), runs) = (listed("a1"), Cell::new(0));
    let mut rig = Rig::new(Controller::new(&apps), async |_| match runs.replace(runs.get() + 1) {
        0 | 1 => Err("no".into()),
        _ => pending().await,
    })
    .after(["a1"]);
    for _ in 0..2 {
        clock.advance(SECOND);
        assert_eq!(rig.runs(), ["a1"]);
    }
    let KeyReport { state, attempts, .. } = rig.explain("a");
    assert_eq!((state, attempts), (KeyState::Running, 2));
}

#[test]
fn a_key_that_runs_every_two_seconds_is_reported_at_about_thirty_runs_a_minute() {
    let (apps, clock) = listed("a1");
    let again = async |_: &Cx| Ok(Action::RequeueAfter(2 * SECOND));
    let mut rig = Rig::new(Controller::new(&apps), again).after(["a1"]);
    for _ in 0..150 {
        clock.advance(2 * SECOND);
        assert_eq!(rig.runs(), ["a1"]);
    }
    assert_eq!(rig.handle.hottest(1)[0].runs_per_minute.round(), 30.0);
}

#[cfg(feature = "metrics")]
#[test]
fn a_failure_that_will_be_retried_is_not_counted_as_terminal() {
    let board = crate::metering::Board::default();
    let _recorder = metrics::set_default_local_recorder(&board);
    let (apps, _) = listed("a1");
    let _rig = Rig::new(Controller::new(&apps), async |_| Err("no".into())).after(["a1"]);
    let errors = ["reconcile_errors_total", "terminal_reconcile_errors_total"]
        .map(|name| board.series(&format!("controller_runtime_{name} controller=obj")));
    assert_eq!(errors, [1.0, 0.0]);
}

#[cfg(feature = "tracing")]
#[test]
fn each_failure_of_a_key_is_logged_with_its_attempt() {
    let (apps, clock) = listed("a1");
    let mut rig = Rig::new(Controller::new(&apps), async |_| Err("no colour".into()));
    let lines = crate::logging::logged(|| {
        rig.runs();
        clock.advance(5 * MILLI);
        rig.runs();
    });
    let line = |attempt| format!(r#"WARN attempt {attempt} at "a" failed: no colour "obj""#);
    assert_eq!(lines, [line(1), line(2)]);
}

#[test]
fn an_optional_controller_waits_for_ever_unless_it_is_given_a_limit_after_all() {
    for limit in [None, Some(DAY)] {
        let clock = deltafifo::testing::ManualClock::new();
        let apps = unlisted("apps", &clock);
        let optional = Controller::new(&apps).optional();
        let mut rig =
            Rig::idle(limit.into_iter().fold(optional, Controller::sync_timeout)).after([]);
        clock.advance(2 * DAY);
        rig.runs();
        assert_eq!(matches!(rig.result, Some(Err(Error::NotSynced(_)))), limit.is_some());
    }
}
