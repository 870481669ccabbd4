//! Draws cases from seeds, and shrinks one that fails.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arbitrary::{Arbitrary, Unstructured};
use fastrand::Rng;

use crate::compare::Verdict;
use crate::reference::Reached;

pub fn any<T: for<'a> Arbitrary<'a>>(rng: &mut Rng) -> T {
    let mut bytes = [0; 48];
    rng.fill(&mut bytes);
    T::arbitrary(&mut Unstructured::new(&bytes)).unwrap()
}

/// A way to draw an operation, and how often to use it.
pub type Choice<Op> = (u32, fn(&mut Rng) -> Op);

/// Draws `len` operations. Each run leans towards some choices and leaves others out, which gets
/// further than one even mix does.
pub fn mix<Op>(rng: &mut Rng, len: usize, choices: &[&[Choice<Op>]]) -> Vec<Op> {
    let mut urn = Vec::new();
    for &(weight, draw) in choices.iter().copied().flatten() {
        let lean = [0, 1, 1, 1, 1, 3][rng.usize(..6)];
        urn.extend((0..weight * lean).map(|_| draw));
    }
    (0..len).filter_map(|_| Some(rng.choice(&urn)?(rng))).collect()
}

/// Runs the case of each seed, and asserts that together they got into each of the `deep` states.
pub fn explore<Setup: Copy + Debug, Op: Clone + Debug>(
    seeds: u64,
    case: impl Fn(&mut Rng) -> (Setup, Vec<Op>),
    run: fn(Setup, &[Op]) -> Verdict<Reached>,
    deep: &[&str],
) {
    let scale: u64 = std::env::var("MODEL_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let mut reached = Reached::new();
    for seed in 0..seeds * scale {
        let (setup, ops) = case(&mut Rng::with_seed(seed));
        let run = |ops: &[Op]| {
            catch_unwind(AssertUnwindSafe(|| run(setup, ops))).unwrap_or(Err("a panic".into()))
        };
        match run(&ops) {
            Ok(states) => reached.extend(states),
            Err(why) => {
                let (ops, why) = shrink(ops, why, run);
                let ops: Vec<_> = ops.iter().map(|op| format!("  {op:?}")).collect();
                panic!("seed {seed}: {setup:?}\n{}\n{why}", ops.join("\n"));
            }
        }
    }
    let missed: Vec<_> = deep.iter().filter(|state| !reached.contains(*state)).collect();
    assert!(missed.is_empty(), "no run got as far as {missed:?}");
}

/// Leaves out ever shorter stretches of operations for as long as the run still fails.
fn shrink<Op: Clone>(
    mut ops: Vec<Op>,
    mut why: String,
    run: impl Fn(&[Op]) -> Verdict<Reached>,
) -> (Vec<Op>, String) {
    for stretch in [16, 4, 1, 2, 1] {
        for start in (0..ops.len()).step_by(stretch).rev() {
            let shorter = [&ops[..start], &ops[ops.len().min(start + stretch)..]].concat();
            if let Err(still) = run(&shorter) {
                (ops, why) = (shorter, still);
            }
        }
    }
    (ops, why)
}
