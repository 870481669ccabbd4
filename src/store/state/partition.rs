//! The part of a store that one source fills. A store that is not split has a single partition.

use std::num::NonZeroU32;
use std::sync::Arc;

use smallvec::SmallVec;

use super::expectations::Expectations;
use super::refusals::Refusals;
use super::sources::SourceState;
use crate::token::Token;
use crate::util::hash::Hashed;
use crate::util::map::OrderedMap;
use crate::wait::Wakers;

/// Identifies a partition. A partition that is removed and added again gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionId(NonZeroU32);

impl PartitionId {
    /// The id of the first partition, which is the only partition of a store that is not split.
    pub(crate) const FIRST: Self = Self(NonZeroU32::MIN);

    pub(super) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub(super) fn get(self) -> u32 {
        self.0.get()
    }
}

/// Identifies a list. A partition's lists are numbered in the order in which they begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ListId {
    pub(super) partition: PartitionId,
    number: u64,
}

/// How new a list is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// The list includes every write that was made before it began.
    Newest,
    /// The list may come from a replica that lags.
    NotOlderThanSeen,
}

/// Whether an object came from a list, or from a live write such as a watch event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    List,
    Live,
}

/// When and how a key was last written. A list's items have a higher epoch than everything before
/// the list began, and live writes since then have a higher epoch still.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Epoch(u64);

/// A stored object's partition and the low bits of its epoch, which are only compared for equality.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub(super) partition: PartitionId,
    epoch: u32,
}

struct OpenList<K> {
    freshness: Freshness,
    /// The number of the latest list request when the list began.
    request: u64,
    /// The identities that were deleted since the list began.
    deleted: OrderedMap<K, SmallVec<[Token; 1]>>,
    /// How many of the partition's objects have not been listed or written since the list began.
    unseen: usize,
}

pub(super) struct Partition<K> {
    pub(super) id: PartitionId,
    pub(super) name: Arc<str>,
    pub(super) source: SourceState,
    pub(super) refusals: Refusals<K>,
    pub(super) expectations: Expectations<K>,
    len: usize,
    /// How many lists have begun.
    lists: u64,
    open_list: Option<OpenList<K>>,
    synced: bool,
    /// The latest request that a complete list has answered.
    answered: u64,
}

impl<K> Partition<K> {
    pub(super) fn new(id: PartitionId, name: Arc<str>) -> Self {
        Self {
            id,
            name,
            source: SourceState::default(),
            refusals: Refusals::new(),
            expectations: Expectations::new(),
            len: 0,
            lists: 0,
            open_list: None,
            synced: false,
            answered: 0,
        }
    }

    pub(super) fn has_synced(&self) -> bool {
        self.synced
    }

    /// Returns `true` if the partition has synced and its source is not cut off.
    pub(super) fn is_current(&self) -> bool {
        self.synced && !self.source.is_cut_off()
    }

    /// Returns `true` if a list that began after `request` is complete, or there is no source.
    pub(super) fn has_listed_since(&self, request: u64) -> bool {
        self.answered >= request || self.source.is_absent()
    }

    pub(super) fn lists(&self) -> u64 {
        self.lists
    }

    /// Begins a list, which overtakes any list that is open.
    pub(super) fn begin_list(&mut self, freshness: Freshness, request: u64) -> ListId {
        self.lists += 1;
        self.open_list =
            Some(OpenList { freshness, request, deleted: OrderedMap::default(), unseen: self.len });
        ListId { partition: self.id, number: self.lists }
    }

    #[inline]
    pub(super) fn is_open(&self, list: ListId) -> bool {
        list.number == self.lists && self.open_list.is_some()
    }

    pub(super) fn abandon_list(&mut self) {
        self.open_list = None;
    }

    pub(super) fn complete_list(&mut self, woken: &mut Wakers) {
        if let Some(list) = self.open_list.take().filter(|list| list.freshness == Freshness::Newest)
        {
            self.answered = list.request;
            self.expectations.listed(self.lists, woken);
        }
        self.refusals.settle_before(self.epoch(Origin::List));
        self.source.list_completed();
        self.synced = true;
    }

    /// Returns `true` if the open list's sweep still has objects to delete.
    pub(super) fn has_unseen(&self) -> bool {
        self.open_list.as_ref().is_some_and(|list| list.unseen > 0)
    }

    #[inline]
    pub(super) fn epoch(&self, origin: Origin) -> Epoch {
        Epoch(2 * self.lists + u64::from(origin == Origin::Live))
    }

    /// Returns how the object was last written, or `None` if that was before the latest list began.
    #[inline]
    pub(super) fn heard_of(&self, mark: Mark) -> Option<Origin> {
        let is_it = |&origin: &Origin| mark.epoch == self.epoch(origin).0 as u32;
        [Origin::List, Origin::Live].into_iter().find(is_it).filter(|_| mark.partition == self.id)
    }

    /// Counts an object that enters the partition, and returns its mark.
    #[inline]
    pub(super) fn enter(&mut self, origin: Origin) -> Mark {
        self.len += 1;
        Mark { partition: self.id, epoch: self.epoch(origin).0 as u32 }
    }

    /// Counts an object that leaves the partition. An object that is left over from a removed
    /// partition was never counted, and is ignored.
    #[inline]
    pub(super) fn leave(&mut self, mark: Mark) {
        if mark.partition == self.id {
            let was_unseen = self.heard_of(mark).is_none();
            self.len -= 1;
            if let Some(list) = &mut self.open_list {
                list.unseen -= usize::from(was_unseen);
            }
        }
    }

    /// Updates the mark of a stored object that was listed or written again.
    #[inline]
    pub(super) fn renew(&mut self, mark: &mut Mark, origin: Origin) {
        self.leave(*mark);
        *mark = self.enter(origin);
    }
}

impl<K: Eq + Clone> Partition<K> {
    /// Returns `true` if this object was deleted since the open list began.
    #[inline]
    pub(super) fn was_deleted(&self, key: Hashed<&K>, identity: Token) -> bool {
        let identities = self.open_list.as_ref().and_then(|list| list.deleted.get(key));
        identities.is_some_and(|identities| identities.iter().any(|gone| gone.matches(identity)))
    }

    pub(super) fn note_deleted(&mut self, key: &Hashed<K>, identity: Token) {
        let Some(OpenList { deleted, .. }) = &mut self.open_list else { return };
        match deleted.get_mut(key.as_ref()) {
            Some(identities) if identities.contains(&identity) => {}
            Some(identities) => identities.push(identity),
            None => deleted.push(key.clone(), SmallVec::from_buf([identity])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delete_that_is_repeated_during_a_list_is_remembered_once() {
        let mut partition = Partition::new(PartitionId::FIRST, Arc::default());
        let key = Hashed { hash: 0, key: 0 };
        partition.begin_list(Freshness::Newest, 0);
        for identity in [1, 2, 1, 2] {
            partition.note_deleted(&key, identity.into());
        }
        assert_eq!(partition.open_list.unwrap().deleted.get(key.as_ref()).unwrap().len(), 2);
    }
}
