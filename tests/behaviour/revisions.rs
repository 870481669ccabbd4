//! Snapshots that hold different objects have different revisions.

use deltafifo::{Store, Written};

#[test]
fn a_write_of_the_same_version_replaces_the_object_and_raises_the_revision() {
    let store = Store::keyed_by(|_: &char| ()).version(|_| 1_u64).build();
    store.update('a').unwrap();
    let before = store.snapshot().revision();
    assert_eq!(store.update('b').unwrap(), Written::Unchanged);
    assert_eq!(store.get(&()).as_deref(), Some(&'b'));
    assert!(store.snapshot().revision() > before);
}
