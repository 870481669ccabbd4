//! Triggers the keys of the primary store, and remembers the objects that have left it.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::filters::Filters;
use super::triggers::routine_reason;
use crate::controller::report::Reason;
use crate::controller::shared::{Shared, State};
use crate::delta::Deleted;
use crate::store::commit::{Change, Commit};
use crate::store::live_read::{LiveRead, ReadError};
use crate::store::observer::Observer;
use crate::store::{Doubt, DoubtCause, Notice, Reader};
use crate::time::Time;
use crate::token::Token;
use crate::util::hash::{Hashed, Key};
use crate::util::map::OrderedMap;
use crate::util::sync::Mutex;
use crate::util::unwind::{catch, discard};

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
    identity: Token,
    pub(crate) fate: Fate,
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
pub(crate) enum Subject<T> {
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
pub(crate) enum Next<T> {
    Run(Subject<T>),
    /// Ask the source whether the object still exists.
    Check,
    /// The key's partition has been removed.
    Forget,
}

pub(crate) struct Primary<K: Key, T> {
    shared: Weak<Shared<K>>,
    pub(crate) store: Reader<K, T>,
    filters: Filters<T>,
    paused_deletion_ttl: Duration,
    /// The departures of each key, the oldest first. They are recorded under the store's lock, so a
    /// run that sees an object missing or replaced also sees its departure.
    departures: Mutex<OrderedMap<K, VecDeque<Departure<T>>>>,
}

impl<K: Key, T> Primary<K, T> {
    pub(crate) fn new(
        shared: &Arc<Shared<K>>,
        store: Reader<K, T>,
        filters: Filters<T>,
        paused_deletion_ttl: Duration,
    ) -> Self {
        let departures = Mutex::new(OrderedMap::default());
        Self { shared: Arc::downgrade(shared), store, filters, paused_deletion_ttl, departures }
    }

    /// Returns the key's next step, or the reason why the store cannot tell the state of its object.
    pub(crate) fn next(&self, key: &K, since: u64) -> Result<Next<T>, Doubt> {
        let key = self.store.hasher().hash(key);
        let (stored, doubt) = loop {
            // Reading the store first ensures that each change it shows is already in the
            // departures.
            let read = self.store.read_key(key, since);
            let Some(departure) = self.first_departure(key) else { break read };
            if let Some(next) = self.next_for(key, departure) {
                return Ok(next);
            }
            self.finish_departure(key.key);
        };
        match (stored, doubt.as_ref().map(|doubt| doubt.cause)) {
            (Some(stored), None | Some(DoubtCause::Disconnected | DoubtCause::Unkeyable)) => {
                Ok(Next::Run(Subject::Object(stored.object)))
            }
            (_, Some(DoubtCause::Removed)) => Ok(Next::Forget),
            (None, None) if self.store.has_selector(key.key) => {
                self.note(key, None, Token::NONE, Fate::Unchecked);
                Ok(Next::Check)
            }
            _ => doubt.map_or(Ok(Next::Run(Subject::Absent)), Err),
        }
    }

    /// Sets the fate of the key's oldest departure from a live read, and returns that fate.
    pub(crate) fn checked(&self, key: &K, live: &LiveRead) -> Option<Fate> {
        let key = self.store.hasher().hash(key);
        let first = self.first_departure(key)?;
        let was_deleting = || {
            let last = self.store.metadata(first.last.as_ref()?.last_known())?;
            last.deletion
        };
        let fate = match live {
            Ok(Some(live)) if live.identity.matches(first.identity) => Fate::LeftSelection,
            Ok(_) => Fate::Deleted,
            Err(ReadError::Failed(_)) => Fate::Unchecked,
            // A deletion that has begun cannot be undone.
            Err(ReadError::Impossible(_)) => match catch(was_deleting) {
                Ok(Some(_)) => Fate::Deleted,
                _ => Fate::Unknowable,
            },
        };
        discard(first);
        self.departures.lock().get_mut(key)?.front_mut()?.fate = fate;
        Some(fate)
    }

    /// Triggers the keys whose objects were refused before the controller started.
    pub(crate) fn trigger_refused(&self, shared: &Shared<K>) {
        for key in self.store.refusals().into_iter().filter_map(|refusal| refusal.key) {
            if self.store.refusal_of(&key).is_some() {
                shared.trigger(key, &Reason::FirstList);
            }
        }
    }

    /// Forgets the key's oldest departure. Returns the reason to run again at once, if there is
    /// one.
    pub(crate) fn finish_departure(&self, key: &K) -> Option<Reason> {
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
    pub(crate) fn has_successor(&self, key: &K) -> bool {
        let hashed = self.store.hasher().hash(key);
        let has_more = self.departures.lock().get(hashed).is_some_and(|queue| queue.len() > 1);
        has_more || self.store.get(key).is_some()
    }

    /// Returns the next step for a departure, or `None` if the object is back and needs no
    /// clean-up.
    fn next_for(&self, key: Hashed<&K>, mut departure: Departure<T>) -> Option<Next<T>> {
        let (stored, _) = self.store.read_key(key, 0);
        if stored.as_ref().is_some_and(|new| departure.last.is_none() || departure.is(new.identity))
        {
            discard(departure);
            return None;
        }
        if departure.fate == Fate::Unchecked {
            if stored.is_none() {
                return Some(Next::Check);
            }
            departure.fate = Fate::Deleted;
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
        let (key, queue) = departures.iter().next().filter(|_| state.lifecycle.is_paused)?;
        if now < queue.front()?.expires
            || state.running.values().any(|running| running.run.key == key.key)
        {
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
            Change::Deleted { old, gone } if !gone.is_unwatched() => (
                old,
                gone.clone(),
                if commit.is_selected { Fate::Unchecked } else { Fate::Deleted },
            ),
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
            change if self.filters.hide(&self.store, change) => return,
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

    /// A key whose object is refused runs no handler. It is triggered so that it waits, and so that
    /// `explain` says why.
    fn notified(&self, notice: &Notice<K>) {
        if let (Notice::Refused(key), Some(shared)) = (notice, self.shared.upgrade()) {
            shared.trigger(key.key.clone(), &Reason::Updated);
        }
    }
}

impl<K: Key, T> Drop for Primary<K, T> {
    fn drop(&mut self) {
        let mut departures = std::mem::take(&mut *self.departures.lock());
        while let Some((_, queue)) = departures.pop_front() {
            queue.into_iter().for_each(discard);
        }
    }
}
