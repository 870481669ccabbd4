//! Who is measured.

use std::fmt;

use self::Side::{ClientGo, ControllerRuntime, Floor, Kube, Ours, StateDb};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The working tree.
    Ours,
    ClientGo,
    ControllerRuntime,
    Kube,
    StateDb,
    Floor,
}

/// The part of a side that a row measures.
#[derive(Clone, Copy)]
pub enum Part {
    /// A store with one queue.
    Queue,
    /// The same, filled by an informer.
    Informer,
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
    pub const ALL: [Self; 6] = [Ours, ClientGo, ControllerRuntime, Kube, StateDb, Floor];

    pub fn title(self) -> &'static str {
        match self {
            Ours => "deltafifo",
            ClientGo => "client-go",
            ControllerRuntime => "controller-runtime",
            Kube => "kube-runtime",
            StateDb => "StateDB",
            Floor => "floor",
        }
    }

    pub fn peers(self, part: Part) -> impl Iterator<Item = Peer> {
        let names: &[&str] = match (self, part) {
            (Ours, Part::Queue | Part::Informer) => &["History", "Ordered"],
            (Ours, Part::WorkQueue) => &["WorkQueue"],
            (Ours, Part::Controller) => &["threads", "tasks", "manager"],
            (Ours, Part::TrackedReads) => &["tracked"],
            (Ours | ClientGo, Part::Store) => &["Store"],
            (ClientGo, Part::WorkQueue) => &["workqueue"],
            (ClientGo, Part::Informer) => &["SharedIndexInformer"],
            (ClientGo, _) => &["DeltaFIFO", "RealFIFO", "RealFIFO-atomic"],
            (ControllerRuntime, _) => &["priority-queue", "plain-queue"],
            (Kube, Part::Controller) => &["kube-controller"],
            (Kube, _) => &["reflector"],
            (StateDb, _) => &["table"],
            (Floor, _) => &["HashMap", "HashMap-identified"],
        };
        names.iter().map(move |&name| Peer { side: self, name })
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.side.title(), self.name)
    }
}
