//! An index can be added to a running store, and goes with its last handle.

use std::sync::Arc;
use std::thread;

use deltafifo::{Lookup, Store};

use crate::support::*;

#[test]
fn it_has_the_existing_objects_and_follows_every_kind_of_write() {
    let store = store();
    put(&store, "a1 b1 c2");
    let by_version = store.reader().add_index(|o| [o.version().to_owned()]);
    assert_eq!(by_version.keys("1"), ["a", "b"]);
    put(&store, "a2");
    store.delete_key("c").unwrap();
    store.relist().push(obj("d2")).unwrap();
    assert_eq!(by_version.keys("2"), ["a", "d"]);
    list(&store, "a3 e3");
    assert_eq!((by_version.values(), by_version.keys("3")), (vec!["3".into()], store.keys()));
}

#[test]
fn an_object_that_it_fails_on_stays_in_the_store_and_is_reported_for_that_index() {
    let store = store();
    list(&store, "a1?late b1");
    let index = store.add_index(|o| o.check("late"));
    put(&store, "b2?late c1");
    let refusals =
        || Vec::from_iter(index.refusals().into_iter().map(|it| (it.key.unwrap(), it.reason)));
    let expected = [("a", "panicked: late blew up"), ("b", "panicked: late blew up")];
    assert_eq!(refusals(), expected.map(|(key, reason)| (key.to_owned(), reason.to_owned())));
    assert_eq!((index.keys(&()), store.len(), store.refusals()), (vec!["c".into()], 3, vec![]));
    assert_eq!(store.lookup("z"), Lookup::Absent);

    put(&store, "a2");
    store.delete_key("b").unwrap();
    assert_eq!((refusals(), index.keys(&())), (vec![], vec!["c".into(), "a".into()]));
}

#[test]
fn its_function_is_dropped_with_its_last_handle() {
    let (store, captured) = (store(), Arc::new(()));
    let held = Arc::clone(&captured);
    let index = store.add_index(move |_| [*held]);
    let clone = index.clone();
    drop(index);
    put(&store, "a1");
    assert_eq!(clone.keys(&()), ["a"]);
    drop(clone);
    assert_eq!(Arc::strong_count(&captured), 1);
    put(&store, "b1");
}

#[test]
fn writes_in_the_middle_of_filling_it_go_ahead_and_are_not_missed() {
    let store = Store::keyed_by(|n: &u32| n % 1000).build();
    (0..600).for_each(|n| _ = store.update(n).unwrap());
    let writer = store.clone();
    let index = store.add_index(move |&n| {
        if n == 300 {
            let writer = writer.clone();
            let writer = thread::spawn(move || {
                // Keys that are filled in, that are about to be, and that are still to come.
                for key in [10, 290, 590] {
                    writer.update(1000 + key).unwrap();
                    writer.delete_key(&(key + 1)).unwrap();
                }
                writer.update(1700).unwrap();
            });
            until("the writer is done", || writer.is_finished());
        }
        [n / 1000]
    });
    assert_eq!(index.keys(&1), [10, 290, 590, 700]);
    assert_eq!((index.keys(&0).len(), store.len()), (594, 598));
}
