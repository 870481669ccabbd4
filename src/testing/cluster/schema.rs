//! The OpenAPI schema of a kind, and the form in which it has the server store an object.
//!
//! A JSON Schema crate would only validate. Pruning, defaults and merging need the same tree, with
//! Kubernetes' own keywords in it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;

use k8s_openapi::ByteString;
use k8s_openapi::jiff::Timestamp;
use regex::Regex;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::json::is_empty;
use super::quantity;
use super::resource::built_in_schema;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Type {
    Object,
    Array,
    String,
    Integer,
    Number,
    Boolean,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Schema {
    /// The name of a built-in type.
    #[serde(rename = "$ref")]
    reference: Option<String>,
    #[serde(skip)]
    referred: OnceLock<&'static Schema>,
    #[serde(rename = "type")]
    pub(super) kind: Option<Type>,
    pub(super) format: String,
    pub(super) nullable: bool,
    pub(super) default: Option<Value>,
    pub(super) properties: BTreeMap<String, Schema>,
    #[serde(deserialize_with = "schema_or_flag")]
    additional_properties: Option<Box<Schema>>,
    items: Option<Box<Schema>>,

    pub(super) required: Vec<String>,
    #[serde(rename = "enum")]
    pub(super) allowed: Vec<Value>,
    pub(super) minimum: Option<f64>,
    pub(super) maximum: Option<f64>,
    pub(super) exclusive_minimum: bool,
    pub(super) exclusive_maximum: bool,
    pub(super) multiple_of: Option<f64>,
    #[serde(alias = "minItems", alias = "minProperties")]
    pub(super) min_length: usize,
    #[serde(alias = "maxItems", alias = "maxProperties")]
    pub(super) max_length: Option<usize>,
    pub(super) pattern: Option<String>,
    #[serde(skip)]
    pub(super) regex: OnceLock<Option<Regex>>,
    pub(super) all_of: Vec<Schema>,
    pub(super) any_of: Vec<Schema>,
    pub(super) one_of: Vec<Schema>,
    pub(super) not: Option<Box<Schema>>,

    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    keeps_unknown: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    is_resource: bool,
    #[serde(rename = "x-kubernetes-int-or-string")]
    is_int_or_string: bool,
    #[serde(rename = "x-kubernetes-list-type")]
    list_type: String,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    list_keys: Vec<String>,
    #[serde(rename = "x-kubernetes-map-type")]
    map_type: String,
    #[serde(rename = "x-kubernetes-patch-strategy")]
    pub(super) patch_strategy: String,
    #[serde(rename = "x-kubernetes-patch-merge-key")]
    pub(super) patch_key: Option<String>,
    #[serde(rename = "x-kubernetes-validations")]
    cel_rules: Vec<serde::de::IgnoredAny>,
}

fn schema_or_flag<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Box<Schema>>, D::Error> {
    match Value::deserialize(json)? {
        Value::Bool(is_allowed) => Ok(is_allowed.then(|| Box::new(Schema::any()))),
        schema => Option::deserialize(schema).map_err(serde::de::Error::custom),
    }
}

/// Where a value is in an object. It costs nothing until it is printed.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Root,
    Member(&'a Place<'a>, &'a str),
    Element(&'a Place<'a>, usize),
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Member(Self::Root, name) => f.write_str(name),
            Self::Member(parent, name) => write!(f, "{parent}.{name}"),
            Self::Element(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

/// The first fault of each kind that normalizing has met, in words.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) unknown: Option<String>,
    /// A value that does not decode as its built-in type.
    pub(super) undecodable: Option<String>,
    /// A value that does not have the type that a CRD gives it.
    pub(super) mistyped: Option<String>,
}

impl Schema {
    /// Returns the schema that admits every value.
    fn any() -> Self {
        Self { keeps_unknown: true, nullable: true, ..Self::default() }
    }

    fn reference_to(name: &str) -> Self {
        Self { reference: Some(name.to_owned()), ..Self::default() }
    }

    /// Reads the schema of a custom resource. Returns it, and whether it has CEL rules.
    pub(super) fn custom(json: &Value) -> serde_json::Result<(Self, bool)> {
        let mut schema = Self { is_resource: true, ..Self::deserialize(json)? };
        let has_cel = schema.complete();
        Ok((schema, has_cel))
    }

    /// Gives each resource in it the fields that all have. Returns `true` if it meets a CEL rule.
    fn complete(&mut self) -> bool {
        self.reference = None;
        let inner =
            self.additional_properties.iter_mut().chain(&mut self.items).chain(&mut self.not);
        let choices = self.all_of.iter_mut().chain(&mut self.any_of).chain(&mut self.one_of);
        let parts = self.properties.values_mut().chain(choices).chain(inner.map(Box::as_mut));
        let has_cel =
            parts.fold(!self.cel_rules.is_empty(), |has_cel, part| part.complete() | has_cel);
        if self.is_resource {
            let text = || Self { kind: Some(Type::String), ..Self::default() };
            let metadata = Self::reference_to("meta.v1.ObjectMeta");
            let common = [("apiVersion", text()), ("kind", text()), ("metadata", metadata)];
            self.properties.extend(common.map(|(name, schema)| (name.to_owned(), schema)));
        }
        has_cel
    }

    pub(super) fn is_built_in(&self) -> bool {
        self.reference.is_some()
    }

    pub(super) fn resolved(&self) -> &Self {
        self.reference
            .as_ref()
            .map_or(self, |name| self.referred.get_or_init(|| built_in_schema(name)))
    }

    /// Returns the schema of a member, or `None` if it must not be there.
    pub(super) fn member(&self, name: &str) -> Option<&Self> {
        let own = self.resolved();
        let declared = own.properties.get(name).or(own.additional_properties.as_deref());
        declared.or_else(|| own.keeps_unknown.then(anything))
    }

    pub(super) fn member_or_any(&self, name: &str) -> &Self {
        self.member(name).unwrap_or_else(|| anything())
    }

    pub(super) fn element(&self) -> &Self {
        self.items.as_deref().unwrap_or_else(|| anything())
    }

    /// Returns `true` if the members of this map, or the elements of this list, have separate owners.
    pub(super) fn is_granular(&self, value: &Value) -> bool {
        match value {
            Value::Object(_) => self.map_type != "atomic" && self.resolved().map_type != "atomic",
            Value::Array(_) => self.list_type == "map" || self.list_type == "set",
            _ => false,
        }
    }

    /// Returns what identifies an element of a granular list.
    pub(super) fn key_of(&self, element: &Value) -> String {
        let part = |name: &String| {
            let value = element.get(name).or(self.element().member(name)?.default.as_ref())?;
            Some(format!("{name}={value}"))
        };
        match self.list_keys.as_slice() {
            [] => format!("[{element}]"),
            names => format!("[{}]", Vec::from_iter(names.iter().filter_map(part)).join(",")),
        }
    }

    /// Says why `value` does not have this type and format, if it does not.
    pub(super) fn mismatch(&self, value: &Value) -> Option<String> {
        let Self { kind, format, .. } = self;
        let is_integer = || value.is_i64() || value.as_f64().is_some_and(|it| it.fract() == 0.0);
        let has_type = match kind {
            _ if self.is_int_or_string || format == "int-or-string" => {
                return (!value.is_string() && !is_integer())
                    .then(|| "must be an integer or a string".to_owned());
            }
            Some(Type::Object) => value.is_object(),
            Some(Type::Array) => value.is_array(),
            Some(Type::String) => value.is_string(),
            Some(Type::Integer) => is_integer(),
            Some(Type::Number) => value.is_number(),
            Some(Type::Boolean) => value.is_boolean(),
            None => true,
        };
        if let Some(kind) = kind.filter(|_| !has_type) {
            return Some(format!("must be of type {kind:?}").to_lowercase());
        }
        let has_format = match (format.as_str(), value) {
            ("int32", Value::Number(number)) => {
                number.as_i64().is_none_or(|number| i32::try_from(number).is_ok())
            }
            ("byte", Value::String(_)) => ByteString::deserialize(value).is_ok(),
            ("date-time", Value::String(text)) => text.parse::<Timestamp>().is_ok(),
            ("quantity", _) => quantity::canonical(value).is_some(),
            _ => true,
        };
        (!has_format).then(|| format!("must have the format {format}"))
    }

    /// Removes what a server would not store, and adds the defaults. A built-in type goes through a Go
    /// struct, which also drops empty lists and maps, and gives each quantity its canonical form.
    pub(super) fn normalize(&self, value: &mut Value) -> Findings {
        let mut findings = Findings::default();
        self.visit(value, Place::Root, false, &mut findings);
        findings
    }

    fn visit(&self, value: &mut Value, place: Place<'_>, is_go: bool, findings: &mut Findings) {
        let (own, is_go) = (self.resolved(), is_go || self.is_built_in());
        if let Some(why) = own.mismatch(value).filter(|_| !value.is_null()) {
            let first = if is_go { &mut findings.undecodable } else { &mut findings.mistyped };
            first.get_or_insert_with(|| format!("{place}: {why}"));
            return;
        }
        match value {
            Value::Object(_) if own.keeps_unknown && own.properties.is_empty() => {}
            Value::Object(members) => {
                members.retain(|name, member| {
                    let place = Place::Member(&place, name);
                    let Some(schema) = own.member(name) else {
                        findings
                            .unknown
                            .get_or_insert_with(|| format!("unknown field \"{place}\""));
                        return false;
                    };
                    let is_entry = own.additional_properties.is_some();
                    if member.is_null() && is_go && is_entry && schema.kind == Some(Type::String) {
                        *member = "".into();
                    }
                    schema.visit(member, place, is_go, findings);
                    let is_collection =
                        schema.items.is_some() || schema.additional_properties.is_some();
                    let is_omitted = is_go && is_collection && !is_entry && is_empty(member);
                    !is_omitted && (schema.nullable || !member.is_null())
                });
                for (name, schema) in &own.properties {
                    if let Some(default) = &schema.default
                        && !members.contains_key(name)
                    {
                        let member = members.entry(name).or_insert_with(|| default.clone());
                        schema.visit(member, place, is_go, findings);
                    }
                }
            }
            Value::Array(elements) => {
                for (index, element) in elements.iter_mut().enumerate() {
                    own.element().visit(element, Place::Element(&place, index), is_go, findings);
                }
            }
            _ if own.format == "quantity" => *value = quantity::canonical(value).into(),
            _ => {}
        }
    }
}

fn anything() -> &'static Schema {
    static ANYTHING: OnceLock<Schema> = OnceLock::new();
    ANYTHING.get_or_init(Schema::any)
}
