//! Subscribes to a store, and turns its commits into runs of the object's own key, the keys that it
//! maps to, and the keys that read it.

use std::sync::{Arc, Weak};

use super::edges::{KeyId, ReadId, ReadKind, Urgency};
use super::filters::Filters;
use super::stores::{Role, WatchedStore};
use crate::controller::report::{Dependency, Reason};
use crate::controller::shared::{Shared, Subscribed};
use crate::store::Observer;
use crate::store::Start;
use crate::store::{Change, Commit};
use crate::store::{Notice, Reader};
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::catch;

/// Maps an object of another store to the controller's keys.
pub(crate) type Mapper<K, J, U> = Box<dyn Fn(&J, &U) -> Vec<K> + Send + Sync>;

/// The triggers that a controller declared for one store.
pub(crate) struct Triggers<K, J, U> {
    /// Handles the store's own keys, if it is the primary one.
    pub(crate) primary: Option<Arc<dyn Observer<J, U>>>,
    pub(crate) mappers: Vec<Mapper<K, J, U>>,
}

impl<K, J, U> Default for Triggers<K, J, U> {
    fn default() -> Self {
        Self { primary: None, mappers: Vec::new() }
    }
}

impl<K: Key> Shared<K> {
    /// Returns the store's entry, and subscribes to the store if this is the first read of it.
    pub(crate) fn watched<J: Key, U: Send + Sync + 'static>(
        self: &Arc<Self>,
        reader: &Reader<J, U>,
    ) -> Arc<WatchedStore> {
        self.store(reader.id()).unwrap_or_else(|| {
            let store = self.watch(reader, Role::Read, Triggers::default());
            // The start-up check does not cover this store, so log why the keys that read it have
            // to wait.
            for behind in store.behind() {
                log!(INFO, self.name(), "keys that read {behind} wait until it has synced");
            }
            self.check_store(&store);
            store
        })
    }

    pub(crate) fn watch<J: Key, U: Send + Sync + 'static>(
        self: &Arc<Self>,
        reader: &Reader<J, U>,
        role: Role,
        triggers: Triggers<K, J, U>,
    ) -> Arc<WatchedStore> {
        let number = self.state.write(|state| {
            state.store_count += 1;
            state.store_count
        });
        let store = Arc::new(WatchedStore::new(reader, role, number));
        let filters = self.started.get().and_then(|started| started.filters.get(&reader.id()));
        let filters = filters.and_then(|any| any.downcast_ref()).cloned().unwrap_or_default();
        let has_triggers = triggers.primary.is_some() || !triggers.mappers.is_empty();
        let observer = StoreObserver {
            shared: Arc::downgrade(self),
            reader: reader.clone(),
            store: Arc::clone(&store),
            filters,
            triggers,
        };
        let start = if has_triggers { Start::Existing } else { Start::Now };
        self.add_store(Subscribed {
            store,
            _subscription: Box::new(reader.observe(start, observer)),
        })
    }
}

/// Returns the reason for a commit that belongs to a resync or a first list, and `None` for a real
/// change.
pub(super) fn routine_reason<K, T>(commit: &Commit<K, T>) -> Option<Reason> {
    match commit.change {
        Change::Synced(_) => Some(Reason::Resync),
        _ => commit.initial.then_some(Reason::FirstList),
    }
}

/// A controller's one subscription to a store.
struct StoreObserver<K: Key, J, U> {
    shared: Weak<Shared<K>>,
    reader: Reader<J, U>,
    store: Arc<WatchedStore>,
    filters: Filters<U>,
    triggers: Triggers<K, J, U>,
}

impl<K: Key, J: Key, U> StoreObserver<K, J, U> {
    /// Returns the keys that the old and the new state map to. A hidden change returns them only if
    /// the two states map to different keys.
    fn mapped_keys(&self, shared: &Shared<K>, commit: &Commit<J, U>, is_hidden: bool) -> Vec<K> {
        let mut keys = Vec::new();
        for mapper in &self.triggers.mappers {
            let map = |object: Option<&Arc<U>>| {
                let mapped = catch(|| object.map(|object| mapper(&commit.key.key, object)));
                let report = |panic| {
                    let (key, store) = (&commit.key.key, self.store.name());
                    log!(ERROR, shared.name(), "the mapping of {key:?} in {store} {panic}");
                };
                mapped.map_err(report).ok().flatten().unwrap_or_default()
            };
            let (old, new) = commit.change.objects();
            match (map(old), map(new)) {
                (old, new) if old != new => keys.extend(old.into_iter().chain(new)),
                (_, same) if !is_hidden => keys.extend(same),
                _ => {}
            }
        }
        keys
    }

    /// Triggers the keys that depend on any of `reads`. `changed` is called only if there are some.
    fn trigger_readers(
        &self,
        shared: &Shared<K>,
        reads: impl Iterator<Item = ReadId> + Clone,
        routine: Option<Reason>,
        changed: impl FnOnce() -> Arc<Dependency>,
    ) {
        let urgency = match routine {
            Some(Reason::Resync) => Urgency::Resync,
            Some(_) => Urgency::FirstList,
            None => Urgency::Change,
        };
        if !has_readers(shared, reads.clone(), urgency) {
            return;
        }
        let reason = routine.unwrap_or_else(|| Reason::Read(changed()));
        // Under a debounce, each further change postpones the run.
        let is_debounced = urgency == Urgency::Change && shared.is_debounced();
        let least = if is_debounced { urgency } else { urgency.next() };
        let mut triggered = Vec::new();
        shared.state.write(|state| {
            for read in reads {
                let readers: Vec<KeyId> = state.keys.dependents(read, urgency).collect();
                for id in readers {
                    state.keys.depend(id, read, least);
                    triggered.extend(state.keys.trigger_reader(id, read, &reason));
                }
            }
        });
        for (key, reason) in triggered {
            shared.enqueue(key, &reason);
        }
    }

    /// Triggers the keys that wait for `end`.
    fn doubt_ended(&self, shared: &Shared<K>, end: ReadId) {
        let source = || Arc::new(Dependency::new(self.store.name(), end.kind(), String::new()));
        self.trigger_readers(shared, std::iter::once(end), None, source);
    }

    /// Makes the readers of an index that is gone depend on the whole store.
    fn widen(&self, shared: &Shared<K>, index: ReadId) {
        let all = self.store.read_id(ReadKind::All, 0);
        shared.state.write(|state| {
            let readers: Vec<KeyId> = state.keys.dependents(index, Urgency::Never).collect();
            for id in readers {
                state.keys.depend(id, all, Urgency::Resync);
                if let Some(running) = state.running.values_mut().find(|run| run.key == id) {
                    running.reads.push(all);
                }
            }
        });
    }
}

fn has_readers<K: Key>(
    shared: &Shared<K>,
    mut reads: impl Iterator<Item = ReadId>,
    urgency: Urgency,
) -> bool {
    shared
        .state
        .read(|state| reads.any(|read| state.keys.dependents(read, urgency).next().is_some()))
}

impl<K: Key, J: Key, U: Send + Sync + 'static> Observer<J, U> for StoreObserver<K, J, U> {
    fn record(&self, commit: &Commit<J, U>) {
        if let Some(primary) = &self.triggers.primary {
            primary.record(commit);
        }
    }

    fn committed(&self, commit: &Commit<J, U>) {
        let Some(shared) = self.shared.upgrade() else { return };
        if let Some(primary) = &self.triggers.primary {
            primary.committed(commit);
        }
        let is_hidden = self.filters.hide(&self.reader, &commit.change);
        let object = || Dependency::on_object(self.store.name(), &commit.key.key);

        let mut keys = self.mapped_keys(&shared, commit, is_hidden);
        if matches!(&commit.change, Change::Deleted { gone, .. } if gone.is_unwatched()) {
            // Skip keys that were removed with the same partition. Their runs would look like
            // deletions.
            shared.state.read(|state| keys.retain(|key| state.keys.find(key).is_some()));
        }
        if !keys.is_empty() {
            let reason = routine_reason(commit).unwrap_or_else(|| Reason::Related(object()));
            for key in keys {
                shared.trigger(key, &reason);
            }
        }

        // A filter never hides that an object gained or lost an index value.
        let values = commit.index_values.iter().filter(|value| value.moved || !is_hidden);
        let values = values.map(|value| (ReadKind::IndexValue, value.hash));
        let whole = [(ReadKind::Key, commit.key.hash), (ReadKind::All, 0)];
        let reads = whole.into_iter().filter(|_| !is_hidden).chain(values);
        let reads = reads.map(|(kind, hash)| self.store.read_id(kind, hash));
        self.trigger_readers(&shared, reads, routine_reason(commit), object);
    }

    fn notified(&self, notice: &Notice<J>) {
        let (Some(shared), store) = (self.shared.upgrade(), &self.store) else { return };
        if let Some(primary) = &self.triggers.primary {
            primary.notified(notice);
        }
        match notice {
            Notice::Refused(key) => {
                let read = std::iter::once(store.read_id(ReadKind::Key, key.hash));
                let object = || Dependency::on_object(store.name(), &key.key);
                self.trigger_readers(&shared, read, None, object);
            }
            Notice::RefusalEnded(hash) => {
                self.doubt_ended(&shared, store.read_id(ReadKind::Refusal, *hash));
            }
            Notice::IndexRemoved(id) => {
                self.widen(&shared, store.read_id_of(ReadKind::LateIndex, id));
            }
            Notice::Partition(name) => {
                self.doubt_ended(&shared, store.source_id(name));
                let all = store.read_id(ReadKind::Sources, 0);
                if has_readers(&shared, std::iter::once(all), Urgency::Change)
                    && self.reader.sources_doubt(store.since()).is_none()
                {
                    self.doubt_ended(&shared, all);
                }
                shared.check_store(store);
            }
            Notice::SourceStopped(partition) => {
                if !self.reader.is_closed() {
                    let (name, of) = (store.name(), if partition.is_empty() { "" } else { " in " });
                    log!(
                        WARN,
                        shared.name(),
                        "the source of {name}{of}{partition} has stopped, so keys that need it \
                         wait for a new source"
                    );
                }
                shared.check_store(store);
            }
            Notice::Closed => shared.check_store(store),
        }
    }
}
