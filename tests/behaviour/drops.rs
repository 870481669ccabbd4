//! Wherever the library lets go of several objects, a panic in each one's `Drop` is contained.
//!
//! A second panic during the first would abort the process, and all other tests with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use deltafifo::{Mode, Ordered, Store, WorkQueue, WriteError};

use crate::support::*;

/// The store refuses one that has no key.
struct Bomb(Option<u8>, Arc<AtomicUsize>);

impl Drop for Bomb {
    fn drop(&mut self) {
        self.1.fetch_sub(1, Ordering::SeqCst);
        quiet_panic("boom");
    }
}

#[derive(Default)]
struct Bombs(Arc<AtomicUsize>);

impl Bombs {
    fn make(&self, key: impl Into<Option<u8>>) -> Bomb {
        self.0.fetch_add(1, Ordering::SeqCst);
        Bomb(key.into(), Arc::clone(&self.0))
    }

    fn put(&self, store: &Store<u8, Bomb>, keys: &[u8]) {
        keys.iter().for_each(|&key| _ = store.update(self.make(key)).unwrap());
    }
}

/// Checks that `test` returns, and that every object is gone once the store is.
fn all_are_dropped(test: impl FnOnce(Store<u8, Bomb>, &Bombs)) {
    let bombs = Bombs::default();
    test(Store::builder(|bomb: &Bomb| bomb.0.ok_or("no key")).build(), &bombs);
    assert_eq!(bombs.0.load(Ordering::SeqCst), 0);
}

#[test]
fn in_the_history_that_a_worker_is_given() {
    all_are_dropped(|store, bombs| {
        let (threads, tasks) = (store.subscribe(Mode::History), store.subscribe(Mode::History));
        bombs.put(&store, &[1, 1, 1, 2]);
        drop(store);
        let handled = AtomicUsize::new(0);
        let handle = |deltas| Ok::<_, String>(_ = handled.fetch_add(deltas, Ordering::SeqCst));
        threads.run(1, |changes| handle(changes.len()));
        futures_executor::block_on(tasks.run_async(1, |it| std::future::ready(handle(it.len()))));
        assert_eq!(handled.into_inner(), 8);
    });
}

#[test]
fn in_what_was_popped_or_parked() {
    all_are_dropped(|store, bombs| {
        let fifo = store.subscribe(Mode::History);
        bombs.put(&store, &[1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4]);
        drop(store.replace([]));
        store.close();
        drop(fifo.try_pop().unwrap().into_iter());
        drop(fifo.try_lease().unwrap());
        drop((fifo.pop_batch(2).unwrap(), fifo.take_parked()));
    });
}

#[test]
fn in_a_dropped_store() {
    all_are_dropped(|store, bombs| bombs.put(&store, &Vec::from_iter(0..200)));
}

#[test]
fn in_a_dropped_snapshot() {
    all_are_dropped(|store, bombs| {
        bombs.put(&store, &[1, 2, 3]);
        let snapshot = store.snapshot();
        bombs.put(&store, &[1, 2]);
        drop(store);
        drop(snapshot);
    });
}

#[test]
fn in_a_dropped_queue_of_each_mode() {
    for mode in [Some(Mode::History), Some(Mode::Coalesce), None] {
        all_are_dropped(|store, bombs| {
            bombs.put(&store, &[1, 2]);
            let keyed = mode.map(|mode| store.subscribe(mode));
            let ordered = mode.is_none().then(|| store.subscribe(Ordered));
            keyed.iter().for_each(|fifo| drop(fifo.try_pop()));
            bombs.put(&store, &[1, 1, 2, 2]);
            drop(store.replace([]));
            drop((keyed, ordered));
        });
    }
}

#[test]
fn in_a_sweep_that_a_follower_maps() {
    all_are_dropped(|store, bombs| {
        let work = WorkQueue::new();
        work.follow(&store, |&key, _| [key]);
        bombs.put(&store, &[1, 1, 2, 3]);
        drop(store.relist().commit().unwrap());
        assert_eq!(work.stats().depth, 3);
    });
}

#[test]
fn in_a_list_report_and_an_abandoned_relist() {
    all_are_dropped(|store, bombs| {
        let report = store.replace([bombs.make(None), bombs.make(None)]).unwrap();
        assert_eq!(report.refused.len(), 2);
        let mut relist = store.relist();
        (0..2).for_each(|_| relist.push(bombs.make(None)).unwrap());
    });
}

#[test]
fn in_a_list_of_errors() {
    all_are_dropped(|store, bombs| {
        store.close();
        let errors = [1, 2].map(|key| store.update(bombs.make(key)).unwrap_err());
        // An error must stay covariant, as a plain box of its object is.
        fn shorten<'a>(it: WriteError<u8, &'static str>) -> WriteError<u8, &'a str> {
            it
        }
        let names = Store::keyed_by(|_: &&str| 0).build();
        names.close();
        assert_eq!(*shorten(names.update("web").unwrap_err()).object(), "web");
        drop(errors);
    });
}

#[test]
fn panics_in_the_drops_of_a_commit_that_no_queue_takes_are_caught() {
    struct Explosive;
    impl Drop for Explosive {
        fn drop(&mut self) {
            quiet_panic("boom");
        }
    }

    let store = deltafifo::Store::keyed_by(|_: &Explosive| 0).build();
    assert!(store.update(Explosive).is_ok() && store.update(Explosive).is_ok());
    assert_eq!(store.delete_key(&0), Ok(true));
}
