//! User code runs with no lock held, so it may call back in, block or panic.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;

use deltafifo::{Mode, Ordered, QueueOptions, Reader, Store};

use crate::support::*;

#[test]
fn each_function_runs_once_and_may_read_the_store() {
    let (reader, calls) =
        (Arc::new(OnceLock::<Reader<u8, u8>>::new()), Arc::new(AtomicUsize::new(0)));
    let reenter = || {
        let (reader, calls) = (reader.clone(), calls.clone());
        move |n: &u8| {
            calls.fetch_add(1 + reader.get().unwrap().len(), Ordering::SeqCst);
            *n
        }
    };
    let (transform, index) = (reenter(), reenter());
    let mut builder = Store::keyed_by(reenter())
        .identity(reenter())
        .version(reenter())
        .transform(move |n| *n = transform(n));
    builder.index(move |n| [index(n)]);
    let store = builder.build();
    reader.set(store.reader()).unwrap();
    let _queues = (store.subscribe(Mode::History), store.subscribe(Ordered));
    store.update(1).unwrap();
    assert_eq!(calls.load(Ordering::SeqCst), 5);
}

/// Its `Drop` takes the store's lock, so dropping it under that lock would hang.
struct Nosy {
    key: u8,
    store: Reader<u8, Nosy>,
    dropped: Arc<AtomicUsize>,
}

impl Drop for Nosy {
    fn drop(&mut self) {
        let _ = self.store.len();
        self.dropped.fetch_add(1, Ordering::SeqCst);
    }
}

#[test]
fn objects_are_dropped_outside_the_lock_on_every_path() {
    for seed in 0..200 {
        let (mut rng, dropped, mut made) =
            (fastrand::Rng::with_seed(seed), Arc::new(AtomicUsize::new(0)), 0);
        let store = Store::keyed_by(|o: &Nosy| o.key % 2)
            .identity(|o| o.key % 4)
            .version(|o| o.key)
            .build();
        let mode = [Mode::Coalesce, Mode::History, Mode::BoundedHistory(2)][seed as usize % 3];
        let mut fifo = store.subscribe_with(mode, QueueOptions::new().max_attempts(1));
        let (mut relist, mut lease) = (store.relist(), None);
        for _ in 0..60 {
            made += 1;
            let object = Nosy { key: rng.u8(..8), store: store.reader(), dropped: dropped.clone() };
            match rng.u8(..14) {
                0..4 => drop(store.update(object)),
                4 => drop(store.delete(object)),
                5 => drop(store.replace([object])),
                6 => drop(relist.push(object)),
                7 => drop(std::mem::replace(&mut relist, store.relist()).commit()),
                8 => drop(fifo.try_pop()),
                9 => lease = fifo.try_lease().ok(),
                10 => lease.take().into_iter().for_each(deltafifo::Lease::done),
                11 => store.resync().unwrap(),
                12 => fifo.close(),
                _ => fifo = store.subscribe(mode),
            }
        }
        drop((relist, lease, fifo));
        drop(store.replace([]));
        assert_eq!(dropped.load(Ordering::SeqCst), made, "seed {seed}");
    }
}

#[test]
fn a_panic_in_an_object_s_drop_costs_no_change() {
    struct Bomb(u8);
    impl Drop for Bomb {
        fn drop(&mut self) {
            if self.0 == 1 {
                quiet_panic("boom");
            }
        }
    }
    let store = Store::keyed_by(|_: &Bomb| ()).build();
    let fifo = store.subscribe(Mode::Coalesce);
    for version in [1, 1, 1] {
        store.update(Bomb(version)).unwrap();
    }
    assert_eq!(fifo.try_pop().unwrap().len(), 1);
    assert!(store.delete(Bomb(2)).unwrap());
    assert_eq!(fifo.try_pop().unwrap()[0].object().0, 2);
}

#[test]
fn a_waker_may_call_back_in_and_panic_without_silencing_others() {
    struct Rude(TestStore);
    impl Wake for Rude {
        fn wake(self: Arc<Self>) {
            put(&self.0, "b1");
            quiet_panic("rude");
        }
    }
    let store = store();
    let waker = Waker::from(Arc::new(Rude(store.clone())));
    let mut rude = pin!(store.wait_synced_async(std::time::Duration::MAX));
    assert!(rude.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    let polite = Polled::pending(store.wait_synced_async(std::time::Duration::MAX));

    list(&store, "a1");
    assert_eq!(polite.result(), Ok(()));
    assert_eq!(contents(&store), ["a1", "b1"]);
}

#[test]
fn a_handler_that_blocks_stops_neither_writes_nor_reads() {
    let store = store();
    let fifo = store.subscribe(Mode::History);
    let ((entered, has_entered), (release, released)) =
        (mpsc::channel(), crossbeam_channel::bounded::<()>(0));
    put(&store, "a1");
    thread::scope(|scope| {
        scope.spawn(|| {
            fifo.run(1, |changes| {
                let sent = entered.send(show(&changes));
                let _ = released.recv();
                sent
            });
        });
        assert_eq!(has_entered.recv().unwrap(), ["add a1"]);
        put(&store, "a2");
        assert_eq!(contents(&store), ["a2"]);
        store.close();
        drop(release);
    });
    assert_eq!(has_entered.recv().unwrap(), ["update a1 a2"]);
}
