//! Checks the one invariant on what the library hands out, with no help from the reference.

use std::collections::{BTreeMap, BTreeSet};

use deltafifo::{Changes, Delta, Reader};

use super::{Verdict, same};
use crate::reference::Key;
use crate::reference::object::Object;

/// The identity and version under each key.
pub type Contents = BTreeMap<Key, (Option<u8>, Option<u8>)>;

fn state(object: &Object) -> (Option<u8>, Option<u8>) {
    (object.identity, object.version)
}

pub fn contents(store: &Reader<Key, Object>) -> Contents {
    store.list().iter().map(|object| (object.key, state(object))).collect()
}

pub struct Consumer {
    map: Contents,
    /// Keys whose object a failed handler may have half created.
    half_added: BTreeSet<Key>,
}

impl Consumer {
    pub fn new(map: Contents) -> Self {
        Self { map, half_added: BTreeSet::new() }
    }

    pub fn apply(&mut self, changes: &Changes<Key, Object>) -> Verdict {
        let key = *changes.key();
        let half_added = self.half_added.remove(&key);
        for delta in changes {
            let had = match delta {
                Delta::Deleted(_) => self.map.remove(&key),
                _ => self.map.insert(key, state(delta.object())),
            };
            let possible = match delta {
                Delta::Added(_) => had.is_none(),
                Delta::Updated { old, new } => {
                    let identities = old.identity.zip(new.identity);
                    had == Some(state(old)) && identities.is_none_or(|(old, new)| old == new)
                }
                Delta::Sync(object) => had == Some(state(object)),
                Delta::Deleted(_) => had.is_some() || half_added,
            };
            if !possible || delta.object().key != key {
                return Err(format!("a consumer that has {had:?} cannot apply {delta:?}"));
            }
        }
        Ok(())
    }

    pub fn fail(&mut self, changes: &Changes<Key, Object>) {
        let introduces = |delta: &Delta<Object>| match delta {
            Delta::Added(_) => true,
            Delta::Updated { old, new } => old.identity.is_none() && new.identity.is_some(),
            Delta::Deleted(_) | Delta::Sync(_) => false,
        };
        if changes.iter().any(introduces) {
            self.half_added.insert(*changes.key());
        }
    }

    pub fn check_drained(&self, store: &Contents) -> Verdict {
        same("what a failed handler left behind", &self.half_added, &BTreeSet::new())?;
        same("the map of a consumer that has drained its queue", &self.map, store)
    }
}
