//! What is measured, at what size, and on whom. Every figure is a cost: lower is better.

use peers::workloads::Size;

use crate::sides::Part::{self, Controller, Informer, Queue, Store, TrackedReads, WorkQueue};
use crate::sides::Peer;
use crate::sides::Side::{self, ClientGo, ControllerRuntime, Floor, Kube, Ours, StateDb};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Time,
    Memory,
}

pub struct Row {
    pub id: &'static str,
    pub title: &'static str,
    pub unit: &'static str,
    pub kind: Kind,
    pub workload: &'static str,
    size: Size,
    part: Part,
    sides: &'static [Side],
}

impl Row {
    const fn time(id: &'static str, title: &'static str, unit: &'static str) -> Self {
        let size = Size { keys: 0, events: 0 };
        Self { id, title, unit, kind: Kind::Time, workload: "", size, part: Queue, sides: &[] }
    }

    const fn memory(id: &'static str, title: &'static str, unit: &'static str) -> Self {
        Self { kind: Kind::Memory, ..Self::time(id, title, unit) }
    }

    const fn runs(self, workload: &'static str, keys: usize, events: usize) -> Self {
        Self { workload, size: Size { keys, events }, ..self }
    }

    const fn on(self, part: Part, sides: &'static [Side]) -> Self {
        Self { part, sides, ..self }
    }

    pub fn size(&self, smoke: bool) -> Size {
        let scale = |count: usize| if smoke { (count / 100).max(100).min(count) } else { count };
        Size { keys: scale(self.size.keys), events: scale(self.size.events) }
    }

    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.sides.iter().flat_map(|side| side.peers(self.part))
    }
}

/// The rows of one table of the report.
pub struct Group {
    pub title: &'static str,
    pub rows: &'static [Row],
}

pub const GROUPS: &[Group] = &[
    Group { title: "Queues", rows: QUEUES },
    Group { title: "Informers", rows: INFORMERS },
    Group { title: "Snapshots", rows: SNAPSHOTS },
    Group { title: "Costs that must not grow", rows: GROWTH },
    Group { title: "Controllers", rows: CONTROLLERS },
    Group { title: "Tracked reads", rows: TRACKED_READS },
];

pub fn all() -> impl Iterator<Item = &'static Row> {
    GROUPS.iter().flat_map(|group| group.rows)
}

const QUEUES: &[Row] = &[
    Row::time("A", "add 100,000 keys, then drain", "ns/key")
        .runs("add", 100_000, 100_000)
        .on(Queue, &[Ours, ClientGo, Floor]),
    Row::time("B", "1,000,000 updates of 100,000 keys, each popped", "ns/update")
        .runs("update", 100_000, 1_000_000)
        .on(Queue, &[Ours, ClientGo, Kube, Floor]),
    Row::time("C", "1,000,000 updates of 100 keys, drained every 1,000", "ns/update")
        .runs("churn", 100, 1_000_000)
        .on(Queue, &[Ours, ClientGo, Floor]),
    Row::time("D", "relist of 170,000, 1% changed and 1% gone, then drain", "ns/key")
        .runs("relist", 170_000, 170_000)
        .on(Queue, &[Ours, ClientGo, Kube]),
    Row::time("E1", "200,000 updates, 1 producer and 1 consumer", "ns/update")
        .runs("threads-1", 100_000, 200_000)
        .on(Queue, &[Ours, ClientGo, Floor]),
    Row::time("E4", "200,000 updates, 4 producers and 4 consumers", "ns/update")
        .runs("threads-4", 100_000, 200_000)
        .on(Queue, &[Ours, ClientGo, Floor]),
    Row::time("EB1", "E1, written in batches", "ns/update")
        .runs("batches-1", 100_000, 200_000)
        .on(Queue, &[Ours, ClientGo, Floor]),
    Row::time("EB4", "E4, written in batches", "ns/update")
        .runs("batches-4", 100_000, 200_000)
        .on(Queue, &[Ours, ClientGo, Floor]),
    Row::time("F1", "p99 of a write, handler returns at once", "µs")
        .runs("latency", 10_000, 1_000)
        .on(Queue, &[Ours, ClientGo]),
    Row::time("F2", "p99 of a write, handler takes 1 ms", "µs")
        .runs("latency-slow", 10_000, 1_000)
        .on(Queue, &[Ours, ClientGo]),
    Row::time("F3", "longest stall of a reader during D", "µs")
        .runs("stall", 170_000, 170_000)
        .on(Queue, &[Ours, ClientGo]),
    Row::time("F4", "control for F3: longest read in 100 ms with no writer", "µs")
        .runs("stall-control", 1_000, 1_000)
        .on(Queue, &[Ours, ClientGo]),
    Row::time("F5", "p50 from a write to its handler", "µs")
        .runs("delivery-50", 10_000, 1_000)
        .on(Queue, &[Ours, ClientGo]),
    Row::time("F6", "p99 from a write to its handler", "µs")
        .runs("delivery-99", 10_000, 1_000)
        .on(Queue, &[Ours, ClientGo]),
    Row::time("G", "work queue: add, take and finish 1,000,000 keys", "ns/key")
        .runs("work", 100_000, 1_000_000)
        .on(WorkQueue, &[Ours, ClientGo]),
    Row::memory("H1", "memory beyond the objects, 170,000 keys", "bytes/key")
        .runs("bytes", 170_000, 170_000)
        .on(Queue, &[Ours, ClientGo, Kube, Floor]),
    Row::memory("H2", "peak during D, objects included", "MB")
        .runs("peak", 170_000, 170_000)
        .on(Queue, &[Ours, ClientGo, Kube]),
    Row::memory("H3", "kept after a burst of 1,000,000 keys", "% of peak")
        .runs("burst", 1_000_000, 1_000_000)
        .on(Queue, &[Ours, ClientGo]),
    Row::time("S1", "300,000 updates of 170,000 keys, each popped", "ns/update")
        .runs("update", 170_000, 300_000)
        .on(Queue, &[Ours, Floor]),
    Row::time("S2", "300,000 updates of 1,700,000 keys, each popped", "ns/update")
        .runs("update", 1_700_000, 300_000)
        .on(Queue, &[Ours, Floor]),
    Row::memory("S4", "memory beyond the objects, 1,700,000 keys", "bytes/key")
        .runs("bytes", 1_700_000, 1_700_000)
        .on(Queue, &[Ours, Floor]),
];

const SNAPSHOTS: &[Row] = &[
    Row::time("N1", "a write, while 4 threads list another store of 170,000", "ns/update")
        .runs("listed-other", 170_000, 200_000)
        .on(Store, &[Ours, ClientGo, Kube, StateDb]),
    Row::time("N2", "a write, while 4 threads list the same store", "ns/update")
        .runs("listed-same", 170_000, 200_000)
        .on(Store, &[Ours, ClientGo, Kube, StateDb]),
    Row::time("N3", "a snapshot, or else a list, of 1,700,000 keys", "µs")
        .runs("snapshot", 1_700_000, 5)
        .on(Store, &[Ours, ClientGo, Kube, StateDb]),
    Row::time("N4", "a snapshot of 170,000 keys and one write under it", "ns")
        .runs("snapshot-write", 170_000, 20_000)
        .on(Store, &[Ours, StateDb]),
    Row::memory("N5", "held by a snapshot once all 170,000 keys have changed", "bytes/key")
        .runs("snapshot-held", 170_000, 170_000)
        .on(Store, &[Ours, StateDb]),
    Row::memory("N6", "left when that snapshot is dropped", "bytes/key")
        .runs("snapshot-dropped", 170_000, 170_000)
        .on(Store, &[Ours]),
];

const GROWTH: &[Row] = &[
    Row::time("W1", "a write with 100 followers", "ns/update")
        .runs("followers", 100, 20)
        .on(Store, &[Ours]),
    Row::time("W2", "a write with 1,000 followers", "ns/update")
        .runs("followers", 1_000, 20)
        .on(Store, &[Ours]),
    Row::time("W3", "a write while 2 tasks wait to catch up", "ns/update")
        .runs("waiters", 2, 1_000)
        .on(Store, &[Ours]),
    Row::time("W4", "a write while 10,000 tasks wait to catch up", "ns/update")
        .runs("waiters", 10_000, 1_000)
        .on(Store, &[Ours]),
    Row::time("W7", "update, lease and fail one History key 10,000 times", "ns/round")
        .runs("failing", 1, 10_000)
        .on(Store, &[Ours]),
    Row::time("W8", "longest of 1,700,000 adds, with an index and a queue", "µs")
        .runs("longest-add", 1_700_000, 1_700_000)
        .on(Queue, &[Ours]),
    Row::time("W9", "the same, when nobody reads the queue", "µs")
        .runs("longest-add-unread", 1_700_000, 1_700_000)
        .on(Queue, &[Ours]),
];

const INFORMERS: &[Row] = &[
    Row::time("R1", "100,000 watch events for 170,000 keys, each to its handler", "ns/event")
        .runs("watch", 170_000, 100_000)
        .on(Informer, &[Ours, ClientGo, Floor]),
    Row::time("R2", "the same, with a resync due every millisecond", "ns/event")
        .runs("watch-resyncs", 170_000, 100_000)
        .on(Informer, &[Ours]),
    Row::time("R3", "p50 from a lone watch event to its handler", "µs")
        .runs("watch-delivery", 10_000, 1_000)
        .on(Informer, &[Ours, ClientGo]),
];

const CONTROLLERS: &[Row] = &[
    Row::time("K1", "list 170,000 keys and run each, empty handler, 1 worker", "ns/run")
        .runs("first-list-1", 170_000, 170_000)
        .on(Controller, &[Ours, ControllerRuntime, Kube]),
    Row::time("K2", "the same, with 4 workers", "ns/run")
        .runs("first-list-4", 170_000, 170_000)
        .on(Controller, &[Ours, ControllerRuntime, Kube]),
    Row::time("K3", "100,000 edits from the watch, each run, 1 worker", "ns/run")
        .runs("edits", 100_000, 100_000)
        .on(Controller, &[Ours, ControllerRuntime, Kube]),
    Row::time("K4", "wait of an edit behind a first list of 170,000, 10 µs a run", "µs")
        .runs("edit-wait", 170_000, 9)
        .on(Controller, &[Ours, ControllerRuntime, Kube]),
];

const TRACKED_READS: &[Row] = &[
    Row::memory("T1", "one tracked read by each of 170,000 keys", "bytes/edge")
        .runs("edges", 170_000, 170_000)
        .on(TrackedReads, &[Ours]),
    Row::memory("T2", "one tracked read by each of 1,700,000 keys", "bytes/edge")
        .runs("edges", 1_700_000, 1_700_000)
        .on(TrackedReads, &[Ours]),
    Row::time("T3", "a change that 10 of 170,000 keys depend on", "µs")
        .runs("change-10", 170_000, 51)
        .on(TrackedReads, &[Ours]),
    Row::time("T4", "a change that 1,000 of 170,000 keys depend on", "µs")
        .runs("change-1000", 170_000, 51)
        .on(TrackedReads, &[Ours]),
    Row::time("T5", "a change that 10 of 1,700,000 keys depend on", "µs")
        .runs("change-10", 1_700_000, 51)
        .on(TrackedReads, &[Ours]),
    Row::time("T6", "a change that 1,000 of 1,700,000 keys depend on", "µs")
        .runs("change-1000", 1_700_000, 51)
        .on(TrackedReads, &[Ours]),
];
