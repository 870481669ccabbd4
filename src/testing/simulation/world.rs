//! The source of truth in a simulation: objects of any kinds, and the user's outside state.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::object::{Object, Stamp};
use super::story::Journal;
use crate::type_name::short_type_name;

/// The error from a write to the [`World`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WorldError {
    /// Another object has the key.
    #[error("the object already exists")]
    AlreadyExists,
    /// No object has the key.
    #[error("the object was not found")]
    NotFound,
    /// The object has changed or been replaced since it was read.
    #[error("the object has changed since it was read")]
    Conflict,
    /// The simulation refused the write. Nothing was written.
    #[error("the write was refused")]
    Refused,
    /// The simulation lost the request or its answer. The write may or may not have happened.
    #[error("the write got no answer")]
    NoAnswer,
}

/// One change, as a watch reports it.
pub(super) struct Event<T> {
    pub(super) object: Arc<T>,
    pub(super) is_deletion: bool,
}

struct Entry<T: Object> {
    key: T::Key,
    object: Arc<T>,
    /// The object as it was first created, if the workload created it.
    original: Option<Arc<T>>,
}

/// The objects of one kind. They are kept in a list, because a simulated world is small and a list
/// has the same order in every run.
struct Kind<T: Object> {
    entries: Vec<Entry<T>>,
    history: Vec<Event<T>>,
}

/// Deletes and recreates one object that the workload created.
pub(super) type Recreation<S> = Box<dyn FnOnce(&mut World<S>)>;

trait AnyKind<S>: Any + Send {
    fn recreations(&self) -> Vec<Recreation<S>>;
}

impl<T: Object, S: 'static> AnyKind<S> for Kind<T> {
    fn recreations(&self) -> Vec<Recreation<S>> {
        let recreation = |original: Arc<T>| -> Recreation<S> {
            Box::new(move |world| {
                // Neither call can fail: the object exists before the first, and does not before
                // the second.
                if world.get::<T>(&original.key()).is_some() {
                    let _ = world.delete_key::<T>(&original.key());
                    let _ = world.create(T::clone(&original));
                }
            })
        };
        self.entries.iter().filter_map(|entry| entry.original.clone()).map(recreation).collect()
    }
}

/// Who is changing the world.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Actor {
    Workload,
    Handler,
    #[cfg_attr(not(feature = "kube-testing"), expect(dead_code))]
    Operator,
    Rule,
}

/// The in-memory source that a simulated controller watches and writes to. It survives the
/// controller's crashes.
///
/// It holds objects of any [kinds](Object), gives them identities and versions, and checks for
/// conflicts. Those objects have no generations or garbage collection, unless you add them as a
/// [rule](super::Simulation::rule). The objects of a Kubernetes operator are in the world's `cluster`
/// instead, and its simulation fails if it uses those of the world itself.
pub struct World<S = ()> {
    /// State that no store watches, such as a table in a database.
    pub outside: S,
    kinds: Vec<Box<dyn AnyKind<S>>>,
    version: u64,
    names: u64,
    pub(super) actor: Actor,
    pub(super) journal: Journal,
    #[cfg(feature = "kube-testing")]
    pub(super) cluster: crate::testing::Cluster,
    #[cfg(feature = "kube-testing")]
    pub(super) followed: super::kubernetes::Followed,
}

impl<S: 'static> World<S> {
    pub(super) fn new(outside: S, journal: Journal) -> Self {
        // Versions start at 1, because a store does not treat version 0 as ordered.
        Self {
            outside,
            kinds: Vec::new(),
            version: 1,
            names: 0,
            actor: Actor::Workload,
            journal,
            #[cfg(feature = "kube-testing")]
            cluster: Default::default(),
            #[cfg(feature = "kube-testing")]
            followed: Default::default(),
        }
    }

    /// Returns the object under `key`, if there is one.
    #[must_use]
    pub fn get<T: Object>(&self, key: &T::Key) -> Option<Arc<T>> {
        let entry = self.kind::<T>()?.entries.iter().find(|entry| entry.key == *key)?;
        Some(Arc::clone(&entry.object))
    }

    /// Returns all objects of one kind, the oldest first.
    #[must_use]
    pub fn list<T: Object>(&self) -> Vec<Arc<T>> {
        let entries = self.kind::<T>().into_iter().flat_map(|kind| &kind.entries);
        entries.map(|entry| Arc::clone(&entry.object)).collect()
    }

    /// Returns a name that starts with `prefix` and has not been returned before.
    pub fn generate_name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// Creates an object with a new identity, and returns it as it is stored.
    ///
    /// # Errors
    ///
    /// Returns [`WorldError::AlreadyExists`] if another object has the key.
    pub fn create<T: Object>(&mut self, mut object: T) -> Result<Arc<T>, WorldError> {
        let key = object.key();
        if self.get::<T>(&key).is_some() {
            return Err(WorldError::AlreadyExists);
        }
        self.version += 1;
        object.set_stamp(Stamp { identity: self.version, version: self.version });
        let object = Arc::new(object);
        let original = (self.actor == Actor::Workload).then(|| Arc::clone(&object));
        let entry = Entry { key, object: Arc::clone(&object), original };
        Ok(self.commit("creates", Event { object, is_deletion: false }, |all| all.push(entry)))
    }

    /// Replaces an object, provided that it has not changed since `object` was read.
    ///
    /// # Errors
    ///
    /// Returns [`WorldError::NotFound`], or [`WorldError::Conflict`] if the stored object has a
    /// different stamp.
    pub fn update<T: Object>(&mut self, object: T) -> Result<Arc<T>, WorldError> {
        let key = object.key();
        if self.get::<T>(&key).is_some_and(|stored| stored.stamp() != object.stamp()) {
            return Err(WorldError::Conflict);
        }
        self.patch(&key, |stored| *stored = object)
    }

    /// Edits the object under `key`, with no check for conflicts. An edit that changes nothing
    /// keeps the object's version, and no watch reports it.
    ///
    /// # Errors
    ///
    /// Returns [`WorldError::NotFound`], or [`WorldError::Conflict`] if the edit changes the key.
    pub fn patch<T: Object>(
        &mut self,
        key: &T::Key,
        edit: impl FnOnce(&mut T),
    ) -> Result<Arc<T>, WorldError> {
        let stored = self.get::<T>(key).ok_or(WorldError::NotFound)?;
        let mut object = T::clone(&stored);
        edit(&mut object);
        object.set_stamp(stored.stamp());
        if object == *stored {
            return Ok(stored);
        } else if object.key() != *key {
            return Err(WorldError::Conflict);
        }
        let object = self.next_version(object);
        Ok(self.commit(
            "updates",
            Event { object: Arc::clone(&object), is_deletion: false },
            |all| {
                all.iter_mut()
                    .filter(|original| original.key == *key)
                    .for_each(|original| original.object = Arc::clone(&object));
            },
        ))
    }

    /// Deletes the object that has the key and identity of `object`, in any version, and returns
    /// its final state.
    ///
    /// # Errors
    ///
    /// Returns [`WorldError::NotFound`], or [`WorldError::Conflict`] if another object has taken
    /// the key.
    pub fn delete<T: Object>(&mut self, object: &T) -> Result<Arc<T>, WorldError> {
        let key = object.key();
        if self
            .get::<T>(&key)
            .is_some_and(|stored| stored.stamp().identity != object.stamp().identity)
        {
            return Err(WorldError::Conflict);
        }
        self.delete_key(&key)
    }

    /// Deletes the object under `key`, whatever its identity, and returns its final state.
    ///
    /// # Errors
    ///
    /// Returns [`WorldError::NotFound`] if no object has the key.
    pub fn delete_key<T: Object>(&mut self, key: &T::Key) -> Result<Arc<T>, WorldError> {
        let stored = self.get::<T>(key).ok_or(WorldError::NotFound)?;
        let event = Event { object: self.next_version(T::clone(&stored)), is_deletion: true };
        Ok(self.commit("deletes", event, |all| all.retain(|entry| entry.key != *key)))
    }

    pub(super) fn version(&self) -> u64 {
        self.version
    }

    /// Returns the first change to an object of this kind after `version`.
    pub(super) fn event_after<T: Object>(&self, version: u64) -> Option<&Event<T>> {
        let history = &self.kind::<T>()?.history;
        history.get(history.partition_point(|event| event.object.stamp().version <= version))
    }

    /// Deletes one of the objects that the workload created, and creates it again as it first was.
    pub(super) fn recreate(&mut self, choice: usize) {
        let mut all = self.recreations();
        if let Some(position) = choice.checked_rem(all.len()) {
            all.swap_remove(position)(self);
        }
    }

    pub(super) fn recreations(&self) -> Vec<Recreation<S>> {
        self.kinds
            .iter()
            .flat_map(|kind| kind.recreations())
            .chain(self.cluster_recreations())
            .collect()
    }

    fn next_version<T: Object>(&mut self, mut object: T) -> Arc<T> {
        self.version += 1;
        object.set_stamp(Stamp { version: self.version, ..object.stamp() });
        Arc::new(object)
    }

    fn commit<T: Object>(
        &mut self,
        verb: &str,
        event: Event<T>,
        change: impl FnOnce(&mut Vec<Entry<T>>),
    ) -> Arc<T> {
        let object = Arc::clone(&event.object);
        self.journal
            .act(self.actor, || format!("{verb} {} {:?}", short_type_name::<T>(), object.key()));
        if self.kind::<T>().is_none() {
            self.kinds.push(Box::new(Kind::<T> { entries: Vec::new(), history: Vec::new() }));
        }
        let mut kinds = self.kinds.iter_mut().map(|kind| &mut **kind as &mut dyn Any);
        if let Some(kind) = kinds.find_map(|kind| kind.downcast_mut::<Kind<T>>()) {
            change(&mut kind.entries);
            kind.history.push(event);
        }
        object
    }

    fn kind<T: Object>(&self) -> Option<&Kind<T>> {
        #[cfg(feature = "kube-testing")]
        self.refuse_for_operator();
        self.kinds.iter().find_map(|kind| (&**kind as &dyn Any).downcast_ref())
    }
}

#[cfg(not(feature = "kube-testing"))]
impl<S> World<S> {
    pub(super) fn set_time(&self, _: crate::time::Time) {}
    pub(super) fn follow_cluster(&self) {}

    pub(super) fn not_modelled(&self) -> Option<String> {
        None
    }

    fn cluster_recreations(&self) -> Vec<Recreation<S>> {
        Vec::new()
    }
}

impl<S> fmt::Debug for World<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("version", &self.version).finish_non_exhaustive()
    }
}
