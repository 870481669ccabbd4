//! Tells from an object's `managedFields` whether an apply would change anything.
//!
//! A server records which fields each manager has applied, and takes a field away from it when someone else
//! changes that field. So an apply changes nothing if the manager's fields are just those that it wants,
//! with the same values. In any doubt the answer here is "no", which costs one request.

use serde_json::{Map, Value};

/// The members that name an object, which no manager owns.
const IDENTITY: [&str; 4] = ["name", "namespace", "uid", "resourceVersion"];

/// Returns `true` if `manager` has applied all of `wanted` to `stored`, and nothing else.
pub(super) fn is_applied(mut wanted: Value, stored: &Value, manager: &str) -> bool {
    let mut entries =
        stored.pointer("/metadata/managedFields").and_then(Value::as_array).into_iter().flatten();
    let is_own = |entry: &&Value| {
        let has =
            |name: &str, value: Option<&str>| entry.get(name).and_then(Value::as_str) == value;
        let version = wanted.get("apiVersion").and_then(Value::as_str);
        has("manager", Some(manager))
            && has("operation", Some("Apply"))
            && has("apiVersion", version)
    };
    let Some(fields) = entries.find(is_own).and_then(|entry| entry.get("fieldsV1")) else {
        return false;
    };
    if let Some(wanted) = wanted.as_object_mut() {
        if let Some(Value::Object(metadata)) = wanted.get_mut("metadata") {
            metadata.retain(|name, _| !IDENTITY.contains(&name.as_str()));
        }
        let is_empty = |value: &Value| value.as_object().is_some_and(Map::is_empty);
        wanted.retain(|name, value| {
            !["apiVersion", "kind"].contains(&name.as_str())
                && (name != "metadata" || !is_empty(value))
        });
    }
    owns_just(&wanted, stored, fields)
}

fn owns_just(wanted: &Value, stored: &Value, fields: &Value) -> bool {
    let parts = || fields.as_object().into_iter().flatten().filter(|(name, _)| *name != ".");
    match (wanted, stored) {
        // The manager owns the value as a whole.
        _ if parts().next().is_none() => wanted == stored,
        (Value::Object(wanted), _) => {
            let is_wanted = |(name, fields): (&String, &Value)| {
                let name = name.strip_prefix("f:").unwrap_or_default();
                let stored = stored.get(name).unwrap_or(&Value::Null);
                wanted.get(name).is_some_and(|wanted| owns_just(wanted, stored, fields))
            };
            parts().count() == wanted.len() && parts().all(is_wanted)
        }
        (Value::Array(wanted), Value::Array(stored)) => {
            // An item is named by the values of its keys, or by its own value.
            let items = parts().filter_map(|(name, fields)| {
                Some((serde_json::from_str(name.get(2..)?).ok()?, fields))
            });
            let items: Vec<(Value, &Value)> = items.collect();
            let names = |name: &Value, item: &Value| match name {
                Value::Object(keys) => keys.iter().all(|(key, value)| item.get(key) == Some(value)),
                value => value == item,
            };
            let owned = stored.iter().filter_map(|item| {
                Some((item, items.iter().find(|(name, _)| names(name, item))?.1))
            });
            let owned = Vec::from_iter(owned);
            [parts().count(), owned.len()] == [wanted.len(); 2]
                && wanted
                    .iter()
                    .zip(owned)
                    .all(|(wanted, (stored, fields))| owns_just(wanted, stored, fields))
        }
        _ => false,
    }
}
