//! The part of a store that one source fills. A store that is not split has a single partition.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use super::Notice;
use super::expectations::Expectations;
use super::refusals::Refusals;
use super::sources::SourceState;
use crate::status::Phase;
use crate::store::Sweep;
use crate::token::{Token, TokenBits};
use crate::util::hash::Hashed;
use crate::util::map::{Grouped, OrderedMap};

/// Identifies a partition. A partition that is removed and added again gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionId(NonZeroU32);

impl PartitionId {
    /// The id of the first partition, which is the only partition of a store that is not split.
    pub(crate) const FIRST: Self = Self(NonZeroU32::MIN);

    pub(super) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub(super) fn get(self) -> u64 {
        self.0.get().into()
    }
}

/// Identifies a list. A partition's lists are numbered in the order in which they begin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ListId(u64);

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

impl Origin {
    #[inline]
    pub(crate) fn of(list: Option<ListId>) -> Self {
        if list.is_some() { Self::List } else { Self::Live }
    }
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

impl Grouped for Mark {
    fn group(&self) -> u64 {
        self.partition.get()
    }
}

struct OpenList<K> {
    freshness: Freshness,
    /// The latest request to catch up when the list began.
    request: u64,
    /// The identities that were deleted since the list began.
    deleted: OrderedMap<K, Identities>,
    /// How many of the partition's objects have not been listed or written since the list began.
    unseen: usize,
    /// How many of its items had no key, which withholds the sweep.
    unkeyable: usize,
    /// How many objects its sweep has deleted.
    tombstones: usize,
}

/// A set of identities, which nearly always has one member.
struct Identities(Token, BTreeSet<TokenBits>);

impl Identities {
    fn any_matches(&self, identity: Token) -> bool {
        self.0.matches(identity)
            || [identity, Token::NONE].iter().any(|token| self.1.contains(&token.bits()))
    }
}

/// The facts about a partition that the store counts, or of which it notifies observers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Summary {
    pub(super) is_synced: bool,
    pub(super) is_stopped: bool,
    /// Whether no read could have a doubt about the partition.
    pub(super) is_settled: bool,
    pub(super) is_current: bool,
    has_unkeyable: bool,
    answered: u64,
}

impl Summary {
    /// Returns `true` if the partition may now answer a read that it could not answer `before`.
    pub(super) fn is_better_than(self, before: Self) -> bool {
        (self.is_synced && !before.is_synced)
            || (self.is_current && !before.is_current)
            || (!self.has_unkeyable && before.has_unkeyable)
            || self.answered > before.answered
    }
}

pub(super) struct Partition<K> {
    pub(super) id: PartitionId,
    pub(super) name: Arc<str>,
    pub(super) source: SourceState,
    pub(super) refusals: Refusals<K>,
    pub(super) expectations: Expectations<K>,
    #[cfg(feature = "controller")]
    pub(super) live_reader: Option<crate::store::LiveReader<K>>,
    /// The summary that the store last took account of.
    pub(super) counted: Summary,
    pub(super) len: usize,
    /// How many lists have begun.
    lists: u64,
    open_list: Option<OpenList<K>>,
    pub(super) synced: bool,
}

impl<K> Partition<K> {
    pub(super) fn new(id: PartitionId, name: Arc<str>) -> Self {
        Self {
            id,
            name,
            source: SourceState::default(),
            refusals: Refusals::new(),
            expectations: Expectations::new(),
            #[cfg(feature = "controller")]
            live_reader: None,
            counted: Summary::default(),
            len: 0,
            lists: 0,
            open_list: None,
            synced: false,
        }
    }

    /// Returns `true` if the partition has synced and its source is not cut off.
    pub(super) fn is_current(&self) -> bool {
        self.synced && !self.source.is_cut_off()
    }

    pub(super) fn summary(&self) -> Summary {
        Summary {
            is_synced: self.synced,
            is_stopped: self.source.health().phase == Phase::Stopped,
            is_settled: self.is_current() && self.source.is_idle() && self.refusals.len() == 0,
            is_current: self.is_current(),
            has_unkeyable: self.refusals.has_unkeyable(),
            answered: self.source.answered(),
        }
    }

    #[cfg(feature = "controller")]
    pub(super) fn items_listed(&self) -> usize {
        self.open_list.as_ref().map_or(0, |list| self.len - list.unseen)
    }

    /// Begins a list, which overtakes any list that is open.
    pub(super) fn begin_list(&mut self, freshness: Freshness, request: u64) -> ListId {
        self.lists += 1;
        let (deleted, unseen) = (OrderedMap::default(), self.len);
        self.open_list =
            Some(OpenList { freshness, request, deleted, unseen, unkeyable: 0, tombstones: 0 });
        ListId(self.lists)
    }

    #[inline]
    pub(super) fn is_open(&self, list: ListId) -> bool {
        list.0 == self.lists && self.open_list.is_some()
    }

    pub(super) fn abandon_list(&mut self) {
        self.open_list = None;
    }

    pub(super) fn complete_list(&mut self, notices: &mut Vec<Notice<K>>) -> Option<Sweep> {
        let OpenList { freshness, request, unkeyable, tombstones, .. } = self.open_list.take()?;
        if freshness == Freshness::Newest {
            self.source.answer(request);
        }
        self.refusals.settle_before(self.epoch(Origin::List), notices);
        self.source.list_completed();
        self.synced = true;
        Some(if unkeyable == 0 {
            Sweep::Done { tombstones }
        } else {
            Sweep::Withheld { unkeyable }
        })
    }

    pub(super) fn note_unkeyable(&mut self) {
        if let Some(list) = &mut self.open_list {
            list.unkeyable += 1;
        }
    }

    /// Returns `true` if the open list's sweep has nothing more to delete.
    pub(super) fn is_swept(&self) -> bool {
        self.open_list.as_ref().is_none_or(|list| list.unseen == 0 || list.unkeyable > 0)
    }

    /// Counts an object that the open list's sweep deletes.
    pub(super) fn sweep(&mut self, mark: Mark) {
        self.leave(mark);
        if let Some(list) = &mut self.open_list {
            list.tombstones += 1;
        }
    }

    #[inline]
    pub(super) fn epoch(&self, origin: Origin) -> Epoch {
        Epoch(2 * self.lists + u64::from(origin == Origin::Live))
    }

    /// Returns how the object was last written, or `None` if that was before the latest list began.
    #[inline]
    pub(super) fn written_since_list(&self, mark: Mark) -> Option<Origin> {
        let is_it = |&origin: &Origin| mark.epoch == self.epoch(origin).0 as u32;
        [Origin::List, Origin::Live].into_iter().find(is_it).filter(|_| mark.partition == self.id)
    }

    /// Returns `true` if the object is this partition's, and was last written before the latest list
    /// began.
    #[inline]
    pub(super) fn is_unseen(&self, mark: Mark) -> bool {
        mark.partition == self.id && self.written_since_list(mark).is_none()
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
        let was_unseen = self.open_list.is_some() && self.is_unseen(mark);
        self.len -= usize::from(mark.partition == self.id);
        if let Some(list) = &mut self.open_list {
            list.unseen -= usize::from(was_unseen);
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
    /// Returns `true` if an item of the open list is older than a live write or delete of its key.
    #[inline]
    pub(super) fn is_outdated(&self, key: Hashed<&K>, identity: Token, mark: Option<Mark>) -> bool {
        let deleted = self.open_list.as_ref().and_then(|list| list.deleted.get(key));
        deleted.is_some_and(|identities| identities.any_matches(identity))
            || mark.and_then(|mark| self.written_since_list(mark)) == Some(Origin::Live)
    }

    pub(super) fn note_deleted(&mut self, key: &Hashed<K>, identity: Token) {
        let Some(OpenList { deleted, .. }) = &mut self.open_list else { return };
        match deleted.get_mut(key.as_ref()) {
            Some(Identities(first, _)) if *first == identity => {}
            Some(Identities(_, others)) => _ = others.insert(identity.bits()),
            None => deleted.push(key.clone(), Identities(identity, BTreeSet::new())),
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
        let list = partition.open_list.unwrap();
        assert_eq!(1 + list.deleted.get(key.as_ref()).unwrap().1.len(), 2);
    }
}
