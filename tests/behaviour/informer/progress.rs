//! Which watches count as progress, and which as failures.

use super::*;

/// Has the watch send an object with this version, and waits until the store has it.
fn deliver(rig: &Rig, watch: &WatchCall, object: &'static str, version: &'static str) {
    watch.send(move |sink| sink.update(obj(object), version));
    rig.next();
}

/// Ends the watch, and checks that it is renewed from `version` without a failure.
#[track_caller]
fn assert_renewed(rig: &Rig, watch: WatchCall, version: &str) {
    watch.end(Ok(()));
    until("the end is noticed", || !rig.calls.is_empty() || rig.store.health().failures > 0);
    assert_eq!(rig.store.health().to_string(), "watching");
    rig.watch(version);
}

#[test]
fn an_event_without_a_version_does_not_make_a_long_watch_brief() {
    let (rig, watch) = Rig::watching(InformerOptions::new());
    rig.clock.advance(5 * SECOND);
    deliver(&rig, &watch, "a2", "");
    assert_renewed(&rig, watch, "10");
}

#[test]
fn half_of_the_shortest_watch_time_out_is_not_brief() {
    let (rig, watch) = Rig::watching(InformerOptions::new().watch_timeout(SECOND));
    deliver(&rig, &watch, "a2", "");
    rig.clock.advance(SECOND / 2);
    assert_renewed(&rig, watch, "10");
}

#[test]
fn half_of_a_short_watch_time_out_is_progress() {
    let (rig, watch) = Rig::watching(InformerOptions::new().watch_timeout(4 * SECOND));
    watch.end(Err(SourceError::failed("reset")));
    rig.sit_out();
    let watch = rig.connect("10");
    rig.clock.advance(2 * SECOND);
    watch.end(Err(SourceError::failed("reset")));
    rig.reach(Phase::BackingOff);
    assert_eq!(rig.store.health().failures, 1);
}

#[test]
fn a_watch_that_brought_a_version_is_not_among_the_four_that_lead_to_a_list() {
    let (rig, mut watch) = Rig::watching(InformerOptions::new());
    deliver(&rig, &watch, "a2", "11");
    for _ in 0..4 {
        watch.end(Err(SourceError::failed("reset")));
        rig.sit_out();
        watch = rig.connect("11");
    }
    watch.end(Err(SourceError::failed("reset")));
    rig.sit_out();
    assert_eq!(rig.list().0.not_older_than.as_deref(), Some("11"));
}
