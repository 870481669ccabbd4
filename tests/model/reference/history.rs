//! All that a source has ever held, by which the answers that a handler gets are judged.

use super::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    None,
    /// The store refuses the object.
    Refused,
    /// The store takes the object, but its late index fails on it.
    Unindexable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    pub key: Key,
    /// The version at which it was created.
    pub identity: usize,
    pub version: usize,
    /// Its one index value.
    pub owner: Key,
    pub flaw: Flaw,
}

/// The changes of one source. The first of them makes version 1.
#[derive(Default)]
pub struct History(Vec<(Key, Option<Object>)>);

impl History {
    pub fn version(&self) -> usize {
        self.0.len()
    }

    pub fn put(&mut self, key: Key, owner: Key, flaw: Flaw) -> Object {
        let version = self.version() + 1;
        let identity = self.newest(key).map_or(version, |object| object.identity);
        let object = Object { key, identity, version, owner, flaw };
        self.0.push((key, Some(object)));
        object
    }

    pub fn delete(&mut self, key: Key) {
        if self.newest(key).is_some() {
            self.0.push((key, None));
        }
    }

    pub fn get(&self, key: Key, version: usize) -> Option<Object> {
        self.0[..version].iter().rfind(|change| change.0 == key)?.1
    }

    pub fn newest(&self, key: Key) -> Option<Object> {
        self.get(key, self.version())
    }

    /// Every key that has ever had an object.
    pub fn keys(&self) -> Vec<Key> {
        let mut keys: Vec<Key> = self.0.iter().map(|change| change.0).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    pub fn list(&self, version: usize) -> Vec<Object> {
        self.keys().into_iter().filter_map(|key| self.get(key, version)).collect()
    }

    /// The version at which `object` was deleted, if it has been.
    pub fn deletion_of(&self, object: Object) -> Option<usize> {
        (object.version..=self.version()).find(|&version| self.get(object.key, version).is_none())
    }

    /// Whether `key` has been in this state at `version` or later. An object that is not `wanted`
    /// counts as none.
    pub fn has_held_since(
        &self,
        (key, version): (Key, usize),
        state: Option<Object>,
        wanted: impl Fn(&Object) -> bool,
    ) -> bool {
        (version..=self.version()).any(|later| self.get(key, later).filter(&wanted) == state)
    }
}
