//! Refused objects, which are remembered until a later write, delete or list clears them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Notice;
use super::partition::Epoch;
use crate::status::Refusal;
use crate::token::{Token, TokenBits};
use crate::util::hash::Hashed;
use crate::util::map::OrderedMap;

/// What the store records of an object that it has refused.
#[derive(Clone, Debug)]
pub(crate) struct RefusalRecord<K> {
    pub(crate) key: Option<Hashed<K>>,
    pub(crate) identity: Token,
    #[cfg_attr(not(feature = "controller"), expect(dead_code))]
    pub(crate) version: Token,
    /// The identity of the object's owner, which is [`Token::NONE`] if it has none. It is `None` if
    /// that is not known.
    pub(crate) owner: Option<Token>,
    /// Whether the key belongs to another partition, so that this one lacks nothing.
    pub(crate) is_misplaced: bool,
    pub(crate) reason: String,
    /// The key and the reason, in words.
    pub(crate) description: Arc<str>,
}

impl<K> RefusalRecord<K> {
    pub(crate) fn new(key: Option<Hashed<K>>, reason: String) -> Self {
        let (identity, version, description) = (Token::NONE, Token::NONE, Arc::default());
        Self { key, identity, version, owner: None, is_misplaced: false, reason, description }
    }

    fn owner(&self) -> Option<TokenBits> {
        self.owner.map(Token::bits)
    }
}

struct Entry<K> {
    epoch: Epoch,
    record: RefusalRecord<K>,
}

/// The hash of a refused object's key, if it has one, and the refusal in words.
pub(super) type Found<'a> = (Option<u64>, &'a Arc<str>);

pub(super) struct Refusals<K> {
    keyed: OrderedMap<K, Entry<K>>,
    /// The keys of the objects that belong in this partition, by their owners and hashes.
    by_owner: BTreeMap<(Option<TokenBits>, u64), Hashed<K>>,
    /// The latest refusal without a key, which could concern any key.
    unkeyable: Option<Entry<K>>,
}

impl<K> Refusals<K> {
    pub(super) fn new() -> Self {
        Self { keyed: OrderedMap::default(), by_owner: BTreeMap::new(), unkeyable: None }
    }

    pub(super) fn len(&self) -> usize {
        self.keyed.len() + usize::from(self.has_unkeyable())
    }

    pub(super) fn has_unkeyable(&self) -> bool {
        self.unkeyable.is_some()
    }

    pub(super) fn oldest(&self) -> Option<&Arc<str>> {
        self.keyed.front().or(self.unkeyable.as_ref()).map(|entry| &entry.record.description)
    }

    /// Clears every refusal from before a list began. Called when that list is complete.
    pub(super) fn settle_before(&mut self, listed: Epoch, notices: &mut Vec<Notice<K>>) {
        self.unkeyable.take_if(|entry| entry.epoch < listed);
        for (key, entry) in self.keyed.iter().filter(|(_, entry)| entry.epoch < listed) {
            self.by_owner.remove(&(entry.record.owner(), key.hash));
            notices.push(Notice::RefusalEnded(key.hash));
        }
        self.keyed.retain(|entry| entry.epoch >= listed);
    }
}

impl<K: Eq + Clone> Refusals<K> {
    /// Returns a refusal that could concern `key`.
    pub(super) fn of_key(&self, key: Hashed<&K>) -> Option<Found<'_>> {
        let keyed = self.keyed.get(key).map(|entry| (Some(key.hash), &entry.record.description));
        keyed.or_else(|| Some((None, &self.unkeyable.as_ref()?.record.description)))
    }

    #[cfg(feature = "controller")]
    pub(super) fn version_of(&self, key: Hashed<&K>) -> Option<Token> {
        self.keyed.get(key).map(|entry| entry.record.version)
    }

    /// Returns a refusal of an object that could have this owner, and a key that `includes` accepts.
    #[cfg(feature = "controller")]
    pub(super) fn first_in(
        &self,
        owner: Option<Token>,
        includes: &dyn Fn(&K) -> bool,
    ) -> Option<Found<'_>> {
        let of = |owner: Option<TokenBits>| self.by_owner.range((owner, 0)..=(owner, u64::MAX));
        let is_included = |(_, key): &(_, &Hashed<K>)| includes(&key.key);
        let found = match owner {
            Some(owner) => of(None).chain(of(Some(owner.bits()))).find(is_included),
            None => self.by_owner.iter().find(is_included),
        };
        if let Some((_, key)) = found {
            return self.of_key(key.as_ref());
        }
        let entry = self.unkeyable.as_ref()?;
        Some((None, &entry.record.description))
    }

    pub(super) fn insert(
        &mut self,
        record: RefusalRecord<K>,
        epoch: Epoch,
        notices: &mut Vec<Notice<K>>,
    ) {
        let (key, entry) = (record.key.clone(), Entry { epoch, record });
        let Some(key) = key else {
            self.unkeyable = Some(entry);
            return;
        };
        let (owner, is_misplaced) = (entry.record.owner(), entry.record.is_misplaced);
        match self.keyed.get_mut(key.as_ref()) {
            Some(known) if known.epoch > epoch => return,
            Some(known) => {
                let old = std::mem::replace(known, entry);
                if (old.record.owner(), &old.record.reason) == (owner, &known.record.reason) {
                    return;
                }
                self.by_owner.remove(&(old.record.owner(), key.hash));
                notices.push(Notice::RefusalEnded(key.hash));
            }
            None => self.keyed.push(key.clone(), entry),
        }
        if !is_misplaced {
            self.by_owner.insert((owner, key.hash), key.clone());
            notices.push(Notice::Refused(key));
        }
    }

    /// Clears the key's refusal after a successful write, unless the write is a list's item and the
    /// refusal concerns a newer state. Returns `true` if it cleared one.
    #[inline]
    pub(super) fn written(
        &mut self,
        key: &Hashed<K>,
        epoch: Epoch,
        notices: &mut Vec<Notice<K>>,
    ) -> bool {
        !self.keyed.is_empty() && self.clear_if(key, |entry| entry.epoch <= epoch, notices)
    }

    /// Clears the refusal of a deleted object. Returns `true` if there was such a refusal.
    pub(super) fn deleted(
        &mut self,
        key: &Hashed<K>,
        identity: Token,
        notices: &mut Vec<Notice<K>>,
    ) -> bool {
        self.clear_if(key, |entry| entry.record.identity.matches(identity), notices)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Refusal<K>> {
        let all = self.keyed.iter().map(|(_, entry)| entry).chain(&self.unkeyable);
        all.map(|Entry { record, .. }| Refusal {
            key: record.key.clone().map(|key| key.key),
            reason: record.reason.clone(),
        })
    }

    /// Tells those who wait for these refusals that they are gone, along with their partition.
    pub(super) fn end_all(&self, notices: &mut Vec<Notice<K>>) {
        notices.extend(self.by_owner.keys().map(|&(_, hash)| Notice::RefusalEnded(hash)));
    }

    #[inline(never)]
    fn clear_if(
        &mut self,
        key: &Hashed<K>,
        is_over: impl FnOnce(&Entry<K>) -> bool,
        notices: &mut Vec<Notice<K>>,
    ) -> bool {
        let Some(entry) = self.keyed.get(key.as_ref()).filter(|entry| is_over(entry)) else {
            return false;
        };
        self.by_owner.remove(&(entry.record.owner(), key.hash));
        notices.push(Notice::RefusalEnded(key.hash));
        self.keyed.remove(key.as_ref()).is_some()
    }
}
