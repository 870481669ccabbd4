//! The index from each thing that was read to the keys that depend on it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::util::hash::Hashed;

/// The kind of thing that a run has read, or that it needs before it can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadKind {
    Key,
    IndexValue,
    All,
    /// An index that can be dropped. Its readers then depend on the whole store.
    LateIndex,
    /// The source of one partition.
    Source,
    /// The sources of all partitions.
    Sources,
    /// The end of one object's refusal.
    Refusal,
}

impl ReadKind {
    /// Returns `true` for the kinds that only an unanswered read depends on.
    pub(crate) fn is_doubt(self) -> bool {
        matches!(self, Self::Source | Self::Sources | Self::Refusal)
    }
}

/// Identifies something that a run has read, by 12 bits of its store's number, its kind, and 47 bits
/// of its hash. The lowest two bits are zero.
///
/// Two things with the same id trigger each other's readers. That is very rare, and costs only a
/// run that was not needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReadId(u64);

impl ReadId {
    pub(crate) fn new(store: u64, kind: ReadKind, hash: u64) -> Self {
        // The rest of the store's number goes into the hash.
        let hash = (hash >> 17) ^ (store >> 12);
        Self(store << 52 | (kind as u64) << 49 | hash << 2)
    }

    pub(crate) fn is_of_store(self, store: u64) -> bool {
        self.0 >> 52 == store % 4096
    }

    pub(crate) fn kind(self) -> ReadKind {
        use ReadKind::{All, IndexValue, Key, LateIndex, Refusal, Source, Sources};
        let kinds = [Key, IndexValue, All, LateIndex, Source, Sources];
        kinds.into_iter().find(|&kind| kind as u64 == self.0 >> 49 & 7).unwrap_or(Refusal)
    }
}

/// How much a trigger does for a key. A trigger adds nothing to one of the same or a higher urgency
/// that has not led to a run yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urgency {
    Resync,
    /// It also shortens a backoff.
    FirstList,
    /// It also raises the priority.
    Change,
    /// No trigger has this urgency.
    Never,
}

impl Urgency {
    const ALL: [Self; 4] = [Self::Resync, Self::FirstList, Self::Change, Self::Never];

    pub(crate) fn next(self) -> Self {
        Self::ALL.get(self as usize + 1).copied().unwrap_or(Self::Never)
    }
}

/// Identifies a key's record without holding a copy of the key. Ids sort by the age of their
/// records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyId {
    pub(super) serial: u32,
    pub(super) hash: u32,
}

impl KeyId {
    /// Stands in the scheduler for the listing of the known keys. No record has it.
    pub(super) const KNOWN_KEYS: Self = Self { serial: 0, hash: 0 };

    pub(super) fn hashed(self) -> Hashed<Self> {
        Hashed { hash: self.hash.into(), key: self }
    }
}

/// A read with the least urgency that its edge responds to, and the key that depends on it.
type Entry = (u64, KeyId);

/// All edges, sorted by what was read. A change finds its dependents in O(log n + dependents).
///
/// An edge that has triggered its key responds only to a higher urgency until the key reads again.
/// Otherwise n changes that n keys depend on would cost n² steps.
#[derive(Default)]
pub(super) struct Dependents(BTreeSet<Entry>);

impl Dependents {
    pub(super) fn of(&self, read: ReadId, urgency: Urgency) -> impl Iterator<Item = KeyId> {
        self.0.range(up_to(read, urgency)).map(|&(_, key)| key)
    }

    /// Adds an edge, or changes the least urgency that it responds to. Returns `true` if it is new.
    pub(super) fn insert(&mut self, read: ReadId, key: KeyId, least: Urgency) -> bool {
        let entry = (read.0 | least as u64, key);
        if self.0.contains(&entry) {
            return false;
        }
        let is_new = !self.remove(read, key);
        self.0.insert(entry);
        is_new
    }

    pub(super) fn remove(&mut self, read: ReadId, key: KeyId) -> bool {
        Urgency::ALL.iter().any(|&least| self.0.remove(&(read.0 | least as u64, key)))
    }
}

fn up_to(read: ReadId, urgency: Urgency) -> RangeInclusive<Entry> {
    let [first, last] = [0, u32::MAX].map(|bound| KeyId { serial: bound, hash: bound });
    (read.0, first)..=(read.0 | urgency as u64, last)
}
