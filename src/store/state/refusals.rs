//! Refused objects, which are remembered until a later write, delete or list clears them.

use std::borrow::Borrow;

use super::partition::Epoch;
use crate::status::Refusal;
use crate::token::Token;
use crate::util::hash::Hashed;
use crate::util::map::OrderedMap;

/// What is known about an object that the store refused.
pub(crate) struct Rejection<K> {
    pub(crate) key: Option<Hashed<K>>,
    pub(crate) identity: Token,
    pub(crate) reason: String,
}

struct RefusedEntry {
    epoch: Epoch,
    identity: Token,
    reason: String,
}

pub(super) struct Refusals<K> {
    keyed: OrderedMap<K, RefusedEntry>,
    /// The latest refusal without a key, which could concern any key.
    unkeyable: Option<RefusedEntry>,
}

impl<K> Refusals<K> {
    pub(super) fn new() -> Self {
        Self { keyed: OrderedMap::default(), unkeyable: None }
    }

    pub(super) fn cover<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> bool
    where
        K: Borrow<Q>,
    {
        self.unkeyable.is_some() || self.keyed.get(key).is_some()
    }

    /// Clears every refusal from before a list began. Called when that list is complete.
    pub(super) fn settle_before(&mut self, listed: Epoch) {
        self.unkeyable.take_if(|refusal| refusal.epoch < listed);
        self.keyed.retain(|refusal| refusal.epoch >= listed);
    }
}

impl<K: Eq + Clone> Refusals<K> {
    pub(super) fn insert(
        &mut self,
        Rejection { key, identity, reason }: Rejection<K>,
        epoch: Epoch,
    ) {
        let refusal = RefusedEntry { epoch, identity, reason };
        let Some(key) = key else {
            self.unkeyable = Some(refusal);
            return;
        };
        match self.keyed.get_mut(key.as_ref()) {
            Some(known) if known.epoch > epoch => {}
            Some(known) => *known = refusal,
            None => self.keyed.push(key, refusal),
        }
    }

    /// Clears the key's refusal after a successful write, unless the write is a list's item and the
    /// refusal concerns a newer state.
    #[inline]
    pub(super) fn written(&mut self, key: Hashed<&K>, epoch: Epoch) {
        if self.keyed.get(key).is_some_and(|refusal| refusal.epoch <= epoch) {
            self.keyed.remove(key);
        }
    }

    /// Clears the refusal of a deleted object. Returns `true` if there was such a refusal.
    pub(super) fn deleted(&mut self, key: Hashed<&K>, identity: Token) -> bool {
        self.keyed.get(key).is_some_and(|refusal| refusal.identity.matches(identity))
            && self.keyed.remove(key).is_some()
    }

    pub(super) fn contains(&self, key: Hashed<&K>) -> bool {
        self.keyed.get(key).is_some()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Refusal<K>> {
        let keyed = self.keyed.iter().map(|(key, refusal)| (Some(key.key.clone()), refusal));
        let unkeyable = self.unkeyable.iter().map(|refusal| (None, refusal));
        keyed.chain(unkeyable).map(|(key, refusal)| Refusal { key, reason: refusal.reason.clone() })
    }
}
