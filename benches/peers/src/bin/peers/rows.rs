//! What is measured, at what size, and on whom. Every figure is a cost: lower is better.

use peers::workloads::Size;

use self::Side::{ClientGo, Floor, FoldFloor, Kube, Ours};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Ours,
    ClientGo,
    Kube,
    Floor,
    FoldFloor,
}

/// One set-up of a side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub side: Side,
    pub name: &'static str,
}

impl Side {
    pub const ALL: [Self; 5] = [Ours, ClientGo, Kube, Floor, FoldFloor];

    pub fn title(self) -> &'static str {
        match self {
            Ours => "deltafifo",
            ClientGo => "client-go",
            Kube => "kube-runtime",
            Floor => "floor",
            FoldFloor => "floor with foldhash",
        }
    }

    pub fn peers(self, row: &Row) -> impl Iterator<Item = Peer> {
        let names: &[&str] = match (self, row.workload) {
            (Ours, "work") => &["WorkQueue"],
            (ClientGo, "work") => &["workqueue"],
            (Ours, _) => &["History", "Ordered"],
            (ClientGo, _) => &["DeltaFIFO", "RealFIFO", "RealFIFO-atomic"],
            (Kube, _) => &["kube-runtime"],
            (Floor, _) => &["floor"],
            (FoldFloor, _) => &["floor-foldhash"],
        };
        names.iter().map(move |&name| Peer { side: self, name })
    }
}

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
    keys: usize,
    events: usize,
    pub sides: &'static [Side],
}

impl Row {
    pub fn size(&self, smoke: bool) -> Size {
        let scale = |count: usize| if smoke { (count / 100).max(100) } else { count };
        Size { keys: scale(self.keys), events: scale(self.events) }
    }
}

pub const ROWS: &[Row] = &[
    Row {
        id: "A",
        title: "add 100,000 keys, then drain",
        unit: "ns/key",
        kind: Kind::Time,
        workload: "add",
        keys: 100_000,
        events: 100_000,
        sides: &[Ours, ClientGo, Floor, FoldFloor],
    },
    Row {
        id: "B",
        title: "1,000,000 updates of 100,000 keys, each popped",
        unit: "ns/update",
        kind: Kind::Time,
        workload: "update",
        keys: 100_000,
        events: 1_000_000,
        sides: &[Ours, ClientGo, Kube, Floor, FoldFloor],
    },
    Row {
        id: "C",
        title: "1,000,000 updates of 100 keys, drained every 1,000",
        unit: "ns/update",
        kind: Kind::Time,
        workload: "churn",
        keys: 100,
        events: 1_000_000,
        sides: &[Ours, ClientGo, Floor, FoldFloor],
    },
    Row {
        id: "D",
        title: "relist of 170,000, 1% changed and 1% gone, then drain",
        unit: "ns/key",
        kind: Kind::Time,
        workload: "relist",
        keys: 170_000,
        events: 170_000,
        sides: &[Ours, ClientGo, Kube],
    },
    Row {
        id: "E1",
        title: "200,000 updates, 1 producer and 1 consumer",
        unit: "ns/update",
        kind: Kind::Time,
        workload: "threads-1",
        keys: 100_000,
        events: 200_000,
        sides: &[Ours, ClientGo],
    },
    Row {
        id: "E4",
        title: "200,000 updates, 4 producers and 4 consumers",
        unit: "ns/update",
        kind: Kind::Time,
        workload: "threads-4",
        keys: 100_000,
        events: 200_000,
        sides: &[Ours, ClientGo],
    },
    Row {
        id: "F1",
        title: "p99 of a write, handler returns at once",
        unit: "µs",
        kind: Kind::Time,
        workload: "latency",
        keys: 10_000,
        events: 1_000,
        sides: &[Ours, ClientGo],
    },
    Row {
        id: "F2",
        title: "p99 of a write, handler takes 1 ms",
        unit: "µs",
        kind: Kind::Time,
        workload: "latency-slow",
        keys: 10_000,
        events: 1_000,
        sides: &[Ours, ClientGo],
    },
    Row {
        id: "F3",
        title: "longest stall of a reader during D",
        unit: "µs",
        kind: Kind::Time,
        workload: "stall",
        keys: 170_000,
        events: 170_000,
        sides: &[Ours, ClientGo],
    },
    Row {
        id: "F4",
        title: "control for F3: longest read in 100 ms with no writer",
        unit: "µs",
        kind: Kind::Time,
        workload: "stall-control",
        keys: 1_000,
        events: 1_000,
        sides: &[Ours, ClientGo],
    },
    Row {
        id: "G",
        title: "work queue: add, take and finish 1,000,000 keys",
        unit: "ns/key",
        kind: Kind::Time,
        workload: "work",
        keys: 100_000,
        events: 1_000_000,
        sides: &[Ours, ClientGo],
    },
    Row {
        id: "H1",
        title: "memory beyond the objects, 170,000 keys",
        unit: "bytes/key",
        kind: Kind::Memory,
        workload: "bytes",
        keys: 170_000,
        events: 170_000,
        sides: &[Ours, ClientGo, Kube, Floor],
    },
    Row {
        id: "H2",
        title: "peak during D, objects included",
        unit: "MB",
        kind: Kind::Memory,
        workload: "peak",
        keys: 170_000,
        events: 170_000,
        sides: &[Ours, ClientGo, Kube],
    },
    Row {
        id: "H3",
        title: "kept after a burst of 1,000,000 keys",
        unit: "% of peak",
        kind: Kind::Memory,
        workload: "burst",
        keys: 1_000_000,
        events: 1_000_000,
        sides: &[Ours, ClientGo],
    },
    Row {
        id: "S1",
        title: "300,000 updates of 170,000 keys, each popped",
        unit: "ns/update",
        kind: Kind::Time,
        workload: "update",
        keys: 170_000,
        events: 300_000,
        sides: &[Ours, Floor],
    },
    Row {
        id: "S2",
        title: "300,000 updates of 1,700,000 keys, each popped",
        unit: "ns/update",
        kind: Kind::Time,
        workload: "update",
        keys: 1_700_000,
        events: 300_000,
        sides: &[Ours, Floor],
    },
    Row {
        id: "S3",
        title: "memory beyond the objects, 170,000 keys",
        unit: "bytes/key",
        kind: Kind::Memory,
        workload: "bytes",
        keys: 170_000,
        events: 170_000,
        sides: &[Ours, Floor],
    },
    Row {
        id: "S4",
        title: "memory beyond the objects, 1,700,000 keys",
        unit: "bytes/key",
        kind: Kind::Memory,
        workload: "bytes",
        keys: 1_700_000,
        events: 1_700_000,
        sides: &[Ours, Floor],
    },
];
