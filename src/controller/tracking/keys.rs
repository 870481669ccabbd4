//! The record of each key: why it runs, how it has fared, and what it has read. It is a pure state
//! machine.

use std::collections::BTreeMap;

use super::edges::{Dependents, KeyId, ReadId, Urgency};
use crate::controller::report::Reason;
use crate::store::StoreId;
use crate::time::Time;
use crate::util::hash::{Hashed, Hasher, Key};
use crate::util::map::OrderedMap;

/// The request to catch up that each store must have answered before it is read.
pub(crate) type CatchUps = BTreeMap<StoreId, u64>;

pub(crate) struct Edge {
    pub(crate) read: ReadId,
    /// The key or the index value, in its `Debug` form.
    pub(crate) label: Box<str>,
}

pub(crate) struct Record {
    serial: u32,
    /// The number of runs up to `last_run`, with exponential decay so that older runs count for
    /// less.
    heat: f32,
    last_run: Time,
    pub(crate) reason: Reason,
    /// Whether the key has been triggered since its last run began.
    pub(crate) triggered: bool,
    /// Whether the last run ended because a store could not answer a read.
    pub(crate) waiting: bool,
    /// Whether the key has been triggered since it was last looked at for expiry.
    is_touched: bool,
    /// How many runs in a row have returned `NotReady`.
    pub(crate) not_ready: u8,
    /// How many runs had failed in a row before the key began to wait for a store. The work queue
    /// does not hold a waiting key, so the count is kept here until the key's next run.
    pub(crate) saved_failures: u32,
    pub(crate) last_error: Option<Box<str>>,
    edges: Vec<Edge>,
}

impl Record {
    pub(crate) fn edges(&self) -> &[Edge] {
        &self.edges
    }

    pub(crate) fn heat(&self, now: Time) -> f32 {
        self.heat * (-(now - self.last_run).as_secs_f32() / 60.0).exp()
    }

    pub(crate) fn count_run(&mut self, now: Time) {
        (self.heat, self.last_run) = (self.heat(now) + 1.0, now);
    }

    /// Keeps the first reason since the last run, except that a real change replaces a routine
    /// reason.
    fn trigger(&mut self, reason: &Reason) {
        if !self.triggered || (self.reason.is_routine() && !reason.is_routine()) {
            self.reason = reason.clone();
        }
        (self.triggered, self.is_touched) = (true, true);
    }
}

pub(crate) struct Keys<K> {
    hasher: Hasher,
    records: OrderedMap<K, Record>,
    dependents: Dependents,
    /// The requests to catch up that a key's reads must wait for, because the key lost a write
    /// while a source was failing.
    catch_ups: BTreeMap<KeyId, CatchUps>,
    issued: u32,
}

impl<K: Key> Keys<K> {
    pub(crate) fn new() -> Self {
        Self {
            hasher: Hasher::new(),
            records: OrderedMap::default(),
            dependents: Dependents::default(),
            catch_ups: BTreeMap::new(),
            issued: 0,
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &Record)> {
        self.records.iter().map(|(key, record)| (&key.key, record))
    }

    pub(crate) fn find(&self, key: &K) -> Option<(KeyId, &Record)> {
        let key = self.hash(key);
        let record = self.records.get(key)?;
        Some((KeyId { serial: record.serial, hash: key.hash as u32 }, record))
    }

    /// Returns `None` if the key has been forgotten.
    pub(crate) fn get_mut(&mut self, id: KeyId) -> Option<&mut Record> {
        entry(&mut self.records, id).map(|(_, record)| record)
    }

    /// Returns the key's id and its record. A new key gets a record with `reason`.
    pub(crate) fn insert(&mut self, key: &K, reason: &Reason) -> Option<(KeyId, &mut Record)> {
        let key = self.hash(key);
        let record = self.records.get_or_push(key, || {
            self.issued = self.issued.wrapping_add(1);
            Record {
                serial: self.issued,
                heat: 0.0,
                last_run: Time::START,
                reason: reason.clone(),
                triggered: true,
                waiting: false,
                is_touched: true,
                not_ready: 0,
                saved_failures: 0,
                last_error: None,
                edges: Vec::new(),
            }
        })?;
        Some((KeyId { serial: record.serial, hash: key.hash as u32 }, record))
    }

    pub(crate) fn trigger(&mut self, key: &K, reason: &Reason) {
        if let Some((_, record)) = self.insert(key, reason) {
            record.trigger(reason);
        }
    }

    pub(crate) fn dependents(&self, read: ReadId, urgency: Urgency) -> impl Iterator<Item = KeyId> {
        self.dependents.of(read, urgency)
    }

    /// Records `reason` for the key, and returns the key with the reason to queue it for. A key that
    /// was only waiting for a source or its first list keeps its original reason.
    pub(crate) fn trigger_reader(
        &mut self,
        id: KeyId,
        read: ReadId,
        reason: &Reason,
    ) -> Option<(K, Reason)> {
        let (key, record) = entry(&mut self.records, id)?;
        let resumes = record.waiting && (read.kind().is_doubt() || reason.is_routine());
        let reason = if resumes { record.reason.clone() } else { reason.clone() };
        record.trigger(&reason);
        Some((key.key.clone(), reason))
    }

    /// Makes `read` trigger the key from the urgency `least` upwards. Returns `true` if the edge is
    /// new.
    pub(crate) fn depend(&mut self, id: KeyId, read: ReadId, least: Urgency) -> bool {
        let Some((_, record)) = entry(&mut self.records, id) else { return false };
        let is_new = self.dependents.insert(read, id, least);
        if is_new {
            record.edges.push(Edge { read, label: Box::default() });
        }
        is_new
    }

    /// Labels an edge that was added a moment ago.
    pub(crate) fn label(&mut self, id: KeyId, read: ReadId, label: String) {
        let edges = self.get_mut(id).into_iter().flat_map(|record| &mut record.edges);
        if let Some(edge) = edges.rev().find(|edge| edge.read == read) {
            edge.label = label.into();
        }
    }

    /// Keeps only the edges that a run has just read, and returns the key's record.
    pub(crate) fn retain_edges(
        &mut self,
        id: KeyId,
        mut reads: Vec<ReadId>,
    ) -> Option<&mut Record> {
        let (_, record) = entry(&mut self.records, id)?;
        reads.sort_unstable();
        for edge in record.edges.extract_if(.., |edge| reads.binary_search(&edge.read).is_err()) {
            self.dependents.remove(edge.read, id);
        }
        record.edges.shrink_to_fit();
        Some(record)
    }

    /// Adds the requests that the key's reads must wait for to `all`.
    pub(crate) fn add_catch_ups(&self, id: KeyId, all: &mut CatchUps) {
        for (&store, &request) in self.catch_ups.get(&id).into_iter().flatten() {
            require(all, store, request);
        }
    }

    pub(crate) fn require_catch_up(&mut self, key: &K, store: StoreId, request: u64) {
        if let Some((id, _)) = self.find(key) {
            require(self.catch_ups.entry(id).or_default(), store, request);
        }
    }

    /// Drops the key's reads, waits and failures.
    pub(crate) fn reset(&mut self, id: KeyId) {
        self.catch_ups.remove(&id);
        if let Some(record) = self.retain_edges(id, Vec::new()) {
            (record.waiting, record.last_error) = (false, None);
            (record.not_ready, record.saved_failures) = (0, 0);
        }
    }

    /// Forgets the key, unless it has been triggered since the last such call.
    pub(crate) fn forget_if_untouched(&mut self, key: &K) {
        if let Some((id, _)) = self.find(key)
            && self.get_mut(id).is_some_and(|record| !std::mem::take(&mut record.is_touched))
        {
            self.forget(id);
        }
    }

    pub(crate) fn forget(&mut self, id: KeyId) {
        self.reset(id);
        self.records.remove_where(id.hash.into(), |record| record.serial == id.serial);
    }

    /// Keeps 32 bits of the hash, so that a [`KeyId`] can hold all of it.
    fn hash<'a>(&self, key: &'a K) -> Hashed<&'a K> {
        Hashed { hash: self.hasher.hash(key).hash >> 32, key }
    }
}

fn require(catch_ups: &mut CatchUps, store: StoreId, request: u64) {
    let required = catch_ups.entry(store).or_default();
    *required = request.max(*required);
}

fn entry<K>(records: &mut OrderedMap<K, Record>, id: KeyId) -> Option<(&Hashed<K>, &mut Record)> {
    records.find_mut(id.hash.into(), |record| record.serial == id.serial)
}
