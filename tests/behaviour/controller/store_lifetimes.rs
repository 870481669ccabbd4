//! Stores that reconnect or close under a controller, and objects that leave them.

use std::sync::Arc;

use deltafifo::informer::Informer;
use deltafifo::testing::{FakeSource, Fault};
use deltafifo::{Phase, Store};

use super::*;

#[test]
fn a_key_that_waits_for_a_source_runs_when_its_watch_resumes_without_a_list() {
    let ((apps, clock), source) = (listed("a1"), Arc::new(FakeSource::new()));
    let configs = Store::keyed_by(String::clone).clock(&clock).build();
    source.update("other".to_owned(), "other".to_owned());
    let _informer = Informer::spawn(configs.clone(), Arc::clone(&source)).unwrap();
    until("it watches", || configs.health().phase == Phase::Watching);
    source.inject(Fault::DroppedWatch);
    until("it fails", || configs.health().phase == Phase::BackingOff);

    let mut rig =
        Rig::new(Controller::new(&apps), async |cx| cx.get(&configs, "c").map(|_| DONE)?)
            .after(["a1"]);
    assert_eq!(rig.explain("a").state, KeyState::WaitingForStore);
    clock.advance(30 * SECOND);
    assert_eq!(rig.next_runs(), ["a1"]);
    assert_eq!((rig.explain("a").state, source.activity().lists), (KeyState::Idle, 1));
}

#[test]
fn a_store_that_closes_does_not_end_the_tracking_of_another() {
    let (apps, clock) = listed("a1");
    let (configs, secrets) = (named("configs", "c1", &clock), named("secrets", "s1", &clock));
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        let _ = (cx.get(&configs, "c")?, cx.get(&secrets, "s")?);
        DONE
    })
    .after(["a1"]);
    secrets.close();
    put(&configs, "c2");
    assert_eq!(rig.runs(), ["a1"]);
}

#[test]
fn a_clean_up_that_fails_for_good_does_not_hold_up_that_of_a_successor() {
    let (apps, clock) = listed("a1");
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.deleted().map_or(DONE, |_| Err(Failure::permanent("never")))
    })
    .after(["a1"]);
    delete(&apps, "a2");
    put(&apps, "a'1");
    delete(&apps, "a'2");
    assert_eq!(rig.runs(), ["deleted a2"]);
    assert_eq!(rig.runs_at(&clock, SECOND), ["deleted a'2"]);
}
