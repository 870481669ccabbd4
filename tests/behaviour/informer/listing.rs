//! Paging, and when and how the informer lists again.

use deltafifo::{Lookup, Undecodable, WaitError};

use super::*;

#[test]
fn pages_apply_as_they_come_and_the_last_one_syncs() {
    let rig = Rig::new(InformerOptions::new().page_size(2));
    let first = rig.list();
    assert_eq!(
        (first.0.limit, &first.0.continue_token, &first.0.not_older_than),
        (Some(2), &None, &None)
    );
    first.page("a1", "10", Some("p2"));
    let second = rig.list();
    assert_eq!(second.0.continue_token.as_deref(), Some("p2"));
    assert!(rig.next() == ["add a1"] && !rig.store.has_synced());
    second.page("b1", "10", Some(""));
    let _watch = rig.watch("10");
    assert!(rig.store.has_synced());
    assert_eq!(rig.store.health().phase, Phase::Connecting);
}

#[test]
fn an_expired_watch_leads_to_a_list_at_least_as_new_as_what_was_seen() {
    let (rig, watch) = Rig::watching(InformerOptions::new().page_size(0));
    watch.send(|sink| sink.bookmark("15"));
    watch.end(Err(SourceError::expired("too old")));
    rig.sit_out();
    let list = rig.list();
    assert_eq!((list.0.not_older_than.as_deref(), list.0.limit), (Some("15"), None));
    list.fail(SourceError::failed("this replica lags"));
    rig.sit_out();
    let list = rig.list();
    assert_eq!(list.0.not_older_than.as_deref(), Some("15"));
    list.page("a1", "20", None);
    assert_eq!(rig.next(), ["tombstone b1"]);
    rig.connect("20");
}

#[test]
fn a_source_whose_history_was_rewound_is_asked_for_its_newest_state() {
    let (rig, watch) = Rig::watching(InformerOptions::new());
    watch.end(Err(SourceError::expired("unknown version")));
    rig.sit_out();
    rig.list().fail(SourceError::expired("too large"));
    rig.sit_out();
    let list = rig.list();
    assert_eq!((&list.0.not_older_than, list.0.limit), (&None, Some(500)));
    list.page("a0 b1", "3", None);
    assert_eq!(rig.next(), ["update a1 a0"]);
    rig.connect("3");
}

#[test]
fn a_list_that_goes_wrong_deletes_nothing_and_starts_over() {
    type Ending = fn(ListCall);
    let endings: [(Ending, &str, Option<u32>); 4] = [
        (|list| list.fail(SourceError::failed("cut")), "cut", Some(500)),
        (|list| list.fail(SourceError::expired("token")), "token", None),
        (|list| list.page("", "21", None), "the pages of one list differ in version", Some(500)),
        (
            |list| list.page("", "20", Some("p2")),
            "the pages of the list go round in a circle",
            Some(500),
        ),
    ];
    for (end, error, limit) in endings {
        let (rig, _watch) = Rig::watching(InformerOptions::new());
        rig.store.request_relist();
        rig.list().page("a1", "20", Some("p2"));
        end(rig.list());
        assert_eq!(rig.last_error(), error);
        rig.sit_out();
        let again = rig.list();
        assert_eq!((&again.0.continue_token, again.0.limit), (&None, limit));
        assert_eq!(contents(&rig.store), ["a1", "b1"]);

        again.page("", "30", None);
        let _watch = rig.connect("30");
        rig.store.request_relist();
        assert_eq!(rig.list().0.limit, Some(500));
    }
}

#[test]
fn a_throttled_page_is_asked_for_again() {
    let (rig, _watch) = Rig::watching(InformerOptions::new());
    rig.store.request_relist();
    rig.list().page("a1", "20", Some("p2"));
    rig.list().fail(SourceError::throttled("busy", SECOND));
    rig.sit_out();
    let again = rig.list();
    assert_eq!(again.0.continue_token.as_deref(), Some("p2"));
    again.page("c1", "20", None);
    let _watch = rig.connect("20");
    assert_eq!(contents(&rig.store), ["a1", "c1"]);
}

#[test]
fn a_bad_item_is_reported_and_the_rest_of_its_page_arrives() {
    let rig = Rig::new(InformerOptions::new());
    let mut page = Page::new(["a1?transform", "b1"].map(obj), "10");
    page.items.insert(0, Err(Undecodable::new(Some("c".to_owned()), "bad")));
    rig.list().1.send(Box::new(|| Ok(page))).unwrap();
    rig.store.wait_synced(Duration::MAX).unwrap();
    assert_eq!((contents(&rig.store), rig.store.refusals().len()), (vec!["b1".into()], 2));
    assert_eq!((rig.store.lookup("c"), rig.store.lookup("d")), (Lookup::Unknown, Lookup::Absent));
}

#[test]
fn it_relists_and_resyncs_on_their_periods() {
    let (rig, _watch) =
        Rig::watching(InformerOptions::new().resync_every(20 * SECOND).relist_every(50 * SECOND));
    for _ in 0..2 {
        assert_eq!(rig.clock.wait_for_sleeper(PATIENCE), Ok(20 * SECOND));
        rig.clock.advance(20 * SECOND);
        assert_eq!([rig.next(), rig.next()], [["sync a1"], ["sync b1"]]);
    }
    assert_eq!(rig.clock.wait_for_sleeper(PATIENCE), Ok(10 * SECOND));
    rig.clock.advance(10 * SECOND);
    let list = rig.list();
    assert_eq!(list.0.not_older_than.as_deref(), Some("10"));
    assert_eq!(rig.store.lookup("x"), Lookup::Absent, "a routine list does not cut the store off");
}

#[test]
fn caught_up_takes_a_list_that_began_after_the_call_then_a_watch_then_an_idle_queue() {
    let rig = Rig::new(InformerOptions::new());
    let early = rig.list();
    let mut waiter = Polled::pending(rig.fifo.wait_caught_up_async(Duration::MAX));
    early.page("", "10", None);
    let first = rig.watch("10");
    first.send(Sink::connected);

    let list = rig.list();
    assert_eq!(list.0.not_older_than, None);
    list.fail(SourceError::failed("down"));
    rig.sit_out();
    rig.list().page("a1", "20", None);
    let _watch = rig.connect("20");
    assert!(waiter.poll().is_pending());
    rig.next();
    assert_eq!(waiter.result(), Ok(()));
    assert_eq!(rig.store.wait_caught_up(Duration::ZERO), Err(WaitError::TimedOut));
}

#[test]
fn a_store_that_is_cut_off_again_is_not_caught_up() {
    let (rig, _first) = Rig::watching(InformerOptions::new());
    let mut waiter = Polled::pending(rig.fifo.wait_caught_up_async(Duration::MAX));
    rig.list().page("a2 b1", "20", None);
    rig.connect("20").end(Err(SourceError::failed("reset")));
    rig.reach(Phase::BackingOff);
    rig.next();
    assert!(waiter.poll().is_pending());
    rig.sit_out();
    let _watch = rig.connect("20");
    until("it is woken", || waiter.is_woken());
    assert_eq!(waiter.result(), Ok(()));
}

#[test]
fn a_list_of_endless_empty_pages_fails_and_backs_off() {
    let rig = Rig::new(InformerOptions::new());
    for page in 0..1000 {
        rig.list().page("", "10", Some(&page.to_string()));
    }
    assert_eq!(rig.last_error(), "the list has not ended after 1000 empty pages in a row");
    rig.sit_out();
    assert_eq!((rig.list().0.continue_token, rig.store.has_synced()), (None, false));
}

#[test]
fn the_retry_of_a_requested_list_also_asks_for_the_newest_state() {
    let (rig, _watch) = Rig::watching(InformerOptions::new());
    let _waiter = Polled::pending(rig.store.wait_caught_up_async(Duration::MAX));
    rig.list().fail(SourceError::failed("down"));
    rig.sit_out();
    assert_eq!(rig.list().0.not_older_than, None);
}

#[test]
fn an_unpaged_list_that_times_out_is_followed_by_pages_again() {
    let rig = Rig::new(InformerOptions::new());
    rig.list().page("a1", "10", Some("p2"));
    rig.list().fail(SourceError::expired("token"));
    rig.sit_out();
    let unpaged = rig.list();
    assert_eq!(unpaged.0.limit, None);
    rig.clock.advance(60 * SECOND);
    assert_eq!(rig.last_error(), "the list timed out");
    rig.sit_out();
    assert_eq!(rig.list().0.limit, Some(500));
}

#[test]
fn a_list_needs_a_version_only_if_versions_are_ordered() {
    let rig = Rig::new(InformerOptions::new().ordered_versions());
    rig.list().page("a1", "", None);
    assert_eq!(rig.last_error(), "the list has no version to watch from");
    assert!(rig.store.is_empty() && !rig.store.has_synced());

    let rig = Rig::new(InformerOptions::new());
    rig.list().page("a1", "", None);
    rig.store.wait_synced(Duration::MAX).unwrap();
    assert_eq!(contents(&rig.store), ["a1"]);
}

#[test]
fn a_large_page_is_applied_whole_before_the_next_call() {
    let rig = Rig::new(InformerOptions::new());
    let names = (0..1000).map(|n: u32| n.to_string().bytes().map(|b| char::from(b + 49)).collect());
    let objects: Vec<String> = names.map(|name: String| name + "1").collect();
    rig.list().page(&objects.join(" "), "10", None);
    let _watch = rig.watch("10");
    assert_eq!((rig.store.len(), rig.store.has_synced()), (1000, true));
}
