//! Seeded runs of a controller with tracked reads.

use crate::compare::controller::{Op, Return, run};
use crate::seeded::{Choice, any, explore, mix};

const OPS: &[Choice<Op>] = &[
    (3, |rng| Op::PutApp(any(rng))),
    (1, |rng| Op::DeleteApp(any(rng))),
    (1, |rng| Op::Trigger(any(rng))),
    (12, |rng| Op::Put(any(rng), any(rng), any(rng))),
    (3, |rng| Op::Delete(any(rng), any(rng))),
    (4, |rng| Op::List(any(rng), any(rng), any(rng))),
    (1, |rng| Op::RemovePartition(any(rng), any(rng))),
    (6, |_| Op::Start),
    (8, |rng| Op::Get(any(rng), any(rng), any(rng))),
    (6, |rng| Op::Indexed(any(rng), any(rng), any(rng))),
    (2, |rng| Op::All(any(rng), any(rng))),
    (8, |rng| Op::End(any(rng), any(rng))),
    (3, |rng| Op::End(any(rng), Return::Done)),
    (1, |_| Op::CancelAll),
];

#[test]
fn exactly_the_keys_whose_reads_changed_are_due() {
    let deep = [
        "a change during a run",
        "a failed run is tracked",
        "a filter hid a change",
        "a read was given up",
        "due for a key",
        "due for a whole store",
        "due for an index value",
        "due for what was unknown",
        "reads went with their key",
        "waiting for a store",
    ];
    explore(300, |rng| ((), mix(rng, 120, &[OPS])), run, &deep);
}
