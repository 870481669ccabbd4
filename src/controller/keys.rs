//! The record of each key, and the index from each read to the keys that depend on it. It is a pure
//! state machine.

use std::collections::BTreeSet;

use super::Reason;
use crate::time::Time;
use crate::util::hash::{Hashed, Hasher, Key};
use crate::util::map::OrderedMap;

/// The kind of thing that a run has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadKind {
    Key,
    IndexValue,
    All,
    Source,
}

/// Identifies something that a run has read, by its store's tag, its kind, and 50 bits of its hash.
///
/// Two things with the same fingerprint trigger each other's readers. That is very rare, and costs
/// only a run that was not needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fingerprint(u64);

/// Identifies a store within a [`Fingerprint`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StoreTag(u16);

impl StoreTag {
    pub(super) fn new(number: usize) -> Self {
        Self((number % 4096) as u16)
    }
}

impl Fingerprint {
    pub(super) fn new(store: StoreTag, kind: ReadKind, hash: u64) -> Self {
        Self(u64::from(store.0) << 52 | (kind as u64) << 50 | hash >> 14)
    }

    pub(super) fn store(self) -> StoreTag {
        StoreTag((self.0 >> 52) as u16)
    }

    pub(super) fn kind(self) -> ReadKind {
        match self.0 >> 50 & 3 {
            0 => ReadKind::Key,
            1 => ReadKind::IndexValue,
            2 => ReadKind::All,
            _ => ReadKind::Source,
        }
    }
}

/// Identifies a key's record without holding a copy of the key. Ids sort by the age of their
/// records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeyId {
    serial: u32,
    hash: u32,
}

impl KeyId {
    const MIN: Self = Self { serial: 0, hash: 0 };
    const MAX: Self = Self { serial: u32::MAX, hash: u32::MAX };
}

pub(super) struct Edge {
    pub(super) read: Fingerprint,
    /// The key or the index value, in its `Debug` form.
    pub(super) label: Box<str>,
}

pub(super) struct Record {
    serial: u32,
    /// The number of runs up to `last_run`, with exponential decay so that older runs count for
    /// less.
    heat: f32,
    last_run: Time,
    pub(super) reason: Reason,
    /// Whether the key has been triggered since its last run began.
    pub(super) triggered: bool,
    /// Whether the last run ended because a store could not answer a read.
    pub(super) waiting: bool,
    /// How many runs had failed in a row before the key began to wait for a store. The work queue
    /// does not hold a waiting key, so the count is kept here until the key's next run.
    pub(super) saved_failures: u32,
    pub(super) last_error: Option<Box<str>>,
    edges: Vec<Edge>,
}

impl Record {
    pub(super) fn edges(&self) -> &[Edge] {
        &self.edges
    }

    pub(super) fn heat(&self, now: Time) -> f32 {
        self.heat * (-(now - self.last_run).as_secs_f32() / 60.0).exp()
    }

    pub(super) fn count_run(&mut self, now: Time) {
        (self.heat, self.last_run) = (self.heat(now) + 1.0, now);
    }

    /// Keeps the first reason since the last run, except that a real change replaces a routine
    /// reason.
    fn trigger(&mut self, reason: &Reason) {
        if !self.triggered || (self.reason.is_routine() && !reason.is_routine()) {
            self.reason = reason.clone();
        }
        self.triggered = true;
    }
}

pub(super) struct Keys<K> {
    hasher: Hasher,
    records: OrderedMap<K, Record>,
    /// All edges, sorted by what was read. A change finds its dependents in O(log n + dependents).
    dependents: BTreeSet<(Fingerprint, KeyId)>,
    issued: u32,
}

impl<K: Key> Keys<K> {
    pub(super) fn new() -> Self {
        let (records, dependents) = (OrderedMap::default(), BTreeSet::new());
        Self { hasher: Hasher::new(), records, dependents, issued: 0 }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&K, &Record)> {
        self.records.iter().map(|(key, record)| (&key.key, record))
    }

    pub(super) fn find(&self, key: &K) -> Option<(KeyId, &Record)> {
        let key = self.hash(key);
        self.records.get(key).map(|it| (KeyId { serial: it.serial, hash: key.hash as u32 }, it))
    }

    /// Returns `None` if the key has been forgotten.
    pub(super) fn get_mut(&mut self, id: KeyId) -> Option<&mut Record> {
        self.entry(id).map(|(_, record)| record)
    }

    /// Returns the key's id. A new key gets a record with `reason`.
    pub(super) fn insert(&mut self, key: &K, reason: &Reason) -> KeyId {
        if let Some((id, _)) = self.find(key) {
            return id;
        }
        self.issued = self.issued.wrapping_add(1);
        let key = self.hash(key).cloned();
        let id = KeyId { serial: self.issued, hash: key.hash as u32 };
        let record = Record {
            serial: id.serial,
            heat: 0.0,
            last_run: Time::START,
            reason: reason.clone(),
            triggered: true,
            waiting: false,
            saved_failures: 0,
            last_error: None,
            edges: Vec::new(),
        };
        self.records.push(key, record);
        id
    }

    pub(super) fn trigger(&mut self, key: &K, reason: &Reason) {
        match self.records.get_mut(self.hash(key)) {
            Some(record) => record.trigger(reason),
            None => _ = self.insert(key, reason),
        }
    }

    pub(super) fn has_dependents(&self, read: Fingerprint) -> bool {
        self.dependents_of(read).next().is_some()
    }

    /// Records `reason` for each key that depends on `read`, and returns those keys with their
    /// reasons. A key that was only waiting for a source or its first list keeps its original
    /// reason.
    pub(super) fn trigger_dependents(
        &mut self,
        read: Fingerprint,
        reason: &Reason,
    ) -> Vec<(K, Reason)> {
        let ids: Vec<KeyId> = self.dependents_of(read).collect();
        let trigger = |id: KeyId| {
            let entry = self.entry(id);
            debug_assert!(entry.is_some(), "a key's edges go with it");
            let (key, record) = entry?;
            let resumes =
                record.waiting && (read.kind() == ReadKind::Source || reason.is_routine());
            let reason = if resumes { record.reason.clone() } else { reason.clone() };
            record.trigger(&reason);
            Some((key.key.clone(), reason))
        };
        ids.into_iter().filter_map(trigger).collect()
    }

    pub(super) fn has_edge(&self, id: KeyId, read: Fingerprint) -> bool {
        self.dependents.contains(&(read, id))
    }

    pub(super) fn add_edge(&mut self, id: KeyId, edge: Edge) {
        let is_it = |record: &Record| record.serial == id.serial;
        if let Some((_, record)) = self.records.find_mut(id.hash.into(), is_it)
            && self.dependents.insert((edge.read, id))
        {
            record.edges.push(edge);
        }
    }

    /// Keeps only the edges that a run has just read.
    pub(super) fn retain_edges(&mut self, id: KeyId, mut reads: Vec<Fingerprint>) {
        let is_it = |record: &Record| record.serial == id.serial;
        let Some((_, record)) = self.records.find_mut(id.hash.into(), is_it) else { return };
        reads.sort_unstable();
        for edge in record.edges.extract_if(.., |edge| reads.binary_search(&edge.read).is_err()) {
            self.dependents.remove(&(edge.read, id));
        }
        record.edges.shrink_to_fit();
    }

    pub(super) fn forget(&mut self, id: KeyId) {
        self.retain_edges(id, Vec::new());
        self.records.remove_where(id.hash.into(), |record| record.serial == id.serial);
    }

    fn entry(&mut self, id: KeyId) -> Option<(&Hashed<K>, &mut Record)> {
        self.records.find_mut(id.hash.into(), |record| record.serial == id.serial)
    }

    fn dependents_of(&self, read: Fingerprint) -> impl Iterator<Item = KeyId> {
        self.dependents.range((read, KeyId::MIN)..=(read, KeyId::MAX)).map(|&(_, id)| id)
    }

    /// Keeps 32 bits of the hash, so that a [`KeyId`] can hold all of it.
    fn hash<'a>(&self, key: &'a K) -> Hashed<&'a K> {
        Hashed { hash: self.hasher.hash(key).hash >> 32, key }
    }
}
