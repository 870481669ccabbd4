//! The source of truth in a simulation: objects of any kinds, and the user's outside state.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::object::{Object, Stamp};
use super::story::Journal;
use crate::testing::FakeSource;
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

/// The objects of one kind.
struct Kind<T: Object> {
    source: FakeSource<T::Key, T>,
    /// Those that the workload created and that still exist, as they first were.
    originals: Vec<Arc<T>>,
}

/// Deletes and recreates one object that the workload created.
pub(super) type Recreation<S> = Box<dyn FnOnce(&mut World<S>)>;

trait AnyKind<S>: Any + Send {
    fn recreations(&self) -> Vec<Recreation<S>>;
    fn fork(&self) -> Box<dyn AnyKind<S>>;
}

impl<T: Object, S: 'static> AnyKind<S> for Kind<T> {
    fn recreations(&self) -> Vec<Recreation<S>> {
        let recreation = |original: Arc<T>| -> Recreation<S> {
            Box::new(move |world| {
                _ = world.delete(&*original).and_then(|_| world.create(T::clone(&original)))
            })
        };
        self.originals.iter().cloned().map(recreation).collect()
    }

    fn fork(&self) -> Box<dyn AnyKind<S>> {
        Box::new(Self { source: self.source.fork(), originals: self.originals.clone() })
    }
}

/// Who is changing the world.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Actor {
    Workload,
    Program,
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
    /// How often its objects have changed, apart from Leases and Events.
    pub(super) changes: u64,
    pub(super) outside_writes: u64,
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
            changes: 0,
            outside_writes: 0,
            actor: Actor::Workload,
            journal,
            #[cfg(feature = "kube-testing")]
            cluster: crate::testing::Cluster::simulated(),
            #[cfg(feature = "kube-testing")]
            followed: Default::default(),
        }
    }

    /// Returns the object under `key`, if there is one.
    #[must_use]
    pub fn get<T: Object>(&self, key: &T::Key) -> Option<Arc<T>> {
        self.kind::<T>()?.source.get(key)
    }

    /// Returns all objects of one kind, the oldest first.
    #[must_use]
    pub fn list<T: Object>(&self) -> Vec<Arc<T>> {
        self.kind::<T>()
            .into_iter()
            .flat_map(|kind| kind.source.objects())
            .map(|(_, object)| object)
            .collect()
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
        if self.get::<T>(&object.key()).is_some() {
            return Err(WorldError::AlreadyExists);
        }
        self.version += 1;
        object.set_stamp(Stamp { identity: self.version, version: self.version });
        let (object, is_original) = (Arc::new(object), self.actor == Actor::Workload);
        self.kind_mut::<T>()
            .into_iter()
            .filter(|_| is_original)
            .for_each(|kind| kind.originals.push(Arc::clone(&object)));
        Ok(self.commit("creates", object, false))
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
        Ok(self.commit("updates", object, false))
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
        let last = self.next_version(T::clone(&stored));
        self.kind_mut::<T>()
            .into_iter()
            .for_each(|kind| kind.originals.retain(|it| it.key() != *key));
        Ok(self.commit("deletes", last, true))
    }

    /// Returns the source that stores of this kind list and watch.
    pub(super) fn source<T: Object>(&mut self) -> FakeSource<T::Key, T> {
        self.kind_mut::<T>().map(|kind| kind.source.clone()).unwrap_or_default()
    }

    /// Returns a value that is different after each write that had any effect.
    pub(super) fn revision(&self) -> [u64; 3] {
        [self.version, self.outside_writes, self.cluster_version()]
    }

    /// Returns another world in the same state, with a journal that records nothing.
    pub(super) fn fork(&self) -> Self
    where
        S: Clone,
    {
        Self {
            outside: self.outside.clone(),
            kinds: self.kinds.iter().map(|kind| kind.fork()).collect(),
            journal: Journal::default(),
            #[cfg(feature = "kube-testing")]
            cluster: self.cluster.fork(),
            #[cfg(feature = "kube-testing")]
            followed: self.followed.clone(),
            ..*self
        }
    }

    /// Deletes one of the objects that the workload created, and creates it again as it first was. Returns
    /// `false` if there is none.
    pub(super) fn recreate(&mut self, choice: usize) -> bool {
        let mut all = self.recreations();
        choice.checked_rem(all.len()).map(|position| all.swap_remove(position)(self)).is_some()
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

    fn commit<T: Object>(&mut self, verb: &str, object: Arc<T>, is_deletion: bool) -> Arc<T> {
        self.journal
            .act(self.actor, || format!("{verb} {} {:?}", short_type_name::<T>(), object.key()));
        self.changes += 1;
        self.source::<T>().record(
            object.key(),
            Arc::clone(&object),
            is_deletion,
            Some(self.version),
        );
        object
    }

    /// Adds the kind if it is new.
    fn kind_mut<T: Object>(&mut self) -> Option<&mut Kind<T>> {
        if self.kind::<T>().is_none() {
            self.kinds.push(Box::new(Kind::<T> {
                source: FakeSource::starting_at(1),
                originals: Vec::new(),
            }));
        }
        self.kinds.iter_mut().find_map(|kind| (&mut **kind as &mut dyn Any).downcast_mut())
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

    pub(super) fn leases(&self) -> (std::time::Duration, crate::time::Time) {
        Default::default()
    }

    pub(super) fn count_in_cluster(&self) -> usize {
        0
    }

    fn cluster_version(&self) -> u64 {
        0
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
