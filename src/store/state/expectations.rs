//! Writes that were made at the source, and that a caller is waiting to see in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use super::sources::SourceState;
use crate::store::commit::Stored;
use crate::token::Token;
use crate::util::hash::Hashed;
use crate::wait::Wakers;

/// The condition that shows that the store has caught up with a write. A complete list that began
/// after the write always shows it too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Expected {
    /// The source has reached this version, or the key has it.
    Version(Box<str>),
    /// The key no longer has this identity.
    Deletion(Token),
    /// Only a list can show the write, because it is not known what was written.
    List,
}

impl Expected {
    /// Returns `true` if this stored state of the key shows the write.
    pub(super) fn is_shown_by<T>(&self, stored: Option<&Stored<T>>) -> bool {
        match self {
            Self::Version(version) => stored.is_some_and(|stored| {
                // The store's version function may give the same version as text or as a number.
                let number = version.parse::<u64>().ok().map(Token::from);
                let is_same = stored.version == Token::from(&**version);
                stored.version.is_some() && (is_same || number == Some(stored.version))
            }),
            Self::Deletion(identity) => stored.is_none_or(|it| !it.identity.matches(*identity)),
            Self::List => false,
        }
    }
}

struct Entry<K> {
    /// `None` if it is not known what was written.
    key: Option<Hashed<K>>,
    expected: Expected,
    /// How many lists had begun when the wait started.
    lists: u64,
    waker: Option<Waker>,
}

/// The unmet expectations of one partition, indexed so that a write checks only those it can meet.
pub(super) struct Expectations<K> {
    entries: BTreeMap<u64, Entry<K>>,
    /// The hash of each entry's key, with its id.
    by_key: BTreeSet<(u64, u64)>,
    /// Ids by the length and the text of their version, which is the order of decimal versions.
    by_version: BTreeSet<(usize, Box<str>, u64)>,
}

impl<K> Expectations<K> {
    pub(super) fn new() -> Self {
        Self { entries: BTreeMap::new(), by_key: BTreeSet::new(), by_version: BTreeSet::new() }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn insert(
        &mut self,
        id: u64,
        key: Option<Hashed<K>>,
        expected: Expected,
        lists: u64,
    ) {
        self.by_key.extend(key.as_ref().map(|key| (key.hash, id)));
        if let Expected::Version(version) = &expected {
            self.by_version.insert((version.len(), version.clone(), id));
        }
        self.entries.insert(id, Entry { key, expected, lists, waker: None });
    }

    /// Returns the expected condition and its waker, or `None` if the expectation has been met.
    pub(super) fn get_mut(&mut self, id: u64) -> Option<(&Expected, &mut Option<Waker>)> {
        self.entries.get_mut(&id).map(|entry| (&entry.expected, &mut entry.waker))
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Waker> {
        let Entry { key, expected, waker, .. } = self.entries.remove(&id)?;
        if let Some(key) = key {
            self.by_key.remove(&(key.hash, id));
        }
        if let Expected::Version(version) = expected {
            self.by_version.remove(&(version.len(), version, id));
        }
        waker
    }

    pub(super) fn wake_all(&mut self, woken: &mut Wakers) {
        woken.extend(self.entries.values_mut().filter_map(|entry| entry.waker.take()));
    }

    pub(super) fn key_changed<T>(
        &mut self,
        key: &Hashed<K>,
        stored: Option<&Stored<T>>,
        woken: &mut Wakers,
    ) where
        K: Eq,
    {
        let ids = self.by_key.range((key.hash, 0)..=(key.hash, u64::MAX)).map(|&(_, id)| id);
        let is_met = |entry: &Entry<K>| {
            entry.key.as_ref().is_some_and(|it| it.is(key)) && entry.expected.is_shown_by(stored)
        };
        self.meet(ids.filter(|id| self.entries.get(id).is_some_and(is_met)).collect(), woken);
    }

    pub(super) fn source_moved(&mut self, source: &SourceState, woken: &mut Wakers) {
        let Some(reached) = source.high_water() else { return };
        let bound = |id: u64| (reached.len(), Box::from(reached), id);
        let first = if source.will_reach(reached) { (0, Box::default(), 0) } else { bound(0) };
        let versions = self.by_version.range(first..=bound(u64::MAX));
        let met = versions.filter(|(_, version, _)| source.has_reached(version));
        self.meet(met.map(|&(_, _, id)| id).collect(), woken);
    }

    /// Meets the expectations that began before list number `list`, which is complete and had the
    /// source's newest state.
    pub(super) fn listed(&mut self, list: u64, woken: &mut Wakers) {
        let met = self.entries.iter().take_while(|(_, entry)| entry.lists < list);
        self.meet(met.map(|(&id, _)| id).collect(), woken);
    }

    fn meet(&mut self, ids: Vec<u64>, woken: &mut Wakers) {
        woken.extend(ids.into_iter().filter_map(|id| self.remove(id)));
    }
}
