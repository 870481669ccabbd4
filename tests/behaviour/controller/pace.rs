//! What goes first, and how often a busy or failing key may run.

use super::*;

#[test]
fn a_handler_that_fails_and_writes_its_status_runs_about_once_a_second() {
    let ((apps, clock), version) = (listed("a1"), Cell::new(1));
    let mut rig = Rig::new(Controller::new(&apps), async |_| {
        version.set(version.get() + 1);
        put(&apps, &format!("a{}", version.get()));
        Err("it always fails".into())
    })
    .after(["a1"]);
    let mut runs_in = |seconds: usize| -> usize {
        let tick = |_| {
            clock.advance(5 * MILLI);
            rig.runs().len()
        };
        (0..seconds * 200).map(tick).sum()
    };
    // The backoff starts below the floor, and passes it at the ninth attempt.
    assert_eq!((runs_in(2), runs_in(30)), (8, 30));
}

#[test]
fn an_edit_goes_ahead_of_a_long_first_list() {
    let (apps, _) = timed_store();
    let name = |n: u32| format!("k{n}k");
    assert!(apps.replace((0..50_000).map(|n| Obj(name(n) + "1"))).is_ok());
    let edited = name(49_999) + "2";
    Rig::new(Controller::new(&apps), async |cx| {
        if cx.reason() != &Reason::FirstList {
            pending::<()>().await;
        }
        put(&apps, &edited);
        DONE
    })
    .after(["k0k1", &edited]);
}

#[test]
fn a_change_goes_ahead_of_resyncs_and_requeues() {
    let (apps, clock) = listed("a1 b1 c1");
    let mut rig = Rig::new(Controller::new(&apps), async |_| Ok(Action::RequeueAfter(SECOND)))
        .after(["a1", "b1", "c1"]);
    apps.resync().unwrap();
    put(&apps, "c2");
    assert_eq!(rig.runs(), ["c2", "a1", "b1"]);
    clock.advance(SECOND);
    put(&apps, "d1");
    assert_eq!(rig.runs(), ["d1", "c2", "a1", "b1"]);
}

#[test]
fn a_change_goes_ahead_of_keys_that_waited_for_another_stores_first_list() {
    let (apps, clock) = listed("a1 b1");
    let configs = unlisted("configs", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.get(&configs, "c")?;
        DONE
    })
    .after(["a1", "b1"]);
    put(&apps, "b2");
    assert_eq!(rig.runs(), ["b2"]);
    list(&configs, "c1");
    put(&apps, "d1");
    assert_eq!(rig.runs(), ["b2", "d1", "a1"]);
}

#[test]
fn the_first_list_is_not_starved_by_a_key_that_keeps_changing() {
    let ((apps, clock), served) = (listed("busy1 quiet1"), Cell::new(None));
    Rig::new(Controller::new(&apps), async |cx| {
        if cx.key() == "quiet" {
            served.set(Some(clock.elapsed()));
        } else if served.get().is_none() {
            clock.advance(SECOND);
            put(&apps, &format!("busy{}", clock.elapsed().as_millis()));
        }
        DONE
    })
    .runs();
    assert_eq!(served.get(), Some(11 * SECOND));
}

#[test]
fn a_change_shortens_a_backoff_to_the_floor_and_a_resync_does_not() {
    let (apps, clock) = listed("a1");
    let controller =
        Controller::new(&apps).queue(|queue| queue.backoff(60 * SECOND, 60 * SECOND).jitter(0.0));
    let mut rig = Rig::new(controller, async |_| Err("no".into())).after(["a1"]);
    apps.resync().unwrap();
    rig.handle.trigger_all();
    assert_eq!(rig.runs_at(&clock, 60 * SECOND), ["a1"]);
    put(&apps, "a2");
    assert_eq!(rig.runs_at(&clock, SECOND), ["a2"]);
}

#[test]
fn a_debounce_merges_a_burst_and_a_busy_key_still_runs() {
    let (apps, clock) = listed("a0");
    let controller = Controller::new(&apps).queue(|queue| queue.debounce(SECOND, 4 * SECOND));
    let mut rig = Rig::idle(controller).after(["a0"]);
    let mut runs = Vec::new();
    for version in 1..=1000 {
        put(&apps, &format!("a{version}"));
        clock.advance(10 * MILLI);
        runs.extend(rig.runs());
    }
    assert_eq!(runs, ["a400", "a800"]);
    assert_eq!(rig.runs_at(&clock, 990 * MILLI), ["a1000"]);
}

#[test]
fn a_delay_never_outgrows_the_trouble_however_many_runs_changes_have_caused() {
    for (result, seconds) in [(Err("no".into()), 20), (Ok(Action::NotReady), 1)] {
        let (apps, clock) = listed("a0");
        let mut rig = Rig::new(Controller::new(&apps), async |_| result.clone()).after(["a0"]);
        for version in 1..=10 * seconds {
            clock.advance(100 * MILLI);
            put(&apps, &format!("a{version}"));
            rig.runs();
        }
        clock.advance(SECOND);
        rig.runs();
        assert!(rig.explain("a").next_run.unwrap() <= clock.elapsed() + SECOND);
    }
}
