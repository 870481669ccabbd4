//! Faulty sources come and go in one store, and a writer reads each of its own writes.

use std::pin::pin;

use deltafifo::{Lookup, Partitions};
use futures_util::FutureExt;

use super::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

fn partition_of(key: &u8) -> usize {
    usize::from(*key) % NAMES.len()
}

struct Part {
    source: FakeSource<u8, Item>,
    informer: Option<Informer>,
}

struct Split {
    store: Partitions<u8, Item>,
    parts: [Part; 3],
    clock: ManualClock,
    rng: fastrand::Rng,
}

impl Split {
    fn attach(&mut self, at: usize) {
        let options = if self.rng.bool() { options().ordered_versions() } else { options() };
        let (handle, part) = (self.store.add(NAMES[at]), &mut self.parts[at]);
        let options = options.write_patience(5 * TICK);
        part.informer = Some(Informer::spawn_with(handle, part.source.clone(), options).unwrap());
    }

    fn write_wait_read(&mut self, key: u8, step: u32) {
        let Part { source, informer } = &self.parts[partition_of(&key)];
        let held = source.objects().into_iter().find(|(other, _)| *other == key);
        let version = source.version().parse::<u32>().unwrap() + 1;
        let item = Item { key, uid: held.map_or(step, |(_, item)| item.uid), version };
        source.update(key, item.clone());
        if informer.is_none() {
            return assert_eq!(self.store.lookup(&key), Lookup::Unknown);
        }

        let version = source.version();
        let mut wait = pin!(self.store.wait_for_version_async(&key, &version, Duration::MAX));
        until("the write shows", || {
            if source.activity().hanging > 0 {
                source.heal();
            }
            self.clock.advance(TICK);
            wait.as_mut().now_or_never().map(Result::unwrap).is_some()
        });
        if !self.store.refusals().iter().any(|refusal| refusal.key == Some(key)) {
            assert_eq!(self.store.get(&key).as_deref(), Some(&item), "a stale read");
        }
    }

    fn step(&mut self, step: u32) {
        let key = self.rng.u8(..9);
        let at = partition_of(&key);
        self.parts[at].source.inject_seeded(self.rng.u64(..), 0.05);
        match self.rng.u8(..10) {
            0 => self.parts[at].source.compact(),
            1 => self.store.request_relist(),
            2 | 3 => _ = self.parts[at].source.delete_key(&key),
            4 => match self.parts[at].informer.take() {
                Some(_still_running) => assert!(self.store.remove(NAMES[at])),
                None => self.attach(at),
            },
            _ => self.write_wait_read(key, step),
        }
    }

    fn has_converged(&self) -> bool {
        let watched = self.parts.iter().filter(|part| part.informer.is_some());
        let wanted: BTreeMap<_, _> = watched.flat_map(|part| part.source.objects()).collect();
        wanted == self.store.list().into_iter().map(|item| (item.key, item)).collect()
    }
}

fn simulate(seed: u64) {
    let (mut rng, clock) = (fastrand::Rng::with_seed(seed), ManualClock::new());
    let store = builder(&clock).build_partitioned(|key| NAMES[partition_of(key)]);
    let ordered = store.subscribe(Ordered);
    let parts = NAMES.map(|_| Part { source: any_source(&mut rng), informer: None });
    let mut split = Split { store, parts, clock, rng };
    (0..NAMES.len()).for_each(|at| split.attach(at));
    (1..=30).for_each(|step| split.step(step));

    split.parts.iter().for_each(|part| part.source.heal());
    until("it has converged", || {
        split.clock.advance(TICK);
        split.has_converged()
    });
    let Split { store, parts, .. } = split;
    drop(parts);
    let mut mirror = BTreeMap::new();
    ordered.try_iter().for_each(|changes| apply(&mut mirror, &changes));
    assert_eq!(mirror, store.list().into_iter().map(|item| (item.key, item)).collect());
}

#[test]
fn partitions_converge_and_no_read_after_a_wait_is_stale() {
    for seed in seeds() {
        let passed = std::panic::catch_unwind(|| simulate(seed)).is_ok();
        assert!(passed, "failed with SIMULATION_SEEDS={seed}..{}", seed + 1);
    }
}
