//! Compares a work queue with the reference model, on any sequence of operations.
#![no_main]

#[expect(dead_code, reason = "the store has its own target")]
#[path = "../../tests/model/compare/mod.rs"]
mod compare;
#[path = "../../tests/model/reference/mod.rs"]
mod reference;

use compare::input::Options;
use compare::work::{Op, run};

libfuzzer_sys::fuzz_target!(|case: (Options, Vec<Op>)| {
    if let Err(why) = run(case.0, &case.1) {
        panic!("{why}");
    }
});
