//! All that a controller knows about one key.

use std::any::Any;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::controller::barrier::CatchUpId;
use crate::controller::edges::ReadId;
use crate::controller::report::Reason;
use crate::queue::scheduler::{Retry, TenantId};
use crate::store::{DoubtCause, StoreId};
use crate::time::Time;
use crate::token::Token;
use crate::util::map::OrderedMap;

/// The state of one key. Its place in time is in the scheduler, under the id of this record.
pub(crate) struct Record {
    pub(super) serial: u32,
    pub(super) home: Home,
    /// Whether the primary store has an object under the key.
    pub(super) has_object: bool,
    /// Whether the key has been triggered since its last run began.
    pub(super) is_triggered: bool,
    /// Whether its last run asked for another. Any other run without a trigger is a retry.
    pub(super) is_requeued: bool,
    /// The reason of the trigger, or else of the last run.
    pub(crate) reason: Reason,
    /// The number of runs up to `last_run`, with exponential decay so that older runs count for less.
    heat: f32,
    last_run: Time,
    /// What its last run read.
    pub(super) edges: Vec<Edge>,
    /// The objects that have left the store and still need a clean-up, the oldest first.
    pub(super) departures: Vec<Departure>,
    pub(super) trouble: Option<Box<Trouble>>,
    pub(super) wait: Option<Box<Wait>>,
    /// What the key's reads wait for, because it lost a write while a source was failing.
    pub(super) catch_ups: Box<[(StoreId, CatchUpId)]>,
    pub(super) notes: Option<Arc<dyn Any + Send + Sync>>,
}

/// What the user's functions say about a key. They run before the machine is locked.
#[derive(Clone, Copy)]
pub(crate) struct Home {
    pub(crate) shard: u16,
    pub(crate) tenant: TenantId,
}

pub(super) struct Edge {
    pub(super) read: ReadId,
    /// The key or the index value, in its `Debug` form.
    pub(super) label: Box<str>,
}

/// The runs in a row that have failed or were not ready.
#[derive(Default)]
pub(super) struct Trouble {
    pub(super) since: Time,
    pub(super) failures: u32,
    pub(super) not_ready: u32,
    pub(super) last_error: Option<String>,
}

/// An object that has left the store.
#[derive(Clone)]
pub(crate) struct Departure {
    /// It rises with each departure of the controller.
    pub(crate) serial: u64,
    /// The object's `Deleted`, if this replica has seen it.
    pub(crate) last: Option<Arc<dyn Any + Send + Sync>>,
    pub(crate) identity: Token,
    /// The name by which other replicas know the object.
    pub(crate) uid: Option<String>,
    pub(crate) fate: Fate,
    /// Whether it is certain that no replica has handled a successor. If not, the departure is only
    /// remembered, and its clean-up runs only while there is no successor to harm.
    pub(crate) is_owed: bool,
    /// The time from which it is forgotten if the key does not run here.
    pub(crate) expires: Time,
}

/// The reason why an object is no longer in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// The source has not been asked yet whether the object was deleted or only left its selection.
    Unchecked,
    Deleted,
    LeftSelection,
    /// A clean-up could harm an object that exists, so none runs.
    Unknowable,
}

/// What a key waits for. No wait takes up a worker.
///
/// A key that is *blocked* is out of the scheduler until a store can answer it, or anything else
/// triggers it. A key that is *held* keeps its lease until each proof is in, so no trigger runs it.
#[derive(Default)]
pub(super) struct Wait {
    pub(super) since: Time,
    /// The number of the run that it follows.
    pub(super) run: u64,
    pub(super) blocked: Option<String>,
    /// How the lease ends, if the key is held.
    pub(super) held: Option<Outcome>,
    /// The proofs that are under way, by their ids.
    pub(super) begun: BTreeMap<u64, Proof>,
    /// For each object that the run wrote, what its last write needs after the run and all that has
    /// begun. Otherwise an object that was created and deleted would count as deleted before the store
    /// had seen it.
    pub(super) deferred: OrderedMap<WrittenObject, Proof>,
}

/// A store, and the hash of a key in it or zero for any key.
pub(crate) type WrittenObject = (StoreId, u64);

/// Something that a store or a source has to show before the key runs again.
pub(crate) struct Proof {
    pub(crate) id: u64,
    /// What is missing, in words.
    pub(crate) what: Cow<'static, str>,
    /// It is `None` if the proof is the handler's own report of a write.
    pub(crate) prover: Option<Arc<dyn Prover>>,
}

/// Obtains a proof, and tells the machine what it has found. Dropping it gives up.
pub(crate) trait Prover: Send + Sync {
    fn begin(self: Arc<Self>);
}

/// How a key's lease ends.
pub(super) enum Outcome {
    Done,
    /// The key runs again, and no failure is counted.
    GivenBack,
    Failed(Retry),
}

/// What the primary store says about a key.
pub(crate) struct View {
    /// The identity of its object.
    pub(crate) stored: Option<Token>,
    pub(crate) doubt: Option<DoubtCause>,
    pub(crate) has_selector: bool,
}

/// What a run has to do.
pub(crate) enum Next {
    /// Handle the stored object, or its absence.
    Handle,
    /// Clean up, after asking the source if the fate is unchecked.
    Depart(Departure),
    /// Wait until the store can tell.
    Block,
    /// The key's partition has been removed.
    Forget,
}

impl Record {
    pub(super) fn new(serial: u32, home: Home) -> Self {
        Self {
            serial,
            home,
            has_object: false,
            is_triggered: false,
            is_requeued: false,
            reason: Reason::FirstList,
            heat: 0.0,
            last_run: Time::START,
            edges: Vec::new(),
            departures: Vec::new(),
            trouble: None,
            wait: None,
            catch_ups: Box::default(),
            notes: None,
        }
    }

    pub(crate) fn heat(&self, now: Time) -> f32 {
        self.heat * (-(now - self.last_run).as_secs_f32() / 60.0).exp()
    }

    pub(super) fn count_run(&mut self, now: Time) {
        (self.heat, self.last_run) = (self.heat(now) + 1.0, now);
    }

    pub(super) fn failures(&self) -> u32 {
        self.trouble.as_ref().map_or(0, |trouble| trouble.failures)
    }

    pub(super) fn in_trouble(&mut self, now: Time) -> &mut Trouble {
        self.trouble.get_or_insert_with(|| Box::new(Trouble { since: now, ..Trouble::default() }))
    }

    #[cfg(feature = "testing")]
    pub(crate) fn is_in_trouble(&self) -> bool {
        self.trouble.is_some()
    }

    /// Returns the time since its last run, if only that run's wish will bring the next.
    #[cfg(feature = "testing")]
    pub(crate) fn requeued_for(&self, now: Time) -> Option<std::time::Duration> {
        (self.is_requeued && !self.is_triggered).then(|| now - self.last_run)
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.blocked.is_some())
    }

    /// Keeps the first reason since the last run, except that a real change replaces a routine one.
    pub(super) fn trigger(&mut self, reason: &Reason) {
        if !self.is_triggered || (self.reason.is_routine() && !reason.is_routine()) {
            self.reason = reason.clone();
        }
        self.is_triggered = true;
    }

    /// Returns the reason that a run would have if it began now.
    pub(super) fn next_reason(&self) -> Reason {
        match (self.is_triggered, self.is_requeued) {
            (true, _) => self.reason.clone(),
            (false, true) => Reason::Requeued,
            (false, false) => Reason::Retry,
        }
    }

    pub(super) fn last_departure(&self) -> u64 {
        self.departures.last().map_or(0, |departure| departure.serial)
    }

    /// Removes and returns the departures that need no clean-up, or must not get one.
    pub(super) fn take_moot_departures(&mut self, view: &View) -> Vec<Departure> {
        let last = self.last_departure();
        let is_moot = |departure: &mut Departure| match view.stored {
            _ if !departure.is_owed => {
                let has_successor = view.stored.is_some() || departure.serial != last;
                has_successor || view.doubt == Some(DoubtCause::Removed)
            }
            Some(stored) => departure.is(stored) || departure.is_of_no_object(),
            None => false,
        };
        self.departures.extract_if(.., is_moot).collect()
    }

    /// Decides what a run has to do, once the moot departures are gone.
    pub(super) fn next(&mut self, view: &View) -> Next {
        let Some(first) = self.departures.first_mut() else {
            return match (view.stored, view.doubt) {
                (_, None) | (Some(_), Some(DoubtCause::Disconnected | DoubtCause::Unkeyable)) => {
                    Next::Handle
                }
                (_, Some(DoubtCause::Removed)) => Next::Forget,
                _ => Next::Block,
            };
        };
        match (first.is_owed, view.doubt) {
            (false, Some(_)) => return Next::Block,
            // A successor may be hidden by the selector.
            (false, None) if view.has_selector => first.fate = Fate::Unchecked,
            (false, None) => first.is_owed = true,
            (true, _) => {}
        }
        let is_surely_deleted =
            view.stored.is_some() || (view.doubt.is_none() && !view.has_selector);
        if first.fate == Fate::Unchecked && is_surely_deleted {
            first.fate = Fate::Deleted;
        }
        Next::Depart(first.clone())
    }
}

impl Departure {
    /// Returns a departure of which nothing is known but the uid, if that.
    pub(crate) fn unseen(uid: Option<String>) -> Self {
        let (identity, fate) = (Token::from(&uid), Fate::Unchecked);
        Self { serial: 0, last: None, identity, uid, fate, is_owed: true, expires: Time::START }
    }

    /// Returns `true` if the departed object has this identity. Without identities, it never has.
    pub(super) fn is(&self, identity: Token) -> bool {
        identity.is_some() && identity == self.identity
    }

    /// Returns `true` if it stands only for the question of whether a key has an object.
    fn is_of_no_object(&self) -> bool {
        self.last.is_none() && self.uid.is_none()
    }
}

impl Wait {
    pub(super) fn what(&self) -> Option<&str> {
        self.begun.values().next().map(|proof| &*proof.what).or(self.blocked.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(departure: Departure) -> Record {
        let mut record = Record::new(1, Home { shard: 0, tenant: TenantId::default() });
        record.departures.push(departure);
        record
    }

    #[test]
    fn a_remembered_deletion_is_checked_again_if_a_selector_may_hide_a_successor() {
        for (has_selector, fate) in [(true, Fate::Unchecked), (false, Fate::Deleted)] {
            let mut record =
                with(Departure { fate: Fate::Deleted, is_owed: false, ..Departure::unseen(None) });
            let next = record.next(&View { stored: None, doubt: None, has_selector });
            assert!(
                matches!(next, Next::Depart(it) if it.fate == fate && it.is_owed != has_selector)
            );
        }
    }

    #[test]
    fn an_object_ends_the_question_of_whether_its_key_has_one_but_no_predecessor_s_clean_up() {
        let view = View { stored: Some(Token::from("new")), doubt: None, has_selector: true };
        for (uid, moot) in [(None, 1), (Some("old".to_owned()), 0)] {
            assert_eq!(with(Departure::unseen(uid)).take_moot_departures(&view).len(), moot);
        }
    }
}
