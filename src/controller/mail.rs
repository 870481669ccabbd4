//! The keys that one replica names for another to run.

use std::collections::{BTreeMap, BTreeSet};

/// More triggers than this for one controller become one trigger of all its keys.
const MAX_TRIGGERS: usize = 100;

/// The room for clean-ups. An object's annotations can have 256 KiB in all.
const MAX_BYTES: usize = 192 * 1024;

/// The keys of one shard, as text, by the name of their controller. Its size is bounded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "manager", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Mail(pub(crate) BTreeMap<String, Keys>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "manager", derive(serde::Serialize, serde::Deserialize), serde(default))]
pub(crate) struct Keys {
    /// Where every key is to run.
    pub(crate) all: Option<Scope>,
    pub(crate) triggers: BTreeSet<String>,
    /// Keys that may have no object, so that `all` would miss them. Each has the uids of the objects
    /// whose clean-ups the shard's last owner still owed, and whose successors it never handled.
    pub(crate) clean_ups: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "manager", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Scope {
    Shard,
    Everywhere,
}

impl Mail {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn count_clean_ups(&self) -> usize {
        self.0.values().map(|keys| keys.clean_ups.len()).sum()
    }

    /// Adds `other`, and returns how many of its clean-ups there was no room for.
    #[must_use]
    pub(crate) fn absorb(&mut self, other: Self) -> usize {
        let size = |key: &String, uids: &Vec<String>| {
            uids.iter().chain([key]).map(|text| text.len() + r#""":[],"#.len()).sum::<usize>()
        };
        let named = self.0.values().flat_map(|keys| &keys.clean_ups);
        let (mut bytes, mut lost) = (named.map(|(key, uids)| size(key, uids)).sum::<usize>(), 0);
        for (controller, new) in other.0 {
            let keys = self.0.entry(controller).or_default();
            // The triggers stay beside `all`, since another layout may have put them in the wrong shard.
            let fits = keys.triggers.union(&new.triggers).count() <= MAX_TRIGGERS;
            keys.all = keys.all.max(new.all).max((!fits).then_some(Scope::Shard));
            keys.triggers.extend(new.triggers.into_iter().filter(|_| fits));
            for (key, uids) in new.clean_ups {
                if !uids.is_empty() || !keys.clean_ups.contains_key(&key) {
                    bytes += size(&key, &uids);
                    lost += usize::from(bytes > MAX_BYTES);
                    keys.clean_ups.extend((bytes <= MAX_BYTES).then_some((key, uids)));
                }
            }
        }
        lost
    }

    /// Makes it fit for an owner whose shard has other keys than the one that it was meant for.
    pub(crate) fn for_another_shard(mut self) -> Self {
        let wholesale = self.0.values_mut().filter(|keys| keys.all.is_some());
        wholesale.for_each(|keys| keys.all = Some(Scope::Everywhere));
        self
    }

    /// Drops the uids, once another replica may have handled a successor.
    pub(crate) fn in_doubt(mut self) -> Self {
        self.0.values_mut().flat_map(|keys| keys.clean_ups.values_mut()).for_each(Vec::clear);
        self
    }
}

#[cfg(all(test, not(deltafifo_loom)))]
impl Mail {
    /// Each of these clean-ups takes 46 bytes with its uid, and 37 without.
    pub(crate) fn owing(keys: std::ops::Range<usize>) -> Self {
        let clean_ups = keys.map(|key| (format!("{key:031}"), vec!["uid".to_owned()])).collect();
        Self([("controller".to_owned(), Keys { clean_ups, ..Keys::default() })].into())
    }

    /// Returns as much as there is room for.
    pub(crate) fn bounded(self) -> Self {
        let mut bounded = Self::default();
        _ = bounded.absorb(self);
        bounded
    }
}

#[cfg(all(test, not(deltafifo_loom)))]
mod tests {
    use super::*;

    #[test]
    fn clean_ups_fill_the_room_and_no_more() {
        assert_eq!(Mail::owing(0..10_000).bounded().count_clean_ups(), MAX_BYTES / 46);
    }

    #[test]
    fn a_key_keeps_its_uids_in_whichever_order_it_is_named() {
        let (sure, in_doubt) = (Mail::owing(0..1), Mail::owing(0..1).in_doubt());
        for (mut first, second) in [(sure.clone(), in_doubt.clone()), (in_doubt, sure.clone())] {
            assert_eq!((first.absorb(second), first), (0, sure.clone()));
        }
    }
}
