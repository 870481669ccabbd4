//! A miss means `Absent` only when the store can know.

use deltafifo::{Lookup, Undecodable};

use crate::support::*;

#[test]
fn a_miss_is_unknown_until_the_first_complete_list() {
    let store = store();
    put(&store, "a1");
    drop(store.relist());
    assert_eq!(store.lookup("a"), Lookup::Found(obj("a1").into()));
    assert_eq!(store.lookup("b"), Lookup::Unknown);
    list(&store, "");
    assert_eq!((store.lookup("a"), store.get("a")), (Lookup::Absent, None));
}

#[test]
fn a_refusal_makes_its_key_unknown_until_a_delete_a_list_or_a_good_write() {
    let settlers: [fn(&TestStore); 3] = [
        |store| assert!(!store.delete(obj("a2")).unwrap()),
        |store| assert_eq!(list(store, "c1"), deltafifo::Sweep::Done { tombstones: 0 }),
        |store| {
            put(store, "a2");
            assert_eq!(store.refusals(), []);
            store.delete_key("a").unwrap();
        },
    ];
    for settle in settlers {
        let store = store();
        list(&store, "");
        store.update(obj("a1!transform")).unwrap_err();
        assert_eq!((store.lookup("a"), store.lookup("b")), (Lookup::Unknown, Lookup::Absent));
        settle(&store);
        assert_eq!(store.lookup("a"), Lookup::Absent);
    }
}

#[test]
fn an_unkeyable_object_makes_every_miss_unknown_until_a_clean_list() {
    let store = store();
    list(&store, "");
    store.refuse(Undecodable::new(None, "garbage"));
    assert_eq!(store.lookup("b"), Lookup::Unknown);
    list(&store, "x1!key");
    assert_eq!(store.lookup("b"), Lookup::Unknown);
    list(&store, "");
    assert_eq!(store.lookup("b"), Lookup::Absent);
}

#[test]
fn a_list_does_not_settle_a_refusal_that_is_newer_than_it() {
    let store = store();
    let relist = store.relist();
    store.update(obj("a1!index")).unwrap_err();
    let _ = relist.commit().unwrap();
    assert_eq!(store.lookup("a"), Lookup::Unknown);
}
