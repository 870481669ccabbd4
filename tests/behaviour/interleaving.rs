//! One operation that begins in the middle of another, from a callback.

use std::sync::{Arc, Mutex, OnceLock};

use deltafifo::{Store, Sweep};

use crate::support::*;

#[test]
fn an_index_that_is_added_while_a_write_is_under_way_has_its_object() {
    let (store, second) = (store(), Arc::new(OnceLock::new()));
    let (reader, slot) = (store.reader(), Arc::clone(&second));
    let _first = store.add_index(move |_| {
        slot.get_or_init(|| reader.add_index(|o| [o.version().to_owned()]));
        [()]
    });
    put(&store, "a1");
    assert_eq!(second.get().unwrap().keys("1"), ["a"]);
}

/// An object that runs a function when the store lets go of it.
struct Hooked(String, Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Drop for Hooked {
    fn drop(&mut self) {
        self.1.get_mut().unwrap().take().into_iter().for_each(|hook| hook());
    }
}

#[test]
fn one_partition_is_swept_in_full_in_the_middle_of_another_s_sweep() {
    let store = Store::keyed_by(|it: &Hooked| it.0.clone()).build_partitioned(|key| &key[..1]);
    let (a, b) = (store.add("a"), store.add("b"));
    b.update(Hooked("b".into(), Mutex::default())).unwrap();
    let (inner, (tell, told)) = (b.relist(), std::sync::mpsc::channel());
    let commit_inner = move || tell.send(inner.commit().unwrap().sweep).unwrap();
    a.update(Hooked("a".into(), Mutex::new(Some(Box::new(commit_inner))))).unwrap();
    // Enough that their sweep takes several steps.
    (1..1000).for_each(|n| _ = a.update(Hooked(format!("a{n}"), Mutex::default())).unwrap());

    assert_eq!(a.relist().commit().unwrap().sweep, Sweep::Done { tombstones: 1000 });
    assert_eq!((told.try_recv(), store.len()), (Ok(Sweep::Done { tombstones: 1 }), 0));
}
