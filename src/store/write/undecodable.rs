//! An object that a source received but could not turn into a `T`.

use std::fmt::Display;

use crate::store::state::{Rejected, Rejection};
use crate::token::Token;
use crate::util::hash::{Hasher, Key};
use crate::util::unwind::describe;

/// An object that exists at the source but could not be decoded.
///
/// When you report such an object, the store keeps its last good state, does not delete it at the
/// end of a list, and includes it in [`refusals`](crate::Reader::refusals).
#[derive(Clone, Debug)]
pub struct Undecodable<K> {
    key: Option<K>,
    pub(crate) object: Rejected,
}

impl<K: Key> Undecodable<K> {
    /// Describes an object that could not be decoded. Pass `None` as `key` if even the key could
    /// not be read. `reason` appears in logs and refusals, so keep secrets out of it. Note that a
    /// decoder's errors can quote values.
    pub fn new(key: Option<K>, reason: impl Display) -> Self {
        let reason = format!("the object does not decode: {}", describe(reason));
        Self { key, object: Rejected::because(reason) }
    }

    /// Sets the object's identity, if that could be read. Without an identity, the next delete of
    /// this key is assumed to refer to this object, and so also deletes any earlier object that the
    /// store still holds under the key.
    #[must_use]
    pub fn identity(mut self, identity: impl Into<Token>) -> Self {
        self.object.identity = identity.into();
        self
    }

    pub(in crate::store) fn rejection(self, hasher: &Hasher) -> Rejection<K> {
        Rejection::new(self.key.map(|key| hasher.hash(key)), self.object)
    }
}
