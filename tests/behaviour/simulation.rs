//! An informer and flaky workers run against a faulty source, and must converge to its state.
//!
//! This covers what needs real threads: the informer's thread driver, calls that hang or panic, and
//! the worker threads of a delta queue. Controllers are simulated on one thread in `tests/simulation`.
//!
//! `SIMULATION_SEEDS=0..1000` chooses the seeds. A seed fixes the changes and the dice, but not how
//! the threads interleave, so a rare failure may need a few runs of its seed.

mod partitions;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use deltafifo::informer::{Informer, InformerOptions};
use deltafifo::testing::{FakeSource, ManualClock};
use deltafifo::{Delta, DeltaFifo, Mode, Ordered, Phase, QueueOptions, Store, StoreBuilder};

use crate::support::{apply, quiet_panic, until};

const TICK: Duration = Duration::from_millis(10);
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, PartialEq)]
struct Item {
    key: u8,
    uid: u32,
    version: u32,
}

fn seeds() -> Range<u64> {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or_else(|_| "0..50".to_owned());
    let (first, end) = seeds.split_once("..").expect("SIMULATION_SEEDS looks like 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

fn builder(clock: &ManualClock) -> StoreBuilder<u8, Item> {
    let builder = Store::keyed_by(|item: &Item| item.key).clock(clock);
    builder.identity(|item| item.uid).version(|item| item.version)
}

fn any_source(rng: &mut fastrand::Rng) -> FakeSource<u8, Item> {
    if rng.bool() { FakeSource::new().streaming_lists() } else { FakeSource::new() }
}

fn options() -> InformerOptions {
    let options = InformerOptions::new().page_size(3).backoff(TICK / 4, TICK);
    options.call_timeout(DAY).watch_timeout(DAY)
}

/// What the workers have set up outside, by uid, so that a missed deletion leaves something behind.
type Outside = Mutex<BTreeMap<u32, Item>>;

struct World {
    source: FakeSource<u8, Item>,
    store: Store<u8, Item>,
    fifo: DeltaFifo<u8, Item>,
    clock: ManualClock,
    outside: Outside,
    flaky: AtomicBool,
}

impl World {
    fn work(&self, seed: u64) {
        let dice = Mutex::new(fastrand::Rng::with_seed(seed));
        self.fifo.run(3, |changes| {
            for delta in changes {
                let mut outside = self.outside.lock().unwrap();
                let item = Item::clone(delta.object());
                match delta {
                    Delta::Deleted(_) => outside.remove(&item.uid),
                    _ => outside.insert(item.uid, item),
                };
                drop(outside);
                let throw = dice.lock().unwrap().u8(..8);
                match throw {
                    0 if self.flaky.load(SeqCst) => return Err("failed halfway"),
                    1 if self.flaky.load(SeqCst) => quiet_panic("panicked halfway"),
                    _ => {}
                }
            }
            Ok(())
        });
    }

    fn change_the_source(&self, rng: &mut fastrand::Rng, step: u32) {
        let key = rng.u8(..8);
        let held = self.source.objects().into_iter().find(|(other, _)| *other == key);
        match (rng.u8(..20), held) {
            (0, _) => self.source.compact(),
            (1, _) => self.source.disconnect(),
            (2, _) => self.store.request_relist(),
            (3..8, Some(_)) => assert!(self.source.delete_key(&key)),
            (_, Some((_, item))) => {
                self.source.update(key, Item { version: step, ..Item::clone(&item) })
            }
            (_, None) => self.source.update(key, Item { key, uid: step, version: step }),
        }
    }

    /// Lets the informer get as far as it can, then moves the clock past whatever it waits for.
    fn let_it_run(&self) {
        until("the informer is at rest", || {
            // No phase shows the pause that follows several brief watches, so let that pass.
            self.clock.advance(TICK / 1000);
            let activity = self.source.activity();
            activity.up_to_date
                || activity.hanging > 0
                || self.store.health().phase == Phase::BackingOff
        });
        self.clock.advance(if self.source.activity().hanging > 0 { DAY } else { TICK });
    }

    fn has_converged(&self) -> bool {
        let wanted: BTreeMap<u32, Item> =
            self.source.objects().iter().map(|(_, item)| (item.uid, Item::clone(item))).collect();
        let stored: BTreeMap<u32, Item> =
            self.store.list().iter().map(|item| (item.uid, Item::clone(item))).collect();
        stored == wanted
            && self.fifo.wait_idle(Duration::ZERO).is_ok()
            && *self.outside.lock().unwrap() == wanted
    }
}

/// Names the seed and the state of a failure, and lets the workers return.
struct Finally<'a>(u64, &'a World);

impl Drop for Finally<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let World { source, store, fifo, outside, .. } = self.1;
            eprintln!("source:  {:?}\n  {:?}", source.objects(), source.activity());
            eprintln!("store:   {:?}\n  {:?}", store.list(), store.health());
            eprintln!("outside: {:?}\n  {:?}", outside.lock(), fifo.stats());
            eprintln!("failed with SIMULATION_SEEDS={}..{}", self.0, self.0 + 1);
        }
        self.1.store.close();
    }
}

/// Returns the faults that struck, and the tombstones and retries that they led to.
fn simulate(seed: u64) -> [u64; 3] {
    let (mut rng, clock) = (fastrand::Rng::with_seed(seed), ManualClock::new());
    let store = builder(&clock).build();
    let mode = [Mode::History, Mode::Coalesce, Mode::BoundedHistory(4)][rng.usize(..3)];
    let fifo =
        store.subscribe_with(mode, QueueOptions::new().backoff(TICK / 4, TICK).max_attempts(3));
    let ordered = store.subscribe(Ordered);
    let world = World {
        source: any_source(&mut rng),
        store,
        fifo,
        clock,
        outside: Mutex::default(),
        flaky: true.into(),
    };

    thread::scope(|scope| {
        let _finally = Finally(seed, &world);
        scope.spawn(|| world.work(seed));
        world.source.inject_seeded(seed, 0.05);
        let informer =
            Informer::spawn_with(world.store.clone(), world.source.clone(), options()).unwrap();
        for step in 1..=80 {
            world.change_the_source(&mut rng, step);
            if rng.bool() {
                world.let_it_run();
            }
            if step % 8 == 0 {
                world.source.heal();
                world.source.inject_seeded(rng.u64(..), 0.05);
            }
        }

        // No list is asked for from here on: the informer has to find its own way back.
        world.source.heal();
        world.flaky.store(false, SeqCst);
        until("it has converged", || {
            for parked in world.fifo.parked() {
                world.fifo.retry_parked(parked.work.key());
            }
            world.clock.advance(TICK);
            world.has_converged()
        });
        informer.stop();

        let mut mirror: BTreeMap<u8, Arc<Item>> = BTreeMap::new();
        ordered.try_iter().for_each(|changes| apply(&mut mirror, &changes));
        assert_eq!(mirror, world.store.list().into_iter().map(|item| (item.key, item)).collect());
        let stats = world.fifo.stats();
        [world.source.activity().faults, stats.tombstones, stats.retries]
    })
}

#[test]
fn converges_from_every_seed() {
    let seeds = seeds();
    let totals =
        seeds.clone().map(simulate).fold([0; 3], |sum, one| [0, 1, 2].map(|i| sum[i] + one[i]));
    println!("seeds {seeds:?}: {totals:?} faults, tombstones and retries");
    assert!(
        seeds.count() < 10 || totals.iter().all(|&total| total > 0),
        "the simulation is too gentle"
    );
}
