//! Events, resuming, and noticing a watch that has died.

use deltafifo::{Lookup, Undecodable};

use super::*;

#[test]
fn each_kind_of_event_reaches_the_store_and_a_bad_one_stops_nothing() {
    let (rig, watch) = Rig::watching(InformerOptions::new());
    watch.send(|sink| {
        sink.update(obj("x1?key"), "11")?;
        sink.refuse(Undecodable::new(Some("c".to_owned()), "bad"), "12")?;
        sink.delete(obj("a2"), "13")?;
        sink.delete_key("b".to_owned(), "14")?;
        sink.update(obj("d1"), "15")
    });
    assert_eq!([rig.next(), rig.next(), rig.next()], [["delete a2"], ["tombstone b1"], ["add d1"]]);
    assert_eq!(rig.store.refusals().len(), 2);
}

#[test]
fn a_dropped_watch_resumes_from_the_last_version_and_misses_are_unknown_meanwhile() {
    let (rig, watch) = Rig::watching(InformerOptions::new());
    watch.send(|sink| sink.bookmark("12").and(sink.update(obj("a2"), "")));
    watch.end(Err(SourceError::failed("reset")));
    assert_eq!((rig.last_error(), rig.store.lookup("x")), ("reset".into(), Lookup::Unknown));
    rig.sit_out();
    let _watch = rig.connect("12");
    assert_eq!((rig.store.health().last_error, rig.store.lookup("x")), (None, Lookup::Absent));
}

#[test]
fn a_watch_that_ran_its_time_is_renewed_at_once() {
    let (rig, watch) = Rig::watching(InformerOptions::new().watch_timeout(Duration::ZERO));
    assert_eq!(watch.0.timeout, SECOND);
    rig.clock.advance(SECOND);
    watch.end(Ok(()));
    let _watch = rig.watch("10");
    assert_eq!(
        (rig.store.health().phase, rig.store.lookup("x")),
        (Phase::Watching, Lookup::Absent)
    );
}

#[test]
fn a_source_that_was_away_is_listed_again_unless_it_was_only_busy() {
    let (rig, watch) = Rig::watching(InformerOptions::new());
    watch.end(Err(SourceError::failed("reset")));
    rig.sit_out();
    rig.watch("10").end(Err(SourceError::throttled("busy", Duration::ZERO)));
    until("it has failed again", || rig.store.health().failures == 2);
    rig.sit_out();
    rig.watch("10").end(Err(SourceError::failed("refused")));
    rig.sit_out();
    assert_eq!(rig.list().0.not_older_than.as_deref(), Some("10"));
}

#[test]
fn a_silent_watch_is_left_and_its_sink_is_closed() {
    let (rig, watch) = Rig::watching(InformerOptions::new());
    rig.clock.advance(100 * SECOND);
    watch.send(|sink| sink.update(obj("a2"), "11"));
    rig.next();
    until("the deadline has moved", || rig.clock.wait_for_sleeper(PATIENCE) == Ok(180 * SECOND));
    rig.clock.advance(180 * SECOND);
    assert_eq!(rig.last_error(), "the watch went silent");

    let (tell, told) = unbounded();
    watch.send(move |sink| {
        tell.send((sink.wait_closed(PATIENCE), sink.update(obj("late1"), "12"))).unwrap();
        Ok(())
    });
    assert_eq!(told.recv().unwrap(), (true, Err(deltafifo::Closed)));
    rig.sit_out();
    rig.connect("11");
}

#[test]
fn calls_that_hang_or_panic_are_left_behind() {
    let rig = Rig::new(InformerOptions::new().call_timeout(5 * SECOND));
    let hung = rig.list();
    rig.clock.advance(5 * SECOND);
    assert_eq!(rig.last_error(), "the list timed out");
    rig.sit_out();

    rig.list().1.send(Box::new(|| quiet_panic("oops"))).unwrap();
    assert_eq!(rig.last_error(), "the source panicked: oops");
    rig.sit_out();

    hung.page("stale1", "1", None);
    rig.list().page("a1", "10", None);
    let _hung = rig.watch("10");
    rig.clock.advance(5 * SECOND);
    assert_eq!(
        (rig.last_error(), contents(&rig.store)),
        ("opening the watch timed out".into(), vec!["a1".into()])
    );
}
