//! The stored objects, and the history of their changes.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::fields::Managers;
use super::json::{NAME, NAMESPACE, UID, VERSION, at, put, text};
use super::resource::Resource;

/// One state of an object.
pub(crate) struct Stored {
    pub(crate) resource: Arc<Resource>,
    pub(super) json: Value,
    pub(super) managers: Managers,
    text: OnceLock<String>,
    /// The type that it was first decoded as. Invariants read the same objects again and again.
    pub(super) decoded: OnceLock<Arc<dyn Any + Send + Sync>>,
}

impl Stored {
    pub(super) fn new(resource: &Arc<Resource>, json: Value, managers: Managers) -> Self {
        let (text, decoded) = Default::default();
        Self { resource: Arc::clone(resource), json, managers, text, decoded }
    }

    pub(crate) fn key(&self) -> Key {
        key(&self.resource, text(&self.json, NAMESPACE), text(&self.json, NAME))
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
    [&resource.api_version, " ", &resource.plural, " ", namespace, slash, name].concat()
}

pub(crate) struct Change {
    pub(crate) key: Key,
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
            _ if differs(super::json::DELETION) => "begins to delete",
            _ if differs(super::json::FINALIZERS) => "changes the finalizers of",
            _ if differs(super::json::STATUS) => "updates the status of",
            _ => "updates",
        };
        format!("{verb} {}", self.new.describe())
    }
}

pub(super) struct Objects {
    pub(super) current: BTreeMap<Key, Arc<Stored>>,
    /// Each version has one change.
    history: Vec<Change>,
    /// The version at which the history starts. No list or watch can go on from an earlier one.
    pub(super) oldest: u64,
    pub(super) deleted_uids: BTreeSet<String>,
    pub(super) is_collecting: bool,
}

impl Default for Objects {
    /// A store does not treat version 0 as ordered, and a watch from it means something else.
    fn default() -> Self {
        let (current, history, deleted_uids, is_collecting) = Default::default();
        Self { current, history, oldest: 1, deleted_uids, is_collecting }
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
        for change in
            self.changes_after(version).iter().rev().filter(|change| change.key.starts_with(prefix))
        {
            found.remove(&change.key);
            found.extend(change.old.as_ref().map(|old| (&change.key, old)));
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
        let (key, new) = (object.key(), Arc::new(object));
        let old = self.current.insert(key.clone(), Arc::clone(&new));
        self.record(key, old, new, false)
    }

    pub(super) fn remove(&mut self, object: &Stored) -> Arc<Stored> {
        let (key, last) = (object.key(), Arc::new(object.at_version(self.version() + 1)));
        self.deleted_uids.insert(object.uid().to_owned());
        let old = self.current.remove(&key);
        self.record(key, old, last, true)
    }

    fn record(
        &mut self,
        key: Key,
        old: Option<Arc<Stored>>,
        new: Arc<Stored>,
        is_deletion: bool,
    ) -> Arc<Stored> {
        let is_by_collector = self.is_collecting;
        self.history.push(Change { key, old, new: Arc::clone(&new), is_deletion, is_by_collector });
        new
    }
}
