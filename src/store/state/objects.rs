//! The stored objects, and what a write, a delete or a list does to them.

use std::borrow::Borrow;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::fifo::pending::PendingDeltas;
use crate::fifo::pending::{After, PendingDelta};
use crate::status::{Refusal, Written};
use crate::store::state::refusals::{Refusals, Rejection};
use crate::token::Token;
use crate::util::deferred_drops::DeferredDrops;
use crate::util::hash::Hashed;
use crate::util::ordered_map::OrderedMap;

/// Lists are numbered as they begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ListId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    List,
    Live,
}

/// When and how a key was last heard of. Since a list began, its own items rank above all that
/// came before, and live writes rank above them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(u64);

/// One state of one object.
pub(crate) struct Stored<T> {
    pub(crate) object: Arc<T>,
    pub(crate) identity: Token,
    pub(crate) version: Token,
}

impl<T> Stored<T> {
    fn step(&self, before: Option<Arc<T>>, after: After) -> PendingDelta<T> {
        PendingDelta::new(before, after, Arc::clone(&self.object), self.identity)
    }

    pub(crate) fn added(&self) -> PendingDeltas<T> {
        PendingDeltas::one(self.step(None, After::Changed))
    }

    pub(crate) fn sync(&self) -> PendingDeltas<T> {
        PendingDeltas::one(self.step(Some(Arc::clone(&self.object)), After::Same))
    }

    fn tombstone(self) -> PendingDelta<T> {
        PendingDelta::new(
            Some(Arc::clone(&self.object)),
            After::Tombstone,
            self.object,
            self.identity,
        )
    }
}

struct Entry<T> {
    current: Stored<T>,
    epoch: Epoch,
}

pub(crate) struct Objects<K, T> {
    /// In the order in which the keys were first stored, which is the order of every walk.
    entries: OrderedMap<K, Entry<T>>,
    refusals: Refusals<K>,
    latest_list: ListId,
    /// While that list is open: the identities that were deleted since it began.
    deleted: Option<OrderedMap<K, SmallVec<[Token; 1]>>>,
}

impl<K, T> Objects<K, T> {
    pub(crate) fn new() -> Self {
        Self {
            entries: OrderedMap::default(),
            refusals: Refusals::new(),
            latest_list: ListId(0),
            deleted: None,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Hashed<K>, &Stored<T>)> {
        self.entries.iter().map(|(key, entry)| (key, &entry.current))
    }

    pub(crate) fn get<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> Option<&Stored<T>>
    where
        K: Borrow<Q>,
    {
        self.entries.get(key).map(|entry| &entry.current)
    }

    pub(crate) fn may_be_refused<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> bool
    where
        K: Borrow<Q>,
    {
        self.refusals.cover(key)
    }

    /// Overtakes any list that is open.
    pub(crate) fn begin_list(&mut self) -> ListId {
        self.latest_list.0 += 1;
        self.deleted = Some(OrderedMap::default());
        self.entries.rewind();
        self.latest_list
    }

    pub(crate) fn is_open(&self, list: ListId) -> bool {
        list == self.latest_list && self.deleted.is_some()
    }

    pub(crate) fn abandon_list(&mut self, list: ListId) {
        if self.is_open(list) {
            self.deleted = None;
        }
    }

    pub(crate) fn complete_list(&mut self) {
        self.deleted = None;
        self.refusals.settle_before(self.epoch(Origin::List));
    }

    /// One step of the open list's sweep: `None` at the end, else the tombstone that it made, if any.
    pub(crate) fn sweep(&mut self) -> Option<Option<(Hashed<K>, PendingDeltas<T>)>> {
        let listed = self.epoch(Origin::List);
        let unseen = self.entries.scan(|entry| entry.epoch < listed)?;
        Some(unseen.map(|(key, entry)| (key, PendingDeltas::one(entry.current.tombstone()))))
    }

    fn epoch(&self, origin: Origin) -> Epoch {
        Epoch(2 * self.latest_list.0 + u64::from(origin == Origin::Live))
    }
}

impl<K: Eq + Clone, T> Objects<K, T> {
    /// Stores an object. `None` if it is a list's item, and a live write has made it out of date.
    #[inline]
    pub(crate) fn put(
        &mut self,
        key: &Hashed<K>,
        new: Stored<T>,
        origin: Origin,
        drops: &mut DeferredDrops<T>,
    ) -> Option<(Written, Option<PendingDeltas<T>>)> {
        let epoch = self.epoch(origin);
        let deleted = origin == Origin::List && self.was_deleted(key.as_ref(), new.identity);
        let entry = match origin {
            Origin::List => self.entries.get_mut_in_sequence(key.as_ref()),
            Origin::Live => self.entries.get_mut(key.as_ref()),
        };
        if deleted || entry.as_ref().is_some_and(|entry| entry.epoch > epoch) {
            drops.put(new.object);
            return None;
        }
        self.refusals.written(key.as_ref(), epoch);

        let Some(entry) = entry else {
            let added = new.added();
            self.entries.push(key.clone(), Entry { current: new, epoch });
            return Some((Written::Added, Some(added)));
        };
        entry.epoch = epoch;
        let old = std::mem::replace(&mut entry.current, new);
        let new = &entry.current;
        let same_version =
            new.version.is_some() && (old.identity, old.version) == (new.identity, new.version);
        Some(if same_version || Arc::ptr_eq(&old.object, &new.object) {
            drops.put(old.object);
            (Written::Unchanged, None)
        } else if old.identity.matches(new.identity) {
            let updated = new.step(Some(old.object), After::Changed).was(old.identity);
            (Written::Updated, Some(PendingDeltas::one(updated)))
        } else {
            (
                Written::Replaced,
                Some(PendingDeltas::two(old.tombstone(), new.step(None, After::Changed))),
            )
        })
    }

    /// Deletes the object with this identity. Without its final state, that makes a tombstone.
    pub(crate) fn delete(
        &mut self,
        key: &Hashed<K>,
        identity: Token,
        mut final_state: Option<Arc<T>>,
        drops: &mut DeferredDrops<T>,
    ) -> Option<PendingDeltas<T>> {
        // If a refused object took the key over, the stored one went before it did.
        let was_successor = self.refusals.deleted(key.as_ref(), identity);
        let is_stored =
            self.get(key.as_ref()).is_some_and(|stored| stored.identity.matches(identity));
        if !is_stored && let Some(other) = final_state.take() {
            drops.put(other);
        }
        self.note_deleted(key, identity);
        if !is_stored && !was_successor {
            return None;
        }

        let (_, Entry { current, epoch }) = self.entries.remove(key.as_ref())?;
        if epoch == self.epoch(Origin::Live) {
            // The entry is what kept the list's item out.
            self.note_deleted(key, Token::NONE);
        } else if !is_stored {
            self.note_deleted(key, current.identity);
        }
        Some(PendingDeltas::one(match final_state {
            Some(object) => {
                PendingDelta::new(Some(current.object), After::Gone, object, current.identity)
            }
            None => current.tombstone(),
        }))
    }

    /// Remembers a refusal. The object exists, so the open list must not sweep its last good state.
    pub(crate) fn reject(&mut self, rejection: Rejection<K>, origin: Origin) {
        let (epoch, listed) = (self.epoch(origin), self.epoch(Origin::List));
        if let Some(key) = &rejection.key {
            if origin == Origin::List && self.was_deleted(key.as_ref(), rejection.identity) {
                return;
            }
            if let Some(entry) = self.entries.get_mut(key.as_ref()) {
                if entry.epoch > epoch {
                    return;
                }
                entry.epoch = entry.epoch.max(listed);
            }
        }
        self.refusals.raise(rejection, epoch);
    }

    pub(crate) fn refusals(&self) -> Vec<Refusal<K>> {
        self.refusals.refusals()
    }

    #[inline]
    fn was_deleted(&self, key: Hashed<&K>, identity: Token) -> bool {
        let identities = self.deleted.as_ref().and_then(|deleted| deleted.get(key));
        identities.is_some_and(|identities| identities.iter().any(|gone| gone.matches(identity)))
    }

    fn note_deleted(&mut self, key: &Hashed<K>, identity: Token) {
        let Some(deleted) = &mut self.deleted else { return };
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
        let (mut objects, key) = (Objects::<u8, ()>::new(), Hashed { hash: 0, key: 0 });
        objects.begin_list();
        for identity in [1, 2, 1, 2] {
            objects.delete(&key, identity.into(), None, &mut DeferredDrops::default());
        }
        assert_eq!(objects.deleted.unwrap().get(key.as_ref()).unwrap().len(), 2);
    }
}
