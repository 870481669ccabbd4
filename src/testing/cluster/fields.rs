//! Merges objects field by field, and records which manager owns each field.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::json::{at, elements, text};
use super::resource::Resource;
use super::status::Refusal;

/// The lists of built-in kinds whose elements are merged, and the fields that identify an element.
/// An element needs only one of them. Every other list is replaced as a whole.
const MERGE_KEYS: [(&str, &[&str]); 13] = [
    ("conditions", &["type"]),
    ("containers", &["name"]),
    ("env", &["name"]),
    ("ephemeralContainers", &["name"]),
    ("hostAliases", &["ip"]),
    ("imagePullSecrets", &["name"]),
    ("initContainers", &["name"]),
    ("ports", &["containerPort", "port"]),
    ("schedulingGates", &["name"]),
    ("topologySpreadConstraints", &["topologyKey"]),
    ("volumeDevices", &["devicePath"]),
    ("volumeMounts", &["mountPath"]),
    ("volumes", &["name"]),
];

/// One step from a value to a part of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Member(String),
    /// The element of a list that has this key.
    Element(String),
}

type Path = Vec<Part>;

/// The value of each field that has no parts of its own. An element of a list is a field too.
type Fields<'a> = BTreeMap<Path, &'a Value>;

/// What is known about how the value at some path is merged.
#[derive(Clone, Copy)]
pub(super) struct Shape<'a> {
    schema: Option<&'a Value>,
    parent: &'a str,
    name: &'a str,
}

impl<'a> Shape<'a> {
    pub(super) fn of(resource: &'a Resource) -> Self {
        Self { schema: resource.schema.as_ref(), parent: "", name: "" }
    }

    fn member(self, name: &'a str) -> Self {
        let schema = self.schema.map(|schema| match at(schema, &["properties", name]) {
            Value::Null => at(schema, &["additionalProperties"]),
            property => property,
        });
        Self { schema, parent: self.name, name }
    }

    fn element(self) -> Self {
        Self { schema: self.schema.map(|schema| at(schema, &["items"])), ..self }
    }

    fn is_atomic_map(self) -> bool {
        self.schema.is_some_and(|schema| text(schema, &["x-kubernetes-map-type"]) == "atomic")
    }

    /// Returns what identifies an element of this list, or `None` if the list is merged as a whole.
    fn key_of(self, element: &Value) -> Option<String> {
        let by = |names: &mut dyn Iterator<Item = &str>| {
            Some(Value::from_iter(names.map(|name| at(element, &[name]).clone())).to_string())
        };
        match (self.parent, self.name, self.schema) {
            ("metadata", "finalizers", _) => Some(element.to_string()),
            ("metadata", "ownerReferences", _) => by(&mut ["uid"].into_iter()),
            (.., Some(schema)) => match text(schema, &["x-kubernetes-list-type"]) {
                "set" => Some(element.to_string()),
                "map" => by(&mut elements(schema, &["x-kubernetes-list-map-keys"])
                    .iter()
                    .filter_map(Value::as_str)),
                _ => None,
            },
            // These ports are those of a NetworkPolicy, an Endpoints or an EndpointSlice.
            ("ingress" | "egress" | "subsets" | "", "ports", None) => None,
            (_, name, None) => {
                by(&mut MERGE_KEYS.iter().find(|list| list.0 == name)?.1.iter().copied())
            }
        }
    }

    fn is_merged(self) -> bool {
        self.key_of(&Value::Null).is_some()
    }
}

/// Merges `patch` into `value`. A null in the patch removes a member.
pub(super) fn merge(value: &mut Value, patch: &Value, shape: Shape<'_>) {
    match (value, patch) {
        (Value::Object(members), Value::Object(patch)) if !shape.is_atomic_map() => {
            for (name, patch) in patch {
                merge(members.entry(name).or_insert(Value::Null), patch, shape.member(name));
            }
        }
        (Value::Array(elements), Value::Array(patch)) if shape.is_merged() => {
            for patch in patch {
                let key = shape.key_of(patch);
                match elements.iter_mut().find(|element| shape.key_of(element) == key) {
                    Some(element) => merge(element, patch, shape.element()),
                    None => elements.push(patch.clone()),
                }
            }
        }
        (value, patch) => value.clone_from(patch),
    }
}

fn fields<'a>(object: &'a Value, shape: Shape<'_>) -> Fields<'a> {
    fn visit<'a>(value: &'a Value, shape: Shape<'_>, path: &mut Path, found: &mut Fields<'a>) {
        match value {
            Value::Object(members) if !shape.is_atomic_map() => {
                for (name, member) in members {
                    path.push(Part::Member(name.clone()));
                    visit(member, shape.member(name), path, found);
                    path.pop();
                }
            }
            Value::Array(elements) if shape.is_merged() => {
                for element in elements {
                    path.push(Part::Element(shape.key_of(element).unwrap_or_default()));
                    found.insert(path.clone(), &Value::Null);
                    visit(element, shape.element(), path, found);
                    path.pop();
                }
            }
            Value::Null => {}
            _ => _ = found.insert(path.clone(), value),
        }
    }

    let mut found = Fields::new();
    visit(object, shape, &mut Path::new(), &mut found);
    found.retain(|path, _| match path.as_slice() {
        [Part::Member(top), Part::Member(name), ..] if top == "metadata" => {
            ["labels", "annotations", "finalizers", "ownerReferences"].contains(&name.as_str())
        }
        [Part::Member(name)] => name != "apiVersion" && name != "kind",
        _ => true,
    });
    found
}

/// Removes a field, and then each map or list around it that has become empty.
fn remove(value: &mut Value, path: &[Part], shape: Shape<'_>) {
    match (value, path) {
        (Value::Object(members), [Part::Member(name), rest @ ..]) => {
            let Some(member) = members.get_mut(name) else { return };
            remove(member, rest, shape.member(name));
            if rest.is_empty() || super::json::is_empty(member) {
                members.remove(name);
            }
        }
        (Value::Array(elements), [Part::Element(key), rest @ ..]) => {
            elements.retain_mut(|element| {
                let is_it = shape.key_of(element).as_ref() == Some(key);
                if is_it {
                    remove(element, rest, shape.element());
                }
                !(is_it && rest.is_empty())
            })
        }
        _ => {}
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Manager {
    pub(super) name: String,
    pub(super) applies: bool,
    pub(super) writes_status: bool,
}

/// The fields that each manager of an object owns.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Managers(BTreeMap<Manager, BTreeSet<Path>>);

impl Managers {
    /// Gives `manager` the fields that differ between `old` and `new`.
    pub(super) fn update(&mut self, manager: &Manager, old: &Value, new: &Value, shape: Shape<'_>) {
        let (old, new) = (fields(old, shape), fields(new, shape));
        for owned in self.0.values_mut() {
            owned.retain(|path| old.get(path) == new.get(path));
        }
        let changed = new.into_iter().filter(|(path, value)| old.get(path) != Some(value));
        self.0.entry(manager.clone()).or_default().extend(changed.map(|(path, _)| path));
        self.0.retain(|_, owned| !owned.is_empty());
    }

    /// Returns `old` with `wanted` applied, and without the fields that only `manager` wanted before.
    pub(super) fn apply(
        &mut self,
        manager: &Manager,
        old: &Value,
        wanted: &Value,
        is_forced: bool,
        shape: Shape<'_>,
    ) -> Result<Value, Refusal> {
        let (before, mine) = (fields(old, shape), fields(wanted, shape));
        let previous = self.0.remove(manager).unwrap_or_default();
        for (other, owned) in &mut self.0 {
            let conflicts =
                |path: &Path| mine.get(path).is_some_and(|value| before.get(path) != Some(value));
            if let Some(path) = owned.iter().find(|path| conflicts(path)).filter(|_| !is_forced) {
                let parts =
                    path.iter().map(|(Part::Member(part) | Part::Element(part))| part.as_str());
                let (other, path) = (&other.name, Vec::from_iter(parts).join("."));
                return Err(Refusal::conflict(format_args!(
                    "Apply failed with a conflict with {other:?}: .{path}"
                )));
            }
            owned.retain(|path| !conflicts(path));
        }
        let mut new = old.clone();
        merge(&mut new, wanted, shape);
        self.0.insert(manager.clone(), mine.into_keys().collect());

        let is_owned = |path: &[Part]| self.0.values().any(|owned| owned.contains(path));
        let dropped: Vec<&Path> = previous.iter().filter(|path| !is_owned(path)).collect();
        for path in dropped {
            let mut without = new.clone();
            remove(&mut without, path, shape);
            let left = fields(&without, shape);
            let is_element = |end: &usize| matches!(path.get(end - 1), Some(Part::Element(_)));
            let mut around = (1..path.len()).filter(is_element).filter_map(|end| path.get(..end));
            // The key of an element that stays is not removed.
            if around.all(|element| left.contains_key(element)) {
                new = without;
            }
        }
        let left = fields(&new, shape);
        self.0.retain(|_, owned| {
            owned.retain(|path| left.contains_key(path) || !before.contains_key(path));
            !owned.is_empty()
        });
        Ok(new)
    }
}
