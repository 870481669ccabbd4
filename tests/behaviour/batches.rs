//! A batch of writes acts like the same writes one by one, and costs one wake-up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use deltafifo::{Mode, Ordered, Store, WorkQueue, Write, WriteErrorKind};

use crate::support::*;

fn update(text: &str) -> Write<String, Obj> {
    Write::Update(obj(text))
}

#[test]
fn each_bad_write_gets_its_own_error_and_the_others_go_ahead_in_order() {
    let store = store();
    let fifo = store.subscribe(Ordered);
    let (gone, key) = (Write::Delete(obj("a3")), Write::DeleteKey("b".into()));
    let bad = || [update("x1!key"), Write::Delete(obj("b2?identity"))];
    let [first, second] = bad();
    let errors =
        store.write_batch([update("a1"), first, update("b1"), second, update("a2"), gone, key]);

    let kinds = Vec::from_iter(errors.iter().map(|error| error.kind()));
    assert_eq!(kinds, [WriteErrorKind::Unkeyable, WriteErrorKind::Identity]);
    assert!(errors.into_iter().map(|error| error.into_object()).eq(bad()));
    assert_eq!(fifo.popped(), ["add a1", "add b1", "update a1 a2", "delete a3", "tombstone b1"]);
}

#[test]
fn a_closed_store_hands_back_every_write_of_a_long_batch() {
    let store = Store::keyed_by(|n: &u32| *n).build();
    store.close();
    let writes =
        || (0..100).flat_map(|n| [Write::Update(n), Write::Delete(n), Write::DeleteKey(n)]);
    let errors = store.write_batch(writes());
    assert!(errors.iter().all(|error| error.kind() == WriteErrorKind::Closed));
    assert!(errors.into_iter().map(|error| error.into_object()).eq(writes()));
}

#[test]
fn a_long_batch_reaches_queues_followers_and_indexes_of_a_large_store() {
    const KEYS: u32 = 5000;
    let store = Store::keyed_by(|&(key, _): &(u32, u32)| key).version(|it| it.1).build();
    let (fifo, work) = (store.subscribe(Mode::Coalesce), WorkQueue::new());
    let by_version = store.add_index(|it| [it.1]);
    work.follow(&store, |&key, _| [key]);
    for version in [1, 2] {
        assert!(store.write_batch((0..KEYS).map(|key| Write::Update((key, version)))).is_empty());
    }
    assert!(fifo.try_iter().map(|it| **it.current().unwrap()).eq((0..KEYS).map(|key| (key, 2))));
    assert_eq!((work.stats().depth, by_version.keys(&2).len()), (KEYS as usize, KEYS as usize));
}

#[test]
fn a_consumer_is_woken_only_once_the_whole_batch_is_queued() {
    struct Counting(deltafifo::OrderedFifo<u32, u32>, AtomicUsize);
    impl std::task::Wake for Counting {
        fn wake(self: Arc<Self>) {
            self.1.fetch_add(self.0.stats().depth, Ordering::SeqCst);
        }
    }
    let store = Store::keyed_by(|n: &u32| *n).build();
    let fifo = store.subscribe(Ordered);
    let seen = Arc::new(Counting(fifo.clone(), AtomicUsize::new(0)));
    let mut pop = std::pin::pin!(fifo.pop_async());
    assert!(
        pop.as_mut()
            .poll(&mut std::task::Context::from_waker(&Arc::clone(&seen).into()))
            .is_pending()
    );
    assert!(store.write_batch((0..64).map(Write::Update)).is_empty());
    assert_eq!(seen.1.load(Ordering::SeqCst), 64);
}
