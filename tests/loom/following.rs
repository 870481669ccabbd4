//! Mappers, which writers take turns to run.

use deltafifo::WorkQueue;

use crate::support::*;

#[test]
fn two_writers_against_one_follower() {
    loom::model(|| {
        let (store, work) = (store(), WorkQueue::new());
        work.follow(&store, |key, _| [*key]);
        let writer = spawn(&store, |store| store.update((1, 0, 0)).unwrap());
        store.update((2, 0, 0)).unwrap();
        writer.join().unwrap();
        assert_eq!(work.stats().depth, 2);
    });
}

#[test]
fn a_write_returns_only_once_it_is_mapped_with_what_its_mapper_wrote() {
    bounded_model(|| {
        let (store, work) = (store(), WorkQueue::new());
        let nested = store.clone();
        work.follow(&store, move |&key, _| {
            if key == 1 {
                nested.update((3, 0, 0)).unwrap();
            }
            [key]
        });
        let writer = spawn(&(store.clone(), work.clone()), |(store, work)| {
            store.update((2, 0, 0)).unwrap();
            assert!(work.cancel(&2));
        });
        store.update((1, 0, 0)).unwrap();
        assert!(work.cancel(&1));
        writer.join().unwrap();
        assert!(work.cancel(&3));
        work.close();
    });
}

#[test]
fn mappers_of_two_stores_write_to_each_other() {
    bounded_model(|| {
        let (stores, work) = ([store(), store()], WorkQueue::new());
        for side in [0, 1] {
            let other = stores[1 - side].clone();
            work.follow(&stores[side], move |&key, _| {
                if key == 1 {
                    other.update((2, 0, 0)).unwrap();
                }
                [(side, key)]
            });
        }
        let writer = spawn(&stores[0], |store| store.update((1, 0, 0)).unwrap());
        stores[1].update((1, 0, 0)).unwrap();
        writer.join().unwrap();
        assert_eq!(work.stats().depth, 4);
        work.close();
    });
}

#[test]
fn follow_against_write() {
    bounded_model(|| {
        let (store, work) = (store(), WorkQueue::new());
        let writer = spawn(&store, |store| store.update((1, 0, 0)).unwrap());
        work.follow(&store, |key, _| [*key]);
        writer.join().unwrap();
        assert_eq!(work.stats().depth, 1);
    });
}
