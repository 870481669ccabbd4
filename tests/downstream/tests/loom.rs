//! The crate inside a user's own `loom::model`, where loom explores its locks along with theirs.
#![cfg(deltafifo_loom)]

use deltafifo::Mode;
use downstream::{Account, Books, accounts};
use loom::sync::{Arc, Mutex};

/// Two workers take one account's changes, by lease or by pop.
fn two_workers(leased: bool) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let (store, books) = (accounts(), Arc::new(Mutex::new(Books::default())));
        let fifo = store.subscribe(Mode::Coalesce);
        let workers = [(); 2].map(|()| {
            let (fifo, books) = (fifo.clone(), books.clone());
            let enter = move |deltas: &[_]| {
                deltas.iter().for_each(|delta| books.lock().unwrap().enter(delta))
            };
            loom::thread::spawn(move || {
                if !leased {
                    return fifo.iter().for_each(|changes| enter(&changes));
                }
                while let Ok(lease) = fifo.lease() {
                    enter(&lease);
                    lease.done();
                }
            })
        });
        for balance in [10, 25] {
            store.update(Account { number: 1, balance }).unwrap();
        }
        drop(store);
        workers.into_iter().for_each(|worker| worker.join().unwrap());
        assert_eq!(books.lock().unwrap().total(), 25, "an older balance came last");
    });
}

#[test]
fn workers_that_lease_keep_the_books_right() {
    two_workers(true);
}

#[test]
#[should_panic(expected = "an older balance came last")]
fn loom_finds_the_race_between_workers_that_pop() {
    two_workers(false);
}
