//! The parts of a JSON value, each with its line. A part is parsed only when it is asked for.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

/// One value of the input.
pub struct Document {
    json: Box<RawValue>,
    first_line: u64,
    /// The address of each line break in `json`.
    line_breaks: Vec<usize>,
}

impl Document {
    pub fn new(json: Box<RawValue>, first_line: u64) -> Self {
        let line_breaks = json.get().matches('\n').map(|at| at.as_ptr().addr()).collect();
        Self { json, first_line, line_breaks }
    }

    /// Returns the elements of an array, or else the value itself.
    pub fn values(&self) -> Vec<Node<'_>> {
        let root = Node { json: &self.json, document: self };
        root.elements().unwrap_or_else(|| vec![root])
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    json: &'a RawValue,
    document: &'a Document,
}

/// The fields of an object. Of two with the same name it has the last, as the API server would.
pub type Fields<'a> = BTreeMap<String, Node<'a>>;

impl<'a> Node<'a> {
    pub fn line(self) -> u64 {
        let (document, start) = (self.document, self.json.get().as_ptr().addr());
        document.first_line + document.line_breaks.partition_point(|&at| at < start) as u64
    }

    /// Returns `None` if the value is not a `T`.
    pub fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        T::deserialize(self.json).ok()
    }

    /// Returns `None` unless the value is an array.
    pub fn elements(self) -> Option<Vec<Self>> {
        let elements: Vec<&RawValue> = self.parse()?;
        Some(elements.into_iter().map(|json| Self { json, ..self }).collect())
    }

    pub fn fields(self) -> Option<Fields<'a>> {
        let fields: BTreeMap<String, &RawValue> = self.parse()?;
        Some(fields.into_iter().map(|(name, json)| (name, Self { json, ..self })).collect())
    }

    pub fn is_null(self) -> bool {
        self.json.get() == "null"
    }

    pub fn type_name(self) -> &'static str {
        match self.json.get().as_bytes().first() {
            Some(b'n') => "null",
            Some(b't' | b'f') => "a boolean",
            Some(b'"') => "a string",
            Some(b'[') => "an array",
            Some(b'{') => "an object",
            _ => "a number",
        }
    }
}
