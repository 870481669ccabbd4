//! The keys that wait, with what they wait for and since when.

use std::collections::BTreeMap;

use super::task::Task;
use crate::controller::report::Wait;
use crate::time::Time;
use crate::util::hash::{Hasher, Key};
use crate::util::map::OrderedMap;

pub(crate) struct Waiting {
    pub(crate) since: Time,
    /// Why the key is blocked, if it is.
    pub(crate) blocked: Option<String>,
    /// The wait that holds the key's lease, if one does.
    pub(crate) hold: Option<Task>,
    /// What that wait is for, by the order in which its parts began.
    pub(crate) held_for: BTreeMap<u64, String>,
}

impl Waiting {
    pub(crate) fn report(&self, now: Time) -> Option<Wait> {
        let what = self.held_for.values().next().or(self.blocked.as_ref())?;
        Some(Wait { waited: now - self.since, what: what.clone() })
    }
}

pub(crate) struct Waits<K> {
    hasher: Hasher,
    keys: OrderedMap<K, Waiting>,
    /// Reports the long waits, for as long as there are any waits.
    pub(crate) reminder: Option<Task>,
}

impl<K: Key> Waits<K> {
    pub(crate) fn new() -> Self {
        Self { hasher: Hasher::new(), keys: OrderedMap::default(), reminder: None }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &Waiting)> {
        self.keys.iter().map(|(key, waiting)| (&key.key, waiting))
    }

    pub(crate) fn get(&self, key: &K) -> Option<&Waiting> {
        self.keys.get(self.hasher.hash(key))
    }

    /// Changes the key's entry, which begins at `since` if it is new. An entry that is left with
    /// nothing to wait for is removed.
    pub(crate) fn update<R>(
        &mut self,
        key: &K,
        since: Time,
        update: impl FnOnce(&mut Waiting) -> R,
    ) -> R {
        let mut waiting = self.remove(key).unwrap_or(Waiting {
            since,
            blocked: None,
            hold: None,
            held_for: BTreeMap::new(),
        });
        let result = update(&mut waiting);
        if waiting.blocked.is_some() || waiting.hold.is_some() {
            self.keys.push(self.hasher.hash(key).cloned(), waiting);
        }
        result
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<Waiting> {
        if self.keys.is_empty() {
            return None;
        }
        self.keys.remove(self.hasher.hash(key)).map(|(_, waiting)| waiting)
    }

    /// Takes every task, to be dropped after unlocking. The blocked keys stay.
    pub(crate) fn take_tasks(&mut self) -> Vec<Task> {
        let keys: Vec<K> = self.iter().map(|(key, _)| key.clone()).collect();
        let mut tasks = Vec::from_iter(self.reminder.take());
        for key in &keys {
            tasks.extend(self.update(key, Time::START, |waiting| waiting.hold.take()));
        }
        tasks
    }
}
