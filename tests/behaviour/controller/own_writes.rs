//! A key does not run again until the stores show what it wrote.

use super::*;

/// Creates the child `p` unless the store has it, and has `end` say how that went.
fn creating<'a>(
    controller: Controller<String, Obj>,
    pods: &'a TestStore,
    created: &'a Cell<u32>,
    end: impl AsyncFn(PendingWrite<String, Obj>) -> Result<Action, Failure> + 'a,
) -> Rig<'a> {
    Rig::new(controller, async move |cx| {
        if cx.get(pods, "p")?.is_some() {
            return DONE;
        }
        created.set(created.get() + 1);
        end(cx.begin_write(pods)).await
    })
}

async fn answered(write: PendingWrite<String, Obj>) -> Result<Action, Failure> {
    write.committed(&"p".to_owned(), "7");
    DONE
}

#[test]
fn a_key_that_is_triggered_while_the_cache_lags_creates_one_child() {
    let (apps, clock) = listed("a1");
    let (pods, created) = (named("pods", "", &clock), Cell::new(0));
    let mut rig = creating(Controller::new(&apps), &pods, &created, answered).after(["a1"]);
    put(&apps, "a2");
    clock.advance(2 * SECOND);
    assert_eq!((rig.runs(), rig.explain("a").state), (vec![], KeyState::WaitingForWrite));
    put(&pods, "p7");
    assert_eq!(rig.runs(), ["a2"]);
    assert_eq!(created.get(), 1);
}

#[test]
fn a_key_that_waits_for_its_write_takes_up_no_worker() {
    let (apps, clock) = listed("a1 b1 c1");
    let (pods, created) = (named("pods", "", &clock), Cell::new(0));
    creating(Controller::new(&apps), &pods, &created, answered).after(["a1", "b1", "c1"]);
}

#[test]
fn a_key_waits_for_each_of_its_writes_and_deletes_even_if_the_run_failed() {
    let (apps, clock) = listed("a1");
    let pods = named("pods", "q1", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.begin_write(&pods).committed(&"p".to_owned(), "7");
        cx.begin_write(&pods).deleted(&"q".to_owned(), "q");
        Err("the third write was refused".into())
    })
    .after(["a1"]);
    put(&pods, "p7");
    clock.advance(SECOND);
    assert_eq!(rig.runs(), NOTHING);
    delete(&pods, "q1");
    assert_eq!(rig.runs_at(&clock, 5 * MILLI), ["a1"]);
}

#[test]
fn a_write_that_the_store_shows_already_holds_nothing_up() {
    let (apps, clock) = listed("a1");
    let (pods, created) = (named("pods", "", &clock), Cell::new(0));
    let end = async |write| {
        put(&pods, "p7");
        answered(write).await
    };
    creating(Controller::new(&apps), &pods, &created, end).after(["a1", "a1"]);
}

#[test]
fn an_edit_that_comes_with_the_answer_to_a_patch_is_reconciled() {
    let (apps, _) = listed("a1");
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        // The patch changes nothing, and version 2 is a user's.
        cx.begin_write(&apps).committed(cx.key(), "2");
        DONE
    })
    .after(["a1"]);
    put(&apps, "a2");
    assert_eq!(rig.runs(), ["a2"]);
    assert_eq!(rig.explain("a").state, KeyState::Idle);
}

#[test]
fn a_create_whose_answer_is_lost_waits_for_a_list_and_is_not_repeated() {
    let (apps, clock) = listed("a1");
    let (pods, created) = (unlisted("pods", &clock), Cell::new(0));
    let server = Server::listing(&pods, "");
    let lost = async |_write| Err("the connection was reset".into());
    let mut rig = creating(Controller::new(&apps), &pods, &created, lost).after(["a1"]);
    server.wait_until_asked();
    clock.advance(10 * SECOND);
    assert_eq!((rig.runs(), rig.explain("a").state), (vec![], KeyState::WaitingForWrite));
    server.list("p7");
    until("the key is let go", || rig.explain("a").state == KeyState::BackingOff);
    clock.advance(SECOND);
    assert_eq!((rig.runs().len(), created.get()), (1, 1));
}

#[test]
fn a_lost_write_does_not_wait_for_ever_for_a_source_that_has_stopped() {
    let (apps, clock) = listed("a1");
    let (pods, created) = (unlisted("pods", &clock), Cell::new(0));
    let server = Server::listing(&pods, "");
    let lost = async |_write| Err("the connection was reset".into());
    let controller = Controller::new(&apps).reads(&pods);
    let mut rig = creating(controller, &pods, &created, lost).after(["a1"]);
    drop(server);
    assert_eq!(rig.runs_at(&clock, 120 * SECOND), NOTHING);
    assert_eq!(rig.result, Some(Err(Error::SourceStopped("pods".into()))));
}

#[test]
fn a_new_object_that_vanishes_reruns_its_writer_even_if_its_key_cannot_be_printed() {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Unprintable;

    impl std::fmt::Debug for Unprintable {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            quiet_panic("in Debug")
        }
    }

    let (apps, clock) = listed("a1");
    let pods = deltafifo::Store::keyed_by(|_: &Obj| Unprintable).clock(&clock).build();
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.begin_write(&pods).committed(&Unprintable, "7");
        DONE
    })
    .after(["a1"]);
    assert!(pods.replace([]).is_ok());
    assert_eq!(rig.runs(), ["a1"]);
}

#[test]
fn cancelled_writes_share_one_catch_up() {
    let (apps, clock) = listed("a1 b1 c1");
    let (pods, created) = (unlisted("pods", &clock), Cell::new(0));
    let server = Server::listing(&pods, "");
    let hang = async |_write| pending().await;
    let controller = Controller::new(&apps).workers(3);
    let mut rig = creating(controller, &pods, &created, hang).after(["a1", "b1", "c1"]);

    // This list began too early to prove anything, and keeps the next from starting meanwhile.
    pods.request_relist();
    server.wait_until_asked();
    rig.handle.cancel_running();
    assert_eq!(rig.runs(), NOTHING);
    server.list("");
    server.wait_until_asked();
    assert_eq!(rig.runs(), NOTHING);

    server.list("p7");
    until("all are let go", || rig.handle.stats().depth == 3);
    assert_eq!((rig.next_runs().len(), created.get()), (3, 3));
}

#[test]
fn a_definite_refusal_needs_no_catch_up() {
    let (apps, clock) = listed("a1");
    let (pods, created) = (unlisted("pods", &clock), Cell::new(0));
    let _server = Server::listing(&pods, "");
    let refused = async |write: PendingWrite<_, _>| {
        write.refused();
        Err("it is forbidden".into())
    };
    let mut rig = creating(Controller::new(&apps), &pods, &created, refused).after(["a1"]);
    assert_eq!(rig.runs_at(&clock, 5 * MILLI), ["a1"]);
}

#[test]
fn a_write_that_the_watch_never_brings_ends_with_a_list() {
    let (apps, clock) = listed("a1");
    let (pods, created) = (unlisted("pods", &clock), Cell::new(0));
    let server = Server::listing(&pods, "");
    let mut rig = creating(Controller::new(&apps), &pods, &created, answered).after(["a1"]);
    put(&apps, "a2");
    clock.advance(5 * SECOND);
    server.list("");
    assert_eq!(rig.next_runs(), ["a2"]);
}

#[test]
fn a_write_to_a_store_that_closes_holds_its_key_no_longer() {
    let (apps, clock) = listed("a1");
    let (pods, created) = (named("pods", "", &clock), Cell::new(0));
    let mut rig = creating(Controller::new(&apps), &pods, &created, answered).after(["a1"]);
    put(&apps, "a2");
    pods.close();
    assert_eq!(rig.runs(), ["a2"]);
}

#[test]
fn a_stop_does_not_wait_for_the_store_to_show_a_write() {
    let (apps, clock) = listed("a1");
    let (pods, created) = (named("pods", "", &clock), Cell::new(0));
    let mut rig = creating(Controller::new(&apps), &pods, &created, answered).after(["a1"]);
    let stopped = futures_util::FutureExt::now_or_never(rig.handle.stop_async(DAY));
    assert_eq!(stopped.map(|it| it.unfinished), Some(vec![]));
    assert_eq!((rig.runs(), rig.result.take()), (vec![], Some(Ok(()))));
}

#[test]
fn a_write_that_the_store_has_passed_before_its_answer_came_holds_nothing_up() {
    let (apps, clock) = listed("a1");
    let (pods, created) = (named("pods", "", &clock), Cell::new(0));
    let end = async |write: PendingWrite<_, _>| {
        put(&pods, "p1 p2");
        write.committed(&"p".to_owned(), "1");
        DONE
    };
    creating(Controller::new(&apps), &pods, &created, end).after(["a1", "a1"]);
}

#[test]
fn a_store_without_a_source_holds_a_key_for_five_minutes_at_most() {
    let (apps, clock) = listed("a1");
    let (pods, created) = (named("pods", "", &clock), Cell::new(0));
    let mut rig = creating(Controller::new(&apps), &pods, &created, answered).after(["a1"]);
    assert_eq!(rig.runs_at(&clock, 300 * SECOND), ["a1"]);
}

#[test]
fn an_object_that_one_run_creates_and_deletes_is_never_seen_by_the_next() {
    let ((apps, clock), is_first) = (listed("a1"), Cell::new(true));
    let pods = named("pods", "", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        if is_first.replace(false) {
            cx.begin_write(&pods).committed(&"p".to_owned(), "7");
            cx.begin_write(&pods).deleted(&"p".to_owned(), "p");
        }
        DONE
    })
    .after(["a1"]);
    put(&apps, "a2");
    put(&pods, "p7");
    assert_eq!(rig.runs(), NOTHING);
    delete(&pods, "p8");
    assert_eq!(rig.runs(), ["a2"]);
}

#[test]
fn a_write_whose_result_comes_after_the_handler_has_returned_still_holds_the_key() {
    let (apps, clock) = listed("a1");
    let (pods, created, kept) = (named("pods", "", &clock), Cell::new(0), Cell::new(None));
    let keep = async |write| {
        kept.set(Some(write));
        DONE
    };
    let mut rig = creating(Controller::new(&apps), &pods, &created, keep).after(["a1"]);
    put(&apps, "a2");
    assert!(rig.wait_of("a").ends_with("has not reported the result of a write"));
    kept.take().unwrap().committed(&"p".to_owned(), "7");
    assert_eq!(rig.runs(), NOTHING);
    put(&pods, "p7");
    assert_eq!((rig.runs(), created.get()), (vec!["a2".to_owned()], 1));
}

#[test]
fn a_context_that_outlives_its_run_holds_up_no_later_run() {
    let (apps, clock) = listed("a1");
    let (children, kept) = (named("children", "", &clock), RefCell::new(Vec::new()));
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        kept.borrow_mut().push(cx.clone());
        cx.begin_write(&children).committed(&"c".to_owned(), &kept.borrow().len().to_string());
        DONE
    })
    .after(["a1"]);
    let _ = children.update(obj("c1"));
    rig.runs();
    let _ = apps.update(obj("a2"));
    assert_eq!(rig.runs(), ["a2"]);
    let _late = kept.borrow()[0].begin_write(&children);
    let _ = (children.update(obj("c2")), apps.update(obj("a3")));
    assert_eq!(rig.runs(), ["a3"]);
}
