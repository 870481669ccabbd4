//! Starting, pausing, resuming and stopping.

use std::sync::Arc;

use futures_util::FutureExt;

use super::*;

#[test]
fn nothing_runs_before_each_declared_store_has_synced() {
    let (apps, clock) = listed("a1");
    let (configs, pods) = (unlisted("configs", &clock), unlisted("pods", &clock));
    let server = Server::new(&pods);
    server.refuse("pods is forbidden");
    let mut rig = Rig::idle(Controller::new(&apps).reads(&configs).watches(&pods, |_, _| None));
    assert_eq!(rig.handle.ready(), Err(Error::NotRunning));
    assert_eq!(rig.runs(), NOTHING);
    assert_eq!(
        rig.handle.ready().unwrap_err().to_string(),
        "not synced: configs (no source is attached, and nothing has listed it), \
         pods (pods is forbidden)"
    );
    list(&configs, "");
    assert_eq!(rig.runs(), NOTHING);
    clock.advance(30 * SECOND);
    server.list("");
    assert_eq!(rig.next_runs(), ["a1"]);
    assert_eq!(rig.handle.ready(), Ok(()));
}

#[test]
fn a_store_that_never_syncs_ends_the_start_with_an_error() {
    let (apps, clock) = listed("a1");
    let configs = unlisted("configs", &clock);
    let mut rig = Rig::idle(Controller::new(&apps).reads(&configs)).after([]);
    clock.advance(119 * SECOND);
    assert_eq!((rig.runs(), &rig.result), (vec![], &None));
    clock.advance(SECOND);
    assert_eq!(rig.runs(), NOTHING);
    let Some(Err(Error::NotSynced(behind))) = &rig.result else { panic!("{:?}", rig.result) };
    assert_eq!(behind.iter().map(|store| &store.name).collect::<Vec<_>>(), ["configs"]);
    assert_eq!(Some(rig.handle.ready()), rig.result);
}

#[test]
fn the_sync_time_out_means_nothing_once_it_has_started() {
    let (apps, clock) = timed_store();
    let mut rig = Rig::idle(Controller::new(&apps)).after([]);
    list(&apps, "");
    clock.advance(DAY);
    put(&apps, "a1");
    assert_eq!(rig.runs(), ["a1"]);
}

#[test]
fn a_store_that_it_needs_and_that_closes_is_an_error() {
    let (apps, clock) = listed("a1");
    let closed = unlisted("configs", &clock).reader();
    let rig = Rig::idle(Controller::new(&apps).reads(&closed)).after([]);
    assert_eq!(rig.result, Some(Err(Error::StoreClosed("configs".into()))));

    let fixed = named("fixed", "c1", &clock).reader();
    let mut rig = Rig::idle(Controller::new(&apps).reads(&fixed)).after(["a1"]);
    apps.close();
    assert_eq!(rig.runs(), NOTHING);
    assert_eq!(rig.result, Some(Err(Error::StoreClosed("apps".into()))));
}

#[test]
fn a_resume_does_not_wait_for_ever_for_a_source_that_has_stopped() {
    let (apps, clock) = timed_store();
    let server = Server::listing(&apps, "a1");
    let mut rig = Rig::idle(Controller::new(&apps).sync_timeout(60 * SECOND)).after(["a1"]);
    rig.handle.pause();
    drop(server);
    rig.handle.resume();
    let error = rig.handle.ready().unwrap_err();
    assert!(matches!(error, Error::SourceStopped(_)), "{error}");
    clock.advance(59 * SECOND);
    assert_eq!((rig.runs(), &rig.result), (vec![], &None));
    clock.advance(SECOND);
    assert_eq!((rig.runs(), rig.result.take()), (vec![], Some(Err(error))));
}

#[test]
fn a_source_that_is_replaced_in_time_does_not_stop_the_controller() {
    let (apps, clock) = timed_store();
    let server = Server::listing(&apps, "a1");
    let mut rig = Rig::idle(Controller::new(&apps).sync_timeout(SECOND)).after(["a1"]);
    drop(server);
    let server = Server::new(&apps);
    clock.advance(SECOND);
    server.list("a2");
    assert_eq!((rig.next_runs(), rig.handle.ready()), (vec!["a2".to_owned()], Ok(())));
}

#[test]
fn a_stopped_source_of_a_store_that_was_not_declared_does_not_stop_the_controller() {
    let (apps, clock) = listed("a1");
    let configs = unlisted("configs", &clock);
    let server = Server::listing(&configs, "c1");
    let handler = async |cx: &Cx| cx.get(&configs, "c").map(|_| DONE)?;
    let mut rig = Rig::new(Controller::new(&apps), handler).after(["a1"]);
    drop(server);
    clock.advance(DAY);
    assert_eq!((rig.runs(), rig.handle.ready()), (vec![], Ok(())));
}

#[test]
fn workers_that_are_never_spawned_are_an_error() {
    let (apps, _) = listed("a1");
    let run = Controller::new(&apps).run_spawned(async |_, _| DONE, drop);
    assert_eq!(run.now_or_never(), Some(Err(Error::NotRunning)));
}

#[test]
fn losing_the_lead_cancels_the_handler_and_nothing_starts_until_it_returns() {
    let ((apps, clock), hangs) = (listed("a1 b1 c1"), Cell::new(true));
    let mut rig = Rig::new(Controller::new(&apps).workers(2), async |cx| match cx.key().as_str() {
        "a" => Ok(Action::RequeueAfter(SECOND)),
        "b" if hangs.replace(false) => pending().await,
        _ => DONE,
    })
    .after(["a1", "b1", "c1"]);
    rig.handle.pause();
    assert_eq!((rig.runs(), rig.explain("b").state), (vec![], KeyState::Running));
    rig.handle.cancel_running();
    assert_eq!(rig.runs(), NOTHING);
    let KeyReport { state, attempts, .. } = rig.explain("b");
    assert_eq!((state, attempts), (KeyState::Queued, 0));

    delete(&apps, "c2");
    clock.advance(2 * SECOND);
    assert_eq!((rig.runs(), rig.handle.is_paused(), rig.handle.ready()), (vec![], true, Ok(())));
    rig.handle.resume();
    assert_eq!(rig.runs(), ["deleted c2", "b1", "a1"]);
}

#[test]
fn a_resume_first_catches_up_with_the_server() {
    let (apps, _) = timed_store();
    let server = Server::listing(&apps, "a1");
    let controller = Controller::new(&apps);
    controller.handle().pause();
    let mut rig = Rig::idle(controller).after([]);
    rig.handle.resume();
    server.wait_until_asked();
    assert_eq!(rig.runs(), NOTHING);

    // The lead is lost and won again meanwhile, so that this list is too old.
    rig.handle.pause();
    rig.handle.resume();
    server.list("a2");
    server.wait_until_asked();
    assert_eq!(rig.runs(), NOTHING);
    server.list("a3");
    assert_eq!(rig.next_runs(), ["a3"]);
}

#[test]
fn a_store_that_is_first_read_after_a_resume_catches_up_too() {
    let (apps, clock) = listed("a1");
    let (pods, seen) = (unlisted("pods", &clock), RefCell::new(Vec::new()));
    let server = Server::listing(&pods, "p1");
    let controller = Controller::new(&apps);
    controller.handle().pause();
    let mut rig = Rig::new(controller, async |cx| {
        let pod = cx.get(&pods, "p")?;
        seen.borrow_mut().push(pod.unwrap().shown());
        DONE
    })
    .after([]);
    rig.handle.resume();
    assert_eq!(rig.runs(), ["a1"]);
    server.list("p2");
    until("the read is answered", || !rig.runs().is_empty() && !seen.borrow().is_empty());
    assert_eq!(seen.borrow()[0], "p2");
}

#[test]
fn a_resume_without_a_pause_waits_for_no_list() {
    let (apps, _) = timed_store();
    let _server = Server::listing(&apps, "a1");
    let mut rig = Rig::idle(Controller::new(&apps));
    assert_eq!(rig.next_runs(), ["a1"]);
    rig.handle.resume();
    rig.handle.trigger("a".to_owned());
    assert_eq!(rig.runs(), ["a1"]);
}

#[test]
fn a_stop_runs_none_of_tomorrows_keys_or_of_those_that_are_due() {
    let (apps, _) = timed_store();
    assert!(apps.replace((0..1000).map(|n| Obj(format!("k{n}k1")))).is_ok());
    let mut rig = Rig::new(Controller::new(&apps), async |cx| match cx.key().as_str() {
        "parked" => Err(Failure::permanent("no")),
        _ => Ok(Action::RequeueAfter(DAY)),
    });
    put(&apps, "parked1");
    assert_eq!(rig.runs().len(), 1001);
    put(&apps, "due1");
    let Stopped { unfinished, pending, parked, .. } = rig.handle.stop(DAY);
    assert_eq!((unfinished, pending, parked), (vec![], 1001, 1));
    rig.handle.resume();
    assert_eq!((rig.runs(), rig.result.take()), (vec![], Some(Ok(()))));
    assert_eq!(rig.handle.ready(), Err(Error::NotRunning));
}

#[test]
fn a_stop_lets_a_handler_finish_and_names_one_that_hangs() {
    let (apps, clock) = listed("quick1 frozen1 late1");
    let mut rig = Rig::new(Controller::new(&apps).workers(2), async |cx| {
        cx.wait_cancelled_async(if cx.key() == "quick" { SECOND } else { DAY }).await;
        DONE
    })
    .after(["quick1", "frozen1"]);
    assert_eq!(stop(&mut rig, &clock, 30 * SECOND).unfinished, ["frozen"]);
    assert_eq!(rig.result, Some(Ok(())));
}

#[test]
fn a_stop_returns_as_soon_as_the_last_handler_has() {
    let (apps, clock) = listed("a1");
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.wait_cancelled_async(SECOND).await;
        DONE
    })
    .after(["a1"]);
    let handle = rig.handle.clone();
    let stopping = Polled::pending(handle.stop_async(DAY));
    assert_eq!(rig.runs_at(&clock, SECOND), NOTHING);
    assert_eq!(stopping.result().unfinished, NOTHING);
}

#[test]
fn a_controller_that_was_stopped_before_its_start_runs_nothing() {
    let (apps, _) = listed("a1");
    let controller = Controller::new(&apps);
    controller.handle().stop(DAY);
    assert_eq!(Rig::idle(controller).after([]).result, Some(Ok(())));
}

#[test]
fn a_controller_that_is_dropped_lets_go_of_everything_though_a_handle_is_left() {
    let (apps, clock) = listed("a1 b1");
    let (pods, token) = (named("pods", "", &clock), Arc::new(()));
    let (in_filter, in_mapper) = (Arc::clone(&token), Arc::clone(&token));
    let controller = Controller::new(&apps)
        .filter(move |_| Arc::clone(&in_filter))
        .watches(&pods, move |_, _| Some(Arc::strong_count(&in_mapper).to_string()));
    let rig = Rig::new(controller, async |cx| {
        let _write = cx.begin_write(&pods);
        pending().await
    })
    .after(["a1"]);
    let (handle, deleted) = (rig.handle.clone(), Arc::downgrade(&apps.get("b").unwrap()));
    apps.delete_key("b").unwrap();
    drop(rig);
    assert_eq!((Arc::strong_count(&token), deleted.strong_count()), (1, 0));
    assert_eq!(handle.ready(), Err(Error::NotRunning));
    assert_eq!(handle.stop(DAY).unfinished, NOTHING);
}

#[test]
fn a_store_that_only_a_handler_read_is_let_go_when_it_closes() {
    let (apps, clock) = listed("a1");
    let configs = RefCell::new(Some(named("configs", "c1", &clock)));
    let config = RefCell::new(None);
    let _rig = Rig::new(Controller::new(&apps), async |cx| {
        config.replace(cx.get(&configs.take().unwrap(), "c")?.as_ref().map(Arc::downgrade));
        DONE
    })
    .after(["a1"]);
    assert_eq!(config.take().unwrap().strong_count(), 0);
}
