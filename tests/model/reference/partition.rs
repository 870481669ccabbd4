//! The part of a store that one writer speaks for, with its open list and its refusals.

use super::Key;

/// The names of a split store's partitions.
pub const NAMES: [&str; 2] = ["most", "rest"];

pub fn name_of(key: Key) -> &'static str {
    NAMES[usize::from(key % 4 == 3)]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Live,
    List,
}

#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub key: Option<Key>,
    pub identity: Option<u8>,
    /// That of the object which the reason blames, if it blames one.
    pub serial: Option<u32>,
}

#[derive(Debug)]
pub struct Doubt {
    pub refusal: Refusal,
    pub origin: Origin,
    /// How many lists had begun when it was made.
    pub era: u32,
}

/// What has happened since the open list began.
#[derive(Debug, Default)]
pub struct List {
    pub spared: Vec<Key>,
    pub written: Vec<Key>,
    pub deleted: Vec<(Key, Option<u8>)>,
    pub unkeyable: usize,
}

#[derive(Debug, Default)]
pub struct Partition {
    /// `None` in a store that is not split.
    pub name: Option<&'static str>,
    pub removed: bool,
    pub doubts: Vec<Doubt>,
    pub list: Option<List>,
    pub lists_begun: u32,
    pub synced: bool,
}

impl Partition {
    pub fn owns(&self, key: Key) -> bool {
        self.name.is_none_or(|name| name == name_of(key))
    }

    /// Whether a miss of `key` would prove that there is no such object.
    pub fn is_sure_of(&self, key: Key) -> bool {
        self.synced && self.doubts.iter().all(|it| it.refusal.key.is_some_and(|it| it != key))
    }

    /// Whether `key` was refused live while this list was open, which is newer than its item.
    pub fn has_live_doubt(&self, key: Key) -> bool {
        self.doubts.iter().any(|it| {
            it.refusal.key == Some(key) && it.origin == Origin::Live && it.era == self.lists_begun
        })
    }
}
