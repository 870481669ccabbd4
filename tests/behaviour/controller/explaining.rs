//! Why a key runs, where it stands, and which keys run most.

use super::*;

#[test]
fn the_context_says_why_each_run_happened() {
    let (apps, clock) = listed("a1");
    let (configs, pods) = (named("configs", "", &clock), named("pods", "", &clock));
    let (reason, next) = (RefCell::new(String::new()), RefCell::new(DONE));
    let controller = Controller::new(&apps).watches(&pods, |_, _| ["a".to_owned()]);
    let mut rig = Rig::new(controller, async |cx| {
        reason.replace(cx.reason().to_string());
        cx.get(&configs, "c")?;
        next.replace(DONE)
    });
    let handle = rig.handle.clone();
    let mut after = |cause: &dyn Fn()| {
        cause();
        assert_eq!(rig.runs().len(), 1);
        reason.take()
    };
    assert_eq!(after(&|| ()), "the first list");
    assert_eq!(
        after(&|| put(&configs, "c1")),
        r#""c" in configs changed, and was read by the last run"#
    );
    assert_eq!(after(&|| put(&pods, "p1")), r#""p" in pods changed, and maps to it"#);
    assert_eq!(after(&|| apps.resync().unwrap()), "a resync");
    *next.borrow_mut() = Err("no".into());
    assert_eq!(after(&|| handle.trigger("a".to_owned())), "a trigger from outside");
    *next.borrow_mut() = Ok(Action::RequeueAfter(SECOND));
    assert_eq!(after(&|| clock.advance(SECOND)), "a retry");
    assert_eq!(after(&|| clock.advance(SECOND)), "the last run asked for it");

    // Of several causes, it is the first real change.
    handle.trigger_all();
    put(&apps, "a2");
    assert_eq!(after(&|| put(&pods, "p2")), "the object changed");
    assert_eq!(after(&|| delete(&apps, "a2")), "the object is gone");
    assert_eq!(after(&|| put(&apps, "a'1")), "the object was added");
}

#[test]
fn a_handle_says_where_each_key_stands() {
    let (apps, clock) = listed("idle1 later1 failing1 parked1 running1 queued1");
    let index = apps.add_index(|app: &Obj| [app.key()]);
    let rig =
        Rig::new(Controller::new(&apps).queue(|queue| queue.jitter(0.0)), async |cx| {
            match cx.key().as_str() {
                "later" => Ok(Action::RequeueAfter(SECOND)),
                "failing" => Err(anyhow::anyhow!("no route").context("cannot connect").into()),
                "parked" => Err(Failure::permanent("invalid")),
                "running" => pending().await,
                _ => {
                    let _ = (cx.get(&apps, "x")?, cx.get(&apps, "x")?);
                    let _ = (cx.indexed(&index, "y")?, cx.list(&apps)?);
                    DONE
                }
            }
        })
        .after(["idle1", "later1", "failing1", "parked1", "running1"]);
    clock.advance(MILLI);
    let expected = [
        ("idle", KeyState::Idle, 0, None, None),
        ("later", KeyState::Delayed, 0, None, Some(999 * MILLI)),
        ("failing", KeyState::BackingOff, 1, Some("cannot connect: no route"), Some(4 * MILLI)),
        ("parked", KeyState::Parked, 1, Some("invalid"), None),
        ("running", KeyState::Running, 0, None, None),
        ("queued", KeyState::Queued, 0, None, Some(Duration::ZERO)),
    ];
    for row in expected {
        let KeyReport { state, attempts, last_error, next_run, .. } = rig.explain(row.0);
        assert_eq!((row.0, state, attempts, last_error.as_deref(), next_run), row);
    }
    assert_eq!(
        rig.dependencies("idle"),
        [r#""x" in apps"#, r#"the index value "y" in apps"#, "the contents of apps"]
    );
    rig.assert_forgotten("stranger");
}

#[test]
fn the_hottest_keys_are_those_that_ran_most_lately() {
    let (apps, clock) = listed("a0 b0 c0");
    let mut rig = Rig::idle(Controller::new(&apps)).after(["a0", "b0", "c0"]);
    let handle = rig.handle.clone();
    let hottest = |count| -> Vec<_> {
        handle.hottest(count).into_iter().map(|it| (it.key, it.runs_per_minute.round())).collect()
    };
    for object in ["b1", "b2", "b3", "c1"] {
        put(&apps, object);
        rig.runs();
    }
    assert_eq!(hottest(2), [("b".to_owned(), 4.0), ("c".to_owned(), 2.0)]);
    assert_eq!((hottest(0).len(), hottest(9).len()), (0, 3));
    clock.advance(600 * SECOND);
    put(&apps, "a1");
    rig.runs();
    assert_eq!(hottest(1), [("a".to_owned(), 1.0)]);
}

#[cfg(feature = "metrics")]
#[test]
fn the_metrics_have_the_names_and_labels_of_controller_runtime() {
    let board = crate::metering::Board::default();
    let _recorder = metrics::set_default_local_recorder(&board);
    let (apps, clock) = listed("done1 later1 failing1 parked1 panics1 unknown1 hangs1");
    let configs = unlisted("configs", &clock);
    let controller = Controller::new(&apps).workers(2).timeout(SECOND);
    let mut rig = Rig::new(controller.queue(|queue| queue.backoff(DAY, DAY)), async |cx| match cx
        .key()
        .as_str()
    {
        "later" => Ok(Action::RequeueAfter(DAY)),
        "failing" => Err("no".into()),
        "parked" => Err(Failure::permanent("no")),
        "panics" => quiet_panic("no"),
        "unknown" => cx.list(&configs).map(|_| DONE)?,
        "hangs" => pending().await,
        _ => DONE,
    });
    assert_eq!(rig.runs().len(), 7);
    assert_eq!(board.series("controller_runtime_active_workers controller=obj"), 1.0);
    assert_eq!(rig.runs_at(&clock, SECOND), NOTHING);
    let expected = [
        ("active_workers controller=obj", 0.0),
        ("max_concurrent_reconciles controller=obj", 2.0),
        ("reconcile_total controller=obj result=success", 1.0),
        ("reconcile_total controller=obj result=requeue_after", 1.0),
        ("reconcile_total controller=obj result=requeue", 1.0),
        ("reconcile_total controller=obj result=error", 4.0),
        ("reconcile_errors_total controller=obj", 4.0),
        ("terminal_reconcile_errors_total controller=obj", 1.0),
        ("reconcile_panics_total controller=obj", 1.0),
        ("reconcile_timeouts_total controller=obj", 1.0),
        ("reconcile_time_seconds controller=obj", 1.0),
    ];
    for (series, value) in expected {
        assert_eq!(board.series(&format!("controller_runtime_{series}")), value, "{series}");
    }
    assert_eq!(board.series("workqueue_adds_total name=obj controller=obj"), 7.0);
}

#[cfg(feature = "tracing")]
mod spans {
    use std::sync::{Arc, Mutex};

    use tracing::span::{Attributes, Id, Record};
    use tracing::{Event, Metadata, Subscriber};

    use super::*;

    struct Lines(Arc<Mutex<Vec<String>>>);

    impl Lines {
        fn push(&self, line: impl Into<String>) {
            self.0.lock().unwrap().push(line.into());
        }
    }

    impl Subscriber for Lines {
        fn enabled(&self, metadata: &Metadata<'_>) -> bool {
            metadata.is_span() || metadata.target() == "handler"
        }

        fn register_callsite(&self, _: &Metadata<'_>) -> tracing::subscriber::Interest {
            tracing::subscriber::Interest::sometimes()
        }

        fn new_span(&self, span: &Attributes<'_>) -> Id {
            let mut line = span.metadata().name().to_owned();
            span.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                line += &format!(" {field}={value:?}");
            });
            self.push(line);
            Id::from_u64(1)
        }

        fn event(&self, _: &Event<'_>) {
            self.push("event");
        }

        fn enter(&self, _: &Id) {
            self.push("enter");
        }

        fn exit(&self, _: &Id) {
            self.push("exit");
        }

        fn record(&self, _: &Id, _: &Record<'_>) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
    }

    #[test]
    fn each_run_has_a_span_that_is_entered_only_while_its_handler_is_polled() {
        let lines = Arc::default();
        // While there is just one subscriber, tracing asks the thread that first reaches a call site
        // whether it is of interest, and that may be another test's.
        let _second = tracing::Dispatch::new(Lines(Arc::default()));
        let _subscriber = tracing::subscriber::set_default(Lines(Arc::clone(&lines)));
        let (apps, clock) = listed("a1");
        let mut rig = Rig::new(Controller::new(&apps).name("shop"), async |cx| {
            cx.wait_cancelled_async(SECOND).await;
            tracing::info!(target: "handler", "working");
            DONE
        })
        .after(["a1"]);
        assert_eq!(rig.runs_at(&clock, SECOND), NOTHING);
        let span = r#"reconcile controller="shop" key="a" reason=the first list"#;
        assert_eq!(*lines.lock().unwrap(), [span, "enter", "exit", "enter", "event", "exit"]);
    }
}

#[test]
fn a_key_that_asks_for_a_later_run_is_still_reported_for_what_made_it_run() {
    let (apps, _) = listed("a1");
    let mut rig =
        Rig::new(Controller::new(&apps), async |_| Ok(Action::RequeueAfter(DAY))).after(["a1"]);
    put(&apps, "a2");
    assert_eq!(rig.runs(), ["a2"]);
    assert_eq!(rig.explain("a").reason, Some(Reason::Updated));
    assert_eq!(rig.handle.hottest(1)[0].reason, Reason::Updated);
}
