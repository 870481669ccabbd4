//! Seeded scripts. They have few keys, so that steps collide.

use fastrand::Rng;

use crate::model::Model;
use crate::rules::Pairing;
use crate::script::{Object, Script, Step};

/// Any steps, including ones that no API server would send.
pub fn any(seed: u64) -> Script {
    let mut dice = Dice::new(seed);
    let mut model = Model::new(Pairing::History, Pairing::History.rules());
    let next = |_| {
        let step = dice.step(&model);
        model.apply(&step);
        step
    };
    Script { seed, steps: (0..length(seed)).map(next).collect() }
}

/// As [`any`], without the steps at which a rule would make a difference.
pub fn ruleless(pairing: Pairing, seed: u64) -> Script {
    let mut dice = Dice::new(seed);
    let mut models = [Model::new(pairing, pairing.rules()), Model::new(pairing, &[])];
    let mut steps = Vec::new();
    while steps.len() < length(seed) {
        let step = dice.step(&models[0]);
        let [mut ours, mut theirs] = models.clone();
        if ours.apply(&step) == theirs.apply(&step) && ours.has_same_queue(&theirs) {
            models = [ours, theirs];
            steps.push(step);
        }
    }
    Script { seed, steps }
}

/// The low seeds are short, so the first failure tends to be easy to read.
fn length(seed: u64) -> usize {
    5 + (seed % 60) as usize
}

struct Dice {
    rng: Rng,
    keys: u32,
    /// Varies by script, from a consumer that keeps up to one that falls far behind.
    pop_percent: u32,
    serial: u32,
}

impl Dice {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self { keys: rng.u32(1..=6), pop_percent: rng.u32(10..70), serial: 0, rng }
    }

    fn step(&mut self, model: &Model) -> Step {
        if self.rng.u32(..100) < self.pop_percent {
            return Step::Pop;
        }
        let key = self.rng.u32(..self.keys);
        match self.rng.u32(..20) {
            0..4 => Step::Add(self.object(key, model)),
            4..11 => Step::Update(self.object(key, model)),
            11..15 => Step::Delete(self.object(key, model)),
            15..18 => {
                let mut keys: Vec<_> = (0..self.keys).collect();
                self.rng.shuffle(&mut keys);
                keys.truncate(self.rng.usize(..=keys.len()));
                Step::Replace(keys.into_iter().map(|key| self.object(key, model)).collect())
            }
            _ => Step::Resync,
        }
    }

    fn object(&mut self, key: u32, model: &Model) -> Object {
        self.serial += 1;
        let fresh = Object { key, identity: self.serial, version: self.serial, copy: self.serial };
        let Some(Object { identity, version, .. }) = model.stored(key) else { return fresh };
        match self.rng.u32(..20) {
            0..2 => fresh,
            2 => Object { version, ..fresh },
            3..7 => Object { identity, version, ..fresh },
            // Versions are opaque, so an older one is a change like any other.
            7 => Object { identity, version: version / 2, ..fresh },
            _ => Object { identity, ..fresh },
        }
    }
}
