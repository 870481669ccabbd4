//! Tells from an object's `managedFields` whether an apply would change anything.
//!
//! A server records which fields each manager has applied, and takes a field away from it when someone else
//! changes that field. So an apply changes nothing if the manager's fields are just those that it wants,
//! with the same values. In any doubt the answer here is "no", which costs one request.
//!
//! All arguments are JSON texts. They are walked in place, which is much cheaper than building their trees.

use std::borrow::Cow;

use serde_json::Value;

use crate::kube::decode::json::Cursor;

/// The members that name an object, which no manager owns, at its top and in its metadata.
const IDENTITY: [&[&str]; 2] =
    [&["apiVersion", "kind"], &["name", "namespace", "uid", "resourceVersion"]];

type Members<'a> = Vec<(Cow<'a, str>, &'a str)>;

/// Returns `true` if `manager` has applied all of `wanted` to `stored`, and nothing else.
pub(super) fn is_applied(wanted: &str, stored: &str, manager: &str) -> bool {
    let is_own = |entry: &&str| {
        let has = |name: &str, value: &str| text_at(entry, &[name]).is_some_and(|it| it == value);
        let version = || text_at(wanted, &["apiVersion"]).unwrap_or_default();
        has("manager", manager) && has("operation", "Apply") && has("apiVersion", &version())
    };
    let entries = at(stored, &["metadata", "managedFields"]).and_then(items).unwrap_or_default();
    let fields = entries.into_iter().find(is_own).and_then(|entry| at(entry, &["fieldsV1"]));
    fields.and_then(|fields| owns_just(wanted, stored, fields, &IDENTITY)) == Some(true)
}

/// `ignored` has the members that do not count, here and in `metadata`.
fn owns_just(wanted: &str, stored: &str, fields: &str, ignored: &[&[&str]]) -> Option<bool> {
    let mut parts = members(fields)?;
    parts.retain(|(name, _)| name != ".");
    if parts.is_empty() {
        // The manager owns the value as a whole.
        return Some(is_same(wanted, stored));
    }
    if let Some(wanted) = items(wanted) {
        return owns_items(&wanted, &items(stored)?, &parts);
    }
    let (stored, mut matched) = (members(stored)?, 0);
    let (here, below) =
        ignored.split_first().map_or((&[][..], ignored), |(here, below)| (*here, below));
    for (name, wanted) in members(wanted)?.into_iter().filter(|(name, _)| !here.contains(&&**name))
    {
        let below = if name == "metadata" { below } else { &[] };
        match parts.iter().find(|(part, _)| part.strip_prefix("f:") == Some(&name)) {
            Some((_, fields)) if owns_just(wanted, find(&stored, &name), fields, below)? => {
                matched += 1
            }
            None if members(wanted)?
                .iter()
                .all(|(name, _)| below.first().is_some_and(|it| it.contains(&&**name)))
                && !below.is_empty() => {}
            _ => return Some(false),
        }
    }
    Some(matched == parts.len())
}

/// Each of `parts` names an item by the values of its keys, or by its own value.
fn owns_items(wanted: &[&str], stored: &[&str], parts: &Members<'_>) -> Option<bool> {
    let names =
        |part: &str, item: &str| match part.strip_prefix("k:").and_then(members).zip(members(item))
        {
            Some((keys, item)) => keys.iter().all(|(key, value)| is_same(value, find(&item, key))),
            None => part.strip_prefix("v:").is_some_and(|value| is_same(value, item)),
        };
    let owned = stored
        .iter()
        .filter_map(|item| Some((item, parts.iter().find(|(part, _)| names(part, item))?.1)));
    let owned = Vec::from_iter(owned);
    let is_owned = |(wanted, (stored, fields)): (&&str, (&&str, &str))| {
        owns_just(wanted, stored, fields, &[]) == Some(true)
    };
    Some([parts.len(), owned.len()] == [wanted.len(); 2] && wanted.iter().zip(owned).all(is_owned))
}

/// Returns `true` for the same value, however its members are ordered and its strings escaped.
pub(super) fn is_same(left: &str, right: &str) -> bool {
    let parse = |text: &str| serde_json::from_str::<Value>(text).ok();
    left == right || parse(left).is_some_and(|left| Some(left) == parse(right))
}

pub(super) fn at<'a>(json: &'a str, path: &[&str]) -> Option<&'a str> {
    path.iter()
        .try_fold(Cursor::new(json), |cursor, name| cursor.member(name))
        .ok()?
        .skip_value()
        .ok()
}

pub(super) fn text_at<'a>(json: &'a str, path: &[&str]) -> Option<Cow<'a, str>> {
    Cursor::new(at(json, path)?).string().ok()
}

fn find<'a>(members: &Members<'a>, name: &str) -> &'a str {
    members.iter().find(|(own, _)| own == name).map_or("null", |&(_, value)| value)
}

fn members(json: &str) -> Option<Members<'_>> {
    let (mut cursor, mut members) = (Cursor::new(json), Vec::new());
    cursor.enter("{").ok()?;
    while let Some(name) = cursor.next_member().ok()? {
        members.push((name, cursor.skip_value().ok()?));
    }
    Some(members)
}

fn items(json: &str) -> Option<Vec<&str>> {
    let (mut cursor, mut items) = (Cursor::new(json), Vec::new());
    cursor.enter("[").ok()?;
    while cursor.has_next("]").ok()? {
        items.push(cursor.skip_value().ok()?);
    }
    Some(items)
}
