//! What a stop waits for, reports and frees.

use std::sync::mpsc::channel;

use super::*;

#[test]
fn a_stop_counts_the_keys_that_wait_for_a_store_once_each() {
    let (apps, clock) = listed("a1 b1 c1 d1 e1 f1 g1 h1 i1 j1");
    let configs = unlisted("configs", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| cx.list(&configs).map(|_| DONE)?);
    assert_eq!(rig.runs().len(), 10);
    put(&apps, "a2");
    assert_eq!(rig.handle.stop(DAY).pending, 10);
    assert_eq!((rig.runs(), rig.result.take()), (vec![], Some(Ok(()))));
    assert_eq!(rig.handle.stop(DAY).pending, 10);
}

#[test]
fn a_stop_from_a_handler_waits_for_the_other_handlers_but_not_for_itself() {
    let ((apps, clock), stopped) = (listed("slow1 stop1"), RefCell::new(None));
    let controller = Controller::new(&apps).workers(2);
    let handle = controller.handle();
    let mut rig = Rig::new(controller, async |cx| {
        match cx.key().as_str() {
            "slow" => _ = cx.wait_cancelled_async(SECOND).await,
            _ => _ = stopped.replace(Some(handle.stop_async(DAY).await)),
        }
        DONE
    })
    .after(["slow1", "stop1"]);
    assert_eq!(stopped.take(), None);
    assert_eq!(rig.runs_at(&clock, SECOND), NOTHING);
    assert_eq!((stopped.take().unwrap().unfinished, rig.result.take()), (vec![], Some(Ok(()))));
}

#[test]
fn a_stop_from_on_failure_does_not_wait_for_its_own_run() {
    let ((apps, _), (report, reports)) = (listed("a1"), channel());
    let controller = Controller::new(&apps);
    let handle = controller.handle();
    let controller = controller.on_failure(move |_, _| report.send(handle.stop(DAY)).unwrap());
    let running = std::thread::spawn(|| controller.run(|_, _| Err("no".into())));
    assert_eq!(reports.recv_timeout(PATIENCE).unwrap().unfinished, NOTHING);
    assert_eq!(running.join().unwrap(), Ok(()));
}

#[test]
fn a_stop_ends_the_waits_for_writes_so_that_they_ask_for_no_list() {
    let (apps, clock) = listed("a1");
    let source = deltafifo::testing::FakeSource::<String, String>::new();
    let names = deltafifo::Store::keyed_by(String::clone).clock(&clock).build();
    let mut informer =
        deltafifo::testing::ManualInformer::new(names.clone(), source.clone(), Default::default())
            .unwrap();
    while informer.step() {}
    let rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.begin_write(&names).committed(&"p".to_owned(), "7");
        DONE
    })
    .after(["a1"]);
    assert_eq!(rig.handle.stats().in_flight, 1);
    rig.handle.stop(DAY);
    clock.advance(10 * SECOND);
    while informer.step() {}
    assert_eq!((rig.handle.stats().in_flight, source.activity().lists), (0, 1));
}
