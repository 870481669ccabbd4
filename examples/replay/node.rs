//! A JSON value, cut down while it is parsed to the few fields that a replay reads.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::cursor::Cursor;

/// The fields that `message.rs` asks for. The rest of an object is checked and forgotten.
const KEPT: &[&str] = &[
    "code",
    "continue",
    "items",
    "kind",
    "message",
    "metadata",
    "name",
    "namespace",
    "object",
    "reason",
    "resourceVersion",
    "type",
    "uid",
];

/// A value, and the line on which it starts.
pub struct Node {
    pub line: u64,
    pub json: Json,
}

pub enum Json {
    Null,
    Bool,
    Number(f64),
    String(String),
    Array(Vec<Node>),
    Object(Vec<(&'static str, Node)>),
}

impl Node {
    /// Returns a field of an object. If two fields have the same name the last one is used, as the
    /// API server does.
    pub fn get(&self, name: &str) -> Option<&Node> {
        debug_assert!(KEPT.contains(&name), "`{name}` is not kept");
        let Json::Object(fields) = &self.json else { return None };
        fields.iter().rfind(|(key, _)| *key == name).map(|(_, node)| node)
    }

    /// The elements of an array, or else the value itself.
    pub fn unwrapped(&self) -> &[Node] {
        match &self.json {
            Json::Array(elements) => elements,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self.json {
            Json::Null => "null",
            Json::Bool => "a boolean",
            Json::Number(_) => "a number",
            Json::String(_) => "a string",
            Json::Array(_) => "an array",
            Json::Object(_) => "an object",
        }
    }
}

/// Parses a [`Node`].
///
/// It also walks what it drops, because `IgnoredAny` would check neither depth nor encoding.
#[derive(Clone, Copy)]
pub struct NodeSeed<'a> {
    cursor: &'a Cursor,
    keep: bool,
}

impl<'a> NodeSeed<'a> {
    pub fn new(cursor: &'a Cursor) -> Self {
        Self { cursor, keep: true }
    }

    fn here(self, json: Json) -> Node {
        Node { line: self.cursor.line(), json }
    }

    fn container<E>(self, read: impl FnOnce() -> Result<Json, E>) -> Result<Node, E> {
        let line = self.cursor.line();
        read().map(|json| Node { line, json }).inspect_err(|_| self.cursor.halt())
    }
}

impl<'de> DeserializeSeed<'de> for NodeSeed<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for NodeSeed<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(self.here(Json::Null))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Node, E> {
        Ok(self.here(Json::Bool))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Node, E> {
        Ok(self.here(Json::Number(number as f64)))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Node, E> {
        Ok(self.here(Json::Number(number as f64)))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Node, E> {
        Ok(self.here(Json::Number(number)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(self.here(Json::String(if self.keep { text.to_owned() } else { String::new() })))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Node, A::Error> {
        self.container(|| {
            let mut elements = Vec::new();
            while let Some(element) = seq.next_element_seed(self)? {
                elements.extend(self.keep.then_some(element));
            }
            Ok(Json::Array(elements))
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        self.container(|| {
            let mut fields = Vec::new();
            while let Some(key) = map.next_key::<String>()? {
                let kept = KEPT.iter().find(|name| self.keep && **name == key);
                let value = map.next_value_seed(Self { keep: kept.is_some(), ..self })?;
                fields.extend(kept.map(|name| (*name, value)));
            }
            Ok(Json::Object(fields))
        })
    }
}
