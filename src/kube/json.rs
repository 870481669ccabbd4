//! Walks the JSON around objects, so that each is decoded in place, once, and fails no other.
//!
//! A derived `Deserialize` for the whole answer could neither go on after a bad object nor pause
//! between objects. kube's `DeserializeGuard` decodes each twice, and its errors quote values.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::ObjectKey;
use super::placement::Placement;
use crate::store::Undecodable;
use crate::token::Token;
use crate::util::unwind::catch;

/// The text is not JSON, or not of the shape that the protocol has in its place.
pub(super) struct Malformed;

/// The members of a list and of a watch event.
#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
pub(super) enum Member {
    Items,
    Metadata,
    Type,
    Object,
    #[serde(other)]
    Other,
}

/// A position in a JSON text.
pub(super) struct Cursor<'a> {
    rest: &'a str,
    /// An object or array has just been entered, so no comma comes next.
    at_start: bool,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(json: &'a str) -> Self {
        Self { rest: json, at_start: false }
    }

    /// How many bytes are left.
    pub(super) fn remaining(&self) -> usize {
        self.rest.len()
    }

    /// Steps into an object or an array, given its opening bracket.
    pub(super) fn enter(&mut self, bracket: &str) -> Result<(), Malformed> {
        self.expect(bracket)?;
        self.at_start = true;
        Ok(())
    }

    /// Moves to the value of the next member, or out of the object.
    pub(super) fn next_member(&mut self) -> Result<Option<Member>, Malformed> {
        if !self.has_next("}")? {
            return Ok(None);
        }
        let member = self.value()?;
        self.expect(":")?;
        Ok(Some(member))
    }

    /// Moves to the next element, or past the closing bracket.
    pub(super) fn has_next(&mut self, bracket: &str) -> Result<bool, Malformed> {
        let at_start = std::mem::take(&mut self.at_start);
        if self.skip(bracket) {
            return Ok(false);
        }
        if !at_start {
            self.expect(",")?;
        }
        Ok(true)
    }

    /// Moves past `token` if it comes next.
    pub(super) fn skip(&mut self, token: &str) -> bool {
        self.rest.trim_ascii_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// Checks that nothing follows.
    pub(super) fn end(self) -> Result<(), Malformed> {
        self.rest.trim_ascii_start().is_empty().then_some(()).ok_or(Malformed)
    }

    /// Decodes the next value. The cursor stays where it is if that fails.
    #[inline]
    pub(super) fn value<V: Deserialize<'a>>(&mut self) -> Result<V, Malformed> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        let Some(Ok(value)) = values.next() else { return Err(Malformed) };
        self.rest = self.rest.get(values.byte_offset()..).ok_or(Malformed)?;
        Ok(value)
    }

    /// Moves past the next value, and returns its text.
    pub(super) fn raw(&mut self) -> Result<&'a str, Malformed> {
        self.value().map(RawValue::get)
    }

    /// Decodes the next value as the user's type, or moves past it and says what is wrong with it.
    #[inline]
    pub(super) fn object<T: DeserializeOwned>(
        &mut self,
    ) -> Result<Result<T, Box<Broken>>, Malformed> {
        match catch(|| self.value()) {
            Ok(Ok(object)) => Ok(Ok(object)),
            _ => Ok(Err(Broken::new::<T>(self.raw()?))),
        }
    }

    fn expect(&mut self, token: &str) -> Result<(), Malformed> {
        self.skip(token).then_some(()).ok_or(Malformed)
    }
}

/// An object or a list, of which only some metadata is read.
#[derive(Deserialize)]
pub(super) struct Envelope<M> {
    pub(super) metadata: M,
}

/// What can be read of nearly any object, however broken the rest is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
}

/// An object that does not decode.
pub(super) struct Broken {
    pub(super) key: Option<ObjectKey>,
    pub(super) version: String,
    uid: Token,
    fault: String,
}

impl Broken {
    #[cold]
    fn new<T: DeserializeOwned>(json: &str) -> Box<Self> {
        let names: Names =
            serde_json::from_str(json).map(|it: Envelope<_>| it.metadata).unwrap_or_default();
        let key = ObjectKey::from_parts(names.namespace.as_deref(), names.name.as_deref());
        let version = names.resource_version.unwrap_or_default();
        Box::new(Self { key, version, uid: names.uid.into(), fault: fault::<T>(json) })
    }

    pub(super) fn undecodable<T, P: Placement<T>>(&self, placement: &P) -> Undecodable<P::Key> {
        let key = self.key.clone().map(|key| placement.key(key));
        Undecodable::new(key, &self.fault).identity(self.uid)
    }
}

/// Says where decoding fails, but not on what: the value may be a secret.
fn fault<T: DeserializeOwned>(json: &str) -> String {
    let mut json = serde_json::Deserializer::from_str(json);
    match catch(|| serde_path_to_error::deserialize::<_, T>(&mut json).err()) {
        Ok(Some(error)) => format!("a value is missing or does not fit at `{}`", error.path()),
        Ok(None) => "its `Deserialize` failed".to_owned(),
        Err(_) => "its `Deserialize` panicked".to_owned(),
    }
}
