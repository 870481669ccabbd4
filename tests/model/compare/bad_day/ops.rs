//! What users, sources and handlers do on a bad day.

use arbitrary::Arbitrary;

use crate::compare::controller::Return;
use crate::compare::input::{Below, SmallKey};

/// The primary store, or the store of children.
pub type WhichStore = Below<2>;
/// One of the two partitions of one of the two stores.
pub type WhichSource = Below<4>;
pub type AppKey = Below<3>;

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Setup {
    pub ordered_versions: bool,
    /// Whether the controller declares the store of children, or only reads it.
    pub declared: bool,
    /// Whether the stores have synced before the first operation.
    pub warm: bool,
    /// Whether each run begins by reading what it must see. That finds more stale answers, but the
    /// many reads can hide a missed trigger.
    pub reads_back: bool,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Op {
    /// Someone else changes an object at its source.
    Edit(WhichStore, SmallKey, Change),
    /// An informer takes one step.
    Step(WhichSource),
    /// An informer steps until it has nothing to do.
    Drain(WhichSource),
    Disturb(WhichSource, Trouble),
    /// Ends a source's outage, and watches it again if need be.
    Repair(WhichSource),
    /// Time passes while nothing else happens.
    Pass(Span),
    Trigger(AppKey),
    Pause,
    Resume,
    CancelAll,
    /// This and the next three pick one of the keys that are running.
    Read(AppKey, WhichStore, Query),
    Write(AppKey, Write, Delay),
    /// One of a run's delayed requests or answers arrives.
    Arrive(AppKey, Below<4>),
    End(AppKey, Return),
    /// For a while the informers keep up, and each run creates a child if its key has none.
    Work(Span, Creation),
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Change {
    /// Creates or updates the object, with this owner. Two of the numbers stand for flaws.
    Put(AppKey, Below<8>),
    Delete,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Trouble {
    DropWatch,
    ExpireVersion,
    Hang,
    Outage,
    StopInformer,
    RemovePartition,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Query {
    Key(SmallKey),
    Owner(AppKey),
    OwnerByLateIndex(AppKey),
    All,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Write {
    pub store: WhichStore,
    pub key: SmallKey,
    pub change: Change,
    pub fate: Fate,
    /// Whether the handler names the object before it sends the request.
    pub is_named: bool,
}

#[derive(Arbitrary, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Answered,
    AnswerLost,
    RequestLost,
    Rejected,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Delay {
    None,
    Answer,
    RequestAndAnswer,
}

/// How each run creates its child.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Creation {
    pub partition: Below<2>,
    pub flaw: Below<8>,
    pub fate: Fate,
    pub is_named: bool,
}

/// Enough for a retry, a backoff, the patience for a write, and the time-outs of a call and a watch.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Span {
    Moment = 20,
    Second = 1000,
    Seconds = 6000,
    Minute = 70_000,
    Minutes = 200_000,
}
