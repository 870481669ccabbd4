//! A wait for a write that was made at the source.

use deltafifo::WaitError;

use super::Key;
use super::object::{Object, matching};

#[derive(Clone, Copy, Debug)]
pub enum Expected {
    Version(u8),
    Deletion(Option<u8>),
}

impl Expected {
    pub fn is_shown_by(self, stored: Option<Object>) -> bool {
        match self {
            Self::Version(version) => stored.is_some_and(|it| it.version == Some(version)),
            Self::Deletion(identity) => !stored.is_some_and(|it| matching(it.identity, identity)),
        }
    }
}

#[derive(Debug)]
pub struct Wait {
    pub key: Key,
    pub expected: Expected,
    /// How many lists of the key's partition had begun before it.
    pub lists_before: u32,
    pub outcome: Option<Result<(), WaitError>>,
}
