//! Seeded runs of a controller whose sources lag and fail, and whose handlers write.

use fastrand::Rng;

use crate::compare::bad_day::ops::{Change, Delay, Fate, Op, Setup, Span, Write};
use crate::compare::bad_day::run;
use crate::compare::controller::Return;
use crate::compare::input::Below;
use crate::seeded::{Choice, any, explore, mix};

const SOURCES: &[Choice<Op>] = &[
    (4, |rng| Op::Edit(any(rng), any(rng), any(rng))),
    (14, |rng| Op::Step(any(rng))),
    (8, |rng| Op::Drain(any(rng))),
    (3, |rng| Op::Disturb(any(rng), any(rng))),
    (4, |rng| Op::Repair(any(rng))),
    (2, |rng| Op::Pass(any(rng))),
    (3, |_| Op::Pass(Span::Second)),
];

const CONTROL: &[Choice<Op>] = &[
    (6, |rng| Op::Trigger(any(rng))),
    (1, |_| Op::Pause),
    (3, |_| Op::Resume),
    (1, |_| Op::CancelAll),
    (1, |rng| Op::Work(any(rng), any(rng))),
];

const HANDLERS: &[Choice<Op>] = &[
    (16, |rng| Op::Read(any(rng), any(rng), any(rng))),
    (3, |rng| Op::Write(any(rng), any(rng), any(rng))),
    (2, |rng| Op::Write(any(rng), Write { fate: Fate::AnswerLost, ..any(rng) }, Delay::None)),
    (4, |rng| Op::Write(Below(0), answered_write_to_one_child(rng), Delay::None)),
    (3, |rng| Op::Arrive(any(rng), any(rng))),
    (4, |rng| Op::End(any(rng), any(rng))),
    (4, |rng| Op::End(any(rng), Return::Unknown)),
];

fn answered_write_to_one_child(rng: &mut Rng) -> Write {
    let change = if rng.bool() { Change::Delete } else { Change::Put(any(rng), any(rng)) };
    Write { store: Below(1), key: Below(1), change, fate: Fate::Answered, is_named: rng.bool() }
}

#[test]
fn no_answer_is_stale_or_untrue_no_trouble_floods_and_every_wait_ends() {
    let deep = [
        "a catch-up without a list",
        "a failed late index",
        "a key's partition stayed away",
        "a partition that is cut off",
        "a read after a deletion",
        "a read after a lost answer",
        "a read after a write",
        "a read after resuming",
        "a refused object",
        "a removed partition",
        "a run wrote one object twice",
        "a run wrote to two partitions",
        "a write kept failing",
        "an unsynced partition",
    ];
    let case = |rng: &mut Rng| {
        (Setup { warm: rng.u8(..4) > 0, ..any(rng) }, mix(rng, 100, &[SOURCES, CONTROL, HANDLERS]))
    };
    explore(500, case, run, &deep);
}
