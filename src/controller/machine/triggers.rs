//! The events that make keys run: changes in the stores, and triggers from outside.

use std::time::Duration;

use super::{Arrival, Departure, Effect, Machine, Named, NewKey, Phase, Placed, Record};
use crate::controller::edges::{KeyId, ReadId, Urgency};
use crate::controller::report::Reason;
use crate::controller::run::Run;
use crate::time::Time;
use crate::util::hash::{Hashed, Key};

impl<K: Key> Machine<K> {
    /// Takes the inbox unless that was done less than `gap` ago, and moves on to `now`. Call it before
    /// each event.
    #[inline]
    pub(crate) fn advance(&mut self, now: Time, gap: Duration) {
        if now - self.took_inbox >= gap {
            self.took_inbox = now;
            self.take_inbox();
        }
        self.scheduler.advance(now);
    }

    fn take_inbox(&mut self) {
        let (mut arrivals, mut inbox) = (std::mem::take(&mut self.arrivals), self.inbox.lock());
        std::mem::swap(&mut arrivals, &mut inbox.arrivals);
        inbox.is_awaited = self.admission.has_open_shard;
        drop(inbox);
        for Arrival { key, home, reason, time, is_stored } in arrivals.drain(..) {
            self.scheduler.advance(time);
            let key = Placed { key: key.as_ref(), home };
            if !is_stored {
                self.trigger(key, &reason, NewKey::Here);
            } else if let Some((id, record)) = self.insert(key) {
                record.has_object = true;
                self.run_here(id, &reason);
            }
        }
        self.arrivals = arrivals;
    }

    /// Records that an object has left the primary store, after its source had finished the catch-up
    /// `answered`.
    pub(crate) fn departed(
        &mut self,
        key: Placed<&K>,
        departure: Departure,
        answered: u64,
        is_replaced: bool,
        reason: &Reason,
    ) {
        self.reported_departures += 1;
        let (number, name) = (key.home.shard, key.key.key);
        let Some((id, record)) = self.insert(key) else { return self.discard(departure) };
        record.has_object = is_replaced;
        let shard = self.admission.shard(number);
        let is_owed =
            shard.alone_since.as_ref().is_some_and(|since| since.precedes(self.primary, answered));
        // The next owner may be a replica that has never seen the object.
        let is_unattended = !shard.is_owned_elsewhere || answered < shard.forwards_until;
        if shard.phase == Phase::Closed && is_unattended {
            self.effects.push(Effect::Post(number, Named::CleanUp(name.clone(), Vec::new())));
        }
        self.add_departure(id, Departure { is_owed, ..departure });
        self.run_here(id, reason);
    }

    /// Records that the key's object has left with its partition. A clean-up that is owed still runs.
    pub(crate) fn unwatched(&mut self, key: Hashed<&K>) {
        let Some((id, record)) = self.find(key) else { return };
        record.has_object = false;
        if record.departures.is_empty() {
            self.reset(id);
            // What a run that is under way waits for may never come, so one more lets the key end.
            if self.scheduler.place_of(id.hashed().as_ref()).is_some() {
                self.run_here(id, &Reason::Resync);
            }
        }
    }

    pub(crate) fn trigger(&mut self, key: Placed<&K>, reason: &Reason, new: NewKey) {
        let is_closed = self.admission.shard(key.home.shard).phase == Phase::Closed;
        let found = match new {
            _ if is_closed && *reason == Reason::Triggered => {
                return self
                    .effects
                    .push(Effect::Post(key.home.shard, Named::Trigger(key.key.key.clone())));
            }
            NewKey::Here if !is_closed => self.insert(key),
            NewKey::Always => self.insert(key),
            NewKey::Here | NewKey::Never => self.find(key.key),
        };
        if let Some((id, record)) = found {
            if new == NewKey::Always {
                record.trigger(reason);
            }
            self.run_here(id, reason);
        }
    }

    /// Triggers a key that may have no object, unless it has one.
    pub(crate) fn trigger_if_absent(&mut self, key: Placed<&K>) {
        if !self.find(key.key).is_some_and(|(_, record)| record.has_object) {
            self.trigger(key, &Reason::FirstList, NewKey::Here);
        }
    }

    /// Triggers every key of one shard that is held, or of all shards wherever they are.
    pub(crate) fn trigger_all(&mut self, only: Option<u16>) {
        for id in self.ids(|record| only.is_none_or(|shard| record.home.shard == shard)) {
            self.run_here(id, &Reason::Resync);
        }
        let closed = self
            .admission
            .shards()
            .filter(|(_, shard)| only.is_none() && shard.phase == Phase::Closed);
        self.effects.extend(closed.map(|(number, _)| Effect::Post(number, Named::All)));
    }

    pub(crate) fn has_readers(
        &self,
        mut reads: impl Iterator<Item = ReadId>,
        urgency: Urgency,
    ) -> bool {
        reads.any(|read| self.dependents.of(read, urgency).next().is_some())
    }

    /// Triggers the keys that depend on `read`. One that was only waiting for a source or its first
    /// list keeps its reason.
    pub(crate) fn trigger_readers(&mut self, read: ReadId, urgency: Urgency, reason: &Reason) {
        // Under a debounce, each further change postpones the run.
        let is_debounced =
            urgency == Urgency::Change && !self.settings.policy.debounce.quiet.is_zero();
        for id in Vec::from_iter(self.dependents.of(read, urgency)) {
            self.dependents.insert(read, id, if is_debounced { urgency } else { urgency.next() });
            let resumes = |record: &&mut Record| {
                record.is_blocked() && (read.kind().is_doubt() || reason.is_routine())
            };
            let original = self.record(id).filter(resumes).map(|record| record.reason.clone());
            self.run_here(id, original.as_ref().unwrap_or(reason));
        }
    }

    /// Makes the readers of an index that is gone depend on `all` instead.
    pub(crate) fn widen(&mut self, index: ReadId, all: ReadId) {
        for id in Vec::from_iter(self.dependents.of(index, Urgency::Never)) {
            self.depend(id, all, Urgency::Resync);
        }
    }

    /// Makes `read` trigger the key of `run` from the urgency `least` upwards. Returns `true` if the
    /// edge is new. It does nothing if the run has ended, since a context can outlive its run.
    pub(crate) fn read(&mut self, run: &Run<K>, read: ReadId, least: Urgency) -> bool {
        self.is_running(run) && self.depend(run.id, read, least)
    }

    /// Labels an edge that was added a moment ago.
    pub(crate) fn label(&mut self, id: KeyId, read: ReadId, label: String) {
        let edges = self.record(id).into_iter().flat_map(|record| &mut record.edges);
        if let Some(edge) = edges.rev().find(|edge| edge.read == read) {
            edge.label = label.into();
        }
    }
}
