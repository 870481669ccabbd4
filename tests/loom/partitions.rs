//! Partitions that are removed while they are written to.

use deltafifo::{Lookup, Mode, Partitions, Store};

use crate::support::*;

fn split() -> Partitions<u8, Obj> {
    let builder = Store::keyed_by(|o: &Obj| o.0).version(|o| o.2);
    builder.build_partitioned(|key| if key % 2 == 0 { "even" } else { "odd" })
}

#[test]
fn removal_against_a_write_and_a_list() {
    loom::model(|| {
        let store = split();
        let (odd, fifo) = (store.add("odd"), store.subscribe(Mode::History));
        store.add("even").update((2, 0, 0)).unwrap();
        odd.update((1, 0, 0)).unwrap();
        let writer = spawn(&odd, |odd| {
            let mut relist = odd.relist();
            let _ = (odd.update((3, 0, 0)), relist.push((5, 0, 0)), relist.commit());
        });
        assert!(store.remove("odd"));
        assert_eq!(store.keys(), [2]);
        writer.join().unwrap();
        assert_eq!((mirror(fifo.try_iter()), store.lookup(&1)), (vec![(2, 0, 0)], Lookup::Unknown));
    });
}

#[test]
fn removal_against_the_list_of_the_partition_that_takes_its_name() {
    loom::model(|| {
        let store = split();
        let (old, fifo) = (store.add("odd"), store.subscribe(Mode::History));
        drop(old.replace([(1, 0, 0), (3, 0, 0)]).unwrap());
        let remover = spawn(&old, |old| old.close());
        let _ = store.add("odd").replace([(1, 0, 0), (5, 0, 0)]);
        remover.join().unwrap();
        // The list went to the old partition, or else to one that came after it.
        let expected =
            if store.partitions().is_empty() { vec![] } else { vec![(1, 0, 0), (5, 0, 0)] };
        assert_eq!((store.len(), mirror(fifo.try_iter())), (expected.len(), expected));
    });
}

#[test]
fn removal_against_a_version_wait() {
    loom::model(|| {
        let store = split();
        let _odd = store.add("odd");
        let waiter = spawn(&store.reader(), |store| store.wait_for_version(&1, "1", FOREVER));
        store.remove("odd");
        assert_eq!(waiter.join().unwrap(), Err(deltafifo::WaitError::Closed));
    });
}
