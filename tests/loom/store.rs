//! Lists, subscriptions, indexes, snapshots and waits, against writes.

use deltafifo::{Mode, Ordered, Store, WaitError};
use loom::future::block_on;

use crate::support::*;

#[test]
fn relist_against_write_and_pop() {
    model_with_preemptions(2, || {
        let store = store();
        let _ = store.replace([(1, 0, 0), (2, 0, 0), (3, 0, 0)]).unwrap();
        let consumer = spawn(&store.subscribe(Mode::Coalesce), mirror);
        let mut relist = store.relist();
        let writer = spawn(&store, |store| {
            store.update((2, 0, 1)).unwrap();
            store.delete((1, 0, 2)).unwrap();
        });
        relist.push((1, 0, 1)).unwrap();
        let _ = relist.commit().unwrap();
        writer.join().unwrap();
        drop(store);
        assert_eq!(consumer.join().unwrap(), [(2, 0, 1)]);
    });
}

#[test]
fn subscribe_against_write() {
    in_keyed_modes(|mode| {
        let store = store();
        let writer =
            spawn(&store, |store| [0, 1].map(|version| store.update((1, 0, version)).unwrap()));
        let fifo = store.subscribe(mode);
        writer.join().unwrap();
        assert_eq!(mirror(fifo.try_iter()), [(1, 0, 1)]);
    });
}

#[test]
fn sync_signals_against_list_and_pop() {
    bounded_model(|| {
        let store = store();
        let fifo = store.subscribe(Mode::History);
        let on_store =
            spawn(&store.reader(), |store| store.wait_synced(FOREVER).map(|()| store.len()));
        let on_queue = spawn(&fifo, |fifo| {
            block_on(fifo.wait_synced_async(FOREVER)).map(|()| fifo.stats().depth)
        });
        let _ = store.replace([(1, 0, 0)]).unwrap();
        fifo.pop().unwrap();
        assert_eq!((on_store.join().unwrap(), on_queue.join().unwrap()), (Ok(1), Ok(0)));
    });
}

#[test]
fn sync_signal_against_close() {
    loom::model(|| {
        let store = store();
        let waiter = spawn(&store.subscribe(Mode::History), |fifo| fifo.wait_synced(FOREVER));
        drop(store);
        assert_eq!(waiter.join().unwrap(), Err(WaitError::Closed));
    });
}

#[test]
fn an_index_is_never_behind_a_popped_delta() {
    loom::model(|| {
        let mut builder = Store::keyed_by(|o: &Obj| o.0);
        let by_version = builder.index(|o| [o.2]);
        let store = builder.build();
        store.update((1, 0, 0)).unwrap();
        let fifo = store.subscribe(Mode::History);
        fifo.pop().unwrap();
        let reader = spawn(&(fifo, by_version), |(fifo, by_version)| {
            assert!(by_version.get(&0).iter().all(|o| o.2 == 0));
            fifo.pop().unwrap();
            by_version.values()
        });
        store.update((1, 0, 1)).unwrap();
        assert_eq!(reader.join().unwrap(), [1]);
    });
}

#[test]
fn a_subscription_s_backlog_follows_the_existing_objects_and_keeps_the_sync() {
    loom::model(|| {
        let store = store();
        store.update((1, 0, 0)).unwrap();
        store.update((2, 0, 0)).unwrap();
        let writer = spawn(&store, |store| {
            store.update((1, 0, 1)).unwrap();
            drop(store.replace([(1, 1, 2), (3, 0, 0)]).unwrap());
            store.close();
        });
        let fifo = store.subscribe(Ordered);
        writer.join().unwrap();
        assert_eq!(mirror(&fifo), [(1, 1, 2), (3, 0, 0)]);
        assert!(fifo.has_synced());
    });
}

#[test]
fn a_write_that_was_seen_in_one_queue_is_in_the_other() {
    for seen in [0, 1] {
        loom::model(move || {
            let store = store();
            let fifos = [(); 2].map(|()| store.subscribe(Mode::History));
            let writer = spawn(&store, |store| store.update((1, 0, 0)).unwrap());
            if fifos[seen].try_pop().is_ok() {
                assert!(fifos[1 - seen].try_pop().is_ok() && store.get(&1).is_some());
            }
            writer.join().unwrap();
        });
    }
}

#[test]
fn a_write_that_was_seen_in_the_store_is_in_every_queue() {
    for queues in [1, 2] {
        loom::model(move || {
            let store = store();
            let fifos: Vec<_> = (0..queues).map(|_| store.subscribe(Ordered)).collect();
            let writer = spawn(&store, |store| store.update((1, 0, 0)).unwrap());
            if store.get(&1).is_some() {
                assert!(fifos.iter().rev().all(|fifo| fifo.try_pop().is_ok()));
            }
            writer.join().unwrap();
        });
    }
}

#[test]
fn snapshot_against_write() {
    loom::model(|| {
        let mut builder = Store::keyed_by(|o: &Obj| o.0);
        let by_version = builder.index(|o| [o.2]);
        let store = builder.build();
        store.update((1, 0, 0)).unwrap();
        let writer = spawn(&store, |store| {
            drop(store.replace([(1, 0, 1), (2, 0, 1)]).unwrap());
            store.update((1, 0, 2)).unwrap();
        });
        let snapshot = store.snapshot();
        writer.join().unwrap();

        let versions = Vec::from_iter(snapshot.iter().map(|(_, object)| object.2));
        assert!(matches!(versions[..], [0] | [1, 1] | [2, 1]), "{versions:?}");
        let index = snapshot.index(&by_version).unwrap();
        for version in 0..3 {
            let expected = versions.iter().filter(|&&it| it == version);
            assert!(index.get(&version).map(|(_, object)| &object.2).eq(expected));
        }
    });
}

#[test]
fn a_late_index_against_writes() {
    loom::model(|| {
        let store = store();
        drop(store.replace([(1, 0, 0), (2, 0, 0)]).unwrap());
        let writer = spawn(&store, |store| {
            store.update((1, 0, 1)).unwrap();
            store.delete_key(&2).unwrap();
            store.update((3, 0, 2)).unwrap();
        });
        let index = store.add_index(|o| [o.2]);
        writer.join().unwrap();
        assert_eq!([0, 1, 2].map(|version| index.keys(&version)), [vec![], vec![1], vec![3]]);
    });
}

#[test]
fn a_late_index_is_dropped_and_another_added_against_a_write() {
    loom::model(|| {
        let store = store();
        let old = store.add_index(|o| [o.1]);
        let writer = spawn(&store, |store| store.update((1, 0, 7)).unwrap());
        drop(old);
        let new = store.add_index(|o| [o.2]);
        writer.join().unwrap();
        assert_eq!(new.keys(&7), [1]);
    });
}

#[test]
fn a_version_wait_against_the_write() {
    loom::model(|| {
        let store = store();
        let waiter = spawn(&store.reader(), |store| {
            store.wait_for_version(&1, "2", FOREVER).map(|()| store.get(&1).unwrap().2)
        });
        store.update((1, 0, 1)).unwrap();
        store.update((1, 0, 2)).unwrap();
        assert_eq!(waiter.join().unwrap(), Ok(2));
    });
}

#[test]
fn a_deletion_wait_against_the_delete_and_the_close() {
    loom::model(|| {
        let store = store();
        drop(store.replace([(1, 0, 0), (2, 0, 0)]).unwrap());
        let waiter = spawn(&store.reader(), |store| {
            [1, 2].map(|key| store.wait_for_deletion(&key, 0_u8, FOREVER))
        });
        store.delete_key(&1).unwrap();
        store.close();
        assert_eq!(waiter.join().unwrap(), [Ok(()), Err(WaitError::Closed)]);
    });
}
