//! Compares a store and its queues with the reference model, on any sequence of operations.
#![no_main]

#[expect(dead_code, reason = "the work queue has its own target")]
#[path = "../../tests/model/compare/mod.rs"]
mod compare;
#[path = "../../tests/model/reference/mod.rs"]
mod reference;

use compare::store::{Setup, run};
use compare::store_ops::Op;

/// The model takes quadratic time in the keys, and this many bursts can cross a commit's step.
const MAX_BURSTS: usize = 3;

libfuzzer_sys::fuzz_target!(|case: (Setup, Vec<Op>)| {
    let (setup, mut ops) = case;
    let mut bursts = 0;
    ops.retain(|op| {
        let is_burst = matches!(op, Op::Burst(_));
        bursts += usize::from(is_burst);
        !is_burst || bursts <= MAX_BURSTS
    });
    if let Err(why) = run(setup, &ops) {
        panic!("{why}");
    }
});
