//! Compares a controller's tracked reads with the reference model, on any sequence of operations.
#![no_main]

#[expect(dead_code, reason = "the store and the work queue have their own targets")]
#[path = "../../tests/model/compare/mod.rs"]
mod compare;
#[path = "../../tests/model/reference/mod.rs"]
mod reference;

use compare::controller::{Op, run};

libfuzzer_sys::fuzz_target!(|ops: Vec<Op>| {
    if let Err(why) = run((), &ops) {
        panic!("{why}");
    }
});
