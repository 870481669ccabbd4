//! Finds out which object does not decode, and where.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::ObjectKey;
use super::json::Envelope;
use super::placement::Placement;
use crate::store::Undecodable;
use crate::token::Token;
use crate::util::unwind::catch;

/// An object that does not decode.
pub(super) struct Broken {
    pub(super) key: Option<ObjectKey>,
    pub(super) version: String,
    uid: Token,
    fault: String,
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

impl Broken {
    fn new(json: &str, fault: String) -> Box<Self> {
        let names: Names =
            serde_json::from_str(json).map(|it: Envelope<_>| it.metadata).unwrap_or_default();
        let key = ObjectKey::from_parts(names.namespace.as_deref(), names.name.as_deref());
        let version = names.resource_version.unwrap_or_default();
        Box::new(Self { key, version, uid: names.uid.into(), fault })
    }

    pub(super) fn undecodable<T, P: Placement<T>>(&self, placement: &P) -> Undecodable<P::Key> {
        let key = self.key.clone().map(|key| placement.key(key));
        Undecodable::new(key, &self.fault).identity(self.uid)
    }
}

/// Decodes with serde_json, which has the last word, and keeps track of the path meanwhile. An
/// error says where decoding fails, but not on what, since the value may be a secret.
#[cold]
pub(super) fn decode_or_explain<T: DeserializeOwned>(json: &str) -> Result<T, Box<Broken>> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let fault = match catch(|| serde_path_to_error::deserialize(&mut deserializer)) {
        Ok(Ok(object)) => return Ok(object),
        Ok(Err(error)) => format!("a value is missing or does not fit at `{}`", error.path()),
        Err(_) => "its `Deserialize` panicked".to_owned(),
    };
    Err(Broken::new(json, fault))
}
