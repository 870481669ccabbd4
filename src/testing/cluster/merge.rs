//! Merges a patch into an object, as a server-side apply or a strategic merge patch does.

use serde_json::Value;

use super::json::at;
use super::schema::Schema;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Apply,
    /// A null removes a member, no map is atomic, and lists have keys of their own for this.
    Strategic,
}

pub(super) fn merge(value: &mut Value, patch: &Value, schema: &Schema, style: Style) {
    let is_merged = match style {
        Style::Apply => schema.is_granular(if patch.is_null() { value } else { patch }),
        Style::Strategic if patch.is_array() => schema.patch_strategy.starts_with("merge"),
        Style::Strategic => schema.patch_strategy != "replace",
    };
    match (value, patch) {
        (value, Value::Object(patch)) if is_merged => {
            let mut members = match value.take() {
                Value::Object(members) => members,
                _ => Default::default(),
            };
            for (name, patch) in patch {
                if patch.is_null() && style == Style::Strategic {
                    members.remove(name);
                } else {
                    let member = members.entry(name).or_insert(Value::Null);
                    merge(member, patch, schema.member_or_any(name), style);
                }
            }
            *value = members.into();
        }
        (Value::Array(elements), Value::Array(patch)) if is_merged => {
            *elements = merge_lists(std::mem::take(elements), patch, schema, style);
        }
        (_, Value::Null) if is_merged => {}
        (value, patch) => value.clone_from(patch),
    }
}

/// The patch decides the order of its own elements, and the others stay near their neighbours.
fn merge_lists(old: Vec<Value>, patch: &[Value], schema: &Schema, style: Style) -> Vec<Value> {
    let key_of = |element: &Value| match (style, &schema.patch_key) {
        (Style::Apply, _) => schema.key_of(element),
        (Style::Strategic, Some(key)) => at(element, &[key]).to_string(),
        (Style::Strategic, None) => element.to_string(),
    };
    let (old_keys, new_keys) =
        (Vec::from_iter(old.iter().map(key_of)), Vec::from_iter(patch.iter().map(key_of)));
    let position = |key: &String| old_keys.iter().position(|old| old == key);
    let is_untouched = |at: &usize| {
        old_keys.get(*at).is_some_and(|key| {
            !new_keys.contains(key) || position(key) != Some(*at) && style == Style::Strategic
        })
    };
    let mut untouched = (0..old.len()).filter(is_untouched).peekable();
    let mut merged = Vec::new();
    for (index, (patch, key)) in patch.iter().zip(&new_keys).enumerate() {
        let until = match style {
            Style::Apply => new_keys.iter().skip(index).find_map(position).unwrap_or(old.len()),
            Style::Strategic => position(key).unwrap_or(0),
        };
        let before = std::iter::from_fn(|| untouched.next_if(|&at| at < until));
        merged.extend(before.filter_map(|at| old.get(at).cloned()));
        let mut element = position(key).and_then(|at| old.get(at).cloned()).unwrap_or_default();
        merge(&mut element, patch, schema.element(), style);
        merged.push(element);
    }
    merged.extend(untouched.filter_map(|at| old.get(at).cloned()));
    merged
}

/// Returns the name of the first directive in a strategic merge patch, such as `$patch`.
pub(super) fn directive(patch: &Value) -> Option<&str> {
    match patch {
        Value::Object(members) => members.iter().find_map(|(name, member)| {
            if name.starts_with('$') { Some(name.as_str()) } else { directive(member) }
        }),
        Value::Array(elements) => elements.iter().find_map(directive),
        _ => None,
    }
}
