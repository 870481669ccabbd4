//! A store that a controller watches, with the types of its keys and objects erased.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::edges::{ReadId, ReadKind};
use crate::controller::outcome::Error;
use crate::fifo::Behind;
use crate::status::{Health, Phase};
use crate::store::{AnyStore, Doubt, DoubtCause, Reader, Request, StoreId};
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

pub(crate) struct WatchedStore {
    pub(crate) id: StoreId,
    /// The position of the store among all that the controller has watched.
    pub(crate) number: u64,
    pub(crate) sources: Box<dyn AnyStore>,
    role: Role,
    hasher: Hasher,
    /// The request to catch up that the last resume made. Reads wait until it is answered.
    since: AtomicU64,
    has_been_ready: AtomicBool,
    /// The names of the partitions that a handler has needed, and that are not watched.
    reported: OsMutex<BTreeSet<Arc<str>>>,
    /// Stops the controller if all of the store's sources stay stopped.
    pub(crate) give_up: OsMutex<Option<Alarm>>,
    /// An index that the controller has added to the store for its own use.
    pub(crate) own_index: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl WatchedStore {
    pub(crate) fn new<J: Key, U: Send + Sync + 'static>(
        reader: &Reader<J, U>,
        role: Role,
        number: u64,
    ) -> Self {
        Self {
            id: reader.id(),
            number,
            sources: Box::new(reader.clone()),
            role,
            hasher: Hasher::new(),
            since: AtomicU64::new(0),
            has_been_ready: AtomicBool::new(false),
            reported: OsMutex::default(),
            give_up: OsMutex::default(),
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

    pub(crate) fn since(&self) -> u64 {
        self.since.load(Ordering::Acquire)
    }

    pub(crate) fn catch_up(&self) {
        self.since.fetch_max(self.sources.request(Request::CatchUp), Ordering::AcqRel);
    }

    /// Returns `true` if the store has ever had a partition that had synced.
    pub(crate) fn has_synced(&self) -> bool {
        let has_synced = self.sources.counts().has_synced();
        self.has_been_ready.fetch_or(has_synced, Ordering::AcqRel) || has_synced
    }

    /// Returns `true` if keys may run. One partition that has answered `since` is enough, because
    /// each read checks its own partition.
    pub(crate) fn is_ready(&self, since: u64) -> bool {
        self.has_synced()
            && (self.sources.counts().synced == 0 || self.sources.has_any_caught_up(since))
    }

    /// Returns `true` if the store is closed and the controller cannot continue. A closed store is
    /// still usable if it is not the primary one, has synced, and never had a source.
    pub(crate) fn has_ended(&self) -> bool {
        self.sources.is_closed()
            && (self.role == Role::Primary
                || self.sources.health().phase != Phase::NoSource
                || !self.has_synced())
    }

    /// Returns the store, or its partitions, that have not synced.
    pub(crate) fn behind(&self) -> Vec<Behind> {
        let behind = |name: String, health: Health| {
            let why = match health.phase {
                Phase::NoSource => "no source is attached, and nothing has listed it".to_owned(),
                _ => health.to_string(),
            };
            Behind { name, last_error: Some(health.last_error.unwrap_or(why)) }
        };
        let (name, partitions) = (self.name(), self.sources.partitions());
        if partitions.is_empty() && !self.sources.counts().has_synced() {
            return vec![behind(name.to_owned(), self.sources.health())];
        }
        let unsynced = partitions.into_iter().filter(|partition| !partition.synced);
        unsynced.map(|late| behind(format!("{name} in {}", late.name), late.health)).collect()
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
