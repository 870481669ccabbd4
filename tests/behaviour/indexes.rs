//! Indexes are typed, many-valued, and change in the same step as the store.

use deltafifo::{Store, WriteErrorKind};

#[derive(Debug, PartialEq)]
struct Pod(&'static str, Vec<u16>, &'static str);

#[test]
fn an_index_follows_updates_deletes_and_sweeps() {
    let mut builder = Store::keyed_by(|pod: &Pod| pod.0);
    let by_port = builder.index(|pod| pod.1.clone());
    assert_eq!(by_port.keys(&80), [""; 0], "nothing before the store is built");
    let pods = builder.build();

    pods.update(Pod("a", vec![80, 443, 80], "")).unwrap();
    pods.update(Pod("b", vec![80], "")).unwrap();
    assert_eq!((by_port.keys(&80), by_port.keys(&443)), (vec!["a", "b"], vec!["a"]));

    pods.update(Pod("a", vec![22, 80], "new")).unwrap();
    assert_eq!((by_port.keys(&80), by_port.values()), (vec!["a", "b"], vec![80, 22]));
    assert_eq!(by_port.get(&22), [Pod("a", vec![22, 80], "new").into()]);

    pods.delete(Pod("a", vec![], "")).unwrap();
    assert_eq!((by_port.keys(&80), by_port.values()), (vec!["b"], vec![80]));
    let _ = pods.replace([]).unwrap();
    assert!(by_port.values().is_empty());
}

#[test]
fn a_failing_second_index_leaves_the_store_and_both_indexes_unchanged() {
    let mut builder = Store::keyed_by(|pod: &Pod| pod.0);
    let by_port = builder.index(|pod| pod.1.clone());
    let by_node = builder
        .try_index(|pod| if pod.2.is_empty() { Err("no node") } else { Ok([pod.2.to_owned()]) });
    let pods = builder.build();
    pods.update(Pod("a", vec![80], "n1")).unwrap();

    assert_eq!(pods.update(Pod("a", vec![443], "")).unwrap_err().kind(), WriteErrorKind::Index);
    assert_eq!(pods.list(), [Pod("a", vec![80], "n1").into()]);
    assert_eq!((by_port.values(), by_node.keys("n1")), (vec![80], vec!["a"]));
}
