//! Remembers which JSON each stored object was decoded from, so that a relist can recognise it.
//!
//! A `resourceVersion` is not enough for that: once etcd has been restored, a version can come
//! again with other content.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::json::{Cursor, Malformed};
use crate::util::hash::Hasher;

/// The fingerprints of one source's objects, by the hashes of their keys.
///
/// It is only a cache. An entry that is missing, outdated or about another key costs one decoding.
pub(crate) struct Fingerprints<T> {
    entries: HashMap<u64, Entry<T>, foldhash::fast::FixedState>,
    /// Counts the lists that have begun.
    list: u32,
}

struct Entry<T> {
    /// The length of the object's [content]. Knowing it saves a search for the object's end.
    length: usize,
    /// The seeded hash of that content.
    hash: u64,
    object: Weak<T>,
    /// The latest list during or after which the object was seen.
    list: u32,
}

impl<T> Fingerprints<T> {
    pub(crate) fn new() -> Self {
        Self { entries: HashMap::default(), list: 0 }
    }

    pub(super) fn is_first_list(&self) -> bool {
        self.list <= 1
    }

    pub(crate) fn begin_list(&mut self) {
        self.list = self.list.wrapping_add(1);
    }

    /// Forgets the objects that the list lacked.
    pub(crate) fn end_list(&mut self) {
        self.entries.retain(|_, entry| entry.list == self.list);
        self.shrink();
    }

    /// Returns `true` if the key had an object before the latest list began.
    pub(super) fn insert(
        &mut self,
        key: u64,
        content: &str,
        hasher: &Hasher,
        object: &Arc<T>,
    ) -> bool {
        let (length, hash) = (content.len(), hasher.hash(content).hash);
        let entry = Entry { length, hash, object: Arc::downgrade(object), list: self.list };
        self.entries.insert(key, entry).is_some_and(|earlier| earlier.list != self.list)
    }

    pub(super) fn remove(&mut self, key: u64) {
        self.entries.remove(&key);
        self.shrink();
    }

    /// If `json` starts with the content that `key` last had, returns the length of that content
    /// and the object that was decoded from it.
    pub(super) fn recognise(
        &mut self,
        key: u64,
        json: &str,
        hasher: &Hasher,
    ) -> Option<(usize, Weak<T>)> {
        let entry = self.entries.get_mut(&key)?;
        json.get(..entry.length).filter(|content| hasher.hash(*content).hash == entry.hash)?;
        entry.list = self.list;
        Some((entry.length, entry.object.clone()))
    }

    fn shrink(&mut self) {
        if self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }
}

/// The text from where the content of the object at `cursor` starts. That is after any `kind` and
/// `apiVersion` at its front, which the server sends in a watch event but may leave out in a list.
pub(super) fn content(mut cursor: Cursor<'_>) -> Result<&str, Malformed> {
    cursor.enter("{")?;
    loop {
        let rest = cursor.rest();
        match cursor.next_member()?.as_deref() {
            Some("kind" | "apiVersion") => _ = cursor.skip_value()?,
            _ => return Ok(rest.strip_prefix(',').unwrap_or(rest)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_that_were_deleted_or_that_a_list_lacked_take_no_room() {
        let (mut fingerprints, hasher, object) = (Fingerprints::new(), Hasher::new(), Arc::new(()));
        fingerprints.begin_list();
        (0..1000).for_each(|key| _ = fingerprints.insert(key, "a", &hasher, &object));
        (100..1000).for_each(|key| fingerprints.remove(key));
        assert!(fingerprints.entries.capacity() < 500);

        fingerprints.begin_list();
        assert!(fingerprints.recognise(1, "a,", &hasher).is_some());
        assert!(fingerprints.recognise(2, "b,", &hasher).is_none());
        fingerprints.end_list();
        assert_eq!(Arc::weak_count(&object), 1);
        assert!(fingerprints.entries.capacity() < 10);
    }
}
