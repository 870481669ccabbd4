//! Triggers the keys of the primary store, and remembers the objects that have left it.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Reason;
use super::shared::{Shared, State};
use super::triggers::{Filter, Filtered, apply_filters, routine_reason};
use crate::delta::Deleted;
use crate::store::commit::{Change, Commit};
use crate::store::observer::Observer;
use crate::store::presence::PresenceCheck;
use crate::store::{Coverage, Reader, StoreStatus};
use crate::time::Time;
use crate::token::Token;
use crate::util::hash::{Hashed, Key};
use crate::util::map::OrderedMap;
use crate::util::sync::Mutex;
use crate::util::unwind::discard;

/// The reason why an object is no longer in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// The source has not been asked yet whether the object was deleted or only left its selection.
    Unchecked,
    Deleted,
    LeftSelection,
}

/// An object that has left the store, and that no run has cleaned up after yet.
pub(super) struct Departure<T> {
    /// The last known state, or `None` if the key was triggered while the store had no object for
    /// it.
    pub(super) last: Option<Deleted<T>>,
    identity: Token,
    pub(super) fate: Fate,
    /// The time from which a paused controller may forget this departure.
    expires: Time,
}

impl<T> Departure<T> {
    /// Returns `true` if the departed object has this identity. Without identities, it returns
    /// `false`.
    fn is(&self, identity: Token) -> bool {
        identity.is_some() && identity == self.identity
    }
}

impl<T> Clone for Departure<T> {
    fn clone(&self) -> Self {
        Self { last: self.last.clone(), ..*self }
    }
}

/// The object or the departure that a run has to handle.
pub(super) enum Subject<T> {
    Object(Arc<T>),
    Departed(Departure<T>),
    /// The key has no object, and no departure is recorded for it.
    Absent,
}

impl<T> Clone for Subject<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Object(object) => Self::Object(Arc::clone(object)),
            Self::Departed(departure) => Self::Departed(departure.clone()),
            Self::Absent => Self::Absent,
        }
    }
}

/// The next step for a key.
pub(super) enum Next<K, T> {
    Run(Subject<T>),
    /// Ask the source whether the object still exists.
    Check(PresenceCheck<K>),
}

pub(super) struct Primary<K: Key, T> {
    shared: Weak<Shared<K>>,
    pub(super) store: Reader<K, T>,
    filters: Vec<Filter<T>>,
    paused_deletion_ttl: Duration,
    /// The departures of each key, the oldest first. They are recorded under the store's lock, so a
    /// run that sees an object missing or replaced also sees its departure.
    departures: Mutex<OrderedMap<K, VecDeque<Departure<T>>>>,
}

impl<K: Key, T> Primary<K, T> {
    pub(super) fn new(
        shared: &Arc<Shared<K>>,
        store: Reader<K, T>,
        filters: Vec<Filter<T>>,
        paused_deletion_ttl: Duration,
    ) -> Self {
        let departures = Mutex::new(OrderedMap::default());
        Self { shared: Arc::downgrade(shared), store, filters, paused_deletion_ttl, departures }
    }

    /// Returns the key's next step, or `None` if the store cannot tell yet whether its object
    /// exists.
    pub(super) fn next(&self, key: &K, since: u64) -> Option<Next<K, T>> {
        let key = self.store.hasher().hash(key);
        let (stored, coverage) = loop {
            // Reading the store first ensures that each change it shows is already in the
            // departures.
            let read = self.store.read_key(key, since);
            let Some(departure) = self.first_departure(key) else { break read };
            if let Some(next) = self.next_for(key, departure) {
                return Some(next);
            }
            self.finish_departure(key.key);
        };
        match (stored, coverage) {
            (Some(stored), Coverage::Current | Coverage::Doubtful) => {
                Some(Next::Run(Subject::Object(stored.object)))
            }
            (None, Coverage::Current) => Some(match self.store.presence_check(key.key) {
                None => Next::Run(Subject::Absent),
                Some(check) => {
                    self.note(key, None, Token::NONE, Fate::Unchecked);
                    Next::Check(check)
                }
            }),
            _ => None,
        }
    }

    /// Sets the fate of the key's oldest departure. `present` is the identity of the object that
    /// the source now has under the key.
    pub(super) fn checked(&self, key: &K, present: Option<Token>) {
        let mut departures = self.departures.lock();
        if let Some(first) =
            departures.get_mut(self.store.hasher().hash(key)).and_then(VecDeque::front_mut)
        {
            let exists = present.is_some_and(|identity| identity.matches(first.identity));
            first.fate = if exists { Fate::LeftSelection } else { Fate::Deleted };
        }
    }

    /// Forgets the key's oldest departure. Returns the reason to run again at once, if there is
    /// one.
    pub(super) fn finish_departure(&self, key: &K) -> Option<Reason> {
        let key = self.store.hasher().hash(key);
        let mut departures = self.departures.lock();
        let queue = departures.get_mut(key)?;
        let (finished, has_more) = (queue.pop_front(), !queue.is_empty());
        if !has_more {
            departures.remove(key);
        }
        drop(departures);
        discard(finished);
        has_more
            .then_some(Reason::Deleted)
            .or_else(|| self.store.get(key.key).map(|_| Reason::Added))
    }

    /// Returns `true` if another object has had the key since its oldest departure.
    pub(super) fn has_successor(&self, key: &K) -> bool {
        let hashed = self.store.hasher().hash(key);
        let has_more = self.departures.lock().get(hashed).is_some_and(|queue| queue.len() > 1);
        has_more || self.store.get(key).is_some()
    }

    /// Returns the next step for a departure, or `None` if the object is back and needs no
    /// clean-up.
    fn next_for(&self, key: Hashed<&K>, mut departure: Departure<T>) -> Option<Next<K, T>> {
        let (stored, _) = self.store.read_key(key, 0);
        if stored.as_ref().is_some_and(|it| departure.last.is_none() || departure.is(it.identity)) {
            discard(departure);
            return None;
        }
        if departure.fate == Fate::Unchecked {
            match self.store.presence_check(key.key).filter(|_| stored.is_none()) {
                Some(check) => return Some(Next::Check(check)),
                None => departure.fate = Fate::Deleted,
            }
        }
        Some(Next::Run(Subject::Departed(departure)))
    }

    /// Keeps only the latest departure of an object that leaves repeatedly, so that a paused
    /// controller's memory does not grow. The key's oldest departure stays, because a run may be
    /// handling it.
    fn merge_departures(&self, key: Hashed<&K>) {
        let earlier = self.departures.lock().get_mut(key).and_then(|queue| {
            let earlier = queue.len().checked_sub(2).filter(|&position| position > 0)?;
            queue[earlier].is(queue.back()?.identity).then(|| queue.remove(earlier))
        });
        discard(earlier);
    }

    fn first_departure(&self, key: Hashed<&K>) -> Option<Departure<T>> {
        self.departures.lock().get(key)?.front().cloned()
    }

    /// Forgets the departures that have expired, if the controller is paused.
    fn expire_departures(&self, shared: &Shared<K>) {
        if self.paused_deletion_ttl == Duration::MAX {
            return;
        }
        let now = shared.clock.now();
        while let Some((key, expired)) = shared.state.read(|state| self.take_expired(state, now)) {
            discard(expired);
            let has_more = self.departures.lock().get(key.as_ref()).is_some();
            if !has_more && self.store.get(&key.key).is_none() {
                shared.forget(&key.key);
            }
        }
    }

    /// Removes the oldest departure if it has expired. The caller holds the controller's lock, so
    /// that no run can begin with that departure meanwhile.
    fn take_expired(&self, state: &State<K>, now: Time) -> Option<(Hashed<K>, Departure<T>)> {
        let mut departures = self.departures.lock();
        let (key, queue) = departures.iter().next().filter(|_| state.lifecycle.is_paused())?;
        if now < queue.front()?.expires || state.running.values().any(|it| it.run.key == key.key) {
            return None;
        }
        let (key, mut queue) = departures.pop_front()?;
        let expired = queue.pop_front()?;
        if !queue.is_empty() {
            departures.push(key.clone(), queue);
        }
        Some((key, expired))
    }

    fn note(&self, key: Hashed<&K>, last: Option<Deleted<T>>, identity: Token, fate: Fate) {
        let expires = self.store.clock().after(self.paused_deletion_ttl);
        let departure = Departure { last, identity, fate, expires };
        let mut departures = self.departures.lock();
        match departures.get_mut(key) {
            Some(queue) => queue.push_back(departure),
            None => departures.push(key.cloned(), VecDeque::from([departure])),
        }
    }
}

impl<K: Key, T: Send + Sync + 'static> Observer<K, T> for Primary<K, T> {
    fn record(&self, commit: &Commit<K, T>) {
        let (old, last, fate) = match &commit.change {
            Change::Deleted { old, gone } if !gone.is_unwatched() => {
                (old, gone.clone(), Fate::Unchecked)
            }
            Change::Replaced { old, .. } => {
                (old, Deleted::tombstone(Arc::clone(&old.object)), Fate::Deleted)
            }
            _ => return,
        };
        self.note(commit.key.as_ref(), Some(last), old.identity, fate);
    }

    fn committed(&self, commit: &Commit<K, T>) {
        let (Some(shared), key) = (self.shared.upgrade(), &commit.key) else { return };
        let reason = match &commit.change {
            Change::Deleted { gone, .. } if gone.is_unwatched() => {
                if self.first_departure(key.as_ref()).map(discard).is_none() {
                    shared.forget(&key.key);
                }
                return;
            }
            change if apply_filters(&self.store, &self.filters, change) == Filtered::Hidden => {
                return;
            }
            Change::Deleted { .. } | Change::Replaced { .. } => {
                self.merge_departures(key.as_ref());
                Reason::Deleted
            }
            Change::Added(_) => Reason::Added,
            _ => Reason::Updated,
        };
        let is_deletion = reason == Reason::Deleted;
        shared.trigger(key.key.clone(), &routine_reason(commit).unwrap_or(reason));
        if is_deletion {
            self.expire_departures(&shared);
        }
    }

    fn status_changed(&self, _: StoreStatus) {}
}

impl<K: Key, T> Drop for Primary<K, T> {
    fn drop(&mut self) {
        let mut departures = std::mem::take(&mut *self.departures.lock());
        std::iter::from_fn(|| departures.pop_front())
            .flat_map(|(_, queue)| queue)
            .for_each(discard);
    }
}
