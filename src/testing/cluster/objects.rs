//! The stored objects, and the history of their changes.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::fields::Managers;
use super::json::{
    DELETION, FINALIZERS, NAME, NAMESPACE, STATUS, UID, VERSION, at, elements, put, text,
};
use super::request::Request;
use super::resource::Resource;
use crate::util::sync::OsMutex;

/// One state of an object.
pub(crate) struct Stored {
    pub(crate) resource: Arc<Resource>,
    pub(crate) key: Key,
    pub(super) json: Value,
    pub(super) managers: Managers,
    text: OnceLock<String>,
    /// The type that it was first decoded as. Invariants read the same objects again and again.
    pub(super) decoded: OnceLock<Arc<dyn Any + Send + Sync>>,
    /// An apply that has led to this state, and so would change nothing if it came again.
    pub(super) last_apply: OsMutex<Option<Request>>,
}

impl Stored {
    pub(super) fn new(resource: &Arc<Resource>, json: Value, managers: Managers) -> Self {
        let key = key(resource, text(&json, NAMESPACE), text(&json, NAME));
        let (text, decoded, last_apply) = Default::default();
        Self { resource: Arc::clone(resource), key, json, managers, text, decoded, last_apply }
    }

    /// Returns the object as another version of its resource shows it.
    pub(super) fn in_version(self: &Arc<Self>, resource: &Arc<Resource>) -> Arc<Self> {
        if Arc::ptr_eq(&self.resource, resource) {
            return Arc::clone(self);
        }
        let mut json = self.json.clone();
        resource.convert(&mut json, &self.resource);
        Arc::new(Self::new(resource, json, self.managers.clone()))
    }

    pub(super) fn is_deleting(&self) -> bool {
        !at(&self.json, DELETION).is_null()
    }

    pub(super) fn has_finalizer(&self, name: &str) -> bool {
        elements(&self.json, FINALIZERS).iter().any(|finalizer| finalizer == name)
    }

    pub(super) fn waits_for_contents(&self) -> bool {
        self.resource.built_in() == "Namespace"
            && !elements(&self.json, &["spec", "finalizers"]).is_empty()
    }

    /// Returns `true` if it is being deleted, and nothing holds that up any longer.
    pub(super) fn is_released(&self) -> bool {
        self.is_deleting()
            && elements(&self.json, FINALIZERS).is_empty()
            && !self.waits_for_contents()
    }

    /// Returns the holder of a Lease, and for how many seconds it lasts.
    pub(crate) fn tenure(&self) -> (&str, u64) {
        let seconds = at(&self.json, &["spec", "leaseDurationSeconds"]).as_u64();
        (text(&self.json, &["spec", "holderIdentity"]), seconds.unwrap_or(0))
    }

    pub(super) fn uid(&self) -> &str {
        text(&self.json, UID)
    }

    pub(super) fn at_version(&self, version: u64) -> Self {
        let mut json = self.json.clone();
        put(&mut json, VERSION, version.to_string());
        Self::new(&self.resource, json, self.managers.clone())
    }

    pub(super) fn to_text(&self, only_metadata: bool) -> String {
        if !only_metadata {
            return self.text.get_or_init(|| self.json.to_string()).clone();
        }
        let metadata = at(&self.json, &["metadata"]);
        json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": metadata}).to_string()
    }

    pub(crate) fn describe(&self) -> String {
        describe(&self.resource, text(&self.json, NAMESPACE), text(&self.json, NAME))
    }
}

/// The name of an Event comes from the real clock, so it is left out.
pub(super) fn describe(resource: &Resource, namespace: &str, name: &str) -> String {
    match (&resource.kind, namespace) {
        (kind, _) if name.is_empty() || resource.is_event() => format!("a new {kind}"),
        (kind, "") => format!("{kind} {name:?}"),
        (kind, namespace) => format!("{kind} {:?}", format!("{namespace}/{name}")),
    }
}

/// The objects of a collection have keys with one prefix, and are listed in the order of their keys.
pub(crate) type Key = String;

pub(super) fn key(resource: &Resource, namespace: &str, name: &str) -> Key {
    let slash = if namespace.is_empty() { "" } else { "/" };
    // Both groups that serve Events show the same ones.
    let group = if resource.is_event() { "" } else { resource.group() };
    [group, " ", &resource.plural, " ", namespace, slash, name].concat()
}

#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) old: Option<Arc<Stored>>,
    /// For a deletion, this is the last state at the deletion's version.
    pub(crate) new: Arc<Stored>,
    pub(crate) is_deletion: bool,
    pub(crate) is_by_collector: bool,
}

impl Change {
    pub(crate) fn describe(&self) -> String {
        let differs = |path: &[&str]| {
            self.old.as_ref().is_some_and(|old| at(&old.json, path) != at(&self.new.json, path))
        };
        let verb = match &self.old {
            None => "creates",
            _ if self.is_deletion => "deletes",
            _ if differs(DELETION) => "begins to delete",
            _ if differs(FINALIZERS) => "changes the finalizers of",
            _ if differs(STATUS) => "updates the status of",
            _ => "updates",
        };
        format!("{verb} {}", self.new.describe())
    }
}

#[derive(Clone)]
pub(super) struct Objects {
    pub(super) current: BTreeMap<Key, Arc<Stored>>,
    /// Each version has one change.
    history: Vec<Change>,
    /// The version at which the history starts. No list or watch can go on from an earlier one.
    pub(super) oldest: u64,
    pub(super) is_collecting: bool,
}

impl Default for Objects {
    /// A store does not treat version 0 as ordered, and a watch from it means something else.
    fn default() -> Self {
        let (current, history, is_collecting) = Default::default();
        Self { current, history, oldest: 1, is_collecting }
    }
}

impl Objects {
    pub(super) fn version(&self) -> u64 {
        self.oldest + self.history.len() as u64
    }

    pub(super) fn changes_after(&self, version: u64) -> &[Change] {
        let start = usize::try_from(version.saturating_sub(self.oldest)).unwrap_or(usize::MAX);
        self.history.get(start..).unwrap_or_default()
    }

    /// Returns the objects whose keys start with `prefix`, as they were at `version`.
    pub(super) fn at(&self, prefix: &str, version: u64) -> BTreeMap<&Key, &Arc<Stored>> {
        let from = self.current.range(prefix.to_owned()..);
        let mut found: BTreeMap<_, _> =
            from.take_while(|(key, _)| key.starts_with(prefix)).collect();
        for change in self
            .changes_after(version)
            .iter()
            .rev()
            .filter(|change| change.new.key.starts_with(prefix))
        {
            found.remove(&change.new.key);
            found.extend(change.old.as_ref().map(|old| (&old.key, old)));
        }
        found
    }

    /// Makes the history so far too old. This takes a version, so that even a watch that is up to date
    /// has missed something.
    pub(super) fn expire(&mut self) {
        self.oldest = self.version() + 1;
        self.history.clear();
    }

    pub(super) fn store(&mut self, mut object: Stored) -> Arc<Stored> {
        put(&mut object.json, VERSION, (self.version() + 1).to_string());
        let new = Arc::new(object);
        let old = self.current.insert(new.key.clone(), Arc::clone(&new));
        self.record(old, new, false)
    }

    pub(super) fn remove(&mut self, object: &Stored) -> Arc<Stored> {
        let last = Arc::new(object.at_version(self.version() + 1));
        let old = self.current.remove(&object.key);
        self.record(old, last, true)
    }

    fn record(
        &mut self,
        old: Option<Arc<Stored>>,
        new: Arc<Stored>,
        is_deletion: bool,
    ) -> Arc<Stored> {
        let is_by_collector = self.is_collecting;
        self.history.push(Change { old, new: Arc::clone(&new), is_deletion, is_by_collector });
        new
    }
}
