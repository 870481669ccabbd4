//! Turns a store's commits into runs of the object's own key, the keys that it maps to, and the
//! keys that read it.

use std::sync::{Arc, Weak};

use super::keys::{Fingerprint, ReadKind, StoreTag};
use super::report::Target;
use super::shared::Shared;
use super::stopped_sources::SourceMonitor;
use super::stores::Role;
use super::{Dependency, Reason};
use crate::store::commit::{Change, Commit};
use crate::store::observer::Observer;
use crate::store::subscribers::Start;
use crate::store::{Reader, StoreStatus};
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::catch;

/// Compares two states of an object, and returns `true` if the filter's projection differs.
pub(super) struct Filter<T>(Arc<Differs<T>>);

type Differs<T> = dyn Fn(&T, &T) -> bool + Send + Sync;

impl<T> Filter<T> {
    pub(super) fn new<P: PartialEq>(projection: impl Fn(&T) -> P + Send + Sync + 'static) -> Self {
        Self(Arc::new(move |old, new| projection(old) != projection(new)))
    }
}

impl<T> Clone for Filter<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// The result of applying a store's filters to a commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Filtered {
    Passed,
    Hidden,
}

/// Applies `filters` to a change. An update is hidden only if every filter hides it and none
/// panics.
pub(super) fn apply_filters<K: Key, T>(
    store: &Reader<K, T>,
    filters: &[Filter<T>],
    change: &Change<T>,
) -> Filtered {
    let Change::Updated { old, new } = change else { return Filtered::Passed };
    let (old_object, new_object) = (&*old.object, &*new.object);
    let differs = || {
        store.is_lifecycle_change(old_object, new_object)
            || filters.iter().any(|filter| (filter.0)(old_object, new_object))
    };
    if filters.is_empty() || old.identity != new.identity || catch(differs).unwrap_or(true) {
        Filtered::Passed
    } else {
        Filtered::Hidden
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

/// Maps an object of another store to the controller's keys.
pub(super) type Mapper<K, J, U> = Box<dyn Fn(&J, &U) -> Vec<K> + Send + Sync>;

/// The triggers that a controller declared for one store.
pub(super) struct Triggers<K, J, U> {
    /// Handles the store's own keys, if it is the primary one.
    pub(super) primary: Option<Arc<dyn Observer<J, U>>>,
    pub(super) mappers: Vec<Mapper<K, J, U>>,
}

impl<K, J, U> Triggers<K, J, U> {
    pub(super) fn start(&self) -> Start {
        if self.primary.is_none() && self.mappers.is_empty() { Start::Now } else { Start::Existing }
    }
}

impl<K, J, U> Default for Triggers<K, J, U> {
    fn default() -> Self {
        Self { primary: None, mappers: Vec::new() }
    }
}

/// A controller's one subscription to a store.
pub(super) struct StoreObserver<K: Key, J, U> {
    shared: Weak<Shared<K>>,
    store: Reader<J, U>,
    tag: StoreTag,
    filters: Vec<Filter<U>>,
    triggers: Triggers<K, J, U>,
    sources: SourceMonitor,
}

impl<K: Key, J: Key, U> StoreObserver<K, J, U> {
    pub(super) fn new(
        shared: &Arc<Shared<K>>,
        store: &Reader<J, U>,
        role: Role,
        tag: StoreTag,
        filters: Vec<Filter<U>>,
        triggers: Triggers<K, J, U>,
    ) -> Self {
        let (shared, sources) = (Arc::downgrade(shared), SourceMonitor::new(role));
        Self { shared, store: store.clone(), tag, filters, triggers, sources }
    }

    /// Returns the keys that the old and the new state map to. A hidden change returns them only if
    /// the two states map to different keys.
    fn mapped_keys(&self, shared: &Shared<K>, commit: &Commit<J, U>, filtered: Filtered) -> Vec<K> {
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
                (_, same) if filtered == Filtered::Passed => keys.extend(same),
                _ => {}
            }
        }
        keys
    }

    fn trigger_readers(
        &self,
        shared: &Shared<K>,
        reads: impl Iterator<Item = Fingerprint> + Clone,
        reason: impl FnOnce() -> Reason,
    ) {
        if !shared.state.read(|state| reads.clone().any(|read| state.keys.has_dependents(read))) {
            return;
        }
        let reason = reason();
        let keys: Vec<(K, Reason)> = shared.state.write(|state| {
            reads.flat_map(|read| state.keys.trigger_dependents(read, &reason)).collect()
        });
        keys.into_iter().for_each(|(key, reason)| shared.enqueue(key, &reason));
    }
}

impl<K: Key, J: Key, U: Send + Sync + 'static> Observer<J, U> for StoreObserver<K, J, U> {
    fn record(&self, commit: &Commit<J, U>) {
        self.triggers.primary.iter().for_each(|primary| primary.record(commit));
    }

    fn committed(&self, commit: &Commit<J, U>) {
        let Some(shared) = self.shared.upgrade() else { return };
        self.triggers.primary.iter().for_each(|primary| primary.committed(commit));
        let filtered = apply_filters(&self.store, &self.filters, &commit.change);
        let object = || Dependency::on_object(&self.store, &commit.key.key);

        let mut keys = self.mapped_keys(&shared, commit, filtered);
        if matches!(&commit.change, Change::Deleted { gone, .. } if gone.is_unwatched()) {
            // Skip keys that were removed with the same partition. They would wait for ever, or
            // their runs would look like deletions.
            shared.state.read(|state| keys.retain(|key| state.keys.find(key).is_some()));
        }
        if !keys.is_empty() {
            let reason = routine_reason(commit).unwrap_or_else(|| Reason::Related(object()));
            keys.into_iter().for_each(|key| shared.trigger(key, &reason));
        }

        // A filter never hides that an object gained or lost an index value.
        let values =
            commit.index_values.iter().filter(|value| value.moved || filtered == Filtered::Passed);
        let values = values.map(|value| (ReadKind::IndexValue, value.hash));
        let whole = [(ReadKind::Key, commit.key.hash), (ReadKind::All, 0)];
        let reads = whole.into_iter().filter(|_| filtered == Filtered::Passed).chain(values);
        let reads = reads.map(|(kind, hash)| Fingerprint::new(self.tag, kind, hash));
        self.trigger_readers(&shared, reads, || {
            routine_reason(commit).unwrap_or_else(|| Reason::Read(object()))
        });
    }

    fn status_changed(&self, status: StoreStatus) {
        let Some(shared) = self.shared.upgrade() else { return };
        let source = std::iter::once(Fingerprint::new(self.tag, ReadKind::Source, 0));
        self.trigger_readers(&shared, source, || {
            let store = self.store.name().to_owned();
            Reason::Read(Arc::new(Dependency { store, target: Target::Source }))
        });
        self.sources.check(&shared, &self.store);
        shared.check_stores();
        if status.closed {
            shared.release_store(self.store.id());
        }
    }
}
