//! Only a complete list proves absence, and live writes win over an open one.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use deltafifo::{
    Delivery, ListError, Mode, QueueOptions, Store, Sweep, Undecodable, WriteErrorKind,
};

use crate::support::*;

#[test]
fn a_missing_key_becomes_a_tombstone_that_the_key_function_never_sees() {
    let keyed = Arc::new(AtomicUsize::new(0));
    let count = keyed.clone();
    let store = Store::keyed_by(move |o: &Obj| {
        count.fetch_add(1, Ordering::SeqCst);
        o.key()
    })
    .build();
    let fifo = store.subscribe(Mode::Coalesce);
    put(&store, "a1");
    fifo.popped();
    assert_eq!(list(&store, ""), Sweep::Done { tombstones: 1 });
    assert_eq!(fifo.popped(), ["tombstone a1"]);
    assert_eq!(keyed.load(Ordering::SeqCst), 1);
}

#[test]
fn an_object_that_was_never_popped_still_gets_one_tombstone() {
    with_history(|store, queue| {
        put(store, "a1");
        list(store, "");
        list(store, "");
        assert_eq!(queue.popped(), ["add a1", "tombstone a1"]);
    });
}

#[test]
fn a_tombstone_holds_the_newest_state_whatever_is_pending() {
    with_history(|store, queue| {
        put(store, "a1");
        queue.popped();
        store.resync().unwrap();
        store.delete(obj("a1")).unwrap();
        put(store, "a'2 a'3");
        list(store, "");
        assert_eq!(
            queue.popped(),
            ["sync a1", "delete a1", "add a'2", "update a'2 a'3", "tombstone a'3"]
        );
    });
}

#[test]
fn a_list_after_a_pending_delete_brings_the_object_back_or_adds_no_second_deletion() {
    with_history(|store, queue| {
        put(store, "a1 b1");
        queue.popped();
        store.delete(obj("b1")).unwrap();
        store.delete(obj("a1")).unwrap();
        list(store, "a1");
        assert_eq!(queue.popped(), ["delete b1", "delete a1", "add a1"]);
    });
}

#[test]
fn a_listed_change_is_an_update_and_never_a_sync() {
    in_every_mode(|store, queue| {
        put(store, "a1 b1 c1");
        queue.popped();
        list(store, "a2 b1 c'1");
        assert_eq!(queue.popped(), ["update a1 a2", "tombstone c1", "add c'1"]);
    });
}

#[test]
fn a_warm_consumer_is_told_only_what_differs_however_late_it_reads() {
    fn check(mode: impl Delivery) {
        let store = store();
        put(&store, "a1 b1 c1 d1 e1");
        let queue = store.subscribe_with(mode, QueueOptions::new().skip_existing());
        list(&store, "a1 b2 c'1 e1");
        store.delete(obj("e2")).unwrap();
        assert!(!queue.has_synced());
        let told = ["update b1 b2", "tombstone c1", "add c'1", "tombstone d1", "delete e2"];
        assert_eq!(queue.popped(), told);
        assert!(queue.has_synced());
        assert!(store.subscribe_with(mode, QueueOptions::new().skip_existing()).has_synced());
    }
    [Mode::History, Mode::BoundedHistory(1), Mode::Coalesce].into_iter().for_each(check);
    check(deltafifo::Ordered);
}

#[test]
fn a_warm_start_is_swept_in_the_order_in_which_it_was_stored() {
    in_every_mode(|store, queue| {
        let names: Vec<String> = (0..1000).map(|n| format!("k{}x1", n * 7919 % 1000)).collect();
        put(store, &names.join(" "));
        queue.popped();
        let mut relist = store.relist();
        relist.push(obj(&names[500])).unwrap();
        assert_eq!(relist.commit().unwrap().sweep, Sweep::Done { tombstones: 999 });
        let gone = names.iter().filter(|name| **name != names[500]);
        assert_eq!(
            queue.popped(),
            gone.map(|name| format!("tombstone {name}")).collect::<Vec<_>>()
        );
    });
}

#[test]
fn a_relist_that_fails_deletes_nothing() {
    in_every_mode(|store, queue| {
        list(store, "a1 b1");
        queue.popped();
        store.relist().push(obj("a2")).unwrap();
        assert_eq!(queue.popped(), ["update a1 a2"]);
        assert_eq!(contents(store), ["a2", "b1"]);
    });
}

#[test]
fn a_live_write_is_safe_from_the_sweep_and_the_item_even_if_it_queued_nothing() {
    in_every_mode(|store, queue| {
        put(store, "c1 d2");
        queue.popped();
        let mut relist = store.relist();
        put(store, "b1 c1 d2");
        relist.push(obj("d1")).unwrap();
        assert_eq!(relist.commit().unwrap().sweep, Sweep::Done { tombstones: 0 });
        assert_eq!(queue.popped(), ["add b1"]);
        assert_eq!(contents(store), ["c1", "d2", "b1"]);
    });
}

#[test]
fn a_live_delete_suppresses_the_item_even_if_the_store_never_had_it() {
    in_every_mode(|store, queue| {
        let mut relist = store.relist();
        store.delete(obj("a2")).unwrap();
        store.delete(obj("b2")).unwrap();
        store.delete_key("c").unwrap();
        for item in ["a1", "b'3", "c'1"] {
            relist.push(obj(item)).unwrap();
        }
        let _ = relist.commit().unwrap();
        assert_eq!(queue.popped(), ["add b'3"]);
    });
}

#[test]
fn a_key_that_came_and_went_live_keeps_out_its_predecessor() {
    let store = store();
    let mut relist = store.relist();
    put(&store, "a'2");
    store.delete(obj("a'3")).unwrap();
    relist.push(obj("a1")).unwrap();
    assert_eq!(contents(&store), NOTHING);
}

#[test]
fn an_overtaken_relist_refuses_pushes_and_its_commit() {
    in_every_mode(|store, queue| {
        let mut old = store.relist();
        list(store, "");
        let refused = old.push(obj("a1")).unwrap_err();
        assert_eq!((refused.kind(), refused.into_object()), (ListError::Overtaken, obj("a1")));
        assert_eq!(old.push(obj("a1!key")).unwrap_err().into_object(), obj("a1!key"));

        let mut new = store.relist();
        assert_eq!(old.commit().unwrap_err(), ListError::Overtaken);
        new.push(obj("b1")).unwrap();
        assert_eq!(queue.popped(), ["add b1"]);
    });
}

#[test]
fn a_refused_item_keeps_its_last_good_state_and_stops_nothing() {
    in_every_mode(|store, queue| {
        put(store, "a1 b1 c1");
        queue.popped();
        let mut relist = store.relist();
        relist.refuse(Undecodable::new(Some("a".to_owned()), "bad JSON")).unwrap();
        relist.push(obj("b2?transform")).unwrap();
        relist.push(obj("d1")).unwrap();
        assert_eq!(relist.refused().len(), 1);
        let report = relist.commit().unwrap();

        assert_eq!(queue.popped(), ["add d1", "tombstone c1"]);
        assert_eq!(contents(store), ["a1", "b1", "d1"]);
        assert!(store.has_synced() && queue.synced());
        assert_eq!(report.refused[0].object(), &obj("b2?transform"));
        let reasons: Vec<_> = store.refusals().into_iter().map(|refusal| refusal.reason).collect();
        assert_eq!(
            reasons,
            [
                "the object does not decode: bad JSON",
                "the transform failed: panicked: transform blew up"
            ]
        );
    });
}

#[test]
fn an_item_without_a_key_withholds_the_sweep_and_says_why() {
    in_every_mode(|store, queue| {
        put(store, "a1");
        queue.popped();
        let report = store.replace(["x1!key", "b1", "y1?key"].map(obj)).unwrap();
        assert_eq!(report.sweep, Sweep::Withheld { unkeyable: 2 });
        assert!(report.sweep.to_string().contains("2 of the list's items had no key"));
        assert!(report.refused.iter().map(|error| error.kind()).eq([WriteErrorKind::Unkeyable; 2]));
        assert_eq!(queue.popped(), ["add b1"]);
        assert!(store.has_synced());
    });
}

#[test]
fn items_without_a_key_can_be_ignored() {
    let store = builder().ignore_unkeyable().build();
    put(&store, "a1");
    let report = store.replace(["x1!key", "b1"].map(obj)).unwrap();
    assert_eq!((report.sweep, report.refused.len()), (Sweep::Done { tombstones: 1 }, 1));
    assert_eq!(store.refusals(), []);
}

#[test]
fn deleting_a_refused_successor_removes_the_object_that_it_replaced() {
    in_every_mode(|store, queue| {
        list(store, "a1");
        queue.popped();
        list(store, "a'2!index");
        assert!(store.delete(obj("a'3")).unwrap());
        assert_eq!(queue.popped(), ["tombstone a1"]);
        assert_eq!(store.refusals(), []);
    });
}

#[test]
fn a_refused_object_of_unknown_identity_may_be_the_successor_that_is_deleted() {
    in_every_mode(|store, queue| {
        list(store, "a1 b1");
        queue.popped();
        store.refuse(Undecodable::new(Some("a".to_owned()), "bad JSON"));
        store.refuse(Undecodable::new(Some("b".to_owned()), "bad JSON").identity("b"));
        assert!(store.delete(obj("a'3")).unwrap());
        assert!(!store.delete(obj("b'3")).unwrap());
        assert_eq!(queue.popped(), ["tombstone a1"]);
        assert_eq!(store.refusals()[0].key.as_deref(), Some("b"));
    });
}

#[test]
fn a_transform_runs_once_for_each_incoming_object() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let store = builder()
        .transform(move |o| log.lock().unwrap().push(o.0.clone()))
        .transform(|o| o.0.push('0'))
        .build();
    let fifo = store.subscribe(Mode::History);
    put(&store, "a1 b1");
    store.delete(obj("b2")).unwrap();
    fifo.popped();
    store.resync().unwrap();
    list(&store, "");
    assert_eq!(fifo.popped(), ["sync a10", "tombstone a10"]);
    assert_eq!(*seen.lock().unwrap(), ["a1", "b1", "b2"]);
}

#[test]
fn deleting_a_refused_successor_keeps_an_open_list_from_bringing_back_either_object() {
    let store = store();
    list(&store, "a1");
    list(&store, "a'2!index");
    let mut relist = store.relist();
    assert!(store.delete(obj("a'3")).unwrap());
    relist.push(obj("a1")).unwrap();
    relist.push(obj("a'2")).unwrap();
    assert_eq!(contents(&store), NOTHING);
}

#[test]
fn a_deleted_key_is_remembered_only_while_a_relist_is_open() {
    let (store, key) = (Store::keyed_by(|key: &Arc<u8>| key.clone()).build(), Arc::new(7));
    let relist = store.relist();
    store.delete_key(&key).unwrap();
    assert_eq!(Arc::strong_count(&key), 2);
    drop(relist);
    assert_eq!(Arc::strong_count(&key), 1);
}
