//! Reads and changes JSON by paths, and never panics on an unexpected shape.

use serde_json::{Map, Value};

/// Returns the value at `path`, or null.
pub(super) fn at<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().try_fold(value, |value, name| value.get(name)).unwrap_or(&Value::Null)
}

/// Returns the string at `path`, or an empty one.
pub(super) fn text<'a>(value: &'a Value, path: &[&str]) -> &'a str {
    at(value, path).as_str().unwrap_or_default()
}

/// Returns the elements at `path`, or none.
pub(super) fn elements<'a>(value: &'a Value, path: &[&str]) -> &'a [Value] {
    at(value, path).as_array().map_or(&[], Vec::as_slice)
}

/// Returns the members at `path`, or none.
pub(super) fn members<'a>(
    value: &'a Value,
    path: &[&str],
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    at(value, path).as_object().into_iter().flatten()
}

/// Sets the value at `path`. Null removes it.
pub(super) fn put(value: &mut Value, path: &[&str], new: impl Into<Value>) {
    let (new, Some((name, rest))) = (new.into(), path.split_first()) else { return };
    if !value.is_object() && !new.is_null() {
        *value = Map::new().into();
    }
    let Some(members) = value.as_object_mut() else { return };
    match members.get_mut(*name) {
        _ if rest.is_empty() && new.is_null() => _ = members.remove(*name),
        _ if rest.is_empty() => _ = members.insert((*name).to_owned(), new),
        Some(member) => put(member, rest, new),
        None if new.is_null() => {}
        None => put(members.entry(*name).or_insert(Value::Null), rest, new),
    }
}

/// Copies the value at `path`, or its absence.
pub(super) fn copy(from: &Value, to: &mut Value, path: &[&str]) {
    put(to, path, at(from, path).clone());
}

pub(super) fn is_empty(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

pub(super) const NAME: &[&str] = &["metadata", "name"];
pub(super) const NAMESPACE: &[&str] = &["metadata", "namespace"];
pub(super) const UID: &[&str] = &["metadata", "uid"];
pub(super) const VERSION: &[&str] = &["metadata", "resourceVersion"];
pub(super) const GENERATION: &[&str] = &["metadata", "generation"];
pub(super) const CREATION: &[&str] = &["metadata", "creationTimestamp"];
pub(super) const DELETION: &[&str] = &["metadata", "deletionTimestamp"];
pub(super) const GRACE: &[&str] = &["metadata", "deletionGracePeriodSeconds"];
pub(super) const FINALIZERS: &[&str] = &["metadata", "finalizers"];
pub(super) const OWNERS: &[&str] = &["metadata", "ownerReferences"];
pub(super) const MANAGED_FIELDS: &[&str] = &["metadata", "managedFields"];
pub(super) const REPLICAS: &[&str] = &["spec", "replicas"];
pub(super) const STATUS: &[&str] = &["status"];

/// The metadata that only the server sets.
pub(super) const SET_BY_SERVER: [&[&str]; 6] =
    [UID, VERSION, GENERATION, CREATION, DELETION, GRACE];
