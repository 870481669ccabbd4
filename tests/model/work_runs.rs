//! Seeded runs of a work queue.

use crate::compare::work::{Op, run};
use crate::seeded::{Choice, any, explore, mix};

const OPS: &[Choice<Op>] = &[
    (6, |rng| Op::Add(any(rng))),
    (6, |rng| Op::AddAfter(any(rng), any(rng))),
    (10, |rng| Op::AddWith(any(rng), any(rng), any(rng))),
    (1, |rng| Op::AddForNever(any(rng))),
    (3, |rng| Op::Cancel(any(rng))),
    (10, |_| Op::Lease),
    (10, |rng| Op::End(any(rng), any(rng))),
    (8, |rng| Op::Work(any(rng))),
    (3, |rng| Op::RetryParked(any(rng))),
    (1, |_| Op::TakeParked),
    (10, |rng| Op::Advance(any(rng))),
];

#[test]
fn a_work_queue_follows_the_model() {
    let case = |rng: &mut _| {
        let ops = [mix(rng, 70, &[OPS]), vec![Op::Close], mix(rng, 10, &[OPS])];
        (any(rng), ops.concat())
    };
    let deep = [
        "a request earns no attempt",
        "added while lent",
        "an aged key goes first",
        "backoff outlasts a request",
        "brought forward",
        "cancelled while lent",
        "debounce at its limit",
        "debounced",
        "held to the floor",
        "parked",
        "parked after close",
        "parked key retried",
        "parked key taken",
        "priority raised",
        "rate limited",
        "wait over",
        "wait waived",
    ];
    explore(300, case, run, &deep);
}
