//! A source that goes silent stops vouching for misses within `max_silence`, whatever call is out.

use deltafifo::Lookup;

use super::*;

const LIMIT: Duration = Duration::from_secs(15);

fn watching() -> (Rig, WatchCall) {
    Rig::watching(InformerOptions::new().max_silence(LIMIT))
}

#[track_caller]
fn assert_unknown_after(rig: &Rig, wait: Duration) {
    until("it waits for the limit", || rig.clock.wait_for_sleeper(PATIENCE) == Ok(wait));
    assert_eq!(rig.store.lookup("x"), Lookup::Absent);
    rig.clock.advance(wait);
    until("a miss is unknown", || rig.store.lookup("x") == Lookup::Unknown);
}

#[test]
fn an_open_watch_is_given_up_at_the_limit() {
    let (rig, watch) = watching();
    assert!(watch.0.timeout <= 10 * SECOND, "a quiet watch must be renewed in time");
    assert_unknown_after(&rig, LIMIT);
    assert_eq!(rig.last_error(), "the watch went silent");
}

#[test]
fn a_renewal_that_hangs_keeps_its_time_but_misses_become_unknown() {
    let (rig, watch) = watching();
    rig.clock.advance(10 * SECOND);
    watch.end(Ok(()));
    let renewal = rig.watch("10");
    assert_unknown_after(&rig, 5 * SECOND);
    assert_eq!(rig.store.health().to_string(), "connecting");
    renewal.send(Sink::connected);
    until("a miss is absent again", || rig.store.lookup("x") == Lookup::Absent);
}

#[test]
fn a_slow_page_keeps_its_time_but_misses_become_unknown() {
    let (rig, _watch) = watching();
    rig.store.request_relist();
    let list = rig.list();
    assert_unknown_after(&rig, LIMIT);
    list.page("a1", "20", None);
    let _watch = rig.connect("20");
    assert_eq!((rig.store.lookup("b"), rig.store.health().failures), (Lookup::Absent, 0));
}
