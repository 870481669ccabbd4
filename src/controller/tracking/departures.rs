//! The objects that have left the primary store, until a run has cleaned up after them.

use std::collections::VecDeque;

use crate::delta::Deleted;
use crate::time::Time;
use crate::token::Token;
use crate::util::hash::{Hashed, Key};
use crate::util::map::OrderedMap;
use crate::util::sync::Mutex;
use crate::util::unwind::discard;

/// The reason why an object is no longer in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// The source has not been asked yet whether the object was deleted or only left its selection.
    Unchecked,
    Deleted,
    LeftSelection,
    /// The source cannot be asked. A clean-up could harm an object that exists, so none runs.
    Unknowable,
}

/// An object that has left the store, and that no run has cleaned up after yet.
pub(crate) struct Departure<T> {
    /// The last known state, or `None` if the key was triggered while the store had no object for
    /// it.
    pub(crate) last: Option<Deleted<T>>,
    pub(super) identity: Token,
    pub(crate) fate: Fate,
    /// The time from which a paused controller may forget this departure.
    pub(super) expires: Time,
    /// Whether another replica may have cleaned up, and gone on to the successor.
    pub(super) is_remembered: bool,
}

impl<T> Departure<T> {
    /// Returns `true` if the departed object has this identity. Without identities, it returns
    /// `false`.
    pub(super) fn is(&self, identity: Token) -> bool {
        identity.is_some() && identity == self.identity
    }
}

impl<T> Clone for Departure<T> {
    fn clone(&self) -> Self {
        Self { last: self.last.clone(), ..*self }
    }
}

/// The departures of each key, the oldest first. No object is dropped while they are locked.
pub(super) struct Departures<K, T>(Mutex<OrderedMap<K, VecDeque<Departure<T>>>>);

impl<K: Key, T> Departures<K, T> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(OrderedMap::default()))
    }

    pub(super) fn count(&self, key: Hashed<&K>) -> usize {
        self.0.lock().get(key).map_or(0, VecDeque::len)
    }

    pub(super) fn first(&self, key: Hashed<&K>) -> Option<Departure<T>> {
        self.0.lock().get(key)?.front().cloned()
    }

    pub(super) fn decide_first(&self, key: Hashed<&K>, fate: Fate) {
        if let Some(first) = self.0.lock().get_mut(key).and_then(VecDeque::front_mut) {
            first.fate = fate;
        }
    }

    pub(super) fn remember(&self, key: Hashed<&K>) {
        self.0.lock().get_mut(key).into_iter().flatten().for_each(|it| it.is_remembered = true);
    }

    pub(super) fn push(&self, key: Hashed<&K>, departure: Departure<T>) {
        let mut departures = self.0.lock();
        match departures.get_mut(key) {
            Some(queue) => queue.push_back(departure),
            None => departures.push(key.cloned(), VecDeque::from([departure])),
        }
    }

    /// Removes the key's oldest departure. Any others go behind those of all other keys.
    pub(super) fn pop(&self, key: Hashed<&K>) -> Option<Departure<T>> {
        let mut departures = self.0.lock();
        let (key, mut queue) = departures.remove(key)?;
        let first = queue.pop_front();
        if !queue.is_empty() {
            departures.push(key, queue);
        }
        first
    }

    /// Keeps only the latest departure of an object that leaves repeatedly, so that a paused
    /// controller's memory does not grow. The key's oldest departure stays, because a run may be
    /// handling it.
    pub(super) fn merge(&self, key: Hashed<&K>) {
        let earlier = self.0.lock().get_mut(key).and_then(|queue| {
            let earlier = queue.len().checked_sub(2).filter(|&position| position > 0)?;
            queue[earlier].is(queue.back()?.identity).then(|| queue.remove(earlier))
        });
        discard(earlier);
    }

    /// Returns the key that has had a departure for longest, if that one has expired.
    pub(super) fn expired(&self, now: Time) -> Option<Hashed<K>> {
        let departures = self.0.lock();
        let (key, queue) = departures.iter().next()?;
        (queue.front()?.expires <= now).then(|| key.clone())
    }
}

impl<K, T> Drop for Departures<K, T> {
    fn drop(&mut self) {
        let mut departures = std::mem::take(&mut *self.0.lock());
        while let Some((_, queue)) = departures.pop_front() {
            queue.into_iter().for_each(discard);
        }
    }
}
