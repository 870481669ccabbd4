//! A snapshot is the objects and the indexes at one moment, whatever happens afterwards.

use std::thread;

use deltafifo::{Snapshot, Store};

use crate::support::*;

fn objects(snapshot: &Snapshot<String, Obj>) -> Vec<&str> {
    snapshot.iter().map(|(_, object)| &*object.0).collect()
}

#[test]
fn it_outlasts_writes_lists_and_the_store() {
    let mut builder = builder();
    let by_version = builder.index(|o| [o.version().to_owned()]);
    let store = builder.build();
    put(&store, "a1 b1 c2");
    let before = store.snapshot();
    put(&store, "a2 b'3 d1");
    list(&store, "d1 a2");
    let after = store.snapshot();
    drop(store);

    assert_eq!((objects(&before), objects(&after)), (vec!["a1", "b1", "c2"], vec!["a2", "d1"]));
    assert_eq!((before.len(), &*before.get("b").unwrap().0, before.get("d")), (3, "b1", None));
    let index = before.index(&by_version).unwrap();
    assert!(index.get("1").map(|(_, object)| &object.0).eq(["a1", "b1"]));
    assert!(index.values().eq(["1", "2"]));
}

#[test]
fn it_has_no_index_of_another_store_or_from_later() {
    let (store, foreign) = (store(), builder().index(|o| [o.key()]));
    let snapshot = store.snapshot();
    let late = store.add_index(|o| [o.key()]);
    assert!(snapshot.is_empty() && snapshot.index(&foreign).is_none());
    assert!(snapshot.index(&late).is_none() && store.snapshot().index(&late).is_some());
}

#[test]
fn its_indexes_agree_with_its_objects_while_a_writer_runs() {
    let mut builder = Store::keyed_by(|n: &u32| n % 500);
    let by_digit = builder.index(|n| [n % 7]);
    let store = builder.build();
    let check = |snapshot: &Snapshot<u32, u32>| {
        let index = snapshot.index(&by_digit).unwrap();
        let agreeing =
            |value| index.get(&value).inspect(|it| assert_eq!(**it.1 % 7, value)).count();
        assert_eq!((0..7).map(agreeing).sum::<usize>(), snapshot.len());
    };
    let (sender, snapshots) = std::sync::mpsc::sync_channel(0);
    thread::scope(|scope| {
        scope.spawn(|| {
            snapshots.into_iter().for_each(|old| [old, store.snapshot()].iter().for_each(check))
        });
        for n in 0..20_000 {
            store.update(n).unwrap();
            store.delete_key(&(n * 3 % 700)).unwrap();
            if n % 400 == 0 {
                sender.send(store.snapshot()).unwrap();
            }
        }
        drop(sender);
    });
}
