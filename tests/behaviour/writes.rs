//! What one update or delete does, by what the store already holds.

use std::sync::Arc;

use deltafifo::{Delta, Mode, Ordered, Store, Tombstone, Written};

use crate::support::*;

#[test]
fn an_update_is_judged_by_key_identity_and_version() {
    in_every_mode(|store, queue| {
        for (object, written, deltas) in [
            ("a1", Written::Added, &["add a1"][..]),
            ("a2", Written::Updated, &["update a1 a2"]),
            ("a2", Written::Unchanged, &[]),
            ("a1", Written::Updated, &["update a2 a1"]),
            ("a'1", Written::Replaced, &["tombstone a1", "add a'1"]),
        ] {
            assert_eq!(store.update(obj(object)).unwrap(), written);
            assert_eq!(queue.popped(), deltas);
        }
    });
}

#[test]
fn the_store_takes_the_incoming_copy_of_an_unchanged_object() {
    let store = store();
    put(&store, "a1 a1!copy");
    assert_eq!(contents(&store), ["a1!copy"]);
}

#[test]
fn without_a_version_every_write_is_a_change() {
    in_every_mode(|store, queue| {
        put(store, "a");
        queue.popped();
        put(store, "a");
        assert_eq!(queue.popped(), ["update a a"]);
    });
}

#[test]
fn without_an_identity_the_key_is_the_identity() {
    in_every_mode(|store, queue| {
        put(store, "a1!identity");
        queue.popped();
        put(store, "a'1");
        assert_eq!(queue.popped(), ["update a1!identity a'1"]);
        assert!(store.delete(obj("a2!identity")).unwrap());
        assert_eq!(queue.popped(), ["delete a2!identity"]);
    });
}

#[test]
fn a_delete_of_an_unknown_key_or_another_identity_queues_nothing() {
    in_every_mode(|store, queue| {
        put(store, "a1");
        queue.popped();
        assert!(!store.delete(obj("b1")).unwrap());
        assert!(!store.delete(obj("a'2")).unwrap());
        assert_eq!(store.delete_key("b"), Ok(false));
        assert_eq!(queue.popped(), NOTHING);
        assert_eq!(contents(store), ["a1"]);
    });
}

#[test]
fn a_second_delete_queues_nothing() {
    in_every_mode(|store, queue| {
        put(store, "a1");
        queue.popped();
        assert!(store.delete(obj("a2")).unwrap());
        assert!(!store.delete(obj("a2")).unwrap());
        assert_eq!(queue.popped(), ["delete a2"]);
    });
}

#[test]
fn a_delete_follows_a_listed_object_that_was_not_popped() {
    with_history(|store, queue| {
        list(store, "a1");
        store.delete(obj("a2")).unwrap();
        assert_eq!(queue.popped(), ["add a1", "delete a2"]);
    });
}

#[test]
fn a_delete_by_key_or_with_a_failed_transform_is_a_tombstone() {
    in_every_mode(|store, queue| {
        put(store, "a1 b1 c1");
        queue.popped();
        assert_eq!(store.delete_key("a"), Ok(true));
        assert!(store.delete(obj("b2!transform")).unwrap());
        assert!(store.delete(obj("c2?transform")).unwrap());
        assert_eq!(queue.popped(), ["tombstone a1", "tombstone b1", "tombstone c1"]);
        assert_eq!(store.stats().tombstones, 3);
    });
}

#[test]
fn a_tombstone_has_a_last_known_state_and_no_final_one() {
    let store = store();
    put(&store, "a1 b1");
    let fifo = store.subscribe(Mode::Coalesce);
    fifo.popped();
    store.delete_key("a").unwrap();
    store.delete(obj("b2")).unwrap();

    let changes = fifo.try_pop().unwrap();
    let Delta::Deleted(gone) = &changes[0] else { panic!("{changes:?}") };
    assert_eq!((&**gone.last_known(), gone.final_state()), (&obj("a1"), Err(Tombstone)));
    assert_eq!(changes.current(), None);
    let Some(Delta::Deleted(gone)) = fifo.try_pop().unwrap().into_iter().next() else { panic!() };
    assert_eq!(gone.final_state(), Ok(&Arc::new(obj("b2"))));
}

#[test]
fn history_keeps_a_key_in_the_place_of_its_first_change() {
    let store = store();
    let fifo = store.subscribe(Mode::History);
    put(&store, "a1 b1 c1 a2 d1");
    assert_eq!(fifo.next(), ["add a1", "update a1 a2"]);
    put(&store, "a3");
    assert_eq!(fifo.popped(), ["add b1", "add c1", "add d1", "update a2 a3"]);
}

#[test]
fn ordered_keeps_the_order_of_writes_across_keys() {
    let store = store();
    let fifo = store.subscribe(Ordered);
    put(&store, "a1 b1");
    store.delete(obj("a1")).unwrap();
    put(&store, "b'1");
    let each: Vec<_> = fifo.try_iter().map(|changes| show(&changes)).collect();
    assert_eq!(each, [["add a1"], ["add b1"], ["delete a1"], ["tombstone b1"], ["add b'1"]]);
}

#[test]
fn a_resync_repeats_only_keys_with_nothing_pending() {
    in_every_mode(|store, queue| {
        store.resync().unwrap();
        put(store, "a1 b1 c1");
        queue.popped();
        put(store, "a2");
        store.delete(obj("b1")).unwrap();
        store.resync().unwrap();
        store.resync().unwrap();
        assert_eq!(queue.popped(), ["update a1 a2", "delete b1", "sync c1"]);
    });
}

#[test]
fn a_late_queue_starts_with_the_present_contents() {
    let store = store();
    put(&store, "b1 a1 c1 b2");
    store.delete_key("c").unwrap();
    assert_eq!(store.reader().subscribe(Mode::History).popped(), ["add b2", "add a1"]);
    assert_eq!(store.subscribe(Ordered).popped(), ["add b2", "add a1"]);
}

#[test]
fn a_write_of_the_same_version_replaces_the_object() {
    let store = Store::keyed_by(|_: &char| ()).version(|_| 1_u64).build();
    store.update('a').unwrap();
    assert_eq!(store.update('b').unwrap(), Written::Unchanged);
    assert_eq!(store.get(&()).as_deref(), Some(&'b'));
}
