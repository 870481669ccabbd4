//! One index.

use super::Key;

/// Each value in use, with its keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table(pub Vec<(u8, Vec<Key>)>);

impl Table {
    pub fn set(&mut self, key: Key, values: &[u8]) {
        for (_, keys) in self.0.iter_mut().filter(|(value, _)| !values.contains(value)) {
            keys.retain(|&other| other != key);
        }
        self.0.retain(|(_, keys)| !keys.is_empty());
        for value in values {
            match self.0.iter_mut().find(|(known, _)| known == value) {
                Some((_, keys)) if keys.contains(&key) => {}
                Some((_, keys)) => keys.push(key),
                None => self.0.push((*value, vec![key])),
            }
        }
    }
}
