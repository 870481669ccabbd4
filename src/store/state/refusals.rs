//! Refused objects, remembered until something settles them.

use std::borrow::Borrow;

use crate::status::Refusal;
use crate::store::state::objects::Mark;
use crate::token::Token;
use crate::util::hash::Hashed;
use crate::util::ordered_map::SeqMap;

/// What is known of an object that did not get into the store.
pub(crate) struct Rejection<K> {
    pub(crate) key: Option<Hashed<K>>,
    pub(crate) identity: Token,
    pub(crate) reason: String,
}

struct Doubt {
    mark: Mark,
    identity: Token,
    reason: String,
}

pub(crate) struct Doubts<K> {
    keyed: SeqMap<K, Doubt>,
    /// It could be about any key.
    unkeyable: Option<Doubt>,
}

impl<K> Doubts<K> {
    pub(crate) fn new() -> Self {
        Self { keyed: SeqMap::default(), unkeyable: None }
    }

    pub(crate) fn cover<Q: Eq + ?Sized>(&self, key: Hashed<&Q>) -> bool
    where
        K: Borrow<Q>,
    {
        self.unkeyable.is_some() || self.keyed.get(key).is_some()
    }

    /// A complete list settles every doubt from before it began.
    pub(crate) fn settle_before(&mut self, listed: Mark) {
        self.unkeyable.take_if(|doubt| doubt.mark < listed);
        self.keyed.rewind();
        while self.keyed.scan(|doubt| doubt.mark < listed).is_some() {}
    }
}

impl<K: Eq + Clone> Doubts<K> {
    pub(crate) fn raise(&mut self, Rejection { key, identity, reason }: Rejection<K>, mark: Mark) {
        let doubt = Doubt { mark, identity, reason };
        let Some(key) = key else {
            self.unkeyable = Some(doubt);
            return;
        };
        match self.keyed.get_mut(key.as_ref()) {
            Some(known) if known.mark > mark => {}
            Some(known) => *known = doubt,
            None => self.keyed.push(key, doubt),
        }
    }

    /// A good write settles a doubt, unless it is a list's and the doubt is about a newer state.
    #[inline]
    pub(crate) fn written(&mut self, key: Hashed<&K>, mark: Mark) {
        if self.keyed.get(key).is_some_and(|doubt| doubt.mark <= mark) {
            self.keyed.remove(key);
        }
    }

    /// A delete settles a doubt about its object. Says whether there was one.
    pub(crate) fn deleted(&mut self, key: Hashed<&K>, identity: Token) -> bool {
        self.keyed.get(key).is_some_and(|doubt| doubt.identity.matches(identity))
            && self.keyed.remove(key).is_some()
    }

    pub(crate) fn refusals(&self) -> Vec<Refusal<K>> {
        let keyed = self.keyed.iter().map(|(key, doubt)| (Some(key.key.clone()), doubt));
        let unkeyable = self.unkeyable.iter().map(|doubt| (None, doubt));
        keyed
            .chain(unkeyable)
            .map(|(key, doubt)| Refusal { key, reason: doubt.reason.clone() })
            .collect()
    }
}
