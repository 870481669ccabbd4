//! Reads what an object is called without decoding it, as is needed for one that does not decode.

use std::borrow::Cow;

use serde::Deserialize;

use super::ObjectKey;
use super::json::{Cursor, Malformed};
use super::placement::Placement;
use crate::store::Undecodable;
use crate::store::live_read::LiveObject;
use crate::token::Token;

/// An object that does not decode. Its metadata can nearly always be read, however broken the rest
/// is.
pub(super) struct Broken {
    pub(super) key: Option<ObjectKey>,
    pub(super) version: String,
    uid: Token,
    /// The uid of its controller, unless the references cannot be read.
    owner: Option<Token>,
    fault: String,
}

impl Broken {
    #[cold]
    pub(super) fn new(object: &Cursor<'_>, fault: String) -> Box<Self> {
        let LiveObject { identity: uid, version } = live_object(object);
        Box::new(Self { key: peek_key(object), version, uid, owner: owner(object), fault })
    }

    pub(super) fn undecodable<P: Placement>(&self, placement: &P) -> Undecodable<P::Key> {
        let key = self.key.clone().map(|key| placement.key(key));
        let mut undecodable = Undecodable::new(key, &self.fault).identity(self.uid);
        undecodable.object.owner = self.owner;
        undecodable
    }
}

pub(super) fn live_object(object: &Cursor<'_>) -> LiveObject {
    let text = |name| metadata_text(object, name).unwrap_or_default();
    LiveObject {
        identity: Token::from(&*text("uid")),
        version: text("resourceVersion").into_owned(),
    }
}

fn owner(object: &Cursor<'_>) -> Option<Token> {
    #[derive(Deserialize)]
    struct Reference {
        uid: String,
        controller: Option<bool>,
    }

    let Ok(mut references) = object.clone().member("metadata").ok()?.member("ownerReferences")
    else {
        return Some(Token::NONE);
    };
    let mut references = references.value::<Option<Vec<Reference>>>().ok()?.into_iter().flatten();
    let controller = references.find(|reference| reference.controller == Some(true));
    Some(controller.map(|reference| reference.uid).into())
}

/// Reads the key of the object at a cursor, and no more of it than that takes.
pub(super) fn peek_key(object: &Cursor<'_>) -> Option<ObjectKey> {
    let text = |name| metadata_text(object, name).ok();
    ObjectKey::from_parts(Some(&text("namespace")?), Some(&text("name")?))
}

/// Reads a string in an object's metadata. It is empty if it is missing or null.
fn metadata_text<'a>(object: &Cursor<'a>, name: &str) -> Result<Cow<'a, str>, Malformed> {
    let Ok(mut value) = object.clone().member("metadata")?.member(name) else {
        return Ok("".into());
    };
    if value.skip("null") { Ok("".into()) } else { value.string() }
}
