//! Records which manager owns each field of an object, and applies by that.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use serde_json::Value;

use super::json::is_empty;
use super::merge::{Style, merge};
use super::schema::Schema;
use super::status::Status;

/// Each step of a path starts with this. A step is a member's name, or an element's key.
const STEP: char = '\0';

/// No manager owns these.
const UNOWNED: [&str; 9] = [
    "\0apiVersion",
    "\0kind",
    "\0metadata",
    "\0metadata\0name",
    "\0metadata\0namespace",
    "\0metadata\0uid",
    "\0metadata\0resourceVersion",
    "\0metadata\0generation",
    "\0metadata\0creationTimestamp",
];

type Paths = BTreeSet<String>;

/// A member of a granular map, or an element of a granular list.
struct Part<'a> {
    step: Cow<'a, str>,
    value: &'a Value,
    schema: &'a Schema,
    /// Whether it is a declared field, as opposed to an entry or an element.
    is_field: bool,
}

fn parts<'a>(value: &'a Value, schema: &'a Schema) -> Vec<Part<'a>> {
    match value {
        _ if !schema.is_granular(value) => Vec::new(),
        Value::Object(members) => Vec::from_iter(members.iter().map(|(name, value)| {
            let field = schema.resolved().properties.get(name);
            let schema = field.unwrap_or_else(|| schema.member_or_any(name));
            Part { step: name.into(), value, schema, is_field: field.is_some() }
        })),
        Value::Array(elements) => Vec::from_iter(elements.iter().map(|value| Part {
            step: schema.key_of(value).into(),
            value,
            schema: schema.element(),
            is_field: false,
        })),
        _ => Vec::new(),
    }
}

fn extended(path: &str, step: &str) -> String {
    [path, "\0", step].concat()
}

/// Collects what an applied object lays claim to. That includes no field which only holds others.
/// The error is the path of an element that is there twice.
fn claims(value: &Value, schema: &Schema, path: &str, found: &mut Paths) -> Result<(), String> {
    for Part { step, value, schema, is_field } in parts(value, schema) {
        let path = extended(path, &step);
        claims(value, schema, &path, found)?;
        let is_leaf = !schema.is_granular(value) || (value.is_object() && is_empty(value));
        if (is_leaf || !is_field)
            && let Some(twice) = found.replace(path)
        {
            return Err(twice);
        }
    }
    Ok(())
}

#[derive(Default)]
struct Difference {
    changed: Paths,
    removed: Paths,
}

impl Difference {
    fn between(old: &Value, new: &Value, schema: &Schema) -> Self {
        let mut difference = Self::default();
        difference.visit(Some(old), Some(new), schema, "");
        UNOWNED.iter().for_each(|path| _ = difference.changed.remove(*path));
        difference
    }

    fn visit(&mut self, old: Option<&Value>, new: Option<&Value>, schema: &Schema, path: &str) {
        let is_granular = |value: Option<&Value>| value.is_some_and(|it| schema.is_granular(it));
        if new.is_none() {
            self.removed.insert(path.to_owned());
        } else if old.is_none() || !(is_granular(old) || is_granular(new)) {
            self.changed.insert(path.to_owned());
        }
        let [mut before, after] =
            [old, new].map(|value| value.map(|it| parts(it, schema)).unwrap_or_default());
        for Part { step, value, schema, .. } in after {
            let old = before.extract_if(.., |old| old.step == step).next().map(|old| old.value);
            if old != Some(value) {
                self.visit(old, Some(value), schema, &extended(path, &step));
            }
        }
        for Part { step, value, schema, .. } in before {
            self.visit(Some(value), None, schema, &extended(path, &step));
        }
    }
}

fn has_below(paths: &Paths, path: &str) -> bool {
    let mut later = paths.range::<str, _>((Bound::Excluded(path), Bound::Unbounded));
    later.next().and_then(|next| next.strip_prefix(path)).is_some_and(|rest| rest.starts_with(STEP))
}

/// Removes what `previous` claimed and nobody owns now. A map or list that loses its last part becomes null.
fn prune(value: &mut Value, schema: &Schema, path: &str, previous: &Paths, owned: &[&Paths]) {
    let keeps = |step: &str, part: &mut Value, schema: &Schema, is_field: bool| {
        let path = extended(path, step);
        let covers = |paths: &Paths| paths.contains(&path) || (is_field && has_below(paths, &path));
        if covers(previous) && !owned.iter().any(|paths| covers(paths)) {
            return false;
        } else if has_below(previous, &path) {
            prune(part, schema, &path, previous, owned);
        }
        true
    };
    let was_empty = is_empty(value);
    match value {
        Value::Object(members) => members.retain(|name, member| {
            keeps(
                name,
                member,
                schema.member_or_any(name),
                schema.resolved().properties.contains_key(name),
            )
        }),
        Value::Array(all) => {
            all.retain_mut(|it| keeps(&schema.key_of(it), it, schema.element(), false))
        }
        _ => {}
    }
    if is_empty(value) && !was_empty {
        *value = Value::Null;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Manager {
    pub(super) name: String,
    pub(super) applies: bool,
    pub(super) subresource: String,
}

/// The fields that each manager of an object owns.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Managers(BTreeMap<Manager, Arc<Paths>>);

impl Managers {
    /// Gives `manager` the fields that differ between `old` and `new`.
    pub(super) fn update(&mut self, manager: Manager, old: &Value, new: &Value, schema: &Schema) {
        let difference = Difference::between(old, new, schema);
        self.take_away(&difference);
        if !difference.changed.is_empty() {
            Arc::make_mut(self.0.entry(manager).or_default()).extend(difference.changed);
        }
    }

    /// Returns `old` with `wanted` applied, and without the fields that only `manager` wanted before.
    pub(super) fn apply(
        &mut self,
        manager: Manager,
        [old, wanted]: [&Value; 2],
        is_forced: bool,
        schema: &Schema,
    ) -> Result<Value, Status> {
        let (mut mine, mut new) = (Paths::new(), old.clone());
        let readable = |path: &str| path.replace("\0[", "[").replace(STEP, ".");
        claims(wanted, schema, "", &mut mine).map_err(|twice| {
            Status::internal(format_args!("{}: duplicate entries", readable(&twice)))
        })?;
        merge(&mut new, wanted, schema, Style::Apply);
        if let Some(previous) =
            self.0.remove(&manager).filter(|previous| !previous.is_subset(&mine))
        {
            let owned = Vec::from_iter(self.0.values().map(Arc::as_ref).chain([&mine]));
            prune(&mut new, schema, "", &previous, &owned);
        }
        if !self.0.is_empty() {
            let difference = Difference::between(old, &new, schema);
            for (Manager { name, .. }, owned) in self.0.iter().filter(|_| !is_forced) {
                if let Some(path) =
                    owned.intersection(&difference.changed).next().map(|it| readable(it))
                {
                    return Err(Status::conflict(format_args!(
                        "Apply failed with a conflict with {name:?}: {path}"
                    )));
                }
            }
            self.take_away(&difference);
        }
        UNOWNED.iter().for_each(|path| _ = mine.remove(*path));
        self.0.extend((!mine.is_empty()).then(|| (manager, Arc::new(mine))));
        Ok(new)
    }

    fn take_away(&mut self, Difference { changed, removed }: &Difference) {
        self.0.retain(|_, owned| {
            for path in changed.iter().chain(removed) {
                if owned.contains(path) {
                    Arc::make_mut(owned).remove(path);
                }
            }
            !owned.is_empty()
        });
    }
}
