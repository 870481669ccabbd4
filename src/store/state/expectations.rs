//! Writes that were made at the source, and that a caller is waiting to see in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use super::sources::SourceState;
use crate::token::Token;
use crate::util::hash::Hashed;
use crate::wait::Wakers;

/// The condition that shows that the store has seen a write. A source that has caught up since the
/// wait began always shows it too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Expected {
    /// The source has reached this version, or the key has it.
    Version(Box<str>),
    /// The key no longer has this identity.
    Deletion(Token),
    /// Only catching up can show the write, because it is not known what was written.
    CatchUp,
}

impl Expected {
    pub(super) fn version(&self) -> Option<&str> {
        let Self::Version(version) = self else { return None };
        Some(version)
    }

    pub(crate) fn is_version(&self, seen: Token) -> bool {
        self.version().is_some_and(|version| {
            // The store's version function may give the same version as text or as a number.
            let number = version.parse::<u64>().ok().map(Token::from);
            seen.is_some() && (seen == Token::from(version) || number == Some(seen))
        })
    }

    /// Returns `true` if the identity and the version that are stored under the key show the write.
    pub(super) fn is_shown_by(&self, stored: Option<(Token, Token)>) -> bool {
        match self {
            Self::Deletion(deleted) => {
                stored.is_none_or(|(identity, _)| !identity.matches(*deleted))
            }
            _ => stored.is_some_and(|(_, version)| self.is_version(version)),
        }
    }
}

struct Entry<K> {
    /// `None` if it is not known what was written.
    key: Option<Hashed<K>>,
    expected: Expected,
    waker: Option<Waker>,
    /// Whether the caller may be content with less, and so is woken by each change of the key.
    is_lenient: bool,
}

/// The number of the request to catch up that would meet an expectation, and a serial number.
pub(super) type EntryId = (u64, u64);

const FIRST: EntryId = (0, 0);
const LAST: EntryId = (u64::MAX, u64::MAX);

/// The unmet expectations of one partition, indexed so that a write checks only those it can meet.
pub(super) struct Expectations<K> {
    entries: BTreeMap<EntryId, Entry<K>>,
    /// The hash of each entry's key, with its id.
    by_key: BTreeSet<(u64, EntryId)>,
    /// Ids by the length and the text of their version, which is the order of decimal versions.
    by_version: BTreeSet<(usize, Box<str>, EntryId)>,
}

impl<K> Expectations<K> {
    pub(super) fn new() -> Self {
        Self { entries: BTreeMap::new(), by_key: BTreeSet::new(), by_version: BTreeSet::new() }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn insert(&mut self, id: EntryId, key: Option<Hashed<K>>, expected: Expected) {
        self.by_key.extend(key.as_ref().map(|key| (key.hash, id)));
        self.by_version.extend(expected.version().map(|text| (text.len(), text.into(), id)));
        self.entries.insert(id, Entry { key, expected, waker: None, is_lenient: false });
    }

    /// Returns the expected condition and its waker, or `None` if the expectation has been met.
    pub(super) fn get_mut(
        &mut self,
        id: EntryId,
        is_lenient: bool,
    ) -> Option<(&Expected, &mut Option<Waker>)> {
        let entry = self.entries.get_mut(&id)?;
        entry.is_lenient = is_lenient;
        Some((&entry.expected, &mut entry.waker))
    }

    pub(super) fn remove(&mut self, id: EntryId) -> Option<Waker> {
        let Entry { key, expected, waker, .. } = self.entries.remove(&id)?;
        if let Some(key) = key {
            self.by_key.remove(&(key.hash, id));
        }
        if let Some(version) = expected.version() {
            self.by_version.remove(&(version.len(), version.into(), id));
        }
        waker
    }

    pub(super) fn wake_all(&mut self, woken: &mut Wakers) {
        woken.extend(self.entries.values_mut().filter_map(|entry| entry.waker.take()));
    }

    pub(super) fn wake_catch_ups(&mut self, woken: &mut Wakers) {
        let catch_ups =
            self.entries.values_mut().filter(|entry| entry.expected == Expected::CatchUp);
        woken.extend(catch_ups.filter_map(|entry| entry.waker.take()));
    }

    /// Meets each expectation of `key` that `is_met` accepts.
    pub(super) fn key_changed(
        &mut self,
        key: &Hashed<K>,
        is_met: impl Fn(&Expected) -> bool,
        woken: &mut Wakers,
    ) where
        K: Eq,
    {
        let mut met = Vec::new();
        for (_, id) in self.by_key.range((key.hash, FIRST)..=(key.hash, LAST)) {
            let is_of_key =
                |entry: &&mut Entry<K>| entry.key.as_ref().is_some_and(|own| own.is(key));
            let Some(entry) = self.entries.get_mut(id).filter(is_of_key) else { continue };
            if is_met(&entry.expected) {
                met.push(*id);
            } else if entry.is_lenient {
                woken.extend(entry.waker.take());
            }
        }
        self.meet(met, woken);
    }

    /// Meets the expectations that the source has caught up with, or whose versions it has reached.
    pub(super) fn source_moved(&mut self, source: &SourceState, woken: &mut Wakers) {
        let answered = self.entries.range(..=(source.answered(), u64::MAX));
        self.meet(answered.map(|(&id, _)| id).collect(), woken);

        let Some(reached) = source.high_water() else { return };
        let bound = |id: EntryId| (reached.len(), Box::from(reached), id);
        let first =
            if source.will_reach(reached) { (0, Box::default(), FIRST) } else { bound(FIRST) };
        let versions = self.by_version.range(first..=bound(LAST));
        let met = versions.filter(|(_, version, _)| source.has_reached(version));
        self.meet(met.map(|&(_, _, id)| id).collect(), woken);
    }

    fn meet(&mut self, ids: Vec<EntryId>, woken: &mut Wakers) {
        woken.extend(ids.into_iter().filter_map(|id| self.remove(id)));
    }
}
