//! Who is measured.

use std::fmt;

use self::Side::{ClientGo, ControllerRuntime, Floor, FoldFloor, Kube, Ours, Released, StateDb};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The working tree.
    Ours,
    /// The commit in `.ci/released`, or the one that `--release` names.
    Released,
    ClientGo,
    ControllerRuntime,
    Kube,
    StateDb,
    Floor,
    FoldFloor,
}

/// The part of a side that a row measures.
#[derive(Clone, Copy)]
pub enum Part {
    /// A store with one queue.
    Queue,
    WorkQueue,
    /// A store, to which the workload attaches what it needs.
    Store,
    Controller,
    TrackedReads,
}

/// One set-up of a side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub side: Side,
    pub name: &'static str,
}

impl Side {
    pub const ALL: [Self; 8] =
        [Ours, Released, ClientGo, ControllerRuntime, Kube, StateDb, Floor, FoldFloor];

    pub fn title(self) -> &'static str {
        match self {
            Ours => "deltafifo",
            Released => "released",
            ClientGo => "client-go",
            ControllerRuntime => "controller-runtime",
            Kube => "kube-runtime",
            StateDb => "StateDB",
            Floor => "floor",
            FoldFloor => "floor-foldhash",
        }
    }

    pub fn peers(self, part: Part) -> impl Iterator<Item = Peer> {
        let names: &[&str] = match (self, part) {
            (Ours | Released, Part::Queue) => &["History", "Ordered"],
            (Ours | Released, Part::WorkQueue) => &["WorkQueue"],
            (Ours, Part::Controller) => &["threads", "tasks", "manager"],
            (Released, Part::Controller) => &["threads", "tasks"],
            (Ours | Released, Part::TrackedReads) => &["tracked"],
            (Ours | Released | ClientGo, Part::Store) => &["Store"],
            (ClientGo, Part::WorkQueue) => &["workqueue"],
            (ClientGo, _) => &["DeltaFIFO", "RealFIFO", "RealFIFO-atomic"],
            (ControllerRuntime, _) => &["priority-queue", "plain-queue"],
            (Kube, Part::Controller) => &["kube-controller"],
            (Kube, _) => &["reflector"],
            (StateDb, _) => &["table"],
            (Floor, _) => &["HashMap"],
            (FoldFloor, _) => &["HashMap-foldhash"],
        };
        names.iter().map(move |&name| Peer { side: self, name })
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.side.title(), self.name)
    }
}
