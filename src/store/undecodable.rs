//! An object that a source received but could not turn into a `T`.

use std::fmt::Display;

use super::state::Rejection;
use crate::token::Token;
use crate::util::hash::{Hasher, Key};
use crate::util::unwind::describe;

/// An object that exists at the source but does not decode.
///
/// Telling the store of it keeps its last good state, spares it from a list's sweep, and lists it
/// in [`refusals`](crate::Reader::refusals).
#[derive(Clone, Debug)]
pub struct Undecodable<K> {
    key: Option<K>,
    identity: Token,
    reason: String,
}

impl<K: Key> Undecodable<K> {
    /// `key` is `None` if not even that could be read. `reason` is shown in logs and refusals, and
    /// a decoder's errors can quote values, so keep secrets out of it.
    pub fn new(key: Option<K>, reason: impl Display) -> Self {
        Self {
            key,
            identity: Token::NONE,
            reason: format!("the object does not decode: {}", describe(reason)),
        }
    }

    /// Its identity, if that could be read. Without one, the next delete under its key is taken to
    /// be its own, and so also ends an earlier object that the store still holds there.
    #[must_use]
    pub fn identity(mut self, identity: impl Into<Token>) -> Self {
        self.identity = identity.into();
        self
    }

    pub(super) fn rejection(self, hasher: &Hasher) -> Rejection<K> {
        Rejection {
            key: self.key.map(|key| hasher.hash(key)),
            identity: self.identity,
            reason: self.reason,
        }
    }
}
