//! Subscribes to a store, and turns its commits into runs of the object's own key, the keys that it
//! maps to, and the keys that read it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::edges::{ReadId, ReadKind, Urgency};
use super::filters::Filters;
use super::machine::{Departure, Fate, NewKey};
use super::report::{Dependency, Reason};
use super::shared::Shared;
use super::stores::{Role, WatchedStore};
use crate::delta::{Deleted, DeletionKind};
use crate::store::{After, Commit, Message, Notice, Observer, Reader, Segment, Start};
use crate::time::Time;
use crate::util::hash::{Hashed, Key};
use crate::util::log::log;
use crate::util::unwind::{catch, contain};

/// Maps an object of another store to the controller's keys.
pub(super) type Mapper<K, J, U> = Box<dyn Fn(&J, &U) -> Vec<K> + Send + Sync>;

/// The triggers that a controller declared for one store.
pub(super) struct Triggers<K, J, U> {
    pub(super) primary: Option<Primary<K, J, U>>,
    pub(super) mappers: Vec<Mapper<K, J, U>>,
}

/// What it takes to trigger the primary store's own keys.
pub(super) struct Primary<K, J, U> {
    pub(super) filters: Filters<U>,
    pub(super) deletion_ttl: Duration,
    /// The proof that the store's keys are the controller's.
    pub(super) key: fn(&Hashed<J>) -> &Hashed<K>,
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
        let known = self.stores.lock().get(reader.id());
        known.unwrap_or_else(|| {
            let store = self.watch(reader, Role::Read, Triggers::default());
            // The start-up check does not cover this store, so log why the keys that read it have
            // to wait.
            for behind in super::stores::behind(&*store.sources) {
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
        let number = self.stores.lock().next_number();
        let store = Arc::new(WatchedStore::new(reader, role, number, !triggers.mappers.is_empty()));
        let filters = self.started.get().and_then(|started| started.filters.get(&reader.id()));
        let filters = filters.and_then(|any| any.downcast_ref()).cloned().unwrap_or_default();
        let has_triggers = triggers.primary.is_some() || !triggers.mappers.is_empty();
        let observer = StoreObserver {
            shared: Arc::clone(self),
            reader: reader.clone(),
            store: Arc::clone(&store),
            filters,
            triggers,
        };
        let start = if has_triggers { Start::Existing } else { Start::Now };
        reader.report_index_values();
        let subscription = reader.observe(start, observer);
        if role == Role::Primary {
            self.departures_before.store(subscription.inbox.lock().departures_before, SeqCst);
        }
        let (store, _unused) = self.stores.lock().add((store, subscription));
        store
    }
}

/// Returns the reason for a commit that belongs to a resync or a first list, and `None` for a real
/// change.
pub(super) fn routine_reason<K, T>(commit: &Commit<K, T>) -> Option<Reason> {
    match commit.change.after {
        After::Same => Some(Reason::Resync),
        _ => commit.initial.then_some(Reason::FirstList),
    }
}

/// A controller's one subscription to a store.
struct StoreObserver<K: Key, J, U> {
    /// The controller drops the subscription when it stops, which ends this cycle.
    shared: Arc<Shared<K>>,
    reader: Reader<J, U>,
    store: Arc<WatchedStore>,
    filters: Filters<U>,
    triggers: Triggers<K, J, U>,
}

impl<K: Key, J: Key, U> StoreObserver<K, J, U> {
    /// Returns the keys that the old and the new state map to. A hidden change returns them only if
    /// the two states map to different keys.
    fn mapped_keys(&self, commit: &Commit<J, U>, is_hidden: bool) -> Vec<K> {
        let (shared, mut keys) = (&self.shared, Vec::new());
        for mapper in &self.triggers.mappers {
            let map = |object: Option<&Arc<U>>| {
                let mapped = catch(|| object.map(|object| mapper(&commit.key.key, object)));
                let report = |panic| {
                    let (key, store) = (&commit.key.key, self.store.name());
                    log!(ERROR, shared.name(), "the mapping of {key:?} in {store} {panic}");
                };
                mapped.map_err(report).ok().flatten().unwrap_or_default()
            };
            let (old, new) = (commit.change.before.as_deref(), &*commit.change.object);
            match (map(old), map(Some(new))) {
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
        reads: impl Iterator<Item = ReadId> + Clone,
        routine: Option<Reason>,
        changed: impl FnOnce() -> Arc<Dependency>,
    ) {
        let shared = &self.shared;
        let urgency = match routine {
            Some(Reason::Resync) => Urgency::Resync,
            Some(_) => Urgency::FirstList,
            None => Urgency::Change,
        };
        if self.store.has_readers()
            && shared.machine.read(|machine| machine.has_readers(reads.clone(), urgency))
        {
            let reason = routine.unwrap_or_else(|| Reason::Read(changed()));
            shared.apply(|machine, _| {
                reads.for_each(|read| machine.trigger_readers(read, urgency, &reason))
            });
        }
    }

    /// Triggers the keys that wait for `end`.
    fn doubt_ended(&self, end: ReadId) {
        let source = || Arc::new(Dependency::new(self.store.name(), end.kind(), String::new()));
        self.trigger_readers(std::iter::once(end), None, source);
    }
}

impl<K: Key, J: Key, U: Send + Sync + 'static> StoreObserver<K, J, U> {
    /// Triggers the key of a commit in the primary store.
    #[inline]
    fn trigger_own(&self, primary: &Primary<K, J, U>, commit: &Commit<J, U>, time: Time) {
        let (shared, key) = (&self.shared, (primary.key)(&commit.key).as_ref());
        let reason = |change: Reason| routine_reason(commit).unwrap_or(change);
        let change = &commit.change;
        let Some((old, kind)) = change.before.as_ref().zip(change.departure()) else {
            if change.is_deletion() {
                shared.apply(|machine, _| machine.unwatched(key));
            } else if primary.filters.hide(&self.reader, change) {
                #[cfg(feature = "testing")]
                super::hooks::change_hidden(key.key);
            } else {
                let is_new = change.before.is_none();
                let reason = reason(if is_new { Reason::Added } else { Reason::Updated });
                shared.append(key.cloned(), reason, true, time);
            }
            return;
        };
        let last =
            Deleted::new(Arc::clone(if change.is_deletion() { &change.object } else { old }), kind);
        let fate = if change.is_deletion() && commit.is_selected {
            Fate::Unchecked
        } else {
            Fate::Deleted
        };
        let uid = || Some(self.reader.metadata(old)?.uid?.to_owned());
        let departure = Departure {
            last: Some(Arc::new(last)),
            identity: change.was,
            fate,
            expires: shared.clock.after(primary.deletion_ttl),
            ..Departure::unseen(catch(uid).ok().flatten())
        };
        let (key, is_replaced) = (shared.place_hashed(key), !change.is_deletion());
        shared.apply(|machine, _| {
            machine.departed(key, departure, commit.answered, is_replaced, &reason(Reason::Deleted))
        });
    }
}

impl<K: Key, J: Key, U: Send + Sync + 'static> Observer<J, U> for StoreObserver<K, J, U> {
    fn observe(&self, segment: &mut Segment<J, U>) {
        for (time, message) in segment {
            contain(|| match message {
                Message::Commit(commit) => self.committed(commit, *time),
                Message::Notice(notice) => self.notified(notice),
            });
        }
    }
}

impl<K: Key, J: Key, U: Send + Sync + 'static> StoreObserver<K, J, U> {
    fn committed(&self, commit: &Commit<J, U>, time: Time) {
        let shared = &self.shared;
        if let Some(primary) = &self.triggers.primary {
            self.trigger_own(primary, commit, time);
        }
        let is_hidden = self.filters.hide(&self.reader, &commit.change);
        let object = || Dependency::on_object(self.store.name(), &commit.key.key);

        let keys = self.mapped_keys(commit, is_hidden);
        if !keys.is_empty() {
            let reason = routine_reason(commit).unwrap_or_else(|| Reason::Related(object()));
            // The run of a key that was removed with the same partition would look like a deletion.
            let is_unwatched = commit.change.after == After::Deleted(DeletionKind::Unwatched);
            for key in keys {
                match is_unwatched {
                    true => shared.trigger(&key, &reason, NewKey::Never),
                    false => shared.append(shared.hasher.hash(key), reason.clone(), false, time),
                }
            }
        }

        // A filter never hides that an object gained or lost an index value.
        let values = commit.index_values.iter().filter(|value| value.moved || !is_hidden);
        let values = values.map(|value| (ReadKind::IndexValue, value.hash));
        let whole = [(ReadKind::Key, commit.key.hash), (ReadKind::All, 0)];
        let reads = whole.into_iter().filter(|_| !is_hidden).chain(values);
        let reads = reads.map(|(kind, hash)| self.store.read_id(kind, hash));
        self.trigger_readers(reads, routine_reason(commit), object);
    }

    fn notified(&self, notice: &Notice<J>) {
        let (shared, store) = (&self.shared, &self.store);
        match notice {
            Notice::Refused(key) => {
                // No handler runs for it. It is triggered so that it waits, and `explain` says why.
                if let Some(primary) = &self.triggers.primary {
                    shared.trigger(&(primary.key)(key).key, &Reason::Updated, NewKey::Here);
                }
                let read = std::iter::once(store.read_id(ReadKind::Key, key.hash));
                let object = || Dependency::on_object(store.name(), &key.key);
                self.trigger_readers(read, None, object);
            }
            Notice::RefusalEnded(hash) => {
                self.doubt_ended(store.read_id(ReadKind::Refusal, *hash));
            }
            Notice::IndexRemoved(id) => {
                let (index, all) =
                    (store.read_id_of(ReadKind::LateIndex, id), store.read_id(ReadKind::All, 0));
                shared.machine.write(|machine| machine.widen(index, all));
            }
            Notice::Partition(name) => {
                self.doubt_ended(store.source_id(name));
                if store.has_readers()
                    && self.reader.sources_doubt(store.awaited.load(SeqCst)).is_none()
                {
                    self.doubt_ended(store.read_id(ReadKind::Sources, 0));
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
            Notice::Synced | Notice::Resynced => {}
        }
    }
}
