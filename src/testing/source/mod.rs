//! An in-memory source, and the controls that a test has over it.

mod manual;
mod serve;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::task::Waker;

pub use manual::ManualInformer;
pub(super) use manual::Received;

use super::faults::{Fault, Faults};
use crate::util::hash::Key;
use crate::util::sync::OsMutex;
use crate::util::unwind::wake_all;

/// An in-memory [`ListWatch`](crate::informer::ListWatch) with scripted or seeded faults. Clones
/// share the same source, so give one clone to the informer and keep another to change the objects.
///
/// The source numbers its own changes and never modifies an object, so set the objects' identities
/// and versions yourself. It runs on real threads, so it cannot be used with loom.
///
/// ```
/// use std::time::Duration;
/// use deltafifo::informer::Informer;
/// use deltafifo::testing::{FakeSource, Fault};
/// use deltafifo::{Mode, Store};
///
/// let source = FakeSource::new();
/// source.update(80, "http");
/// source.inject(Fault::DuplicateEvent);
///
/// let store = Store::keyed_by(|name: &&str| if *name == "http" { 80 } else { 443 }).build();
/// let fifo = store.subscribe(Mode::Coalesce);
/// let _informer = Informer::spawn(store, source.clone())?;
/// assert_eq!(fifo.pop()?.key(), &80);
///
/// source.update(443, "https");
/// assert_eq!(fifo.pop()?.key(), &443);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct FakeSource<K, T>(Arc<OsMutex<State<K, T>>>);

struct State<K, T> {
    /// Each object, with the version at which its key was first stored. Lists are sorted by that
    /// version.
    objects: HashMap<K, (u64, Arc<T>)>,
    /// The changes after version `compacted`.
    history: Vec<Change<K, T>>,
    compacted: u64,
    /// The list that is being paged, with its version.
    snapshot: (u64, Vec<(K, Arc<T>)>),
    /// Keys whose objects were sent as undecodable.
    spoiled: Vec<K>,
    reachable: bool,
    streams_lists: bool,
    faults: Faults,
    heals: u64,
    activity: Activity,
    /// The version up to which the latest watch, if it is open, has sent everything.
    sent: Option<u64>,
    /// The calls that wait for the state to change.
    waiting: Vec<Waker>,
}

struct Change<K, T> {
    version: u64,
    key: K,
    object: Arc<T>,
    deleted: bool,
}

/// The calls that a [`FakeSource`] has received, for a test to wait for or check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// How many lists were begun, in pages or streamed.
    pub lists: u64,
    /// How many watches were asked for, with or without a streamed list.
    pub watches: u64,
    /// How often one object or the current version was asked for.
    pub reads: u64,
    /// How many faults have occurred.
    pub faults: u64,
    /// How many calls are hanging now.
    pub hanging: usize,
    /// Whether a watch is open and has sent every change. The store may not have them all yet.
    pub up_to_date: bool,
}

impl<K, T> State<K, T> {
    fn version(&self) -> u64 {
        self.history.last().map_or(self.compacted, |change| change.version)
    }
}

impl<K: Key, T> FakeSource<K, T> {
    /// Creates an empty source with no faults.
    #[must_use]
    pub fn new() -> Self {
        Self::starting_at(0)
    }

    pub(super) fn starting_at(version: u64) -> Self {
        Self(Arc::new(OsMutex::new(State {
            objects: HashMap::new(),
            history: Vec::new(),
            compacted: version,
            snapshot: (0, Vec::new()),
            spoiled: Vec::new(),
            reachable: true,
            streams_lists: false,
            faults: Faults::default(),
            heals: 0,
            activity: Activity::default(),
            sent: None,
            waiting: Vec::new(),
        })))
    }

    /// Makes this source and its clones [stream their
    /// lists](crate::informer::ListWatch::streams_lists) to informers that start after this call.
    #[must_use]
    pub fn streaming_lists(self) -> Self {
        self.0.lock().streams_lists = true;
        self
    }

    /// Adds or changes the object under `key`, which must be the key that the store gives it.
    pub fn update(&self, key: K, object: T) {
        self.record(key, Arc::new(object), false, None);
    }

    /// Deletes the object under `key`, and returns `true` if there was one.
    pub fn delete_key(&self, key: &K) -> bool {
        self.change(|state| {
            let last = state.objects.get(key).map(|(_, object)| Arc::clone(object));
            last.map(|last| state.record(key.clone(), last, true, None)).is_some()
        })
    }

    /// Makes a change at `version`, which must be later than any other, or else at the next one.
    pub(super) fn record(&self, key: K, object: Arc<T>, deleted: bool, version: Option<u64>) {
        self.change(|state| state.record(key, object, deleted, version));
    }

    pub(super) fn get(&self, key: &K) -> Option<Arc<T>> {
        self.0.lock().objects.get(key).map(|(_, object)| Arc::clone(object))
    }

    /// Returns another source with the same objects, and no history.
    pub(super) fn fork(&self) -> Self {
        let state = self.0.lock();
        let fork = Self::starting_at(state.version());
        fork.0.lock().objects.clone_from(&state.objects);
        fork
    }

    /// Returns the source's objects, in the order in which a list returns them.
    #[must_use]
    pub fn objects(&self) -> Vec<(K, Arc<T>)> {
        self.0.lock().listing()
    }

    /// Returns the version of the latest change, as the response to a write would. Versions count
    /// up from 1, so they are [ordered](crate::informer::InformerOptions::ordered_versions).
    #[must_use]
    pub fn version(&self) -> String {
        self.0.lock().version().to_string()
    }

    /// Discards the history of changes, so that a watch from any earlier version fails as expired.
    pub fn compact(&self) {
        let history = self.change(|state| {
            state.compacted = state.version();
            std::mem::take(&mut state.history)
        });
        drop(history);
    }

    /// Begins an outage. The open watch breaks, and every call fails until you call
    /// [`heal`](Self::heal).
    pub fn disconnect(&self) {
        self.change(|state| state.reachable = false);
    }

    /// Makes `fault` occur once, at the next opportunity.
    pub fn inject(&self, fault: Fault) {
        self.change(|state| state.faults.scripted.push(fault));
    }

    /// Makes each kind of fault occur at each opportunity with probability `chance`, from 0 to 1.
    /// The seed fixes the sequence of random numbers, but which call gets which number also depends
    /// on thread timing.
    pub fn inject_seeded(&self, seed: u64, chance: f64) {
        self.change(|state| state.faults.seeded = Some((fastrand::Rng::with_seed(seed), chance)));
    }

    /// Ends the outage and removes all faults. Hanging calls fail, and each object that was sent as
    /// undecodable is sent again intact.
    pub fn heal(&self) {
        self.change(|state| {
            state.reachable = true;
            state.heals += 1;
            state.faults.scripted.clear();
            state.faults.seeded = None;
            for key in std::mem::take(&mut state.spoiled) {
                let object = state.objects.get(&key).map(|(_, object)| Arc::clone(object));
                object
                    .into_iter()
                    .for_each(|object| state.record(key.clone(), object, false, None));
            }
        });
    }

    /// Returns the calls that the source has received so far.
    #[must_use]
    pub fn activity(&self) -> Activity {
        let state = self.0.lock();
        Activity {
            faults: state.faults.struck,
            up_to_date: state.sent == Some(state.version()),
            ..state.activity
        }
    }

    fn change<R>(&self, change: impl FnOnce(&mut State<K, T>) -> R) -> R {
        let mut state = self.0.lock();
        let result = change(&mut state);
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        wake_all(waiting);
        result
    }
}

impl<K: Key, T> State<K, T> {
    fn record(&mut self, key: K, object: Arc<T>, deleted: bool, version: Option<u64>) {
        let version = version.unwrap_or(self.version() + 1);
        if deleted {
            self.objects.remove(&key);
        } else {
            self.objects.entry(key.clone()).or_insert((version, Arc::clone(&object))).1 =
                Arc::clone(&object);
        }
        self.history.push(Change { version, key, object, deleted });
    }

    fn listing(&self) -> Vec<(K, Arc<T>)> {
        let mut objects: Vec<_> = self.objects.iter().collect();
        objects.sort_by_key(|(_, (born, _))| born);
        objects.into_iter().map(|(key, (_, object))| (key.clone(), Arc::clone(object))).collect()
    }
}

impl<K: Key, T> Default for FakeSource<K, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, T> Clone for FakeSource<K, T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K, T> fmt::Debug for FakeSource<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeSource")
            .field("version", &self.0.lock().version())
            .finish_non_exhaustive()
    }
}
