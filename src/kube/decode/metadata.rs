//! Reads the metadata of the object at a cursor without decoding it. That can nearly always be done,
//! however broken the rest of the object is.

use std::borrow::Cow;

use serde::Deserialize;

use super::json::{Cursor, Malformed};
use crate::kube::ObjectKey;
use crate::token::Token;

pub(crate) fn key(object: &Cursor<'_>) -> Option<ObjectKey> {
    let text = |name| text(object, name).ok();
    ObjectKey::from_parts(Some(&text("namespace")?), Some(&text("name")?))
}

pub(crate) fn uid(object: &Cursor<'_>) -> Token {
    Token::from(&*text(object, "uid").unwrap_or_default())
}

pub(crate) fn version(object: &Cursor<'_>) -> String {
    text(object, "resourceVersion").unwrap_or_default().into_owned()
}

/// Returns the uid of its controller, unless the references cannot be read.
pub(crate) fn owner(object: &Cursor<'_>) -> Option<Token> {
    #[derive(Deserialize)]
    struct Reference {
        uid: String,
        controller: Option<bool>,
    }

    let references: Vec<Reference> = field(object, "ownerReferences", Cursor::value).ok()?;
    let controller = references.into_iter().find(|reference| reference.controller == Some(true));
    Some(controller.map(|reference| reference.uid).into())
}

fn text<'a>(object: &Cursor<'a>, name: &str) -> Result<Cow<'a, str>, Malformed> {
    field(object, name, Cursor::string)
}

/// Reads a field of the metadata. It is empty if it is missing or null.
fn field<'a, V: Default>(
    object: &Cursor<'a>,
    name: &str,
    read: impl FnOnce(&mut Cursor<'a>) -> Result<V, Malformed>,
) -> Result<V, Malformed> {
    let Ok(mut value) = object.clone().member("metadata")?.member(name) else {
        return Ok(V::default());
    };
    if value.skip("null") { Ok(V::default()) } else { read(&mut value) }
}
