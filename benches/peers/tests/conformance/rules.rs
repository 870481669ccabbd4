//! The deliberate differences from client-go. `model.rs` has one branch for each.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// A write of the stored identity and version queues nothing.
    UnchangedVersion,
    /// A write of another identity is a tombstone and an add.
    NewIdentity,
    /// A delete of another identity is ignored.
    ForeignDelete,
    /// A delete is ignored if the key's deletion is already queued.
    DuplicateDelete,
    /// A delete is ignored if the key is neither stored nor queued.
    UnknownDelete,
    /// A list's tombstones come after its items.
    TombstonesLast,
    /// A list's tombstones come in the order in which their objects were first stored.
    TombstoneOrder,
    /// So do the keys of a resync.
    ResyncOrder,
    /// A resync skips the keys that are queued.
    ResyncSkipsQueued,
}

/// A mode of ours, standing also for client-go's queue that it is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    History,
    Ordered,
    /// `Ordered` against `RealFIFO` as informers set it up. One pop there can be a batch, a whole
    /// list or a whole resync, so each pop of a script drains the queue on both sides.
    Atomic,
}

impl Pairing {
    pub const ALL: [Self; 3] = [Self::History, Self::Ordered, Self::Atomic];

    pub fn client_go(self) -> &'static str {
        match self {
            Self::History => "DeltaFIFO",
            Self::Ordered => "RealFIFO",
            Self::Atomic => "RealFIFO-atomic",
        }
    }

    pub fn rules(self) -> &'static [Rule] {
        use Rule::*;
        match self {
            Self::History => &[
                UnchangedVersion,
                NewIdentity,
                ForeignDelete,
                DuplicateDelete,
                TombstoneOrder,
                ResyncOrder,
            ],
            Self::Ordered => &[
                UnchangedVersion,
                NewIdentity,
                ForeignDelete,
                DuplicateDelete,
                UnknownDelete,
                TombstonesLast,
                TombstoneOrder,
                ResyncOrder,
            ],
            Self::Atomic => &[
                UnchangedVersion,
                NewIdentity,
                ForeignDelete,
                DuplicateDelete,
                UnknownDelete,
                TombstonesLast,
                TombstoneOrder,
                ResyncOrder,
                ResyncSkipsQueued,
            ],
        }
    }
}
