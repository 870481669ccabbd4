//! Coalescing is a function of two states: what the consumer last had, and what there is now.

use deltafifo::{Mode, Ordered};

use crate::support::*;

/// What is popped after `first` was consumed and `then` was written. `-a1` deletes, `[a1` lists.
fn net(first: &str, then: &str) -> Vec<String> {
    let store = store();
    let fifo = store.subscribe(Mode::Coalesce);
    put(&store, first);
    fifo.popped();
    for step in then.split_whitespace() {
        match step.split_at(1) {
            ("-", object) => assert!(store.delete(obj(object)).unwrap()),
            ("[", objects) => drop(list(&store, objects)),
            ("=", _) => store.resync().unwrap(),
            _ => put(&store, step),
        }
    }
    fifo.popped()
}

#[test]
fn none_to_some_is_added() {
    assert_eq!(net("", "a1 a2"), ["add a2"]);
    assert_eq!(net("", "a1 -a2 a'3"), ["add a'3"]);
}

#[test]
fn some_to_some_is_updated_from_what_the_consumer_has() {
    assert_eq!(net("a1", "a2 [a3"), ["update a1 a3"]);
    assert_eq!(net("a1", "-a2 a3"), ["update a1 a3"]);
    assert_eq!(net("a1", "a'2 a3"), ["update a1 a3"]);
}

#[test]
fn another_identity_is_a_deletion_and_an_add() {
    assert_eq!(net("a1", "a'2 a''3"), ["tombstone a1", "add a''3"]);
    assert_eq!(net("a1", "-a2 a'3"), ["delete a2", "add a'3"]);
}

#[test]
fn some_to_none_deletes_the_object_that_the_consumer_has() {
    assert_eq!(net("a1", "a2 -a3"), ["delete a3"]);
    assert_eq!(net("a1", "a2 ["), ["tombstone a2"]);
    assert_eq!(net("a1", "a'2 -a'3"), ["tombstone a1"]);
}

#[test]
fn none_to_none_is_nothing() {
    assert_eq!(net("", "a1 a2 -a3"), NOTHING);
    assert_eq!(net("", "a1 a'2 ["), NOTHING);
}

#[test]
fn a_sync_gives_way_to_a_real_change() {
    assert_eq!(net("a1", "="), ["sync a1"]);
    assert_eq!(net("a1", "= a2 ="), ["update a1 a2"]);
    assert_eq!(net("a1", "= -a2"), ["delete a2"]);
}

#[test]
fn bounded_history_coalesces_past_its_limit_and_counts_it() {
    let store = store();
    let fifo = store.subscribe(Mode::BoundedHistory(4));
    put(&store, "a1 a2 b1 b2");
    assert_eq!(fifo.stats().coalesced, 0);
    put(&store, "a3");
    assert_eq!(fifo.stats().coalesced, 2);
    put(&store, "a4");
    assert_eq!(fifo.popped(), ["add a3", "update a3 a4", "add b1", "update b1 b2"]);
}

#[test]
fn each_queue_has_its_own_pace() {
    let store = store();
    let (slow, quick) = (store.subscribe(Mode::Coalesce), store.subscribe(Ordered));
    for version in 1..=3 {
        put(&store, &format!("a{version}"));
        assert_eq!(quick.popped().len(), 1);
    }
    assert_eq!(slow.popped(), ["add a3"]);
}
