//! Reads the objects in a manifest, as kubectl does.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use super::json::{copy, put, text};
use super::status::Status;

/// The install manifest of the Prometheus operator, which is among the largest, has 4 MiB.
const MAX_BYTES: usize = 64 << 20;
/// How many values aliases may add.
const MAX_ALIASED_EVENTS: usize = 4_000_000;

/// Returns each object, with the line on which its document starts.
pub(super) fn objects(manifest: &str) -> Result<Vec<(u64, Value)>, Status> {
    if manifest.len() > MAX_BYTES {
        let size = manifest.len();
        return Err(Status::bad_request(format_args!(
            "the manifest has {size} bytes, and the limit is {MAX_BYTES}"
        )));
    }
    let mut objects = Vec::new();
    // This is what `json!` gives, and it reads many times faster.
    if let Ok(Sent(document)) = serde_json::from_str(manifest) {
        flatten(1, document, &mut objects);
        return Ok(objects);
    }
    let budget = serde_saphyr::budget! {
        max_events: usize::MAX,
        max_nodes: usize::MAX,
        max_documents: usize::MAX,
        max_aliases: usize::MAX,
        max_anchors: usize::MAX,
        max_merge_keys: usize::MAX,
        max_depth: 128,
        max_total_scalar_bytes: 2 * MAX_BYTES,
        enforce_alias_anchor_ratio: false,
    };
    let options = serde_saphyr::options! {
        budget: budget,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_EVENTS },
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
    };
    let documents: Vec<Spanned<Sent>> =
        serde_saphyr::from_multiple_with_options(manifest, options).map_err(Status::bad_request)?;
    documents.into_iter().for_each(|it| flatten(it.referenced.line(), it.value.0, &mut objects));
    Ok(objects)
}

/// An item of a list, such as a `ConfigMapList`, need not repeat its type.
fn flatten(line: u64, mut document: Value, objects: &mut Vec<(u64, Value)>) {
    let kind = text(&document, &["kind"]).strip_suffix("List").map(str::to_owned);
    let Some((kind, items)) =
        kind.zip(document.get_mut("items")).map(|(kind, items)| (kind, items.take()))
    else {
        return objects.extend((!document.is_null()).then_some((line, document)));
    };
    for mut item in serde_json::from_value::<Vec<Value>>(items).unwrap_or_default() {
        if item.get("kind").is_none() && item.get("apiVersion").is_none() {
            put(&mut item, &["kind"], kind.as_str());
            copy(&document, &mut item, &["apiVersion"]);
        }
        flatten(line, item, objects);
    }
}

/// A value as kubectl sends it. A whole number is an integer however it is written, and a key such as `on`
/// is read as a value before it becomes text.
#[derive(Default)]
struct Sent(Value);

impl<'de> Deserialize<'de> for Sent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default()).map(Self)
    }
}

macro_rules! as_they_are {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Sent {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    as_they_are!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(if number as i64 as f64 == number { (number as i64).into() } else { number.into() })
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| elements.next_element().transpose())
            .map(|it| it.map(|Self(it)| it))
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some((Self(key), Self(value))) = entries.next_entry()? {
            members.insert(if let Value::String(key) = key { key } else { key.to_string() }, value);
        }
        Ok(members.into())
    }
}
