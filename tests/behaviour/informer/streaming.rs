//! Lists that come through the watch, and the way back to pages.

use deltafifo::{Lookup, Undecodable};

use super::*;

/// The store holds `old1`, and the first list has brought `a1` so far.
fn mid_stream() -> (Rig, WatchCall) {
    let rig = Rig::over(Streaming, InformerOptions::new());
    let stream = rig.watch("");
    rig.store.update(obj("old1")).unwrap();
    // Only a list that begins after that write may delete it.
    stream.end(Err(SourceError::throttled("busy", Duration::ZERO)));
    rig.sit_out();
    let stream = rig.watch("");
    stream.send(|sink| sink.connected().and(sink.update(obj("a1"), "7")));
    assert_eq!([rig.next(), rig.next()], [["add old1"], ["add a1"]]);
    (rig, stream)
}

#[test]
fn only_the_end_marker_completes_the_list_and_the_same_watch_goes_on() {
    let (rig, stream) = mid_stream();
    stream.send(|sink| {
        sink.bookmark("8")?;
        sink.refuse(Undecodable::new(Some("c".to_owned()), "bad"), "3")?;
        sink.update(obj("b1"), "5")
    });
    assert_eq!(rig.next(), ["add b1"]);
    assert_eq!((rig.store.has_synced(), rig.store.health().phase), (false, Phase::Listing));

    stream.send(|sink| sink.initial_events_end("10"));
    assert_eq!(rig.next(), ["tombstone old1"]);
    rig.reach(Phase::Watching);
    assert_eq!((rig.store.lookup("c"), rig.store.lookup("x")), (Lookup::Unknown, Lookup::Absent));
    stream.send(|sink| sink.delete(obj("a2"), ""));
    assert_eq!(rig.next(), ["delete a2"]);

    stream.end(Err(SourceError::failed("reset")));
    rig.sit_out();
    rig.connect("10");
}

#[test]
fn a_stream_that_breaks_before_its_marker_deletes_nothing_and_pages_follow() {
    type Ending = fn(&Rig, &WatchCall);
    let endings: [(Ending, &str); 4] = [
        (|_, stream| stream.send(|_| Err(deltafifo::Closed)), "closed"),
        (|_, stream| stream.1.send(Box::new(|_| Some(Ok(())))).unwrap(), "ended before its end"),
        (|rig, _| rig.clock.advance(60 * SECOND), "timed out before its end marker"),
        (|_, stream| stream.send(|sink| sink.delete(obj("old2"), "8")), "a deletion came before"),
    ];
    for (end, error) in endings {
        let (rig, stream) = mid_stream();
        end(&rig, &stream);
        assert!(rig.last_error().contains(error), "{}", rig.last_error());
        assert_eq!((rig.store.len(), rig.store.has_synced()), (2, false));

        rig.sit_out();
        rig.list().page("b1", "20", None);
        let _watch = rig.connect("20");
        assert_eq!(contents(&rig.store), ["b1"]);
        rig.store.request_relist();
        rig.watch("");
    }
}

#[test]
fn items_that_keep_coming_do_not_make_up_for_a_marker_that_never_does() {
    let (rig, stream) = mid_stream();
    // The watch's time-out and the call time-out add up to more than 150 s, and at most 180 s.
    for name in ["b1", "c1", "d1"] {
        rig.clock.advance(50 * SECOND);
        stream.send(move |sink| sink.update(obj(name), ""));
        rig.next();
        assert_eq!(rig.store.health().phase, Phase::Listing);
    }
    rig.clock.advance(30 * SECOND);
    assert_eq!(rig.last_error(), "the streamed list timed out before its end marker");
}

#[test]
fn a_refusal_leads_to_pages_at_once_and_is_no_failure() {
    let rig = Rig::over(Streaming, InformerOptions::new());
    rig.watch("").end(Err(SourceError::unsupported("422")));
    let list = rig.list();
    assert_eq!(rig.store.health().to_string(), "listing");
    list.page("a1", "10", Some("p2"));
    rig.list().fail(SourceError::throttled("busy", SECOND));
    rig.sit_out();
    rig.list().page("b1", "10", None);
    let watch = rig.connect("10");
    assert_eq!(contents(&rig.store), ["a1", "b1"]);

    watch.end(Err(SourceError::expired("410")));
    rig.sit_out();
    rig.watch("");
}

#[test]
fn an_outage_does_not_turn_streaming_off() {
    let rig = Rig::over(Streaming, InformerOptions::new());
    rig.watch("").end(Err(SourceError::failed("refused")));
    rig.sit_out();
    rig.list().fail(SourceError::failed("refused"));
    rig.sit_out();
    rig.watch("");
}

#[test]
fn caught_up_takes_a_stream_that_began_after_the_call() {
    let (rig, early) = mid_stream();
    let mut waiter = Polled::pending(rig.store.wait_caught_up_async(Duration::MAX));
    early.send(|sink| sink.initial_events_end("10"));
    let stream = rig.watch("");
    assert!(waiter.poll().is_pending());
    stream.send(|sink| sink.initial_events_end("20"));
    until("it is woken", || waiter.is_woken());
    assert_eq!((waiter.result(), rig.store.len()), (Ok(()), 0));
}
