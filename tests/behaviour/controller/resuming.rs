//! A pause and a resume at each stage of a controller's life.

use super::*;

fn pause_and_resume(rig: &Rig<'_>) {
    rig.handle.pause();
    rig.handle.resume();
}

#[test]
fn a_controller_is_paused_only_between_a_pause_and_a_resume() {
    let handle = Controller::new(&store()).handle();
    assert!(!handle.is_paused());
    handle.pause();
    assert!(handle.is_paused());
    handle.resume();
    assert!(!handle.is_paused());
}

#[test]
fn nothing_runs_after_a_resume_until_each_declared_store_has_caught_up() {
    let (apps, clock) = listed("a1");
    let pods = unlisted("pods", &clock);
    let server = Server::listing(&pods, "");
    let mut rig = Rig::idle(Controller::new(&apps).reads(&pods));
    assert_eq!(rig.next_runs(), ["a1"]);
    pause_and_resume(&rig);
    put(&apps, "a2");
    assert_eq!(rig.runs(), NOTHING);
    server.list("");
    assert_eq!(rig.next_runs(), ["a2"]);
}

#[test]
fn a_second_resume_does_not_let_a_first_read_skip_the_catch_up() {
    let (apps, clock) = listed("");
    let pods = unlisted("pods", &clock);
    let _server = Server::listing(&pods, "p1");
    let mut rig =
        Rig::new(Controller::new(&apps), async |cx| cx.get(&pods, "p").map(|_| DONE)?).after([]);
    pause_and_resume(&rig);
    rig.handle.resume();
    put(&apps, "a1");
    assert_eq!(rig.runs(), ["a1"]);
    assert_eq!(rig.explain("a").state, KeyState::WaitingForStore);
}

#[test]
fn a_resume_during_the_start_leaves_the_sync_time_out_in_force() {
    let (apps, clock) = timed_store();
    let mut rig = Rig::idle(Controller::new(&apps).sync_timeout(SECOND)).after([]);
    pause_and_resume(&rig);
    assert_eq!(rig.runs_at(&clock, SECOND), NOTHING);
    assert!(matches!(rig.result, Some(Err(Error::NotSynced(_)))), "{:?}", rig.result);
}

#[test]
fn a_slow_catch_up_does_not_fail_the_start_though_a_partition_is_unsynced() {
    let (apps, clock) = timed_store();
    let pods = builder().clock(&clock).build_partitioned(|key| &key[..1]);
    let (server, _unlisted) = (Server::listing(&pods.add("p"), ""), pods.add("q"));
    let mut rig = Rig::idle(Controller::new(&apps).reads(&pods).sync_timeout(SECOND)).after([]);
    pause_and_resume(&rig);
    list(&apps, "a1");
    assert_eq!((rig.runs_at(&clock, SECOND), &rig.result), (vec![], &None));
    server.list("");
    assert_eq!(rig.next_runs(), ["a1"]);
}

#[test]
fn a_start_that_is_over_leaves_no_timer_behind() {
    let (apps, clock) = timed_store();
    let _rig = Rig::idle(Controller::new(&apps).sync_timeout(MILLI)).after([]);
    assert_eq!(clock.wait_for_sleeper(Duration::ZERO), Ok(MILLI));
    list(&apps, "");
    assert_ne!(clock.wait_for_sleeper(Duration::ZERO), Ok(MILLI));
}

#[test]
fn a_resume_does_not_undo_a_stop() {
    let (apps, _) = listed("a1");
    let mut rig = Rig::idle(Controller::new(&apps)).after(["a1"]);
    rig.handle.trigger("a".to_owned());
    rig.handle.stop(DAY);
    pause_and_resume(&rig);
    assert_eq!(rig.handle.ready(), Err(Error::NotRunning));
    assert_eq!((rig.runs(), rig.result.take()), (vec![], Some(Ok(()))));
}
