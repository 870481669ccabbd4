//! Triggers the keys of the primary store, and decides what each of their runs has to handle.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::departures::{Departure, Departures, Fate};
use super::filters::Filters;
use super::triggers::routine_reason;
use crate::controller::report::Reason;
use crate::controller::shared::{Shared, State};
use crate::delta::Deleted;
use crate::store::Observer;
use crate::store::live_read::{LiveRead, ReadError};
use crate::store::{Change, Commit};
use crate::store::{Doubt, DoubtCause, Notice, Reader};
use crate::token::Token;
use crate::util::hash::{Hashed, Key};
use crate::util::unwind::{catch, discard};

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
    /// How long a departure is kept while this controller does not run its key.
    pub(crate) deletion_ttl: Duration,
    /// They are recorded under the store's lock, so a run that sees an object missing or replaced
    /// also sees its departure.
    departures: Departures<K, T>,
}

impl<K: Key, T> Primary<K, T> {
    pub(crate) fn new(
        shared: &Arc<Shared<K>>,
        store: Reader<K, T>,
        filters: Filters<T>,
        deletion_ttl: Duration,
    ) -> Self {
        let departures = Departures::new();
        Self { shared: Arc::downgrade(shared), store, filters, deletion_ttl, departures }
    }

    /// Returns the key's next step, or the reason why the store cannot tell the state of its object.
    pub(crate) fn next(&self, key: &K, since: u64) -> Result<Next<T>, Doubt> {
        let key = self.store.hasher().hash(key);
        let (stored, doubt) = loop {
            // Reading the store first ensures that each change it shows is already in the
            // departures.
            let read = self.store.read_key(key, since);
            let Some(departure) = self.departures.first(key) else { break read };
            if let Some(next) = self.next_for(key, departure) {
                return Ok(next);
            }
            discard(self.departures.pop(key));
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
        let first = self.departures.first(key)?;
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
        self.departures.decide_first(key, fate);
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
        discard(self.departures.pop(key)?);
        (self.departures.count(key) > 0)
            .then_some(Reason::Deleted)
            .or_else(|| self.store.get(key.key).map(|_| Reason::Added))
    }

    /// Returns `true` if another object has had the key since its oldest departure.
    pub(crate) fn has_successor(&self, key: &K) -> bool {
        self.departures.count(self.store.hasher().hash(key)) > 1 || self.store.get(key).is_some()
    }

    /// Returns the next step for a departure, or `None` if the object is back and needs no
    /// clean-up.
    fn next_for(&self, key: Hashed<&K>, mut departure: Departure<T>) -> Option<Next<T>> {
        let (stored, _) = self.store.read_key(key, 0);
        let is_moot = departure.last.is_none() || departure.is_remembered;
        if stored.as_ref().is_some_and(|new| is_moot || departure.is(new.identity)) {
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

    /// Forgets the key's departures that have expired. Returns `true` if nothing is left to handle.
    pub(crate) fn expire_departures_of(&self, key: &K) -> bool {
        let (key, clock) = (self.store.hasher().hash(key), self.store.clock());
        while self.departures.first(key).is_some_and(|first| clock.has_reached(first.expires)) {
            discard(self.departures.pop(key));
        }
        self.departures.count(key) == 0 && self.store.get(key.key).is_none()
    }

    /// Forgets the departures that have expired, if the controller is paused.
    fn expire_departures(&self, shared: &Shared<K>) {
        if self.deletion_ttl == Duration::MAX {
            return;
        }
        let now = shared.clock.now();
        // The controller stays locked, so that no run can begin with the departure meanwhile.
        let take_expired = |state: &State<K>| {
            let key = self.departures.expired(now).filter(|_| state.lifecycle.is_paused)?;
            let is_running = state.running.values().any(|running| running.run.key == key.key);
            (!is_running).then(|| (self.departures.pop(key.as_ref()), key))
        };
        while let Some((expired, key)) = shared.state.read(take_expired) {
            discard(expired);
            if self.departures.count(key.as_ref()) == 0 && self.store.get(&key.key).is_none() {
                shared.forget(&key.key);
            }
        }
    }

    fn note(&self, key: Hashed<&K>, last: Option<Deleted<T>>, identity: Token, fate: Fate) {
        let expires = self.store.clock().after(self.deletion_ttl);
        self.departures
            .push(key, Departure { last, identity, fate, expires, is_remembered: false });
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
                if self.departures.count(key.as_ref()) == 0 {
                    shared.forget(&key.key);
                }
                return;
            }
            change if self.filters.hide(&self.store, change) => {
                #[cfg(feature = "testing")]
                crate::testing::simulation::hooks::change_hidden(&key.key);
                return;
            }
            Change::Deleted { .. } | Change::Replaced { .. } => {
                self.departures.merge(key.as_ref());
                if shared.is_elsewhere(&key.key) || shared.state.read(|it| it.lifecycle.is_paused) {
                    self.departures.remember(key.as_ref());
                }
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
