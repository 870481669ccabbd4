//! The stores that a controller watches, with the types of their keys and objects erased.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::edges::{ReadId, ReadKind};
use super::outcome::Error;
use crate::fifo::Behind;
use crate::status::{Health, Phase};
use crate::store::{AnyStore, Doubt, DoubtCause, Reader, StoreId};
use crate::time::clock::Alarm;
use crate::util::hash::{Hasher, Key};
use crate::util::sync::OsMutex;

/// How many partitions that are not watched are each reported once. Later ones are not reported.
const MAX_REPORTED: usize = 1000;

/// Why the controller watches a store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Primary,
    /// The store was declared through the builder, so no handler runs before it has synced.
    Declared,
    /// A handler has read the store, which was not declared.
    Read,
}

/// How long the declared stores may take to sync.
#[derive(Clone, Copy, Default)]
pub(super) struct SyncLimit {
    pub(super) timeout: Duration,
    /// Whether the time starts again whenever a list gets further than any before it.
    pub(super) is_reset_by_progress: bool,
}

/// A store with its subscription. Drop it with no lock held.
pub(super) type Subscribed = (Arc<WatchedStore>, Arc<dyn Send + Sync>);

#[derive(Default)]
pub(super) struct Stores {
    subscribed: BTreeMap<StoreId, Subscribed>,
    /// How many stores were ever watched.
    count: u64,
    pub(super) sync_limit: SyncLimit,
    /// It is set while the controller waits for its declared stores.
    pub(super) reminder: Option<Alarm>,
    is_closed: bool,
}

impl Stores {
    pub(super) fn next_number(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    pub(super) fn get(&self, id: StoreId) -> Option<Arc<WatchedStore>> {
        self.subscribed.get(&id).map(|(store, _)| Arc::clone(store))
    }

    pub(super) fn all(&self) -> Vec<Arc<WatchedStore>> {
        let mut all = Vec::from_iter(self.subscribed.values().map(|(store, _)| Arc::clone(store)));
        all.sort_by_key(|store| store.number);
        all
    }

    /// Returns the store, and the entry back if another worker was quicker or the controller has stopped.
    pub(super) fn add(&mut self, entry: Subscribed) -> (Arc<WatchedStore>, Option<Subscribed>) {
        let (store, id) = (Arc::clone(&entry.0), entry.0.sources.id());
        match self.get(id) {
            None if !self.is_closed => (store, self.subscribed.insert(id, entry)),
            other => (other.unwrap_or(store), Some(entry)),
        }
    }

    pub(super) fn remove(&mut self, id: StoreId) -> Option<Subscribed> {
        self.subscribed.remove(&id)
    }

    /// Returns the alarm that is not kept.
    pub(super) fn set_reminder(&mut self, alarm: Option<Alarm>) -> Option<Alarm> {
        if alarm.is_none() || self.is_closed {
            alarm.or(self.reminder.take())
        } else {
            Alarm::keep_later(&mut self.reminder, alarm)
        }
    }

    /// Returns all that it held, to be dropped after unlocking.
    pub(super) fn close(&mut self) -> Self {
        std::mem::replace(self, Self { is_closed: true, ..Self::default() })
    }
}

pub(crate) struct WatchedStore {
    /// The position of the store among all that the controller has watched.
    pub(crate) number: u64,
    pub(crate) sources: Arc<dyn AnyStore>,
    role: Role,
    hasher: Hasher,
    /// Whether any key has ever depended on the store.
    has_readers: AtomicBool,
    /// The latest catch-up that a read of all partitions has waited for.
    pub(super) awaited: AtomicU64,
    has_been_ready: AtomicBool,
    /// The names of the partitions that a handler has needed, and that are not watched.
    reported: OsMutex<BTreeSet<Arc<str>>>,
    /// Stops the controller if all of the store's sources stay stopped.
    pub(crate) give_up: OsMutex<Option<Alarm>>,
    /// Whether the store's objects are mapped to keys, and no write that its selector hid has been reported.
    #[cfg_attr(not(feature = "kube"), expect(dead_code))]
    pub(crate) reports_hidden_child: AtomicBool,
    /// An index that the controller has added to the store for its own use.
    #[cfg_attr(not(feature = "kube"), expect(dead_code))]
    pub(crate) own_index: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl WatchedStore {
    pub(crate) fn new<J: Key, U: Send + Sync + 'static>(
        reader: &Reader<J, U>,
        role: Role,
        number: u64,
        has_mappers: bool,
    ) -> Self {
        Self {
            number,
            sources: Arc::new(reader.clone()),
            role,
            hasher: Hasher::new(),
            has_readers: AtomicBool::new(false),
            awaited: AtomicU64::new(0),
            has_been_ready: AtomicBool::new(false),
            reported: OsMutex::default(),
            give_up: OsMutex::default(),
            reports_hidden_child: AtomicBool::new(has_mappers),
            own_index: OnceLock::new(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        self.sources.name()
    }

    pub(crate) fn is_declared(&self) -> bool {
        self.role != Role::Read
    }

    pub(crate) fn read_id(&self, kind: ReadKind, hash: u64) -> ReadId {
        ReadId::new(self.number, kind, hash)
    }

    pub(crate) fn read_id_of(&self, kind: ReadKind, name: impl std::hash::Hash) -> ReadId {
        self.read_id(kind, self.hasher.hash(name).hash)
    }

    /// Returns what has to change for `doubt` to end. A read that needs every partition is not
    /// tried again until all of them are in order.
    pub(crate) fn end_of(&self, doubt: &Doubt, needs_all: bool) -> ReadId {
        match doubt.cause {
            DoubtCause::Refused(hash) => self.read_id(ReadKind::Refusal, hash),
            DoubtCause::Unkeyable | DoubtCause::Removed => self.source_id(&doubt.partition),
            _ if needs_all => self.read_id(ReadKind::Sources, 0),
            _ => self.source_id(&doubt.partition),
        }
    }

    pub(crate) fn source_id(&self, partition: &str) -> ReadId {
        self.read_id_of(ReadKind::Source, partition)
    }

    /// Returns `true` the first time that `doubt` is about a partition which is not watched.
    pub(crate) fn is_newly_unwatched(&self, doubt: &Doubt) -> bool {
        let mut reported = self.reported.lock();
        matches!(doubt.cause, DoubtCause::Unwatched | DoubtCause::Removed)
            && reported.len() < MAX_REPORTED
            && reported.insert(doubt.detail.clone().unwrap_or_default())
    }

    /// Call it before a key first depends on the store.
    pub(super) fn note_reader(&self) {
        _ = self.has_readers() || self.has_readers.swap(true, SeqCst);
    }

    pub(super) fn has_readers(&self) -> bool {
        self.has_readers.load(SeqCst)
    }

    /// Returns `true` if the store has ever had a partition that had synced.
    pub(crate) fn has_synced(&self) -> bool {
        let has_synced = self.sources.counts().has_synced();
        self.has_been_ready.fetch_or(has_synced, SeqCst) || has_synced
    }

    /// Returns `true` if keys may run. One partition that has caught up is enough, because each read
    /// checks its own partition.
    pub(crate) fn is_ready(&self, catch_up: u64) -> bool {
        self.has_synced()
            && (self.sources.counts().all == 0 || self.sources.has_any_caught_up(catch_up))
    }

    /// Returns `true` if the store is closed and the controller cannot continue. A closed store is
    /// still usable if it is not the primary one, has synced, and never had a source.
    pub(crate) fn has_ended(&self) -> bool {
        self.sources.is_closed()
            && (self.role == Role::Primary
                || self.sources.health().phase != Phase::NoSource
                || !self.has_synced())
    }

    /// Returns `true` if every source has stopped. A store that is closed or has never synced has
    /// another error.
    pub(crate) fn has_lost_all_sources(&self) -> bool {
        let counts = self.sources.counts();
        counts.synced > 0 && counts.stopped == counts.all && !self.sources.is_closed()
    }

    /// Returns an error that names the sources which have stopped, if there are any.
    pub(crate) fn check_sources(&self) -> Result<(), Error> {
        if self.has_lost_all_sources() {
            return Err(Error::SourceStopped(self.name().to_owned()));
        }
        let partitions = self.sources.partitions().into_iter();
        let stopped = partitions.filter(|partition| partition.health.phase == Phase::Stopped);
        let names: Vec<String> = stopped.map(|partition| partition.name).collect();
        if names.is_empty() || self.sources.is_closed() {
            return Ok(());
        }
        Err(Error::SourceStopped(format!("{} in {}", self.name(), names.join(", "))))
    }
}

/// Returns the store, or its partitions, that have not synced.
pub(crate) fn behind(store: &dyn AnyStore) -> Vec<Behind> {
    let behind = |name: String, health: Health| {
        let why = match health.phase {
            Phase::NoSource => "no source is attached, and nothing has listed it".to_owned(),
            _ => health.to_string(),
        };
        Behind { name, last_error: Some(health.last_error.unwrap_or(why)) }
    };
    let (name, partitions) = (store.name(), store.partitions());
    if partitions.is_empty() && !store.counts().has_synced() {
        return vec![behind(name.to_owned(), store.health())];
    }
    let unsynced = partitions.into_iter().filter(|partition| !partition.synced);
    unsynced.map(|late| behind(format!("{name} in {}", late.name), late.health)).collect()
}
