//! Seeded runs of a store and its queues.

use fastrand::Rng;

use crate::compare::input::{Below, Options, Outcome};
use crate::compare::store::{Setup, run};
use crate::compare::store_ops::{Burst, BurstAction, Delivery, Op, Spec};
use crate::seeded::{Choice, any, explore, mix};

const WRITES: &[Choice<Op>] = &[
    (20, |rng| Op::Update(any(rng))),
    (7, |rng| Op::Delete(any(rng))),
    (3, |rng| Op::DeleteKey(any(rng))),
    (3, |rng| Op::Batch(any(rng))),
    (6, |rng| Op::LookAway(any(rng))),
    (3, |_| Op::Resync),
    (2, |rng| Op::Replace(any(rng))),
];

const LISTS: &[Choice<Op>] = &[
    (7, |_| Op::Begin),
    (30, |rng| Op::Push(any(rng), any(rng))),
    (6, |rng| Op::PushGarbled(any(rng), any(rng))),
    (9, |rng| Op::Refuse(any(rng))),
    (6, |rng| Op::Commit(any(rng))),
    (2, |rng| Op::Abandon(any(rng))),
];

const POPS: &[Choice<Op>] = &[
    (4, |rng| Op::Pop(any(rng))),
    (2, |rng| Op::PopBatch(any(rng), any(rng))),
    (1, |rng| Op::Drain(any(rng))),
    (8, |rng| Op::Advance(any(rng))),
];

const LEASES: &[Choice<Op>] = &[
    (12, |rng| Op::Lease(any(rng))),
    (12, |rng| Op::End(any(rng), any(rng), any(rng))),
    (14, |rng| Op::Work(any(rng), any(rng))),
    (3, |rng| Op::RetryParked(any(rng), any(rng))),
    (1, |rng| Op::TakeParked(any(rng))),
];

const QUEUES: &[Choice<Op>] = &[
    (6, |rng| Op::Subscribe(any(rng), any(rng))),
    (2, |rng| Op::Unsubscribe(any(rng))),
    (2, |rng| Op::CloseQueue(any(rng))),
];

const PARTITIONS: &[Choice<Op>] =
    &[(12, |rng| Op::UsePartition(any(rng))), (3, |rng| Op::RemovePartition(any(rng)))];

const VIEWS: &[Choice<Op>] = &[
    (5, |_| Op::Snapshot),
    (2, |rng| Op::DropSnapshot(any(rng))),
    (4, |_| Op::AddIndex),
    (1, |_| Op::DropIndex),
];

const WAITS: &[Choice<Op>] = &[
    (8, |rng| Op::WaitForVersion(any(rng), any(rng))),
    (8, |rng| Op::WaitForDeletion(any(rng), any(rng))),
    (1, |rng| Op::CancelWait(any(rng))),
];

fn unsplit(rng: &mut Rng) -> Setup {
    Setup { split: false, ..any(rng) }
}

/// Operations on an open store, then a few on a closed one.
fn ops(rng: &mut Rng, choices: &[&[Choice<Op>]]) -> Vec<Op> {
    [mix(rng, 60, choices), vec![Op::Close], mix(rng, 6, choices)].concat()
}

fn leases_follow_the_model(delivery: fn(&mut Rng) -> Delivery, more: &[&str]) {
    let case = |rng: &mut Rng| {
        let setup = Setup { first_queue: (delivery(rng), any(rng)), ..unsplit(rng) };
        (setup, ops(rng, &[WRITES, POPS, LEASES]))
    };
    let deep = [
        "backoff outlasts a request",
        "debounce at its limit",
        "debounced",
        "held to the floor",
        "deletion kept for a failed lease",
        "delta behind a lease",
        "new delta on a parked key",
        "parked",
        "parked after close",
        "parked deletion resynced",
        "parked key retried",
        "parked key taken",
        "rate limited",
        "wait over",
        "wait waived",
    ];
    explore(200, case, run, &[&deep, more].concat());
}

#[test]
fn a_history_queue_follows_the_model() {
    leases_follow_the_model(|_| Delivery::History, &["last attempt as the net change"]);
}

#[test]
fn a_bounded_history_queue_follows_the_model() {
    leases_follow_the_model(|rng| Delivery::Bounded(any(rng)), &["cancelled out"]);
}

#[test]
fn a_coalescing_queue_follows_the_model() {
    leases_follow_the_model(|_| Delivery::Coalesce, &["cancelled out"]);
}

#[test]
fn an_ordered_queue_follows_the_model() {
    let case = |rng: &mut Rng| {
        let setup = Setup { first_queue: (Delivery::Ordered, any(rng)), ..unsplit(rng) };
        (setup, ops(rng, &[WRITES, POPS, POPS, POPS]))
    };
    explore(20, case, run, &["rate limited", "swept"]);
}

#[test]
fn lists_that_race_with_live_writes_follow_the_model() {
    let deep = [
        "item behind a live write",
        "item suppressed by a delete",
        "overtaken",
        "refusal outlives an item",
        "refused successor deleted",
        "sweep withheld",
        "swept",
    ];
    explore(140, |rng| (unsplit(rng), ops(rng, &[WRITES, LISTS, POPS])), run, &deep);
}

#[test]
fn queues_that_come_and_go_follow_the_model() {
    let case = |rng: &mut Rng| (any(rng), ops(rng, &[WRITES, LISTS, POPS, LEASES, QUEUES]));
    let deep =
        ["existing objects skipped", "late subscription", "queue dropped", "parked after close"];
    explore(50, case, run, &deep);
}

#[test]
fn partitions_that_come_and_go_follow_the_model() {
    let case = |rng: &mut Rng| {
        let choices = [WRITES, LISTS, POPS, LEASES, PARTITIONS, VIEWS, WAITS];
        (Setup { split: true, ..any(rng) }, ops(rng, &choices))
    };
    let deep = [
        "outside the partition",
        "partition added back",
        "swept",
        "synced by a list",
        "synced by a removal",
        "unwatched",
        "wait ended by a removal",
    ];
    explore(150, case, run, &deep);
}

#[test]
fn snapshots_late_indexes_and_waits_follow_the_model() {
    let deep = [
        "late index fails on a write",
        "late index filled",
        "snapshot left behind",
        "wait ended by a delete",
        "wait ended by a list",
        "wait ended by a write",
        "wait ended by the close",
    ];
    explore(80, |rng| (unsplit(rng), ops(rng, &[WRITES, LISTS, VIEWS, WAITS])), run, &deep);
}

/// One key is added, lent, failed and deleted, again and again.
#[test]
fn a_key_that_flaps_under_a_failing_handler_follows_the_model() {
    let case = |rng: &mut Rng| {
        let key = Below(0);
        let round = |_| {
            let update = Op::Update(Spec { key, fault: Below(0), ..any(rng) });
            [update, Op::Work(Below(0), Outcome::Fail), Op::DeleteKey(key), Op::Advance(any(rng))]
        };
        let ops = (0..12).flat_map(round).collect();
        (Setup { first_queue: (any(rng), Options { rate: None, ..any(rng) }), ..unsplit(rng) }, ops)
    };
    explore(40, case, run, &["several deletions of lent objects"]);
}

/// The store grows past the 256 keys that a commit sweeps in one step, gets holes, and shrinks.
#[test]
fn a_relist_of_hundreds_of_keys_follows_the_model() {
    let case = |rng: &mut Rng| {
        let like = any(rng);
        let burst = |action, first, len, stride| {
            Op::Burst(Burst { first, len, stride: Below(stride), like, action })
        };
        let ops = vec![
            burst(BurstAction::Update, 0, 200, 0),
            burst(BurstAction::Update, 200, rng.u8(90..130), 0),
            Op::Snapshot,
            Op::AddIndex,
            burst(BurstAction::Delete, rng.u8(..), 20, 2),
            Op::Drain(Below(0)),
            Op::Begin,
            burst(BurstAction::Push, rng.u8(200..), 30, 1),
            burst(BurstAction::Update, rng.u8(..), 10, 2),
            Op::Commit(Below(0)),
            Op::Drain(Below(0)),
            Op::Resync,
        ];
        let first_queue = (any(rng), Options { rate: None, debounce: None, ..any(rng) });
        let after = mix(rng, 10, &[WRITES, POPS, LEASES, QUEUES]);
        (Setup { first_queue, ..unsplit(rng) }, [ops, after].concat())
    };
    explore(4, case, run, &["swept"]);
}
