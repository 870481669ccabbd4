//! Types whose `Deserialize` could mislead a reader about where an object ends.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Plain {
    a: Option<u8>,
    b: Option<String>,
    c: Option<Vec<Plain>>,
    d: Option<Variant>,
    e: Option<BTreeMap<u8, (bool, f64)>>,
    metadata: Option<Box<Plain>>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Variant {
    A,
    B(char),
    C { a: Option<i128> },
}

/// Swallows the error of each field.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Lenient {
    a: OrNone<u8>,
    b: OrNone<String>,
    c: OrNone<Vec<Lenient>>,
    d: OrNone<Plain>,
    e: OrNone<StopsEarly>,
    f: OrNone<Unread>,
}

#[derive(Debug, PartialEq)]
struct OrNone<T>(Option<T>);

impl<T> Default for OrNone<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OrNone<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(T::deserialize(deserializer).ok()))
    }
}

/// Succeeds without reading anything.
#[derive(Debug, PartialEq)]
struct Unread;

impl<'de> Deserialize<'de> for Unread {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Ok(Self)
    }
}

/// Reads only the first member or element.
pub(crate) type StopsEarly = Reads<1>;

/// Goes on after errors, and after the end.
pub(crate) type Persistent = Reads<5>;

/// Asks for `N` members or elements, whatever the answers are, and records each answer. It does not
/// read the value of a member named `f`.
#[derive(Debug, PartialEq)]
pub(crate) struct Reads<const N: usize>(Vec<String>);

impl<'de, const N: usize> Deserialize<'de> for Reads<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de, const N: usize> Visitor<'de> for Reads<N> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        for _ in 0..N {
            let name = members.next_key::<String>().ok();
            let is_read = matches!(&name, Some(Some(name)) if name != "f");
            let value = is_read.then(|| members.next_value::<Lenient>().ok());
            self.0.push(format!("{name:?} {value:?}"));
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<Self, A::Error> {
        for _ in 0..N {
            self.0.push(format!("{:?}", elements.next_element::<Plain>().ok()));
        }
        Ok(self)
    }
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Flattened {
    a: Option<Box<Flattened>>,
    #[serde(flatten)]
    lenient: Option<Lenient>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub(crate) enum Untagged {
    Number(u8),
    Text(String),
    List(Vec<Untagged>),
    Tagged(Tagged),
    Plain(Plain),
    Lenient(Box<Lenient>),
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "a", rename_all = "lowercase")]
pub(crate) enum Tagged {
    A,
    B { b: Option<u8> },
}
