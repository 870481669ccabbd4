//! Real threads: 8 writers, 8 workers, 3 subscribers, relists and handler panics, all at once.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use deltafifo::{Changes, Mode, Ordered, QueueOptions, Store};

use crate::support::{PATIENCE, apply, quiet_panic};

const KEYS: usize = 600;
const WRITES: usize = 4000;

#[derive(Debug, PartialEq)]
struct Item {
    key: usize,
    uid: u8,
    version: u64,
}

type Mirror = BTreeMap<usize, Arc<Item>>;

fn write(store: &Store<usize, Item>, seed: u64, versions: &AtomicU64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let item = |rng: &mut fastrand::Rng| {
        // Half of the writes go to a few keys, so that workers compete for them.
        let key = if rng.bool() { rng.usize(..4) } else { rng.usize(..KEYS) };
        Item { key, uid: rng.u8(..8) / 7, version: versions.fetch_add(1, SeqCst) }
    };
    for _ in 0..WRITES {
        match rng.u16(..1000) {
            0 => drop(store.replace((0..100).map(|_| item(&mut rng))).unwrap()),
            1..3 => {
                let mut relist = store.relist();
                // Another writer's list may overtake this one.
                if (0..100).all(|_| relist.push(item(&mut rng)).is_ok()) {
                    drop(relist.commit());
                }
            }
            3 => store.resync().unwrap(),
            4..100 => thread::yield_now(),
            100..250 => drop(store.delete(item(&mut rng)).unwrap()),
            _ => drop(store.update(item(&mut rng)).unwrap()),
        }
    }
}

fn mirror(pops: impl Iterator<Item = Changes<usize, Item>>) -> Mirror {
    let mut mirror = Mirror::new();
    pops.for_each(|changes| apply(&mut mirror, &changes));
    mirror
}

#[test]
fn every_consumer_ends_with_the_store_and_no_key_is_held_twice() {
    let store = Store::keyed_by(|item: &Item| item.key)
        .identity(|item| item.uid)
        .version(|item| item.version)
        .build();
    let leased = store
        .subscribe_with(Mode::History, QueueOptions::new().backoff(Duration::ZERO, Duration::ZERO));
    let held: Vec<AtomicBool> = (0..KEYS).map(|_| AtomicBool::new(false)).collect();
    let [versions, calls, panics, clashes] = [(); 4].map(|()| AtomicU64::new(0));
    let (worked, start) = (Mutex::new(Mirror::new()), Barrier::new(9));

    let handler = |changes: Changes<usize, Item>| {
        let held = &held[*changes.key()];
        clashes.fetch_add(u64::from(held.swap(true, SeqCst)), SeqCst);
        thread::yield_now();
        let panic = calls.fetch_add(1, SeqCst) % 7 == 0;
        if !panic {
            // A broken invariant poisons the mutex, which fails the test below.
            apply(&mut worked.lock().unwrap_or_else(|poisoned| poisoned.into_inner()), &changes);
        }
        held.store(false, SeqCst);
        if panic {
            panics.fetch_add(1, SeqCst);
            quiet_panic("before doing anything");
        }
        Ok::<(), String>(())
    };

    let (idle, mirrors) = thread::scope(|scope| {
        scope.spawn(|| leased.run(8, handler));
        let (store, versions, start) = (&store, &versions, &start);
        let writers = [0, 1, 2, 3, 4, 5, 6, 7].map(|seed| {
            scope.spawn(move || {
                start.wait();
                write(store, seed, versions);
            })
        });
        start.wait();
        // These subscribe while the writers run.
        let subscribers = [
            scope.spawn(|| mirror(store.subscribe(Ordered).into_iter())),
            scope.spawn(|| mirror(store.subscribe(Mode::BoundedHistory(64)).into_iter())),
            scope.spawn(|| {
                mirror(futures_executor::block_on_stream(
                    store.subscribe(Mode::Coalesce).into_stream(),
                ))
            }),
        ];
        let written = writers.map(|writer| writer.join().is_ok());
        let idle = leased.wait_idle(PATIENCE).is_ok() && written == [true; 8];
        store.close();
        (idle, subscribers.map(|subscriber| subscriber.join().unwrap()))
    });

    let stored: Mirror = store.list().into_iter().map(|item| (item.key, item)).collect();
    assert!(idle && !stored.is_empty() && panics.load(SeqCst) > 0);
    assert_eq!(clashes.load(SeqCst), 0);
    assert_eq!(worked.into_inner().unwrap(), stored);
    assert!(mirrors.iter().all(|mirror| *mirror == stored));
}
