//! Checks a controller against the reference model, on any sequence of operations.
#![no_main]

#[expect(dead_code, reason = "the store and the work queue have their own targets")]
#[path = "../../tests/model/compare/mod.rs"]
mod compare;
#[path = "../../tests/model/reference/mod.rs"]
mod reference;

use compare::{bad_day, controller};

#[derive(arbitrary::Arbitrary, Debug)]
enum Case {
    TrackedReads(Vec<controller::Op>),
    BadDay(bad_day::ops::Setup, Vec<bad_day::ops::Op>),
}

/// Judging a read takes time in proportion to all that has happened before it.
const MAX_BAD_DAY_OPS: usize = 200;

libfuzzer_sys::fuzz_target!(|case: Case| {
    let verdict = match case {
        Case::TrackedReads(ops) => controller::run((), &ops),
        Case::BadDay(setup, ops) => bad_day::run(setup, &ops[..ops.len().min(MAX_BAD_DAY_OPS)]),
    };
    if let Err(why) = verdict {
        panic!("{why}");
    }
});
