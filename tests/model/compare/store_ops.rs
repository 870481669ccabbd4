//! The operations on a store and its queues.
//!
//! Queues, leases, relists, snapshots and waits are named by position, modulo how many there are.

use arbitrary::Arbitrary;

use super::input::{Below, Options, Outcome, SmallKey};
use crate::reference::object::{Object, Stage};
use crate::reference::queue::Mode;

pub type Which = Below<12>;

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Spec {
    pub key: SmallKey,
    pub identity: Below<3>,
    pub version: Below<4>,
    pub tags: [Below<4>; 2],
    pub zone: Below<3>,
    /// Each callback has two numbers, to fail and to panic; the rest make a sound object.
    pub fault: Below<64>,
}

impl Spec {
    pub fn object(self, serial: u32) -> Object {
        Object {
            serial,
            key: self.key.key(),
            identity: self.identity.optional(),
            version: self.version.optional(),
            tags: self.tags.map(Below::optional),
            zone: self.zone.optional(),
            fails_at: Stage::ALL.get(usize::from(63 - self.fault.0) / 2).copied(),
            panics: self.fault.0.is_multiple_of(2),
            transforms: 0,
        }
    }
}

/// An object that does not decode.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Garbled {
    pub key: SmallKey,
    pub identity: Below<3>,
    /// At zero, its key cannot be read.
    pub legible: Below<6>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Batched {
    Update(Spec),
    Delete(Spec),
    DeleteKey(SmallKey),
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Delivery {
    History,
    Bounded(Below<8>),
    Coalesce,
    Ordered,
}

impl Delivery {
    pub fn mode(self) -> Mode {
        match self {
            Self::History => Mode::History,
            Self::Bounded(limit) => Mode::Bounded(limit.0.into()),
            Self::Coalesce => Mode::Coalesce,
            Self::Ordered => Mode::Ordered,
        }
    }
}

/// A run of sound objects, mostly outside the small space of keys.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Burst {
    pub first: u8,
    pub len: u8,
    pub stride: Below<3>,
    pub like: Spec,
    pub action: BurstAction,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum BurstAction {
    Update,
    Delete,
    Push,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Op {
    Update(Spec),
    Delete(Spec),
    DeleteKey(SmallKey),
    Batch([Batched; 4]),
    Refuse(Garbled),
    Resync,
    Burst(Burst),
    Close,

    Replace([Option<Spec>; 5]),
    Begin,
    Push(Which, Spec),
    PushGarbled(Which, Garbled),
    Commit(Which),
    Abandon(Which),

    /// Later writes go through this partition's handle. It is added if it is not there.
    UsePartition(Below<2>),
    RemovePartition(Below<2>),

    Snapshot,
    DropSnapshot(Which),
    /// In place of the late index that there may be.
    AddIndex,
    DropIndex,
    WaitForVersion(SmallKey, Below<4>),
    WaitForDeletion(SmallKey, Below<3>),
    CancelWait(Which),

    Subscribe(Delivery, Options),
    Unsubscribe(Which),
    CloseQueue(Which),
    Pop(Which),
    PopBatch(Which, Below<4>),
    Drain(Which),
    Lease(Which),
    End(Which, Which, Outcome),
    /// Leases and ends that lease.
    Work(Which, Outcome),
    RetryParked(Which, SmallKey),
    TakeParked(Which),

    /// Nothing is looked at after this, so the next operation must notice the time by itself.
    Advance(Below<6>),
    /// Nothing is looked at for this many operations, so that changes gather in the queues' inboxes.
    LookAway(Below<12>),
}
